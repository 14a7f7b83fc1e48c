"""The controller of one reconciler: its work queue, and the decision of when each object is reconciled."""

import logging
from functools import partial

from tidewheel.client.limiter import BACKLOG
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers.context.children import Children, version_hash
from tidewheel.reconcilers.context.reconcile import Reconcile, ReconcileState
from tidewheel.reconcilers.controller.finalizers import Finalizer, UnselectedSource
from tidewheel.reconcilers.controller.status import NotReadyReason, report_skipped
from tidewheel.reconcilers.controller.worker import Worker
from tidewheel.reconcilers.sources.shared import SharedState
from tidewheel.reconcilers.sources.source import Source, SourceEvent, logger
from tidewheel.reconcilers.specs import ReconcilerSpec, Watch
from tidewheel.reconcilers.watches import Watches
from tidewheel.runtime.election.assignment import shard_of
from tidewheel.runtime.election.terms import Term
from tidewheel.runtime.engine import Runnable
from tidewheel.runtime.queue import WorkQueue

_SHUTDOWN_GRACE = 2.0


class Controller(Runnable):
    """Queues the objects of one reconciler as its watches report changes, and hands each to the `Worker`."""

    def __init__(self, shared: SharedState, spec: ReconcilerSpec) -> None:
        self.spec, self._engine = spec, (engine := shared.engine)
        self._clock, self._shards = engine.clock, engine.shards
        self._states: dict[Key, ReconcileState] = {}
        self._awaiting_caches: set[Key] = set()
        self._queue: WorkQueue[Key] = engine.queue(spec.name, self._process, spec.concurrency)
        self._meter = engine.metrics.controller(spec.name, spec.concurrency) if engine.metrics else None
        self._finalizer = Finalizer(spec)
        self._watches = Watches(shared, spec, self, self._finalizer.can_leave_selector)
        self._worker = Worker(spec, self._finalizer, shared.threads)
        engine.callers[Worker.call.__code__] = lambda variables: f"Reconciler {variables['self'].spec.name!r}"
        shared.finalizers.update((spec.finalizer, self._finalizer.for_children))
        self._cleans_up = spec.cleanup is not None or spec.while_deleting
        self._unselected: Source | None = None
        if self._finalizer.can_leave_selector:
            whole_kind = Watch(spec.primary.kind, namespace=spec.primary.namespace)
            self._unselected = UnselectedSource(engine, whole_kind, self._unselected_changed, self._close_unselected)

    async def start(self) -> None:
        self._engine.informers.on_restore.append(self._forget_versions)
        self._engine.informers.on_failure.append(self.caches_synced)
        self.set_paused(self._engine.paused)
        self._watches.shared.on_discovery(self._serve)

    async def close(self) -> None:
        await self._queue.close(_SHUTDOWN_GRACE)
        self._watches.close()
        if self._unselected is not None:
            self._unselected.close()

    def waiting_for(self) -> list[str]:
        return self._watches.waiting_for()

    def stalls(self) -> dict[str, float]:
        name, kind = self.spec.name, self._watches.primary.name
        return {f"objects have been waiting for the reconciler {name!r} of {kind}": self._queue.stuck_for()}

    def set_paused(self, paused: bool) -> None:
        # The watches stay open while paused, so that a standby's cache is warm when it takes over.
        self._queue.pause() if paused else self._queue.resume()

    def on_terms_opened(self) -> None:
        """Queue the objects of the shards that this replica has just acquired, as after a restart."""
        unselected = (self._unselected_to_finalize(record.key) for record in self._unselected or ())
        for record in (*self._watches.primary, *filter(None, unselected)):
            if record.key not in self._states:
                self._object_changed(record, "listed")

    def on_term_ended(self, term: Term) -> None:
        """Forget the objects of the shards that this replica no longer holds."""
        for key in list(self._states):
            if (record := self._record(key)) is None or self._term(record) is None:
                self._forget(key, disown=True)

    def primary_changed(self, _: Source, record: Record, event: SourceEvent) -> None:
        """Queue or forget an object of the reconciler's own kind."""
        if event not in ("deleted", "dropped"):
            self._object_changed(record, event)
            return
        self._forget(record.key, disown=self._shards is not None and self._term(record) is None)
        # A watch also says DELETED of an object that has left its selector.
        if (unselected := self._unselected_to_finalize(record.key)) is not None:
            self._object_changed(unselected, event)

    def child_changed(self, parent: Key, source: Source, child: Key, is_fresh: bool) -> None:
        """Queue the parent. It is reconciled only if the child is not as the last reconcile left it."""
        if (state := self._states.get(parent)) is not None:
            state.child_events += 1
            state.lost_children += source.peek(child) is None
            if not state.dirty:
                state.changed_children = state.changed_children or set()
                state.changed_children.add((source, child))
            self._enqueue(parent, state, is_fresh)

    def wake(self, key: Key, is_fresh: bool) -> None:
        """Have the object reconciled. Unless the cause `is_fresh`, it waits with the initial backlog."""
        if (state := self._states.get(key)) is not None:
            state.dirty = True
            self._enqueue(key, state, is_fresh)

    def caches_synced(self) -> None:
        """Wake the objects that were waiting for a watch, and no longer need to."""
        self._close_unselected()
        for key in [key for key in self._awaiting_caches if self._can_proceed(key, self._watches.failing(key[0]))]:
            self._awaiting_caches.remove(key)
            self.wake(key, is_fresh=False)

    def _serve(self) -> None:
        """Open and close watches to fit the kinds and namespaces that the cluster has now."""
        self._watches.serve()
        if self._unselected is not None:
            self._unselected.serve(self._watches.primary.resource, self._engine.discovery.namespaces)
        self.caches_synced()  # A watch that objects were waiting for may have been closed.

    def _forget_versions(self) -> None:
        """Reconcile every object as after a restart. A restored etcd reuses versions and generations."""
        for key, old in list(self._states.items()):
            # A new state, since a reconcile that is under way will still write to the old one.
            state = ReconcileState(old.uid, from_first_list=True, lost_children=old.lost_children, extras=old.extras)
            self._states[key] = state
            self._enqueue(key, state, is_fresh=False)

    def _object_changed(self, record: Record, event: SourceEvent) -> None:
        key = record.key
        if self._shards is not None and self._term(record) is None:
            self._forget(key, disown=True)
            return
        self._watches.cache_children_of(record)
        state = self._states.get(key)
        if state is None or state.uid != record.uid:
            state = self._states[key] = ReconcileState(record.uid, from_first_list=event == "listed")
        if state.seen_version != record.version:
            self._enqueue(key, state, event != "listed")

    def _unselected_changed(self, _: Source, record: Record, event: SourceEvent) -> None:
        if self._watches.primary.peek(record.key) is not None:
            return
        if (unselected := self._unselected_to_finalize(record.key)) is not None:
            self._object_changed(unselected, event)
        elif record.key in self._states:
            self._forget(record.key)
            self._close_unselected()

    def _unselected_to_finalize(self, key: Key) -> Record | None:
        """Return the object if it is outside the selector, and needs its clean-up or has a needless finalizer."""
        record = self._unselected.peek(key) if self._unselected is not None else None
        is_due = record is not None and (record.deleting or not self._cleans_up) and self._finalizer.may_be_on(record)
        return record if is_due and self._watches.primary.peek(key) is None else None

    def _close_unselected(self) -> None:
        """Close the watch of the whole kind if there is no clean-up, once the finalizers of an earlier one are gone."""
        source = self._unselected
        if source is None or self._cleans_up or self.spec.has_remote_children or not source.is_ready(None):
            return
        if not any(
            self._unselected_to_finalize(each.key) or self._finalizer.has_remote_children(each) for each in source
        ):
            source.close()
            self._unselected = None

    def _record(self, key: Key) -> Record | None:
        return self._watches.primary.peek(key) or self._unselected_to_finalize(key)

    def _term(self, record: Record) -> Term | None:
        """Return the term under which this replica holds the object's shard, if it does."""
        shards = self._shards
        assert shards is not None
        return shards.open_term(0 if shards.count == 1 else shard_of(self._watches.shard_key_of(record), shards.count))

    def _can_proceed(self, key: Key, failing: list[Source]) -> bool:
        """Return whether the object's own watch works, and each other one either works or keeps failing."""
        # etcd may have been restored. Reconciling a state that is no more would undo what the restore brought back.
        if failing and (self._watches.primary in failing or not all(each.keeps_failing(key[0]) for each in failing)):
            return False
        return self._watches.is_ready(key[0], ignoring=failing)

    def _enqueue(self, key: Key, state: ReconcileState, is_fresh: bool) -> None:
        self._queue.add(key, self._priority(state) if is_fresh else BACKLOG)

    def _priority(self, state: ReconcileState) -> int:
        return self.spec.priority if state.priority is None else state.priority

    def _forget(self, key: Key, disown: bool = False) -> None:
        """Drop the object's state. With `disown` it is now another replica's, and so are its gauges."""
        if (state := self._states.pop(key, None)) is None and disown:
            return
        if disown and state is not None and state.extras is not None and self._engine.metrics is not None:
            for metric, labels in state.extras.gauges:
                self._engine.metrics.measure(metric, None, labels)
        self._awaiting_caches.discard(key)
        self._queue.forget(key)
        self._watches.dependencies.set(key, ())

    def _needs_reconcile(self, state: ReconcileState, record: Record) -> bool:
        if state.dirty or state.seen_version != record.version:
            return True
        if state.due is not None and state.due <= self._clock.monotonic():
            return True
        # The event of a child that is as the last reconcile left it was that of the reconcile's own write.
        known = set(state.child_hashes[::2]) if state.changed_children and state.child_hashes else ()
        children = (source.peek(key) for source, key in state.changed_children or ())
        return any(child is None or version_hash(child) not in known for child in children)

    async def _process(self, key: Key) -> None:
        """Handle one key from the queue."""
        state, resource = self._states.get(key), self._watches.primary.resource
        record = self._record(key) if state else None
        # What the cache shows of a creation of our own is reconciled when the watch brings it.
        if state is None or record is None or record.uid != state.uid or resource is None:
            return
        is_healthy = self._watches.is_healthy(key[0])
        failing = [] if is_healthy else self._watches.failing(key[0])
        if not is_healthy and not self._can_proceed(key, failing):
            self._awaiting_caches.add(key)
            return
        # An uninstall may take another kind or its permission away first, and that must not hold up a deletion.
        handle = partial(self._report_failing, failing[0]) if failing and not record.deleting else self._reconcile
        if self._shards is None:
            await handle(key, state, resource, record)
        elif (term := self._term(record)) is None:
            self._forget(key, disown=True)
        else:
            with term.working():
                await handle(key, state, resource, record)

    async def _report_failing(
        self, source: Source, key: Key, state: ReconcileState, resource: ApiResource, record: Record
    ) -> None:
        """Put the object aside until the watch of that source recovers, and say so."""
        self._awaiting_caches.add(key)
        cause = f"The watch of {source.name} is failing. {source.failure(key[0])}"
        text = f"The reconciler {self.spec.name!r} handles only deletions for now. {cause}"
        self._engine.log_once(logger, logging.WARNING, text, topic=f"{self.spec.name} awaits {source.name}")
        current = Reconcile(self._watches, resource, record, state)
        await report_skipped(current, NotReadyReason("WatchFailing", cause))

    async def _reconcile(self, key: Key, state: ReconcileState, resource: ApiResource, record: Record) -> None:
        if state.extras is not None and (left := state.extras.resting_until - self._clock.monotonic()) > 0:
            self._queue.add_after(key, left, self._priority(state))
            return
        is_needed, state.changed_children = self._needs_reconcile(state, record), None
        if is_needed:
            state.dirty, state.seen_version, state.due = False, record.version, None
            try:
                current = Reconcile(self._watches, resource, record, state)
                run = self._worker.reconcile(current, children := Children(current))
                if (tracer := self._engine.tracer) is not None:
                    run = tracer.reconcile(self.spec.name, resource, record, run, current.secrets)
                await (run if self._meter is None else self._meter.measure(run))
            except BaseException:
                state.dirty = True
                raise
            state.child_hashes, state.priority = children.hashes or None, current.priority
            if current.delay is not None:
                state.due = self._clock.monotonic() + current.delay
            if key not in self._states:
                self._forget(key)
                return
        if state.due is not None:
            self._queue.add_after(key, state.due - self._clock.monotonic(), self._priority(state))
