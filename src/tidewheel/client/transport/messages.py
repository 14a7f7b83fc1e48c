"""What the client and its transport pass to each other: requests, replies, timeouts and failures."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

V4, V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"
"""The protocols that Kubernetes speaks over a WebSocket."""


class Timeouts(NamedTuple):
    """The limits of one request, in seconds."""

    connect: float
    silence: float | None = None
    """For how long a reader may wait without a byte arriving. A 101 ends this limit."""
    total: float | None = None
    """Zero also stands for no limit, as it does in Kopf's settings."""


class Request(NamedTuple):
    """One HTTP request. `target` is its path and query, which are quoted already."""

    method: str
    target: str
    headers: Iterable[tuple[str, str]]
    body: bytes | None
    timeouts: Timeouts
    once: bool = False
    """Whether it must not be sent again even if its connection turns out to be closed."""
    is_deferrable: bool = False
    """Whether a `ReplyBatcher` may leave its reply unread for a moment."""
    is_upgrade: bool = False
    """Whether it asks for a WebSocket."""


class Response(Protocol):
    """A reply whose headers have arrived. Close it exactly once, whether or not all of it has been read."""

    code: int
    headers: Mapping[str, str]
    """Their names are in lower case."""

    async def read(self) -> bytes:
        """Return the next part of the body, or nothing at its end. After a 101, that is whatever the server sends."""

    def write(self, data: bytes) -> None:
        """Send bytes to a server that has answered 101."""

    async def drain(self) -> None:
        """Wait until the connection can take more."""

    def close(self) -> None:
        """End the request at once."""


async def read_all(response: Response) -> bytes:
    """Return the rest of a reply's body."""
    parts = []
    while part := await response.read():
        parts.append(part)
    return b"".join(parts)


class TransportError(Exception):
    """A request got no whole reply. The text gives the cause, and quotes neither the URL nor any header."""


class ConnectFailed(TransportError):
    """No connection could be made, so nothing was sent."""


class Untrusted(ConnectFailed):
    """The server's certificate could not be verified."""


class Broken(TransportError):
    """The other end closed or reset the connection. The request may have arrived."""


class Silent(TransportError):
    """The connection sent nothing for too long."""
