"""The `ctx` that an async reconciler is given, for one pass over one object."""

import logging
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, overload

from tidewheel.client.errors import NotFound
from tidewheel.client.gate import at_priority
from tidewheel.objects.codec import Json
from tidewheel.objects.conditions import Fact
from tidewheel.objects.records import Record
from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers._access import Access
from tidewheel.reconcilers._declarations import Priority, R, T
from tidewheel.reconcilers._following import RETRY, Unwatchable
from tidewheel.reconcilers._kinds import KindRef, Object, body_of, decoded, name_of, shape_of
from tidewheel.reconcilers._measures import Metric
from tidewheel.reconcilers._sources import Source

if TYPE_CHECKING:
    from tidewheel.reconcilers._passes import Pass


class Context(Access):
    __slots__ = ("_pass",)

    def __init__(self, current: "Pass") -> None:
        self._pass = current
        self._wiring = current.wiring
        self._writer = current.writer
        self._namespace = current.record.namespace

    @property
    def logger(self) -> "logging.LoggerAdapter[logging.Logger]":
        """Its messages name the object."""
        return self._pass.logger

    def requeue_after(self, delay: float | timedelta) -> None:
        """Ask for another pass in so many seconds at the latest. Any earlier pass must ask again."""
        self._pass.come_back(delay)

    def requeue_at(self, moment: datetime) -> None:
        if moment.tzinfo is None:
            raise ValueError(f"{moment} has no time zone. Work from ctx.now().")
        self._pass.come_back(moment - self.now())

    def rest(self, delay: float | timedelta) -> None:
        """Put off the next pass for so many seconds, whatever wakes the object. Changes meanwhile make one pass."""
        seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
        self._pass.extras.resting_until = self.monotonic() + seconds

    def memo(self, factory: Callable[[], T]) -> T:
        """The one result of `factory()` that the passes over this object share. A restart loses it."""
        memos = self._pass.extras.memos
        instance: T = memos[factory] if factory in memos else memos.setdefault(factory, factory())
        return instance

    def measure(self, metric: Metric, value: float | None = 1, /, **labels: str) -> None:
        super().measure(metric, value, **labels)
        if metric.type == "gauge" and self._pass.engine.shards is not None:
            self._pass.extras.gauges.add((metric, tuple(labels[name] for name in metric.labels)))

    def set_priority(self, priority: Priority) -> None:
        """Set the priority of this pass's remaining requests, and of the object's next pass."""
        self._pass.priority = priority

    def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        """Store a condition when the pass ends. None is Unknown. A `Ready` that is not True overrules the children."""
        self._pass.facts[type] = Fact(status, reason, message)

    def event(self, reason: str, message: str, *, warning: bool = False, about: Object | None = None) -> None:
        """Queue an Event, by default about the object at hand. It never blocks, and may be dropped."""
        self._post(self._pass.reference if about is None else self._reference(about), reason, message, warning)

    @overload
    async def follow(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None: ...
    @overload
    async def follow(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None: ...
    async def follow(self, kind: KindRef, name: str, *, namespace: str | None = None) -> Any:
        """Like `get`, for any served kind in any namespace. It opens a watch if none covers the object."""
        resource, named = self._resource(kind), name_of(kind)
        key = (self._within(resource, namespace), name)
        try:
            with at_priority(self._priority):
                record = await self._wiring.commons.following.get(named, resource, key)
        except Unwatchable:
            self._pass.come_back(RETRY)
            return await self.read(kind, name, namespace=namespace)
        self._pass.depend(named, *key)
        return None if record is None else decoded(kind, record)

    @overload
    async def apply(self, child: R) -> R: ...
    @overload
    async def apply(self, child: Mapping[str, Any]) -> Json: ...
    async def apply(self, child: Object) -> Any:
        """Make this a child of the object at hand, and return it as it is stored. Its kind must be in `owns`.

        Nothing is sent if nothing would change. A child that a successful pass does not apply is deleted.
        """
        kind = shape_of(child)
        with at_priority(self._pass.priority):
            record = await self._pass.children.apply(self._pass.wiring.ownable(name_of(kind)), body_of(child))
        return decoded(kind, record)

    @overload
    async def create(self, new: R, *, owned: bool = False) -> R: ...
    @overload
    async def create(self, new: Mapping[str, Any], *, owned: bool = False) -> Json: ...
    async def create(self, new: Object, *, owned: bool = False) -> Any:
        """Raises `Conflict` if the name is taken. An `owned` object goes with its parent, but is never pruned."""
        kind, body, children = shape_of(new), body_of(new), self._pass.children
        if owned:
            metadata = body.get("metadata") or {}
            children.place(self._resource(kind), metadata)
            body["metadata"] = children.adopted(metadata)
            await children.confirm_parent()
        record = await self._create(kind, body)
        children.note_written(record)
        return decoded(kind, record)

    @property
    def _priority(self) -> int | None:
        return self._pass.priority

    def _wrote_status(self, based_on: str, written: Record) -> None:
        self._pass.note_status(based_on, written)

    def _depend(self, source: Source, namespace: str | None, name: str | None) -> None:
        if source.name in self._pass.wiring.followed:
            self._pass.depend(source.name, namespace, name)

    def _resource(self, kind: KindRef) -> ApiResource:
        try:
            return super()._resource(kind)
        except NotFound:
            # The kind's arrival wakes this object.
            self._pass.depend(name_of(kind), None, None)
            raise
