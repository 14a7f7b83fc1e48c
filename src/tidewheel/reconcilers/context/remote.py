"""Remote children: those of a namespaced parent that are in another namespace or cluster-scoped.

No owner reference can name their parent, so this does the garbage collector's work. The parent lists each in an
annotation, and has a finalizer, before it is created. The child names its parent in an annotation. A child is deleted
only if both agree, so neither a copied annotation nor an edited list makes the operator delete somebody else's object.

Kubernetes removes the finalizer `orphan` within moments, so an operator cannot count on seeing it. The parent therefore
owns a Lease, which is never renewed. If that has lost its owner reference, the deletion was an orphaning one.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import msgspec

from tidewheel.client.errors import ApiError, Conflict, Forbidden, NotFound
from tidewheel.objects.codec import Json, encode_json
from tidewheel.objects.metadata import with_finalizer, without_finalizer
from tidewheel.objects.patches import apply_merge_patch
from tidewheel.objects.records import Key, Record, annotations_of
from tidewheel.objects.resources import LEASES, ApiResource
from tidewheel.reconcilers.children.metadata import REMOTE_CHILDREN, is_retained
from tidewheel.reconcilers.context.reconcile import Reconcile
from tidewheel.reconcilers.errors import Pending
from tidewheel.reconcilers.sources.source import Source

_MAX_BYTES = 128 * 1024
# A refusal may come from a role that is being replaced, and also from one that has gone with its namespace.
_GIVE_UP_AFTER = 60.0
_FIRST_RETRY, _RETRY = 0.1, 5.0

_Entry = tuple[str, str | None, str]
"""A child's group and kind, its namespace and its name."""


class _List(msgspec.Struct):
    """The JSON of the annotation in which a parent lists its remote children."""

    parent: str = ""
    """The UID of the parent whose Lease has been created."""
    children: list[_Entry] = []


class RemoteChildren:
    """One parent's list of its remote children, and the finalizer that goes with it. Both have the same name."""

    def __init__(self, current: Reconcile) -> None:
        self._current, self._parent = current, current.parent
        self._name = REMOTE_CHILDREN + current.spec.name
        self._lease: Key = (current.record.namespace, f"tidewheel-{current.record.uid}")
        self._writing = asyncio.Lock()
        self._load(current.latest())

    def has(self, source: Source, key: Key) -> bool:
        """Return whether the parent lists the child."""
        return (source.group_kind, *key) in self._entries

    async def add(self, source: Source, key: Key) -> None:
        """List a child and put the finalizer in place, unless that has been done."""
        async with self._writing:
            if not self._is_protected or not self.has(source, key):
                await self._write({(source.group_kind, *key)}, set())

    async def tidy(self, applied: Iterable[tuple[str, Key]]) -> None:
        """Forget the children that have gone."""
        gone, unapplied = set(), self._entries - {(group_kind, *key) for group_kind, key in applied}
        for source in self._current.watches.owned:
            for entry in (each for each in unapplied if each[0] == source.group_kind):
                seems_gone = source.is_ready(entry[1]) and not self._is_ours(source.peek(entry[1:]))
                # The watch may have yet to show a child whose creation got no reply.
                if seems_gone and not self._is_ours(await source.fetch(entry[1:])):
                    gone.add(entry)
        if gone:
            await self._write(set(), gone)
        await self.protect()

    async def protect(self) -> None:
        """Give a parent that was restored or edited its finalizer and Lease again, or remove a needless finalizer."""
        is_outdated = not self._is_protected if self._entries else self._has_finalizer
        if is_outdated and not self._parent.record.deleting:
            await self._write(set(), set())

    async def finalize(self) -> None:
        """Delete the children and remove the finalizer, once nothing else holds the parent back."""
        if is_due((live := await self._reread()).body()["metadata"].get("finalizers", ())) and self._has_finalizer:
            await self._delete_all(live)
            await self._current.writer.edit(self._current.resource, live, partial(without_finalizer, name=self._name))

    async def after_cleanup(self) -> None:
        """Delete the children that a clean-up function has made when it was too late to add the finalizer."""
        if self._entries and not self._has_finalizer:
            await self._delete_all(await self._reread())

    async def _reread(self) -> Record:
        # The children of a parent that was removed by force may be those of a new one by now.
        self._load(live := await self._current.writer.reread(self._current.resource, self._current.record))
        return live

    async def _delete_all(self, parent: Record) -> None:
        current, metadata, problems = self._current, parent.body()["metadata"], []
        try:
            is_orphaning = "orphan" in metadata.get("finalizers", ()) or await self._was_orphaned()
        except Forbidden as error:
            is_orphaning, problems = True, [f"Cannot tell whether its children are to be orphaned. {error}"]
        for entry in () if is_orphaning else self._entries:
            problems += await self._delete(entry)
        if problems:
            text = " ".join(sorted(problems)[:3]) + (f" And {len(problems) - 3} more." if len(problems) > 3 else "")
            # Timed from the deletion itself, one failure after a slow clean-up would leave a child behind.
            extras, now = current.state.ensure_extras(), current.engine.clock.monotonic()
            if extras.undeletable_since is None:
                extras.undeletable_since = now
            if (waited := now - extras.undeletable_since) < _GIVE_UP_AFTER:
                raise Pending(text, reason="ChildrenNotDeleted", retry_after=min(waited + _FIRST_RETRY, _RETRY))
            current.report("ChildrenLeft", f"Children outside its namespace are left behind. {text}", warning=True)

    def _load(self, parent: Record) -> None:
        stored = self._parse(annotations_of(parent))
        self._entries = set(stored.children)
        self._has_lease = stored.parent == parent.uid
        self._has_finalizer = self._name in parent.body()["metadata"].get("finalizers", ())

    @property
    def _is_protected(self) -> bool:
        return self._has_lease and self._has_finalizer

    def _parse(self, annotations: dict[str, str]) -> _List:
        try:
            return msgspec.json.decode(annotations.get(self._name, ""), type=_List)
        except msgspec.DecodeError:
            return _List()

    def _is_ours(self, child: Record | None) -> bool:
        return child is not None and self._parent.is_remote(child.namespace) and self._parent.has_applied(child)

    async def _write(self, added: set[_Entry], removed: set[_Entry]) -> None:
        parent, entries = self._parent.record, set[_Entry]()

        def change(body: Json) -> Json:
            nonlocal entries
            metadata = body["metadata"]
            is_too_late = "deletionTimestamp" in metadata and self._name not in metadata.get("finalizers", ())
            if added and is_too_late and not (parent.deleting and self._current.spec.cleanup):
                raise Pending("It is being deleted, so it gets no new child outside its namespace.")
            entries = ({*self._parse(metadata.get("annotations") or {}).children} | added) - removed
            text = encode_json(_List(parent.uid, sorted(entries, key=str))).decode()
            if len(text) > _MAX_BYTES:
                raise ValueError(f"The list of children outside its namespace would exceed {_MAX_BYTES // 1024} KiB.")
            body = apply_merge_patch(body, {"metadata": {"annotations": {self._name: text if entries else None}}})
            return (with_finalizer if entries else without_finalizer)(body, self._name)

        if not self._has_lease and not parent.deleting and (self._entries | added) - removed:
            metadata = {"name": self._lease[1], "ownerReferences": [self._parent.reference]}
            with suppress(Conflict):
                lease = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata}
                await self._current.writer.create(LEASES, parent.namespace, lease)
        await self._current.edit(change)
        self._entries, self._has_lease = entries, bool(entries)
        self._has_finalizer = bool(entries) and (self._has_finalizer or not parent.deleting)

    async def _was_orphaned(self) -> bool:
        lease = await self._current.writer.read(LEASES, self._lease)
        return lease is not None and not lease.body()["metadata"].get("ownerReferences")

    async def _delete(self, entry: _Entry) -> list[str]:
        """Delete one child, and return a sentence if that is refused."""
        group_kind, namespace, name = entry
        writer, kind = self._current.writer, group_kind.partition("/")[2]
        child = f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"
        if (resource := self._resource(group_kind)) is None:
            # The objects of a kind go with it, but an API that is down may still have them.
            is_down = self._current.engine.discovery.is_group_unavailable(group_kind.partition("/")[0])
            return [f"Cannot delete {child}, since its API does not answer."] if is_down else []
        if not name or bool(namespace) != resource.namespaced:
            return []
        try:
            record = await writer.read(resource, (namespace, name))
            if record is not None and not record.deleting and self._is_ours(record) and not is_retained(record):
                # Between the look and the deletion, someone may have taken it for their own.
                await writer.delete(resource, record, exact=True)
                self._current.report("ChildDeleted", f"Deleted {child} with its parent.")
        except NotFound:
            pass
        except ApiError as error:
            # A 5xx may come from the child's own API or webhook, which may have gone for good.
            if error.transient and error.code < 500 and not isinstance(error, Forbidden):
                raise
            return [f"Cannot delete {child}. {error}"]
        return []

    def _resource(self, group_kind: str) -> ApiResource | None:
        """Return the kind in any version that is served now. It need not be among the reconciler's any longer."""
        served = self._current.watches.shared.served.values()
        found = (each for each in served if f"{each.group}/{each.kind}" == group_kind)
        return max(found, key=lambda each: each.preferred, default=None)


def is_due(finalizers: Iterable[str]) -> bool:
    """Return whether a deleted parent's remote children are dealt with now.

    Like other children they outlast its other finalizers, which may need them or protect them.
    """
    others = [name for name in finalizers if not name.startswith(REMOTE_CHILDREN) and name != "foregroundDeletion"]
    return not others or "orphan" in others
