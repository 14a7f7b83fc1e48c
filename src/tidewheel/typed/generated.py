"""The base classes of `tidewheel.k8s` and of what `tidewheel models` prints.

An instance's `__dict__` has only the fields that were set or read, and those are all that it writes. Defining a class
does next to nothing, since a module has hundreds of them and a program uses few.
"""

import difflib
import sys
from collections.abc import Mapping
from datetime import datetime
from types import NoneType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, dataclass_transform, get_args

import msgspec

from tidewheel.objects.codec import Json, JsonValue, copy_without_nulls, decode_json, decode_with, plain_copy
from tidewheel.objects.redaction import MASK
from tidewheel.typed.analysis import json_key
from tidewheel.typed.codec import NO_STATUS, split_error_path
from tidewheel.typed.converters import Converter, Mismatch, converter_of, expected, explained, masked
from tidewheel.typed.errors import InvalidObject
from tidewheel.typed.markers import Metadata
from tidewheel.typed.models import generated_fields
from tidewheel.typed.resource import Resource, SpecT, StatusT, definition_of
from tidewheel.typed.shapes import ABSENT

_sections = msgspec.json.Decoder(dict[str, msgspec.Raw])
_metadata = msgspec.json.Decoder(Metadata)


class _Member(NamedTuple):
    name: str
    key: str
    converter: Converter
    is_required: bool


class _Members:
    """The fields of one class, by their attributes' names and by their keys in JSON."""

    def __init__(self, members: list[_Member]) -> None:
        self.by_name = {each.name: each for each in members}
        self.by_key = {each.key: each for each in members}
        self.required = {each.name for each in members if each.is_required and each.name != "spec"}


class _Fields(JsonValue):
    """Holds the fields that a generated class declares, and the JSON that it has no field for.

    Beside the fields, `__dict__` may have `_kept`, with the unknown keys, the nulls and the times that Python would
    spell differently, and `_implied`, with the names of the absent fields that became empty values on being read.
    """

    _scope: ClassVar[Mapping[str, Any]]
    _analysed: ClassVar[_Members | None] = None

    @classmethod
    def _members(cls) -> _Members:
        if (members := cls.__dict__.get("_analysed")) is None:
            members = cls._analysed = _Members(cls._analyse())
        return members

    @classmethod
    def _analyse(cls) -> list[_Member]:
        fields = generated_fields(cls, cls._scope)
        return [_Member(f.name, json_key(f), converter_of(f.annotation), f.default is ABSENT) for f in fields]

    @classmethod
    def _member(cls, name: str, error: type[Exception]) -> _Member:
        members = cls._members()
        if name in members.by_name:
            return members.by_name[name]
        near = (
            [members.by_key[name].name] if name in members.by_key else difflib.get_close_matches(name, members.by_name)
        )
        raise error(f"{cls.__name__} has no field {name!r}." + (f" Did you mean {near[0]!r}?" if near else ""))

    def _set_all(self, fields: Mapping[str, Any]) -> None:
        for name, value in fields.items():
            self._set(self._member(name, TypeError), value)
        if missing := self._members().required - fields.keys():
            raise TypeError(f"{type(self).__name__} needs {', '.join(sorted(missing))}.")

    def _set(self, member: _Member, value: Any) -> None:
        if value is not None and member.converter.coerce:
            with explained(lambda: type(self).__name__, member.key):
                value = member.converter.coerce(value)
        own = self.__dict__
        own[member.name] = value
        if member.name in own.get("_implied", ()):
            own["_implied"] -= {member.name}

    def _absent(self, name: str) -> Any:
        """Return the zero value of a required field that the server left out. What is added to it is written."""
        value = self._member(name, AttributeError).converter.zero()
        if isinstance(value, list | dict | _Fields):
            self.__dict__.update({name: value, "_implied": self.__dict__.get("_implied", frozenset()) | {name}})
        return value

    def _load_fields(self, body: Json) -> None:
        by_key, own, kept = self._members().by_key, self.__dict__, {}
        for key, value in body.items():
            if value is None or (member := by_key.get(key)) is None:
                kept[key] = value
                continue
            try:
                own[member.name] = loaded = member.converter.load(value)
            except Mismatch as error:
                raise error.within(f".{key}") from None
            if type(loaded) is datetime and member.converter.dump(loaded) != value:
                kept[key] = value
        if kept:
            own["_kept"] = kept

    def _dump(self) -> Json:
        by_name, own = self._members().by_name, self.__dict__
        body: Json = plain_copy(own["_kept"]) if "_kept" in own else {}
        for name, value in own.items():
            if (member := by_name.get(name)) is None:
                continue
            if value is None:
                body.pop(member.key, None)
            elif body.get(member.key) is None or member.converter.load(body[member.key]) != value:
                try:
                    dumped = member.converter.dump(value)
                except Mismatch as error:
                    raise error.within(f".{member.key}") from None
                if dumped or name not in own.get("_implied", ()):
                    body[member.key] = dumped
        return body

    def _to_json(self) -> Json:
        with explained(self._subject):
            return self._dump()

    def _subject(self) -> str:
        return type(self).__name__

    if not TYPE_CHECKING:  # Type checkers would take any misspelt name for one that these supply.

        def __getattr__(self, name):
            return object.__getattribute__(self, name) if name.startswith("_") else self._absent(name)

        def __setattr__(self, name, value):
            if name.startswith("_") or (name in ("metadata", "status") and isinstance(self, Resource)):
                object.__setattr__(self, name, value)
            else:
                self._set(self._member(name, AttributeError), value)


@dataclass_transform(kw_only_default=True)
class GeneratedModel(_Fields):
    """The base class of the parts of a generated kind, such as `DeploymentSpec` and `Container`.

    Fields are given by keyword. One that is not set is None, and is not written. An instance that was read keeps the
    fields that its class lacks, wherever it is moved. Such a class can be the type of a field in a class of your own.
    """

    __generated_model__: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        cls._scope = sys._getframe(1).f_globals

    def __init__(self, /, **fields: Any) -> None:
        self._set_all(fields)

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        """Decode a dict, which need not have the required fields. Raises `InvalidObject` if it does not fit."""
        with explained(lambda: cls.__name__):
            return cls._load(plain_copy(body))

    def to_body(self) -> Json:
        """Return the fields that were set or read, as JSON. Raises `InvalidObject` for one of the wrong type."""
        return self._to_json()

    @classmethod
    def _load(cls, body: object) -> Self:
        if not isinstance(body, dict):
            raise expected("dict", body)
        made = cls.__new__(cls)
        made._load_fields(body)
        return made

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GeneratedModel) or type(other) is not type(self):
            return NotImplemented
        names = self._members().by_name
        unknown = [{k: v for k, v in each._unknown().items() if v is not None} for each in (self, other)]
        return all(getattr(self, name) == getattr(other, name) for name in names) and unknown[0] == unknown[1]

    def __repr__(self) -> str:
        given = ((name, self.__dict__.get(name)) for name in self._members().by_name)
        shown = (
            f"{name}={MASK if _is_secret(name, value) else repr(value)}" for name, value in given if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def __replace__(self, /, **changes: Any) -> Self:
        made = type(self).__new__(type(self))
        made.__dict__.update(self.__dict__)
        for name, value in changes.items():
            made._set(self._member(name, TypeError), value)
        return made

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Json:
        return {"type": "is-instance", "cls": cls}

    def _unknown(self) -> Json:
        by_key = self._members().by_key
        return {key: value for key, value in self.__dict__.get("_kept", {}).items() if key not in by_key}


def _is_secret(name: str, value: object) -> bool:
    return isinstance(value, str | bytes) and name.endswith(("token", "password"))


class GeneratedResource(_Fields, Resource[SpecT, StatusT], group="", version=""):
    """The base class of generated kinds, such as `Deployment`. It is a `Resource` that somebody else defines.

    A kind that has fields beside its spec, as a Secret has, takes them as keywords. The class declares no CRD, and the
    status is the kind's own: a reconciler keeps no conditions in it unless it has `conditions=True`.
    """

    _types: ClassVar[tuple[Any, ...]]
    _status_converter: ClassVar[Converter | None]
    _is_generated: ClassVar[bool] = True
    _is_base: ClassVar[bool] = True

    if not TYPE_CHECKING:  # Each class declares its own keywords to type checkers.

        def __init__(
            self, name=ABSENT, spec=None, *, namespace=None, labels=None, annotations=None, status=None, **fields
        ):
            definition_of(type(self))
            if name is ABSENT or "metadata" in fields:
                raise TypeError(
                    f"{type(self).__name__} takes its name first, and namespace=, labels= and annotations= in place of "
                    "metadata=."
                )
            self.metadata = Metadata(
                name=name, namespace=namespace, labels=dict(labels or {}), annotations=dict(annotations or {})
            )
            self._set_all(fields if spec is None else {"spec": spec, **fields})
            if status is not None:
                self.status = status

    def to_body(self) -> Json:
        """Return what was set or read, as JSON. Raises `InvalidObject` for a field of the wrong type."""
        return self._to_json()

    @classmethod
    def _prepare(cls, types: tuple[Any, ...], names: Mapping[str, Any]) -> None:
        cls._types, cls._scope = types, names
        if types[0] is NoneType:
            type.__setattr__(cls, "spec", None)

    @classmethod
    def _analyse(cls) -> list[_Member]:
        spec, status = cls._types
        cls._status_converter = None if status is NoneType else converter_of(status)
        members = super()._analyse()
        if (cls._definition.api_version, cls._definition.kind) == ("v1", "Secret"):
            secret = ("data", "stringData")
            members = [m._replace(converter=masked(m.converter)) if m.key in secret else m for m in members]
        return members if spec is NoneType else [_Member("spec", "spec", converter_of(spec), True), *members]

    @classmethod
    def _load(cls, body: object) -> Self:
        """Decode an object that lies inside another, as a StatefulSet's volume claims do."""
        if not isinstance(body, dict):
            raise expected("dict", body)
        try:
            return cls.from_body(body)
        except InvalidObject as error:
            raise Mismatch(error.cause).within(f".{error.path}") from None

    def _read(self, raw: bytes) -> None:
        sections = decode_with(_sections, raw)
        try:
            self.metadata = decode_with(_metadata, bytes(sections.pop("metadata", b"{}")))
        except msgspec.ValidationError as error:
            raise InvalidObject(self._definition.kind, *split_error_path("metadata", error)) from None
        self._stored_status = sections.pop("status", NO_STATUS).copy()
        with explained(self._subject):
            own = ("apiVersion", "kind")
            self._load_fields({key: decode_json(bytes(part)) for key, part in sections.items() if key not in own})

    def _read_status(self) -> Any:
        self._members()
        if (converter := self._status_converter) is None:
            return None
        stored = None if self._stored_status == NO_STATUS else decode_json(bytes(self._stored_status))
        with explained(self._subject, "status"):
            return converter.zero() if stored is None else converter.load(stored)

    def _dump(self) -> Json:
        definition = self._definition
        head = {"apiVersion": definition.api_version, "kind": definition.kind, "metadata": plain_copy(self.metadata)}
        body = head | super()._dump()
        if self._status_is_given or (self._status is not ABSENT and self._status_converter):
            status = self._dump_status(self._status)
        else:
            status = decode_json(bytes(self._stored_status))
        return body | {"status": status} if status else body

    def _declared_body(self) -> Json:
        return self._to_json()

    @classmethod
    def _dump_status(cls, status: object) -> Any:
        cls._members()
        if status is None:
            return None
        wanted: Any = cls._types[1]
        if cls._status_converter is None or (not get_args(wanted) and wanted is not Any and type(status) is not wanted):
            name = "None" if wanted is NoneType else wanted.__name__
            raise TypeError(f"The status of {cls.__name__} must be {name}, not {type(status).__name__}.")
        try:
            return cls._status_converter.dump(status)
        except Mismatch as error:
            raise error.within(".status") from None

    @classmethod
    def _status_fields(cls, status: object) -> Json:
        """Return the fields that were set, and None for those that were set to it. The rest may be somebody else's."""
        with explained(lambda: cls.__name__):
            dumped = cls._dump_status(status)
            if not isinstance(dumped, dict):
                raise expected("an object", status).within(".status")
        fields: Json = {key: copy_without_nulls(value) for key, value in dumped.items()}
        if isinstance(status, GeneratedModel):
            members = status._members().by_name
            fields |= {members[name].key: None for name, value in vars(status).items() if value is None}
        return fields

    def _subject(self) -> str:
        return Resource._subject(self)
