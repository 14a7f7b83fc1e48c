"""Checks JSON against a version's shape, where the API server does not: in conversions and in kept fields."""

import operator
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import msgspec

from tidewheel.objects.codec import Json, encode_json
from tidewheel.objects.patches import json_equal
from tidewheel.typed.analysis import RULES
from tidewheel.typed.definition import Definition
from tidewheel.typed.shapes import ABSENT, Array, FreeForm, Map, Model, Scalar, Shape, shape_at


def fit_to_shape(value: Json, shape: Shape | None, *, partial: bool = False) -> Json:
    """Return the part of the value that the shape can hold. A server-side apply fails on any other field.

    An inner object that would lack a required field is left out whole, unless `partial`.
    """
    fitted = {key: _fit(part, inner, partial) for key, part in value.items() if (inner := shape_at(shape, key))}
    return {key: part for key, part in fitted.items() if part is not ABSENT}


def _fit(value: Any, shape: Shape, partial: bool) -> Any:
    if isinstance(shape, FreeForm):
        return value
    if value is None:
        return None if shape.nullable else ABSENT
    if isinstance(shape, Scalar):
        return value if _is_valid_scalar(value, shape) else ABSENT
    if isinstance(shape, Array):
        return _fit_items(value, shape, partial) if isinstance(value, list) else ABSENT
    if not isinstance(value, dict):
        return ABSENT
    fields = fit_to_shape(value, shape, partial=partial)
    if isinstance(shape, Model) and not partial:
        needed = {*shape.list_keys, *(each.key for each in shape.fields if each.required)}
        return fields if needed <= fields.keys() else ABSENT
    return fields


def _fit_items(value: list[Any], shape: Array, partial: bool) -> list[Any]:
    items = [item for each in value if (item := _fit(each, shape.item, partial)) is not ABSENT]
    keys = shape.list_keys
    if not keys and shape.container not in (set, frozenset):
        return items
    unique: dict[bytes, Any] = {}
    for item in items:
        unique.setdefault(encode_json([item.get(key) for key in keys] if keys and item else item), item)
    return list(unique.values())


def _is_valid_scalar(value: Any, shape: Scalar) -> bool:
    if shape.keywords.get("type") == "string" and not isinstance(value, str):
        return False
    try:
        found = msgspec.json.decode(encode_json(value), type=shape.wire)
        if shape.load:
            shape.load(found)
    except (ValueError, msgspec.ValidationError):
        return False
    return value in shape.keywords.get("enum", [value])


def spec_violations(definition: Definition, spec: Json, without_kept: Json) -> Iterator[str]:
    """Yield each limit that `spec` breaks, or that cannot be checked, where it differs from `without_kept`."""
    if _any_applies([each.rule for each in definition.rules], spec, without_kept):
        yield "spec has a rule that only the API server can check"
    yield from _violations(definition.spec, spec, without_kept, "spec")


def _violations(shape: Shape | None, value: Any, without_kept: Any, path: str) -> Iterator[str]:
    if shape is None or value is None or json_equal(value, without_kept):
        return
    keywords = shape.keywords
    rules = [each["rule"] for each in keywords.get(RULES, ())]
    # Decoding has checked the form of every other type, such as a UUID or a duration.
    is_text = isinstance(shape, Scalar) and shape.wire in (str, int | str) and shape.load is None
    has_form = is_text and ("format" in keywords or "pattern" in keywords)
    if has_form or _any_applies(rules, value if isinstance(shape, Model) else None, without_kept):
        yield f"{path} has a pattern, format or rule that only the API server can check"
    yield from (f"{path} breaks its limit {name}: {keywords[name]}" for name in _broken_limits(keywords, value))
    if isinstance(shape, Array):
        for number, item in enumerate(value):
            other = without_kept[number] if isinstance(without_kept, list) and number < len(without_kept) else None
            yield from _violations(shape.item, item, other, f"{path}[{number}]")
    elif isinstance(shape, Model | Map):
        for key, item in value.items():
            yield from _violations(shape_at(shape, key), item, (without_kept or {}).get(key), f"{path}.{key}")


def _any_applies(rules: list[str], fields: Json | None, without_kept: Json | None) -> bool:
    """Return whether a rule may concern a kept field. One about `oldSelf` is not for new objects."""
    rules = [rule for rule in rules if "oldSelf" not in rule]
    if fields is None or without_kept is None:
        return bool(rules)
    changed = [key for key in fields | without_kept if not json_equal(fields.get(key), without_kept.get(key))]
    # CEL spells a name with other characters than these in another way.
    return any(key in rule or not key.isalnum() for rule in rules for key in changed)


def _broken_limits(keywords: Json, value: Any) -> Iterator[str]:
    if isinstance(value, str | list | dict):
        unit = "Length" if isinstance(value, str) else "Items" if isinstance(value, list) else "Properties"
        measure, checks = len(value), {f"min{unit}": operator.lt, f"max{unit}": operator.gt}
    else:
        measure = value
        checks = {
            "minimum": operator.le if keywords.get("exclusiveMinimum") else operator.lt,
            "maximum": operator.ge if keywords.get("exclusiveMaximum") else operator.gt,
            "multipleOf": lambda number, step: Fraction(str(number)) % Fraction(str(step)),
        }
    yield from (name for name, is_broken in checks.items() if name in keywords and is_broken(measure, keywords[name]))
