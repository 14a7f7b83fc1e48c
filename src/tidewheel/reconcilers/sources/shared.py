"""What all the reconcilers and services of one operator share: the served kinds, views and readiness look-ups."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from tidewheel.objects.records import Key
from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers.options import View
from tidewheel.reconcilers.sources.dynamic import DynamicWatches
from tidewheel.reconcilers.sources.readiness import ReadinessChecker
from tidewheel.reconcilers.sources.source import Source
from tidewheel.runtime.cache.store import Cache
from tidewheel.runtime.engine import Engine, Runnable, StopOrder
from tidewheel.runtime.tasks import Threads
from tidewheel.typed.kinds import decode_as

_THREADS = 32


class SharedState(Runnable):
    """The state that one operator's reconcilers and services have in common."""

    stop_order = StopOrder.CACHES

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.dynamic = DynamicWatches(engine)
        self.threads = Threads(ThreadPoolExecutor(_THREADS, "reconciler"))
        self.readiness = ReadinessChecker(engine)
        self.finalizers: set[str] = set()
        """Those of all the reconcilers."""
        self.served: dict[str, ApiResource] = {}
        """The cluster's resources, by names such as `apps/v1/Deployment`."""
        self.instances: dict[Callable[[], Any], Any] = {}
        """The results of `ctx.shared`, by their factories."""
        self._views: dict[tuple[object, ...], _ViewState] = {}

    async def start(self) -> None:
        self.on_discovery(self._refresh)

    async def close(self) -> None:
        self.dynamic.close()
        self.threads.executor.shutdown(wait=False)

    def on_discovery(self, callback: Callable[[], None]) -> None:
        """Call back whenever the served kinds or namespaces change, until the operator stops."""
        self.engine.discovery.subscribe(lambda: None if self.engine.stopping.is_set() else callback())

    def view_instance(self, view: View[Any], source: Source) -> Any:
        """Return the view's instance, after telling it what has changed. So a view costs nothing between reads."""
        caches = source.caches(None)
        if (key := (view, *source.cache_key)) not in self._views:
            self._views[key] = _ViewState(view, view.factory())
        self._views[key].refresh(source, caches)
        return self._views[key].instance

    def _refresh(self) -> None:
        self.readiness.lookups.clear()
        before = self.served
        self.served = {f"{each.api_version}/{each.kind}": each for each in self.engine.discovery.resources}
        self.dynamic.kinds_changed({name for name, _ in before.items() ^ self.served.items()})


@dataclass
class _ViewState:
    """A view's instance, and what it has been told."""

    view: View[Any]
    instance: Any
    caches: dict[Cache, set[Key]] = field(default_factory=dict)
    """For each, the keys that have changed since the last refresh."""
    keys: set[Key] = field(default_factory=set)

    def refresh(self, source: Source, caches: list[Cache]) -> None:
        if dropped := self.caches.keys() - caches:
            self.caches = {cache: stale for cache, stale in self.caches.items() if cache not in dropped}
            for key in list(self.keys):
                self._update(source, key)
        for cache in caches:
            if cache not in self.caches:
                self.caches[cache] = cache.track(self.keys.__contains__)
            while stale := self.caches[cache]:
                self._update(source, stale.pop())

    def _update(self, source: Source, key: Key) -> None:
        # An object that has left one of the source's caches may be in another.
        if (record := source.peek(key)) is not None:
            try:
                self.instance.update(key, decode_as(self.view.kind, record))
                self.keys.add(key)
                return
            except Exception as error:
                source.warn_skipped(record, "a view", error)
        if key in self.keys:
            self.keys.remove(key)
            self.instance.update(key, None)
