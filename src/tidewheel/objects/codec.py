"""JSON to and from plain values.

The API server stores deeper nesting than Python's stack allows. Such values are read and written whole.
"""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import msgspec

Json: TypeAlias = dict[str, Any]
"""A JSON object, such as the body of a Kubernetes object."""

_T = TypeVar("_T")
_TOKEN = re.compile(rb'"(?:[^"\\]+|\\.)*+"|[\[\]{}]')
_LEVELS_PER_PART = 100
# The API server takes 10,000 levels, and a list or a review puts a few more around them.
_DEEPEST = 10_100


class JsonValue:
    """A value that knows its own JSON, and so may stand anywhere in a dict that is written."""

    __slots__ = ()

    def _to_json(self) -> object:
        raise NotImplementedError


def _plain(value: object) -> object:
    if isinstance(value, JsonValue):
        return value._to_json()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)  # A subclass may show itself as something other than its characters.
    for base in (int, float):
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


_any = msgspec.json.Decoder()
_encode = msgspec.json.Encoder(enc_hook=_plain).encode
_encode_sorted = msgspec.json.Encoder(enc_hook=_plain, order="deterministic").encode


def encode_json(value: object) -> bytes:
    """Encode a value as compact JSON. Any mapping is taken, and a `datetime` becomes an RFC 3339 timestamp."""
    try:
        return _encode(value)
    except RecursionError:
        return _encode_deep(value, list)


def canonical_json(value: object) -> bytes:
    """Encode a value as JSON with sorted keys, so that equal values give equal bytes and equal digests."""
    try:
        return _encode_sorted(value)
    except RecursionError:
        return _encode_deep(value, sorted)


def _encode_deep(value: object, order: Callable[[Any], list[Any]]) -> bytes:
    """Encode a value without recursion. `order` gives the order of each map's keys."""
    pieces: list[bytes] = []
    # Each entry is the text that comes next, the value that follows it if any, and that value's level.
    pending: list[tuple[bytes, Any, int]] = [(b"", value, 1)]
    while pending:
        text, item, level = pending.pop()
        pieces.append(text)
        if level > _DEEPEST:
            raise RecursionError(f"The value contains itself, or is nested more than {_DEEPEST} levels deep.")
        if isinstance(item, Mapping):
            brackets, members = b"{}", [(_encode({key: 0})[1:-2], item[key]) for key in order(item)]
        elif isinstance(item, list | tuple):
            brackets, members = b"[]", [(b"", each) for each in item]
        else:
            pieces.append(b"" if item is msgspec.UNSET else _encode(item))
            continue
        pieces.append(brackets[:1])
        pending.append((brackets[1:], msgspec.UNSET, level))
        pending += reversed([(b"," * (n > 0) + key, each, level + 1) for n, (key, each) in enumerate(members)])
    return b"".join(pieces)


def decode_json(data: bytes | str) -> Any:
    """Decode JSON into dicts, lists and scalars. Raises `ValueError` if the data is not JSON."""
    try:
        return decode_with(_any, data.encode() if isinstance(data, str) else data)
    except msgspec.DecodeError as error:  # Not itself a ValueError in msgspec 0.19.
        raise ValueError(str(error)) from error


def decode_with(decoder: msgspec.json.Decoder[_T], data: bytes) -> _T:
    """Decode JSON with a typed decoder, however deeply it is nested."""
    try:
        return decoder.decode(data)
    except RecursionError:
        return _DeepDocument(data).decode(decoder)


class _DeepDocument:
    """Decodes very deep JSON in parts of a hundred levels. A placeholder string stands for each inner part."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._prefix = secrets.token_hex(16)
        self._values: dict[str, Any] = {}
        self._places: dict[bytes, slice] = {}

    def decode(self, decoder: msgspec.json.Decoder[_T]) -> _T:
        data, level, copied = self._data, 0, 0
        open_parts: list[tuple[int, list[bytes]]] = [(0, [])]
        for token in _TOKEN.finditer(data):
            if token[0] in (b"{", b"["):
                level += 1
                if level > _DEEPEST:
                    raise msgspec.DecodeError(f"The JSON is nested more than {_DEEPEST} levels deep")
                if level % _LEVELS_PER_PART == 0:
                    open_parts[-1][1].append(data[copied : token.start()])
                    open_parts.append((copied := token.start(), []))
            elif token[0] in (b"}", b"]"):
                if level % _LEVELS_PER_PART == 0 and len(open_parts) > 1:
                    start, pieces = open_parts.pop()
                    name = f"{self._prefix}{len(self._values)}"
                    self._values[name] = self._filled(_any.decode(b"".join((*pieces, data[copied : token.end()]))))
                    self._places[_encode(name)] = slice(start, copied := token.end())
                    open_parts[-1][1].append(_encode(name))
                level -= 1
        if len(open_parts) > 1:
            raise msgspec.DecodeError("Input data was truncated")
        decoded: _T = self._filled(decoder.decode(b"".join((*open_parts[0][1], data[copied:]))))
        return decoded

    def _filled(self, value: Any) -> Any:
        """Return the value with each placeholder replaced by its part."""
        if isinstance(value, str):
            return self._values.get(value, value)
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)([self._filled(item) for item in value])
        if isinstance(value, msgspec.Raw):
            names = re.compile(f'"{self._prefix}[0-9]+"'.encode())
            return msgspec.Raw(names.sub(lambda name: self._data[self._places[name[0]]], bytes(value)))
        if isinstance(value, msgspec.Struct):
            fields = {name: self._filled(getattr(value, name)) for name in value.__struct_fields__}
            return msgspec.structs.replace(value, **fields)
        return value


def plain_copy(value: object) -> Any:
    """Return a deep copy made of dicts, lists and scalars: the value as it would come back from the server."""
    try:
        return decode_with(_any, encode_json(value))
    except TypeError:
        # The standard library also takes None, True and False as keys.
        return json.loads(json.dumps(value, default=_plain, allow_nan=False))


def copy_without_nulls(value: object) -> Any:
    """Return a `plain_copy` from which each key whose value is null is removed, at any depth."""
    copy = plain_copy(value)
    return _without_nulls(copy) if b"null" in encode_json(copy) else copy


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def omit_none(fields: Mapping[str, Any]) -> Json:
    """Return the fields whose values are not None. What lies inside those values is left as it is."""
    return {name: value for name, value in fields.items() if value is not None}
