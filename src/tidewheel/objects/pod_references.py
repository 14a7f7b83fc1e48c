"""The Secrets and ConfigMaps that a pod uses."""

from collections.abc import Iterator
from typing import NamedTuple

from tidewheel.objects.codec import Json
from tidewheel.objects.paths import get_path

# The API server adds this volume to every pod. Without a controller manager, nothing makes its ConfigMap.
_TOKEN_VOLUME = "kube-api-access-"
_KINDS = {"secret": "Secret", "configMap": "ConfigMap"}


class Reference(NamedTuple):
    """One use of a Secret or ConfigMap, by either a volume or a container's environment."""

    kind: str
    name: str
    keys: tuple[str, ...]
    """The keys that are used. With none, all are."""
    is_optional: bool
    volume: str | None = None
    container: str | None = None


def references_of(pod: Json) -> Iterator[Reference]:
    """Yield what a pod or a pod template uses. A kubelet does not mount a volume that no container uses."""
    containers = [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]
    mounted = {mount.get("name") for each in containers for mount in each.get("volumeMounts", ())}
    for volume in pod["spec"].get("volumes", ()):
        if (name := volume.get("name", "")) in mounted and not name.startswith(_TOKEN_VOLUME):
            for source in get_path(volume, ("projected", "sources")) or [volume]:
                yield from _references(source, "", volume=name)
    for container in containers:
        for source in container.get("envFrom", ()):
            yield from _references(source, "Ref", container=container.get("name"))
        for variable in container.get("env", ()):
            yield from _references(variable.get("valueFrom", {}), "KeyRef", container=container.get("name"))


def _references(source: Json, suffix: str, **user: str | None) -> Iterator[Reference]:
    for prefix, kind in _KINDS.items():
        if used := source.get(prefix + suffix):
            keys = tuple(each["key"] for each in (used, *used.get("items", ())) if "key" in each)
            name = used.get("secretName") or used.get("name", "")
            yield Reference(kind, name, keys, bool(used.get("optional")), **user)
