"""A small plain-HTTP server for health checks and metrics, on the standard library's request handler.

It runs in threads of its own, so it can still say what is wrong while the event loop is blocked.
"""

import logging
import selectors
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple, TypeAlias

from tidewheel.client.network import listen
from tidewheel.objects.errors import TidewheelError

_MAX_CONNECTIONS = 64
_TEXT = "text/plain; charset=utf-8"

logger = logging.getLogger("tidewheel.endpoints")


class Response(NamedTuple):
    """What a route answers."""

    status: int
    body: bytes
    content_type: str = _TEXT


Route: TypeAlias = Callable[[], Response]
"""Answers a GET. It is called in the connection's thread, and may block."""


class HttpServer:
    """Answers GET requests from the moment it is made until it is closed. `what` names it in an error."""

    def __init__(self, what: str, host: str, port: int, routes: Mapping[str, Route]) -> None:
        self.routes = dict(routes)
        try:
            self._listeners = listen(host, port)
        except OSError as error:
            where = f"port {port} of {host or 'every interface'}"
            text = f"{what} cannot be served. Cannot listen on {where}: {error.strerror}. Choose another address."
            raise TidewheelError(text) from error
        self.port: int = self._listeners[0].getsockname()[1]
        self._slots = threading.Semaphore(_MAX_CONNECTIONS)
        self._closing, self._closed = socket.socketpair()
        self._thread = threading.Thread(target=self._accept, name=f"endpoints on {self.port}", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop listening, and free the port."""
        self._closing.close()
        self._thread.join()

    def _accept(self) -> None:
        with ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            for each in (self._closed, *self._listeners):
                selector.register(stack.enter_context(each), selectors.EVENT_READ, each)
            while self._closed not in (ready := [key.data for key, _ in selector.select()]):
                for listener in ready:
                    with suppress(OSError):  # The client gave up first.
                        self._start_thread(*listener.accept())

    def _start_thread(self, connection: socket.socket, address: object) -> None:
        if self._slots.acquire(blocking=False):
            threading.Thread(target=self._serve, args=(connection, address), name="endpoint", daemon=True).start()
        else:
            connection.close()

    def _serve(self, connection: socket.socket, address: object) -> None:
        try:
            with connection, suppress(OSError):
                _RequestHandler(connection, address, self.routes)
        finally:
            self._slots.release()


class _RequestHandler(BaseHTTPRequestHandler):
    timeout = 10
    error_content_type = _TEXT
    error_message_format = "%(code)d: %(message)s"

    def __init__(self, connection: socket.socket, address: Any, routes: Mapping[str, Route]) -> None:
        self._routes = routes
        super().__init__(connection, address, None)  # type: ignore[arg-type]

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path not in self._routes:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        try:
            response = self._routes[path]()
        except Exception:
            logger.exception("Answering a request for %s failed.", path)
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR)
            return
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def _refuse(self) -> None:
        self.send_error(HTTPStatus.METHOD_NOT_ALLOWED)

    do_HEAD = do_GET
    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse

    def version_string(self) -> str:
        return "tidewheel"

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would drown the log."""
