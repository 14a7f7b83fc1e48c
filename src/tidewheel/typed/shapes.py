"""Shapes: Python types, reduced to what JSON needs. Schemas, decoders and encoders are all made from them."""

import base64
import enum
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Final, Literal
from uuid import UUID

import msgspec

from tidewheel.objects.codec import Json, JsonValue, plain_copy
from tidewheel.objects.quantities import QUANTITY_PATTERN, Quantity

ABSENT: Final[Any] = msgspec.UNSET
"""Stands for a value that is not there. It survives copying and pickling, as a plain object would not."""

_JSON_TYPES: dict[type, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}
_MICROSECONDS = {"h": 3_600_000_000, "ms": 1000, "m": 60_000_000, "s": 1_000_000, "us": 1, "ns": Decimal("0.001")}
_PART = r"([0-9]+(?:\.[0-9]+)?)(h|ms|m|s|us|ns)"
_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_DURATION = rf"^-?(0|({_PART})+)$"


@dataclass(eq=False, kw_only=True)
class Shape:
    """The JSON form of one Python type."""

    keywords: Json = field(default_factory=dict)
    """Schema keywords that the structure does not give: a scalar's type, bounds, rules, a description."""
    nullable: bool = False


@dataclass(eq=False)
class Scalar(Shape):
    """A string, number or boolean. `load` and `dump` convert it where msgspec does not."""

    wire: Any
    """The type that msgspec decodes."""
    load: Callable[[Any], Any] | None = None
    dump: Callable[[Any], Any] | None = None


@dataclass(eq=False)
class FreeForm(Shape):
    """Any JSON."""


@dataclass(eq=False)
class Array(Shape):
    """A list, tuple or set."""

    item: Shape
    container: type

    @property
    def list_keys(self) -> tuple[str, ...]:
        """The fields that identify an item, if the items are models."""
        return self.item.list_keys if isinstance(self.item, Model) else ()


@dataclass(eq=False)
class Map(Shape):
    """A dict with any string keys."""

    value: Shape


@dataclass(eq=False)
class ModelField:
    """One field of a model."""

    name: str
    key: str
    """The name in JSON."""
    shape: Shape
    default: Any = ABSENT
    factory: Callable[..., Any] | None = None

    @property
    def has_default(self) -> bool:
        """Whether it has a default value or a factory."""
        return self.default is not ABSENT or self.factory is not None

    @property
    def required(self) -> bool:
        """Whether an object without its key is invalid."""
        return not (self.has_default or self.shape.nullable)

    @property
    def keeps_null(self) -> bool:
        """Whether None has to be written out, because an absent key would read as something else."""
        return self.shape.nullable and self.has_default and self.default is not None


@dataclass(eq=False)
class Model(Shape):
    """A dataclass, a msgspec Struct or a Pydantic model."""

    cls: type
    fields: list[ModelField]
    validate: Callable[[Json], Any] | None = None
    """Makes an instance from the attributes that are present. None if the class is simply called."""
    list_keys: tuple[str, ...] = ()
    """The fields that identify it among the items of its list, from `Field(keys=)`."""

    @cached_property
    def by_key(self) -> dict[str, ModelField]:
        """The fields by their names in JSON."""
        return {each.key: each for each in self.fields}


def shape_at(shape: Shape | None, key: str) -> Shape | None:
    """Return the shape of the value under that key of a model or map, or None if it has no such key."""
    if isinstance(shape, Model):
        return shape.by_key[key].shape if key in shape.by_key else None
    return shape.value if isinstance(shape, Map) else None


def json_parts(shape: Shape | None, value: Any) -> Iterator[tuple[Any, Shape, Any]]:
    """Yield the index or key, the shape and the value of each declared part of a JSON list or object."""
    if isinstance(shape, Array) and isinstance(value, list):
        yield from ((index, shape.item, item) for index, item in enumerate(value))
    elif isinstance(shape, Model) and isinstance(value, dict):
        yield from ((each.key, each.shape, value[each.key]) for each in shape.fields if each.key in value)
    elif isinstance(shape, Map) and isinstance(value, dict):
        yield from ((key, shape.value, item) for key, item in value.items())


def models_in(shape: Shape) -> Iterator[Model]:
    """Yield every model in the shape, at any depth."""
    if isinstance(shape, Model):
        yield shape
        for each in shape.fields:
            yield from models_in(each.shape)
    elif isinstance(shape, Array):
        yield from models_in(shape.item)
    elif isinstance(shape, Map):
        yield from models_in(shape.value)


def check_types(shape: Shape | None, value: Any, path: str) -> None:
    """Raise a `TypeError` that names the first part of a value that cannot be written as its shape, if there is one."""
    if shape is None or (value is None and shape.nullable):
        return
    wanted = ""
    if isinstance(shape, Model):
        wanted = "" if isinstance(value, shape.cls) else shape.cls.__name__
        for each in () if wanted else shape.fields:
            check_types(each.shape, getattr(value, each.name), f"{path}.{each.name}")
    elif isinstance(shape, Array):
        wanted = "" if isinstance(value, Iterable) else f"a {shape.container.__name__}"
        for index, item in enumerate(() if wanted else value):
            check_types(shape.item, item, f"{path}[{index}]")
    elif isinstance(shape, Map):
        wanted = "" if isinstance(value, Mapping) else "a dict"
        for key, item in () if wanted else value.items():
            check_types(shape.value, item, f"{path}[{key!r}]")
    elif isinstance(shape, Scalar) and shape.dump:
        try:
            shape.dump(value)
        except (AttributeError, TypeError):
            wanted = "of its declared type"
    if wanted:
        raise TypeError(f"{path} must be {wanted}, not {type(value).__name__}.") from None


def structure(shape: Shape | None) -> Any:
    """Return a value that is equal for two shapes if each can hold all that the other can."""
    if isinstance(shape, Model):
        return {each.key: (each.required, structure(each.shape)) for each in shape.fields}
    if isinstance(shape, Array | Map):
        return type(shape), structure(shape.item if isinstance(shape, Array) else shape.value)
    return shape and (type(shape), *map(shape.keywords.get, ("type", "format", "enum")), _is_quantity(shape))


def _is_quantity(shape: Shape) -> bool:
    return shape.keywords.get("pattern") == QUANTITY_PATTERN


def scalar_of(kind: Any) -> Scalar | None:
    """Return the shape of a type that is one string, number or boolean in JSON, or None for any other."""
    if not isinstance(kind, type):
        return None
    if kind in _JSON_TYPES:
        return Scalar(kind, keywords={"type": _JSON_TYPES[kind]})
    if issubclass(kind, enum.Enum):
        keywords = None if issubclass(kind, enum.Flag) else _choices([each.value for each in kind])
        # Calling the class lets a plain value stand in for its member, and refuses any other.
        return Scalar(kind, dump=lambda value: kind(value).value, keywords=keywords) if keywords else None
    if kind is datetime:
        return Scalar(datetime, dump=write_datetime, keywords={"type": "string", "format": "date-time"})
    if kind is date:
        return Scalar(date, dump=date.isoformat, keywords={"type": "string", "format": "date"})
    if kind is timedelta:
        # The format alone also admits "3 weeks", and CEL needs it to see a duration.
        keywords = {"type": "string", "format": "duration", "pattern": _DURATION}
        return Scalar(str, load=_read_duration, dump=_write_duration, keywords=keywords)
    if kind is UUID:
        return Scalar(UUID, dump=str, keywords={"type": "string", "format": "uuid"})
    if kind is Decimal:
        return Scalar(Decimal, dump="{:f}".format, keywords={"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"})
    if kind is bytes:
        # The format `byte` refuses an empty value.
        return Scalar(bytes, dump=write_bytes, keywords={"type": "string", "pattern": _BASE64})
    if kind is Quantity:
        keywords = {"x-kubernetes-int-or-string": True, "pattern": QUANTITY_PATTERN}
        return Scalar(int | str, load=Quantity, dump=lambda value: Quantity(value)._to_json(), keywords=keywords)
    if issubclass(kind, JsonValue) and (load := getattr(kind, "from_body", None)):
        # A whole object of a generated kind, such as a volume claim that serves as a template.
        keywords = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        return Scalar(dict[str, Any], load=load, dump=plain_copy, keywords=keywords)
    return None


def literal_of(values: Sequence[Any]) -> Scalar | None:
    """Return the shape of a `Literal`, or None if its values are not of one JSON type."""
    if not (keywords := _choices(values)):
        return None
    kind = type(values[0])
    return Scalar(Literal[tuple(values)] if kind in (str, int) else kind, keywords=keywords)


def _choices(values: Sequence[Any]) -> Json | None:
    kinds = {type(value) for value in values}
    if len(kinds) != 1 or not kinds <= {str, int, bool}:
        return None
    return {"type": _JSON_TYPES[kinds.pop()], "enum": list(values)}


def write_datetime(value: datetime) -> Any:
    """Return the time in RFC 3339. Raises `ValueError` if it has no time zone."""
    if value.utcoffset() is None:
        raise ValueError("A datetime with no time zone cannot be stored. Give it one, as in datetime.now(UTC).")
    return msgspec.to_builtins(value) if type(value) is datetime else value.isoformat()


def write_bytes(value: bytes) -> str:
    """Return the bytes in base64."""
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
