"""An informer: the cache of one kind in one scope, which it keeps in step with lists and events. No I/O."""

import asyncio
import math
from collections.abc import Callable
from typing import Protocol, TypeAlias

from tidewheel.client.errors import RequestError
from tidewheel.client.watch import Snapshot, WatchEvent, WatchPosition
from tidewheel.objects.compression import RecordCompressor, decompressed, partial_record
from tidewheel.objects.records import Record, is_older
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.runtime.cache.shard_filter import ShardFilter
from tidewheel.runtime.cache.store import Cache, is_same_state

# A server that has just started, or has just begun to serve a kind, refuses a watch once or twice.
FAILURE_THRESHOLD = 4

LabelCheck: TypeAlias = Callable[[ShardFilter, Record, str | None, Record | None], None]
"""Is given each object that a filter receives, with the type of its event, if any, and the state that is cached."""


class Subscriber(Protocol):
    """Receives an informer's events. The cache already shows each one, and no method may block."""

    def listed(self, record: Record, changed: bool) -> None:
        """Receive an object of a list. It is `changed` if it differs from what an earlier list and watch had shown."""

    def observed(self, change: WatchEvent) -> None:
        """Receive a change that the watch reported, or a deletion that a list revealed."""

    def synced(self) -> None:
        """Note that every object of a list has been reported, or that a failed watch has resumed."""

    def failed(self, error: RequestError) -> bool:
        """Note that a list or watch failed, and will be tried again. Return True to keep that out of the log."""


class Informer:
    """The cache of one kind in one scope, with its subscribers and the state of its watch."""

    def __init__(self, resource: ApiResource, scope: Scope) -> None:
        self.resource = resource
        self.scope = scope
        self.cache = Cache()
        self.subscribers: list[Subscriber] = []
        """Replaced, never changed in place, so that one may come or go while the others are being told."""
        self.synced = False
        self.failure: str | None = None
        """The last error of a watch that has failed and has yet to recover. Its cache may be behind or wrong."""
        self.was_forbidden = False
        """Whether the last failure was a refusal to let us list or watch."""
        self.failures = 0
        """How many attempts in a row have failed, leaving out those in an outage of the whole server that is over."""
        self.discontinuity: str | None = None
        """Set if the last list showed that earlier resourceVersions no longer hold. It says why, for the log."""
        self.listed_at = -math.inf
        """When the list that the cache began with was asked for."""
        self.task: asyncio.Task[None] | None = None
        self.compressor: RecordCompressor | None = None
        """Set while no subscriber needs `managedFields`."""
        self.takes_writes = not scope.metadata_only
        """Whether the cache takes in the whole objects that writes and live reads return."""
        self.position = WatchPosition()
        self.has_listed = False
        self.filter: ShardFilter | None = None
        """Set if the operator has several shards, and a subscriber could do with its own."""
        self.check_label: LabelCheck = lambda *_: None
        self.is_widening = False
        """Whether it is not `synced` only because it has come to need the other shards too."""

    @property
    def keeps_failing(self) -> bool:
        """Whether the watch has failed more often in a row than a starting API server would explain."""
        return self.failures >= FAILURE_THRESHOLD

    def prepare(self, record: Record) -> Record:
        """Return the form in which an object from a list or from the watch is cached."""
        return partial_record(record) if self.scope.metadata_only else self.compress(record)

    def prepare_listed(self, record: Record) -> Record | None:
        """Do as `prepare` does for an object from a list, but return None if its shard is not cached."""
        return self.prepare(record) if self.filter is None or self._admit(self.filter, record, None) else None

    def prepare_gained(self, shards: frozenset[int], record: Record) -> Record | None:
        """The same for a list of further shards, whose objects are to be added to the cache."""
        assert self.filter is not None
        self.check_label(self.filter, record, None, self.cache.get(record.key))
        return self.prepare(record) if self.filter.covers(record, shards) else None

    def compress(self, record: Record) -> Record:
        return record if self.compressor is None else self.compressor.compress(record)

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        """Replace the cache with a list, and tell the subscribers what it shows."""
        cache, position = self.cache, self.cache.position
        records = snapshot.records if self.compressor else list(map(decompressed, snapshot.records))
        if is_older(snapshot.version, snapshot.watched_until) or cache.is_contradicted_by(records, snapshot.version):
            self.discontinuity = "went backwards, as after a restore of etcd from a snapshot"
        elif any(map(cache.has_other_content, records)):
            self.discontinuity = "stand for other contents, as after a change of a CRD or a restore of etcd"
        else:
            self.discontinuity = None
        if self.discontinuity:
            cache.forget_writes()
        before = {record.key: record for record in cache}
        missing = cache.replace(records, snapshot.version)
        again, self.has_listed, self.synced = self.has_listed, True, True
        self.failure, self.failures = None, 0
        for subscriber in self.subscribers:
            for record in missing:
                subscriber.observed(WatchEvent("DELETED", record))
            for record in cache:
                known = before.get(record.key)
                changed = again and (known is None or not is_same_state(known, record))
                if self.discontinuity or not snapshot.follows_replay:
                    subscriber.listed(record, changed)
                elif changed or is_older(position, record.version):
                    # The second is a write of our own, whose event the watch will now never bring.
                    is_known = known is not None and known.uid == record.uid
                    subscriber.observed(WatchEvent("MODIFIED" if is_known else "ADDED", record))
            subscriber.synced()

    def note_resumed(self) -> None:
        """Note that the watch is open, which ends any failure."""
        if self.failure is not None:
            self.failure, self.failures = None, 0
            for subscriber in self.subscribers:
                subscriber.synced()

    def apply_change(self, change: WatchEvent) -> None:
        """Store a watch event, and tell the subscribers. A name with a new UID is first reported as deleted."""
        record, is_deletion = change.record, change.type == "DELETED"
        known = self.cache.get(record.key)
        is_replaced = known is not None and known.uid != record.uid
        if self.filter is not None:
            # The list of a further shard may have brought a later object of this name.
            is_past = known is not None and is_replaced and is_older(record.version, known.version)
            if is_past or not self._admit(self.filter, record, change.type):
                self.cache.position = record.version
                for each in self.filter.subscribers if is_deletion else ():
                    each.deleted_elsewhere(record)
                return
        if known is not None and is_replaced and not is_deletion:
            self.apply_change(WatchEvent("DELETED", known))
        self.cache.observe(self.prepare(record), deleted=is_deletion)
        for subscriber in self.subscribers:
            subscriber.observed(change)

    def add_shards(self, shards: frozenset[int], records: list[Record]) -> None:
        """Take in the list of further shards. The watch then goes on from where it was, and so catches up with it."""
        assert self.filter is not None
        self.filter.cached |= shards
        if is_older(self.cache.position, self.position.version):
            # A bookmark has taken the watch past these shards' earlier events, so nothing is to wait for those.
            self.cache.position = self.position.version
        added = self.cache.extend(records if self.compressor else map(decompressed, records))
        was_widening, self.is_widening = self.is_widening, False
        self.synced |= was_widening
        for subscriber in self.subscribers:
            for record in added:
                subscriber.listed(record, False)
            if was_widening:
                subscriber.synced()

    def drop_unwanted_shards(self) -> None:
        """Forget the objects of the shards that are no longer wanted."""
        if (filter := self.filter) is not None:
            filter.cached &= (wanted := filter.wanted)
            for record in self.cache.all_known():
                if not filter.covers(record, wanted):
                    self._drop(filter, record)

    def _admit(self, filter: ShardFilter, record: Record, event: str | None) -> bool:
        """Return whether the object's shard is cached. If the object has left those shards, it is dropped."""
        self.check_label(filter, record, event, known := self.cache.get(record.key))
        if filter.covers(record, filter.cached):
            return True
        if known is not None and known.uid == record.uid:
            self._drop(filter, known)
        return False

    def _drop(self, filter: ShardFilter, record: Record) -> None:
        self.cache.forget(record)
        for subscriber in filter.subscribers:
            subscriber.dropped(record)
