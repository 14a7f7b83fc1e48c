"""Wakes the claims that wait for a warm handle, at a rate that does not grow with their number.

Any change of a handle or a pool may end the wait, but one new handle serves only one claim. So many claims that ask for
the same take turns to look, for as long as handles keep changing. Once they stop, the next change wakes them all.
The oldest looks at every change, and each of the others looks when the one in front of it is bound or deleted.
"""

import bisect
import random
from typing import NamedTuple
from weakref import WeakValueDictionary

from tidewheel.helpers import Json
from tidewheel.pools.api.annotations import digest
from tidewheel.pools.api.settings import CLAIM
from tidewheel.pools.state.handle_index import HandleQuery
from tidewheel.pools.state.store import Store

_FEW = 20
_TURN = 0.01
"""The mean time between two looks by the claims of one line."""


class _Place(NamedTuple):
    """A claim's place in its line, which is in order of age."""

    created: str
    namespace: str
    name: str


class _Line:
    """The claims that ask for the same. A claim leaves it when its reconciler forgets the claim."""

    def __init__(self) -> None:
        self.waiters: WeakValueDictionary[_Place, _Waiter] = WeakValueDictionary()
        self._places: list[_Place] = []
        """In order. A place that was left stays until the claim behind it looks."""

    def join(self, place: _Place, waiter: "_Waiter") -> _Place | None:
        """Add a claim, and return the one in front of it."""
        self.waiters[place], waiter.place = waiter, (self, place)
        start, end = bisect.bisect_left(self._places, place), bisect.bisect_right(self._places, place)
        while start and self._places[start - 1] not in self.waiters:
            start -= 1
        self._places[start:end] = [place]
        return self._places[start - 1] if start else None


class _Waiter:
    """What one waiting claim remembers."""

    place: tuple[_Line, _Place] | None = None
    revision = -1
    """That of the index of handles, when the claim last looked."""

    def leave(self) -> None:
        if self.place is not None:
            (line, place), self.place = self.place, None
            line.waiters.pop(place, None)


class _Lines(WeakValueDictionary[str, _Line]):
    """The lines, by what their claims ask for."""


def stop_waiting(store: Store) -> None:
    """Take the claim out of its line, if it is in one."""
    store.ctx.memo(_Waiter).leave()


def wait_for_handle(store: Store, claim: Json, query: HandleQuery) -> None:
    """Have the claim reconciled again when there may be a handle for it."""
    ctx, waiter, revision = store.ctx, store.ctx.memo(_Waiter), store.handle_index().revision
    waiter.leave()
    line = ctx.shared(_Lines).setdefault(digest([query.entries, query.pool]), _Line())
    meta = claim["metadata"]
    in_front = line.join(_Place(meta["creationTimestamp"], meta["namespace"], meta["name"]), waiter)
    has_changed, waiter.revision = waiter.revision != revision, revision
    if in_front is not None and len(line.waiters) > _FEW and (has_changed or store.activity.chosen):
        ctx.requeue_after(random.uniform(0, 2 * _TURN * len(line.waiters)))
        # That delay is too long once the line has shrunk. Having read the claim in front, this one wakes with it.
        ctx.get(store.settings.kind(CLAIM), in_front.name, namespace=in_front.namespace)
        return
    store.handle_index(wake=True)
    store.pools(wake=True)
    if store.activity.chosen:
        # A handle that another claim chose and then failed to reserve comes free without an event.
        ctx.requeue_after(1)
