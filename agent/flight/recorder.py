"""`-o` with `--last`: runs the capture into memory, and decides when to save."""

import asyncio
import logging
import mmap
import os
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyagent.agent.capture.capture import Capture
from pyagent.agent.capture.inventory import Selection
from pyagent.agent.capture.naming import Namer
from pyagent.agent.capture.to_disk import folder_documents, tell_where_it_is
from pyagent.agent.flight.conditions import Condition
from pyagent.agent.flight.memory import Memory, Segment, Stretch
from pyagent.agent.flight.saves import Saves
from pyagent.agent.flight.triggers import ONE_MORE_SAVE_S, SAVES_AT_ONCE, Ration, Trigger
from pyagent.agent.process import Inherited
from pyagent.agent.settings import Settings
from pyagent.agent.signals import on_ending_signal
from pyagent.terminal.logs import KeptLog
from pyagent.terminal.units import in_units
from pyagent.wire.errors import Failure, explain
from pyagent.wire.stream import Message
from pyagent.wire.xml.documents import Captured

if TYPE_CHECKING:
    from pyagent.agent.flight.watcher import Watcher

_SEGMENTS = 5  # in the time that is kept. A save begins with one, so it can be that much longer than was asked for
_STEP_LIMITS_S = 0.5, 2  # between looks at the conditions
_FLUSH_MS = 1000
_AFTER_NS = 1_000_000_000  # the least that a save holds after its trigger
_LONGEST_BURST_NS = 3_000_000_000
_LATE_NS = 3_000_000_000  # a trigger can be found this long after its time, and still have all its past
_SHARE_OF_MEMORY = 1 / 8
_RENEWAL_NS = 600_000_000_000  # after this, what was learnt of processes and names is learnt afresh
_PATIENCE_NS = 30_000_000_000  # for the name in a condition to turn up

log = logging.getLogger(__name__)


async def record_flight(name: str, settings: Settings, inherited: Inherited) -> None:
    options, inventory = settings.options, settings.first_inventory
    selection = inventory.select(settings.configuration.choices)
    capture = Capture(options, inherited, settings.session, inventory, selection)
    saves = Saves(name, folder_documents(settings, selection))
    recorder = _Recorder(capture, settings, saves, _watcher_for(options.save_when, settings, selection))
    on_ending_signal(inherited, capture.interrupt, capture.hurry)
    await recorder.run()


def _watcher_for(conditions: Sequence[Condition], settings: Settings, selection: Selection) -> "Watcher | None":
    if not conditions:
        return None
    inventory = settings.first_inventory
    chosen = {each.counter.name for each in selection.chosen}
    for condition in conditions:
        for offer in (each for each in inventory.offers if condition.is_about(each.counter.name)):
            counter = offer.counter
            if counter.is_derived:
                trouble = f"{counter.name} has no values of its own"
            elif counter.name not in chosen:
                trouble = f"{counter.name} is not captured: {offer.missing or 'name it with -C'}"
            else:
                trouble = "" if counter.is_slot else condition.misfit(counter)
            if trouble:
                raise Failure(f"--save-when '{condition.text}' cannot be checked, as {trouble}")
    from pyagent.agent.flight.watcher import Watcher

    return Watcher(conditions, Captured(0, selection.choices), inventory.catalogue)


class _Recorder:
    def __init__(self, capture: Capture, settings: Settings, saves: Saves, watcher: "Watcher | None") -> None:
        self._capture = capture
        self._settings = settings
        self._saves = saves
        self._watcher = watcher
        self._last_ns = round((settings.options.last or 0) * 1e9)
        self._step_s = sorted([*_STEP_LIMITS_S, self._last_ns / _SEGMENTS / 1e9])[1]
        self._most_bytes = round(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE * _SHARE_OF_MEMORY)
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(self._step_s, self._step)
        self._memory = Memory(Segment(0, self._new_namer()))
        self._renewed_ns = 0
        self._kept_log = KeptLog()
        self._ration = Ration()
        self._waiting: list[Trigger] = []  # for the next save
        self._refused: Trigger | None = None  # the first since the last save
        self._saving: asyncio.Task[None] | None = None
        self._has_told_of_memory = False

    async def run(self) -> None:
        self._capture.set_live_rates([_FLUSH_MS])
        self._loop.add_signal_handler(signal.SIGUSR1, self._on_signal)
        log.info("keeping the last %s; `kill -USR1 %d` saves them", in_units(self._last_ns / 1e9, "s"), os.getpid())
        with self._kept_log.keeping(self._settings.options.capture_log):
            try:
                await self._capture.run(self._take)
            finally:
                self._timer.cancel()
                if self._capture.has_begun:
                    await self._save_the_rest()
        if not self._capture.has_begun:
            raise Failure("the capture was stopped before it began, so nothing was saved")

    def _new_namer(self) -> Namer:
        self._capture.expect_recaps()
        return Namer(self._capture, self._settings, self._settings.session)

    async def _take(self, messages: list[Message]) -> None:
        self._keep(messages)

    def _keep(self, messages: list[Message]) -> None:
        self._memory.newest.namer.look()
        self._memory.add(messages)
        if self._watcher is not None:
            self._watcher.feed(messages)

    def _step(self) -> None:
        """After the capture has stopped, the agent may wait long for the program, and still saves on request."""
        self._timer = self._loop.call_later(self._step_s, self._step)
        capture = self._capture
        if not capture.has_begun or (capture.is_ending and not capture.has_stopped):
            return
        newest, now_ns = self._memory.newest, capture.elapsed_ns()
        is_long = now_ns - newest.start_ns + self._step_s * 1e9 / 2 >= self._last_ns / _SEGMENTS
        if (is_long or newest.size > self._most_bytes / _SEGMENTS) and not capture.has_stopped:
            self._begin_segment()
        self._look_for_triggers()
        if now_ns > _PATIENCE_NS:
            self._complain(is_final=False)
        if self._saving is None and self._waiting and self._has_waited_enough(now_ns):
            self._saving = self._loop.create_task(self._save(*self._take_waiting()))
        self._forget(now_ns)

    def _begin_segment(self) -> None:
        start_ns = self._capture.hand_over(self._keep) or 0
        if is_renewal := start_ns - self._renewed_ns > _RENEWAL_NS:
            self._renewed_ns = start_ns
        self._memory.begin(segment := Segment(start_ns, self._new_namer() if is_renewal else self._memory.newest.namer))
        self._capture.recap(segment, start_ns)
        if is_renewal and self._watcher is not None:
            self._look_for_triggers()
            self._watcher.begin_again(segment.recap)

    def _forget(self, now_ns: int) -> None:
        earliest_unseen_ns = now_ns - round(self._step_s * 1e9) - _LATE_NS
        self._memory.forget(min([earliest_unseen_ns - self._last_ns, *map(self._wanted_from_ns, self._waiting)]))
        is_cut = self._memory.shrink(self._most_bytes) and now_ns - self._memory.start_ns < self._last_ns
        if is_cut and not self._has_told_of_memory:
            self._has_told_of_memory = True
            self._capture.warn(
                f"saves hold less than --last asks for, since that would take over {in_units(self._most_bytes, 'B')},"
                " an eighth of the memory; a lower -r makes room"
            )

    def _look_for_triggers(self) -> None:
        for trigger in self._watcher.triggers() if self._watcher else ():
            self._add_trigger(trigger)

    def _complain(self, is_final: bool) -> None:
        for text in self._watcher.new_complaints(is_final) if self._watcher else ():
            log.warning("%s", text)

    def _on_signal(self) -> None:
        if not self._capture.has_begun:
            log.warning("there is nothing to save yet")
        elif all(each.condition for each in self._waiting):
            self._add_trigger(Trigger(self._capture.elapsed_ns(), "the agent got SIGUSR1"))

    def _add_trigger(self, trigger: Trigger) -> None:
        self._memory.add(trigger.as_marker(self._capture.origin_ns))
        self._ask_for_save(trigger)

    def _ask_for_save(self, trigger: Trigger) -> None:
        if self._waiting or self._ration.grants(trigger):
            self._waiting.append(trigger)
            self._ration.note_saved(trigger)
        elif self._refused is None:
            self._refused = trigger
            log.warning(
                "not saved: %s. After %d saves in a short time, there is one in %d minutes, or for a far worse spike",
                *(trigger.text, SAVES_AT_ONCE, ONE_MORE_SAVE_S // 60),
            )

    def _wanted_from_ns(self, trigger: Trigger) -> int:
        return trigger.time_ns - max(self._last_ns, trigger.length_ns)

    def _is_due(self, trigger: Trigger) -> bool:
        return self._capture.has_stopped or self._capture.elapsed_ns() >= trigger.time_ns + _AFTER_NS

    def _has_waited_enough(self, now_ns: int) -> bool:
        """A burst of triggers is given a moment to end, so that it makes one save."""
        first_ns = min(each.time_ns for each in self._waiting)
        return all(map(self._is_due, self._waiting)) or now_ns >= first_ns + _LONGEST_BURST_NS

    def _take_waiting(self) -> tuple[Stretch, Trigger]:
        """What is to be saved now, and the first trigger in it. A trigger of the last moment asks for the next save."""
        due = sorted(filter(self._is_due, self._waiting))
        early = [each for each in self._waiting if each not in due]
        end_ns = self._capture.hand_over(self._keep) or 0
        stretch = self._stretch_from(min(map(self._wanted_from_ns, due)))
        stretch.note({"type": "stopped", "duration_ns": end_ns})
        if (longest := max(due, key=lambda each: each.length_ns)).time_ns - longest.length_ns < stretch.start_ns:
            text = f"the tables lack a call that began before this save; raise --last to keep it whole: {longest.text}"
            stretch.note({"type": "warning", "text": text})
        self._waiting = []
        for trigger in early:
            self._ask_for_save(trigger)
        return stretch, due[0]

    def _stretch_from(self, time_ns: int) -> Stretch:
        stretch, refused, self._refused = self._memory.since(time_ns), self._refused, None
        if refused is not None:
            ago = in_units((self._capture.elapsed_ns() - refused.time_ns) / 1e9, "s")
            text = f"for the last {ago}, triggers came too often to be saved; the first was: {refused.text}"
            stretch.note({"type": "warning", "text": text})
        stretch.batches.append(self._kept_log.messages())
        return stretch

    async def _save(self, stretch: Stretch, trigger: Trigger) -> None:
        """A save that fails costs only itself."""
        try:
            writer = await self._saves.add(stretch)
            log.info("%s", trigger.text)
            tell_where_it_is(writer)
        except Exception as error:
            log.warning("%s, but: %s", trigger.text, explain(error), exc_info=not isinstance(error, Failure | OSError))
        finally:
            self._saving = None

    async def _save_the_rest(self) -> None:
        if self._saving is not None:
            await self._saving
        self._look_for_triggers()
        self._complain(is_final=True)
        if any(map(self._is_due, self._waiting)):
            await self._save(*self._take_waiting())
        tell_where_it_is(await self._saves.finish(self._stretch_from(self._capture.elapsed_ns() - self._last_ns)))
