"""The markers by which a user says more about a field or a kind, and the parts that every resource has.

`analysis.py` turns a `Field` into schema keywords.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Literal

import msgspec

from tidewheel.objects.codec import Json


@dataclass(frozen=True, slots=True)
class Rule:
    """A CEL expression that the API server checks on each write. It goes in `Annotated`, or in a class's `rules=`.

    It names fields as JSON does. When it fails, the writer sees `message` or the result of the CEL
    `message_expression`, about the field at `field_path`.
    """

    rule: str
    message: str | None = None
    _: KW_ONLY
    message_expression: str | None = None
    field_path: str | None = None


# Compared by identity, since `Annotated` hashes its arguments and `rules` may be a list.
@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Field:
    """Limits and options for one field, as in `Annotated[int, Field(ge=1)]`. The API server enforces them, not Python.

    - `name` is the key in JSON, in place of the attribute's name in camelCase. `description` goes into the CRD.
    - `ge`, `gt`, `le`, `lt` and `multiple_of` limit a number.
    - `min_length` and `max_length` count a string's characters, a list's items or a map's keys.
    - `pattern` is a regular expression in Go's syntax, `format` an OpenAPI format, and `rules` are CEL rules.
    - `keys` are the JSON names of the fields that identify a list's items, so that applies merge by item.
    """

    name: str | None = None
    description: str | None = None
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None
    multiple_of: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    pattern: str | None = None
    format: str | None = None
    rules: Sequence[Rule] = ()
    keys: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Column:
    """A column of `kubectl get`, for a class's `columns=`.

    `path` is a JSONPath such as `.spec.hostName`, and `type` follows from it if it is a plain one. A `wide` column
    shows only with `-o wide`.
    """

    name: str
    path: str
    _: KW_ONLY
    type: Literal["string", "integer", "number", "boolean", "date"] | None = None
    description: str | None = None
    wide: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Scale:
    """The scale subresource, for a class's `scale=`, which `kubectl scale` and autoscalers use.

    `spec`, `status` and `selector` are the paths of the wanted count, the present count and the pods' selector.
    """

    spec: str = ".spec.replicas"
    status: str = ".status.replicas"
    selector: str | None = None


STANDARD_STATUS_KEYS = ("conditions", "observedGeneration")
"""The keys of every status that belong to Tidewheel."""


class OwnerReference(msgspec.Struct, rename="camel", frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """An entry of `metadata.owner_references`, with the fields of Kubernetes' `OwnerReference`."""

    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class Metadata(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True, gc=False):
    """The `metadata` of a typed object, with the usual fields of Kubernetes' `ObjectMeta`.

    What the server assigns is empty, zero or None in an object that it has not stored.
    """

    name: str = ""
    generate_name: str = ""
    namespace: str | None = None
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[OwnerReference] = []
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Condition(msgspec.Struct, rename="camel", frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """An entry of `status.conditions`, with the fields of Kubernetes' `Condition`."""

    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    observed_generation: int | None = None


def user_status(body: Json) -> Json:
    """Return the object's status without the keys that belong to Tidewheel."""
    return {key: value for key, value in (body.get("status") or {}).items() if key not in STANDARD_STATUS_KEYS}


def standard_status(status: Json) -> Json:
    """Return the keys of the status that belong to Tidewheel."""
    return {key: status[key] for key in STANDARD_STATUS_KEYS if key in status}
