"""A pool's running totals of warm hits, misses and waiting time, which its status keeps across restarts.

A binding is counted once, whichever replica made it. The status has a time up to which all is counted, and the names of
the handles that were counted after it.
"""

import bisect
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from tidewheel.helpers import Json, format_timestamp, parse_timestamp, timestamp_or_none
from tidewheel.pools.api.annotations import WAITED, annotation
from tidewheel.pools.api.bindings import binding_of
from tidewheel.pools.api.fields import pool_of, read_count, root_providers, status_of
from tidewheel.pools.api.settings import Settings

_MAX_BINDINGS = 10_000
# How much later than a newer binding an older one may reach the cache, and still be counted.
_LATENESS = 10


class _Binding(NamedTuple):
    at: int
    handle: str
    waited: int
    is_hit: bool


class RecentBindings:
    """The latest bindings: hits by their pool, and misses by their providers."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._bindings: dict[str | tuple[str, ...], list[_Binding]] = {}
        self._keys: deque[str | tuple[str, ...]] = deque()
        """The key of each binding, oldest first."""
        self._recorded: set[str] = set()

    def update(self, name: str, handle: Json | None) -> None:
        if handle is None:
            self._recorded.discard(name)
        elif name not in self._recorded and (binding := binding_of(handle)):
            self._recorded.add(name)
            waited, at = annotation(handle, WAITED) or "", timestamp_or_none(binding.start)
            if at is not None and waited.isdecimal():
                pool = pool_of(handle, self._settings)
                recorded = _Binding(int(at.timestamp()), name, int(waited[:12]), pool is not None)
                self._record(pool or tuple(root_providers(handle["spec"])), recorded)

    def _record(self, key: str | tuple[str, ...], binding: _Binding) -> None:
        bisect.insort(self._bindings.setdefault(key, []), binding)
        self._keys.append(key)
        if len(self._keys) > _MAX_BINDINGS:
            del self._bindings[oldest := self._keys.popleft()][0]
            if not self._bindings[oldest]:
                del self._bindings[oldest]

    def tally(self, pool: Json) -> Json | None:
        """The pool's `status.claims`, with the bindings added that it has yet to count."""
        stored: Json = status_of(pool).get("claims") or {}
        created = int(parse_timestamp(pool["metadata"]["creationTimestamp"]).timestamp())
        until, counted = max(read_count(stored, "countedUntil"), created - 1), stored.get("countedSince") or {}
        keys = pool["metadata"]["name"], tuple(root_providers(pool["spec"]))
        if not (new := [each for each in self._after(until, keys) if each.handle not in counted]):
            return stored or None
        counted = {**counted, **{each.handle: each.at for each in new}}
        until = max(until, max(counted.values()) - _LATENESS)
        return {
            "since": stored.get("since") or format_timestamp(datetime.fromtimestamp(min(new).at, UTC)),
            "hits": read_count(stored, "hits") + sum(each.is_hit for each in new),
            "misses": read_count(stored, "misses") + sum(not each.is_hit for each in new),
            "waitSeconds": read_count(stored, "waitSeconds") + sum(each.waited for each in new),
            "longestWaitSeconds": max(read_count(stored, "longestWaitSeconds"), *(each.waited for each in new)),
            "countedUntil": until,
            "countedSince": {name: at for name, at in counted.items() if at > until},
        }

    def _after(self, time: int, keys: Iterable[str | tuple[str, ...]]) -> Iterable[_Binding]:
        for bindings in (self._bindings.get(key, []) for key in keys):
            yield from bindings[bisect.bisect_right(bindings, time, key=lambda each: each.at) :]
