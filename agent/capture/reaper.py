"""The parent of a launched program. It runs as a script, in an interpreter of its own that loads next to nothing.

It is a child subreaper, so the program's orphans pass to it and not to init. What is below it is therefore exactly the
program, and the kernel's account of all who end there comes to it. It is small because the kernel counts a process's
size before its exec into its peak.

It reads its orders from the socket whose number is its argument, and reports there, one line each:

    held PID                     the program is forked, and waits for one more byte from the socket
    failed ERRNO STEP            the program could not be run
    running BYTES                it runs; its peak size before its exec was this
    reaped CPU_NS BYTES [STATUS] the CPU time and peak size of all who were reaped so far, and the program's status
    ended SWITCHES               nothing is left below it, so it exits; the context switches of all who were reaped

All signals are blocked from before its start.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would load `enum`, which doubles the start
import marshal
import posix  # all that is needed of `os`, which would load five more modules
import sys


def _read_exactly(channel: int, size: int) -> bytes:
    data = b""
    while len(data) < size and (more := posix.read(channel, size - len(data))):
        data += more
    return data


def _report(channel: int, *words: object) -> None:
    try:  # noqa: SIM105  # `contextlib` is too costly to load
        posix.write(channel, " ".join(map(str, words)).encode() + b"\n")
    except OSError:
        pass  # the agent is gone, and the orphans still have to be reaped


def _take_our_name() -> None:
    """A program that looks for or kills every `python` must not find us."""
    try:
        with open("/proc/self/comm", "wb") as name:
            name.write(b"pyagent-reaper")
    except OSError:
        pass


def _peak_bytes() -> int:
    with open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"VmHWM:")[2].split()[0]) << 10


def _become_the_program(orders: bytes, channel: int, outcome: int) -> None:
    argv, paths, environment, folder, identity, ignored_signals, blocked_signals = marshal.loads(orders)
    step = "user"
    try:
        for number in (_signal.SIGINT, _signal.SIGCHLD, _signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_IGN if number in ignored_signals else _signal.SIG_DFL)
        if identity:
            uid, gid, groups = identity
            posix.setgroups(groups)
            posix.setgid(gid)
            posix.setuid(uid)
        step = "folder"
        if folder:
            posix.chdir(folder)
        step = "exec"
        _report(outcome, "running", _peak_bytes())
        if posix.read(channel, 1):
            _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked_signals)
            _exec_first(paths, argv, environment)
    except OSError as error:
        _report(outcome, "failed", error.errno, step)
    finally:
        posix._exit(127)


def _exec_first(paths: list[bytes], argv: list[bytes], environment: dict[bytes, bytes]) -> None:
    errors = []
    for path in paths:
        try:
            posix.execve(path, argv, environment)
        except OSError as error:
            errors.append(error)
    raise min(errors, key=lambda error: isinstance(error, (FileNotFoundError, NotADirectoryError)))


def _let_go_of_everything_but(*kept: int) -> None:
    """A pipe that the program closes must end for its reader, as it would without us."""
    posix.chdir("/")
    for fd in set(map(int, posix.listdir("/proc/self/fd"))).difference(kept):
        posix.closerange(fd, fd + 1)


def main(channel: int) -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())  # again: a shell script may have started us
    posix.set_inheritable(channel, False)
    _take_our_name()
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    orders = _read_exactly(channel, int.from_bytes(_read_exactly(channel, 4), "little"))
    outcome, its_end = posix.pipe()
    if (program := posix.fork()) == 0:
        _become_the_program(orders, channel, its_end)
    _let_go_of_everything_but(channel, outcome)
    _report(channel, "held", program)
    for last_line in _read_exactly(outcome, 4096).decode().splitlines()[-1:]:  # the exec closes the other end
        _report(channel, last_line)
    cpu_ns = peak_bytes = switches = 0
    while True:
        try:
            pid, status, usage = posix.wait3(0)
        except ChildProcessError:
            _report(channel, "ended", switches)
            posix._exit(0)
        cpu_ns += round((usage.ru_utime + usage.ru_stime) * 1e9)
        switches += usage.ru_nvcsw + usage.ru_nivcsw
        peak_bytes = max(peak_bytes, usage.ru_maxrss << 10)
        if pid == program:
            _report(channel, "reaped", cpu_ns, peak_bytes, status)
            program = 0  # an orphan may get the same pid later
        else:
            _report(channel, "reaped", cpu_ns, peak_bytes)


if __name__ == "__main__":
    main(int(sys.argv[1]))
