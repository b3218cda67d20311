"""CPU load, CPU clocks, memory, disks and network, from the kernel's statistics."""

import functools
import os
import re
from collections.abc import Iterable

from pyagent.collectors.base import Gap, Readings
from pyagent.collectors.cpus import find_clusters, parse_cpu_list
from pyagent.collectors.polled import Growth, PolledCollector, PolledFile
from pyagent.linux.files import list_folder, read_bytes, read_text
from pyagent.wire.catalogue import KIND_ATTRIBUTE, Counter

_SECTOR_BYTES = 512
_CPUFREQ = "/sys/devices/system/cpu/cpufreq"

_CPU_BUSY = Counter(
    "cpu_busy",
    "CPU",
    "Busy",
    "%",
    multiplier=0.01,
    description="Share of time that a core was not idle, whatever ran on it",
    per_cpu=True,
    attributes={"display": "average", "average_cores": "yes", KIND_ATTRIBUTE: "counter"},
)
_CPU_LINE = re.compile(rb"\ncpu(\d+) (.*)")
_MEMORY = {
    b"MemFree": Counter(
        "Linux_meminfo_memfree",
        "Memory",
        "Free",
        "B",
        description="Used for nothing",
        attributes={"display": "minimum"},
    ),
    b"Buffers": Counter("Linux_meminfo_bufferram", "Memory", "Buffer", "B", description="Holds disks' own blocks"),
    b"Cached": Counter("Linux_meminfo_cached", "Memory", "Cached", "B", description="Holds the contents of files"),
    b"Slab": Counter("Linux_meminfo_slab", "Memory", "Slab", "B", description="Holds the kernel's own objects"),
}
_MEMORY_USED = Counter("Linux_meminfo_memused2", "Memory", "Used", "B", description="Total less free, caches included")
_MEMORY_LINES = re.compile(rb"\n(%s): +(\d+)" % b"|".join(_MEMORY))
_NET_RX = Counter("Linux_net_rx", "Network", "Receive", "B", "delta", description="All interfaces, loopback included")
_NET_TX = _NET_RX._replace(name="Linux_net_tx", label="Transmit")
_DISK_READ = Counter("Linux_block_rq_rd", "Disk I/O", "Total Read", "B", "delta", description="All disks")
_DISK_WRITE = _DISK_READ._replace(name="Linux_block_rq_wr", label="Total Write")
_DISK_LINE = re.compile(rb"^ *\d+ +\d+ (\S+) (?:\d+ ){2}(\d+) (?:\d+ ){3}(\d+)", re.MULTILINE)
_STACKED_DEVICES = (b"loop", b"dm-", b"md", b"ram", b"zram")  # their traffic is a real disk's again, or no disk's


class SystemCollector(PolledCollector):
    def files(self) -> Iterable[PolledFile]:
        yield PolledFile("/proc/stat", _CpuLoad(), [_CPU_BUSY], period_s=0.1)  # it counts in 10 ms ticks
        yield PolledFile("/proc/meminfo", _parse_memory, [_MEMORY_USED, *_MEMORY.values()])
        yield PolledFile("/proc/net/dev", functools.partial(_parse_network, Growth()), [_NET_RX, _NET_TX])
        disks = [disk for disk, *_ in _DISK_LINE.findall(read_bytes(self.locate("/proc/diskstats")))]
        yield PolledFile("/proc/diskstats", _DiskTotals(), [_DISK_READ, _DISK_WRITE], default=bool(disks))
        counters = [counter for disk in disks for counter in _disk_counters(disk)]
        yield PolledFile("/proc/diskstats", functools.partial(_parse_each_disk, Growth()), counters, default=False)


class _CpuLoad:
    _MIN_TICKS = 5  # fewer, as in the stub of time that ends a capture, would give only wild percentages

    def __init__(self) -> None:
        self._previous: dict[int, tuple[int, int]] = {}

    def __call__(self, text: bytes) -> Readings:
        busy_by_core = {}
        cores = _CPU_LINE.findall(text)
        if not cores:
            raise ValueError("it lists no CPU")
        for name, times in cores:
            user, nice, system, idle, io_wait, irq, softirq, steal = map(int, times.split()[:8])
            core, busy, resting = int(name), user + nice + system + irq + softirq, idle + io_wait + steal
            busy_before, resting_before = self._previous.setdefault(core, (busy, resting))
            busy_ticks, resting_ticks = max(busy - busy_before, 0), max(resting - resting_before, 0)
            if busy_ticks + resting_ticks >= self._MIN_TICKS:
                busy_by_core[core] = 10_000 * busy_ticks / (busy_ticks + resting_ticks)
                self._previous[core] = busy, resting
        return {_CPU_BUSY.name: busy_by_core}


def _parse_memory(text: bytes) -> Readings:
    readings = {_MEMORY[field].name: int(kib) * 1024 for field, kib in _MEMORY_LINES.findall(text)}
    total_kib = int(text.split(maxsplit=2)[1])  # MemTotal is the first line
    readings[_MEMORY_USED.name] = total_kib * 1024 - readings["Linux_meminfo_memfree"]
    return readings


def _parse_network(growth: Growth, text: bytes) -> Readings:
    received = sent = 0
    if not (lines := text.splitlines()[2:]):
        raise ValueError("it lists no interface")
    for line in lines:
        interface, _, figures = line.rpartition(b":")
        columns = figures.split()
        received += growth((interface, "rx"), int(columns[0]))
        sent += growth((interface, "tx"), int(columns[8]))
    return {_NET_RX.name: received, _NET_TX.name: sent}


class _DiskTotals:
    def __init__(self) -> None:
        self._growth = Growth()
        self._unchanged_text = b""

    def __call__(self, text: bytes) -> Readings:
        read = written = 0
        if text != self._unchanged_text:
            if not (lines := _DISK_LINE.findall(text)):
                raise ValueError("it lists no disk")
            disks = {name for name, *_ in lines}
            for name, sectors_read, sectors_written in lines:
                if not name.startswith(_STACKED_DEVICES) and not _is_partition(name, disks):
                    read += self._growth((name, "rd"), int(sectors_read))
                    written += self._growth((name, "wr"), int(sectors_written))
            self._unchanged_text = text
        return {_DISK_READ.name: read * _SECTOR_BYTES, _DISK_WRITE.name: written * _SECTOR_BYTES}


def _is_partition(name: bytes, disks: set[bytes]) -> bool:
    """sda1 and mmcblk0p1 are; sdaa and nvme0n10 are disks of their own."""
    stem = name.rstrip(b"0123456789")
    return stem != name and (stem in disks or (stem.endswith(b"p") and stem[:-1] in disks))


@functools.lru_cache(maxsize=1024)
def _disk_counters(disk: bytes) -> tuple[Counter, Counter]:
    name = os.fsdecode(disk)
    reads = Counter(
        f"diskstats_{name}_reads",
        "Disk I/O",
        f"Reads: {name}",
        "B",
        "delta",
        1,
        "This disk or partition alone",
        "Disks",
    )
    return reads, reads._replace(name=f"diskstats_{name}_writes", label=f"Writes: {name}")


def _parse_each_disk(growth: Growth, text: bytes) -> Readings:
    return {
        counter.name: growth(counter.name, int(total)) * _SECTOR_BYTES
        for disk, *sectors in _DISK_LINE.findall(text)
        for counter, total in zip(_disk_counters(disk), sectors, strict=True)
    }


class CpuClockCollector(PolledCollector):
    """Polled, since many cpufreq drivers never fire the tracepoint that gatord listens to."""

    def files(self) -> Iterable[PolledFile]:
        clusters = find_clusters(self.board.root)
        policies = [f"{_CPUFREQ}/{name}" for name in list_folder(self.locate(_CPUFREQ)) if name.startswith("policy")]
        governed = {policy: parse_cpu_list(read_text(self.locate(f"{policy}/related_cpus"))) for policy in policies}
        for cluster in clusters:
            counter = Counter(
                f"{cluster.name}_freq",
                "Clock",
                "Frequency",
                "Hz",
                description="The clock that cpufreq asked for",
                per_cpu=True,
                attributes={"average_cores": "yes", "rendering_type": "line", "series_composition": "overlay"},
            )
            shares = {policy: cpus for policy, related in governed.items() if (cpus := {*related} & {*cluster.cpus})}
            if not shares:  # the listing then names the file that is missing
                shares = {f"{_CPUFREQ}/policy{cluster.cpus[0]}": set()}
            for policy, cpus in shares.items():
                yield PolledFile(
                    f"{policy}/scaling_cur_freq", functools.partial(_parse_clock, counter, cpus), [counter]
                )


def _parse_clock(counter: Counter, cpus: set[int], text: bytes) -> Readings:
    kilohertz = int(text)
    return {
        counter.name: dict.fromkeys(cpus, kilohertz * 1000) if kilohertz > 0 else Gap("the driver reports no clock")
    }
