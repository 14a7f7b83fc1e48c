"""What a user says about a field or a kind, beyond its types."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Rule:
    """A CEL expression that the API server checks on each write. It names fields as the wire does."""

    rule: str
    message: str | None = None
    _: KW_ONLY
    message_expression: str | None = None
    field_path: str | None = None


# Compared by identity, since `Annotated` hashes its arguments and `rules` may be a list.
@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Field:
    """Goes in `Annotated`. The API server enforces these limits; constructing a value in Python does not."""

    name: str | None = None
    """The key on the wire, in place of the attribute's name in camelCase."""
    description: str | None = None
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None
    multiple_of: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    """These two count a string's characters, a list's items or a map's keys."""
    pattern: str | None = None
    format: str | None = None
    rules: Sequence[Rule] = ()
    keys: Sequence[str] = ()
    """For a list of objects: the wire names of the fields that identify an item, so that applies merge by item."""


@dataclass(frozen=True, slots=True)
class Column:
    """A column of `kubectl get`. `path` is a JSONPath on the wire, and `type` follows from it if it is a plain one."""

    name: str
    path: str
    _: KW_ONLY
    type: Literal["string", "integer", "number", "boolean", "date"] | None = None
    description: str | None = None
    wide: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Scale:
    """Where `kubectl scale` and autoscalers find the wanted count, the present count and the pods' selector."""

    spec: str = ".spec.replicas"
    status: str = ".status.replicas"
    selector: str | None = None
