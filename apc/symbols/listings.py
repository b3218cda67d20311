"""Function names from text: kallsyms, and the /tmp/perf-PID.map that a JIT compiler writes."""

import bisect
import re
from collections.abc import Iterable, Sequence

from pyagent.wire.notes import Function
from pyagent.wire.text import decode

_KALLSYMS_LINE = re.compile(rb"^([0-9a-f]{1,16}) (\w) (\S+)", re.MULTILINE)
_PERF_MAP_LINE = re.compile(rb"\s*(?:0x)?([0-9a-f]{1,16})\s+(?:0x)?([0-9a-f]{1,15})\s+(\S.*)", re.IGNORECASE)
_MAX_KERNEL_FUNCTION_BYTES = 1 << 17  # kallsyms gives no sizes; further than this is code that it does not list


def kernel_functions(kallsyms: bytes) -> list[Function]:
    symbols = {int(address, 16): (kind, name) for address, kind, name in _KALLSYMS_LINE.findall(kallsyms)}
    symbols.pop(0, None)  # what a reader without the right to addresses gets
    starts = sorted(symbols)
    return [
        (start, min(start + _MAX_KERNEL_FUNCTION_BYTES, following), decode(symbols[start][1]))
        for start, following in zip(starts, [*starts[1:], (1 << 64) - 1], strict=False)
        if symbols[start][0] in b"tTwW"
    ]


def jit_functions_at(addresses: Sequence[int], perf_map: Iterable[bytes]) -> list[Function]:
    """`addresses` are sorted. Code may be replaced, so for each address the last line that covers it counts."""
    names: dict[int, bytes] = {}
    for line in filter(None, map(_PERF_MAP_LINE.match, perf_map)):
        start = int(line[1], 16)
        covered = addresses[
            bisect.bisect_left(addresses, start) : bisect.bisect_left(addresses, start + int(line[2], 16))
        ]
        names |= dict.fromkeys(covered, line[3].rstrip())
    return [(address, address + 1, decode(name)) for address, name in sorted(names.items())]
