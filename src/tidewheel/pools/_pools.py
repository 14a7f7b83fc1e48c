"""One pass over a pool. It lets claims go first, and writes its status at most about once a second while they come."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import tidewheel as tw
from tidewheel.objects.codec import Json
from tidewheel.objects.spans import parse_span
from tidewheel.pools import _marks, _metrics, _sizing
from tidewheel.pools._bonds import blank_handle, with_end
from tidewheel.pools._desk import Desk, Installation
from tidewheel.pools._lifespans import LIMITS, later
from tidewheel.pools._marks import annotated, is_deleting, is_ignored, present
from tidewheel.pools._matching import Spare
from tidewheel.pools._obstacles import AWAITS_CLAIM, Obstacle, blaming, readiness, refusal
from tidewheel.pools._scalings import Scaling, scalings_of
from tidewheel.pools._settings import POOL
from tidewheel.pools._sizing import Series

_COPIED = ("provider", "resources", "vars", "preferenceScore", "resourceLabels", "resourceAnnotations")
_HEAD_START = 0.1
_REST, _REST_WHEN_BUSY = 0.02, 0.25
_STATUS_EVERY, _STATUS_EVERY_WHEN_BUSY = 0.25, 1.0
_DISCARD_EVERY = 1.0


class _Pace:
    last_pass = last_status = last_discard = -math.inf
    issued = 0
    """Ahead of the status, which is not written at once."""


class PoolPass:
    def __init__(self, installation: Installation, ctx: tw.Context, pool: Json) -> None:
        self._desk, self._ctx, self._settings = Desk(installation, ctx), ctx, installation.settings
        self._pool, self._name = pool, pool["metadata"]["name"]
        self._pace = ctx.memo(_Pace)

    async def run(self) -> None:
        ctx, pace, traffic = self._ctx, self._pace, self._desk.traffic
        if is_ignored(self._pool, self._settings) or is_deleting(self._pool):
            return await self._let_go()
        was_idle, pace.last_pass = ctx.monotonic() - pace.last_pass > 2 * _REST_WHEN_BUSY, ctx.monotonic()
        if was_idle and traffic.bindings:
            ctx.rest(_HEAD_START)
            return ctx.requeue_after(_HEAD_START)
        self._pool = await self._desk.store(self._pool, _marks.held(self._pool, self._settings))
        try:
            await self._restock()
        except Obstacle as obstacle:
            await self._report(obstacle)
        except tw.ApiError as error:
            if not isinstance(error, tw.Conflict):
                await self._report(refusal(error))
            raise
        else:
            await self._report(None)
        finally:
            ctx.rest(_REST_WHEN_BUSY if traffic.is_busy(ctx) else _REST)
        return None

    def _spares(self) -> list[Spare]:
        return self._desk.shelf().spares(self._name)

    async def _restock(self) -> None:
        desk, spec = self._desk, self._pool["spec"]
        scalings = scalings_of(desk, self._name)
        for spare in self._due_for_discarding():
            await self._discard(spare, next((each for each in scalings if each.name == spare.scaling), None))
        spares, shelf = self._spares(), desk.shelf()
        room = _sizing.allowance(spec, spares, desk.traffic.is_busy(self._ctx))
        wanted: list[tuple[str, Scaling | None]] = [
            (name, None) for name in islice(self._series().free_names(shelf), min(room, _sizing.shortage(spec, spares)))
        ]
        for scaling in scalings:
            wanted += [(name, scaling) for name in islice(scaling.due_names(), room - len(wanted))]
        try:
            handles = [self._new_handle(name, scaling) for name, scaling in wanted]
        except Obstacle as obstacle:
            for scaling in scalings:
                await scaling.report(obstacle)
            raise
        await self._create(handles)
        for scaling in scalings:
            await scaling.report()

    def _due_for_discarding(self) -> list[Spare]:
        """If every new handle is unhealthy, they would otherwise be replaced as fast as the server can answer."""
        if not (unhealthy := _sizing.unhealthy(self._pool["spec"], self._spares())):
            return []
        if (left := self._pace.last_discard + _DISCARD_EVERY - self._ctx.monotonic()) > 0:
            self._ctx.requeue_after(left)
            return []
        self._pace.last_discard = self._ctx.monotonic()
        return unhealthy

    def _series(self) -> Series:
        stored = _sizing.counter(self._pool.get("status") or {}, "issued")
        series = Series(self._pool["metadata"]["uid"], max(self._pace.issued, stored))
        series = series.advanced(self._desk.shelf())
        self._pace.issued = series.issued
        return series

    async def _discard(self, spare: Spare, scaling: Scaling | None) -> None:
        if scaling is not None:
            await scaling.count_off(spare.name)
        handle = self._desk.handle(spare.name)
        if handle and "resourceClaim" not in handle["spec"] and handle.get("status", {}).get("healthy") is False:
            with suppress(tw.Conflict):
                await self._desk.delete_handle(handle, if_unchanged=True)

    def _new_handle(self, name: str, scaling: Scaling | None) -> Json:
        spec, settings = self._pool["spec"], self._settings
        if "provider" not in spec and not spec.get("resources"):
            raise Obstacle("Invalid", "A ResourcePool needs spec.provider or spec.resources.")
        provider = self._desk.provider(spec["provider"]["name"]) if "provider" in spec else {"spec": {}}
        lifespan = spec.get("lifespan") or provider["spec"].get("lifespan") or {}
        labels = {"resource-pool-name": self._name, "resource-pool-namespace": settings.namespace}
        labels |= {"resource-pool-scaling-name": scaling.name} if scaling else {}
        own = {"resourcePool": settings.ref(POOL, self._name)}
        limits = {"lifespan": present({each: lifespan.get(each) for each in LIMITS}) or None}
        handle = blank_handle(settings, name, labels, {**{each: spec.get(each) for each in _COPIED}, **own, **limits})
        handle = annotated(handle, {_marks.POOLED: "true", _marks.UNCLAIMED: lifespan.get("unclaimed")})
        with blaming("lifespan.unclaimed", "Invalid"):
            span = parse_span(lifespan["unclaimed"]) if "unclaimed" in lifespan else None
        return handle if span is None else with_end(handle, later(self._desk.now, span))

    async def _create(self, handles: Sequence[Json]) -> None:
        for outcome in await asyncio.gather(*map(self._ctx.create, handles), return_exceptions=True):
            if isinstance(outcome, tw.Conflict):
                # Another operator has made it. Or another pool has the name, and then no event of ours will come.
                self._ctx.requeue_after(_REST_WHEN_BUSY)
            elif isinstance(outcome, BaseException):
                raise outcome

    async def _report(self, obstacle: Obstacle | None) -> None:
        ctx, desk, pool, spares = self._ctx, self._desk, self._pool, self._spares()
        counts = {"available": len(spares), "ready": sum(spare.ready is True for spare in spares)}
        for state, count in counts.items():
            ctx.measure(_metrics.HANDLES, count, pool=self._name, state=state)
        issued = self._series().issued
        every = _STATUS_EVERY_WHEN_BUSY if desk.traffic.is_busy(ctx) else _STATUS_EVERY
        if (left := self._pace.last_status + every - ctx.monotonic()) > 0:
            return ctx.requeue_after(left)
        spares.sort(key=lambda spare: spare.age)
        listed = [present({"name": spare.name, "healthy": spare.healthy, "ready": spare.ready}) for spare in spares]
        status = {
            **(pool.get("status") or {}),
            "resourceHandleCount": counts,
            "resourceHandles": listed,
            "issued": issued,
        }
        facts = readiness(obstacle or _shortfall(pool["spec"].get("minAvailable", 0), spares))
        if await desk.store_status(pool, desk.with_facts(status, facts, pool["metadata"]["generation"])) is not pool:
            self._pace.last_status = ctx.monotonic()
        return None

    async def _let_go(self) -> None:
        desk, pool, settings = self._desk, self._pool, self._settings
        for state in ("available", "ready"):
            self._ctx.measure(_metrics.HANDLES, None, pool=self._name, state=state)
        if not _marks.is_held(pool, settings):
            return
        spares = [spare.name for spare in self._spares() if not spare.ignored]
        for start in range(0, len(spares), _sizing.BATCH):
            steps = map(self._let_go_of, spares[start : start + _sizing.BATCH])
            for outcome in await asyncio.gather(*steps, return_exceptions=True):
                if outcome is not None:
                    raise outcome
        await desk.store(pool, _marks.released(pool, settings))

    async def _let_go_of(self, name: str) -> None:
        if (handle := self._desk.handle(name)) is None or "resourceClaim" in handle["spec"]:
            return
        if is_ignored(self._pool, self._settings):
            await self._desk.store(handle, annotated(handle, {_marks.POOLED: None}))
        else:
            # Unchanged, since a claim may just have taken it.
            await self._desk.delete_handle(handle, if_unchanged=True)


def _shortfall(wanted: int, spares: Sequence[Spare]) -> Obstacle | None:
    usable = sum(spare.obstacle is None or spare.obstacle.reason == AWAITS_CLAIM for spare in spares)
    if usable >= wanted:
        return None
    text = f"{usable} of {wanted} handles are ready."
    if stalled := next((spare for spare in spares if spare.obstacle and spare.obstacle.stalled), None):
        assert stalled.obstacle is not None
        return Obstacle(stalled.obstacle.reason, f"{text} ResourceHandle {stalled.name}: {stalled.obstacle.message}")
    return Obstacle("Filling", text, stalled=False)
