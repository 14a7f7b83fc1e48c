"""One reconcile of one object: its indexes, event handlers, daemons and timers, finalizer, and change handlers."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

from tidewheel.client.fence import has_lost_lease, is_winding_down
from tidewheel.kopf._api import context
from tidewheel.kopf._api.bodies import Body, content_of
from tidewheel.kopf._api.context import handled_body
from tidewheel.kopf._api.indexes import set_entries
from tidewheel.kopf._api.patches import Patch, add_result
from tidewheel.kopf._api.stopping import DaemonStoppingReason
from tidewheel.kopf._controller import batches
from tidewheel.kopf._controller.background import ObjectTasks, TaskPool
from tidewheel.kopf._controller.batches import Mutation, UnusablePatch, WriteBatch
from tidewheel.kopf._controller.cycle import HandlingCycle
from tidewheel.kopf._controller.kinds import KindHandlers
from tidewheel.kopf._controller.releaser import FinalizerReleaser
from tidewheel.kopf._controller.restart import is_handled
from tidewheel.kopf._controller.state import ObjectState
from tidewheel.kopf._controller.writer import PatchWriter
from tidewheel.kopf._invocation import Progress, handler_kwargs
from tidewheel.kopf._logs import object_logger, objects_logger
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._registry.filters import Kwargs
from tidewheel.kopf._registry.handlers import BackgroundHandler, ObjectHandler, distinct
from tidewheel.kopf._settings import endless_delays, has_default_storages
from tidewheel.objects.records import Record, is_older
from tidewheel.objects.shard_labels import body_without_shard_labels
from tidewheel.runtime.queue import WorkQueue

_H = TypeVar("_H", bound=ObjectHandler)


class HandlerReconciler:
    """Runs the handlers of one kind for the objects that its controller takes from the queue."""

    def __init__(
        self,
        operator: Operator,
        kind: KindHandlers,
        queue: WorkQueue[ObjectState],
        pool: TaskPool,
        releaser: FinalizerReleaser | None,
    ) -> None:
        self.operator = operator
        self.kind = kind
        self.pool = pool
        self.tasks: dict[ObjectState, ObjectTasks] = {}
        self.is_active = True
        """False while the controller is paused or closing, when no daemon or timer may start."""
        self.writer = PatchWriter(operator.engine, operator.settings, kind.resource)
        self._queue = queue
        self._releaser = releaser
        self._clock = operator.engine.clock

    async def index(self, state: ObjectState) -> None:
        """Bring the object's entries in the indexes up to date."""
        if state.indexed_version == state.record.version and self.index_wait(state) != 0:
            return
        record, indexes = state.record, self.operator.indexes.by_id
        kwargs = self._kwargs(state, record, Body(record), Patch(), local=True)
        matching = _matching(self.kind.indexing, kwargs)
        handled_body.set(kwargs["body"])
        failures, state.index_failures = state.index_failures or {}, None
        for index_id in {each.id for each in self.kind.indexing} - {each.id for each in matching}:
            set_entries(indexes[index_id], state, {})
            if index_id in failures and not failures[index_id].finished:
                del failures[index_id]
        for handler in matching:
            progress = failures.get(handler.id) or Progress(self._clock.now())
            if progress.finished or progress.wait(self._clock.now()):
                continue
            result, error = await self.operator.invoker.attempt(handler, kwargs, progress)
            if error is not None:
                failures[handler.id] = progress
                set_entries(indexes[handler.id], state, {})
                continue
            failures.pop(handler.id, None)
            if result is not None:
                set_entries(indexes[handler.id], state, result if isinstance(result, Mapping) else {None: result})
        state.index_failures, state.indexed_version = failures or None, record.version

    def index_wait(self, state: ObjectState) -> float | None:
        """The seconds until an indexing function that failed is to be tried again."""
        failures = (state.index_failures or {}).values()
        return min((each.wait(self._clock.now()) for each in failures if not each.finished), default=None)

    def unindex(self, state: ObjectState) -> None:
        """Remove the object from the indexes."""
        for handler in self.kind.indexing:
            set_entries(self.operator.indexes.by_id[handler.id], state, {})

    async def reconcile(self, state: ObjectState) -> None:
        """Run the handlers that are due, write what they ask for, and queue the object for when more is due."""
        patch = await self._run_event_handlers(state) if state.events else Patch()
        if state.gone:
            self._log_gone(state)
            return
        try:
            if state.writes is not None:
                self.writer.drop_if_outdated(state)
                await self.writer.flush(state)
            try:
                await self._reconcile_version(state, patch)
            finally:
                self._enqueue_patch(state, patch)
            if state.writes is not None:
                await self.writer.flush(state)
        except Exception as error:
            self._back_off(state, error)
        else:
            if state.due is None:
                state.error_delays = None
            self._schedule(state)

    async def write_patch(self, state: ObjectState, patch: Patch) -> None:
        """Write the patch now if that can be done, and otherwise later."""
        self._enqueue_patch(state, patch)
        await self.writer.flush(state)
        if state.writes is not None:
            self._schedule(state)

    def requeue(self, state: ObjectState) -> None:
        """Reconcile the object again, even if it has not changed."""
        if not state.gone:
            state.due = 0.0
            self._queue.add(state)

    def stop_tasks(self, state: ObjectState, reason: DaemonStoppingReason) -> None:
        """Tell the object's daemons and timers to stop."""
        for task in list(self.tasks[state].running.values()) if state in self.tasks else ():
            task.stop(reason)

    async def _run_event_handlers(self, state: ObjectState) -> Patch:
        """Give the waiting events to their handlers. Return the last one's patch, for change handlers to share."""
        events, state.events, patch = state.events or [], None, Patch()
        for event_type, record in events:
            if has_lost_lease():
                break
            if patch:
                await self.write_patch(state, patch)
                patch = Patch()
            # Unless a handler takes the raw event, the object is decoded only when something reads it.
            is_raw = self.kind.needs_raw_events or context.is_cause_read
            body = Body(body_without_shard_labels(record) if is_raw else record)
            kwargs = self._kwargs(state, record, body, patch, local=True)
            kwargs["event"] = {"type": event_type, "object": content_of(body) if is_raw else body}
            kwargs["type"] = event_type
            handled_body.set(kwargs["body"])
            results = []
            for handler in _matching(self.kind.watching, kwargs):
                results.append((handler.id, (await self.operator.invoker.attempt(handler, kwargs)).result))
            for handler_id, result in results:
                add_result(patch, handler_id, result)
            state.last_event = record
            if state.awaited_write and state.awaited_write[0] == record.version:
                state.awaited_write = None
        return patch

    def _version_to_reconcile(self, state: ObjectState) -> Record | None:
        """The version for change handlers. They get it only after the event handlers, unless the watch is slow."""
        if not self.kind.watching or state.last_event is None:
            return state.record
        if state.awaited_write is not None:
            version, deadline = state.awaited_write
            if version != state.last_event.version and not is_older(version, state.last_event.version):
                return state.record if self._clock.monotonic() >= deadline else None
            state.awaited_write = None
        return state.last_event

    async def _reconcile_version(self, state: ObjectState, patch: Patch) -> None:
        if not patch and state.reconciled_version == state.record.version and state.due is None:
            return
        record = self._version_to_reconcile(state)
        is_due = state.due is not None and state.due <= self._clock.monotonic()
        if record is None or state.released or (state.reconciled_version == record.version and not is_due):
            return
        state.reconciled_version, state.due = record.version, None
        finalizer = self.operator.settings.persistence.finalizer
        if state.resuming and self._is_up_to_date(state, record):
            state.resuming = False
        elif self.kind.changing or self.kind.background or finalizer.encode() in record.raw:
            await self._handle(state, record, self._kwargs(state, record, Body(record), patch, local=False))

    def _is_up_to_date(self, state: ObjectState, record: Record) -> bool:
        """A fast check for the usual object at a restart. False only means that it takes a handling cycle to tell."""
        persistence = self.operator.settings.persistence
        if not self.kind.can_skip_resume or record.deleting or state.writes or self._releaser:
            return False
        return has_default_storages(persistence) and is_handled(record, persistence, self.kind.needs_finalizer)

    async def _handle(self, state: ObjectState, record: Record, kwargs: Kwargs) -> None:
        """Start and stop daemons and timers. Then either change the finalizer or run the change handlers."""
        finalizer, releaser, logger = self.operator.settings.persistence.finalizer, self._releaser, kwargs["logger"]
        has_tasks = bool(self.kind.background) and self._update_tasks(state, kwargs)
        if state.writes is not None and state.writes.blocks_cycle:
            state.reconciled_version = None
            return
        held = finalizer.encode() in record.raw and finalizer in kwargs["meta"].get("finalizers", ())
        cycle = HandlingCycle(self.operator, self.kind, state, record, kwargs, held) if self.kind.changing else None
        matches, has_delete_handler = cycle.match() if cycle else (False, False)
        needed = has_tasks or has_delete_handler
        tasks = self.tasks.get(state) if record.deleting else None
        busy = tasks is not None and any(task.blocks_deletion for task in tasks.running.values())
        if releaser and needed and held and not state.annotated and not record.deleting:
            # Only once, so that we do not take turns for ever with an instance whose selector overlaps ours.
            state.annotated = True
            self.writer.enqueue(state, WriteBatch([Mutation(None, releaser.hold, "results")], record))
        if needed and not held and not record.deleting:
            logger.debug("Adding the finalizer, thus preventing the actual deletion.")
            state.annotated = releaser is not None
            change = Mutation(None, releaser.hold, "finalizer") if releaser else batches.add_finalizer(finalizer)
            self.writer.enqueue(state, WriteBatch([change], record, blocks_cycle=True))
        elif held and not needed and not record.deleting:
            logger.debug("Removing the finalizer, as there are no handlers requiring it.")
            change = Mutation(None, releaser.release, "finalizer") if releaser else batches.remove_finalizer(finalizer)
            self.writer.enqueue(state, WriteBatch([batches.only_at(record.version, change)], record, blocks_cycle=True))
        elif cycle and matches and (needed or not held):
            # A finalizer that nothing needs does not make optional delete handlers run, even once deletion has begun.
            await self._run_cycle(state, cycle, kwargs["patch"], may_release=record.deleting and held, busy=busy)
        elif held and record.deleting and not busy:
            self._enqueue_patch(state, kwargs["patch"])
            kwargs["patch"].clear()
            self.writer.enqueue(state, WriteBatch([batches.remove_finalizer(finalizer)], record, blocks_cycle=True))
            state.released = True
        if state.released:
            logger.debug("Removing the finalizer, thus allowing the actual deletion.")

    async def _run_cycle(
        self, state: ObjectState, cycle: HandlingCycle, patch: Patch, may_release: bool, busy: bool
    ) -> None:
        try:
            await cycle.run(may_end=not busy)
        except asyncio.CancelledError:
            # The operator is stopping. What has finished must not run again after the restart.
            self.writer.enqueue(state, cycle.batch(None))
            patch.clear()
            raise
        releases = may_release and cycle.wait is None and not busy
        removal = batches.remove_finalizer(self.operator.settings.persistence.finalizer) if releases else None
        try:
            self.writer.enqueue(state, cycle.batch(removal))
        finally:
            patch.clear()
        state.released = releases
        if cycle.wait is not None:
            # A daemon that ended meanwhile has set `due`, to ask for another reconcile.
            due = self._clock.monotonic() + cycle.wait
            state.due = due if state.due is None else min(due, state.due)

    def _update_tasks(self, state: ObjectState, kwargs: Kwargs) -> bool:
        """Start and stop the object's daemons and timers, and say whether any matches it."""
        tasks = self.tasks.get(state)
        wanted: dict[str, BackgroundHandler] = {}
        for handler in self.kind.background:
            is_decided = handler.id in wanted or (tasks is not None and handler.id in tasks.completed)
            if not is_decided and handler.filters.match_object(kwargs["body"], kwargs):
                wanted[handler.id] = handler
        if state.record.deleting:
            self.stop_tasks(state, DaemonStoppingReason.RESOURCE_DELETED)
        elif (wanted or tasks) and self.is_active and not (state.gone or is_winding_down()):
            tasks = self.tasks[state] = tasks or ObjectTasks(self, state)
            tasks.update(wanted)
        return bool(wanted)

    def _enqueue_patch(self, state: ObjectState, patch: Patch) -> None:
        try:
            if patch:
                self.writer.enqueue(state, batches.results_batch(self.kind.resource, state.record, patch))
        except UnusablePatch as error:
            object_logger(self.kind.resource, state.record, self.operator.settings).error("%s", error)

    def _back_off(self, state: ObjectState, error: Exception) -> None:
        """Retry later, since something outside any handler failed: a filter, a storage or a lifecycle."""
        if metrics := self.operator.engine.metrics:
            metrics.controller(self.kind.resource.qualified_name).panicked()
        state.error_delays = state.error_delays or endless_delays(self.operator.settings.queueing.error_delays)
        delay = next(state.error_delays)
        state.due = self._clock.monotonic() + delay
        self._queue.add_after(state, delay)
        trace, text = (None, str(error)) if isinstance(error, UnusablePatch) else (error, repr(error))
        if isinstance(error, RecursionError):
            text += ". Change handlers cannot follow an object whose values are nested too deeply to compare."
        logger = object_logger(self.kind.resource, state.record, self.operator.settings)
        logger.error("Throttling for %s seconds due to an unexpected error: %s", delay, text, exc_info=trace)

    def _schedule(self, state: ObjectState) -> None:
        """Queue the object for its next index retry, write retry or reconcile, whichever is first."""
        is_pending = state.reconciled_version != state.record.version or state.due is not None
        if state.gone or not (is_pending or state.writes or state.index_failures):
            return
        now = self._clock.monotonic()
        waits = [self.index_wait(state), state.writes.retry_at - now if state.writes else None]
        if not state.released and not (state.writes and state.writes.blocks_cycle):
            record = self._version_to_reconcile(state)
            if record is not None and record.version != state.reconciled_version:
                waits.append(0.0)
            elif record is None and is_pending and state.awaited_write:
                waits.append(state.awaited_write[1] - now)
            elif state.due is not None:
                waits.append(state.due - now)
        if (wait := min((each for each in waits if each is not None), default=None)) is not None:
            self._queue.add_after(state, wait)

    def _log_gone(self, state: ObjectState) -> None:
        if objects_logger.isEnabledFor(logging.DEBUG):
            kwargs = self._kwargs(state, state.record, Body(state.record), Patch(), local=True)
            # A filter that fails here has no handler to hold up.
            with suppress(Exception):
                if any(each.filters.match_metadata(kwargs["body"], kwargs) for each in self.kind.changing):
                    kwargs["logger"].debug("Deleted, really deleted, and we are notified.")

    def _kwargs(self, state: ObjectState, record: Record, body: Body, patch: Patch, local: bool) -> Kwargs:
        logger = object_logger(self.kind.resource, record, self.operator.settings, local)
        kwargs = handler_kwargs(self.kind.resource, record, body, patch, state.memo, logger)
        # Filters get the indexes too, but one with the name of something that we read must not replace it.
        return {**self.operator.indexes.by_id, **kwargs} if self.operator.indexes.by_id else kwargs


def _matching(handlers: list[_H], kwargs: Kwargs) -> list[_H]:
    """The handlers whose filters match the object. A filter that raises keeps only its own handler from running."""
    found = []
    for handler in handlers:
        try:
            if handler.filters.match_object(kwargs["body"], kwargs):
                found.append(handler)
        except Exception:
            kwargs["logger"].exception("A filter of %s failed, so the handler is skipped.", handler)
    return distinct(found) if len(found) > 1 else found
