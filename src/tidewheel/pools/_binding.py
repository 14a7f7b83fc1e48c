"""Gives a claim one handle, and a handle one claim, however many operators try and wherever they die.

The claim first reserves one version of one handle, in a write that is guarded by the claim's version. Whoever sees the
reservation may take the handle, but only at that version. A reservation is replaced only once the handle has left that
version, when no request that is still under way can land. A new handle's name follows from the claim's UID, so it can
be made only once.

The claim's author can forge the reservation. So it only ever says which handle to try, and grants nothing.
"""

from tidewheel.objects.codec import Json
from tidewheel.pools._bonds import made_for, taken_by
from tidewheel.pools._desk import Desk
from tidewheel.pools._expansion import provider_name
from tidewheel.pools._marks import FENCE, MISSED, RESERVED, annotated, annotation, belongs_to, is_deleting, is_ignored
from tidewheel.pools._matching import Wish, suits
from tidewheel.pools._misses import ask_for_a_handle, missed_pool
from tidewheel.pools._obstacles import Obstacle, blaming
from tidewheel.pools._requests import Request
from tidewheel.pools._settings import HANDLE
from tidewheel.pools._sizing import handle_name, is_handle_name

# Few, or an author could search for a serial that gives the name of another's resources.
_NAMES = 8
_MOST_BROKEN = 8


def reserved_name(claim: Json) -> str | None:
    name = (annotation(claim, RESERVED) or "").partition("@")[0]
    return name if is_handle_name(name) else None


class Binder:
    def __init__(self, desk: Desk, claim: Json, request: Request) -> None:
        self.claim = claim
        """As it is stored."""
        self._desk, self._request = desk, request
        self._scene = desk.scene({**request.claim, "status": request.status}, None)
        self._providers = [desk.provider(provider_name(entry)) for entry in request.entries]
        pool = annotation(request.claim, desk.settings.key("resource-pool-name")) or None
        ignorable = [provider["spec"].get("matchIgnore") or () for provider in self._providers]
        self._wish = Wish(request.entries, ignorable, pool, desk.now, request.is_covered_by)

    async def bind(self) -> Json:
        """Return the claim's handle. Raises an `Obstacle` if it must wait, and `Conflict` if it lost a race."""
        return await self._resume() or await self._take_warm() or await self._make()

    async def _resume(self) -> Json | None:
        if (name := reserved_name(self.claim)) is None:
            return None
        version = (annotation(self.claim, RESERVED) or "").partition("@")[2]
        if (handle := await self._desk.read(HANDLE, name)) is None:
            may_make = name in self._own_names() and not self._request.warm_only and self._ban() is None
            return await self._create(name) if may_make and not version else None
        if belongs_to(handle, self.claim):
            return None if is_deleting(handle) else handle
        is_out_of_reach = "resourceClaim" in handle["spec"] or is_ignored(handle, self._desk.settings)
        if handle["metadata"]["resourceVersion"] != version or is_out_of_reach or is_deleting(handle):
            return None
        with blaming("matchIgnore"):
            is_suitable = suits(handle, self._wish, self._desk.settings)
        if is_suitable:
            await self._reserve(f"{name}@{version}")
            return await self._desk.store(handle, taken_by(self._scene, self._request, handle, self._desk.now))
        # An operator that has not yet seen why it no longer suits could still take it.
        await self._desk.store(handle, annotated(handle, {FENCE: f"{self.claim['metadata']['uid']} {version}"}))
        return None

    async def _take_warm(self) -> Json | None:
        desk, chosen = self._desk, self._desk.traffic.chosen
        if (found := self._choose()) is None:
            return None
        handle, wanted = found
        name = handle["metadata"]["name"]
        chosen.add(name)
        try:
            await self._reserve(f"{name}@{handle['metadata']['resourceVersion']}")
            return await desk.store(handle, wanted)
        finally:
            chosen.discard(name)

    def _choose(self) -> tuple[Json, Json] | None:
        desk, passed_over = self._desk, set(self._desk.traffic.chosen)
        for _ in range(_MOST_BROKEN):
            with blaming("matchIgnore"):
                name = desk.shelf().best(self._wish, passed_over)
            if name is None or (handle := desk.handle(name)) is None:
                break
            try:
                return handle, taken_by(self._scene, self._request, handle, desk.now)
            except Obstacle as obstacle:
                desk.ctx.logger.warning("Passing over a handle. %s", obstacle.message)
                passed_over.add(name)
        return None

    async def _make(self) -> Json:
        if (ban := self._request.refuse_uncovered() if self._request.warm_only else self._ban()) is not None:
            self._desk.shelf(wake=True)
            if self._desk.traffic.chosen:
                # A handle that another claim chose and then failed to reserve comes free without an event.
                self._desk.ctx.requeue_after(1)
            await ask_for_a_handle(self._desk, self._wish)
            raise ban
        shelf = self._desk.shelf()
        if (name := next((each for each in self._own_names() if each not in shelf), None)) is None:
            raise Obstacle("NoHandle", "Every name that this claim's handle may have is taken. Make a new claim.")
        return await self._create(name)

    async def _create(self, name: str) -> Json:
        body = made_for(self._scene, self._request, name, self._desk.now)
        body = annotated(body, {MISSED: missed_pool(self._desk, self._wish)})
        await self._reserve(name)
        return await self._desk.ctx.create(body)

    async def _reserve(self, reservation: str) -> None:
        self.claim = await self._desk.store(self.claim, annotated(self._request.claim, {RESERVED: reservation}))
        self._request.claim = self.claim

    def _own_names(self) -> list[str]:
        return [handle_name(self.claim["metadata"]["uid"], serial) for serial in range(_NAMES)]

    def _ban(self) -> Obstacle | None:
        """Why no handle may be made."""
        request = self._request
        for each in filter(None, (request.claim, request.provider, *self._providers)):
            if each["spec"].get("disableCreation"):
                text = f"No warm handle matches, and {each['kind']} {each['metadata']['name']} has disableCreation."
                return Obstacle("NoHandle", text, stalled=False)
        return None
