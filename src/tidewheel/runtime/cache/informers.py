"""Informers: one watch and one cache for each kind and scope, shared by all who subscribe to it."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, suppress
from typing import Protocol

from tidewheel.client.api import RestClient
from tidewheel.client.errors import ApiError, Forbidden, NotFound, RequestError, Unreachable
from tidewheel.client.fence import current_fence
from tidewheel.client.limiter import NORMAL, set_priority
from tidewheel.client.watch import PAGE_SIZE, ListStarted, Snapshot, WatchEvent, WatchStarted, list_and_watch
from tidewheel.objects.compression import RecordCompressor, decompressed, partial_record
from tidewheel.objects.records import Record, is_older, labels_of
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.objects.selectors import all_hold, parse_labels
from tidewheel.runtime.cache.store import Cache, is_same_state
from tidewheel.runtime.observability.logs import LogOnce

# A server that has just started, or has just begun to serve a kind, refuses a watch once or twice.
_FAILURE_THRESHOLD = 4

logger = logging.getLogger("tidewheel.watch")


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
        self._listed_before = False

    @property
    def keeps_failing(self) -> bool:
        """Whether the watch has failed more often in a row than a starting API server would explain."""
        return self.failures >= _FAILURE_THRESHOLD

    def prepare(self, record: Record) -> Record:
        """Return the form in which an object from a list or from the watch is cached."""
        return partial_record(record) if self.scope.metadata_only else self.compress(record)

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
        again, self._listed_before, self.synced = self._listed_before, True, True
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
        known = self.cache.get(change.record.key)
        if known is not None and known.uid != change.record.uid and change.type != "DELETED":
            self.apply_change(WatchEvent("DELETED", known))
        self.cache.observe(self.prepare(change.record), deleted=change.type == "DELETED")
        for subscriber in self.subscribers:
            subscriber.observed(change)


class Informers:
    """All the informers of one operator. Each watches for as long as it has an active subscriber."""

    def __init__(self, client: RestClient, log_once: LogOnce, spawn: Callable[..., asyncio.Task[None]]) -> None:
        self.page_size = PAGE_SIZE
        self.on_unserved: Callable[[], None] = lambda: None
        """Called when a kind that is being watched turns out not to be served."""
        self.on_restore: list[Callable[[], None]] = []
        """Each is called when a list shows that etcd was restored, once the subscribers have been told the objects."""
        self.on_failure: list[Callable[[], None]] = []
        """Each is called when a watch turns out to keep failing."""
        self._client = client
        self._log_once = log_once
        self._spawn = spawn
        self._informers: dict[tuple[ApiResource, str | None], dict[Scope, Informer]] = {}
        self._suspended: set[tuple[Informer, int]] = set()
        self._server_is_back = asyncio.Event()

    def informer(self, resource: ApiResource, scope: Scope) -> Informer:
        """Return the informer for this kind and scope, without starting its watch."""
        scopes = self._informers.setdefault((resource, scope.namespace), {})
        return scopes.get(scope) or scopes.setdefault(scope, Informer(resource, scope))

    def subscribe(
        self, resource: ApiResource, scope: Scope, subscriber: Subscriber, *, compressed: bool = False
    ) -> Informer:
        """Add a subscriber, and start the watch if need be. If it has synced, its objects are reported at once.

        `compressed` means that this subscriber does not read `managedFields`, so they may be cached compressed.
        """
        informer = self.informer(resource, scope)
        if compressed and not informer.subscribers:
            informer.compressor = RecordCompressor()
        elif not compressed and informer.compressor is not None:
            informer.compressor = None
            for record in list(informer.cache):
                informer.cache.learn(decompressed(record))
        informer.subscribers = [*informer.subscribers, subscriber]
        if informer.synced:
            for record in informer.cache:
                subscriber.listed(record, False)
            subscriber.synced()
        self._start_or_stop(informer)
        return informer

    def unsubscribe(self, informer: Informer, subscriber: Subscriber) -> None:
        """Remove a subscriber. The last one takes the watch and the cache with it."""
        informer.subscribers = [other for other in informer.subscribers if other is not subscriber]
        self._suspended.discard((informer, id(subscriber)))
        self._start_or_stop(informer)
        if not informer.subscribers:
            key = (informer.resource, informer.scope.namespace)
            del self._informers[key][informer.scope]
            if not self._informers[key]:
                del self._informers[key]

    def suspend(self, informer: Informer, subscriber: Subscriber, suspended: bool) -> None:
        """Suspend or resume a subscriber. While all are suspended the watch is closed, and it resumes with a list."""
        (self._suspended.add if suspended else self._suspended.discard)((informer, id(subscriber)))
        self._start_or_stop(informer)

    def running(self) -> list[Informer]:
        """Return the informers whose watches are running."""
        return [each for scopes in self._informers.values() for each in scopes.values() if each.task is not None]

    def restart(self, informer: Informer) -> None:
        """List again. The cache serves as it is meanwhile."""
        if informer.task is not None:
            informer.task.cancel()
            informer.task = None
            self._start_or_stop(informer)

    def learn(self, resource: ApiResource, record: Record) -> None:
        """Show each cache of the object a state that a write or a live read returned."""
        for informer in self._informers_for(resource, record):
            informer.cache.learn(informer.compress(record))

    def learn_creation(self, resource: ApiResource, record: Record) -> None:
        """Show an object that we have created to each cache whose selector it is known to fit."""
        for informer in self._informers_for(resource, record):
            # Only the server can tell whether the object fits a field selector, so that waits for the watch.
            if not informer.scope.fields and not informer.scope.shard and _has_labels(record, informer.scope.labels):
                informer.cache.learn_creation(informer.compress(record))

    def learn_deletion(self, resource: ApiResource, record: Record) -> None:
        """Hide an object that we have deleted, until the watch reports the deletion."""
        for informer in self._informers_for(resource, record):
            informer.cache.learn_deletion(record)

    def _informers_for(self, resource: ApiResource, record: Record) -> Iterator[Informer]:
        for namespace in {None, record.namespace}:
            for informer in self._informers.get((resource, namespace), {}).values():
                if informer.takes_writes:
                    yield informer

    def _start_or_stop(self, informer: Informer) -> None:
        wanted = any((informer, id(subscriber)) not in self._suspended for subscriber in informer.subscribers)
        if wanted and informer.task is None:
            # If it crashes the operator stops, since to run on without a watch would silently lose its events.
            informer.task = self._spawn(self._run(informer), f"watch {informer.resource}")
        elif not wanted and informer.task is not None:
            informer.task.cancel()
            informer.task, informer.synced = None, False

    async def _run(self, informer: Informer) -> None:
        set_priority(NORMAL)
        # A reconcile may have opened this watch, and what its subscribers start is not that reconcile's work.
        current_fence.set(None)
        reported: str | None = None
        asked_at, was_unreachable = -math.inf, False
        resource, scope = informer.resource, informer.scope
        items = list_and_watch(self._client, resource, scope, self.page_size, informer.prepare, self._await_server)
        async with aclosing(items):
            async for item in items:
                if isinstance(item, WatchEvent):
                    informer.apply_change(item)
                elif isinstance(item, ListStarted):
                    asked_at = time.monotonic()
                    informer.cache.expect_list()
                elif isinstance(item, Snapshot):
                    if was_unreachable:
                        self._end_outage()
                        was_unreachable = False
                    if scope.shard and not item.sharded:
                        text = f"The server ignores the shard selector of {resource}, so every replica gets all."
                        self._log_once(logger, logging.ERROR, text)
                    informer.listed_at = asked_at
                    informer.apply_snapshot(item)
                    if informer.discontinuity:
                        self._report_restore(informer)
                elif isinstance(item, WatchStarted):
                    informer.note_resumed()
                    if reported is not None and self._log_once.reset(reported):
                        logger.info("Watching %s again.", informer.resource)
                    reported = None
                else:
                    was_unreachable |= isinstance(item, Unreachable)
                    self._note_failure(informer, item)
                    if any([subscriber.failed(item) for subscriber in informer.subscribers]):  # noqa: C419
                        continue
                    # A server answers 429 while it fills its cache of a kind, as it does just after a CRD is created.
                    if isinstance(item, ApiError) and item.code == 429 and not informer.keeps_failing:
                        logger.debug("%s Tidewheel keeps trying.", item)
                    else:
                        reported = self._report(item)

    async def _await_server(self, seconds: float) -> None:
        """Back off, but only until another watch gets through, since a reconciler waits for all of its watches."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._server_is_back.wait(), seconds)

    def _end_outage(self) -> None:
        self._server_is_back.set()
        self._server_is_back = asyncio.Event()
        for informer in self.running():
            informer.failures = 0

    def _note_failure(self, informer: Informer, error: RequestError) -> None:
        # A kind that is not served may never come back, and nothing is to wait for it.
        if not isinstance(error, NotFound):
            informer.failure, informer.failures = str(error), informer.failures + 1
            informer.was_forbidden = isinstance(error, Forbidden)
            for listener in self.on_failure if informer.failures == _FAILURE_THRESHOLD else ():
                listener()

    def _report_restore(self, informer: Informer) -> None:
        logger.warning(
            "The resourceVersions of %s%s %s. Tidewheel has listed them again, and goes on from what is stored now.",
            informer.resource,
            f" in the namespace {informer.scope.namespace!r}" if informer.scope.namespace else "",
            informer.discontinuity,
        )
        for listener in self.on_restore:
            listener()

    def _report(self, error: RequestError) -> str:
        if isinstance(error, NotFound):
            self.on_unserved()
        text = f"{error} Tidewheel keeps trying."
        self._log_once(logger, logging.WARNING if isinstance(error, NotFound) else logging.ERROR, text)
        return text


def _has_labels(record: Record, selector: str | None) -> bool:
    return not selector or all_hold(parse_labels(selector), labels_of(record))
