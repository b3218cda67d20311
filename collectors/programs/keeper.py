"""Keeps a program's socket open and drained once the agent lets go of it, however that happens.

Arm NN 20.08 aborts its program when the other end closes.
"""

import contextlib
import os
import socket
import subprocess

_NICENESS = 10
# It waits for the end of a pipe from the agent, then discards until the program closes.
_KEEP = 'trap "" HUP INT TERM USR1; exec 3<&0 4<&1 >/dev/null; (read _ <&4; exec cat <&3) &'
# systemd ends a service by killing its whole control group.
_LEAVE_THE_SERVICE = """
for list in /sys/fs/cgroup/cgroup.procs /sys/fs/cgroup/unified/cgroup.procs /sys/fs/cgroup/systemd/cgroup.procs; do
    [ -f $list ] && echo $$ >$list
done
"""


def keep_open(connection: socket.socket) -> int:
    """Returns a descriptor. Closing it hands the connection over."""
    their_end, our_end = os.pipe()
    script = _LEAVE_THE_SERVICE * ("INVOCATION_ID" in os.environ) + _KEEP
    with contextlib.suppress(OSError):  # then the connection is still served, only without this safeguard
        shell = subprocess.Popen(
            ["/bin/sh", "-c", script, "pyagent-keeper"],
            stdin=connection.fileno(),
            stdout=their_end,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        shell.wait()
        os.setpriority(os.PRIO_PGRP, shell.pid, _NICENESS)  # not the agent's own, which a flood could then use
    os.close(their_end)
    return our_end
