"""Runs pyagent without any module, call or file that macOS or Windows lacks."""

# The libraries choose their own ways by the real platform, so they come first.
import asyncio
import functools
import http.server  # noqa: F401
import os
import select
import selectors
import signal
import socket
import sys
import tempfile  # noqa: F401
import time
import webbrowser  # noqa: F401

import numpy.fft  # noqa: F401
import psutil  # noqa: F401
import zeroconf.asyncio  # noqa: F401

LACKING = {
    os: "fork chown fchmod geteuid getuid getgrouplist getpriority setpriority killpg pread preadv uname waitid"
    " sched_getaffinity sched_setaffinity sched_setscheduler O_NONBLOCK O_NOFOLLOW O_PATH O_CLOEXEC",
    select: "epoll poll",
    signal: "SIGHUP SIGKILL SIGCHLD SIGPIPE SIGALRM pthread_sigmask setitimer",
    socket: "AF_UNIX AF_NETLINK SOCK_NONBLOCK SO_PEERCRED MSG_DONTWAIT MSG_NOSIGNAL TCP_KEEPIDLE",
    time: "clock_gettime clock_gettime_ns CLOCK_MONOTONIC_RAW CLOCK_BOOTTIME",
}


def refuse_linuxs_files(event, arguments):
    is_linuxs = event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/"))
    if is_linuxs and "/site-packages/" not in sys._getframe(1).f_code.co_filename:
        raise AssertionError(f"opened {arguments[0]}")


selectors.DefaultSelector = selectors.SelectSelector
socket.socketpair = functools.partial(socket.socketpair, socket.AF_UNIX)
del asyncio.SelectorEventLoop.add_signal_handler
for module, names in LACKING.items():
    for name in names.split():
        delattr(module, name)
sys.modules.update(dict.fromkeys(["uvloop", "fcntl", "termios", "resource", "pwd", "grp", "pyagent.linux.libc"]))
sys.platform = "darwin"
sys.addaudithook(refuse_linuxs_files)

from pyagent.tools.main import main  # noqa: E402

main()
