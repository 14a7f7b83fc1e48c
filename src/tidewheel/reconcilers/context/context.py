"""The `ctx` that an async reconciler is given. Each of its public methods needs a counterpart in `sync.py`."""

import logging
from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime, timedelta
from typing import Any, NoReturn, overload

from tidewheel.client.limiter import at_priority
from tidewheel.objects.codec import Json
from tidewheel.objects.compression import PartialRecord
from tidewheel.objects.conditions import ConditionValue
from tidewheel.objects.patches import apply_merge_patch
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers.children.metadata import decode_for_user
from tidewheel.reconcilers.context.base import BaseContext, instance_of
from tidewheel.reconcilers.context.children import Children
from tidewheel.reconcilers.context.reconcile import SECRET, Reconcile, to_seconds
from tidewheel.reconcilers.options import Metric, Priority, T
from tidewheel.reconcilers.sources.dynamic import REFUSED_WATCH_RETRY, WatchRefused
from tidewheel.reconcilers.sources.source import CacheMiss, Source, logger
from tidewheel.typed.kinds import KindRef, Object, R, body_of, kind_name, kind_of


class Context(BaseContext):
    """What an async reconciler is given beside its object, for reading, writing and asking for another reconcile.

    It is valid for one reconcile. The object is reconciled again when something changes that the function has read with
    `get`, `list`, `lookup`, `view` or `follow`.
    """

    __slots__ = ("_children", "_current")

    def __init__(self, current: Reconcile, children: Children) -> None:
        self._current, self._children = current, children
        self._sources, self._namespace = current.watches, current.record.namespace

    @property
    def logger(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger whose messages name the object."""
        return self._current.logger

    def requeue_after(self, delay: float | timedelta) -> None:
        """Ask for another reconcile after `delay` seconds at the latest. One that comes sooner must ask again."""
        self._current.requeue_after(delay)

    def requeue_at(self, moment: datetime) -> None:
        """Ask for another reconcile at `moment` at the latest. Raises `ValueError` if it has no time zone."""
        if moment.tzinfo is None:
            raise ValueError(f"{moment} has no time zone. Work from ctx.now().")
        self._current.requeue_after(moment - self.now())

    def rest(self, delay: float | timedelta) -> None:
        """Put off the next reconcile for `delay` seconds, whatever wakes the object, so that changes are batched."""
        self._current.state.ensure_extras().resting_until = self.monotonic() + to_seconds(delay)

    def memo(self, factory: Callable[[], T]) -> T:
        """Return the one result of `factory()` that this object's reconciles share, until a restart."""
        return instance_of(factory, self._current.state.ensure_extras().memos)

    def measure(self, metric: Metric, value: float | None = 1, /, **labels: str) -> None:
        """Add `value` to a counter, set a gauge to it, or give it to a histogram. None removes the series.

        A gauge's series is also removed when another replica takes the object over.
        """
        super().measure(metric, value, **labels)
        if metric.type == "gauge" and self._current.engine.shards is not None:
            self._current.state.ensure_extras().gauges.add((metric, tuple(labels[name] for name in metric.labels)))

    def set_priority(self, priority: Priority) -> None:
        """Set the priority of this reconcile's remaining requests, and of the object's next reconcile."""
        self._current.priority = priority

    def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        """Store a condition when the reconcile ends. A `status` of None is `Unknown`.

        A `Ready` that is not true holds even if every child is ready.
        """
        self._current.conditions[type] = ConditionValue(status, reason, message)

    def event(self, reason: str, message: str, *, warning: bool = False, about: Object | None = None) -> None:
        """Queue an Event about the object at hand, or else `about` another. It never blocks, and may be dropped."""
        self._post_event(self._current.reference if about is None else self._reference(about), reason, message, warning)

    @overload
    async def follow(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None: ...
    @overload
    async def follow(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None: ...
    async def follow(self, kind: KindRef, name: str, *, namespace: str | None = None) -> Any:
        """Return an object of any served kind in any namespace, or None, and be woken when it changes.

        The kind need not be declared: the first read opens a watch. If none is allowed, the object is read from the API
        server, and the reconcile is repeated every minute.
        """
        resource, named = self._resource(kind), kind_name(kind)
        key = (self._namespace_for(resource, namespace), name)
        try:
            with at_priority(self._priority):
                record = await self._sources.shared.dynamic.get(named, resource, key)
        except WatchRefused as refusal:
            text = f"{named} cannot be watched, so it is read again every {REFUSED_WATCH_RETRY:g} s. {refusal}"
            self._current.engine.log_once(logger, logging.WARNING, text, topic=f"unwatchable {named}")
            self._current.depend(named, *key)
            self._current.requeue_after(REFUSED_WATCH_RETRY)
            return await self.read(kind, name, namespace=namespace)
        self._current.depend(named, *key)
        return None if record is None else self._decode(kind, record)

    @overload
    def apply(self, child: R, *, prune: bool | None = None) -> Coroutine[Any, Any, R]: ...
    @overload
    def apply(self, child: Mapping[str, Any], *, prune: bool | None = None) -> Coroutine[Any, Any, Json]: ...
    def apply(self, child: Object, *, prune: bool | None = None) -> Coroutine[Any, Any, Any]:
        """Create or update a child by server-side apply, and return it as it is stored. Its kind must be in `owns`.

        The namespace and the owner reference are filled in, and nothing is sent if nothing would change. `prune` says
        whether the child is deleted once a successful reconcile leaves it out. By default it is, unless its kind may
        hold data. Raises `NotOwned` if the name is somebody else's, and `ApiError` if the server rejects the child.
        """
        self._children.unfinished_applies += 1
        return self._apply(child, prune, overwrite=True)

    @overload
    def ensure(self, child: R, *, prune: bool = False) -> Coroutine[Any, Any, R]: ...
    @overload
    def ensure(self, child: Mapping[str, Any], *, prune: bool = False) -> Coroutine[Any, Any, Json]: ...
    def ensure(self, child: Object, *, prune: bool = False) -> Coroutine[Any, Any, Any]:
        """Create a child if it does not exist, and return it as it is stored. One that exists is never overwritten.

        It is for what cannot be made the same way twice, such as a Secret with a generated password. Otherwise it is
        like `apply`, but the child is pruned only with `prune=True`.
        """
        self._children.unfinished_applies += 1
        return self._apply(child, prune, overwrite=False)

    @overload
    async def create(self, new: R, *, owned: bool = False) -> R: ...
    @overload
    async def create(self, new: Mapping[str, Any], *, owned: bool = False) -> Json: ...
    async def create(self, new: Object, *, owned: bool = False) -> Any:
        """Create the object, and return it as it is stored. Raises `Conflict` if the name is taken.

        An `owned` object is deleted with the object at hand, but is never pruned.
        """
        (kind, body), children = self._encode(new), self._children
        resource = self._resource(kind)
        if owned:
            children.namespace_for(resource, body.get("metadata") or {})
            body = self._current.parent.as_child(body)
            await children.confirm_parent()
        record = await self._create(kind, body)
        children.note_created(f"{resource.group}/{resource.kind}", record)
        return self._decode(kind, record)

    async def _apply(self, child: Object, prune: bool | None, overwrite: bool) -> Any:
        current = self._current
        try:
            current.raise_miss()
            kind, body = self._encode(child)
            if (source := current.watches.owned_by_name.get(name := kind_name(kind))) is None:
                raise TypeError(f"{name} is not among the reconciler's owns=, so its objects cannot be children.")
            if overwrite and "uid" in (body.get("metadata") or ()) and self._is_as_cached(source, kind, body):
                overwrite = False
            with at_priority(current.priority):
                return self._decode(kind, await self._children.apply(source, body, prune=prune, overwrite=overwrite))
        finally:
            self._children.unfinished_applies -= 1

    def _is_as_cached(self, source: Source, kind: KindRef, body: Json) -> bool:
        """Return whether the child is just as it was read. Sending it would take the fields that others manage."""
        cached = source.peek((body["metadata"].get("namespace"), body["metadata"].get("name")))
        if cached is None or type(cached) is PartialRecord:
            return False
        as_read, unmanaged = body_of(decode_for_user(kind, cached)), {"metadata": {"managedFields": None}}
        return bool(apply_merge_patch(as_read, unmanaged) == apply_merge_patch(body, unmanaged))

    def _encode(self, obj: Object) -> tuple[KindRef, Json]:
        kind, body = kind_of(obj), body_of(obj)
        if kind_name(kind) == SECRET:
            self._current.secrets.append(body)
        return kind, body

    @property
    def _priority(self) -> int | None:
        return self._current.priority

    def _recheck_in(self, seconds: float) -> None:
        self._current.requeue_after(seconds)

    def _after_status_write(self, based_on: str, written: Record) -> None:
        self._current.note_own_write(based_on, written)

    def _decode(self, kind: KindRef, record: Record) -> Any:
        if kind_name(kind) == SECRET:
            self._current.secrets.append(record)
        self._children.read_uids.add(record.uid)
        return decode_for_user(kind, record)

    def _raise_miss(self, miss: CacheMiss) -> NoReturn:
        self._current.miss = miss
        raise miss

    def _before_read(self, source: Source, namespace: str | None, name: str | None) -> None:
        if source.name in self._current.watches.wakes_readers:
            self._current.depend(source.name, namespace, name)

    def _after_get(self, source: Source, key: Key, record: Record | None) -> None:
        if (owned := self._current.watches.owned_by_name.get(source.name)) is None:
            return
        if record is None and owned.peek(key) is None:
            self._children.seen_absent.add((source.group_kind, key))
        # A child wakes its parent anyway.
        if source is owned and self._current.record.key not in source.wakes.values_of(key):
            self._current.depend(source.name, *key)

    def _after_empty_read(self, kind: KindRef) -> None:
        self._children.kinds_seen_absent.add(kind_name(kind))

    def _after_unserved_kind(self, name: str) -> None:
        self._current.depend(name, None, None)

    def _resource(self, kind: KindRef) -> ApiResource:
        # Every request begins here. A function that has swallowed a miss must not act on what it failed to read.
        self._current.raise_miss()
        return super()._resource(kind)
