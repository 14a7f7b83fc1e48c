"""The HTTP connections to an endpoint."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from tidewheel.client.auth.credentials import Endpoint

# Load balancers forget idle connections without a word, so ours are dropped first.
_IDLE_SECONDS = 15
# A dead peer is noticed after 10 + 3 * 5 seconds. macOS calls the first of these TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
# No such probes are sent while a request is unacknowledged. On Linux that has a limit of its own, in milliseconds.
_KEEPALIVE["TCP_USER_TIMEOUT"] = 25_000


class ConnectionPool:
    """The connections to one endpoint. The client closes a pool that it has replaced when its last request ends."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.server = URL(endpoint.server, encoded=True)
        self.host = self.server.raw_authority.rpartition("@")[2]
        self.root = self.server.raw_path.rstrip("/")
        self.users = 0
        self.replies: set[aiohttp.ClientResponse] = set()
        self.options: dict[str, Any] = {}
        """The keyword arguments of `ClientSession.request` that the endpoint calls for."""
        if endpoint.proxy and not _is_socks(endpoint.proxy):
            self.options["proxy"] = endpoint.proxy
        if endpoint.server_name and endpoint.tls:
            self.options["server_hostname"] = endpoint.server_name
        self._sockets: WeakSet[socket.socket] = WeakSet()
        self.session = endpoint.session or self._open_session()

    async def close(self) -> None:
        """End every connection at once. A session that the user supplied stays open."""
        # Closing a session stops the timeouts of the replies that are being read, and does not wake their readers.
        for reply in list(self.replies):
            reply.close()
        if self.session is not self.endpoint.session and self.session.connector is not None:
            # aiohttp repeats a GET whose connection has closed, and fails an assertion if the session itself is closed.
            await self.session.connector.close()
        # aiohttp forgets the connection of a cancelled request while its TLS shutdown still waits for the server. That
        # connection would outlive the event loop.
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _open_session(self) -> aiohttp.ClientSession:
        proxy = self.endpoint.proxy
        # Watches hold their connections, so any limit would in the end block every other request.
        options: dict[str, Any] = {"limit": 0, "keepalive_timeout": _IDLE_SECONDS, "ssl": self.endpoint.tls or True}
        if proxy and _is_socks(proxy):
            from tidewheel.client.transport.socks import SocksConnector

            connector: aiohttp.TCPConnector = SocksConnector(proxy, self._prepare, **options)
        else:
            connector = (_HttpProxyConnector if proxy else aiohttp.TCPConnector)(
                socket_factory=lambda address: self._prepare(socket.socket(*address[:3])), **options
            )
        return aiohttp.ClientSession(
            connector=connector,
            headers=self.endpoint.impersonation,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
        )

    def _prepare(self, connection: socket.socket) -> socket.socket:
        self._sockets.add(connection)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            with suppress(AttributeError, OSError):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return connection


class _HttpProxyConnector(aiohttp.TCPConnector):
    """Says when the fault is the proxy's, since aiohttp's errors read as if the API server had failed."""

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        assert req.proxy is not None
        proxy = req.proxy.raw_host, req.proxy.port
        try:
            return await super().connect(req, *args, **kwargs)
        except aiohttp.ClientHttpProxyError as error:
            cause = f"{error.status} {error.message}"
        except (aiohttp.ClientResponseError, aiohttp.ServerDisconnectedError):
            cause = "it did not answer as an HTTP proxy does"
        except aiohttp.ClientConnectorError as error:
            if (error.host, error.port) != proxy:
                raise
            cause = str(error.__cause__ or error)
        # Raised out here so that it has no context: aiohttp's errors carry the request, and so the proxy's password.
        raise aiohttp.ClientConnectionError(f"the proxy at {proxy[0]}:{proxy[1]} failed: {cause}")


async def send_once(
    request: aiohttp.ClientRequest, send: Callable[..., Awaitable[aiohttp.ClientResponse]]
) -> aiohttp.ClientResponse:
    """A middleware that keeps aiohttp from repeating a GET, PUT or DELETE whose connection broke."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from error


def _is_socks(proxy: str) -> bool:
    return proxy.startswith("socks")
