"""Sends requests through the aiohttp session of a Kopf login handler, which alone knows how to authenticate them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager

import aiohttp
from aiohttp.http import StreamWriter
from yarl import URL

from tidewheel.client.transport.messages import Broken, ConnectFailed, Request, Silent, TransportError, Untrusted


class SessionTransport:
    """A `Transport` whose connections belong to a user's session, and are left to that."""

    def __init__(self, server: str, session: aiohttp.ClientSession) -> None:
        self._server, self._session = server, session
        self._open: set[_SessionResponse] = set()

    async def open(self, request: Request) -> "_SessionResponse":
        if self._session.closed:
            raise ConnectFailed("the login handler's session is closed")
        async with _limited(request.timeouts.silence):
            response = await self._session.request(
                request.method,
                URL(self._server + request.target, encoded=True),
                data=request.body,
                headers=dict(request.headers),
                timeout=aiohttp.ClientTimeout(total=request.timeouts.total, connect=request.timeouts.connect),
                allow_redirects=False,
                raise_for_status=False,
                # These replace the session's own, which may be what authenticates it.
                middlewares=(_send_once, *getattr(self._session, "_middlewares", ())) if request.once else None,
            )
        return _SessionResponse(response, request.timeouts.silence, self._open)

    def close_idle(self) -> None:
        """Do nothing, since a session has no way to close only those."""

    def abort(self) -> None:
        for response in list(self._open):
            response.close()

    def close(self) -> None:
        """Do nothing, since the login closes the session."""


class _SessionResponse:
    """An aiohttp reply as a `Response`. After a 101, aiohttp takes it for the parser of the new protocol."""

    def __init__(self, response: aiohttp.ClientResponse, silence: float | None, open: set["_SessionResponse"]) -> None:
        self.code = response.status
        self.headers: Mapping[str, str] = response.headers
        self._response, self._content, self._silence, self._open = response, response.content, silence, open
        protocol = response.connection.protocol if self.code == 101 and response.connection is not None else None
        if protocol is not None:
            loop = asyncio.get_running_loop()
            self._content = aiohttp.StreamReader(protocol, 2**16, loop=loop)
            self._silence = None
            self._protocol, self._writer = protocol, StreamWriter(protocol, loop)
            protocol.set_parser(self, self._content)
        else:
            open.add(self)

    async def read(self) -> bytes:
        async with _limited(self._silence):
            try:
                return await self._content.readany()
            except RuntimeError:  # The session has been closed since the last read.
                raise Broken("it has been closed") from None

    def write(self, data: bytes) -> None:
        if self._protocol.transport is not None:
            self._protocol.transport.write(data)

    async def drain(self) -> None:
        if self._protocol.transport is None:
            raise Broken("it has been closed")
        async with _limited(None):
            await self._writer.drain()

    def close(self) -> None:
        self._open.discard(self)
        # A reply that has been read to its end has given its connection back. A TLS shutdown could take 30 s.
        if self._response.connection is not None and self._response.connection.transport is not None:
            self._response.connection.transport.abort()
        self._response.close()

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._content.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self._content.feed_eof()


@asynccontextmanager
async def _limited(silence: float | None) -> AsyncIterator[None]:
    """Limit the time of a block, and raise aiohttp's errors as ours. Theirs quote URLs, which may hold secrets."""
    try:
        async with asyncio.timeout(silence) as limit:
            yield
    except aiohttp.ClientConnectorCertificateError as error:
        raise Untrusted(getattr(error.certificate_error, "verify_message", "it was refused")) from None
    except aiohttp.ClientConnectorError as error:
        raise ConnectFailed(error.strerror or type(error.os_error).__name__) from None
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError, aiohttp.ClientConnectionResetError) as error:
        raise Broken(type(error).__name__) from None
    except (aiohttp.ClientError, OSError) as error:
        raise (Silent if limit.expired() else TransportError)(type(error).__name__) from None


async def _send_once(
    request: aiohttp.ClientRequest, send: Callable[..., Awaitable[aiohttp.ClientResponse]]
) -> aiohttp.ClientResponse:
    """A middleware that keeps aiohttp from repeating a GET, PUT or DELETE whose connection broke."""
    async with _limited(None):
        return await send(request)
