"""Launching the profiled program: forked, held until its events are open, and then as it would be without us."""

import asyncio
import contextlib
import os
import pwd
import signal
import threading
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from pyagent.agent.process import Inherited
from pyagent.linux.processes import is_alive
from pyagent.wire.errors import Failure, explain

_GRACE_S = 3


class CommandLine(NamedTuple):
    argv: Sequence[str]
    working_dir: str = ""
    user: pwd.struct_passwd | None = None

    def check(self, inherited: Inherited) -> None:
        """Finds the common mistakes before any client connects."""
        name = self.argv[0]
        folders = [""] if "/" in name else os.get_exec_path(inherited.environment)  # type: ignore[arg-type]
        paths = [path for folder in folders if os.path.isfile(path := os.path.join(self.working_dir, folder, name))]
        if not paths:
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
    """It stays in the agent's process group, so the terminal and its Ctrl-C reach it as usual."""

    def __init__(self, command: CommandLine, inherited: Inherited) -> None:
        self.name = command.argv[0]
        self.was_released = False
        self.was_signalled = False
        self._loop = asyncio.get_running_loop()
        self.status: asyncio.Future[int] = self._loop.create_future()
        user = command.user if command.user and command.user.pw_uid != os.geteuid() else None
        groups = os.getgrouplist(user.pw_name, user.pw_gid) if user else []
        gate, self._gate = os.pipe()
        self._errors, errors = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.pid = os.fork()
            if self.pid == 0:
                os.close(self._gate)
                _become(command._replace(user=user), groups, inherited, mask, gate, errors)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(gate)
            os.close(errors)
        threading.Thread(target=self._wait, name="program", daemon=True).start()

    def _wait(self) -> None:
        os.waitid(
            os.P_PID, self.pid, os.WEXITED | os.WNOWAIT
        )  # reaped on the loop, so that its id is never stale there
        self._loop.call_soon_threadsafe(self._reap)

    def _reap(self) -> None:
        self.status.set_result(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))

    async def release(self) -> None:
        with contextlib.suppress(BrokenPipeError):  # it failed before the gate, and says why below
            os.write(self._gate, b"!")
        if error := await asyncio.to_thread(os.read, self._errors, 4096):
            raise Failure(f"cannot run {self.name}: {os.fsdecode(error)}")
        self.was_released = True

    async def end(self, already_told: bool) -> None:
        """Ends the program and its descendants if it still runs. `already_told`: it got the terminal's Ctrl-C too."""
        os.close(self._gate)
        os.close(self._errors)
        if already_told or not self.was_released:
            await asyncio.wait([self.status], timeout=_GRACE_S)
        if self.status.done():
            return
        import psutil

        self.was_signalled = True
        family = [program := psutil.Process(self.pid), *program.children(recursive=True)]
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = self._loop.time() + _GRACE_S
            for process in family:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
            await asyncio.wait([self.status], timeout=_GRACE_S)
            while (family := [each for each in family if is_alive(each.pid)]) and self._loop.time() < deadline:
                await asyncio.sleep(0.02)


def _become(
    command: CommandLine,
    groups: list[int],
    inherited: Inherited,
    mask: set[int | signal.Signals],
    gate: int,
    errors: int,
) -> NoReturn:
    try:
        inherited.restore()
        environment = inherited.environment
        if (user := command.user) is not None:
            os.setgroups(groups)
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)
            own = {b"HOME": user.pw_dir, b"USER": user.pw_name, b"LOGNAME": user.pw_name}
            environment = environment | {name: os.fsencode(value) for name, value in own.items()}
        if command.working_dir:
            os.chdir(command.working_dir)
        if os.read(gate, 1):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.execvpe(command.argv[0], list(command.argv), environment)
    except BaseException as error:
        place = getattr(error, "filename", None)
        os.write(errors, os.fsencode(explain(error) + (f" ({place})" if place == command.working_dir else "")))
    finally:
        os._exit(127)
