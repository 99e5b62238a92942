# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What is measured on any pair of nodes. Each workload has a fixed amount of work or time."""

import json
import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol

VERBS_COST = "${VERBS_PROGRAMS:-/src/build}/verbs-cost"
MIB = 1 << 20
NQN = "nqn.2014-08.org.example:ibrs-benchmark"


class Result(Protocol):
    @property
    def stdout(self) -> str: ...
    @property
    def output(self) -> str: ...


class Host(Protocol):
    @property
    def ip(self) -> str: ...
    def run(self, script: str) -> Result: ...


class Pair(Protocol):
    """Two guests for `make bench`, or real nodes for tools/qualify."""

    @property
    def server(self) -> Host: ...
    @property
    def client(self) -> Host: ...
    def run(self, server: str, client: str = "") -> tuple[Result, Result]: ...


Measure = Callable[[Pair, int], float]
"""Takes the amount of work."""


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    amount: int
    measure: Measure
    needs_peer: bool = False
    """Whether it needs IP over InfiniBand to a second node."""
    programs: tuple[str, ...] = ()
    """What it runs besides verbs-cost."""
    is_long: bool = False
    """Whether it takes many seconds under emulation, even for a small amount."""


class NoResult(Exception):
    """A program ended well, but printed no figure."""


class Disturbed(Exception):
    """The host's load spoilt the measurement, which is worth repeating."""


def perftest(command: str, column: int) -> Measure:
    def measure(pair: Pair, amount: int) -> float:
        _, client = pair.run(f"{command} -F -n {amount} -p {{port}}")
        # perftest times its cycle counter first, and prints nonsense if that was interrupted.
        if "Correlation coefficient" in client.output:
            raise Disturbed(f"{command} could not calibrate its clock")
        row = re.search(rf"^ *\d+ +{amount} .*", client.stdout, re.MULTILINE)
        if not row:
            raise NoResult(f"no result from {client}")
        return float(row[0].split()[column])

    return measure


def _iperf3(pair: Pair, options: str) -> float:
    """Returns the bits a second that the receiver got."""
    _, client = pair.run(
        "iperf3 -s -1 -p {port}", f"iperf3 -c {{server}} -p {{port}} {options} --json"
    )
    report = json.loads(client.stdout)
    if "error" in report:
        raise NoResult(f"iperf3: {report['error']}")
    return float(report["end"]["sum_received"]["bits_per_second"])


def _tcp(pair: Pair, options: str) -> float:
    """Returns Mbit/s."""
    return _iperf3(pair, options) / 1e6


def _udp(pair: Pair, options: str) -> float:
    """Returns the datagrams of 64 bytes that arrived in a second."""
    return _iperf3(pair, f"-u -b 0 -l 64 {options}") / (8 * 64)


def tcp(streams: int) -> Measure:
    # Given a size instead, iperf3 would round its time up to a whole second.
    return lambda pair, seconds: _tcp(pair, f"-P {streams} -t {max(1, seconds)}")


def small_datagrams(pair: Pair, seconds: int) -> float:
    return _udp(pair, f"-t {max(1, seconds)}")


def tcp_amount(streams: int) -> Measure:
    return lambda pair, mib: _tcp(pair, f"-P {streams} -n {mib}M")


def udp_amount(pair: Pair, datagrams: int) -> float:
    return _udp(pair, f"-k {datagrams}")


def ping(pair: Pair, count: int) -> float:
    output = pair.client.run(f"ping -n -A -c {count} {pair.server.ip}").stdout
    return 1000 * statistics.median(map(float, re.findall(r"time=([\d.]+) ms", output)))


def verbs_cost(arguments: str, mode: str = "time") -> Measure:
    def measure(pair: Pair, count: int) -> float:
        return float(pair.client.run(f"{VERBS_COST} {mode} {count} {arguments}").stdout)

    return measure


def timed(script: str) -> str:
    """Makes a script print only the nanoseconds that it takes, by its node's clock."""
    return f"start=$(date +%s%N)\n({script}) >&2\necho $(($(date +%s%N) - start))"


def ucx_start(pair: Pair, ranks: int) -> float:
    """Each rank makes what it does in an MPI job: a context, a worker, and endpoints."""
    script = f"""
        export UCX_TLS=rc_x,dc_x,ud_x
        seq {ranks} | xargs -P {ranks} -I% ucx_info -e -u tra -n 16 >/dev/null
    """
    return int(pair.client.run(timed(script)).stdout) / 1e6 / ranks


def cmtime(pair: Pair, connections: int) -> float:
    command = f"cmtime -c {connections} -t 60000 -p {{port}}"
    _, client = pair.run(command, command + " -s {server}")
    # The second table is of connections without QPs.
    steps = re.findall(r"^(?:full connect|destroy qp) +\d+ +(\d+)", client.stdout, re.MULTILINE)
    if len(steps) != 4:
        raise NoResult(f"no result from {client}")
    return (int(steps[0]) + int(steps[1])) / connections


@contextmanager
def _remote_disk(pair: Pair) -> Iterator[str]:
    """Exports a scratch file in the server's memory, and gives the client's device for it."""
    server, client = pair.server, pair.client
    file = "/dev/shm/ibrs-benchmark"
    subsystem = f"/sys/kernel/config/nvmet/subsystems/{NQN}"
    port = "/sys/kernel/config/nvmet/ports/44207"
    with ExitStack() as undo:
        server.run(f"modprobe nvmet_rdma; mkdir {subsystem}")
        remove = f"""
            rm -f {port}/subsystems/{NQN} {file}
            for folder in {port} {subsystem}/namespaces/1 {subsystem}; do
                [ ! -d $folder ] || rmdir $folder
            done
        """
        undo.callback(server.run, remove)
        server.run(f"""
            (set -C; : >{file}); truncate -s 64M {file}
            mkdir {subsystem}/namespaces/1 {port}
            echo 1 >{subsystem}/attr_allow_any_host
            cd {subsystem}/namespaces/1
            printf {file} >device_path; echo 1 >buffered_io; echo 1 >enable
            cd {port}
            echo rdma >addr_trtype; echo ipv4 >addr_adrfam
            echo {server.ip} >addr_traddr; echo 44207 >addr_trsvcid
            ln -s {subsystem} subsystems/
        """)
        client.run(f"modprobe nvme_rdma; nvme connect -t rdma -a {server.ip} -s 44207 -n {NQN}")
        undo.callback(client.run, f"nvme disconnect -n {NQN}")
        yield client.run(f"""
            for attempt in $(seq 300); do
                for disk in /sys/block/nvme*; do
                    if [ -b /dev/${{disk##*/}} ] && grep -qsx {NQN} $disk/device/subsysnqn; then
                        echo /dev/${{disk##*/}}; exit
                    fi
                done
                sleep 0.1
            done
            echo "no disk appeared for {NQN}" >&2; exit 1
        """).stdout.strip()


@contextmanager
def nvme_reader(size: int, pair: Pair) -> Iterator[Measure]:
    """Connects once, for any number of measurements."""

    def measure(pair: Pair, count: int) -> float:
        output = pair.client.run(
            f"fio --readonly --name=read --filename={disk} --direct=1 --rw=randread --thread"
            f" --bs={size} --io_size={count * size} --norandommap --ioengine=libaio"
            " --iodepth=8 --output-format=json"
        ).stdout
        return float(json.loads(output)["jobs"][0]["read"]["iops"])

    with _remote_disk(pair) as disk:
        yield measure


def nvme_reads(size: int) -> Measure:
    def measure(pair: Pair, count: int) -> float:
        with nvme_reader(size, pair) as read:
            return read(pair, count)

    return measure


def _verbs(
    name: str, unit: str, amount: int, what: str, mode: str = "time", is_long: bool = False
) -> Workload:
    return Workload(name, unit, amount, verbs_cost(what, mode), is_long=is_long)


def _between_nodes(
    name: str, unit: str, amount: int, measure: Measure, *programs: str, is_long: bool = False
) -> Workload:
    return Workload(name, unit, amount, measure, True, programs, is_long)


def _perftest(program: str, unit: str, amount: int, size: int, column: int) -> Workload:
    measure = perftest(f"{program} -s {size}", column)
    return Workload(program, unit, amount, measure, programs=(program,))


# Memory comes first, since what a workload has freed would be used again unseen.
WORKLOADS = [
    _verbs("memory_per_qp", "B", 1000, "new-qp", "memory"),
    _verbs("memory_per_cq", "B", 1000, "cq", "memory"),
    _verbs("memory_per_mr", "B", 1000, "mr 4096", "memory"),
    _verbs("open_device", "us", 20, "device"),
    _verbs("reg_mr_4k", "us", 200, "mr 4096"),
    _verbs("reg_mr_4k_relaxed", "us", 200, "relaxed-mr 4096"),
    _verbs("reg_mr_1m", "us", 200, f"mr {MIB}"),
    _verbs("reg_mr_1m_relaxed", "us", 200, f"relaxed-mr {MIB}"),
    _verbs("reg_mr_16m", "us", 20, f"mr {16 * MIB}"),
    _verbs("reg_mr_16m_huge", "us", 40, f"huge-mr {16 * MIB}"),
    _verbs("reg_mr_128m", "us", 20, f"mr {128 * MIB}", is_long=True),
    _verbs("reg_mr_1g_huge", "us", 20, f"huge-mr {1024 * MIB}", is_long=True),
    _verbs("qp_setup", "us", 100, "qp"),
    _between_nodes("cmtime", "us", 200, cmtime, "cmtime", is_long=True),
    _verbs("two_threads_qp", "gain", 40, "qp", "threads"),
    _verbs("two_threads_mr", "gain", 200, "mr 4096", "threads"),
    _between_nodes("iperf3", "Mbit/s", 3, tcp(streams=1), "iperf3"),
    _between_nodes("iperf3_4_streams", "Mbit/s", 3, tcp(streams=4), "iperf3"),
    _between_nodes("iperf3_16_streams", "Mbit/s", 3, tcp(streams=16), "iperf3"),
    _between_nodes("udp_64", "packets/s", 2, small_datagrams, "iperf3"),
    _between_nodes("ping", "us", 200, ping, "ping"),
    _between_nodes("nvme_4k", "reads/s", 2000, nvme_reads(4096), "nvme", "fio", is_long=True),
    _between_nodes("nvme_1m", "reads/s", 200, nvme_reads(MIB), "nvme", "fio", is_long=True),
    _perftest("ib_write_bw", "MiB/s", 4000, size=65536, column=3),
    _perftest("ib_send_lat", "us", 400, size=2, column=4),
    _verbs("growth_qp", "growth", 10_000, "new-qp", "growth", is_long=True),
    _verbs("growth_mr", "growth", 10_000, "mr 4096", "growth", is_long=True),
]
