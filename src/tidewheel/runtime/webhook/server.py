"""The webhook server, which takes JSON by POST and answers with JSON.

A malformed call gets a 4xx. Only a route that fails gets a 500. No body or header is logged.
"""

import asyncio
import contextvars
import logging
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias, cast

import msgspec

from tidewheel.client.network import host_and_port, listen
from tidewheel.objects.codec import Json, decode_json, encode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.drain import Drain
from tidewheel.runtime.tasks import end_tasks
from tidewheel.runtime.webhook.http import CONTINUE, TRY_AGAIN, HttpRequest, RequestReader, error_reply, json_reply
from tidewheel.runtime.webhook.reviews import WebhookHttpError

BODY_LIMIT = 16 * 2**20
"""In bytes. The API server takes objects of up to 3 MiB, and a review holds two, with some characters escaped."""

# Longer than the 90 s for which the API server keeps an idle connection, so that it never picks one as we close it.
_IDLE_TIMEOUT = 120.0
_GRACE = 2.0
_LAST_REPLY_TIMEOUT = 0.5

logger = logging.getLogger("tidewheel.webhooks")


class Call(msgspec.Struct):
    """One request to a webhook, as its route receives it."""

    subpath: str
    """What follows the route's own path, unquoted."""
    payload: Json
    headers: dict[str, str]
    peer: dict[str, Any]
    """The client's verified certificate, as the ssl module describes it. Empty if there is none."""


Route: TypeAlias = Callable[[Call], Awaitable[Mapping[str, Any]]]
"""Returns the reply, or raises `WebhookHttpError`. It runs in a copy of the context in which the listener was made."""


class WebhookListener:
    """Serves routes by path, over TLS if it is given a context.

    A path that ends in a slash also serves everything below it, and the longest path that fits wins. A connection is
    dropped if it has brought no whole request for between `idle` seconds and twice that.
    """

    def __init__(
        self,
        routes: Mapping[str, Route],
        body_limit: int = BODY_LIMIT,
        idle: float = _IDLE_TIMEOUT,
        drain: Drain | None = None,
    ) -> None:
        self._routes = sorted(routes.items(), key=lambda item: -len(item[0]))
        self._body_limit = body_limit
        self._idle = idle
        self._drain = drain
        self._disconnected = asyncio.Event()
        self._context = contextvars.copy_context()
        self._connections: set[_Connection] = set()
        self._calls: set[asyncio.Task[None]] = set()
        self._servers: list[asyncio.Server] = []
        self._closing = False

    async def start(self, address: str | None, port: int | None, tls: ssl.SSLContext | None) -> int:
        """Listen, and return the port. With no address, on every interface; with no port, on a free one."""
        try:
            sockets = listen(address, port or 0)
        except OSError as error:
            raise TidewheelError(
                f"The webhook server cannot listen on {host_and_port(address or '*', port or 0)}: {error.strerror}. "
                "Give it another address or port."
            ) from error
        loop = asyncio.get_running_loop()
        for each in sockets:
            self._servers.append(await loop.create_server(lambda: _Connection(self), sock=each, ssl=tls))
        return int(sockets[0].getsockname()[1])

    async def close(self) -> None:
        """Stop listening, give the calls in progress a moment to finish, and send all other callers elsewhere."""
        self._closing = True
        for server in self._servers:
            server.close()
        try:
            await end_tasks(self._calls, _GRACE)
            for connection in list(self._connections):
                connection.send_away()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_REPLY_TIMEOUT):
                    while self._connections:
                        self._disconnected.clear()
                        await self._disconnected.wait()
        finally:
            for connection in list(self._connections):
                connection.transport.abort()

    def _keeps_connections(self) -> bool:
        """Whether a connection may stay open after the reply that is about to be sent."""
        if self._drain is not None and self._drain.has_begun:
            self._drain.note_call()
            return False
        return not self._closing

    async def _answer(self, request: HttpRequest, peer: dict[str, Any]) -> bytes:
        path = request.path
        for own, route in self._routes:
            if path == own or (own.endswith("/") and path.startswith(own)):
                call = Call(path[len(own) :], _payload(request), request.headers, peer)
                try:
                    return encode_json(await route(call))
                except WebhookHttpError:
                    raise
                except Exception:
                    logger.exception("The webhook at %r failed, so its failure policy decides.", path)
                    raise WebhookHttpError("The webhook failed. The operator's log says why.", 500) from None
        raise WebhookHttpError("There is no webhook at this path.", 404)


class _Connection(asyncio.Protocol):
    """One client's connection. It answers one request at a time, and reads little ahead of that."""

    _call: asyncio.Task[None]

    def __init__(self, listener: WebhookListener) -> None:
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._reader = RequestReader(listener._body_limit)
        self._answering = self._write_blocked = self._finished = self._was_active = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._peer = transport.get_extra_info("peercert") or {}
        self._timer = self._loop.call_later(self._listener._idle, self._drop_if_idle)
        self._listener._connections.add(self)
        if self._listener._closing:
            self.send_away()

    def connection_lost(self, error: Exception | None) -> None:
        self._finished = True
        self._reader.close()
        self._timer.cancel()
        self._listener._connections.discard(self)
        self._listener._disconnected.set()

    def send_away(self) -> None:
        """Tell the client to call again on a new connection, whether or not it has a call under way on this one.

        The API server may be sending one at this moment. It fails the write if the connection is merely closed.
        """
        if not self._finished:
            self._finish(TRY_AGAIN)

    def data_received(self, data: bytes) -> None:
        if self._finished:
            return
        self._reader.feed(data)
        if self._answering or self._write_blocked:
            self.transport.pause_reading()
        else:
            self._process_next()

    def pause_writing(self) -> None:
        self._write_blocked = True

    def resume_writing(self) -> None:
        self._write_blocked = False
        self._process_next()

    def _process_next(self) -> None:
        if self._answering or self._write_blocked or self._finished:
            return
        listener, reader = self._listener, self._reader
        request = reader.requests.popleft() if reader.requests else None
        if isinstance(request, WebhookHttpError):
            self._refuse(request)
        elif request is not None:
            self._answering = self._was_active = True
            self._call = self._loop.create_task(self._answer(request), context=listener._context.copy())
            listener._calls.add(self._call)
        else:
            if reader.expects_continue:
                reader.expects_continue = False
                self.transport.write(CONTINUE)
            self.transport.resume_reading()

    async def _answer(self, request: HttpRequest) -> None:
        listener = self._listener
        try:
            content = await listener._answer(request, self._peer.copy())
            if not self.transport.is_closing():
                keep_alive = listener._keeps_connections() and request.keep_alive
                self.transport.write(json_reply(content, keep_alive))
                if not keep_alive:
                    self._finished = True
                    self.transport.close()
        except WebhookHttpError as error:
            self._refuse(error)
        except BaseException:
            self._finished = True
            self.transport.abort()
            raise
        finally:
            listener._calls.discard(self._call)
        self._answering = False
        self._process_next()

    def _refuse(self, error: WebhookHttpError) -> None:
        logger.debug("A webhook call got the status %d: %s", error.status, error)
        self._finish(error_reply(error))

    def _finish(self, reply: bytes) -> None:
        self._finished = True
        if not self.transport.is_closing():
            self.transport.write(reply)
            # To close on a client that is still sending would reset the connection, and it would never see the reply.
            self.transport.resume_reading()
            self._timer.cancel()
            self._timer = self._loop.call_later(_GRACE, self.transport.abort)

    def _drop_if_idle(self) -> None:
        if self._was_active or self._answering:
            self._was_active = self._answering
            self._timer = self._loop.call_later(self._listener._idle, self._drop_if_idle)
        else:
            self.transport.abort()


def _payload(request: HttpRequest) -> Json:
    if request.method != "POST":
        raise WebhookHttpError("A webhook takes only POST.", 405)
    try:
        payload = decode_json(request.body)
    except (ValueError, RecursionError):
        raise WebhookHttpError("The body is not JSON.") from None
    if not isinstance(payload, dict):
        raise WebhookHttpError("The body is not a JSON object.")
    return payload
