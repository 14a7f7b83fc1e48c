"""One way to edit the metadata of dicts, pykube objects and the official clients' models.

No client library is imported here: whoever has one of its objects has imported it already.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

_MODELS = re.compile(r"(kubernetes(?:_asyncio|\.aio)?\.client)\.models\.")
_ATTRIBUTES = {
    "apiVersion": "api_version",
    "blockOwnerDeletion": "block_owner_deletion",
    "generateName": "generate_name",
    "ownerReferences": "owner_references",
}


def each_object(objs: object) -> Iterator[Any]:
    """Yield the objects in iterables of any depth. A pykube object is given as the dict that it wraps."""
    if isinstance(objs, Mapping) or _client_of(objs):
        yield objs
    elif (pykube := sys.modules.get("pykube.objects")) and isinstance(objs, pykube.APIObject):
        yield objs.obj
    elif isinstance(objs, Iterable) and not isinstance(objs, str | bytes):
        for item in objs:
            yield from each_object(item)
    elif objs is not None:
        raise _unsupported(objs)


def nested_part(obj: Any, path: Sequence[str]) -> Any:
    """Return what is at the path, or None. A model's fields may be spelled as in Python or as on the wire."""
    for step in path:
        if obj is None:
            break
        if isinstance(obj, Mapping):
            obj = obj.get(step)
        elif _client_of(obj):
            obj = getattr(obj, next((name for name, wire in obj.attribute_map.items() if wire == step), step), None)
        else:
            raise TypeError(f"Cannot follow {'.'.join(path)!r}: a {type(obj).__name__} has no field {step!r}.")
    return obj


@dataclass(slots=True)
class Metadata:
    """Fields are named as on the wire."""

    _fields: Any

    @classmethod
    def of(cls, obj: Any) -> Self:
        """Return an object's metadata, which is added if it is missing."""
        if isinstance(obj, MutableMapping):
            if obj.get("metadata") is None:
                obj["metadata"] = {}
            return cls(obj["metadata"])
        if (client := _client_of(obj)) is None:
            raise _unsupported(obj)
        if obj.metadata is None:
            obj.metadata = client.V1ObjectMeta()
        return cls(obj.metadata)

    def get(self, name: str) -> Any:
        return _read(self._fields, name)

    def has(self, name: str) -> bool:
        return name in self._fields if isinstance(self._fields, Mapping) else self.get(name) is not None

    def set(self, name: str, value: object) -> None:
        if isinstance(self._fields, MutableMapping):
            self._fields[name] = value
        else:
            setattr(self._fields, _ATTRIBUTES.get(name, name), value)

    def remove(self, name: str) -> None:
        if isinstance(self._fields, MutableMapping):
            self._fields.pop(name, None)
        else:
            self.set(name, None)

    def ensure(self, name: str, empty: object) -> Any:
        if self.get(name) is None:
            self.set(name, empty)
        return self.get(name)  # Read back, since a model may keep a copy of what it is given.

    def add_owner(self, reference: Mapping[str, Any]) -> None:
        references = self.ensure("ownerReferences", [])
        if any(_read(present, "uid") == reference.get("uid") for present in references):
            return
        if client := _client_of(self._fields):
            references.append(client.V1OwnerReference(**{_ATTRIBUTES.get(k, k): v for k, v in reference.items()}))
        else:
            references.append(dict(reference))

    def remove_owner(self, uid: str | None) -> None:
        references = self.ensure("ownerReferences", [])
        references[:] = [present for present in references if _read(present, "uid") != uid]


def _read(fields: Any, name: str) -> Any:
    return fields.get(name) if isinstance(fields, Mapping) else getattr(fields, _ATTRIBUTES.get(name, name))


def _client_of(obj: object) -> Any:
    """Return the client package that the object is a model of, or None."""
    for kind in type(obj).__mro__:
        if found := _MODELS.match(kind.__module__):
            return sys.modules[found[1]]
    return None


def _unsupported(obj: object) -> TypeError:
    return TypeError(
        f"K8s object class is not supported: {type(obj)}. "
        "Give a dict, an object of pykube, kubernetes or kubernetes_asyncio, or an iterable of those."
    )
