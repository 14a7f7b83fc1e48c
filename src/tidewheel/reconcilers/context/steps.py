"""One call of `ctx.apply`, `ctx.ensure` or `ctx.require`, for one child or for several in a workable order."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TypeAlias, TypedDict

from tidewheel.objects.codec import Json
from tidewheel.objects.compression import PartialRecord
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.patches import apply_merge_patch
from tidewheel.objects.records import Record
from tidewheel.reconcilers.children.metadata import decode_for_user, may_hold_data
from tidewheel.reconcilers.children.ordering import CRD_RANK, rank_of
from tidewheel.reconcilers.children.replacement import propagation_for
from tidewheel.reconcilers.context.children import Children, Intent
from tidewheel.reconcilers.context.reconcile import Reconcile
from tidewheel.reconcilers.context.rolling import Follow, can_roll, with_configuration_digest
from tidewheel.reconcilers.sources.source import Source
from tidewheel.typed.kinds import KindRef, Object, body_of, kind_name

Manifests: TypeAlias = str | bytes | Sequence[Object]
"""Several children: YAML or JSON text, or a list of objects."""


class ApplyOptions(TypedDict, total=False):
    """The keyword arguments of `ctx.apply` and `ctx.require`."""

    prune: bool | None
    adopt: bool
    replace: bool
    retain: bool
    roll: bool


def listed_children(manifests: Manifests) -> Sequence[Object]:
    """Return the objects of the text or the list."""
    if isinstance(manifests, list | tuple):
        return manifests
    if not isinstance(manifests, str | bytes):
        raise TypeError(f"A child is a Resource, a dict, a list of those or YAML, not {type(manifests).__name__}.")
    # An operator that applies no YAML need not load its parser.
    from tidewheel.readiness.targets.manifests import parse_objects

    if objects := parse_objects(manifests.encode() if isinstance(manifests, str) else manifests, "the applied YAML"):
        return objects
    # A failed download or template leaves empty text, and to apply that would prune every child.
    raise TidewheelError("The applied YAML has no object. If none is wanted, leave the call out.")


class Step:
    """Applies the children of one call, and with `wait` raises `StepNotReady` unless they are ready."""

    __slots__ = ("_children", "_current", "_follow", "_intent", "_roll", "_wait")

    def __init__(
        self, current: Reconcile, children: Children, follow: Follow, intent: Intent, roll: bool, wait: bool
    ) -> None:
        self._current, self._children, self._follow = current, children, follow
        self._intent, self._roll, self._wait = intent, roll, wait

    async def apply_one(self, kind: KindRef, body: Json) -> Record:
        """Apply a child, and return it as it is stored."""
        (source,) = self._sources([kind])
        if self._roll and not can_roll(body):
            raise ValueError(f"roll=True needs a workload that replaces its pods, and this {body['kind']} is none.")
        record = await self._apply(source, kind, body, self._intent)
        if self._wait:
            await self._children.require([(source, record)])
        return record

    async def apply_many(self, objects: list[tuple[KindRef, Json]]) -> list[Record]:
        """Apply children in the order of their kinds, and return them in the order in which they were given."""
        sources = self._sources([kind for kind, _ in objects])
        # What can be refused without a request is refused before anything is written.
        for source, (_, body) in zip(sources, objects, strict=True):
            if source.resource is not None:
                self._children.key_for(source, body)
        stored: dict[int, Record] = {}
        ranks = sorted((rank_of(source.kind), place) for place, source in enumerate(sources))
        for rank, group in groupby(ranks, key=lambda each: each[0]):
            for place in (places := [place for _, place in group]):
                source, (kind, body), intent = sources[place], objects[place], self._intent
                if may_hold_data(source.kind) and propagation_for(body) != "Orphan":
                    # To lose data must be asked for by name, and not for a whole file.
                    intent = intent._replace(replace=False)
                stored[place] = await self._apply(source, kind, body, intent)
            if rank == CRD_RANK:
                await self._children.require([(sources[place], stored[place]) for place in places])
        records = [stored[place] for place in range(len(objects))]
        if self._wait:
            await self._children.require(list(zip(sources, records, strict=True)))
        return records

    def _sources(self, kinds: list[KindRef]) -> list[Source]:
        owned, names = self._current.watches.owned_by_name, [kind_name(kind) for kind in kinds]
        try:
            return [owned[name] for name in names]
        except KeyError:
            *others, last = sorted({*names} - owned.keys())
        subject, whose = (f"{', '.join(others)} and {last} are", "their") if others else (f"{last} is", "its")
        raise TypeError(f"{subject} not among the reconciler's owns=, so {whose} objects cannot be children.")

    async def _apply(self, source: Source, kind: KindRef, body: Json, intent: Intent) -> Record:
        current = self._current
        if self._roll and can_roll(body):
            namespace = self._children.key_for(source, body)[0]
            body = await with_configuration_digest(current, body, namespace, self._follow)
        if intent.overwrite and "uid" in (body.get("metadata") or ()) and _is_as_cached(source, kind, body):
            intent = intent._replace(overwrite=False)
        record = await self._children.apply(source, body, intent)
        # An earlier workload has used what this write has changed, and the operator's own write wakes nothing.
        if current.rolled_on and current.rolled_on.get((source.name, record.key), record.version) != record.version:
            current.requeue_after(0)
        return record


def _is_as_cached(source: Source, kind: KindRef, body: Mapping[str, Json]) -> bool:
    """Return whether the child is just as it was read. Sending it would take the fields that others manage."""
    cached = source.peek((body["metadata"].get("namespace"), body["metadata"].get("name", "")))
    if cached is None or type(cached) is PartialRecord:
        return False
    as_read, unmanaged = body_of(decode_for_user(kind, cached)), {"metadata": {"managedFields": None}}
    return bool(apply_merge_patch(as_read, unmanaged) == apply_merge_patch(body, unmanaged))
