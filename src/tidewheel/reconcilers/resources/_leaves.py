"""The types that are one string, number or boolean on the wire."""

import base64
import enum
import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import msgspec

from tidewheel.objects.codec import Json
from tidewheel.reconcilers.resources._shapes import Leaf

_JSON_TYPES: dict[type, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}
_MICROSECONDS = {"h": 3_600_000_000, "ms": 1000, "m": 60_000_000, "s": 1_000_000, "us": 1, "ns": Decimal("0.001")}
_PART = r"([0-9]+(?:\.[0-9]+)?)(h|ms|m|s|us|ns)"
_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_DURATION = rf"^-?(0|({_PART})+)$"


def leaf_of(kind: Any) -> Leaf | None:
    if not isinstance(kind, type):
        return None
    if kind in _JSON_TYPES:
        return Leaf(kind, facets={"type": _JSON_TYPES[kind]})
    if issubclass(kind, enum.Enum):
        facets = None if issubclass(kind, enum.Flag) else _choices([each.value for each in kind])
        # Calling the class lets a plain value stand in for its member, and refuses any other.
        return Leaf(kind, dump=lambda value: kind(value).value, facets=facets) if facets else None
    if kind is datetime:
        return Leaf(datetime, dump=_moment, facets={"type": "string", "format": "date-time"})
    if kind is date:
        return Leaf(date, dump=date.isoformat, facets={"type": "string", "format": "date"})
    if kind is timedelta:
        # The format alone also admits "3 weeks", and CEL needs it to see a duration.
        facets = {"type": "string", "format": "duration", "pattern": _DURATION}
        return Leaf(str, load=_read_duration, dump=_write_duration, facets=facets)
    if kind is UUID:
        return Leaf(UUID, dump=str, facets={"type": "string", "format": "uuid"})
    if kind is Decimal:
        return Leaf(Decimal, dump="{:f}".format, facets={"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"})
    if kind is bytes:
        # The format `byte` refuses an empty value.
        return Leaf(bytes, dump=_base64, facets={"type": "string", "pattern": _BASE64})
    return None


def literal_of(values: Sequence[Any]) -> Leaf | None:
    if not (facets := _choices(values)):
        return None
    kind = type(values[0])
    return Leaf(Literal[tuple(values)] if kind in (str, int) else kind, facets=facets)


def int_or_string() -> Leaf:
    return Leaf(int | str, facets={"x-kubernetes-int-or-string": True})


def _choices(values: Sequence[Any]) -> Json | None:
    kinds = {type(value) for value in values}
    if len(kinds) != 1 or not kinds <= {str, int, bool}:
        return None
    return {"type": _JSON_TYPES[kinds.pop()], "enum": list(values)}


def _moment(value: datetime) -> Any:
    if value.utcoffset() is None:
        raise ValueError("A datetime with no time zone cannot be stored. Give it one, as in datetime.now(UTC).")
    return msgspec.to_builtins(value) if type(value) is datetime else value.isoformat()


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _read_duration(text: str) -> timedelta:
    if not re.fullmatch(_DURATION, text):
        raise ValueError("Expected a duration such as 1h30m")
    total = int(sum(Decimal(number) * Decimal(str(_MICROSECONDS[unit])) for number, unit in re.findall(_PART, text)))
    return timedelta(microseconds=-total if text.startswith("-") else total)


def _write_duration(value: timedelta) -> str:
    minutes, rest = divmod(abs(value) // timedelta(microseconds=1), 60_000_000)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (Decimal(rest) / 1_000_000, "s"))
    text = "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"
    return f"-{text}" if value < timedelta(0) else text
