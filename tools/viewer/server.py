"""The page's web server. Only a browser that was given its secret address can read anything from it."""

import collections
import contextlib
import hmac
import http.server
import itertools
import os
import secrets
import socketserver
import threading
import urllib.parse
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any

from pyagent.tools.viewer.html import page_html
from pyagent.tools.viewer.pieces import Piece
from pyagent.wire.errors import Failure, explain

_WAIT_S = 20  # for a new piece, before the page is told to ask again
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class PageServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows it would let another program share the port

    def __init__(self, port: int) -> None:
        self.page = page_html().encode()
        self.secret = secrets.token_urlsafe(16)
        self.samples_within: Callable[[int, int], Piece] | None = None  # nanoseconds; for a live board
        self._pieces: collections.deque[Piece] = collections.deque()
        self._published = 0
        self._news = threading.Condition()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise Failure(f"cannot serve the page on port {port}: {explain(error)}; give another --port") from None
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self.secret}/"
        threading.Thread(target=self.serve_forever, args=[0.2], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def publish(self, piece: Piece, keep: int = 1) -> None:
        """The newest `keep` pieces stay, for a page that opens later."""
        with self._news:
            self._pieces.append(piece)
            self._published += 1
            while len(self._pieces) > keep:
                self._pieces.popleft()
            self._news.notify_all()

    def pieces_after(self, seen: int) -> tuple[int, list[Piece]]:
        with self._news:
            self._news.wait_for(lambda: self._published > seen, _WAIT_S)
            newest_first = itertools.islice(reversed(self._pieces), max(self._published - seen, 0))
            return self._published, list(newest_first)[::-1]


class _Handler(http.server.BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    timeout = 60
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        secret, slash, name = path.removeprefix("/").partition("/")
        # Another site can point a name of its own at loopback, but cannot forge this header.
        is_ours = self.headers.get("Host", "").split(":")[0] in ("127.0.0.1", "localhost")
        if not (is_ours and hmac.compare_digest(secret.encode(), self.server.secret.encode())):
            self._answer([b"Open the whole address that `pyagent view` printed."], "text/plain", HTTPStatus.FORBIDDEN)
            return
        if not slash:  # the page asks for its data by relative addresses
            self._answer([], "text/plain", HTTPStatus.FOUND, {"Location": f"/{self.server.secret}/"})
            return
        try:
            self._serve(name, dict(urllib.parse.parse_qsl(query)))
        except (KeyError, ValueError, OverflowError):
            self._answer([b"No such page."], "text/plain", HTTPStatus.NOT_FOUND)
        except Failure as error:
            self._answer([str(error).encode(errors="replace")], "text/plain", HTTPStatus.SERVICE_UNAVAILABLE)

    def _serve(self, name: str, query: dict[str, str]) -> None:
        if not name:
            self._answer([self.server.page], "text/html; charset=utf-8")
        elif name == "pieces":
            seen, pieces = self.server.pieces_after(int(query["after"]))
            self._answer([part for piece in pieces for part in piece], headers={"Pieces": str(seen)})
        elif name == "samples" and self.server.samples_within:
            self._answer(self.server.samples_within(int(query["from"]), int(query["to"])))
        else:
            raise KeyError(name)

    def _answer(
        self,
        parts: Sequence[bytes | memoryview],
        kind: str = "application/octet-stream",
        status: HTTPStatus = HTTPStatus.OK,
        headers: dict[str, str] | None = None,
    ) -> None:
        self.send_response(status)
        described = {"Content-Type": kind, "Content-Length": str(sum(map(len, parts)))}
        for name, value in (_HEADERS | described | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.writelines(parts)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Requests are no news."""
