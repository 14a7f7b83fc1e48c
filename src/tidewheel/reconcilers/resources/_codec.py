"""The decoders and encoders of one resource class."""

from collections.abc import Callable
from typing import Any

import msgspec

from tidewheel.objects.codec import Json, decode, decode_with
from tidewheel.reconcilers.resources._decoding import loader, locate, located, wire_type
from tidewheel.reconcilers.resources._encoding import dumper, fields_dumper
from tidewheel.reconcilers.resources._errors import InvalidObject
from tidewheel.reconcilers.resources._metadata import Condition, Metadata
from tidewheel.reconcilers.resources._shapes import Model, Shape

NO_STATUS = msgspec.Raw(b"{}")


class _Conditions(msgspec.Struct, gc=False):
    conditions: tuple[Condition, ...] | None = None


_conditions = msgspec.json.Decoder(_Conditions)


class Codec:
    def __init__(self, kind: str, spec: Shape | None, status: Model | None) -> None:
        self._kind, self._spec, self._status = kind, spec, status
        fields = [
            ("metadata", Metadata, msgspec.field(default_factory=Metadata)),
            ("spec", wire_type(spec) if spec else Any, None),
            ("status", msgspec.Raw, NO_STATUS),
        ]
        self._envelope: msgspec.json.Decoder[Any] = msgspec.json.Decoder(msgspec.defstruct(kind, fields, gc=False))
        self._load_spec = loader(spec) if spec else _nothing
        self._empty_spec = msgspec.json.Decoder(wire_type(spec) if spec else Any)
        self.dump_spec = dumper(spec, nulls=True) if spec else _nothing
        self._status_decoder = msgspec.json.Decoder(wire_type(status) | None if status else Any)
        self._load_status = loader(status) if status else _nothing
        self.status_fields: Callable[[Any], Json] = fields_dumper(status) if status else lambda _: {}

    def read(self, raw: bytes) -> tuple[Metadata, Any, msgspec.Raw]:
        """The metadata, the spec, and the status still to be decoded."""
        try:
            found = decode_with(self._envelope, raw)
            spec = self._empty_spec.decode(b"{}") if found.spec is None else found.spec
            return found.metadata, self._load_spec(spec), found.status
        except Exception as error:  # The user's own checks may raise anything.
            raise self._explain(decode(raw), error) from error

    def read_status(self, raw: msgspec.Raw, metadata: Metadata) -> Any:
        if self._status is None:
            return None
        try:
            found = decode_with(self._status_decoder, bytes(raw))
            return self._load_status(self._status_decoder.decode(b"{}") if found is None else found)
        except Exception as error:
            stored, subject = decode(bytes(raw)) or {}, self.subject(metadata.namespace, metadata.name)
            required = [each.key for each in self._status.members if each.required]
            if required and isinstance(stored, dict) and not any(key in stored for key in required):
                raise LookupError(
                    f"{subject} has no status yet, and {self._status.cls.__name__} requires {', '.join(required)}. "
                    "Give those fields defaults, or catch LookupError."
                ) from None
            raise InvalidObject(subject, *locate(self._status, stored, "status", error)) from error

    def read_conditions(self, raw: msgspec.Raw, metadata: Metadata) -> tuple[Condition, ...]:
        try:
            return () if bytes(raw) == b"null" else decode_with(_conditions, bytes(raw)).conditions or ()
        except msgspec.ValidationError as error:
            raise InvalidObject(self.subject(metadata.namespace, metadata.name), *located("status", error)) from error

    def subject(self, namespace: object, name: object) -> str:
        return f"{self._kind} {namespace}/{name or ''}" if namespace else f"{self._kind} {name or ''}".rstrip()

    def _explain(self, body: Json, error: Exception) -> InvalidObject:
        metadata = body.get("metadata", {})
        names = metadata if isinstance(metadata, dict) else {}
        subject = self.subject(names.get("namespace"), names.get("name"))
        try:
            msgspec.convert(metadata, Metadata)
        except msgspec.ValidationError as failure:
            return InvalidObject(subject, *located("metadata", failure))
        if self._spec is None:
            return InvalidObject(subject, *located("", error))
        if isinstance(error, msgspec.ValidationError):
            error = ValueError(located("", error)[1])
        return InvalidObject(subject, *locate(self._spec, body.get("spec", {}), "spec", error))


def _nothing(_: Any) -> None:
    return None
