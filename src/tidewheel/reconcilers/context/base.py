"""What the contexts of reconcilers and services have in common."""

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias, overload

from tidewheel.client.errors import Conflict, NotFound
from tidewheel.client.limiter import at_priority
from tidewheel.client.watch import list_objects
from tidewheel.objects.codec import Json, encode_json, plain_copy
from tidewheel.objects.compression import whole_body
from tidewheel.objects.patches import apply_merge_patch, create_merge_patch
from tidewheel.objects.paths import dig
from tidewheel.objects.records import Record, parse_record
from tidewheel.objects.resources import ApiResource, Scope, checked_segment
from tidewheel.objects.selectors import Labels, label_selector
from tidewheel.readiness import Verdict
from tidewheel.readiness.verdicts.uptime import UPTIME_KINDS
from tidewheel.reconcilers.context.reconcile import EVENT_BACKOFFS, edit_record, object_reference
from tidewheel.reconcilers.options import Metric, T
from tidewheel.reconcilers.sources.reader import ALL_NAMESPACES, Reader
from tidewheel.runtime.writes import ObjectGone
from tidewheel.typed.kinds import KindRef, Object, R, body_of, kind_name, kind_of
from tidewheel.typed.resource import Resource, record_of

Changes: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class BaseContext(Reader):
    """Adds live reads, guarded writes, the clock, metrics and shared state to the cached reads of `Reader`.

    A request that fails raises `RequestError`, and one for a kind that the cluster does not serve raises `NotFound`.
    """

    __slots__ = ()

    def now(self) -> datetime:
        """Return the time in UTC. Prefer this to `datetime.now`, since a test can set it."""
        return self._sources.engine.clock.now()

    def monotonic(self) -> float:
        """Return the seconds on a clock that is never set back."""
        return self._sources.engine.clock.monotonic()

    def shared(self, factory: Callable[[], T]) -> T:
        """Return the one result of `factory()` that the operator's reconcilers and services share, until a restart."""
        return instance_of(factory, self._sources.shared.instances)

    def measure(self, metric: Metric, value: float | None = 1, /, **labels: str) -> None:
        """Add `value` to a counter, set a gauge to it, or give it to a histogram. None removes the series.

        Raises `TypeError` unless `labels` are exactly the metric's.
        """
        if labels.keys() != set(metric.labels):
            raise TypeError(f"{metric.name} has the labels {list(metric.labels)}, not {list(labels)}.")
        if (metrics := self._sources.engine.metrics) is not None:
            metrics.measure(metric, value, [labels[name] for name in metric.labels])

    def is_namespaced(self, kind: KindRef) -> bool:
        """Return whether the kind is namespaced. Raises `NotFound` if the cluster does not serve it."""
        return bool(self._resource(kind).namespaced)

    async def assess(self, obj: Object, *, consumers: Iterable[Object] = ()) -> Verdict:
        """Return whether any object is ready, by the built-in rules and its CRD.

        A volume claim that binds only for a pod is ready unless one of the `consumers`, which are pods and workloads,
        needs it. Telling that takes `list` on StorageClasses. If a container with no probe has only just started, the
        reason is `JustStarted`, and a reconciler is called again when it has run for long enough.
        """
        resource, body, readiness = self._resource(kind_of(obj)), body_of(obj), self._sources.shared.readiness
        if f"{resource.group}/{resource.kind}" in UPTIME_KINDS and dig(body, "metadata", "resourceVersion"):
            body = whole_body(self._as_read(obj)[1])
        with at_priority(self._priority):
            verdict = await readiness.assess(resource, body, None, self._recheck_in)
            if verdict.reason == "NotBound" and resource.qualified_name == "persistentvolumeclaims":
                return await readiness.assess_claim(body, map(body_of, consumers), None)
        return verdict

    def served_versions(self, kind: KindRef) -> builtins.list[str]:
        """Return each `apiVersion` in which the cluster serves the kind, the preferred one first."""
        api_version, _, name = kind_name(kind).rpartition("/")
        group = api_version.rpartition("/")[0]
        found = [each for each in self._sources.shared.served.values() if (each.group, each.kind) == (group, name)]
        return [each.api_version for each in sorted(found, key=lambda each: not each.preferred)]

    @overload
    async def read(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None: ...
    @overload
    async def read(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None: ...
    async def read(self, kind: KindRef, name: str, *, namespace: str | None = None) -> Any:
        """Return an object of any served kind from the API server and not the cache, or None if it is absent."""
        resource = self._resource(kind)
        with at_priority(self._priority):
            record = await self._sources.writer.read(resource, (self._namespace_for(resource, namespace), name))
        if record is None:
            self._after_empty_read(kind)
        return None if record is None else self._decode(kind, record)

    @overload
    async def read_all(
        self, kind: type[R], *, namespace: str | None = None, labels: Labels = None
    ) -> builtins.list[R]: ...
    @overload
    async def read_all(
        self, kind: str, *, namespace: str | None = None, labels: Labels = None
    ) -> builtins.list[Json]: ...
    async def read_all(self, kind: KindRef, *, namespace: str | None = None, labels: Labels = None) -> Any:
        """List the objects of any served kind that fit the `labels` selector, from the API server."""
        scope = Scope(None if namespace == ALL_NAMESPACES else namespace or self._namespace, label_selector(labels))
        if scope.namespace:
            checked_segment("namespace", scope.namespace)
        with at_priority(self._priority):
            listed = await list_objects(self._sources.engine.client, self._resource(kind), scope)
        if not listed.records:
            self._after_empty_read(kind)
        return [self._decode(kind, record) for record in listed.records]

    @overload
    async def create(self, new: R) -> R: ...
    @overload
    async def create(self, new: Mapping[str, Any]) -> Json: ...
    async def create(self, new: Object) -> Any:
        """Create the object, and return it as it is stored. Raises `Conflict` if the name is taken."""
        return self._decode(kind_of(new), await self._create(kind_of(new), body_of(new)))

    @overload
    async def patch(self, obj: R, changes: Changes, *, status: bool = False, if_unchanged: bool = True) -> R: ...
    @overload
    async def patch(
        self, obj: Mapping[str, Any], changes: Changes, *, status: bool = False, if_unchanged: bool = True
    ) -> Json: ...
    async def patch(self, obj: Object, changes: Changes, *, status: bool = False, if_unchanged: bool = True) -> Any:
        """Change an object that was read, and return the result.

        `changes` is a merge patch, or a list of JSON Patch operations. With `status`, it goes to that subresource.
        Raises `Conflict` if the object is gone or replaced, and with `if_unchanged` also if it has changed since it was
        read.
        """
        (resource, record, is_whole), writer, patch = self._as_read(obj), self._sources.writer, plain_copy(changes)
        if is_list := isinstance(patch, list):
            if not if_unchanged:
                raise ValueError("A JSON Patch is worked out from one state, so it cannot have if_unchanged=False.")
            touched = {each["path"][1:].partition("/")[0] for each in patch}
        else:
            touched = set(patch)
        has_subresource = "status" in resource.subresources
        if (touched - {"status"}) if status else (has_subresource and "status" in touched):
            raise ValueError(f"The status of a {resource.kind} needs a patch of its own, with status=True.")
        subresource = "status" if status and has_subresource else None
        based_on = record.version
        try:
            with at_priority(self._priority):
                if is_list:
                    record = await writer.swap_operations(resource, record, patch, subresource)
                elif not if_unchanged:
                    record = record if is_whole else await writer.reread(resource, record)
                    change = partial(apply_merge_patch, patch=patch)
                    based_on, record = await edit_record(writer, resource, record, change, subresource)
                elif not is_whole or create_merge_patch(body := record.body(), apply_merge_patch(body, patch)):
                    record = await writer.swap(resource, record, patch, subresource)
        except (ObjectGone, NotFound) as error:
            raise Conflict(f"{resource.kind} {record} no longer exists.", 409, {}) from error
        if status:
            self._after_status_write(based_on, record)
        return self._decode(kind_of(obj), record)

    async def delete(self, obj: Object, *, if_unchanged: bool = False) -> None:
        """Delete this very object, and never a later one of its name. One that is gone already is no error.

        With `if_unchanged`, raises `Conflict` if it has changed since it was read.
        """
        resource, record, _ = self._as_read(obj)
        if not record.deleting:
            with at_priority(self._priority):
                await self._sources.writer.delete(resource, record, exact=if_unchanged)

    @property
    def _priority(self) -> int | None:
        """The priority of requests. None leaves it to the current task."""
        return None

    def _recheck_in(self, seconds: float) -> None:
        """Take note that a verdict will change with no change of its object."""

    def _after_status_write(self, based_on: str, written: Record) -> None:
        """Take note that a status was written."""

    def _before_request(self) -> None:
        """Raise if no request may be sent."""

    def _note_secret(self, secret: Record | Json) -> None:
        """Take note of a Secret whose values must be masked."""

    async def _create(self, kind: KindRef, body: Json) -> Record:
        resource = self._resource(kind)
        namespace = self._namespace_for(resource, (body.get("metadata") or {}).get("namespace"))
        with at_priority(self._priority):
            return await self._sources.writer.create(resource, namespace, body)

    def _reference(self, obj: Object) -> dict[str, str]:
        return object_reference(*self._as_read(obj)[:2])

    def _post_event(self, reference: dict[str, str], reason: str, message: str, warning: bool) -> None:
        self._sources.engine.events.post(reference, "Warning" if warning else "Normal", reason, message, EVENT_BACKOFFS)

    def _resource(self, kind: KindRef) -> ApiResource:
        if (resource := self._sources.shared.served.get(kind_name(kind))) is None:
            self._after_unserved_kind(kind_name(kind))
            raise NotFound(f"The cluster does not serve {kind_name(kind)}.", 404, {})
        return resource

    def _namespace_for(self, resource: ApiResource, namespace: str | None) -> str | None:
        if resource.namespaced and not (namespace or self._namespace):
            raise ValueError(f"A {resource.kind} is namespaced, and no object at hand is. Name the namespace.")
        return (namespace or self._namespace) if resource.namespaced else None

    def _as_read(self, obj: Object) -> tuple[ApiResource, Record, bool]:
        """Return the object's resource and record, and whether the record is as stored: a caller may change a dict."""
        resource = self._resource(kind_of(obj))
        if isinstance(obj, Resource) and (record := record_of(obj)) is not None:
            return resource, record, True
        record = parse_record(encode_json(body_of(obj)), resource)
        if not record.uid or not record.version:
            raise ValueError(f"This {resource.kind} was not read from the cluster: it has no uid or resourceVersion.")
        cached = self._sources.cached(f"{resource.api_version}/{resource.kind}", record.key)
        if cached is not None and (cached.uid, cached.version) == (record.uid, record.version):
            return resource, cached, True
        return resource, record, False


def instance_of(factory: Callable[[], T], instances: dict[Callable[[], Any], Any]) -> T:
    """Return the one result of `factory()` that is kept in `instances`."""
    instance: T = instances[factory] if factory in instances else instances.setdefault(factory, factory())
    return instance
