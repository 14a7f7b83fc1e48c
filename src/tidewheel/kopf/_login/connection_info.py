"""What a login handler returns. Secrets are left out of the `repr`, since results get logged."""

import base64
import os
import ssl
import warnings
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from tidewheel.client.auth.credentials import ClusterConfig, CredentialsError, Pem, server_url
from tidewheel.client.auth.proxies import choose_proxy
from tidewheel.client.auth.renewal import build_headers, read_tls_files
from tidewheel.client.auth.tls import build_context

if TYPE_CHECKING:
    import aiohttp

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_ORIGIN = "the ConnectionInfo"


class LoginError(CredentialsError):
    """The operator cannot log in to the cluster."""


@dataclass(frozen=True, kw_only=True)
class LoginResult:
    """What the two kinds of result of a login handler have in common."""

    server: str
    priority: int = 0
    """Of several results, the one with the highest is used first."""
    default_namespace: str | None = None
    expiration: datetime | None = None
    """When to log in again. A time without a zone is in UTC."""


@dataclass(frozen=True, kw_only=True)
class AiohttpSession(LoginResult):
    """A login handler's result: an aiohttp session that authenticates by itself. The operator closes it after use."""

    aiohttp_session: "aiohttp.ClientSession"


@dataclass(frozen=True, kw_only=True)
class ConnectionInfo(LoginResult):
    """A login handler's result: a server and the credentials for it.

    The `ca_*` fields give the authority that the server must be signed by, unless `insecure` is set. The operator
    identifies itself with a `token` (after the `scheme`, by default Bearer), a `username` and `password`, or a client
    certificate and its private key. Each `*_data` is PEM text, or the base64 of that, in place of the `*_path`.
    """

    ca_path: AnyPath | None = None
    ca_data: str | bytes | None = field(default=None, repr=False)
    insecure: bool | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    scheme: str | None = None
    token: str | None = field(default=None, repr=False)
    certificate_path: AnyPath | None = None
    certificate_data: str | bytes | None = field(default=None, repr=False)
    private_key_path: AnyPath | None = None
    private_key_data: str | bytes | None = field(default=None, repr=False)
    proxy_url: str | None = field(default=None, repr=False)
    trust_env: bool = False
    """Whether the proxy variables apply."""

    def __post_init__(self) -> None:
        for name, what in (("ca", "CA"), ("certificate", "certificate"), ("private_key", "private key")):
            if getattr(self, f"{name}_path") and getattr(self, f"{name}_data"):
                raise ValueError(f"Both {what} path & data are set. Need only one.")

    def as_aiohttp_basic_auth(self) -> None:
        """Return None, with a warning that this is deprecated."""
        warnings.warn(
            "as_aiohttp_basic_auth() is deprecated: as_http_headers() carries the user name and password.",
            DeprecationWarning,
            stacklevel=2,
        )

    def as_http_headers(self) -> dict[str, str]:
        """Return the headers that authenticate a request."""
        return build_headers(_to_config(self, self.server, _ORIGIN, None))

    def as_ssl_context(self) -> ssl.SSLContext:
        """Return a TLS context with the CA and the client certificate."""
        ca, certificate, key = read_tls_files(_to_config(self, self.server, _ORIGIN, None))
        return build_context(ca=ca, insecure=bool(self.insecure), certificate=certificate, key=key, origin=_ORIGIN)


def cluster_config_of(info: ConnectionInfo, origin: str) -> ClusterConfig:
    """Convert a login handler's result to the client's own form. `origin` names it in errors."""
    server = server_url(info.server, origin)
    proxy = choose_proxy(server, info.proxy_url, os.environ if info.trust_env else {}, origin)
    return _to_config(info, server, origin, proxy)


def _to_config(info: ConnectionInfo, server: str, origin: str, proxy: str | None) -> ClusterConfig:
    certificate = _pem(info.certificate_path, info.certificate_data, f"The certificate_data of {origin}")
    key = _pem(info.private_key_path, info.private_key_data, f"The private_key_data of {origin}")
    return ClusterConfig(
        origin=origin,
        server=server,
        namespace=info.default_namespace,
        ca=_pem(info.ca_path, info.ca_data, f"The ca_data of {origin}"),
        insecure=bool(info.insecure),
        proxy=proxy,
        certificate=certificate if key else None,
        key=key if certificate else None,
        # A scheme alone is the whole header.
        scheme=(info.scheme or "Bearer") if info.token else "",
        token=info.token or info.scheme,
        basic=(info.username, info.password) if info.username and info.password else None,
    )


def _pem(path: AnyPath | None, data: str | bytes | None, subject: str) -> Pem | None:
    if not data:
        return Path(os.fsdecode(path)) if path else None
    data = data.encode() if isinstance(data, str) else data
    try:
        return data if b"-----BEGIN" in data else base64.b64decode(data)
    except ValueError:
        raise LoginError(f"{subject} is neither PEM text nor base64. Correct it.") from None
