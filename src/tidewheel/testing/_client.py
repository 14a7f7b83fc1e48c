"""A blocking client for tests, which speaks only to the test's cluster."""

import builtins
import http.client
import ssl
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing, suppress
from typing import Any, TypeAlias, overload
from urllib.parse import urlencode, urlsplit

from tidewheel.client.api import APPLY_PATCH, MERGE_PATCH
from tidewheel.client.errors import NotFound, Unreachable, api_error
from tidewheel.local import Cluster
from tidewheel.objects.codec import Json, decode_json, encode_json, plain_copy
from tidewheel.objects.resources import ApiResource
from tidewheel.readiness import assess
from tidewheel.readiness.verdicts.uptime import UPTIME_KINDS, UptimeRule, configured_uptime
from tidewheel.readiness.verdicts.view import ObjectView
from tidewheel.reconcilers.options import label_selector
from tidewheel.testing._external.cluster import ExternalCluster
from tidewheel.testing._external.crds import FIELD_MANAGER
from tidewheel.testing._waiting import note_read, wait_for
from tidewheel.typed.kinds import KindRef, Object, R, body_of, kind_of, parse_kind

_WRITE_OPTIONS = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"}
_TIMEOUT = 70
JSON = "application/json"
Query: TypeAlias = Mapping[str, str] | None
_Labels: TypeAlias = str | Mapping[str, str] | None


class Client:
    """A blocking client with an administrator's permissions, as the fixture `tw_client` gives it.

    A kind is either a `Resource` class, whose objects are its instances, or a string such as `"v1/Secret"`, whose
    objects are dicts. A refused request raises `tidewheel.ApiError`, or its subclass `NotFound` or `Conflict`. A write
    with a field that the kind does not have is refused.
    """

    def __init__(self, cluster: Cluster, namespace: str = "default") -> None:
        self.namespace = namespace
        """The namespace that is used where a call names none."""
        self._cluster = cluster
        self._tls = None if isinstance(cluster, ExternalCluster) else ssl.create_default_context(cafile=cluster.ca_file)
        self._resources: dict[str, ApiResource] = {}

    @overload
    def create(self, obj: R) -> R: ...
    @overload
    def create(self, obj: Mapping[str, Any]) -> Json: ...
    def create(self, obj: Object) -> Any:
        """Create an object, and return it as it is stored."""
        kind, body = kind_of(obj), plain_copy(body_of(obj))
        path = self._path(kind, None, body.get("metadata", {}).get("namespace"))
        return _decoded(kind, self._send("POST", path, _WRITE_OPTIONS, body))

    @overload
    def apply(self, obj: R) -> R: ...
    @overload
    def apply(self, obj: Mapping[str, Any]) -> Json: ...
    def apply(self, obj: Object) -> Any:
        """Create or update an object by server-side apply, taking over any field that it sets, and return it."""
        kind, body = kind_of(obj), plain_copy(body_of(obj))
        metadata = body.get("metadata", {})
        if not metadata.get("name"):
            raise ValueError("An object that is applied needs a metadata.name.")
        for assigned in ("managedFields", "resourceVersion"):
            metadata.pop(assigned, None)
        path, query = self._path(kind, metadata["name"], metadata.get("namespace")), _WRITE_OPTIONS | {"force": "true"}
        return _decoded(kind, self._send("PATCH", path, query, body, APPLY_PATCH))

    @overload
    def get(self, kind: type[R], name: str, *, namespace: str | None = None) -> R: ...
    @overload
    def get(self, kind: str, name: str, *, namespace: str | None = None) -> Json: ...
    def get(self, kind: KindRef, name: str, *, namespace: str | None = None) -> Any:
        """Return an object, or raise `NotFound`."""
        return _decoded(kind, self._send("GET", self._path(kind, name, namespace)))

    def exists(self, kind: KindRef, name: str, *, namespace: str | None = None) -> bool:
        """Tell whether an object exists. It raises `NotFound` if the cluster does not serve the kind."""
        return self._exists(self._path(kind, name, namespace))

    @overload
    def list(self, kind: type[R], *, namespace: str | None = None, labels: _Labels = None) -> builtins.list[R]: ...
    @overload
    def list(self, kind: str, *, namespace: str | None = None, labels: _Labels = None) -> builtins.list[Json]: ...
    def list(self, kind: KindRef, *, namespace: str | None = None, labels: _Labels = None) -> Any:
        """Return the objects of a kind, narrowed by a label selector. The namespace `"*"` means all of them."""
        resource = self._resource(kind)
        path = resource.path(None if namespace == "*" else namespace or self.namespace)
        items = self._send("GET", path, {"labelSelector": label_selector(labels) or ""})["items"]
        return [_decoded(kind, {"apiVersion": resource.api_version, "kind": resource.kind} | each) for each in items]

    @overload
    def patch(
        self,
        kind: type[R],
        name: str,
        changes: Mapping[str, Any],
        *,
        namespace: str | None = None,
        status: bool = False,
    ) -> R: ...
    @overload
    def patch(
        self, kind: str, name: str, changes: Mapping[str, Any], *, namespace: str | None = None, status: bool = False
    ) -> Json: ...
    def patch(
        self,
        kind: KindRef,
        name: str,
        changes: Mapping[str, Any],
        *,
        namespace: str | None = None,
        status: bool = False,
    ) -> Any:
        """Send a merge patch, with keys as on the wire, and return the object.

        With `status`, patch that subresource.
        """
        path = self._path(kind, name, namespace) + "/status" * status
        return _decoded(kind, self._send("PATCH", path, _WRITE_OPTIONS, plain_copy(changes), MERGE_PATCH))

    def delete(self, kind: KindRef, name: str, *, namespace: str | None = None) -> None:
        """Delete an object and, in the background, its children. This does not wait for finalizers."""
        self._send("DELETE", self._path(kind, name, namespace), {"propagationPolicy": "Background"})

    @overload
    def wait_ready(self, kind: type[R], name: str, *, namespace: str | None = None, timeout: float = 30) -> R: ...
    @overload
    def wait_ready(self, kind: str, name: str, *, namespace: str | None = None, timeout: float = 30) -> Json: ...
    def wait_ready(self, kind: KindRef, name: str, *, namespace: str | None = None, timeout: float = 30) -> Any:
        """Wait until an object is ready at its current generation, and return it. It times out as `eventually` does."""
        __tracebackhide__ = True
        # A simulated container that has started does not crash.
        uptime = UptimeRule(configured_uptime() if isinstance(self._cluster, ExternalCluster) else 0)

        def ready() -> Json:
            note_read(body := self._send("GET", self._path(kind, name, namespace)))
            verdict, view, uptime.now = assess(body, strict=True), ObjectView(body), time.time()
            if verdict.state == "ready" and f"{view.group}/{view.kind}" in UPTIME_KINDS:
                verdict, _ = uptime.check_alone(view) or (verdict, 0)
            if verdict.state != "ready":
                raise AssertionError(f"{body['kind']} {name} is {verdict.state}: {verdict.message}")
            return body

        return _decoded(kind, wait_for(f"The readiness of {name!r}", ready, timeout))

    def _exists(self, path: str) -> bool:
        with suppress(NotFound):
            note_read(self._send("GET", path))
            return True
        return False

    def _path(self, kind: KindRef, name: str | None, namespace: str | None) -> str:
        if name == "":
            raise ValueError("An object's name cannot be empty.")
        return self._resource(kind).path(namespace or self.namespace, name)

    def _resource(self, ref: KindRef) -> ApiResource:
        kind = parse_kind(ref)
        if str(kind) not in self._resources:
            with suppress(NotFound):
                for each in self._send("GET", f"/{'apis' if kind.group else 'api'}/{kind.api_version}")["resources"]:
                    if "/" not in each["name"]:
                        names = kind.group, kind.api_version.rpartition("/")[2], each["name"], each["kind"]
                        resource = ApiResource(*names, namespaced=each["namespaced"])
                        self._resources[f"{kind.api_version}/{resource.kind}"] = resource
        if str(kind) not in self._resources:
            raise NotFound(f"The cluster does not serve {kind}. Start its operator first, to install the CRD.", 404, {})
        return self._resources[str(kind)]

    def _send(
        self, method: str, path: str, query: Query = None, body: Json | None = None, content_type: str = JSON
    ) -> Json:
        if isinstance(self._cluster, ExternalCluster):
            content = self._cluster.request(method, path, query, body, content_type)
        else:
            content = self._send_locally(method, path, query, body, content_type)
        decoded: Json = decode_json(content)
        return decoded

    def _send_locally(self, method: str, path: str, query: Query, body: Json | None, content_type: str) -> bytes:
        headers = {"Authorization": f"Bearer {self._cluster.token}", "Content-Type": content_type}
        url = f"{path}?{urlencode(query)}" if query else path
        try:
            with self._connection() as connection:
                connection.request(method, url, None if body is None else encode_json(body), headers)
                reply = connection.getresponse()
                content = reply.read()
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(f"{method} {path} got no answer from the test's cluster: {error}.") from error
        if reply.status >= 300:
            raise api_error(method, path, reply.status, content, dict(reply.headers), "the test's token")
        return content

    def _connection(self) -> AbstractContextManager[http.client.HTTPSConnection]:
        return closing(self._connect())

    def _connect(self) -> http.client.HTTPSConnection:
        address = urlsplit(self._cluster.server).netloc
        return http.client.HTTPSConnection(address, timeout=_TIMEOUT, context=self._tls)


def _decoded(kind: KindRef, body: Json) -> Any:
    note_read(body)
    return body if isinstance(kind, str) else kind.from_body(body)
