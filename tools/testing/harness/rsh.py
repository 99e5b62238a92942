# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A remote shell between two nodes."""

from .node import Node


def remote_shell(node: Node, peer: Node) -> str:
    """Stands in for ssh, which a node under `--root` does not serve."""
    _, port = peer.serve("socat -t 600 TCP-LISTEN:{port},fork,reuseaddr EXEC:sh,stderr")
    node.run(
        "cat >/tmp/rsh; chmod +x /tmp/rsh",
        stdin=f"""#!/bin/sh
            reply=$(printf '%s </dev/null; echo $?\\n' "$2" | socat -t 600 - TCP:$1:{port})
            echo "$reply" | head -n -1
            exit $(echo "$reply" | tail -n 1)
        """.encode(),
    )
    return "/tmp/rsh"
