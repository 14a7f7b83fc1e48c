"""The connections to one endpoint."""

import time
from typing import Protocol

from yarl import URL

from tidewheel.client.auth.credentials import Endpoint
from tidewheel.client.transport.batching import ReplyBatcher
from tidewheel.client.transport.connection import Connection
from tidewheel.client.transport.dialing import dial, proxy_headers, set_tcp_options
from tidewheel.client.transport.messages import Request, Response


class Transport(Protocol):
    """Sends requests to one endpoint. It follows no redirect, and raises only `TransportError`."""

    async def open(self, request: Request) -> Response:
        """Send a request, and return once the reply's headers have arrived."""

    def close_idle(self) -> None:
        """Close the connections that carry no request."""

    def abort(self) -> None:
        """Fail every request that is under way, except those that have become WebSockets."""

    def close(self) -> None:
        """Close each connection as soon as it carries no request."""


class ConnectionPool:
    """The `Transport`. It has no limit, since watches hold their connections and would in the end block all else."""

    def __init__(self, endpoint: Endpoint, batcher: ReplyBatcher) -> None:
        self._endpoint, self._batcher = endpoint, batcher
        server, proxy = URL(endpoint.server, encoded=True), URL(endpoint.proxy or "")
        self._root = server.raw_path.rstrip("/")
        self._headers = [("Host", server.raw_authority), ("Accept-Encoding", "gzip"), *endpoint.impersonation]
        if server.scheme == "http" and proxy.scheme.startswith("http"):
            # With no TLS there is no tunnel, and the proxy reads each request.
            self._root = endpoint.server
            self._headers += proxy_headers(proxy)
        self._idle: dict[Connection, None] = {}
        self._busy: set[Connection] = set()
        self._is_closed = False

    async def open(self, request: Request) -> Connection:
        method, target, headers, body, timeouts, _, is_deferrable, is_upgrade = request
        if is_upgrade:
            # It stays out of the pool even if it is refused, since the API server then closes it without saying so.
            await dial(connection := Connection(Connection.abort), self._endpoint, timeouts.connect)
            # This limit would end the connection of a command that is slow to read its input.
            set_tcp_options(connection.socket, {"TCP_USER_TIMEOUT": 0})
        elif (idle := self._take_idle()) is not None:
            self._busy.add(connection := idle)
        else:
            began = time.monotonic()
            await dial(connection := Connection(self._release), self._endpoint, timeouts.connect)
            self._busy.add(connection)
            if timeouts.total:
                timeouts = timeouts._replace(total=timeouts.total - (time.monotonic() - began))
        if is_deferrable:
            self._batcher.add(connection)
        try:
            connection.send(Request(method, self._root + target, (*self._headers, *headers), body, timeouts))
            await connection.read_headers()
        except BaseException:
            connection.abort()
            self._release(connection)  # A new one may have closed before it was added.
            raise
        return connection

    def close_idle(self) -> None:
        for connection in list(self._idle):
            connection.abort()

    def abort(self) -> None:
        for connection in [*self._idle, *self._busy]:
            connection.abort()

    def close(self) -> None:
        self._is_closed = True
        self.close_idle()

    def _take_idle(self) -> Connection | None:
        while self._idle:
            # The one used last, so that those of a past burst are left to expire.
            if not (connection := self._idle.popitem()[0]).is_stale():
                return connection
            connection.abort()
        return None

    def _release(self, connection: Connection) -> None:
        self._busy.discard(connection)
        self._batcher.discard(connection)
        if connection.failure is not None:
            self._idle.pop(connection, None)
        elif self._is_closed:
            connection.abort()
        else:
            self._idle[connection] = None
