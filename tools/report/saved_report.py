"""A saved `report --json`, as a baseline."""

import json

from pyagent.apc.analysis.schema import Summary
from pyagent.tools.report.comparison import compare
from pyagent.tools.report.doubts import doubt_about_figure, doubts_about_run
from pyagent.wire.errors import Failure, explain

MAX_BYTES = 256 << 20


def read_report(path: str, like: Summary) -> Summary:
    """It must be of the same part of its run as `like`."""
    try:
        with open(path, "rb") as file:
            if len(text := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise Failure(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a saved report")
        saved: Summary = json.loads(text, parse_constant=int)
        compare([like, saved], [saved])
        [*doubts_about_run(saved, ""), doubt_about_figure(saved, ["threads"])]
        is_alike = _cuts(saved) == _cuts(like)
    except OSError as error:
        raise Failure(f"cannot read {path}: {explain(error)}") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise Failure(f"{path} is neither a capture nor the whole output of `pyagent report --json`") from None
    if not is_alike:
        raise Failure(f"{path} was saved with another --from, --to, --pid or --tid; save it with the same ones")
    saved.pop("baseline", None)
    return saved


def _cuts(summary: Summary) -> tuple[float, bool, bool] | None:
    """A range's end is not among them, as it depends on the length of the run."""
    part = summary["part"]
    return part and (part["from_s"], part["pid"] is None, part["tid"] is None)
