"""An operator's own Prometheus metrics. Nothing of Prometheus is imported unless they are served."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from tidewheel.reconcilers._registry import current_registry

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_TYPES = ("counter", "gauge", "histogram")


@dataclass(frozen=True, eq=False)
class Metric:
    """Give it values with `ctx.measure`. It shows in /metrics from the first one on."""

    type: Literal["counter", "gauge", "histogram"]
    name: str
    help: str
    _: KW_ONLY
    labels: Sequence[str] = ()
    buckets: Sequence[float] = ()
    """The upper bounds of a histogram. By default they suit seconds."""

    def __post_init__(self) -> None:
        if self.type not in _TYPES:
            raise ValueError(f"A metric's type is one of {', '.join(_TYPES)}, not {self.type!r}.")
        if isinstance(self.labels, str):
            raise TypeError(f"labels= is a list of names, such as [{self.labels!r}].")
        for name in (self.name, *self.labels):
            if not _NAME.fullmatch(name):
                raise ValueError(f"{name!r} cannot name a metric or a label. Use letters, digits and '_'.")


@dataclass(frozen=True)
class MetricsAddress:
    host: str
    port: int


def serve_metrics(host: str, port: int) -> None:
    """Declare where this operator serves its metrics and probes when `tidewheel run` is not given `--metrics`."""
    current_registry().declarations.append(MetricsAddress(host, port))
