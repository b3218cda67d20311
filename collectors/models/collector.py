"""Says what `--models` and `--python-region` could not see. Their data comes in sheets, by way of `sheet_reader`."""

from collections.abc import Sequence

from pyagent.collectors.base import Board, Chosen, Collector, Run
from pyagent.collectors.models.python_flags import deafening_flag, explain_flag
from pyagent.linux.files import read_bytes
from pyagent.wire.programs.models import MODELS_ATTRIBUTE
from pyagent.wire.text import printable

_RUNTIME_FILES = (b"/onnxruntime_pybind11_state", b"_interpreter_wrapper.", b"/libtorch_python.")
_MOST_WATCHED = 64


class ModelCollector(Collector):
    """It comes after `ProgramCollector`, so that all sheets have been read when it stops."""

    def __init__(self, has_models: bool, regions: Sequence[str], board: Board) -> None:
        super().__init__(board)
        self._has_models = has_models
        self._regions = regions
        self._run: Run | None = None

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        self._run = run
        run.unseen_python_regions.update(dict.fromkeys(self._regions))
        if self._has_models:
            run.summary[MODELS_ATTRIBUTE] = "1"
            self._warn_of_attaching(run)

    def _warn_of_attaching(self, run: Run) -> None:
        remedy = "launch it with --app, since --models gets into a Python only as that starts"
        if pids := [pid for pid in run.pids if _has_python_runtime(pid)]:
            run.output.warn(f"no layers, and no inferences that Python asks for, from process {pids[0]}: {remedy}")
        elif not (run.launched_pid or run.pids):
            run.output.warn(f"no models of Python programs in a capture of the whole system: {remedy}")

    def flush(self) -> None:
        """The command itself was checked at its launch. These are the Pythons that it has started."""
        if (run := self._run) is None or not (run.launched_pid and self._has_models):
            return
        for process in run.family.processes(may_be_stale=True)[:_MOST_WATCHED]:
            flag = deafening_flag(read_bytes(f"/proc/{process.pid}/cmdline").split(b"\0"))
            if flag and (text := explain_flag(flag)) not in run.model_warnings and _has_python_runtime(process.pid):
                run.model_warnings.add(text)
                run.output.warn(text)

    async def stop(self) -> None:
        if (run := self._run) is None or not run.origin_ns:
            return
        for target, cause in run.unseen_python_regions.items():
            if cause is None:
                module = target.partition(":")[0]
                cause = f"no process imported {module}; give the module's whole name, or __main__ for the script"
            run.output.warn(printable(f"--python-region {target} has no calls: {cause or 'nothing called it'}"))


def _has_python_runtime(pid: int) -> bool:
    maps = read_bytes(f"/proc/{pid}/maps")
    return any(name in maps for name in _RUNTIME_FILES)
