# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The rows of the report: the target of each, and when it is measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """One of the three bounds."""

    speed: float | None = None
    """How many times better than stock."""
    least: float | None = None
    most: float | None = None

    def __str__(self) -> str:
        if self.speed is None:
            return f"{self.most:g} or less" if self.least is None else f"{self.least:g} or more"
        return "no worse" if self.speed == 1 else f"{self.speed:g}x"


@dataclass(frozen=True)
class Row:
    target: Target | None = None
    delayed: bool = False
    """Whether firmware commands can be in its time, so that it is measured with a delay too."""
    rounds: int | None = None
    """A limit for what is slow or hardly varies, which keeps the whole run short."""
    needs_cx6: bool = False
    counted_unit: str = ""
    """The unit of a row that is slow, and so is timed only while its instructions are counted."""
    on_request: bool = False
    """Whether it takes minutes, and so is measured only if `--only` names it."""


NO_WORSE = Target(speed=1)
ETHERNET = "eth_"
"""Starts the name of a row that is measured on `cx6-eth`."""
FLAT = Target(most=1.25)

ROWS = {
    "loaded_size": Row(Target(speed=3), rounds=2),
    "module_load": Row(Target(speed=2), delayed=True),
    "load_commands": Row(Target(speed=2)),
    "memory_idle": Row(Target(speed=2)),
    "memory_per_qp": Row(NO_WORSE, rounds=3),
    "memory_per_cq": Row(NO_WORSE, rounds=3),
    "memory_per_mr": Row(NO_WORSE, rounds=3),
    "open_device": Row(delayed=True),
    "open_commands": Row(NO_WORSE),
    "open_doorbell_pages": Row(NO_WORSE, rounds=2),
    "reg_mr_4k": Row(Target(speed=1.2), delayed=True),
    "reg_mr_4k_relaxed": Row(Target(speed=1.2), delayed=True),
    "reg_mr_1m": Row(Target(speed=1.2), delayed=True),
    "reg_mr_1m_relaxed": Row(Target(speed=1.2)),
    "reg_mr_10000": Row(counted_unit="us"),
    "reg_mr_16m": Row(),
    "reg_mr_16m_huge": Row(),
    "reg_mr_128m": Row(NO_WORSE, delayed=True, rounds=3),
    "reg_mr_1g_huge": Row(NO_WORSE, delayed=True, rounds=3),
    "reg_mr_64g_odp": Row(NO_WORSE, rounds=3, needs_cx6=True),
    "memory_64g_odp": Row(NO_WORSE, rounds=2, needs_cx6=True),
    "reg_mr_4g": Row(counted_unit="us"),
    "reg_dmabuf": Row(counted_unit="us", needs_cx6=True),
    "page_fault": Row(counted_unit="us", needs_cx6=True),
    "mtt_128m": Row(NO_WORSE, rounds=2),
    "mtt_1g_huge": Row(NO_WORSE, rounds=2),
    "qp_setup": Row(Target(speed=1.2), delayed=True),
    "cmtime": Row(Target(speed=1.2), delayed=True, rounds=3),
    "cm_connection": Row(counted_unit="us"),
    "ucx_start": Row(counted_unit="ms", needs_cx6=True),
    "growth_qp": Row(FLAT, rounds=2),
    "growth_mr": Row(FLAT, rounds=2),
    **{
        f"growth_{kind}_100k": Row(FLAT, needs_cx6=True, counted_unit="growth", on_request=True)
        for kind in ("qp", "mr", "neighbour")
    },
    "two_threads_qp": Row(delayed=True),
    "two_threads_mr": Row(delayed=True),
    "overlap_qp": Row(Target(least=1.5), rounds=2),
    "overlap_mr": Row(Target(least=1.5), rounds=2),
    "iperf3": Row(Target(speed=1.25)),
    "iperf3_4_streams": Row(Target(speed=1.25)),
    "iperf3_16_streams": Row(Target(speed=1.25)),
    "udp_64": Row(Target(speed=1.25)),
    "tcp_doorbells": Row(Target(speed=2)),
    "ping": Row(NO_WORSE),
    "nvme_4k": Row(NO_WORSE, rounds=3),
    "nvme_1m": Row(NO_WORSE, rounds=3),
    "ib_write_bw": Row(NO_WORSE, rounds=3),
    "ib_send_lat": Row(NO_WORSE),
    # A plain doorbell is one write, or two. BlueFlame copies at least 64 bytes.
    "blueflame": Row(Target(least=4)),
    **{
        ETHERNET + name: Row(NO_WORSE, needs_cx6=True)
        for name in ("iperf3", "iperf3_16_streams", "udp_64", "ping")
    },
    "run_2_nodes": Row(Target(most=15), rounds=2, on_request=True),
    "run_8_nodes": Row(Target(most=60), rounds=2, on_request=True),
}
