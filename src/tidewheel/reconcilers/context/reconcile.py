"""One reconcile of one object, and the state that is carried from each reconcile of that object to the next.

None of that state is stored. Losing it costs one more reconcile, and a few repeated writes.
"""

import logging
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

import msgspec

from tidewheel.client.limiter import at_priority
from tidewheel.objects.codec import Json, decode_with
from tidewheel.objects.compression import PartialRecord
from tidewheel.objects.conditions import ConditionValue
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers.children.drift import Drift
from tidewheel.reconcilers.children.jobs import FinishedJob
from tidewheel.reconcilers.children.metadata import Parent
from tidewheel.reconcilers.children.rejections import InvalidChild
from tidewheel.reconcilers.options import Metric
from tidewheel.reconcilers.sources.dynamic import Dependency
from tidewheel.reconcilers.sources.misses import CacheMiss, CacheMisses
from tidewheel.reconcilers.sources.source import Source
from tidewheel.reconcilers.watches import Watches
from tidewheel.runtime.observability.logs import logger_of
from tidewheel.runtime.writes import Writer

SECRET = "v1/Secret"
EVENT_BACKOFFS = (1, 2, 5)


@dataclass(slots=True)
class ExtraState:
    """The part of `ReconcileState` that most objects never need, so that it is made only on first use."""

    memos: dict[Callable[[], Any], Any] = field(default_factory=dict)
    gauges: set[tuple[Metric, tuple[str, ...]]] = field(default_factory=set)
    """The series that its reconciles have set. They are removed when another replica takes the object."""
    resting_until: float = 0.0
    drift: dict[tuple[str, Key], Drift] = field(default_factory=dict)
    finished_jobs: dict[str, FinishedJob] = field(default_factory=dict)
    misses: CacheMisses | None = None
    quota_version: str | None = None
    undeletable_since: float | None = None
    """When the deletion of its remote children first failed."""
    rejection: tuple[object, InvalidChild] | None = None
    """The last change of a child that the server rejected for good, and its error."""
    reported: dict[str, str] = field(default_factory=dict)
    """For each reason, what the last Event said."""


@dataclass(slots=True)
class ReconcileState:
    """What a controller remembers about one object between its reconciles."""

    uid: str
    from_first_list: bool
    """Whether it was there before the operator, and so may hold a finalizer that is no longer needed."""
    seen_version: str = ""
    """The version that the last reconcile began with, or that its own writes made of that."""
    dirty: bool = True
    """Whether it needs a reconcile even if neither it nor a child has changed."""
    due: float | None = None
    priority: int | None = None
    failures: int = 0
    stalled_at: int | str | None = None
    """The `Reconcile.revision` at which a terminal error was raised."""
    has_selector_annotation: bool = False
    """Whether this operator has annotated it. One whose selector overlaps may then take it over."""
    changed_children: set[tuple[Source, Key]] | None = None
    child_events: int = 1
    """How many events of children have come since `Children.prepare` last ran. Its first run is always due."""
    child_hashes: "array[int] | None" = None
    """`Children.hashes` of the last reconcile."""
    lost_children: int = 0
    """How many of its children have gone since the object itself was last seen to exist."""
    pruned: tuple[int, ...] = ()
    """Hashes of the children that recent reconciles pruned, and that none has applied since."""
    extras: ExtraState | None = None

    def ensure_extras(self) -> ExtraState:
        """Return the `extras`, which are made on first use."""
        self.extras = self.extras or ExtraState()
        return self.extras


class _Metadata(msgspec.Struct, gc=False):
    generation: int | None = None
    finalizers: list[str] | None = None


class _Fields(msgspec.Struct, gc=False):
    """The parts of an object that the controller itself reads."""

    metadata: _Metadata
    status: Any = None


_fields = msgspec.json.Decoder(_Fields)


class Reconcile:
    """One reconcile: the object at hand, and what the function and the controller have asked for so far."""

    def __init__(self, watches: Watches, resource: ApiResource, record: Record, state: ReconcileState) -> None:
        self.spec, self.engine, self.watches, self.writer = watches.spec, watches.engine, watches, watches.writer
        self.resource, self.state = resource, state
        self.parent = Parent(self.spec.name, watches.primary.kind, record)
        self.is_unselected = type(record) is PartialRecord
        """Whether the object has left the reconciler's selector."""
        self.conditions: dict[str, ConditionValue | None] = {}
        """The conditions to store at the end. None removes one."""
        self.priority: int | None = None
        self.delay: float | None = None
        """The seconds after which the next reconcile is due."""
        self.dependencies: list[Dependency] = []
        self.rolled_on: dict[tuple[str, Key], str | None] = {}
        """The version of each ConfigMap and Secret that `roll=True` has read, or None for one that is absent."""
        self.miss: CacheMiss | None = None
        self.secrets: list[Record | Json] = [record] if watches.primary.name == SECRET else []
        """The Secrets that the function has read or written, whose values are masked in errors."""
        self.load(record)

    def load(self, record: Record) -> None:
        """Make this version the object at hand."""
        fields = decode_with(_fields, record.raw)
        self.record, self.stored_status = record, fields.status
        self.generation, self.finalizers = fields.metadata.generation, fields.metadata.finalizers or ()

    @property
    def revision(self) -> int | str:
        """The object's generation, or its version if its kind has no generations."""
        return self.generation or self.record.version

    @property
    def reference(self) -> dict[str, str]:
        """The reference by which Events name the object."""
        return object_reference(self.resource, self.record)

    @cached_property
    def logger(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger whose messages name the object."""
        return logging.LoggerAdapter(logger_of(self.spec.function, self.spec.name), {"k8s_ref": self.reference})

    def requeue_after(self, delay: float | timedelta) -> None:
        """Ask for another reconcile. The earliest request wins."""
        self.delay = to_seconds(delay) if self.delay is None else min(to_seconds(delay), self.delay)

    def depend(self, kind: str, namespace: str | None, name: str | None) -> None:
        """Have a change of that object wake this one. None stands for any namespace or name."""
        # At once, or a change during the rest of this reconcile would wake nobody.
        self.watches.dependencies.add(self.record.key, (kind, namespace, name))
        self.dependencies.append((kind, namespace, name))

    def raise_miss(self) -> None:
        """Raise the cache miss again, if the function has had one and caught it."""
        if self.miss is not None:
            raise self.miss

    def report(self, reason: str, message: str, warning: bool = False) -> None:
        """Log the message, and post it as an Event on the object."""
        self.logger.log(logging.WARNING if warning else logging.INFO, "%s", message)
        self.engine.events.post(self.reference, "Warning" if warning else "Normal", reason, message, EVENT_BACKOFFS)

    def is_new_report(self, reason: str, message: str) -> bool:
        """Remember the message, and return whether the last one for that reason was different."""
        reported = self.state.ensure_extras().reported
        before, reported[reason] = reported.get(reason), message
        return before != message

    def latest(self) -> Record:
        """Return the newest cached version of the object, which shows what the function has written to it."""
        latest = self.watches.primary.peek(self.record.key)
        return latest if latest is not None and latest.uid == self.record.uid else self.record

    async def edit(self, change: Callable[[Json], Json], subresource: str | None = None) -> None:
        """Write a change to the object itself, in a way that does not wake it."""
        with at_priority(self.priority):
            self.note_own_write(*await edit_record(self.writer, self.resource, self.latest(), change, subresource))

    def note_own_write(self, based_on: str, written: Record) -> None:
        """Keep a write from waking the object, unless it landed on someone else's change, which is yet to be seen."""
        if (written.uid, based_on) == (self.record.uid, self.state.seen_version):
            self.state.seen_version = written.version


async def edit_record(
    writer: Writer, resource: ApiResource, record: Record, change: Callable[[Json], Json], subresource: str | None
) -> tuple[str, Record]:
    """Call `Writer.edit`. Return the version that the change was finally made to, and the result."""
    based_on = record.version

    def change_and_note_version(body: Json) -> Json:
        nonlocal based_on
        based_on = body["metadata"]["resourceVersion"]
        return change(body)

    written = await writer.edit(resource, record, change_and_note_version, subresource=subresource)
    return based_on, written


def status_of(record: Record) -> Any:
    """Return the stored status, without decoding the rest of the object."""
    return decode_with(_fields, record.raw).status


def object_reference(resource: ApiResource, record: Record) -> dict[str, str]:
    """Return the reference by which an Event or a log record names the object."""
    named = {"apiVersion": resource.api_version, "kind": resource.kind or "", "name": record.name, "uid": record.uid}
    return {**named, "namespace": record.namespace} if record.namespace else named


def to_seconds(delay: float | timedelta) -> float:
    """Return a delay that a user gave, in seconds."""
    return delay.total_seconds() if isinstance(delay, timedelta) else float(delay)
