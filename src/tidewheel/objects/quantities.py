"""Kubernetes' quantities, such as `100m` and `1.5Gi`, with exact arithmetic."""

import math
import re
from contextlib import suppress
from decimal import ROUND_UP, Context, Decimal
from typing import Any, TypeAlias

from tidewheel.objects.codec import JsonValue

# The limits on digits keep a hostile value such as 1e999999999 from costing time and memory.
QUANTITY_PATTERN = (
    r"^([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
)
"""What a quantity looks like, in a syntax that both Python and Go read."""

_QUANTITY = re.compile(QUANTITY_PATTERN)
_BINARY = {f"{letter}i": Decimal(1024**power) for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {suffix: Decimal(f"1e{3 * power}") for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)}
_FACTORS = _BINARY | _DECIMAL
# The thread's own context may have any precision.
_EXACT = Context(prec=400, rounding=ROUND_UP)

_Number: TypeAlias = int | float | Decimal
_Amount: TypeAlias = "Quantity | str | _Number"


class Quantity(JsonValue):
    """An amount as Kubernetes writes it, such as `Quantity("100m")` or `Quantity("1.5Gi")`.

    It compares by value, adds and subtracts with other quantities, strings and numbers, and can be multiplied and
    divided by a number. As in Kubernetes, a value is rounded up to a multiple of `1n`, and `int()` rounds up. It is
    written as it was given, and a result with the largest suffix that is exact. Raises `ValueError` for other text.
    """

    __slots__ = ("_given", "_value")

    _given: str | int
    _value: Decimal

    def __init__(self, amount: _Amount) -> None:
        if isinstance(amount, Quantity):
            self._given, self._value = amount._given, amount._value
            return
        if isinstance(amount, bool) or not isinstance(amount, str | _Number):
            raise TypeError(f"A quantity is a string or a number, not {type(amount).__name__}.")
        if not (found := _QUANTITY.fullmatch(text := str(amount))):
            raise ValueError(f"{text[:50]!r} is not a quantity such as 100m, 2, 1.5Gi or 500M.")
        suffix = found[2] or ""
        self._value = _rounded(_EXACT.multiply(Decimal(found[1]), _FACTORS.get(suffix) or Decimal(f"1{suffix}")))
        self._given = amount if type(amount) is int else text

    @property
    def value(self) -> Decimal:
        """The exact number of cores, bytes or other units."""
        return self._value

    def __str__(self) -> str:
        return str(self._given)

    def __repr__(self) -> str:
        return f"Quantity({self._given!r})"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __int__(self) -> int:
        return math.ceil(self._value) if self._value > 0 else math.floor(self._value)

    def __float__(self) -> float:
        return float(self._value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __hash__(self) -> int:
        return hash(self._value)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Quantity | str | _Number):
            with suppress(TypeError, ValueError):
                return self._value == Quantity(other)._value
        return NotImplemented

    def __lt__(self, other: _Amount) -> bool:
        return self._value < Quantity(other)._value

    def __le__(self, other: _Amount) -> bool:
        return self._value <= Quantity(other)._value

    def __gt__(self, other: _Amount) -> bool:
        return self._value > Quantity(other)._value

    def __ge__(self, other: _Amount) -> bool:
        return self._value >= Quantity(other)._value

    def __add__(self, other: _Amount) -> "Quantity":
        other = Quantity(other)
        return (self or other)._like(_EXACT.add(self._value, other._value))

    def __radd__(self, other: _Amount) -> "Quantity":
        return Quantity(other) + self

    def __sub__(self, other: _Amount) -> "Quantity":
        return self + -Quantity(other)

    def __rsub__(self, other: _Amount) -> "Quantity":
        return Quantity(other) - self

    def __neg__(self) -> "Quantity":
        return self * -1

    def __mul__(self, factor: _Number) -> "Quantity":
        return self._like(_EXACT.multiply(self._value, _decimal(factor)))

    def __rmul__(self, factor: _Number) -> "Quantity":
        return self * factor

    def __truediv__(self, divisor: _Number) -> "Quantity":
        return self._like(_EXACT.divide(self._value, _decimal(divisor)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantity, (self._given,)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> dict[str, Any]:
        function = {"type": "no-info", "function": cls}
        return {"type": "function-plain", "function": function, "serialization": {"type": "to-string"}}

    def _to_json(self) -> str | int:
        return self._given

    def _like(self, value: Decimal) -> "Quantity":
        """Return the value with a suffix of the same family as this quantity's."""
        value = _rounded(value)
        factors = _DECIMAL | _BINARY if str(self).endswith("i") else _DECIMAL
        suffix = next(each for each in reversed(factors) if not _EXACT.remainder(value, factors[each]))
        return Quantity(f"{int(_EXACT.divide(value, factors[suffix]))}{suffix}" if value else "0")


def _rounded(value: Decimal) -> Decimal:
    nanos = int(_EXACT.to_integral_value(_EXACT.scaleb(value, 9)))
    return _EXACT.divide(Decimal(nanos), Decimal(10**9))


def _decimal(number: _Number) -> Decimal:
    if not isinstance(number, _Number):
        raise TypeError(f"A quantity is multiplied or divided by a number, not by {type(number).__name__}.")
    return Decimal(str(number))
