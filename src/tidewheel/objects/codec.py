"""JSON to and from plain values."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import msgspec

Json: TypeAlias = dict[str, Any]

_T = TypeVar("_T")
_TOKEN = re.compile(rb'"(?:[^"\\]+|\\.)*+"|[\[\]{}]')
_DEEPEST = 100

logger = logging.getLogger("tidewheel.objects")


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)  # A subclass may show itself as something other than its characters.
    for base in (int, float):
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


_any = msgspec.json.Decoder()
encode = msgspec.json.Encoder(enc_hook=_plain).encode
encode_sorted = msgspec.json.Encoder(enc_hook=_plain, order="deterministic").encode


def decode(data: bytes | str) -> Any:
    """Raises ValueError if the data is not JSON."""
    try:
        return decode_with(_any, data.encode() if isinstance(data, str) else data)
    except msgspec.DecodeError as error:  # Not itself a ValueError in msgspec 0.19.
        raise ValueError(str(error)) from error


def decode_with(decoder: msgspec.json.Decoder[_T], data: bytes) -> _T:
    try:
        return decoder.decode(data)
    except RecursionError:
        # The API server stores deeper nesting than Python can decode, and one such object would block its whole list.
        logger.warning("An object is nested too deeply to decode. Its values below level %d read as null.", _DEEPEST)
        return decoder.decode(b"".join(_shallow_parts(data)))


def _shallow_parts(data: bytes) -> Iterator[bytes]:
    depth = start = 0
    for token in _TOKEN.finditer(data):
        if token[0] in (b"{", b"["):
            depth += 1
            if depth == _DEEPEST + 1:
                yield data[start : token.start()] + b"null"
        elif token[0] in (b"}", b"]"):
            depth -= 1
            if depth == _DEEPEST:
                start = token.end()
    yield data[start:]


def plain_copy(value: object) -> Any:
    """A deep copy made of dicts, lists and scalars: the value as it would come back from the server."""
    try:
        return _any.decode(encode(value))
    except TypeError:
        # The standard library also takes None, True and False as keys.
        return json.loads(json.dumps(value, default=_plain, allow_nan=False))


def copy_without_nulls(value: object) -> Any:
    """As `plain_copy`, but with no map's entry whose value is null."""
    return _without_nulls(plain_copy(value))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def present(fields: Mapping[str, Any]) -> Json:
    """Those that are not null. What lies inside them is left as it is."""
    return {name: value for name, value in fields.items() if value is not None}
