"""Who listens on a port that we wanted."""

import contextlib
import os

import psutil

_SERVICE_IS_RUNNING = "/run/systemd/units/invocation:pyagent.service"
_THE_SERVICE = "the service pyagent; stop it with `sudo systemctl stop pyagent`"


def why_taken(port: int) -> str:
    """What has the port and how to free it, as far as this user may know."""
    with contextlib.suppress(psutil.Error, OSError):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port and each.pid:
                return f"port {port} is in use {_by_process(psutil.Process(each.pid))}"
    if os.path.lexists(_SERVICE_IS_RUNNING):
        return f"port {port} is in use, probably by {_THE_SERVICE}"
    return f"port {port} is in use by a process that this user cannot see (`sudo lsof -i :{port}` names it); stop that"


def _by_process(process: psutil.Process) -> str:
    holder = f"by {process.name()} (process {process.pid} of {process.username()})"
    is_the_service = process.name() == "pyagent" and process.ppid() == 1 and os.path.lexists(_SERVICE_IS_RUNNING)
    return f"{holder}, {_THE_SERVICE}" if is_the_service else f"{holder}; stop it"
