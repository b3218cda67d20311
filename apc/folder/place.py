"""The place that `-o` names: one capture at a time may have it, and the last good one there is kept."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator

from pyagent.apc.folder import CAPTURED, DATA, FILES, JOURNAL
from pyagent.apc.folder.private import open_private
from pyagent.wire import notes
from pyagent.wire.errors import Failure, WireError, explain

if sys.platform == "win32":
    import msvcrt

_ENDING_NOTES = (b'"end"', b'"ended_early"', b'"app_exit"')


def folder_for(name: str) -> str:
    """For `-o NAME`."""
    path = os.path.normpath(name)
    return path if path.lower().endswith(".apc") else f"{path}.apc"


def check_place(path: str) -> None:
    """Fails if it is plain, without writing anything, that no capture can go there."""
    with explaining(path):
        os.listdir(folder := os.path.dirname(path) or os.curdir)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise Failure(f"cannot write {path}: its folder is read-only for this user")
        _capture_to_delete(path)


@contextlib.contextmanager
def explaining(path: str) -> Iterator[None]:
    """Turns a failure to write that capture into a message."""
    try:
        yield
    except OSError as error:
        raise Failure(f"cannot write {path}: {explain(error)}") from None


@contextlib.contextmanager
def claimed(name: str) -> Iterator[str]:
    """The folder for `-o NAME`, if a capture may go there. No other process can claim it during the block."""
    path = folder_for(name)
    lock_path = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.lock")
    with contextlib.ExitStack() as stack:
        with explaining(path):
            if (lock := _lock(lock_path)) is None:
                raise Failure(f"another pyagent is writing {path}; wait for it to end, or give another name after -o")
            stack.callback(_unlock, lock, lock_path)
            _capture_to_delete(path)
        yield path


def make_way(path: str) -> None:
    """Moves the capture at `path` to PATH.old, unless it is of a failed run and a good one is there."""
    if doomed := _capture_to_delete(path):
        remove_capture(doomed)
    if os.path.lexists(path):
        os.rename(path, f"{path}.old")


def remove_capture(folder: str) -> None:
    for name in FILES.intersection(os.listdir(folder)):
        os.remove(os.path.join(folder, name))
    os.rmdir(folder)


def _capture_to_delete(path: str) -> str | None:
    """The capture that must go for a new one at `path`, if any. Fails if anything else is in the way."""
    if not os.path.lexists(path):
        return None
    if not _is_capture(path):
        raise Failure(f"{path} exists and is not a capture; move it, or give another name after -o")
    if not os.path.lexists(older := f"{path}.old"):
        return None
    doomed = path if _is_capture(older) and not _is_good(path) and _is_good(older) else older
    if not (_is_capture(doomed) and FILES.issuperset(os.listdir(doomed))):
        raise Failure(f"{doomed} holds more than a capture, so it is not replaced; move it, or give another -o")
    return doomed


def _is_capture(path: str) -> bool:
    return not os.path.islink(path) and os.path.isfile(os.path.join(path, DATA))


def _is_good(path: str) -> bool:
    """Whether the capture is complete, was not ended early, and had no program that failed."""
    if not os.path.isfile(journal_path := os.path.join(path, JOURNAL)):
        return os.path.isfile(os.path.join(path, CAPTURED))  # gatord writes that file last
    with open(journal_path, "rb") as journal:
        lines = [line for line in journal if line.endswith(b"\n") and any(kind in line for kind in _ENDING_NOTES)]
    try:
        ending = list(map(notes.decode, lines))
    except WireError:
        return False
    return {"type": "end", "data_bytes": os.path.getsize(os.path.join(path, DATA))} in ending and not any(
        note["type"] == "ended_early" or (note["type"] == "app_exit" and note["status"] and not note["ended_by_agent"])
        for note in ending
    )


def _lock(path: str) -> int | None:
    """A descriptor that holds the lock, or None if another process does. The system frees the lock of one that dies."""
    while True:
        with contextlib.ExitStack() as unless_locked:
            if (descriptor := _open_lock_file(path)) is None:
                continue
            unless_locked.callback(os.close, descriptor)
            try:
                if sys.platform == "win32":
                    msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                else:
                    os.lockf(descriptor, os.F_TLOCK, 1)  # unlike flock's lock, a forked program does not share it
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    return None
                # Any other error comes from a file system without locks, on which a capture is still wanted.
            if is_still_at(path, os.fstat(descriptor)):  # the last holder may have removed the file since we opened it
                unless_locked.pop_all()
                return descriptor


def _open_lock_file(path: str) -> int | None:
    """None if it has just been removed. In /tmp, Linux refuses even root O_CREAT on a file of another user."""
    with contextlib.suppress(FileExistsError):
        return open_private(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    with contextlib.suppress(FileNotFoundError):
        return os.open(path, os.O_RDWR | getattr(os, "O_NOFOLLOW", 0))
    return None


def _unlock(descriptor: int, path: str) -> None:
    """Windows removes no file that is open. Elsewhere the file must be gone before another process can lock it."""
    if sys.platform == "win32":
        os.close(descriptor)
    with contextlib.suppress(OSError):
        os.remove(path)
    if sys.platform != "win32":
        os.close(descriptor)


def is_still_at(path: str, opened: os.stat_result) -> bool:
    try:
        return os.path.samestat(opened, os.stat(path))
    except FileNotFoundError:
        return False
