"""A capture as tables, for the CSV export and for pandas."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyagent.apc.analysis import events
from pyagent.apc.analysis.events import Events, events_of, sample_events
from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.profile.stacks import stack_counts
from pyagent.apc.decode.columns import Floats
from pyagent.apc.model.capture import Capture
from pyagent.wire.data.words import Words
from pyagent.wire.errors import Failure

Table = dict[str, NDArray[Any]]

ROW_KINDS = ("lost", "counter", *events.KINDS, "sample")
COLUMNS = ("name", "time_s", "duration_s", "value", "unit", "core", "pid", "tid")
_STACK_COLUMNS = ("stack", "thread", "pid", "tid", "samples")


class Rows(NamedTuple):
    """A block of rows of one kind. A column that does not apply to them is None."""

    names: Sequence[str]
    name: Words  # an index into `names`
    time_s: Floats | None = None
    duration_s: Floats | None = None
    value: Any = None  # whole numbers where the counter has no multiplier
    unit: str | None = None
    core: Words | None = None
    pid: Words | None = None
    tid: Words | None = None


def rows_of(capture: Capture, profile: Profile, kind: str) -> Iterator[Rows]:
    if kind == "lost":
        lost = {cause: count for cause, count in capture.lost.items() if count}
        yield Rows(list(lost), np.arange(len(lost)), value=np.array(list(lost.values()), np.int64))
    elif kind == "counter":
        yield from _counter_rows(capture)
    elif kind == "sample":
        yield from (_event_rows(sample_events(*block, profile.symbols)) for block in profile.blocks())
    else:
        yield from map(_event_rows, events_of(capture, kind))


def _counter_rows(capture: Capture) -> Iterator[Rows]:
    for key, series in capture.values():
        counter = capture.counters[key]
        value = series.value if counter.multiplier == 1 else series.value * counter.multiplier
        name, core = np.zeros(len(value), np.int64), series.core if counter.per_cpu else None
        yield Rows([counter.name], name, series.time_ns / 1e9, None, value, counter.unit, core, series.pid)


def _event_rows(events: Events) -> Rows:
    duration_s = None if events.end_ns is None else (events.end_ns - events.start_ns) / 1e9
    return Rows(
        events.names, events.name, events.start_ns / 1e9, duration_s, None, None, events.core, events.pid, events.tid
    )


def table(capture: Capture, profile: Profile, kind: str) -> Table:
    """A kind may be given in the plural. Every kind but stack has all of COLUMNS, with NaN where one does not apply."""
    kinds = (*ROW_KINDS, "stack")
    if (known := next((each for each in kinds if kind.lower() in (each, f"{each}s", f"{each}es")), None)) is None:
        raise Failure(f"there is no table {kind!r}; the kinds are {', '.join(kinds)}")
    if known == "stack":
        return _stack_table(capture, profile)
    if known != "sample":
        return _stacked([_columns(rows) for rows in rows_of(capture, profile, known)], COLUMNS)
    blocks = []
    for samples, stacks in profile.blocks():
        merged, of_sample = stacks.merged()
        named = _objects([tuple(str(profile.symbols[frame]) for frame in stack) for stack in merged])
        blocks.append(
            _columns(_event_rows(sample_events(samples, stacks, profile.symbols))) | {"stack": named[of_sample]}
        )
    return _stacked(blocks, (*COLUMNS, "stack"))


def _columns(rows: Rows) -> Table:
    absent = np.full(len(rows.name), np.nan)
    columns = {name: absent if (column := getattr(rows, name)) is None else column for name in COLUMNS}
    return columns | {"name": _objects(rows.names)[rows.name], "unit": np.full(len(absent), rows.unit or "", object)}


def _stack_table(capture: Capture, profile: Profile) -> Table:
    """Hottest first."""
    totals: collections.Counter[tuple[Any, ...]] = collections.Counter()
    for each in stack_counts(capture, profile):
        totals[tuple(str(profile.symbols[frame]) for frame in each.frames), each.thread, each.pid, each.tid] += (
            each.samples
        )
    rows = [(*key, samples) for key, samples in totals.most_common()]
    columns = [[row[place] for row in rows] for place in range(len(_STACK_COLUMNS))]
    arrays = [*map(_objects, columns[:2]), *(np.array(column, np.int64) for column in columns[2:])]
    return dict(zip(_STACK_COLUMNS, arrays, strict=True))


def _objects(values: Sequence[object]) -> NDArray[np.object_]:
    """One element for each value, even where the values are tuples."""
    array = np.empty(len(values), object)
    for place, value in enumerate(values):
        array[place] = value
    return array


def _stacked(blocks: Sequence[Table], columns: Sequence[str]) -> Table:
    """In the order of their times."""
    if not blocks:
        return {name: np.empty(0, object if name in ("name", "unit", "stack") else float) for name in columns}
    order = np.argsort(np.concatenate([block["time_s"] for block in blocks]), kind="stable")
    return {name: np.concatenate([block[name] for block in blocks])[order] for name in columns}
