"""The filters and tests: Jinja's own and ours, each behind its price."""

import json
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

from jinja2 import Environment, Undefined
from jinja2.filters import FILTERS
from jinja2.runtime import Context
from jinja2.tests import TESTS

from tidewheel.pools.templates import _prices as prices
from tidewheel.pools.templates._attributes import attr_filter, updating
from tidewheel.pools.templates._budget import budget
from tidewheel.pools.templates._errors import TemplateError, refusal
from tidewheel.pools.templates._operators import COMPARISONS, add, modulo
from tidewheel.pools.templates._strgen import strgen
from tidewheel.pools.templates._times import Timestamp, as_timedelta, to_datetime
from tidewheel.pools.templates._values import VIEWS, Missing, as_text, length, made, weigh, weigh_all

Table = dict[str, Callable[..., Any]]

BOOLEANS = {
    **dict.fromkeys(("y", "yes", "t", "true", "on", "1"), True),
    **dict.fromkeys(("n", "no", "f", "false", "off", "0"), False),
}

# These do constant work, and may hand back a part of what they were given.
_PASSING = "count d default first last length"
_MAKING: dict[str, Callable[..., object]] = {
    "abs capitalize e escape filesizeformat float forceescape int lower safe string truncate upper": weigh_all,
    "items list map reject rejectattr reverse select selectattr": prices.each_item,
    "dictsort groupby sort unique": prices.comparing_items,
    "title urlencode wordcount xmlattr": prices.each_character,
    "pprint striptags urlize": prices.quadratic,
    "batch": prices.batching,
    "center": prices.padding,
    "indent": prices.indenting,
    "join": prices.joining,
    "replace": prices.replacing,
    "round": prices.rounding,
    "slice": prices.slicing,
    "tojson": prices.dumping,
    "trim": prices.searching,
    "wordwrap": prices.wrapping,
}
_CONSTANT_TESTS = (
    "boolean callable defined escaped false float integer iterable mapping none number sameas sequence string true "
    "undefined"
)
_COMPARING_TESTS = {
    "eq": "== eq equalto",
    "ne": "!= ne",
    "gt": "> gt greaterthan",
    "gteq": ">= ge",
    "lt": "< lt lessthan",
    "lteq": "<= le",
    "in": "in",
}


def filters(environment: Environment) -> Table:
    context = Context(environment, {}, None, {})
    stock = {name: _bind(function, context) for name, function in FILTERS.items()}
    return {
        **{name: stock[name] for name in _PASSING.split()},
        **{name: _making(stock[name], price) for names, price in _MAKING.items() for name in names.split()},
        **{name: _priced(stock[name], prices.comparing_items) for name in ("min", "max")},
        "attr": attr_filter,
        "bool": to_bool,
        "format": _format,
        "json_query": _json_query,
        "merge_list_of_dicts": _merge_list_of_dicts,
        "object": _to_json,
        "parse_time_interval": as_timedelta,
        "random": _random,
        "strgen": strgen,
        "sum": partial(_sum, _making(stock["map"], prices.each_item)),
        "to_datetime": to_datetime,
        "to_json": _to_json,
    }


def tests(filter_names: frozenset[str]) -> Table:
    stock: dict[str, Any] = TESTS
    table: Table = {
        **{name: stock[name] for name in _CONSTANT_TESTS.split()},
        **{name: _priced(stock[name], weigh_all) for name in ("lower", "upper")},
        **{name: COMPARISONS[operator] for operator, names in _COMPARING_TESTS.items() for name in names.split()},
        "divisibleby": lambda value, num: modulo(value, num) == 0,
        "even": lambda value: modulo(value, 2) == 0,
        "odd": lambda value: modulo(value, 2) == 1,
        "filter": lambda value: isinstance(value, str) and value in filter_names,
        "test": lambda value: isinstance(value, str) and value in table,
    }
    return table


def _bind(function: Any, context: Context) -> Callable[..., Any]:
    """Supply the first argument that some of Jinja's filters ask for. None of them reads variables from it."""
    wanted = getattr(function, "jinja_pass_arg", None)
    if wanted is None:
        return partial(function)
    first = {"context": context, "eval_context": context.eval_ctx, "environment": context.environment}[wanted.name]
    return partial(function, first)


def _priced(function: Callable[..., Any], price: Callable[..., object]) -> Callable[..., Any]:
    def call(value: Any, /, *args: Any, **kwargs: Any) -> Any:
        price(value, *args, **kwargs)
        return function(value, *args, **kwargs)

    return call


def _making(function: Callable[..., Any], price: Callable[..., object]) -> Callable[..., Any]:
    def call(value: Any, /, *args: Any, **kwargs: Any) -> Any:
        price(value, *args, **kwargs)
        result = function(value, *args, **kwargs)
        if result is value or any(result is argument for argument in (*args, *kwargs.values())):
            return result  # Such as the default of `int`, which mustn't become the template's to change.
        if isinstance(result, str):
            # Markup would escape whatever is later added to it, and has methods of its own.
            result = str.__str__(result)
        elif isinstance(result, Iterator):
            # A generator could be neither weighed nor paid for.
            result = list(result)
        return made(result)

    return call


def to_bool(value: Any) -> bool:
    if not isinstance(value, str):
        return bool(value)
    weigh(value)
    word = BOOLEANS.get(value.lower())
    if word is None:
        raise TemplateError(f"invalid truth value {value!r}", public="a string is neither true nor false")
    return word


def _format(value: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and kwargs:
        raise refusal("format takes positional or keyword arguments, not both")
    return modulo(as_text(value), kwargs or args)


def _json_query(value: Any, query: Any) -> Any:
    from tidewheel.pools.templates._queries import search

    return search(value, as_text(query))


def _merge_list_of_dicts(value: Any) -> dict[Any, Any]:
    budget().spend(length(value))
    merged: dict[Any, Any] = {}
    for item in value or ():
        if item is not None:
            updating(merged, item)
            merged.update(item)
    return made(merged)


def _to_json(value: Any) -> str:
    weigh(value)
    budget().spend(3)
    return made(json.dumps(value, default=_encodable))


def _encodable(value: Any) -> Any:
    if isinstance(value, Timestamp | Undefined):
        return str(value)
    if isinstance(value, VIEWS):
        return list(value)
    raise refusal(f"a {type(value).__name__} can't be written as JSON")


def _random(seq: Any) -> Any:
    if not isinstance(seq, str | list | tuple | range | Undefined):
        raise refusal("random needs a list or a string")
    if not seq:
        return Missing("No random item, sequence was empty.")
    return seq[budget().moment.draw_below(len(seq))]


def _sum(mapped: Callable[..., Any], iterable: Any, attribute: Any = None, start: Any = 0) -> Any:
    budget().spend(length(iterable))
    return reduce(add, iterable if attribute is None else mapped(iterable, attribute=attribute), start)
