"""Makes a connection to an endpoint: TCP, then any proxy, then TLS."""

import asyncio
import base64
import os
import socket
import ssl
from contextlib import suppress

import aiohappyeyeballs
from yarl import URL

from tidewheel.client.auth.credentials import Endpoint
from tidewheel.client.network import host_and_port
from tidewheel.client.transport.connection import Connection
from tidewheel.client.transport.messages import ConnectFailed, Request, Timeouts, TransportError, Untrusted

# A dead peer is noticed after 10 + 3 * 5 seconds. macOS calls the first of these TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
# No such probes are sent while a request is unacknowledged. On Linux that has a limit of its own, in milliseconds.
_KEEPALIVE["TCP_USER_TIMEOUT"] = 25_000
# The seconds after which a name's next address is tried beside the one that has not answered.
_NEXT_ADDRESS_AFTER = 0.25


async def dial(connection: Connection, endpoint: Endpoint, seconds: float) -> None:
    """Connect within so many seconds, or raise `ConnectFailed`."""
    server = URL(endpoint.server, encoded=True)
    try:
        async with asyncio.timeout(seconds):
            await (_via(connection, endpoint) if endpoint.proxy else _attach(connection, await _connect(server)))
            if server.scheme == "https":
                await _start_tls(connection, endpoint, endpoint.server_name or server.raw_host)
    except BaseException as error:
        if hasattr(connection, "tcp"):
            connection.abort()
        # The causes are left out, since their tracebacks have the proxy's password among their variables.
        if isinstance(error, ssl.SSLCertVerificationError):
            raise Untrusted(error.verify_message) from None
        if isinstance(error, OSError | UnicodeError):
            raise ConnectFailed(_cause(error)) from None
        raise


def proxy_headers(proxy: URL) -> list[tuple[str, str]]:
    """Return the header that logs in to an HTTP proxy, if its URL has a user."""
    login = base64.b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode()).decode()
    return [("Proxy-Authorization", f"Basic {login}")] if proxy.user or proxy.password else []


def set_tcp_options(connected: socket.socket, options: dict[str, int]) -> None:
    """Set those of the named options that this platform has."""
    for name, value in options.items():
        with suppress(AttributeError, OSError):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


async def _via(connection: Connection, endpoint: Endpoint) -> None:
    """Connect through a proxy, which is left to resolve the server's name."""
    server, proxy = URL(endpoint.server, encoded=True), URL(endpoint.proxy or "")
    try:
        if proxy.scheme.startswith("socks"):
            await _attach(connection, await _connect_by_socks(proxy, server))
            return
        await _attach(connection, await _connect(proxy))
        if proxy.scheme == "https":
            await _start_tls(connection, endpoint, proxy.raw_host)
        if server.scheme == "https":
            target = host_and_port(server.raw_host or "", server.port or 443)
            connection.send(Request("CONNECT", target, [("Host", target), *proxy_headers(proxy)], None, Timeouts(0)))
            await connection.read_headers()
            if connection.code // 100 != 2:
                raise ConnectFailed(f"it answered {connection.code}")
    except (OSError, UnicodeError, TransportError) as error:
        address = host_and_port(proxy.raw_host or "", proxy.port or 1080)
        raise ConnectFailed(f"the proxy at {address} failed: {_cause(error)}") from None


async def _connect(url: URL) -> socket.socket:
    try:
        # asyncio would wait for a thread even to read a number, and the operator's code may occupy them all.
        found = socket.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
    return await aiohappyeyeballs.start_connection(found, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)


async def _connect_by_socks(proxy: URL, server: URL) -> socket.socket:
    import python_socks
    from python_socks.async_.asyncio import Proxy

    address = proxy.raw_host or "", proxy.port or 1080
    try:
        client = Proxy(python_socks.ProxyType.SOCKS5, *address, proxy.user, proxy.password, rdns=True)
        return await client.connect(server.raw_host or "", server.port or 0)
    except python_socks.ProxyError as error:
        raise ConnectFailed(str(error)) from None


async def _attach(connection: Connection, connected: socket.socket) -> None:
    connection.socket = connected
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    set_tcp_options(connected, {"TCP_NODELAY": 1, **_KEEPALIVE})
    attaching = asyncio.create_task(asyncio.get_running_loop().create_connection(lambda: connection, sock=connected))
    try:
        # If uvloop is cancelled here, it closes the descriptor, and the socket later closes whatever has its number.
        await asyncio.shield(attaching)
    except asyncio.CancelledError:
        await asyncio.wait([attaching])
        raise


async def _start_tls(connection: Connection, endpoint: Endpoint, name: str | None) -> None:
    # As with kubectl, a proxy is verified by the cluster's authority.
    context, loop = endpoint.tls or ssl.create_default_context(), asyncio.get_running_loop()
    secured, name = None, name and name.rstrip(".")
    # A load balancer without a server may have hung up already. uvloop would then raise, and asyncio would wait.
    if not connection.tcp.is_closing():
        secured = await loop.start_tls(connection.transport, connection, context, server_hostname=name)
    if secured is None or connection.failure is not None:
        raise ConnectFailed("it closed the connection")
    connection.transport = secured


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, UnicodeError):
        return "a host name or a login is not valid"
    # On Windows, the `errno` of a refused connection is that of an invalid argument.
    if isinstance(error, ssl.SSLError | socket.gaierror) or getattr(error, "winerror", None):
        return str(getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error)
    number = getattr(error, "errno", None)
    return os.strerror(number) if number else str(error) or type(error).__name__
