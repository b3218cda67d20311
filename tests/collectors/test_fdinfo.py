"""A GPU's load as the sum over its clients."""

import os
import subprocess
import sys
import time

from boards import ON_BOARD, means
from support import capture, write_tree

from pyagent.collectors.board import kinds
from pyagent.collectors.board.devices import fdinfo
from pyagent.collectors.board.devices.device import Device

GPU = "board/sys/bus/platform/devices/fb000000.gpu"


def panthor():
    write_tree(GPU, {"uevent": "DRIVER=panthor\n"})
    os.makedirs("board/sys/class/drm/renderD128")
    os.symlink(os.path.abspath(GPU), "board/sys/class/drm/renderD128/device")


def client(pid, text, node="renderD128"):
    write_tree(f"board/proc/{pid}", {"fdinfo/3": f"pos:\t0\n{text}"})
    os.makedirs(f"board/proc/{pid}/fd")
    os.symlink(f"/dev/dri/{node}", f"board/proc/{pid}/fd/3")


def test_a_kernel_that_shows_no_engine_times_gives_a_gap_and_not_0():
    panthor()
    client(7, "")
    summary = capture(*ON_BOARD, "-C", "gpu_busy", "--app", "sleep", 0.2)
    assert means(summary, ["gpu_busy"]) == {"gpu_busy": None} and "newer kernel" in summary["gaps"][0]["reason"]


def test_a_client_of_the_display_is_none_of_the_gpu():
    panthor()
    client(7, "drm-driver:\trockchip\ndrm-client-id:\t1\n", node="card0")
    summary = capture(*ON_BOARD, "-C", "gpu_busy", "--app", "sleep", 0.2)
    assert means(summary, ["gpu_busy"]) == {"gpu_busy": 0} and not summary["gaps"]


def test_an_old_process_that_opens_the_device_is_found_at_the_next_scan(monkeypatch):
    """On the real /proc, with /dev/zero for the device."""
    monkeypatch.setitem(fdinfo._NODES, "gpu", "/dev/zero")
    script = "print(flush=True); input(); file = open('/dev/zero'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        clients = fdinfo._Clients("", Device("gpu", "soc", [], "nowhere"))
        clients.read()
        assert program.pid not in clients._descriptors
        os.write(program.stdin.fileno(), b"\n")
        program.stdout.readline()
        time.sleep(0.3)
        clients.read()
        assert program.pid in clients._descriptors
        program.communicate(b"\n")


def test_time_that_one_client_reports_late_is_dated_back_beside_a_steady_one():
    follow = kinds.CLIENTS_TIME.follow(kinds.Scale(0, 100, 1))
    totals_ms = [10 * tick + 160 * (tick >= 10) for tick in range(21)]  # 20 % all along, and 160 ms at once
    readings = [follow(1e6 * total, 50_000_000 * tick, tick == 20) for tick, total in enumerate(totals_ms)]
    values = [round(value) for each in readings[1:] for _, value in each]
    assert values == [20] * 6 + [100] * 4 + [20] * 9


def test_without_root_the_capture_says_whose_load_it_counts(monkeypatch):
    panthor()
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    (candidate,) = fdinfo.fdinfo_candidates("board", Device("gpu", "soc", [], GPU))
    assert "only this user's processes" in candidate.sensor.warning
