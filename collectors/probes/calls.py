"""Pairs hits into calls.

A call begins and ends with the same stack pointer, so that is its key. It tells the calls of a recursion apart, lets
a function that was jumped to end the call, and shows which calls an exception or a longjmp has cut short.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from pyagent.collectors.probes.runtimes import WITHOUT_ENDS
from pyagent.collectors.probes.sites import NEVER, PROCESS_ENDED, RECORDS_LOST, Function, Hit, Site

PAGE_MASK = 0xFFF  # of the part of an address that does not depend on where its file is loaded
_MOST_OPEN_CALLS = 1 << 17  # of a thread
_STACK_BYTES = 64 << 20  # frames that are further apart are on different stacks


class Call(NamedTuple):
    hit: Hit  # its first
    function: Function
    is_blind: bool  # it may end with no hit
    outer: "Call | None"  # the open call with the same key, which this one goes on with


class Listener(Protocol):
    def began(self, call: Call) -> None:
        """Only of a runtime's functions, and of calls that are blind."""

    def ended(self, call: Call, end_ns: int, result: int | None) -> None:
        """There is no result after an exception or a longjmp."""

    def lost_end(self, call: Call) -> None:
        """It is over, but nobody knows since when."""

    def never_ended(self, call: Call) -> None:
        """It was open when its thread or the capture ended."""

    def process_ended(self, pid: int) -> None: ...


_OpenCalls = dict[tuple[int, Function], Call]  # by stack pointer, or by goroutine


class Pairing:
    def __init__(self, sites: Sequence[Site], listener: Listener) -> None:
        self._sites = sites
        self._listener = listener
        self._open: dict[tuple[int, int], _OpenCalls] = {}  # by process and thread; thread 0 holds goroutines

    def feed(self, hits: Iterable[Hit]) -> None:
        sites, threads, ended = self._sites, self._open, self._listener.ended
        for hit in hits:
            time_ns, pid, tid, number, frame, _, result, _ = hit
            if number < 0:
                self._take_notice(number, pid, tid)
                continue
            function = (site := sites[number]).function
            if not site.since_ns <= time_ns < function.subject.until_ns:
                continue
            if (calls := threads.get(thread := (pid, 0 if function.is_go else tid))) is None:
                calls = threads[thread] = {}
            key = frame - site.popped_bytes, function
            if site.begins:
                self._begin(calls, key, site, hit)
            if site.ends or site.restarts:
                call = calls.pop(key, None)
                if call and function.is_go:
                    if call.outer:
                        calls[key] = call.outer
                    if site.ends:
                        ended(call, time_ns, result)
                    continue
                while call:
                    ended(call, time_ns, result)
                    call = call.outer
            elif site.unwinds:
                self._unwind(calls, key[0], time_ns)

    def _begin(self, calls: _OpenCalls, key: tuple[int, Function], site: Site, hit: Hit) -> None:
        function, time_ns, return_address = site.function, hit[0], hit[5]
        if (outer := calls.get(key)) and not function.is_go:
            is_same_caller = outer.hit[5] == return_address and not outer.is_blind
            if is_same_caller and site.is_loop_head:
                return
            if not (is_same_caller and (site.is_jumped_to or function.has_unseen_ends)):
                self._give_up([calls.pop(key)], is_over=True)
                outer = None
        elif len(calls) >= _MOST_OPEN_CALLS:
            self._give_up(calls.values(), is_over=True)
            calls.clear()
        is_blind = function.has_unseen_ends and time_ns < function.watched_returns.get(
            return_address & PAGE_MASK, NEVER
        )
        call = Call(hit, function, is_blind, outer)
        if function.act or is_blind:
            self._listener.began(call)
        if function.act not in WITHOUT_ENDS:
            calls[key] = call

    def _unwind(self, calls: _OpenCalls, frame: int, time_ns: int) -> None:
        for key in [key for key in reversed(calls) if 0 <= frame - key[0] < _STACK_BYTES]:
            for call in _with_outer(calls.pop(key)):
                if call.is_blind:
                    self._listener.lost_end(call)
                else:
                    self._listener.ended(call, time_ns, None)

    def _take_notice(self, what: int, pid: int, tid: int) -> None:
        if what == RECORDS_LOST:  # an end and the next beginning may both be missing, which would join two calls
            threads = list(self._open)
        else:
            threads = [each for each in self._open if each[0] == pid] if what == PROCESS_ENDED else [(pid, tid)]
        for thread in threads:
            self._give_up(self._open.pop(thread, {}).values(), is_over=what == RECORDS_LOST)
        if what == PROCESS_ENDED:
            self._listener.process_ended(pid)

    def _give_up(self, calls: Iterable[Call], is_over: bool) -> None:
        for call in (call for innermost in calls for call in _with_outer(innermost)):
            if not call.function.subject.is_removed:
                (self._listener.lost_end if is_over or call.is_blind else self._listener.never_ended)(call)

    def finish(self) -> None:
        while self._open:
            self._give_up(self._open.popitem()[1].values(), is_over=False)


def _with_outer(call: Call | None) -> Iterable[Call]:
    while call:
        yield call
        call = call.outer
