"""Requests to one API server.

Every failure is a `RequestError`. A request is repeated here only where that is safe and likely to work at once;
waiting out an outage is left to the caller, who knows whether the request is still wanted.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, TypeAlias
from urllib.parse import urlencode

from yarl import URL

from tidewheel.client.auth.credentials import Credentials, CredentialsError, CredentialSource, Endpoint
from tidewheel.client.errors import ApiError, Expired, RequestError, Unauthorized, Unreachable, api_error
from tidewheel.client.fence import check_fence
from tidewheel.client.limiter import PriorityLimiter, is_backlog
from tidewheel.client.transport.batching import ReplyBatcher
from tidewheel.client.transport.messages import (
    Broken,
    ConnectFailed,
    Request,
    Response,
    Silent,
    Timeouts,
    TransportError,
    Untrusted,
    read_all,
)
from tidewheel.client.transport.pool import ConnectionPool, Transport
from tidewheel.objects.codec import encode_json

if TYPE_CHECKING:
    from tidewheel.client.transport.websocket import Channels

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

# A request stops counting against the limit after this long, so a hanging webhook on one kind cannot take every place.
_SLOW = 1.0
_ATTEMPTS = 3

_Purpose: TypeAlias = Literal["read", "watch", "write", "backlog", "upgrade"]
"""What a request is for. A `backlog` request is a write that nobody is waiting for."""


@dataclass(slots=True)
class Limits:
    """The timeouts of a client, in seconds, and how many requests it sends at once."""

    silence: float = 25.0
    """Seconds without a byte after which a watch's connection is taken to be dead."""
    reply: float = 70.0
    """The same for any other request. By default the API server itself gives up on one after 60 s."""
    connect: float = 10.0
    request: float | None = 300.0
    in_flight: int = 16
    """Reads at once, and writes at once."""


class Reply(NamedTuple):
    """A successful HTTP response, read whole."""

    code: int
    headers: Mapping[str, str]
    """Their names are in lower case."""
    content: bytes

    def clock_skew(self) -> timedelta:
        """How far the server's clock is ahead of ours, going by a reply that has just come. Zero if it does not say."""
        with suppress(ValueError, TypeError):
            skew = parsedate_to_datetime(self.headers.get("date", "")) - datetime.now(UTC)
            # The header has whole seconds, and has been on its way for a while.
            if abs(skew) > timedelta(seconds=2):
                return skew
        return timedelta()


@lru_cache(64)
def _query(*params: tuple[str, str]) -> str:
    return urlencode(params)


class RestClient:
    """Sends requests to one API server, with current credentials, by priority, and only a few at a time."""

    def __init__(self, source: CredentialSource, limits: Limits | None = None, user_agent: str = "tidewheel") -> None:
        self.source = source
        self.limits = limits or Limits()
        self.on_request: Callable[[str, str, int | None], None] | None = None
        """Called with each request's method, host and status. The status is None if no reply came."""
        self.trace: Callable[[str, URL, str, dict[str, str]], Callable[[int | None], None]] | None = None
        """Called before each request but a watch, and may add to its headers. What it returns is given the status."""
        self._headers = {"User-Agent": user_agent, "Accept": JSON}
        self._reads = PriorityLimiter(self.limits.in_flight)
        self._writes = PriorityLimiter(self.limits.in_flight)
        self._batcher = ReplyBatcher()
        self._transport: Transport | None = None
        self._endpoint: Endpoint | None = None
        self._server = URL()
        self.is_closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections as soon as the requests under way have ended."""
        self.is_closed = True
        if self._transport is not None:
            self._transport.close()
            await asyncio.sleep(0)  # The sockets are closed in the loop's next turn, which may be its last.

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = JSON,
    ) -> bytes:
        """Send a request with an optional JSON body, and return the reply's body."""
        if body is None:
            return (await self.send(method, path, params)).content
        return (await self.send(method, path, params, {"Content-Type": content_type}, encode_json(body))).content

    async def send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
        *,
        once: bool = False,
    ) -> Reply:
        """Send a request as it is given, repeat it where that is safe, and return the reply.

        With `once`, it is repeated only if the server has said that it did nothing.
        """
        purpose: _Purpose = "read" if method == "GET" else "backlog" if is_backlog() else "write"
        limiter, query = self._reads if purpose == "read" else self._writes, _query(*params.items()) if params else ""
        await limiter.acquire()
        began, inside = time.monotonic(), True

        def release() -> None:
            nonlocal inside
            if inside:
                inside = False
                limiter.release()

        slow_timer = asyncio.get_running_loop().call_later(_SLOW, release)
        if purpose == "write":
            self._batcher.note_awaited(1)
        try:
            silence, total, attempt = self.limits.reply, self.limits.request, 0
            while True:
                attempt += 1
                timeouts = Timeouts(self.limits.connect, silence, total)
                try:
                    async with self._call(method, path, query, headers, data, timeouts, purpose, once) as response:
                        return Reply(response.code, response.headers, await read_all(response))
                except RequestError as error:
                    if once and isinstance(error, Unreachable):
                        raise
                    if attempt == _ATTEMPTS or not _worth_repeating(error, method, attempt):
                        raise
                    if isinstance(error.__cause__, Silent):
                        # On a new connection, silence more likely means a slow server than a dead path.
                        silence = max(silence * 4, total or 0)
                    await asyncio.sleep(error.retry_after)
        finally:
            slow_timer.cancel()
            if purpose == "write":
                self._batcher.note_awaited(-1)
            elif purpose == "backlog" and limiter.has_waiters:
                self._batcher.replied(time.monotonic() - began)
            release()

    async def stream(
        self, path: str, params: Mapping[str, str], headers: Mapping[str, str] | None = None
    ) -> AsyncGenerator[list[bytes], None]:
        """Yield the lines of a long reply as they arrive, and first an empty batch once it has begun.

        Ask the server to end the reply within `limits.silence`: a longer silence drops every connection.
        """
        timeouts = Timeouts(self.limits.connect, self.limits.silence)
        async with self._call("GET", path, urlencode(params), headers, None, timeouts, "watch") as response:
            yield []
            unfinished: list[bytes] = []
            while chunk := await response.read():
                *lines, rest = chunk.split(b"\n")
                if lines:
                    lines[0] = b"".join((*unfinished, lines[0]))
                    unfinished.clear()
                    yield lines
                unfinished.append(rest)

    async def download(self, path: str, params: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        """Yield a reply in pieces as they arrive, however long it stays silent. One that is cut raises."""
        timeouts = Timeouts(self.limits.connect)
        for is_last in (False, True):
            try:
                async with self._call("GET", path, urlencode(params), None, None, timeouts, "read") as response:
                    while chunk := await response.read():
                        yield chunk
                    return
            except Unauthorized:
                if is_last:
                    raise

    async def upgrade(self, path: str, params: Sequence[tuple[str, str]], protocols: Sequence[str]) -> "Channels":
        """Open a WebSocket, which counts as a write. The request is repeated only after a 401."""
        try:
            return await self._upgrade(path, params, protocols)
        except Unauthorized:
            return await self._upgrade(path, params, protocols)

    async def _upgrade(self, path: str, params: Sequence[tuple[str, str]], protocols: Sequence[str]) -> "Channels":
        from tidewheel.client.transport.websocket import Channels, upgrade_headers

        # It waits for its turn, but takes no place: it may stay open for hours.
        await self._writes.acquire()
        self._writes.release()
        headers, timeouts = upgrade_headers(protocols), Timeouts(self.limits.connect, self.limits.reply)
        async with self._call("GET", path, urlencode(params), headers, None, timeouts, "upgrade", True) as response:
            return Channels(response, headers)

    @asynccontextmanager
    async def _call(
        self,
        method: str,
        path: str,
        query: str,
        headers: Mapping[str, str] | None,
        data: bytes | None,
        timeouts: Timeouts,
        purpose: _Purpose,
        once: bool = False,
    ) -> AsyncIterator[Response]:
        """Send a request once, and give its reply unless that is an error."""
        try:
            credentials = await self.source.get()
        except CredentialsError as error:
            raise Unreachable(str(error)) from error
        if purpose not in ("read", "watch"):
            # As late as can be, since the wait at the limiter or for credentials may have been long.
            check_fence()
        transport = self._transport_for(credentials.endpoint)
        server, code = self._server, None
        headers = {**self._headers, **credentials.headers, **(headers or {})}
        end_trace = None if self.trace is None or purpose == "watch" else self.trace(method, server, path, headers)
        target, is_deferrable = f"{path}?{query}" if query else path, purpose in ("watch", "backlog")
        request = Request(method, target, headers.items(), data, timeouts, once, is_deferrable, purpose == "upgrade")
        try:
            response = await transport.open(request)
            code, is_handed_on = response.code, False
            try:
                if self.on_request is not None:
                    self.on_request(method, server.raw_authority, code)
                if code >= 300 and code != 304:
                    content = await read_all(response)
                    if code == 401:
                        self.source.reject(credentials)
                    raise api_error(method, path, code, content, response.headers, credentials.origin)
                yield response
                is_handed_on = purpose == "upgrade"
            finally:
                if not is_handed_on:
                    response.close()
        except TransportError as error:
            if isinstance(error, Silent) and purpose == "watch":
                # The path is surely dead, so do not let the other requests find out one by one.
                transport.abort()
            elif isinstance(error, Silent | Broken):
                # Whatever has ended one connection has probably ended the idle ones too.
                transport.close_idle()
            # The transport's frames may have a proxy's password among their variables, which error trackers show.
            raise Unreachable(_explain(error, credentials)) from error.with_traceback(None)
        finally:
            if code is None and self.on_request is not None:
                self.on_request(method, server.raw_authority, None)
            if end_trace is not None:
                end_trace(code)

    def _transport_for(self, endpoint: Endpoint) -> Transport:
        if self.is_closed:
            raise Unreachable("The client is closed.")
        if self._transport is None or (self._endpoint is not endpoint and self._endpoint != endpoint):
            if self._transport is not None:
                self._transport.close()
            self._server = URL(endpoint.server, encoded=True)
            if endpoint.session is None:
                self._transport = ConnectionPool(endpoint, self._batcher)
            else:
                from tidewheel.client.transport.session import SessionTransport

                self._transport = SessionTransport(endpoint.server, endpoint.session)
        self._endpoint = endpoint
        return self._transport


def _worth_repeating(error: RequestError, method: str, attempt: int) -> bool:
    if isinstance(error, Unauthorized):
        return attempt == 1
    if isinstance(error, Expired):
        return False
    if isinstance(error, ApiError):
        return 0 < error.retry_after <= 10 and (error.code == 429 or method == "GET")
    # The request may have landed. Only a create is not idempotent or guarded.
    return isinstance(error.__cause__, Broken | Silent) and attempt == 1 and method != "POST"


def _explain(error: TransportError, credentials: Credentials) -> str:
    server, origin, cause = credentials.endpoint.server, credentials.origin, str(error).rstrip(".")
    if isinstance(error, Untrusted):
        return f"Cannot trust the API server at {server}: {cause}. Check the certificate authority in {origin}."
    if isinstance(error, ConnectFailed):
        return (
            f"Cannot reach the API server at {server}: {cause}. "
            f"Check that the cluster is running, and that {origin} is the one you mean."
        )
    return f"The connection to {server} {'went silent' if isinstance(error, Silent) else f'broke: {cause}'}."
