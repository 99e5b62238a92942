# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Starts an Open MPI job on two nodes."""

import shlex

from .node import Pair
from .process import Result

AS_USER = "cd /tmp; HOME=/tmp SHELL=/bin/sh setpriv --reuid=nobody --regid=nogroup --clear-groups"

# The guests' own settings. Without them Open MPI has its defaults.
SETTINGS = "/etc/openmpi/openmpi-mca-params.conf"

# `nobody` has no shell to log in with, so this leaves mpirun's remote command for the test to run.
SSH = b"""#!/bin/sh
while [ "${1#node}" = "$1" ]; do shift; done
shift
echo "$*" >/tmp/launch.new && mv /tmp/launch.new /tmp/launch
"""


def mpirun(pair: Pair, arguments: str) -> Result:
    first, second = pair
    for node in pair:
        node.run(f"mv {SETTINGS} /tmp/mca-params")
        node.defer(f"mv /tmp/mca-params {SETTINGS}")
    first.run("cat >/usr/local/bin/ssh; chmod 755 /usr/local/bin/ssh", stdin=SSH)
    first.defer("rm -f /usr/local/bin/ssh /tmp/launch")
    job = first.spawn(f"{AS_USER} mpirun -H {first.name},{second.name} {arguments}")
    job.wait_until(lambda: first.succeeds("test -e /tmp/launch"), "the remote command", 600)
    second.spawn(f"{AS_USER} sh -c {shlex.quote(first.read('/tmp/launch'))}")
    return job.wait(900)
