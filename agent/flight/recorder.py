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
from pyagent.wire import notes
from pyagent.wire.errors import Failure
from pyagent.wire.notes import Note
from pyagent.wire.stream import Message, Response
from pyagent.wire.xml.documents import Captured

if TYPE_CHECKING:
    from pyagent.agent.flight.watcher import Watcher

_SEGMENTS = 5  # in the time that is kept. A save begins with one, so it can be that much longer than was asked for
_STEP_LIMITS_S = 0.5, 2  # between looks at the conditions
_FLUSH_MS = 1000
_AFTER_NS = 1_000_000_000  # the least that a save holds after its trigger
_LATE_NS = 3_000_000_000  # a trigger can be found this long after its time, and still have all its past
_SHARE_OF_MEMORY = 1 / 8
_RENEWAL_NS = 600_000_000_000  # after this, what was learnt of processes and names is learnt afresh
_PATIENCE_NS = 30_000_000_000  # for the name in a condition to turn up

log = logging.getLogger(__name__)


async def record_flight(name: str, settings: Settings, inherited: Inherited) -> None:
    options, inventory = settings.options, settings.first_inventory
    selection = inventory.select(settings.choices)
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
        self._said: set[str] = set()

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
        self._timer = self._loop.call_later(self._step_s, self._step)
        if self._capture.is_ending or not self._capture.has_begun:
            return
        newest, now_ns = self._memory.newest, self._capture.elapsed_ns()
        is_long = now_ns - newest.start_ns + self._step_s * 1e9 / 2 >= self._last_ns / _SEGMENTS
        if is_long or newest.size > self._most_bytes / _SEGMENTS:
            self._begin_segment()
        self._look_for_triggers(is_final=False)
        if self._waiting and self._saving is None and now_ns >= self._waiting[0].time_ns + _AFTER_NS:
            self._begin_save()
        self._forget(now_ns)

    def _begin_segment(self) -> None:
        start_ns, namer = self._capture.hand_over(self._keep) or 0, self._memory.newest.namer
        if start_ns - self._renewed_ns > max(_RENEWAL_NS, _SEGMENTS * self._last_ns):
            self._renewed_ns, namer = start_ns, self._new_namer()
            if self._watcher is not None:
                self._look_for_triggers(is_final=False)
                self._watcher.begin_again(self._memory.since(0).messages())
        self._memory.begin(Segment(start_ns, namer))
        self._capture.recap(self._memory.newest, start_ns)

    def _forget(self, now_ns: int) -> None:
        needed_ns = min([now_ns - round(self._step_s * 1e9) - _LATE_NS, *(each.time_ns for each in self._waiting)])
        self._memory.forget(needed_ns - self._last_ns)
        if self._memory.shrink(self._most_bytes) and now_ns - self._memory.start_ns < self._last_ns:
            self._warn_once(
                f"saves hold less than --last asks for, since that would take over {in_units(self._most_bytes, 'B')},"
                " an eighth of the memory; a lower -r makes room"
            )

    def _look_for_triggers(self, is_final: bool) -> None:
        if self._watcher is None:
            return
        for trigger in self._watcher.triggers():
            self._add_trigger(trigger)
        if is_final or self._capture.elapsed_ns() > _PATIENCE_NS:
            for text in self._watcher.complaints(is_final):
                self._warn_once(text, key=text.partition(". Did you mean")[0], in_saves=False)

    def _warn_once(self, text: str, key: str = "", in_saves: bool = True) -> None:
        if (key := key or text) not in self._said:
            self._said.add(key)
            if in_saves:
                self._capture.warn(text)
            else:
                log.warning("%s", text)

    def _on_signal(self) -> None:
        if not self._capture.has_begun:
            log.warning("there is nothing to save yet")
        elif all(each.condition for each in self._waiting) and not self._capture.is_ending:
            self._add_trigger(Trigger(self._capture.elapsed_ns(), "the agent got SIGUSR1"))

    def _add_trigger(self, trigger: Trigger) -> None:
        self._memory.add(trigger.as_marker(self._capture.origin_ns))
        if self._waiting or self._ration.grants(trigger):
            self._waiting.append(trigger)
            self._ration.note_saved(trigger)
        elif self._refused is None:
            self._refused = trigger
            log.warning(
                "not saved: %s. After %d saves in a short time, there is one in %d minutes, or for a far worse spike",
                *(trigger.text, SAVES_AT_ONCE, ONE_MORE_SAVE_S // 60),
            )

    def _begin_save(self) -> None:
        end_ns = self._capture.hand_over(self._keep) or 0
        self._look_for_triggers(is_final=False)
        first, self._waiting = self._waiting[0], []
        stretch = self._stretch_before(first.time_ns, {"type": "stopped", "duration_ns": end_ns})
        self._saving = self._loop.create_task(self._save(stretch, first))

    def _stretch_before(self, time_ns: int, *closing: Note) -> Stretch:
        stretch = self._memory.since(time_ns - self._last_ns)
        if refused := self._refused:
            ago = in_units((time_ns - refused.time_ns) / 1e9, "s")
            text = f"triggers came too often to be saved, from {ago} earlier; the first was: {refused.text}"
            closing, self._refused = (*closing, {"type": "warning", "text": text}), None
        stretch.batches += [Message(Response.NOTE, notes.encode(note)) for note in closing], self._kept_log.messages()
        return stretch

    async def _save(self, stretch: Stretch, trigger: Trigger) -> None:
        """A save that fails costs only itself."""
        try:
            writer = await self._saves.add(stretch)
            log.info("%s", trigger.text)
            tell_where_it_is(writer)
        except Failure as error:
            log.warning("%s, but: %s", trigger.text, error)
        finally:
            self._saving = None

    async def _save_the_rest(self) -> None:
        if self._saving is not None:
            await self._saving
        self._look_for_triggers(is_final=True)
        if self._waiting:
            await self._save(self._stretch_before(self._waiting[0].time_ns), self._waiting[0])
        tell_where_it_is(await self._saves.finish(self._stretch_before(self._capture.elapsed_ns())))
