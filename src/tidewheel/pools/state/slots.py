"""Indexes for limits: the slots that bound handles hold, and the tickets of the claims that want one."""

import bisect
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple, Self, TypeVar

from tidewheel.helpers import Json
from tidewheel.pools.api.bindings import binding_of
from tidewheel.pools.api.finalizers import is_ignored
from tidewheel.pools.api.settings import Settings
from tidewheel.pools.api.tickets import Ticket, providers_of, ticket_of

Counts = Counter[tuple[str, str | None]]
"""Slots by provider and namespace. The namespace None has the provider's total."""
LineKey = tuple[str, frozenset[str]]
"""A namespace, and the providers whose slots are missing. Claims with the same key can only be served in order."""

_K = TypeVar("_K")


def count_slots(counts: Counts, namespace: str, providers: Iterable[str], change: int = 1) -> None:
    """Add one claim's slots to the counts, or with a `change` of -1 take them away."""
    for provider in providers:
        _add(counts, (provider, namespace), change)
        _add(counts, (provider, None), change)


def _add(counts: Counter[_K], key: _K, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]


class BoundHandle(NamedTuple):
    """What is kept in memory of a handle that names a claim."""

    namespace: str
    name: str
    claim_uid: str | None
    providers: frozenset[str]

    @classmethod
    def of(cls, handle: Json) -> Self:
        ref, binding = handle["spec"]["resourceClaim"], binding_of(handle)
        return cls(ref["namespace"], ref["name"], binding.claim_uid if binding else None, providers_of(handle))


class Holder(NamedTuple):
    """A claim that has a ticket."""

    namespace: str
    name: str
    ticket: Ticket

    @property
    def order(self) -> tuple[int, int, str]:
        """The sort key within a namespace: first come, first served."""
        return self.ticket.since, self.ticket.version, self.name


class TicketIndex:
    """A view of the claims that have tickets."""

    def __init__(self, settings: Settings) -> None:
        self.by_id: dict[str, Holder] = {}
        self.admitted: dict[str, Holder] = {}
        """Those that have been given slots, by ID."""
        self.lines: dict[LineKey, list[Holder]] = {}
        """Those that wait, each list in order."""
        self.by_namespace: Counter[str] = Counter()
        self.revision = 0
        """It changes whenever a ticket does."""
        self._settings = settings
        self._by_key: dict[tuple[str | None, str], tuple[Holder, bool]] = {}

    def update(self, key: tuple[str | None, str], claim: Json | None) -> None:
        old, new = self._by_key.get(key), None
        if claim is not None and (ticket := ticket_of(claim)) is not None:
            new = Holder(key[0] or "", key[1], ticket), bool(ticket.missing) and not is_ignored(claim, self._settings)
        if new == old:
            return
        self.revision += 1
        if old is not None:
            del self._by_key[key]
            self._remove(*old)
        if new is not None:
            self._by_key[key] = new
            self._insert(*new)

    def _insert(self, holder: Holder, is_waiting: bool) -> None:
        self.by_id[holder.ticket.id] = holder
        _add(self.by_namespace, holder.namespace, 1)
        if holder.ticket.admitted:
            self.admitted[holder.ticket.id] = holder
        if is_waiting:
            line = self.lines.setdefault((holder.namespace, holder.ticket.missing), [])
            bisect.insort(line, holder, key=attrgetter("order"))

    def _remove(self, holder: Holder, is_waiting: bool) -> None:
        del self.by_id[holder.ticket.id]
        _add(self.by_namespace, holder.namespace, -1)
        self.admitted.pop(holder.ticket.id, None)
        if is_waiting:
            line = self.lines[key := (holder.namespace, holder.ticket.missing)]
            del line[bisect.bisect_left(line, holder.order, key=attrgetter("order"))]
            if not line:
                del self.lines[key]
