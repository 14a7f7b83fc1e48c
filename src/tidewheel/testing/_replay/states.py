"""The state of a run: its objects as flat fields, without those that the server assigns or the user ignores."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tidewheel.objects.codec import Json
from tidewheel.testing._replay.words import words_in

Fields: TypeAlias = Mapping[str, Any]
"""An object's values by path, such as `ConfigMap.data.text`."""

_ASSIGNED = (
    "*.metadata.resourceVersion",
    "*.metadata.generation",
    "*.metadata.managedFields",
    "Deployment.metadata.annotations.deployment.kubernetes.io/revision",
    "Service.spec.clusterIP",
    "Service.spec.clusterIPs",
    "Service.spec.healthCheckNodePort",
    "Service.spec.ports.*.nodePort",
    "Pod.spec.nodeName",
    "Secret.metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
)
# The server gives each Pod a volume for its token, and ends that name at random.
_TOKEN_VOLUME = re.compile(r"^kube-api-access-[a-z0-9]{5}$")
_UNORDERED = {"conditions": "type", "ownerReferences": "name", "finalizers": None}


class Ignored:
    def __init__(self, patterns: Iterable[str]) -> None:
        globs = (".*".join(map(re.escape, pattern.split("*"))) for pattern in (*_ASSIGNED, *patterns))
        self._pattern = re.compile("|".join(globs))

    def __contains__(self, path: str) -> bool:
        return self._pattern.fullmatch(path) is not None


@dataclass(frozen=True, slots=True)
class State:
    objects: Sequence[Fields]
    names: frozenset[str]
    """Of every object that the run has had, gone or not."""
    uids: frozenset[str]
    versions: frozenset[str]

    def words(self) -> set[str]:
        texts = (text for fields in self.objects for pair in fields.items() for text in pair if isinstance(text, str))
        return words_in([*texts, *self.names])


def fields_of(body: Json, namespace: str, ignored: Ignored) -> Fields:
    generation = body["metadata"].get("generation")

    def walk(path: str, key: str, value: Any) -> Iterator[tuple[str, Any]]:
        if path in ignored:
            return
        if isinstance(value, dict) and (value or path.count(".") <= 1):
            for name, inner in value.items():
                yield from walk(f"{path}.{name.replace(namespace, 'NAMESPACE')}", name, inner)
        elif isinstance(value, list) and value:
            for index, inner in enumerate(_in_order(key, value)):
                yield from walk(f"{path}.{index}", "", inner)
        elif key == "observedGeneration":
            yield path, "<current>" if value == generation else "<earlier>"
        elif key == "name" and body["kind"] == "Pod" and _TOKEN_VOLUME.match(str(value)):
            yield path, "<token volume>"
        else:
            yield path, value.replace(namespace, "NAMESPACE") if isinstance(value, str) else value

    return dict(walk(body["kind"], "", body))


def _in_order(key: str, items: list[Any]) -> list[Any]:
    if key not in _UNORDERED:
        return items
    by = _UNORDERED[key]
    return sorted(items, key=lambda item: str(item.get(by) if isinstance(item, dict) else item))
