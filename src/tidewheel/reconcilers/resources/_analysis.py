"""Reads a Python type into a shape, or says which field Kubernetes cannot express."""

import types
import typing
from collections import abc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NoReturn, TypeVar, get_args, get_origin

from tidewheel.reconcilers.resources._errors import DefinitionError
from tidewheel.reconcilers.resources._facets import Misfit, annotate
from tidewheel.reconcilers.resources._leaves import int_or_string, leaf_of, literal_of
from tidewheel.reconcilers.resources._markers import Field
from tidewheel.reconcilers.resources._models import fields_of, is_model, pydantic_leaf, validator_of
from tidewheel.reconcilers.resources._shapes import Array, FreeForm, Leaf, Map, Member, Model, Shape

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
_FREE_FORM = "For free-form JSON, use dict[str, Any] or Any"


@dataclass(frozen=True)
class _Place:
    path: str
    names: Mapping[str, Any]
    attribute: str | None = None
    within: tuple[Any, ...] = ()
    variables: Mapping[Any, Any] = field(default_factory=dict)
    in_pydantic: bool = False

    def refuse(self, problem: str) -> NoReturn:
        subject = f"{self.path} ({self.attribute})" if self.attribute else self.path
        raise DefinitionError(f"{subject} {problem}.")

    def inside(self, kind: Any) -> "_Place":
        if kind in self.within:
            self.refuse(f"contains {_show(kind)} within itself, and a CRD's schema cannot be recursive. {_FREE_FORM}")
        return replace(self, within=(*self.within, kind))


def shape_of(kind: Any, path: str, names: Mapping[str, Any]) -> Shape:
    """`path` is what errors call the type, and `names` are those in scope where it was used."""
    return _read(kind, _Place(path, names))


def camel_case(name: str) -> str:
    """A trailing underscore, as in `from_`, only keeps Python's keywords away."""
    first, *rest = name.strip("_").split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def _read(kind: Any, place: _Place) -> Shape:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if get_origin(kind) is Annotated:
        shape = _read(arguments[0], place)
        try:
            annotate(shape, arguments[1:])
        except Misfit as error:
            place.refuse(str(error))
        return shape
    if kind is Any or kind is object:
        return FreeForm(nullable=True)
    if isinstance(kind, TypeVar) and kind in place.variables:
        return _read(place.variables[kind], replace(place, variables={}))
    if isinstance(kind, typing.NewType):
        return _read(kind.__supertype__, place)
    if type(origin).__name__ == "TypeAliasType":
        variables = _bind(origin.__type_params__, arguments, place)
        return _read(origin.__value__, replace(place.inside(kind), variables=variables))
    if origin is typing.Final and arguments:
        return _read(arguments[0], place)
    if origin in _UNIONS or origin is Literal:
        return _choice(kind, place)
    if origin in _ARRAYS:
        return _array(_ARRAYS[origin], arguments, place)
    if origin in _MAPS:
        key, value = arguments or (str, Any)
        if not (isinstance(keys := _read(key, place), Leaf) and keys.wire is str and keys.load is None):
            place.refuse(f"has keys of type {_show(key)}, and a schema allows only str")
        return Map(_read(value, replace(place, path=f"{place.path}[*]")))
    if is_model(origin):
        variables = _bind(getattr(origin, "__parameters__", ()), arguments, place)
        return _model(origin, replace(place.inside(kind), variables=variables))
    leaf = leaf_of(kind) or (pydantic_leaf(kind) if place.in_pydantic and isinstance(kind, type) else None)
    if leaf is None:
        place.refuse(f"has the type {_show(kind)}, which a CRD cannot express. {_FREE_FORM}")
    return leaf


def _bind(parameters: tuple[Any, ...], arguments: tuple[Any, ...], place: _Place) -> dict[Any, Any]:
    def bound(argument: Any) -> Any:
        if isinstance(argument, TypeVar):
            return place.variables.get(argument, argument)
        if get_origin(argument) and (inner := getattr(argument, "__parameters__", ())):
            return argument[tuple(map(bound, inner))]
        return argument

    return dict(zip(parameters, map(bound, arguments), strict=False))


def _choice(kind: Any, place: _Place) -> Shape:
    options = get_args(kind) if get_origin(kind) in _UNIONS else (kind,)
    values = [value for each in options if get_origin(each) is Literal for value in get_args(each)]
    others = [each for each in options if get_origin(each) is not Literal and each is not types.NoneType]
    shape: Shape | None = None
    if not others:
        shape = literal_of([value for value in values if value is not None])
    elif not any(value is not None for value in values):
        if len(others) == 1:
            shape = _read(others[0], place)
        elif others in ([int, str], [str, int]):
            shape = int_or_string()
        elif others in ([int, float], [float, int]):
            shape = Leaf(int | float, facets={"type": "number"})
    if shape is None:
        place.refuse(
            f"has the type {_show(kind)}. A CRD can express only `X | None`, `int | str`, and Literals of one type. "
            "For a choice of objects, use one optional field for each, and a Rule"
        )
    shape.nullable = shape.nullable or types.NoneType in options or None in values
    return shape


def _array(container: type, arguments: tuple[Any, ...], place: _Place) -> Array:
    if container is tuple and arguments and arguments[1:] != (...,):
        place.refuse("is a tuple of fixed length, which a CRD cannot express. Use tuple[X, ...] or a dataclass")
    item = _read(arguments[0] if arguments else Any, replace(place, path=f"{place.path}[*]"))
    if container not in (set, frozenset):
        return Array(item, container)
    if not isinstance(item, Leaf) or item.nullable:
        place.refuse("is a set of something other than scalars. Use a list, with Field(keys=...) to keep items unique")
    return Array(item, container, facets={"x-kubernetes-list-type": "set"})


def _model(cls: type, place: _Place) -> Model:
    members: dict[str, Member] = {}
    declared = list(fields_of(cls, place.names))
    place = replace(place, in_pydantic=hasattr(cls, "__pydantic_fields__"))
    for each in declared:
        key = next(_given_names(each.annotation), None) or each.key or camel_case(each.name)
        here = replace(place, path=f"{place.path}.{key}", attribute=f"{cls.__name__}.{each.name}")
        if key in members:
            here.refuse(f"has the same name on the wire as {members[key].name}. Rename one with Field(name=...)")
        shape = _read(each.annotation, here)
        if each.default is None and not shape.nullable:
            here.refuse("defaults to None, which its type does not allow. Add `| None`")
        members[key] = Member(each.name, key, shape, each.default, each.factory)
    return Model(cls, list(members.values()), validator_of(cls))


def _given_names(kind: Any) -> Iterator[str]:
    arguments = get_args(kind)
    if get_origin(kind) is Annotated:
        yield from (note.name for note in reversed(arguments[1:]) if isinstance(note, Field) and note.name)
        yield from _given_names(arguments[0])
    elif get_origin(kind) in _UNIONS:
        for option in arguments:
            yield from _given_names(option)


def _show(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else repr(kind).replace("typing.", "")
