"""Finds which of its keyword arguments a handler uses, by reading its bytecode."""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from tidewheel.kopf._registry import handlers
from tidewheel.kopf._registry.filters import MetaFilterToken

_ANY = "**"
_OLD_VALUES = frozenset({"old", "diff"})
_SUBHANDLER_CALLS = frozenset({"execute", "register", "subhandler"})
_REFLECTION = frozenset({"eval", "exec", "f_locals", "getargvalues", "locals", "vars"})
_NOT_ABOUT_THE_OBJECT = frozenset({"logger", "param", "reason", "resource", "retry", "runtime", "started"})


def needs_old_values(handler: handlers.ChangeHandler) -> bool:
    """Whether the handler or one of its filters asks what a value was before the change."""
    filters = handler.filters
    if any(not isinstance(each, MetaFilterToken | None) for each in (filters.old, filters.value)):
        return True
    return any(takes_old_values(fn) for fn in (handler.fn, filters.when, filters.new) if callable(fn))


def takes_old_values(fn: Callable[..., Any]) -> bool:
    """Whether it takes `old` or `diff`, or a function that it passes its `**kwargs` to or has as a sub-handler does."""
    if not _OLD_VALUES.isdisjoint(_arguments(fn)):
        return True
    pending = [fn]
    visited: set[Callable[..., Any]] = set()
    while pending:
        each = pending.pop()
        codes = [code for function in _functions(each) for code in _with_nested(function.__code__)]
        if any(_OLD_VALUES.intersection(_parameters(code)) for code in codes if _has_var_kwargs(code)):
            return True
        passes_kwargs, has_subhandlers = any(map(_uses_kwargs, codes)), any(map(_declares_subhandlers, codes))
        if passes_kwargs and any(_OLD_VALUES.intersection(_strings(code)) for code in codes):
            return True
        for named in set(_referenced_functions(each)):
            inner = list(_with_nested(named.__code__))
            # It may be given the arguments as one dict, and look them up there.
            if passes_kwargs and any(_OLD_VALUES.intersection(_strings(code)) for code in inner):
                return True
            is_given = (passes_kwargs or has_subhandlers) and _has_var_kwargs(named.__code__)
            if named not in visited and (is_given or any(map(_declares_subhandlers, inner))):
                visited.add(named)
                pending.append(named)
    return False


def takes_the_object(fn: Callable[..., Any]) -> bool:
    """Whether any of the arguments that the function uses can tell it something about the object."""
    return not _NOT_ABOUT_THE_OBJECT.issuperset(_arguments(fn))


def takes_the_event(handler: handlers.EventHandler) -> bool:
    """Whether the handler or one of its filters may read `event`."""
    return _may_read(handler, {"event"})


def takes_an_index(handler: handlers.WebhookHandler, registry: handlers.OperatorRegistry) -> bool:
    """Whether the handler or one of its filters may read an index."""
    names: set[str] = {each.id for each in handlers.registered(registry, handlers.IndexHandler)}
    return bool(names) and _may_read(handler, names)


def reviews_take_indexes(registry: handlers.OperatorRegistry) -> bool:
    """Whether any admission handler can read an index."""
    return any(takes_an_index(handler, registry) for handler in handlers.registered(registry, handlers.WebhookHandler))


def _may_read(handler: handlers.EventHandler | handlers.WebhookHandler, names: set[str]) -> bool:
    """Whether the handler or a filter takes one of these arguments, or its bytecode cannot show that it does not."""
    filters = handler.filters
    tests = (filters.when, filters.value, *(filters.labels or {}).values(), *(filters.annotations or {}).values())
    functions = filter(callable, (handler.fn, *tests))
    return any(not _is_transparent(fn) or not {*names, _ANY}.isdisjoint(_arguments(fn)) for fn in functions)


def _is_transparent(fn: Callable[..., Any]) -> bool:
    """Whether its bytecode shows every use of its arguments."""
    # Only types are asked, since a proxy such as wrapt's passes for the function that it wraps.
    layers = [each.__func__ if type(each) is MethodType else each for each in handlers.wrapped_functions(fn)]
    names = {name for each in _functions(fn) for code in _with_nested(each.__code__) for name in code.co_names}
    return all(type(each) in (FunctionType, partial) for each in layers) and names.isdisjoint(_REFLECTION)


def _arguments(fn: Callable[..., Any]) -> Iterator[str]:
    """The parameters of the function and of those inside it. If it reads `**kwargs`, also all its strings."""
    for function in _functions(fn):
        codes = list(_with_nested(function.__code__))
        for code in codes:
            yield from _parameters(code)
        if any(map(_uses_kwargs, codes)):
            yield from (_ANY, *(each for code in codes for each in _strings(code)))


def _referenced_functions(fn: Callable[..., Any]) -> Iterator[FunctionType]:
    """The functions that this one's code can be seen to reach, with those that they wrap."""
    for function in _functions(fn):
        names = {name for code in _with_nested(function.__code__) for name in code.co_names}
        known: list[Any] = [function.__globals__.get(name) for name in names]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                known.append(cell.cell_contents)
        # A name may be an attribute of one of the others, or of the object that the method belongs to.
        owners = [*known, getattr(fn, "__self__", None)]
        known += [inspect.getattr_static(owner, name, None) for owner in owners if owner is not None for name in names]
        known += [inspect.getattr_static(each, "__init__") for each in known if issubclass(type(each), type)]
        known += [item for each in known if type(each) in (list, tuple) for item in each]
        known += [item for each in known if type(each) is dict for item in list(each.values())]
        # Only types are asked, since a lazy object runs code of its own at any other question.
        for each in known:
            if type(each) in (FunctionType, MethodType, partial, staticmethod, classmethod):
                yield from _functions(each)


def _parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _has_var_kwargs(code: CodeType) -> bool:
    """Whether the function has `**kwargs`, without which it cannot take all that a handler is given."""
    return bool(code.co_flags & inspect.CO_VARKEYWORDS)


def _declares_subhandlers(code: CodeType) -> bool:
    return not _SUBHANDLER_CALLS.isdisjoint(code.co_names)


def _strings(code: CodeType) -> Iterator[str]:
    return (each for each in code.co_consts if isinstance(each, str))


def _functions(fn: Callable[..., Any]) -> Iterator[FunctionType]:
    for layer in handlers.wrapped_functions(fn):
        function = getattr(layer, "__func__", layer) if inspect.isroutine(layer) else type(layer).__call__
        if inspect.isfunction(function):
            yield function


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        # From Python 3.14, the annotations of an inner function are code too. It is not the handler that runs it.
        if isinstance(constant, CodeType) and constant.co_name != "__annotate__":
            yield from _with_nested(constant)


def _uses_kwargs(code: CodeType) -> bool:
    name = inspect.getargs(code).varkw
    loads = (each.argval for each in dis.get_instructions(code) if "LOAD_FAST" in each.opname)
    # Since Python 3.13 one instruction can load two variables.
    return name in code.co_cellvars or any(name in (each if isinstance(each, tuple) else (each,)) for each in loads)
