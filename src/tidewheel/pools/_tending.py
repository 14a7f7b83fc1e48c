"""The part of a claim's pass that comes after binding: passing changes on, the lifespan, and the mirror."""

from datetime import datetime
from functools import partial

import tidewheel as tw
from tidewheel.objects.codec import Json, encode
from tidewheel.objects.timestamps import format_timestamp
from tidewheel.pools import _lifespans
from tidewheel.pools._adoption import is_annotated_for
from tidewheel.pools._bonds import requested_end, with_changes, with_end
from tidewheel.pools._desk import Desk
from tidewheel.pools._marks import binding_of, is_ignored, shown_handle, with_spec
from tidewheel.pools._mirror import handle_obstacle, is_ready, mirrored, references_of, state_of
from tidewheel.pools._obstacles import APPLYING, Obstacle, stored_remark
from tidewheel.pools._places import check_place, kind_of
from tidewheel.pools._requests import Request
from tidewheel.pools._steady import Steady
from tidewheel.pools.templates import TemplateError

# The server stores 1.5 MB. A claim that could not be written would never show anything again.
_MOST_MIRRORED = 1_000_000


class Tending:
    def __init__(self, desk: Desk, claim: Json, request: Request, handle: Json) -> None:
        self.claim = claim
        """As it is stored."""
        self.remarks = list(filter(None, [stored_remark(handle)]))
        """Faults that do not keep the claim from being ready."""
        self._desk, self._request, self._handle = desk, request, handle
        self._provider = desk.provider_of(handle)

    async def next_status(self) -> tuple[Json, Obstacle | None]:
        """The status without its conditions, and why the claim is not ready."""
        desk, request = self._desk, self._request
        lifespan, limits, obstacle = self._begun(), None, request.obstacle
        try:
            limits = self._limits()
            self._note_first_ready(lifespan, limits)
            self.claim = request.claim = await desk.store(self.claim, request.claim)
            if obstacle is None and not is_ignored(self._handle, desk.settings):
                wanted = self._with_granted_end(with_changes(self._handle, request), lifespan, limits)
                self._handle = await desk.store(self._handle, wanted)
        except Obstacle as found:
            obstacle = obstacle or found
        states = await self._states()
        fitting = states if len(encode(states)) <= _MOST_MIRRORED else [None] * len(states)
        status = mirrored(desk.settings, request.status, self._handle, fitting)
        status["lifespan"] = _lifespans.shown(lifespan, self._handle, limits)
        if fitting is not states:
            self._remark("StateTooLarge", "The resources are too large to show in the status.")
        return status, obstacle or self._held_back(handle_obstacle(self._decided(), self._handle, states))

    def verdict(self, status: Json) -> str | None:
        """The first of `autoDelete` and `autoDetach` that holds."""
        claim = {**self.claim, "status": status}
        for field in ("autoDelete", "autoDetach"):
            if not (when := claim["spec"].get(field, {}).get("when")):
                continue
            scene = self._desk.scene(claim, self._handle)
            assert scene.claim_data is not None
            own = {part: scene.claim_data[part] for part in ("metadata", "spec", "status")}
            try:
                if scene.scope(self._provider, {**scene.objects(self._provider), **own}).holds(when, untrusted=True):
                    return field
            except TemplateError as error:
                # Something that is undefined is usually a state that the resources have yet to reach.
                if not error.undefined:
                    self._remark("ConditionFailed", f"{field}.when counts as false: {error.public}.")
        return None

    def _remark(self, reason: str, text: str) -> None:
        self.remarks.append(text)
        if text not in stored_remark(self.claim):
            self._desk.ctx.event(reason, text, warning=True)

    def _limits(self) -> _lifespans.Limits:
        """A limit moves the handle's end, and that wakes the claim."""
        desk, render = self._desk, partial(_lifespans.handle_limits, provider=self._provider)
        if "lifespan" not in self._handle["spec"]:
            return {}
        scene = desk.scene(self._decided(), self._handle)
        return desk.ctx.memo(Steady).render(desk.ctx, "limits", scene, render, desk.settings.claims_interval)[0]

    def _decided(self) -> Json:
        return {**self._request.claim, "status": self._request.status}

    def _begun(self) -> Json:
        binding = binding_of(self._handle)
        start = binding.start if binding else format_timestamp(self._desk.now)
        return {"start": start, **self._request.status.get("lifespan", {})}

    def _note_first_ready(self, lifespan: Json, limits: _lifespans.Limits) -> None:
        if "firstReady" in lifespan or not is_ready(self._handle):
            return
        # Ready at binding, or since before this operator took over: the time has been running all along.
        stored = self.claim.get("status") or {}
        if shown_handle(self.claim) is None or (stored.get("ready") and "conditions" not in stored):
            lifespan["firstReady"] = lifespan["start"]
            return
        request, start = self._request, self._time(lifespan, "start")
        first_ready, end = _lifespans.restart(limits, requested_end(request.claim), start, self._desk.now)
        lifespan["firstReady"] = format_timestamp(first_ready)
        if end is not None:
            asked = {**request.claim["spec"].get("lifespan", {}), "end": format_timestamp(end)}
            request.claim = with_spec(request.claim, lifespan=asked)

    def _with_granted_end(self, handle: Json, lifespan: Json, limits: _lifespans.Limits) -> Json:
        if (requested := requested_end(self.claim)) is None:
            return handle
        since = self._time(lifespan, "firstReady" if "firstReady" in lifespan else "start")
        end = _lifespans.granted_end(requested, _lifespans.end_of(handle), limits, self._desk.now, since)
        if end < requested and "relativeMaximum" in limits:
            # The end slides, and must do so before it is reached.
            interval = min(self._desk.settings.claims_interval, limits["relativeMaximum"].span.total_seconds() / 2)
            self._desk.ctx.requeue_after(max(1, interval))
        return with_end(handle, end)

    def _held_back(self, found: Obstacle | None) -> Obstacle | None:
        if not is_ignored(self._handle, self._desk.settings):
            return found
        if (found and found.reason == APPLYING) or with_changes(self._handle, self._request) != self._handle:
            return Obstacle("HandleIgnored", "The handle has the ignore label, so it takes no changes.", stalled=False)
        return found

    async def _states(self) -> list[Json | None]:
        return [each and await self._state(index, each) for index, each in enumerate(references_of(self._handle))]

    async def _state(self, index: int, reference: Json) -> Json | None:
        """If it cannot be had, the handle says why in its conditions."""
        ctx = self._desk.ctx
        try:
            check_place(reference)
            live = await ctx.follow(kind_of(reference), reference["name"], namespace=reference.get("namespace"))
        except (Obstacle, tw.NotFound):
            return None
        except tw.RequestError:
            ctx.requeue_after(5)
            shown = (self.claim.get("status") or {}).get("resources") or []
            return shown[index].get("state") if index < len(shown) else None
        # An object that the handle has refused to adopt is another's, and not for this claim's readers to see.
        return state_of(live) if live and is_annotated_for(live, self._handle, self._desk.settings) else None

    @staticmethod
    def _time(lifespan: Json, field: str) -> datetime:
        moment = _lifespans.time_in(lifespan, field)
        assert moment is not None
        return moment
