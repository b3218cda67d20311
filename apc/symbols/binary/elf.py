"""An ELF file's headers and sections. What reads one that is damaged may raise any exception."""

import contextlib
import functools
import io
import os
import stat
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from pyagent.wire.names import Segment

NO_BITS = "SHT_NOBITS"

_EXECUTABLE_SEGMENT = 1
_HOLDS_CODE, _COMPRESSED = 4, 0x800
_MOST_HEADERS = 4096
_MAX_TEXT_BYTES = 4096
_MAX_UNPACKED_BYTES = 128 << 20


class Section(NamedTuple):
    number: int
    name: str
    type: str
    flags: int
    address: int
    offset: int
    size: int
    link: int

    @property
    def holds_code(self) -> bool:
        return bool(self.flags & _HOLDS_CODE)


class Elf:
    def __init__(self, stream: BinaryIO, path: str = "") -> None:
        from elftools.elf.elffile import ELFFile

        self.stream, self.path = stream, path
        self._size = stream.seek(0, os.SEEK_END)
        self._parsed = parsed = ELFFile(stream)
        if not parsed.little_endian:
            raise ValueError("big-endian")
        self.machine: str = parsed["e_machine"]
        self.bits: int = parsed.elfclass
        headers = self._headers(parsed.structs.Elf_Shdr, parsed["e_shoff"], parsed.num_sections())
        names_at = headers[parsed.get_shstrndx()]["sh_offset"] if headers else 0
        fields = ("sh_type", "sh_flags", "sh_addr", "sh_offset", "sh_size", "sh_link")
        self.sections = [
            Section(number, self.text_at(names_at + header["sh_name"]).decode("latin-1"), *map(header.get, fields))
            for number, header in enumerate(headers)
        ]

    def __enter__(self) -> "Elf":
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.close()

    def _headers(self, kind: Any, offset: int, count: int) -> list[Any]:
        """Walking pyelftools' own sections or segments parses each hash table, which is most of a look-up's cost."""
        self.stream.seek(offset)
        return [kind.parse_stream(self.stream) for _ in range(min(count, _MOST_HEADERS))]

    def section(self, name: str) -> Section | None:
        return next((each for each in self.sections if each.name == name and each.type != NO_BITS), None)

    def read(self, section: Section) -> bytes:
        """Unpacked, if zlib packed it. Empty if something else did."""
        data = self.read_at(section.offset, section.size)
        if not section.flags & _COMPRESSED:
            return data
        with contextlib.suppress(zlib.error):
            return zlib.decompressobj().decompress(data[3 * self.bits // 8 :], _MAX_UNPACKED_BYTES)
        return b""

    def read_at(self, offset: int, size: int) -> bytes:
        self.stream.seek(min(offset, self._size))
        return self.stream.read(min(size, self._size))

    def text_at(self, offset: int) -> bytes:
        return self.read_at(offset, _MAX_TEXT_BYTES).partition(b"\0")[0]

    def unpacked_bytes(self, section: Section) -> int:
        """The memory that it takes to read a compressed section, and 0 for another."""
        if section.name.startswith(".zdebug"):
            return int.from_bytes(self.read_at(section.offset + 4, 8), "big")
        word = self.bits // 8
        return int.from_bytes(self.read_at(section.offset + word, word), "little") * bool(section.flags & _COMPRESSED)

    @functools.cached_property
    def code(self) -> list[Segment]:
        """Empty for a separate debug file, whose offsets are not the binary's."""
        if {each.type for each in self.sections if each.holds_code} == {NO_BITS}:
            return []
        parsed = self._parsed
        return [
            Segment(each["p_offset"], each["p_filesz"], each["p_vaddr"])
            for each in self._headers(parsed.structs.Elf_Phdr, parsed["e_phoff"], parsed.num_segments())
            if each["p_type"] == "PT_LOAD" and each["p_flags"] & _EXECUTABLE_SEGMENT
        ]

    @functools.cached_property
    def build_id(self) -> str:
        sections = (self._parsed.get_section(each.number) for each in self.sections if each.type == "SHT_NOTE")
        holders = sections if self.sections else self._parsed.iter_segments()
        notes = (note for each in holders if hasattr(each, "iter_notes") for note in each.iter_notes())
        return next((str(note["n_desc"]) for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), "")

    @property
    def has_debug_data(self) -> bool:
        return bool(self.section(".debug_line") or self.section(".zdebug_line"))

    def debug_link(self) -> tuple[str, int] | None:
        """The name and the CRC-32 of its separate debug file."""
        if (section := self.section(".gnu_debuglink")) is None:
            return None
        checksum = self.read_at(section.offset + max(section.size - 4, 0), 4)
        return os.fsdecode(self.text_at(section.offset)), int.from_bytes(checksum, "little")

    def shared_link(self) -> tuple[str, str] | None:
        """The path and the build id of the file to which dwz moved the debug data that several files share."""
        if (section := self.section(".gnu_debugaltlink")) is None:
            return None
        path, _, build_id = self.read_at(section.offset, min(section.size, _MAX_TEXT_BYTES)).partition(b"\0")
        return os.fsdecode(path), build_id.hex()

    def mini_debug_file(self) -> "Elf | None":
        """Fedora's and Android's MiniDebugInfo: the symbols that were stripped, compressed inside the binary."""
        if section := self.section(".gnu_debugdata"):
            with contextlib.suppress(Exception):
                import lzma

                unpacker = lzma.LZMADecompressor(memlimit=_MAX_UNPACKED_BYTES)
                return Elf(io.BytesIO(unpacker.decompress(self.read(section), _MAX_UNPACKED_BYTES)))
        return None


def open_regular(path: str, follow_links: bool) -> BinaryIO:
    """Never a device or a pipe that was put in a file's place."""
    if not stat.S_ISREG(os.stat(path, follow_symlinks=follow_links).st_mode):
        raise OSError(f"{path} is not a regular file")
    extra = getattr(os, "O_NONBLOCK", 0) | (0 if follow_links else getattr(os, "O_NOFOLLOW", 0))
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | extra))


def open_elf(path: str, follow_links: bool = True) -> Elf | None:
    """None if it is missing, or its headers cannot be read."""
    with contextlib.suppress(Exception), _closed_on_error(open_regular(path, follow_links)) as stream:
        elf = Elf(stream, path)
        _ = elf.code, elf.build_id
        return elf
    return None


@contextlib.contextmanager
def _closed_on_error(stream: BinaryIO) -> Iterator[BinaryIO]:
    with contextlib.ExitStack() as closing:
        yield closing.enter_context(stream)
        closing.pop_all()
