"""HTTP on loopback. The standard library's server, because a fault must be able to hang up."""

import gzip
import json
import re
import shutil
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit


class Rejection(Exception):
    """An error, in the form that GitHub's API gives it."""

    def __init__(self, status: int, message: str, *errors: dict[str, str]) -> None:
        super().__init__(message)
        self.status = status
        self.answer: dict[str, Any] = {
            "message": message,
            "documentation_url": "https://docs.github.com/rest",
            "status": str(status),
        } | ({"errors": list(errors)} if errors else {})


def not_found() -> Rejection:
    return Rejection(404, "Not Found")


def invalid(resource: str, message: str, field: str = "") -> Rejection:
    error = {"resource": resource, "code": "custom", "message": message}
    return Rejection(422, "Validation Failed", error | ({"field": field} if field else {}))


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    # Names are in lower case.
    headers: dict[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.body) if self.body else {}
        except ValueError:
            raise Rejection(400, "Problems parsing JSON") from None


@dataclass
class Response:
    status: int
    body: bytes | Path = b""
    headers: dict[str, str] = field(default_factory=dict)


def answer(content: Any, status: int = 200, **headers: str) -> Response:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    kind = {"content-type": "application/json; charset=utf-8"}
    return Response(status, json.dumps(content).encode(), kind | named)


def pattern(template: str) -> re.Pattern[str]:
    """`{name}` is one segment, `{name#}` a number, and `{name*}` may have slashes."""
    kinds = {"": "[^/]+", "#": r"\d+", "*": ".+"}
    return re.compile(re.sub(r"{(\w+)([#*]?)}", lambda m: f"(?P<{m[1]}>{kinds[m[2]]})", template))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def _serve(self) -> None:
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        query = dict(parse_qsl(url.query))
        request = Request(self.command, unquote(url.path), query, headers, self._body())
        response = self.server.respond(request)
        if response is None:
            self.close_connection = True
            return
        body = response.body
        self.send_response(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        size = body.stat().st_size if isinstance(body, Path) else len(body)
        self.send_header("content-length", str(size))
        self.end_headers()
        if isinstance(body, Path):
            with body.open("rb") as file:
                shutil.copyfileobj(file, self.wfile)
        else:
            self.wfile.write(body)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _serve

    def _body(self) -> bytes:
        # git sends a large request in chunks, and compresses a long one.
        body = b""
        if self.headers.get("transfer-encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
        return gzip.decompress(body) if self.headers.get("content-encoding") == "gzip" else body

    def log_message(self, format: str, *args: Any) -> None:
        """The stand-in keeps its own record of requests."""


class Server(ThreadingHTTPServer):
    """`respond` returns None to hang up without an answer."""

    request_queue_size = 128

    def __init__(self, port: int, respond: Callable[[Request], Response | None]) -> None:
        self.respond = respond
        self._open: set[socket.socket] = set()
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_bind(self) -> None:
        # HTTPServer's own looks up this host's name, which can take many seconds.
        TCPServer.server_bind(self)

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._open.add(request)
        try:
            super().finish_request(request, client_address)
        finally:
            self._open.discard(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
