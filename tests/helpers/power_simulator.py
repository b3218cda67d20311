"""A made-up board whose true power is known: programs that draw it, and sensors that read it imperfectly.

The truth is a sum over a fine grid of time, and uses none of pyagent's code.
"""

import contextlib
import shutil
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from pyagent.apc.folder import CAPTURED, EVENTS
from pyagent.apc.folder.writer import CaptureWriter
from pyagent.wire.catalogue import DAQ_KIND, KIND_ATTRIBUTE, WINDOW_ATTRIBUTE, Counter, build_events
from pyagent.wire.data.frames import TIME_KEY, Frame, build_frame, counters_frame
from pyagent.wire.data.packed import pack_all
from pyagent.wire.data.words import pack_words
from pyagent.wire.programs.annotate import GREETING, HEADER, Annotation
from pyagent.wire.stream import Message, Response
from pyagent.wire.xml import documents
from pyagent.wire.xml.configuration import Choice
from pyagent.wire.xml.session import Session

TICK_NS = 10_000
MS = 100  # ticks
LAUNCH = 330 * MS
MAIN_THREAD, OTHER_THREAD = 100, 101
_KEY = 4


class Board:
    """Times are in ticks."""

    def __init__(self, seconds, idle_w):
        self.idle_w = idle_w
        self.watts = np.full(round(seconds * 1000 * MS), float(idle_w))
        self.last = len(self.watts) - 250 * MS  # when the program must end
        self.calls = defaultdict(list)  # by name: start, end, thread

    def draw(self, start, length, watts, name=None, thread=MAIN_THREAD):
        """Adds to the power, as a call of the region `name` if there is one. Returns the end."""
        end = start + max(round(length), 1)
        self.watts[start:end] += watts
        if name:
            self.calls[name].append((start, end, thread))
        return end

    def true_joules(self, name):
        """Of each call. Those that overlap share what is drawn meanwhile."""
        open_calls = np.zeros(len(self.watts))
        for start, end, _ in self.calls[name]:
            open_calls[start:end] += 1
        each = self.watts / np.maximum(open_calls, 1) * TICK_NS / 1e9
        return np.array([each[start:end].sum() for start, end, _ in self.calls[name]])

    def seconds(self, name):
        return np.array([end - start for start, end, _ in self.calls[name]]) * TICK_NS / 1e9


class Step(NamedTuple):
    name: str | None
    length: float
    watts: float
    is_on_cpu: bool
    later_share: float  # of its power, that its second half draws


def random_board(chance, usual_ms, seconds):
    """A loop of CPU work, waits for an accelerator and pauses, marked or not, perhaps with others on the board."""
    board = Board(seconds, chance.uniform(1, 4))
    steps = [_random_step(chance, f"step{index}", usual_ms) for index in range(chance.integers(1, 5))]
    jitter = chance.choice([0, 0.02, 0.1, 0.3])
    preemptions_per_ms = chance.choice([0, 0, 0.2 / usual_ms])
    has_frames = chance.random() < 0.4
    now = board.draw(LAUNCH, chance.uniform(20, 200) * MS, 1.5)  # the interpreter starts
    while now + 4 * sum(step.length for step in steps) < board.last:
        frame_start = now
        for step in steps:
            now = _run(chance, board, step, now, jitter, preemptions_per_ms) + 1
        if has_frames:
            board.calls["frame"].append((frame_start - 1, now, MAIN_THREAD))
        now += 2 + (round(chance.exponential(20 * usual_ms * MS)) if chance.random() < 0.02 else 0)
    if chance.random() < 0.3:
        _bursts(chance, board, usual_ms, chance.choice(["worker", steps[0].name]))
    if chance.random() < 0.3:
        _bursts(chance, board, 10 * usual_ms, None)
    board.watts[LAUNCH:] *= np.linspace(1, chance.uniform(1, 1.05), len(board.watts) - LAUNCH)  # it warms up
    return board


def _random_step(chance, name, usual_ms):
    kind = chance.choice(["cpu", "accelerator", "pause"], p=[0.45, 0.3, 0.25])
    watts = {"cpu": chance.uniform(0.5, 3), "accelerator": chance.uniform(1, 7), "pause": 0}[kind]
    is_marked = chance.random() < (0.2 if kind == "pause" else 0.8)
    later_share = chance.uniform(0.3, 1.5) if chance.random() < 0.3 else 1
    length = usual_ms * MS * 10 ** chance.uniform(-0.9, 0.7)
    return Step(name if is_marked else None, length, watts, kind == "cpu", later_share)


def _run(chance, board, step, start, jitter, preemptions_per_ms):
    length = step.length * np.exp(jitter * np.clip(chance.normal(), -2, 2))
    watts = step.watts * (1 + jitter / 4 * chance.normal())
    now = board.draw(start, length / 2, watts)
    if step.is_on_cpu and chance.random() < preemptions_per_ms * length / MS:
        now = board.draw(now, chance.uniform(0.1, 0.3) * MS / preemptions_per_ms, 2)
    end = min(board.draw(now, length / 2, watts * step.later_share), len(board.watts))
    if step.name and start < board.last:
        board.calls[step.name].append((start, end, MAIN_THREAD))
    return end


def _bursts(chance, board, usual_ms, name):
    length, watts = usual_ms * MS * 10 ** chance.uniform(-0.5, 0.7), chance.uniform(0.5, 3)
    now = LAUNCH + round(chance.exponential(length))
    while now + 1.2 * length < board.last:
        now = board.draw(now, length * chance.uniform(0.8, 1.2), watts, name, OTHER_THREAD)
        now += 1 + round(chance.exponential(2 * length))


class Sensor(NamedTuple):
    """Times are in milliseconds."""

    kind: str  # "gauge", "counter" or "meter"
    polled: float
    averages: float = 0  # and is updated that often, at a phase of its own
    is_declared: bool = True  # whether its driver says so
    smooths: float = 0  # the time constant of the board's capacitors, which no driver knows
    misaligned: float = 0  # at most, as the meter's clock notes state
    usual_call: float = 30  # around which the simulated calls lie
    seconds: float = 8

    @property
    def window(self):
        return max(self.polled, self.averages) + 2 * self.misaligned


SENSORS = {
    "instant": Sensor("gauge", 10, is_declared=False),
    "short window": Sensor("gauge", 10, 2),
    "window near the polling period": Sensor("gauge", 10, 7),
    "long window": Sensor("gauge", 54, 54, usual_call=150, seconds=20),
    "long window, short calls": Sensor("gauge", 54, 54, usual_call=8, seconds=10),
    "undeclared long window": Sensor("gauge", 10, 35, is_declared=False, usual_call=100, seconds=15),
    "lagging": Sensor("gauge", 10, 7, smooths=3),
    "counter": Sensor("counter", 10, 1),
    "meter": Sensor("meter", 0.1, misaligned=0.3, usual_call=3, seconds=2),
    "meter behind caiman": Sensor("meter", 0.1, smooths=0.1, misaligned=8, usual_call=10, seconds=3),
}


def read(chance, board, sensor, outages=()):
    """When the sensor was read, in ns, and what it gave, in W. It is not read during outages, which are in ticks."""
    watts = board.watts
    if sensor.smooths:
        decay = np.exp(-np.arange(round(8 * sensor.smooths * MS)) / (sensor.smooths * MS))
        size = 1 << (len(watts) + len(decay)).bit_length()
        spectrum = np.fft.rfft(watts - board.idle_w, size) * np.fft.rfft(decay / decay.sum(), size)
        watts = board.idle_w + np.fft.irfft(spectrum)[: len(watts)]
    ticks = np.arange(chance.uniform(1, 10) * MS, len(watts) - 10 * MS, sensor.polled * MS)
    if sensor.kind != "meter":
        ticks += chance.exponential(0.05 * MS, len(ticks))
    for start, end in outages:
        ticks = ticks[(ticks < start) | (ticks > end)]
    noise_w, step_w = chance.choice([0.005, 0.03, 0.1]), chance.choice([0.001, 0.025])
    if sensor.kind == "counter":
        values = _counted(chance, watts, ticks, sensor.averages * MS)
    elif sensor.averages:
        values = _averaged(chance, watts, ticks, sensor.averages * MS, noise_w)
    else:
        values = watts[ticks.astype(int)] + chance.normal(0, noise_w, len(ticks))
    stamps = ticks + chance.uniform(-1, 1) * sensor.misaligned * MS
    return (stamps[stamps > 0] * TICK_NS).astype(np.int64), (np.round(values / step_w) * step_w)[stamps > 0]


def _updates(chance, watts, ticks, period):
    """The sensor's own times, the energy drawn until each, and which is the latest at each read."""
    period *= chance.uniform(0.97, 1.03)
    times = np.arange(-chance.uniform(1, 2) * period, len(watts), period)
    drawn = np.interp(times, np.arange(len(watts) + 1), np.append(0, watts.cumsum())) + watts[0] * np.minimum(times, 0)
    return times, drawn, np.searchsorted(times, ticks, "right") - 1


def _averaged(chance, watts, ticks, period, noise_w):
    times, drawn, latest = _updates(chance, watts, ticks, period)
    return (np.diff(drawn) / np.diff(times) + chance.normal(0, noise_w, len(times) - 1))[latest - 1]


def _counted(chance, watts, ticks, period):
    _, drawn, latest = _updates(chance, watts, ticks, period)
    return np.diff(drawn[latest], prepend=0) / np.diff(ticks, prepend=0)


def random_outages(chance, board):
    starts = np.sort(chance.uniform(LAUNCH, board.last, chance.choice([0, 0, 0, 1, 2])))
    return [(start, start + chance.uniform(0.01, 0.06) * len(board.watts)) for start in starts]


def counter_of(sensor):
    if sensor.kind == "meter":
        attributes = {KIND_ATTRIBUTE: DAQ_KIND, WINDOW_ATTRIBUTE: f"{sensor.polled / 1000:g}"}
        return Counter("power", "Power", "", "W", multiplier=1e-3, attributes=attributes)
    window_ms = 2 if sensor.kind == "counter" else sensor.averages * sensor.is_declared
    attributes = {KIND_ATTRIBUTE: sensor.kind, WINDOW_ATTRIBUTE: f"{window_ms / 1000:g}"}
    return Counter("power", "Power", "", "W", multiplier=1e-6, attributes=attributes)


def write(path, chance, board, sensor, outages=(), more_frames=(), more_notes=()):
    """A capture with the rail "power". In an outage the agent stalls, or the meter's link is down."""
    time_ns, watts = read(chance, board, sensor, outages)
    counter = counter_of(sensor)
    notes = [{"type": "launched", "time_ns": LAUNCH * TICK_NS}, *more_notes]
    if sensor.kind == "meter":
        clock = {"uncertainty_ns": round(sensor.misaligned * 1e6), "wobble_ns": 20_000, "is_timestamped": True}
        notes.append({"type": "daq_clock", "knots": [(0, 0)], **clock})
        for start, end in outages:
            notes.append({"type": "gap", "counter": "power", "start_ns": int(start * TICK_NS), "reason": "no link"})
            notes.append({"type": "gap_end", "counter": "power", "end_ns": int(end * TICK_NS)})
    notes.append({"type": "stopped", "duration_ns": len(board.watts) * TICK_NS})
    rows = np.zeros((len(time_ns), 4), np.int64)
    rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3] = TIME_KEY, time_ns, _KEY, np.round(watts / counter.multiplier)
    frames = [counters_frame(pack_words(rows[at : at + 5000].tobytes())) for at in range(0, len(rows), 5000)]
    captured = documents.build_captured({_KEY: Choice("power")}, Session(), [documents.Cluster("", 0, (0,))], "", "")
    shutil.rmtree(path, ignore_errors=True)
    writer = CaptureWriter(path, {CAPTURED: captured, EVENTS: build_events([counter])})
    with contextlib.closing(writer), writer.capturing():
        writer.write([Message(Response.DATA, frame) for frame in (*frames, *_annotation_frames(board), *more_frames)])
        for note in notes:
            writer.note(note)


def _annotation_frames(board):
    streams = defaultdict(list)
    for name, calls in board.calls.items():
        for start, end, thread in calls:
            body = pack_all([1, 1, 1, start * TICK_NS, (end - start) * TICK_NS]) + b"rgba\x7f\0" + name.encode()
            streams[thread].append(HEADER.pack(Annotation.JOB, len(body)) + body)
    for thread, messages in streams.items():
        data = GREETING.pack(b"ANNOTATE 5\n", thread, MAIN_THREAD, 0) + b"".join(messages)
        yield build_frame(Frame.EXTERNAL, {"stream": thread, "data": data})


def judge(board, sensor, regions):
    """Sets a report's regions beside the truth."""
    for region in regions:
        true_j = board.true_joules(region["name"]).mean()
        joules, uncertainty_j = region["energy_j"]["power"], region["energy_uncertainty_j"]["power"]
        seconds = board.seconds(region["name"])
        long_calls = int((seconds >= 3 * sensor.window / 1000).sum())
        if joules is None:
            yield Verdict(long_calls, False)
        else:
            is_possible = 0 <= joules <= board.watts.max() * seconds.mean() + uncertainty_j
            yield Verdict(long_calls, True, abs(joules - true_j) / true_j, uncertainty_j / true_j, is_possible)


class Verdict(NamedTuple):
    long_calls: int  # that last three windows of the sensor
    has_figure: bool
    error: float = 0  # as shares of the truth
    uncertainty: float = 0
    is_possible: bool = True
