"""The metrics of each namespace's usage. A series exists only while it counts something."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sized
from contextlib import suppress

import tidewheel as tw
from tidewheel.pools.api.settings import HANDLE, PROVIDER
from tidewheel.pools.api.tickets import ANY_PROVIDER
from tidewheel.pools.state.indexes import Installation
from tidewheel.pools.state.slots import LineKey

# Prometheus gives the label `namespace` to the operator's own.
_BY_NAMESPACE = ("provider", "claim_namespace")
_BOUND = tw.Metric("gauge", "tidewheel_claims_bound", "Claims that hold a handle.", labels=_BY_NAMESPACE)
_WAITING = tw.Metric("gauge", "tidewheel_claims_waiting", "Claims that wait under a limit.", labels=_BY_NAMESPACE)
_LIMIT = tw.Metric("gauge", "tidewheel_claims_limit", "How many claims may be bound.", labels=("provider", "scope"))
QUEUE_SECONDS = tw.Metric(
    "histogram",
    "tidewheel_claim_queue_seconds",
    "Time that claims waited for a slot of a provider that has limits.",
    labels=("provider",),
    buckets=(1, 5, 15, 60, 300, 900, 3600, 14400),
)

_INTERVAL = 0.5
_Series = Mapping[tuple[str, str], int]


class Gauges:
    """The series that this replica shows."""

    def __init__(self) -> None:
        self._shown: dict[tw.Metric, _Series] = {}

    def show(self, ctx: tw.Context | tw.ServiceContext, metric: tw.Metric, series: _Series) -> None:
        """Set these series of the metric, and remove its others."""
        for labels in {*self._shown.get(metric, ()), *series}:
            ctx.measure(metric, series.get(labels), **dict(zip(metric.labels, labels, strict=True)))
        self._shown[metric] = series

    def show_waiting(self, ctx: tw.Context, lines: Mapping[LineKey, Sized]) -> None:
        """Show how many claims wait. One that needs several providers counts for each."""
        counts: Counter[tuple[str, str]] = Counter()
        for (namespace, providers), line in lines.items():
            for provider in providers - {ANY_PROVIDER} or providers:
                counts[provider, namespace] += len(line)
        self.show(ctx, _WAITING, counts)


async def measure_usage(installation: Installation, ctx: tw.ServiceContext) -> None:
    """Keep the gauges of bound claims and of limits up to date. A reconciler would miss the last provider's end."""
    changed, gauges = asyncio.Event(), ctx.shared(Gauges)
    for kind in (HANDLE, PROVIDER):
        ctx.subscribe(installation.settings.kind(kind), lambda *_: changed.set())
    while True:
        changed.clear()
        with suppress(tw.NotCached):
            slots, providers = ctx.view(installation.handles).slots, ctx.view(installation.providers)
            bound = {(name, where): count for (name, where), count in slots.items() if where and name != ANY_PROVIDER}
            limits = {
                (name, scope): most
                for name, limit in providers.limits.items()
                for scope, most in zip(("perNamespace", "total"), limit, strict=True)
                if most is not None
            }
            gauges.show(ctx, _BOUND, bound)
            gauges.show(ctx, _LIMIT, limits)
            if providers.first is None:
                gauges.show(ctx, _WAITING, {})
        await asyncio.sleep(_INTERVAL)
        await changed.wait()
