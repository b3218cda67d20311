"""What each thread was called at each time. A thread takes a new name when it calls exec, or when it asks for one."""

import numpy as np

from pyagent.apc.decode.columns import History
from pyagent.apc.decode.processes import ProcessLog
from pyagent.wire.data.times import MAX_TIME_NS
from pyagent.wire.data.words import Words


class ThreadNames:
    def __init__(self, log: ProcessLog) -> None:
        self.names = log.names  # the first is empty, for a name that is unknown
        namings = log.namings()
        self._history = History(namings.tid, namings.time_ns)
        self._name = np.append(namings.name, 0)

    def at(self, tid: Words, time_ns: Words) -> Words:
        """Indexes into `names`."""
        return self._name[self._history.latest(tid, time_ns)]

    def of(self, tid: int, time_ns: int = MAX_TIME_NS) -> str:
        """By default, its last."""
        return self.names[int(self.at(np.array([tid], np.int64), np.array([time_ns], np.int64))[0])]
