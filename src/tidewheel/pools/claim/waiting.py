"""Wakes the claims that wait for a warm handle, at a rate that does not grow with their number.

Any change of a handle or a pool may end the wait, but one new handle serves only one claim. So many claims that ask for
the same take turns to look, for as long as handles keep changing. Once they stop, the next change wakes them all.
"""

import random
from weakref import WeakSet, WeakValueDictionary

from tidewheel.pools.api.annotations import digest
from tidewheel.pools.state.handle_index import HandleQuery
from tidewheel.pools.state.store import Store

_FEW = 20
_TURN = 0.01
"""The mean time between two looks by the claims of one line."""


class _Waiter:
    """One claim's place in a line, which it leaves when its reconciler forgets it."""

    line: "WeakSet[_Waiter] | None" = None
    revision = -1
    """That of the index of handles, when the claim last looked."""

    def leave(self) -> None:
        if self.line is not None:
            self.line.discard(self)
            self.line = None


class _Lines(WeakValueDictionary[str, "WeakSet[_Waiter]"]):
    """The waiting claims, by what they ask for."""


def stop_waiting(store: Store) -> None:
    """Take the claim out of its line, if it is in one."""
    store.ctx.memo(_Waiter).leave()


def wait_for_handle(store: Store, query: HandleQuery) -> None:
    """Have the claim reconciled again when there may be a handle for it."""
    ctx, waiter, revision = store.ctx, store.ctx.memo(_Waiter), store.handle_index().revision
    waiter.leave()
    waiter.line = line = ctx.shared(_Lines).setdefault(digest([query.entries, query.pool]), WeakSet())
    line.add(waiter)
    has_changed, waiter.revision = waiter.revision != revision, revision
    if len(line) > _FEW and (has_changed or store.activity.chosen):
        ctx.requeue_after(random.uniform(0, 2 * _TURN * len(line)))
        return
    store.handle_index(wake=True)
    store.pools(wake=True)
    if store.activity.chosen:
        # A handle that another claim chose and then failed to reserve comes free without an event.
        ctx.requeue_after(1)
