"""A capture, or a part of one. Each reader gives blocks, and reads only those that the part touches."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

import numpy as np

from pyagent.apc.decode.blocks import Block, Calls, Ending, Markers, Runs, Samples, Series, Slices, Values
from pyagent.apc.decode.columns import joined, where
from pyagent.apc.decode.facts import Facts, Network, OpenCall
from pyagent.apc.decode.journal import Gap, Journal
from pyagent.apc.decode.series import RHYTHM_VALUES, in_time_order
from pyagent.apc.model.calls import CallGroup, network_groups, region_groups
from pyagent.apc.model.contents import Contents, Stored, all_losses, in_memory
from pyagent.apc.model.locations import Offsets, sampled_offsets
from pyagent.apc.model.selection import EARLIEST, LATEST, Selection
from pyagent.apc.model.stretches import Stretcher, Stretches
from pyagent.terminal.progress import tracked
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.words import Words

B = TypeVar("B", bound=Block)

_MOST_RETIMED_NS = 1_000_000_000
_VALUES_IN_A_BLOCK = 1 << 18


class Alignment(NamedTuple):
    """How a meter's samples were placed on the capture's clock."""

    method: str
    uncertainty_s: float
    shift_s: float = 0


@dataclasses.dataclass(frozen=True)
class Capture:
    """Nothing changes it: each `with_...` and `between` gives another view of the same contents."""

    contents: Contents
    selection: Selection = dataclasses.field(default_factory=Selection)
    alignments: Mapping[int, Alignment] = dataclasses.field(default_factory=dict)  # by the key of a meter's counter
    retimings: Mapping[int, Callable[[Words], Words]] = dataclasses.field(default_factory=dict)  # likewise

    @property
    def facts(self) -> Facts:
        return self.contents.facts

    @property
    def journal(self) -> Journal:
        return self.contents.journal

    @property
    def counters(self) -> Mapping[int, Counter]:
        return self.contents.counters

    @property
    def start_ns(self) -> int:
        return min(max(self.selection.start_ns, 0), self.end_ns)

    @property
    def end_ns(self) -> int:
        return min(self.selection.end_ns, self.contents.duration_ns)

    @property
    def lost(self) -> dict[str, int]:
        """Of the whole capture, since most losses have no time."""
        return all_losses(self.facts, self.journal)

    @property
    def gaps(self) -> list[Gap]:
        ends = ((gap, LATEST if gap.end_ns is None else gap.end_ns) for gap in self.journal.gaps)
        return [gap for gap, end_ns in ends if self.selection.touches(gap.start_ns, end_ns)]

    @property
    def networks(self) -> dict[int, Network]:
        """A network belongs to its process, and to none of the threads that share its work."""
        return {key: each for key, each in self.facts.networks.items() if self.selection.pid in (None, each.pid)}

    def with_selection(self, selection: Selection) -> "Capture":
        return dataclasses.replace(self, selection=selection)

    def whole(self) -> "Capture":
        return self.with_selection(Selection())

    def between(self, start_ns: int = EARLIEST, end_ns: int = LATEST) -> "Capture":
        """With the same filter. The range may reach outside the present one."""
        return self.with_selection(self.selection._replace(start_ns=start_ns, end_ns=end_ns))

    def of_all_threads(self) -> "Capture":
        return self.with_selection(self.selection._replace(pid=None, tid=None))

    def with_retimed(self, keys: Collection[int], retime: Callable[[Words], Words], alignment: Alignment) -> "Capture":
        """`retime` gives better times for those that these counters were stamped with, at most a second away."""
        alignments, retimings = dict.fromkeys(keys, alignment), dict.fromkeys(keys, retime)
        return dataclasses.replace(
            self, alignments={**self.alignments, **alignments}, retimings={**self.retimings, **retimings}
        )

    def with_meter(self, columns: Sequence[tuple[Counter, Series]], alignment: Alignment) -> "Capture":
        """With further counters, whose times are already on the capture's clock."""
        contents = self.contents
        added = dict(enumerate(columns, max([0, *contents.counters, *self.facts.first_times_ns]) + 1))
        blocks = [
            in_memory(Values({key: where(series, slice(at, at + _VALUES_IN_A_BLOCK))}))
            for key, (_, series) in added.items()
            for at in range(0, len(series.time_ns), _VALUES_IN_A_BLOCK)
        ]
        first_times_ns = self.facts.first_times_ns | {
            key: series.time_ns[:RHYTHM_VALUES] for key, (_, series) in added.items()
        }
        contents = dataclasses.replace(
            contents,
            listed_counters={**contents.agent_counters, **{key: counter for key, (counter, _) in added.items()}},
            facts=dataclasses.replace(self.facts, first_times_ns=first_times_ns),
            blocks=[*contents.blocks, *blocks],
        )
        return dataclasses.replace(
            self, contents=contents, alignments={**self.alignments, **dict.fromkeys(added, alignment)}
        )

    def _blocks(self, kind: type[B]) -> Iterator[B]:
        needed = [
            each
            for each in self.contents.blocks
            if each.kind is kind and self.selection.touches(each.first_ns, each.last_ns)
        ]
        return (cast(B, each.read()) for each in tracked(needed, f"reading {kind.__name__.lower()}", len(needed)))

    @property
    def profile_keys(self) -> set[int]:
        """Of the events whose samples are the profile: the timer, or the counters that were given a count."""
        return self.facts.timer_keys | {key for key, choice in self.contents.captured.choices.items() if choice.period}

    def samples(self, keys: Collection[int] | None = None) -> Iterator[Samples]:
        """Of these events, or else of all."""
        selection = self.selection
        for block in self._blocks(Samples):
            mask = selection.has_moments(block.time_ns) & selection.has_tasks(block.task)
            if keys is not None:
                mask &= np.isin(block.key, list(keys))
            if mask.any():
                yield where(block, mask)

    def sampled_offsets(self) -> Offsets:
        return sampled_offsets(map(self.contents.address_maps.locate, self.samples()))

    def slices(self) -> Iterator[Slices]:
        """Cut to the range. One that goes on beyond it has no ending."""
        selection = self.selection
        for block in self._blocks(Slices):
            ends_inside = selection.has_moments(block.end_ns)
            mask = ends_inside | (block.start_ns < selection.end_ns) & (block.end_ns > selection.start_ns)
            if (mask := mask & selection.has_tasks(block.task)).any():
                ending = np.where(ends_inside, block.ending, Ending.GOES_ON)
                start_ns, end_ns = selection.clipped(block.start_ns), selection.clipped(block.end_ns)
                yield where(block._replace(start_ns=start_ns, end_ns=end_ns, ending=ending), mask)

    def markers(self) -> Iterator[Markers]:
        for block in self._blocks(Markers):
            yield where(block, self.selection.has_moments(block.time_ns) & self.selection.has_tasks(block.task))

    def region_calls(self) -> Iterator[Calls]:
        """Those that lie wholly in the range."""
        for block in self._blocks(Calls):
            yield where(
                block, self.selection.has_whole(block.start_ns, block.end_ns) & self.selection.has_tasks(block.task)
            )

    def open_calls(self) -> list[OpenCall]:
        """The calls of regions that began in the range, and had not ended by its end. The oldest is first."""
        selection, calls = self.selection, list(self.facts.open_calls)
        for block in self.between(self.end_ns, self.end_ns)._blocks(Calls):
            block = where(block, block.end_ns > selection.end_ns)
            block = where(block, selection.has_moments(block.start_ns))
            names = (block.names[name] for name in block.name.tolist())
            calls += map(OpenCall, block.start_ns.tolist(), block.task.tolist(), names)
        start_ns, task = np.array([call[:2] for call in calls], np.int64).reshape(-1, 2).T
        return sorted(itertools.compress(calls, selection.has_moments(start_ns) & selection.has_tasks(task)))

    def runs(self) -> Iterator[Runs]:
        """The inferences that lie wholly in the range, with their layers."""
        networks = self.networks
        for block in self._blocks(Runs):
            if block.network in networks:
                yield where(block, self.selection.has_whole(block.inference_start_ns, block.inference_end_ns))

    def calls(self) -> Sequence[CallGroup]:
        """Of every region, network and layer. Unlike other data they are all in memory at once."""
        return self._calls

    @functools.cached_property
    def _calls(self) -> list[CallGroup]:
        return [*region_groups(self.region_calls()), *network_groups(self.runs(), self.networks)]

    def usual_spacing_ns(self, key: int) -> float | None:
        """The usual time between a counter's values. None if it has fewer than two."""
        times_ns = self.facts.first_times_ns.get(key, ())
        return float(np.median(np.diff(times_ns))) if len(times_ns) > 1 else None

    def values(self, keys: Collection[int] | None = None) -> Iterator[tuple[int, Series]]:
        """Of these counters, or else of all. Each counter's come in order."""
        for key, series in self.values_around(keys):
            if (mask := self.selection.has_moments(series.time_ns)).any():
                yield key, where(series, mask)

    def values_around(self, keys: Collection[int] | None = None) -> Iterator[tuple[int, Series]]:
        """As `values`, with at least the one before the range and the one after it."""
        wanted = self.counters.keys() if keys is None else set(keys)
        needed = self._blocks_around(wanted)
        # Blocks of one counter can overlap in time, so values wait until no later block can have an earlier one.
        later_starts_ns = [*(each.first_ns for each in needed), LATEST][1:]
        horizons_ns = reversed(list(itertools.accumulate(reversed(later_starts_ns), min)))
        waiting: dict[int, Series] = {}
        for stored, horizon_ns in tracked(zip(needed, horizons_ns, strict=True), "reading counters", len(needed)):
            arrived = {key: each for key, each in cast(Values, stored.read()).by_key.items() if key in wanted}
            for key in [*arrived, *(waiting.keys() - arrived.keys())]:
                series = in_time_order(joined([each[key] for each in (waiting, arrived) if key in each]))
                waiting.pop(key, None)
                if (ready := int(np.searchsorted(series.time_ns, horizon_ns, "right"))) < len(series.time_ns):
                    waiting[key] = where(series, slice(ready, None))
                if len((series := self._as_selected(key, where(series, slice(ready)))).time_ns):
                    yield key, series

    def _blocks_around(self, keys: Collection[int]) -> list[Stored]:
        blocks = [each for each in self.contents.blocks if each.kind is Values and not each.keys.isdisjoint(keys)]
        if not self.selection.has_range:
            return blocks
        margin_ns = _MOST_RETIMED_NS * any(key in self.retimings for key in keys)
        start_ns, end_ns = self.selection.start_ns - margin_ns, self.selection.end_ns + margin_ns
        needed = {place for place, each in enumerate(blocks) if each.last_ns >= start_ns and each.first_ns <= end_ns}
        for key in keys:
            before = [place for place, each in enumerate(blocks) if key in each.keys and each.last_ns < start_ns]
            after = [place for place, each in enumerate(blocks) if key in each.keys and each.first_ns > end_ns]
            is_held = key in self.facts.on_change_keys or key in self.facts.program_counters  # by each core or process
            needed.update(
                before if is_held else before[-1:], after if key in self.facts.program_counters else after[:1]
            )
        return [blocks[place] for place in sorted(needed)]

    def _as_selected(self, key: int, series: Series) -> Series:
        if series.pid is not None and self.selection.pid is not None:
            series = where(series, series.pid == self.selection.pid)
        return series._replace(time_ns=self.retimings[key](series.time_ns)) if key in self.retimings else series

    def stretches(self, key: int) -> Iterator[Stretches]:
        """Each reading of a power or a load with the time that it stands for, cut to the range."""
        stretcher, usual_ns, selection = Stretcher(self.counters[key]), self.usual_spacing_ns(key), self.selection
        for _, series in self.values_around([key]):
            block = stretcher.stretches(series, usual_ns, self.journal.gaps)
            if selection.has_range:
                block = where(block, (block.end_ns > selection.start_ns) & (block.start_ns < selection.end_ns))
                block = block._replace(
                    start_ns=selection.clipped(block.start_ns), end_ns=selection.clipped(block.end_ns)
                )
            if len(block.value):
                yield block
