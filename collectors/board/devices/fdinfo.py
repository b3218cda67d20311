"""A device's load as the sum over its clients, which DRM and accel drivers show in /proc/PID/fdinfo."""

import collections
import os
import re
import time
from collections.abc import Iterator

from pyagent.collectors.base import Gap, now_ns
from pyagent.collectors.board.devices.device import Candidate, Device, driver_of, pci_slot_of
from pyagent.collectors.board.kinds import CLIENTS_TIME
from pyagent.collectors.board.sensor import Sensor
from pyagent.collectors.polled import LatestValues
from pyagent.linux.files import list_folder, read_text
from pyagent.linux.processes import all_pids, cpu_ns_of

_NODES = {"gpu": "/dev/dri/", "npu": "/dev/accel/"}
_KNOWN_TO_REPORT = ("adreno", "amdgpu", "i915", "msm", "panfrost", "panthor", "v3d", "xe")
_NAME_IN_FDINFO = {"adreno": "msm"}
_PROFILING_SWITCH = {"panfrost": "1", "panthor": "3"}
_COUNT_CYCLES = ("adreno", "msm", "panfrost", "panthor")
_WOKEN_BY_A_READ = "xe"

_SCAN_NS = 250_000_000
_MOST_OF_A_CORE = 0.01  # with very many descriptors open, scans become rarer so as to stay within this

Client = dict[str, str]  # the drm- lines of one descriptor


def fdinfo_candidates(root: str, device: Device) -> Iterator[Candidate]:
    if device.kind not in _NODES or not device.folder:
        return
    driver = driver_of(device.folder)
    clients = [] if driver == _WOKEN_BY_A_READ else _Clients(root, device).read()[1]
    engines = {engine for client in clients for engine in _engines(client)}
    if not engines and driver not in _KNOWN_TO_REPORT:
        return
    missing = ""
    if driver in _PROFILING_SWITCH and read_text(f"{device.folder}/profiling") == "0":
        missing = f"the driver's statistics are off; write {_PROFILING_SWITCH[driver]} to {device.folder}/profiling"
    is_root = os.geteuid() == 0
    only_own = f"the {device.kind.upper()}'s load counts only this user's processes; run pyagent with sudo for all"
    sensor = Sensor(
        CLIENTS_TIME,
        [f"{root}/proc/*/fdinfo"],
        _Totals(),
        period_s=0.05,
        note="Of its busiest engine." if is_root else "Of its busiest engine, and only for this user's processes.",
        by_name="a read wakes the GPU" if driver == _WOKEN_BY_A_READ else "",
        missing=missing,
        reader=_Clients(root, device),
        warning="" if is_root else only_own,
    )
    has_cycles = driver in _COUNT_CYCLES or any("drm-maxfreq-gpu" in client for client in clients)
    details = [f"{engine.replace('-', '_')}_busy" for engine in sorted(engines) if len(engines) > 1]
    yield Candidate(["busy", "capacity"] if has_cycles else ["busy"], sensor, details)


def _engines(client: Client) -> list[str]:
    names = (re.fullmatch(r"drm-(?:engine-(?!capacity-)|total-cycles-)([\w-]+)", key) for key in client)
    return [found[1] for found in names if found]


class _Clients:
    """Reads the fdinfo of every descriptor of one device."""

    def __init__(self, root: str, device: Device) -> None:
        self._root = root
        self._nodes = _NODES[device.kind]
        self._class = "drm" if device.kind == "gpu" else "accel"
        self._folder = os.path.realpath(device.folder)
        self._slot = pci_slot_of(device.folder)
        driver = driver_of(device.folder)
        self._driver = _NAME_IN_FDINFO.get(driver, driver)
        self._cpu_times: dict[int, int | None] = {}
        self._descriptors: dict[int, list[tuple[str, bool]]] = {}  # each fdinfo, and whether it is surely this device's
        self._next_scan_ns = 0

    def read(self) -> tuple[int, list[Client]]:
        if now_ns() >= self._next_scan_ns:
            began_ns = time.thread_time_ns()
            is_first = not self._cpu_times
            self._scan()
            spent_ns = 0 if is_first else time.thread_time_ns() - began_ns
            self._next_scan_ns = now_ns() + max(_SCAN_NS, round(spent_ns / _MOST_OF_A_CORE))
        time_ns, clients = now_ns(), []
        for descriptors in self._descriptors.values():
            for path, is_of_device in descriptors:
                client = dict(re.findall(r"^(drm-[\w-]+):\s*(\S+)", text := read_text(path), re.MULTILINE))
                if self._owns(client) if client else (is_of_device and text and self._is_still_open(path)):
                    clients.append(client)
        return time_ns, clients

    def _owns(self, client: Client) -> bool:
        """A display controller has clients too, with no engine."""
        if client.get("drm-pdev", "") != self._slot:
            return False
        return bool(self._slot or _engines(client)) or client.get("drm-driver") == self._driver

    def _is_still_open(self, fdinfo: str) -> bool:
        """The descriptor's number may have been used again since the scan."""
        return _target(fdinfo.replace("/fdinfo/", "/fd/")).startswith(self._nodes)

    def _scan(self) -> None:
        """Looking at every descriptor is slow, and a process that has not run since the last scan has opened none."""
        cpu_times = {pid: None if self._root else cpu_ns_of(pid) for pid in all_pids(self._root)}
        known, self._descriptors = self._descriptors, {}
        for pid, cpu_ns in cpu_times.items():
            has_run = cpu_ns is None or cpu_ns != self._cpu_times.get(pid)
            if descriptors := list(self._descriptors_of(pid)) if has_run else known.get(pid):
                self._descriptors[pid] = descriptors
        self._cpu_times = cpu_times

    def _descriptors_of(self, pid: int) -> Iterator[tuple[str, bool]]:
        process = f"{self._root}/proc/{pid}"
        for fd in list_folder(f"{process}/fd"):
            if (node := _target(f"{process}/fd/{fd}")).startswith(self._nodes):
                folder = os.path.realpath(f"{self._root}/sys/class/{self._class}/{os.path.basename(node)}/device")
                if folder == self._folder or driver_of(folder) != _WOKEN_BY_A_READ:
                    yield f"{process}/fdinfo/{fd}", folder == self._folder

    def close(self) -> None: ...


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


class _Totals:
    """Running nanoseconds by figure. They keep the time of clients that have closed."""

    def __init__(self) -> None:
        self._highest = LatestValues()
        self._totals: dict[str, float] = collections.defaultdict(float)
        self._previous_ns: int | None = None

    def __call__(self, read: tuple[int, list[Client]]) -> dict[str, float] | Gap:
        time_ns, clients = read
        if clients and not any(map(_engines, clients)):
            return Gap("the driver's fdinfo shows no engine times; it needs a newer kernel")
        # Duplicated and inherited descriptors repeat a client.
        unique = {client.get("drm-client-id"): client for client in clients}
        busy_ns: dict[str, float] = collections.defaultdict(float)
        full_speed_ns: dict[str, float] = collections.defaultdict(float)
        for client in unique.values():
            for engine in _engines(client):
                cycles = self._growth(client, f"drm-cycles-{engine}")
                if elapsed_cycles := self._growth(client, f"drm-total-cycles-{engine}"):
                    spent_ns = cycles / elapsed_cycles * (time_ns - (self._previous_ns or time_ns))
                else:
                    spent_ns = self._growth(client, f"drm-engine-{engine}")
                busy_ns[engine] += spent_ns / int(client.get(f"drm-engine-capacity-{engine}", 1))
                if top_hz := int(client.get(f"drm-maxfreq-{engine}", 0)):
                    full_speed_ns[engine] += 1e9 * cycles / top_hz
        for engine, spent_ns in busy_ns.items():
            self._totals[f"{engine.replace('-', '_')}_busy"] += spent_ns
        self._totals["busy"] += max(busy_ns.values(), default=0)
        self._totals["capacity"] += max(full_speed_ns.values(), default=0)
        self._previous_ns = time_ns
        return dict(self._totals)

    def _growth(self, client: Client, key: str) -> int:
        """A value may step back for a while. A client that appears during the capture began at 0."""
        place, value = (client.get("drm-client-id"), key), int(client.get(key, 0))
        highest = self._highest.get(place, value if self._previous_ns is None else 0)
        self._highest.set(place, max(value, highest))
        return max(value - highest, 0)
