"""Which defaults may be written into a CRD.

Calling a factory twice does not show that it is constant: today's date passes that test. So a factory counts only if
its code can reach nothing but literals, constants, enums, containers and models whose own factories count too.
"""

import builtins
import dis
import enum
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from types import CodeType, FunctionType
from typing import Any

from tidewheel.reconcilers.resources._encoding import dumper
from tidewheel.reconcilers.resources._shapes import ABSENT, Member, Model, models_in

_PURE = (list, dict, set, frozenset, tuple, str, int, float, bool, bytes, sorted, range, timedelta, Decimal)


def schema_default(member: Member) -> Any:
    """The default as JSON, or None if it is None, or has to be computed each time that an object is read."""
    shape, factory = member.shape, member.factory
    if factory is None:
        value = None if member.default is ABSENT else member.default
    elif isinstance(shape, Model) and factory is shape.cls:
        # The server goes on to fill in those of its fields that have a default in the schema.
        return None if any(each.required for each in shape.members) else {}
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


def _is_constant(member: Member) -> bool:
    models = [each.cls for each in models_in(member.shape) if all(map(_is_constant, each.members))]
    return member.factory is None or _is_pure(member.factory, models)


def _is_pure(factory: Callable[..., Any], models: list[type]) -> bool:
    if not isinstance(factory, FunctionType):
        return _is_inert(factory, models)
    if factory.__code__.co_argcount:
        return False
    scope = vars(builtins) | factory.__globals__
    reached = [scope.get(name, ABSENT) for name in _globals_of(factory.__code__)]
    return all(_is_inert(each, models) for each in reached + [cell.cell_contents for cell in factory.__closure__ or ()])


def _globals_of(code: CodeType) -> list[str]:
    """An import counts as a name that nothing has."""
    steps = [each for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "IMPORT_NAME")]
    names = [each.argval if each.opname == "LOAD_GLOBAL" else "" for each in steps]
    return names + [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _globals_of(inner)]


def _is_inert(value: Any, models: list[type]) -> bool:
    if isinstance(value, list | tuple | set | frozenset | dict):
        return all(_is_inert(each, models) for each in (value.values() if isinstance(value, dict) else value))
    if value is None or isinstance(value, str | bytes | int | float | enum.Enum | enum.EnumType | timedelta | Decimal):
        return True
    return any(value is each for each in (*_PURE, *models))
