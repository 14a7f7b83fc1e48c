"""Reads from the cache. They cost no request, show our own writes, and return copies that the caller may change."""

import builtins
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, overload

from tidewheel.objects.codec import Json
from tidewheel.objects.records import Record, labels_of
from tidewheel.objects.selectors import all_hold, parse_labels
from tidewheel.reconcilers._declarations import Index, R, T, V, View, label_selector
from tidewheel.reconcilers._kinds import KindRef, decoded, name_of
from tidewheel.reconcilers._sources import Source
from tidewheel.reconcilers.resources import InvalidObject

if TYPE_CHECKING:
    from tidewheel.reconcilers._wiring import Sources

ALL_NAMESPACES = "*"


class Reader:
    """`namespace` defaults to that of the kind's `Watch`, or else of the object at hand. "*" means all served."""

    __slots__ = ("_namespace", "_wiring")

    def __init__(self, wiring: "Sources", namespace: str | None) -> None:
        self._wiring = wiring
        self._namespace = namespace

    @overload
    def get(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None: ...
    @overload
    def get(self, kind: str, name: str, *, namespace: str | None = None) -> Json | None: ...
    def get(self, kind: KindRef, name: str, *, namespace: str | None = None) -> Any:
        source, namespace = self._source(kind, namespace)
        if namespace is None and source.resource and source.resource.namespaced:
            raise TypeError(f"{source.name} is namespaced, so say which namespace {name!r} is in.")
        self._depend(source, namespace, name)
        record = source.get((namespace, name))
        return None if record is None else decoded(kind, record)

    @overload
    def list(
        self, kind: type[R], *, namespace: str | None = None, labels: str | Mapping[str, str] | None = None
    ) -> builtins.list[R]: ...
    @overload
    def list(
        self, kind: str, *, namespace: str | None = None, labels: str | Mapping[str, str] | None = None
    ) -> builtins.list[Json]: ...
    def list(
        self, kind: KindRef, *, namespace: str | None = None, labels: str | Mapping[str, str] | None = None
    ) -> Any:
        """In order of namespace and name. An object that does not decode is left out, with a warning."""
        source, namespace = self._source(kind, namespace)
        self._depend(source, namespace, None)
        records: Iterable[Record] = source.records(namespace)
        if requirements := parse_labels(label_selector(labels) or ""):
            records = (each for each in records if all_hold(requirements, labels_of(each)))
        return _all_decoded(kind, source, records)

    def lookup(self, index: Index[T], value: Hashable, *, namespace: str | None = None) -> builtins.list[T]:
        """The objects for which the index's function gives that value, in the order of `list`."""
        source, namespace = self._source(index.kind, namespace)
        self._depend(source, namespace, None)
        return _all_decoded(index.kind, source, source.lookup(index, value, namespace))

    def view(self, view: View[V], *, wake: bool = True) -> V:
        """The view's one instance, told of every change so far. With `wake`, the next change wakes this object."""
        source, _ = self._source(view.kind, ALL_NAMESPACES)
        if wake:
            self._depend(source, None, None)
        instance: V = self._wiring.commons.views.look(view, source)
        return instance

    def _source(self, kind: KindRef, namespace: str | None) -> tuple[Source, str | None]:
        source = self._wiring.readable(name_of(kind))
        if namespace == ALL_NAMESPACES or (source.resource and not source.resource.namespaced):
            return source, None
        return source, namespace or source.watch.namespace or self._namespace

    def _depend(self, source: Source, namespace: str | None, name: str | None) -> None:
        """Called with what is read. Only a pass is woken when that changes."""


def _all_decoded(kind: KindRef, source: Source, records: Iterable[Record]) -> list[Any]:
    found = []
    for record in sorted(records, key=lambda each: (each.namespace or "", each.name)):
        try:
            found.append(decoded(kind, record))
        except InvalidObject as error:
            source.skip(record, "a list", error)
    return found
