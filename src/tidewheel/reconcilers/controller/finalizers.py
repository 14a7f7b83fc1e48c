"""A reconciler's finalizer, also on objects that have left the reconciler's selector.

The selector's watch no longer shows those objects, so a watch of the whole kind's metadata does, and each gets its
clean-up when it is deleted. Several operators may run one reconciler with different selectors. An annotation says which
of them had the object last, and that one cleans up.
"""

from functools import partial

from tidewheel.client.auth.in_cluster import own_service_account
from tidewheel.objects.codec import encode_json
from tidewheel.objects.metadata import with_finalizer, without_finalizer
from tidewheel.objects.patches import apply_merge_patch, create_merge_patch
from tidewheel.objects.records import Record
from tidewheel.objects.resources import Scope
from tidewheel.objects.selectors import label_selector
from tidewheel.objects.times import timestamp_or_none
from tidewheel.reconcilers.children.metadata import REMOTE_CHILDREN, SELECTOR
from tidewheel.reconcilers.context.reconcile import Reconcile
from tidewheel.reconcilers.options import DOMAIN
from tidewheel.reconcilers.sources.source import Source
from tidewheel.reconcilers.specs import ReconcilerSpec

# The same operator may have been restarted with another selector, or may run once more with it.
_TAKEOVER_AFTER = 15.0


class UnselectedSource(Source):
    """The metadata of all objects of a reconciler's kind, whether or not they fit its selector."""

    takes_writes = False

    def scopes(self, namespace: str | None) -> list[Scope]:
        return [Scope(namespace, metadata_only=True)]


class Finalizer:
    """Adds and removes one reconciler's finalizer, and the annotation that says which operator cleans up."""

    def __init__(self, spec: ReconcilerSpec) -> None:
        self._spec, labels, fields = spec, label_selector(spec.primary.labels) or "", spec.primary.fields or ""
        terms = fields.split(",") if fields else ()
        self.can_leave_selector = bool(labels) or not all(term.strip().startswith("metadata.name") for term in terms)
        """Whether an object can stop fitting the selector. Its name and namespace never change."""
        self.for_children = REMOTE_CHILDREN + spec.name
        """The finalizer that holds a parent until its remote children are deleted. See `context/remote.py`."""
        self._annotation = SELECTOR + spec.name
        self._account = f"{own_service_account()};" if self.can_leave_selector else ""
        self._operator = f"{self._account}{labels};{fields}"

    def may_be_on(self, record: Record) -> bool:
        """Return whether the object has the finalizer, or has had finalizers that the function manages itself."""
        names = [self._spec.finalizer, *([self._annotation] if self._spec.while_deleting else [])]
        is_on = any(encode_json(name) in record.raw for name in names)
        return is_on or (record.deleting and self.has_remote_children(record))

    def has_remote_children(self, record: Record) -> bool:
        """Return whether the object has the finalizer or the list of remote children."""
        return encode_json(self.for_children) in record.raw

    def is_held(self, current: Reconcile) -> bool:
        """Return whether the object has the finalizer, and it is for the controller to remove."""
        if self._spec.finalizer not in current.finalizers or self._spec.while_deleting:
            return False
        # Without a clean-up function, one that appears later belongs to another operator's reconciler of this name.
        return self._spec.cleanup is not None or current.state.from_first_list

    def is_outdated(self, current: Reconcile) -> bool:
        """Return whether `update` has anything to do."""
        return self.is_held(current) != (self._spec.cleanup is not None) or self._needs_annotation(current)

    async def update(self, current: Reconcile) -> bool:
        """Store the finalizer and the annotation, or remove a needless finalizer. Return whether that took a write."""
        is_held, needs_annotation = self.is_held(current), self._needs_annotation(current)
        wanted = body = current.record.body()
        if is_held != (self._spec.cleanup is not None):
            wanted = (without_finalizer if is_held else with_finalizer)(body, self._spec.finalizer)
        if needs_annotation:
            wanted = apply_merge_patch(wanted, {"metadata": {"annotations": {self._annotation: self._operator}}})
        if patch := create_merge_patch(body, wanted):
            current.load(await current.writer.swap(current.resource, current.record, patch))
            current.state.seen_version = current.record.version
        current.state.has_selector_annotation |= needs_annotation
        return bool(patch)

    async def remove(self, current: Reconcile) -> None:
        """Let the object go."""
        change = partial(without_finalizer, name=self._spec.finalizer)
        await current.writer.edit(current.resource, current.record, change)

    async def load_unselected(self, current: Reconcile) -> bool:
        """Read the whole of an object that has left the selector. Return whether this operator cleans it up now."""
        current.load(await current.writer.reread(current.resource, current.record))
        metadata = current.record.body()["metadata"]
        if (last := (metadata.get("annotations") or {}).get(self._annotation, self._operator)) == self._operator:
            return True
        if not last.startswith(self._account):
            current.logger.info("The clean-up is left to the operator that had it last: %s", last)
            return False
        deleted = timestamp_or_none(metadata.get("deletionTimestamp"))
        if deleted and (delay := _TAKEOVER_AFTER - (current.engine.clock.now() - deleted).total_seconds()) > 0:
            current.requeue_after(delay)
            return False
        return True

    def report_unknown(self, current: Reconcile) -> None:
        """Name each finalizer that a renamed reconciler may have left. It may be another operator's, so it stays."""
        for name in current.finalizers:
            if name.startswith((f"{DOMAIN}/", REMOTE_CHILDREN)) and name not in current.watches.shared.finalizers:
                text = (
                    f"The deletion waits for the finalizer {name}, which no reconciler of this operator has. If one "
                    f"was renamed, give it name={name.partition('/')[2]!r} again."
                )
                if current.is_new_report(name, text):
                    current.report("UnknownFinalizer", text)

    def _needs_annotation(self, current: Reconcile) -> bool:
        if not self.can_leave_selector or current.state.has_selector_annotation or current.is_unselected:
            return False
        return self._spec.cleanup is not None or (self._spec.while_deleting and bool(current.finalizers))
