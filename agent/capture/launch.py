"""Launching the profiled program: forked, held until its events are open, and then as it would be without us."""

import asyncio
import contextlib
import marshal
import mmap
import os
import pwd
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pyagent.agent.process import Inherited
from pyagent.collectors.family import Family
from pyagent.linux.libc import adopt_orphans
from pyagent.linux.processes import end_processes, stat_of
from pyagent.wire.errors import Failure, explain

_GRACE_S = 3
_REAPER = os.path.join(os.path.dirname(__file__), "reaper.py")
_EXEC_GROWTH_BYTES = 256 * mmap.PAGESIZE  # what the held process may still touch after telling its size


class CommandLine(NamedTuple):
    argv: Sequence[str]
    working_dir: str = ""
    user: pwd.struct_passwd | None = None
    has_models: bool = False
    python_regions: Sequence[str] = ()

    def paths(self, inherited: Inherited) -> list[str]:
        """Where the program is looked for, from its working folder."""
        name = self.argv[0]
        folders = [""] if "/" in name else os.get_exec_path(inherited.environment)  # type: ignore[arg-type]
        return [os.path.join(folder, name) for folder in folders]

    def warnings(self, inherited: Inherited) -> list[str]:
        """What can be told beforehand of the Python that it starts."""
        if not (self.has_models or self.python_regions):
            return []
        from pyagent.collectors.models.python_flags import deafening_flag, explain_flag, shebang_of

        shebang = next(map(shebang_of, self._files(inherited)), [])
        flag = deafening_flag(list(map(os.fsencode, self.argv))) or deafening_flag(shebang)
        return [explain_flag(flag)] if flag else []

    def _files(self, inherited: Inherited) -> list[str]:
        return [path for each in self.paths(inherited) if os.path.isfile(path := os.path.join(self.working_dir, each))]

    def check(self, inherited: Inherited) -> None:
        """Finds the common mistakes before any client connects."""
        name = self.argv[0]
        if not (paths := self._files(inherited)):
            is_here = os.path.isfile(os.path.join(self.working_dir, name))
            raise Failure(
                f"cannot run {name}: no such program; " + (f"write ./{name}" if is_here else "check its path")
            )
        if not any(os.stat(path).st_mode & 0o111 for path in paths):
            raise Failure(f"cannot run {name}: it is not executable; try `chmod +x`")


def find_user(user: str | int) -> pwd.struct_passwd:
    """By name or number."""
    try:
        account = pwd.getpwuid(int(user)) if str(user).isdecimal() else pwd.getpwnam(str(user))
    except (KeyError, OverflowError):
        raise Failure(f"there is no user {user} on this machine") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise Failure(f"only root can launch a program as {account.pw_name}; run pyagent with sudo")
    return account


class Program:
    """It stays in the agent's process group, so the terminal and its Ctrl-C reach it as usual. See `reaper`."""

    def __init__(self, command: CommandLine, inherited: Inherited) -> None:
        self.name = command.argv[0]
        self.pid = 0  # known after `hold`
        self.was_released = False
        self.was_signalled = False
        self.reaped_peak_bytes = 0  # of all that have ended; 0 while it could be the size from before the exec
        self.switches: int | None = None  # of all its processes, once the last has ended
        self._command = command
        self._reaped_cpu_ns = 0
        self._peak_before_exec = 0
        self._loop = asyncio.get_running_loop()
        self.status: asyncio.Future[int] = self._loop.create_future()
        self.reaper_has_ended: asyncio.Future[None] = self._loop.create_future()  # nothing is left, or it was killed
        self._is_held: asyncio.Future[None] = self._loop.create_future()
        self._problem: asyncio.Future[str] = self._loop.create_future()  # empty if it runs
        self._unread = b""
        self._injection = None
        if command.has_models or command.python_regions:
            from pyagent.collectors.models.injection import Injection

            self._injection = Injection(command.has_models, command.python_regions, command.user is not None)
            inherited = inherited._replace(environment=self._injection.environment(inherited.environment))
        self._channel, its_end = socket.socketpair()
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._reaper = _start_reaper(its_end.fileno(), inherited)
        except (OSError, subprocess.SubprocessError) as error:
            self._close()
            raise Failure(f"cannot run {self.name}: {explain(error)}") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            its_end.close()
        self.reaper_pid = self._reaper.pid
        self.family = Family(reaper_pid=self.reaper_pid)
        self._orders = _orders(command, inherited, blocked)
        self._loop.add_reader(self._channel.fileno(), self._read_reports)

    async def hold(self) -> None:
        """Returns when the program's process exists."""
        self._send(len(self._orders).to_bytes(4, "little") + self._orders)
        await asyncio.wait([self._is_held, self.reaper_has_ended], return_when=asyncio.FIRST_COMPLETED)
        if not self.pid:
            raise Failure(f"cannot run {self.name}: no process could be started for it")

    async def release(self) -> None:
        self._send(b"!")
        if problem := await self._problem:
            raise Failure(f"cannot run {self.name}: {problem}")
        self.was_released = True

    async def wait(self) -> None:
        """Until the program's own process has ended, or we can no longer hear of that."""
        ends: list[asyncio.Future[Any]] = [self.status, self.reaper_has_ended]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)

    def reaped_cpu_ns(self) -> int:
        """Of the program and its orphans, once they have ended. The reaper's own account covers a report on its way."""
        stat = None if self.reaper_has_ended.done() else stat_of(self.reaper_pid)
        self._read_reports()
        return max(self._reaped_cpu_ns, stat.reaped_cpu_ns if stat else 0)

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the reports say why
            self._channel.sendall(data)

    def _read_reports(self) -> None:
        while not self.reaper_has_ended.done():
            try:
                data = self._channel.recv(1 << 16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except ConnectionError:
                data = b""
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                self._take_report(*line.decode().split())
            if not data:
                self.let_go()

    def _take_report(self, kind: str, first: str, *rest: str) -> None:
        if kind == "held":
            self.pid = int(first)
            self._is_held.set_result(None)
        elif kind == "running":
            self._peak_before_exec = int(first) + _EXEC_GROWTH_BYTES
            self._settle("")
        elif kind == "failed":
            self._settle(os.strerror(int(first)) + (f" ({self._command.working_dir})" if "folder" in rest else ""))
        elif kind == "ended":
            self.switches = int(first)
            self.let_go()
        else:
            self._reaped_cpu_ns, peak_bytes, *status = map(int, (first, *rest))
            self.reaped_peak_bytes = peak_bytes if peak_bytes > self._peak_before_exec else 0
            if status:
                self.status.set_result(os.waitstatus_to_exitcode(status[0]))

    def _settle(self, problem: str) -> None:
        if not self._problem.done():
            self._problem.set_result(problem)

    def is_answering_ctrl_c(self) -> bool:
        """Whether the program still runs, or a descendant that the terminal's signal has reached."""
        if not self.status.done():
            return not self.reaper_has_ended.done()
        stats = filter(None, (stat_of(process.pid) for process in self.family.living()))
        return any(stat.group == os.getpgrp() and not stat.ignores(signal.SIGINT) for stat in stats)

    async def end(self) -> None:
        """Ends whatever of the program still runs."""
        if not self.was_released:
            with contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)  # a process that is still held then exits
            await asyncio.wait([self.reaper_has_ended], timeout=_GRACE_S)
        self._read_reports()
        if self.reaper_has_ended.done() and self.status.done():
            return
        self.was_signalled = not self.status.done()
        await asyncio.to_thread(end_processes, self.family.living, _GRACE_S)
        await asyncio.wait([self.reaper_has_ended], timeout=_GRACE_S)

    def let_go(self) -> None:
        """Whatever still runs passes to init, as it would have without us."""
        if not self.reaper_has_ended.done():
            self._loop.remove_reader(self._channel.fileno())
            self._close()
            self._reaper.kill()
            self._reaper.wait()
            self._settle("it was killed before its start")
            self.reaper_has_ended.set_result(None)

    def _close(self) -> None:
        self._channel.close()
        if self._injection:
            self._injection.close()


def _start_reaper(channel: int, inherited: Inherited) -> subprocess.Popen[bytes]:
    def prepare() -> None:
        inherited.restore()
        adopt_orphans()
        os.set_inheritable(channel, True)

    # Python's variables, such as PYTHONPERFSUPPORT, are meant for the program. Only PYTHONHOME may be vital to us.
    flags = "-S" if "PYTHONHOME" in os.environ and not sys.flags.ignore_environment else "-IS"
    # Descriptors that the agent was given are for the program, and the agent's own close on exec.
    return subprocess.Popen([sys.executable, flags, _REAPER, str(channel)], close_fds=False, preexec_fn=prepare)


def _orders(command: CommandLine, inherited: Inherited, blocked_signals: Iterable[int]) -> bytes:
    environment, identity = inherited.environment, None
    if (user := command.user) and user.pw_uid != os.geteuid():
        identity = user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid)
        own = {b"HOME": user.pw_dir, b"USER": user.pw_name, b"LOGNAME": user.pw_name}
        environment = environment | {name: os.fsencode(value) for name, value in own.items()}
    argv, paths = (list(map(os.fsencode, texts)) for texts in (command.argv, command.paths(inherited)))
    ignored, blocked = (list(map(int, numbers)) for numbers in (inherited.ignored_signals, blocked_signals))
    return marshal.dumps((argv, paths, environment, os.fsencode(command.working_dir), identity, ignored, blocked))
