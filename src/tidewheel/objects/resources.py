"""The resources that an API server serves, and the part of one that a list or watch covers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

_PLAIN_SEGMENT = re.compile(r"[-A-Za-z0-9._]*").fullmatch


def _segment(text: str) -> str:
    return text if _PLAIN_SEGMENT(text) else quote(text, safe="")


def _is_segment(text: object) -> bool:
    # Quoting will not do: the server reads `%2F` as a slash, and no name as all names.
    return isinstance(text, str) and text not in ("", ".", "..") and "/" not in text and "%" not in text


def checked_segment(what: str, text: str) -> str:
    """Return one part of a path. Raises `ValueError` if it would lead a request to some other path."""
    if not _is_segment(text):
        raise ValueError(f"{text!r} is not a valid {what}. One cannot be empty, '.' or '..', or contain '/' or '%'.")
    return text


def is_possible_key(namespace: str | None, name: str) -> bool:
    """Return whether an object could have this namespace and name."""
    return _is_segment(name) and (not namespace or _is_segment(namespace))


@dataclass(frozen=True, repr=False)
class ApiResource:
    """One version of one kind. Two are equal if they have the same URL, whatever else discovery says of them."""

    group: str
    version: str
    plural: str
    kind: str | None = field(default=None, compare=False)
    singular: str | None = field(default=None, compare=False)
    shortcuts: frozenset[str] = field(default=frozenset(), compare=False)
    categories: frozenset[str] = field(default=frozenset(), compare=False)
    subresources: frozenset[str] = field(default=frozenset(), compare=False)
    namespaced: bool | None = field(default=None, compare=False)
    preferred: bool = field(default=True, compare=False)
    verbs: frozenset[str] = field(default=frozenset(), compare=False)

    def __repr__(self) -> str:
        return f"{self.plural}.{self.version}.{self.group}".rstrip(".")

    def __iter__(self) -> Iterator[str]:
        return iter((self.group, self.version, self.plural))

    @property
    def api_version(self) -> str:
        """The `apiVersion` of its objects, such as `apps/v1`."""
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def qualified_name(self) -> str:
        """The name without a version, such as `deployments.apps`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str | None = None) -> str:
        """Return the URL path of the collection, of one object, or of a subresource of one."""
        path = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        if namespace and self.namespaced is not False:
            path += f"/namespaces/{_segment(namespace)}"
        path += f"/{self.plural}"
        if name:
            path += f"/{_segment(name)}"
        return f"{path}/{subresource}" if subresource else path

    def get_url(
        self,
        *,
        server: str | None = None,
        namespace: str | None = None,
        name: str | None = None,
        subresource: str | None = None,
        params: Mapping[str, str] | None = None,
    ) -> str:
        """Return the URL of the collection, of one object, or of a subresource of one."""
        if subresource and not name:
            raise ValueError(f"The subresource {subresource!r} of {self} needs an object's name.")
        if self.namespaced and name and not namespace:
            raise ValueError(f"{self} are namespaced, so {name!r} needs a namespace.")
        query = f"?{urlencode(params)}" if params else ""
        return (server or "").rstrip("/") + self.path(namespace, name, subresource) + query


@dataclass(frozen=True, slots=True)
class Scope:
    """The objects that a list or watch covers: a namespace (None for all), and selectors that the server applies."""

    namespace: str | None = None
    labels: str | None = None
    fields: str | None = None
    shard: str | None = None
    metadata_only: bool = False

    def params(self) -> dict[str, str]:
        """Return the selectors as query parameters."""
        named = {"labelSelector": self.labels, "fieldSelector": self.fields, "shardSelector": self.shard}
        return {key: value for key, value in named.items() if value}


# Listed in full, since custom kinds have groups under k8s.io too: gateway.networking.k8s.io, snapshot.storage.k8s.io.
BUILTIN_GROUPS = frozenset({"", "apps", "autoscaling", "batch", "extensions", "policy"}) | {
    f"{name}.k8s.io"
    for name in (
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "authentication",
        "authorization",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "internal.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
        "storagemigration",
    )
}

NAMESPACES = ApiResource("", "v1", "namespaces", "Namespace", namespaced=False)
EVENTS = ApiResource("", "v1", "events", "Event", namespaced=True)
PODS = ApiResource("", "v1", "pods", "Pod", namespaced=True)
SECRETS = ApiResource("", "v1", "secrets", "Secret", namespaced=True)
LEASES = ApiResource("coordination.k8s.io", "v1", "leases", "Lease", namespaced=True)
RESOURCE_QUOTAS = ApiResource("", "v1", "resourcequotas", "ResourceQuota", namespaced=True)
STORAGE_CLASSES = ApiResource("storage.k8s.io", "v1", "storageclasses", "StorageClass", namespaced=False)
CRDS = ApiResource(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", namespaced=False
)
API_SERVICES = ApiResource("apiregistration.k8s.io", "v1", "apiservices", "APIService", namespaced=False)
MUTATING, VALIDATING = (
    ApiResource("admissionregistration.k8s.io", "v1", f"{kind.lower()}s", kind, namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
