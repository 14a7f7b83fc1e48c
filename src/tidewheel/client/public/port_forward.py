"""Forwarding a port on loopback to a pod. Each local connection has a WebSocket of its own.

A local connection is closed in order only if the pod closed its end. Otherwise it is reset, so that a reply which was
cut cannot pass for a whole one.
"""

import asyncio
import contextvars
import logging
import socket
import struct
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from tidewheel.client.api import RestClient
from tidewheel.client.errors import ApiError, RequestError, Unreachable
from tidewheel.client.network import listen
from tidewheel.client.public.waiting import first_to_end
from tidewheel.client.transport.messages import V4
from tidewheel.objects.errors import TidewheelError

if TYPE_CHECKING:
    from tidewheel.client.transport.websocket import Channels

logger = logging.getLogger("tidewheel.client")

_DATA = 0
_CHUNK = 2**16
# The protocol cannot close one direction alone. After the local end has done so, the pod may be silent for this long.
_HALF_CLOSED = 1.0
# When the block is left, what has been sent locally has this long to show, and then this long to reach the pod.
_ARRIVAL, _DELIVERY = 0.05, 10.0
_NO_LINGER = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)


@asynccontextmanager
async def forward(rest: RestClient, pod_path: str, port: int, local_port: int) -> AsyncIterator[int]:
    """Listen on 127.0.0.1 for the length of the block, and give the port."""
    for name, number, lowest in (("port", port, 1), ("local_port", local_port, 0)):
        if type(number) is not int or not lowest <= number < 2**16:
            raise ValueError(f"{name} must be a number from {lowest} to 65535, not {number!r}.")
    forwarder = _Forwarder(rest, f"{pod_path}/portforward", port)
    await forwarder.check_access()
    try:
        (listener,) = listen("127.0.0.1", local_port)
    except OSError as error:
        raise TidewheelError(f"Cannot listen on 127.0.0.1:{local_port}: {error.strerror}.") from error
    server = await asyncio.start_server(forwarder.accept, sock=listener)
    try:
        yield listener.getsockname()[1]
        await asyncio.sleep(_ARRIVAL)
        server.close()
        await forwarder.deliver()
    except Exception as error:
        # All that the block itself saw was a connection that was reset.
        if forwarder.failure is not None:
            error.add_note(f"A connection to the pod's port {port} had failed: {forwarder.failure}")
        raise
    finally:
        server.close()
        await forwarder.close()


class _Forwarder:
    """The connections of one forwarded port."""

    def __init__(self, rest: RestClient, path: str, port: int) -> None:
        self.failure: RequestError | None = None
        self._rest, self._path, self._port = rest, path, port
        # It has the fence and the priority of the work that asked for the port.
        self._context = contextvars.copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_leaving = asyncio.Event()

    async def check_access(self) -> None:
        """Raise if the pod is absent or is not allowed, without connecting to its port."""
        try:
            await self._rest.send("GET", self._path, {"ports": str(self._port)})
        except ApiError as error:
            # Once it has checked those two, the server refuses a request that asks for no WebSocket.
            if error.code in (401, 403, 404):
                raise

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer), context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: _reset_unless_closed(writer))

    async def deliver(self) -> None:
        """Let each connection pass on what has been sent to it so far."""
        self._is_leaving.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_DELIVERY)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with aclosing(await self._rest.upgrade(self._path, [("ports", str(self._port))], [V4])) as channels:
                finished = asyncio.Event()
                await first_to_end(self._from_pod(channels, writer, finished), self._to_pod(channels, reader, finished))
        except RequestError as error:
            self.failure = error
            logger.warning("A connection to the port %d through %s failed. %s", self._port, self._path, error)
        except OSError:
            pass  # The local end has gone.

    async def _from_pod(self, channels: "Channels", writer: asyncio.StreamWriter, finished: asyncio.Event) -> None:
        begun: set[int] = set()
        while (message := await channels.receive()) is not None:
            channel, data = message
            if channel not in begun:
                # The channel for data and the one for errors each begin with the port's number.
                begun.add(channel)
                data = data[2:]
            if channel == _DATA:
                writer.write(data)
                await writer.drain()
            elif data and not finished.is_set():
                raise Unreachable(data[:1000].decode(errors="replace"))
        if not finished.is_set():
            # A socket that is closed with unread input is reset, so the reply is ended first.
            writer.write_eof()
            writer.close()

    async def _to_pod(self, channels: "Channels", reader: asyncio.StreamReader, finished: asyncio.Event) -> None:
        while data := await first_to_end(reader.read(_CHUNK), self._after_leaving()):
            if not await channels.send(_DATA, data):
                break
        else:
            await first_to_end(channels.wait_for_silence(_HALF_CLOSED), self._after_leaving())
            finished.set()
            await channels.finish()
        await channels.wait_for_silence(self._rest.limits.reply)

    async def _after_leaving(self) -> bytes:
        await self._is_leaving.wait()
        await asyncio.sleep(_ARRIVAL)
        return b""


def _reset_unless_closed(writer: asyncio.StreamWriter) -> None:
    if not writer.is_closing():
        with suppress(OSError):
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        writer.transport.abort()
