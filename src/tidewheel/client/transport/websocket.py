"""WebSockets that carry Kubernetes' numbered channels. Nothing else knows that wsproto speaks the protocol."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence

from wsproto import events
from wsproto.connection import CLIENT, Connection, ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import LocalProtocolError, generate_accept_token, generate_nonce

from tidewheel.client.errors import Unreachable
from tidewheel.client.fence import check_fence
from tidewheel.client.transport.messages import Response, TransportError

# Load balancers drop a connection that has been idle for a minute or so.
_PING_AFTER = 20.0
_BROKE = "The connection to the pod broke."


def upgrade_headers(protocols: Sequence[str]) -> dict[str, str]:
    """Return the headers of a request for a WebSocket that speaks one of these protocols."""
    return {
        # The request is passed on to the kubelet, which refuses one that accepts only JSON.
        "Accept": "*/*",
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": generate_nonce().decode(),
        "Sec-WebSocket-Protocol": ",".join(protocols),
    }


class Channels:
    """One WebSocket, on a connection of its own. Each message begins with the number of its channel."""

    def __init__(self, response: Response, asked: dict[str, str]) -> None:
        """Take over the reply to a request that had these `upgrade_headers`. Raises `TransportError` if it is amiss."""
        token, protocols = generate_accept_token(asked["Sec-WebSocket-Key"].encode()), asked["Sec-WebSocket-Protocol"]
        self.protocol = response.headers.get("sec-websocket-protocol", "")
        is_accepted = response.code == 101 and response.headers.get("sec-websocket-accept") == token.decode()
        if not is_accepted or self.protocol not in protocols.split(","):
            raise TransportError(f"the server does not speak {protocols.replace(',', ' or ')}")
        self._response = response
        self._frames = Connection(CLIENT)
        self._events: deque[events.Event] = deque()
        self._message = bytearray()
        self._waiting_since: float | None = None
        self._pinging = asyncio.create_task(self._keep_alive())

    async def send(self, channel: int, data: bytes) -> bool:
        """Send a message, and return whether the connection took it. If not, `receive` will tell why."""
        check_fence()
        try:
            if is_written := self._write(events.BytesMessage(bytes([channel]) + data)):
                await self._response.drain()
        except TransportError:
            return False
        return is_written

    async def receive(self) -> tuple[int, bytes] | None:
        """Return the next message that has data, or None once the server has closed. Raises `Unreachable` if cut."""
        while True:
            match await self._next_event():
                case events.BytesMessage(data=data, message_finished=is_finished):
                    self._message += data
                    if is_finished:
                        message, self._message = self._message, bytearray()
                        if len(message) > 1:
                            return message[0], bytes(message[1:])
                case events.Ping() as ping:
                    self._write(ping.response())
                case events.CloseConnection(code=CloseReason.NORMAL_CLOSURE | CloseReason.NO_STATUS_RCVD):
                    return None
                case events.CloseConnection() | events.TextMessage():
                    raise Unreachable(_BROKE)

    async def wait_for_silence(self, seconds: float) -> None:
        """Return once `receive` has waited for this long from now on. A reader that is behind is not waiting."""
        left = seconds
        while left > 0:
            await asyncio.sleep(left)
            left = seconds if self._waiting_since is None else self._waiting_since + seconds - time.monotonic()

    async def finish(self) -> None:
        """Ask the server to close, after it has read all that was sent."""
        self._write(events.CloseConnection(CloseReason.NORMAL_CLOSURE))

    async def aclose(self) -> None:
        """End the connection at once."""
        self._pinging.cancel()
        self._response.close()

    async def _next_event(self) -> events.Event:
        while not self._events:
            self._waiting_since = time.monotonic()
            try:
                self._frames.receive_data(await self._response.read() or None)
            except (TransportError, LocalProtocolError) as error:
                raise Unreachable(_BROKE) from error
            finally:
                self._waiting_since = None
            self._events += self._frames.events()
        return self._events.popleft()

    async def _keep_alive(self) -> None:
        # A ping that reaches a server which has just closed resets the connection, and loses what is still unread.
        # No pong is required: the server reads nothing more while a command leaves its input unread.
        while True:
            await self.wait_for_silence(_PING_AFTER)
            self._write(events.Ping())

    def _write(self, event: events.Event) -> bool:
        if is_open := self._frames.state is ConnectionState.OPEN:
            self._response.write(self._frames.send(event))
        return is_open
