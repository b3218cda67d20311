"""What the machine that reads a capture can add to its names: from its own files, `--symbols` and debuginfod."""

import contextlib
import functools
import itertools
import os
import posixpath
import socket
from collections.abc import Iterator, Sequence

from pyagent.apc.model.capture import Capture
from pyagent.apc.model.locations import Offsets
from pyagent.apc.symbols.binary.elf import Elf, open_elf
from pyagent.apc.symbols.debug_files import first_with, installed_paths
from pyagent.apc.symbols.debuginfod import Debuginfod
from pyagent.apc.symbols.mapped import DELETED, VDSO_PATHS, open_mapped
from pyagent.wire.names import Findings
from pyagent.wire.notes import JIT_PATH, CodeFile

_HERE = ("",)  # the only root
_MOST_COPIES = 8


class HostSearch:
    def __init__(self, capture: Capture, symbols_folder: str | None, may_download: bool) -> None:
        self.unverified: list[str] = []  # files from the folder that had no build id to be checked against
        self.debuginfod = Debuginfod(may_download)
        self._capture = capture
        self._folder = symbols_folder
        self._end_unix_ns = capture.facts.start_unix_ns + capture.facts.last_ns

    @functools.cached_property
    def _sampled_offsets(self) -> Offsets:
        """A pass over all samples, so that each file on this machine is read once."""
        return self._capture.sampled_offsets()

    def findings(self, file: CodeFile, stored: Findings | None) -> Findings:
        """Empty unless this machine has something that the agent lacked."""
        if file.path == JIT_PATH:
            return self._of_generated_code(file, stored)
        if stored and stored.sources and not stored.source_trouble:
            return Findings()
        known, build_id = stored or Findings(), file.build_id or (stored.build_id if stored else "")
        was_read = stored is not None and not (stored.trouble or stored.source_trouble)
        with contextlib.ExitStack() as closing:
            files = [] if was_read else self._local_files(file._replace(build_id=build_id), closing)
            files += map(
                closing.enter_context, itertools.islice(self._further_files(file, build_id, known), _MOST_COPIES)
            )
            if build_id and not any(each.has_debug_data for each in files):
                files += self._fetched(build_id, "debuginfo", closing)
            if files and not (known.code or _binary(files)):  # a debug file alone does not tell the offsets
                files += self._local_files(file, closing) or self._fetched(build_id, "executable", closing)
            code = binary.code if (binary := _binary(files)) else known.code
            if not (files and code):
                return Findings()
            from pyagent.apc.symbols.finder import Search, findings_in

            search = Search(_HERE, further_paths=self._paths_of_shared_data)
            return findings_in(files, code, file.path, self._sampled_offsets.get(file, []), search)

    def links(self, file: CodeFile) -> Sequence[tuple[int, int]]:
        """For a capture that has names but is too old to have these."""
        if (binary := self._local_binary(file)) is None:
            return ()
        from pyagent.apc.unwind.links import links_at

        with binary:
            return links_at(binary, file.path, self._sampled_offsets.get(file, []))

    @property
    def _is_the_board(self) -> bool:
        return self._capture.facts.host == socket.gethostname()

    def _local_binary(self, file: CodeFile) -> Elf | None:
        """A build id proves a file anywhere. An inode means something only where it was captured."""
        if file.path in VDSO_PATHS:
            kernel = self._capture.facts.attributes.get("uname", "").split()[2:3]
            if not (hasattr(os, "uname") and self._is_the_board and kernel == [os.uname().release]):
                return None
        return open_mapped(file, self._end_unix_ns, _HERE) if file.build_id or self._is_the_board else None

    def _local_files(self, file: CodeFile, closing: contextlib.ExitStack) -> list[Elf]:
        if (binary := self._local_binary(file)) is None:
            return []
        from pyagent.apc.symbols.finder import with_debug_files

        return with_debug_files(closing.enter_context(binary), file.path, _HERE, closing)

    def _further_files(self, file: CodeFile, build_id: str, known: Findings) -> Iterator[Elf]:
        """Those of this build in the folder, and one that a debug package has installed since the capture."""
        path = file.path.removesuffix(DELETED)
        if build_id:
            paths = [*self._in_folder(path, build_id), *installed_paths(build_id, _HERE if known.code else ())]
            yield from filter(None, (first_with(build_id, [each]) for each in dict.fromkeys(paths)))
        elif self._folder and self._lacks_names(file, known):
            name = posixpath.basename(path)
            copies = (each for each in self._in_folder(path, "") if os.path.basename(each) == name)
            if copy := next(filter(None, map(open_elf, copies)), None):
                self.unverified.append(name)
                yield copy

    def _lacks_names(self, file: CodeFile, known: Findings) -> bool:
        from pyagent.apc.symbols.finder import outside

        return bool(outside(known.functions, self._sampled_offsets.get(file, [])))

    def _fetched(self, build_id: str, kind: str, closing: contextlib.ExitStack) -> list[Elf]:
        elf = first_with(build_id, self.debuginfod.paths(build_id, kind))
        return [closing.enter_context(elf)] if elf else []

    def _paths_of_shared_data(self, path: str, build_id: str) -> Iterator[str]:
        yield from self._in_folder(path, build_id)
        yield from self.debuginfod.paths(build_id, "debuginfo")

    def _in_folder(self, path: str, build_id: str) -> list[str]:
        """At that path, in a .build-id tree, or anywhere under its name with any ending, such as .debug."""
        if not self._folder:
            return []
        stems = (_stem(posixpath.basename(path)), build_id[2:])
        return [self._folder + path, *(each for stem in stems if stem for each in self._paths_by_stem.get(stem, ()))]

    @functools.cached_property
    def _paths_by_stem(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for folder, _, names in os.walk(self._folder) if self._folder else ():
            for name in sorted(names):
                paths.setdefault(_stem(name), []).append(os.path.join(folder, name))
        return paths

    def _of_generated_code(self, file: CodeFile, stored: Findings | None) -> Findings:
        from pyagent.apc.symbols import perf_maps

        functions = []
        if stored is None and self._is_the_board:  # a process id means something only there
            process = perf_maps.unseen_process(self._capture.facts.start_unix_ns, self._end_unix_ns)
            functions = perf_maps.functions_of(file.pid, self._sampled_offsets[file], self._end_unix_ns, _HERE, process)
        name = f"perf-{file.pid}.map"
        if not functions and (
            paths := [each for each in self._paths_by_stem.get(_stem(name), ()) if each.endswith(name)]
        ):
            functions = perf_maps.functions_in(paths[0], self._sampled_offsets[file], follow_links=True)
        return Findings(functions)


def _binary(files: Sequence[Elf]) -> Elf | None:
    return next((each for each in files if each.code), None)


def _stem(name: str) -> str:
    return name.partition(".")[0] or name
