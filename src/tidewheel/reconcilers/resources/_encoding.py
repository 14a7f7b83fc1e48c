"""The user's values to plain JSON that shares nothing with them. Equal values give equal JSON: sets are sorted."""

from collections.abc import Callable
from typing import Any

from tidewheel.objects.codec import copy_without_nulls, plain_copy
from tidewheel.reconcilers.resources._shapes import Array, FreeForm, Leaf, Map, Model, Shape
from tidewheel.reconcilers.resources._source import Source


def dumper(shape: Shape, *, nulls: bool) -> Callable[[Any], Any]:
    """With `nulls`, a None is kept wherever leaving it out would read back as something else."""
    source = Source()
    return source.function(f"return {_dump(shape, 'v', source, nulls)}")


def fields_dumper(shape: Model) -> Callable[[Any], Any]:
    """Gives every top-level key, set or not, and no None in any object below, as a merge patch needs."""
    source = Source()
    pairs = (f"{each.key!r}: {_dump(each.shape, f'v.{each.name}', source, False)}" for each in shape.members)
    return source.function(f"return {{{', '.join(pairs)}}}")


def _dump(shape: Shape, value: str, source: Source, nulls: bool, maybe_none: bool = True) -> str:
    """An expression that converts the expression `value`."""
    text, item = value, f"i{source.name(None)}"
    if isinstance(shape, Leaf) and shape.dump:
        text = f"{source.name(shape.dump)}({value})"
    elif isinstance(shape, FreeForm):
        text = f"{source.name(plain_copy if nulls else copy_without_nulls)}({value})"
    elif isinstance(shape, Array):
        inner = _dump(shape.item, item, source, nulls)
        text = f"[*{value}]" if inner == item else f"[{inner} for {item} in {value}]"
        if shape.container in (set, frozenset):
            text = f"sorted({text})" if "type" in shape.item.facets else f"sorted({text}, key=repr)"
    elif isinstance(shape, Map):
        inner = _dump(shape.value, item, source, nulls)
        test = f" if {item} is not None" if shape.value.nullable and not nulls else ""
        plain = inner == item and not test
        text = f"{{**{value}}}" if plain else f"{{k: {inner} for k, {item} in {value}.items(){test}}}"
    elif isinstance(shape, Model):
        text = f"{source.name(_model_dumper(shape, source, nulls))}({value})"
    return f"(None if {value} is None else {text})" if maybe_none and shape.nullable and text != value else text


def _model_dumper(shape: Model, source: Source, nulls: bool) -> Callable[[Any], Any]:
    lines = []
    for each in shape.members:
        value = f"v.{each.name}"
        omits = each.shape.nullable and not (nulls and each.keeps_null)
        line = f"d[{each.key!r}] = {_dump(each.shape, value, source, nulls, maybe_none=not omits)}"
        lines.append(f"if {value} is not None: {line}" if omits else line)
    return source.function("d = {}", *lines, "return d")
