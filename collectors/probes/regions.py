"""Calls of `--region` functions, as annotation streams."""

import collections

from pyagent.collectors.base import Recipient, Run
from pyagent.collectors.probes.calls import Call
from pyagent.collectors.programs.stream import Stream
from pyagent.wire.programs.native_regions import RegionEncoder

_BRIEF_NS = 100_000
_FEW_CALLS = 100


class Regions:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._streams: dict[int, tuple[Stream, RegionEncoder]] = {}
        self._waiting: dict[tuple[int, str], list[tuple[int, int, int]]] = collections.defaultdict(list)
        self._counts, self._totals_ns = collections.Counter[str](), collections.Counter[str]()

    def add(self, call: Call, end_ns: int) -> None:
        start_ns, pid, tid = call.hit[:3]
        self._waiting[pid, call.function.subject.name].append((tid, start_ns, end_ns - start_ns))

    def add_unfinished(self, call: Call) -> None:
        start_ns, pid, tid = call.hit[:3]
        stream, encoder = self._stream_of(pid)
        stream.send(encoder.unfinished(call.function.subject.name, tid, start_ns))

    def _stream_of(self, pid: int) -> tuple[Stream, RegionEncoder]:
        if pid not in self._streams:
            self._streams[pid] = stream, encoder = (
                Stream(self._run.output, next(self._run.stream_ids), pid),
                RegionEncoder(pid),
            )
            stream.introduce(self._run.output, [encoder.preamble])
        return self._streams[pid]

    def flush(self) -> None:
        while self._waiting:
            (pid, name), calls = self._waiting.popitem()
            tids, starts_ns, lengths_ns = zip(*calls, strict=True)
            self._counts[name] += len(calls)
            self._totals_ns[name] += sum(lengths_ns)
            stream, encoder = self._stream_of(pid)
            if not stream.offer(encoder.calls(name, tids, starts_ns, lengths_ns)):
                encoder.forget_tracks()
                self._run.output.count_lost("annotations", len(calls))

    def recap(self, recipient: Recipient) -> None:
        for stream, encoder in self._streams.values():
            stream.introduce(recipient, [encoder.preamble])
            encoder.forget_tracks()

    def end_process(self, pid: int) -> None:
        self.flush()
        if pid in self._streams:
            self._streams.pop(pid)[0].close()

    def finish(self) -> None:
        self.flush()
        for pid in list(self._streams):
            self.end_process(pid)
        for name, count in self._counts.items():
            if count >= _FEW_CALLS and self._totals_ns[name] < count * _BRIEF_NS:
                self._run.output.warn(
                    f"the calls of {name} are so brief that the probes, at a few microseconds for each, slowed them;"
                    " time a function that calls it"
                )
