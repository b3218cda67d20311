"""Holds a running capture against the conditions of `--save-when`. It sees the figures that the report would."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pyagent.agent.flight.conditions import Condition
from pyagent.agent.flight.triggers import Trigger
from pyagent.apc.analysis.curves import Curve, Curves
from pyagent.apc.decode.blocks import WHOLE_INFERENCE
from pyagent.apc.decode.columns import Floats, Mask, where
from pyagent.apc.decode.facts import Network
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.live import LiveCapture
from pyagent.terminal.units import in_units
from pyagent.wire import notes
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.frames import Frame
from pyagent.wire.data.words import Words
from pyagent.wire.stream import Message, Response
from pyagent.wire.xml.configuration import suggestion
from pyagent.wire.xml.documents import Captured

_LOOKS_TOGETHER = 15
_MOST_NAMES = 1000  # that are remembered, to suggest one
_PERF_FRAMES = {Frame.PERF_ATTRS, Frame.PERF_DATA}
_NETWORK_NOTE = b'{"type":"network"'


class Watcher:
    """Only the kinds of frame that the conditions are about are decoded."""

    def __init__(self, conditions: Sequence[Condition], captured: Captured, catalogue: Sequence[Counter]) -> None:
        self._conditions = conditions
        self._captured, self._catalogue = captured, catalogue
        names = {key: choice.name for key, choice in captured.choices.items()}
        self._own_keys = {key for key, name in names.items() if any(each.is_about(name) for each in conditions)}
        self._kinds = {Frame.SUMMARY, *((Frame.BLOCK_COUNTER, *_PERF_FRAMES) if self._own_keys else ())}
        if not all(each.is_about(*names.values()) for each in conditions):
            self._kinds.add(Frame.EXTERNAL)
        self._is_beyond: dict[tuple[Condition, int | None], bool] = {}  # for each core's curve, at its latest value
        self._closest: dict[Condition, tuple[float, str]] = {}  # the greatest excess so far, and what happened then
        self._met: set[Condition] = set()
        self._complained_of: set[Condition] = set()
        self._misfits: dict[Condition, str] = {}
        self._names_seen: set[str] = set()
        self._lives = [LiveCapture("", captured, catalogue)]  # the newest first
        self._curves = Curves()
        self._has_news = False
        self._looks = 0  # of the newest

    def begin_again(self, recap: Iterable[Message]) -> None:
        """Forgets the processes and names that are gone. For a while the old decoder still ends its open calls."""
        live = LiveCapture("", self._captured, self._catalogue)
        self._feed(live, recap)
        self._lives, self._curves, self._looks = [live, self._lives[0]], Curves(), 0

    def feed(self, messages: Sequence[Message]) -> None:
        for live in self._lives:
            self._feed(live, messages)

    def _feed(self, live: LiveCapture, messages: Iterable[Message]) -> None:
        for code, body in messages:
            if code == Response.DATA and body[0] in self._kinds:
                live.add_frame(body)
                self._has_news = True
            elif code == Response.NOTE and body.startswith(_NETWORK_NOTE):
                live.add_note(notes.decode(body))

    def triggers(self) -> list[Trigger]:
        """Of all that was fed since the last call: for each condition, the first time it was met and the worst."""
        if not self._has_news:
            return []
        steps, self._has_news = [live.step() for live in self._lives], False
        for live in self._lives:
            live.trim(most_ns=0, most_bytes=-1)
        self._looks += 1
        if self._looks == _LOOKS_TOGETHER:
            del self._lives[1:]
        if not self._own_keys & steps[0].facts.ring_keys:
            self._kinds -= _PERF_FRAMES
        return sorted({*self._of_counters(steps[0]), *(each for step in steps for each in self._of_calls(step))})

    def new_complaints(self, is_final: bool) -> Iterator[str]:
        """About each condition that has found nothing to watch, and at the end about those that were never met."""
        for condition in self._conditions:
            head = f"--save-when '{condition.text}'"
            if condition in self._closest:
                if is_final and condition not in self._met:
                    yield f"{head} was never met; at the nearest, {self._closest[condition][1]}"
            elif condition not in self._complained_of:
                self._complained_of.add(condition)
                hint = suggestion(condition.name, sorted(self._names_seen - {condition.name}))
                unseen = f"no region, network or counter has had that name so far. {hint}".strip()
                yield f"{head} cannot be checked, as {self._misfits.get(condition, unseen)}"

    def _about(self, *names: str) -> list[Condition]:
        if len(self._names_seen) < _MOST_NAMES:
            self._names_seen.add(names[0])
        return [each for each in self._conditions if each.is_about(*names)]

    def _of_calls(self, step: Capture) -> Iterator[Trigger]:
        for calls in step.region_calls():
            for number, name in enumerate(calls.names):
                for condition in self._about(name):
                    own = where(calls, calls.name == number)
                    yield from self._of_durations(condition, name, own.start_ns, own.end_ns)
        for runs in step.runs():
            network = step.networks[runs.network]
            for condition in self._about(*_names_of(network)):
                whole = where(runs, runs.layer == WHOLE_INFERENCE)
                yield from self._of_durations(condition, network.label, whole.start_ns, whole.end_ns)

    def _of_durations(self, condition: Condition, name: str, start_ns: Words, end_ns: Words) -> Iterator[Trigger]:
        if not condition.fits("s"):
            self._misfits[condition] = f"the limit for {name} has to be a time"
        elif len(durations_s := (end_ns - start_ns) / 1e9):
            is_met = condition.is_met(condition.excess(durations_s))
            for row, trigger in self._found(condition, (f"{name} took", "s", ""), end_ns, durations_s, is_met):
                yield trigger._replace(length_ns=int(end_ns[row] - start_ns[row]))

    def _of_counters(self, step: Capture) -> Iterator[Trigger]:
        watched = {key: self._about(counter.name) for key, counter in step.counters.items()}
        for curve in self._curves.of(step, [key for key, conditions in watched.items() if conditions]):
            if curve.counter.is_growth and not curve.previous_ns:  # a rate needs the time of the value before it
                curve = where(curve, slice(1, None))
            for condition in watched[curve.key]:
                if misfit := condition.misfit(curve.counter):
                    self._misfits[condition] = misfit
                elif len(curve.time_ns):
                    yield from self._of_curve(condition, curve)

    def _of_curve(self, condition: Condition, curve: Curve) -> Iterator[Trigger]:
        """A counter triggers as it crosses the limit, and not again while it stays beyond."""
        values = curve.value * float(curve.counter.multiplier)
        is_beyond = condition.is_met(condition.excess(values))
        was_beyond = np.append(self._is_beyond.get((condition, curve.core), False), is_beyond[:-1])
        self._is_beyond[condition, curve.core] = bool(is_beyond[-1])
        subject = curve.counter.name + f" of core {curve.core}" * (curve.core is not None)
        wording = f"{subject} was", curve.counter.unit, "/s" * curve.counter.is_growth
        return (each for _, each in self._found(condition, wording, curve.time_ns, values, is_beyond & ~was_beyond))

    def _found(
        self, condition: Condition, wording: tuple[str, str, str], time_ns: Words, values: Floats, meets: Mask
    ) -> Iterator[tuple[int, Trigger]]:
        """Each behind its row. `wording` is what stands before a value, its unit, and what follows."""
        lead, unit, tail = wording

        def what_happened(row: int) -> str:
            return f"{lead} {in_units(float(values[row]), unit)}{tail}"

        excess = condition.excess(values)
        if condition not in self._closest or excess.max() > self._closest[condition][0]:
            self._closest[condition] = float(excess.max()), what_happened(int(excess.argmax()))
        rows = np.flatnonzero(meets)
        for row in (rows[time_ns[rows].argmin()], rows[excess[rows].argmax()]) if len(rows) else ():
            text = f"{what_happened(row)} (--save-when '{condition.text}')"
            self._met.add(condition)
            yield int(row), Trigger(int(time_ns[row]), text, condition.text, float(excess[row]))


def _names_of(network: Network) -> tuple[str, ...]:
    """Its label in the report, its model's file with and without the extension, and its runtime."""
    name = network.name or network.runtime
    return name, name.rpartition(".")[0], network.runtime, network.label
