"""Reads a Python type and its markers into a shape, or says which field Kubernetes cannot express."""

import types
import typing
from collections import abc
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NoReturn, TypeVar, get_args, get_origin

from tidewheel.objects.codec import Json, omit_none
from tidewheel.objects.quantities import Quantity
from tidewheel.typed.errors import DefinitionError
from tidewheel.typed.markers import Field, Rule
from tidewheel.typed.models import DeclaredField, fields_of, is_model, pydantic_scalar, validator_of
from tidewheel.typed.shapes import (
    Array,
    FreeForm,
    Map,
    Model,
    ModelField,
    Scalar,
    Shape,
    literal_of,
    scalar_of,
)

_ARRAYS: dict[Any, type] = {
    list: list,
    abc.Sequence: list,
    abc.MutableSequence: list,
    tuple: tuple,
    set: set,
    abc.Set: set,
    abc.MutableSet: set,
    frozenset: frozenset,
}
_MAPS = (dict, abc.Mapping, abc.MutableMapping)
_UNIONS = (typing.Union, types.UnionType)
_BOUNDS = {"ge": "minimum", "gt": "minimum", "le": "maximum", "lt": "maximum", "multiple_of": "multipleOf"}
_EXCLUSIVE = {"gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
RULES = "x-kubernetes-validations"
_FREE_FORM = "For free-form JSON, use dict[str, Any] or Any"


@dataclass(frozen=True)
class _Location:
    """Where in a resource a type is used, for resolving its names and for error messages."""

    path: str
    names: Mapping[str, Any]
    attribute: str | None = None
    within: tuple[Any, ...] = ()
    variables: Mapping[Any, Any] = field(default_factory=dict)
    in_pydantic: bool = False

    def fail(self, problem: str) -> NoReturn:
        subject = f"{self.path} ({self.attribute})" if self.attribute else self.path
        raise DefinitionError(f"{subject} {problem}.")

    def inside(self, annotation: Any) -> "_Location":
        if annotation in self.within:
            name = _type_name(annotation)
            self.fail(f"contains {name} within itself, and a CRD's schema cannot be recursive. {_FREE_FORM}")
        return replace(self, within=(*self.within, annotation))


def shape_of(annotation: Any, path: str, names: Mapping[str, Any]) -> Shape:
    """Return the shape of a type. `path` is what errors call it, and `names` are those in scope where it was used."""
    return _read(annotation, _Location(path, names))


def json_key(declared: DeclaredField) -> str:
    """Return the field's name in JSON."""
    return next(_given_names(declared.annotation), declared.key or camel_case(declared.name))


def camel_case(name: str) -> str:
    """Return an attribute's name in JSON. A trailing underscore, as in `from_`, only avoids a Python keyword."""
    first, *rest = name.strip("_").split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def _read(annotation: Any, where: _Location) -> Shape:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if get_origin(annotation) is Annotated:
        shape = _read(arguments[0], where)
        _apply_markers(shape, arguments[1:], where)
        return shape
    if annotation is Any or annotation is object:
        return FreeForm(nullable=True)
    if isinstance(annotation, TypeVar) and annotation in where.variables:
        return _read(where.variables[annotation], replace(where, variables={}))
    if isinstance(annotation, typing.NewType):
        return _read(annotation.__supertype__, where)
    if type(origin).__name__ == "TypeAliasType":
        variables = _bind(origin.__type_params__, arguments, where)
        return _read(origin.__value__, replace(where.inside(annotation), variables=variables))
    if origin is typing.Final and arguments:
        return _read(arguments[0], where)
    if origin in _UNIONS or origin is Literal:
        return _union(annotation, where)
    if origin in _ARRAYS:
        return _array(_ARRAYS[origin], arguments, where)
    if origin in _MAPS:
        key, value = arguments or (str, Any)
        if not (isinstance(keys := _read(key, where), Scalar) and keys.wire is str and keys.load is None):
            where.fail(f"has keys of type {_type_name(key)}, and a schema allows only str")
        return Map(_read(value, replace(where, path=f"{where.path}[*]")))
    if is_model(origin):
        variables = _bind(getattr(origin, "__parameters__", ()), arguments, where)
        return _model(origin, replace(where.inside(annotation), variables=variables))
    scalar = scalar_of(annotation)
    if scalar is None and where.in_pydantic and isinstance(annotation, type):
        scalar = pydantic_scalar(annotation)
    if scalar is None:
        where.fail(f"has the type {_type_name(annotation)}, which a CRD cannot express. {_FREE_FORM}")
    return scalar


def _bind(parameters: tuple[Any, ...], arguments: tuple[Any, ...], where: _Location) -> dict[Any, Any]:
    def bound(argument: Any) -> Any:
        if isinstance(argument, TypeVar):
            return where.variables.get(argument, argument)
        if get_origin(argument) and (inner := getattr(argument, "__parameters__", ())):
            return argument[tuple(map(bound, inner))]
        return argument

    return dict(zip(parameters, map(bound, arguments), strict=False))


def _union(annotation: Any, where: _Location) -> Shape:
    options = get_args(annotation) if get_origin(annotation) in _UNIONS else (annotation,)
    values = [value for each in options if get_origin(each) is Literal for value in get_args(each)]
    others = [each for each in options if get_origin(each) is not Literal and each is not types.NoneType]
    shape: Shape | None = None
    if not others:
        shape = literal_of([value for value in values if value is not None])
    elif not any(value is not None for value in values):
        if len(others) == 1:
            shape = _read(others[0], where)
        elif others in ([int, str], [str, int]):
            shape = Scalar(int | str, keywords={"x-kubernetes-int-or-string": True})
        elif others in ([int, float], [float, int]):
            shape = Scalar(int | float, keywords={"type": "number"})
    if shape is None:
        where.fail(
            f"has the type {_type_name(annotation)}. A CRD can express only `X | None`, `int | str`, and Literals of "
            "one type. For a choice of objects, use one optional field for each, and a Rule"
        )
    shape.nullable = shape.nullable or types.NoneType in options or None in values
    return shape


def _array(container: type, arguments: tuple[Any, ...], where: _Location) -> Array:
    if container is tuple and arguments and arguments[1:] != (...,):
        where.fail("is a tuple of fixed length, which a CRD cannot express. Use tuple[X, ...] or a dataclass")
    item = _read(arguments[0] if arguments else Any, replace(where, path=f"{where.path}[*]"))
    if container not in (set, frozenset):
        return Array(item, container)
    if not isinstance(item, Scalar) or item.nullable:
        where.fail("is a set of something other than scalars. Use a list, with Field(keys=...) to keep items unique")
    return Array(item, container, keywords={"x-kubernetes-list-type": "set"})


def _model(cls: type, where: _Location) -> Model:
    fields: dict[str, ModelField] = {}
    declared = list(fields_of(cls, where.names))
    where = replace(where, in_pydantic=hasattr(cls, "__pydantic_fields__"))
    for each in declared:
        key = json_key(each)
        here = replace(where, path=f"{where.path}.{key}", attribute=f"{cls.__name__}.{each.name}")
        if key in fields:
            here.fail(f"has the same name on the wire as {fields[key].name}. Rename one with Field(name=...)")
        shape = _read(each.annotation, here)
        if each.default is None and not shape.nullable:
            here.fail("defaults to None, which its type does not allow. Add `| None`")
        fields[key] = ModelField(each.name, key, shape, each.default, each.factory)
    return Model(cls, list(fields.values()), validator_of(cls))


def _given_names(annotation: Any) -> Iterator[str]:
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated:
        yield from (marker.name for marker in reversed(arguments[1:]) if _has_name(marker))
        yield from _given_names(arguments[0])
    elif get_origin(annotation) in _UNIONS:
        for option in arguments:
            yield from _given_names(option)


def _has_name(marker: object) -> bool:
    return isinstance(marker, Field) and marker.name is not None


def _type_name(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else repr(annotation).replace("typing.", "")


def _apply_markers(shape: Shape, markers: Iterable[Any], where: _Location) -> None:
    """Turn what `Annotated` carries into schema keywords: `Field`, `msgspec.Meta`, and Pydantic's constraints."""
    for marker in _flatten(markers):
        if isinstance(marker, Rule):
            marker = Field(rules=[marker])
        if description := getattr(marker, "description", None):
            shape.keywords["description"] = description
        _apply_bounds(shape, marker, where)
        _apply_lengths(shape, marker, where)
        if (pattern := getattr(marker, "pattern", None)) is not None:
            _require_type(shape, where, "pattern", "string")
            shape.keywords["pattern"] = getattr(pattern, "pattern", pattern)
        if isinstance(marker, Field):
            _apply_field(shape, marker, where)


def rule_body(rule: Rule) -> Json:
    """Return the rule as a CRD spells it."""
    body = {"message": rule.message, "messageExpression": rule.message_expression, "fieldPath": rule.field_path}
    return {"rule": rule.rule} | omit_none(body)


def _flatten(markers: Iterable[Any]) -> Iterator[Any]:
    for marker in markers:
        yield marker
        if type(marker).__module__ == "pydantic.fields":
            yield from _flatten(getattr(marker, "metadata", ()))


def _require_type(shape: Shape, where: _Location, what: str, *types: str) -> None:
    if shape.keywords.get("type") not in types and "x-kubernetes-int-or-string" not in shape.keywords:
        where.fail(f"has `{what}`, which only a {types[0]} can have")


def _apply_bounds(shape: Shape, marker: Any, where: _Location) -> None:
    for name, keyword in _BOUNDS.items():
        if (value := getattr(marker, name, None)) is None:
            continue
        if isinstance(shape, Scalar) and shape.load is Quantity:
            where.fail(f"has `{name}`, which the API server would not apply to a quantity. Use a Rule with quantity()")
        _require_type(shape, where, name, "number", "integer")
        shape.keywords[keyword] = value
        if name in _EXCLUSIVE:
            shape.keywords[_EXCLUSIVE[name]] = True


def _apply_lengths(shape: Shape, marker: Any, where: _Location) -> None:
    for end in ("min", "max"):
        if (value := getattr(marker, f"{end}_length", None)) is None:
            continue
        if isinstance(shape, Array | Map):
            shape.keywords[end + ("Items" if isinstance(shape, Array) else "Properties")] = value
            continue
        _require_type(shape, where, f"{end}_length", "string")
        is_base64 = isinstance(shape, Scalar) and shape.wire is bytes
        shape.keywords[f"{end}Length"] = (value + 2) // 3 * 4 if is_base64 else value


def _apply_field(shape: Shape, marker: Field, where: _Location) -> None:
    if marker.format:
        _require_type(shape, where, "format", "string", "integer", "number")
        shape.keywords["format"] = marker.format
    if marker.rules:
        shape.keywords[RULES] = [*shape.keywords.get(RULES, ()), *map(rule_body, marker.rules)]
    if not marker.keys:
        return
    if not (isinstance(shape, Array) and isinstance(shape.item, Model)):
        where.fail("has `keys`, which only a list of objects can have")
    usable = [
        each.key
        for each in shape.item.fields
        if isinstance(each.shape, Scalar) and not each.shape.nullable and each.factory is None
    ]
    if unusable := [key for key in marker.keys if key not in usable]:
        where.fail(f"has the key {unusable[0]!r}, but its items' scalar fields that are always set are {usable}")
    shape.item.list_keys = tuple(marker.keys)
    shape.keywords |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(marker.keys)}
