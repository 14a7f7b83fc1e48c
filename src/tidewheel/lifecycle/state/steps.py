"""The steps that a rule can ask for, and functions that build them. A write succeeds only on the version it read."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from tidewheel.helpers import ConditionValue, Json, escape_pointer, json_equal, omit_none, with_conditions
from tidewheel.lifecycle.resources import INTERNAL, AnarchyObject, mapping

Phase = Literal["ready", "working", "stalled"]

_FAILURES = ("failed", "failure", "error")


class Read(enum.IntEnum):
    """How much of a subject's `Snapshot` was read from the API server and not the cache, or must be before a write."""

    CACHE = 0
    SUBJECT = 1
    """The subject and its governor."""
    ALL = 2
    """Those, and its actions and runs, all as they were at one moment."""


@dataclass(frozen=True, slots=True)
class Edit:
    """A change to one object."""

    target: AnarchyObject
    changes: Mapping[str, Json]
    """For `metadata` and `spec`, or for `status`: fields to replace whole. None removes one."""
    read: Read = Read.CACHE
    warning: tuple[str, str] | None = None
    """The reason and message of an Event to post once it is done."""

    def operations(self) -> list[Json]:
        """The edit as a JSON Patch, since a merge patch cannot store a null among the variables."""
        operations: list[Json] = []
        for section, fields in self.changes.items():
            if not isinstance(self.target.body.get(section), dict):
                operations.append({"op": "add", "path": f"/{section}", "value": {}})
            for key, value in fields.items():
                change = {"op": "remove"} if value is None else {"op": "add", "value": value}
                operations.append({**change, "path": f"/{section}/{escape_pointer(key)}"})
        return operations

    @property
    def completes_deletion(self) -> bool:
        """Whether it removes the last finalizer of an object that is being deleted."""
        return self.target.deleting and self.changes.get("metadata", {}).get("finalizers", True) is None


@dataclass(frozen=True, slots=True)
class Create:
    """The creation of a run or an action."""

    body: Json
    names: tuple[str, ...]
    """The names to try. The object gets the first that is free, or that an earlier try for its origin has taken."""
    read: Read = Read.CACHE
    recurring: AnarchyObject | None = None
    """The recurring action, if this creates one of its occurrences."""


@dataclass(frozen=True, slots=True)
class Delete:
    """The deletion of an object."""

    target: AnarchyObject
    read: Read = Read.CACHE


@dataclass(frozen=True, slots=True)
class Wait:
    """A request to reconcile again after this long."""

    seconds: float


@dataclass(frozen=True, slots=True)
class WarningEvent:
    """A warning Event to post once nothing is left to write."""

    about: AnarchyObject
    reason: str
    message: str


Write: TypeAlias = Edit | Create | Delete
Steps: TypeAlias = Iterator[Write | Wait | WarningEvent]


def edit(
    target: AnarchyObject, *, read: Read = Read.CACHE, warning: tuple[str, str] | None = None, **sections: Json
) -> Edit:
    """An edit of only those fields that differ. With none, it is empty and is not sent."""
    changes = {}
    for section, fields in sections.items():
        stored = mapping(target.body.get(section))
        if differing := {key: value for key, value in fields.items() if _differs(stored, key, value)}:
            changes[section] = differing
    return Edit(target, changes, read, warning)


def relabel(target: AnarchyObject, labels: Mapping[str, str], read: Read = Read.CACHE) -> Edit:
    """An edit that sets these labels."""
    return edit(target, metadata={"labels": {**target.labels, **labels}}, read=read)


def add_finalizer(target: AnarchyObject, finalizer: str) -> Edit:
    """An edit that adds a finalizer. It is empty for an object that is being deleted, which can get none."""
    added = [] if target.deleting or finalizer in target.finalizers else [finalizer]
    return edit(target, metadata={"finalizers": [*target.finalizers, *added]} if added else {})


def remove_finalizers(target: AnarchyObject, *finalizers: str, read: Read = Read.CACHE) -> Edit:
    """An edit that removes these finalizers."""
    left = [each for each in target.finalizers if each not in finalizers]
    return edit(target, metadata={"finalizers": left or None}, read=read)


def with_internal(target: AnarchyObject, **entries: Any) -> Json:
    """The target's `status.tidewheel` with these entries. The keywords are stored keys, and None removes one."""
    return {INTERNAL: omit_none({**target.internal, **entries}) or None}


def _differs(stored: Json, key: str, value: Any) -> bool:
    return key in stored if value is None else not json_equal(stored.get(key), value)


def is_failure(state: str) -> bool:
    """Whether an action's final state means failure. A handler may finish an action with any text."""
    return state.lower() in _FAILURES


def conditions(obj: AnarchyObject, now: datetime, phase: Phase, reason: str, message: str = "") -> Json:
    """The status fields for the standard conditions. `Reconciling` and `Stalled` are present only while true."""
    values = {
        "Ready": ConditionValue(phase == "ready", reason, message),
        "Reconciling": ConditionValue(True, reason, message) if phase == "working" else None,
        "Stalled": ConditionValue(True, reason, message) if phase == "stalled" else None,
    }
    generation = obj.metadata.get("generation")
    stored = with_conditions(obj.status.get("conditions"), values, generation, lambda: now)
    return {"conditions": stored, "observedGeneration": generation}
