"""Has every Python among a launched program's processes load `inject/`, by way of its environment."""

import os
import shutil
import stat
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from pyagent.collectors.models.inject import MODELS_VARIABLE, REGIONS_VARIABLE

_ROOT = Path(__file__).parents[2]
_INJECTED, _ANNOTATE = Path("collectors/models/inject"), Path("tools/annotate.py")


class Injection:
    def __init__(self, has_models: bool, regions: Sequence[str], is_for_another_user: bool) -> None:
        self._variables = {MODELS_VARIABLE: "1" * has_models, REGIONS_VARIABLE: " ".join(dict.fromkeys(regions))}
        self._copy = _public_copy() if is_for_another_user and not _is_public() else None

    def environment(self, given: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        startup = os.fsencode((self._copy or _ROOT) / _INJECTED / "startup")
        ours = {os.fsencode(name): os.fsencode(value) for name, value in self._variables.items() if value}
        return {**given, **ours, b"PYTHONPATH": b":".join(filter(None, [startup, given.get(b"PYTHONPATH")]))}

    def close(self) -> None:
        if self._copy:
            shutil.rmtree(self._copy, ignore_errors=True)


def _files() -> list[Path]:
    return [_ROOT / _ANNOTATE, *(_ROOT / _INJECTED).rglob("*.py")]


def _is_public() -> bool:
    """It is not in a venv in root's home, for example."""
    files = [file.resolve() for file in _files()]
    folders = {folder for file in files for folder in file.parents}
    return all(file.stat().st_mode & stat.S_IROTH for file in files) and all(
        folder.stat().st_mode & stat.S_IXOTH for folder in folders
    )


def _public_copy() -> Path:
    root = Path(tempfile.mkdtemp(prefix="pyagent-models-", dir="/tmp"))  # root's own TMPDIR may be private
    for file in _files():
        (copy := root / file.relative_to(_ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    for path in (*root.rglob("*"), root):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return root
