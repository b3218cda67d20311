"""A device's load as the sum over its clients, which DRM and accel drivers show in /proc/PID/fdinfo."""

import collections
import contextlib
import os
import re
from collections.abc import Iterator

from pyagent.collectors.base import Gap, now_ns
from pyagent.collectors.board.device import Candidate, Device, driver_of
from pyagent.collectors.board.kinds import BUSY_TIME
from pyagent.collectors.board.sensor import Sensor
from pyagent.linux.files import list_folder, read_text
from pyagent.linux.processes import all_pids

_NODES = {"gpu": "/dev/dri/", "npu": "/dev/accel/"}
_KNOWN_TO_REPORT = ("adreno", "amdgpu", "i915", "msm", "panfrost", "panthor", "v3d", "xe")
_PROFILING_SWITCH = {"panfrost": "1", "panthor": "3"}
_WAKES = "xe"

# Looking at every descriptor is slow. Programs open their device early, so young ones are looked at more often.
_YOUNG_NS, _YOUNG_SCAN_NS, _FULL_SCAN_NS = 10**10, 250_000_000, 5 * 10**9

Client = dict[str, str]


def fdinfo_candidates(root: str, device: Device) -> Iterator[Candidate]:
    driver = driver_of(device.folder)
    if device.kind not in _NODES or not device.folder:
        return
    reader = _Clients(root, device)
    engines = set() if driver == _WAKES else {engine for client in reader.read()[1] for engine in _engines(client)}
    if not engines and driver not in _KNOWN_TO_REPORT:
        return
    missing = ""
    if driver in _PROFILING_SWITCH and read_text(f"{device.folder}/profiling") == "0":
        missing = f"the driver's statistics are off; write {_PROFILING_SWITCH[driver]} to {device.folder}/profiling"
    note = "Of its busiest engine" + ("." if os.geteuid() == 0 else ", and only for this user's processes.")
    by_name = "a read wakes the GPU" if driver == _WAKES else ""
    kind = BUSY_TIME._replace(is_slow=True)
    sensor = Sensor(kind, [f"{root}/proc/*/fdinfo"], _Totals(), 0.05, 0, note, by_name, missing, _Clients(root, device))
    has_cycles = driver in ("adreno", "msm", *_PROFILING_SWITCH) or any(
        "drm-maxfreq-gpu" in each for each in reader.read()[1]
    )
    details = [f"{engine.replace('-', '_')}_busy" for engine in sorted(engines) if len(engines) > 1]
    yield Candidate(["busy", *["capacity"] * has_cycles], sensor, details)


def _engines(client: Client) -> list[str]:
    names = (re.fullmatch(r"drm-(?:engine-(?!capacity-)|total-cycles-)([\w-]+)", key) for key in client)
    return [found[1] for found in names if found]


class _Clients:
    def __init__(self, root: str, device: Device) -> None:
        self._root = root
        self._node = _NODES[device.kind]
        slot = re.search(r"^PCI_SLOT_NAME=(\S+)", read_text(f"{device.folder}/uevent"), re.MULTILINE)
        self._slot = slot[1] if slot else None
        self._folder = device.folder
        self._first_seen_ns: dict[int, int] = {}
        self._paths: dict[int, list[str]] = {}
        self._young_scan_ns = self._full_scan_ns = 0

    def read(self) -> tuple[int, list[Client]]:
        if (time_ns := now_ns()) >= self._young_scan_ns:
            self._scan(time_ns)
        texts = (read_text(path) for paths in self._paths.values() for path in paths)
        clients = (dict(re.findall(r"^(drm-[\w-]+):\s*(\S+)", text, re.MULTILINE)) for text in texts)
        return time_ns, [
            client for client in clients if "drm-driver" in client and client.get("drm-pdev") == self._slot
        ]

    def _scan(self, time_ns: int) -> None:
        is_full = time_ns >= self._full_scan_ns
        born_ns = time_ns if self._first_seen_ns else time_ns - _YOUNG_NS
        self._first_seen_ns = {pid: self._first_seen_ns.get(pid, born_ns) for pid in all_pids(self._root)}
        self._paths = {
            pid: self._descriptors(pid) if is_full or time_ns - seen_ns < _YOUNG_NS else self._paths.get(pid, [])
            for pid, seen_ns in self._first_seen_ns.items()
        }
        self._young_scan_ns = time_ns + _YOUNG_SCAN_NS
        if is_full:
            self._full_scan_ns = time_ns + _FULL_SCAN_NS

    def _descriptors(self, pid: int) -> list[str]:
        process, paths = f"{self._root}/proc/{pid}", []
        for fd in list_folder(f"{process}/fd"):
            with contextlib.suppress(OSError):
                if (node := os.readlink(f"{process}/fd/{fd}")).startswith(self._node) and not self._would_wake_other(
                    node
                ):
                    paths.append(f"{process}/fdinfo/{fd}")
        return paths

    def _would_wake_other(self, node: str) -> bool:
        folder = os.path.realpath(f"{self._root}/sys/class/drm/{os.path.basename(node)}/device")
        return folder != self._folder and driver_of(folder) == _WAKES

    def close(self) -> None: ...


class _Totals:
    """Running nanoseconds by figure. They keep the time of clients that have closed."""

    def __init__(self) -> None:
        self._highest: dict[tuple[str | None, str], int] = {}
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
        self._highest[place] = max(value, highest)
        return max(value - highest, 0)
