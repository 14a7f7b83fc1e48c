"""Lays what defaulters changed over what was sent. A field that the class does not declare stays with its object."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tidewheel.objects.codec import Json
from tidewheel.objects.patches import same
from tidewheel.reconcilers.hooks._declarations import Denied
from tidewheel.reconcilers.hooks._keeping import KEPT_STATUS
from tidewheel.reconcilers.hooks._pairing import agree, by_keys, pair
from tidewheel.reconcilers.resources import Resource, definition_of
from tidewheel.reconcilers.resources._shapes import Array, Map, Model, Shape, models_in

_MAPS = ("labels", "annotations")


class _Origin(NamedTuple):
    sent: Any = None
    before: Any = None
    """The same part as the class writes it."""


class Overlay:
    """Make one before the hooks run, so that it can note where each decoded object came from."""

    def __init__(self, sent: Json, instance: Resource[Any, Any]) -> None:
        self._definition = definition = definition_of(type(instance))
        self._sent, self._instance, self._before = sent, instance, subject_to_hooks(instance.to_body())
        self._fill = not definition.external
        # Holding each object keeps its id from passing to one that a hook makes.
        self._origins: dict[int, tuple[Any, _Origin]] = {}
        self._surviving: set[int] = set()
        if definition.spec is not None:
            self._note(definition.spec, instance.spec, _Origin(sent.get("spec"), self._before["spec"]))

    def wanted(self) -> Json:
        """Raises `Denied` if it cannot tell which item some undeclared fields belong to."""
        shape, spec = self._definition.spec, self._instance.spec
        # A hook that replaces the annotations does not mean to erase another version's status.
        if kept := self._before["metadata"].get("annotations", {}).get(KEPT_STATUS):
            self._instance.metadata.annotations = {**self._instance.metadata.annotations, KEPT_STATUS: kept}
        after = subject_to_hooks(self._instance.to_body())
        if shape is not None:
            found = (self._origins.get(id(each)) for each in _objects(shape, spec))
            self._surviving = {id(each[1].sent) for each in found if each}

        def part(key: str, origin: _Origin) -> Any:
            if key == "spec" and shape is not None:
                return self._merge(shape, spec, origin, after[key], key)
            return overlay(origin.sent, origin.before, after[key], fill=self._fill)

        return _overlay_keys(self._sent, self._before, after, self._fill, part)

    def _note(self, shape: Shape, value: Any, origin: _Origin) -> None:
        if value is None or origin.sent is None or not _holds_models(shape):
            return
        self._origins[id(value)] = value, origin
        if isinstance(shape, Array):
            items = _items(shape, origin)
        else:
            items = {key: _Origin(origin.sent.get(key), before) for key, before in origin.before.items()}
        for key, (inner, part) in _parts(shape, value).items():
            self._note(inner, part, items.get(key, _Origin()))

    def _merge(self, shape: Shape, value: Any, origin: _Origin, after: Any, path: str) -> Any:
        if value is None or not _holds_models(shape):
            return overlay(origin.sent, origin.before, after, fill=self._fill)
        if id(value) in self._origins:
            origin = self._origins[id(value)][1]
        elif origin.sent is None or origin.before is None or id(origin.sent) in self._surviving:
            origin = _Origin([], []) if isinstance(shape, Array) else _Origin({}, {})
        parts = _parts(shape, value)

        def part(key: Any, inner: _Origin) -> Any:
            return self._merge(*parts[key], inner, after[key], f"{path}[{key}]" if is_list else f"{path}.{key}")

        is_list = isinstance(shape, Array)
        if isinstance(shape, Array):
            made = {n: after[n] for n, (_, item) in parts.items() if id(item) not in self._origins}
            matches = self._match(shape, origin, made, path)
            return [part(n, matches.get(n, _Origin())) for n in parts]
        return _overlay_keys(origin.sent, origin.before, after, self._fill, part)

    def _match(self, shape: Array, origin: _Origin, made: dict[int, Any], path: str) -> dict[int, _Origin]:
        """The origins of the items that a hook made, among those that it took out."""
        gone = {n: each for n, each in _items(shape, origin).items() if id(each.sent) not in self._surviving}
        if made.keys() == gone.keys() and all(same(item, gone[n].before) for n, item in made.items()):
            return gone
        keys, places, old = _keys(shape), list(made), list(gone.values())
        pairs = pair(list(made.values()), [each.before for each in old], by_keys(keys) if keys else same)
        if not keys:
            taken = [old[n] for n in pairs.values()]
            has_strangers = any(made[place] is not None for n, place in enumerate(places) if n not in pairs)
            for n, each in enumerate(old):
                has_twin = any(same(each.before, one.before) and not same(each.sent, one.sent) for one in taken)
                is_unsure = has_twin or (has_strangers and n not in pairs.values())
                if is_unsure and (lost := sorted(set(self._undeclared(shape.item, each.sent)))):
                    raise Denied(
                        f"A defaulter replaced items of {path}, and {self._definition.cls.__name__} does not declare "
                        f"their fields {', '.join(lost)}, which would be lost. The defaulter must change the items "
                        "in place, or the list must name what identifies them with Field(keys=)."
                    )
        return {places[new]: old[n] for new, n in pairs.items()}

    def _undeclared(self, shape: Shape, sent: Any) -> Iterator[str]:
        if id(sent) in self._surviving:
            return
        if isinstance(shape, Model) and isinstance(sent, dict):
            members = {each.key: each.shape for each in shape.members}
            for key, value in sent.items():
                yield from self._undeclared(members[key], value) if key in members else [key]
        elif isinstance(shape, Map) and isinstance(sent, dict):
            for value in sent.values():
                yield from self._undeclared(shape.value, value)
        elif isinstance(shape, Array) and isinstance(sent, list):
            for value in sent:
                yield from self._undeclared(shape.item, value)


def subject_to_hooks(body: Json) -> Json:
    metadata = body.get("metadata") or {}
    parts: Json = {"metadata": {key: metadata[key] for key in _MAPS if metadata.get(key)}}
    return parts | {key: value for key, value in body.items() if key not in ("metadata", "status")}


def overlay(sent: Any, before: Any, after: Any, *, fill: bool) -> Any:
    """What was sent, with the change from `before` to `after`. What the class does not know, or spells another way,
    stays as sent. With `fill`, defaults that only Python can compute are added too. A list is one value here.
    """
    if isinstance(sent, dict) and isinstance(before, dict) and isinstance(after, dict):
        return _overlay_keys(
            sent, before, after, fill, lambda key, origin: overlay(origin.sent, origin.before, after[key], fill=fill)
        )
    return sent if same(before, after) else after


def _overlay_keys(sent: Json, before: Json, after: Json, fill: bool, part: Callable[[str, _Origin], Any]) -> Json:
    result = {key: value for key, value in sent.items() if key in after or key not in before}
    for key, value in after.items():
        if key in sent and key in before:
            result[key] = part(key, _Origin(sent[key], before[key]))
        elif fill or key not in before or not same(before[key], value):
            result[key] = part(key, _Origin())
    return result


def _items(shape: Array, origin: _Origin) -> dict[int, _Origin]:
    # A class may sort or filter a list as it is made, so equal places are only the last resort.
    pairs = pair(origin.before, origin.sent, by_keys(_keys(shape)), agree, lambda *_: True)
    return {n: _Origin(origin.sent[place], origin.before[n]) for n, place in sorted(pairs.items())}


def _keys(shape: Array) -> tuple[str, ...]:
    return shape.item.identity if isinstance(shape.item, Model) else ()


def _holds_models(shape: Shape) -> bool:
    return next(models_in(shape), None) is not None


def _parts(shape: Shape, value: Any) -> dict[Any, tuple[Shape, Any]]:
    if isinstance(shape, Model):
        return {each.key: (each.shape, getattr(value, each.name)) for each in shape.members}
    if isinstance(shape, Array):
        return {n: (shape.item, item) for n, item in enumerate(value)}
    return {key: (shape.value, item) for key, item in value.items()} if isinstance(shape, Map) else {}


def _objects(shape: Shape, value: Any) -> Iterator[Any]:
    if value is not None and _holds_models(shape):
        yield value
        for inner, part in _parts(shape, value).values():
            yield from _objects(inner, part)
