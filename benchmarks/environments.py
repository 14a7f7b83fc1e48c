"""Warm claims of a Helm chart, from the start of `tidewheel claim` to the start of its command.

The pool has N copies of examples/shop on simulated nodes. 20 claims are made one by one, each once the pool is full and
the operator idle again. The claimant has only the chart's claimant role, so its token and password reach it through the
pools operator. Idle requests are those that the server counts for any kind that the operators use.
"""

import asyncio
import json
import os
import statistics
import sys
import time
from pathlib import Path

import yaml

from benchmarks.claims import DOMAIN, counted_requests
from benchmarks.harness import BenchmarkError, Figure, Run, at_most, widgets
from tidewheel.local import install_packages

OBJECTS = 3
RUNS = (Run("Tidewheel", "tidewheel"),)
FIGURES = (
    Figure("fill_seconds", "`pool create`, s"),
    Figure("p50_ms", "Until the command runs, p50 ms", at_most(1000)),
    Figure("slowest_ms", "Until the command runs, slowest ms"),
    Figure("upgraded_p50_ms", "The same with a parameter, p50 ms"),
    Figure("idle_requests", "Idle minute: requests other than watches", at_most(0)),
    Figure("idle_cpu_seconds", "Idle minute: CPU s"),
    Figure("resident_mb", "Memory, MB"),
)
CLAIMS, UPGRADED_CLAIMS = 20, 3
ROOT = Path(__file__).parents[1]
MODULES = ("-m", "tidewheel.pools", "-m", "tidewheel.environments")
GROUPS = ("tidewheel.dev", DOMAIN, "apps", "batch", "rbac.authorization.k8s.io")
RESOURCES = ("namespaces", "events", "secrets", "serviceaccounts", "pods", "resourcequotas", "networkpolicies")
RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces/team"


async def run(*command):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe, cwd=ROOT / "examples/shop")
    output, errors = await process.communicate()
    if process.returncode:
        raise BenchmarkError(f"{command} failed: {errors.decode()}")
    return output


def tidewheel(*arguments):
    return run(Path(sys.executable).with_name("tidewheel"), *arguments)


async def log_in_as_claimant(bench):
    """Return the flags of a user who has only the claimant role."""
    rendered = await run("helm", "template", "tw", ROOT / "deploy/chart", "--set=image.repository=none")
    (role,) = (each for each in yaml.safe_load_all(rendered) if each and each["metadata"]["name"] == "tw-claimant")
    named, accounts = {"name": "claimant"}, "/api/v1/namespaces/team/serviceaccounts"
    await widgets.post(bench.api, {"metadata": {"name": "team"}}, "/api/v1/namespaces")
    await widgets.post(bench.api, {"metadata": named}, accounts)
    await widgets.post(bench.api, {"metadata": named, "rules": role["rules"]}, f"{RBAC}/roles")
    binding = {"roleRef": {"kind": "Role", **named}, "subjects": [{"kind": "ServiceAccount", **named}]}
    await widgets.post(bench.api, {"metadata": named, **binding}, f"{RBAC}/rolebindings")
    async with bench.api.post(f"{accounts}/claimant/token", json={"spec": {}}) as response:
        token = (await response.json())["status"]["token"]
    config = yaml.safe_load(bench.cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    (path := bench.cluster.folder / "claimant").write_text(json.dumps(config))
    return "--kubeconfig", path, "--namespace", "team"


async def until_full(bench, operator):
    """Wait until the released copy has gone, its replacement is ready, and the operator is idle."""
    while True:
        async with bench.api.get("/apis/tidewheel.dev/v1/environments") as response:
            copies = (await response.json())["items"]
        spares = [each for each in copies if "claimName" not in each["spec"] and "status" in each]
        if len(copies) == bench.objects == sum(each["status"].get("phase") == "Running" for each in spares):
            return await operator.idle()
        await asyncio.sleep(0.2)


async def requests(api):
    return await counted_requests(api, GROUPS, RESOURCES, watches=False)


async def measure(bench):
    os.environ["PATH"] = f"{install_packages('kubernetes-helm 4.*') / 'bin'}{os.pathsep}{os.environ['PATH']}"
    await asyncio.to_thread(bench.cluster.install_crds, list(yaml.safe_load_all(await tidewheel("crds", *MODULES))))
    await asyncio.to_thread(bench.cluster.nodes.start)
    claimant = await log_in_as_claimant(bench)
    async with bench.operator("environments") as operator:

        async def milliseconds(*flags):
            await until_full(bench, operator)
            began = time.time_ns()
            return (int(await tidewheel("claim", "shop", *claimant, *flags, "--", "date", "+%s%N")) - began) / 10**6

        await operator.idle()
        began = time.monotonic()
        source = "--helm ./chart --values ci.yaml --parameter greeting=greeting --export PW=secret/shop-db:password"
        await tidewheel("pool", "create", "shop", f"--size={bench.objects}", *source.split())
        figures = {"fill_seconds": time.monotonic() - began}
        taken = [await milliseconds() for _ in range(CLAIMS)]
        upgraded = [await milliseconds("-p", "greeting=Hi") for _ in range(UPGRADED_CLAIMS)]
        await until_full(bench, operator)
        before, cpu = await requests(bench.api), operator.cpu()
        await asyncio.sleep(60)
        figures |= {"idle_cpu_seconds": operator.cpu() - cpu, "idle_requests": await requests(bench.api) - before}
        figures |= {"resident_mb": operator.resident_mb(), "upgraded_p50_ms": statistics.median(upgraded)}
    return figures | {"p50_ms": statistics.median(taken), "slowest_ms": max(taken)}
