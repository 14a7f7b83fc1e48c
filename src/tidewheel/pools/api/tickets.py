"""A provider's limits, what a handle counts for, and the ticket with which a claim asks to be admitted under them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tidewheel.helpers import Json
from tidewheel.pools.api.annotations import GROUPS, annotation, with_annotations
from tidewheel.pools.api.conditions import NotReady
from tidewheel.pools.api.fields import entries_of, provider_name, status_of
from tidewheel.pools.api.finalizers import is_deleting

ANY_PROVIDER = "*"
"""Stands for a provider that every bound claim uses, and whose limit is the operator's own for each namespace."""
ADMITTING, LIMIT_REACHED = "Admitting", "LimitReached"

_FIELD = "ticket"
_TYPES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("id", "message"), str),
    **dict.fromkeys(("since", "version", "place"), int),
    **dict.fromkeys(("providers", "admitted"), frozenset),
    "used": bool,
}


class Limit(NamedTuple):
    """How many claims of one provider may be bound. None is no limit."""

    per_namespace: int | None = None
    total: int | None = None


def limit_of(provider: Json) -> Limit | None:
    """The provider's limits, if it has any."""
    limits = provider["spec"].get("limits")
    return Limit(limits.get("perNamespace"), limits.get("total")) if limits else None


def providers_of(handle: Json) -> frozenset[str]:
    """The providers towards whose limits a bound handle counts, once each."""
    named = [handle["spec"].get("provider", {}).get("name"), *map(provider_name, entries_of(handle))]
    return frozenset(filter(None, [ANY_PROVIDER, *named, *(annotation(handle, GROUPS) or "").split()]))


def with_providers(handle: Json, names: frozenset[str]) -> Json:
    """The handle, made to count for these providers too. One that only groups links has no entry to show it."""
    if not (missing := names - providers_of(handle)):
        return handle
    return with_annotations(handle, {GROUPS: " ".join(sorted({*missing, *(annotation(handle, GROUPS) or "").split()}))})


@dataclass(frozen=True, slots=True)
class Ticket:
    """A claim's request for one slot of each of some providers. It is in the status, which its author cannot write."""

    id: str
    """The claim's UID and the resourceVersion at which the ticket was issued, so no ID is ever used again."""
    since: int
    """When the claim joined the queue, in seconds since the epoch."""
    version: int
    """The claim's resourceVersion at that time, which orders the claims of one second."""
    providers: frozenset[str]
    admitted: frozenset[str] = frozenset()
    """The providers whose slots it has been given."""
    used: bool = False
    """Whether a write to a handle may have been sent. The slots then stay until a handle counts in their place."""
    place: int = 0
    """The place that `message` tells of."""
    message: str = ""

    @property
    def missing(self) -> frozenset[str]:
        """The providers whose slots it waits for."""
        return self.providers - self.admitted

    def with_slots(self, providers: frozenset[str]) -> "Ticket":
        """The ticket once it has been given the slots of these providers."""
        return replace(self, admitted=self.admitted | providers, place=0, message="")


class Queued(NotReady):
    """The claim has a ticket, and has yet to hear of its slots or to use them."""

    def __init__(self, ticket: Ticket) -> None:
        reason = LIMIT_REACHED if ticket.message else ADMITTING
        super().__init__(reason, ticket.message or "It is being checked against the limits.", stalled=False)


def ticket_of(claim: Json) -> Ticket | None:
    """The claim's ticket. A claim that is being deleted has none, and nor has a copy that was given the status."""
    if (stored := status_of(claim).get(_FIELD)) is None or is_deleting(claim):
        return None
    try:
        ticket = Ticket(**{name: convert(stored[name]) for name, convert in _TYPES.items()})
    except (KeyError, TypeError, ValueError):
        return None  # No schema covers our own fields. The claim gets a new ticket.
    return ticket if claim_uid_of(ticket.id) == claim["metadata"]["uid"] else None


def claim_uid_of(ticket_id: str) -> str:
    """The UID of the claim to which the ticket was issued."""
    return ticket_id.partition("@")[0]


def with_ticket(status: Json, ticket: Ticket | None) -> Json:
    """A copy of a claim's status with this ticket, or with none."""
    others = {name: value for name, value in status.items() if name != _FIELD}
    if ticket is None:
        return others
    stored = {name: getattr(ticket, name) for name in _TYPES}
    return {**others, _FIELD: {**stored, "providers": sorted(ticket.providers), "admitted": sorted(ticket.admitted)}}
