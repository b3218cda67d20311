"""Debian's Prometheus scrapes three boards, each in a network of its own, with the configuration that is shipped."""

import json
import os
import shutil
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import NamedTuple

import boards
import pytest
from scraping import EXPORT, PORT, debian_program, page_when
from support import ROOT, wait_for

EXAMPLES = ROOT / "examples/prometheus"
SCRAPES = 24


class Board(NamedTuple):
    fixture: str
    watts: float
    inferences: int
    server: str
    address: str

    @property
    def instance(self):
        return f"{self.address}:{PORT}"


ORIN = Board("jetson-orin", 14.596, 20, "198.51.100.1", "198.51.100.2")
PI = Board("rpi5", 10.8, 5, "198.51.100.5", "198.51.100.6")  # the sum of twelve rails
ROCKCHIP = Board("rk3588", 0, 12, "198.51.100.9", "198.51.100.10")  # it has no power sensor
FLEET = (ORIN, PI, ROCKCHIP)


@pytest.fixture
def networks(spawn):
    """For each board, the prefix of a command that runs on it."""
    prefixes = {}
    for board in FLEET:
        holder, end = spawn("unshare", "--net", "sleep", "600"), f"to-{board.fixture}"
        wait_for(lambda pid=holder.pid: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
        prefixes[board] = prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        for place, command in (
            ([], f"link add {end} type veth peer name eth0 netns {holder.pid}"),
            ([], f"address add {board.server}/30 dev {end}"),
            ([], f"link set {end} up"),
            (prefix, f"address add {board.address}/30 dev eth0"),
            (prefix, "link set eth0 up"),
        ):
            subprocess.run([*place, "ip", *command.split()], check=True)
    yield prefixes
    for board in FLEET:
        subprocess.run(["ip", "link", "delete", f"to-{board.fixture}"], check=True)


def query(expression):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:9090/api/v1/query?query={urllib.parse.quote(expression)}") as answer:
            return json.load(answer)["data"]["result"]
    except OSError:  # it is still starting
        return []


def values(expression, *labels):
    return {
        ",".join(each["metric"][label] for label in labels or ["instance"]): float(each["value"][1])
        for each in query(expression)
    }


def until(condition):
    return wait_for(lambda: time.sleep(0.1) or condition(), seconds=180)


def test_the_shipped_queries_give_the_true_values(networks, daemon, spawn, chain):
    prometheus, agents = debian_program("prometheus"), []
    for board in FLEET:
        boards.lay_out(board.fixture, board.fixture)
        environment = {**os.environ, "PATH": f"{Path.cwd()}/{board.fixture}/bin:{os.environ['PATH']}"}
        flags = (*EXPORT, "--root", board.fixture, "--allow", board.server, "-p", "uds")
        agents.append(daemon(*flags, before=networks[board], env=environment))
        steps = f"load a,b time 1 await go time {board.inferences} await never"
        spawn(*networks[board], chain, *steps.split(), stdout=subprocess.DEVNULL)
    for board in FLEET:
        page_when(lambda page: page.value("inference_duration_seconds_count"), board.address)
    shutil.copy(EXAMPLES / "rules.yml", ".")
    Path("prometheus.yml").write_text((EXAMPLES / "prometheus.yml").read_text().replace("15s", "250ms"))
    Path("boards.yml").write_text(json.dumps([{"targets": [board.instance for board in FLEET]}]))
    spawn(prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:9090")

    count = "pyagent_inference_duration_seconds_count"
    until(lambda: len(query(f"count_over_time({count}[5m]) >= 2")) == 3)
    Path("go").touch()
    until(lambda: values(f"max_over_time({count}[5m])") == {each.instance: each.inferences + 1 for each in FLEET})
    until(lambda: len(query(f"count_over_time({count}[5m]) >= {SCRAPES}")) == 3)

    hottest = until(lambda: values("fleet:pyagent_temperature_celsius:top1 > 71", "instance", "sensor"))
    assert hottest == {f"{PI.instance},cpu_thermal": pytest.approx(71.6)}
    assert values("min_over_time(pyagent_collector_up{collector='armnn'}[5m])") == {b.instance: 1 for b in FLEET}

    # With the agents gone, the samples stand still, and so does the truth.
    for agent in agents:
        agent.terminate()
    assert [agent.wait(30) for agent in agents] == [0, 0, 0]
    until(lambda: len(query("up == 0")) == 3)
    ended_at = time.time()
    until(lambda: query(f"timestamp(model:pyagent_inference_duration_seconds:p99_5m) > {ended_at}"))

    watts = values("instance:pyagent_power_watts:mean5m")
    assert watts == {board.instance: pytest.approx(board.watts, rel=1e-3) for board in (ORIN, PI)}
    busy = values("instance_device:pyagent_accelerator_busy_ratio:mean5m", "instance", "device")
    assert busy[f"{ORIN.instance},gpu"] == pytest.approx(0.998)
    assert busy[f"{ROCKCHIP.instance},npu"] == pytest.approx(0.3)
    assert values("instance_cause:pyagent_throttled_ratio:mean5m{cause='active'}") == {PI.instance: 0}

    # Prometheus's own clock says for how long it watched. It stretches a series by up to a scrape, and a scrape may
    # take as long again, so the margin is two scrapes and a half.
    times = {each["metric"]["instance"]: each["values"] for each in query("pyagent_uptime_seconds_total[5m]")}
    rates = {b: b.inferences / (times[b.instance][-1][0] - times[b.instance][0][0]) for b in (ORIN, PI)}
    margin = 2.5 / (SCRAPES - 1)
    joules = values("instance:pyagent_joules_per_inference:mean5m")
    assert joules == {board.instance: pytest.approx(board.watts / rate, rel=margin) for board, rate in rates.items()}
    (fleet,) = query("fleet:pyagent_joules_per_inference:mean5m")
    assert float(fleet["value"][1]) == pytest.approx((ORIN.watts + PI.watts) / sum(rates.values()), rel=margin)
