"""The `ctx` that an async reconciler is given, for one pass over one object."""

import builtins
import logging
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, cast, overload

from tidewheel.client.errors import Conflict, NotFound
from tidewheel.client.gate import at_priority
from tidewheel.client.watch import list_objects
from tidewheel.objects.codec import Json, encode, plain_copy
from tidewheel.objects.conditions import Fact
from tidewheel.objects.patches import merge_patch, merged
from tidewheel.objects.records import Record, parse_record
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.reconcilers._declarations import Priority, R, label_selector
from tidewheel.reconcilers._kinds import KindRef, Object, body_of, decoded, name_of, shape_of
from tidewheel.reconcilers._reader import ALL_NAMESPACES, Reader
from tidewheel.reconcilers._sources import Source
from tidewheel.reconcilers.resources import Resource, record_of
from tidewheel.runtime.writes import ObjectGone

if TYPE_CHECKING:
    from tidewheel.reconcilers._passes import Pass

_EVENT_BACKOFFS = (1, 2, 5)


class Context(Reader):
    __slots__ = ("_pass",)

    def __init__(self, current: "Pass") -> None:
        self._pass = current
        self._wiring = current.wiring
        self._namespace = current.record.namespace

    @property
    def logger(self) -> "logging.LoggerAdapter[logging.Logger]":
        """Its messages name the object."""
        return self._pass.logger

    def now(self) -> datetime:
        return self._pass.engine.clock.now()

    def requeue_after(self, delay: float | timedelta) -> None:
        """Ask for another pass in so many seconds at the latest. Any earlier pass must ask again."""
        self._pass.come_back(delay)

    def requeue_at(self, moment: datetime) -> None:
        if moment.tzinfo is None:
            raise ValueError(f"{moment} has no time zone. Work from ctx.now().")
        self._pass.come_back(moment - self.now())

    def set_priority(self, priority: Priority) -> None:
        """Set the priority of this pass's remaining requests, and of the object's next pass."""
        self._pass.priority = priority

    def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        """Store a condition when the pass ends. None is Unknown. A `Ready` that is not True overrules the children."""
        self._pass.facts[type] = Fact(status, reason, message)

    def event(self, reason: str, message: str, *, warning: bool = False, about: Object | None = None) -> None:
        """Queue an Event, by default about the object at hand. It never blocks, and may be dropped."""
        current = self._pass
        reference = current.reference
        if about is not None:
            resource, record, _ = self._stored(about)
            reference = reference_to(resource.api_version, resource.kind or "", record)
        current.engine.events.post(reference, "Warning" if warning else "Normal", reason, message, _EVENT_BACKOFFS)

    @overload
    async def read(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None: ...
    @overload
    async def read(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None: ...
    async def read(self, kind: KindRef, name: str, *, namespace: str | None = None) -> Any:
        """Ask the API server, and not the cache. Any served kind can be read."""
        resource = self._resource(kind)
        with at_priority(self._pass.priority):
            record = await self._pass.writer.read(resource, (self._within(resource, namespace), name))
        return None if record is None else decoded(kind, record)

    @overload
    async def read_all(
        self, kind: type[R], *, namespace: str | None = None, labels: str | Mapping[str, str] | None = None
    ) -> builtins.list[R]: ...
    @overload
    async def read_all(
        self, kind: str, *, namespace: str | None = None, labels: str | Mapping[str, str] | None = None
    ) -> builtins.list[Json]: ...
    async def read_all(
        self, kind: KindRef, *, namespace: str | None = None, labels: str | Mapping[str, str] | None = None
    ) -> Any:
        """List from the API server, and not from the cache."""
        scope = Scope(None if namespace == ALL_NAMESPACES else namespace or self._namespace, label_selector(labels))
        with at_priority(self._pass.priority):
            listed = await list_objects(self._pass.engine.client, self._resource(kind), scope)
        return [decoded(kind, record) for record in listed.records]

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
            record = await self._pass.children.apply(self._wiring.ownable(name_of(kind)), body_of(child))
        return decoded(kind, record)

    @overload
    async def create(self, new: R, *, owned: bool = False) -> R: ...
    @overload
    async def create(self, new: Mapping[str, Any], *, owned: bool = False) -> Json: ...
    async def create(self, new: Object, *, owned: bool = False) -> Any:
        """Raises `Conflict` if the name is taken. An `owned` object goes with its parent, but is never pruned."""
        kind, body, children = shape_of(new), body_of(new), self._pass.children
        resource, metadata = self._resource(kind), body.get("metadata") or {}
        if owned:
            namespace, body["metadata"] = children.place(resource, metadata), children.adopted(metadata)
        else:
            namespace = self._within(resource, metadata.get("namespace"))
        with at_priority(self._pass.priority):
            record = await self._pass.writer.create(resource, namespace, body)
        children.note_written(record)
        return decoded(kind, record)

    @overload
    async def patch(
        self, obj: R, changes: Mapping[str, Any], *, status: bool = False, if_unchanged: bool = True
    ) -> R: ...
    @overload
    async def patch(
        self, obj: Mapping[str, Any], changes: Mapping[str, Any], *, status: bool = False, if_unchanged: bool = True
    ) -> Json: ...
    async def patch(
        self, obj: Object, changes: Mapping[str, Any], *, status: bool = False, if_unchanged: bool = True
    ) -> Any:
        """Send a merge patch, with keys as on the wire, and return the result. With `status`, to that subresource.

        Raises `Conflict` if the object is gone or replaced, or if it has changed since it was read and `if_unchanged`.
        """
        (resource, record, is_whole), writer, patch = self._stored(obj), self._pass.writer, plain_copy(changes)
        has_subresource = "status" in resource.subresources
        if (set(patch) - {"status"}) if status else (has_subresource and "status" in patch):
            raise ValueError(f"The status of a {resource.kind} needs a patch of its own, with status=True.")
        subresource = "status" if status and has_subresource else None
        based_on = record.version

        def change(body: Json) -> Json:
            nonlocal based_on
            based_on = body["metadata"]["resourceVersion"]
            return cast(Json, merged(body, patch))

        try:
            with at_priority(self._pass.priority):
                if not if_unchanged:
                    record = record if is_whole else await writer.reread(resource, record)
                    record = await writer.edit(resource, record, change, subresource=subresource)
                elif not is_whole or merge_patch(body := record.body(), merged(body, patch)):
                    record = await writer.swap(resource, record, patch, subresource)
        except (ObjectGone, NotFound) as error:
            raise Conflict(f"{resource.kind} {record} no longer exists.", 409, {}) from error
        if status:
            self._pass.note_status(based_on, record)
        return decoded(shape_of(obj), record)

    async def delete(self, obj: Object, *, if_unchanged: bool = False) -> None:
        """Delete this very object, and never a later one of its name. One that is gone already is no error."""
        resource, record, _ = self._stored(obj)
        if not record.deleting:
            with at_priority(self._pass.priority):
                await self._pass.writer.delete(resource, record, exact=if_unchanged)

    def _depend(self, source: Source, namespace: str | None, name: str | None) -> None:
        if source.name in self._wiring.followed:
            self._pass.depend(source.name, namespace, name)

    def _resource(self, kind: KindRef) -> ApiResource:
        if (resource := self._pass.find(name_of(kind))) is None:
            raise NotFound(f"The cluster does not serve {name_of(kind)}.", 404, {})
        return resource

    def _within(self, resource: ApiResource, namespace: str | None) -> str | None:
        if resource.namespaced and not (namespace or self._namespace):
            raise ValueError(f"A {resource.kind} is namespaced, and the object at hand is not. Name the namespace.")
        return (namespace or self._namespace) if resource.namespaced else None

    def _stored(self, obj: Object) -> tuple[ApiResource, Record, bool]:
        """The state in which the object was read, and whether its content is sure: a caller may change a dict."""
        resource = self._resource(shape_of(obj))
        if isinstance(obj, Resource) and (record := record_of(obj)) is not None:
            return resource, record, True
        record = parse_record(encode(body_of(obj)), resource)
        if not record.uid or not record.version:
            raise ValueError(f"This {resource.kind} was not read from the cluster: it has no uid or resourceVersion.")
        cached = self._wiring.cached(f"{resource.api_version}/{resource.kind}", record.key)
        if cached is not None and (cached.uid, cached.version) == (record.uid, record.version):
            return resource, cached, True
        return resource, record, False


def reference_to(api_version: str, kind: str, record: Record) -> dict[str, str]:
    reference = {"apiVersion": api_version, "kind": kind, "name": record.name, "uid": record.uid}
    return {**reference, "namespace": record.namespace} if record.namespace else reference
