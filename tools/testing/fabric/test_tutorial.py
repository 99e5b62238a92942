# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The tutorial's commands, from the package, in an empty folder, as a user who is not root."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import CHECKOUT
from harness.process import PATIENCE

TUTORIAL = (CHECKOUT / "Documentation/tutorial.md").read_text()
INSTALLATION, *STEPS = re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)
IS_ROOT = os.geteuid() == 0
AS_USER = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if IS_ROOT else []


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


def test_the_readme_and_the_workflow_run_the_tutorials_commands():
    _, *commands = STEPS[0].splitlines()
    workflow = (CHECKOUT / "Documentation/example/.github/workflows/rdma.yml").read_text()
    assert re.findall(r"run: (ibrs-fabric .*)", workflow) == commands
    in_a_clone = commands[1].replace("ibrs-fabric", "tools/fabric")
    in_a_clone = in_a_clone.replace(".:/work", "Documentation/example:/work")
    assert in_a_clone in (CHECKOUT / "README.md").read_text()


@pytest.fixture
def home():
    """It has the package unpacked in it, and a copy of the slowest parts of the cache."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        home = Path(folder)
        build, install = INSTALLATION.splitlines()
        output("sh", "-c", build, cwd=CHECKOUT)
        packages = CHECKOUT.glob(install.removeprefix("sudo apt install ./"))
        output("dpkg-deb", "--extract", max(packages, key=os.path.getmtime), home / "installed")
        for part in "cache/ibrs", "project":
            (home / part).mkdir(parents=True)
        for part in "root", "kernel":
            original = output(CHECKOUT / "qemu/guest" / part)
            output("cp", "-a", "--reflink=auto", original, home / "cache/ibrs")
        if IS_ROOT:
            output("chown", "-R", "nobody:nogroup", home)
        yield home


@pytest.mark.full
def test_the_tutorial(home):
    environment = {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / "cache"),
        "PATH": f"{home}/installed/usr/bin:/usr/bin:/bin",
    }

    def user(script):
        script = script.replace("/usr/share/", f"{home}/installed/usr/share/")
        with tempfile.TemporaryFile("w+") as log:
            status = subprocess.call(
                [*AS_USER, "sh", "-exc", script],
                cwd=home / "project",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=1200 * PATIENCE,
            )
            log.seek(0)
            return status, log.read()

    try:
        status, text = user("".join(STEPS))
        assert status == 0, text
        for promised in re.findall(r"```text\n(.*?)\n```", TUTORIAL, re.DOTALL):
            assert promised in text
        assert sorted(re.findall(r"rank \d on (\w+)", text)) == [f"node{n}" for n in range(1, 5)]
        assert 'id="traffic"' in (home / "project/traffic.svg").read_text()
        assert (home / ".local/state/ibrs/fabric/node1.log").exists()

        # A rank that finds wrong data fails the job, and that fails the run.
        source = home / "project/ring.c"
        source.write_text(source.read_text().replace("word(last, i)", "word(rank, i)"))
        user(STEPS[0].splitlines()[1])
        status, text = user("ibrs-fabric run --mount .:/work -- mpirun -H node1,node2 /work/ring")
        assert status == 1, text
        assert "2 ranks, 524288 wrong words" in text
    finally:
        user("ibrs-fabric down")
