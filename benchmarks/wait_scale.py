"""Waiting for ten times the ready pods, against N of them.

It is the first measurement of the `wait` benchmark. Start-up is the time for one named pod; it is the same at every
size. A list costs one request for each 500 objects.
"""

import statistics
import time

from benchmarks.harness import Figure, Run, grows_at_most
from benchmarks.wait import create_ready_pods, finish, start, timed

OBJECTS = 500
RUNS = (Run("Tidewheel, 10 N", "tidewheel", scale=10), Run("Tidewheel, N", "tidewheel"))
FIGURES = (
    Figure("objects", "Pods"),
    Figure("seconds", "Wall s", grows_at_most(10)),
    Figure("start_seconds", "Of which start-up: s"),
    Figure("requests", "Requests", grows_at_most(10)),
)


async def start_up(bench):
    started = time.monotonic()
    await finish(await start(bench, "pod/p-0"), 1)
    return time.monotonic() - started


async def measure(bench):
    await create_ready_pods(bench)
    seconds, requests = await timed(bench, "pods", "-l", "app=bench")
    start_seconds = statistics.median([await start_up(bench) for _ in range(5)])
    return {"objects": bench.objects, "seconds": seconds, "start_seconds": start_seconds, "requests": requests}
