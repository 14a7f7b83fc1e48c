"""The ledger: one Lease that records each admission before its claim is told, until a handle counts in its place.

Every slot is in the ledger or on a stored handle. An admission is a write that is guarded by the ledger's version, so
of two operators that count the same slots as free, only one gives them away.
"""

from contextlib import suppress
from typing import NamedTuple

import tidewheel as tw
from tidewheel.helpers import Json, decode_json, encode_json
from tidewheel.pools.api.annotations import annotation, digest
from tidewheel.pools.api.fields import is_bound
from tidewheel.pools.api.settings import CLAIM, HANDLE
from tidewheel.pools.api.tickets import claim_uid_of, ticket_of
from tidewheel.pools.limits.queue import Turns
from tidewheel.pools.state.handle_index import HandleIndex
from tidewheel.pools.state.slots import BoundHandle, Holder, TicketIndex
from tidewheel.pools.state.store import Store

LEASE = "coordination.k8s.io/v1/Lease"

_CONTENT = "tidewheel.dev/admissions"
# All of an object's annotations may have 256 KiB.
_MAX_BYTES = 200_000


class LedgerEntry(NamedTuple):
    """The slots that one ticket has been given."""

    namespace: str
    name: str
    providers: frozenset[str]

    def uncounted(self, ticket_id: str, handles: HandleIndex) -> frozenset[str]:
        """The providers for which no cached handle of the claim counts."""
        return self.providers - handles.slots_of(self.namespace, self.name, claim_uid_of(ticket_id))


class Ledger:
    """What one operator knows of the ledger. It is not watched, since a write from an old version fails."""

    def __init__(self) -> None:
        self.admissions: dict[str, LedgerEntry] = {}
        """By ticket ID. Those that have ended are left out, and leave the Lease with the next write."""
        self.turns: Turns = {}
        self.is_loaded = False
        self.is_cache_complete = False
        """Whether the cache is known to have the handles of all admissions that have ended."""
        self._lease: Json | None = None
        self._seen: set[str] = set()

    @property
    def is_full(self) -> bool:
        """Whether some admissions must end before the Lease can hold more."""
        return len(_encode(self.admissions, self.turns)) > _MAX_BYTES

    async def load(self, store: Store) -> None:
        """Read the Lease. Its last writer may have known of handles that our cache lacks."""
        self._lease = await store.ctx.read(LEASE, _name(store), namespace=store.settings.namespace)
        self.admissions, self.turns = {}, {}
        try:
            content = decode_json((self._lease and annotation(self._lease, _CONTENT)) or "{}")
            self.admissions = {
                ticket: LedgerEntry(namespace, name, frozenset(providers))
                for ticket, (namespace, name, providers) in content.get("admissions", {}).items()
            }
            self.turns = {key: float(at) for key, at in content.get("turns", {}).items()}
        except (ValueError, TypeError, AttributeError) as error:
            text = "The Lease %s has been edited, so slots are counted from claims and handles alone: %s"
            store.ctx.logger.warning(text, _name(store), error)
        self._seen &= self.admissions.keys()
        self.is_loaded, self.is_cache_complete = True, False

    async def drop_ended(self, store: Store, tickets: TicketIndex) -> None:
        """Forget the admissions whose claims no longer have their tickets, which they never get back."""
        for ticket, admission in list(self.admissions.items()):
            if ticket in tickets.by_id:
                self._seen.add(ticket)
            elif ticket in self._seen or await _has_ended(store, ticket, admission):
                if admission.uncounted(ticket, store.handle_index()):
                    self.is_cache_complete = False
                del self.admissions[ticket]
                self._seen.discard(ticket)

    async def check_cache(self, store: Store) -> None:
        """Find out whether the cache has every handle that is bound."""
        listed = await store.ctx.read_all(store.settings.kind(HANDLE), namespace=store.settings.namespace)
        cached = store.handle_index().bound
        self.is_cache_complete = all(
            (known := cached.get(each["metadata"]["name"])) and known.providers >= BoundHandle.of(each).providers
            for each in filter(is_bound, listed)
        )

    async def record(self, store: Store, admitted: list[Holder], turns: Turns) -> None:
        """Store these admissions. Raises `Conflict` if another operator has written since the Lease was read."""
        admissions = dict(self.admissions)
        for namespace, name, ticket in admitted:
            earlier = admissions[ticket.id].providers if ticket.id in admissions else ticket.admitted
            admissions[ticket.id] = LedgerEntry(namespace, name, earlier | ticket.providers)
        metadata = {"annotations": {_CONTENT: _encode(admissions, turns)}}
        self.is_loaded = False  # A write that fails may have landed.
        if self._lease is None:
            identity = {"name": _name(store), "namespace": store.settings.namespace}
            new = {"apiVersion": LEASE.rpartition("/")[0], "kind": "Lease", "metadata": {**identity, **metadata}}
            self._lease = await store.ctx.create(new)
        else:
            self._lease = await store.ctx.patch(self._lease, {"metadata": metadata})
        self.admissions, self.turns, self.is_loaded = admissions, turns, True
        self._seen.update(each.ticket.id for each in admitted)


async def _has_ended(store: Store, ticket_id: str, admission: LedgerEntry) -> bool:
    """Ask the server, since the cache may not have come as far as the ticket."""
    # The claim may be in a namespace that only another operator serves.
    with suppress(tw.Forbidden):
        claim = await store.read(CLAIM, admission.name, admission.namespace)
        return claim is None or (ticket := ticket_of(claim)) is None or ticket.id != ticket_id
    return False


def _name(store: Store) -> str:
    return f"tidewheel-admissions-{digest(store.settings.domain, 4)}"


def _encode(admissions: dict[str, LedgerEntry], turns: Turns) -> str:
    listed = {ticket: [namespace, name, sorted(slots)] for ticket, (namespace, name, slots) in admissions.items()}
    return encode_json({"admissions": listed, "turns": turns}).decode()
