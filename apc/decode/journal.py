"""What the notes of pyagent's extension say of a capture. It needs no NumPy, so a recorder can keep one as it goes."""

from typing import NamedTuple

from pyagent.apc.decode.python_stacks import PythonLog
from pyagent.wire import notes
from pyagent.wire.metrics import PmuEvent


class Gap(NamedTuple):
    counter: str
    start_ns: int
    end_ns: int | None  # None: the counter has not come back
    reason: str


class Journal:
    """For a reader that joined late, times, losses and the kernel's totals count from that moment."""

    def __init__(self) -> None:
        self.format_version: int | None = None  # None: the capture is gatord's
        self.joined_ns = 0  # how long the capture had run by then
        self.launched_ns = 0  # before this the board was idle, as far as the capture's own work goes
        self.stopped_ns: int | None = None
        self.final_data_bytes: int | None = None
        self.app_exit: notes.AppExit | None = None
        self.ended_early: str | None = None
        self.usage: notes.Usage | None = None  # the latest
        self.warnings: list[str] = []
        self.gaps: list[Gap] = []
        self.lost: dict[str, int] = {}  # as the agent counted
        self.meter_clock: list[notes.DaqClock] = []
        self.names: list[notes.FunctionNames] = []
        self.landmarks: list[notes.Function] = []
        self.python = PythonLog()
        self.pmu_events: list[PmuEvent] = []
        self.counted_shares: dict[int, float] = {}  # by the key of a counter that takes turns
        self.stream_pids: dict[int, int] = {}
        self.thread_ids: dict[tuple[int, int], int] = {}  # by process and the thread's own id
        self.networks: dict[int, dict[int, notes.NetworkNote]] = {}  # by stream and number
        self._open_gaps: dict[str, int] = {}  # places in `gaps`, by counter
        self._lost_before: dict[str, int] = {}
        self._usage_before: notes.Usage | None = None

    def add(self, note: notes.Note) -> None:
        if note["type"] == "begin":
            self.format_version = note["version"]
        elif note["type"] == "joined":
            self.joined_ns, self._lost_before = note["time_ns"], note["lost"]
        elif note["type"] == "launched":
            self.launched_ns = self._since_joining(note["time_ns"])
        elif note["type"] == "stopped" and self.stopped_ns is None:
            self.stopped_ns = self._since_joining(note["duration_ns"])
        elif note["type"] == "end":
            self.final_data_bytes = note["data_bytes"]
        elif note["type"] == "app_exit":
            self.app_exit = self.app_exit or note
        elif note["type"] == "ended_early":
            self.ended_early = self.ended_early or note["cause"]
        elif note["type"] == "python":
            self.python.add(note, self.joined_ns)
        elif note["type"] == "landmarks":
            self.landmarks = note["functions"]
        elif note["type"] == "usage":
            self._add_usage(note)
        else:
            self._add_about_data(note)

    def _add_about_data(self, note: notes.Note) -> None:
        if note["type"] == "warning":
            self.warnings.append(note["text"])
        elif note["type"] == "gap" and note["counter"] not in self._open_gaps:
            self._open_gaps[note["counter"]] = len(self.gaps)
            self.gaps.append(Gap(note["counter"], self._since_joining(note["start_ns"]), None, note["reason"]))
        elif note["type"] == "gap_end" and (place := self._open_gaps.pop(note["counter"], None)) is not None:
            self.gaps[place] = self.gaps[place]._replace(end_ns=self._since_joining(note["end_ns"]))
        elif note["type"] == "lost":
            self.lost[note["cause"]] = max(note["count"] - self._lost_before.get(note["cause"], 0), 0)
        elif note["type"] == "daq_clock":
            shifted = note.copy()
            shifted["knots"] = [(stamp - self.joined_ns, better - self.joined_ns) for stamp, better in note["knots"]]
            self.meter_clock.append(shifted)
        elif note["type"] == "names":
            self.names.append(note)
        elif note["type"] == "pmu":
            self.pmu_events = [PmuEvent(*row) for row in note["events"]]
        elif note["type"] == "turns":
            self.counted_shares |= {key: thousandths / 1000 for key, thousandths in note["shares"]}
        elif note["type"] == "stream":
            self.stream_pids[note["id"]] = note["pid"] & 0x7FFFFFFF
        elif note["type"] == "network":
            self.networks.setdefault(note["stream"], {})[note["number"]] = note
        elif note["type"] == "thread_id":
            self.thread_ids[note["pid"], note["own_tid"]] = note["tid"]

    def _add_usage(self, note: notes.Usage) -> None:
        if not self.joined_ns:
            self.usage = note
        elif (before := self._usage_before) is None:
            self._usage_before = note
        else:
            self.usage = {"type": "usage", "time_ns": self._since_joining(note["time_ns"])}
            if "cpu_ns" in note and "cpu_ns" in before:
                self.usage["cpu_ns"] = max(note["cpu_ns"] - before["cpu_ns"], 0)
            if note.get("peak_rss_bytes", 0) > before.get("peak_rss_bytes", 0):  # otherwise it was before the join
                self.usage["peak_rss_bytes"] = note["peak_rss_bytes"]

    def _since_joining(self, time_ns: int) -> int:
        return max(time_ns - self.joined_ns, 0)

    def forget(self, before_ns: int, pids: set[int]) -> None:
        """Drops what a live reader no longer shows: older gaps, and what it knew of these ended processes."""
        self.gaps = [gap for gap in self.gaps if gap.end_ns is None or gap.end_ns >= before_ns]
        self._open_gaps = {gap.counter: place for place, gap in enumerate(self.gaps) if gap.end_ns is None}
        self.meter_clock.clear()
        self.python.forget(before_ns)
        if pids:
            self.stream_pids = {stream: pid for stream, pid in self.stream_pids.items() if pid not in pids}
            self.networks = {stream: each for stream, each in self.networks.items() if stream in self.stream_pids}
            self.thread_ids = {thread: tid for thread, tid in self.thread_ids.items() if thread[0] not in pids}
