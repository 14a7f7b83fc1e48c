"""The Secrets and ConfigMaps that a pod needs in order to start, and a kubelet's words for one that is missing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tidewheel.objects.codec import Json
from tidewheel.objects.paths import get_path

# The API server adds this volume to every pod. Without a controller manager, nothing makes its ConfigMap.
_TOKEN_VOLUME = "kube-api-access-"
_KINDS = {"secret": "Secret", "configMap": "ConfigMap"}


class Reference(NamedTuple):
    """One use of a Secret or ConfigMap that is not optional, by either a volume or a container's environment."""

    kind: str
    name: str
    keys: tuple[str, ...]
    volume: str | None = None
    container: str | None = None


@dataclass(frozen=True, slots=True)
class Missing:
    """Why a pod cannot start. It is false if nothing is missing."""

    volumes: dict[str, str] = field(default_factory=dict)
    containers: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.volumes or self.containers)


def references_of(pod: Json) -> Iterator[Reference]:
    """Yield what the pod needs. A kubelet does not mount a volume that no container uses."""
    containers = [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]
    mounted = {mount["name"] for each in containers for mount in each.get("volumeMounts", ())}
    for volume in pod["spec"].get("volumes", ()):
        if volume["name"] in mounted and not volume["name"].startswith(_TOKEN_VOLUME):
            for source in get_path(volume, ("projected", "sources")) or [volume]:
                for kind, used in _required(source, ""):
                    keys = tuple(item["key"] for item in used.get("items", ()))
                    yield Reference(kind, used.get("secretName") or used.get("name", ""), keys, volume=volume["name"])
    for container in containers:
        for source in container.get("envFrom", ()):
            for kind, used in _required(source, "Ref"):
                yield Reference(kind, used.get("name", ""), (), container=container["name"])
        for variable in container.get("env", ()):
            for kind, used in _required(variable.get("valueFrom", {}), "KeyRef"):
                yield Reference(kind, used.get("name", ""), (used["key"],), container=container["name"])


def _required(source: Json, suffix: str) -> Iterator[tuple[str, Json]]:
    for prefix, kind in _KINDS.items():
        if (used := source.get(prefix + suffix)) and not used.get("optional"):
            yield kind, used


def find_missing(pod: Json, stored: Mapping[tuple[str, str], Json]) -> Missing:
    """Check the pod's references against the objects that exist, which are given by their kind and name."""
    missing = Missing()
    for kind, name, keys, volume, container in references_of(pod):
        body = stored.get((kind, name))
        present = {**body.get("data", {}), **(body.get("binaryData", {}) if volume else {})} if body else {}
        if body is None:
            message = f'{kind.lower()} "{name}" not found'
        elif not (absent := [key for key in keys if key not in present]):
            continue
        elif volume:
            what = "references non-existent secret" if kind == "Secret" else "configmap references non-existent config"
            message = f"{what} key: {absent[0]}"
        else:
            message = f"couldn't find key {absent[0]} in {kind} {pod['metadata']['namespace']}/{name}"
        (missing.volumes if volume else missing.containers).setdefault(volume or container or "", message)
    return missing
