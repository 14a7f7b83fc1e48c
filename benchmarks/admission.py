"""N reviews by an async validating handler, asked for by the API server over TLS.

Each is a dry-run create, sixteen at a time, so nothing is stored and the operator has no other work. Measuring starts
when the webhook has denied a bad object, has passed 100 good ones, and is idle.
"""

import asyncio
import time

from benchmarks.harness import KOPF, TIDEWHEEL, BenchmarkError, Figure, more, widgets

OBJECTS = 5000
WARM_UP = 100
RUNS = (TIDEWHEEL, KOPF)
FIGURES = (
    Figure("reviews_per_cpu_second", "Reviews a CPU second", more(3)),
    Figure("cpu_seconds", "CPU s"),
    Figure("seconds", "Wall s"),
    Figure("peak_mb", "Peak MB"),
)


async def denies(api):
    body = widgets.widget("bad")
    body["spec"]["size"] = 1000
    async with api.post(widgets.PATH, json=body, params={"dryRun": "All"}, raise_for_status=False) as response:
        return "too big" in await response.text()


async def measure(bench):
    await widgets.define(bench.api)
    certificate, key = bench.cluster.authority.issue_server(["127.0.0.1"]).write(bench.cluster.folder, "webhook")
    files = {"BENCH_CA": bench.cluster.ca_file, "BENCH_CERTIFICATE": certificate, "BENCH_KEY": key}
    async with bench.operator("validator", **files) as operator:
        while not await denies(bench.api):
            await asyncio.sleep(0.1)
        await widgets.create(bench.api, WARM_UP, dryRun="All")
        await operator.idle()
        reviews, cpu, began = await operator.count(), operator.cpu(), time.monotonic()
        await widgets.create(bench.api, bench.objects, dryRun="All")
        cpu, seconds = operator.cpu() - cpu, time.monotonic() - began
        if (reviews := await operator.count() - reviews) != bench.objects:
            raise BenchmarkError(f"The handler made {reviews} reviews, not {bench.objects}.")
        return {
            "reviews_per_cpu_second": reviews / cpu if cpu else None,
            "cpu_seconds": cpu,
            "seconds": seconds,
            "peak_mb": operator.peak_mb(),
        }
