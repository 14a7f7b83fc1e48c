"""Where the hooks listen, and how the API server reaches them."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tidewheel.client.network import local_host
from tidewheel.objects.errors import TidewheelError

_NAME = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
POD_PORT = 9443


@dataclass(frozen=True, slots=True)
class ServiceReference:
    """The Kubernetes Service through which the API server calls the webhooks."""

    namespace: str
    name: str
    port: int = 443

    @property
    def host(self) -> str:
        """The name that the API server expects in the certificate."""
        return f"{self.name}.{self.namespace}.svc"

    @property
    def secret_name(self) -> str:
        """The name of the Secret in which replicas share their certificate."""
        return f"{self.name}-webhook-tls"


@dataclass(frozen=True, slots=True, kw_only=True)
class WebhookAddress:
    """Where typed webhooks listen and are called. By default a free loopback port, for a local API server."""

    target: ServiceReference | str | None = None
    """What the API server calls: a Service, an https URL, or None for the very address that is listened on."""
    host: str | None = "127.0.0.1"
    """None for every interface."""
    port: int = 0
    certificates: Path | None = None
    """A folder with tls.crt, tls.key and perhaps ca.crt. Without one, the operator makes its own."""

    @classmethod
    def parse(cls, target: str, listen: str | None = None, certificates: Path | None = None) -> "WebhookAddress":
        """Parse `--webhooks`: `local`, `service:NAMESPACE/NAME[:PORT]` or an https URL.

        `listen` is `[HOST]:PORT`, or a port alone on the host that the target implies.
        """
        where: ServiceReference | str | None
        host: str | None = "127.0.0.1"
        if target == "local":
            where, port = None, 0
        elif found := re.fullmatch(rf"service:({_NAME})/({_NAME})(?::(\d+))?", target):
            where, host, port = ServiceReference(found[1], found[2], _port(found[3] or "443")), None, POD_PORT
        elif found := re.fullmatch(r"https://(?:[^/:@?#\[\]]+|\[[0-9a-fA-F:]+\])(?::(\d+))?/?", target):
            where, port = target.rstrip("/"), _port(found[1] or "443")
            name = urlsplit(target).hostname
            host = name if name in ("127.0.0.1", "::1", "localhost") else None
        else:
            raise TidewheelError(
                f"The webhooks' address cannot be {target!r}. "
                "Give `local`, `service:NAMESPACE/NAME[:PORT]` or `https://HOST[:PORT]`."
            )
        if listen is not None:
            given, colon, number = listen.rpartition(":")
            # A port alone says nothing of the host, and must not open a loopback server to the network.
            host, port = (given.strip("[]") or None) if colon else host, _port(number)
        return cls(target=where, host=host, port=port, certificates=certificates)

    @property
    def called_host(self) -> str:
        """The host that the API server calls, and expects in the certificate."""
        if isinstance(self.target, ServiceReference):
            return self.target.host
        if self.target is not None:
            return urlsplit(self.target).hostname or ""
        return local_host(self.host)


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise TidewheelError(f"The webhooks' port cannot be {text!r}. Give a number up to 65535.")
    return int(text)
