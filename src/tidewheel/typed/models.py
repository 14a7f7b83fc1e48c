"""The fields of dataclasses, msgspec Structs, Pydantic models and generated classes, in one form.

Only the user imports Pydantic.
"""

import dataclasses
import sys
import typing
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

import msgspec

from tidewheel.objects.codec import Json
from tidewheel.objects.signatures import declared_types, signature_of
from tidewheel.typed.errors import DefinitionError
from tidewheel.typed.shapes import ABSENT, Scalar


class DeclaredField(NamedTuple):
    """A field as its class declares it."""

    name: str
    annotation: Any
    key: str | None
    """The name in JSON, if the class's own library was given one."""
    default: Any
    factory: Callable[..., Any] | None


def is_model(kind: Any) -> bool:
    """Return whether the type is a dataclass, a msgspec Struct, a Pydantic model or a `GeneratedModel`."""
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct) or _is_pydantic(kind) or is_generated(kind)
    )


def is_generated(cls: type) -> bool:
    """Return whether the class is a `GeneratedModel`."""
    return hasattr(cls, "__generated_model__")


def fields_of(cls: type, names: Mapping[str, Any]) -> Iterator[DeclaredField]:
    """Yield the model's fields. `names` resolve what its module cannot, as for a class defined in a function."""
    if _is_pydantic(cls):
        return _pydantic_fields(cls, names)
    if issubclass(cls, msgspec.Struct):
        return _struct_fields(cls, names)
    return generated_fields(cls, names) if is_generated(cls) else _dataclass_fields(cls, names)


def generated_fields(cls: type, names: Mapping[str, Any]) -> Iterator[DeclaredField]:
    """Yield the fields that a generated class declares, and none that Tidewheel's base classes do."""
    bases = (base for base in reversed(cls.__mro__) if not base.__module__.startswith("tidewheel.typed."))
    for name in dict.fromkeys(name for base in bases for name in declared_types(base)):
        yield DeclaredField(name, _annotation(cls, name, names), None, getattr(cls, name, ABSENT), None)


def validator_of(cls: type) -> Callable[[Json], Any] | None:
    """Return what makes an instance of a Pydantic model from its attributes, or None for another class."""
    if not _is_pydantic(cls):
        return None
    return partial(sys.modules["pydantic"].TypeAdapter(cls).validate_python, by_name=True, by_alias=False)


def pydantic_scalar(kind: Any) -> Scalar | None:
    """Return the shape of a type that Pydantic writes as a string, such as a URL, a path or an address."""
    pydantic = sys.modules["pydantic"]
    try:
        adapter = pydantic.TypeAdapter(kind)
        schema = adapter.json_schema()
    except pydantic.PydanticUserError:
        return None
    # A secret string would be written as asterisks.
    if schema.get("type") != "string" or schema.get("writeOnly"):
        return None
    dump = partial(adapter.dump_python, mode="json")
    return Scalar(str, load=adapter.validate_strings, dump=dump, keywords={"type": "string"})


def _is_pydantic(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields__")


def _dataclass_fields(cls: type, names: Mapping[str, Any]) -> Iterator[DeclaredField]:
    fields = {each.name: each for each in dataclasses.fields(cls) if each.init}
    for name, parameter in signature_of(cls).parameters.items():
        named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if named and name not in fields and parameter.default is parameter.empty:
            raise DefinitionError(f"{cls.__name__}.{name} is needed to make an instance, but is not a stored field.")
    for name, each in fields.items():
        default = ABSENT if each.default is dataclasses.MISSING else each.default
        factory = None if each.default_factory is dataclasses.MISSING else each.default_factory
        yield DeclaredField(name, _annotation(cls, name, names), None, default, factory)


def _struct_fields(cls: type[msgspec.Struct], names: Mapping[str, Any]) -> Iterator[DeclaredField]:
    attributes, defaults = cls.__struct_fields__, cls.__struct_defaults__
    padded = (msgspec.NODEFAULT,) * (len(attributes) - len(defaults)) + defaults
    for name, key, default in zip(attributes, cls.__struct_encode_fields__, padded, strict=True):
        factory = getattr(default, "factory", None) if type(default).__module__ == "msgspec._core" else None
        value = ABSENT if factory or default is msgspec.NODEFAULT else default
        yield DeclaredField(name, _annotation(cls, name, names), None if key == name else key, value, factory)


def _pydantic_fields(cls: Any, names: Mapping[str, Any]) -> Iterator[DeclaredField]:
    if getattr(cls, "__pydantic_root_model__", False):
        raise DefinitionError(f"{cls.__name__} is a RootModel, which has no fields. Use the type of its root.")
    if hasattr(cls, "model_rebuild"):
        cls.model_rebuild(raise_errors=False, _types_namespace=names)
    for name, info in cls.__pydantic_fields__.items():
        notes = [*info.metadata, SimpleNamespace(description=info.description)]
        default = ABSENT if info.is_required() or info.default_factory else info.default
        key = info.serialization_alias or info.alias
        yield DeclaredField(name, Annotated[(info.annotation, *notes)], key, default, info.default_factory)


def _annotation(cls: type, name: str, names: Mapping[str, Any]) -> Any:
    owner = next(base for base in cls.__mro__ if name in declared_types(base))
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    nested = {key: value for key, value in vars(owner).items() if isinstance(value, type) and key != name}
    parameters = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    scopes = (dict(names), module) if "<locals>" in owner.__qualname__ else (module, dict(names))
    holder = SimpleNamespace(__annotations__={name: declared_types(owner)[name]})
    try:
        scope = ChainMap({owner.__name__: owner}, nested, parameters, *scopes)
        return typing.get_type_hints(holder, {}, scope, include_extras=True)[name]
    except (NameError, AttributeError, TypeError) as error:
        raise DefinitionError(
            f"The type of {cls.__name__}.{name} cannot be resolved: {error}. "
            "Define or import it before the resource, and not under TYPE_CHECKING."
        ) from None
