"""Generates the functions that convert between JSON and a user's classes, so no shape is walked for each object.

msgspec checks types while it parses into generated Structs, and a loader makes the user's values of those. Bounds,
patterns and rules are the API server's to enforce, so an object stored before one was tightened still reads.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from tidewheel.objects.codec import copy_without_nulls, plain_copy
from tidewheel.typed.shapes import ABSENT, Array, FreeForm, Map, Model, ModelField, Scalar, Shape


class _FunctionBuilder:
    """Compiles small functions from source, as dataclasses do.

    Only attribute names and the repr of JSON keys go into the text. Every other value is passed by reference.
    """

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def bind(self, value: Any) -> str:
        name = f"_{len(self._values)}"
        self._values[name] = value
        return name

    def function(self, *lines: str) -> Callable[[Any], Any]:
        """Compile a function of `v` with these lines as its body."""
        made: dict[str, Callable[[Any], Any]] = {}
        exec(compile("\n    ".join(["def convert(v):", *lines]), "<resource codec>", "exec"), self._values, made)
        return made["convert"]


def wire_type(shape: Shape, strict: bool = False) -> Any:
    """Return the type that msgspec decodes for a shape. With `strict`, a key that the shape lacks is an error."""
    kind: Any
    if isinstance(shape, Scalar):
        kind = shape.wire
    elif isinstance(shape, Array):
        kind = list[wire_type(shape.item, strict)]  # type: ignore[misc]
    elif isinstance(shape, Map):
        kind = dict[str, wire_type(shape.value, strict)]  # type: ignore[misc]
    elif isinstance(shape, Model):
        fields = [(f"f{n}", wire_type(each.shape, strict), _wire_field(each)) for n, each in enumerate(shape.fields)]
        kind = msgspec.defstruct(shape.cls.__name__, fields, kw_only=True, gc=False, forbid_unknown_fields=strict)
    else:
        return Any
    return kind | None if shape.nullable else kind


def loader(shape: Shape) -> Callable[[Any], Any]:
    """Return the function from a value of `wire_type(shape)` to the user's."""
    builder = _FunctionBuilder()
    if isinstance(shape, Model) and not shape.nullable:
        return _model_loader(shape, builder)
    return builder.function(f"return {_load(shape, 'v', builder)}")


def _wire_field(member: ModelField) -> Any:
    if member.required:
        return msgspec.field(name=member.key)
    return msgspec.field(name=member.key, default=ABSENT if member.has_default else None)


def _load(shape: Shape, value: str, builder: _FunctionBuilder) -> str:
    """Return an expression that converts the expression `value`."""
    text, item = value, f"i{builder.bind(None)}"
    if isinstance(shape, Scalar) and shape.load:
        text = f"{builder.bind(shape.load)}({value})"
    elif isinstance(shape, Array):
        if (inner := _load(shape.item, item, builder)) != item:
            text = f"[{inner} for {item} in {value}]"
        if shape.container is not list:
            text = f"{builder.bind(shape.container)}({text})"
    elif isinstance(shape, Map):
        if (inner := _load(shape.value, item, builder)) != item:
            text = f"{{k: {inner} for k, {item} in {value}.items()}}"
    elif isinstance(shape, Model):
        text = f"{builder.bind(_model_loader(shape, builder))}({value})"
    return f"(None if {value} is None else {text})" if shape.nullable and text != value else text


def _model_loader(shape: Model, builder: _FunctionBuilder) -> Callable[[Any], Any]:
    absent = builder.bind(ABSENT)
    values = [(each, f"v.f{n}", _load(each.shape, f"v.f{n}", builder)) for n, each in enumerate(shape.fields)]
    if shape.validate:
        lines = [f"if {given} is not {absent}: d[{each.name!r}] = {text}" for each, given, text in values]
        return builder.function("d = {}", *lines, f"return {builder.bind(shape.validate)}(d)")
    arguments = []
    for each, given, text in values:
        if each.has_default:
            default = f"{builder.bind(each.factory)}()" if each.factory else builder.bind(each.default)
            text = f"{default} if {given} is {absent} else {text}"
        arguments.append(f"{each.name}={text}")
    return builder.function(f"return {builder.bind(shape.cls)}({', '.join(arguments)})")


def dumper(shape: Shape, *, nulls: bool) -> Callable[[Any], Any]:
    """Return the function from a user's value to JSON that shares nothing with it. Sets are sorted.

    With `nulls`, a None is kept wherever leaving it out would read back as something else.
    """
    builder = _FunctionBuilder()
    return builder.function(f"return {_dump(shape, 'v', builder, nulls)}")


def fields_dumper(shape: Model) -> Callable[[Any], Any]:
    """Return a dumper that gives every top-level key, set or not, and no None below, as a merge patch needs."""
    builder = _FunctionBuilder()
    pairs = (f"{each.key!r}: {_dump(each.shape, f'v.{each.name}', builder, False)}" for each in shape.fields)
    return builder.function(f"return {{{', '.join(pairs)}}}")


def _dump(shape: Shape, value: str, builder: _FunctionBuilder, nulls: bool, maybe_none: bool = True) -> str:
    """Return an expression that converts the expression `value`."""
    text, item = value, f"i{builder.bind(None)}"
    if isinstance(shape, Scalar) and shape.dump:
        text = f"{builder.bind(shape.dump)}({value})"
    elif isinstance(shape, FreeForm):
        text = f"{builder.bind(plain_copy if nulls else copy_without_nulls)}({value})"
    elif isinstance(shape, Array):
        inner = _dump(shape.item, item, builder, nulls)
        text = f"[*{value}]" if inner == item else f"[{inner} for {item} in {value}]"
        if shape.container in (set, frozenset):
            text = f"sorted({text})" if "type" in shape.item.keywords else f"sorted({text}, key=repr)"
    elif isinstance(shape, Map):
        inner = _dump(shape.value, item, builder, nulls)
        test = f" if {item} is not None" if shape.value.nullable and not nulls else ""
        plain = inner == item and not test
        text = f"{{**{value}}}" if plain else f"{{k: {inner} for k, {item} in {value}.items(){test}}}"
    elif isinstance(shape, Model):
        text = f"{builder.bind(_model_dumper(shape, builder, nulls))}({value})"
    return f"(None if {value} is None else {text})" if maybe_none and shape.nullable and text != value else text


def _model_dumper(shape: Model, builder: _FunctionBuilder, nulls: bool) -> Callable[[Any], Any]:
    lines = []
    for each in shape.fields:
        value = f"v.{each.name}"
        omits = each.shape.nullable and not (nulls and each.keeps_null)
        line = f"d[{each.key!r}] = {_dump(each.shape, value, builder, nulls, maybe_none=not omits)}"
        lines.append(f"if {value} is not None: {line}" if omits else line)
    return builder.function("d = {}", *lines, "return d")
