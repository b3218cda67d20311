"""A core type's hardware counters: which events it has, how many at once, and how each is opened."""

import contextlib
import os
import re
from collections.abc import Mapping

from pyagent.collectors.cpus import GENERIC_CLUSTER
from pyagent.collectors.perf import event
from pyagent.linux.files import list_folder, read_text
from pyagent.wire.data.perf import Attr, EventType, Flag
from pyagent.wire.xml.documents import Cluster

NO_PMU = "the kernel shows no PMU; on a board enable it in the device tree, in a virtual machine pass it through"

_MAX_SLOTS = 32
_GENERIC_EVENTS = {
    "instructions": 1,
    "cache_references": 2,
    "cache_misses": 3,
    "branches": 4,
    "branch_misses": 5,
    "bus_cycles": 6,
    "stalled_cycles_frontend": 7,
    "stalled_cycles_backend": 8,
}
_LAST_GENERIC_CODE = 9
_ARM_INSTRUCTIONS, _ARM_CYCLES, _ARMV7_CYCLES = 0x08, 0x11, 0xFF


class Pmu:
    def __init__(self, cluster: Cluster, folders: Mapping[int, str]) -> None:
        self.cluster = cluster
        self._folders = {cpu: folders[cpu] for cpu in cluster.cpus if cpu in folders}
        self._types = {folder: int(read_text(f"{folder}/type") or 0) for folder in set(self._folders.values())}
        self._is_generic = cluster.name == GENERIC_CLUSTER
        self.cpus = tuple(self._folders)
        self.source = next(iter(self._folders.values()), "")
        self.instructions = _GENERIC_EVENTS["instructions"] if self._is_generic else _ARM_INSTRUCTIONS
        is_armv7 = os.path.basename(self.source).lower().startswith(("armv6", "armv7"))
        self.cycles = 0 if self._is_generic else _ARMV7_CYCLES if is_armv7 else _ARM_CYCLES

    def attr(self, code: int, cpu: int) -> Attr:
        """Each core type has a PMU of its own, and an event opened on another would silently count nothing."""
        pmu_type = self._types[self._folders[cpu]]
        if not self._is_generic or code > _LAST_GENERIC_CODE:
            return Attr(pmu_type, code)
        return Attr(EventType.HARDWARE, code | pmu_type << 32 if len(self._types) > 1 else code)

    def named_events(self) -> dict[str, int]:
        named = {}
        for name in list_folder(f"{self.source}/events") if self.source else ():
            code = self._encode(read_text(f"{self.source}/events/{name}"))
            if code is not None and not (self._is_generic and code <= _LAST_GENERIC_CODE):
                named[name.replace("-", "_")] = code
        return named | _GENERIC_EVENTS if self._is_generic else named

    def _encode(self, terms: str) -> int | None:
        """`event=0x2e,umask=0x41` as a code, or None if it is no event or needs more than `config`."""
        code = 0
        for term in terms.split(","):
            name, _, text = term.partition("=")
            field, _, bits = read_text(f"{self.source}/format/{name}").partition(":")
            if field != "config" or not re.fullmatch(r"0x[0-9a-f]+|[1-9]\d*|0|", text):
                return None
            value = int(text or "1", 0)
            for first, last in re.findall(r"(\d+)(?:-(\d+))?", bits):
                width = int(last or first) - int(first) + 1
                code |= value % (1 << width) << int(first)
                value >>= width
        return code

    def count_slots(self) -> int:
        """The kernel refuses a group that could never fit the PMU."""
        fds: list[int] = []
        with contextlib.suppress(OSError):
            for code in (self.cycles, *[self._slot_probe] * _MAX_SLOTS) if self.cpus else ():
                attr = self.attr(code, self.cpus[0])._replace(flags=event.USER_ONLY | (0 if fds else Flag.DISABLED))
                fds.append(event.open_event(attr, 0, event.ANY, fds[0] if fds else -1))
        for fd in fds:
            os.close(fd)
        return max(len(fds) - 1, 0)

    @property
    def _slot_probe(self) -> int:
        return _GENERIC_EVENTS["branch_misses"] if self._is_generic else self.instructions
