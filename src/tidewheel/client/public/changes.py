"""A watch as one unbroken series of changes. Where history is lost, the difference between two lists fills the gap."""

import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar, cast

from tidewheel.client.api import RestClient
from tidewheel.client.errors import ApiError, RequestError
from tidewheel.client.watch import Snapshot, WatchEvent, WatchStarted, list_and_watch
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource, Scope

logger = logging.getLogger("tidewheel.client")

T = TypeVar("T")
_Type = Literal["ADDED", "MODIFIED", "DELETED"]
# An API server that is starting refuses what it will allow a moment later.
_MOST_REFUSALS = 4


@dataclass(frozen=True)
class Change(Generic[T]):
    """One change of one object, as `Client.watch` gives it."""

    type: _Type
    """`ADDED`, `MODIFIED` or `DELETED`. The first and the last also mean entering and leaving the selector."""
    object: T = field(repr=False)
    """The object after the change, or its last known state if it was deleted."""
    listed: bool
    """Whether a list revealed this, at the start or after a gap. States that came before it may have been missed."""


async def changes(rest: RestClient, resource: ApiResource, scope: Scope) -> AsyncGenerator[Change[Record], None]:
    """Yield each object as added, and then each change. A failure is raised if it comes first, or is a lasting one."""
    known: dict[Key, Record] | None = None
    refusals, is_interrupted = 0, False
    async with aclosing(list_and_watch(rest, resource, scope)) as items:
        async for item in items:
            if isinstance(item, Snapshot):
                before, known = known or {}, {record.key: record for record in item.records}
                for change in differences(before, known):
                    yield change
                del before
            elif isinstance(item, WatchEvent) and known is not None:
                if item.type == "DELETED":
                    known.pop(item.record.key, None)
                else:
                    known[item.record.key] = item.record
                yield Change(cast(_Type, item.type), item.record, listed=False)
            elif isinstance(item, WatchStarted):
                refusals, is_interrupted = 0, False
            elif isinstance(item, RequestError):
                refusals += isinstance(item, ApiError) and item.code < 500 and item.code not in (408, 429)
                if known is None or refusals == _MOST_REFUSALS or rest.is_closed:
                    raise item
                if not is_interrupted:
                    logger.warning("The watch of %s was interrupted, and will resume. %s", resource, item)
                is_interrupted = True


def differences(before: dict[Key, Record], after: dict[Key, Record]) -> Iterator[Change[Record]]:
    """Yield the changes from one set of objects to another. A name with a new UID is a deletion and an addition."""
    for key, old in before.items():
        if key not in after or after[key].uid != old.uid:
            yield Change("DELETED", old, listed=True)
    for key, new in after.items():
        if key not in before or before[key].uid != new.uid:
            yield Change("ADDED", new, listed=True)
        # Versions do not settle it, since a restored etcd reuses them.
        elif before[key].raw != new.raw and before[key].body() != new.body():
            yield Change("MODIFIED", new, listed=True)
