"""What the processes that already run are called and have mapped, and what the kernel is."""

import contextlib
import os
import struct
import time
from collections.abc import Iterable, Mapping

from pyagent.collectors.base import Run
from pyagent.linux.files import list_folder, read_bytes
from pyagent.linux.processes import folder_of
from pyagent.wire.data.frames import Attrs, attrs_frame
from pyagent.wire.data.mappings import parse_maps

_GNU_BUILD_ID_NOTE = struct.pack("=I4s", 3, b"GNU")


def threads_of(pids: Iterable[int]) -> set[int]:
    return {int(tid) for pid in pids for tid in list_folder(f"/proc/{pid}/task")}


def describe_processes(frames_by_pid: Mapping[int, list[bytes]], run: Run) -> None:
    """Fills in those lists."""
    for pid, frames in frames_by_pid.items():
        folder, image = folder_of(pid), b""
        with contextlib.suppress(OSError):
            image = os.readlink(os.fsencode(f"{folder}/exe"))
        if image and (maps := read_bytes(f"{folder}/maps")):
            frames.append(attrs_frame((Attrs.MAPS, {"pid": pid, "tid": pid, "text": maps})))
            run.on_maps(pid, maps)
            if run.mapped_files is not None:
                for mapping in parse_maps(pid, maps):
                    run.mapped_files.setdefault(mapping.file, (pid, time.time_ns()))
        for tid in sorted(threads_of([pid])):
            name = read_bytes(f"/proc/{pid}/task/{tid}/comm").removesuffix(b"\n")
            frames.append(attrs_frame((Attrs.COMM, {"pid": pid, "tid": tid, "image": image, "name": name})))


def kernel_build_id() -> bytes:
    notes = read_bytes("/sys/kernel/notes")
    at = notes.find(_GNU_BUILD_ID_NOTE)
    return notes[at + 8 : at + 8 + int.from_bytes(notes[at - 4 : at], "little")] if at >= 8 else b""
