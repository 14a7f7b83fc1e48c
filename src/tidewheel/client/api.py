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
from typing import NamedTuple, Self
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from tidewheel.client.auth.credentials import Credentials, CredentialsError, CredentialSource, Endpoint
from tidewheel.client.errors import ApiError, Expired, RequestError, Unauthorized, Unreachable, api_error
from tidewheel.client.fence import check_fence
from tidewheel.client.limiter import PriorityLimiter, is_backlog
from tidewheel.client.transport.batching import ReplyBatcher
from tidewheel.client.transport.connections import ConnectionPool, send_once
from tidewheel.client.transport.websocket import Channels, Refused
from tidewheel.objects.codec import encode_json

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

# A request stops counting against the limit after this long, so a hanging webhook on one kind cannot take every place.
_SLOW = 1.0
_ATTEMPTS = 3
_BROKEN = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)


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
    content: bytes

    def clock_skew(self) -> timedelta:
        """How far the server's clock is ahead of ours, going by a reply that has just come. Zero if it does not say."""
        with suppress(ValueError, TypeError):
            skew = parsedate_to_datetime(self.headers.get("Date", "")) - datetime.now(UTC)
            # The header has whole seconds, and has been on its way for a while.
            if abs(skew) > timedelta(seconds=2):
                return skew
        return timedelta()


class _Silent(Unreachable):
    """A connection sent nothing for too long."""


_timeouts = lru_cache(16)(aiohttp.ClientTimeout)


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
        self.reply_batcher: ReplyBatcher | None = None
        self._pool: ConnectionPool | None = None
        self.is_closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections as soon as the requests under way have ended."""
        self.is_closed = True
        if self._pool is not None:
            await self._retire(self._pool)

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
        limiter, batcher = (self._reads, None) if method == "GET" else (self._writes, self.reply_batcher)
        is_awaited = batcher is not None and not is_backlog()
        await limiter.acquire()
        began, inside = time.monotonic(), True

        def release() -> None:
            nonlocal inside
            if inside:
                inside = False
                limiter.release()

        slow_timer = asyncio.get_running_loop().call_later(_SLOW, release)
        if batcher is not None:
            batcher.awaited += is_awaited
        try:
            silence, total, attempt = self.limits.reply, self.limits.request, 0
            if data is not None and total is not None and total > silence:
                total = None  # The reply to a write is short, so the limit on silence comes first.
            while True:
                attempt += 1
                try:
                    timeout = self._timeout(silence, total)
                    async with self._open(method, path, params, headers, data, timeout, once=once) as reply:
                        return Reply(reply.status, reply.headers, await reply.read())
                except RequestError as error:
                    if once and isinstance(error, Unreachable):
                        raise
                    if attempt == _ATTEMPTS or not _worth_repeating(error, method, attempt):
                        raise
                    if isinstance(error, _Silent):
                        # On a new connection, silence more likely means a slow server than a dead path.
                        total = self.limits.request
                        silence = max(silence * 4, total or 0)
                    await asyncio.sleep(error.retry_after)
        finally:
            slow_timer.cancel()
            if batcher is not None:
                batcher.awaited -= is_awaited
                if limiter.has_waiters and not is_awaited:
                    batcher.replied(time.monotonic() - began)
            release()

    async def stream(
        self, path: str, params: Mapping[str, str], headers: Mapping[str, str] | None = None
    ) -> AsyncGenerator[list[bytes], None]:
        """Yield the lines of a long reply as they arrive, and first an empty batch once it has begun.

        Ask the server to end the reply within `limits.silence`: a longer silence drops every connection.
        """
        timeout = self._timeout(self.limits.silence, None)
        async with self._open("GET", path, params, headers, None, timeout, is_watch=True) as response:
            # The limit on silence is lost if a user closes the session that they gave.
            overdue = asyncio.get_running_loop().call_later(self.limits.silence * 2 + self.limits.reply, response.close)
            try:
                yield []
                unfinished: list[bytes] = []
                while chunk := await response.content.readany():
                    *lines, rest = chunk.split(b"\n")
                    if lines:
                        lines[0] = b"".join((*unfinished, lines[0]))
                        unfinished.clear()
                        yield lines
                    unfinished.append(rest)
            finally:
                overdue.cancel()

    async def download(self, path: str, params: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        """Yield a reply in pieces as they arrive, however long it stays silent. One that is cut raises."""
        for is_last in (False, True):
            try:
                async with self._open("GET", path, params, None, None, self._timeout(None, None)) as response:
                    while chunk := await response.content.readany():
                        yield chunk
                    return
            except Unauthorized:
                if is_last:
                    raise

    async def upgrade(self, path: str, params: Sequence[tuple[str, str]], protocols: Sequence[str]) -> Channels:
        """Open a WebSocket, which counts as a write. The request is repeated only after a 401."""
        try:
            return await self._upgrade(path, params, protocols)
        except Unauthorized:
            return await self._upgrade(path, params, protocols)

    async def _upgrade(self, path: str, params: Sequence[tuple[str, str]], protocols: Sequence[str]) -> Channels:
        # It waits for its turn, but takes no place: it may stay open for hours.
        await self._writes.acquire()
        self._writes.release()
        try:
            credentials = await self.source.get()
        except CredentialsError as error:
            raise Unreachable(str(error)) from error
        check_fence()
        # The request is passed on to the kubelet, which refuses one that accepts only JSON.
        endpoint, headers, code = credentials.endpoint, {**self._headers, "Accept": "*/*", **credentials.headers}, None
        server = URL(endpoint.server, encoded=True)
        end_trace = None if self.trace is None else self.trace("GET", server, path, headers)
        try:
            async with asyncio.timeout(self.limits.reply):
                channels = await Channels.open(endpoint, path, params, headers, protocols, self.limits.connect)
            code = 101
        except Refused as reply:
            if (code := reply.code) == 401:
                self.source.reject(credentials)
            raise api_error("GET", path, code, reply.content, reply.headers, credentials.origin) from None
        except (aiohttp.ClientError, OSError) as error:
            # aiohttp's errors quote the URL, and with it a command's arguments.
            raise Unreachable(_explain(error, credentials)) from None
        finally:
            if self.on_request is not None:
                self.on_request("GET", server.raw_authority, code)
            if end_trace is not None:
                end_trace(code)
        return channels

    def _timeout(self, silence: float | None, total: float | None) -> aiohttp.ClientTimeout:
        return _timeouts(total=total, connect=self.limits.connect, sock_read=silence)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
        data: bytes | None,
        timeout: aiohttp.ClientTimeout,
        is_watch: bool = False,
        once: bool = False,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            credentials = await self.source.get()
        except CredentialsError as error:
            raise Unreachable(str(error)) from error
        if method != "GET":
            # As late as can be, since the wait at the limiter or for credentials may have been long.
            check_fence()
        if (pool := self._pool) is not None and pool.endpoint is credentials.endpoint:
            pool.users += 1
        else:
            pool = await self._pool_for(credentials.endpoint)
        query = _query(*params.items()) if params else ""
        response, headers = None, {**self._headers, **credentials.headers, **(headers or {})}
        end_trace = None if self.trace is None or is_watch else self.trace(method, pool.server, path, headers)
        try:
            if pool.session.closed:
                raise aiohttp.ClientConnectionError("Connection closed")
            async with pool.session.request(
                method,
                URL.build(
                    scheme=pool.server.scheme,
                    authority=pool.server.raw_authority,
                    path=pool.root + path,
                    query_string=query,
                    encoded=True,
                ),
                data=data,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                raise_for_status=False,
                middlewares=(send_once,) if once else None,
                **pool.options,
            ) as response:
                if self.on_request is not None:
                    self.on_request(method, pool.host, response.status)
                if pool.session.closed:
                    raise aiohttp.ClientConnectionError("Connection closed")
                pool.replies.add(response)
                try:
                    if response.status >= 300 and response.status != 304:
                        content = await response.read()
                        if response.status == 401:
                            self.source.reject(credentials)
                        raise api_error(method, path, response.status, content, response.headers, credentials.origin)
                    yield response
                finally:
                    pool.replies.discard(response)
                    # An unfinished reply's connection is of no more use, and a TLS shutdown could take 30 s.
                    if response.connection is not None and response.connection.transport is not None:
                        response.connection.transport.abort()
        except aiohttp.SocketTimeoutError as error:
            # Whatever silenced one connection has probably silenced the idle ones too.
            await self._retire(pool)
            if is_watch:
                # The path is surely dead, so do not let the other requests find out one by one.
                await pool.close()
            raise _Silent(f"The connection to {credentials.endpoint.server} went silent.") from error
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(_explain(error, credentials)) from error
        finally:
            if response is None and self.on_request is not None:
                self.on_request(method, pool.host, None)
            if end_trace is not None:
                end_trace(None if response is None else response.status)
            pool.users -= 1
            if pool is not self._pool and not pool.users:
                await pool.close()

    async def _pool_for(self, endpoint: Endpoint) -> ConnectionPool:
        if self.is_closed:
            raise Unreachable("The client is closed.")
        old = pool = self._pool
        if pool is None or (pool.endpoint is not endpoint and pool.endpoint != endpoint):
            pool = self._pool = ConnectionPool(endpoint)
        pool.users += 1
        if old is not None and old is not pool:
            await self._retire(old)
        return pool

    async def _retire(self, pool: ConnectionPool) -> None:
        if self._pool is pool:
            self._pool = None
        if not pool.users:
            await pool.close()


def _worth_repeating(error: RequestError, method: str, attempt: int) -> bool:
    if isinstance(error, Unauthorized):
        return attempt == 1
    if isinstance(error, Expired):
        return False
    if isinstance(error, ApiError):
        return 0 < error.retry_after <= 10 and (error.code == 429 or method == "GET")
    # The request may have landed. Only a create is not idempotent or guarded.
    cause = error.__cause__
    broke = isinstance(cause, _BROKEN) and not isinstance(cause, aiohttp.ClientConnectorError)
    lost = broke or isinstance(error, _Silent)
    return lost and attempt == 1 and method != "POST"


def _explain(error: Exception, credentials: Credentials) -> str:
    server, origin = credentials.endpoint.server, credentials.origin
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", error.certificate_error)
        return f"Cannot trust the API server at {server}: {cause}. Check the certificate authority in {origin}."
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        os_error = getattr(error, "os_error", None)
        cause = (os_error.strerror or type(os_error).__name__) if os_error else "no answer in time"
        return (
            f"Cannot reach the API server at {server}: {cause}. "
            f"Check that the cluster is running, and that {origin} is the one you mean."
        )
    if isinstance(error, aiohttp.ClientResponseError):
        # Its own text includes the request's URL, and with it a proxy's password.
        return f"The request to {server} failed on the way: {error.status} {error.message}."
    return f"The connection to {server} broke: {(str(error) or type(error).__name__).rstrip('.')}."
