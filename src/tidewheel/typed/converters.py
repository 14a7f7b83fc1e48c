"""Converts the fields of generated classes to and from JSON.

These classes describe what somebody else defines, and the cluster may be older or newer than they are. So, unlike in
`codec.py`, nothing is required, any value of an enumeration is taken, and each instance carries the keys that its class
lacks. A class is analysed when it is first used, apart from the classes inside it, which lets it contain itself.

No error quotes a value, which may be a Secret's.
"""

import base64
import types
import typing
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from tidewheel.objects.codec import Json, plain_copy
from tidewheel.objects.quantities import Quantity
from tidewheel.objects.redaction import MASK
from tidewheel.typed.errors import DefinitionError, InvalidObject
from tidewheel.typed.shapes import write_bytes, write_datetime

MICRO_TIME = "date-time-micro"
"""The `format` of a time that the API server takes only with exactly six decimals."""


class Mismatch(Exception):
    """A value does not fit its field. Each enclosing value puts its own step before `path`."""

    def __init__(self, cause: str) -> None:
        self.cause, self.path = cause, ""

    def within(self, step: str) -> "Mismatch":
        """Return this error, as that of the value which encloses it."""
        self.path = step + self.path
        return self


def expected(name: str, value: object) -> Mismatch:
    """Return the error for a value of the wrong type."""
    return Mismatch(f"Expected {name}, got {type(value).__name__}")


@contextmanager
def explained(subject: Callable[[], str], start: str = "") -> Iterator[None]:
    """Turn a `Mismatch` into an `InvalidObject` that names the object and the field."""
    try:
        yield
    except Mismatch as error:
        raise InvalidObject(subject(), (start + error.path).lstrip("."), error.cause) from None
    except RecursionError:
        raise InvalidObject(subject(), start, "It is nested too deeply, or contains itself") from None


class Converter(NamedTuple):
    """What is done with the values of one type. None of the functions is given None."""

    load: Callable[[Any], Any]
    dump: Callable[[Any], Any]
    zero: Callable[[], Any] = type(None)
    """Makes what a required field reads as when it is absent, as in Go."""
    coerce: Callable[[Any], Any] | None = None
    """Makes what is stored of a value that is assigned."""


class SecretValues(dict[str, Any]):
    """The data of a Secret. Its `repr` shows only the keys, and so does that of its views and copies."""

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, MASK))

    def __or__(self, other: Any) -> Any:
        return SecretValues({**self, **other})

    def __ror__(self, other: Any) -> Any:
        return SecretValues({**other, **self})

    def copy(self) -> "SecretValues":
        return SecretValues(self)

    def items(self) -> Any:
        return ItemsView(self)

    def values(self) -> Any:
        return ValuesView(self)


def masked(inner: Converter) -> Converter:
    """Return the converter of a map whose values must not be shown."""
    return inner._replace(
        load=lambda value: SecretValues(inner.load(value)),
        coerce=lambda value: SecretValues(value) if isinstance(value, Mapping) else value,
    )


def converter_of(annotation: Any, is_micro: bool = False) -> Converter:
    """Return the converter for a type that the generator writes. Raises `DefinitionError` for any other."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return converter_of(arguments[0], any(getattr(each, "format", "") == MICRO_TIME for each in arguments[1:]))
    if origin in (typing.Union, types.UnionType):
        options = [each for each in arguments if each is not types.NoneType]
        return converter_of(options[0], is_micro) if len(options) == 1 else _scalar(*options)
    if origin is Literal:
        return _scalar(type(arguments[0]))
    if origin is list:
        return _list(converter_of(arguments[0], is_micro))
    if origin is dict:
        return _map(converter_of(arguments[1], is_micro))
    if annotation is Any:
        return Converter(lambda value: value, _dump_any)
    if annotation is datetime:
        return Converter(_load_time, partial(_dump_time, is_micro=is_micro))
    if annotation is bytes:
        return Converter(_load_bytes, _dump_bytes, bytes)
    if annotation is Quantity:
        return Converter(_quantity, lambda value: _quantity(value)._to_json(), partial(Quantity, 0), _quantity)
    if hasattr(annotation, "_load"):
        return Converter(annotation._load, partial(_dump_object, annotation), lambda: annotation._load({}))
    return _scalar(annotation)


def _scalar(*kinds: Any) -> Converter:
    if not set(kinds) <= {str, int, float, bool}:
        raise DefinitionError(f"A generated class cannot have a field of the type {' | '.join(map(repr, kinds))}.")
    name, allowed = " or ".join(each.__name__ for each in kinds), (*kinds, int) if float in kinds else kinds

    def check(value: Any) -> Any:
        if type(value) in allowed:
            return value
        if isinstance(value, allowed) and not isinstance(value, bool):
            return plain_copy(value)
        raise expected(name, value)

    return Converter(check, check, kinds[0])


def _list(item: Converter) -> Converter:
    def each(convert: Callable[[Any], Any], values: Any) -> list[Any]:
        if not isinstance(values, list | tuple):
            raise expected("list", values)
        made: list[Any] = []
        try:
            for value in values:
                made.append(None if value is None else convert(value))
        except Mismatch as error:
            raise error.within(f"[{len(made)}]") from None
        return made

    coerce = partial(each, item.coerce) if item.coerce else None
    return Converter(partial(each, item.load), partial(each, item.dump), list, coerce)


def _map(item: Converter) -> Converter:
    def each(convert: Callable[[Any], Any], values: Any) -> Json:
        if not isinstance(values, Mapping):
            raise expected("dict", values)
        made = {}
        for key, value in values.items():
            try:
                made[key] = None if value is None else convert(value)
            except Mismatch as error:
                raise error.within(f"[{key}]") from None
        return made

    coerce = partial(each, item.coerce) if item.coerce else None
    return Converter(partial(each, item.load), partial(each, item.dump), dict, coerce)


def _dump_object(cls: Any, value: Any) -> Any:
    if isinstance(value, cls):
        return value._dump()
    if isinstance(value, Mapping):
        return _dump_any(value)
    raise expected(cls.__name__, value)


def _dump_any(value: Any) -> Any:
    try:
        return plain_copy(value)
    except (TypeError, ValueError):
        raise Mismatch("Expected only what JSON can hold") from None


def _load_time(text: Any) -> datetime:
    try:
        return datetime.fromisoformat(text.upper())
    except (AttributeError, ValueError):
        raise Mismatch("Expected a time in RFC 3339") from None


def _dump_time(value: Any, is_micro: bool) -> Any:
    if not isinstance(value, datetime):
        raise expected("datetime", value)
    if value.utcoffset() is None:
        raise Mismatch("Expected a datetime with a time zone, such as datetime.now(UTC)")
    return value.isoformat(timespec="microseconds").replace("+00:00", "Z") if is_micro else write_datetime(value)


def _load_bytes(text: Any) -> bytes:
    try:
        # The API server lets base64 be broken into lines.
        return base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True)
    except (AttributeError, ValueError):
        raise Mismatch("Expected base64") from None


def _dump_bytes(value: Any) -> str:
    if not isinstance(value, bytes | bytearray):
        raise expected("bytes", value)
    return write_bytes(bytes(value))


def _quantity(value: Any) -> Quantity:
    try:
        return value if isinstance(value, Quantity) else Quantity(value)
    except (TypeError, ValueError):
        raise Mismatch("Expected a quantity such as 100m, 2, 1.5Gi or 500M") from None
