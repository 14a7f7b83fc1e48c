"""How to reach a local cluster: its kubeconfig, and the few requests that tell whether it is ready."""

import base64
import http.client
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import yaml

from tidewheel.client.certificates import write_private

_NAME = "tidewheel-local"
_SHORTEST_TIMEOUT, _LONGEST_TIMEOUT = 5.0, 60.0
PRIVATE_KUBECONFIG = "controllers.kubeconfig"
"""A copy in the cluster's folder, since the user may point `Cluster.kubeconfig` elsewhere with `kubectl config`."""


@dataclass(frozen=True, slots=True)
class AdminAccess:
    """An API server's URL, its certificate authority and an administrator's token."""

    server: str
    ca: bytes
    token: str = field(repr=False)

    @classmethod
    def read(cls, kubeconfig: Path) -> Self:
        """Read a kubeconfig that `write` wrote. kubectl may have added entries since."""
        config = yaml.safe_load(kubeconfig.read_bytes())
        cluster, user = (
            {entry["name"]: entry[part] for entry in config[f"{part}s"]}[_NAME] for part in ("cluster", "user")
        )
        return cls(cluster["server"], base64.b64decode(cluster["certificate-authority-data"]), user["token"])

    def write(self, kubeconfig: Path, user: Mapping[str, Any] | None = None, name: str = _NAME) -> Path:
        """Write a private kubeconfig with one context of this name. `user` replaces the administrator's token."""
        cluster = {"server": self.server, "certificate-authority-data": base64.b64encode(self.ca).decode()}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.token} if user is None else dict(user)}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}],
        }
        return write_private(kubeconfig, yaml.safe_dump(config, sort_keys=False).encode())

    def get(self, path: str, timeout: float = _SHORTEST_TIMEOUT) -> bytes | None:
        """Return the body of a successful reply, or None for any other outcome."""
        tls = ssl.create_default_context(cadata=self.ca.decode())
        connection = http.client.HTTPSConnection(urlsplit(self.server).netloc, context=tls, timeout=timeout)
        with closing(connection):
            try:
                connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                response = connection.getresponse()
                return response.read() if response.status == http.HTTPStatus.OK else None
            except (OSError, http.client.HTTPException):
                return None

    def serves(self, *paths: str, timeout: float = _SHORTEST_TIMEOUT) -> bool:
        """Tell whether a GET of each of these paths succeeds."""
        return all(self.get(path, timeout) is not None for path in paths)

    def probe(self, *paths: str) -> Callable[[], bool]:
        """Return `serves` for repeated calls. Each allows twice what the last took, so a slow server passes too."""
        took = 0.0

        def is_ready() -> bool:
            nonlocal took
            began = time.monotonic()
            result = self.serves(*paths, timeout=min(max(2 * took, _SHORTEST_TIMEOUT), _LONGEST_TIMEOUT))
            took = time.monotonic() - began
            return result

        return is_ready
