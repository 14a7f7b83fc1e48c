"""WebSockets that carry Kubernetes' numbered channels. Nothing else knows which library speaks the protocol."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Self
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from tidewheel.client.auth.credentials import Endpoint
from tidewheel.client.errors import Unreachable
from tidewheel.client.fence import check_fence
from tidewheel.client.transport.connections import ConnectionPool, send_once

V4, V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"

# Load balancers drop a connection that has been idle for a minute or so.
_PING_AFTER = 20.0
_NORMAL_CLOSURE = (1000).to_bytes(2)


class Refused(Exception):
    """The server answered the request for a WebSocket with an ordinary reply."""

    def __init__(self, code: int, content: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(code)
        self.code, self.content, self.headers = code, content, headers


class Channels:
    """One WebSocket, on a connection of its own. Each message begins with the number of its channel."""

    protocol: str
    _socket: aiohttp.ClientWebSocketResponse

    def __init__(self) -> None:
        self._resources = AsyncExitStack()
        self._waiting_since: float | None = None

    @classmethod
    async def open(
        cls,
        endpoint: Endpoint,
        path: str,
        params: Sequence[tuple[str, str]],
        headers: Mapping[str, str],
        protocols: Sequence[str],
        connect_timeout: float,
    ) -> Self:
        """Send the request once, and follow no redirect. Raises `Refused`, or the errors of any other request."""
        self = cls()
        async with AsyncExitStack() as stack:
            pool = ConnectionPool(endpoint)
            stack.push_async_callback(pool.close)

            async def require_upgrade(
                request: aiohttp.ClientRequest, send: Callable[..., Awaitable[aiohttp.ClientResponse]]
            ) -> aiohttp.ClientResponse:
                response = await send(request)
                stack.callback(_abort, response)
                if response.status != 101:
                    raise Refused(response.status, await response.read(), response.headers)
                return response

            # `ws_connect` drops the reason for a refusal, and takes middleware only from its session.
            session = aiohttp.ClientSession(
                connector=pool.session.connector,
                connector_owner=False,
                headers=pool.session.headers,
                timeout=aiohttp.ClientTimeout(connect=connect_timeout),
                middlewares=(require_upgrade, send_once),
            )
            stack.push_async_callback(session.close)
            url = URL(f"{endpoint.server}{path}?{urlencode(params)}", encoded=True)
            self._socket = await session.ws_connect(
                url, headers=headers, protocols=protocols, autoclose=False, **pool.options
            )
            if self._socket.protocol is None:
                raise aiohttp.ClientConnectionError(f"the server does not speak {' or '.join(protocols)}")
            self.protocol = self._socket.protocol
            with suppress(AttributeError, OSError):
                # This limit would also end the connection of a command that is slow to read its input.
                option = getattr(socket, "TCP_USER_TIMEOUT")  # noqa: B009 (only Linux has it)
                self._socket.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, option, 0)
            stack.callback(asyncio.create_task(self._keep_alive()).cancel)
            self._resources = stack.pop_all()
        return self

    async def send(self, channel: int, data: bytes) -> bool:
        """Send a message, and return whether the connection took it. If not, `receive` will tell why."""
        check_fence()
        return await self._send_frame(bytes([channel]) + data, aiohttp.WSMsgType.BINARY)

    async def receive(self) -> tuple[int, bytes] | None:
        """Return the next message that has data, or None once the server has closed. Raises `Unreachable` if cut."""
        while True:
            self._waiting_since = time.monotonic()
            try:
                message = await self._socket.receive()
            except (aiohttp.ClientError, OSError) as error:
                raise Unreachable("The connection to the pod broke.") from error
            finally:
                self._waiting_since = None
            if message.type is aiohttp.WSMsgType.CLOSE and message.data in (0, 1000):
                return None
            if message.type is not aiohttp.WSMsgType.BINARY:
                raise Unreachable("The connection to the pod broke.")
            if len(message.data) > 1:
                return message.data[0], message.data[1:]

    async def wait_for_silence(self, seconds: float) -> None:
        """Return once `receive` has waited for this long from now on. A reader that is behind is not waiting."""
        left = seconds
        while left > 0:
            await asyncio.sleep(left)
            left = seconds if self._waiting_since is None else self._waiting_since + seconds - time.monotonic()

    async def finish(self) -> None:
        """Ask the server to close, after it has read all that was sent."""
        await self._send_frame(_NORMAL_CLOSURE, aiohttp.WSMsgType.CLOSE)

    async def aclose(self) -> None:
        """End the connection at once."""
        await self._resources.aclose()

    async def _keep_alive(self) -> None:
        # A ping that reaches a server which has just closed resets the connection, and loses what is still unread.
        # No pong is required: the server reads nothing more while a command leaves its input unread.
        while True:
            await self.wait_for_silence(_PING_AFTER)
            await self._send_frame(b"", aiohttp.WSMsgType.PING)

    async def _send_frame(self, data: bytes, type: aiohttp.WSMsgType) -> bool:
        try:
            await self._socket.send_frame(data, type)
        except (aiohttp.ClientError, OSError):
            return False
        return True


def _abort(response: aiohttp.ClientResponse) -> None:
    if response.connection is not None and response.connection.transport is not None:
        response.connection.transport.abort()
    response.close()
