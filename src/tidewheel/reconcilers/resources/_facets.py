"""Turns what `Annotated` carries into schema keywords: `Field`, `msgspec.Meta`, and Pydantic's constraints."""

from collections.abc import Iterable, Iterator
from typing import Any

from tidewheel.objects.codec import Json
from tidewheel.reconcilers.resources._markers import Field, Rule
from tidewheel.reconcilers.resources._shapes import Array, Leaf, Map, Model, Shape

_BOUNDS = {"ge": "minimum", "gt": "minimum", "le": "maximum", "lt": "maximum", "multiple_of": "multipleOf"}
_EXCLUSIVE = {"gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
RULES = "x-kubernetes-validations"


class Misfit(Exception):
    """The note does not apply to the type that it is on."""


def annotate(shape: Shape, notes: Iterable[Any]) -> None:
    for note in _flat(notes):
        if isinstance(note, Rule):
            note = Field(rules=[note])
        if description := getattr(note, "description", None):
            shape.facets["description"] = description
        _bound(shape, note)
        _limit_length(shape, note)
        if (pattern := getattr(note, "pattern", None)) is not None:
            _need(shape, "pattern", "string")
            shape.facets["pattern"] = getattr(pattern, "pattern", pattern)
        if isinstance(note, Field):
            _add_ours(shape, note)


def rule_body(rule: Rule) -> Json:
    body = {"message": rule.message, "messageExpression": rule.message_expression, "fieldPath": rule.field_path}
    return {"rule": rule.rule} | {key: value for key, value in body.items() if value is not None}


def _flat(notes: Iterable[Any]) -> Iterator[Any]:
    for note in notes:
        yield note
        if type(note).__module__ == "pydantic.fields":
            yield from _flat(getattr(note, "metadata", ()))


def _need(shape: Shape, what: str, *types: str) -> None:
    if shape.facets.get("type") not in types and "x-kubernetes-int-or-string" not in shape.facets:
        raise Misfit(f"has `{what}`, which only a {types[0]} can have")


def _bound(shape: Shape, note: Any) -> None:
    for name, keyword in _BOUNDS.items():
        if (value := getattr(note, name, None)) is None:
            continue
        _need(shape, name, "number", "integer")
        shape.facets[keyword] = value
        if name in _EXCLUSIVE:
            shape.facets[_EXCLUSIVE[name]] = True


def _limit_length(shape: Shape, note: Any) -> None:
    for end in ("min", "max"):
        if (value := getattr(note, f"{end}_length", None)) is None:
            continue
        if isinstance(shape, Array | Map):
            shape.facets[end + ("Items" if isinstance(shape, Array) else "Properties")] = value
            continue
        _need(shape, f"{end}_length", "string")
        is_base64 = isinstance(shape, Leaf) and shape.wire is bytes
        shape.facets[f"{end}Length"] = (value + 2) // 3 * 4 if is_base64 else value


def _add_ours(shape: Shape, note: Field) -> None:
    if note.format:
        _need(shape, "format", "string", "integer", "number")
        shape.facets["format"] = note.format
    if note.rules:
        shape.facets[RULES] = [*shape.facets.get(RULES, ()), *map(rule_body, note.rules)]
    if not note.keys:
        return
    if not (isinstance(shape, Array) and isinstance(shape.item, Model)):
        raise Misfit("has `keys`, which only a list of objects can have")
    usable = [
        each.key
        for each in shape.item.members
        if isinstance(each.shape, Leaf) and not each.shape.nullable and each.factory is None
    ]
    if unusable := [key for key in note.keys if key not in usable]:
        raise Misfit(f"has the key {unusable[0]!r}, but its items' scalar fields that are always set are {usable}")
    shape.item.identity = tuple(note.keys)
    shape.facets |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(note.keys)}
