"""Says what `--models` and `--python-region` could not see. Their data comes in sheets, by way of `sheet_reader`."""

from collections.abc import Sequence

from pyagent.collectors.base import Board, Chosen, Collector, Run
from pyagent.wire.programs.models import MODELS_ATTRIBUTE


class ModelCollector(Collector):
    """It comes after `ProgramCollector`, so that all sheets have been read when it stops."""

    def __init__(self, has_models: bool, regions: Sequence[str], board: Board) -> None:
        super().__init__(board)
        self._has_models = has_models
        self._regions = regions

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        run.unseen_python_regions.update(self._regions)
        if self._has_models:
            run.summary[MODELS_ATTRIBUTE] = "1"
