"""The symbols that a loaded program or library exports, found as the dynamic linker finds them.

They are read from memory, so a stripped, deleted or containerised file does as well as any. Loading a reader of ELF
files for this would cost more than all the samples of a short capture.
"""

import struct

from pyagent.collectors.python.memory import Reader, Unreadable, number_at

_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NULL, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 0, 4, 5, 6, 0x6FFFFEF5
_MOST_SEGMENTS, _MOST_DYNAMIC_BYTES, _LONGEST_CHAIN = 64, 4096, 256
# By the bytes in a word.
_HEADER = {4: struct.Struct("<18xH8xI12xH"), 8: struct.Struct("<18xH12xQ16xH")}  # machine, segments' offset and count
_SEGMENT = {4: struct.Struct("<III8xI8x"), 8: struct.Struct("<I4xQQ16xQ8x")}  # type, offset, address, size
_ENTRY = {4: struct.Struct("<II"), 8: struct.Struct("<QQ")}
_SYMBOL = {4: struct.Struct("<II6xH"), 8: struct.Struct("<I2xHQ8x")}  # name, and its value and section in some order
_WORDS = {b"\x7fELF\1\1": 4, b"\x7fELF\2\1": 8}


class Exports:
    def __init__(self, reader: Reader, start: int) -> None:
        """`start` is where the file's first byte is mapped."""
        self._reader = reader
        header = reader.read(start, 64)
        if (word := _WORDS.get(header[:6])) is None:
            raise Unreadable
        self.word = word
        self.machine, table_at, count = _HEADER[word].unpack_from(header)
        if not 0 < count <= _MOST_SEGMENTS:
            raise Unreadable
        segments = list(_SEGMENT[word].iter_unpack(reader.read(start + table_at, count * _SEGMENT[word].size)))
        linked_at = next((address - offset for kind, offset, address, _ in segments if kind == _PT_LOAD), 0)
        self._shift: int = start - linked_at
        self._tables: dict[int, int] = {}
        for kind, _, address, size in segments:
            if kind == _PT_DYNAMIC and (count := min(size, _MOST_DYNAMIC_BYTES) // (2 * word)):
                for tag, value in _ENTRY[word].iter_unpack(reader.read(self._shift + address, count * 2 * word)):
                    if tag == _DT_NULL:
                        break
                    self._tables[tag] = value if value >= start else value + self._shift  # glibc moves them, musl not

    def address_of(self, name: str) -> int | None:
        if not self._tables.keys() >= {_DT_STRTAB, _DT_SYMTAB}:
            return None
        wanted, entry = name.encode(), _SYMBOL[self.word]
        for index in self._by_gnu_hash(wanted) if _DT_GNU_HASH in self._tables else self._by_old_hash(wanted):
            name_at, *rest = entry.unpack(self._reader.read(self._tables[_DT_SYMTAB] + index * entry.size, entry.size))
            value, section = rest if self.word == 4 else reversed(rest)
            if section and self._reader.read(self._tables[_DT_STRTAB] + name_at, len(wanted) + 1) == wanted + b"\0":
                return self._shift + int(value)
        return None

    def _by_gnu_hash(self, name: bytes) -> list[int]:
        digest = 5381
        for byte in name:
            digest = digest * 33 + byte & 0xFFFFFFFF
        table = self._tables[_DT_GNU_HASH]
        buckets, first_hashed, filter_words = struct.unpack("<III", self._reader.read(table, 12))
        buckets_at = table + 16 + filter_words * self.word
        first = number_at(self._reader, buckets_at + 4 * (digest % buckets), 4) if buckets else 0
        found = []
        for index in range(first, first + _LONGEST_CHAIN) if first else ():
            stored = number_at(self._reader, buckets_at + 4 * (buckets + index - first_hashed), 4)
            if stored | 1 == digest | 1:
                found.append(index)
            if stored & 1:
                break
        return found

    def _by_old_hash(self, name: bytes) -> list[int]:
        if (table := self._tables.get(_DT_HASH)) is None or not (buckets := number_at(self._reader, table, 4)):
            return []
        digest = 0
        for byte in name:
            digest = (digest << 4) + byte
            digest = (digest ^ digest >> 24 & 0xF0) & 0x0FFFFFFF
        found: list[int] = []
        index = number_at(self._reader, table + 8 + 4 * (digest % buckets), 4)
        while index and len(found) < _LONGEST_CHAIN:
            found.append(index)
            index = number_at(self._reader, table + 8 + 4 * (buckets + index), 4)
        return found
