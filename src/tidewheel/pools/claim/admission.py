"""A claim's side of the limits: taking a ticket, using the slots that it is given, and giving the ticket back."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import tidewheel as tw
from tidewheel.helpers import Json, find_condition, parse_timestamp
from tidewheel.pools.api.fields import status_of
from tidewheel.pools.api.tickets import (
    ANY_PROVIDER,
    Queued,
    Ticket,
    limit_of,
    providers_of,
    ticket_of,
    with_ticket,
)
from tidewheel.pools.claim.request import ClaimRequest
from tidewheel.pools.state.store import Store

# A namespace's last slots under the operator's own limit need tickets. The others cost no request.
_TICKETED_SLOTS = 100


class Admission:
    """The ticket of one claim during one reconcile."""

    def __init__(self, store: Store, claim: Json) -> None:
        self._store, self._claim = store, claim
        self._stored = ticket_of(claim)
        self._wanted: Ticket | None = None
        self._held: frozenset[str] = frozenset()

    @property
    def ticket(self) -> Ticket | None:
        """The ticket to store. A claim that has not asked for slots in this reconcile loses its place and its slots."""
        stored = self._stored
        if stored is not None and stored.used and not stored.admitted <= self._held:
            # A write that relies on the slots may be under way, even if it was sent by an operator that has died.
            return self._wanted or replace(stored, providers=stored.admitted, place=0, message="")
        return self._wanted if self._wanted and self._wanted.providers - self._held else None

    def keep_place(self) -> None:
        """Leave the ticket as it is, since this reconcile could not tell what the claim needs."""
        self._wanted = self._wanted or self._stored

    def note_handle(self, handle: Json) -> None:
        """Take note of the claim's stored handle, which counts in place of the slots that it was bound with."""
        self._held = providers_of(handle)

    def needed(self, request: ClaimRequest, handle: Json | None = None) -> frozenset[str]:
        """The providers of which the claim needs a slot, before it is bound or before it changes its `handle`."""
        added = request.gained - providers_of(handle) if handle else request.gained
        limited = frozenset(each for each in added if (found := self._store.find_provider(each)) and limit_of(found))
        return limited | {ANY_PROVIDER} if handle is None and (limited or self._is_near_limit()) else limited

    def require(self, providers: frozenset[str]) -> None:
        """Ask for slots of these providers, and raise `Queued` unless the claim has them."""
        stored, meta = self._stored, self._claim["metadata"]
        if not providers:
            return
        if stored is not None and stored.providers == providers:
            self._wanted = stored
        elif stored is not None and stored.used:
            self._wanted = replace(stored, providers=providers, place=0, message="")
        else:
            # A new ID ends what the last ticket was given, so that no slots are held while others are waited for.
            since, version = (stored.since, stored.version) if stored else self._arrival()
            self._wanted = Ticket(f"{meta['uid']}@{meta['resourceVersion']}", since, version, providers)
        if self._wanted.missing:
            raise Queued(self._wanted)

    async def use(self, claim: Json) -> Json:
        """Record that a handle is about to be written, and return the claim as it is stored.

        The write fails if another operator has given the slots back, and keeps any from doing so later.
        """
        if self._wanted is None or self._wanted.used:
            return claim
        used = replace(self._wanted, used=True)
        claim = await self._store.update_status(claim, with_ticket(status_of(claim), used))
        self._stored = self._wanted = used
        return claim

    @contextmanager
    def binding(self) -> Iterator[None]:
        """Count a claim that needs no ticket towards its namespace's limit, until its handle does."""
        counted = self._store.activity.without_ticket if self._wanted is None else []
        counted.append(namespace := self._claim["metadata"]["namespace"])
        try:
            yield
        finally:
            counted.remove(namespace)

    def _is_near_limit(self) -> bool:
        store, namespace = self._store, self._claim["metadata"]["namespace"]
        count = store.handle_index().slots[ANY_PROVIDER, namespace] + store.activity.without_ticket.count(namespace)
        # Another namespace's claims may not be listed yet, which must not hold up an ordinary claim.
        with suppress(tw.NotCached):
            count += store.ctx.view(store.installation.tickets, wake=False).by_namespace[namespace]
        return count >= store.settings.claims_per_namespace - _TICKETED_SLOTS

    def _arrival(self) -> tuple[int, int]:
        """When the claim joins the queue: at its creation, unless it has had to wait for something else."""
        meta = self._claim["metadata"]
        at = self._store.now if find_condition(self._claim, "Bound") else parse_timestamp(meta["creationTimestamp"])
        return int(at.timestamp()), int(meta["resourceVersion"]) if meta["resourceVersion"].isdecimal() else 0
