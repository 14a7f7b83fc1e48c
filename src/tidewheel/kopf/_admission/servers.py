"""Ready-made values for `settings.admission.server`."""

import asyncio
import base64
import importlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Collection, Iterable
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from tidewheel.client.api import RestClient
from tidewheel.client.auth.credentials import Endpoint
from tidewheel.client.errors import RequestError
from tidewheel.client.network import host_and_port
from tidewheel.client.pem import Password
from tidewheel.kopf._api.types import WebhookClientConfig, WebhookFn
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.drain import Drain
from tidewheel.runtime.webhook.server import Call, WebhookListener, logger
from tidewheel.runtime.webhook.tls import FilePath, ServerTls, TlsOptions

K3D = "host.k3d.internal"
MINIKUBE = "host.minikube.internal"
DOCKER_DESKTOP = "host.docker.internal"

_LOOPBACK_OF = {None: "localhost", "": "localhost", "0.0.0.0": "127.0.0.1", "::": "::1"}
_MIN_CHECK_INTERVAL = 0.05
_CONNECT_TIMEOUT = 5.0

served_cluster: ContextVar[RestClient] = ContextVar("served_cluster")
"""Set for the task in which an operator runs its webhook server."""
current_drain: ContextVar[Drain] = ContextVar("current_drain")
"""Set for the same task."""


async def guess_host() -> str | None:
    """Return the name by which a k3d, minikube or Docker Desktop cluster reaches this machine, or else None."""
    if (client := served_cluster.get(None)) is None:
        return None
    if (certificate := await _certificate_of((await client.source.get()).endpoint)) and (host := host_for(certificate)):
        return host
    with suppress(RequestError):
        if b"+k3s" in await client.request("GET", "/version"):
            return K3D
    return None


def host_for(certificate: bytes) -> str | None:
    """Return the host name for the kind of cluster that an API server's certificate, in DER, shows."""
    from cryptography import x509

    parsed = x509.load_der_x509_certificate(certificate)
    names = {str(attribute.value) for attribute in (*parsed.subject, *parsed.issuer)}
    with suppress(x509.ExtensionNotFound):
        alternatives = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names.update(alternatives.get_values_for_type(x509.DNSName))
    if any(name == "k3s" or name.startswith("k3s-server-ca") for name in names):
        return K3D
    if names & {"minikube", "minikubeCA"}:
        return MINIKUBE
    if names & {"docker-for-desktop", "kubernetes.docker.internal", "desktop-control-plane"}:
        return DOCKER_DESKTOP
    return None


async def _certificate_of(endpoint: Endpoint) -> bytes | None:
    if endpoint.tls is None or endpoint.proxy is not None:
        return None
    url = urlsplit(endpoint.server)
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            _, writer = await asyncio.open_connection(
                url.hostname, url.port or 443, ssl=endpoint.tls, server_hostname=endpoint.server_name
            )
    except OSError:
        return None
    certificate: bytes | None = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.transport.abort()
    return certificate


@dataclass(kw_only=True, eq=False, repr=False)
class WebhookServer:
    """Serves reviews at `addr:port/path`, and tells the API server to call `host:port/path`."""

    DEFAULT_HOST: ClassVar[str | None] = None

    addr: str | None = None
    port: int | None = None
    path: str | None = None
    host: str | None = None
    cadata: bytes | None = None
    cafile: FilePath | None = None
    cadump: FilePath | None = None
    context: ssl.SSLContext | None = None
    insecure: bool = False
    certfile: FilePath | None = None
    pkeyfile: FilePath | None = None
    password: Password | None = None
    extra_sans: Iterable[str] = ()
    verify_mode: ssl.VerifyMode | None = None
    verify_cafile: FilePath | None = None
    verify_capath: FilePath | None = None
    verify_cadata: str | bytes | None = None
    file_check_interval: float = 60.0
    _listeners: set[WebhookListener] = field(default_factory=set, init=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # A caller that leaves its `async for` early does not close the generator.
        while self._listeners:
            await self._listeners.pop().close()

    async def __call__(self, fn: WebhookFn) -> AsyncIterator[WebhookClientConfig]:
        """Serve until cancelled. Yields once it listens, and again whenever the bundle to trust changes."""

        def review(call: Call) -> Awaitable[dict[str, Any]]:
            return fn(call.payload, webhook=call.subpath, headers=call.headers, sslpeer=call.peer)

        host = await self._announced_host()
        path = f"/{self.path.lstrip('/')}" if self.path else ""
        options = self._tls_options(host)
        tls = None if self.insecure and self.context is None else ServerTls(options)
        listener = WebhookListener({f"{path.rstrip('/')}/": review}, drain=current_drain.get(None))
        self._listeners.add(listener)
        try:
            port = await listener.start(self.addr or None, self.port, tls.context if tls else None)
            url = f"{'https' if tls else 'http'}://{host_and_port(host, port)}{path}"
            logger.info("Serving webhooks at %s.", url)
            bundle = tls.bundle if tls else options.given_bundle()
            yield self._client_config(url, bundle)
            while True:
                await asyncio.sleep(max(self.file_check_interval, _MIN_CHECK_INTERVAL))
                if tls is None:
                    continue
                tls.reload()
                if tls.has_pending:
                    # The API server must trust the new certificate before it meets it.
                    yield self._client_config(url, bundle := tls.bundle)
                    await asyncio.sleep(tls.propagation_seconds)
                    tls.serve_pending()
                if tls.bundle != bundle:
                    yield self._client_config(url, bundle := tls.bundle)
        finally:
            self._listeners.discard(listener)
            await listener.close()

    @staticmethod
    def build_certificate(hostnames: Collection[str], password: str | None = None) -> tuple[bytes, bytes]:
        """A new certificate followed by its authority's, and its key, both in PEM."""
        from cryptography.hazmat.primitives import serialization

        from tidewheel.client.certificates import Authority

        authority = Authority("Tidewheel webhooks")
        pair = authority.issue_server(hostnames)
        key = pair.key
        if password:
            encryption = serialization.BestAvailableEncryption(password.encode())
            key = serialization.load_pem_private_key(key, None).private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
            )
        return pair.certificate + authority.certificate, key

    async def _announced_host(self) -> str:
        return self.host or self.DEFAULT_HOST or self._own_address()

    def _own_address(self) -> str:
        return _LOOPBACK_OF.get(self.addr) or str(self.addr)

    def _tls_options(self, host: str) -> TlsOptions:
        return TlsOptions(
            hosts=[host, self._own_address(), *self.extra_sans],
            certificate_file=self.certfile,
            key_file=self.pkeyfile,
            password=self.password,
            bundle=self.cadata,
            bundle_file=self.cafile,
            context=self.context,
            verify_mode=self.verify_mode,
            client_ca_file=self.verify_cafile,
            client_ca_folder=self.verify_capath,
            client_ca_data=self.verify_cadata,
        )

    def _client_config(self, url: str, bundle: bytes | None) -> WebhookClientConfig:
        if bundle is None:
            return {"url": url}
        if self.cadump is not None:
            Path(self.cadump).write_bytes(bundle)
        return {"url": url, "caBundle": base64.b64encode(bundle).decode()}


class WebhookK3dServer(WebhookServer):
    """A server on the machine that runs a k3d cluster."""

    DEFAULT_HOST = K3D


class WebhookMinikubeServer(WebhookServer):
    """A server on the machine that runs a minikube cluster."""

    DEFAULT_HOST = MINIKUBE


class WebhookDockerDesktopServer(WebhookServer):
    """A server on the machine that runs Docker Desktop's cluster."""

    DEFAULT_HOST = DOCKER_DESKTOP


class WebhookAutoServer(WebhookServer):
    """A server that detects k3d, minikube and Docker Desktop, and is otherwise a plain `WebhookServer`."""

    guess_host = staticmethod(guess_host)

    async def _announced_host(self) -> str:
        return self.host or await self.guess_host() or await super()._announced_host()


@dataclass(kw_only=True, eq=False, repr=False)
class WebhookNgrokTunnel:
    """Serves reviews on this machine, and has the API server call them through ngrok. It needs the package pyngrok."""

    addr: str | None = None
    port: int | None = None
    path: str | None = None
    token: str | None = None
    region: str | None = None
    binary: FilePath | None = None
    _stack: AsyncExitStack = field(default_factory=AsyncExitStack, init=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def __call__(self, fn: WebhookFn) -> AsyncIterator[WebhookClientConfig]:
        try:
            conf, ngrok = (importlib.import_module(f"pyngrok.{name}") for name in ("conf", "ngrok"))
        except ImportError as error:
            raise TidewheelError(f"{type(self).__name__} needs the package pyngrok. Install it.") from error
        given = {"ngrok_path": self.binary and str(self.binary), "auth_token": self.token, "region": self.region}
        config = conf.PyngrokConfig(**{name: value for name, value in given.items() if value})
        # The tunnel ends TLS, and only it has to reach the server.
        server = WebhookServer(addr=self.addr or "127.0.0.1", port=self.port, path=self.path, insecure=True)
        async with self._stack:
            async for local in (await self._stack.enter_async_context(server))(fn):
                url = urlsplit(local["url"] or "")
                tunnel = await asyncio.to_thread(ngrok.connect, url.netloc, bind_tls=True, pyngrok_config=config)
                self._stack.push_async_callback(
                    asyncio.to_thread, ngrok.disconnect, tunnel.public_url, pyngrok_config=config
                )
                yield {"url": tunnel.public_url + url.path}


class WebhookAutoTunnel(WebhookNgrokTunnel):
    """Acts as `WebhookAutoServer` if it knows the cluster to be on this machine, and otherwise opens a tunnel."""

    guess_host = staticmethod(guess_host)

    def __init__(self, *, addr: str | None = None, port: int | None = None, path: str | None = None) -> None:
        super().__init__(addr=addr, port=port, path=path)

    async def __call__(self, fn: WebhookFn) -> AsyncIterator[WebhookClientConfig]:
        if host := await self.guess_host():
            server = WebhookServer(addr=self.addr, port=self.port, path=self.path, host=host)
            configs = (await self._stack.enter_async_context(server))(fn)
        else:
            configs = super().__call__(fn)
        async for config in configs:
            yield config
