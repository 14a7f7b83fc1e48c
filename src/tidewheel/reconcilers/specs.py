"""What a reconciler or service has declared: its function, its watches and its other options."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tidewheel.reconcilers.options import Priority, WatchOptions
from tidewheel.typed.kinds import KindRef

if TYPE_CHECKING:
    from tidewheel.readiness import Rules
    from tidewheel.reconcilers.sources.reader import Reader


@dataclass(frozen=True, kw_only=True)
class Watch(WatchOptions):
    """A kind to keep in the cache, for `owns=` or `watches=`. Raises if the kind or a selector is not valid.

    - `labels` and `fields` are selectors, which the server applies.
    - `namespace` is watched in place of those that the operator serves.
    - `keys(obj, reader)` is given one of the kind's objects and a `Reader`, and returns the objects to reconcile: names
    in the same namespace, or `(namespace, name)` pairs. Without it, a change wakes the objects whose last reconcile
    read what changed.
    - An `optional` kind need not be served, and has no objects until it is.
    - `cross_namespace`, in `owns=`, lets a namespaced parent have children of the kind in other namespaces, or
    cluster-scoped ones.
    """

    keys: "Callable[[Any, Reader], Iterable[str | tuple[str | None, str]]] | None" = None


@dataclass(kw_only=True)
class ReconcilerSpec:
    """A reconciler's functions and options, checked and completed."""

    function: Callable[..., Any]
    cleanup: Callable[..., Any] | None = None
    name: str
    primary: Watch
    owns: tuple[Watch, ...]
    watches: tuple[Watch, ...]
    uses: Mapping[KindRef, Collection[str]]
    finalizer: str
    conditions: bool
    while_deleting: bool = False
    rules: "Rules | None" = None
    priority: int = Priority.NORMAL
    concurrency: int | None = None
    timeout: float | None = None
    shard_key: Callable[[Any], str] | None = None

    @property
    def has_remote_children(self) -> bool:
        """Whether a parent may have children outside its namespace."""
        return any(watch.cross_namespace for watch in self.owns)


@dataclass(frozen=True)
class ServiceSpec:
    """A service's function and options, checked and completed."""

    function: Callable[[Any], Awaitable[None]]
    name: str
    watches: tuple[Watch, ...]
    uses: Mapping[KindRef, Collection[str]]
    namespace: str | None
    exposes: Mapping[str, Mapping[str, int]]
    """For each Kubernetes Service, its ports by name."""
