"""The liveness URL. It gives the probes' results, unless the operator is stuck."""

import asyncio
import contextvars
import logging
import sys
import threading
import time
from asyncio import run_coroutine_threadsafe
from concurrent.futures import CancelledError, Future
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

from tidewheel.kopf._activities import ActivityError
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._probes import Probes
from tidewheel.objects.codec import encode
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.endpoints import Endpoints, Response
from tidewheel.runtime.watchdog import Watchdog

_JSON = "application/json; charset=utf-8"
_LONGEST_BLOCK = 30.0
_BETWEEN_TRIES = 0.25

logger = logging.getLogger("kopf.liveness")


class Address(NamedTuple):
    host: str
    port: int
    path: str


def parse_address(url: str) -> Address:
    example = "Give one such as http://0.0.0.0:8080/healthz."
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError as error:
        raise TidewheelError(f"The liveness URL {url!r} is not valid: {error}. {example}") from error
    if parts.scheme != "http" or not parts.netloc:
        raise TidewheelError(f"The liveness URL {url!r} does not begin with http:// and an address. {example}")
    return Address(parts.hostname or "localhost", 80 if port is None else port, parts.path or "/")


class Liveness:
    def __init__(self, operator: Operator, url: str) -> None:
        self._address = parse_address(url)
        self._operator = operator
        self._engine = operator.engine
        self._probes = Probes(operator)
        self._watchdog = Watchdog(self._engine, self._stuck_timeout)
        self._loop_thread = threading.get_ident()
        self._context = contextvars.copy_context()
        self._endpoints: Endpoints | None = None
        self._blocked_since: float | None = None

    def start(self) -> None:
        host, port, path = self._address
        try:
            self._endpoints = Endpoints(host, port, {path: self._answer})
        except TidewheelError as error:
            raise TidewheelError(f"The liveness URL cannot be served. {error}") from error
        self._engine.spawn(self._watchdog.run(), "watchdog")
        logger.debug("Serving health status at http://%s:%s%s", host, self._endpoints.port, path)

    async def close(self) -> None:
        if self._endpoints is not None:
            self._endpoints.close()
            self._endpoints = None
        await self._probes.close()

    def _stuck_timeout(self) -> float | None:
        return None if self._operator.engine.paused else self._operator.settings.process.stuck_timeout

    def _answer(self) -> Response:
        """Runs in the server's thread."""
        asked: Future[Response] | None = None
        # The loop may block at any moment before the answer is ready, so it is tried again and again.
        while not (blockage := self._wait_for_loop()):
            asked = asked or self._context.copy().run(run_coroutine_threadsafe, self._check(), self._engine.loop)
            try:
                return asked.result(_BETWEEN_TRIES)
            except TimeoutError:
                continue
            except CancelledError:
                return _failure(HTTPStatus.SERVICE_UNAVAILABLE, "The operator is stopping.")
        logger.error("%s", blockage)
        return _failure(HTTPStatus.SERVICE_UNAVAILABLE, blockage)

    def _wait_for_loop(self) -> str | None:
        """Wait for the loop to take a turn. If it is overdue, say where it is held."""
        turned = threading.Event()

        def turn() -> None:
            self._blocked_since = None
            turned.set()

        # Counted from the first request that went unanswered, so that later ones need not wait as long.
        since = self._blocked_since = self._blocked_since or time.monotonic()
        self._engine.loop.call_soon_threadsafe(turn)
        limit = min(self._operator.settings.process.stuck_timeout or _LONGEST_BLOCK, _LONGEST_BLOCK)
        if turned.wait(max(since + limit - time.monotonic(), 0.1)):
            return None
        frame = sys._current_frames().get(self._loop_thread)
        where = f", in {frame.f_code.co_name} at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
        return f"The operator is stuck: its event loop has been blocked for {time.monotonic() - since:.0f} s{where}."

    async def _check(self) -> Response:
        if self._endpoints is None:
            raise asyncio.CancelledError
        if complaint := self._watchdog.complaint():
            return _failure(HTTPStatus.SERVICE_UNAVAILABLE, complaint)
        try:
            return Response(HTTPStatus.OK, await self._probes.results(), _JSON)
        except ActivityError as error:
            return _failure(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))


def _failure(status: HTTPStatus, why: str) -> Response:
    return Response(status, encode({"error": why}), _JSON)
