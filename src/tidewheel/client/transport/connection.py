"""One HTTP/1.1 connection, which carries one request at a time.

httptools parses the replies. This module adds the timeouts, gzip and flow control. It exists because HTTP is an
operator's largest cost, and the general clients take at least 60% more CPU for a request.
"""

import asyncio
import math
import re
import string
import zlib
from collections.abc import Callable, Mapping
from socket import SO_RCVLOWAT, SOL_SOCKET, socket
from time import monotonic
from urllib.parse import quote

import httptools

from tidewheel.client.transport.messages import Broken, Request, Silent, TransportError

_MOST_UNREAD = 2**20
_MOST_DEFERRED = 60_000
# Load balancers forget idle connections without a word, so ours are dropped first.
_IDLE_SECONDS = 15.0
_GZIP = 16 + zlib.MAX_WBITS
_is_target = re.compile(r"[!-~]+").fullmatch


def _encode(request: Request) -> bytes:
    """Return the bytes of a request. Raises `ValueError` for a header that would break out of its place."""
    # A path may hold a mistyped apiVersion, to which the server should answer 404.
    target = request.target if _is_target(request.target) else quote(request.target, safe=string.punctuation)
    lines = [f"{request.method} {target} HTTP/1.1", *map(": ".join, request.headers)]
    if request.body or request.method not in ("GET", "CONNECT"):
        lines.append(f"Content-Length: {len(request.body or b'')}")
    head = "\r\n".join(lines)
    if not head.count("\n") == head.count("\r") == len(lines) - 1:
        raise ValueError("The header of a request can have no line break.")
    return b"%b\r\n\r\n%b" % (head.encode(), request.body or b"")


class Connection(asyncio.Protocol):
    """A connection, which is also the `Response` to its current request. The `on_` methods are the parser's callbacks.

    `on_release` is called when it is ready for another request, and when it has closed.
    """

    socket: socket
    tcp: asyncio.Transport
    transport: asyncio.Transport
    """The outermost layer of TLS, or `tcp` if there is none."""

    def __init__(self, on_release: Callable[["Connection"], None]) -> None:
        self.code = 0
        self.headers: Mapping[str, str] = {}
        self.failure: TransportError | None = None
        """Why the connection has closed, if it has."""
        self._on_release = on_release
        self._loop = asyncio.get_running_loop()
        self._parser: httptools.HttpResponseParser | None = None
        self._fields: dict[str, str] = {}
        self._parts: list[bytes] = []
        self._unread = 0
        self._decompressor: zlib._Decompress | None = None
        self._is_complete = self._is_reusable = self._is_full = self._is_deferred = False
        self._reader: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._silence = self._ends_at = self._silent_at = self._check_at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def send(self, request: Request) -> None:
        """Send a request. Its bytes hold the token, so they are in no variable that a traceback could show."""
        self.code, self._is_complete, self._is_reusable = 0, False, False
        self._parts.clear()  # What a proxy has added to its reply to CONNECT must not pass for the server's.
        _, silence, total = request.timeouts
        self._silence = math.inf if silence is None else silence
        self._ends_at = monotonic() + (total or math.inf)
        self._parser = httptools.HttpResponseParser(self)
        self.write(_encode(request))

    async def read_headers(self) -> None:
        """Wait until `code` and `headers` are those of the reply."""
        while not self.code:
            await self._wait()

    async def read(self) -> bytes:
        while not self._parts and not self._is_complete:
            await self._wait()
        data = b"".join(self._parts)
        self._parts.clear()
        self._unread = 0
        if self._is_full:
            self._is_full = False
            if not self.tcp.is_closing():
                self.tcp.resume_reading()
        return data

    def write(self, data: bytes) -> None:
        if self.failure is None and not self.tcp.is_closing():
            self.transport.write(data)

    async def drain(self) -> None:
        await self._writable.wait()
        if self.failure is not None or self.tcp.is_closing():
            raise Broken("it has been closed")
        # Or a writer that never has to wait would keep the loop from reading.
        await asyncio.sleep(0)

    def close(self) -> None:
        # A server may answer before it has read the whole request, whose rest would then pass for the next one.
        if self._is_reusable and not self._parts and self.failure is None and not self.tcp.get_write_buffer_size():
            self._ends_at = monotonic() + _IDLE_SECONDS
            self._check_by(self._ends_at)
            self._on_release(self)
        else:
            self.abort()

    def is_stale(self) -> bool:
        """Whether this idle connection is closing or has expired, though the loop has had no turn to say so."""
        return self.tcp.is_closing() or monotonic() >= self._ends_at

    def abort(self, failure: TransportError | None = None) -> None:
        """Close at once, since a TLS shutdown could take 30 s. A reader first gets what has arrived."""
        if self.failure is None:
            self.failure, self._parser = failure or TransportError("it has been closed"), None
            self.transport.abort()
            self.tcp.abort()
            if self._timer is not None:
                self._timer.cancel()
            self._wake_reader()
            self._writable.set()
            self._on_release(self)

    def defer_reading(self, is_deferred: bool) -> None:
        """Have the kernel keep a small reply to itself, so that it does not wake the process, or end that."""
        # `pause_reading` would not do: uvloop is still woken by each reply, only to ignore it.
        if is_deferred != self._is_deferred and not self.tcp.is_closing():
            self._is_deferred = is_deferred
            self.socket.setsockopt(SOL_SOCKET, SO_RCVLOWAT, _MOST_DEFERRED if is_deferred else 1)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.tcp = self.transport = transport  # type: ignore[assignment]

    def connection_lost(self, error: Exception | None) -> None:
        is_delimited = "content-length" in self._fields or "transfer-encoding" in self._fields
        if error is None and self.failure is None and self.code >= 200 and not is_delimited:
            self.on_message_complete()
        self.abort(Broken(str(error or "") or "the server closed it"))

    def eof_received(self) -> None:
        # The loop would first wait for the server to read all that we have written, which it may never do.
        self._loop.call_soon(self.connection_lost, None)

    def data_received(self, data: bytes) -> None:
        self._silent_at = monotonic() + self._silence
        if self.code == 101:
            self.on_body(data)
        elif self._parser is None:
            self.abort(Broken("the server sent something that was not asked for"))
        else:
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                self.on_body(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self.abort(TransportError("the reply is not well-formed HTTP"))

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise TransportError("A second reply followed the first.")
        self._fields = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields[name.lower().decode()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        # Other replies of 1xx come before the real one.
        if (code := self._parser.get_status_code()) >= 200 or code == 101:
            self.code, self.headers = code, self._fields
            if code == 101:
                self._silence = self._ends_at = math.inf
            self._decompressor = zlib.decompressobj(_GZIP) if self._fields.get("content-encoding") == "gzip" else None
            self._wake_reader()

    def on_body(self, data: bytes) -> None:
        if data := data if self._decompressor is None else self._decompress(self._decompressor, data):
            self._parts.append(data)
            self._unread += len(data)
            if self._unread > _MOST_UNREAD and not self._is_full and not self.tcp.is_closing():
                self._is_full = True
                # Below TLS, which would otherwise go on reading into a buffer of its own.
                self.tcp.pause_reading()
            self._wake_reader()

    def on_message_complete(self) -> None:
        if self.code >= 200 and self._parser is not None:
            self._is_complete, self._is_reusable = True, self._parser.should_keep_alive()
            self._parser = self._decompressor = None
            self._wake_reader()

    def _decompress(self, member: "zlib._Decompress", data: bytes) -> bytes:
        """Decompress gzip, which may have many members. The API server begins one at each flush of a watch."""
        parts = [member.decompress(data)]
        while member.eof:
            data, member = member.unused_data, zlib.decompressobj(_GZIP)
            parts.append(member.decompress(data))
        self._decompressor = member
        return b"".join(parts)

    def _wait(self) -> asyncio.Future[None]:
        if self.failure is not None:
            raise self.failure
        self._silent_at = monotonic() + self._silence
        self._check_by(min(self._silent_at, self._ends_at))
        self._reader = self._loop.create_future()
        return self._reader

    def _wake_reader(self) -> None:
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(None)

    def _check_by(self, deadline: float) -> None:
        """Have the timeouts checked by then. A timer that is due sooner will do, so most requests set none."""
        if deadline < self._check_at:
            if self._timer is not None:
                self._timer.cancel()
            # Not the loop's own time, which with uvloop stands still while a handler blocks the loop.
            self._check_at = deadline
            self._timer = self._loop.call_later(max(deadline - monotonic(), 0.001), self._check_timeouts)

    def _check_timeouts(self) -> None:
        now, self._check_at = monotonic(), math.inf
        silent_at = math.inf if self._reader is None or self._reader.done() else self._silent_at
        if now >= silent_at:
            self.abort(Silent())
        elif now >= self._ends_at:
            self.abort(TransportError("the reply took too long"))
        else:
            self._check_by(min(silent_at, self._ends_at))
