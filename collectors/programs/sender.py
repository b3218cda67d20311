"""Keeps Arm NN's sender thread from waiting for a core, as it would whenever the agent occupies the only free one.

Arm NN aborts its program if that thread is five inferences late. The thread exists only for profiling, and runs for
microseconds at a time.
"""

import contextlib
import os

from pyagent.linux.files import list_folder, read_bytes


def hasten_sender(pid: int, sent_bytes: int) -> bool:
    """Gives the lowest real-time priority to the thread that has written just what we have received, if we may."""
    for tid in set(map(int, list_folder(f"/proc/{pid}/task"))) - {pid}:
        with contextlib.suppress(OSError):
            has_written_it = b"wchar: %d\n" % sent_bytes in read_bytes(f"/proc/{pid}/task/{tid}/io")
            if has_written_it:
                if os.sched_getscheduler(tid) == os.SCHED_OTHER:
                    os.sched_setscheduler(tid, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
                return True
    return False
