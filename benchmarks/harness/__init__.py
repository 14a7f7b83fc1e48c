"""What the benchmarks share: a fresh cluster, a measured operator process, and the table of results."""

from benchmarks.harness.bench import BASELINE, KOPF, KOPF_TUNED, TIDEWHEEL, Bench, Run
from benchmarks.harness.process import BenchmarkError
from benchmarks.harness.report import Figure, at_least, at_most, grows_at_most, less, more

__all__ = [
    "BASELINE",
    "KOPF",
    "KOPF_TUNED",
    "TIDEWHEEL",
    "Bench",
    "BenchmarkError",
    "Figure",
    "Run",
    "at_least",
    "at_most",
    "grows_at_most",
    "less",
    "more",
]
