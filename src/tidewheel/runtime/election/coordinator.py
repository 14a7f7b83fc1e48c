"""Starts and ends the work of each term, on the operator's loop.

A replica first caches the shards that are assigned to it. Work on one begins once it has the Lease, and its caches have
the last holder's writes. A handover takes no more work, waits for what is running, stops daemons and timers, and only
then lets the Lease go.
"""

import asyncio
import itertools
import os
import re
import secrets
import socket
import time

from tidewheel.objects.backoff import backoff
from tidewheel.runtime.election.cache_sync import catch_up
from tidewheel.runtime.election.config import ElectionConfig
from tidewheel.runtime.election.elector import LeaderElector, logger
from tidewheel.runtime.election.elector_thread import ElectorThread
from tidewheel.runtime.election.labeller import ShardLabeller
from tidewheel.runtime.election.shards import HANDOVER_TIMEOUT, Shards
from tidewheel.runtime.election.terms import INHERITED, Term, uptime
from tidewheel.runtime.engine import Engine, Runnable, StopOrder

_FIRST_ROUND_TIMEOUT = 2.0
_RELEASE_TIMEOUT = 5.0


class ShardCoordinator(Runnable):
    """Joins the election, and tells the other runnables when they gain or lose a shard."""

    stop_order = StopOrder.ELECTION

    def __init__(self, engine: Engine, election: ElectionConfig) -> None:
        self._engine, self._election = engine, election
        self._shards = engine.shards = Shards(election)
        self._terms = self._shards.terms
        self._leaving: set[Term] = set()
        self._gained: list[Term] = []
        self._gained_at = 0.0
        self._opening = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._warming: asyncio.Task[None] | None = None
        self._has_been_ready = False
        self._labeller = ShardLabeller(engine, self._shards)
        if election.shards > 1:
            engine.informers.divide(self._shards, self._labeller.observe)

    async def start(self) -> None:
        engine, election = self._engine, self._election
        credentials = await engine.client.source.get()
        namespace = election.namespace or os.environ.get("OPERATOR_NAMESPACE") or credentials.namespace or "default"
        self._shards.name = f"{namespace}/{election.name}"
        host = re.sub(r"[^a-z0-9]+", "-", socket.gethostname().lower())[:63].strip("-")
        identity = f"{host or 'replica'}-{secrets.token_hex(4)}"
        logger.info("Joining the election %s/%s as %s.", namespace, election.name, identity)
        thread = ElectorThread(election, engine.client, credentials)
        self._elector = LeaderElector(election, namespace, identity, thread.client, self)
        self._task = engine.spawn(thread.run(self._elector), "election")
        for shard in range(election.shards):
            self._set_gauge(shard, 0)
        # A shard that is ours before the first lists are asked for needs no second look at them.
        await engine.timers.wait(self._elector.had_round, _FIRST_ROUND_TIMEOUT)

    def waiting_for(self) -> list[str]:
        # Or a rolling update would replace working replicas with ones that may not read the Leases.
        return [] if self._elector.had_round.is_set() else ["the list of Leases"]

    def on_stopping(self) -> None:
        """Hand over all shards. Each is released as soon as its own work has ended."""
        if self._task is not None:
            self._elector.is_leaving = True
            self._elector.wake()
        for term in list(self._terms.values()):
            term.unhandled["what comes after the watches have closed"] = uptime()
            self.hand_over(term)

    async def close(self) -> None:
        await self._labeller.queue.close()
        for term in list(self._terms.values()):
            self._end(term)
        if self._task is not None:
            await asyncio.wait([self._task], timeout=_RELEASE_TIMEOUT)

    def want(self, shards: frozenset[int], may_label: bool) -> None:
        if may_label and not self._shards.may_label:
            self._labeller.resume()
        self._shards.may_label = may_label
        if shards != self._shards.wanted and not self._engine.stopping.is_set():
            self._shards.wanted = shards
            self._engine.informers.follow_shards()
            if self._warming is not None:
                self._warming.cancel()
            self._warming = self._engine.spawn(self._report_cached(), "report cached shards")

    async def _report_cached(self) -> None:
        """Keep telling the elector which shards this replica could serve at once, until that is all that it wants."""
        for checks in itertools.count(1):
            self._has_been_ready = self._has_been_ready or not self._engine.waiting_for()
            # A kind that cannot be listed must not keep a dead replica's other kinds from being served.
            working = (each for each in self._engine.informers.running() if not each.keeps_failing)
            filters = (each.filter for each in working if each.filter is not None)
            cached = self._shards.wanted.intersection(*(each.cached for each in filters))
            if (cached := cached if self._has_been_ready else frozenset()) != self._elector.cached:
                self._elector.cached = cached
                self._elector.wake()
            if cached == self._shards.wanted:
                return
            await self._engine.timers.sleep(backoff(checks, 0.01, 0.1))

    def gain(self, terms: list[Term]) -> None:
        for term in terms:
            self._terms[term.shard] = term
            self._set_gauge(term.shard, 1)
            self._check_deadline(term)
            if self._engine.stopping.is_set():
                self._end(term)
        if not self._engine.stopping.is_set():
            self._gained += terms
            self._gained_at = time.monotonic()
            self._engine.spawn(self._open(), "take over")

    def _check_deadline(self, term: Term) -> None:
        """End the term when it expires. The elector may be waiting for a reply, and daemons must stop in time."""
        if term.is_valid():
            self._engine.timers.after(term.until - uptime(), lambda: self._check_deadline(term))
        else:
            self.lose(term)

    async def _open(self) -> None:
        # Shards come one by one as each is drained, and must not cost a list of every kind each.
        async with self._opening:
            terms, self._gained = self._gained, []
            if terms:
                await catch_up(self._engine, self._gained_at, frozenset(term.shard for term in terms))
        if terms := [term for term in terms if term.is_valid() and term not in self._leaving]:
            logger.info("Taking over %s.", self._describe(terms))
            for term in terms:
                term.is_open = True
            for runnable in self._engine.runnables:
                runnable.on_terms_opened()
            for term in terms:
                del term.unhandled[INHERITED]

    def hand_over(self, term: Term) -> None:
        if self._terms.get(term.shard) is term and term not in self._leaving:
            logger.info("Handing over %s.", self._describe([term]))
            term.is_open = False
            self._leaving.add(term)
            self._engine.spawn(self._drain(term), "hand over")

    async def _drain(self, term: Term) -> None:
        try:
            async with asyncio.timeout(HANDOVER_TIMEOUT):
                if term.tasks:
                    await asyncio.wait(set(term.tasks))
                await asyncio.gather(*(each.drain_term(term) for each in self._engine.runnables))
                while term.tasks:
                    await asyncio.wait(set(term.tasks))
        except TimeoutError:
            text = "Work on %s has not ended in %g s, and is broken off."
            logger.warning(text, self._describe([term]), HANDOVER_TIMEOUT)
        self._end(term)

    def lose(self, term: Term) -> None:
        if self._terms.get(term.shard) is term:
            logger.warning("Lost %s, as the Lease was not renewed in time or was taken.", self._describe([term]))
            self._end(term)

    def _end(self, term: Term) -> None:
        if self._terms.get(term.shard) is term:
            del self._terms[term.shard]
            self._leaving.discard(term)
            term.abort()
            for runnable in self._engine.runnables:
                runnable.on_term_ended(term)
            self._set_gauge(term.shard, 0)
            self._elector.wake()

    def _set_gauge(self, shard: int, value: int) -> None:
        if self._engine.metrics is not None:
            self._engine.metrics.is_leader.labels(self._election.shard_lease(shard)).set(value)

    def _describe(self, terms: list[Term]) -> str:
        if self._shards.count == 1:
            return "the work"
        numbers = ", ".join(map(str, sorted(term.shard for term in terms)))
        return f"shard{'s' * (len(terms) > 1)} {numbers} of {self._shards.count}"
