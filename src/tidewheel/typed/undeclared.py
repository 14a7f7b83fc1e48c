"""Keeps the fields that a class does not declare, by laying changes to typed values over the JSON they came from.

Such a field stays with its object, wherever that object is moved.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tidewheel.objects.codec import Json
from tidewheel.objects.patches import json_equal
from tidewheel.typed.errors import UndeclaredFields
from tidewheel.typed.shapes import Array, Map, Model, Shape, json_parts, models_in


class Origin(NamedTuple):
    """The JSON that a value was decoded from."""

    sent: Any = None
    before: Any = None
    """The same part as the class writes it."""


class Origins:
    """Where each object in a decoded spec or status came from. Make it before anyone can change the value."""

    def __init__(self, shape: Shape, value: Any, origin: Origin) -> None:
        self._root = origin
        # The objects themselves and not their ids, which a deep copy would change.
        self._objects: list[tuple[Any, Origin]] = []
        self._remember(shape, value, origin)

    def with_undeclared(
        self, shape: Shape, value: Any, after: Any, path: str, class_name: str, *, fill: bool = True
    ) -> Any:
        """Return `after`, the value as its class writes it now, with its undeclared fields.

        Raises `UndeclaredFields` rather than lose any.
        """
        origins = {id(each[0]): each for each in self._objects}
        found = (origins.get(id(each)) for each in _objects(shape, value))
        surviving = {id(each[1].sent) for each in found if each}
        return _Merge(origins, surviving, class_name, fill).merge(shape, value, self._root, after, path)

    def _remember(self, shape: Shape, value: Any, origin: Origin) -> None:
        if value is None or origin.sent is None or not _holds_models(shape):
            return
        self._objects.append((value, origin))
        if isinstance(shape, Array):
            items = _item_origins(shape, origin)
        else:
            items = {key: Origin(origin.sent.get(key), before) for key, before in origin.before.items()}
        for key, (inner, part) in _parts(shape, value).items():
            self._remember(inner, part, items.get(key, Origin()))


@dataclass
class _Merge:
    """One walk over a changed value, which finds the origin of each of its parts."""

    origins: dict[int, tuple[Any, Origin]]
    surviving: set[int]
    class_name: str
    fill: bool

    def merge(self, shape: Shape, value: Any, origin: Origin, after: Any, path: str) -> Any:
        if value is None or not _holds_models(shape):
            return overlay(origin.sent, origin.before, after, fill=self.fill)
        if id(value) in self.origins:
            origin = self.origins[id(value)][1]
        elif origin.sent is None or origin.before is None or id(origin.sent) in self.surviving:
            origin = Origin([], []) if isinstance(shape, Array) else Origin({}, {})
        parts = _parts(shape, value)

        def part(key: Any, inner: Origin) -> Any:
            return self.merge(*parts[key], inner, after[key], f"{path}[{key}]" if is_list else f"{path}.{key}")

        is_list = isinstance(shape, Array)
        if isinstance(shape, Array):
            made = {n: after[n] for n, (_, item) in parts.items() if id(item) not in self.origins}
            matches = self._match(shape, origin, made, path)
            return [part(n, matches.get(n, Origin())) for n in parts]
        return overlay_keys(origin.sent, origin.before, after, self.fill, part)

    def _match(self, shape: Array, origin: Origin, made: dict[int, Any], path: str) -> dict[int, Origin]:
        """Return the origins of the items that are new, from among those that were removed."""
        removed = {n: each for n, each in _item_origins(shape, origin).items() if id(each.sent) not in self.surviving}
        if made.keys() == removed.keys() and all(json_equal(item, removed[n].before) for n, item in made.items()):
            return removed
        keys, indexes, old = shape.list_keys, list(made), list(removed.values())
        pairs = pair_items(list(made.values()), [each.before for each in old], equal_keys(keys) if keys else json_equal)
        if not keys:
            taken = [old[n] for n in pairs.values()]
            has_unmatched = any(made[index] is not None for n, index in enumerate(indexes) if n not in pairs)
            for n, each in enumerate(old):
                is_ambiguous = any(
                    json_equal(each.before, one.before) and not json_equal(each.sent, one.sent) for one in taken
                )
                is_unsure = is_ambiguous or (has_unmatched and n not in pairs.values())
                if is_unsure and (lost := sorted(set(self._undeclared(shape.item, each.sent)))):
                    raise UndeclaredFields(
                        f"Something replaced items of {path}, and {self.class_name} does not declare their fields "
                        f"{', '.join(lost)}, which would be lost. Change the items in place, or name what "
                        "identifies them with Field(keys=)."
                    )
        return {indexes[new]: old[n] for new, n in pairs.items()}

    def _undeclared(self, shape: Shape, sent: Any) -> Iterator[str]:
        if id(sent) not in self.surviving:
            if isinstance(shape, Model) and isinstance(sent, dict):
                yield from sent.keys() - shape.by_key.keys()
            for _, inner, part in json_parts(shape, sent):
                yield from self._undeclared(inner, part)


def overlay(sent: Any, before: Any, after: Any, *, fill: bool) -> Any:
    """Return what was sent, with the change from `before` to `after`. A list is one value here.

    What the class does not know, or spells another way, stays as sent. With `fill`, defaults that only Python can
    compute are added too.
    """
    if isinstance(sent, dict) and isinstance(before, dict) and isinstance(after, dict):
        return overlay_keys(
            sent, before, after, fill, lambda key, origin: overlay(origin.sent, origin.before, after[key], fill=fill)
        )
    return sent if json_equal(before, after) else after


def overlay_keys(sent: Json, before: Json, after: Json, fill: bool, part: Callable[[str, Origin], Any]) -> Json:
    """Do as `overlay` does for the keys of one object. `part` gives the value of each."""
    result = {key: value for key, value in sent.items() if key in after or key not in before}
    for key, value in after.items():
        if key in sent and key in before:
            result[key] = part(key, Origin(sent[key], before[key]))
        elif fill or key not in before or not json_equal(before[key], value):
            result[key] = part(key, Origin())
    return result


def _item_origins(shape: Array, origin: Origin) -> dict[int, Origin]:
    # A class may sort or filter a list as it is made, so equal places are only the last resort.
    pairs = pair_items(origin.before, origin.sent, equal_keys(shape.list_keys), equal_where_shared, lambda *_: True)
    return {n: Origin(origin.sent[index], origin.before[n]) for n, index in sorted(pairs.items())}


def _holds_models(shape: Shape) -> bool:
    return next(models_in(shape), None) is not None


def _parts(shape: Shape, value: Any) -> dict[Any, tuple[Shape, Any]]:
    if isinstance(shape, Model):
        return {each.key: (each.shape, getattr(value, each.name)) for each in shape.fields}
    if isinstance(shape, Array):
        return {n: (shape.item, item) for n, item in enumerate(value)}
    return {key: (shape.value, item) for key, item in value.items()} if isinstance(shape, Map) else {}


def _objects(shape: Shape, value: Any) -> Iterator[Any]:
    if value is not None and _holds_models(shape):
        yield value
        for inner, part in _parts(shape, value).values():
            yield from _objects(inner, part)


def pair_items(left: Sequence[Any], right: Sequence[Any], *tests: Callable[[Any, Any], bool]) -> dict[int, int]:
    """Map indexes of `left` to indexes of `right`, each used once. Each test pairs what earlier ones left."""
    pairs: dict[int, int] = {}
    free = list(range(len(right)))
    for test in tests:
        for index, item in enumerate(left):
            if index not in pairs and (found := next((n for n in free if test(item, right[n])), None)) is not None:
                pairs[index] = found
                free.remove(found)
    return pairs


def equal_keys(keys: Sequence[str]) -> Callable[[Any, Any], bool]:
    """Return a test of whether two items have the same values for these keys."""

    def test(one: Any, other: Any) -> bool:
        if not (keys and isinstance(one, dict) and isinstance(other, dict)):
            return False
        return all(key in one and json_equal(one[key], other.get(key)) for key in keys)

    return test


def equal_where_shared(one: Any, other: Any) -> bool:
    """Return whether two values are equal but for keys that only one has."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(equal_where_shared(one[key], other[key]) for key in one.keys() & other.keys())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(equal_where_shared, one, other))
    return json_equal(one, other)
