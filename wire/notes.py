"""The extension's messages: JSON objects, alike on the wire and in a capture's journal. See docs/protocol.md."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from pyagent.wire.data.times import MAX_TIME_NS
from pyagent.wire.errors import WireError

Note = dict[str, Any]

Check = Callable[[Any], bool]


def _is(kind: type) -> Check:
    return lambda value: isinstance(value, kind)


def _between(lowest: int, highest: int) -> Check:
    return lambda value: isinstance(value, int) and lowest <= value <= highest


_TEXT, _FLAG, _LIST = _is(str), _is(bool), _is(list)
_NUMBER, _COUNT = _between(-(1 << 63), (1 << 63) - 1), _between(0, (1 << 63) - 1)
_TIME, _LENGTH = _between(-MAX_TIME_NS, MAX_TIME_NS), _between(0, MAX_TIME_NS)


def _are_knots(knots: Any) -> bool:
    return _LIST(knots) and all(_TIME(stamp_ns) and _TIME(time_ns) for stamp_ns, time_ns in knots)


def _are_counts(counts: Any) -> bool:
    return isinstance(counts, dict) and all(map(_COUNT, counts.values()))


# The fields that a reader may rely on. Further fields and further types are passed over.
_FIELDS: dict[str, dict[str, Check]] = {
    "hello": {"version": _NUMBER, "symbols": _FLAG},
    "begin": {"version": _NUMBER},
    "joined": {"time_ns": _LENGTH, "lost": _are_counts},
    "warning": {"text": _TEXT},
    "gap": {"counter": _TEXT, "start_ns": _TIME, "reason": _TEXT},
    "gap_end": {"counter": _TEXT, "end_ns": _TIME},
    "lost": {"cause": _TEXT, "count": _COUNT},
    "app_exit": {"status": _NUMBER, "ended_by_agent": _FLAG},
    "stream": {"id": _NUMBER, "pid": _NUMBER},
    "launched": {"time_ns": _TIME},
    "stopped": {"duration_ns": _TIME},
    "end": {"data_bytes": _NUMBER},
    "daq_clock": {"knots": _are_knots, "uncertainty_ns": _LENGTH, "wobble_ns": _LENGTH, "is_timestamped": _FLAG},
    "meter_started": {"time_ns": _NUMBER},
    "meter_ready": {"sample": _NUMBER, "time_ns": _NUMBER},
    "meter_missed": {"first": _COUNT, "count": _COUNT},
    "clock": {"time_ns": _NUMBER},
    "addresses": {"files": _LIST},
    "names": {"files": _LIST},
}

JIT_PATH = "[jit]"


class CodeFile(NamedTuple):
    """Where code came from, and what tells that file from another at the same path."""

    path: str
    build_id: str = ""
    inode: int = 0
    pid: int = 0  # for JIT_PATH, whose offsets are addresses in that process


Function = tuple[int, int, str]  # first offset, offset past the end, name


def encode(note: Note) -> bytes:
    return json.dumps(note, separators=(",", ":")).encode()


def decode(raw: bytes) -> Note:
    try:
        note: Note = json.loads(raw)
        if _TEXT(note["type"]) and all(check(note[name]) for name, check in _FIELDS.get(note["type"], {}).items()):
            return note
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise WireError("a message of pyagent's extension is damaged")


def addresses_note(wanted: dict[CodeFile, list[int]]) -> Note:
    return {"type": "addresses", "files": [{**file._asdict(), "offsets": offsets} for file, offsets in wanted.items()]}


def names_note(found: dict[CodeFile, list[Function]]) -> Note:
    return {"type": "names", "files": [{**file._asdict(), "functions": named} for file, named in found.items()]}


def read_addresses(note: Note) -> dict[CodeFile, list[int]]:
    try:
        return {_code_file(entry): sorted(map(_offset, entry["offsets"])) for entry in note["files"]}
    except (ValueError, TypeError, KeyError):
        raise WireError("a request for function names is damaged") from None


def read_names(note: Note) -> dict[CodeFile, list[Function]]:
    try:
        return {
            _code_file(entry): [(_offset(start), _offset(end), str(name)) for start, end, name in entry["functions"]]
            for entry in note["files"]
        }
    except (ValueError, TypeError, KeyError):
        raise WireError("a list of function names is damaged") from None


def _code_file(entry: Note) -> CodeFile:
    return CodeFile(str(entry["path"]), str(entry["build_id"]), _offset(entry["inode"]), _offset(entry["pid"]))


def _offset(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 64:
        raise ValueError(value)
    return value
