"""Reconciles a ResourcePool. While claims are being bound, it runs less often and writes its status less often."""

import asyncio
import math
from collections.abc import Sequence

import tidewheel as tw
from tidewheel.helpers import Json, find_condition, omit_none
from tidewheel.pools.api.annotations import POOLED, with_annotations
from tidewheel.pools.api.conditions import NotReady, ready_conditions, request_failed
from tidewheel.pools.api.fields import is_bound, status_of
from tidewheel.pools.api.finalizers import has_finalizer, is_deleting
from tidewheel.pools.pool.sizing import BATCH_SIZE
from tidewheel.pools.pool.sync import PoolSync
from tidewheel.pools.state.handle_index import FreeHandle
from tidewheel.pools.state.store import Store

_HANDLES = tw.Metric(
    "gauge",
    "tidewheel_pool_handles",
    "A pool's unbound handles: available, ready, warm, desired.",
    labels=("pool", "state"),
)

# How long a pool that was idle lets the claims that are being bound go first.
_HEAD_START = 0.1
_REST, _REST_WHEN_BUSY = 0.02, 0.25
_STATUS_EVERY, _STATUS_EVERY_WHEN_BUSY = 0.25, 1.0
# A reconcile looks at every free handle and the status lists them all, so a larger pool has both less often.
_REST_PER_HANDLE, _STATUS_EVERY_PER_HANDLE = 0.00002, 0.0005


class _Throttle:
    """When one pool was last reconciled and its status last written, in monotonic time."""

    last_reconcile = last_status = -math.inf
    target: Json | None = None
    """The target size that this replica last wrote."""


class PoolReconciler:
    """One reconcile of one pool."""

    def __init__(self, store: Store, pool: Json) -> None:
        self._store, self._ctx, self._settings = store, store.ctx, store.settings
        self._pool, self._name = pool, pool["metadata"]["name"]
        self._throttle = store.ctx.memo(_Throttle)

    async def run(self) -> None:
        ctx, throttle, activity = self._ctx, self._throttle, self._store.activity
        if self._store.is_ignored(self._pool) or is_deleting(self._pool):
            return await self._finalize()
        was_idle = ctx.monotonic() - throttle.last_reconcile > 2 * _REST_WHEN_BUSY
        throttle.last_reconcile = ctx.monotonic()
        if was_idle and activity.bindings:
            ctx.rest(_HEAD_START)
            return ctx.requeue_after(_HEAD_START)
        sync = PoolSync(self._store, await self._store.add_finalizer(self._pool))
        try:
            await sync.run()
        except NotReady as problem:
            await self._write_status(sync, problem)
        except tw.ApiError as error:
            if not isinstance(error, tw.Conflict):
                await self._write_status(sync, request_failed(error))
            raise
        else:
            await self._write_status(sync, None)
        finally:
            rest = _REST_WHEN_BUSY if activity.is_busy(ctx) else _REST
            ctx.rest(max(rest, _REST_PER_HANDLE * len(sync.free_handles())))
        return None

    async def _write_status(self, sync: PoolSync, problem: NotReady | None) -> None:
        ctx, store, pool, free = self._ctx, self._store, sync.pool, sync.free_handles()
        counts = {"available": len(free), "ready": sum(each.ready is True for each in free)}
        size = sync.target.size if sync.target else None
        for state, count in {**counts, "warm": sum(each.is_warm for each in free), "desired": size}.items():
            ctx.measure(_HANDLES, count, pool=self._name, state=state)
        names = sync.sequence()
        every = _STATUS_EVERY_WHEN_BUSY if store.activity.is_busy(ctx) else _STATUS_EVERY
        every = max(every, _STATUS_EVERY_PER_HANDLE * len(free))
        if (left := self._throttle.last_status + every - ctx.monotonic()) > 0:
            return ctx.requeue_after(left)
        free.sort(key=lambda each: each.age)
        listed = [omit_none({"name": each.name, "healthy": each.healthy, "ready": each.ready}) for each in free]
        target = {"desiredAvailable": size, "provisioningSeconds": sync.target and sync.target.provisioning}
        stored = status_of(pool)
        # Two operators that remember different claims would otherwise correct each other without end.
        status = {**target, **stored} if target == self._throttle.target else {**stored, **target}
        status = names.recorded_in({**status, "resourceHandleCount": counts, "resourceHandles": listed})
        status["claims"] = store.handle_index().bindings.tally(pool)
        status["selector"] = f"{self._settings.key('resource-pool-name')}={self._name}"
        conditions = {**ready_conditions(problem or _shortfall(sync, free)), **sync.conditions}
        status = store.with_conditions(omit_none(status), conditions, pool["metadata"]["generation"])
        written = await store.update_status(pool, status)
        self._throttle.target = target
        if written is not pool:
            self._throttle.last_status = ctx.monotonic()
            self._post_events(pool, written)
        return None

    def _post_events(self, before: Json, after: Json) -> None:
        for name, reason in (("Refreshed", "RefreshFailed"), ("BackingOff", "HandlesKeepFailing")):
            old, new = find_condition(before, name), find_condition(after, name)
            if new.get("reason") == reason != old.get("reason"):
                self._ctx.event(reason, new["message"], warning=True)

    async def _finalize(self) -> None:
        """Let go of a pool. A deleted one takes its free handles with it, and an ignored one leaves them."""
        store, pool, settings = self._store, self._pool, self._settings
        for state in ("available", "ready", "warm", "desired"):
            self._ctx.measure(_HANDLES, None, pool=self._name, state=state)
        if is_deleting(pool):
            store.handle_index().histories.by_pool.pop(self._name, None)
        if not has_finalizer(pool, settings):
            return
        free = [each.name for each in store.handle_index().free_handles(self._name) if not each.ignored]
        for start in range(0, len(free), BATCH_SIZE):
            steps = map(self._release_handle, free[start : start + BATCH_SIZE])
            for outcome in await asyncio.gather(*steps, return_exceptions=True):
                if outcome is not None:
                    raise outcome
        await store.remove_finalizer(pool)

    async def _release_handle(self, name: str) -> None:
        if (handle := self._store.handle(name)) is None or is_bound(handle):
            return
        if self._store.is_ignored(self._pool):
            await self._store.update(handle, with_annotations(handle, {POOLED: None}))
        else:
            # Only if it is unchanged, since a claim may just have taken it.
            await self._store.delete_handle(handle, if_unchanged=True)


def _shortfall(sync: PoolSync, free: Sequence[FreeHandle]) -> NotReady | None:
    """Why the pool has fewer than `minAvailable` warm handles, if it has."""
    if (warm := sum(each.is_warm for each in free)) >= (wanted := sync.pool["spec"].get("minAvailable", 0)):
        return None
    text = f"{warm} of {wanted} handles are ready."
    if (backing_off := sync.conditions["BackingOff"]) and backing_off.status:
        return NotReady(backing_off.reason, f"{text} {backing_off.message}")
    for each in free:
        if each.problem and each.problem.stalled:
            return NotReady(each.problem.reason, f"{text} {each.problem_message}")
    if refused := [each for each in free if each.problem and each.problem.reason == "RequestFailed"]:
        text = f"{text} {refused[0].problem_message}"
    return NotReady("Filling", text, stalled=False)
