"""The frames that tell a reader which machine a capture is of, and when it began."""

import mmap
import os
import time
from collections.abc import Iterator, Mapping, Sequence

from pyagent.collectors.base import now_ns
from pyagent.collectors.cpus import core_name, vector_kinds
from pyagent.wire.data.frames import AGENT_ATTRIBUTE, Frame, Summary, build_frame
from pyagent.wire.vectors import FEATURES_ATTRIBUTE
from pyagent.wire.version import VERSION
from pyagent.wire.xml.documents import UNKNOWN_CPUID, Cluster


def summary_frames(origin_ns: int, of_collectors: Mapping[str, str], clusters: Sequence[Cluster]) -> Iterator[bytes]:
    """The other clocks are counted back from now, since a board often learns the date only after it has started."""
    attributes = {"uname": " ".join([*os.uname(), "GNU/Linux"]), "PAGESIZE": str(mmap.PAGESIZE), "nosync": ""}
    attributes |= {**of_collectors, FEATURES_ATTRIBUTE: ",".join(vector_kinds()), AGENT_ATTRIBUTE: VERSION}
    elapsed_ns = now_ns() - origin_ns
    summary = {
        "realtime": time.time_ns() - elapsed_ns,
        "boottime": time.clock_gettime_ns(time.CLOCK_BOOTTIME) - elapsed_ns,
        "monotonic_raw": origin_ns,
        "monotonic": time.monotonic_ns() - elapsed_ns,
        "attributes": [list(map(os.fsencode, pair)) for pair in attributes.items()],
    }
    yield build_frame(Frame.SUMMARY, [(Summary.SUMMARY, summary)])
    for cluster in clusters:
        for cpu in cluster.cpus if cluster.cpuid != UNKNOWN_CPUID else ():
            core = {"cpu": cpu, "cpuid": cluster.cpuid, "name": core_name(cluster).encode()}
            yield build_frame(Frame.SUMMARY, [(Summary.CORE_NAME, core)])
