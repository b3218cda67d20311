"""The poller, on simulated time."""

import asyncio
import math
import threading
import time

import pytest
from simulated_clock import SimulatedClock

from pyagent.collectors.base import Chosen, Pace
from pyagent.collectors.polling.clock import Clock
from pyagent.collectors.polling.poller import Poller
from pyagent.wire.catalogue import Counter
from pyagent.wire.xml.configuration import Choice


class Source:
    """`delays_s` are the times that its reads take. The last holds for all further reads."""

    def __init__(self, name, hz=100, delays_s=(0,), value=1, period_s=0):
        self.name, self.delays_s, self.value = name, delays_s, value
        self.pace = Pace(period_s, hz)
        self.threads, self.times_ms = [], []

    def read(self):
        delay_s = self.delays_s[min(len(self.threads), len(self.delays_s) - 1)]
        self.threads.append(threading.current_thread())
        self.times_ms.append(self.clock.now_ns() / 1e6)
        self.clock.sleep(delay_s)

    def interpret(self, raw, time_ns, is_last):
        return {self.name: self.value}

    def close(self):
        pass

    def left_out(self):
        """The readings that are absent between those that it gave."""
        spacings = (later - earlier for earlier, later in zip(self.times_ms, self.times_ms[1:], strict=False))
        return sum(max(round(each * self.pace.default_hz / 1000) - 1, 0) for each in spacings)


class Output:
    def __init__(self):
        self.missed, self.gaps = 0, []

    def send_or_drop(self, frame):
        pass

    def note(self, note):
        self.gaps.append((note["counter"], note.get("reason")))

    def count_lost(self, cause, count):
        assert cause == "missed_ticks"
        self.missed += count


def poll(*sources, seconds=1, stall_s=0):
    async def run():
        clock, output = SimulatedClock(), Output()
        poller = Poller(output, None, clock)
        for key, source in enumerate(sources, 4):
            source.clock = clock
            poller.add(source, [Chosen(key, Counter(source.name, "", ""), Choice(source.name))], source.pace)
        await poller.start(clock.now_ns())
        await clock.run(seconds / 2)
        clock.jump(stall_s)
        await clock.run(seconds / 2)
        await poller.stop()
        return output

    return asyncio.run(run())


def test_sources_share_a_thread_and_each_has_its_rate():
    fast, slow, once = Source("fast"), Source("slow", hz=10), Source("once", period_s=math.inf)
    assert poll(fast, slow, once).missed == 0
    assert [len(each.threads) for each in (fast, slow, once)] == [102, 12, 1]  # with the first and the last reading
    assert len({*fast.threads, *slow.threads, *once.threads}) == 1


@pytest.mark.parametrize("delay_s", [0.004, 0.012, 0.035, 0.08])
@pytest.mark.parametrize("order", [1, -1])
def test_a_slow_read_that_keeps_its_own_rate_costs_no_reading(delay_s, order):
    slow, fast = Source("slow", hz=10, delays_s=[delay_s]), Source("fast")
    assert poll(*[slow, fast][::order], seconds=2).missed == 0
    assert len(fast.threads) >= 200 and len(slow.threads) >= 20
    assert slow.threads[-1] is not fast.threads[-1]


@pytest.mark.parametrize("delay_s", [0.031, 0.071])
def test_a_read_that_turns_slow_costs_just_the_readings_that_are_absent(delay_s):
    slow, fast = Source("slow", hz=10, delays_s=[0, 0, delay_s]), Source("fast")
    assert poll(fast, slow, seconds=2).missed == fast.left_out() > 0
    assert fast.left_out() <= 6 and slow.left_out() == 0


def test_a_source_that_cannot_keep_its_rate_misses_readings():
    slow, fast = Source("slow", delays_s=[0.02]), Source("fast")
    assert poll(slow, fast).missed == pytest.approx(50, abs=3)
    assert len(fast.threads) >= 100


def test_a_stall_costs_each_source_the_readings_that_were_due():
    sources = Source("fast"), Source("slow", hz=10), Source("rare", hz=0.1)
    assert poll(*sources, stall_s=1).missed == 99 + 9 == sum(each.left_out() for each in sources)


def test_a_read_that_blocks_for_ever_costs_only_its_own_counter():
    before, after = Source("before"), Source("after")
    output = poll(before, Source("stuck", delays_s=[3600]), after)
    assert len(before.threads) >= 100 and len(after.threads) >= 100
    assert output.gaps == [("stuck", "the read does not return")]


@pytest.mark.parametrize("value", [float("nan"), 1 << 70, "text"])
def test_a_parser_that_gives_no_number_is_a_gap(value):
    ((counter, reason),) = poll(Source("good"), Source("bad", value=value), seconds=0.1).gaps
    assert counter == "bad" and "no usable number" in reason


def test_a_stall_of_the_agent_does_not_use_up_the_wait_for_readings():
    async def has_the_reading():
        loop = asyncio.get_running_loop()
        reading = loop.create_future()

        def stall():
            time.sleep(0.3)
            loop.call_later(0.02, reading.set_result, None)

        loop.call_soon(stall)
        await Clock().wait_for_all([reading], 0.2)
        return reading.done()

    assert asyncio.run(has_the_reading())
