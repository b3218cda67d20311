"""The range of a capture's times. Within it, sums and differences of a few of them fit 64 bits."""

from pyagent.wire.errors import WireError

MAX_TIME_NS = 1 << 59  # 18 years


def check_times(*times_ns: int) -> None:
    if not all(-MAX_TIME_NS <= time_ns <= MAX_TIME_NS for time_ns in times_ns):
        raise WireError("a time is more than 18 years from the start")
