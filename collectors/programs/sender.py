"""Keeps Arm NN's sender thread from waiting for a core, as it would whenever the agent occupies the only free one.

Arm NN aborts its program if that thread is five inferences late. The thread exists only for profiling, and runs for
microseconds at a time.
"""

import contextlib
import os
import time

from pyagent.linux.files import list_folder, read_bytes

_PAUSES_S = (0, 0.001, 0.004, 0.015)


def hasten_sender(pid: int, sent_bytes: int) -> bool:
    """Gives the lowest real-time priority to the thread that has written just what we have received, if we may."""
    tids = set(map(int, list_folder(f"/proc/{pid}/task"))) - {pid}
    for pause_s in _PAUSES_S:  # we can have the bytes before the write returns, which is when the kernel counts them
        time.sleep(pause_s)
        is_any_running = any(b"State:\tR" in read_bytes(f"/proc/{pid}/task/{tid}/status") for tid in tids)
        if _hasten_writer(pid, tids, sent_bytes):
            return True
        if not is_any_running:
            break
    return False


def _hasten_writer(pid: int, tids: set[int], sent_bytes: int) -> bool:
    for tid in tids:
        with contextlib.suppress(OSError):
            has_written_it = b"wchar: %d\n" % sent_bytes in read_bytes(f"/proc/{pid}/task/{tid}/io")
            if has_written_it:
                if os.sched_getscheduler(tid) == os.SCHED_OTHER:
                    os.sched_setscheduler(tid, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
                return True
    return False
