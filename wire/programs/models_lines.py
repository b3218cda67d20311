"""The lines about models in a program's sheets. `collectors/models/inject/networks.py` writes them.

Each begins with N, a letter for its kind, and the id that the program gave to the network.
"""

import re
from typing import NamedTuple

from pyagent.wire.programs.models import MOST_LAYERS, TIMED_TRACK, Description, Layer
from pyagent.wire.text import decode

_NUMBER, _TEXT = rb"\d{1,18}", rb"[^\n\xfe\0]{0,1024}"
_ANY = re.compile(rb"\nN.*")
_NETWORK = re.compile(rb"\nND(%b) (%b)\xfe(%b)\xfe(%b)\xfe(%b)(?=\n)" % (_NUMBER, *[_TEXT] * 4))
_LAYER = re.compile(rb"\nNL(%b) (\d{1,5})((?: \d{1,5})*)\xfe(%b)\xfe(%b)\xfe(%b)(?=\n)" % (_NUMBER, *[_TEXT] * 3))
_REMARKS = re.compile(rb"\nNR(%b) (%b(?:\xfe%b){0,15})(?=\n)" % (_NUMBER, _TEXT, _TEXT))
_INFERENCE = re.compile(rb"\nNI(%b) (\d{1,7}) (%b) (%b)(?=\n)" % (_NUMBER, _NUMBER, _NUMBER))
_RUNS = re.compile(rb"\nNT(%b) (%b) (%b)((?: \d{1,5} %b %b)+)(?=\n)" % ((_NUMBER,) * 5))
_NOTICE = re.compile(rb"\nN([WF])0 (%b)(?=\n)" % _TEXT)


class TimedInference(NamedTuple):
    network: int
    start_ns: int
    end_ns: int
    runs: list[tuple[int, int, int]]  # a layer's place, a start and an end


class Inferences(NamedTuple):
    tids: list[int]
    starts_ns: list[int]
    ends_ns: list[int]


class Said(NamedTuple):
    networks: list[tuple[int, Description]]  # without their layers and remarks
    layers: list[tuple[int, int, Layer]]  # each behind its network and its place
    remarks: list[tuple[int, list[str]]]  # all that hold for a network
    inferences: dict[int, Inferences]  # by network
    timed: list[TimedInference]
    warnings: list[str]
    found: list[str]  # each a `--python-region` and, if it could not be marked, a space and why
    damaged: int


def take_model_lines(lines: bytes) -> tuple[bytes, Said]:
    """Returns the other lines, and what these say. `lines` ends with a whole line."""
    lines = b"\n" + lines
    others, count = _ANY.subn(b"", lines)
    networks = [
        (int(key), Description(_text(runtime), _text(name), _text(process), asked_for=_text(asked_for)))
        for key, runtime, name, process, asked_for in _NETWORK.findall(lines)
    ]
    layers = [
        (int(key), int(place), Layer(_text(name), _text(kind), _text(backend), tuple(map(int, inputs.split()))))
        for key, place, inputs, name, kind, backend in _LAYER.findall(lines)
        if int(place) < MOST_LAYERS
    ]
    remarks = [(int(key), [*map(_text, filter(None, texts.split(b"\xfe")))]) for key, texts in _REMARKS.findall(lines)]
    inferences: dict[int, Inferences] = {}
    for key, tid, start_ns, end_ns in _INFERENCE.findall(lines):
        of_network = inferences.get(int(key)) or inferences.setdefault(int(key), Inferences([], [], []))
        of_network.tids.append(int(tid) % TIMED_TRACK)
        of_network.starts_ns.append(int(start_ns))
        of_network.ends_ns.append(int(end_ns))
    timed = [
        TimedInference(int(key), int(start), int(end), _runs(runs)) for key, start, end, runs in _RUNS.findall(lines)
    ]
    notices = _NOTICE.findall(lines)
    warnings, found = ([_text(text) for kind, text in notices if kind == wanted] for wanted in (b"W", b"F"))
    understood = len(networks) + len(layers) + len(remarks) + len(timed) + len(notices)
    understood += sum(len(each.tids) for each in inferences.values())
    return others[1:], Said(networks, layers, remarks, inferences, timed, warnings, found, count - understood)


def _runs(fields: bytes) -> list[tuple[int, int, int]]:
    numbers = map(int, fields.split())
    return list(zip(numbers, numbers, numbers, strict=True))


def _text(field: bytes) -> str:
    return decode(field.replace(b"\xff", b"\n"))
