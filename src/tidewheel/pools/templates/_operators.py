"""Arithmetic and comparison, paid for in advance."""

import math
import operator
from collections.abc import Callable
from typing import Any

from tidewheel.pools.templates import _prices as prices
from tidewheel.pools.templates._budget import CHARACTERS_PER_STEP, budget
from tidewheel.pools.templates._errors import refusal
from tidewheel.pools.templates._values import VIEWS, length, made, require_width, weigh, weigh_all

_SEQUENCES = (str, list, tuple)
_SCALARS = frozenset({int, float, bool, type(None)})


def add(left: Any, right: Any) -> Any:
    if isinstance(left, _SEQUENCES):
        _pay_for_sequence(left, len(left) + length(right))
        return _kept(left + right)
    return made(left + right)


def _subtract(left: Any, right: Any) -> Any:
    if isinstance(left, VIEWS) or isinstance(right, VIEWS):
        budget().spend(length(left) + length(right))
        weigh_all(left, right)
    return made(left - right)


def _multiply(left: Any, right: Any) -> Any:
    for sequence, times in ((left, right), (right, left)):
        if isinstance(sequence, _SEQUENCES):
            _pay_for_sequence(sequence, len(sequence) * prices.count(times))
            return _kept(left * right)
    return made(left * right)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        require_width(math.log2(abs(base)) * exponent)
    budget().spend(1 + prices.count(exponent).bit_length() / 32)
    result = base**exponent
    if isinstance(result, complex):
        raise refusal("the power is not a real number")
    return made(result)


def modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        prices.percent_formatting(left, right)
    return made(left % right)


def _pay_for_sequence(like: Any, items: int) -> None:
    if isinstance(like, str):
        budget().spend_text(items)
    else:
        budget().spend(items / 8)


def _kept(value: Any) -> Any:
    return budget().own(value) if isinstance(value, list) else value


ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": add,
    "-": _subtract,
    "*": _multiply,
    "**": _power,
    "%": modulo,
}


def contains(value: Any, seq: Any) -> bool:
    if isinstance(seq, str):
        prices.searching(seq, value)
    elif isinstance(seq, dict):
        weigh(value)
    else:
        weigh_all(value, seq)
    return value in seq


def pay_for_comparing(left: Any, right: Any) -> None:
    if type(left) is str:
        budget().spend(min(len(left), length(right)) / CHARACTERS_PER_STEP)
    elif type(right) is not str and type(left) not in _SCALARS and type(right) not in _SCALARS:
        weigh_all(left, right)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compared(left: Any, right: Any) -> Any:
        pay_for_comparing(left, right)
        return compare(left, right)

    return compared


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": _comparison(operator.eq),
    "ne": _comparison(operator.ne),
    "gt": _comparison(operator.gt),
    "gteq": _comparison(operator.ge),
    "lt": _comparison(operator.lt),
    "lteq": _comparison(operator.le),
    "in": contains,
    "notin": lambda value, seq: not contains(value, seq),
}
