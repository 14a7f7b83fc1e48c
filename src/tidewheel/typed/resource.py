"""The base class of typed resources."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, get_args, get_origin

import msgspec

from tidewheel.objects.codec import Json, decode_json, encode_json, omit_none, plain_copy
from tidewheel.objects.patches import create_merge_patch
from tidewheel.objects.records import Record
from tidewheel.registry import current_registry
from tidewheel.typed.codec import NO_STATUS, Codec, Undeclared, read_conditions, subject_of
from tidewheel.typed.defaults import has_computed_defaults, with_varying_defaults
from tidewheel.typed.definition import Definition, plural_of, spec_shape, status_shape
from tidewheel.typed.errors import DefinitionError, InvalidObject
from tidewheel.typed.markers import (
    Column,
    Condition,
    Metadata,
    Rule,
    Scale,
    standard_status,
    user_status,
)
from tidewheel.typed.shapes import ABSENT, check_types
from tidewheel.typed.undeclared import Origins

SpecT = TypeVar("SpecT")
StatusT = TypeVar("StatusT")
_R = TypeVar("_R", bound="Resource[Any, Any]")


class Resource(Generic[SpecT, StatusT]):
    """The base class of typed resources. Subclass `Resource[Spec, Status]` to declare one version of a kind.

    Spec and status are dataclasses, msgspec Structs, Pydantic models or `None`. An instance is a private copy: changing
    it writes nothing. A type that a CRD cannot express raises `TidewheelError`. The class takes these keywords:

    - `group` and `version` are required. `kind`, `singular` and `plural` follow from the class's name.
    - `scope`, `short_names`, `categories`, `served` and `deprecated` are as in a CRD.
    - `columns`, `rules` and `scale` take `Column`, `Rule` and `Scale` values.
    - `storage` must be true on exactly one of several versions.
    - `external` says that the CRD is someone else's, so that none is generated.
    """

    _definition: ClassVar[Definition]
    _codec: ClassVar[Codec]
    _is_generated: ClassVar[bool] = False

    metadata: Metadata
    """The name, labels and the rest of the metadata."""
    spec: SpecT
    """The spec, with the defaults of its class."""
    _record: Record | None = None
    _stored_status: msgspec.Raw = NO_STATUS
    _status: StatusT = ABSENT
    _status_is_given = False
    _undeclared: Undeclared | None = None
    _status_origins: Origins | None = None

    def __init_subclass__(
        cls,
        *,
        group: str,
        version: str,
        kind: str | None = None,
        plural: str | None = None,
        singular: str | None = None,
        scope: Literal["Namespaced", "Cluster"] = "Namespaced",
        short_names: Sequence[str] = (),
        categories: Sequence[str] = (),
        columns: Sequence[Column] = (),
        rules: Sequence[Rule] = (),
        scale: Scale | None = None,
        storage: bool = False,
        served: bool = True,
        deprecated: bool | str = False,
        external: bool = False,
    ) -> None:
        super().__init_subclass__()
        if "_is_base" in vars(cls):
            return
        if scope not in ("Namespaced", "Cluster"):
            raise DefinitionError(f"The scope of {cls.__name__} must be 'Namespaced' or 'Cluster', not {scope!r}.")
        caller = sys._getframe(1)
        is_generated = cls._is_generated
        names = caller.f_globals if is_generated else {**caller.f_globals, **caller.f_locals}
        spec, status = _type_arguments(cls)
        kind = kind or cls.__name__
        cls._definition = Definition(
            cls=cls,
            group=group,
            version=version,
            kind=kind,
            plural=plural or plural_of(singular or kind.lower()),
            singular=singular or kind.lower(),
            namespaced=scope == "Namespaced",
            short_names=_as_tuple(short_names),
            categories=_as_tuple(categories),
            columns=tuple(columns),
            rules=tuple(rules),
            scale=scale,
            storage=storage,
            served=served,
            deprecated=deprecated,
            external=external or is_generated,
            generated=is_generated,
            spec=None if is_generated else spec_shape(cls.__name__, spec, names),
            status=None if is_generated else status_shape(cls.__name__, status, names),
        )
        cls._prepare((spec, status), names)

    def __init__(
        self,
        name: str,
        spec: SpecT,
        *,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        status: StatusT | None = None,
    ) -> None:
        definition_of(type(self))
        self.metadata = Metadata(
            name=name, namespace=namespace, labels=dict(labels or {}), annotations=dict(annotations or {})
        )
        self.spec = spec
        if status is not None:
            self.status = status

    @property
    def status(self) -> StatusT:
        """The stored status, or else the type's defaults. Raises LookupError if there are neither.

        It is decoded on first use, so a reconciler that does not read a status of an older form can replace it.
        """
        if self._status is ABSENT:
            self._status = self._read_status()
        return self._status

    @status.setter
    def status(self, status: StatusT) -> None:
        self._status, self._status_is_given = status, True

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """The stored conditions. Raises `InvalidObject` if they are malformed."""
        return read_conditions(self._definition.kind, self._stored_status, self.metadata)

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        """Decode a dict. Raises `InvalidObject` if it does not fit, or says that it is of another kind or version."""
        definition = definition_of(cls)
        made = cls.__new__(cls)
        for key, own in (("apiVersion", definition.api_version), ("kind", definition.kind)):
            if body.get(key, own) != own:
                metadata = body.get("metadata") or {}
                subject = subject_of(definition.kind, metadata.get("namespace"), metadata.get("name"))
                raise InvalidObject(subject, key, f"Expected {own}, got {body[key]}")
        made._read(encode_json(body))
        return made

    def to_body(self) -> Json:
        """Return the object as JSON, with any fields that it was read with and that its class does not declare.

        It has a status only if one was stored or given.
        """
        body, definition, name = declared_body(self), self._definition, type(self).__name__
        if self._undeclared is not None:
            if definition.spec is not None and (origins := self._undeclared.spec) is not None:
                body["spec"] = origins.with_undeclared(definition.spec, self.spec, body["spec"], "spec", name)
            body = plain_copy(body | self._undeclared.fields)
        if self._status_origins is not None and definition.status is not None:
            merged = self._status_origins.with_undeclared(
                definition.status, self._status, user_status(body), "status", name
            )
            body["status"] = plain_copy(merged)
        return body

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Resource) or type(other) is not type(self):
            return NotImplemented
        return declared_body(self) == declared_body(other)

    def __repr__(self) -> str:
        # A spec may hold what should reach no log.
        return f"<{self._subject()}>"

    @classmethod
    def _status_type(cls) -> type[StatusT]:
        found: type[StatusT] = _type_arguments(cls)[1]
        return found

    def _subject(self) -> str:
        return subject_of(self._definition.kind, self.metadata.namespace, self.metadata.name)

    # `GeneratedResource` overrides the rest, since its fields are converted in another way.

    @classmethod
    def _prepare(cls, types: tuple[Any, ...], names: Mapping[str, Any]) -> None:
        definition = cls._definition
        cls._codec = Codec(definition.kind, definition.spec, definition.status)
        current_registry().declarations.append(definition)

    def _read(self, raw: bytes) -> None:
        self.metadata, self.spec, self._stored_status, self._undeclared = self._codec.read(raw)

    def _read_status(self) -> Any:
        status, self._status_origins = self._codec.read_status(self._stored_status, self.metadata)
        return status

    def _declared_body(self) -> Json:
        definition, metadata = self._definition, plain_copy(self.metadata)
        body: Json = {"apiVersion": definition.api_version, "kind": definition.kind, "metadata": metadata}
        if definition.spec is not None:
            try:
                body["spec"] = self._codec.dump_spec(self.spec)
            except (AttributeError, TypeError):
                check_types(definition.spec, self.spec, f"{type(self).__name__}.spec")
                raise
        status = decode_json(bytes(self._stored_status)) or {}
        was_read = definition.status is not None and self._status is not ABSENT and user_status({"status": status})
        if self._status_is_given or was_read:
            status = omit_none(self._status_fields(self._status)) | standard_status(status)
        return body | {"status": status} if status else body

    @classmethod
    def _status_fields(cls, status: StatusT) -> Json:
        shape = cls._definition.status
        if not (isinstance(status, shape.cls) if shape else status is None):
            expected = shape.cls.__name__ if shape else "None"
            raise TypeError(f"The status of {cls.__name__} must be {expected}, not {type(status).__name__}.")
        try:
            return cls._codec.status_fields(status)
        except (AttributeError, TypeError):
            check_types(shape, status, f"{cls.__name__}.status")
            raise


def definition_of(cls: type[Resource[Any, Any]]) -> Definition:
    """Return what the class declared. Raises `TypeError` if it is no resource class."""
    try:
        return cls._definition
    except AttributeError:
        raise TypeError(f"Expected a subclass of Resource, with a group and a version, not {cls!r}.") from None


def declared_body(instance: Resource[Any, Any]) -> Json:
    """Return what `to_body` does, but a decoded spec or status has only the fields that its class declares."""
    return instance._declared_body()


def unstored_defaults(instance: Resource[Any, Any]) -> Json:
    """Return the merge patch that stores the defaults which the object got when read, and might not get again."""
    definition, record = instance._definition, instance._record
    if record is None or definition.external or definition.spec is None or not has_computed_defaults(definition.spec):
        return {}
    stored = record.body().get("spec") or {}
    wanted = with_varying_defaults(definition.spec, stored, instance._codec.dump_spec(instance.spec))
    return create_merge_patch({"spec": stored}, {"spec": wanted})


def from_record(cls: type[_R], record: Record) -> _R:
    """Decode a record. Raises `InvalidObject` for the metadata or the spec. For the status, reading it does."""
    made = cls.__new__(cls)
    made._read(record.raw)
    made._record = record
    return made


def record_of(instance: Resource[Any, Any]) -> Record | None:
    """Return the record that the object was decoded from, if any."""
    return instance._record


def status_fields(cls: type[Resource[Any, Any]], status: object) -> Json:
    """Return the top-level JSON keys that writing the status changes, with None for one to remove and none below."""
    return cls._status_fields(status)


def _type_arguments(cls: type) -> tuple[Any, ...]:
    for each in cls.__mro__:
        for base in vars(each).get("__orig_bases__", ()):
            if isinstance(origin := get_origin(base), type) and issubclass(origin, Resource):
                return get_args(base)
    raise DefinitionError(f"{cls.__name__} must name the types of its spec and status: Resource[Spec, Status].")


def _as_tuple(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
