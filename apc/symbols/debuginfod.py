"""Debug files by build id, from the servers in DEBUGINFOD_URLS. The cache is the one that GDB and perf use too."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from pathlib import Path

_USUAL_TIMEOUT_S = 20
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
            with (
                urllib.request.urlopen(f"{url}/buildid/{path.parent.name}/{path.name}", timeout=_timeout_s()) as answer,
                tempfile.TemporaryDirectory(dir=path.parent) as scratch,
            ):
                with open(whole := Path(scratch, path.name), "wb") as file:
                    shutil.copyfileobj(answer, file)
                if getattr(answer, "length", None):
                    raise OSError("the answer was cut short")
                whole.replace(path)
        except (OSError, ValueError, http.client.HTTPException) as error:
            if getattr(error, "code", None) != _NOT_FOUND:
                self._servers.remove(server)
                place = re.sub(r"//[^/]*@", "//", server)  # without a password
                self.troubles.append(f"debuginfod at {place} gave no debug files: {getattr(error, 'reason', error)}")
            return False
        return True


def _timeout_s() -> float | None:
    try:
        return max(int(os.environ["DEBUGINFOD_TIMEOUT"]), 0) or None
    except (KeyError, ValueError):
        return _USUAL_TIMEOUT_S


def _cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("DEBUGINFOD_CACHE_PATH") or platformdirs.user_cache_path("debuginfod_client", False))
