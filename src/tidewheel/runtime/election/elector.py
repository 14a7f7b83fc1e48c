"""Takes, renews and releases this replica's Leases.

Every write is guarded by the Lease's version. A term lasts from when its last successful renewal was sent, and the
others count from when they saw it land, so the holder always stops first.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Protocol

from tidewheel.client.api import RestClient
from tidewheel.client.clock import Clock
from tidewheel.client.errors import Conflict, NotFound, RequestError
from tidewheel.client.watch import Snapshot, WatchEvent, list_and_watch, list_objects
from tidewheel.objects.backoff import jittered
from tidewheel.objects.codec import decode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import LEASES, Scope
from tidewheel.runtime.election.assignment import can_any_serve, plan
from tidewheel.runtime.election.config import ElectionConfig
from tidewheel.runtime.election.leases import Lease, LeaseTable
from tidewheel.runtime.election.terms import Term, uptime
from tidewheel.runtime.observability.logs import LogOnce
from tidewheel.runtime.tasks import end_tasks

logger = logging.getLogger("tidewheel.election")


class ElectorCallbacks(Protocol):
    """What a `LeaderElector` reports. The methods are called on the loop on which the elector was made."""

    def want(self, shards: frozenset[int], may_label: bool) -> None:
        """Cache these shards and no others, and then set the elector's `cached`. See `Shards.may_label`."""

    def gain(self, terms: list[Term]) -> None:
        """Begin the work of these terms, whose Leases have been acquired."""

    def hand_over(self, term: Term) -> None:
        """Finish the work of a shard that should go to another replica. It is released once the term is over."""

    def lose(self, term: Term) -> None:
        """Note that a term is over, whether it was given up or lost."""


class LeaderElector:
    """Acquires, renews and releases the Leases of the shards that are assigned to this replica."""

    def __init__(
        self, election: ElectionConfig, namespace: str, identity: str, client: RestClient, callbacks: ElectorCallbacks
    ) -> None:
        self.is_leaving = False
        self.cached: frozenset[int] = frozenset()
        """The shards that this replica could serve at once. Whoever sets this calls `wake`."""
        self.had_round = asyncio.Event()
        """Set on the operator's loop, once the elector has looked at all the Leases."""
        self._operator_loop = asyncio.get_running_loop()
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._wake = asyncio.Event()
        self._election, self._namespace, self._identity = election, namespace, identity
        self._client, self._callbacks = client, callbacks
        self._table = LeaseTable(election)
        self._has_listed = False
        self._terms: dict[int, Term] = {}
        self._reassigned: set[Term] = set()
        self._renew_at = self._acquire_at = 0.0
        self._wanted: tuple[frozenset[int], bool] | None = None
        self._announced = self.cached
        self._able_at = uptime()
        """When this replica began, or last was able to serve a shard or had none to serve."""
        self._held_at: dict[int, float] = {}
        """When each shard was last seen in the hands of another replica."""
        self._log_once = LogOnce(Clock())

    async def run(self) -> None:
        """Take part in the election until `is_leaving` is set and every term is over."""
        self._own_loop = asyncio.get_running_loop()
        watch = asyncio.create_task(self._watch())
        try:
            while True:
                self._wake.clear()
                if self._has_listed:
                    await self._round()
                    if not self.had_round.is_set():
                        _call_on(self._operator_loop, self.had_round.set)
                if watch.done():
                    watch.result()
                if self.is_leaving and not self._terms:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), self._election.period / 4)
        finally:
            await end_tasks([watch])
            for term in self._terms.values():
                term.is_over = True
            self._terms.clear()
            await asyncio.gather(self._release_unused(()), self._delete_replica_lease())

    def wake(self) -> None:
        """Have the next round begin now. Any thread may call this."""
        if self._own_loop is not None:
            _call_on(self._own_loop, self._wake.set)

    async def _round(self) -> None:
        election = self._election
        for term in list(self._terms.values()):
            if not self._holds(term.shard) or not term.is_valid():
                self._note_handled(term)
                term.is_over = True
                del self._terms[term.shard]
                self._reassigned.discard(term)
                _call_on(self._operator_loop, self._callbacks.lose, term)
        if uptime() >= self._renew_at:
            self._renew_at = uptime() + election.period
            await asyncio.gather(self._renew_replica_lease(), *map(self._renew, self._terms.values()))
        elif self.cached != self._announced:
            await self._renew_replica_lease()
        if self.is_leaving:
            await asyncio.gather(self._release_unused(()), self._delete_replica_lease())
        else:
            await self._rebalance()

    async def _rebalance(self) -> None:
        """Hand over, cache and take shards as the plan says."""
        now, cached = uptime(), self.cached
        holders, others = self._table.holders(now), self._others()
        planned = plan(self._identity, cached, others, holders)
        for term in {term for shard, term in self._terms.items() if shard not in planned.may_keep} - self._reassigned:
            self._reassigned.add(term)
            _call_on(self._operator_loop, self._callbacks.hand_over, term)
        assigned = frozenset[int]() if self._has_shard_conflict() else planned.assigned
        if (wanted := (assigned.union(self._terms), None not in others.values())) != self._wanted:
            self._wanted = wanted
            _call_on(self._operator_loop, self._callbacks.want, *wanted)
        if cached or self._terms or not assigned:
            self._able_at = now
        self._held_at |= {shard: now for shard, holder in enumerate(holders) if holder not in (None, self._identity)}
        takeable = assigned & planned.may_take
        free = [shard for shard in takeable - self._terms.keys() if holders[shard] in (None, self._identity)]
        # A standby announces nothing, so one that is warm gets a head start instead.
        cold_since = now - self._election.period / 2
        free = [shard for shard in free if shard in cached or self._held_at.get(shard, -math.inf) < cold_since]
        free = [shard for shard in free if not self._table.is_disputed(shard, now)]
        deletions = map(self._delete, self._table.dead_replicas(now))
        await asyncio.gather(self._release_unused(takeable), self._acquire(free), *deletions)

    def _others(self) -> dict[str, frozenset[int] | None]:
        return {name: cached for name, cached in self._table.replicas(uptime()).items() if name != self._identity}

    def _holds(self, shard: int) -> bool:
        lease = self._table.leases.get(self._election.shard_lease(shard))
        return lease is not None and lease.holder == self._identity

    def _note_handled(self, term: Term) -> None:
        """Note until when deletions were handled. An expired term may have missed some, so it adds nothing."""
        if self._holds(term.shard) and (now := uptime()) < term.until:
            self._table.leases[self._election.shard_lease(term.shard)].handled_until = term.handled_until(now)

    def _has_shard_conflict(self) -> bool:
        conflicting = self._table.conflicting(uptime())
        if not self._terms and (rival := next((each for each in conflicting if each.was_renewed), None)):
            raise TidewheelError(
                f"This replica has --shards {self._election.shards}, but {rival.holder} holds the Lease "
                f"{self._namespace}/{rival.body['metadata']['name']} with --shards {rival.shards}. The two would "
                "work on the same objects. To change the number, stop every replica first."
            )
        return bool(conflicting)

    async def _acquire(self, shards: list[int]) -> None:
        if not shards or uptime() < self._acquire_at:
            return
        election, sent = self._election, uptime()
        before = [self._table.leases.get(election.shard_lease(shard)) for shard in shards]
        won = await asyncio.gather(*(self._write(election.shard_lease(shard), self._identity) for shard in shards))
        # Of two replicas that take their shards at once under different numbers, at least one sees the other here.
        if not any(won) or not await self._list() or self._table.conflicting(uptime()):
            self._acquire_at = uptime() + jittered(election.period / 4)
            return
        terms = [
            Term(shard, sent + election.deadline, lease.handled_until if lease else sent)
            for shard, lease, is_won in zip(shards, before, won, strict=True)
            if is_won
        ]
        self._terms |= {term.shard: term for term in terms}
        _call_on(self._operator_loop, self._callbacks.gain, terms)

    async def _renew(self, term: Term) -> None:
        name = self._election.shard_lease(term.shard)
        # A second try is for a conflict with our own renewal, whose reply was lost, or with an edit of the labels.
        for _ in range(2):
            if not self._holds(term.shard):
                self._wake.set()
                return
            self._note_handled(term)
            sent, known = uptime(), self._table.leases[name]
            if await self._write(name, self._identity):
                term.until = sent + self._election.deadline
                return
            if self._table.leases[name] is known and known.exists:
                return

    async def _renew_replica_lease(self) -> None:
        """Say that we are alive. With one shard nobody needs to know: the first to find it free takes it."""
        self._announced = self.cached
        if self._election.shards == 1 or self.is_leaving:
            return
        if not self.cached and uptime() - self._able_at > self._election.duration and can_any_serve(self._others()):
            # Or a shard that is assigned to this replica would lie idle once its holder has gone.
            await self._delete_replica_lease()
        else:
            await self._write(self._election.replica_lease(self._identity), self._identity)

    async def _delete_replica_lease(self) -> None:
        if lease := self._table.leases.get(self._election.replica_lease(self._identity)):
            await self._delete(lease)

    async def _release_unused(self, wanted: Iterable[int]) -> None:
        unused = set(range(self._election.shards)).difference(self._terms, wanted)
        names = map(self._election.shard_lease, filter(self._holds, unused))
        await asyncio.gather(*(self._write(name, None) for name in names))

    async def _write(self, name: str, holder: str | None) -> bool:
        # The watch may have brought a new holder since this write was decided on, and with it a version that fits.
        if self._table.is_held_by_other(name, self._identity, now := uptime()):
            return False
        body = self._table.next_body(name, holder, datetime.now(UTC), now, self._announced)
        path = LEASES.path(self._namespace, name)
        is_new = "resourceVersion" not in body["metadata"]
        method, target = ("POST", LEASES.path(self._namespace)) if is_new else ("PUT", path)
        try:
            try:
                reply, is_written = await self._client.request(method, target, body=body), True
            except Conflict:
                reply, is_written = await self._client.request("GET", path), False
            self._table.observe(decode_json(reply), uptime(), is_current=True)
            return is_written
        except NotFound as error:
            self._table.remove(name)
            if is_new:
                self._log_failure(error)
        except RequestError as error:
            self._log_failure(error)
        return False

    async def _delete(self, lease: Lease) -> None:
        meta = lease.body["metadata"]
        try:
            with suppress(Conflict, NotFound):
                guard = {"preconditions": {"resourceVersion": meta["resourceVersion"]}}
                await self._client.request("DELETE", LEASES.path(self._namespace, meta["name"]), body=guard)
        except RequestError as error:
            self._log_failure(error)
        if self._table.leases.get(meta["name"]) is lease:
            self._table.remove(meta["name"])

    async def _list(self) -> bool:
        try:
            listed = await list_objects(self._client, LEASES, Scope(self._namespace))
        except RequestError as error:
            self._log_failure(error)
            return False
        for record in listed.records:
            self._table.observe(record.body(), uptime())
        return True

    async def _watch(self) -> None:
        while True:
            async with aclosing(list_and_watch(self._client, LEASES, Scope(self._namespace))) as items:
                async for item in items:
                    if isinstance(item, RequestError):
                        # Its own back-off would grow far longer than a Lease lasts.
                        self._log_failure(item)
                        break
                    if isinstance(item, Snapshot):
                        self._table.replace([record.body() for record in item.records], uptime())
                        self._has_listed = True
                    elif isinstance(item, WatchEvent) and item.type == "DELETED":
                        self._table.remove(item.record.name)
                    elif not isinstance(item, WatchEvent) or not self._table.observe(item.record.body(), uptime()):
                        continue
                    self._wake.set()
            await asyncio.sleep(jittered(self._election.period / 2))

    def _log_failure(self, error: RequestError) -> None:
        text = f"The Leases of the election {self._election.name!r} cannot be kept. {error}"
        self._log_once(logger, logging.ERROR, text, type(error).__name__)


def _call_on(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: object) -> None:
    with suppress(RuntimeError):  # The loop has been closed.
        loop.call_soon_threadsafe(function, *arguments)
