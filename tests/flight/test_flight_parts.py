"""The flight recorder's conditions, memory and ration, without a capture."""

import random

import pytest
from support import failure

from pyagent.agent.flight.conditions import parse_condition
from pyagent.agent.flight.memory import Memory, Segment
from pyagent.agent.flight.triggers import Ration, Trigger
from pyagent.wire.stream import Message, Response

MINUTE_NS = 60 * 10**9


@pytest.mark.parametrize(
    ("text", "name", "sign", "limit", "unit"),
    [
        ("request > 20ms", "request", ">", 0.02, "s"),
        (" request>=20 MS ", "request", ">=", 0.02, "s"),
        ("'two words' > 1.5s", "two words", ">", 1.5, "s"),
        ("std::vector<int>::at > 5µs", "std::vector<int>::at", ">", 5e-6, "s"),
        ("operator> > 2e-3", "operator>", ">", 0.002, ""),
        ("gpu_clock < 600MHz", "gpu_clock", "<", 6e8, "Hz"),
        ("temp_cpu > 80 °C", "temp_cpu", ">", 80, "°C"),
        ("temp_air < -5C", "temp_air", "<", -5, "C"),
        ("npu_busy<10%", "npu_busy", "<", 10, "%"),
        ("Linux_net_rx > 2MiB/s", "Linux_net_rx", ">", 2 << 20, "B"),
        ("volts_in < 4750mV", "volts_in", "<", 4.75, "V"),
    ],
)
def test_conditions_as_people_type_them(text, name, sign, limit, unit):
    assert parse_condition(text)[1:] == (name, sign, pytest.approx(limit), unit)


@pytest.mark.parametrize("text", ["request", "> 5ms", "request >", "request > 1,5ms", "a = 5", "a > b", "a\n > 5"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="request > 20ms"):
        parse_condition(text)


def test_any_text_is_read_or_refused():
    chance, read = random.Random(17), 0
    for _ in range(5000):
        text = "".join(chance.choices(["a", " ", ">", "<", "=", "1", ".", "e", "-", "ms", "%", "'"], k=5))
        try:
            condition = parse_condition(text)
        except ValueError:
            continue
        read += 1
        assert condition.name and condition.name in text
        assert condition.is_met(condition.excess(condition.limit + 1)) == (">" in condition.sign)
        assert condition.is_met(condition.excess(condition.limit)) == ("=" in condition.sign)
    assert read > 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--last", "5"], "--last needs -o"),
        (["-o", "x.apc", "--last", "0"], "from 1 to 86400"),
        (["-o", "x.apc", "--save-when", "a > 1"], "--save-when needs --last"),
        (["-o", "x.apc", "--last", "5", "--save-when", "request"], "Put it in quotes"),
        (["-o", "x.apc", "--last", "5", "--save-when", "CPU_busy > 5ms"], "cpu_busy is in %"),
        (["-o", "x.apc", "--last", "5", "-C", "Linux_net_rx", "--save-when", "cpu_busy > 5"], "name it with -C"),
        (["-o", "missing/x.apc", "--last", "5"], "cannot write missing/x.apc"),
    ],
)
def test_mistakes_are_found_at_the_start(arguments, message):
    assert message in failure(*arguments)


def memory_of(*starts_ns):
    """Each segment has a recap and ten bytes of data, which tell its start."""
    memory = Memory(Segment(starts_ns[0], None))
    for start_ns in starts_ns:
        if start_ns != starts_ns[0]:
            memory.begin(Segment(start_ns, None))
        memory.newest.send(b"recap %d" % start_ns)
        memory.add([Message(Response.DATA, b"data %5d" % start_ns)])
    return memory


def bodies(stretch):
    return [b" ".join(message.body.split()).decode() for message in stretch.messages()]


def test_a_stretch_has_one_recap_and_reaches_back_far_enough():
    memory = memory_of(0, 10, 20, 30)
    assert bodies(memory.since(19)) == ["recap 10", "data 10", "data 20", "data 30"]
    assert bodies(stretch := memory.since(30)) == ["recap 30", "data 30"]
    memory.add([Message(Response.DATA, b"later")])
    assert bodies(stretch) == ["recap 30", "data 30"]
    memory.forget(before_ns=25)
    assert bodies(memory.since(0))[0] == "recap 20"


def test_memory_sheds_its_oldest_to_stay_within_its_size():
    memory = memory_of(0, 10, 20, 30)
    assert not memory.shrink(40)
    assert memory.shrink(25) and memory.start_ns == 20
    assert memory.shrink(0) and memory.start_ns == 30


def granted(ration, *triggers):
    count = 0
    for trigger in triggers:
        if ration.grants(trigger):
            ration.note_saved(trigger)
            count += 1
    return count


def test_a_day_long_storm_gets_ten_saves_and_one_in_ten_minutes():
    storm = [Trigger(second * 10**9, "", "a > 1", 1) for second in range(86_400 + 30)]
    assert granted(Ration(), *storm) == 10 + 144


def test_in_a_storm_a_signal_and_a_far_worse_spike_are_still_saved():
    ration = Ration()
    assert granted(ration, *[Trigger(MINUTE_NS, "", "a > 1", 1)] * 50) == 10
    assert granted(ration, Trigger(MINUTE_NS, "signal")) == 1
    assert granted(ration, *(Trigger(MINUTE_NS, "", "a > 1", excess) for excess in (1.9, 2.1, 4, 4.3))) == 2
    assert granted(ration, *[Trigger(MINUTE_NS, "", "b > 1", 0.1)] * 5) == 1
