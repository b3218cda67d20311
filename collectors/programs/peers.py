"""Who is at the other end of a program's socket, and whether a capture takes what it says."""

import contextlib
import os
import socket

from pyagent.collectors.base import Recipient, Run
from pyagent.collectors.programs.inlet import Connection
from pyagent.linux.files import list_folder, read_bytes
from pyagent.wire.notes import ThreadId


def may_be_read(uid: int) -> bool:
    return os.geteuid() in (0, uid)


def belongs(run: Run, peer: Connection) -> bool:
    return may_be_read(peer.uid) and (run.sampling.system_wide or run.family.includes(peer.pid))


def tcp_peer(connection: socket.socket) -> tuple[int, int]:
    """The process that holds the other end, and its user. (0, -1) if it has gone, or this user may not see it."""
    import psutil

    with contextlib.suppress(psutil.Error, OSError):
        ends = connection.getpeername()[:2], connection.getsockname()[:2]
        for each in psutil.net_connections("tcp"):
            if (each.laddr, each.raddr) == ends and each.pid:
                return each.pid, psutil.Process(each.pid).uids().effective
    return 0, -1


class ThreadIds:
    """Tells a capture by which numbers the threads of a process in another pid namespace know themselves."""

    def __init__(self, pid: int, output: Recipient) -> None:
        self._pid = pid
        self._output = output
        self._notes: dict[str, ThreadId] = {}  # by the thread's folder in /proc

    def learn(self, own_pid: int) -> None:
        """Called whenever the process has said something, since only a living thread can be looked up."""
        if own_pid == self._pid or not self._pid or not 0 < own_pid < 1 << 31:
            return
        known, self._notes = self._notes, {}
        for tid in {str(self._pid), *list_folder(f"/proc/{self._pid}/task")}:
            if tid in known:
                self._notes[tid] = known[tid]
            elif own_tid := own_pid if int(tid) == self._pid else self._innermost_id(tid):
                self._notes[tid] = {"type": "thread_id", "pid": self._pid, "tid": int(tid), "own_tid": own_tid}
                self._output.note(self._notes[tid])

    def _innermost_id(self, tid: str) -> int:
        ids = read_bytes(f"/proc/{self._pid}/task/{tid}/status").partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
        return int(ids[-1]) if ids else 0

    def recap(self, recipient: Recipient) -> None:
        for note in self._notes.values():
            recipient.note(note)
