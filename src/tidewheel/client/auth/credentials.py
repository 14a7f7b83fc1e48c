"""The types that describe how to reach one API server as one user.

A `ClusterConfig` comes from a kubeconfig, a service account or a login handler, and only names files and plugins. A
`CredentialSource` reads and runs those, and gives the client `Credentials` for each request.
"""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from yarl import URL

from tidewheel.objects.errors import TidewheelError

if TYPE_CHECKING:
    import aiohttp


class CredentialsError(TidewheelError):
    """Credentials are missing or unusable."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """How connections to a server are made. The client replaces its connections when this changes."""

    server: str
    """The base URL without a final slash. It may have a path, as behind Rancher."""
    tls: ssl.SSLContext | None = None
    """Holds the CA and any client certificate. None for plain HTTP."""
    server_name: str | None = None
    """The name to verify, if not the server's own."""
    proxy: str | None = field(default=None, repr=False)
    """An http, https or socks5 URL, with the proxy variables already taken into account."""
    session: "aiohttp.ClientSession | None" = None
    """A session that the user made, to be used in place of our own connections."""
    impersonation: tuple[tuple[str, str], ...] = ()
    """Headers that are added to each request. Their names repeat, which a mapping cannot hold."""
    ca: bytes | None = field(default=None, repr=False)
    """The authority that `tls` trusts, as PEM. None stands for the system's."""
    insecure: bool = False


@dataclass(frozen=True, slots=True)
class Credentials:
    """All that one request needs: where to connect, and the headers that authorize it."""

    endpoint: Endpoint
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Sent with each request: the authorization."""
    namespace: str | None = None
    """The namespace of the context or the service account."""
    origin: str = "the given credentials"
    """Where these came from, for messages: "context 'dev' of /home/me/.kube/config"."""


class CredentialSource(Protocol):
    """Supplies the client with credentials, and renews them."""

    async def get(self) -> Credentials:
        """Return current credentials. Called before every request, so the usual case must be a mere look-up."""

    def reject(self, credentials: Credentials) -> None:
        """Note that the server answered 401 to these, so that the next `get` looks for new ones."""


Pem = bytes | Path
"""PEM text, or the file that holds it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ExecPlugin:
    """The `exec` section of a kubeconfig user: a program that prints a token or a client certificate."""

    command: str
    api_version: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    interactive_mode: str = "IfAvailable"
    install_hint: str = ""
    cluster: Mapping[str, Any] | None = field(default=None, repr=False)
    """What the plugin is told about the cluster, if it asked."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterConfig:
    """The address of a cluster and a user's means to log in, like client-go's `rest.Config`."""

    origin: str
    server: str
    namespace: str | None = None
    ca: Pem | None = field(default=None, repr=False)
    insecure: bool = False
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    certificate: Pem | None = field(default=None, repr=False)
    key: Pem | None = field(default=None, repr=False)
    scheme: str = "Bearer"
    token: str | None = field(default=None, repr=False)
    token_file: Path | None = None
    basic: tuple[str, str] | None = field(default=None, repr=False)
    plugin: ExecPlugin | None = None
    provider: str | None = None
    """The auth-provider that stored the token, which we cannot renew."""
    impersonation: tuple[tuple[str, str], ...] = ()
    """Header names and values. A name may repeat."""


def server_url(text: str, origin: str, *, default_scheme: str = "https") -> str:
    """Return a server's address as a base URL."""
    text = text.strip()
    try:
        url = URL(text if "://" in text else f"{default_scheme}://{text}")
        usable = url.scheme in ("http", "https") and url.host and url.port and len(text.split()) == 1
    except ValueError:
        usable = False
    if not usable:
        raise CredentialsError(f"The server of {origin} is not a URL such as https://HOST:PORT. Correct it.")
    if url.user or url.password:
        raise CredentialsError(f"The server URL of {origin} holds a user name or password. Give those separately.")
    return str(url.with_query(None).with_fragment(None)).rstrip("/")


def read_file(path: Path, what: str, origin: str) -> bytes:
    """Read a file of credentials. `what` and `origin` name it in the error."""
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        # A secret put where its path belongs must not be echoed.
        shown = f" {path}" if len(str(path)) < 256 and str(path).isprintable() else ""
        cause = getattr(error, "strerror", None) or "not a valid path"
    raise CredentialsError(f"Cannot read the {what} file{shown} of {origin}: {cause}. Correct the path or the file.")
