"""The kinds that one reconciler or service has declared, and the `Reader` that reads their caches."""

import builtins
import logging
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NoReturn, overload

from tidewheel.objects.codec import Json
from tidewheel.objects.compression import PartialRecord
from tidewheel.objects.records import Key, Record, labels_of
from tidewheel.objects.selectors import Labels, all_hold, label_selector, parse_labels
from tidewheel.reconcilers.children.metadata import decode_for_user
from tidewheel.reconcilers.errors import NotCached
from tidewheel.reconcilers.options import Index, T, V, View
from tidewheel.reconcilers.sources.misses import CacheMiss, ShardMiss
from tidewheel.reconcilers.sources.shared import SharedState
from tidewheel.reconcilers.sources.source import ChildSource, Source, logger
from tidewheel.runtime.writes import Writer
from tidewheel.typed.errors import InvalidObject
from tidewheel.typed.kinds import KindRef, R, kind_name

ALL_NAMESPACES = "*"


class SourceSet:
    """The sources of one reconciler or service, and the writer that has its name."""

    def __init__(self, shared: SharedState, role: str, name: str, sources: Sequence[Source]) -> None:
        self.shared, self.engine = shared, shared.engine
        self.writer = Writer(self.engine.client, self.engine.informers, f"tidewheel/{name}")
        self.sources = sources
        self.required = [source for source in sources if not source.watch.optional]
        """Those whose kinds must be served before any work is done."""
        self.unserved = self.required
        self._owner = f"The {role} {name!r}"
        # Of two declarations of one kind, reads use the one without selectors.
        narrowest_first = sorted(sources, key=lambda each: (not any(each.selection[1:]), not each.watch.namespace))
        self._readable = {source.name: source for source in narrowest_first}

    def serve(self) -> None:
        """Bring each source in line with discovery, and warn of kinds that the cluster does not serve."""
        engine = self.engine
        for source in self.sources:
            if (resource := self.shared.served.get(source.name)) is None and not source.watch.optional:
                who = f"{self._owner} waits for it" if source in self.required else "A reconcile that applies one waits"
                is_custom = source.kind.is_declared or "." in source.kind.group
                advice = " If it is this operator's own: tidewheel crds ... | kubectl apply -f -" if is_custom else ""
                engine.log_once(logger, logging.WARNING, f"The cluster does not serve {source.name}. {who}.{advice}")
            source.serve(resource, engine.discovery.namespaces)
        self.unserved = [source for source in self.required if source.resource is None]

    def close(self) -> None:
        """Close every source."""
        for source in self.sources:
            source.close()

    def is_ready(self, namespace: str | None, ignoring: Collection[Source] = ()) -> bool:
        """Return whether each kind that is served is cached for an object in that namespace."""
        for source in self.sources:
            # The namespace of an object that is watched on its own says nothing about what it will read.
            needed = None if source.watch.namespace or self.sources[0].watch.namespace else namespace
            if source.resource is not None and not source.is_ready(needed) and source not in ignoring:
                return False
        return True

    def waiting_for(self) -> list[str]:
        """Name the lists that are missing before the operator is ready."""
        listing = (source for source in self.sources if source.is_listing(None))
        return [f"the list of {source.name}" for source in (*listing, *self.unserved)]

    def failing(self, namespace: str | None) -> list[Source]:
        """Return the sources whose watch for an object in that namespace has failed, and has yet to recover."""
        return [source for source in self.sources if source.failure(namespace)]

    def is_healthy(self, namespace: str | None) -> bool:
        """Return whether every kind is cached for that namespace and no watch has failed, as is usual."""
        for source in self.sources:  # noqa: SIM110 (this runs before every reconcile, and a generator is slower)
            if not source.is_healthy(namespace):
                return False
        return True

    def readable(self, name: str) -> Source:
        """Return the source that answers reads of the kind. Raises `NotCached` if there is none."""
        if (source := self._readable.get(name)) is None:
            raise NotCached(f"{name} is not cached. Add it to watches=, or use a live read.")
        return source

    def cached(self, name: str, key: Key) -> Record | None:
        """Return the object from any cache that has it whole."""
        source = self._readable.get(name)
        record = source.peek(key) if source else None
        return self.shared.dynamic.peek(name, key) if record is None or type(record) is PartialRecord else record


class Reader:
    """Reads declared kinds from the cache. The `keys` function of a `Watch` is given one, and every context is one.

    A read costs no request, shows the operator's own writes, and returns copies that you may change. A kind is a
    `Resource` class, which gives instances, or a string such as `"v1/Secret"`, which gives dicts. `namespace` defaults
    to that of the kind's `Watch`, or else of the object at hand, and `"*"` means all that are served. A read raises
    `NotCached` if the kind is not declared, or is not cached for that namespace.
    """

    __slots__ = ("_namespace", "_sources")

    def __init__(self, sources: SourceSet, namespace: str | None) -> None:
        self._sources = sources
        self._namespace = namespace

    @overload
    def get(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None: ...
    @overload
    def get(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None: ...
    def get(self, kind: KindRef, name: str, *, namespace: str | None = None) -> Any:
        """Return the object of that name, or None. Raises `InvalidObject` if it does not fit its class."""
        source, namespace = self._source(kind, namespace)
        if namespace is None and source.resource and source.resource.namespaced:
            raise TypeError(f"{source.name} is namespaced, so say which namespace {name!r} is in.")
        self._before_read(source, namespace, name)
        if (record := source.get((namespace, name))) is None:
            self._require_all_shards(source)
        self._after_get(source, (namespace, name), record)
        if record is None:
            return None
        self._require_whole(source, namespace, [record], is_list=False)
        return self._decode(kind, record)

    @overload
    def list(self, kind: type[R], *, namespace: str | None = None, labels: Labels = None) -> builtins.list[R]: ...
    @overload
    def list(self, kind: str, *, namespace: str | None = None, labels: Labels = None) -> builtins.list[Json]: ...
    def list(self, kind: KindRef, *, namespace: str | None = None, labels: Labels = None) -> Any:
        """Return the objects that fit the `labels` selector, in order of namespace and name.

        An object that does not fit its class is left out, with a warning.
        """
        source, namespace = self._source(kind, namespace)
        self._require_all_shards(source)
        self._before_read(source, namespace, None)
        records: Iterable[Record] = source.records(namespace)
        if requirements := parse_labels(label_selector(labels) or ""):
            records = (each for each in records if all_hold(requirements, labels_of(each)))
        return self._decode_all(kind, source, namespace, records)

    def lookup(self, index: Index[T], value: Hashable, *, namespace: str | None = None) -> builtins.list[T]:
        """Return the objects for which the index's function gives that value, in the order of `list`."""
        source, namespace = self._source(index.kind, namespace)
        self._require_all_shards(source)
        self._before_read(source, namespace, None)
        return self._decode_all(index.kind, source, namespace, source.lookup(index, value, namespace))

    def view(self, view: View[V], *, wake: bool = True) -> V:
        """Return the view's one instance, after telling it of every change so far.

        In a reconcile, the next change of the kind wakes the object at hand, unless `wake` is false.
        """
        source, _ = self._source(view.kind, ALL_NAMESPACES)
        self._require_all_shards(source)
        if isinstance(source, ChildSource) and source.is_partial:
            self._raise_miss(CacheMiss(source, None, []))
        if wake:
            self._before_read(source, None, None)
        instance: V = self._sources.shared.view_instance(view, source)
        return instance

    def is_served(self, kind: KindRef) -> bool:
        """Return whether the cluster has the kind. In a reconcile, the kind's arrival wakes the object.

        Raises `NotCached` if the kind's API does not answer, so that nobody can tell.
        """
        name = kind_name(kind)
        if name in self._sources.shared.served:
            return True
        self._after_unserved_kind(name)
        if self._sources.engine.discovery.is_unavailable(name.rpartition("/")[0]):
            raise NotCached(f"The API of {name} does not answer, so nobody can tell whether it has objects.")
        return False

    def _source(self, kind: KindRef, namespace: str | None) -> tuple[Source, str | None]:
        source = self._sources.readable(kind_name(kind))
        if source.resource is None and self.is_served(kind):
            raise NotCached(f"{source.name} is not cached yet.")
        if namespace == ALL_NAMESPACES or (source.resource and not source.resource.namespaced):
            namespace = None
        else:
            namespace = namespace or source.watch.namespace or self._namespace
        if source.is_widening():
            self._raise_miss(ShardMiss(source, namespace, []))
        if isinstance(source, ChildSource) and not source.is_partial and source.is_listing(namespace):
            self._raise_miss(CacheMiss(source, namespace, []))
        return source, namespace

    def _decode_all(
        self, kind: KindRef, source: Source, namespace: str | None, records: Iterable[Record]
    ) -> builtins.list[Any]:
        # While its label changes, an object may be in two caches of the source. The first is that of `get`.
        distinct = {record.key: record for record in reversed([*records])}.values()
        self._require_whole(source, namespace, distinct, is_list=True)
        found = []
        for record in sorted(distinct, key=lambda each: (each.namespace or "", each.name)):
            try:
                found.append(self._decode(kind, record))
            except InvalidObject as error:
                source.warn_skipped(record, "a list", error)
        if not found:
            self._after_empty_read(kind)
        return found

    def _require_all_shards(self, source: Source) -> None:
        """Prepare for a read whose answer may lie in any shard."""
        if source.shard_key is not None:
            source.cache_all_shards("a reconciler looks for more than its own")
            if source.is_widening():
                self._raise_miss(ShardMiss(source, None, []))

    def _require_whole(self, source: Source, namespace: str | None, records: Iterable[Record], is_list: bool) -> None:
        if isinstance(source, ChildSource) and (keys := [each.key for each in records if type(each) is PartialRecord]):
            self._raise_miss(CacheMiss(source, namespace, keys, is_list))

    # `Context` overrides the rest, since only a reconcile is woken by what it has read, and can be run again.

    def _decode(self, kind: KindRef, record: Record) -> Any:
        return decode_for_user(kind, record)

    def _raise_miss(self, miss: CacheMiss) -> NoReturn:
        raise miss

    def _before_read(self, source: Source, namespace: str | None, name: str | None) -> None:
        """Take note of what is about to be read."""

    def _after_get(self, source: Source, key: Key, record: Record | None) -> None:
        """Take note of what `get` has found."""

    def _after_empty_read(self, kind: KindRef) -> None:
        """Take note that a list or a live read has found nothing."""

    def _after_unserved_kind(self, name: str) -> None:
        """Take note that the cluster does not serve a kind."""
