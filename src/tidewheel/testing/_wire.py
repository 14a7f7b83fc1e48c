"""The proxy's network: relays bytes between clients and its HTTP server, so faults can strike below TLS."""

import asyncio
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress


class _Link:
    def __init__(self, client: asyncio.StreamWriter) -> None:
        self.client = client
        self.silent = False

    async def relay(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(2**16):
                if not self.silent:
                    sink.write(data)
                    await sink.drain()
        # A client on a dead network does not learn that the server has gone.
        if not (self.silent and sink is self.client):
            sink.close()

    def reset(self) -> None:
        with suppress(OSError):
            # Not lingering turns the close into a TCP reset.
            linger = struct.pack("ii", 1, 0)
            self.client.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.client.transport.abort()


class Wire:
    def __init__(self, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext) -> None:
        self._protocol = protocol
        self._tls = tls
        self._links: dict[asyncio.Task[None], _Link] = {}

    async def open(self) -> int:
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024)
        return int(self._listener.sockets[0].getsockname()[1])

    async def close(self) -> None:
        self._listener.close()
        await self.cut()
        await asyncio.gather(*self._links)

    async def silence(self) -> None:
        for link in self._links.values():
            link.silent = True

    async def cut(self) -> None:
        for link in self._links.values():
            link.reset()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = _Link(writer)
        task = asyncio.create_task(self._serve(link, reader))
        self._links[task] = link
        task.add_done_callback(self._links.pop)

    async def _serve(self, link: _Link, from_client: asyncio.StreamReader) -> None:
        near, far = socket.socketpair()
        from_server, server = await asyncio.open_connection(sock=near)
        await asyncio.gather(link.relay(from_client, server), link.relay(from_server, link.client), self._greet(far))
        link.client.close()

    async def _greet(self, far: socket.socket) -> None:
        with suppress(OSError):  # The client left, or distrusts the certificate.
            await asyncio.get_running_loop().connect_accepted_socket(self._protocol, far, ssl=self._tls)
