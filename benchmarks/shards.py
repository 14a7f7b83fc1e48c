"""The memory and CPU of each of four replicas, against those of one alone, and against release 0.1.0.

There are 12 shards and N objects of 10 kB, which Kopf has handled. A replica's growth is its resident memory, once it
is idle, above that of a replica with no objects. Of the four replicas, the one with the most counts.

alone     one replica starts, and is measured once it has labelled whatever it labels
joined    three more join it, so that it hands over three quarters of what it holds
together  all are stopped, and four start at once. The CPU is what each takes until all are idle, and includes start-up
"""

import asyncio
from contextlib import AsyncExitStack

from benchmarks.harness import BASELINE, TIDEWHEEL, Figure, at_most, widgets
from benchmarks.replicas import SHARDS, Replicas

OBJECTS = 8000
RUNS = (TIDEWHEEL, BASELINE)
FIGURES = (
    Figure("empty_mb", "No objects: MB"),
    Figure("alone_mb", "One alone: MB"),
    Figure("joined_mb", "Each of four that joined: MB"),
    Figure("joined_share", "The same, in growth of one alone", at_most(0.4)),
    Figure("together_mb", "Each of four that started together: MB"),
    Figure("together_share", "The same, in growth of one alone", at_most(0.4)),
    Figure("together_peak_mb", "The same, peak MB"),
    Figure("together_cpu_seconds", "The same, CPU s"),
)
# Stored, a widget has this twice: once more in its last handled configuration.
_PADDING = 3900


def large_widget(name):
    body = widgets.widget(name)
    body["spec"]["padding"] = (name * _PADDING)[:_PADDING]
    return widgets.as_handled(body)


async def grow_to(replicas, count):
    """Return the most resident memory of any replica, once so many share the work and are idle."""
    while len(replicas.running) < count:
        await replicas.start()
    await replicas.even()
    writes = None
    while writes != (writes := (await widgets.writes(replicas.bench.api))["widgets"]):
        await asyncio.sleep(2)
        await replicas.idle()
    return max(each.resident_mb() for each in replicas.running)


async def measure(bench):
    await widgets.define(bench.api)
    async with AsyncExitStack() as stack:
        replicas = Replicas(bench, stack, None, "large", SHARDS, BENCH_SECONDS=0, BENCH_WORKERS=100)
        empty = await grow_to(replicas, 1)
        await replicas.stop()
        await widgets.create(bench.api, bench.objects, large_widget, fieldManager="kopf")
        alone, joined = await grow_to(replicas, 1), await grow_to(replicas, 4)
        await replicas.stop()
        together = await grow_to(replicas, 4)
        return {
            "empty_mb": empty,
            "alone_mb": alone,
            "joined_mb": joined,
            "joined_share": (joined - empty) / max(alone - empty, 1),
            "together_mb": together,
            "together_share": (together - empty) / max(alone - empty, 1),
            "together_peak_mb": max(each.peak_mb() for each in replicas.running),
            "together_cpu_seconds": max(each.cpu() for each in replicas.running),
        }
