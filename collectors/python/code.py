"""The names and lines of code objects. Nothing else that an interpreter holds is ever taken for text."""

import array
import bisect
import operator
from collections.abc import Collection

from pyagent.collectors.python import layouts
from pyagent.collectors.python.layouts import Layout
from pyagent.collectors.python.line_tables import lines_from_3_11, lines_in_3_10
from pyagent.collectors.python.memory import Reader, Unreadable, number_at, span
from pyagent.wire.programs.python_stacks import MOST_LINE, MOST_NAME_CHARACTERS, Function

_MOST_KEPT = 8192  # code objects of one process
_MOST_TABLE_BYTES, _COMPARED_TABLE_BYTES = 1 << 17, 1024
_POOL_BYTES = 1 << 14  # of CPython's allocator
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}

_INIT_TRAMPOLINE = Function("__init__", "__init__")  # from 3.13 on, the interpreter's own frame around a constructor
_SPANS, _EXPECTED = operator.attrgetter("spans"), operator.attrgetter("expected")

_Evidence = tuple[int, bytes]  # an address, and what must still be there


class Code:
    """A freed code object's address is soon another's, and so are those of its strings. So it keeps their bytes."""

    def __init__(self, function: Function, first_line: int, table_at: int, frame_bytes: int, flags: int) -> None:
        self.function = function
        self.first_line = first_line
        self.table_at = table_at
        self.frame_bytes = frame_bytes
        self.is_resumable = bool(flags & layouts.RESUMABLE)
        self.is_trampoline = function == _INIT_TRAMPOLINE
        self.ends: array.array[int] | None = None  # of stretches of instructions; read when it is first seen running
        self.lines = array.array("i")
        self.evidence: list[_Evidence] = []
        self.spans = self.expected = b""

    def rests_on(self, *evidence: _Evidence) -> None:
        self.evidence += evidence
        self.spans = b"".join(span(address, len(raw)) for address, raw in self.evidence)
        self.expected = b"".join(raw for _, raw in self.evidence)


class Codes:
    def __init__(self, reader: Reader, layout: Layout) -> None:
        self.known: dict[int, Code] = {}  # by address
        self._reader = reader
        self._layout = layout
        self._types: dict[bytes, int] = {}  # addresses, by name

    def learn(self, address: int) -> Code:
        layout, word = self._layout, self._layout.word
        header = self._object(address, layout.line_table + word, b"code")

        def number(at: int | None, size: int = 4) -> int:
            return 0 if at is None else int.from_bytes(header[at : at + size], "little")

        name, name_evidence = self._string(number(layout.name, word))
        file, file_evidence = self._string(number(layout.file, word))
        frame_bytes = (layout.locals or 0) + word * (number(layout.local_count) + number(layout.stack_size))
        table_at = number(layout.line_table, word)
        code = Code(Function(name, file), number(layout.first_line), table_at, frame_bytes, number(layout.flags))
        # It still lives, and still points to those strings, so they were its own while they were read.
        unchanging = header[layout.stack_size :]
        if self._object(address, len(header), b"code")[layout.stack_size :] != unchanging:
            raise Unreadable
        code.rests_on(name_evidence, file_evidence, (address + layout.stack_size, unchanging))
        if len(self.known) >= _MOST_KEPT:
            self.known.clear()
        self.known[address] = code
        return code

    def line_of(self, code: Code, instruction: int) -> int:
        if code.ends is None:
            self._read_lines(code)
        assert code.ends is not None
        place = bisect.bisect_right(code.ends, instruction)
        return code.lines[place] if place < len(code.lines) and instruction >= -1 else 0

    def still_hold(self, codes: Collection[Code]) -> bool:
        """Whether all are what they were. Any that is not is forgotten."""
        if self._reader.gather(b"".join(map(_SPANS, codes))) == b"".join(map(_EXPECTED, codes)):
            return True
        if changed := {code for code in codes if not self._still_holds(code)}:
            for address in [address for address, code in self.known.items() if code in changed]:
                del self.known[address]
        return not changed

    def _still_holds(self, code: Code) -> bool:
        try:
            return all(self._reader.read(address, len(raw)) == raw for address, raw in code.evidence)
        except Unreadable:
            return False

    def _read_lines(self, code: Code) -> None:
        code.ends = array.array("i")
        start = code.table_at + layouts.BYTES_WORD * self._layout.word
        try:
            size = self._size_in(self._object(code.table_at, start - code.table_at, b"bytes"))
            table = self._reader.read(start, min(size, _MOST_TABLE_BYTES))
        except Unreadable:
            return
        code.rests_on((start, table[:_COMPARED_TABLE_BYTES]))
        for end, line in (lines_in_3_10 if self._layout.minor == 10 else lines_from_3_11)(table, code.first_line):
            line = line if 0 < line <= MOST_LINE else 0
            if code.lines and code.lines[-1] == line:
                code.ends[-1] = end
            else:
                code.ends.append(end)
                code.lines.append(line)

    def _string(self, address: int) -> tuple[str, _Evidence]:
        layout = self._layout
        header = self._object(address, layout.ascii_text, b"str")
        state = header[layouts.STRING_STATE_WORD * layout.word]
        width = (state & layouts.STRING_KIND) >> 2
        if not state & layouts.STRING_IS_COMPACT or width not in _ENCODINGS:
            raise Unreadable
        start = address + (layout.ascii_text if state & layouts.STRING_IS_ASCII else layout.wide_text)
        length = min(self._size_in(header), MOST_NAME_CHARACTERS)
        raw = self._reader.read(start, (length + 1) * width)  # with its end, which tells it from a longer one
        text, _, rest = raw.decode(_ENCODINGS[width], "replace").partition("\0")
        if rest or (len(text) != length and length < MOST_NAME_CHARACTERS):
            raise Unreadable
        return text[:length], (start, raw)

    def _size_in(self, header: bytes) -> int:
        word = self._layout.word
        return int.from_bytes(header[layouts.SIZE_WORD * word :][:word], "little")

    def _object(self, address: int, size: int, type_name: bytes) -> bytes:
        """The first bytes of a living object of that type."""
        word = self._layout.word
        header = self._reader.read(address, size)
        references = int.from_bytes(header[:word], "little")
        type_at = int.from_bytes(header[layouts.TYPE_WORD * word :][:word], "little")
        # In place of its count, a freed object has zero or the address of a free neighbour.
        if not references or abs(references - address) < _POOL_BYTES:
            raise Unreadable
        if self._types.get(type_name) != type_at:
            name_at = number_at(self._reader, type_at + layouts.TYPE_NAME_WORD * word, word)
            if self._reader.read(name_at, len(type_name) + 1) != type_name + b"\0":
                raise Unreadable
            self._types[type_name] = type_at
        return header
