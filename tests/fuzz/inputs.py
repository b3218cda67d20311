"""The form of a fuzzer's input, and changes to it that random bytes would seldom make.

An input is pieces between separators, so that no length has to be kept right. Whatever stands in a flood's brackets
is repeated up to FLOOD_BYTES, so that a short input can show time that grows faster than the size.
"""

import re
import struct

from pyagent.wire.data.packed import pack

SEPARATOR = b"\n=====\n"
FLOOD_BYTES = 100_000

_FLOOD = re.compile(rb"<<<(.{1,200}?)>>>", re.DOTALL)
_VALUE = re.compile(rb'-?\d[\w.]*|(?<==)"[^"]*"|(?<=:)(?:"[^"]*"|true|false|\[[^][]*\]|\{[^{}]*\})')
_EDGES = (0, 1, -1, 2**15, 2**31, -(2**31), 2**32 - 1, 2**53, 2**62 - 1, -(2**62), 2**63 - 1, -(2**63))
_ODD_VALUES = (
    *(b"%d" % edge for edge in (*_EDGES, 2**64)),
    *b'0.5 1e-320 1e-99 1e99 1e308 1e999 NaN nan inf null true "" "x" "\\ud800" [] [[]] [[0]] {} {"x":"x"}'.split(),
    b"9" * 400,
    b"9" * 5000,
    "²".encode(),
)


def joined(*pieces):
    return SEPARATOR.join(pieces)


def pieces_of(data):
    return _FLOOD.sub(lambda flood: flood[1] * (FLOOD_BYTES // len(flood[1])), data, count=1).split(SEPARATOR)


def mutated(data, chance, mutate_bytes):
    pieces = _FLOOD.sub(rb"\1", data).split(SEPARATOR)  # floods are slow, so none is inherited
    index = chance.choices(range(len(pieces)), [min(len(piece), 1000) + 50 for piece in pieces])[0]
    piece, kind = pieces[index], chance.random()
    at = chance.randint(0, len(piece))
    if kind < 0.001:
        end = at + chance.choice((1, 1, 2, 3, chance.randint(4, 100)))
        piece = b"%s<<<%s>>>%s" % (piece[:at], piece[at:end], piece[end:])
    elif kind < 0.05:
        pieces[index : index + 1] = chance.choice(([], [chance.choice(pieces), piece], [piece[:at], piece[at:]]))
        return joined(*pieces)
    elif kind < 0.4 and b"\0" not in piece and (values := list(_VALUE.finditer(piece))):
        value, odd = chance.choice(values), chance.choice(_ODD_VALUES)
        is_attribute = piece[: value.start() + 1].endswith(b'="')
        piece = piece[: value.start()] + (b'"%s"' % odd if is_attribute else odd) + piece[value.end() :]
    elif kind < 0.2:
        edge, at = struct.pack("<q", chance.choice(_EDGES)), max(len(piece) - 8 - at // 4 * 4, 0)
        piece = piece[:at] + edge + piece[at + 8 :]
    elif kind < 0.4:
        piece = piece[:at] + re.sub(rb"[\x80-\xff]*.", lambda _: pack(chance.choice(_EDGES)), piece[at:], count=1)
    else:
        piece = mutate_bytes(piece, len(piece) + 64)
    pieces[index] = piece
    return joined(*pieces)


def minimised(data, still_fails):
    """Drops pieces, then lines, then ever shorter runs of bytes."""
    for separator in (SEPARATOR, b"\n"):
        data = separator.join(_fewest(data.split(separator), lambda parts, s=separator: still_fails(s.join(parts))))
    return _fewest(data, still_fails)


def _fewest(items, still_fails):
    step = len(items)
    while step := step // 2:
        for at in reversed(range(0, len(items), step)):
            if still_fails(fewer := items[:at] + items[at + step :]):
                items = fewer
    return items
