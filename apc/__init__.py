"""A capture as data, and pyagent's Python API. See docs/notebook.md.

Data flows through its folders in this order: folder, decode, model, and then symbols, energy and analysis.
"""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyagent.apc.api import LoadedCapture

__all__ = ["load"]


def load(
    path: str | os.PathLike[str],
    start_s: float | None = None,
    end_s: float | None = None,
    *,
    pid: int | None = None,
    tid: int | None = None,
    symbols: str | os.PathLike[str] | None = None,
) -> "LoadedCapture":
    """A capture, or a part of it. The arguments are those of `report`: --from, --to, --pid, --tid and --symbols."""
    # Only now, since the agent writes captures through this package and must start without NumPy.
    from pyagent.apc.api import LoadedCapture
    from pyagent.apc.folder.saved import open_capture
    from pyagent.apc.model.parts import part_of

    capture = part_of(open_capture(os.fspath(path)), start_s, end_s, pid, tid)
    return LoadedCapture(capture, None if symbols is None else os.fspath(symbols))
