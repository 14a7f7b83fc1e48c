"""What the client needs to reach one API server, and the interface of whatever supplies it."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from tidewheel.objects.errors import TidewheelError

if TYPE_CHECKING:
    import aiohttp


class CredentialsError(TidewheelError):
    """Credentials are missing or unusable."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """How connections are made. The client replaces its connections when this changes."""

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
    """Headers that `open_session` adds to each request. Their names repeat, which a mapping cannot hold."""


@dataclass(frozen=True, slots=True)
class Credentials:
    endpoint: Endpoint
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Sent with each request: the authorization."""
    namespace: str | None = None
    """The namespace of the context or the service account."""
    origin: str = "the given credentials"
    """Where these came from, for messages: "context 'dev' of /home/me/.kube/config"."""


class CredentialSource(Protocol):
    async def get(self) -> Credentials:
        """Return current credentials. Called before every request, so the usual case must be a mere look-up."""

    def reject(self, credentials: Credentials) -> None:
        """Note that the server answered 401 to these, so that the next `get` looks for new ones."""
