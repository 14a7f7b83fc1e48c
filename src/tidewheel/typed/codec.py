"""Decodes and encodes the objects of one resource class, and says which field of an object does not fit it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from tidewheel.objects.codec import Json, decode_json, decode_with, encode_json, omit_none
from tidewheel.typed.codegen import dumper, fields_dumper, loader, wire_type
from tidewheel.typed.errors import InvalidObject
from tidewheel.typed.markers import STANDARD_STATUS_KEYS, Condition, Metadata
from tidewheel.typed.shapes import Model, Shape, json_parts
from tidewheel.typed.undeclared import Origin, Origins

NO_STATUS = msgspec.Raw(b"{}")
_OWN_KEYS = ("apiVersion", "kind", "metadata", "status")


class _Conditions(msgspec.Struct, gc=False):
    conditions: tuple[Condition, ...] | None = None


_conditions = msgspec.json.Decoder(_Conditions)


class Undeclared(NamedTuple):
    """What an object was read with that its class does not declare."""

    fields: Json
    """Those beside the metadata, the spec and the status."""
    spec: Origins | None


class Codec:
    """Decodes and encodes the objects of one resource class, and explains those that do not fit."""

    def __init__(self, kind: str, spec: Shape | None, status: Model | None) -> None:
        self._kind, self._spec, self._status = kind, spec, status
        fields = [
            ("metadata", Metadata, msgspec.field(default_factory=Metadata)),
            ("spec", wire_type(spec) if spec else Any, None),
            ("status", msgspec.Raw, NO_STATUS),
        ]
        self._envelope: msgspec.json.Decoder[Any] = msgspec.json.Decoder(msgspec.defstruct(kind, fields, gc=False))
        strict_spec = ("spec", wire_type(spec, strict=True) if spec else None, None)
        self._strict_envelope = _strict_decoder(kind, [fields[0], strict_spec, fields[2]], ("apiVersion", "kind"))
        self._load_spec = loader(spec) if spec else lambda _: None
        self._empty_spec = msgspec.json.Decoder(wire_type(spec) if spec else Any)
        self.dump_spec = dumper(spec, nulls=True) if spec else lambda _: None
        self._status_decoder = msgspec.json.Decoder(wire_type(status) | None if status else Any)
        strict_status = [wire_type(status, strict=True)] if status else []
        self._strict_status = _strict_decoder(kind, [], STANDARD_STATUS_KEYS, *strict_status)
        self._load_status = loader(status) if status else lambda _: None
        self.status_fields: Callable[[Any], Json] = fields_dumper(status) if status else lambda _: {}

    def read(self, raw: bytes) -> tuple[Metadata, Any, msgspec.Raw, Undeclared | None]:
        """Return the metadata, the spec, the status still to be decoded, and whatever the class does not declare."""
        try:
            found, is_declared = _decode(self._strict_envelope, self._envelope, raw)
            spec = self._load_spec(self._empty_spec.decode(b"{}") if found.spec is None else found.spec)
            return found.metadata, spec, found.status, None if is_declared else self._undeclared(decode_json(raw), spec)
        except Exception as error:  # The user's own checks may raise anything.
            raise self._explain(decode_json(raw), error) from error

    def read_status(self, raw: msgspec.Raw, metadata: Metadata) -> tuple[Any, Origins | None]:
        """Return the status, and its origins if it has fields that its class does not declare."""
        if self._status is None:
            return None, None
        try:
            found, is_declared = _decode(self._strict_status, self._status_decoder, bytes(raw))
            status = self._load_status(self._status_decoder.decode(b"{}") if found is None else found)
            if is_declared or found is None:
                return status, None
            origin = Origin(decode_json(bytes(raw)), omit_none(self.status_fields(status)))
            return status, Origins(self._status, status, origin)
        except Exception as error:
            stored, subject = decode_json(bytes(raw)) or {}, subject_of(self._kind, metadata.namespace, metadata.name)
            required = [each.key for each in self._status.fields if each.required]
            if required and isinstance(stored, dict) and not any(key in stored for key in required):
                raise LookupError(
                    f"{subject} has no status yet, and {self._status.cls.__name__} requires {', '.join(required)}. "
                    "Give those fields defaults, or catch LookupError."
                ) from None
            raise InvalidObject(subject, *_find_invalid_field(self._status, stored, "status", error)) from error

    def _undeclared(self, body: Json, spec: Any) -> Undeclared:
        origins = None
        if self._spec is not None:
            origins = Origins(self._spec, spec, Origin(body.pop("spec", None), self.dump_spec(spec)))
        return Undeclared({key: value for key, value in body.items() if key not in _OWN_KEYS}, origins)

    def _explain(self, body: Json, error: Exception) -> InvalidObject:
        metadata = body.get("metadata", {})
        names = metadata if isinstance(metadata, dict) else {}
        subject = subject_of(self._kind, names.get("namespace"), names.get("name"))
        try:
            msgspec.convert(metadata, Metadata)
        except msgspec.ValidationError as failure:
            return InvalidObject(subject, *split_error_path("metadata", failure))
        if self._spec is None:
            return InvalidObject(subject, *split_error_path("", error))
        if isinstance(error, msgspec.ValidationError):
            error = ValueError(split_error_path("", error)[1])
        return InvalidObject(subject, *_find_invalid_field(self._spec, body.get("spec", {}), "spec", error))


def subject_of(kind: str, namespace: object, name: object) -> str:
    """Return how messages name an object."""
    return f"{kind} {namespace}/{name or ''}" if namespace else f"{kind} {name or ''}".rstrip()


def read_conditions(kind: str, raw: msgspec.Raw, metadata: Metadata) -> tuple[Condition, ...]:
    """Return the conditions of a stored status."""
    try:
        return () if bytes(raw) == b"null" else decode_with(_conditions, bytes(raw)).conditions or ()
    except msgspec.ValidationError as error:
        subject = subject_of(kind, metadata.namespace, metadata.name)
        raise InvalidObject(subject, *split_error_path("status", error)) from error


def _strict_decoder(name: str, fields: list[Any], skipped: Sequence[str], *bases: type) -> msgspec.json.Decoder[Any]:
    fields = [*fields, *((key, msgspec.Raw, NO_STATUS) for key in skipped)]
    made = msgspec.defstruct(name, fields, bases=bases, kw_only=True, gc=False, forbid_unknown_fields=True)
    return msgspec.json.Decoder(made)


def _decode(strict: msgspec.json.Decoder[Any], lenient: msgspec.json.Decoder[Any], raw: bytes) -> tuple[Any, bool]:
    """Decode, and say whether every key is declared. That is the usual case, and then nothing need be remembered."""
    try:
        return decode_with(strict, raw), True
    except msgspec.ValidationError:
        return decode_with(lenient, raw), False


def _find_invalid_field(shape: Shape, value: Any, path: str, error: Exception) -> tuple[str, str]:
    """Return the innermost field of a JSON value that fails by itself, and why. `error` is how the whole failed."""
    if isinstance(shape, Model) and isinstance(value, dict):
        for member in shape.fields:
            if member.required and member.key not in value:
                return f"{path}.{member.key}", "Required, but not set"
    for key, inner, part in json_parts(shape, value):
        try:
            loader(inner)(msgspec.json.decode(encode_json(part), type=wire_type(inner)))
        except Exception as failure:
            step = f".{key}" if isinstance(shape, Model) else f"[{key}]"
            return _find_invalid_field(inner, part, path + step, failure)
    if type(error).__module__.startswith("pydantic"):
        # Its own text quotes the whole input, under Python's names.
        first = error.errors()[0]  # type: ignore[attr-defined]
        members = shape.fields if isinstance(shape, Model) else []
        return path + "".join(f".{each.key}" for each in members if (each.name,) == first["loc"][:1]), first["msg"]
    return split_error_path(path, error)


def split_error_path(path: str, error: Exception) -> tuple[str, str]:
    """Return the path with the place that msgspec's message gives, and the rest of that message."""
    if isinstance(error, msgspec.ValidationError) and (found := re.fullmatch(r"(.*) - at `\$(.*)`", str(error))):
        return (path + found[2]).lstrip("."), found[1]
    return path, str(error) or type(error).__name__
