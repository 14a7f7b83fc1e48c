"""Admits waiting claims, and shows the others their places.

One claim may need slots of several providers, so there is one queue for all of them. It is served by the reconcile of
the provider whose name comes first, on whichever replica has that. Nothing breaks if two operators serve it at once.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import tidewheel as tw
from tidewheel.helpers import ConditionValue, backoff
from tidewheel.pools.api.bindings import handle_in_status
from tidewheel.pools.api.conditions import ready_conditions
from tidewheel.pools.api.fields import status_of
from tidewheel.pools.api.settings import CLAIM
from tidewheel.pools.api.tickets import ANY_PROVIDER, Limit, Queued, Ticket, ticket_of, with_ticket
from tidewheel.pools.limits.ledger import Ledger, LedgerEntry
from tidewheel.pools.limits.metrics import QUEUE_SECONDS, Gauges
from tidewheel.pools.limits.queue import Queue, Turns, admit, describe_limits, places, with_place
from tidewheel.pools.state.slots import Holder, TicketIndex, count_slots
from tidewheel.pools.state.store import Store

_BATCH = 50
_REST, _RETRY = 0.02, 5.0
# Places are worked out from the whole queue, so a longer queue has them worked out less often.
_PLACES_EVERY, _PLACES_EVERY_PER_CLAIM = 0.25, 0.001


class _Progress:
    """What the last reconciles have done."""

    shown: object = None
    """The state for which all places have been shown."""
    next_places = -math.inf
    lagging = 0
    """How often in a row the cache of handles was found to be behind."""


class QueueReconciler:
    """One reconcile of the queue."""

    def __init__(self, store: Store) -> None:
        self._store, self._ctx = store, store.ctx
        self._ledger, self._progress = store.ctx.memo(Ledger), store.ctx.memo(_Progress)

    async def run(self) -> None:
        self._ctx.rest(_REST)
        if not self._tickets().lines and not self._ledger.admissions:
            self._ctx.shared(Gauges).show_waiting(self._ctx, {})
            return
        self._store.handle_index(wake=True)
        try:
            is_settled = await self._admit()
        except tw.ApiError as error:
            if error.code == 403:
                text = f"The operator cannot admit it. {error}"
                waiting = (each for line in self._tickets().lines.values() for each in line[:_BATCH])
                await self._write((each, replace(each.ticket, place=0, message=text)) for each in waiting)
            raise
        await self._show_places(is_settled)

    def _tickets(self) -> TicketIndex:
        return self._ctx.view(self._store.installation.tickets)

    async def _admit(self) -> bool:
        """Admit a batch of claims. Return whether all that still wait have to."""
        store, ledger, progress = self._store, self._ledger, self._progress
        if not ledger.is_loaded:
            await ledger.load(store)
        await ledger.drop_ended(store, self._tickets())
        await self._tell_admitted()
        admitted, turns = self._decide()
        if admitted and not ledger.is_cache_complete:
            await ledger.check_cache(store)
            progress.lagging = 0 if ledger.is_cache_complete else progress.lagging + 1
            if progress.lagging:
                self._ctx.rest(delay := backoff(progress.lagging, 0.05, _RETRY))
                self._ctx.requeue_after(delay)
                return False
            admitted, turns = self._decide()
        if not admitted:
            return True
        await ledger.record(store, admitted, turns)
        for each in admitted:
            for provider in each.ticket.missing - {ANY_PROVIDER}:
                self._ctx.measure(QUEUE_SECONDS, max(0, store.now.timestamp() - each.ticket.since), provider=provider)
        await self._tell_admitted()
        self._ctx.requeue_after(0)
        return False

    def _decide(self) -> tuple[list[Holder], Turns]:
        admitted, turns = admit(self._queue(), self._store.clock.now.timestamp(), _BATCH)
        return ([], turns) if admitted and self._ledger.is_full else (admitted, turns)

    def _queue(self) -> Queue:
        store, tickets, admissions = self._store, self._tickets(), self._ledger.admissions
        limits = {ANY_PROVIDER: Limit(store.settings.claims_per_namespace)}
        limits |= self._ctx.view(store.installation.providers).limits
        handles, lines = store.handle_index(), dict(tickets.lines)
        held = Counter(handles.slots)
        # These are in the ledger too, unless that was deleted or another operator has written it since.
        told = {
            key: LedgerEntry(each.namespace, each.name, each.ticket.admitted) for key, each in tickets.admitted.items()
        }
        for ticket, admission in (told | admissions).items():
            count_slots(held, admission.namespace, admission.uncounted(ticket, handles))
            holder = tickets.by_id.get(ticket)
            if holder and holder.ticket.missing & admission.providers:  # It has yet to be told.
                key = (holder.namespace, holder.ticket.missing)
                lines[key] = [each for each in lines.get(key, ()) if each is not holder]
        for namespace in store.activity.without_ticket:
            count_slots(held, namespace, [ANY_PROVIDER])
        if store.activity.without_ticket and lines:
            self._ctx.requeue_after(1)  # One of those may fail to bind, which is no event.
        return Queue(limits, held, {key: line for key, line in lines.items() if line}, self._ledger.turns)

    async def _tell_admitted(self) -> None:
        by_id = self._tickets().by_id
        admitted = ((by_id[key], each.providers) for key, each in self._ledger.admissions.items() if key in by_id)
        untold = ((holder, slots) for holder, slots in admitted if slots - holder.ticket.admitted)
        await self._write((holder, holder.ticket.with_slots(slots)) for holder, slots in untold)

    async def _show_places(self, is_settled: bool) -> None:
        ctx, progress = self._ctx, self._progress
        if (left := progress.next_places - ctx.monotonic()) > 0:
            return ctx.requeue_after(left)
        queue = self._queue()
        if progress.shown == (state := (self._tickets().revision, queue.limits, queue.held, is_settled)):
            return None
        ctx.shared(Gauges).show_waiting(ctx, queue.lines)
        # While claims are being admitted, one that has room is about to be, and needs no place.
        placed = [each for each in places(queue) if is_settled or not _has_room(queue, each[0])]
        wanted = ((each, with_place(each.ticket, at, describe_limits(queue, each), ctx.now())) for each, at in placed)
        changed = sorted((each for each in wanted if each[0].ticket != each[1]), key=lambda each: each[1].place)
        # Admissions wait for these writes, so they come in batches.
        is_done = await self._write(changed[: _BATCH + len(placed) // 10])
        progress.shown = state if is_done and not changed else None
        progress.next_places = ctx.monotonic() + max(_PLACES_EVERY, _PLACES_EVERY_PER_CLAIM * len(placed))
        return None

    async def _write(self, changes: Iterable[tuple[Holder, Ticket]]) -> bool:
        """Store these tickets, and return whether all were. A claim that cannot be written holds up no other."""
        return all(await asyncio.gather(*(self._write_one(*each) for each in list(changes))))

    async def _write_one(self, holder: Holder, ticket: Ticket) -> bool:
        store = self._store
        claim = self._ctx.get(store.settings.kind(CLAIM), holder.name, namespace=holder.namespace)
        if claim is None or ticket_of(claim) != holder.ticket:
            return False
        status = with_ticket(status_of(claim), ticket)
        conditions = ready_conditions(problem := Queued(ticket))
        if not handle_in_status(claim):
            conditions["Bound"] = ConditionValue(False, problem.reason, problem.message)
        status = store.with_conditions(status, conditions, status.get("observedGeneration"))
        try:
            await store.update_status(claim, status)
        except tw.Conflict:
            return False  # The claim's change wakes the queue.
        except tw.RequestError as error:
            self._ctx.logger.warning("The claim %s/%s cannot be written. %s", holder.namespace, holder.name, error)
            self._ctx.requeue_after(_RETRY)
            return False
        return True


def _has_room(queue: Queue, holder: Holder) -> bool:
    return queue.has_room((holder.namespace, holder.ticket.missing))
