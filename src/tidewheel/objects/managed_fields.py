"""Which manager holds which field of an object, as server-side apply records it in `managedFields`.

Comparing values cannot show whether an object is still as it was applied, since the server normalises them and webhooks
rewrite them. But whoever changes a field takes it from its manager, and the server records that.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from tidewheel.objects.codec import Json, canonical_json, decode_json
from tidewheel.objects.paths import get_path

FieldPath: TypeAlias = tuple[str, ...]
"""Steps as `managedFields` spells them: `f:spec` for a key, `k:{"name":"web"}` for an item, `v:"x"` for a value."""

_NEVER_MANAGED = ("name", "namespace")
_CONTAINERS = (dict, list)


class FieldManager(NamedTuple):
    """Who holds a field, and through which subresource it wrote."""

    name: str
    subresource: str = ""


class LostField(NamedTuple):
    """A field of an applied configuration that its manager does not hold."""

    path: FieldPath
    wanted: Any
    live: Any
    holder: FieldManager | None
    """None if nobody holds it, as when it was removed."""


class ManagedFields:
    """The fields of a live object, from the point of view of one manager that applies it."""

    def __init__(self, live: Json, manager: str) -> None:
        self._live = live
        self._manager = manager
        self._ours: Json = {}
        self._theirs: Json = {}
        self._others: list[Json] = []
        for entry in live["metadata"].get("managedFields") or ():
            if _is_applied_by(entry, manager):
                self._ours = entry.get("fieldsV1") or {}
            else:
                self._others.append(entry)
                self._theirs = _union(self._theirs, entry.get("fieldsV1") or {})
        # Everybody's fields together show which lists have keys, and which values are managed as a whole.
        self._known = _union(self._ours, self._theirs) if self._theirs else self._ours

    def holds(self, path: FieldPath) -> bool:
        """Return whether this manager holds the field."""
        return get_path(self._ours, path) is not None

    def lost_fields(self, applied: Json) -> list[LostField]:
        """Return the fields of the configuration that someone else has changed or removed, or that are new."""
        content = {key: value for key, value in applied.items() if key not in ("apiVersion", "kind")}
        content["metadata"] = {key: item for key, item in applied["metadata"].items() if key not in _NEVER_MANAGED}
        if content["metadata"].get("ownerReferences") == self._live["metadata"].get("ownerReferences"):
            # The server stores these as they are sent, so equal ones need no closer look.
            content["metadata"].pop("ownerReferences", None)
        if not self._known:
            # Someone has cleared `managedFields`. The server keeps none until the next apply, so only values can tell.
            differing = [key for key, wanted in content.items() if not contains(self._live.get(key), wanted)]
            return [LostField((f"f:{key}",), content[key], self._live.get(key), None) for key in differing]
        found = _lost((), self._ours, self._known, content, self._live)
        return [LostField(path, wanted, live, self._holder(path)) for path, wanted, live in found]

    def foreign_fields(self, applied: Json) -> list[FieldPath]:
        """Return the largest parts, outside the metadata and status, that the configuration would leave alone."""
        return [path for path in self._unapplied(applied) if not self._is_ours_alone(path)]

    def preview_apply(self, applied: Json, removed: Iterable[FieldPath]) -> Json:
        """Return what applying the configuration would give, before defaults, if the `removed` fields were gone."""
        given_up = filter(self._is_ours_alone, self._unapplied(applied))
        result: Json = _overlay(self._known, applied, reduce(without_field, [*given_up, *removed], self._live))
        return result

    def preserve_others(self, applied: Json) -> Json:
        """Return the configuration with an empty map for each that it gives up while others hold fields in it.

        Where a schema preserves unknown fields, the server would remove such a map with all that is in it.
        """
        for path in list(self._unapplied(applied)):
            maps = _empty_maps(get_path(self._ours, path), get_path(self._theirs, path) or {})
            if maps is not None and path[-1].startswith("f:"):
                applied = deepcopy(applied)
                value_at(applied, path[:-1])[path[-1][2:]] = maps
        return applied

    def with_ownership_of(self, paths: Iterable[FieldPath]) -> list[Json]:
        """Return `managedFields` in which these fields are this manager's alone, so its next apply removes them."""
        ours, others = self._ours, self._others
        for path in paths:
            node: Json = {}
            for step in reversed(path):
                node = {step: node}
            ours = _union(_without_node(ours, path), node)
            others = [{**entry, "fieldsV1": _without_node(entry.get("fieldsV1") or {}, path)} for entry in others]
        head = {"manager": self._manager, "operation": "Apply", "apiVersion": self._live["apiVersion"]}
        return [{**head, "fieldsType": "FieldsV1", "fieldsV1": ours}, *(each for each in others if each["fieldsV1"])]

    def _unapplied(self, applied: Json) -> Iterator[FieldPath]:
        live = {key: value for key, value in self._live.items() if key not in ("metadata", "status")}
        return _unapplied((), self._known, applied, live)

    def _is_ours_alone(self, path: FieldPath) -> bool:
        return self.holds(path) and self._holder(path) is None

    def _holder(self, path: FieldPath) -> FieldManager | None:
        for entry in self._others:
            if get_path(entry.get("fieldsV1") or {}, path) is not None:
                return FieldManager(entry.get("manager") or "", entry.get("subresource") or "")
        return None


def is_intact(live: Json, manager: str, applied: Json) -> bool:
    """Return whether the object surely has lost no applied field. It is a quick test for the usual case.

    That is so if it has each value exactly as it was applied, and other managers have written only to its status.
    Values alone would not tell, since another manager may have added a key to a selector or to some other map that is
    managed as a whole.
    """
    entries = [each for each in live["metadata"].get("managedFields") or () if each.get("subresource") != "status"]
    try:
        return len(entries) == 1 and _is_applied_by(entries[0], manager) and _has_values(live, applied)
    except RecursionError:
        return False


def format_path(path: FieldPath) -> str:
    """Return the path as people write it, such as `spec.containers[name=web].image`."""
    text = ""
    for step in path:
        if step.startswith("k:"):
            text += f"[{','.join(f'{key}={value}' for key, value in decode_json(step[2:]).items())}]"
        else:
            text += f".{step[2:]}" if step.startswith("f:") else f"[{step[2:]}]"
    return text.removeprefix(".")


def field_names(path: FieldPath) -> tuple[str, ...]:
    """Return the keys along the path, without the items of lists."""
    return tuple(step[2:] for step in path if step.startswith("f:"))


def value_at(value: Any, path: FieldPath) -> Any:
    """Return the part of the value at the path, or None."""
    for step in path:
        if (index := _index_of(value, step)) is None:
            return None
        value = value[index]
    return value


def without_field(value: Any, path: FieldPath) -> Any:
    """Return a copy that lacks the part at the path. Whatever is not on the way there is shared."""
    if (index := _index_of(value, path[0])) is None:
        return value
    result = value.copy()
    if len(path) == 1:
        del result[index]
    else:
        result[index] = without_field(value[index], path[1:])
    return result


def contains(live: Any, wanted: Any) -> bool:
    """Return whether the live value has all that is wanted, whatever defaults it has besides."""
    if live is None:
        # Built-in kinds do not store zeros and empty strings.
        return not wanted or _is_empty(wanted)
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(contains(live.get(key), item) for key, item in wanted.items())
    if isinstance(wanted, list):
        return isinstance(live, list) and len(live) == len(wanted) and all(map(contains, live, wanted))
    return bool(live == wanted)


def _is_applied_by(entry: Json, manager: str) -> bool:
    return (entry.get("manager"), entry.get("operation"), entry.get("subresource")) == (manager, "Apply", None)


def _has_values(live: Any, wanted: Any) -> bool:
    """Do as `contains` does, except that an absent field never matches a zero, since it may have been removed."""
    if type(wanted) is dict and type(live) is dict:
        for key, item in wanted.items():
            if (found := live.get(key)) != item and not _has_values(found, item):
                return False
        return True
    if type(wanted) is list and type(live) is list:
        return len(live) == len(wanted) and all(map(_has_values, live, wanted))
    return bool(live == wanted)


def _lost(
    path: FieldPath, ours: Json | None, known: Json, wanted: Any, live: Any
) -> Iterator[tuple[FieldPath, Any, Any]]:
    if type(wanted) not in _CONTAINERS:
        if ours is None:
            yield path, wanted, live
    elif len(known) == ("." in known):
        # Either the value is managed as a whole, or it has lost all its parts.
        if ours is None:
            # An empty selector or list of rules says as much as a full one.
            if not (_is_empty(wanted) and _is_empty(live)):
                yield path, wanted, live
        elif not live and not contains(live, wanted):
            yield path, wanted, live
    elif isinstance(wanted, dict):
        found = live if isinstance(live, dict) else {}
        held = ours or {}
        for key, item in wanted.items():
            if (step := f"f:{key}") not in held or type(item) in _CONTAINERS:
                yield from _lost((*path, step), held.get(step), known.get(step, {}), item, found.get(key))
    else:
        for step, item in zip(_steps(known, wanted), wanted, strict=True):
            live_item = value_at(live, (step,))
            if ours is None or step not in ours or live_item is None:
                yield (*path, step), item, live_item
            else:
                yield from _lost((*path, step), ours[step], known[step], item, live_item)


def _unapplied(path: FieldPath, known: Json, wanted: Any, live: Any) -> Iterator[FieldPath]:
    if isinstance(wanted, dict) and isinstance(live, dict):
        parts, steps = {f"f:{key}": item for key, item in wanted.items()}, [f"f:{key}" for key in live]
    elif isinstance(wanted, list) and (steps := _item_steps(known)):
        parts = dict(zip(_steps(known, wanted), wanted, strict=True))
    else:
        return
    for step in steps:
        if step in parts:
            yield from _unapplied((*path, step), known.get(step, {}), parts[step], value_at(live, (step,)))
        else:
            yield (*path, step)


def _overlay(known: Json, wanted: Any, live: Any) -> Any:
    if isinstance(wanted, dict) and isinstance(live, dict):
        return live | {key: _overlay(known.get(f"f:{key}", {}), item, live.get(key)) for key, item in wanted.items()}
    if not (isinstance(wanted, list) and isinstance(live, list) and _item_steps(known)):
        return wanted
    result = list(live)
    for step, item in zip(_steps(known, wanted), wanted, strict=True):
        if step in known and (index := _index_of(live, step)) is not None:
            result[int(index)] = _overlay(known[step], item, live[int(index)])
        else:
            result.append(item)
    return result


def _empty_maps(ours: Json | None, theirs: Json) -> Json | None:
    if ours is None or (ours and "." not in ours) or not (steps := [s for s in theirs if s.startswith("f:")]):
        return None
    return {step[2:]: maps for step in steps if (maps := _empty_maps(ours.get(step), theirs[step])) is not None}


def _item_steps(node: Json) -> list[str]:
    return [step for step in node if step.startswith(("k:", "v:"))]


def _steps(known: Json, items: list[Any]) -> list[str]:
    """Return the step to each item of a list. An item may lack a key that has a default, such as a port's protocol."""
    identities = {step: decode_json(step[2:]) for step in _item_steps(known)}
    names = next((each for each in identities.values() if isinstance(each, dict)), {})
    by_identity = {canonical_json(identity): step for step, identity in identities.items()}
    own = [{name: item[name] for name in names if name in item} if isinstance(item, dict) else item for item in items]
    exact = [by_identity.pop(canonical_json(identity), None) for identity in own]
    steps = []
    for step, identity in zip(exact, own, strict=True):
        if step is None and isinstance(identity, dict):
            step = next((each for each in by_identity.values() if contains(identities[each], identity)), None)
        steps.append(step or f"{'k' if isinstance(identity, dict) else 'v'}:{canonical_json(identity).decode()}")
    return steps


def _index_of(value: Any, step: str) -> str | int | None:
    """Return the key or the index that the step names."""
    if step.startswith("f:"):
        return step[2:] if isinstance(value, dict) and step[2:] in value else None
    if not isinstance(value, list):
        return None
    identity = decode_json(step[2:])
    if step.startswith("v:"):
        return value.index(identity) if identity in value else None
    fitting = [
        index
        for index, item in enumerate(value)
        if isinstance(item, dict) and all(item.get(key, part) == part for key, part in identity.items())
    ]
    return max(fitting, key=lambda index: len(identity.keys() & value[index].keys()), default=None)


def _union(one: Json, other: Json) -> Json:
    return one | {step: _union(one[step], below) if step in one else below for step, below in other.items()}


def _without_node(fields: Json, path: FieldPath) -> Json:
    """Remove the path from a tree of fields. An empty node means that its field is held, so an emptied one goes too."""
    if get_path(fields, path) is None:
        return fields
    rest = {step: below for step, below in fields.items() if step != path[0]}
    below = _without_node(fields[path[0]], path[1:]) if len(path) > 1 else {}
    return rest | {path[0]: below} if below else rest


def _is_empty(value: Any) -> bool:
    return all(map(_is_empty, value.values())) if isinstance(value, dict) else value is None or value == []
