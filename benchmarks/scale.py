"""A restart on ten times the objects, against one on N.

It is the restart of the `runtime` benchmark, except that the objects are created with the mark of having been handled
and have no status. The run fails if the operator writes to any of them.
"""

from benchmarks.harness import BenchmarkError, Figure, Run, grows_at_most, widgets
from benchmarks.runtime import restart

OBJECTS = 5000
RUNS = (Run("Tidewheel, 10 N", "tidewheel", scale=10), Run("Tidewheel, N", "tidewheel"))
FIGURES = (
    Figure("objects", "Objects"),
    Figure("restart_cpu_seconds", "Restart: CPU s", grows_at_most(10)),
    Figure("restart_peak_mb", "Restart: peak MB", grows_at_most(10)),
    Figure("restart_seconds", "Restart: wall s"),
)


async def measure(bench):
    await widgets.define(bench.api)
    await widgets.create(bench.api, bench.objects, lambda name: widgets.as_handled(widgets.widget(name)))
    before = await widgets.writes(bench.api)
    figures = await restart(bench, bench.objects)
    if made := (await widgets.writes(bench.api) - before)["widgets"]:
        raise BenchmarkError(f"The operator made {made} writes to handled objects, so this was no mere restart.")
    return {"objects": bench.objects, **figures}
