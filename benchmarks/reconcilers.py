"""A typed reconciler with N parents, each with two ConfigMaps, against release 0.1.0.

A unit is the median time of a bare merge patch to the same server. A child's return is timed from sending its deletion
until a watch shows its successor. The cache's memory is how much more the restarted operator has resident than one
with no objects, and the JSON is that of the server's lists. Requests are counted by a proxy in front of the restarted
operator. For no-op reconciles, the reconciler asks for its next one at once, and is timed for 10 s.
"""

import asyncio
import json
import statistics
import time

from benchmarks.harness import BASELINE, TIDEWHEEL, Figure, at_least, at_most, less, widgets
from tidewheel.testing.proxy import Proxy

OBJECTS = 5000
RUNS = (TIDEWHEEL, BASELINE)
FIGURES = (
    Figure("backlog_seconds", "Backlog: wall s"),
    Figure("backlog_cpu_seconds", "Backlog: CPU s", less(1.5)),
    Figure("restart_cpu_seconds", "Restart: CPU s", less(2)),
    Figure("restart_writes", "Restart: writes", at_most(0)),
    Figure("idle_requests", "Idle minute: requests other than watches", at_most(0)),
    Figure("unit_ms", "One unit, ms"),
    Figure("repair_units", "Deleted child is back: p50 units", at_most(6)),
    Figure("json_mb", "The objects' JSON, MB"),
    Figure("memory_ratio", "Cache memory over JSON size", at_most(1.5)),
    Figure("reconciles_per_cpu_second", "No-op reconciles a CPU second", at_least(10_000)),
)
MAPS = "/api/v1/namespaces/default/configmaps"
SAMPLES = 50


def is_ready(body):
    return any(each["status"] == "True" for each in body.get("status", {}).get("conditions", ())[:1])


async def listing(api, path, **params):
    async with api.get(path, params=params) as response:
        return await response.read()


async def unit(api):
    times = []
    for number in range(SAMPLES):
        began = time.monotonic()
        patch = {"metadata": {"labels": {"n": str(number)}}}
        headers = {"Content-Type": "application/merge-patch+json"}
        async with api.patch(f"{widgets.PATH}/w-0", json=patch, headers=headers) as response:
            await response.read()
        times.append(time.monotonic() - began)
        await asyncio.sleep(0.02)
    return statistics.median(times)


async def repair(api, count):
    version = json.loads(await listing(api, MAPS, limit="1"))["metadata"]["resourceVersion"]
    times = []
    async with api.get(MAPS, params={"watch": "1", "resourceVersion": version}) as watch:
        for number in range(SAMPLES):
            began = time.monotonic()
            async with api.delete(f"{MAPS}/w-{number % count}-env") as response:
                await response.read()
            while json.loads(await watch.content.readline())["type"] != "ADDED":
                pass
            times.append(time.monotonic() - began)
            await asyncio.sleep(0.02)
    return statistics.median(times)


async def idle_requests(proxy):
    # For 10 s after it lists the CRDs, the operator looks at discovery again, which trails them.
    await asyncio.sleep(12)
    before = len(proxy.requests(watch=False))
    await asyncio.sleep(60)
    return len(proxy.requests(watch=False)) - before


async def measure(bench):
    api, figures = bench.api, {}
    await widgets.define(api)
    async with bench.operator("parents") as operator:
        await asyncio.sleep(2)
        await operator.idle()
        empty_mb = operator.resident_mb()

    await widgets.create(api, bench.objects)
    unit_seconds = await unit(api)
    async with bench.operator("parents") as operator:
        await widgets.until_all(api, is_ready, bench.objects)
        figures["backlog_seconds"] = operator.age()
        await operator.idle()
        figures["backlog_cpu_seconds"] = operator.cpu()
        figures["repair_units"] = await repair(api, bench.objects) / unit_seconds

    json_mb = (len(await listing(api, widgets.PATH)) + len(await listing(api, MAPS))) / 2**20
    with Proxy(bench.cluster) as proxy:
        async with bench.operator("parents", KUBECONFIG=proxy.kubeconfig) as operator:
            await operator.says("ALL-SEEN")
            await operator.idle()
            figures["restart_cpu_seconds"] = operator.cpu()
            figures["memory_ratio"] = (operator.resident_mb() - empty_mb) / json_mb
            if bench.run.commit is None:
                figures["idle_requests"] = await idle_requests(proxy)
            figures["restart_writes"] = len(proxy.requests(where=lambda request: request.method != "GET"))

    async with bench.operator("parents", BENCH_SPINNING=1) as operator:
        await operator.says("ALL-SEEN")
        await asyncio.sleep(3)
        reconciles, cpu = await operator.count(), operator.cpu()
        await asyncio.sleep(10)
        figures["reconciles_per_cpu_second"] = (await operator.count() - reconciles) / (operator.cpu() - cpu)
    return {**figures, "unit_ms": unit_seconds * 1000, "json_mb": json_mb}
