"""The catalogue as Streamline's templates and saved configurations need it, and against gatord's own."""

import collections
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from boards import lay_out
from mock_cores import as_cores
from support import (
    ACK,
    APC_DATA,
    DECLARATION,
    DELIVER,
    ERROR,
    PlainClient,
    capture,
    failure,
    pyagent,
    with_mounts,
    write_tree,
)

from pyagent.collectors.core_types import CORE_TYPES
from pyagent.wire.data.frames import TIME_KEY, Frame
from pyagent.wire.data.packed import pack
from pyagent.wire.data.words import unpack_words

COMMON_CORES = {
    "A7": 0x41C07,
    "A9": 0x41C09,
    "A35": 0x41D04,
    "A53": 0x41D03,
    "A55": 0x41D05,
    "A57": 0x41D07,
    "A72": 0x41D08,
    "A73": 0x41D09,
    "A76": 0x41D0B,
    "A78AE": 0x41D42,
    "A520": 0x41D80,
    "A720": 0x41D81,
    "V3AE": 0x41D83,
    "Kryo": 0x51804,
    "C1-Pro": 0x41D8B,
    "Denver": 0x4E000,
}
MIXED_IN_GATORD_TOO = ("Clock", "Power", "ArmNN_Runtime")
TEMPLATE = '<template name="Mine"><Chart Title=" CPU " /></template>'


def entries(document):
    """By counter, or else by slot set and code."""
    found = {}
    for category in ElementTree.fromstring(document).iter("category"):
        for event in category.iter("event"):
            key = event.get("counter", "").lower() or (
                category.get("counter_set", "").lower(),
                int(event.get("event", "0"), 0),
            )
            found[key] = event.get("title"), event.get("name"), event.get("units", ""), event.get("class", "delta")
    return found


@pytest.mark.parametrize("core", [None, *COMMON_CORES])
def test_what_gatord_lists_has_its_names(root, gatord, core):
    before = as_cores(cpuid := COMMON_CORES[core], pmu=CORE_TYPES[cpuid].cluster.lower()) if core else []
    theirs = entries(subprocess.run([*before, *gatord, "--print", "events.xml"], capture_output=True).stdout)
    ours = entries(pyagent("--print", "events.xml", before=before).stdout)
    (slot_set,) = {key[0] for key in ours if isinstance(key, tuple)}
    their_events = {key for key in theirs if key[0] == slot_set}
    assert len(their_events) >= 8 and their_events <= ours.keys()
    both = ours.keys() & theirs.keys()
    assert len(both - their_events) > 30
    assert slot_set.replace("_cnt", "_freq") in both
    assert {key: (ours[key], theirs[key]) for key in both if ours[key] != theirs[key]} == {}


@pytest.mark.parametrize("board", ["jetson-orin", "rpi5", "rk3588", "x86"])
def test_each_event_is_described_and_a_title_has_one_unit(root, board):
    lay_out(board)
    document = pyagent("--print", "events.xml", "--root", "board", before=as_cores(0x41D05, 0x41D0B)).stdout
    events, units = list(ElementTree.fromstring(document).iter("event")), collections.defaultdict(set)
    assert [event.attrib for event in events if not event.get("description")] == []
    for event in events:
        if not event.get("event") and event.get("title") not in MIXED_IN_GATORD_TOO:
            units[event.get("title")].add(event.get("units"))
    assert {title: each for title, each in units.items() if len(each) > 1} == {}


def test_an_event_outside_sysfs_goes_by_name(root, loops, fault_pmu):
    before = [*as_cores(0x41D03, events={"cpu_cycles": 0x11}), *fault_pmu]
    listed = json.loads(pyagent("--print", "counters", "--json", before=before).stdout)
    events = next(each["events"] for each in listed if "events" in each)
    assert (len(set(events.values())), events["stall_backend_ld"], events["instructions"]) == (59, 0xE7, 8)
    (counter,) = capture("-C", "ARMv8_Cortex_A53_cnt2:Stall_Backend_LD", "--app", "true", before=before)["counters"]
    assert counter["unit"] == "cycles" and 'event="0xe7"' in Path("x.apc/events.xml").read_text()


def test_a_plain_capture_leaves_the_table_unread(root, fault_pmu):
    capture("--app", "true", before=[*as_cores(0x41D0B), *fault_pmu])
    assert len([key for key in entries(Path("x.apc/events.xml").read_text()) if isinstance(key, tuple)]) == 1


def test_unknown_cores_stay_apart(root):
    counters = pyagent("--print", "counters.xml", before=as_cores(0x41FFE, 0x41FFD)).stdout
    assert [each.get("name") for each in ElementTree.fromstring(counters).iter("cluster")] == ["Other", "Other_41ffd"]


def configuration(inside):
    return f'{DECLARATION}<configurations revision="3"><configuration counter="cpu_busy"/>{inside}</configurations>'


def test_templates_are_kept(daemon):
    def template_in(document):
        return ElementTree.fromstring(document).find(".//template[@name='Mine']/Chart").attrib

    daemon("--no-discovery", "-c", "kept.xml")
    client = PlainClient()
    assert client.ask(DELIVER, configuration(TEMPLATE)) == (ACK, b"")
    for document in (client.request("configuration"), client.request("captured"), Path("kept.xml").read_text()):
        assert template_in(document) == {"Title": " CPU "}
    client.close()


def test_spe_is_refused_by_name(daemon):
    Path("spe.xml").write_text(spe := configuration('<spe id="arm_neoverse_n1_spe_pmu"/>'))
    assert "cannot capture SPE; take arm_neoverse_n1_spe_pmu out" in failure("-o", "x.apc", "-c", "spe.xml")
    daemon("--no-discovery")
    code, text = (client := PlainClient()).ask(DELIVER, spe)
    client.close()
    assert code == ERROR and b"arm_neoverse_n1_spe_pmu" in text


def test_a_gatord_client_gets_times_in_order(daemon):
    """An idle GPU's zeros are known only seconds after their time."""
    lay_out("qcs605")
    daemon("--no-discovery", "--root", "board", "-r", "none")
    (client := PlainClient()).start(duration=4)
    frames = [body for code, body in client.rest() if code == APC_DATA and body[:1] == pack(Frame.BLOCK_COUNTER)]
    words = unpack_words(b"".join(frame[2:] for frame in frames))
    times_ns = words[1::2][words[::2] == TIME_KEY].tolist()
    assert len(times_ns) > 30 and times_ns == sorted(times_ns)


def test_the_tracepoint_of_a_new_clock_gives_hertz(root):
    """No clock changes here, so another tracepoint's hits are given the fields of that one."""
    hit = "mount -t tracefs none real; cp real/events/syscalls/sys_enter_fchmod/format f"
    renamed = "sed 's/ fd;/ cpu_id;/; s/ mode;/ state;/' f >fake/events/power/cpu_frequency/format"
    write_tree(".", {"fake/events/power/cpu_frequency/format": "", "fake/events/header_page": "", "real/empty": ""})
    before = with_mounts(f"{hit}; {renamed}; mount --bind fake /sys/kernel/tracing")
    command = sys.executable, "-c", "import os; os.dup2(os.open('f', 0), 1); os.fchmod(1, 500)"
    (counter,) = capture("-C", "ftrace_power_cpu_frequency", "--app", *command, before=before)["counters"]
    assert (counter["unit"], counter["cores"]["1"]["max"]) == ("Hz", 500_000)
