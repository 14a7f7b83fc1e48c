"""Keeps the writes of a test and its operator inside the namespaces that the test made, and notes what they add."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from tidewheel.client.api import Reply, RestClient
from tidewheel.client.auth.credentials import CredentialSource
from tidewheel.client.errors import NotFound
from tidewheel.client.transport.websocket import Channels
from tidewheel.local import ClusterError
from tidewheel.objects.codec import decode_json
from tidewheel.objects.paths import get_path
from tidewheel.objects.resources import NAMESPACES

MARKER = "tw_whole_cluster"

_NAMESPACE = re.compile(r"/(?:api|apis/[^/]+)/[^/]+/namespaces/([^/]+)")
# These are questions that are sent as writes. Nothing is stored.
_REVIEWS = ("/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/")


class Created(NamedTuple):
    """A namespace that a test made, or an object that it made outside its namespaces."""

    path: str
    kind: str
    """Such as `v1/Namespace`."""
    namespace: str | None
    name: str
    uid: str


class AddedFinalizers(NamedTuple):
    """Finalizers that a test or its operator put on one object. A name does not tell, as Kopf operators share one."""

    path: str
    names: set[str]


class WriteGuard:
    """What the tests of one process may change, and what they must remove."""

    def __init__(self) -> None:
        self.is_confined = True
        """False while a test that has the marker runs."""
        self.created: list[Created] = []
        self.finalizers: list[AddedFinalizers] = []
        self.crds: set[str] = set()
        """The names of the CRDs that this run has installed."""

    def owns(self, namespace: str | None) -> bool:
        """Whether a test has made this namespace."""
        return any(each.kind == "v1/Namespace" and each.name == namespace for each in self.created.copy())

    def require_own(self, namespace: str | None, what: str) -> None:
        """Raise unless the test may work in this namespace. None is the cluster's scope. `what` begins the error."""
        if self.is_confined and not self.owns(namespace):
            raise ClusterError(
                f"{what} outside the test's namespaces, on a cluster that --tw-kubeconfig names. "
                f"To allow that, mark the test with @pytest.mark.{MARKER}."
            )


class GuardedClient(RestClient):
    """A client whose writes pass a `WriteGuard`. It tells `on_refusal` of an error before it raises it."""

    def __init__(
        self, source: CredentialSource, guard: WriteGuard, on_refusal: Callable[[ClusterError], object] | None = None
    ) -> None:
        super().__init__(source)
        self._guard, self._on_refusal = guard, on_refusal

    async def send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
        *,
        once: bool = False,
    ) -> Reply:
        if method == "GET" or (params or {}).get("dryRun") or path.startswith(_REVIEWS):
            return await super().send(method, path, params, headers, data, once=once)
        namespace = _namespace_of(path)
        if (method, path) != ("POST", NAMESPACES.path()):
            self._require_own(namespace, f"{method} {path} would write")
        finalizers = _written_finalizers(data)
        if finalizers and method != "POST":
            # They are noted first, since an operator that is stopping may never read the reply.
            with suppress(NotFound):
                finalizers -= _written_finalizers((await super().send("GET", path)).content)
            self._guard.finalizers.append(AddedFinalizers(path, finalizers))
        reply = await super().send(method, path, params, headers, data, once=once)
        if reply.code == 201 and (finalizers or not self._guard.owns(namespace)):
            self._note_creation(method, path, reply, namespace, finalizers)
        return reply

    async def upgrade(self, path: str, params: Sequence[tuple[str, str]], protocols: Sequence[str]) -> Channels:
        self._require_own(_namespace_of(path), f"GET {path} would reach into a pod")
        return await super().upgrade(path, params, protocols)

    def _require_own(self, namespace: str | None, what: str) -> None:
        try:
            self._guard.require_own(namespace, what)
        except ClusterError as error:
            if self._on_refusal is not None:
                self._on_refusal(error)
            raise

    def _note_creation(self, method: str, path: str, reply: Reply, namespace: str | None, finalizers: set[str]) -> None:
        body = decode_json(reply.content)
        # The reply of a subresource, such as a token or an eviction, is no stored object.
        if uid := (metadata := body.get("metadata") or {}).get("uid"):
            kind, name = f"{body['apiVersion']}/{body['kind']}", metadata["name"]
            if method == "POST":
                path = f"{path}/{quote(name, safe='')}"
                self._guard.finalizers.append(AddedFinalizers(path, finalizers))
            if not self._guard.owns(namespace):
                self._guard.created.append(Created(path, kind, metadata.get("namespace"), name, uid))


def _namespace_of(path: str) -> str | None:
    return found[1] if (found := _NAMESPACE.match(path)) else None


def _written_finalizers(data: bytes | None) -> set[str]:
    """The finalizers that an object, a merge patch or a JSON Patch sets."""
    if data is None or b"finalizers" not in data:
        return set()
    if isinstance(body := decode_json(data), list):
        values = [each.get("value") for each in body if each.get("path", "").startswith("/metadata/finalizers")]
    else:
        values = [get_path(body, ("metadata", "finalizers"))]
    names = (name for value in values for name in (value if isinstance(value, list) else [value]))
    return {name for name in names if isinstance(name, str)}
