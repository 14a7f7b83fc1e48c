"""The watches of one reconciler, and which of its objects a change in each of them wakes."""

from functools import partial
from typing import Protocol

from tidewheel.objects.compression import PartialRecord
from tidewheel.objects.records import Key, Record, controller_of
from tidewheel.reconcilers.children.jobs import JOBS
from tidewheel.reconcilers.children.metadata import named_parent_of, parent_kind_name
from tidewheel.reconcilers.errors import NotCached
from tidewheel.reconcilers.sources.dynamic import Dependencies
from tidewheel.reconcilers.sources.misses import CacheMiss, ShardMiss
from tidewheel.reconcilers.sources.reader import Reader, SourceSet
from tidewheel.reconcilers.sources.shared import SharedState
from tidewheel.reconcilers.sources.source import ChildSource, Source, SourceEvent
from tidewheel.reconcilers.specs import ReconcilerSpec, Watch
from tidewheel.runtime.cache.shard_filter import BY_OWNER, ShardKey
from tidewheel.runtime.election.assignment import key_of, named_key
from tidewheel.runtime.engine import Engine
from tidewheel.typed.kinds import decode_as, kind_name


class EventHandler(Protocol):
    """The controller, which is told what to queue."""

    def primary_changed(self, source: Source, record: Record, event: SourceEvent, /) -> None: ...

    def child_changed(self, parent: Key, source: Source, child: Key, is_fresh: bool) -> None: ...

    def wake(self, key: Key, is_fresh: bool) -> None: ...

    def caches_synced(self) -> None: ...


class Watches(SourceSet):
    """The sources of one reconciler. It maps a change in any of them to the objects to reconcile."""

    def __init__(
        self, shared: SharedState, spec: ReconcilerSpec, handler: EventHandler, can_leave_selector: bool
    ) -> None:
        engine = shared.engine
        self.spec = spec
        self._handler = handler
        self.primary = Source(engine, spec.primary, handler.primary_changed, self._synced)
        self.owned = [self._owned_source(engine, watch) for watch in spec.owns]
        self._watched = {Source(engine, each, self._other_changed, self._synced): each for each in spec.watches}
        super().__init__(shared, "reconciler", spec.name, [self.primary, *self.owned, *self._watched])
        self.required = [source for source in self.required if source not in self.owned]
        self.jobs = next((source for source in self.owned if source.group_kind == JOBS), None)
        self.has_remote_children = spec.has_remote_children
        self.dependencies = Dependencies(handler.wake)
        self.wakes_readers = {source.name for source, watch in self._watched.items() if watch.keys is None}
        """The kinds that wake whoever read them."""
        self.owned_by_name = {source.name: source for source in self.owned}
        self._unmapped: dict[tuple[Source, Key], Record] = {}
        shared.dynamic.readers.append(self.dependencies)
        if engine.shards is not None and engine.shards.count > 1:
            self._divide(can_leave_selector)

    def shard_key_of(self, record: Record) -> str:
        """Return the key that decides the shard of one of the reconciler's own objects."""
        name = None
        if self.spec.shard_key is not None and type(record) is not PartialRecord:
            try:
                name = str(self.spec.shard_key(decode_as(self.spec.primary.kind, record)))
            except Exception as error:
                # Every replica fails alike, so the object still has exactly one.
                self.primary.warn_skipped(record, f"the shard_key of {self.spec.name!r}", error)
        return key_of(record, name)

    def cache_children_of(self, parent: Record) -> None:
        """Make sure that the children of a parent in one of our shards are cached, wherever they are filed."""
        if self.primary.shard_key is not None and self.owned and controller_of(parent) is not None:
            for source in self.owned:
                source.cache_all_shards(f"the shard of {self.primary.kind.kind} {parent} is that of its controller")

    def _divide(self, can_leave_selector: bool) -> None:
        """Have the sources cache only this replica's shards, where an object itself shows which shard it is in."""
        if self.spec.shard_key is None:
            self.primary.shard_key = BY_OWNER
            for source in (each for each in self.owned if isinstance(each, ChildSource)):
                source.shard_key = ShardKey(f"children of {self.spec.name}", partial(self._child_key, source))
        elif not can_leave_selector:
            # Otherwise the object of another shard would pass for one that has left the selector.
            self.primary.shard_key = ShardKey(f"key of {self.spec.name}", self.shard_key_of)

    def _child_key(self, source: Source, child: Record) -> str | None:
        parent = self._parent_of(source, child) if self.primary.resource is not None else None
        return None if parent is None else named_key(*parent)

    def _parent_of(self, source: Source, child: Record) -> Key | None:
        owner, parent = controller_of(child), self.primary.kind
        if owner and owner.kind == parent.kind and owner.api_version.rpartition("/")[0] == parent.group:
            key = self._primary_key(child.namespace, owner.name)
            # The cached parent's own key is equal, and saves memory.
            return known.key if (known := self.primary.peek(key)) else key
        if owner is None and (named := named_parent_of(child)) and named[0] == parent_kind_name(parent):
            is_allowed = source.watch.cross_namespace or named[1][0] == child.namespace
            return self._primary_key(*named[1]) if is_allowed else None
        return None

    def _owned_source(self, engine: Engine, watch: Watch) -> Source:
        """Make the source of an owned kind. If the whole kind is cached anyway, that cache serves for children."""
        for other in (self.spec.primary, *self.spec.watches):
            is_whole = not (other.labels or other.fields or watch.labels or watch.fields)
            if is_whole and (kind_name(other.kind), other.namespace) == (kind_name(watch.kind), watch.namespace):
                return Source(engine, watch, self._child_changed, self._synced)
        return ChildSource(engine, watch, self.spec.name, self._child_changed, self._synced)

    def _synced(self) -> None:
        waiting, self._unmapped = self._unmapped, {}
        for (source, _), record in waiting.items():
            self._map(source, record, is_fresh=False)
        self._handler.caches_synced()

    def _child_changed(self, source: Source, record: Record, event: SourceEvent) -> None:
        key = record.key
        # An object that has left one of the source's caches may be in another.
        present = source.peek(key) if event in ("deleted", "dropped") else record
        before, parent = source.wakes.values_of(key), self._parent_of(source, present or record)
        owners = [] if parent is None else [parent]
        source.wakes.set(key, owners if present else ())
        for each in {*before, *owners}:
            self._handler.child_changed(each, source, key, event != "listed")
        self.dependencies.wake_readers(source.name, record, event != "listed", ignoring=owners)

    def _other_changed(self, source: Source, record: Record, event: SourceEvent) -> None:
        if self._watched[source].keys is None:
            self.dependencies.wake_readers(source.name, record, event != "listed")
        else:
            self._map(source, record, event != "listed")

    def _map(self, source: Source, record: Record, is_fresh: bool) -> None:
        """Wake the keys that `Watch.keys` gives for the object now, and those that it gave before."""
        before = source.wakes.values_of(record.key)
        watch, keys = self._watched[source], []
        assert watch.keys is not None
        try:
            given = watch.keys(decode_as(watch.kind, record), Reader(self, record.namespace))
            named = [given] if isinstance(given, str) else given
            pairs = ((record.namespace, each) if isinstance(each, str) else each for each in named)
            keys = [self._primary_key(namespace, name) for namespace, name in pairs]
        except CacheMiss as miss:
            self._unmapped[source, record.key] = record
            if not isinstance(miss, ShardMiss):
                miss.source.cache_all()
        except Exception as error:
            if isinstance(error, NotCached) and not all(each.is_ready(None) for each in self.sources):
                self._unmapped[source, record.key] = record
            else:
                source.warn_skipped(record, f"the watches of {self.spec.name!r}", error)
        source.wakes.set(record.key, keys if source.peek(record.key) else ())
        for key in (*before, *keys):
            self._handler.wake(key, is_fresh)

    def _primary_key(self, namespace: str | None, name: str) -> Key:
        resource = self.primary.resource
        return (namespace if resource is None or resource.namespaced else None, name)
