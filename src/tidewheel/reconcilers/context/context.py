"""The `ctx` that an async reconciler is given. Each of its public methods needs a counterpart in `sync.py`."""

import builtins
import inspect
import logging
from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn, Unpack, overload

from tidewheel.client.limiter import at_priority
from tidewheel.objects.codec import Json
from tidewheel.objects.conditions import ConditionValue
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource, is_possible_key
from tidewheel.reconcilers.children.metadata import decode_for_user
from tidewheel.reconcilers.context.base import BaseContext, instance_of
from tidewheel.reconcilers.context.children import Children, Intent
from tidewheel.reconcilers.context.once import Effects
from tidewheel.reconcilers.context.reconcile import SECRET, Reconcile, to_seconds
from tidewheel.reconcilers.context.steps import ApplyOptions, Manifests, Step, listed_children
from tidewheel.reconcilers.errors import Pending
from tidewheel.reconcilers.options import Metric, Priority, T
from tidewheel.reconcilers.sources.dynamic import REFUSED_WATCH_RETRY, WatchRefused
from tidewheel.reconcilers.sources.misses import CacheMiss
from tidewheel.reconcilers.sources.source import Source, logger
from tidewheel.typed.kinds import KindRef, Object, R, body_of, kind_name, kind_of
from tidewheel.typed.resource import Resource

if TYPE_CHECKING:
    from tidewheel.client.public.client import Client


class Context(BaseContext):
    """What an async reconciler is given beside its object, for reading, writing and asking for another reconcile.

    It is valid for one reconcile. The object is reconciled again when something changes that the function has read with
    `get`, `list`, `lookup`, `view` or `follow`.
    """

    __slots__ = ("_children", "_current", "_known_effects")

    def __init__(self, current: Reconcile, children: Children) -> None:
        self._current, self._children = current, children
        self._sources, self._namespace = current.watches, current.record.namespace
        self._known_effects: Effects | None = None

    @property
    def logger(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger whose messages name the object."""
        return self._current.logger

    @property
    def client(self) -> "Client":
        """A `Client` on the operator's own connections, for logs, exec, evictions and whatever else a context lacks.

        What `create`, `apply`, `patch` and `delete` do shows in the cache at once. No write is sent if this replica has
        lost the object's Lease. What it creates is no child, and what it reads wakes nothing. Declare its permissions
        in `uses`.
        """
        from tidewheel.reconcilers.context.client import client_of

        return client_of(self)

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
        record = await self._follow(kind, name, namespace)
        return None if record is None else self._decode(kind, record)

    @overload
    def apply(self, child: R, **options: Unpack[ApplyOptions]) -> Coroutine[Any, Any, R]: ...
    @overload
    def apply(self, child: Mapping[str, Any], **options: Unpack[ApplyOptions]) -> Coroutine[Any, Any, Json]: ...
    @overload
    def apply(self, child: Manifests, **options: Unpack[ApplyOptions]) -> Coroutine[Any, Any, builtins.list[Any]]: ...
    def apply(
        self,
        child: Object | Manifests,
        *,
        prune: bool | None = None,
        adopt: bool = False,
        replace: bool = False,
        retain: bool = False,
        roll: bool = False,
    ) -> Coroutine[Any, Any, Any]:
        """Create or update a child by server-side apply, and return it as it is stored. Its kind must be in `owns`.

        The namespace and the owner reference are filled in, and nothing is sent if nothing would change. Given YAML
        text or a list, it applies each object after those that it may need, and returns a list in the given order.
        Raises `NotOwned` if the name is somebody else's, and `ApiError` if the server rejects the child.

        - `prune`: whether the child is deleted once a successful reconcile leaves it out. By default it is, unless its
        kind may hold data.
        - `adopt`: take over an existing object of that name, if it has no controller.
        - `replace`: delete the child and create it again, if the change is to a field that cannot be changed.
        - `retain`: let the child outlive its parent. A later parent of the same name takes it over.
        - `roll`: replace a workload's pods when a ConfigMap or Secret that they use changes.
        """
        self._children.unfinished_applies += 1
        return self._apply(child, Intent(True, prune, adopt, replace, retain), roll)

    @overload
    def require(self, child: R, **options: Unpack[ApplyOptions]) -> Coroutine[Any, Any, R]: ...
    @overload
    def require(self, child: Mapping[str, Any], **options: Unpack[ApplyOptions]) -> Coroutine[Any, Any, Json]: ...
    @overload
    def require(self, child: Manifests, **options: Unpack[ApplyOptions]) -> Coroutine[Any, Any, builtins.list[Any]]: ...
    def require(
        self,
        child: Object | Manifests,
        *,
        prune: bool | None = None,
        adopt: bool = False,
        replace: bool = False,
        retain: bool = False,
        roll: bool = False,
    ) -> Coroutine[Any, Any, Any]:
        """Apply a child as `apply` does, and return it if it is ready. Otherwise raise `Pending`.

        The function is called again, from its start, when the child changes. Until then the parent is not ready, or is
        `Stalled` if the child has failed, and nothing is pruned, even if the function catches the exception.
        """
        self._children.unfinished_applies += 1
        return self._apply(child, Intent(True, prune, adopt, replace, retain), roll, wait=True)

    @overload
    def ensure(
        self, child: R, *, prune: bool = False, adopt: bool = False, retain: bool = False
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def ensure(
        self, child: Mapping[str, Any], *, prune: bool = False, adopt: bool = False, retain: bool = False
    ) -> Coroutine[Any, Any, Json]: ...
    def ensure(
        self, child: Object, *, prune: bool = False, adopt: bool = False, retain: bool = False
    ) -> Coroutine[Any, Any, Any]:
        """Create a child if it does not exist, and return it as it is stored. One that exists is never overwritten.

        It is for what cannot be made the same way twice, such as a Secret with a generated password. Otherwise it is
        like `apply`, but the child is pruned only with `prune=True`.
        """
        self._children.unfinished_applies += 1
        return self._apply(child, Intent(False, prune, adopt, replace=False, retain=retain))

    def once(self, name: str, effect: Callable[[str], Any], *, input: object = None) -> Coroutine[Any, Any, Any]:
        """Call `effect(key)` unless it has finished for this `input`, and return its result as JSON gives it back.

        `effect` may be async. It runs **at least once** for each new `input`, and not again once its result is
        recorded. If it raises, or the operator stops before the record is written, it runs again with the same `key`,
        so pass that on as an idempotency key. Only the last `input` of each `name` is remembered. The record is in a
        Secret, so `"v1/Secret"` must be in `owns`, and `input` and the result may hold secrets.
        """
        self._children.unfinished_effects += 1
        return self._once(name, effect, input)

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
            namespace = children.ownership.namespace_for(resource, body.get("metadata") or {})
            body = self._current.parent.as_child(body, namespace)
            await children.ownership.confirm_parent()
        record = await self._create(kind, body)
        children.note_created(f"{resource.group}/{resource.kind}", record)
        return self._decode(kind, record)

    async def _apply(self, given: Object | Manifests, intent: Intent, roll: bool = False, wait: bool = False) -> Any:
        current = self._current
        try:
            current.raise_miss()
            step = Step(current, self._children, self._follow, intent, roll, wait)
            with at_priority(current.priority):
                if isinstance(given, Resource | Mapping):
                    kind, body = self._encode(given)
                    return self._decode(kind, await step.apply_one(kind, body))
                objects = [self._encode(each) for each in listed_children(given)]
                records = await step.apply_many(objects)
                return [self._decode(kind, record) for (kind, _), record in zip(objects, records, strict=True)]
        except Exception as error:
            # One child that is merely rejected has been applied, so it is safe from pruning.
            if isinstance(error, Pending) or roll or not isinstance(given, Resource | Mapping):
                self._children.note_cut_short(error)
            raise
        finally:
            self._children.unfinished_applies -= 1

    async def _once(self, name: str, effect: Callable[[str], Any], input: object) -> Any:
        try:
            call = await self._effects.begin(name, input)
            try:
                if not call.record.done:
                    result = effect(call.record.key)
                    await self._effects.finish(call, await result if inspect.isawaitable(result) else result)
            finally:
                self._effects.release(name)
            return self._effects.result(call)
        finally:
            self._children.unfinished_effects -= 1

    async def _follow(self, kind: KindRef, name: str, namespace: str | None) -> Record | None:
        resource, named = self._resource(kind), kind_name(kind)
        if not is_possible_key(*(key := (self._namespace_for(resource, namespace), name))):
            return None
        with at_priority(self._priority):
            try:
                record = await self._sources.shared.dynamic.get(named, resource, key)
            except WatchRefused as refusal:
                text = f"{named} cannot be watched, so it is read again every {REFUSED_WATCH_RETRY:g} s. {refusal}"
                self._current.engine.log_once(logger, logging.WARNING, text, topic=f"unwatchable {named}")
                self._current.depend(named, *key)
                self._current.requeue_after(REFUSED_WATCH_RETRY)
                if (record := await self._sources.writer.read(resource, key)) is None:
                    self._after_empty_read(kind)
                return record
        self._current.depend(named, *key)
        return record

    @property
    def _effects(self) -> Effects:
        self._known_effects = self._known_effects or Effects(self._current)
        return self._known_effects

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

    def _before_request(self) -> None:
        self._current.raise_miss()

    def _note_secret(self, secret: Record | Json) -> None:
        self._current.secrets.append(secret)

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
