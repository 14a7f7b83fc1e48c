"""Which objects are one parent's children, where they may be, and how an existing object becomes one."""

from functools import cached_property

from tidewheel.client.errors import Conflict, Forbidden
from tidewheel.objects.codec import Json, encode_json
from tidewheel.objects.patches import apply_merge_patch, create_merge_patch
from tidewheel.objects.records import Record, annotations_of, controller_of, labels_of
from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers.children.metadata import (
    APPLIED,
    PARENT,
    RECONCILER,
    RETAIN,
    applier_of,
    is_retained,
    named_parent_of,
)
from tidewheel.reconcilers.context.reconcile import Reconcile
from tidewheel.reconcilers.context.remote import RemoteChildren
from tidewheel.reconcilers.errors import NotOwned, Pending
from tidewheel.reconcilers.sources.source import Source

_PARENT = encode_json(PARENT)
_RETRY_OF_UNSERVED = 5.0


class StaleDecision(Conflict):
    """The function decided on something that is no longer so. Only a new reconcile can go on."""


class Ownership:
    """Decides and changes whose an object is, for one parent during one reconcile."""

    def __init__(self, current: Reconcile) -> None:
        self._current, self._parent = current, current.parent

    @cached_property
    def remote(self) -> RemoteChildren:
        """The parent's list of its children outside its namespace."""
        return RemoteChildren(self._current)

    def name(self, source: Source, child: Record) -> str:
        """Return the child's name for messages."""
        return f"{source.kind.kind} {child.name if child.namespace == self._parent.record.namespace else child}"

    def namespace_for(self, resource: ApiResource, metadata: Json, source: Source | None = None) -> str | None:
        """Return the namespace of a child with this metadata. Raises `ValueError` if it cannot be a child there."""
        own = self._parent.record.namespace
        namespace: str | None = (metadata.get("namespace") or own) if resource.namespaced else None
        if resource.namespaced and namespace is None:
            raise ValueError(f"The parent has no namespace, so its {resource.kind} needs a metadata.namespace.")
        if not self._parent.is_remote(namespace):
            return namespace
        if source is None or not source.watch.cross_namespace:
            # The server would accept the reference, and the garbage collector would then delete the child.
            text = f"A {resource.kind} outside the namespace {own!r} cannot be the child of an object in it."
            advice = f" To allow that, put tw.Watch({source.name!r}, cross_namespace=True) in owns=." if source else ""
            raise ValueError(text + advice)
        if resource.namespaced and (only := source.watch.namespace) not in (None, namespace):
            raise ValueError(f"The reconciler owns {source.name} in the namespace {only!r}, and not in {namespace!r}.")
        return namespace

    def require_served(self, source: Source, namespace: str | None) -> None:
        """Raise `Pending` if a child in that namespace would not be watched. A new one may yet match a pattern."""
        if not source.is_ready(namespace) and not source.is_listing(namespace):
            text = f"The operator does not serve the namespace {namespace!r}, so it puts no {source.kind.kind} there."
            raise Pending(text, reason="NamespaceNotServed", retry_after=_RETRY_OF_UNSERVED)

    def is_listed(self, source: Source, child: Record) -> bool:
        """Return false for a remote object that the parent does not list, whatever the object says of itself."""
        return not self._parent.is_remote(child.namespace) or self.remote.has(source, child.key)

    async def confirm_parent(self, always: bool = False) -> None:
        """Check by a live read that the parent is not being deleted, if a child has gone since the last check.

        Call this before a create. Children go with their parent, and their watch may be the first to tell.
        """
        resource, parent, state = self._current.resource, self._parent.record, self._current.state
        if not (lost := state.lost_children) and not always:
            return
        if (await self._current.writer.reread(resource, parent)).deleting and (always or not parent.deleting):
            raise StaleDecision(f"{resource.kind} {parent} is being deleted.", 409, {})
        if state.lost_children == lost:
            state.lost_children = 0

    async def before_create(self, source: Source, namespace: str | None, name: str) -> None:
        """Make sure that a new child will be deleted with its parent."""
        is_remote = self._parent.is_remote(namespace)
        # No garbage collector removes a remote child that was created after its parent had gone.
        await self.confirm_parent(always=is_remote and not self._parent.record.deleting)
        if is_remote:
            await self.remote.add(source, (namespace, name))

    async def own_or_adopt(self, source: Source, record: Record, adopt: bool, retain: bool) -> Record:
        """Return the child, adopted if need be. Raises `NotOwned` if it is somebody else's."""
        relation = self._parent.relation(record)
        if relation == "own" and self.is_listed(source, record):
            is_settled = retain == is_retained(record) or record.deleting
            return record if is_settled else await self._change_retention(source, record, retain)
        if relation == "foreign" and labels_of(record).get(RECONCILER) == self._parent.reconciler:
            source.cache_all_shards("two parents want the same child")
        # At once, since the object may go or be released during the next request.
        self._current.depend(source.name, record.namespace, record.name)
        if relation == "foreign" and not (adopt and await self._has_no_controller(record)):
            raise NotOwned(f"{source.kind.kind} {record} {self._refusal(record)}")
        return record if record.deleting else await self.adopt(source, record, relation == "foreign", retain)

    async def adopt(self, source: Source, record: Record, is_foreign: bool = False, retain: bool = False) -> Record:
        """Make the object this parent's. Raises `Conflict` if it has changed, since someone else may have taken it."""
        # The child may have been orphaned by this very parent's deletion, or taken by a later parent of its name.
        # Either way the garbage collector would delete it if it were given back to this one.
        await self.confirm_parent(always=True)
        assert source.resource is not None
        body, is_remote = record.body(), self._parent.is_remote(record.namespace)
        if is_foreign or retain != is_retained(record):
            applied = {APPLIED: f"{self._parent.reconciler}:"} if is_foreign else {}
            patch = create_merge_patch(body, self._marked(body, applied, retain))
        elif is_remote:
            patch = {}
        else:
            patch = {"metadata": {"ownerReferences": self._parent.owner_references(body["metadata"], record.namespace)}}
        if is_remote:
            await self.remote.add(source, record.key)
        if patch:
            record = await self._current.writer.swap(source.resource, record, patch)
            source.add_to_caches(record)
        self._current.report("Adopted", f"Adopted {self.name(source, record)}.")
        return record

    async def add_metadata(self, source: Source, record: Record, annotations: dict[str, str]) -> Record:
        """Give a child Tidewheel's own label and annotations, and change nothing else."""
        if not annotations and self.may_stay_unlabelled(source, record):
            return record
        body, applied = record.body(), annotations_of(record).get(APPLIED, f"{self._parent.reconciler}:")
        patch = create_merge_patch(body, self._marked(body, {APPLIED: applied, **annotations}, None))
        if source.resource is None or not patch:
            return record
        record = await self._current.writer.swap(source.resource, record, patch)
        source.add_to_caches(record)
        return record

    def may_stay_unlabelled(self, source: Source, child: Record) -> bool:
        """Return whether it is a child of release 0.1.0, which lacks the label. A write for that could roll pods."""
        return _PARENT not in child.raw and APPLIED in annotations_of(child) and source.peek(child.key) is not None

    async def _change_retention(self, source: Source, record: Record, retain: bool) -> Record:
        if not retain:
            # The garbage collector would delete it at once if the parent had gone meanwhile.
            await self.confirm_parent(always=not self._parent.record.deleting)
        assert source.resource is not None
        patch = create_merge_patch(body := record.body(), self._marked(body, {}, retain))
        return await self._current.writer.swap(source.resource, record, patch)

    def _marked(self, body: Json, annotations: dict[str, str], retain: bool | None) -> Json:
        """Return the body with the metadata of a child. If `retain` is None, its owners stay as they are."""
        child = self._parent._replace(retains=bool(retain)).as_child(body, body["metadata"].get("namespace"))
        changes: Json = {"annotations": {**annotations, RETAIN: None} if retain is False else annotations}
        if retain is None:
            changes["ownerReferences"] = body["metadata"].get("ownerReferences")
        marked: Json = apply_merge_patch(child, {"metadata": changes})
        return marked

    async def _has_no_controller(self, record: Record) -> bool:
        """Return whether the object is nobody's. A remote or retained child is its parent's while that exists."""
        if controller_of(record) is not None:
            return False
        if (named := named_parent_of(record)) is None:
            return True
        if named[0] != self._parent.kind_name:
            return False
        try:
            return await self._current.writer.read(self._current.resource, named[1]) is None
        except Forbidden:
            return False

    def _refusal(self, record: Record) -> str:
        parent, owner, named = self._parent, controller_of(record), named_parent_of(record)
        if parent.is_named_by(owner) if owner else named == (parent.kind_name, parent.record.key):
            other = applier_of(annotations_of(record)) or labels_of(record).get(RECONCILER)
            return (
                f"was applied by the reconciler {other!r}, so it is left alone. "
                f"If this one was renamed, give it name={other!r} again."
            )
        if owner is not None:
            whose = f"belongs to {owner.kind} {owner.name}"
        else:
            whose = f"belongs to {annotations_of(record)[PARENT].replace('/', ' ', 1)}" if named else "has no owner"
        return f"exists and {whose}, so it is left alone. Delete or rename it."
