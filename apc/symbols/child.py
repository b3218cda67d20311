"""The process that `worker` starts. It lives for a moment, so it loads little and unloads nothing."""

import contextlib
import gc
import os
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from pyagent.apc.symbols import perf_maps
from pyagent.wire import notes
from pyagent.wire.names import Findings, names_note

_NICENESS = 5
_TIME_FOR_LINES_S = 30


class Job(NamedTuple):
    file: notes.CodeFile
    offsets: Sequence[int]
    pid: int  # of a process that mapped the file
    mapped_unix_ns: int
    held: Sequence[str]  # paths to it that outlast the process


class Request(NamedTuple):
    jobs: Sequence[Job]
    container_roots: Sequence[str]
    jit_processes: Mapping[int, perf_maps.JitProcess]


def work() -> NoReturn:
    os.setpriority(os.PRIO_PROCESS, 0, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, 0)))
    gc.disable()
    import pyagent.apc.symbols.finder  # noqa: F401

    gc.freeze()
    gc.enable()
    request, deadline = pickle.load(sys.stdin.buffer), time.monotonic() + _TIME_FOR_LINES_S
    found = {job.file: _findings(job, request, deadline) for job in request.jobs}
    sys.stdout.buffer.write(notes.encode(names_note(found)))
    sys.stdout.buffer.flush()
    os._exit(0)


def _findings(job: Job, request: Request, deadline: float) -> Findings:
    from pyagent.apc.symbols.finder import Search, findings_in, with_debug_files
    from pyagent.apc.symbols.mapped import open_mapped, why_not_mapped

    file, roots = job.file, [f"/proc/{job.pid}/root", *request.container_roots, ""]
    if file.path == notes.JIT_PATH:
        return Findings(_generated_functions(job, request, roots))
    if (binary := open_mapped(file, job.mapped_unix_ns, roots, job.pid, job.held)) is None:
        return Findings(trouble=why_not_mapped(file, roots))
    with binary, contextlib.ExitStack() as closing, contextlib.suppress(Exception):  # it must cost no other's names
        files = with_debug_files(binary, file.path, roots, closing)
        return findings_in(files, binary.code, file.path, job.offsets, Search(roots, deadline))
    return Findings(trouble="the agent could not make sense of it")


def _generated_functions(job: Job, request: Request, roots: Sequence[str]) -> list[notes.Function]:
    seen, all_seen = request.jit_processes.get(job.file.pid), request.jit_processes.values()
    functions = perf_maps.functions_of(job.file.pid, job.offsets, job.mapped_unix_ns, roots, seen)
    if functions or seen is None or seen.own_pid is not None:
        return functions
    folders = {f"{root}/tmp" for root in request.container_roots} | {each.held_folder for each in all_seen} - {""}
    return perf_maps.functions_by_coverage(job.offsets, seen, sorted(folders), {each.own_pid for each in all_seen})
