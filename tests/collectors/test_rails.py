"""Which rails make up a board's total."""

import xml.etree.ElementTree as ET

import boards
import pytest
from boards import ON_BOARD
from support import capture, pyagent, write_tree

AGX_ORIN = ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0", "VDDQ_VDD2_1V8AO"]
AGX_XAVIER = ["GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"]
THOR = ["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"]


def ina3221_rails(labels):
    """Each has 5 W."""
    for index, label in enumerate(labels):
        chip, number = f"board/sys/class/hwmon/hwmon{index // 3}", index % 3 + 1
        files = {f"in{number}_label": label, f"in{number}_input": "5000", f"curr{number}_input": "1000"}
        write_tree(chip, {"name": "ina3221", **files})


def attribute(name):
    """By counter, of those that have it."""
    events = ET.fromstring(pyagent("--root", "board", "--print", "events.xml").stdout).iter("event")
    return {event.get("counter"): event.get(name) for event in events if event.get(name)}


@pytest.mark.parametrize(
    ("labels", "total_w"),
    [
        (AGX_ORIN, 15),  # the memory's rail is supplied by VIN_SYS_5V0
        ([*AGX_ORIN[:3], "NC"], 15),
        (AGX_XAVIER, 30),
        (AGX_ORIN[1:], None),
        (AGX_XAVIER[:3], None),
        ([*AGX_ORIN, "CVB_ATX_12V"], None),
        (THOR, None),  # on a carrier board without the input's monitor
        (["VIN", "CPU"], None),
    ],
)
def test_a_total_needs_all_rails_of_a_known_board(labels, total_w):
    ina3221_rails(labels)
    total = capture(*ON_BOARD, "--app", "true")["power_total"]
    assert (total and total["mean_w"]) == (total_w and pytest.approx(total_w))


def test_separate_rails_say_how_many_they_are():
    ina3221_rails(AGX_ORIN)
    assert attribute("pyagent_rail_count") == {f"power_{label}": "3" for label in AGX_ORIN[:3]}


def test_vin_is_the_input_only_on_thor():
    write_tree("board/sys/class/hwmon/hwmon5", {"name": "ina238", "label": "VIN", "power1_input": "1000000"})
    assert attribute("pyagent_rail") == {}
    ina3221_rails(THOR)
    assert attribute("pyagent_rail") == {"power_VIN": "input"}
    assert attribute("pyagent_window_s")["power_VIN"] == "0.05"


def test_the_window_of_jetpack_4s_monitor_comes_from_the_device_tree():
    boards.lay_out("jetson-nano")
    assert attribute("pyagent_window_s")["power_POM_5V_IN"] == "0.05376"
    folder = attribute("pyagent_source")["power_POM_5V_IN"].rpartition("/")[0]
    write_tree(f"{folder}/..", {"of_node/ti,continuous-config": "\0\0\x77\x27"})  # 64 x 3 x 2 x 1.1 ms
    assert attribute("pyagent_window_s")["power_POM_5V_IN"] == "0.4224"
