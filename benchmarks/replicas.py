"""Three replicas against one, what a replica pays for others' objects, and how soon work moves.

For throughput, each replica has 5 workers for a Kopf handler that takes 0.2 s, over 12 shards. N objects are timed from
the first create until all are handled. A replica's cost is measured with a handler that takes no time, on 4 N objects
and 2 shards, so that one of three replicas owns nothing; the CPU that it uses when idle is taken off.

The ceilings are a projection from those costs, for replicas that are bound by CPU and have a core each: with R of
them, each pays for 1/R of the objects as their owner and for the rest as a bystander. The API server's own limit is
left out. A join is timed from the new replica's Lease until the shares are even. After a signal, objects are created
in every shard, and timed until all are handled.
"""

import asyncio
import json
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack, aclosing

from benchmarks.harness import TIDEWHEEL, Figure, at_least, at_most, widgets

OBJECTS = 900
RUNS = (TIDEWHEEL,)
FIGURES = (
    Figure("one_per_second", "One replica: objects a second"),
    Figure("three_per_second", "Three replicas: objects a second"),
    Figure("gain", "Three over one", at_least(2.5)),
    Figure("own_ms", "CPU for an object of its own, ms"),
    Figure("foreign_ms", "CPU for another's object, ms"),
    Figure("foreign_kb", "Memory for another's object, kB"),
    Figure("ceiling_10", "Projected ceiling at 10 replicas, times one"),
    Figure("ceiling_50", "Projected ceiling at 50 replicas, times one"),
    Figure("join_seconds", "Shares even after a join, s", at_most(5)),
    Figure("sigterm_seconds", "Work moved after SIGTERM, s", at_most(2)),
    Figure("sigkill_seconds", "Work moved after SIGKILL, s", at_most(20)),
)
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
SHARDS = 12


class Replicas:
    def __init__(self, bench, stack, name, shards, **variables):
        self.bench, self.stack, self.name, self.shards, self.variables = bench, stack, name, shards, variables
        self.running = []

    async def add(self):
        """Return the seconds from the new replica's announcement until the shares are even."""
        flags = (f"--leader-elect=default/{self.name}", f"--shards={self.shards}")
        self.running.append(
            await self.stack.enter_async_context(self.bench.operator("workers", *flags, **self.variables))
        )
        count = len(self.running)
        while len(await self.holders("replica")) < count:
            await asyncio.sleep(0.02)
        joined = time.monotonic()
        while True:
            shares = Counter(await self.holders("shard"))
            if shares.total() == self.shards and max(shares.values()) == -(-self.shards // count):
                return time.monotonic() - joined
            await asyncio.sleep(0.02)

    async def holders(self, what):
        async with self.bench.api.get(LEASES) as response:
            leases = json.loads(await response.read())["items"]
        own = (each for each in leases if each["metadata"]["name"].startswith(f"{self.name}-{what}-"))
        return [holder for each in own if (holder := each["spec"].get("holderIdentity"))]

    async def idle(self):
        await asyncio.gather(*(each.idle() for each in self.running))


async def handle(api, prefix, count):
    """The seconds that it takes to have so many new widgets handled."""

    def is_done(body):
        return body["metadata"]["name"].startswith(prefix) and widgets.is_handled(body)

    async with aclosing(widgets.watch(api, is_done)) as names:
        began = time.monotonic()
        await asyncio.gather(
            widgets.create(api, count, lambda name: widgets.widget(prefix + name)), widgets.collect(names, count)
        )
        return time.monotonic() - began


async def throughput(bench):
    async with AsyncExitStack() as stack:
        replicas = Replicas(bench, stack, "busy", SHARDS, BENCH_SECONDS=0.2, BENCH_WORKERS=5)
        await replicas.add()
        await replicas.idle()
        one = bench.objects / await handle(bench.api, "one-", bench.objects)
        joins = [await replicas.add() for _ in range(2)]
        await replicas.idle()
        three = bench.objects / await handle(bench.api, "three-", bench.objects)
    return {"one_per_second": one, "three_per_second": three, "gain": three / one, "join_seconds": max(joins)}


async def moves(bench):
    figures = {}
    async with AsyncExitStack() as stack:
        replicas = Replicas(bench, stack, "moving", SHARDS, BENCH_SECONDS=0, BENCH_WORKERS=100)
        for _ in range(3):
            await replicas.add()
        for number in (signal.SIGTERM, signal.SIGKILL):
            await replicas.idle()
            replicas.running.pop(0).signal(number)
            figures[f"{number.name.lower()}_seconds"] = await handle(bench.api, f"{number.name.lower()}-", 4 * SHARDS)
    return figures


async def costs(bench):
    count = 4 * bench.objects
    async with AsyncExitStack() as stack:
        replicas = Replicas(bench, stack, "cheap", 2, BENCH_SECONDS=0, BENCH_WORKERS=100)
        for _ in range(3):
            await replicas.add()
        await replicas.idle()
        before = [each.cpu() for each in replicas.running]
        await asyncio.sleep(10)
        idle = [(each.cpu() - cpu) / 10 for each, cpu in zip(replicas.running, before, strict=True)]
        before, memory = [each.cpu() for each in replicas.running], replicas.running[2].resident_mb()
        seconds = await handle(bench.api, "cheap-", count)
        spent = [
            each.cpu() - cpu - rate * seconds for each, cpu, rate in zip(replicas.running, before, idle, strict=True)
        ]
        grown = replicas.running[2].resident_mb() - memory
    foreign = spent[2] / count
    own = (spent[0] + spent[1]) / count - foreign
    ceilings = {f"ceiling_{n}": own / (own / n + foreign * (1 - 1 / n)) for n in (10, 50)}
    return {"own_ms": own * 1000, "foreign_ms": foreign * 1000, "foreign_kb": grown * 1024 / count, **ceilings}


async def measure(bench):
    await widgets.define(bench.api)
    await asyncio.sleep(3)
    return await throughput(bench) | await moves(bench) | await costs(bench)
