"""One table of every counter value, event and sample."""

import csv
import io
import itertools
from collections.abc import Iterator

import numpy as np

from pyagent.apc.analysis.curves import with_values
from pyagent.apc.analysis.functions import Profile
from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.records import pid_of, tid_of
from pyagent.apc.decode.series import Series
from pyagent.tools.exports.events import Events, all_events
from pyagent.wire.catalogue import Counter
from pyagent.wire.text import printable

_HEADER = "kind,name,time_s,duration_s,value,unit,core,pid,tid\r\n"
_ROWS_AT_ONCE = 1 << 15


def csv_rows(capture: Contents, profile: Profile) -> Iterator[bytes]:
    yield _HEADER.encode()
    for cause, count in capture.lost().items():
        yield f"lost,{_cell(cause)},,,{count},,,,\r\n".encode() * bool(count)
    for counter, series in with_values(capture):
        yield from _counter_rows(counter, series)
    for events in (*all_events(capture), _samples(profile)):
        yield from _event_rows(events)


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula. One that splits at semicolons heeds the quotes too."""
    text = printable(text)
    guard = "'" * text.lstrip().startswith(("=", "+", "-", "@"))
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="").writerow([guard + text])
    return line.getvalue() if text else ""


def _counter_rows(counter: Counter, series: Series) -> Iterator[bytes]:
    name, unit = (_cell(text).replace("%", "%%") for text in (counter.name, counter.unit))
    is_whole = counter.multiplier == 1
    row = f"counter,{name},%.9f,,{'%d' if is_whole else '%.12g'},{unit},{'%d' * counter.per_cpu},,\r\n"
    for at in range(0, len(series.value), _ROWS_AT_ONCE):
        time_ns, core, value = (column[at : at + _ROWS_AT_ONCE] for column in series[:3])
        columns = [time_ns / 1e9, value if is_whole else value * counter.multiplier, *[core] * counter.per_cpu]
        yield _filled(row, [column.tolist() for column in columns])


def _samples(profile: Profile) -> Events:
    symbols, stacks, of_sample = profile.call_stacks()
    names, (time_ns, task, *_) = [*map(str, symbols), ""], profile.samples
    innermost = np.array([stack[-1] if stack else len(symbols) for stack in stacks], np.int64)
    return Events("sample", names, innermost[of_sample], time_ns, None, pid_of(task), tid_of(task))


def _event_rows(events: Events) -> Iterator[bytes]:
    names = [_cell(name) for name in events.names]
    ids = ",".join("" if column is None else "%d" for column in (events.core, events.pid, events.tid))
    row = f"{events.kind},%s,%.9f,{'' if events.end_ns is None else '%.9f'},,,{ids}\r\n"
    for at in range(0, len(events.name), _ROWS_AT_ONCE):
        part = events.where(slice(at, at + _ROWS_AT_ONCE))
        lengths_s = None if part.end_ns is None else (part.end_ns - part.start_ns) / 1e9
        numbers = (part.start_ns / 1e9, lengths_s, part.core, part.pid, part.tid)
        texts = [names[number] for number in part.name.tolist()]
        yield _filled(row, [texts, *(column.tolist() for column in numbers if column is not None)])


def _filled(row: str, columns: list[list[object]] | list[list[str]]) -> bytes:
    return (row * len(columns[0]) % tuple(itertools.chain.from_iterable(zip(*columns, strict=True)))).encode()
