"""The endpoints that the kubelet and Prometheus call: `/healthz`, `/readyz`, `/metrics` and the liveness URL.

They are answered in the server's threads: with the event loop's help if it responds, and without if it is blocked.
"""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from http import HTTPStatus
from urllib.parse import urlsplit

from tidewheel.client.network import host_and_port
from tidewheel.objects.codec import encode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.engine import Engine
from tidewheel.runtime.observability.http_server import HttpServer, Response
from tidewheel.runtime.observability.watchdog import LoopObserver, Watchdog

_JSON = "application/json; charset=utf-8"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_OK = Response(HTTPStatus.OK, b"ok")
_LONGEST_BLOCK = 30.0
_RECHECK_INTERVAL = 0.25

logger = logging.getLogger("tidewheel.watchdog")


class Health:
    """Answers the health checks of one operator, so that they all agree on whether it is stuck. Make it on the loop."""

    def __init__(self, engine: Engine, stuck_timeout: Callable[[], float | None]) -> None:
        self._engine = engine
        self._stuck_timeout = stuck_timeout
        self._watchdog = Watchdog(engine, lambda: None if engine.paused else stuck_timeout())
        self._loop = LoopObserver()
        self._context = contextvars.copy_context()
        self._last_ping = self._loop.ping(), time.monotonic()
        self._was_ready = False

    def start(self) -> None:
        """Start the watchdog. The timeout must be settled by now, since it sets the watchdog's pace."""
        self._engine.spawn(self._watchdog.run(), "watchdog")

    def healthz(self) -> Response:
        """Fail if the operator is stuck, unless it is stopping, which a restart would not hasten."""
        return _OK if self._engine.stopping.is_set() else self._unless_stuck()

    def readyz(self) -> Response:
        """Fail until every runnable is ready, and again once the operator is stopping."""

        async def check() -> Response:
            if missing := self._engine.waiting_for():
                # A Service sends requests only to a pod that is ready.
                if any(each.needs_service() for each in self._engine.runnables):
                    return _OK
                return _failure(f"The operator is waiting for {'; '.join(missing)}.")
            self._was_ready = True
            return _OK

        if self._engine.stopping.is_set():
            return _failure("The operator is stopping.")
        # Once ready, it stays so: each new kind or namespace would take every replica's webhooks out of service.
        return _OK if self._was_ready else self._unless_stuck(check)

    def serve_liveness(self, address: tuple[str, int, str], probe: Callable[[], Awaitable[bytes]]) -> HttpServer:
        """Serve the JSON that `probe` returns at this host, port and path, unless the operator is stuck."""

        async def check() -> Response:
            if self._engine.stopping.is_set():
                return _failure("The operator is stopping.")
            try:
                return Response(HTTPStatus.OK, await probe(), _JSON)
            except TidewheelError as error:
                return _failure(str(error), HTTPStatus.INTERNAL_SERVER_ERROR)

        host, port, path = address
        server = HttpServer("The liveness URL", host, port, {path: lambda: self._unless_stuck(check)})
        logger.debug("Serving health status at http://%s%s", host_and_port(host, server.port), path)
        return server

    def _unless_stuck(self, respond: Callable[[], Awaitable[Response]] | None = None) -> Response:
        """Say what is stuck, if anything is, and otherwise run `respond` on the loop. Call it from another thread."""

        async def check() -> Response:
            if problem := self._watchdog.problem():
                return _failure(problem)
            return await respond() if respond else _OK

        answer: Future[Response] | None = None
        # The loop may block at any moment before the answer is ready, so it is checked again and again.
        while not (blockage := self._wait_for_loop()):
            answer = answer or self._context.copy().run(asyncio.run_coroutine_threadsafe, check(), self._engine.loop)
            try:
                return answer.result(_RECHECK_INTERVAL)
            except TimeoutError:
                continue
            except CancelledError:
                return _failure("The operator is stopping.")
        logger.error("%s", blockage)
        return _failure(blockage)

    def _wait_for_loop(self) -> str | None:
        """Wait for the loop to respond. If it is overdue, say where it is blocked."""
        # Counted from the first request that went unanswered, so that later ones need not wait as long.
        if self._last_ping[0].is_set():
            self._last_ping = self._loop.ping(), time.monotonic()
        responded, since = self._last_ping
        limit = min(self._stuck_timeout() or _LONGEST_BLOCK, _LONGEST_BLOCK)
        if responded.wait(max(since + limit - time.monotonic(), 0.1)):
            return None
        frame = self._loop.frame()
        where = f", in {frame.f_code.co_name} at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
        return f"The operator is stuck: its event loop has been blocked for {time.monotonic() - since:.0f} s{where}."


class MetricsServer(HttpServer):
    """Serves `/metrics`, `/healthz` and `/readyz`. It can listen while the operator's code is still being imported."""

    def __init__(self, host: str, port: int) -> None:
        from tidewheel.runtime.observability.metrics import Metrics

        self.metrics = Metrics()
        self._host = host
        routes = {
            "/metrics": lambda: Response(HTTPStatus.OK, self.metrics.render(), _PROMETHEUS_TEXT),
            "/healthz": lambda: _OK,
            "/readyz": lambda: _failure("The operator is starting."),
        }
        super().__init__("The metrics", host, port, routes)

    def attach(self, health: Health) -> None:
        """Have a running operator answer the two health checks from now on."""
        self.routes |= {"/healthz": health.healthz, "/readyz": health.readyz}
        text = "Serving /metrics, /healthz and /readyz on port %d of %s."
        logging.getLogger("tidewheel.metrics").info(text, self.port, self._host or "every interface")


def parse_liveness_url(url: str) -> tuple[str, int, str]:
    """Return the host, the port and the path of a URL such as `http://0.0.0.0:8080/healthz`."""
    example = "Give one such as http://0.0.0.0:8080/healthz."
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError as error:
        raise TidewheelError(f"The liveness URL {url!r} is not valid: {error}. {example}") from error
    if parts.scheme != "http" or not parts.netloc:
        raise TidewheelError(f"The liveness URL {url!r} does not begin with http:// and an address. {example}")
    return parts.hostname or "localhost", 80 if port is None else port, parts.path or "/"


def _failure(why: str, status: HTTPStatus = HTTPStatus.SERVICE_UNAVAILABLE) -> Response:
    return Response(status, encode_json({"error": why}), _JSON)
