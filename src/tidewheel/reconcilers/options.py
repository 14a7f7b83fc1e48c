"""The values that declarations are made of: selectors, priorities, indexes, views and metrics."""

import enum
import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar, overload

from tidewheel.client.limiter import BACKLOG, NORMAL, URGENT
from tidewheel.objects.codec import Json
from tidewheel.objects.selectors import Labels, check_fields, label_selector, parse_labels
from tidewheel.registry import current_registry
from tidewheel.typed.kinds import KindRef, R, parse_kind

T = TypeVar("T")

DOMAIN = "tidewheel.dev"
_METRIC_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_METRIC_TYPES = ("counter", "gauge", "histogram")


class Priority(enum.IntEnum):
    """The order of reconciles in the queue, and of their requests: `URGENT`, then `NORMAL`, then `LOW`."""

    LOW = BACKLOG
    NORMAL = NORMAL
    URGENT = URGENT


@dataclass(frozen=True)
class WatchOptions:
    """The options of a `Watch` that say what is cached."""

    kind: KindRef
    _: KW_ONLY
    labels: Labels = None
    fields: str | None = None
    namespace: str | None = None
    optional: bool = False
    cross_namespace: bool = False

    def __post_init__(self) -> None:
        parse_kind(self.kind)
        parse_labels(label_selector(self.labels) or "")
        check_fields(self.fields or "")


class Index(Generic[T]):
    """Finds cached objects of a `kind` by the `values` that a function returns for each. Use it with `ctx.lookup`.

    An object on which the function raises is left out, with a warning.
    """

    @overload
    def __init__(self: "Index[R]", kind: type[R], values: Callable[[R], Iterable[Hashable]]) -> None: ...
    @overload
    def __init__(self: "Index[Json]", kind: str, values: Callable[[Json], Iterable[Hashable]]) -> None: ...
    def __init__(self, kind: KindRef, values: Callable[[Any], Iterable[Hashable]]) -> None:
        parse_kind(kind)
        self.kind = kind
        self.values = values


class _ViewInstance(Protocol):
    """What a view's factory must return."""

    def update(self, key: tuple[str | None, str], obj: Any, /) -> None: ...


V = TypeVar("V", bound=_ViewInstance)


@dataclass(frozen=True, eq=False)
class View(Generic[V]):
    """A structure of your own that is kept in step with a cached `kind`. Read it with `ctx.view`.

    `factory()` is called once. Its result's `update(key, obj)` is told of each change. `key` is `(namespace, name)`,
    and `obj` is None after a deletion.
    """

    kind: KindRef
    factory: Callable[[], V]

    def __post_init__(self) -> None:
        parse_kind(self.kind)


@dataclass(frozen=True, eq=False)
class Metric:
    """A Prometheus metric of your own. Give it values with `ctx.measure`, and it shows in `/metrics`.

    `labels` are the names of its labels. `buckets` are the upper bounds of a histogram, and by default suit seconds.
    Raises `ValueError` if the `type` or a name is not valid.
    """

    type: Literal["counter", "gauge", "histogram"]
    name: str
    help: str
    _: KW_ONLY
    labels: Sequence[str] = ()
    buckets: Sequence[float] = ()

    def __post_init__(self) -> None:
        if self.type not in _METRIC_TYPES:
            raise ValueError(f"A metric's type is one of {', '.join(_METRIC_TYPES)}, not {self.type!r}.")
        if isinstance(self.labels, str):
            raise TypeError(f"labels= is a list of names, such as [{self.labels!r}].")
        for name in (self.name, *self.labels):
            if not _METRIC_NAME.fullmatch(name):
                raise ValueError(f"{name!r} cannot name a metric or a label. Use letters, digits and '_'.")


@dataclass(frozen=True)
class MetricsAddress:
    """The address that `serve_metrics` declared."""

    host: str
    port: int


def serve_metrics(host: str, port: int) -> None:
    """Declare where this operator serves its metrics and probes when `tidewheel run` is not given `--metrics`."""
    current_registry().declarations.append(MetricsAddress(host, port))


def is_async(function: Callable[..., Any]) -> bool:
    """Return whether the function is async, or wraps one that is."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))
