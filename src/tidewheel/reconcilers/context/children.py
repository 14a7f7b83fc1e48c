"""The children of one parent during one reconcile: applying, adopting and assessing them, and pruning the rest.

Which kinds may be pruned is decided in `children/metadata.py`.
"""

import logging
from array import array
from collections.abc import Iterator
from functools import cached_property

from tidewheel.client.errors import ApiError, Conflict, Forbidden
from tidewheel.objects.codec import Json, encode_json
from tidewheel.objects.compression import PartialRecord, whole_body
from tidewheel.objects.patches import apply_merge_patch, create_merge_patch
from tidewheel.objects.records import Key, Record, annotations_of, controller_of, labels_of
from tidewheel.objects.resources import ApiResource
from tidewheel.readiness import Verdict
from tidewheel.readiness.verdicts.uptime import UPTIME_KINDS
from tidewheel.reconcilers.children.jobs import JOBS, FinishedJobs, expires
from tidewheel.reconcilers.children.metadata import (
    APPLIED,
    PARENT,
    PRUNE,
    RECONCILER,
    UNLESS_READ,
    applier_of,
    is_prunable,
    may_hold_data,
    prune_annotation,
)
from tidewheel.reconcilers.context.applier import Applier
from tidewheel.reconcilers.context.reconcile import Reconcile
from tidewheel.reconcilers.errors import NotOwned, kind_not_served
from tidewheel.reconcilers.sources.source import Source, logger

_PARENT, _UNLESS_READ = encode_json(PARENT), encode_json(UNLESS_READ)
_ATTEMPTS = 6
_MAX_PRUNINGS = 5
_PRUNINGS_REMEMBERED = 256


def version_hash(record: Record) -> int:
    """Return a number that stands for this version of this object."""
    return hash((record.uid, record.version))


class _StaleDecision(Conflict):
    """The function decided on something that is no longer so. Only a new reconcile can go on."""


class Children:
    """Carries out `ctx.apply` and `ctx.ensure` in one reconcile, and collects what they mean for the parent."""

    def __init__(self, current: Reconcile) -> None:
        self._current, self._parent = current, current.parent
        self._state, self._watches = current.state, current.watches
        last = current.state.child_hashes
        self._last_hashes = dict(zip(last[::2], last[1::2], strict=True)) if last else {}
        self._applied: dict[tuple[str, Key], str] = {}
        self.hashes = array("q")
        """Two hashes for each child, by which the next reconcile can skip it: of its version, and of what was applied.

        The second is negated if the child was not ready, and zero if the next reconcile must look at the child again.
        """
        self.unfinished_applies = 0
        self.seen_absent: set[tuple[str, Key]] = set()
        """The objects that the function has read and found absent."""
        self.kinds_seen_absent: set[str] = set()
        """The kinds of which a list or a live read has found nothing."""
        self.read_uids: set[str] = set()
        self.unready: list[tuple[str, Verdict]] = []
        self.yielded: list[str] = []
        """A sentence for each field of a child that is left to another manager."""
        self.unbound_claims: list[Record] = []
        """The volume claims that are not bound, whose verdicts depend on the other children."""

    @cached_property
    def _jobs(self) -> FinishedJobs:
        extras = self._state.extras
        return FinishedJobs(self._parent, self._current.record, extras.finished_jobs if extras else {})

    def namespace_for(self, resource: ApiResource, metadata: Json) -> str | None:
        """Return the namespace of a child with this metadata. Raises `ValueError` if it cannot be a child there."""
        own = self._parent.record.namespace
        namespace: str | None = (metadata.get("namespace") or own) if resource.namespaced else None
        if resource.namespaced and namespace is None:
            raise ValueError(f"The parent has no namespace, so its {resource.kind} needs a metadata.namespace.")
        if own is not None and namespace != own:
            # The server would accept the reference, and the garbage collector would then delete the child.
            raise ValueError(f"A {resource.kind} outside the namespace {own!r} cannot be the child of an object in it.")
        return namespace

    async def confirm_parent(self, always: bool = False) -> None:
        """Check by a live read that the parent is not being deleted, if a child has gone since the last check.

        Call this before a create. Children go with their parent, and their watch may be the first to tell.
        """
        resource, parent = self._current.resource, self._parent.record
        if not (lost := self._state.lost_children) and not always:
            return
        if (await self._current.writer.reread(resource, parent)).deleting and (always or not parent.deleting):
            raise _StaleDecision(f"{resource.kind} {parent} is being deleted.", 409, {})
        if self._state.lost_children == lost:
            self._state.lost_children = 0

    async def apply(self, source: Source, body: Json, *, prune: bool | None, overwrite: bool) -> Record:
        """Create or update one child, and return it as stored. Without `overwrite`, an existing one is kept."""
        resource, metadata = source.resource, body.get("metadata") or {}
        if resource is None:
            self._current.depend(source.name, None, None)
            raise kind_not_served(source.name)
        if not metadata.get("name"):
            raise ValueError(f"A {resource.kind} that is applied needs a metadata.name.")
        key = (self.namespace_for(resource, metadata), metadata["name"])
        body = self._parent.strip_server_fields(body)
        digest = self._parent.digest(body) if overwrite else ""
        identity = (source.group_kind, key)
        if self._applied.setdefault(identity, digest) != digest and overwrite:
            raise ValueError(f"{resource.kind} {key[1]!r} is applied twice in one reconcile, and differently.")
        if self._state.pruned:
            self._state.pruned = tuple(each for each in self._state.pruned if each != hash(identity))
        if type(record := source.peek(key)) is PartialRecord:
            record = await source.fetch(key)
        intent, applier = hash((digest, prune)) or 1, None
        remembered = self._last_hashes.get(version := version_hash(record)) if record else None
        if record is None or remembered not in (intent, -intent) or identity in self.seen_absent:
            record, applier = await self._sync(source, key, body, digest, prune, record)
        elif remembered == intent:
            self.hashes.extend((version, intent))
            return record
        is_ready = await self._assess(source, record, applier.unchanged_body if applier else None)
        if applier is not None and (applier.yielded or applier.disputed):
            name = self._name(source, record)
            self.yielded += (f"{name}: {text}." for text in applier.yielded)
            self.unready += ((name, Verdict("progressing", "FieldConflict", text)) for text in applier.disputed)
            intent = 0  # Each reconcile must find these out again.
        if _UNLESS_READ in record.raw:
            intent = 0
        self.hashes.extend((version_hash(record), intent if is_ready else -intent))
        return record

    def note_created(self, group_kind: str, record: Record) -> None:
        """Note an object that `ctx.create` made, so that its event does not wake the parent."""
        self.seen_absent.discard((group_kind, record.key))
        self.hashes.extend((version_hash(record), 0))

    async def prepare(self) -> None:
        """Fetch the children that lack the label, and adopt those that were restored, before the function is called.

        The garbage collector deletes a child whose owner has another UID, whether or not a reconcile gets to apply it.
        """
        parent, uid = self._parent, self._parent.record.uid.encode()
        for source, record in self._existing():
            if uid in record.raw:
                if type(record) is PartialRecord:
                    await source.fetch(record.key)
            elif not record.deleting and not parent.record.deleting and parent.relation(record) == "restored":
                is_ours = APPLIED in annotations_of(record) or RECONCILER in labels_of(record)
                if is_ours:
                    await self._adopt(source, record)

    async def prune(self) -> list[str]:
        """Delete the children that were not applied. Return a sentence for each that may hold data, and is kept."""
        kept = []
        for source, record in self._unapplied():
            name, identity = self._name(source, record), hash((source.group_kind, record.key))
            # A function that applies a child only while it is absent still wants the one that it has found.
            is_wanted = record.uid in self.read_uids and annotations_of(record).get(PRUNE) == UNLESS_READ
            if is_wanted or not is_prunable(source.kind, record):
                if record.uid in self.read_uids:
                    await self._assess(source, record)
                if not is_wanted:
                    kept.append(f"{name} is no longer applied, and is kept until it or its parent is deleted.")
            elif self._state.pruned.count(identity) >= _MAX_PRUNINGS:
                raise NotOwned(
                    f"{source.kind.kind} {record} keeps coming back after it is pruned, so it is left alone. If "
                    f"another operator has a reconciler named {self._parent.reconciler!r}, give one another name=."
                )
            elif source.resource is not None:
                # Between the look and the deletion, someone may have taken it for their own.
                await self._current.writer.delete(source.resource, record, exact=True)
                self._state.pruned = (*self._state.pruned[-_PRUNINGS_REMEMBERED:], identity)
                self._current.report("Pruned", f"Deleted {name}, which is no longer applied.")
        if (extras := self._state.extras) is not None and extras.drift:
            extras.drift = {child: drift for child, drift in extras.drift.items() if child in self._applied}
        return sorted(kept)

    async def assess_unapplied(self) -> None:
        """Count the children that were not applied towards `Ready`, as is due after an early return."""
        for source, record in self._unapplied():
            if (whole := await source.fetch_if_partial(record)) is not None:
                await self._assess(source, whole)

    async def assess_claims(self) -> None:
        """Assess the unbound volume claims. One that binds only for a pod is ready, unless another child needs it."""
        applied = (source.peek(key) for source in self._watches.owned for key in self._applied_of(source))
        others = [record.body() for record in (*applied, *(each for _, each in self._existing())) if record]
        for claim in self.unbound_claims:
            verdict = await self._watches.shared.readiness.assess_claim(claim.body(), others, self._current.spec.rules)
            if verdict.state != "ready":
                self.unready.append((f"PersistentVolumeClaim {claim.name}", verdict))

    async def record_jobs(self, is_complete: bool) -> None:
        """Record finished Jobs on the parent, then let them expire. `is_complete` if all wanted ones were applied."""
        if (source := self._watches.jobs) is None:
            return
        current, wanted = self._current, self._applied_of(source)
        found = map(source.peek, {*source.wakes.keys_of(self._parent.record.key), *wanted})
        ours = [await source.fetch_if_partial(each) for each in list(found) if each and self._parent.has_applied(each)]
        jobs = self._jobs
        patches = jobs.update(list(filter(None, ours)), wanted if is_complete else None)
        if jobs.jobs or self._state.extras is not None:
            self._state.ensure_extras().finished_jobs = jobs.jobs
        try:
            if jobs.jobs != jobs.stored:
                await current.edit(jobs.written_to)
        except ApiError as error:
            if error.transient and not isinstance(error, Forbidden):
                raise
            notice = f"Finished Jobs are kept past their time to live, since their parent cannot record them. {error}"
            current.engine.log_once(logger, logging.WARNING, notice, topic=jobs.annotation)
            current.requeue_after(60)
            return
        for record, patch in patches:
            if source.resource is not None:
                await current.writer.swap(source.resource, record, patch)

    def _name(self, source: Source, child: Record) -> str:
        return f"{source.kind.kind} {child.name if self._parent.record.namespace else child}"

    def _applied_of(self, source: Source) -> list[Key]:
        return [key for group_kind, key in self._applied if group_kind == source.group_kind]

    def _existing(self) -> Iterator[tuple[Source, Record]]:
        """Yield the cached objects whose controller has the parent's name, and that this reconcile has not applied."""
        for source in self._watches.owned:
            for key in list(source.wakes.keys_of(self._parent.record.key)):
                if (source.group_kind, key) not in self._applied and (record := source.peek(key)) is not None:
                    yield source, record

    def _unapplied(self) -> Iterator[tuple[Source, Record]]:
        for source, record in self._existing():
            if not record.deleting and self._parent.has_applied(record):
                yield source, record

    async def _assess(self, source: Source, record: Record, body: Json | None = None) -> bool:
        """Return whether the child is ready, and note it if not. `body` is the record's, if that is at hand."""
        body = body or (whole_body(record) if source.group_kind in UPTIME_KINDS else record.body())
        current, readiness = self._current, self._watches.shared.readiness
        verdict = await readiness.assess(source.resource, body, current.spec.rules, current.requeue_after)
        if verdict.reason == "NotBound" and source.group_kind == "/PersistentVolumeClaim":
            self.unbound_claims.append(record)
        elif verdict.state != "ready":
            self.unready.append((self._name(source, record), verdict))
        return verdict.state == "ready"

    async def _sync(
        self, source: Source, key: Key, body: Json, digest: str, prune: bool | None, record: Record | None
    ) -> tuple[Record, Applier | None]:
        """Write the child, and retry after conflicts. With an empty `digest`, an existing one keeps its content."""
        attempt, parent, clock = 0, self._parent, self._current.engine.clock
        while (resource := source.resource) is not None:
            attempt += 1
            annotations = prune_annotation(source.kind, prune, record)
            was_looked_for = (source.group_kind, key) in self.seen_absent or source.name in self.kinds_seen_absent
            if is_conditional := record is None and was_looked_for and prune is None and not may_hold_data(source.kind):
                annotations = {PRUNE: UNLESS_READ}
            desired = parent.configuration(body, key[0], digest or parent.digest(body), annotations)
            # Kubernetes deletes an expired Job in the foreground, so it is seen terminating first.
            is_gone = source.group_kind == JOBS and (record is None or record.deleting)
            if is_gone and (expired := self._jobs.expired(key, desired, digest or None, clock.now())):
                return expired, None
            applier = Applier(self._current.writer, parent, self._state, resource, key, desired)
            try:
                if record is None:
                    await self.confirm_parent()
                    record = await applier.create()
                    self.seen_absent.discard((source.group_kind, key))
                    if is_conditional:
                        # The next reconcile shows whether the function applies the child only while it is absent.
                        self._current.requeue_after(0)
                    return record, applier
                record = await self._own_or_adopt(source, record)
                if record.deleting:
                    return record, None
                if digest and (source.group_kind, key) not in self.seen_absent:
                    # A child whose controller reports all the time would never keep its version for a round trip.
                    may_stay = self._may_stay_unlabelled(source, record) and not expires(desired)
                    required = _without_label(desired, body) if may_stay else desired
                    record = await applier.update(record, attempt <= 3, required, clock.monotonic())
                    for reason, message in applier.events:
                        self._current.report(reason, message)
                    if applier.delay:
                        self._current.requeue_after(applier.delay)
                    return record, applier
                record = await self._add_metadata(source, record, annotations)
                if digest:
                    # The function may have made up a new password, which must not replace the one that is there.
                    raise _StaleDecision(f"{resource.kind} {record} exists, but was absent when it was read.", 409, {})
                return record, None
            except Conflict as conflict:
                if attempt == _ATTEMPTS or isinstance(conflict, _StaleDecision):
                    raise
            record = await source.fetch(key)
            self._state.lost_children += record is None
        raise kind_not_served(source.name)

    def _may_stay_unlabelled(self, source: Source, child: Record) -> bool:
        """Return whether it is a child of release 0.1.0, which lacks the label. A write for that could roll pods."""
        return _PARENT not in child.raw and APPLIED in annotations_of(child) and source.peek(child.key) is not None

    async def _own_or_adopt(self, source: Source, record: Record) -> Record:
        """Return the child, adopted if need be. Raises `NotOwned` if it is somebody else's."""
        if (relation := self._parent.relation(record)) == "own":
            return record
        if relation != "foreign" and not record.deleting:
            return await self._adopt(source, record)
        self._current.depend(source.name, record.namespace, record.name)
        if relation != "foreign":
            return record
        if (owner := controller_of(record)) is None:
            whose = "has no owner"
        elif self._parent.is_named_by(owner):
            other = applier_of(annotations_of(record)) or labels_of(record)[RECONCILER]
            raise NotOwned(
                f"{source.kind.kind} {record} was applied by the reconciler {other!r}, so it is left alone. "
                f"If this one was renamed, give it name={other!r} again."
            )
        else:
            whose = f"belongs to {owner.kind} {owner.name}"
        raise NotOwned(f"{source.kind.kind} {record} exists and {whose}, so it is left alone. Delete or rename it.")

    async def _adopt(self, source: Source, record: Record) -> Record:
        # The child may have been orphaned by this very parent's deletion, or taken by a later parent of its name.
        # Either way the garbage collector would delete it if it were given back to this one.
        await self.confirm_parent(always=True)
        assert source.resource is not None
        patch = {"metadata": {"ownerReferences": self._parent.owner_references(record.body()["metadata"])}}
        adopted = await self._current.writer.swap(source.resource, record, patch)
        self._current.report("Adopted", f"Adopted {self._name(source, record)}.")
        return adopted

    async def _add_metadata(self, source: Source, record: Record, annotations: dict[str, str]) -> Record:
        """Give a child Tidewheel's own label and annotations, and change nothing else."""
        if not annotations and self._may_stay_unlabelled(source, record):
            return record
        body, stored = record.body(), annotations_of(record)
        applied = {APPLIED: stored.get(APPLIED, f"{self._parent.reconciler}:")}
        marked = apply_merge_patch(self._parent.as_child(body), {"metadata": {"annotations": applied | annotations}})
        marked["metadata"]["ownerReferences"] = body["metadata"]["ownerReferences"]
        if source.resource is None or not (patch := create_merge_patch(body, marked)):
            return record
        record = await self._current.writer.swap(source.resource, record, patch)
        source.add_to_caches(record)
        return record


def _without_label(desired: Json, given: Json) -> Json:
    labels = dict.fromkeys(desired["metadata"]["labels"].keys() - (given["metadata"].get("labels") or {}).keys())
    unlabelled: Json = apply_merge_patch(desired, {"metadata": {"labels": labels, "annotations": {PARENT: None}}})
    if not unlabelled["metadata"]["labels"]:
        del unlabelled["metadata"]["labels"]
    return unlabelled
