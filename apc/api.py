"""What `pyagent.apc.load` gives."""

from typing import Any

from numpy.typing import NDArray

from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.schema import Summary
from pyagent.apc.analysis.summary import summarise
from pyagent.apc.analysis.tables import table
from pyagent.apc.energy.alignment import align_meter
from pyagent.apc.model.capture import Capture


class LoadedCapture:
    def __init__(self, capture: Capture, symbols_folder: str | None) -> None:
        self._capture = align_meter(capture)
        self._profile = Profile(self._capture, symbols_folder)

    def __repr__(self) -> str:
        capture = self._capture
        return f"<capture {capture.contents.name!r} from {capture.start_ns / 1e9:g} s to {capture.end_ns / 1e9:g} s>"

    def summary(self) -> Summary:
        """What `pyagent report --json` prints."""
        return summarise(self._capture, self._profile)

    def table(self, kind: str) -> dict[str, NDArray[Any]]:
        """Columns of equal length, as `pandas.DataFrame` takes them.

        The kinds are those of the CSV export (counter, region, inference, layer, marker, thread, sample, gap, loss,
        hotplug and lost), and stack.
        """
        return table(self._capture, self._profile, kind)
