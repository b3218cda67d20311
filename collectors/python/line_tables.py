"""The line of an instruction, from a code object's `co_linetable`. 0 stands for an instruction that has none."""

from collections.abc import Iterator

_ONE_LINE, _NO_COLUMNS, _LONG, _NO_LINE = 10, 13, 14, 15  # kinds of entry; those below 10 stay on the line
_NO_LINE_IN_3_10 = -128
_STARTS_ENTRY, _MORE_FOLLOWS = 0x80, 0x40
_LONGEST_NUMBER = 6


def lines_in_3_10(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    """For each stretch of instructions, the number of the one after it, and its line."""
    end = 0
    for length, change in zip(table[::2], memoryview(table).cast("b")[1::2], strict=False):
        end += length
        line += 0 if change == _NO_LINE_IN_3_10 else change
        yield end // 2, 0 if change == _NO_LINE_IN_3_10 else line


def lines_from_3_11(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    """Likewise."""
    end = 0
    for at, head in enumerate(table):
        if head & _STARTS_ENTRY:
            kind = head >> 3 & 15
            end += (head & 7) + 1
            if kind in (_NO_COLUMNS, _LONG):
                line += _signed(table[at + 1 : at + 1 + _LONGEST_NUMBER])
            elif _ONE_LINE <= kind < _NO_COLUMNS:
                line += kind - _ONE_LINE
            yield end, 0 if kind == _NO_LINE else line


def _signed(raw: bytes) -> int:
    value = 0
    for place, byte in enumerate(raw):
        value |= (byte & 63) << 6 * place
        if not byte & _MORE_FOLLOWS:
            break
    return -(value >> 1) if value & 1 else value >> 1
