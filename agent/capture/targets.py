"""What a capture profiles: a command to launch, or processes that run already."""

import contextlib
import os
from collections.abc import Sequence

from pyagent.agent.capture.launch import CommandLine, find_user
from pyagent.agent.options import Options
from pyagent.linux.processes import all_pids, is_alive
from pyagent.wire.errors import Failure
from pyagent.wire.xml.session import Session


def command_for(options: Options, session: Session) -> CommandLine | None:
    argv = options.app or (["sh", "-c", session.command] if session.command else None)
    if argv is None:
        return None
    return CommandLine(argv, session.working_dir, find_user(session.user) if session.user else None)


def check_pids(options: Options) -> None:
    for pid in options.pid:
        if not is_alive(pid):
            raise Failure(f"there is no process {pid}; check --pid, or wait for a name with --wait-process")
        if pid not in all_pids():
            raise Failure(f"{pid} is a thread; give --pid its process, which `ps -eL` shows")


def container_roots(pids: Sequence[int]) -> list[str]:
    """Paths to the root folders of those that have mounts of their own. They are held, and so outlast the process."""
    roots = []
    for pid in pids:
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/mnt") != os.readlink("/proc/self/ns/mnt"):
                os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
                roots.append(f"/proc/{os.getpid()}/fd/{os.open(f'/proc/{pid}/root', os.O_PATH)}")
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
