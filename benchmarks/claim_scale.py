"""Ten times the bound claims, against N.

The claims are sent sixteen at a time, without waiting for the operator, so most find the pool of 20 empty and have a
handle made. CPU and time count from the first claim until all are ready and the pool is full. The operator is then
restarted, and 20 more claims take the warm handles one by one. Units are as in the `claims` benchmark. The run fails if
a claim is lost or bound twice, or if the restart changes a claim, a handle or a resource.
"""

import asyncio
import time

from benchmarks.claims import NAME, driving, prepare
from benchmarks.harness import BenchmarkError, Figure, Run, grows_at_most
from benchmarks.reconcilers import unit

OBJECTS = 1000
RUNS = (Run("Tidewheel, 10 N", "tidewheel", scale=10), Run("Tidewheel, N", "tidewheel"))
FIGURES = (
    Figure("claims", "Claims"),
    Figure("ready_seconds", "All ready: wall s", grows_at_most(10)),
    Figure("ready_cpu_seconds", "All ready: CPU s", grows_at_most(10)),
    Figure("resident_mb", "Memory then, MB", grows_at_most(10)),
    Figure("restart_cpu_seconds", "Restart: CPU s", grows_at_most(10)),
    Figure("restart_peak_mb", "Restart: peak MB", grows_at_most(10)),
    Figure("unit_ms", "One unit, ms"),
    Figure("ready_p50_units", "One more claim ready, p50 units", grows_at_most(1.25)),
)
POOL_SIZE = 20


async def backlog(driver, operator, count):
    await driver.create("pool", NAME, {"minAvailable": POOL_SIZE, "provider": {"name": NAME}})
    await driver.settled(POOL_SIZE)
    await operator.idle()
    names, began, cpu = (f"claim-{n}" for n in range(count)), time.monotonic(), operator.cpu()

    async def send():
        for name in names:
            await driver.post_claim(name)

    await asyncio.gather(*(send() for _ in range(16)))
    await driver.settled(POOL_SIZE)
    figures = {"ready_seconds": time.monotonic() - began, "ready_cpu_seconds": operator.cpu() - cpu}
    await asyncio.sleep(3)  # For the last coalesced status.
    await operator.idle()
    return figures | {"resident_mb": operator.resident_mb()}


async def measure(bench):
    await prepare(bench.api)
    limit = {"TIDEWHEEL_MAX_CLAIMS_PER_NAMESPACE": 10 * bench.objects + 1000}
    async with driving(bench.cluster) as driver:
        async with bench.operator("pools", **limit) as operator:
            figures = await backlog(driver, operator, bench.objects)
        events = driver.events
        async with bench.operator("pools", **limit) as operator:
            await operator.idle()
            figures |= {"restart_cpu_seconds": operator.cpu(), "restart_peak_mb": operator.peak_mb()}
            if changes := driver.events - events:
                raise BenchmarkError(f"The operator made {changes} changes, so this was no mere restart.")
            figures["unit_ms"] = await unit(bench.api) * 1000
            for name in (more := [f"more-{n}" for n in range(POOL_SIZE)]):
                await driver.claim(name)
            await driver.settled(POOL_SIZE)
        driver.check()
    units = driver.milliseconds("ready", more, 50) / figures["unit_ms"]
    return {"claims": bench.objects, **figures, "ready_p50_units": units}
