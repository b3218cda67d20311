"""What a capture profiles: a command to launch, or processes that run already."""

import asyncio
import contextlib
import os
from collections.abc import Sequence

from pyagent.agent.capture.launch import CommandLine, find_user
from pyagent.agent.options import Options
from pyagent.linux.libc import exit_status_of
from pyagent.linux.processes import all_pids, folder_of, is_alive, stat_of, still_runs
from pyagent.wire.errors import Failure
from pyagent.wire.xml.session import Session

_EXIT_POLL_S = 0.1


def command_for(options: Options, session: Session) -> CommandLine | None:
    argv = options.app or (["sh", "-c", session.command] if session.command else None)
    if argv is None:
        return None
    user = find_user(session.user) if session.user else None
    return CommandLine(argv, session.working_dir, user, options.models, options.python_region)


def check_pids(options: Options) -> None:
    for pid in options.pid:
        if not is_alive(pid):
            raise Failure(f"there is no process {pid}; check --pid, or wait for a name with --wait-process")
        if pid not in all_pids():
            raise Failure(f"{pid} is a thread; give --pid its process, which `ps -eL` shows")


async def wait_for_exit(pid: int) -> int | None:
    """Of a process that is not our child. Returns its exit code, or minus its signal, if that can be had."""
    if (stat := stat_of(pid)) is None:
        return None
    loop, has_exited, pidfd = asyncio.get_running_loop(), asyncio.Event(), None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, AttributeError):  # before Linux 5.3 there is only polling
            stack.callback(os.close, pidfd := os.pidfd_open(pid))
            loop.add_reader(pidfd, has_exited.set)
            stack.callback(loop.remove_reader, pidfd)
        while still_runs(stat.process):
            await (asyncio.sleep(_EXIT_POLL_S) if pidfd is None or has_exited.is_set() else has_exited.wait())
        if (zombie := stat_of(pid)) and zombie.process == stat.process:
            return os.waitstatus_to_exitcode(zombie.wait_status)
        status = None if pidfd is None else exit_status_of(pidfd)
        return None if status is None else os.waitstatus_to_exitcode(status)


def container_roots(pids: Sequence[int]) -> list[str]:
    """Paths to the root folders of those that have mounts of their own. They are held, and so outlast the process."""
    roots = []
    for folder in map(folder_of, pids):
        with contextlib.suppress(OSError):
            if os.readlink(f"{folder}/ns/mnt") != os.readlink("/proc/self/ns/mnt"):
                os.open(f"{folder}/ns/mnt", os.O_RDONLY)
                roots.append(f"/proc/{os.getpid()}/fd/{os.open(f'{folder}/root', os.O_PATH)}")
    return roots


def processes_named(name: str) -> list[int]:
    """By the kernel's name for a process, or by its command with or without the folder."""
    import psutil

    return [
        process.pid
        for process in psutil.process_iter(["name", "cmdline"])
        if (command := process.info["cmdline"])
        and name in (process.info["name"], command[0], os.path.basename(command[0]))
        and process.pid != os.getpid()
    ]
