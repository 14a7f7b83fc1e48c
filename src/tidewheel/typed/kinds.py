"""The two ways to name a kind: by a class, whose objects are its instances, or by a string, which gives dicts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from tidewheel.objects.codec import Json
from tidewheel.objects.records import Record
from tidewheel.typed.resource import Resource, definition_of, from_record

KindRef: TypeAlias = str | type[Resource[Any, Any]]
Object: TypeAlias = Mapping[str, Any] | Resource[Any, Any]
R = TypeVar("R", bound=Resource[Any, Any])

_NAME = re.compile(r"([a-z0-9.-]+/)?v[a-z0-9]+/[A-Z][A-Za-z0-9]*")


@dataclass(frozen=True, slots=True)
class Kind:
    """A parsed kind. `typed` is its class, if it was named by one."""

    api_version: str
    kind: str
    typed: type[Resource[Any, Any]] | None = None

    @property
    def group(self) -> str:
        """The API group, which is empty for the core kinds."""
        return self.api_version.rpartition("/")[0]

    @property
    def is_declared(self) -> bool:
        """Whether it was named by a class of the user's own. A generated class is treated as a string is."""
        return self.typed is not None and not definition_of(self.typed).generated

    def __str__(self) -> str:
        return f"{self.api_version}/{self.kind}"


def parse_kind(ref: KindRef) -> Kind:
    """Parse a class or a string such as `apps/v1/Deployment`. Raises `TypeError` for anything else."""
    if isinstance(ref, str) and _NAME.fullmatch(ref):
        api_version, _, kind = ref.rpartition("/")
        return Kind(api_version, kind)
    if isinstance(ref, type) and issubclass(ref, Resource):
        definition = definition_of(ref)
        return Kind(definition.api_version, definition.kind, ref)
    raise TypeError(
        f"A kind is a Resource class, or a string such as 'v1/Secret' or 'apps/v1/Deployment', not {ref!r}."
    )


def kind_name(ref: KindRef) -> str:
    """Return the kind as a string such as `apps/v1/Deployment`."""
    if isinstance(ref, str):
        return ref
    return definition_of(ref).kind_name if isinstance(ref, type) else str(parse_kind(ref))


def kind_of(obj: Object) -> KindRef:
    """Return the class of a typed object, or the kind of a dict as a string."""
    if isinstance(obj, Resource):
        return type(obj)
    try:
        return f"{obj['apiVersion']}/{obj['kind']}"
    except (KeyError, TypeError):
        raise TypeError("An object is a Resource, or a dict with an apiVersion and a kind.") from None


def body_of(obj: Object) -> Json:
    """Return the object as JSON."""
    return obj.to_body() if isinstance(obj, Resource) else dict(obj)


def decode_as(ref: KindRef, record: Record) -> Any:
    """Decode a record to a dict or an instance, as the kind was named."""
    return record.body() if isinstance(ref, str) else from_record(ref, record)
