"""How the API is reached: its socket, its TLS certificates, and the addresses that it gives out."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import tidewheel as tw
from tidewheel.client.network import host_and_port, is_wildcard, local_host
from tidewheel.client.pem import load_key_pair, read_together
from tidewheel.helpers import Json, dig
from tidewheel.lifecycle.names import ROUTE, SECRET, TLS_SECRET
from tidewheel.lifecycle.settings import SERVICE, Settings, SettingsError
from tidewheel.lifecycle.tokens import tls_context_of

_TLS_HANDSHAKE = b"\x16"
_FIRST_BYTE_SECONDS = 60
_PAUSE_AFTER_ERROR = 0.1

_ROUTE_NAME = "anarchy"


class DualListener:
    """Accepts TLS with the operator's own certificate, and plain HTTP, on one port.

    Runner pods are given the certificate's authority. Systems that call back, an Ingress and Anarchy's pods are not,
    and reach the same Service and port. The first byte that a client sends tells which protocol it speaks.
    """

    def __init__(
        self,
        sockets: list[socket.socket],
        protocol: Callable[[], asyncio.Protocol],
        tls: Callable[[], ssl.SSLContext | None],
    ) -> None:
        self._sockets, self._protocol, self._tls = sockets, protocol, tls
        self._tasks = {asyncio.create_task(self._accept(each)) for each in sockets}

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for each in self._sockets:
            each.close()

    async def _accept(self, listening: socket.socket) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listening)
            except OSError:
                await asyncio.sleep(_PAUSE_AFTER_ERROR)  # The process may have run out of file descriptors.
            else:
                self._tasks.add(task := asyncio.create_task(self._connect(connection)))
                task.add_done_callback(self._tasks.discard)

    async def _connect(self, connection: socket.socket) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        with connection, suppress(OSError):
            loop.add_reader(connection.fileno(), readable.set)
            try:
                await asyncio.wait_for(readable.wait(), _FIRST_BYTE_SECONDS)
            finally:
                loop.remove_reader(connection.fileno())
            is_tls = connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
            tls = self._tls() if is_tls else None
            if tls is not None or not is_tls:
                # The transport owns the copy, and closes it.
                await loop.connect_accepted_socket(self._protocol, connection.dup(), ssl=tls)


def _url(settings: Settings, host: str, port: int) -> str:
    scheme = "https" if settings.tls_certificate else "http"
    return f"{scheme}://{host_and_port(host, port)}"


def local_url(settings: Settings, port: int) -> str:
    """The API's address for processes on this machine."""
    return _url(settings, local_host(settings.listen_host), port)


def describe_address(settings: Settings, port: int) -> str:
    """Say where the API listens, for the log."""
    url = local_url(settings, port)
    return f"every interface, and this machine reaches it at {url}" if is_wildcard(settings.listen_host) else url


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    """The TLS context for a configured certificate, if any. One renewed on disk is used for the next connection."""
    if settings.tls_certificate is None or settings.tls_key is None:
        return None
    files = Path(settings.tls_certificate), Path(settings.tls_key)

    def load() -> tuple[list[int], ssl.SSLContext]:
        stamps = [file.stat().st_mtime_ns for file in files]
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        load_key_pair(context, *read_together(lambda: (files[0].read_bytes(), files[1].read_bytes())))
        return stamps, context

    try:
        stamps, current = load()
    except OSError as error:
        raise SettingsError(f"The certificate {files[0]} and the key {files[1]} cannot be used: {error}.") from error

    def renew(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        nonlocal stamps, current
        try:
            if stamps != [file.stat().st_mtime_ns for file in files]:
                stamps, current = load()
        except OSError:
            pass  # Only one of the two files is new so far. The old pair serves until they match.
        connection.context = current

    current.sni_callback = renew
    return current


def own_tls_context(ctx: tw.ServiceContext, settings: Settings) -> ssl.SSLContext | None:
    """The TLS context for the operator's own certificate, or None until there is one."""
    secret = ctx.get(SECRET, TLS_SECRET, namespace=settings.namespace)
    return None if secret is None else tls_context_of(secret)


async def callback_base(ctx: tw.ServiceContext, settings: Settings, port: int) -> str:
    """The address that callback URLs start with: the configured one, an OpenShift Route, or else our own."""
    if settings.callback_base_url is not None:
        return settings.callback_base_url
    while True:
        try:
            route = await ctx.read(ROUTE, _ROUTE_NAME, namespace=settings.namespace)
            if host := dig(route or await ctx.create(_route(settings)), "spec", "host"):
                return f"https://{host}"
            break
        except tw.NotFound:
            break  # This is not OpenShift.
        except tw.TidewheelError as error:
            if isinstance(error, tw.ApiError) and (error.code == 403 or not error.transient):
                ctx.logger.warning("The Route %s cannot be used, so set CALLBACK_BASE_URL: %s", _ROUTE_NAME, error)
                break
            await asyncio.sleep(1)
    own_host = socket.gethostname() if is_wildcard(settings.listen_host) else settings.listen_host
    return _url(settings, settings.service_host if settings.in_cluster else own_host, port)


def _route(settings: Settings) -> Json:
    api_version, _, kind = ROUTE.rpartition("/")
    spec = {
        "to": {"kind": "Service", "name": SERVICE},
        "port": {"targetPort": "api"},
        "tls": {"termination": "passthrough" if settings.tls_certificate else "edge"},
    }
    metadata = {"name": _ROUTE_NAME, "namespace": settings.namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
