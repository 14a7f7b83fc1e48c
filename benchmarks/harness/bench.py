"""One run of one benchmark, on a cluster that nothing else has used."""

import asyncio
import compileall
import os
import ssl
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import aiohttp

from benchmarks.harness.process import BenchmarkError, running
from tidewheel.local import Cluster, isolate

_ROOT = Path(__file__).parents[2]
_OPERATORS = _ROOT / "benchmarks/operators"
_POD_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")


@dataclass(frozen=True)
class Run:
    """One configuration to measure: a runtime, with its size and settings."""

    name: str
    runtime: str
    """The module to run: tidewheel or kopf."""
    env: dict = field(default_factory=dict)
    scale: int = 1
    """Multiplies the number of objects."""
    commit: str | None = None
    """The commit of this repository whose source runs in place of the working tree's."""


TIDEWHEEL = Run("Tidewheel", "tidewheel")
BASELINE = Run("2c6295c", "tidewheel", commit="2c6295c")
"""Release 0.1.0, on the same interpreter and libraries."""
KOPF = Run("Kopf", "kopf")
KOPF_TUNED = Run("Kopf tuned", "kopf", {"BENCH_TUNED": "1"})


@dataclass(frozen=True)
class Bench:
    """What a benchmark's `measure` is given: a fresh cluster, and the means to run an operator on it."""

    run: Run
    objects: int
    cluster: Cluster
    api: aiohttp.ClientSession
    """An administrator's session that takes paths, and raises on any failure."""

    def operator(self, name, *arguments, **variables):
        """A context manager that runs this file of `operators`. `variables` go in its environment."""
        command = [sys.executable, "-m", self.run.runtime, "run", "--standalone", "-A", *arguments]
        command.append(_OPERATORS / f"{name}.py")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("BENCH_", "KOPF_"))}
        own = {key: str(value) for key, value in {"BENCH_OBJECTS": self.objects, **variables}.items()}
        return running(command, {**inherited, **self.run.env, **own}, self.cluster.folder)


def session(cluster, connections):
    """Open an administrator's HTTP session with at most so many connections. With 0 there is no limit."""
    return aiohttp.ClientSession(
        cluster.server,
        headers={"Authorization": f"Bearer {cluster.token}"},
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster.ca_file), limit=connections),
        timeout=aiohttp.ClientTimeout(total=None),
        read_bufsize=2**20,
        raise_for_status=True,
    )


def _source_of(commit, folder):
    """Put a commit's source in the folder, with its bytecode, and return where to import it from."""
    archive = subprocess.run(["git", "-C", _ROOT, "archive", commit, "src"], capture_output=True)
    if archive.returncode:
        raise BenchmarkError(f"The baseline needs a clone that has the commit {commit}. {archive.stderr.decode()}")
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder / "src", quiet=1)
    return folder / "src"


async def on_fresh_cluster(measure, run, objects, timeout):
    if run.runtime == "kopf" and _POD_TOKEN.exists():
        raise BenchmarkError(
            "In a Pod, Kopf may log in to the Pod's own cluster. Run this without its account's token."
        )
    with Cluster() as cluster:
        isolate(cluster)
        if run.commit is not None:
            run = replace(run, env={**run.env, "PYTHONPATH": str(_source_of(run.commit, cluster.folder))})
        try:
            async with session(cluster, 16) as api, asyncio.timeout(timeout):
                return await measure(Bench(run, objects * run.scale, cluster, api))
        except (TimeoutError, aiohttp.ClientError) as error:
            what = f"did not finish in {timeout:g} s" if isinstance(error, TimeoutError) else f"failed: {error}"
            raise BenchmarkError(f"The run {what}.") from error
