"""Three replicas against one, what a replica pays for others' objects, and how soon work moves.

For throughput, each replica has 5 workers for a Kopf handler that takes 0.2 s, over 12 shards. N objects are timed from
the first create until all are handled.

Work has moved once a new object in every shard has been handled, with those objects still on the cluster. That is
timed from the signal, or for a join from the new replica's Lease. A join's objects are made once the shares are even,
and the slowest of three joins counts.

A replica's cost is measured with a handler that takes no time, on 2 N objects and 2 shards, so that one of three
replicas owns nothing. The CPU that each uses when idle is taken off. The ceilings are a projection from those costs,
for replicas that are bound by CPU and have a core each: with R of them, each pays for 1/R of the objects as their owner
and for the rest as a bystander. The API server's own limit is left out.
"""

import asyncio
import itertools
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack, aclosing

from benchmarks.harness import TIDEWHEEL, BenchmarkError, Figure, at_least, at_most, widgets
from tidewheel.runtime.election.assignment import shard_of
from tidewheel.runtime.tasks import end_tasks

OBJECTS = 900
RUNS = (TIDEWHEEL,)
FIGURES = (
    Figure("one_per_second", "One replica: objects a second"),
    Figure("three_per_second", "Three replicas: objects a second"),
    Figure("gain", "Three over one", at_least(2.5)),
    Figure("own_ms", "CPU for an object of its own, ms"),
    Figure("foreign_ms", "CPU for another's object, ms"),
    Figure("ceiling_10", "Projected ceiling at 10 replicas, times one"),
    Figure("ceiling_50", "Projected ceiling at 50 replicas, times one"),
    Figure("join_seconds", "Work moved after a join, s", at_most(5)),
    Figure("sigterm_seconds", "Work moved after SIGTERM, s", at_most(2)),
    Figure("sigkill_seconds", "Work moved after SIGKILL, s", at_most(20)),
)
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
SHARDS = 12


class Replicas:
    """The replicas of one operator, which can be added, ended and probed."""

    def __init__(self, bench, stack, handled, name, shards, **variables):
        self.bench, self.stack, self.handled = bench, stack, handled
        self.name, self.shards, self.variables = name, shards, variables
        self.running, self.numbers = [], itertools.count()

    async def start(self):
        flags = (f"--leader-elect=default/{self.name}", f"--shards={self.shards}")
        self.running.append(
            await self.stack.enter_async_context(self.bench.operator("limited_handler", *flags, **self.variables))
        )

    async def stop(self):
        """Stop them all in good order, so that they release their Leases."""
        for each in self.running:
            each.signal(signal.SIGTERM)
        while self.running:
            await self.running.pop().process.wait()

    async def add(self):
        """Return the seconds from the new replica's announcement until it works on its share."""
        known = set(await self.holders("replica"))
        await self.start()
        while set(await self.holders("replica")) <= known:
            await asyncio.sleep(0.05)
        joined = time.monotonic()
        await self.even()
        await self.probe()
        return time.monotonic() - joined

    async def end_one(self, number):
        """Return the seconds from the signal until the others work on its share."""
        await self.idle()
        began = time.monotonic()
        self.running.pop(0).signal(number)
        await self.probe()
        seconds = time.monotonic() - began
        await self.even()
        return seconds

    async def even(self):
        count = len(self.running)
        wanted = sorted(filter(None, (len(range(each, self.shards, count)) for each in range(count))))
        while sorted(Counter(await self.holders("shard")).values()) != wanted:
            await asyncio.sleep(0.05)

    async def holders(self, what):
        async with self.bench.api.get(LEASES) as response:
            leases = (await response.json())["items"]
        own = (each for each in leases if each["metadata"]["name"].startswith(f"{self.name}-{what}-"))
        return [holder for each in own if (holder := each["spec"].get("holderIdentity"))]

    async def probe(self):
        """Have one new widget handled in each shard."""
        names = {}
        while len(names) < self.shards:
            name = f"{self.name}-probe-{next(self.numbers)}"
            names.setdefault(shard_of(f"default/{name}", self.shards), name)
        await self.handle(names.values())

    async def handle(self, names):
        """The seconds that it takes to have new widgets of these names handled."""
        began, unmade, unhandled = time.monotonic(), list(names), set(names)

        async def follow():
            while unhandled:
                unhandled.discard(await anext(self.handled))

        following = asyncio.create_task(follow())
        try:
            await widgets.create(self.bench.api, len(unmade), lambda _: widgets.widget(unmade.pop()))
            await following
        finally:
            await end_tasks([following])
        return time.monotonic() - began

    async def idle(self):
        await asyncio.gather(*(each.idle() for each in self.running))


def numbered(prefix, count):
    return [f"{prefix}-{number}" for number in range(count)]


async def sharing(bench, handled):
    count = bench.objects
    async with AsyncExitStack() as stack:
        replicas = Replicas(bench, stack, handled, "busy", SHARDS, BENCH_SECONDS=0.2, BENCH_WORKERS=5)
        await replicas.add()
        await replicas.idle()
        one = count / await replicas.handle(numbered("one", count))
        joins = [await replicas.add() for _ in range(2)]
        await replicas.idle()
        three = count / await replicas.handle(numbered("three", count))
        figures = {"one_per_second": one, "three_per_second": three, "gain": three / one}
        figures["sigterm_seconds"] = await replicas.end_one(signal.SIGTERM)
        figures["join_seconds"] = max(*joins, await replicas.add())
        figures["sigkill_seconds"] = await replicas.end_one(signal.SIGKILL)
    return figures


async def costs(bench, handled):
    count = 2 * bench.objects
    async with AsyncExitStack() as stack:
        replicas = Replicas(bench, stack, handled, "cheap", 2, BENCH_SECONDS=0, BENCH_WORKERS=100)
        for _ in range(2):
            await replicas.add()
        owners = await replicas.holders("shard")
        await replicas.add()
        await replicas.idle()

        async def cpu_during(work):
            began, before = time.monotonic(), [each.cpu() for each in replicas.running]
            await work
            await replicas.idle()
            spent = [each.cpu() - cpu for each, cpu in zip(replicas.running, before, strict=True)]
            return spent, time.monotonic() - began

        idle, idle_seconds = await cpu_during(asyncio.sleep(8))
        busy, seconds = await cpu_during(replicas.handle(numbered("cheap", count)))
        if await replicas.holders("shard") != owners:
            raise BenchmarkError("A shard moved, so the third replica was no bystander.")
    spent = [cpu - rest * seconds / idle_seconds for cpu, rest in zip(busy, idle, strict=True)]
    foreign = spent[2] / count
    if foreign <= 0:
        raise BenchmarkError("A bystander's cost was too small to measure. Give more --objects.")
    # Each object is one owner's own, and foreign to the other.
    own = (spent[0] + spent[1]) / count - foreign
    ceilings = {f"ceiling_{n}": own / (own / n + foreign * (1 - 1 / n)) for n in (10, 50)}
    return {"own_ms": own * 1000, "foreign_ms": foreign * 1000, **ceilings}


async def measure(bench):
    await widgets.define(bench.api)
    # One watch serves throughout, since a new one would begin with every object, and that would be timed too.
    async with aclosing(widgets.watch(bench.api, widgets.is_handled)) as handled:
        return await sharing(bench, handled) | await costs(bench, handled)
