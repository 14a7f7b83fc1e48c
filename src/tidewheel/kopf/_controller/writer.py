"""Writes each object's batches in order, through any outage.

A write that may succeed later is kept and retried for as long as the object exists. One that the server refuses for its
content is dropped, unless a cycle's progress depends on it: then it is kept until the object is edited, so that the
handler is neither repeated in vain nor recorded as finished. Nothing that is refused holds up a deletion.
"""

import logging

from tidewheel.client.errors import Forbidden, RequestError
from tidewheel.client.fence import LeaseLost, has_lost_lease
from tidewheel.kopf._controller import batches
from tidewheel.kopf._controller.batches import Mutation, PendingWrites, Retry, UnusablePatch, WriteBatch
from tidewheel.kopf._controller.state import ObjectState
from tidewheel.kopf._logs import object_logger, objects_logger
from tidewheel.kopf._settings import OperatorSettings, endless_delays
from tidewheel.objects.backoff import jittered
from tidewheel.objects.codec import Json
from tidewheel.objects.patches import create_merge_patch
from tidewheel.objects.records import Record, is_older
from tidewheel.objects.resources import ApiResource
from tidewheel.objects.shard_labels import body_without_shard_labels
from tidewheel.runtime.engine import Engine
from tidewheel.runtime.writes import ObjectGone

_MAX_BATCHES = 100


class PatchWriter:
    """Queues and sends the write batches of one kind's objects."""

    def __init__(self, engine: Engine, settings: OperatorSettings, resource: ApiResource) -> None:
        self.resource = resource
        self._engine = engine
        self._settings = settings

    def enqueue(self, state: ObjectState, batch: WriteBatch) -> None:
        """Add a batch to the object's pending writes. `flush` sends it."""
        if not batch.mutations or state.gone or has_lost_lease():
            return
        writes = state.writes = state.writes or PendingWrites()
        # While writes fail, timers and event handlers go on producing them.
        if writes.batches and (patch := batch.merge_patch) is not None:
            writes.batches[:] = [old for old in writes.batches if not batches.supersedes(patch, old.merge_patch)]
        if len(writes.batches) >= _MAX_BATCHES:
            writes.batches.remove(next(old for old in writes.batches if not old.blocks_cycle))
            text = f"Patches of {self.resource} pile up while they cannot be written. The oldest are dropped."
            self._engine.log_once(objects_logger, logging.WARNING, text)
        writes.batches.append(batch)

    def drop_if_outdated(self, state: ObjectState) -> None:
        """Give up a refused batch once the object has been edited, so that its handlers run on the new version."""
        writes = state.writes
        if writes and writes.refused and _user_fields(writes.refused[0].base) != _user_fields(state.record):
            writes.remove(writes.refused[0])
            state.reconciled_version, state.released = None, False

    async def flush(self, state: ObjectState, *, force: bool = False) -> None:
        """Send whatever is due, or with `force` all of it. What fails stays pending, with a time to retry."""
        if (writes := state.writes) is None:
            return
        async with writes.lock:
            now = self._engine.clock.monotonic()
            if force or writes.outage is None or writes.outage.at <= now:
                for batch in list(writes.batches):
                    backing_off = writes.refused and writes.refused[0] is batch and now < writes.refused[1].at
                    if not backing_off and batch in writes.batches and not await self._send(state, writes, batch):
                        break
                else:
                    writes.outage = None
            if not writes.batches and state.writes is writes:
                state.writes = None

    async def _send(self, state: ObjectState, writes: PendingWrites, batch: WriteBatch) -> bool:
        """Send one batch, and say whether the server is taking writes."""
        while batch.mutations and not state.gone:
            request = batch.next_request()
            try:
                await self._write(state, batch, request)
                del batch.mutations[: len(request)]
            except LeaseLost:
                return False
            except (RequestError, UnusablePatch) as error:
                # The permission to write the status may never be granted, and the object must go all the same.
                denied = isinstance(error, Forbidden) and state.record.deleting and request[0].subresource == "status"
                if isinstance(error, RequestError) and error.transient and not denied:
                    self._on_outage(state, writes, error)
                    return False
                if not self._drop_refused(state, writes, batch, error):
                    return True
            if not batch.mutations and batch.remainder is not None:
                remainder, batch.remainder, batch.on_written = batch.remainder, None, None
                batch.mutations, batch.base = remainder(), state.record
        writes.remove(batch)
        return True

    async def _write(self, state: ObjectState, batch: WriteBatch, request: list[Mutation]) -> None:
        before: Json = {}
        wanted: Json = {}

        def change(body: Json) -> Json:
            nonlocal before, wanted
            before, wanted = body, batches.apply_mutations(request, body)
            return wanted

        known, subresource, exact = state.record, request[0].subresource, batch.on_written is not None
        after = await self._engine.writer.edit(
            self.resource, known, change, subresource=subresource, exact=exact, confirm=batch.confirm
        )
        batch.confirm = False
        if state.record is known or not is_older(after.version, state.record.version):
            state.record = after
        if batch.on_written is not None:
            batch.on_written(before, after)
        if batch.blocks_cycle and after.version != batch.base.version:
            timeout = self._settings.persistence.consistency_timeout
            state.awaited_write = (after.version, self._engine.clock.monotonic() + timeout)
        # Someone may have written between our requests, and a webhook may have changed what we wrote.
        batch.final &= before["metadata"].get("resourceVersion") == state.reconciled_version
        batch.final = batch.final and (subresource == "status" or _has_content(after, wanted))
        if batch.final:
            state.reconciled_version = after.version
        elif not after.deleting and _is_progress_pruned(request, before, after):
            state.reconciled_version = after.version
            self._on_pruned_progress(state)

    def _on_pruned_progress(self, state: ObjectState) -> None:
        text = (
            f"The server discards the progress stored on {self.resource}, so handlers will run again. Give the "
            "storages' fields `x-kubernetes-preserve-unknown-fields: true` in the CRD, or store in annotations."
        )
        self._engine.log_once(objects_logger, logging.ERROR, text)
        if state.due is not None:
            # The next handler would be the same one again, at once and for ever.
            state.due = max(state.due, self._engine.clock.monotonic() + self._settings.execution.default_backoff)

    def _on_outage(self, state: ObjectState, writes: PendingWrites, error: RequestError) -> None:
        retry = writes.outage = writes.outage or Retry(endless_delays(self._settings.networking.error_backoffs))
        delay = min(next(retry.delays), error.longest_backoff) if isinstance(error, Forbidden) else next(retry.delays)
        delay = max(jittered(delay), error.retry_after)
        retry.at = self._engine.clock.monotonic() + delay
        logger = object_logger(self.resource, state.record, self._settings, local=True)
        logger.debug("A write failed, and will be tried again in %.1f s. %s", delay, error)
        # An object that seems gone may only be out of sight while the API server starts. The watch will tell.
        if not isinstance(error, ObjectGone):
            text = f"Writes to {self.resource} are failing. They are kept, and will be tried again. {error}"
            self._engine.log_once(objects_logger, logging.ERROR, text, f"{self.resource} {type(error).__name__}")

    def _drop_refused(self, state: ObjectState, writes: PendingWrites, batch: WriteBatch, error: Exception) -> bool:
        """Drop what the batch can do without from its refused request, and say whether there was any such thing."""
        request = batch.next_request()
        optional = [each for each in request if each.role == "results"]
        if batch.blocks_cycle and not state.record.deleting:
            optional = []
        elif not optional and any(each.role == "finalizer" for each in batch.mutations):
            optional = [each for each in request if each.role == "progress"]
        logger = object_logger(self.resource, state.record, self._settings, local=True)
        trace = error.__cause__ if isinstance(error, UnusablePatch) else None
        if optional:
            logger.error("A patch was refused, and is dropped. %s", error, exc_info=trace)
            batch.mutations[:] = [each for each in batch.mutations if each not in optional]
            return True
        retry = writes.refused[1] if writes.refused else Retry(endless_delays(self._settings.queueing.error_delays))
        delay = next(retry.delays)
        retry.at, writes.refused = self._engine.clock.monotonic() + delay, (batch, retry)
        text = "A write was refused. It is kept until the object is edited, and will be tried again in %s s. %s"
        logger.error(text, delay, error, exc_info=trace)
        return False


def _is_progress_pruned(request: list[Mutation], before: Json, after: Record) -> bool:
    """Whether the request wrote progress, and the server kept none of it."""
    if not (progress := [each for each in request if each.role == "progress"]):
        return False
    needed, body = create_merge_patch(before, batches.apply_mutations(progress, before)), after.body()
    return bool(needed) and create_merge_patch(body, batches.apply_mutations(progress, body)) == needed


def _has_content(record: Record, wanted: Json) -> bool:
    def content(body: Json) -> Json:
        return {**body, "metadata": {**body["metadata"], "resourceVersion": None, "managedFields": None}}

    try:
        return content(record.body()) == content(wanted)
    except RecursionError:
        return False


def _user_fields(record: Record) -> Json:
    """What a person can change about an object, as opposed to what controllers report."""
    body = body_without_shard_labels(record)
    body.pop("status", None)
    body["metadata"] = [body["metadata"].get(key) for key in ("labels", "annotations", "deletionTimestamp")]
    return body
