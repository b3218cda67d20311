"""Samples, context switches and perf counters, for a program or the whole system."""

import asyncio
import contextlib
import errno
import importlib
import itertools
import mmap
import os
from collections.abc import Collection, Coroutine, Iterable, Sequence
from typing import TYPE_CHECKING

from pyagent.collectors.base import Board, Chosen, Collector, Gap, Offer, Pace, Recipient, Run, gap_note, now_ns
from pyagent.collectors.cpus import PMU_FOLDER, core_pmus, cpus_in_state, find_clusters
from pyagent.collectors.perf import event, processes
from pyagent.collectors.perf.counters.hardware import metrics_of
from pyagent.collectors.perf.counters.offer import PerfOffer
from pyagent.collectors.perf.counters.offers import SCHED_SWITCH, perf_offers
from pyagent.collectors.perf.counters.pmu import NO_PMU, Pmu
from pyagent.collectors.perf.counters.scaling import turns_note
from pyagent.collectors.perf.counters.tracefs import find_tracefs
from pyagent.collectors.perf.drain import Drain
from pyagent.collectors.perf.hotplug import HotplugWatch
from pyagent.collectors.perf.layout import EventLayout, Planned, as_announced, copy_bytes
from pyagent.collectors.perf.opened import OpenEvents
from pyagent.collectors.perf.ring import Ring
from pyagent.collectors.perf.waits import WaitStacks
from pyagent.collectors.polling.files import FileReader
from pyagent.linux.files import list_folder, read_bytes, read_text
from pyagent.linux.processes import all_pids
from pyagent.wire.data import perf
from pyagent.wire.data.frames import UNWIND_ATTRIBUTE, WAITS_ATTRIBUTE, Attrs, attrs_frame
from pyagent.wire.errors import Failure
from pyagent.wire.notes import PmuEvents

if TYPE_CHECKING:
    from pyagent.collectors.perf.copies.unwinder import Unwinder

_RING_BYTES, _COPYING_RING_BYTES = 4 << 20, 16 << 20
_ATTACH_ATTEMPTS = 3
_THREAD_POLL_S = 0.1


class PerfCollector(Collector):
    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self._online = set(cpus_in_state("online"))
        self._online_file = FileReader("/sys/devices/system/cpu/online")  # for where the kernel's events do not reach
        self._online_text: bytes | Gap = b""
        self._access = event.probe_access(min(self._online))
        self._tracefs = "" if self._access.no_kernel else find_tracefs()
        self._offers: dict[str, PerfOffer] = {}
        self._rings: dict[int, Ring] = {}
        self._events: OpenEvents | None = None
        self._trackers: OpenEvents | None = None  # with -I poll
        self._tracker_keys: list[tuple[int, int]] = []
        self._before_summary: list[bytes] = []
        self._waits: WaitStacks | None = None
        self._kallsyms: list[bytes] = []  # read early, as that is slow
        self._keys: dict[tuple[int, int], list[tuple[int, int]]] = {}  # perf ids with their keys, by thread and CPU
        self._tasks: set[asyncio.Task[None]] = set()
        self._describing = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()
        self._drain: Drain | None = None
        self._unwinder: Unwinder | None = None
        self._pmus: list[Pmu] = []
        self._pmu_note: PmuEvents = {"type": "pmu", "events": []}
        self._turns_note = turns_note({})

    def describe(self) -> Iterable[Offer]:
        folders = core_pmus()
        self._pmus = [Pmu(cluster, folders) for cluster in find_clusters()]
        for each in perf_offers(self.board, self._access, self._pmus, self._tracefs):
            self._offers[each.offer.counter.name] = each
            yield each.offer._replace(can_sample=not each.offer.counter.is_derived)

    def limitation(self, system_wide: bool) -> str:
        access = self._access
        if cause := access.no_perf or (system_wide and access.no_system_wide):
            return f"no samples, context switches or perf counters: {cause}"
        lacking = [f"no samples inside the kernel and no tracepoints: {access.no_kernel}"] if access.no_kernel else []
        if any(each.offer.missing == NO_PMU for each in self._offers.values()):
            lacking.append(f"no hardware counters: {NO_PMU}")
        for pmu in (pmu for pmu in self._pmus if pmu.cpus):
            if groups := [group for group in self.board.metric_groups if not metrics_of(pmu, [group])]:
                lacking.append(f"no -M {', '.join(groups)} on {pmu.cluster.name}, which lacks the events")
        return ". Also ".join(lacking)

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        self._run = run
        self._family = run.family
        sampling, access = run.sampling, self._access
        self._fill_summary()
        counters = [(each, self._offers[each.counter.name]) for each in chosen if not each.counter.is_derived]
        if cause := access.no_perf or (sampling.system_wide and access.no_system_wide):
            for each, _ in counters:
                run.output.note(gap_note(each.counter.name, 0, cause))
            return
        # A thread's events may be opened for a CPU that is offline, and so are ready when it returns.
        layout = EventLayout(sampling, access, self._tracefs, cpus_in_state("present"), run.launched_pid is not None)
        if sampling.copies_stacks and not layout.registers.numbers:
            raise Failure(f"--unwind dwarf knows x86-64, arm64 and 32-bit Arm, and this is {os.uname().machine}")
        owner = self._map_rings(layout)
        copied = copy_bytes(next(iter(self._rings.values())).size) if sampling.copies_stacks else 0
        plan = layout.plan(counters, copied)
        run.rings = list(self._rings.values())
        run.switch_format = layout.formats[SCHED_SWITCH] if layout.traces_switches else b""
        self._announce(layout, owner, plan)
        self._pmu_note["events"] += layout.pmu_events
        self._events = OpenEvents(plan, self._rings)
        if copied:
            self._prepare_unwinding(layout, self._events, copied)
        self._open_everything()
        if layout.takes_waits_on_demand:
            run.summary[WAITS_ATTRIBUTE] = "1"
        if layout.sees_waits:
            self._waits = WaitStacks(run, self._events)
        if sampling.inherit == "poll":
            self._trackers = OpenEvents([layout.tracker()], self._rings)
            self._open_trackers(self._trackers, self._events.places)
        for name, gap in self._events.refused.items():
            run.output.warn(f"{name} is not captured: {gap.reason}")
        if sampling.inherit != "no" and not sampling.system_wide:
            run.perf_cpu_ns = (self._trackers or self._events).running_ns
        self._kallsyms = self._read_kallsyms()
        if counting := [planned.chosen for planned in plan if planned.chosen and planned.is_polled]:
            run.poll(self._events, counting, Pace())

    def _prepare_unwinding(self, layout: EventLayout, events: OpenEvents, copied_bytes: int) -> None:
        from pyagent.collectors.perf.copies.unwinder import Unwinder

        importlib.import_module("elftools.elf.elffile")  # now, and not while a ring fills
        self._unwinder = Unwinder(layout.registers, events.copying)
        self._run.summary[UNWIND_ATTRIBUTE] = str(copied_bytes)
        for ring in self._rings.values():
            ring.copy_bytes = copied_bytes

    @property
    def _wants_kallsyms(self) -> bool:
        return not (self._run.sampling.exclude_kernel or self._access.no_kernel)

    def _read_kallsyms(self) -> list[bytes]:
        text = self._wants_kallsyms and read_bytes("/proc/kallsyms")
        return [attrs_frame((Attrs.KALLSYMS, text))] if text else []

    def _fill_summary(self) -> None:
        facts = {
            "can_access_tracepoints": bool(self._tracefs),
            "has_attr_context_switch": not self._access.no_perf,
            "is_root": os.geteuid() == 0,
            "is_system_wide": self._run.sampling.system_wide,
        }
        summary = {f"perf.{name}": str(int(value)) for name, value in facts.items()}
        summary |= {
            f"perf.devices.{pmu}.type": read_text(f"{PMU_FOLDER}/{pmu}/type") for pmu in list_folder(PMU_FOLDER)
        }
        self._run.summary |= sorted(summary.items())

    def _map_rings(self, layout: EventLayout) -> perf.Attr:
        """As large as the limit on locked memory allows, up to the default. Returns their owner."""
        pages = self._run.sampling.ring_pages
        usual_bytes = _COPYING_RING_BYTES if self._run.sampling.copies_stacks else _RING_BYTES
        size = pages * mmap.PAGESIZE if pages else usual_bytes
        while True:
            try:
                for cpu in cpus_in_state("present"):
                    self._rings[cpu] = Ring(layout.ring_owner(size), cpu, size)
                return layout.ring_owner(size)
            except OSError as error:
                self._close_rings()
                if pages or size == mmap.PAGESIZE or error.errno not in (errno.EPERM, errno.ENOMEM):
                    remedy = "give a smaller -Z, raise kernel.perf_event_mlock_kb or use sudo"
                    raise Failure(f"cannot map perf rings of {size >> 10} KiB ({error.strerror}); {remedy}") from None
                size //= 2

    def _announce(self, layout: EventLayout, owner: perf.Attr, plan: Sequence[Planned]) -> None:
        attrs = {perf.RING_OWNER_KEY: owner} | {
            planned.key: as_announced(next(iter(planned.attrs.values())))._replace(wakeup_bytes=owner.wakeup_bytes)
            for planned in plan
            if not planned.only_counts
        }
        if layout.takes_waits_on_demand:
            attrs[perf.LEADER_KEY] = attrs[perf.LEADER_KEY]._replace(flags=layout.leader(has_stack=True).flags)
        self._before_summary.append(
            attrs_frame(
                *((Attrs.FORMAT, text) for text in layout.formats.values()),
                *((Attrs.ATTR, {"attr": attr, "key": key}) for key, attr in attrs.items()),
            )
        )
        if build_id := processes.kernel_build_id():
            self._before_summary.append(attrs_frame((Attrs.KERNEL_BUILD_ID, build_id)))
        for frame in self._before_summary:
            self._run.output.send(frame)

    def _open_everything(self) -> None:
        assert self._events is not None
        if self._run.sampling.system_wide:
            self._open([event.ANY], self._online)
        elif self._run.launched_pid is not None and not self._run.pids:
            self._open([self._run.launched_pid], self._rings)
        else:
            self._open_running_threads(self._events)

    def _open_running_threads(self, events: OpenEvents) -> None:
        """A thread born meanwhile may or may not have inherited the events, so begin again rather than guess."""
        threads = processes.threads_of(self._family.members())
        for _ in range(_ATTACH_ATTEMPTS):
            self._discard(events.places)
            self._open(threads, self._rings)
            attached, threads = threads, processes.threads_of(self._family.members())
            if threads <= attached:
                return
        self._run.output.warn(
            "threads kept starting while pyagent attached, and some may be missing; -I poll finds all"
        )

    def _open_trackers(self, trackers: OpenEvents, places: Iterable[tuple[int, int]]) -> None:
        """They stay open when their threads end, as the events of the descendants depend on them."""
        for place in places:
            with contextlib.suppress(ProcessLookupError):
                self._tracker_keys += trackers.open(*place)

    def _open(self, tids: Iterable[int], cpus: Iterable[int]) -> list[tuple[int, int]]:
        assert self._events is not None
        keys = []
        for tid in tids:
            try:
                for cpu in cpus:
                    self._keys[tid, cpu] = self._events.open(tid, cpu)
                    keys += self._keys[tid, cpu]
            except ProcessLookupError:
                continue
            except PermissionError:
                raise Failure(f"this user may not profile process {tid}; run pyagent with sudo") from None
        return keys

    def _discard(self, places: Collection[tuple[int, int]]) -> None:
        assert self._events is not None
        self._events.discard(places)
        for place in places:
            self._keys.pop(place, None)

    def _send_keys_and_cpus(self, recipient: Recipient) -> None:
        owners = [(event.event_id(ring.fd), perf.RING_OWNER_KEY) for ring in self._rings.values()]
        owners += self._tracker_keys
        recipient.send(attrs_frame((Attrs.KEYS, owners + [key for keys in self._keys.values() for key in keys])))
        for cpu in sorted(self._online):
            recipient.send(attrs_frame((Attrs.ONLINE, {"time": 0, "cpu": cpu})))
        if self._pmu_note["events"]:
            recipient.note(self._pmu_note)
        if self._turns_note["shares"]:
            recipient.note(self._turns_note)

    def _note_turns(self) -> None:
        if self._events and (note := turns_note(self._events.totals.scalers)) != self._turns_note:
            self._turns_note = note
            self._run.output.note(note)

    async def start(self) -> None:
        run = self._run
        if self._events is None:
            return
        for frame in self._kallsyms:
            run.output.send(frame)
        if run.described is None:
            self._kallsyms = []
        self._send_keys_and_cpus(run.output)
        self._drain = Drain(run, list(self._rings.values()), self._unwinder)
        self._stack.push_async_callback(self._drain.finish)
        for events in filter(None, (self._trackers, self._events)):
            self._stack.callback(events.disable)
            events.enable([place for place in events.places if place[0] != run.launched_pid])  # its exec enables those
        if self._waits is not None:
            self._stack.push_async_callback(self._waits.finish)
            run.on_calls, self._drain.on_flush = self._waits.begin, self._waits.regulate
            if run.sampling.expects_calls or run.sampling.off_cpu:
                self._waits.begin()
        if self._unwinder is not None and run.pids:
            self._unwinder.look_at(self._family.members())
        self._hotplug = self._stack.enter_context(contextlib.closing(HotplugWatch(self._on_cpu_change)))
        self._stack.callback(self._online_file.close)
        if run.sampling.inherit == "poll":
            self._in_background(self._poll_for_threads())
        # Mappings are read once the events run, so that none falls between the two.
        if run.sampling.system_wide or run.pids:
            await self._describe(run.output)

    def recap(self, recipient: Recipient) -> None:
        async def describe() -> None:
            await self._describe(recipient, self._run.described)
            for frame in self._kallsyms or await self._kallsyms_now():
                recipient.send(frame)

        if self._drain is not None:
            for frame in self._before_summary:
                recipient.send(frame)
            self._send_keys_and_cpus(recipient)
            self._in_background(describe())
            if self._waits is not None:
                self._waits.recap(recipient)

    async def _kallsyms_now(self) -> list[bytes]:
        return await asyncio.to_thread(self._read_kallsyms) if self._wants_kallsyms else []

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _describe(self, recipient: Recipient, known: dict[int, list[bytes]] | None = None) -> None:
        """What is read enters `known` beforehand, so that a change during the reading takes it out again."""
        known = {} if known is None else known
        async with self._describing:
            pids = all_pids() if self._run.sampling.system_wide else self._family.members()
            for pid in known.keys() - pids:
                del known[pid]
            unknown = {pid: known.setdefault(pid, []) for pid in pids if pid not in known}
            descriptions = list(known.values())
            if unknown:
                await asyncio.to_thread(processes.describe_processes, unknown, self._run)
        for frame in itertools.chain.from_iterable(descriptions):
            recipient.send(frame)

    async def _poll_for_threads(self) -> None:
        assert self._events is not None
        # One that was born while we attached may have inherited no tracker.
        is_tracked = not self._run.pids
        while True:
            await asyncio.sleep(_THREAD_POLL_S)
            living, attached = processes.threads_of(self._family.members()), {tid for tid, _ in self._events.places}
            self._discard([place for place in self._events.places if place[0] not in living])
            if newcomers := living - attached:
                self._attach(newcomers, self._rings)
                if not is_tracked:
                    await self._describe(self._run.output)
            is_tracked = True

    def _attach(self, tids: Iterable[int], cpus: Iterable[int]) -> None:
        assert self._events is not None
        before = self._events.places
        try:
            self._run.output.send(attrs_frame((Attrs.KEYS, self._open(tids, cpus))))
            self._events.enable(self._events.places - before)
        except (OSError, Failure) as error:
            self._run.output.warn(f"a new thread or CPU is not captured: {error}")

    def _on_cpu_change(self, cpu: int, is_online: bool) -> None:
        assert self._events is not None and self._drain is not None
        if is_online == (cpu in self._online) or cpu not in self._rings:
            return
        self._online ^= {cpu}
        self._drain.flush()
        change = {"time": now_ns() - self._run.origin_ns, "cpu": cpu}
        self._run.output.send(attrs_frame((Attrs.ONLINE if is_online else Attrs.OFFLINE, change)))
        if self._run.sampling.system_wide:  # a CPU's own events end with it
            self._discard(self._events.places & {(event.ANY, cpu)})
            self._attach([event.ANY], [cpu] if is_online else [])
            if is_online:  # what was mapped there in the moment before we returned went unseen
                self._in_background(self._describe(self._run.output))

    def flush(self) -> None:
        if self._drain is None:
            return
        self._drain.flush()
        self._note_turns()
        with contextlib.suppress(OSError):
            before, self._online_text = self._online_text, self._online_file.read()
            if self._online_text == before:
                return
        self._hotplug.read()
        for cpu in self._online.symmetric_difference(cpus_in_state("online")):
            self._on_cpu_change(cpu, cpu not in self._online)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._note_turns()
        try:
            await self._stack.aclose()
        finally:
            await asyncio.to_thread(self._release)  # closing a tracepoint waits for every CPU

    def _release(self) -> None:
        for events in filter(None, (self._trackers, self._events)):
            events.discard(events.places)
        self._close_rings()
        if self._unwinder is not None:
            self._unwinder.close()

    def _close_rings(self) -> None:
        while self._rings:
            self._rings.popitem()[1].close()
