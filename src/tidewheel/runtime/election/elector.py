"""Takes, renews and releases this replica's Leases.

Every write is guarded by the Lease's version. A term lasts from when its last successful renewal was sent, and the
others count from when they saw it land, so the holder always stops first.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Protocol

from tidewheel.client.api import Limits, RestClient
from tidewheel.client.auth.credentials import Credentials, CredentialSource
from tidewheel.client.clock import Clock
from tidewheel.client.errors import Conflict, NotFound, RequestError
from tidewheel.client.watch import Snapshot, WatchEvent, list_and_watch, list_objects
from tidewheel.objects.backoff import jittered
from tidewheel.objects.codec import decode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import LEASES, Scope
from tidewheel.runtime.election.assignment import assign
from tidewheel.runtime.election.config import ElectionConfig
from tidewheel.runtime.election.leases import Lease, LeaseTable
from tidewheel.runtime.election.terms import Term, uptime
from tidewheel.runtime.observability.logs import LogOnce
from tidewheel.runtime.tasks import end_tasks, in_own_thread

logger = logging.getLogger("tidewheel.election")


class ElectorCallbacks(Protocol):
    """What a `LeaderElector` reports. The methods are called on the loop on which the elector was made."""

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
        if self.is_leaving:
            await asyncio.gather(self._release_unused(()), self._delete_replica_lease())
            return
        now = uptime()
        holders = self._table.holders(now)
        assigned = assign(self._table.replicas(now) | {self._identity}, holders)
        wanted = {shard for shard, replica in enumerate(assigned) if replica == self._identity}
        for term in {term for shard, term in self._terms.items() if shard not in wanted} - self._reassigned:
            self._reassigned.add(term)
            _call_on(self._operator_loop, self._callbacks.hand_over, term)
        if self._has_shard_conflict():
            wanted.clear()
        free = [shard for shard in wanted - self._terms.keys() if holders[shard] in (None, self._identity)]
        free = [shard for shard in free if not self._table.is_disputed(shard, now)]
        deletions = map(self._delete, self._table.dead_replicas(now))
        await asyncio.gather(self._release_unused(wanted), self._acquire(free), *deletions)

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
        if self._election.shards > 1 and not self.is_leaving:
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
        body, path = self._table.next_body(name, holder, datetime.now(UTC), now), LEASES.path(self._namespace, name)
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


class _CrossThreadCredentials:
    """The operator's credentials, which are renewed on its loop. While that is blocked, the last ones serve."""

    def __init__(self, source: CredentialSource, first: Credentials) -> None:
        self._source, self._last = source, first
        self._loop = asyncio.get_running_loop()
        self._asked: Future[Credentials] | None = None

    async def get(self) -> Credentials:
        if self._asked is None or self._asked.done():
            self._asked = asyncio.run_coroutine_threadsafe(self._source.get(), self._loop)
            self._asked.add_done_callback(self._take)
        return self._last

    def reject(self, credentials: Credentials) -> None:
        self._loop.call_soon_threadsafe(self._source.reject, credentials)

    def _take(self, asked: Future[Credentials]) -> None:
        if not asked.cancelled() and asked.exception() is None and asked.result().endpoint.session is None:
            self._last = asked.result()


class ElectorThread:
    """Runs an elector on a thread and a connection of its own, so that no handler or backlog can delay a renewal."""

    def __init__(self, election: ElectionConfig, client: RestClient, credentials: Credentials) -> None:
        self._shares_loop = credentials.endpoint.session is not None
        source = client.source if self._shares_loop else _CrossThreadCredentials(client.source, credentials)
        # One request that hangs must leave time for another before the deadline.
        timeout = election.deadline * 0.4
        self.client = RestClient(source, Limits(silence=max(2.0, timeout * 2), connect=timeout, request=timeout))
        self.client.on_request = client.on_request

    async def run(self, elector: LeaderElector) -> None:
        async def run() -> None:
            async with self.client:
                await elector.run()

        if self._shares_loop:
            text = "The login handler gave a session of its own, so a handler that blocks the loop can cost the Leases."
            logger.warning(text)
            await run()
        else:
            await in_own_thread(lambda: asyncio.run(run()), "leases")
