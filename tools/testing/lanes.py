# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The tests of `make test-full` and `make test-debug`, in shards of at most 30 minutes.

A pattern is a glob for FILE or FILE::TEST, where FILE lacks `test_` and `.py`. A test belongs to
the first shard that matches it, and otherwise to `other`. Tests that share a boot run one after
another, so a shard takes as long as its busiest fabric.
"""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

MINUTES = 30
OTHER = "other"


def matches(pattern: str, node_id: str) -> bool:
    name = re.sub(r"^(?:[^:]*/)?test_(\w+)\.py", r"\1", node_id)
    return fnmatchcase(name if "::" in pattern else name.split("::")[0], pattern)


@dataclass(frozen=True)
class Lane:
    options: tuple[str, ...]
    """They make pytest choose the whole lane."""
    shards: dict[str, str]
    """The patterns of each, with spaces between them."""
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.shards, OTHER]

    def shard_of(self, node_id: str) -> str:
        for name, patterns in self.shards.items():
            if any(matches(pattern, node_id) for pattern in patterns.split()):
                return name
        return OTHER


def _teardowns(firmware: str, *kinds: str) -> str:
    return " ".join(f"teardown::*_with_{firmware}_firmware?{kind}-*" for kind in kinds)


_CX6_TEARDOWNS = {
    f"teardown-cx6-{kind}-{part}": f"teardown::*?{kind}-*cx6*{pattern}"
    for kind in ("verbs", "interface")
    for part, pattern in (("even", "-even?"), ("odd", "-odd?"), ("slow", ""))
}

FULL = Lane(
    ("-m", "not debug_only"),
    {
        "living": "fabric_living",
        "run": "fabric_run",
        "tutorial": "tutorial",
        "host": "benchmark shards root fabric_*",
        "verbs": "verbs traffic operator variants",
        "connectx-6": "dc devx dma_buf extensions appearance",
        "fleet": "health vf sriov dual_port",
        "paging-changes": "paging::*pages_change*",
        "paging": "paging",
        "clients": "verbs_clients rdma_core mpi",
        "storage": "storage lustre",
        "ipoib-modes": "ipoib_modes",
        "ipoib-groups": "ipoib_multicast ipoib_partitions",
        "ipoib-peers": "ipoib_peers",
        "ipoib": "ipoib_*",
        "ethernet": "ethernet bonding stack_depth",
        "net-recovery": "net_recovery outlasting",
        "channels-offloads": "channels::*256_mib*",
        "channels": "channels",
        "roce": "roce soft_roce",
        "links": "links",
        "limits": "limits bad_requests",
        "registration": "registration tuning",
        "recovery": "recovery firmware reload",
        "faults": "outcomes soak strays",
        "sweeps": "sweeps",
        "power": "power",
        **_CX6_TEARDOWNS,
        "teardown-silent-verbs": _teardowns("silent", "verbs"),
        "teardown-silent-driver": _teardowns("silent", "driver"),
        "teardown-silent": "teardown::*_with_silent_*",
        "teardown": "teardown",
        "profiles": "profiles",
        "equivalence": "equivalence",
        "topologies": "topologies",
        "management": "topology_*",
        "pvrdma": "pvrdma",
        "arm64": "kernels::*arm64*",
        "linux-7.2": "kernels",
        "install": "install rules use version",
        "binary": "binary",
        "package": "package",
        "qualify": "qualify",
    },
)

DEBUG = Lane(
    (
        "--debug-kernel",
        "-m",
        "not full or debug_too or debug_only",
        # On a busy host this fork holds the mmap lock for a second, and stock fails the QP.
        # DIM rounds each rate up to 1 in a millisecond, which these guests seldom exceed.
        "-k",
        "not stock-stock and not (forked_implicit and stock) and not dim_moderates",
    ),
    {
        "traffic": "traffic",
        "verbs": "verbs",
        "connectx-6": "dc devx dma_buf extensions appearance",
        "paging-changes": "paging::*pages_change*",
        "paging": "paging",
        "ucx": "verbs_clients::*ucx* verbs_clients::*libfabric*",
        "clients": "verbs_clients",
        "rdma-core": "rdma_core",
        "operator": "operator topology_* links use",
        "storage": "storage limits lustre",
        "ipoib-modes": "ipoib_modes",
        "ipoib-interface": "ipoib_interface ipoib_clients",
        "ipoib-multicast": "ipoib_multicast",
        "ipoib-partitions": "ipoib_partitions",
        "ipoib-peers": "ipoib_peers",
        "ipoib": "ipoib_*",
        "ethernet": "ethernet roce",
        "net-recovery": "net_recovery",
        "outlasting": "outlasting",
        "channels": "channels",
        "variants": "variants equivalence",
        "bad-requests-many": "bad_requests::*many*",
        "bad-requests": "bad_requests",
        "timeouts": "recovery::TestCommandTimeout::* recovery::*firmware_hang*",
        "recovery-in-use": "recovery::*in_use* recovery::*garbled* recovery::*two_cards*",
        "recovery": "recovery",
        "registration": "registration tuning",
        "strays": "strays health",
        "firmware": "firmware",
        "reload": "reload",
        "power": "power",
        "allocations-verbs": "sweeps::*allocation_during_a_verb* sweeps::*channels_open*",
        "allocations-load-rust": "sweeps::*allocation_during_load?rust-*",
        "allocations-load": "sweeps::*allocation_during_load*",
        "sweeps": "sweeps",
        "soak-1": "soak::*seed1*",
        "soak-2": "soak",
        **_CX6_TEARDOWNS,
        "teardown-silent-verbs": _teardowns("silent", "verbs"),
        "teardown-silent-driver-odd": _teardowns("silent", "driver") + "-odd?",
        "teardown-silent-driver": _teardowns("silent", "driver"),
        "teardown-silent-nvme": _teardowns("silent", "nvme"),
        "teardown-silent": "teardown::*_with_silent_*",
        "teardown-slow-verbs": _teardowns("slow", "verbs"),
        "teardown-slow-driver": _teardowns("slow", "driver"),
        "teardown": "teardown",
    },
    {"IBRS_PATIENCE": "4"},
)

LANES = {"full": FULL, "debug": DEBUG}
