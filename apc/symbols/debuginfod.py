"""Debug files by build id, from the servers in DEBUGINFOD_URLS. The cache is the one that GDB and perf use too."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import BinaryIO

from pyagent.apc.symbols.debug_files import first_with
from pyagent.terminal.progress import tracked

_USUAL_TIMEOUT_S, _LONGEST_TIMEOUT_S = 20, 86_400
_CHUNK_BYTES = 1 << 20
_MISS_REMEMBERED_S = 600
_NOT_FOUND = 404


class Debuginfod:
    def __init__(self, may_download: bool) -> None:
        self.troubles: list[str] = []  # with servers, each of which is then asked no more
        self._servers = [each for each in os.environ.get("DEBUGINFOD_URLS", "").split() if not each.startswith("ima:")]
        self._may_download = may_download
        self._is_wanted = bool(self._servers)

    def paths(self, build_id: str, kind: str) -> list[str]:
        """The file if it can be had. `kind` is debuginfo or executable."""
        if not (self._is_wanted and re.fullmatch(r"[0-9a-f]{4,128}", build_id)):
            return []
        path = _cache_folder() / build_id / kind
        with contextlib.suppress(OSError):
            if (status := path.stat()).st_size:
                return [str(path)]
            if 0 <= time.time() - status.st_mtime < _MISS_REMEMBERED_S:  # an empty file stands for a miss
                return []
        if not self._may_download:
            return []
        if any(self._fetch(server, path) for server in list(self._servers)):
            return [str(path)]
        if not self.troubles:
            with contextlib.suppress(OSError):
                path.touch()
        return []

    def _fetch(self, server: str, path: Path) -> bool:
        import http.client
        import urllib.request

        url = f"{'' if '://' in server else 'http://'}{server.rstrip('/').removesuffix('/buildid')}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with urllib.request.urlopen(
                f"{url}/buildid/{path.parent.name}/{path.name}", timeout=_timeout_s()
            ) as answer:
                return self._save(answer, int(answer.headers["Content-Length"] or 0), path)
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            if getattr(error, "code", None) != _NOT_FOUND and not isinstance(reason, FileNotFoundError):
                self._servers.remove(server)
                place = re.sub(r"//[^/]*@", "//", server)  # without a password
                self.troubles.append(f"debuginfod at {place} gave no debug files: {reason}")
            return False

    def _save(self, answer: BinaryIO, length: int, path: Path) -> bool:
        """Other tools trust the cache, so only a whole file of the right build enters it."""
        build_id, most_bytes = path.parent.name, _most_bytes(path.parent)
        chunks = iter(lambda: answer.read(_CHUNK_BYTES), b"")
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with open(fetched := Path(scratch, path.name), "wb") as file:
                for chunk in tracked(chunks, "downloading a debug file", length, len):
                    if max(length, file.tell() + len(chunk)) > most_bytes:
                        self.troubles.append(
                            f"the debug file {build_id} was not downloaded, since it is over DEBUGINFOD_MAXSIZE or"
                            " half of the free disk"
                        )
                        return False
                    file.write(chunk)
            if fetched.stat().st_size < length:
                raise OSError("its answer was cut short")
            if (elf := first_with(build_id, [str(fetched)])) is None:
                raise OSError("it sent another file than was asked for")
            elf.stream.close()
            fetched.replace(path)
        return True


def _number_in(variable: str, usual: int) -> int:
    """0 stands for no limit."""
    try:
        return max(int(os.environ[variable]), 0)
    except (KeyError, ValueError):
        return usual


def _timeout_s() -> int | None:
    return min(_number_in("DEBUGINFOD_TIMEOUT", _USUAL_TIMEOUT_S), _LONGEST_TIMEOUT_S) or None


def _most_bytes(folder: Path) -> int:
    room = shutil.disk_usage(folder).free // 2
    return min(_number_in("DEBUGINFOD_MAXSIZE", 0) or room, room)


def _cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("DEBUGINFOD_CACHE_PATH") or platformdirs.user_cache_path("debuginfod_client", False))
