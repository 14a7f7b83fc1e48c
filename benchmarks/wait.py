"""Waiting for pods, against `kubectl wait --for=condition=Ready`.

Times are for the whole process, from its start to its exit, with kubectl's discovery cache warm.

- Ready pods: N pods are ready already, and are selected by a label. Tidewheel's is the median of five runs.
- Manifests: the same pods are named one by one in a file.
- Requests: reads of pods (get, list and watch) in one such run, as the API server counts them.
- Exit delay: the command is watching one unready pod. From just before the request that makes it ready until the
  process has ended, so the server's write is included. The median of five.
"""

import asyncio
import json
import re
import statistics
import sys
import time

from benchmarks.harness import TIDEWHEEL, BenchmarkError, Figure, Run, at_most, less, widgets

OBJECTS = 200
RUNS = (TIDEWHEEL, Run("kubectl", "kubectl"))
FIGURES = (
    Figure("seconds", "Ready pods: wall s", at_most(1)),
    Figure("seconds", "Ready pods: against kubectl", less(40)),
    Figure("requests", "Ready pods: requests", at_most(2)),
    Figure("manifest_seconds", "Manifests: wall s"),
    Figure("manifest_requests", "Manifests: requests", at_most(2)),
    Figure("exit_ms", "Exit delay: ms", at_most(50)),
)

_PODS = "/api/v1/namespaces/default/pods"
_READS = r'apiserver_request_total.*,resource="pods".*verb="(GET|LIST|WATCH)"'
_WATCHES = r'apiserver_longrunning_requests.*,resource="pods",scope="(namespace|resource)".*verb="WATCH"'
_REPEATS = 5


def pod(number):
    container = {"name": "main", "image": "registry.example.com/app:1.2.3"}
    metadata = {"name": f"p-{number}", "labels": {"app": "bench"}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}


async def set_ready(api, number, ready):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    headers = {"Content-Type": "application/merge-patch+json"}
    async with api.patch(f"{_PODS}/p-{number}/status", json={"status": status}, headers=headers) as response:
        await response.read()


async def create_ready_pods(bench):
    numbers = iter(range(bench.objects))

    async def work():
        for number in numbers:
            await widgets.post(bench.api, pod(number), _PODS)
            await set_ready(bench.api, number, True)

    await asyncio.gather(*(work() for _ in range(16)))


async def metric(api, pattern):
    async with api.get("/metrics") as response:
        lines = (await response.text()).splitlines()
    return sum(int(float(line.rsplit(" ", 1)[1])) for line in lines if re.match(pattern, line))


async def start(bench, *arguments):
    if bench.run.runtime == "kubectl":
        command = [bench.cluster.kubectl, "wait", "--for=condition=Ready"]
    else:
        command = [sys.executable, "-m", "tidewheel", "wait"]
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(*command, "--timeout=30m", *arguments, stdout=pipe, stderr=pipe)


async def finish(process, count):
    try:
        stdout, stderr = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode or stdout.count(b" condition met\n") != count:
        raise BenchmarkError(f"The wait did not pass for {count} pods: {stderr.decode()[-2000:]}")


async def timed(bench, *arguments):
    """The seconds that a wait for all the pods takes, and its requests."""
    repeats = 1 if bench.run.runtime == "kubectl" else _REPEATS
    await finish(await start(bench, "pod/p-0"), 1)
    await until_watches(bench.api, 0)
    before, times = await metric(bench.api, _READS), []
    for _ in range(repeats):
        started = time.monotonic()
        await finish(await start(bench, *arguments), bench.objects)
        times.append(time.monotonic() - started)
    # The server counts a watch when it ends.
    await until_watches(bench.api, 0)
    return statistics.median(times), round((await metric(bench.api, _READS) - before) / repeats)


async def until_watches(api, count):
    while await metric(api, _WATCHES) != count:
        await asyncio.sleep(0.1)


async def exit_delay(bench):
    await set_ready(bench.api, 0, False)
    await until_watches(bench.api, 0)
    ended = asyncio.create_task(finish(await start(bench, "pod/p-0"), 1))
    await until_watches(bench.api, 1)
    await asyncio.sleep(0.5)
    started = time.monotonic()
    await set_ready(bench.api, 0, True)
    await ended
    return (time.monotonic() - started) * 1000


async def measure(bench):
    await create_ready_pods(bench)
    manifest = bench.cluster.folder / "pods.json"
    manifest.write_text("\n".join(json.dumps(pod(number)) for number in range(bench.objects)))
    figures = {}
    figures["seconds"], figures["requests"] = await timed(bench, "pods", "-l", "app=bench")
    figures["manifest_seconds"], figures["manifest_requests"] = await timed(bench, "-f", manifest)
    figures["exit_ms"] = statistics.median([await exit_delay(bench) for _ in range(_REPEATS)])
    return figures
