"""The extension's messages: JSON objects, alike on the wire and in a capture's journal. See docs/protocol.md."""

import json
from typing import Any, NamedTuple

from pyagent.wire.errors import WireError

Note = dict[str, Any]

# The fields that a reader may rely on. Further fields and further types are passed over.
_FIELDS: dict[str, dict[str, type]] = {
    "hello": {"version": int, "symbols": bool},
    "begin": {"version": int},
    "joined": {"time_ns": int, "lost": dict},
    "warning": {"text": str},
    "gap": {"counter": str, "start_ns": int, "reason": str},
    "gap_end": {"counter": str, "end_ns": int},
    "lost": {"cause": str, "count": int},
    "app_exit": {"status": int, "ended_by_agent": bool},
    "stream": {"id": int, "pid": int},
    "launched": {"time_ns": int},
    "stopped": {"duration_ns": int},
    "end": {"data_bytes": int},
    "daq_clock": {"knots": list, "uncertainty_ns": int, "wobble_ns": int, "is_timestamped": bool},
    "meter_started": {"time_ns": int},
    "meter_ready": {"sample": int, "time_ns": int},
    "meter_missed": {"first": int, "count": int},
    "clock": {"time_ns": int},
    "addresses": {"files": list},
    "names": {"files": list},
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
        if all(isinstance(note[name], kind) for name, kind in _FIELDS.get(note["type"], {}).items()):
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
