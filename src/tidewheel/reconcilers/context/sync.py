"""The `ctx` that a reconciler is given if it is a plain function."""

import asyncio
import builtins
import inspect
import logging
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Unpack, cast, overload

from tidewheel.client.fence import current_fence
from tidewheel.client.public.blocking import LoopCaller
from tidewheel.objects.codec import Json
from tidewheel.objects.selectors import Labels
from tidewheel.readiness import Verdict
from tidewheel.reconcilers.context.base import Changes
from tidewheel.reconcilers.context.context import Context
from tidewheel.reconcilers.context.steps import ApplyOptions, Manifests
from tidewheel.reconcilers.options import Index, Metric, Priority, T
from tidewheel.reconcilers.sources.misses import CacheMiss, CacheMisses
from tidewheel.typed.kinds import KindRef, Object, R

if TYPE_CHECKING:
    from tidewheel.client.public.sync import SyncClient


class SyncContext:
    """What a reconciler that is a plain function is given: the methods of `Context`, with nothing to await.

    The function runs in a thread, and each call waits for the event loop. There is no `view`, since a view would change
    while the thread reads it.
    """

    __slots__ = ("_caller", "_context")

    def __init__(self, context: Context) -> None:
        self._context = context
        self._caller = LoopCaller(asyncio.get_running_loop(), current_fence.get(), context._current.engine.stopping)

    def _on_loop(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        async def call() -> Any:
            # A thread can wait for what the cache lacks, so its function need not be called again.
            misses = CacheMisses()
            while True:
                try:
                    result = method(*args, **kwargs)
                    return await result if inspect.isawaitable(result) else result
                except CacheMiss as miss:
                    self._context._current.miss = None
                    await misses.fill(miss)

        return self._caller.run(call())

    @property
    def logger(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger whose messages name the object."""
        return self._context.logger

    @property
    def client(self) -> "SyncClient":
        """A `SyncClient` like `Context.client`. Its watches and followed logs raise when the operator stops."""
        from tidewheel.client.public.sync import sync_client_for

        return sync_client_for(self._context.client, self._caller)

    def now(self) -> datetime:
        """Return the time in UTC, as `Context.now` does."""
        return self._context.now()

    def monotonic(self) -> float:
        """Return the seconds on a clock that is never set back, as `Context.monotonic` does."""
        return self._context.monotonic()

    def shared(self, factory: Callable[[], T]) -> T:
        """Return the operator's one result of `factory()`, as `Context.shared` does."""
        return cast(T, self._on_loop(self._context.shared, factory))

    def measure(self, metric: Metric, value: float | None = 1, /, **labels: str) -> None:
        """Give a metric a value, as `Context.measure` does."""
        self._on_loop(self._context.measure, metric, value, **labels)

    def is_namespaced(self, kind: KindRef) -> bool:
        """Return whether the kind is namespaced, as `Context.is_namespaced` does."""
        return bool(self._on_loop(self._context.is_namespaced, kind))

    def assess(self, obj: Object, *, consumers: Iterable[Object] = ()) -> Verdict:
        """Return whether an object is ready, as `Context.assess` does."""
        return cast(Verdict, self._on_loop(self._context.assess, obj, consumers=consumers))

    def served_versions(self, kind: KindRef) -> builtins.list[str]:
        """Return each `apiVersion` in which the kind is served, as `Context.served_versions` does."""
        return list(self._on_loop(self._context.served_versions, kind))

    def is_served(self, kind: KindRef) -> bool:
        """Return whether the cluster has the kind, as `Context.is_served` does."""
        return bool(self._on_loop(self._context.is_served, kind))

    def requeue_after(self, delay: float | timedelta) -> None:
        """Ask for another reconcile after `delay` seconds, as `Context.requeue_after` does."""
        self._context.requeue_after(delay)

    def requeue_at(self, moment: datetime) -> None:
        """Ask for another reconcile at `moment`, as `Context.requeue_at` does."""
        self._context.requeue_at(moment)

    def rest(self, delay: float | timedelta) -> None:
        """Put off the next reconcile for `delay` seconds, as `Context.rest` does."""
        self._context.rest(delay)

    def memo(self, factory: Callable[[], T]) -> T:
        """Return this object's one result of `factory()`, as `Context.memo` does."""
        return self._context.memo(factory)

    def set_priority(self, priority: Priority) -> None:
        """Set the priority of requests and of the next reconcile, as `Context.set_priority` does."""
        self._context.set_priority(priority)

    def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        """Store a condition when the reconcile ends, as `Context.set_condition` does."""
        self._context.set_condition(type, status, reason, message)

    def event(self, reason: str, message: str, *, warning: bool = False, about: Object | None = None) -> None:
        """Queue an Event, as `Context.event` does."""
        self._on_loop(self._context.event, reason, message, warning=warning, about=about)

    @overload
    def get(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None: ...
    @overload
    def get(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None: ...
    def get(self, *args: Any, **kwargs: Any) -> Any:
        """Return a cached object, or None, as `Context.get` does."""
        return self._on_loop(self._context.get, *args, **kwargs)

    @overload
    def list(self, kind: type[R], *, namespace: str | None = None, labels: Labels = None) -> builtins.list[R]: ...
    @overload
    def list(self, kind: str, *, namespace: str | None = None, labels: Labels = None) -> builtins.list[Json]: ...
    def list(self, *args: Any, **kwargs: Any) -> Any:
        """Return the cached objects that fit the selector, as `Context.list` does."""
        return self._on_loop(self._context.list, *args, **kwargs)

    def lookup(self, index: Index[T], value: Hashable, *, namespace: str | None = None) -> builtins.list[T]:
        """Return the cached objects that have a value in the index, as `Context.lookup` does."""
        return list(self._on_loop(self._context.lookup, index, value, namespace=namespace))

    @overload
    def follow(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None: ...
    @overload
    def follow(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None: ...
    def follow(self, *args: Any, **kwargs: Any) -> Any:
        """Return an object of any kind, and be woken when it changes, as `Context.follow` does."""
        return self._on_loop(self._context.follow, *args, **kwargs)

    @overload
    def read(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None: ...
    @overload
    def read(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None: ...
    def read(self, *args: Any, **kwargs: Any) -> Any:
        """Return an object from the API server, or None, as `Context.read` does."""
        return self._on_loop(self._context.read, *args, **kwargs)

    @overload
    def read_all(self, kind: type[R], *, namespace: str | None = None, labels: Labels = None) -> builtins.list[R]: ...
    @overload
    def read_all(self, kind: str, *, namespace: str | None = None, labels: Labels = None) -> builtins.list[Json]: ...
    def read_all(self, *args: Any, **kwargs: Any) -> Any:
        """List objects from the API server, as `Context.read_all` does."""
        return self._on_loop(self._context.read_all, *args, **kwargs)

    @overload
    def apply(self, child: R, **options: Unpack[ApplyOptions]) -> R: ...
    @overload
    def apply(self, child: Mapping[str, Any], **options: Unpack[ApplyOptions]) -> Json: ...
    @overload
    def apply(self, child: Manifests, **options: Unpack[ApplyOptions]) -> builtins.list[Any]: ...
    def apply(
        self,
        child: Object | Manifests,
        *,
        prune: bool | None = None,
        adopt: bool = False,
        replace: bool = False,
        retain: bool = False,
        roll: bool = False,
    ) -> Any:
        """Create or update a child, as `Context.apply` does."""
        return self._on_loop(
            self._context.apply, child, prune=prune, adopt=adopt, replace=replace, retain=retain, roll=roll
        )

    @overload
    def require(self, child: R, **options: Unpack[ApplyOptions]) -> R: ...
    @overload
    def require(self, child: Mapping[str, Any], **options: Unpack[ApplyOptions]) -> Json: ...
    @overload
    def require(self, child: Manifests, **options: Unpack[ApplyOptions]) -> builtins.list[Any]: ...
    def require(
        self,
        child: Object | Manifests,
        *,
        prune: bool | None = None,
        adopt: bool = False,
        replace: bool = False,
        retain: bool = False,
        roll: bool = False,
    ) -> Any:
        """Apply a child, and raise `Pending` unless it is ready, as `Context.require` does."""
        return self._on_loop(
            self._context.require, child, prune=prune, adopt=adopt, replace=replace, retain=retain, roll=roll
        )

    @overload
    def ensure(self, child: R, *, prune: bool = False, adopt: bool = False, retain: bool = False) -> R: ...
    @overload
    def ensure(
        self, child: Mapping[str, Any], *, prune: bool = False, adopt: bool = False, retain: bool = False
    ) -> Json: ...
    def ensure(self, child: Object, *, prune: bool = False, adopt: bool = False, retain: bool = False) -> Any:
        """Create a child if it does not exist, as `Context.ensure` does."""
        return self._on_loop(self._context.ensure, child, prune=prune, adopt=adopt, retain=retain)

    def once(self, name: str, effect: Callable[[str], Any], *, input: object = None) -> Any:
        """Call `effect(key)` in this thread unless it has finished for this `input`, as `Context.once` does."""
        effects = self._on_loop(lambda: self._context._effects)
        call = self._on_loop(effects.begin, name, input)
        try:
            if not call.record.done:
                if inspect.isawaitable(result := effect(call.record.key)):
                    # It has not run, so it must not be recorded as done.
                    raise TypeError(f"The reconciler is a plain function, so the effect {name!r} cannot be async.")
                self._on_loop(effects.finish, call, result)
        finally:
            effects.release(name)
        return effects.result(call)

    @overload
    def create(self, new: R, *, owned: bool = False) -> R: ...
    @overload
    def create(self, new: Mapping[str, Any], *, owned: bool = False) -> Json: ...
    def create(self, new: Object, *, owned: bool = False) -> Any:
        """Create an object, as `Context.create` does."""
        return self._on_loop(self._context.create, new, owned=owned)

    @overload
    def patch(self, obj: R, changes: Changes, *, status: bool = False, if_unchanged: bool = True) -> R: ...
    @overload
    def patch(
        self, obj: Mapping[str, Any], changes: Changes, *, status: bool = False, if_unchanged: bool = True
    ) -> Json: ...
    def patch(self, *args: Any, **kwargs: Any) -> Any:
        """Change an object that was read, as `Context.patch` does."""
        return self._on_loop(self._context.patch, *args, **kwargs)

    def delete(self, obj: Object, *, if_unchanged: bool = False) -> None:
        """Delete an object that was read, as `Context.delete` does."""
        self._on_loop(self._context.delete, obj, if_unchanged=if_unchanged)
