from pyagent.collectors.polled import PolledCollector, PolledFile
from pyagent.wire.catalogue import Counter

LOAD = Counter("load_average", title="Load", label="One minute", multiplier=0.01)


def parse(text):
    return {LOAD.name: float(text.split()[0]) * 100}


class LoadCollector(PolledCollector):
    def files(self):
        yield PolledFile("/proc/loadavg", parse, [LOAD], period_s=5)
