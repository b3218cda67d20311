"""Who listens on a port that we wanted."""

import contextlib
import os
import re
import sys
from pathlib import Path

import psutil

_SERVICE_IS_RUNNING = "/run/systemd/units/invocation:pyagent.service"


def why_taken(port: int) -> str:
    """What has the port and how to free it, as far as this user may know."""
    with contextlib.suppress(psutil.Error, OSError):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port and each.pid:
                return f"port {port} is in use {_by_process(psutil.Process(each.pid))}"
    if os.path.lexists(_SERVICE_IS_RUNNING):
        return f"port {port} is in use, probably by the service pyagent; stop it with `sudo systemctl stop pyagent`"
    return f"port {port} is in use by a process that this user cannot see (`sudo lsof -i :{port}` names it); stop that"


def _by_process(process: psutil.Process) -> str:
    holder = f"by {process.name()} (process {process.pid} of {process.username()})"
    # What sshd or cron started is in their group too, and stopping those would be bad advice.
    groups = Path(f"/proc/{process.pid}/cgroup").read_text(errors="replace") if sys.platform == "linux" else ""
    service = re.search(r":/system\.slice/([^/\n]+)\.service$", groups, re.MULTILINE)
    if service and service[1].startswith(process.name()):
        return f"{holder}, the service {service[1]}; stop it with `sudo systemctl stop {service[1]}`"
    return f"{holder}; stop it"
