"""The metrics of pools."""

import tidewheel as tw

HANDLES = tw.Metric(
    "gauge",
    "tidewheel_pool_handles",
    "A pool's unbound handles: available, ready, warm, desired.",
    labels=("pool", "state"),
)
BINDINGS = tw.Metric(
    "counter",
    "tidewheel_claim_bindings_total",
    "Claims that were bound: a hit took a warm handle, and a miss had one made.",
    labels=("provider", "result"),
)
LATENCY = tw.Metric(
    "histogram",
    "tidewheel_claim_seconds",
    "Time from a claim's creation until it is bound, and until it is first ready.",
    labels=("provider", "stage"),
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900, 3600),
)
