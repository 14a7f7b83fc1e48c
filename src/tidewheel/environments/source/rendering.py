"""Turns a class into the objects of one copy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tidewheel.environments.kinds import ClassSpec
from tidewheel.environments.source.errors import SourceError
from tidewheel.environments.source.helm import Helm
from tidewheel.environments.source.parameters import as_chart_values, set_in_manifests
from tidewheel.environments.source.served import ServedKinds
from tidewheel.helpers import Json, decode_json, dig, encode_json
from tidewheel.readiness.targets.manifests import parse_objects

NAMESPACE_PLACEHOLDER = "$(TIDEWHEEL_NAMESPACE)"
"""In manifests, values and a network policy, this stands for the copy's namespace."""

# What a server has assigned is in manifests that were exported from a cluster.
_ASSIGNED = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "ownerReferences")


@dataclass(frozen=True)
class Source:
    """A class's chart or manifests, for one namespace and one claim's parameter values."""

    class_name: str
    spec: ClassSpec
    namespace: str
    values: Mapping[str, Any] = field(default_factory=dict)

    def helm(self) -> Helm:
        """The chart's release, which is named after the class, so that each copy's objects have the same names."""
        assert self.spec.chart is not None
        files = [
            *with_namespace(self.spec.chart.values, self.namespace),
            as_chart_values(self.spec.parameters, self.values),
        ]
        return Helm(self.class_name, self.namespace, self.spec.chart.archive, files)

    async def render(self, served: ServedKinds) -> list[Json]:
        """Return the objects without asking a cluster. A chart's generated values differ each time."""
        if self.spec.chart is None:
            return self.manifests(served)
        rendered = await self.helm().template(served)
        # Helm lets the server choose the name of a hook.
        for metadata in (each["metadata"] for each in rendered if dig(each, "metadata", "generateName")):
            metadata.setdefault("name", metadata["generateName"])
        return parse_objects(encode_json(rendered), "what Helm has rendered")

    def manifests(self, served: ServedKinds) -> list[Json]:
        """Return the manifests, moved from the namespace that they name to the copy's."""
        objects = parse_objects(encode_json(with_namespace(self.spec.manifests, self.namespace)), "spec.manifests")
        for name, value in self.values.items():
            set_in_manifests(objects, name, self.spec.parameters[name], value)
        served, written = served.with_definitions(objects), written_namespace(self.spec.manifests)
        objects = [each for each in objects if (each["kind"], each["metadata"]["name"]) != ("Namespace", written)]
        for body in objects:
            body.pop("status", None)
            metadata = {key: value for key, value in body["metadata"].items() if key not in (*_ASSIGNED, "namespace")}
            body["metadata"] = metadata if served.is_cluster_scoped(body) else {**metadata, "namespace": self.namespace}
            if body["kind"] in ("RoleBinding", "ClusterRoleBinding") and isinstance(body.get("subjects"), list):
                for subject in body["subjects"]:
                    # A subject of a ClusterRoleBinding needs a namespace, even where no object names one.
                    is_own = dig(subject, "namespace") in (None, "", written or "default")
                    if dig(subject, "kind") == "ServiceAccount" and is_own:
                        subject["namespace"] = self.namespace
        return objects


def with_namespace(value: Any, namespace: str) -> Any:
    """A copy of JSON data with the placeholder replaced. A namespace's name has nothing that JSON escapes."""
    return decode_json(encode_json(value).replace(NAMESPACE_PLACEHOLDER.encode(), namespace.encode()))


def written_namespace(manifests: list[Json]) -> str | None:
    """The one namespace that the manifests name, if any. Raises `SourceError` if they name several."""
    first: dict[str, Json] = {}
    for body in manifests:
        if (name := dig(body, "metadata", "namespace")) not in (None, "", NAMESPACE_PLACEHOLDER):
            first.setdefault(str(name), body)
    if len(first) > 1:
        where = ", ".join(f"{describe(body)} in {name}" for name, body in first.items())
        raise SourceError(f"A copy has one namespace, but the manifests have objects in several: {where}.")
    return next(iter(first), None)


def describe(body: Json) -> str:
    """An object's kind and name, for a message."""
    return f"{body.get('kind')} {dig(body, 'metadata', 'name')}"
