"""Marks regions, moments and values of a Python program on pyagent's timeline.

    with region("predict"):
        model.predict(x)

This file needs only the standard library of Python 3.8 or later, so it can be copied into any environment. It never
raises or waits for the agent, and with no agent it does next to nothing. MIT licence.

It starts no thread, takes no lock and keeps no descriptor. Each annotation is one line of text in a sheet of memory
that the agent also holds, so it is safe once it is written. docs/regions.md describes the sheets.
"""

# ruff: noqa: E722
from __future__ import annotations

import _socket  # `socket` is slow to import, and gevent and test tools patch it
import collections
import contextlib
import contextvars
import functools
import itertools
import mmap
import os
import struct
import sys
import threading
import time
import types
from os import close, ftruncate, getpid  # by name, so that what patches `os` neither sees nor changes these calls
from typing import Any, Callable, NamedTuple, Tuple, TypeVar, cast

__all__ = ["counter", "flush", "marker", "region"]

T = TypeVar("T")
_Begun = Tuple[bytes, int]  # the line that began a call, and its time

_MAX_NAME_BYTES = 1024
_MOST_NAMES_KEPT = 4096
_COUNTER_STEPS = 1_000_000
_NEWLINE, _BEFORE_UNIT = b"\xff", b"\xfe"  # neither occurs in UTF-8
_LOST_LINE, _LOSS_COUNTER = b"L\n", b"pyagent_lost_annotations" + _BEFORE_UNIT

_is_linux = sys.platform == "linux"
_now_ns = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC_RAW) if _is_linux else time.monotonic_ns
_seconds = time.monotonic  # the cheaper clock, for when nothing is recorded
# Last of all, the interpreter sets the names in modules to None, builtins included, and finalisers may run even then.
# So each entry point ends in an `except` that needs no other name than this one, and has `_too_late` as a default.
_is_finalizing = sys.is_finalizing


class _TooLate:
    """Counts what is marked then as lost. It also stands in for a region."""

    losses: Any = None

    def __enter__(self) -> None:
        try:  # noqa: SIM105
            self.losses.__next__()
        except:
            pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...

    count = __enter__


_too_late = _TooLate()


# What a program calls


class Region:
    """A context manager and a decorator. One may be in use in many threads and tasks at once.

    A `with region(...)` gets an object of its own, which remembers that first call wherever it ends. Further calls of
    an object that the program keeps are remembered by the thread or task that makes them.
    """

    __slots__ = ("first", "is_fresh", "is_reused", "name")
    name: bytes
    first: _Begun | None
    is_fresh: bool
    is_reused: bool

    def __enter__(self, _too_late: _TooLate = _too_late) -> None:
        try:
            if _seconds() < _quiet_until_s:
                return
        except:
            if _is_finalizing is not None and not _is_finalizing():
                raise
            _too_late.count()
            return
        begun = _begin(self.name)
        if self.is_fresh:
            self.is_fresh, self.first = False, begun
        elif begun is not None:
            self.is_reused = True
            _entered.set((self, begun, _entered.get()))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if _link is None:
            return
        if not self.is_reused or (begun := _leave(self)) is None:
            begun, self.first = self.first, None
        _end(begun)

    def __call__(self, target: T) -> T:
        return cast(T, _decorate(target, self.name))


_regions: dict[str, Region] = {}
_entered: contextvars.ContextVar[Any] = contextvars.ContextVar("pyagent regions", default=None)  # (region, call, outer)


def region(name: Any, _too_late: _TooLate = _too_late) -> Any:
    """`with region("predict"):`, `@region("predict")`, or `@region` for the function's own name."""
    try:
        try:
            if _link is None:
                return _regions[name]
            text = _regions[name].name
        except (KeyError, TypeError):
            text = None
        if text is None:
            if _is_to_be_decorated(name):
                return _decorate(name, None)
            text = _remember(name)
        fresh = Region()
        fresh.name, fresh.first, fresh.is_fresh, fresh.is_reused = text, None, True, False
        return fresh
    except:
        if _is_finalizing is not None and not _is_finalizing():
            raise
        return _too_late


def marker(text: object = "", *, _too_late: _TooLate = _too_late) -> None:
    """Notes this moment."""
    try:
        if _is_recording():
            _write(b"M%d %b\n" % (_now_ns(), _text(text)))
    except:
        if _is_finalizing is not None and not _is_finalizing():
            raise
        _too_late.count()


def counter(name: object, value: float, unit: str = "", *, _too_late: _TooLate = _too_late) -> None:
    """Sets a level, with six decimals and up to 9e12."""
    try:
        if _is_recording():
            _write(_counter_line(name, value, unit))
    except:
        if _is_finalizing is not None and not _is_finalizing():
            raise
        _too_late.count()


def flush() -> None:
    """Does nothing, as nothing is held back."""


def _is_to_be_decorated(name: object) -> bool:
    if isinstance(name, type):  # one that its module holds already only gives the name, as in `region(type(layer))`
        return getattr(sys.modules.get(name.__module__), name.__name__, None) is not name
    return callable(name) or hasattr(type(name), "__get__")


def _remember(name: object) -> bytes:
    text = _text(name)
    if isinstance(name, str):
        if len(_regions) >= _MOST_NAMES_KEPT:
            _regions.clear()
        _regions[name] = _kept_region(text)
    return text


def _counter_line(name: object, value: float, unit: str) -> bytes:
    try:
        steps = round(float(value) * _COUNTER_STEPS)
    except Exception:
        return _LOST_LINE
    if abs(steps) >> 63:
        return _LOST_LINE
    return b"C%d %d %b%b%b\n" % (_now_ns(), steps, _text(name), _BEFORE_UNIT, _text(unit))


def _kept_region(name: bytes) -> Region:
    kept = Region()
    kept.name, kept.first, kept.is_fresh, kept.is_reused = name, None, False, False
    return kept


def _leave(wanted: Region) -> _Begun | None:
    """Takes out the innermost call of `wanted` in this thread or task. Generators leave their regions in any order."""
    inner, chain = [], _entered.get()
    while chain is not None and chain[0] is not wanted:
        inner.append(chain)
        chain = chain[2]
    if chain is None:
        return None
    _, begun, chain = chain
    for each, its_call, _ in inner[::-1]:  # `reversed` may be gone, at shutdown
        chain = (each, its_call, chain)
    _entered.set(chain)
    return cast(_Begun, begun)


def _text(value: object) -> bytes:
    if type(value) is not str:
        try:
            value = str(value)
        except Exception:
            return b"?"
    return value.encode("utf-8", "replace")[:_MAX_NAME_BYTES].replace(b"\0", b" ").replace(b"\n", _NEWLINE)


# Recording


class _Thread(threading.local):
    def __init__(self) -> None:
        self.id = b"%d" % threading.get_native_id()


_thread = _Thread()
_link: _Sheet | _GatorStream | None = None  # where lines go, while a capture wants them
_quiet_until_s = 0.0 if _is_linux else float("inf")  # until then, it is known that no capture does
_next_look_ns = 0
_blind_ns = 0  # when an annotation was last passed over for want of a descriptor with which to look for agents
_pid, _forked_ns = getpid(), 0
_waiting_lines: collections.deque[bytes] = collections.deque()  # for the next sheet, which another caller is making
_room_due_ns = 0  # until then, that caller is waited for


def _is_recording() -> bool:
    if _seconds() < _quiet_until_s:
        return False
    if _link is None or _now_ns() >= _next_look_ns:
        _look_for_agents()
    return _link is not None


def _begin(name: bytes, _too_late: _TooLate = _too_late) -> _Begun | None:
    """The line shows the agent which calls never ended. Without it, a call that does end is still whole."""
    try:
        link = _link
        if link is None or (start_ns := _now_ns()) >= _next_look_ns:
            if not _is_recording() or (link := _link) is None:
                return None
            start_ns = _now_ns()
        line = b"B%d %b %b\n" % (start_ns, _thread.id, name)
        try:
            link.write(line)
        except ValueError:
            if not link.is_stuck and _make_room(link):
                return _begin(name)  # so that making room is no part of the call's time
        return line, start_ns
    except:
        if _is_finalizing is not None and not _is_finalizing():
            raise
        _too_late.count()
        return None


def _end(begun: _Begun | None, _too_late: _TooLate = _too_late) -> None:
    """A call that was under way at a fork is the parent's."""
    try:
        if begun is not None and begun[1] >= _forked_ns:
            _write(b"E%d%b" % (_now_ns(), begun[0]))
    except:
        if _is_finalizing is not None and not _is_finalizing():
            raise
        _too_late.count()


def _write(line: bytes) -> None:
    while (link := _link) is not None:
        try:
            link.write(line)
        except ValueError:
            if link.is_stuck:
                next(link.losses)
            elif _make_room(link):
                continue
            else:
                _waiting_lines.append(line)
                _write_waiting_lines()  # the other caller may have finished meanwhile
        return


def _make_room(full: _Sheet | _GatorStream) -> bool:
    """Afterwards there is another link, or `full` is stuck until the next look. False if another caller is at it.

    Otherwise each thread would make a sheet, and a frequent signal's handlers would nest ever deeper in making theirs.
    """
    global _room_due_ns
    if (now_ns := _now_ns()) < _room_due_ns:
        return False
    try:
        _room_due_ns = now_ns + _PATIENCE_NS
        if _link is full:
            _look_for_agents(needs_room=True)
            full.is_stuck = _link is full
    finally:
        _room_due_ns = 0
        _write_waiting_lines()
    return True


def _write_waiting_lines() -> None:
    with contextlib.suppress(IndexError):
        while not _room_due_ns:
            _write(_waiting_lines.popleft())


# Finding agents. Threads and signal handlers may do it at the same time, at the cost of a spare sheet.

_AGENT_ADDRESSES = [b"\0pyagent-annotate-%d" % slot for slot in range(8)]
_BEACON_PREFIX = b"\0pyagent-capture-"
_GATOR_ADDRESS, _GATOR_SLOT = b"\0streamline-annotate", len(_AGENT_ADDRESSES)
_LOOK_EVERY_NS, _PATIENCE_NS = 50_000_000, 2_000_000_000
_SHEET_BYTES, _LINES_AT, _LOSSES_AT = 1 << 20, 512, 256
_LOSS_COUNT, _LOSS_COUNTS = struct.Struct("<Q"), 32
_MOST_UNANSWERED_SHEETS = 24
_ANSWER, _OFFER, _DISTRUST = struct.Struct("<16sc7xq"), struct.Struct("<Bi"), b"?"
_MFD_CLOEXEC_AND_SEALING, _MAP_FIXED, _MAP_POPULATE, _NS_GET_USERNS, _UL_GETFSIZE = 3, 0x10, 0x8000, 0xB701, 1


class _Agent(NamedTuple):
    beacon: bytes  # an address that exists for as long as this answer holds; empty before the answer
    wants_lines: bool
    trusted_until_ns: int  # until then it is taken to be there even if it cannot be found


_agents: dict[int, _Agent] = {}


class _Sheet:
    """Memory that agents hold too. Its `write` is atomic for threads and signal handlers, and fails once it is full."""

    def __init__(self, connections: dict[int, _socket.socket], before: _Sheet | None) -> None:
        import ctypes  # `mmap` alone would keep a descriptor, and close that number later whoever has it by then

        libc = ctypes.CDLL(None)
        libc.ulimit.restype = ctypes.c_long  # and not `resource`, which may be the name of a module of the program's
        if 0 <= libc.ulimit(_UL_GETFSIZE) * 512 < _SHEET_BYTES:  # the kernel would send SIGXFSZ
            raise MemoryError
        self.slots = list(connections)
        self.is_stuck = False
        self.unanswered_before: int = before.unanswered if before else 0
        self._memory = memory = mmap.mmap(-1, _SHEET_BYTES)
        if (fd := libc.memfd_create(b"pyagent-annotations", _MFD_CLOEXEC_AND_SEALING)) < 0:
            raise MemoryError
        try:
            ftruncate(fd, _SHEET_BYTES)
            place = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
            is_busy = before is not None and before._memory.tell() > _SHEET_BYTES // 2
            flags = mmap.MAP_SHARED | _MAP_FIXED | (_MAP_POPULATE if is_busy else 0)
            offset = [ctypes.c_long(0)] * 3  # zero, whatever the width and alignment of off_t
            libc.mmap.restype = ctypes.c_void_p
            size, access = ctypes.c_size_t(_SHEET_BYTES), mmap.PROT_READ | mmap.PROT_WRITE
            if libc.mmap(place, size, access, flags, fd, *offset) != place.value:
                raise MemoryError
            rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", fd))]
            for slot, connection in connections.items():
                connection.sendmsg([_OFFER.pack(slot, getpid())], rights, _socket.MSG_NOSIGNAL)
        finally:
            close(fd)
        memory.seek(_LINES_AT)
        self.write: Callable[[bytes], object] = memory.write
        self.close = memory.close
        self._count_losses_at(_LOSSES_AT)

    def _count_losses_at(self, at: int) -> None:
        """Each `next` stores a count that is one higher, in a single step that no thread can interrupt."""
        (count,) = _LOSS_COUNT.unpack_from(self._memory, at)
        self.losses = map(functools.partial(_LOSS_COUNT.pack_into, self._memory, at), itertools.count(count + 1))

    def keep_for_losses(self) -> None:
        """In a child, which must not write among its parent's lines."""
        self._memory.seek(_SHEET_BYTES)
        self.is_stuck = True
        self._count_losses_at(_LOSSES_AT + _LOSS_COUNT.size * (1 + _pid % (_LOSS_COUNTS - 1)))

    def answers(self) -> dict[int, _Agent]:
        """A zero shows a byte that has not arrived yet."""
        read = {slot: _ANSWER.unpack_from(self._memory, slot * _ANSWER.size) for slot in self.slots}
        return {
            slot: _Agent(_BEACON_PREFIX + token, verdict == b"y", until_ns)
            for slot, (token, verdict, until_ns) in read.items()
            if 0 not in token + verdict
        }

    @property
    def unanswered(self) -> int:
        """How many sheets in a row wait for an agent that has stalled."""
        return 0 if len(self.answers()) == len(self.slots) else self.unanswered_before + 1


def _look_for_agents(needs_room: bool = False) -> None:
    global _next_look_ns, _quiet_until_s, _blind_ns
    if getpid() != _pid:  # C code, as in uWSGI, may fork without telling Python
        _after_fork()
    now_ns, now_s, before = _now_ns(), _seconds(), _link
    link, agents, could_look = before, dict(_agents), False
    _next_look_ns = now_ns + _LOOK_EVERY_NS
    with _unless_the_system_refuses():
        if isinstance(before, _GatorStream):
            link = before if before.is_open() else None
        if not isinstance(link, _GatorStream):
            link = _next_link(link, agents, needs_room or bool(link and link.is_stuck))
        could_look = True
    if _link is before or link not in (None, before):
        _use(link, agents)
    _quiet_until_s = now_s + _LOOK_EVERY_NS / 1e9 if _link is None else 0.0
    if _link is None and not could_look:
        _blind_ns = now_ns
    elif _link is not None and _blind_ns:
        missed_ns, _blind_ns = _blind_ns, 0
        _write(b"C%d %d %b\n" % (missed_ns, _COUNTER_STEPS, _LOSS_COUNTER))  # the agent knows if it was capturing then


def _use(link: _Sheet | _GatorStream | None, agents: dict[int, _Agent]) -> None:
    global _link, _agents
    _link, _agents, _too_late.losses = link, agents, link and link.losses


def _next_link(sheet: _Sheet | None, agents: dict[int, _Agent], needs_room: bool) -> _Sheet | _GatorStream | None:
    """Brings `agents` up to date. One that is new gets a new sheet, which the others then need too."""
    agents.update(sheet.answers() if sheet else {})
    now_ns, unanswered = _now_ns(), sheet.unanswered if sheet else 0
    with contextlib.ExitStack() as sockets:
        connections = _connect_to_newcomers(agents, now_ns, sockets)
        wanting = [slot for slot, agent in agents.items() if agent.wants_lines]
        if connections or (needs_room and unanswered < _MOST_UNANSWERED_SHEETS):
            _connect(wanting, connections, agents, sockets)
        if connections:
            with _unless_the_system_refuses():
                sheet = _Sheet(connections, sheet)
                waiting = _Agent(b"", True, now_ns + (_PATIENCE_NS << min(unanswered, 10)))
                agents.update(dict.fromkeys(connections.keys() - wanting, waiting))
                return sheet
            agents.update(dict.fromkeys(connections.keys() - wanting, _Agent(b"", False, now_ns + _PATIENCE_NS)))
        if wanting:
            return sheet
        if _GATOR_SLOT in agents or any(agent.beacon for agent in agents.values()):
            return None
        _connect([_GATOR_SLOT], connections, agents, sockets)
        return _GatorStream(connections[_GATOR_SLOT]) if _GATOR_SLOT in connections else None


def _connect_to_newcomers(
    agents: dict[int, _Agent], now_ns: int, sockets: contextlib.ExitStack
) -> dict[int, _socket.socket]:
    """Also forgets the agents that have gone. One whose answer still holds is not disturbed."""
    holding = {
        slot
        for slot, agent in agents.items()
        if (_exists(agent.beacon) if agent.beacon else now_ns < agent.trusted_until_ns)
    }
    for slot in agents.keys() - holding:
        if now_ns >= agents[slot].trusted_until_ns:
            del agents[slot]
    connections: dict[int, _socket.socket] = {}
    _connect([slot for slot in range(_GATOR_SLOT) if slot not in holding], connections, agents, sockets)
    for slot in connections:
        agents.pop(slot, None)
    return connections


def _exists(beacon: bytes) -> bool:
    with contextlib.closing(_socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)) as probe:
        return probe.connect_ex(beacon) == 0


def _connect(
    slots: list[int], connections: dict[int, _socket.socket], agents: dict[int, _Agent], sockets: contextlib.ExitStack
) -> None:
    """Adds to `connections` the slots that answer. A listener that is not trusted is left alone for a while."""
    attempt = None
    for slot in slots:
        if attempt is None:
            attempt = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
            sockets.callback(attempt.close)
        if attempt.connect_ex(_GATOR_ADDRESS if slot == _GATOR_SLOT else _AGENT_ADDRESSES[slot]) == 0:
            if _is_trusted(attempt):
                connections[slot] = attempt
            else:
                agents[slot] = _Agent(b"", False, _now_ns() + _PATIENCE_NS)
                with _unless_the_system_refuses():
                    attempt.send(b"" if slot == _GATOR_SLOT else _DISTRUST, _socket.MSG_NOSIGNAL)
            attempt = None
    if attempt is not None:
        attempt.close()  # descriptors may be scarce


def _is_trusted(connection: _socket.socket) -> bool:
    """Only root and the program's own user may have its annotations."""
    _, uid, _ = struct.unpack("iII", connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))
    if uid in (0, os.getuid(), os.geteuid()):
        return True
    # In a user namespace, all users outside it look alike, and like the owner of /proc. If the network belongs to the
    # container, only one with rights over the container can have come in to listen.
    with _unless_the_system_refuses(), open("/proc/self/ns/net", "rb", buffering=0) as network:
        import fcntl

        close(fcntl.ioctl(network, _NS_GET_USERNS))  # which is refused if it belongs to the host
        return bool(uid == os.stat("/proc").st_uid)
    return False


class _unless_the_system_refuses:
    """Passes over a want of descriptors, memory, stack or ctypes, but not the TimeoutError of a signal handler."""

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, OSError):
            return error.errno is not None
        return isinstance(error, (AttributeError, ImportError, MemoryError, RecursionError))


def _after_fork() -> None:
    """The child looks for agents at its first annotation, so one that only goes on to exec pays nothing."""
    global _quiet_until_s, _next_look_ns, _room_due_ns, _blind_ns, _thread, _pid, _forked_ns
    inherited, agents = _link, _agents
    _use(None, {})
    _quiet_until_s = _next_look_ns = _room_due_ns = _blind_ns = 0
    _thread, _pid, _forked_ns = _Thread(), getpid(), _now_ns()
    _waiting_lines.clear()
    if isinstance(inherited, _Sheet) and not _can_open(len(inherited.slots) + 1):
        inherited.keep_for_losses()
        _use(inherited, agents)
    elif inherited is not None:
        inherited.close()


def _can_open(descriptors: int) -> bool:
    with contextlib.ExitStack() as sockets, _unless_the_system_refuses():
        for _ in range(descriptors):
            sockets.callback(_socket.socket(_socket.AF_UNIX).close)
        return True
    return False


# gatord, and a Python that cannot share memory

_MARKER, _COUNTER_DEFINITION, _COUNTER_VALUE, _TRACK, _JOB, _VIEW_NAME = 6, 8, 9, 11, 12, 13
_VIEW, _AUTOMATIC_COLOUR = 0x7079, bytes(4)


class _GatorStream:
    """Sends each line at once in gator's protocol. The descriptor is used only while it is still the same socket."""

    class _Socket(_socket.socket):
        def __del__(self) -> None:
            """The number may be the program's by now."""

    def __init__(self, connection: _socket.socket) -> None:
        import fcntl

        self.is_stuck = False
        self._lost: list[None] = []
        self.losses = map(self._lost.append, itertools.repeat(None))
        self._defined: set[bytes] = set()
        self._counter_ids: dict[bytes, int] = {}
        self._ids = itertools.count(1)
        greeting = b"ANNOTATE 5\n" + struct.pack("<iiB", getpid(), getpid(), 0)
        connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, 4 << 20)
        connection.send(greeting + _message(_VIEW_NAME, [_VIEW], b"Python regions"), _socket.MSG_NOSIGNAL)
        out_of_the_way = min(os.sysconf("SC_OPEN_MAX") // 2, 512)
        fd = fcntl.fcntl(connection.fileno(), fcntl.F_DUPFD_CLOEXEC, out_of_the_way)
        self._socket = self._Socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK, 0, fd)
        self._identity = os.fstat(fd)

    def _is_ours(self) -> bool:
        with _unless_the_system_refuses():
            return os.path.samestat(os.fstat(self._socket.fileno()), self._identity)
        return False

    def is_open(self) -> bool:
        with _unless_the_system_refuses(), contextlib.suppress(BlockingIOError):
            if self._is_ours():
                self._socket.send(b"", _socket.MSG_NOSIGNAL)
                return True
        self.close()
        return False

    def close(self) -> None:
        if self._is_ours():
            self._socket.close()

    def write(self, line: bytes) -> None:
        if line.startswith(b"B"):
            return
        if not self._is_ours():
            raise ValueError
        lost, defined = len(self._lost) + (line == _LOST_LINE), set(self._defined)
        data = self._encode(line[:1], line[1:-1].replace(_NEWLINE, b"\n"), defined)
        if lost:
            data += self._value(_LOSS_COUNTER, _now_ns(), lost * _COUNTER_STEPS, defined)
        with _unless_the_system_refuses():
            self._socket.send(data, _socket.MSG_NOSIGNAL)  # so few bytes go whole or not at all
            self._defined = defined
            del self._lost[:lost]
            return
        next(self.losses)

    def _encode(self, kind: bytes, fields: bytes, defined: set[bytes]) -> bytes:
        if kind == b"E":
            end, start, thread, name = fields.replace(b"B", b" ", 1).split(b" ", 3)
            track = b"" if thread in defined else _message(_TRACK, [_VIEW, int(thread), -1], b"Thread " + thread)
            defined.add(thread)
            numbers = [_VIEW, next(self._ids) % (1 << 30), int(thread), int(start), int(end) - int(start)]
            return track + _message(_JOB, numbers, _AUTOMATIC_COLOUR + b"\x7f\0" + name)  # it depends on no other job
        if kind == b"M":
            at, text = fields.split(b" ", 1)
            return _message(_MARKER, [int(at)], text)
        if kind == b"C":
            at, steps, label = fields.split(b" ", 2)
            return self._value(label, int(at), int(steps), defined)
        return b""

    def _value(self, label: bytes, time_ns: int, steps: int, defined: set[bytes]) -> bytes:
        number = self._counter_ids.setdefault(label, next(self._ids) % (1 << 30))
        value = _message(_COUNTER_VALUE, [time_ns, 0, number, steps], b"")
        if label in defined:
            return value
        defined.add(label)
        name, unit = label.split(_BEFORE_UNIT)
        level_drawn_as_a_line = [number, 0, 2, 1, _COUNTER_STEPS, 2, 2, 1, 0, 0, 0, 0]
        texts = _AUTOMATIC_COLOUR + b"\0".join((name, name, unit, b""))
        return _message(_COUNTER_DEFINITION, level_drawn_as_a_line, texts) + value


def _message(code: int, numbers: list[int], rest: bytes) -> bytes:
    body = bytearray()
    for number in numbers:  # as signed LEB128
        while not -64 <= number < 64:
            body.append(number & 0x7F | 0x80)
            number >>= 7
        body.append(number & 0x7F)
    return struct.pack("<BI", code, len(body) + len(rest)) + body + rest


# Decorating. A function's wrapper is compiled with the function's own parameters, so that `inspect` sees them and a
# wrong call of a generator or coroutine still fails at the call. In the templates, `$` keeps names apart from those.

_CO_VARARGS, _CO_VARKEYWORDS, _CO_GENERATOR, _CO_COROUTINE, _CO_AWAITABLE, _CO_ASYNC_GENERATOR = 4, 8, 32, 128, 256, 512
_WRAPPER = """
def wrap($function, $name, $begin, $end, $start):
    {define} wrapper({parameters}):
        $begun = $begin($name)
        try:{body}
        finally:
            $end($begun)
    return wrapper
"""
_CALL = """
            return $function({arguments})"""
# A wrapper that may live long lets go of the arguments, so that the function can free them.
_AWAIT = """
            $inner = $function({arguments})
            del ({names})
            return await $inner"""
# `yield from` would turn a thrown GeneratorExit into `close`, and has no asynchronous form. The list hands each item
# on without keeping it alive.
_RELAY = """
            $inner, $step = $start($function, {arguments})
            del ({names})
            $sent = None
            while True:
                try:
                    $item = [{wait} $step($sent)]
                except {stop} as $stop:
                    return {result}
                finally:
                    $sent = None
                try:
                    $step, $sent = $inner.{a}send, (yield $item.pop())
                except BaseException as $error:
                    $step, $sent = $inner.{a}throw, $error"""


def _decorate(target: Any, name: bytes | None) -> Any:
    """Something of the same kind as `target`, whose calls are regions. Without `name`, they take the target's."""
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(_decorate(target.__func__, name))
    if isinstance(target, property):
        return target.getter(_decorate(target.fget, name))
    if isinstance(target, functools.cached_property):
        return type(target)(_decorate(target.func, name))
    if isinstance(target, types.MethodType):
        return types.MethodType(_decorate(target.__func__, name), target.__self__)
    if type(target) is functools.partial:
        partial = functools.partial(_decorate(target.func, name), *target.args, **target.keywords)
        vars(partial).update(vars(target))
        return partial
    if type(target) is functools.partialmethod:
        return functools.partialmethod(_decorate(target.func, name), *target.args, **target.keywords)
    if isinstance(target, functools.singledispatchmethod):
        return _decorate_each_implementation(target, name)
    if not callable(target):
        return target
    label = _text(getattr(target, "__qualname__", type(target).__qualname__)) if name is None else name
    if isinstance(target, type):
        if isinstance(initialiser := vars(target).get("__init__"), types.FunctionType):
            target.__init__ = _wrap_function(initialiser, label)  # type: ignore[misc]
        return target
    return _wrap_function(target, label) if type(target) is types.FunctionType else _stand_in(target, label)


def _decorate_each_implementation(method: Any, name: bytes | None) -> Any:
    """Of a `singledispatchmethod`, including those that are registered later."""
    dispatch, decorated = method.dispatcher.dispatch, functools.lru_cache(None)(_decorate)
    method.dispatcher.dispatch = lambda kind: decorated(dispatch(kind), name)
    return method


def _wrap_function(function: Any, name: bytes) -> Any:
    code = function.__code__
    names = list(code.co_varnames)
    positional, names = names[: code.co_argcount], names[code.co_argcount :]
    keywords, names = names[: code.co_kwonlyargcount], names[code.co_kwonlyargcount :]
    more = ["*" + names.pop(0)] if code.co_flags & _CO_VARARGS else []
    more_keywords = ["**" + names.pop(0)] if code.co_flags & _CO_VARKEYWORDS else []
    arguments = [*positional, *more, *(f"{each}={each}" for each in keywords), *more_keywords]
    if code.co_posonlyargcount:
        positional.insert(code.co_posonlyargcount, "/")
    parameters = [*positional, *(more or ["*"] * bool(keywords)), *keywords, *more_keywords]

    kind = code.co_flags & (_CO_GENERATOR | _CO_COROUTINE | _CO_ASYNC_GENERATOR)
    start = _start_async_generator if kind == _CO_ASYNC_GENERATOR else _start_generator
    wrapper = _compiled(kind, ", ".join(parameters), ", ".join(arguments))(function, name, _begin, _end, start)
    flags = wrapper.__code__.co_flags | code.co_flags & _CO_AWAITABLE
    wrapper.__code__ = wrapper.__code__.replace(co_name=code.co_name, co_flags=flags)
    wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return functools.update_wrapper(wrapper, function)


@functools.lru_cache(256)
def _compiled(kind: int, parameters: str, arguments: str) -> Any:
    define, wait = ("async def", "await") if kind in (_CO_COROUTINE, _CO_ASYNC_GENERATOR) else ("def", "")
    call = {"arguments": arguments, "names": ",".join(each.strip(" *").split("=")[0] for each in arguments.split(","))}
    if kind == _CO_GENERATOR:
        body = _RELAY.format(**call, wait=wait, a="", stop="StopIteration", result="$stop.value")
    elif kind == _CO_ASYNC_GENERATOR:
        body = _RELAY.format(**call, wait=wait, a="a", stop="StopAsyncIteration", result="")
    else:
        body = (_AWAIT if kind else _CALL).format(**call)
    source = _WRAPPER.format(define=define, parameters=parameters, body=body).replace("$", "_pyagent_")
    namespace: dict[str, object] = {"__name__": __name__}
    exec(compile(source, "<pyagent region>", "exec", dont_inherit=True), namespace)
    return namespace["wrap"]


def _start_generator(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Returns the generator and its first step."""
    if sys._getframe(1).f_code.co_flags & _CO_AWAITABLE:  # `types.coroutine` may have been put around the wrapper
        types.coroutine(function)
    inner = function(*arguments, **keywords)
    return inner, inner.send


def _start_async_generator(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The event loop must not learn of the inner generator, or it would close both at once."""
    inner, hooks = function(*arguments, **keywords), sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        first_step = inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
    return inner, lambda _: first_step


def _stand_in(target: Any, name: bytes) -> Any:
    """For a callable object or a compiled function: everything but the call goes straight to `target`."""

    def forward(method: str) -> Any:
        return lambda _, /, *arguments, **keywords: getattr(type(target), method)(target, *arguments, **keywords)

    def call_compiled(target: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return target(*arguments, **keywords)

    def look_up(_: object, attribute: str) -> Any:
        if attribute == "__call__":
            return bound_call
        return target if attribute == "__wrapped__" and not hasattr(target, attribute) else getattr(target, attribute)

    def bind(self: object, instance: object, owner: Any = None) -> Any:
        bound = type(target).__get__(target, instance, owner)
        return self if bound is target else _decorate(bound, name)

    own_call = next(vars(each)["__call__"] for each in type(target).__mro__ if "__call__" in vars(each))
    call = _wrap_function(own_call if isinstance(own_call, types.FunctionType) else call_compiled, name)
    bound_call = types.MethodType(call, target)
    members = {
        method: forward(method)
        for method in dir(type(target))
        if method.startswith("__") and method not in _NOT_FORWARDED and callable(getattr(type(target), method, None))
    }
    if "__enter__" not in members:  # for `with region(layer):`, where the object only gives the name
        as_a_name = _kept_region(name)
        members.update(__enter__=lambda _: as_a_name.__enter__(), __exit__=lambda _, *why: as_a_name.__exit__(*why))
    if "__get__" in members:
        members["__get__"] = bind
    members.update(__getattribute__=look_up, __call__=staticmethod(bound_call))
    return type(type(target).__name__, (), members)()


_NOT_FORWARDED = {"__class__", "__del__", "__init__", "__init_subclass__", "__new__", "__subclasshook__"}

if _is_linux:
    os.register_at_fork(after_in_child=_after_fork)
    _look_for_agents()  # here, so that the program's first region does not pay for it
