"""ResourcePoolScalings, each of which has a pool make a number of handles once, from a given time on.

The handles' names follow from the scaling's UID, so they and its status show what has been made after any crash.
"""

from collections.abc import Iterator

from tidewheel.helpers import Json, dig
from tidewheel.pools.api.conditions import NotReady, ready_conditions
from tidewheel.pools.api.fields import read_count, scaling_of, status_of
from tidewheel.pools.api.finalizers import is_deleting
from tidewheel.pools.api.handle_names import HandleName, NameSequence, serial_of
from tidewheel.pools.api.settings import POOL, SCALING
from tidewheel.pools.pool.sizing import BATCH_SIZE
from tidewheel.pools.rendering.lifespans import time_in
from tidewheel.pools.state.store import Store


class ScalingSync:
    """The progress of one scaling, during a reconcile of its pool."""

    def __init__(self, store: Store, body: Json) -> None:
        self.name: str = body["metadata"]["name"]
        self._store, self._body = store, body
        stored = status_of(body)
        self._status = {**stored, "discarded": read_count(stored, "discarded")}
        self._names = NameSequence.of(body)
        self._advance()
        try:
            at = time_in(body["spec"], "at", within="spec")
            self._is_due, self._problem = at is None or store.has_passed(at), None
        except NotReady as problem:
            self._is_due, self._problem = False, problem

    def due_names(self) -> Iterator[HandleName]:
        """The names of the handles that are still to be made, once the time has come."""
        end = int(self._body["spec"]["count"] + self._status["discarded"])
        return self._names.unused(self._store.handle_index(), end) if self._is_due else iter(())

    async def is_outdated(self) -> bool:
        """Whether the server has other names on record. The cache may show a handle's end before that record."""
        live = await self._store.read(SCALING, self.name)
        return live is None or NameSequence.of(live) != NameSequence.of(self._body)

    async def record_discard(self, name: str) -> None:
        """Count an unhealthy handle before it is deleted, so that it is replaced. A repeat is not counted."""
        noted = self._status.get("discarding")
        counted = [each for each in noted if str(each) in self._store.handle_index()] if isinstance(noted, list) else []
        if name not in counted:
            self._status |= {"discarded": self._status["discarded"] + 1, "discarding": [*counted, name]}
            await self.report()

    async def report(self, problem: NotReady | None = None) -> None:
        """Write the scaling's status. `problem` is why the pool can make no handles."""
        self._advance()
        names, wanted = self._names, self._body["spec"]["count"]
        # A crash may have left gaps, but none further on than one batch.
        uncounted = sum(map(self._has_made, names.unused((), names.issued + BATCH_SIZE)))
        count = max(0, names.issued + len(names.ahead) + uncounted - self._status["discarded"])
        state = "waiting" if not self._is_due else "done" if count >= wanted else "scaling"
        so_far = NotReady(state.title(), f"{count} of {wanted} handles have been made.", stalled=False)
        unfinished = self._problem or problem or so_far
        status = names.recorded_in({**self._status, "count": count, "state": state})
        self._status = self._store.with_conditions(status, ready_conditions(None if state == "done" else unfinished))
        self._body = await self._store.update_status(self._body, self._status)

    def _advance(self) -> None:
        """Count the names that handles have. One that another handle has by chance is discarded, and so replaced."""
        before, self._names = self._names, self._names.advanced(self._store.handle_index())
        self._status["discarded"] += sum(not self._has_made(name) for name in before.unused((), self._names.issued))

    def _has_made(self, name: HandleName) -> bool:
        if (handle := self._store.handle(name.text)) is None:
            return False
        return scaling_of(handle, self._store.settings) == self.name and serial_of(handle) in (None, name.serial)


def scalings_of(store: Store, pool: str) -> list[ScalingSync]:
    """The pool's scalings, earliest first."""
    found = store.ctx.lookup(store.installation.scalings, pool)
    live = [each for each in found if not is_deleting(each) and not store.is_ignored(each)]
    return [ScalingSync(store, each) for each in sorted(live, key=lambda each: each["spec"].get("at", ""))]


async def adopt_scaling(store: Store, scaling: Json) -> None:
    """Make the pool the scaling's owner, so that the two go together. The pool's reconcile does the rest."""
    settings, name = store.settings, scaling["spec"]["resourcePool"]["name"]
    # A scaling has nothing to clean up, and a finalizer that Poolboy left would keep it for good.
    scaling = await store.remove_finalizer(scaling)
    if store.is_ignored(scaling) or is_deleting(scaling):
        return
    if (uid := dig(store.pools(wake=True).get(name), "metadata", "uid")) is None:
        missing = NotReady("PoolNotFound", f"ResourcePool {name} does not exist in {settings.namespace}.")
        status = status_of(scaling)
        await store.report(scaling, missing, count=status.get("count", 0), state=status.get("state", "waiting"))
        return
    owner: Json = {"apiVersion": settings.api_version, "kind": POOL, "name": name, "uid": uid}
    owners = scaling["metadata"].get("ownerReferences") or []
    if not any(each["uid"] == uid for each in owners):
        others = [each for each in owners if each["kind"] != POOL]
        owner["controller"] = not any(each.get("controller") for each in others)
        metadata = {**scaling["metadata"], "ownerReferences": [*others, owner]}
        await store.update(scaling, {**scaling, "metadata": metadata})
