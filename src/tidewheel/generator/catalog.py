"""Collects kinds and their schemas from CRDs and from OpenAPI documents, of version 2 or 3."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec

from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import CRDS
from tidewheel.typed.definition import LABEL, plural_of

_T = TypeVar("_T")
_GVK = "x-kubernetes-group-version-kind"
_COLLECTION = re.compile(r"/(?:api|apis/[^/]+)/[^/]+/(namespaces/\{namespace\}/)?([^/{]+)")
_VERSION = re.compile(r"v([0-9]+)(?:(beta|alpha)([0-9]+))?")


class SchemaError(TidewheelError):
    """No classes can be made of a CRD or an OpenAPI document."""


class _KindName(msgspec.Struct, frozen=True):
    version: str
    kind: str
    group: str = ""


class Schema(msgspec.Struct, rename="camel"):
    """The keywords of a schema that decide a Python type. Limits and rules are left to the API server."""

    type: str | list[str] | None = None
    format: str | None = None
    description: str | None = None
    properties: "dict[str, Schema | None] | None" = None
    required: list[str] | None = None
    additional_properties: "Schema | bool | None" = None
    items: "Schema | list[Any] | None" = None
    all_of: "list[Schema] | None" = None
    any_of: "list[Schema] | None" = None
    one_of: "list[Schema] | None" = None
    enum: list[Any] | None = None
    pattern: str | None = None
    default: Any = None
    nullable: bool | None = None
    ref: str | None = msgspec.field(name="$ref", default=None)
    is_int_or_string: bool | None = msgspec.field(name="x-kubernetes-int-or-string", default=None)
    is_embedded: bool | None = msgspec.field(name="x-kubernetes-embedded-resource", default=None)
    kinds: list[_KindName] | None = msgspec.field(name=_GVK, default=None)


class _Names(msgspec.Struct):
    kind: str
    plural: str


class _Validation(msgspec.Struct):
    schema: Schema | None = msgspec.field(name="openAPIV3Schema", default=None)


class _Version(msgspec.Struct):
    name: str
    served: bool = True
    schema: _Validation | None = None


class _CrdSpec(msgspec.Struct):
    group: str
    names: _Names
    scope: Literal["Namespaced", "Cluster"]
    versions: list[_Version]


class _Crd(msgspec.Struct):
    spec: _CrdSpec


class _Operation(msgspec.Struct):
    kind: _KindName | None = msgspec.field(name=_GVK, default=None)


class _Path(msgspec.Struct):
    get: _Operation | None = None
    post: _Operation | None = None


class _Components(msgspec.Struct):
    schemas: dict[str, Schema] = {}


class _OpenApi(msgspec.Struct):
    paths: dict[str, _Path] | None = None
    components: _Components | None = None
    definitions: dict[str, Schema] | None = None


@dataclass(frozen=True)
class KindSchema:
    """One version of one kind."""

    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool
    schema: Schema
    ref: str = ""
    """The schema's name in an OpenAPI document."""

    @property
    def order(self) -> tuple[Any, ...]:
        """Sorts stable versions before beta and alpha ones, and then later ones first, as Kubernetes does."""
        found = _VERSION.fullmatch(self.version)
        rank = ((None, "beta", "alpha").index(found[2]), -int(found[1]), -int(found[3] or 0)) if found else (3, 0, 0)
        return rank, self.group, self.version, self.kind


class Catalog:
    """What the classes are made from. The result does not depend on the order in which documents are added."""

    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}
        """The schemas that a `$ref` can name."""
        self.models: set[str] = set()
        """Those of them that get a class although no kind needs it."""
        self.notes: list[str] = []
        """What had to be guessed."""
        self._kinds: dict[tuple[str, str, str], KindSchema] = {}

    @property
    def kinds(self) -> list[KindSchema]:
        """The kinds, with those of the preferred versions first."""
        return sorted(self._kinds.values(), key=lambda each: each.order)

    def add(self, location: str, document: Any) -> None:
        """Add a CRD or an OpenAPI document. Anything else is passed over, since CRDs often come in a bundle."""
        if not isinstance(document, dict):
            return
        if document.get("kind") == CRDS.kind:
            kinds = _kinds_of_crd(location, document)
        elif document.keys() & {"openapi", "swagger", "definitions", "components"} and "kind" not in document:
            kinds = self._kinds_of_openapi(location, document)
        else:
            return
        for each in kinds:
            for what, name in (("kind", each.kind.lower()), ("version", each.version), ("plural", each.plural)):
                if not re.fullmatch(LABEL, name):
                    raise SchemaError(f"Cannot use {location}. Kubernetes allows no {what} such as {name[:80]!r}.")
            if self._kinds.setdefault((each.group, each.version, each.kind), each) != each:
                raise SchemaError(
                    f"Cannot use {location}. It describes {each.kind} of {each.version} in another way than an "
                    "earlier document does. Leave one of them out."
                )

    def _kinds_of_openapi(self, location: str, document: Json) -> Iterator[KindSchema]:
        parsed = _parse(location, document, _OpenApi)
        schemas = (parsed.components.schemas if parsed.components else parsed.definitions) or {}
        self.named |= schemas
        served: dict[_KindName, tuple[str, bool]] = {}
        for path, operations in (parsed.paths or {}).items():
            operation, found = operations.get or operations.post, _COLLECTION.fullmatch(path)
            # A namespaced kind can also be listed in all namespaces.
            if found and operation and operation.kind and (found[1] or operation.kind not in served):
                served[operation.kind] = found[2], bool(found[1])
        if not any(each.kinds for each in schemas.values()):
            self.models |= schemas.keys()
        for ref, schema in schemas.items():
            properties = schema.properties or {}
            for name in schema.kinds or ():
                if name in served:
                    yield KindSchema(name.group, name.version, name.kind, *served[name], schema, ref)
                elif "metadata" not in properties or (name.kind.endswith("List") and "items" in properties):
                    continue
                elif parsed.paths:
                    self.models.add(ref)  # It is the body of a subresource, as a Scale is.
                else:
                    plural = plural_of(name.kind.lower())
                    self.notes.append(f"With no paths to say so, {name.kind} is taken to be namespaced, as {plural}.")
                    yield KindSchema(name.group, name.version, name.kind, plural, True, schema, ref)


def _kinds_of_crd(location: str, document: Json) -> Iterator[KindSchema]:
    if document.get("apiVersion") != CRDS.api_version:
        raise SchemaError(f"Cannot use {location}. Only CRDs of {CRDS.api_version} are read.")
    spec = _parse(location, document, _Crd).spec
    for version in spec.versions:
        if version.schema is None or (schema := version.schema.schema) is None:
            raise SchemaError(f"Cannot use {location}. Its version {version.name!r} has no schema.openAPIV3Schema.")
        if version.served:
            namespaced = spec.scope == "Namespaced"
            yield KindSchema(spec.group, version.name, spec.names.kind, spec.names.plural, namespaced, schema)


def _parse(location: str, document: Json, form: type[_T]) -> _T:
    try:
        return msgspec.convert(document, form)
    except msgspec.ValidationError as error:
        raise SchemaError(f"Cannot use {location}. {error}.") from None
