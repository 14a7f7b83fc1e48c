"""Informers: one watch and one cache for each kind and scope, shared by all who subscribe to it."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import cast

from tidewheel.client.api import RestClient
from tidewheel.client.errors import ApiError, Forbidden, NotFound, RequestError, Unreachable
from tidewheel.client.fence import current_fence
from tidewheel.client.limiter import NORMAL, set_priority
from tidewheel.client.watch import (
    PAGE_SIZE,
    ListStarted,
    Snapshot,
    WatchEvent,
    WatchPosition,
    WatchStarted,
    list_and_watch,
    list_objects,
)
from tidewheel.objects.backoff import backoff, jittered
from tidewheel.objects.compression import RecordCompressor, decompressed
from tidewheel.objects.records import Record, labels_of
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.objects.selectors import all_hold, parse_labels
from tidewheel.runtime.cache.informer import FAILURE_THRESHOLD, Informer, LabelCheck, Subscriber
from tidewheel.runtime.cache.shard_filter import Need, ShardFilter, ShardKey, ShardSubscriber
from tidewheel.runtime.election.shards import Shards
from tidewheel.runtime.observability.logs import LogOnce

logger = logging.getLogger("tidewheel.watch")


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
        self._sharding: tuple[Shards, LabelCheck] | None = None

    def informer(self, resource: ApiResource, scope: Scope) -> Informer:
        """Return the informer for this kind and scope, without starting its watch."""
        scopes = self._informers.setdefault((resource, scope.namespace), {})
        return scopes.get(scope) or scopes.setdefault(scope, Informer(resource, scope))

    def subscribe(
        self,
        resource: ApiResource,
        scope: Scope,
        subscriber: Subscriber,
        *,
        compressed: bool = False,
        key: ShardKey | None = None,
        need: Need = Need.ALL_OBJECTS,
    ) -> Informer:
        """Add a subscriber, and start the watch if need be. If it has synced, its objects are reported at once.

        `compressed` means that this subscriber does not read `managedFields`, so they may be cached compressed. A
        `ShardSubscriber` gives the `key` that divides the objects, and how many of them it has a `need` for.
        """
        informer = self.informer(resource, scope)
        if key is not None and self._sharding is not None:
            if informer.filter is None:
                shards, informer.check_label = self._sharding
                informer.filter = ShardFilter(shards, resource, key, Need.ALL_OBJECTS if informer.subscribers else need)
            informer.filter.subscribers = [*informer.filter.subscribers, cast(ShardSubscriber, subscriber)]
        if informer.filter is not None:
            self.require(informer, need if key == informer.filter.key else Need.ALL_OBJECTS)
        if compressed and not informer.subscribers:
            informer.compressor = RecordCompressor()
        elif not compressed and informer.compressor is not None:
            informer.compressor = None
            for record in list(informer.cache):
                informer.cache.learn(decompressed(record))
        informer.subscribers = [*informer.subscribers, subscriber]
        if informer.synced or informer.is_widening:
            for record in informer.cache:
                subscriber.listed(record, False)
        if informer.synced:
            subscriber.synced()
        self._start_or_stop(informer)
        return informer

    def unsubscribe(self, informer: Informer, subscriber: Subscriber) -> None:
        """Remove a subscriber. The last one takes the watch and the cache with it."""
        informer.subscribers = [other for other in informer.subscribers if other is not subscriber]
        if informer.filter is not None:
            informer.filter.subscribers = [each for each in informer.filter.subscribers if id(each) != id(subscriber)]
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
        informer.position = WatchPosition()
        self._reopen(informer)

    def divide(self, shards: Shards, check_label: LabelCheck) -> None:
        """From now on, cache only the wanted shards wherever the subscribers can do with those."""
        self._sharding = shards, check_label

    def follow_shards(self) -> None:
        """Bring the caches in line with the shards that are wanted now."""
        divided = [each for each in self.running() if each.filter and each.filter.need is not Need.ALL_OBJECTS]
        for informer in divided:
            informer.drop_unwanted_shards()
            self._reopen(informer)
        if divided:
            _release_free_memory()

    def require(self, informer: Informer, need: Need) -> None:
        """Have the informer serve at least this need from now on. It is not `synced` until it does."""
        if (filter := informer.filter) is not None and filter.need < need:
            filter.need = need
            if informer.synced and need is Need.ALL_OBJECTS and filter.cached != filter.wanted:
                informer.synced, informer.is_widening = False, True
            self._reopen(informer)

    def learn(self, resource: ApiResource, record: Record) -> None:
        """Show each cache of the object a state that a write or a live read returned."""
        for informer in self._informers_for(resource, record):
            informer.cache.learn(informer.compress(record))

    def learn_creation(self, resource: ApiResource, record: Record) -> None:
        """Show an object that we have created to each cache whose selector it is known to fit."""
        for informer in self._informers_for(resource, record):
            # Only the server can tell whether the object fits a field selector, so that waits for the watch.
            scope, filter = informer.scope, informer.filter
            is_in_shards = filter is None or filter.covers(record, filter.wanted)
            if not scope.fields and not scope.shard and _has_labels(record, scope.labels) and is_in_shards:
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

    def _reopen(self, informer: Informer) -> None:
        if informer.task is not None:
            informer.task.cancel()
            informer.task = None
            self._start_or_stop(informer)

    def _start_or_stop(self, informer: Informer) -> None:
        wanted = any((informer, id(subscriber)) not in self._suspended for subscriber in informer.subscribers)
        if wanted and informer.task is None:
            # If it crashes the operator stops, since to run on without a watch would silently lose its events.
            informer.task = self._spawn(self._run(informer), f"watch {informer.resource}")
        elif not wanted and informer.task is not None:
            informer.task.cancel()
            informer.task, informer.synced, informer.position = None, False, WatchPosition()

    async def _run(self, informer: Informer) -> None:
        set_priority(NORMAL)
        # A reconcile may have opened this watch, and what its subscribers start is not that reconcile's work.
        current_fence.set(None)
        reported: str | None = None
        asked_at, was_unreachable = -math.inf, False
        resource, scope, prepare = informer.resource, informer.scope, informer.prepare_listed
        if informer.filter is not None:
            reported = await self._list_further_shards(informer, informer.filter)
            scope = informer.filter.narrowed(scope, informer.filter.cached)
        items = list_and_watch(
            self._client, resource, scope, self.page_size, prepare, self._await_server, informer.position
        )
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
                    reported = self._on_error(informer, item) or reported

    async def _list_further_shards(self, informer: Informer, filter: ShardFilter) -> str | None:
        """Add the shards that are wanted and not cached. Return the last failure that was logged."""
        reported, failures = None, 0
        if not informer.has_listed:
            filter.cached = filter.wanted
        while missing := filter.wanted - filter.cached:
            scope, prepare = filter.narrowed(informer.scope, missing), partial(informer.prepare_gained, missing)
            try:
                listed = await list_objects(self._client, informer.resource, scope, self.page_size, prepare)
            except RequestError as error:
                failures, informer.position.is_unbroken = failures + 1, False
                reported = self._on_error(informer, error) or reported
                await asyncio.sleep(max(error.retry_after, jittered(backoff(failures, 0.2, error.longest_backoff))))
            else:
                informer.add_shards(missing, listed.records)
        return reported

    def _on_error(self, informer: Informer, error: RequestError) -> str | None:
        """Tell the subscribers of a failure, and return its text if it has been logged."""
        self._note_failure(informer, error)
        if any([subscriber.failed(error) for subscriber in informer.subscribers]):  # noqa: C419
            return None
        # A server answers 429 while it fills its cache of a kind, as it does just after a CRD is created.
        if isinstance(error, ApiError) and error.code == 429 and not informer.keeps_failing:
            logger.debug("%s Tidewheel keeps trying.", error)
            return None
        return self._report(error)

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
            for listener in self.on_failure if informer.failures == FAILURE_THRESHOLD else ():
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


def _release_free_memory() -> None:
    """Give freed memory back to the system. The objects of a shard lie between others, so glibc would keep it all."""
    with suppress(ImportError, OSError, AttributeError, TypeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)


def _has_labels(record: Record, selector: str | None) -> bool:
    return not selector or all_hold(parse_labels(selector), labels_of(record))
