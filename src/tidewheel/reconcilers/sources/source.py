"""A source: the watches and caches of one declared kind, across the served namespaces, and the indexes over them."""

import asyncio
import logging
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary

from tidewheel.client.errors import RequestError
from tidewheel.client.limiter import throttled
from tidewheel.client.watch import WatchEvent
from tidewheel.objects.compression import PartialRecord
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.objects.selectors import label_selector
from tidewheel.reconcilers.children.metadata import RECONCILER
from tidewheel.reconcilers.errors import NotCached, WatchFailing
from tidewheel.reconcilers.options import Index, WatchOptions
from tidewheel.reconcilers.sources.multimap import BiMultiMap
from tidewheel.runtime.cache.informer import Informer
from tidewheel.runtime.cache.shard_filter import Need, ShardKey
from tidewheel.runtime.cache.store import Cache
from tidewheel.runtime.engine import Engine
from tidewheel.typed.kinds import decode_as, parse_kind

logger = logging.getLogger("tidewheel.reconcilers")

# Every index files a partial record under this and its namespace, so that a look-up there finds out about it.
_PARTIAL = object()

SourceEvent: TypeAlias = Literal["listed", "changed", "deleted", "dropped"]
"""What happened to an object.

It is `dropped` when its kind or namespace is no longer served, or its shard is no longer cached.
"""
ChangeHandler: TypeAlias = Callable[["Source", Record, SourceEvent], None]


class Source:
    """One kind that a reconciler or service has declared. It subscribes to informers, and reads their caches."""

    takes_writes = True

    def __init__(self, engine: Engine, watch: WatchOptions, changed: ChangeHandler, synced: Callable[[], None]) -> None:
        self.watch = watch
        self.kind = parse_kind(watch.kind)
        self.name = str(self.kind)
        self.group_kind = f"{self.kind.group}/{self.kind.kind}"
        self.selection = (watch.namespace, label_selector(watch.labels), watch.fields)
        self.cache_key: tuple[str | None, ...] = self.selection
        """Sources of one kind that have the same key share their caches."""
        self.resource: ApiResource | None = None
        self.wakes: BiMultiMap[Key, Key] = BiMultiMap()
        """Maps each of its objects to the objects that a change of it wakes."""
        self.shard_key: ShardKey | None = None
        """Set before the watches open, if a replica can do with the objects of its own shards."""
        self._need = Need.OWN_SHARDS
        self._listed = asyncio.Event()
        self._engine = engine
        self._changed = changed
        self._synced = synced
        self._informers: dict[str | None, list[Informer]] = {}
        self._indexes: WeakKeyDictionary[Cache, dict[Index[Any], tuple[set[Key], BiMultiMap[Key, Hashable]]]]
        self._indexes = WeakKeyDictionary()

    def scopes(self, namespace: str | None) -> list[Scope]:
        """Return the watches that together cover one namespace, or the cluster."""
        return [Scope(namespace, *self.selection[1:])]

    def serve(self, resource: ApiResource | None, namespaces: frozenset[str | None]) -> None:
        """Watch the resource in these namespaces, and no others. None means that the kind is not served."""
        namespaces = frozenset([self.watch.namespace]) if self.watch.namespace else namespaces
        watched = frozenset() if resource is None else namespaces if resource.namespaced else frozenset([None])
        before, informers = self._all_informers(), self._engine.informers
        # Subscribing replays a running watch at once, and whoever hears of that will look in the caches.
        self.resource, self._informers = resource, {}
        for namespace in watched:
            assert resource is not None
            self._informers[namespace] = [informers.informer(resource, scope) for scope in self.scopes(namespace)]
        after = self._all_informers()
        for informer in before.keys() - after.keys():
            informers.unsubscribe(informer, self)
            for record in list(informer.cache):
                self._changed(self, record, "dropped")
        for informer in after.keys() - before.keys():
            informer.takes_writes |= self.takes_writes
            scope, key = informer.scope, self.shard_key if self._is_divided(informer.scope) else None
            informers.subscribe(
                informer.resource, scope, self, compressed=not scope.metadata_only, key=key, need=self._need
            )
        self._listed.set()

    def cache_all(self) -> None:
        """Hold each object in full from now on. Only a `ChildSource` does not always."""

    def cache_all_shards(self, because: str) -> None:
        """Cache the other replicas' objects too, from now on."""
        if self.shard_key is not None and self._need is not Need.ALL_OBJECTS:
            self._need = Need.ALL_OBJECTS
            if any(each.filter and each.filter.need is not Need.ALL_OBJECTS for each in self._all_informers()):
                logger.info("This replica caches %s of all shards from now on, since %s.", self.name, because)
            for informer in self._all_informers():
                self._engine.informers.require(informer, Need.ALL_OBJECTS)

    def is_widening(self) -> bool:
        """Return whether the objects of the other shards are on their way."""
        return self.shard_key is not None and any(informer.is_widening for informer in self._all_informers())

    def shard_labels(self, namespace: str | None, key: str) -> dict[str, str]:
        """Return the label to write with an object of that namespace and shard key, if any."""
        for informer in self._covering(namespace):
            if informer.filter is not None and informer.filter.key == self.shard_key:
                return informer.filter.labels_for(key)
        return {}

    async def until_listed(self, namespace: str | None) -> None:
        """Wait until the namespace is cached. Raises `WatchFailing` if its list keeps failing."""
        while self.is_listing(namespace):
            if self.keeps_failing(namespace):
                self._require_cached(namespace)
            self._listed.clear()
            with throttled():
                await self._listed.wait()

    def close(self) -> None:
        """End all subscriptions."""
        informers, self._informers = self._all_informers(), {}
        for informer in informers:
            self._engine.informers.unsubscribe(informer, self)

    def is_ready(self, namespace: str | None) -> bool:
        """Return whether the cache is complete for that namespace, or with None for all of them."""
        if self.resource is None:
            return False
        informers = self._covering(namespace)
        for informer in informers:
            if not informer.synced:
                return False
        return namespace is None or bool(informers)

    def is_healthy(self, namespace: str | None) -> bool:
        """Return whether the namespace is cached, and none of its watches is failing."""
        informers = self._informers.get(None) or self._informers.get(namespace)
        for informer in informers or ():
            if not informer.synced or informer.failure is not None:
                return False
        return informers is not None

    def is_listing(self, namespace: str | None) -> bool:
        """Return whether a watch that covers the namespace has yet to finish its list."""
        return not all(informer.synced for informer in self._covering(namespace))

    def failure(self, namespace: str | None) -> str | None:
        """Return the error of a watch that covers the namespace, and that has failed and has yet to recover."""
        for informer in self._covering(self.watch.namespace or namespace):
            if informer.failure is not None:
                return informer.failure
        return None

    def keeps_failing(self, namespace: str | None) -> bool:
        """Return whether such a watch has failed several times in a row."""
        return any(informer.keeps_failing for informer in self._covering(self.watch.namespace or namespace))

    def __iter__(self) -> Iterator[Record]:
        """Yield what the watches have reported, whether or not that is all."""
        return (record for informer in self._all_informers() for record in informer.cache)

    def peek(self, key: Key) -> Record | None:
        """Return the cached object, without checking that the cache is complete."""
        for informer in self._informers.get(None) or self._informers.get(key[0]) or ():
            if (record := informer.cache.visible(key)) is not None:
                return record
        return None

    def get(self, key: Key) -> Record | None:
        """Return the cached object. Raises `NotCached` if the cache cannot tell."""
        self._require_cached(key[0])
        return self.peek(key)

    def records(self, namespace: str | None) -> Iterator[Record]:
        """Yield the objects in the namespace, or with None in all. Raises `NotCached` like `get`."""
        for cache in self.caches(namespace):
            yield from (record for record in cache.all_visible() if namespace in (None, record.namespace))

    def lookup(self, index: Index[Any], value: Hashable, namespace: str | None) -> Iterator[Record]:
        """Yield the objects that have the value, and all partial ones, of which the index cannot tell."""
        for cache in self.caches(namespace):
            entries = self._entries(index, cache)
            for key in [*entries.keys_of(value), *entries.keys_of((_PARTIAL, namespace))]:
                if namespace in (None, key[0]) and (record := cache.visible(key)) is not None:
                    yield record

    async def fetch_if_partial(self, record: Record) -> Record | None:
        """Return the whole object, from the API server if only its metadata is cached."""
        return await self.fetch(record.key) if type(record) is PartialRecord else record

    async def fetch(self, key: Key) -> Record | None:
        """Read an object from the API server, and show the caches the answer."""
        if (resource := self.resource) is None:
            return None
        cached, live = self.peek(key), await self._engine.writer.read(resource, key)
        if cached is not None and (live is None or live.uid != cached.uid):
            self._engine.informers.learn_deletion(resource, cached)
        if live is not None:
            self.add_to_caches(live)
        return live

    def add_to_caches(self, record: Record) -> None:
        """Show the object in each cache whose selector it now fits, ahead of the watch."""
        if self.resource is not None:
            self._engine.informers.learn_creation(self.resource, record)

    # The informers call the next six.

    def listed(self, record: Record, changed: bool) -> None:
        self._changed(self, record, "changed" if changed else "listed")

    def observed(self, change: WatchEvent) -> None:
        self._changed(self, change.record, "deleted" if change.type == "DELETED" else "changed")

    def dropped(self, record: Record) -> None:
        self._changed(self, record, "dropped")

    def deleted_elsewhere(self, record: Record) -> None:
        """Do nothing, since a reconciler depends on no event."""

    def synced(self) -> None:
        self._listed.set()
        self._synced()

    def failed(self, error: RequestError) -> bool:
        self._listed.set()
        return False

    def warn_skipped(self, record: Record, what: str, error: Exception) -> None:
        """Log that an object is left out of something, because the user's code raised on it."""
        text = f"{self.kind.kind} {record} is left out of {what}: {error!r}"
        self._engine.log_once(logger, logging.WARNING, text)

    def caches(self, namespace: str | None) -> list[Cache]:
        """Return the caches that cover the namespace. Raises `NotCached` like `get`."""
        self._require_cached(namespace)
        return [informer.cache for informer in self._covering(namespace)]

    def _is_divided(self, scope: Scope) -> bool:
        """Return whether the `shard_key` is for the objects of that watch."""
        return True

    def _all_informers(self) -> dict[Informer, None]:
        return dict.fromkeys(informer for informers in self._informers.values() for informer in informers)

    def _covering(self, namespace: str | None) -> Collection[Informer]:
        if None in self._informers:
            return self._informers[None]
        return self._all_informers() if namespace is None else self._informers.get(namespace, ())

    def _require_cached(self, namespace: str | None) -> None:
        # A kind that is not served has no objects.
        if self.resource is not None and not self.is_ready(namespace):
            if failure := self.failure(namespace):
                raise WatchFailing(f"The watch of {self.name} is failing. {failure}")
            where = f"the namespace {namespace!r}" if namespace else "every namespace"
            raise NotCached(f"{self.name} is not cached for {where}. If that is not served, use a live read.")

    def _entries(self, index: Index[Any], cache: Cache) -> BiMultiMap[Key, Hashable]:
        """Bring the index up to date and return it. So an index costs nothing between look-ups."""
        indexes = self._indexes.setdefault(cache, {})
        if index not in indexes:
            entries: BiMultiMap[Key, Hashable] = BiMultiMap()
            indexes[index] = (cache.track(entries.values_of), entries)
        stale, entries = indexes[index]
        while stale:
            key = stale.pop()
            values: list[Hashable] = []
            if type(record := cache.visible(key)) is PartialRecord:
                values = [(_PARTIAL, None), (_PARTIAL, key[0])]
            elif record is not None:
                try:
                    given = index.values(decode_as(index.kind, record))
                    values = [given] if isinstance(given, str) else list(dict.fromkeys(given))
                except Exception as error:
                    self.warn_skipped(record, "an index", error)
            entries.set(key, values)
        return entries


class ChildSource(Source):
    """An owned kind: the reconciler's children in full, and only the metadata of all other objects.

    Children are watched by their label. A second watch brings the metadata of the rest, which shows whether a name is
    taken, and finds children that lack the label. The content of such an object is fetched when a reconcile reads it.
    """

    def __init__(
        self, engine: Engine, watch: WatchOptions, reconciler: str, changed: ChangeHandler, synced: Callable[[], None]
    ) -> None:
        super().__init__(engine, watch, changed, synced)
        self.cache_key = (*self.selection, reconciler)
        self._reconciler = reconciler
        self.is_partial = True
        """Whether the others are watched by their metadata alone."""

    def scopes(self, namespace: str | None) -> list[Scope]:
        # The declared selectors narrow only the others, so that a child is never lost for not fitting them.
        _, labels, fields = self.selection
        others = ",".join(filter(None, [labels, f"{RECONCILER}!={self._reconciler}"]))
        return [
            Scope(namespace, f"{RECONCILER}={self._reconciler}"),
            Scope(namespace, others, fields, metadata_only=self.is_partial),
        ]

    def cache_all(self) -> None:
        """Watch the other objects in full too, from now on."""
        if self.is_partial:
            text = "Every %s is cached from now on, since the reconciler %r reads many besides its children."
            logger.info(text, self.name, self._reconciler)
            self.is_partial = False
            self.serve(self.resource, self._engine.discovery.namespaces)

    def _is_divided(self, scope: Scope) -> bool:
        return scope.labels == f"{RECONCILER}={self._reconciler}"
