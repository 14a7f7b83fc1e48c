"""Which defaults may be written into a CRD, and which must be stored in each object.

Calling a factory twice does not show that it is constant: today's date passes that test. So a factory counts only if
its code can reach nothing but literals, constants, enums, containers and models whose own factories count too.
"""

import builtins
import dis
import enum
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from tidewheel.objects.quantities import Quantity
from tidewheel.typed.codegen import dumper
from tidewheel.typed.shapes import ABSENT, Array, Map, Model, ModelField, Shape, models_in

_TRIALS = 30
_CONSTANTS = (str, bytes, int, float, enum.Enum, enum.EnumType, timedelta, Decimal, Quantity)
_PURE = (list, dict, set, frozenset, tuple, str, int, float, bool, bytes, sorted, range, timedelta, Decimal, Quantity)


def schema_default(member: ModelField) -> Any:
    """Return the default as JSON, or None if it is None or has to be computed each time that an object is read."""
    shape, factory = member.shape, member.factory
    if factory is None:
        value = None if member.default is ABSENT else member.default
    elif isinstance(shape, Model) and factory is shape.cls:
        # The server goes on to fill in those of its fields that have a default in the schema.
        return None if any(each.required for each in shape.fields) else {}
    elif _is_constant(member):
        value = factory()
    else:
        return None
    if value is None:
        return None
    dump = dumper(shape, nulls=True)
    dumped = dump(value)
    # A model's own `__post_init__` may still vary it.
    return dumped if factory is None or dumped == dump(factory()) else None


@cache
def has_computed_defaults(shape: Shape) -> bool:
    """Return whether a value of this shape may have defaults that are computed each time that it is read."""
    return any(_is_computed(member) for model in models_in(shape) for member in model.fields)


def with_varying_defaults(shape: Shape, stored: Any, read: Any) -> Any:
    """Return `stored` with each default that it lacks and that may differ next time. `read` is what it decoded to."""
    if not has_computed_defaults(shape):
        return stored
    if isinstance(shape, Array) and isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [with_varying_defaults(shape.item, *pair) for pair in zip(stored, read, strict=True)]
    if not (isinstance(shape, Model | Map) and isinstance(stored, dict) and isinstance(read, dict)):
        return stored
    if isinstance(shape, Map):
        return {key: with_varying_defaults(shape.value, value, read.get(key)) for key, value in stored.items()}
    result = dict(stored)
    for member in shape.fields:
        if member.key in stored:
            result[member.key] = with_varying_defaults(member.shape, stored[member.key], read.get(member.key))
        elif _is_computed(member) and (value := read.get(member.key)) not in (None, _constant_value(member)):
            result[member.key] = value
    return result


@cache
def _is_computed(member: ModelField) -> bool:
    factory = member.factory
    # Pydantic gives such a factory the other fields, and its value is meant to follow them.
    is_derived = isinstance(factory, FunctionType) and factory.__code__.co_argcount > len(factory.__defaults__ or ())
    return factory is not None and not is_derived and schema_default(member) is None


@cache
def _constant_value(member: ModelField) -> Any:
    """Return what the factory gives every time, as one that reads a setting does. None if it varies, or is a date."""
    assert member.factory is not None
    if member.shape.keywords.get("format") in ("date", "date-time"):
        return None
    dump = dumper(member.shape, nulls=True)
    values = (None if (value := member.factory()) is None else dump(value) for _ in range(_TRIALS))
    first = next(values)
    return first if all(each == first for each in values) else None


def _is_constant(member: ModelField) -> bool:
    models = [each.cls for each in models_in(member.shape) if all(map(_is_constant, each.fields))]
    return member.factory is None or _is_pure(member.factory, models)


def _is_pure(factory: Callable[..., Any], models: list[type]) -> bool:
    if not isinstance(factory, FunctionType):
        return _is_constant_value(factory, models)
    if factory.__code__.co_argcount:
        return False
    scope = vars(builtins) | factory.__globals__
    reached = [scope.get(name, ABSENT) for name in _globals_of(factory.__code__)]
    reached += [cell.cell_contents for cell in factory.__closure__ or ()]
    return _is_constant_value(reached, models)


def _globals_of(code: CodeType) -> list[str]:
    """Return the global names that the code uses. An import counts as a name that nothing has."""
    steps = [each for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "IMPORT_NAME")]
    names = [each.argval if each.opname == "LOAD_GLOBAL" else "" for each in steps]
    return names + [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _globals_of(inner)]


def _is_constant_value(value: Any, models: list[type]) -> bool:
    if isinstance(value, list | tuple | set | frozenset | dict):
        return all(_is_constant_value(each, models) for each in (value.values() if isinstance(value, dict) else value))
    if value is None or isinstance(value, _CONSTANTS):
        return True
    return any(value is each for each in (*_PURE, *models))
