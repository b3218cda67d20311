"""Names for a capture's addresses: its own first, then from files on this machine."""

import bisect
import os
import posixpath
import socket
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.locations import KERNEL
from pyagent.apc.symbols.listings import kernel_functions_at
from pyagent.terminal.arguments import Parser, existing_folder
from pyagent.wire import notes
from pyagent.wire.notes import JIT_PATH, CodeFile, Function


def add_symbols_flag(parser: Parser) -> None:
    described = "also take function names from the binaries and debug files under DIR"
    parser.add_argument("--symbols", metavar="DIR", type=existing_folder, help=described)


class Symbol(NamedTuple):
    name: str | None
    module: str

    def __str__(self) -> str:
        return self.name or (self.module if self.module.startswith("[") else f"[{self.module}]")


class Names:
    def __init__(self, capture: Contents, symbols_folder: str | None) -> None:
        self._capture = capture
        self._folder = symbols_folder
        self.unverified: list[str] = []  # files from the folder that had no build id to be checked against
        self._stored: dict[CodeFile, list[Function]] = {}
        for note in capture.notes("names"):
            for file, functions in notes.read_names(note).items():
                self._stored.setdefault(file, []).extend(functions)
        self._paths_by_name: dict[str, list[str]] = {}
        for folder, _, names in os.walk(symbols_folder) if symbols_folder else ():
            for name in names:
                self._paths_by_name.setdefault(name, []).append(os.path.join(folder, name))

    def symbols_at(self, file: CodeFile, offsets: Sequence[int]) -> dict[int, Symbol]:
        """`offsets` are sorted."""
        module = posixpath.basename(file.path)
        symbols = dict.fromkeys(offsets, Symbol(None, module))
        unnamed = list(offsets)
        for functions in self._sources(file, unnamed):
            for start, end, name in functions:
                inside = unnamed[bisect.bisect_left(unnamed, start) : bisect.bisect_left(unnamed, end)]
                symbols |= dict.fromkeys(inside, Symbol(name, module))
            unnamed[:] = (offset for offset in unnamed if symbols[offset].name is None)
            if not unnamed:
                break
        return symbols

    def _sources(self, file: CodeFile, unnamed: Sequence[int]) -> Iterator[list[Function]]:
        timeline = self._capture.timeline
        if file == KERNEL:
            yield kernel_functions_at(unnamed, timeline.kallsyms)
            return
        yield self._stored.get(file, [])
        # A build id proves a file anywhere. An inode or a process id means something only where it was captured.
        captured_here = timeline.attributes.get("uname", "").split()[1:2] == [socket.gethostname()]
        if file not in self._stored and (file.build_id or captured_here):
            from pyagent.apc.symbols.local import local_functions

            yield local_functions(file, unnamed, timeline.start_unix_ns + timeline.last_ns, [""])
        if self._folder:
            yield self._from_folder(self._folder, file, unnamed)

    def _from_folder(self, folder: str, file: CodeFile, offsets: Sequence[int]) -> list[Function]:
        from pyagent.apc.symbols import elf
        from pyagent.apc.symbols.local import perf_map_functions

        if file.path == JIT_PATH:
            paths = self._paths_by_name.get(f"perf-{file.pid}.map")
            return perf_map_functions(paths[0], offsets, follow_links=True) if paths else []
        name = posixpath.basename(file.path).removesuffix(" (deleted)")
        paths = [folder + file.path, *self._paths_by_name.get(name, [])]
        if file.build_id:
            paths += [
                *self._paths_by_name.get(f"{name}.debug", []),
                *self._paths_by_name.get(f"{file.build_id[2:]}.debug", []),
            ]
            paths.append(file.path)  # a debug file alone lacks the layout
        functions = elf.functions_at(offsets, paths, lambda _, found: file.build_id in ("", found), follow_links=True)
        if functions and not file.build_id:
            self.unverified.append(name)
        return functions
