"""The built-in collectors, and those that other packages add."""

import functools
import logging
import os
import sys

from pyagent.collectors.base import Collector
from pyagent.collectors.board.accelerators import AcceleratorCollector
from pyagent.collectors.board.hwmon import HwmonCollector
from pyagent.collectors.board.power import PowerCollector
from pyagent.collectors.board.thermal import ThermalCollector
from pyagent.collectors.perf.collector import PerfCollector
from pyagent.collectors.perf.shared import SharedPmuCollector
from pyagent.collectors.python.collector import PythonCollector
from pyagent.collectors.system.app_memory import AppMemoryCollector
from pyagent.collectors.system.filesystem import FilesystemCollector
from pyagent.collectors.system.kernel import CpuClockCollector, SystemCollector
from pyagent.collectors.system.own import OwnCollector
from pyagent.collectors.vendor.collector import ToolCollector
from pyagent.linux.files import list_folder, read_text
from pyagent.wire.errors import explain

ENTRY_POINT_GROUP = "pyagent.collectors"
BUILT_IN = (
    PythonCollector,
    PerfCollector,
    SharedPmuCollector,
    SystemCollector,
    CpuClockCollector,
    AcceleratorCollector,
    PowerCollector,
    ThermalCollector,
    HwmonCollector,
    AppMemoryCollector,
    FilesystemCollector,
    ToolCollector,
    OwnCollector,
)

log = logging.getLogger(__name__)


@functools.cache
def plug_ins() -> list[type[Collector]]:
    if not _any_package_names_the_group():
        return []
    from importlib.metadata import entry_points

    loaded = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            loaded.append(entry.load())
        except Exception as error:
            log.warning("the collector %s (%s) did not load: %s", entry.name, entry.value, explain(error))
    return loaded


def _any_package_names_the_group() -> bool:
    """This look takes 1 ms. Loading importlib.metadata takes 21 ms and 2 MB, which most boards are thus spared."""
    return any(
        ENTRY_POINT_GROUP in read_text(os.path.join(folder, name, "entry_points.txt"))
        for folder in sys.path
        for name in list_folder(folder or ".")
        if name.endswith((".dist-info", ".egg-info"))
    )
