"""Creates and deletes a pool's handles, as sizing, scalings, rolling refresh and back-off decide."""

import asyncio
import math
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import tidewheel as tw
from tidewheel.helpers import ConditionValue, Json, omit_none
from tidewheel.pools.api.annotations import REPLACES, REVISION, SERIAL, with_annotations
from tidewheel.pools.api.conditions import Conditions, NotReady
from tidewheel.pools.api.fields import is_bound, scaling_of, status_of
from tidewheel.pools.api.handle_names import HandleName, NameSequence, handle_name
from tidewheel.pools.api.settings import HANDLE, POOL
from tidewheel.pools.handle.intents import FirstIntents
from tidewheel.pools.pool import replacement, sizing
from tidewheel.pools.pool.planning import has_vacant_references, with_planned_entries
from tidewheel.pools.pool.replacement import PoolBackoff
from tidewheel.pools.pool.scaling import ScalingSync, scalings_of
from tidewheel.pools.pool.sizing import BackoffPolicy, PoolPolicy, ScaleDownTimer, TargetSize
from tidewheel.pools.rendering.handles import new_pool_handle, pool_revision
from tidewheel.pools.state.handle_index import FreeHandle
from tidewheel.pools.state.store import Store

_DISCARD_INTERVAL, _CONFLICT_RETRY = 1.0, 0.25


class _SyncState:
    """What one pool's reconciles remember."""

    last_discard = -math.inf
    issued = 0
    """How many names have been used. This is ahead of the status, which is not written at once."""
    unconfirmed: str | None = None
    """The last name that another operator has used, until the cache is known to be as recent as that."""


class PoolSync:
    """The part of a pool's reconcile that writes its handles."""

    def __init__(self, store: Store, pool: Json) -> None:
        self.pool = pool
        """The pool as it is stored."""
        self.target: TargetSize | None = None
        self.conditions: Conditions = {"Refreshed": None, "BackingOff": None}
        self._store, self._ctx, self._name = store, store.ctx, pool["metadata"]["name"]
        self._state, self._now = store.ctx.memo(_SyncState), store.clock.now.timestamp()
        self._revision = pool_revision(pool, store.find_provider)

    def free_handles(self) -> list[FreeHandle]:
        return self._store.handle_index().free_handles(self._name)

    def sequence(self) -> NameSequence:
        """The pool's names for new handles, from the first that is unused."""
        stored = NameSequence.of(self.pool)
        if stored.issued > self._state.issued:
            self._state.unconfirmed = handle_name(stored.uid, stored.issued - 1)
        sequence = replace(stored, issued=max(self._state.issued, stored.issued)).advanced(self._store.handle_index())
        self._state.issued = sequence.issued
        return sequence

    async def run(self) -> None:
        """Resize the pool, and write the status of its scalings."""
        scalings = scalings_of(self._store, self._name)
        try:
            await self._resize(PoolPolicy.of(self.pool["spec"]), scalings)
        except NotReady as problem:
            for scaling in scalings:
                await scaling.report(problem)
            raise
        for scaling in scalings:
            await scaling.report()

    async def _resize(self, policy: PoolPolicy, scalings: list[ScalingSync]) -> None:
        store, failed = self._store, self._due_for_discarding()
        history = store.handle_index().histories.by_pool[self._name]
        self.target = sizing.target_size(self.pool, policy, history, self._now)
        self._wake_at(self.target.until)
        allowance, failure = await self._back_off(policy.backoff, failed)
        await self._discard(failed, scalings)

        step = replacement.next_refresh_step(self.free_handles(), self._revision, policy.refresh, failure, self._now)
        self.conditions["Refreshed"] = step.condition if policy.refresh else None
        self._wake_at(step.deadline)
        await self._delete(step.retire)
        await self._scale_down(self.target.size, policy.scale_down_delay)

        handles = list(islice(self._new_handles(self.target.size, scalings, step.replace), allowance))
        if handles and (await self._is_cache_behind() or await self._are_names_outdated(handles, scalings)):
            self._ctx.requeue_after(_CONFLICT_RETRY)
        else:
            await self._gather(map(self._create, handles))

    async def _is_cache_behind(self) -> bool:
        """Whether the pool's status has arrived before the handles that it counts, so that too many would be made."""
        name = self._state.unconfirmed
        if name is not None and name not in self._store.handle_index() and await self._store.read(HANDLE, name):
            return True
        self._state.unconfirmed = None
        return False

    async def _are_names_outdated(self, handles: list[Json], scalings: list[ScalingSync]) -> bool:
        """Whether a handle may have recorded one of these names and gone, since its pool or scaling was read."""
        settings = self._store.settings
        asking = {scaling_of(each, settings) for each in handles}
        for scaling in scalings:
            if scaling.name in asking and await scaling.is_outdated():
                return True
        latest = self._ctx.get(settings.kind(POOL), self._name)
        return latest is None or NameSequence.of(latest) != NameSequence.of(self.pool)

    def _due_for_discarding(self) -> list[FreeHandle]:
        """The unhealthy handles to delete, at most once a second in case every replacement is unhealthy too."""
        if not (unhealthy := sizing.unhealthy_handles(self.pool["spec"], self.free_handles())):
            return []
        if (left := self._state.last_discard + _DISCARD_INTERVAL - self._ctx.monotonic()) > 0:
            self._ctx.requeue_after(left)
            return []
        self._state.last_discard = self._ctx.monotonic()
        return unhealthy

    async def _back_off(self, policy: BackoffPolicy | None, failed: list[FreeHandle]) -> tuple[int | None, str | None]:
        """Record failures, before their handles are deleted. If backing off, return how many to create, and why."""
        status, free, state = status_of(self.pool), self.free_handles(), None
        if policy is not None:
            state = PoolBackoff.read(status.get("backOff"))
            if state and (state.revision != self._revision or state.end(free, policy) <= self._now):
                state = None
            deadlines = [(each.ready_by, each) for each in free if not each.is_warm and not each.ignored]
            self._wake_at(min((at for at, _ in deadlines if self._now < at < math.inf), default=None))
            late = [each for at, each in deadlines if at <= self._now]
            state = replacement.record_failures(state, [*failed, *late], free, self._revision, self._now)
            self.conditions["BackingOff"] = ConditionValue(False, "NoFailures" if state is None else "Retrying")
        if (stored := state and state.stored()) != status.get("backOff"):
            self.pool = await self._store.update_status(self.pool, omit_none({**status, "backOff": stored}))
        if policy is None or state is None:
            return None, None
        self._wake_at(state.end(free, policy))
        if not state.is_active(free):
            return None, None
        self._wake_at(state.until(policy))
        self.conditions["BackingOff"] = ConditionValue(True, "HandlesKeepFailing", state.message(policy))
        return state.allowance([each for each in free if each not in failed], policy, self._now), state.cause

    async def _discard(self, failed: Sequence[FreeHandle], scalings: list[ScalingSync]) -> None:
        replacements = {new.name for _, new in replacement.replacement_pairs(self.free_handles())} if failed else ()
        for free_handle in failed:
            for scaling in scalings:
                if scaling.name == free_handle.scaling and free_handle.name not in replacements:
                    await scaling.record_discard(free_handle.name)
            handle = self._store.handle(free_handle.name)
            if handle and not is_bound(handle) and handle.get("status", {}).get("healthy") is False:
                with suppress(tw.Conflict):
                    await self._store.delete_handle(handle, if_unchanged=True)

    async def _scale_down(self, size: int, delay: float | None) -> None:
        # Handles that cannot be deleted make no surplus, or unready ones among them would push out the ready.
        free = sizing.scale_down_candidates(replacement.without_replacements(self.free_handles()))
        count, later = self._ctx.memo(ScaleDownTimer).due(len(free), size, delay, self._now)
        self._wake_at(later)
        if count:
            await self._delete(sizing.in_deletion_order(free, self._revision)[:count])

    async def _delete(self, free: Sequence[FreeHandle]) -> None:
        """Delete a batch of handles if they are unchanged, since a claim may just have taken one."""
        chosen = (self._store.handle(each.name) for each in free if each.name not in self._store.activity.chosen)
        batch = islice((each for each in chosen if each and not is_bound(each)), sizing.BATCH_SIZE)
        await self._gather(self._store.delete_handle(each, if_unchanged=True) for each in batch)

    def _new_handles(self, size: int, scalings: list[ScalingSync], outdated: list[FreeHandle]) -> Iterator[Json]:
        """The handles to create: first for the shortage, then for the scalings, then for the refresh."""
        free, is_busy = self.free_handles(), self._store.activity.is_busy(self._ctx)
        names, spec = self.sequence().unused(self._store.handle_index()), self.pool["spec"]
        room = sizing.creation_limit(spec, size, free, is_busy)
        missing = min(room, sizing.shortage(size, replacement.without_replacements(free)))
        planned: list[tuple[HandleName, str | None, str | None]] = []
        planned += [(name, None, None) for name in islice(names, missing)]
        for scaling in scalings:
            planned += [(name, scaling.name, None) for name in islice(scaling.due_names(), room - len(planned))]
        if outdated:
            # Outdated handles that are unready would otherwise use up `maxUnready`, and never be replaced.
            current = [each for each in free if each.revision == self._revision]
            room = sizing.creation_limit(spec, size, current, is_busy)
            left = [each for each in outdated if each in free][: max(0, room - len(planned))]
            planned += [(next(names), each.scaling, each.name) for each in left]
        for name, scaling_name, replaces in planned:
            handle = new_pool_handle(self._store.template_context(), self.pool, name.text, scaling_name)
            yield with_annotations(handle, {SERIAL: str(name.serial), REVISION: self._revision, REPLACES: replaces})

    async def _create(self, handle: Json) -> None:
        planned = with_planned_entries(self._store.template_context(), handle, self._ctx.is_namespaced)
        if await has_vacant_references(self._store, planned):
            handle = self._ctx.shared(FirstIntents).issue(planned, self._ctx.now())
        await self._ctx.create(handle)

    async def _gather(self, writes: Iterable[Awaitable[object]]) -> None:
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(outcome, tw.Conflict):
                # Another operator came first. Or another pool has the name, and then no event of ours will come.
                self._ctx.requeue_after(_CONFLICT_RETRY)
            elif isinstance(outcome, BaseException):
                raise outcome

    def _wake_at(self, at: float | None) -> None:
        if at is not None and at > self._now:
            self._ctx.requeue_after(at - self._now)
