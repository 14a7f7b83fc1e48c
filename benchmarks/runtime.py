"""A backlog, the latency of one change, and a restart.

backlog   the operator starts on N unhandled objects and handles them all
latency   50 objects one at a time, from the create request until the result shows in a watch
restart   the operator starts again on the handled objects, until it has seen them all and is idle

Wall times end when the work is done. CPU and memory are read once the operator is idle, and include its start-up.
"""

import asyncio
import statistics
import time
from contextlib import aclosing

from benchmarks.harness import KOPF, KOPF_TUNED, TIDEWHEEL, Figure, less, widgets

OBJECTS = 5000
SAMPLES = 50
RUNS = (TIDEWHEEL, KOPF, KOPF_TUNED)
FIGURES = (
    Figure("backlog_cpu_seconds", "Backlog: CPU s", less(8)),
    Figure("backlog_peak_mb", "Backlog: peak MB", less(5)),
    Figure("backlog_seconds", "Backlog: wall s", less(1.5)),
    Figure("writes_per_object", "Backlog: writes an object"),
    Figure("events_per_object", "Backlog: Events an object"),
    Figure("restart_cpu_seconds", "Restart: CPU s", less(7)),
    Figure("restart_peak_mb", "Restart: peak MB", less(2.5)),
    Figure("restart_seconds", "Restart: wall s"),
    Figure("p50_ms", "Create to result: p50 ms", less(1)),
    Figure("max_ms", "Create to result: max ms"),
)


async def measure(bench):
    await widgets.define(bench.api)
    await widgets.create(bench.api, bench.objects)
    before = await widgets.writes(bench.api)
    async with aclosing(widgets.watch(bench.api, widgets.is_handled)) as done:
        async with bench.operator("sample") as operator:
            figures = await backlog(bench, operator, done, before) | await latency(bench.api, done)
        return figures | await restart(bench, bench.objects + SAMPLES)


async def backlog(bench, operator, done, writes_before):
    await widgets.collect(done, bench.objects)
    wall = operator.age()
    await operator.idle()
    made = await widgets.writes(bench.api) - writes_before
    return {
        "backlog_seconds": wall,
        "backlog_cpu_seconds": operator.cpu(),
        "backlog_peak_mb": operator.peak_mb(),
        "writes_per_object": made["widgets"] / bench.objects,
        "events_per_object": made["events"] / bench.objects,
    }


async def latency(api, done):
    delays = []
    for number in range(SAMPLES):
        sent = time.monotonic()
        await widgets.post(api, widgets.widget(f"late-{number}"))
        while await anext(done) != f"late-{number}":
            pass
        delays.append((time.monotonic() - sent) * 1000)
        await asyncio.sleep(0.02)
    return {"p50_ms": statistics.median(delays), "max_ms": max(delays)}


async def restart(bench, objects):
    async with bench.operator("sample", BENCH_OBJECTS=objects) as operator:
        await operator.says("ALL-SEEN")
        wall = operator.age()
        await operator.idle()
        return {"restart_seconds": wall, "restart_cpu_seconds": operator.cpu(), "restart_peak_mb": operator.peak_mb()}
