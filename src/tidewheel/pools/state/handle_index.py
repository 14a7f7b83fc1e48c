"""Indexes handles by claim and by pool, and finds the best free handle for a claim however many there are.

Free handles with the same providers, pool and templates form a group, which is compared with a claim once and is kept
in order of preference.
"""

import bisect
import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from operator import attrgetter
from typing import Any, Self

from tidewheel.helpers import Json, canonical_json, parse_timestamp
from tidewheel.pools.api.annotations import FIRST_VERSION, REPLACES, REVISION, annotation
from tidewheel.pools.api.conditions import NotReady, is_warm, stored_problem
from tidewheel.pools.api.fields import FIRST_VERSION_FIELD, entries_of, pool_of, provider_name, scaling_of, status_of
from tidewheel.pools.api.finalizers import is_deleting, is_ignored
from tidewheel.pools.api.settings import Settings
from tidewheel.pools.rendering.diffs import additions
from tidewheel.pools.rendering.lifespans import end_of
from tidewheel.pools.state.history import DemandHistories
from tidewheel.pools.state.slots import BoundHandle, Counts, count_slots
from tidewheel.pools.state.tally import RecentBindings
from tidewheel.pools.templates import fullmatch

# A handle that expires within this time is not given to a claim.
_MARGIN = timedelta(seconds=120)
# A handle whose end cannot be read still counts in its pool, but is given to nobody.
_UNKNOWN_END = datetime.min.replace(tzinfo=UTC)
_COMPARED = ("name", "provider", "template")
"""The fields of an entry that are compared with a claim."""

Distance = tuple[int, int, int]
"""How far a handle is from what a claim asks for: missing entries, differing names, and ignored differences."""
_GroupKey = tuple[tuple[str, ...], tuple[str | None, bytes]]


@dataclass(frozen=True, slots=True)
class FreeHandle:
    """What is kept in memory of a handle that is neither bound nor being deleted."""

    name: str
    pool: str | None
    scaling: str | None
    age: tuple[str, int, str]
    """A sort key, oldest first: the creation time, the first resourceVersion and the name."""
    healthy: bool | None
    ready: bool | None
    score: float
    end: datetime | None
    ignored: bool
    has_status: bool
    problem: NotReady | None
    revision: str | None = None
    replaces: str | None = None

    @classmethod
    def of(cls, handle: Json, settings: Settings) -> Self:
        meta, status = handle["metadata"], status_of(handle)
        version = annotation(handle, FIRST_VERSION) or str(status.get(FIRST_VERSION_FIELD) or meta["resourceVersion"])
        order = int(version[:20]) if version.isascii() and version.isdigit() else 0
        try:
            end = end_of(handle)
        except NotReady:
            end = _UNKNOWN_END
        return cls(
            name=meta["name"],
            pool=pool_of(handle, settings),
            scaling=scaling_of(handle, settings),
            age=(meta["creationTimestamp"], order, meta["name"]),
            healthy=status.get("healthy"),
            ready=status.get("ready"),
            score=handle["spec"].get("preferenceScore", 0),
            end=end,
            ignored=is_ignored(handle, settings),
            has_status=bool(status),
            problem=stored_problem(handle),
            revision=annotation(handle, REVISION),
            replaces=annotation(handle, REPLACES),
        )

    @property
    def rank(self) -> tuple[Any, ...]:
        """The sort key among equally close matches. Claims take the lowest."""
        # Without a `readinessCheck`, only the conditions tell a handle that is ready from one that is not.
        is_unready = self.ready is not True and not self.is_warm
        return self.healthy is not True, self.ready is not True, is_unready, -self.score, self.age

    @property
    def is_warm(self) -> bool:
        return is_warm(self.problem)

    @property
    def created(self) -> float:
        return parse_timestamp(self.age[0]).timestamp()

    @property
    def ready_by(self) -> float:
        """The time by which it must be warm: shortly before it expires, but not before half of its life."""
        if self.end is None:
            return math.inf
        created, end = self.created, self.end.timestamp()
        return max(end - _MARGIN.total_seconds(), (created + end) / 2, created + 1)

    @property
    def problem_message(self) -> str:
        """Why it is not warm."""
        return f"ResourceHandle {self.name}: {self.problem.message if self.problem else 'It is unhealthy.'}"

    def lasts(self, now: datetime) -> bool:
        """Whether it has enough time left to be given to a claim."""
        return self.end is None or self.end - now >= _MARGIN


@dataclass(frozen=True, slots=True)
class HandleQuery:
    """What a claim needs of a handle."""

    entries: Sequence[Json]
    ignorable: Sequence[Sequence[str]]
    """The `matchIgnore` of each entry's provider."""
    pool: str | None
    now: datetime


@dataclass(slots=True)
class _Group:
    """Free handles that a claim cannot tell apart, best first."""

    entries: list[Json]
    free_handles: list[FreeHandle] = field(default_factory=list)
    compared: tuple[bytes, Distance | None] = (b"", None)
    """The last query and its result. The next query is likely to be the same."""


class HandleIndex:
    """A view of all handles, which the reconciler API updates with each change."""

    def __init__(self, settings: Settings) -> None:
        self.histories = DemandHistories(settings)
        self.bindings = RecentBindings(settings)
        self.bound: dict[str, BoundHandle] = {}
        """The handles that name a claim, even those that are being deleted."""
        self.slots: Counts = Counter()
        """What those hold."""
        self.revision = 0
        """It changes whenever a handle does."""
        self._settings = settings
        self._handles: dict[str, tuple[FreeHandle | None, _GroupKey | None]] = {}
        self._groups: dict[tuple[str, ...], dict[tuple[str | None, bytes], _Group]] = {}
        self._pools: dict[str | None, dict[str, FreeHandle]] = {}
        self._bound: dict[tuple[str, str], list[str]] = {}

    def __contains__(self, name: object) -> bool:
        """Whether any handle has the name, bound or not."""
        return name in self._handles

    def free_handles(self, pool: str) -> list[FreeHandle]:
        """The free handles of one pool."""
        return list(self._pools.get(pool, {}).values())

    def bound_to(self, namespace: str, name: str) -> list[str]:
        """The names of the handles that name this claim."""
        return sorted(self._bound.get((namespace, name), ()))

    def slots_of(self, namespace: str, name: str, uid: str) -> frozenset[str]:
        """The providers that the handles of this very claim count for."""
        named = (self.bound[each] for each in self._bound.get((namespace, name), ()))
        return frozenset[str]().union(*(each.providers for each in named if each.claim_uid == uid))

    def best(self, query: HandleQuery, taken: Container[str] = ()) -> str | None:
        """The name of the free handle that matches best, apart from those that are `taken`."""
        providers, asked = tuple(map(provider_name, query.entries)), canonical_json([query.entries, query.ignorable])
        for length in reversed(range(len(providers) + 1)):
            if found := min(self._candidates(providers[:length], query, asked, taken), default=None):
                return found[-1]
        return None

    def update(self, key: tuple[str | None, str], handle: Json | None) -> None:
        name = key[1]
        self.revision += 1
        self.histories.update(name, handle)
        self.bindings.update(name, handle)
        if name in self._handles:
            self._remove(name)
        if handle is None:
            return
        free_handle = group_key = None
        if handle["spec"].get("resourceClaim"):
            bound = self.bound[name] = BoundHandle.of(handle)
            self._bound.setdefault((bound.namespace, bound.name), []).append(name)
            count_slots(self.slots, bound.namespace, bound.providers)
        elif not is_deleting(handle):
            free_handle = FreeHandle.of(handle, self._settings)
            self._pools.setdefault(free_handle.pool, {})[name] = free_handle
            if _is_claimable(handle, free_handle):
                entries = [{part: each[part] for part in _COMPARED if part in each} for each in entries_of(handle)]
                group_key = (tuple(map(provider_name, entries)), (free_handle.pool, canonical_json(entries)))
                group = self._groups.setdefault(group_key[0], {}).setdefault(group_key[1], _Group(entries))
                bisect.insort(group.free_handles, free_handle, key=attrgetter("rank"))
        self._handles[name] = (free_handle, group_key)

    def _remove(self, name: str) -> None:
        free_handle, group_key = self._handles.pop(name)
        if (bound := self.bound.pop(name, None)) is not None:
            self._bound[claim := (bound.namespace, bound.name)].remove(name)
            _drop_if_empty(self._bound, claim)
            count_slots(self.slots, bound.namespace, bound.providers, -1)
        if free_handle is not None:
            del self._pools[free_handle.pool][name]
            _drop_if_empty(self._pools, free_handle.pool)
        if free_handle is not None and group_key is not None:
            free = self._groups[group_key[0]][group_key[1]].free_handles
            del free[bisect.bisect_left(free, free_handle.rank, key=attrgetter("rank"))]
            if not free:
                del self._groups[group_key[0]][group_key[1]]
                _drop_if_empty(self._groups, group_key[0])

    def _candidates(
        self, providers: tuple[str, ...], query: HandleQuery, asked: bytes, taken: Container[str]
    ) -> Iterator[tuple[Distance, tuple[Any, ...], str]]:
        for (pool, _), group in self._groups.get(providers, {}).items():
            if query.pool not in (None, pool):
                continue
            if group.compared[0] != asked:
                group.compared = (asked, distance(group.entries, query))
            if (mismatch := group.compared[1]) is not None:
                usable = (each for each in group.free_handles if each.name not in taken and each.lasts(query.now))
                yield from ((mismatch, each.rank, each.name) for each in islice(usable, 1))


def distance(entries: Sequence[Json], query: HandleQuery) -> Distance | None:
    """How far a handle with these entries is from the query, or None if it does not match."""
    if len(entries) > len(query.entries):
        return None
    names = ignored = 0
    for own, asked, ignorable in zip(entries, query.entries, query.ignorable, strict=False):
        if provider_name(own) != provider_name(asked):
            return None
        names += own.get("name") != asked.get("name")
        for difference in additions(own.get("template") or {}, asked["template"]):
            if not any(fullmatch(pattern, difference.path) for pattern in ignorable):
                return None
            ignored += 1
    return len(query.entries) - len(entries), names, ignored


def matches_query(handle: Json, query: HandleQuery, settings: Settings) -> bool:
    """Whether this one handle could be given to the claim."""
    handle_index = HandleIndex(settings)
    handle_index.update((None, handle["metadata"]["name"]), handle)
    return handle_index.best(query) is not None


def _is_claimable(handle: Json, free_handle: FreeHandle) -> bool:
    # Until its provider is expanded a handle has no entries, and so would match a claim for anything.
    is_expanded = "provider" not in handle["spec"] or bool(handle["spec"].get("resources"))
    return is_expanded and not free_handle.ignored and free_handle.healthy is not False


def _drop_if_empty(mapping: dict[Any, Any], key: object) -> None:
    if not mapping[key]:
        del mapping[key]
