"""Wakes the claims that wait for a warm handle, at a rate that does not grow with their number.

Any change of a handle or a pool may end the wait, but one new handle serves only one claim. So many claims that ask for
the same take turns to look, for as long as handles keep changing. Once they stop, the next change wakes them all.
"""

import random
from weakref import WeakValueDictionary

from tidewheel.helpers import Json
from tidewheel.pools.api.annotations import digest
from tidewheel.pools.api.settings import CLAIM
from tidewheel.pools.state.handle_index import HandleQuery
from tidewheel.pools.state.store import Store

_FEW = 20
_TURN = 0.01
"""The mean time between two looks by the claims of one line."""

_ClaimKey = tuple[str, str]


class _Line:
    """The claims that ask for the same. A claim leaves it when its reconciler forgets the claim."""

    def __init__(self) -> None:
        self.waiters: WeakValueDictionary[_ClaimKey, _Waiter] = WeakValueDictionary()
        self.last: _ClaimKey | None = None
        """The claim that looked last."""

    def join(self, key: _ClaimKey, waiter: "_Waiter") -> _ClaimKey | None:
        """Add a claim, and return another that is in the line: if possible, the one that joined before it."""
        before = self.last if self.last is not None and self.last in self.waiters else next(iter(self.waiters), None)
        self.waiters[key], self.last, waiter.place = waiter, key, (self, key)
        return before


class _Waiter:
    """What one waiting claim remembers."""

    place: tuple[_Line, _ClaimKey] | None = None
    revision = -1
    """That of the index of handles, when the claim last looked."""

    def leave(self) -> None:
        if self.place is not None:
            (line, key), self.place = self.place, None
            line.waiters.pop(key, None)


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
    before = line.join((claim["metadata"]["namespace"], claim["metadata"]["name"]), waiter)
    has_changed, waiter.revision = waiter.revision != revision, revision
    if before is not None and len(line.waiters) > _FEW and (has_changed or store.activity.chosen):
        ctx.requeue_after(random.uniform(0, 2 * _TURN * len(line.waiters)))
        # That delay is too long once the line has shrunk. Having read another claim, this one wakes when that goes.
        ctx.get(store.settings.kind(CLAIM), before[1], namespace=before[0])
        return
    store.handle_index(wake=True)
    store.pools(wake=True)
    if store.activity.chosen:
        # A handle that another claim chose and then failed to reserve comes free without an event.
        ctx.requeue_after(1)
