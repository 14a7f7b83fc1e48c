"""Runs benchmarks, and prints each one's figures beside its targets."""

import argparse
import asyncio
import importlib
import importlib.metadata
import importlib.util
import json
import os
import pkgutil
import platform
import sys
from pathlib import Path

import psutil

from benchmarks.harness import BenchmarkError
from benchmarks.harness.bench import on_fresh_cluster
from benchmarks.harness.report import compare, table
from tidewheel.objects.errors import TidewheelError


def available():
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [module.name for module in modules if not module.ispkg and not module.name.startswith("_")]
    return {name: importlib.import_module(f"benchmarks.{name}") for name in names}


def parse_arguments(benchmarks):
    listing = "\n".join(f"  {name:15}{module.__doc__.splitlines()[0]}" for name, module in benchmarks.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"benchmarks:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run (default: all)")
    parser.add_argument("--objects", type=int, metavar="N", help="the size (default: that of each one's targets)")
    parser.add_argument("--only", choices=["tidewheel", "kopf"], help="leave out the other runtime")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--timeout", type=float, default=1800, metavar="SECONDS", help="for each run (default: 1800)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in benchmarks]:
        parser.error(f"there is no benchmark {', '.join(unknown)}; choose from {', '.join(benchmarks)}")
    if arguments.objects is not None and arguments.objects < 1:
        parser.error("--objects must be 1 or more")
    if sys.platform != "linux":
        parser.error("peak memory is read from /proc, so the benchmarks need Linux")
    return arguments


def conditions():
    return {
        "machine": platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "load_at_start": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("tidewheel", "kopf")},
        "optional_clients": [
            name for name in ("kubernetes", "kubernetes_asyncio", "pykube") if importlib.util.find_spec(name)
        ],
    }


def run_benchmark(name, module, arguments):
    objects = arguments.objects or module.OBJECTS
    measured, failed = {}, {}
    for run in module.RUNS:
        if arguments.only in (None, run.runtime):
            print(f"{name}: {run.name}", file=sys.stderr)
            try:
                measured[run.name] = asyncio.run(on_fresh_cluster(module.measure, run, objects, arguments.timeout))
            except BenchmarkError as error:
                print(error, file=sys.stderr)
                failed[run.name] = str(error)
    rows = compare(module.FIGURES, [run.name for run in module.RUNS], measured)
    note = "" if objects == module.OBJECTS else f" (the targets are for {module.OBJECTS:,})"
    print(f"\n## {name}, {objects:,} objects{note}\n\n{table(rows)}\n", flush=True)
    return {"objects": objects, "figures": rows, "failed": failed}


def main():
    benchmarks = available()
    arguments = parse_arguments(benchmarks)
    results = {"conditions": conditions(), "benchmarks": {}}
    print(", ".join(f"{key}: {value}" for key, value in results["conditions"].items()), flush=True)
    if results["conditions"]["optional_clients"]:
        print("Importing optional clients counts against an operator. `make bench` runs without them.", file=sys.stderr)
    for name in arguments.names or benchmarks:
        results["benchmarks"][name] = run_benchmark(name, benchmarks[name], arguments)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    return any(result["failed"] for result in results["benchmarks"].values())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TidewheelError as failure:
        sys.exit(str(failure))
