"""Ready-made values for `settings.admission.server`."""

import asyncio
import base64
import ssl
from collections.abc import AsyncIterator, Awaitable, Collection, Iterable
from pathlib import Path
from typing import Any, Self

from tidewheel.kopf import _webhook_hosts
from tidewheel.kopf._admission_types import WebhookClientConfig, WebhookFn
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.webhook_tls import FilePath, Password, ServerTls, TlsOptions
from tidewheel.runtime.webhooks import Call, WebhookListener, logger

_LOOPBACK_OF = {None: "localhost", "": "localhost", "0.0.0.0": "127.0.0.1", "::": "::1"}
_SHORTEST_INTERVAL = 0.05


class WebhookServer:
    """Serves reviews at `addr:port/path`, and tells the API server to call `host:port/path`."""

    DEFAULT_HOST: str | None = None

    def __init__(
        self,
        *,
        addr: str | None = None,
        port: int | None = None,
        path: str | None = None,
        host: str | None = None,
        cadata: bytes | None = None,
        cafile: FilePath | None = None,
        cadump: FilePath | None = None,
        context: ssl.SSLContext | None = None,
        insecure: bool = False,
        certfile: FilePath | None = None,
        pkeyfile: FilePath | None = None,
        password: Password | None = None,
        extra_sans: Iterable[str] = (),
        verify_mode: ssl.VerifyMode | None = None,
        verify_cafile: FilePath | None = None,
        verify_capath: FilePath | None = None,
        verify_cadata: str | bytes | None = None,
        file_check_interval: float = 60.0,
    ) -> None:
        self.addr, self.port, self.path, self.host = addr, port, path, host
        self.cadata, self.cafile, self.cadump = cadata, cafile, cadump
        self.context, self.insecure = context, insecure
        self.certfile, self.pkeyfile, self.password, self.extra_sans = certfile, pkeyfile, password, extra_sans
        self.verify_mode, self.verify_cafile = verify_mode, verify_cafile
        self.verify_capath, self.verify_cadata = verify_capath, verify_cadata
        self.file_check_interval = file_check_interval
        self._listeners: set[WebhookListener] = set()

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
        listener = WebhookListener({f"{path.rstrip('/')}/": review})
        self._listeners.add(listener)
        try:
            port = await listener.start(self.addr or None, self.port, tls.context if tls else None)
            url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}{path}"
            logger.info("Serving webhooks at %s.", url)
            bundle = tls.bundle if tls else options.given_bundle()
            yield self._announce(url, bundle)
            while True:
                await asyncio.sleep(max(self.file_check_interval, _SHORTEST_INTERVAL))
                if tls is not None and tls.reload() and tls.bundle != bundle:
                    yield self._announce(url, bundle := tls.bundle)
        finally:
            self._listeners.discard(listener)
            await listener.close()

    @staticmethod
    def build_certificate(hostnames: Collection[str], password: str | None = None) -> tuple[bytes, bytes]:
        """A new certificate followed by its authority's, and its key, both in PEM."""
        from cryptography.hazmat.primitives import serialization

        from tidewheel.runtime.certificates import Authority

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

    def _announce(self, url: str, bundle: bytes | None) -> WebhookClientConfig:
        if bundle is None:
            return {"url": url}
        if self.cadump is not None:
            Path(self.cadump).write_bytes(bundle)
        return {"url": url, "caBundle": base64.b64encode(bundle).decode()}


class WebhookK3dServer(WebhookServer):
    DEFAULT_HOST = _webhook_hosts.K3D


class WebhookMinikubeServer(WebhookServer):
    DEFAULT_HOST = _webhook_hosts.MINIKUBE


class WebhookDockerDesktopServer(WebhookServer):
    DEFAULT_HOST = _webhook_hosts.DOCKER_DESKTOP


class WebhookAutoServer(WebhookServer):
    """Acts as whichever of the three above fits the cluster, or else as a plain `WebhookServer`."""

    guess_host = staticmethod(_webhook_hosts.guess_host)

    async def _announced_host(self) -> str:
        return self.host or await self.guess_host() or await super()._announced_host()


class _Tunnel:
    """It refuses when it is used, not when it is made: an error in a startup handler would be retried for ever."""

    def __init__(self, **options: object) -> None:
        vars(self).update(options)

    def __call__(self, fn: WebhookFn) -> AsyncIterator[WebhookClientConfig]:
        raise TidewheelError(
            f"Tidewheel opens no tunnels, so {type(self).__name__} is not supported. For a cluster on this machine, "
            "use kopf.WebhookAutoServer(). Otherwise run a tunnel yourself, and set settings.admission.server to a "
            "function that yields its URL."
        )


class WebhookAutoTunnel(_Tunnel):
    pass


class WebhookNgrokTunnel(_Tunnel):
    pass
