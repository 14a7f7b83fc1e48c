"""Claims on a pool of N warm handles, and on one of 10 N.

50 claims are made one by one, each once the last shows its resource's state, and then 100 at once. A claim is timed
from sending it until a watch shows its handle. A unit is the median time of a bare merge patch to that server. Requests
are those that the server counts for the operator's kinds, the widgets, namespaces and Events, less the benchmark's own,
over the 150 claims and the refills after them. The operator starts once Kubernetes' garbage collector follows those
kinds. The run fails if anything is bound twice, lost or leaked.
"""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager

import yaml

from benchmarks.harness import BenchmarkError, Figure, Run, at_most, widgets
from benchmarks.harness.bench import session
from benchmarks.harness.report import Target
from benchmarks.reconcilers import unit

OBJECTS = 200
RUNS = (Run("Tidewheel, N", "tidewheel"), Run("Tidewheel, 10 N", "tidewheel", scale=10))
STEADY = Target("10 N within 1.25x", lambda ratio: ratio <= 1.25, lambda small, large: large / small)
FIGURES = (
    Figure("unit_ms", "One unit, ms"),
    Figure("fill_seconds", "Fill the pool, s"),
    Figure("bound_p50_ms", "Claim bound, p50 ms", STEADY),
    Figure("bound_p99_ms", "Claim bound, p99 ms"),
    Figure("bound_p50_units", "Claim bound, p50 units", at_most(6)),
    Figure("ready_p50_ms", "Claim ready, p50 ms"),
    Figure("ready_p50_units", "Claim ready, p50 units", at_most(12)),
    Figure("burst_seconds", "Burst, all bound, s"),
    Figure("burst_units", "Burst, all bound, units", at_most(350)),
    Figure("burst_ready_seconds", "Burst, all ready, s"),
    Figure("served_warm", "Claims served warm, of 150"),
    Figure("requests_per_claim", "Requests a claim, with its replacement", at_most(9)),
    Figure("idle_requests", "Idle minute: requests other than watches", at_most(0)),
    Figure("idle_cpu_seconds", "Idle minute: CPU s"),
    Figure("resident_mb", "Memory after the burst, MB", at_most(90)),
)
SERIAL, BURST = 50, 100
DOMAIN, GROUP, NAME = "poolboy.gpte.redhat.com", "bench.example.com", "bench"
PATHS = {
    **{kind: f"/apis/{DOMAIN}/v1/namespaces/default/resource{kind}s" for kind in ("provider", "pool", "handle")},
    "claim": f"/apis/{DOMAIN}/v1/namespaces/{NAME}/resourceclaims",
    "widget": f"/apis/{GROUP}/v1/namespaces/{NAME}/widgets",
}
PROVIDER = {
    "parameters": [{"name": "size", "default": {"value": 1}}],
    "readinessCheck": "spec.size > 0",
    "template": {"enable": True, "definition": {"spec": {"size": "{{ size | int }}"}}},
    "override": {
        "apiVersion": f"{GROUP}/v1",
        "kind": "Widget",
        "metadata": {"name": "widget-{{ guid }}", "namespace": NAME},
    },
}


class Driver:
    """Makes and deletes claims, and follows them and their handles through watches."""

    def __init__(self, api):
        self.api, self.changed, self.own_requests = api, asyncio.Event(), 0
        self.live = {"handle": set(), "claim": set(), "widget": set()}
        self.warm, self.events = set(), 0
        self.times = {"posted": {}, "bound": {}, "mirrored": {}, "ready": {}}
        self.pairs = set()
        """Every (handle, claim) that either side ever showed."""

    async def create(self, kind, name, spec):
        self.own_requests += 1
        body = {"apiVersion": f"{DOMAIN}/v1", "kind": f"Resource{kind.title()}", "metadata": {"name": name}}
        await widgets.post(self.api, {**body, "spec": spec}, PATHS[kind])

    async def delete(self, kind, name):
        async with self.api.delete(f"{PATHS[kind]}/{name}") as response:
            await response.read()

    async def watch(self, kind):
        """The server ends a watch that falls behind, so each begins where the last one ended."""
        params = {"watch": "1", "resourceVersion": "0", "timeoutSeconds": "86400"}
        while True:
            async with self.api.get(PATHS[kind], params=params) as response:
                async for line in response.content:
                    if (event := json.loads(line))["type"] == "ERROR":
                        raise BenchmarkError(f"The watch of {kind}s failed: {event['object']['message']}")
                    params["resourceVersion"] = event["object"]["metadata"]["resourceVersion"]
                    self.note(kind, event, time.monotonic())
                    self.changed.set()

    def note(self, kind, event, now):
        self.events += 1
        body, exists = event["object"], event["type"] != "DELETED"
        name, spec, status = body["metadata"]["name"], body["spec"], body.get("status", {})
        (self.live[kind].add if exists else self.live[kind].discard)(name)
        if kind == "handle":
            is_warm = exists and status.get("ready") and "resourceClaim" not in spec
            (self.warm.add if is_warm else self.warm.discard)(name)
        if "resourceClaim" in spec:
            self.pairs.add((name, spec["resourceClaim"]["name"]))
        if "resourceHandle" in status:
            self.pairs.add((status["resourceHandle"]["name"], name))
            self.times["bound"].setdefault(name, now)
            if any("state" in entry for entry in status["resources"]):
                self.times["mirrored"].setdefault(name, now)
            if any((each["type"], each["status"]) == ("Ready", "True") for each in status["conditions"]):
                self.times["ready"].setdefault(name, now)

    async def until(self, done):
        while not done():
            self.changed.clear()
            await self.changed.wait()

    async def post_claim(self, name):
        self.times["posted"][name] = time.monotonic()
        await self.create("claim", name, {"provider": {"name": NAME}})

    async def claim(self, name):
        await self.post_claim(name)
        await self.until(lambda: name in self.times["mirrored"])

    async def settled(self, size):
        await self.until(lambda: len(self.warm) >= size and len(self.times["ready"]) == len(self.times["posted"]))

    def milliseconds(self, mark, names, percentile):
        taken = sorted(self.times[mark][name] - self.times["posted"][name] for name in names)
        return 1000 * taken[(percentile * len(taken) - 1) // 100]

    def until_last(self, mark, names):
        return max(self.times[mark][name] for name in names) - self.times["posted"][names[0]]

    async def requests(self, watches):
        return await counted_requests(self.api, (DOMAIN, GROUP), ("namespaces", "events"), watches) - self.own_requests

    async def tear_down(self):
        self.check()
        await self.delete("pool", NAME)
        await asyncio.gather(*(self.delete("claim", name) for name in list(self.live["claim"])))
        await self.until(lambda: not any(self.live.values()))
        self.check(is_torn_down=True)

    def check(self, is_torn_down=False):
        """Fail the run if a claim is missing, or if anything was bound twice."""
        faults = {"lost": 0 if is_torn_down else len(self.times["posted"]) - len(self.live["claim"])}
        for side, what in enumerate(("handles with two claims", "claims with two handles")):
            faults[what] = sum(count > 1 for count in Counter(pair[side] for pair in self.pairs).values())
        if any(faults.values()):
            raise BenchmarkError(f"The operator made mistakes: {faults}.")


@asynccontextmanager
async def driving(cluster):
    """A `Driver` whose watches run for the length of the block."""
    async with session(cluster, 0) as api, asyncio.TaskGroup() as group:
        driver = Driver(api)
        watches = [group.create_task(driver.watch(kind)) for kind in driver.live]
        await driver.create("provider", NAME, PROVIDER)
        yield driver
        for watch in watches:
            watch.cancel()


async def counted_requests(api, groups, resources, watches):
    """How many requests the server has had for these groups and resources."""
    count = 0
    async with api.get("/metrics") as response:
        for text, value in re.findall(r"(?m)^apiserver_request_total\{(.*)\} (\S+)$", await response.text()):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
            is_counted = labels["group"] in groups or labels["resource"] in resources
            count += int(float(value)) if is_counted and (watches or labels["verb"] != "WATCH") else 0
    return count


async def prepare(api):
    printed = subprocess.run(
        [sys.executable, "-m", "tidewheel", "crds", "-m", "tidewheel.pools"], capture_output=True, check=True
    )
    for crd in (kinds := list(yaml.safe_load_all(printed.stdout))):
        await widgets.post(api, crd, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
    await widgets.post(api, {"metadata": {"name": NAME}}, "/api/v1/namespaces")
    await widgets.define(api)
    await asyncio.sleep(3)  # The server slows creates for five seconds after a CRD is established.
    await widgets.create(api, 1)
    # Kubernetes' garbage collector finds new kinds within 30 s. From then on it follows every write, which slows the
    # server, and its first lists would pass for the operator's.
    while len(await watched_kinds(api)) < len(kinds) + 1:
        await asyncio.sleep(1)


async def watched_kinds(api):
    async with api.get("/metrics") as response:
        pattern = (
            rf'(?m)^apiserver_longrunning_requests.*group="(?:{DOMAIN}|{GROUP})",resource="(\w+)".*"WATCH".* [1-9]'
        )
        return set(re.findall(pattern, await response.text()))


async def claim_phases(driver, size):
    serial, burst = [f"serial-{n}" for n in range(SERIAL)], [f"burst-{n}" for n in range(BURST)]
    before, warm = await driver.requests(watches=True), set(driver.warm)
    for name in serial:
        await driver.claim(name)
    await driver.settled(size)
    warm |= driver.warm
    await asyncio.gather(*map(driver.claim, burst))
    await driver.settled(size)
    await asyncio.sleep(3)  # For the last coalesced status.
    return {
        "bound_p50_ms": driver.milliseconds("bound", serial, 50),
        "bound_p99_ms": driver.milliseconds("bound", serial, 99),
        "ready_p50_ms": driver.milliseconds("ready", serial, 50),
        "burst_seconds": driver.until_last("bound", burst),
        "burst_ready_seconds": driver.until_last("ready", burst),
        "served_warm": sum(handle in warm for handle, _ in driver.pairs),
        "requests_per_claim": (await driver.requests(watches=True) - before) / (SERIAL + BURST),
    }


async def measure(bench):
    await prepare(bench.api)
    async with bench.operator("pools") as operator, driving(bench.cluster) as driver:
        await operator.idle()
        began = time.monotonic()
        await driver.create("pool", NAME, {"minAvailable": bench.objects, "provider": {"name": NAME}})
        await driver.settled(bench.objects)
        figures = {"fill_seconds": time.monotonic() - began}
        await operator.idle()
        figures["unit_ms"] = await unit(bench.api) * 1000
        figures |= await claim_phases(driver, bench.objects)
        figures["resident_mb"] = operator.resident_mb()
        before, cpu = await driver.requests(watches=False), operator.cpu()
        await asyncio.sleep(60)
        figures["idle_requests"] = await driver.requests(watches=False) - before
        figures["idle_cpu_seconds"] = operator.cpu() - cpu
        await driver.tear_down()
    figures |= {f"{mark}_p50_units": figures[f"{mark}_p50_ms"] / figures["unit_ms"] for mark in ("bound", "ready")}
    return figures | {"burst_units": figures["burst_seconds"] * 1000 / figures["unit_ms"]}
