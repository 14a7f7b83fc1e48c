"""The controller of one kind in one namespace, which turns watch events into queued reconciles.

Under an election, a replica handles the objects of its own shards, and holds no others unless the kind is indexed. To
take an object over is like a restart: event handlers get it with no type, resume handlers run, and daemons and timers
start.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from tidewheel.client.errors import RequestError
from tidewheel.client.limiter import BACKLOG, NORMAL
from tidewheel.client.watch import WatchEvent
from tidewheel.kopf._api.bodies import set_record
from tidewheel.kopf._api.stopping import DaemonStoppingReason
from tidewheel.kopf._controller.background import TaskPool
from tidewheel.kopf._controller.kinds import KindHandlers
from tidewheel.kopf._controller.reconciler import HandlerReconciler
from tidewheel.kopf._controller.releaser import FinalizerReleaser
from tidewheel.kopf._controller.state import ObjectState
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._registry.arguments import reviews_take_indexes
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import Scope
from tidewheel.runtime.cache.informer import Informer, Subscriber
from tidewheel.runtime.cache.shard_filter import BY_OWNER, Need
from tidewheel.runtime.election.deletions import PendingDeletions
from tidewheel.runtime.election.terms import Term
from tidewheel.runtime.queue import WorkQueue
from tidewheel.runtime.tasks import end_tasks


class HandlerController(Subscriber):
    """Subscribes to an informer, keeps an `ObjectState` for each of its objects, and has them reconciled."""

    def __init__(
        self, operator: Operator, kind: KindHandlers, scope: Scope, pool: TaskPool, check_registry: Callable[[], None]
    ) -> None:
        self.kind = kind
        self.has_synced = False
        self._operator = operator
        self._engine = engine = operator.engine
        self._check_registry = check_registry
        self._objects: dict[str | Key, ObjectState] = {}
        self._deleted: set[ObjectState] = set()
        """The objects that are gone, and whose last reconcile has yet to end."""
        self._deletion_handled = asyncio.Event()
        self._shards = engine.shards
        self._deletions = PendingDeletions(engine.shards, engine.shards.shard) if engine.shards else None
        self._unindexed: set[ObjectState] = set()
        self._indexed_at = 0.0
        self._awaits_relist = False
        """Set from the end of a pause until the list that follows it is in."""
        self._only_indexing = False
        """Set during a pause in which the indexes are kept up for admission handlers."""
        name, limit = kind.resource.qualified_name, operator.settings.queueing.worker_limit
        self.queue: WorkQueue[ObjectState] = engine.queue(name, self._process, limit)
        self._releaser = FinalizerReleaser(operator, kind.resource, scope) if scope.labels or scope.fields else None
        self.reconciler = HandlerReconciler(operator, kind, self.queue, pool, self._releaser)
        if engine.metrics:
            engine.metrics.controller(name, limit)  # Its series exist before the first reconcile.
        if kind.indexing:
            operator.indexes.expect(self)
        self._informer: Informer | None = None  # `subscribe` may call `listed` before it returns.
        self._informer = engine.informers.subscribe(kind.resource, scope, self, key=BY_OWNER, need=self._need)

    def set_kind(self, kind: KindHandlers) -> None:
        """Take in a change of the kind's description or of its handlers."""
        changed = kind.handlers != self.kind.handlers
        self.kind = self.reconciler.kind = kind
        self.reconciler.writer.resource = kind.resource
        if self._informer is not None:
            self._engine.informers.require(self._informer, self._need)
        for state in self._objects.values() if changed else ():
            state.reconciled_version = state.indexed_version = None
            self.queue.add(state, BACKLOG)

    def listed(self, record: Record, changed: bool) -> None:
        state = self._track(None, record, record)
        if self._awaits_relist and changed:
            state.forget_unwritten()
        if changed and self._informer is not None and self._informer.discontinuity:
            state.forget_progress()
            state.indexed_version = None
        if self._is_ours(state) or self.kind.indexing:
            self.queue.add(state, NORMAL if changed else BACKLOG)

    def observed(self, change: WatchEvent) -> None:
        record = change.record
        if change.type == "DELETED":
            self._untrack(self._track(change.type, record, record))
            return
        newest = self._informer.cache.get(record.key) if self._informer else None
        if newest is not None and newest.version == record.version:
            record = newest  # The reply to our own write, and no second copy of it.
        state = self._track(change.type, record, newest or record)
        if self._only_indexing:
            state.forget_unwritten()
        is_new = state.events or state.reconciled_version != state.record.version
        if self.kind.indexing or (is_new and self._is_ours(state)):
            self.queue.add(state)

    def dropped(self, record: Record) -> None:
        if (state := self._objects.pop(record.uid or record.key, None)) is not None:
            self.disown(state, DaemonStoppingReason.OPERATOR_PAUSING)
            self.reconciler.tasks.pop(state, None)
            self.queue.forget(state)

    def deleted_elsewhere(self, record: Record) -> None:
        # Its shard may come to this replica before its holder has told the event handlers.
        if self.kind.watching:
            self.observed(WatchEvent("DELETED", record))

    def synced(self) -> None:
        self.has_synced, shards = True, self._shards
        self._report_indexed()
        # A term that opened before this controller was made has brought no call of `take_over`.
        has_a_shard = shards is None or any(shards.open_term(shard) for shard in range(shards.count))
        if has_a_shard and (self.reconciler.is_active or self._awaits_relist):
            self._search_unselected()
        if self._awaits_relist:
            self._awaits_relist, self._only_indexing, self.reconciler.is_active = False, False, True
            for state in self._objects.values():
                state.reconciled_version = None
            self.enqueue_all()
            self.queue.resume()

    def failed(self, error: RequestError) -> bool:
        return False

    def indexing_stuck_for(self) -> float:
        """For how long every handler has been waiting for objects that were listed and are not yet indexed."""
        waiting = self.has_synced and self.reconciler.is_active and self._unindexed
        is_filled = self._operator.indexes.filled.is_set()
        return self._engine.clock.monotonic() - self._indexed_at if waiting and not is_filled else 0.0

    def memo_of(self, uid: str) -> object:
        """The object's memo, or None if it is not watched here."""
        return state.memo if (state := self._objects.get(uid)) else None

    def enqueue_all(self) -> None:
        for state in (*self._deleted, *self._objects.values()):
            self.queue.add(state, BACKLOG)

    def set_paused(self, paused: bool) -> None:
        """Pause or resume. Work resumes only after a new list, since the cache is as old as the pause."""
        self._awaits_relist = not paused
        if paused:
            self._stop_handling(DaemonStoppingReason.OPERATOR_PAUSING)
        if self._informer is None:
            return
        if self._only_indexing or (paused and self.kind.indexing and reviews_take_indexes(self._operator.registry)):
            self._only_indexing = True
            self.queue.resume()
            if not paused:
                self._engine.informers.restart(self._informer)
        else:
            self._engine.informers.suspend(self._informer, self, paused)
            if self._informer.synced and not paused:
                self.synced()

    def take_over(self) -> None:
        """Begin to handle the objects of the terms that have opened."""
        self._search_unselected()
        for record in self._deletions.missed() if self._deletions else ():
            self.observed(WatchEvent("DELETED", record))
        gained = [state for state in self._objects.values() if state.term is None and self._assign_term(state)]
        # The latest changes come first, since they are what nobody has handled.
        for state in sorted(gained, key=lambda each: (len(each.record.version), each.record.version), reverse=True):
            state.resuming = True
            state.events = [(None, state.record)] if self.kind.watching else None
            self.queue.add(state, BACKLOG)

    def objects_of(self, term: Term) -> list[ObjectState]:
        return [state for state in (*self._deleted, *self._objects.values()) if state.term is term]

    async def drain(self, term: Term) -> None:
        """Handle the deletions that are waiting, and write what is left, before another replica takes over."""
        while self.reconciler.is_active and any(state.term is term for state in self._deleted):
            self._deletion_handled.clear()
            await self._deletion_handled.wait()
        await asyncio.gather(*(self._flush(state) for state in self.objects_of(term) if state.writes))

    def disown(self, state: ObjectState, reason: DaemonStoppingReason) -> None:
        """Leave the object to another replica, which goes on from what is stored."""
        state.term = state.events = None
        state.forget_progress()
        self.reconciler.stop_tasks(state, reason)

    async def close_as_deleted(self) -> None:
        """Close because the kind or the namespace is gone. So are its objects, whether or not the watch has said so."""
        self._unsubscribe()
        if self._releaser is not None:
            await self._releaser.queue.close()
        for state in list(self._objects.values()):
            self.observed(WatchEvent("DELETED", state.record))
        self._awaits_relist = self._only_indexing = False
        self.enqueue_all()
        self.queue.resume()
        while self._deleted:
            self._deletion_handled.clear()
            await self._deletion_handled.wait()
        await self.queue.close()

    async def close(self, reason: DaemonStoppingReason, grace: float) -> None:
        """Start nothing more, and give what is running so many seconds to finish."""
        self._unsubscribe()
        self._stop_handling(reason)
        await self.queue.close(grace)
        if self._releaser is not None:
            await self._releaser.queue.close(min(grace, self._operator.settings.queueing.exit_timeout))

    async def flush(self) -> None:
        """Make one last attempt at whatever is still to be written."""
        tasks = [asyncio.create_task(self._flush(state)) for state in self._objects.values() if state.writes]
        await end_tasks(tasks, max(self._operator.settings.queueing.exit_timeout, 2.0))

    def unindex_all(self) -> None:
        for state in self._objects.values():
            self.reconciler.unindex(state)

    async def _flush(self, state: ObjectState) -> None:
        with state.term.working() if state.term else nullcontext():
            await self.reconciler.writer.flush(state, force=True)

    def _search_unselected(self) -> None:
        if self._releaser is not None and (self.kind.needs_finalizer or self.kind.background):
            self._releaser.queue.add(None, BACKLOG)

    @property
    def _need(self) -> Need:
        return Need.ALL_OBJECTS if self.kind.indexing else Need.ALL_DELETIONS if self.kind.watching else Need.OWN_SHARDS

    def _is_ours(self, state: ObjectState) -> bool:
        return self._shards is None or state.term is not None

    def _assign_term(self, state: ObjectState) -> Term | None:
        """Give the object the open term of its shard, if this replica has one."""
        assert self._shards is not None
        shard = self._shards.shard(state.record)
        if state.term is not None and state.term.shard != shard:
            # Its controlling owner has changed, and that decides the shard.
            self.disown(state, DaemonStoppingReason.OPERATOR_PAUSING)
        state.term = state.term or self._shards.open_term(shard)
        return state.term

    def _unsubscribe(self) -> None:
        if self._informer is not None:
            self._engine.informers.unsubscribe(self._informer, self)
            self._informer = None
            self._operator.indexes.done(self)

    def _stop_handling(self, reason: DaemonStoppingReason) -> None:
        self.reconciler.is_active = False
        self.queue.pause()
        for state in self._objects.values():
            self.reconciler.stop_tasks(state, reason)

    def _track(self, event_type: str | None, record: Record, newest: Record) -> ObjectState:
        """Put an event in the object's state, which is made at the first one. A listed object has no event type."""
        identity = record.uid or record.key  # A few aggregated kinds have no UIDs.
        if (state := self._objects.get(identity)) is None:
            state = self._objects[identity] = ObjectState(newest, self._operator.new_memo(), event_type is None)
            if self.kind.indexing and not self.has_synced:
                self._unindexed.add(state)
        state.record = newest
        if self._deletions is not None:
            self._assign_term(state)
            if event_type == "DELETED" and self.kind.watching:
                self._deletions.add(identity, record)
            if state.term is None:
                return state
        if tasks := self.reconciler.tasks.get(state):
            set_record(tasks.body, newest)
            # A change handler may be busy for minutes, and the daemons need not wait for it.
            if newest.deleting:
                self.reconciler.stop_tasks(state, DaemonStoppingReason.RESOURCE_DELETED)
        # The list that ends a pause brings each object again, unless it has been deleted.
        if self.kind.watching and (not self._only_indexing or self._awaits_relist or event_type == "DELETED"):
            state.events = state.events or []
            state.events.append((event_type, record))
        return state

    def _untrack(self, state: ObjectState) -> None:
        del self._objects[state.record.uid or state.record.key]
        state.gone, state.writes = True, None
        self.reconciler.unindex(state)
        self.reconciler.stop_tasks(state, DaemonStoppingReason.RESOURCE_DELETED)
        self._deleted.add(state)
        self.queue.add(state)

    def _report_indexed(self) -> None:
        self._indexed_at = self._engine.clock.monotonic()
        if self.has_synced and not self._unindexed:
            self._operator.indexes.done(self)

    async def _process(self, state: ObjectState) -> None:
        self._check_registry()
        if self.kind.indexing:
            await self._index(state)
        if self._only_indexing or not self._operator.indexes.filled.is_set():
            return
        if self._deletions is None:
            await self._reconcile(state)
        # The next owner cannot be sure to know of a deletion, so those are handled even while a term winds down.
        elif (term := state.term) is not None and term.is_valid() and (term.is_open or state.gone):
            with term.working():
                await self._reconcile(state)
                if state.gone and not state.events and term.is_valid():
                    self._deletions.discard(state.record.uid or state.record.key)
            if not term.is_valid():
                state.forget_progress()  # A thread cannot be broken off, and may have gone on for long.
        elif (wait := self.reconciler.index_wait(state)) is not None:
            self.queue.add_after(state, wait)
        if state.gone and not state.events:
            self._finish_deletion(state)

    def _reconcile(self, state: ObjectState) -> Awaitable[None]:
        run = self.reconciler.reconcile(state)
        if (tracer := self._engine.tracer) is None:
            return run
        return tracer.reconcile(self.kind.resource.qualified_name, self.kind.resource, state.record, run)

    async def _index(self, state: ObjectState) -> None:
        if not state.gone:
            await self.reconciler.index(state)
        if state.gone:  # It may have gone while it was being indexed.
            self.reconciler.unindex(state)
        if state in self._unindexed:
            self._unindexed.remove(state)
            self._report_indexed()

    def _finish_deletion(self, state: ObjectState) -> None:
        # The watch says "deleted" also of an object that lives on outside its selector.
        if self._releaser is not None and self._is_ours(state) and not state.released:
            is_held = state.annotated or self._operator.settings.persistence.finalizer.encode() in state.record.raw
            if is_held and (self.kind.changing or self.kind.background):
                self._releaser.queue.add(state.record.key)
        self.reconciler.tasks.pop(state, None)
        self.queue.forget(state)
        self._deleted.discard(state)
        self._deletion_handled.set()
