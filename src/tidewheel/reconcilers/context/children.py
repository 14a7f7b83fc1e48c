"""The children of one parent during one reconcile: applying and assessing them, and pruning the rest.

Which kinds may be pruned is decided in `children/metadata.py`.
"""

import logging
from array import array
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tidewheel.client.errors import ApiError, Conflict, Forbidden
from tidewheel.objects.codec import Json, encode_json
from tidewheel.objects.compression import PartialRecord, whole_body
from tidewheel.objects.managed_fields import is_intact
from tidewheel.objects.patches import apply_merge_patch
from tidewheel.objects.records import Key, Record, annotations_of, labels_of
from tidewheel.readiness import Verdict
from tidewheel.readiness.verdicts.builtin_kinds import is_ready_by_existing
from tidewheel.readiness.verdicts.uptime import UPTIME_KINDS
from tidewheel.reconcilers.children.jobs import JOBS, FinishedJobs, expires
from tidewheel.reconcilers.children.metadata import (
    APPLIED,
    PARENT,
    PRUNE,
    RECONCILER,
    RETAIN,
    UNLESS_READ,
    YIELDED,
    Parent,
    is_prunable,
    is_retained,
    may_hold_data,
    prune_annotation,
)
from tidewheel.reconcilers.children.rejections import InvalidChild
from tidewheel.reconcilers.context.applier import Applier
from tidewheel.reconcilers.context.ownership import Ownership, StaleDecision
from tidewheel.reconcilers.context.reconcile import Reconcile
from tidewheel.reconcilers.errors import NotOwned, Pending, StepNotReady, kind_not_served
from tidewheel.reconcilers.sources.source import Source, logger
from tidewheel.runtime.election.assignment import named_key

_UNLESS_READ = encode_json(UNLESS_READ)
_ATTEMPTS = 6
_MAX_PRUNINGS = 5
_PRUNINGS_REMEMBERED = 256


def version_hash(record: Record) -> int:
    """Return a number that stands for this version of this object."""
    return hash((record.uid, record.version))


class Intent(NamedTuple):
    """How a child is to be applied. Without `overwrite`, an existing one keeps its content."""

    overwrite: bool
    prune: bool | None
    adopt: bool
    replace: bool
    retain: bool


class Children:
    """Applies the children of one reconcile, and collects what they mean for the parent."""

    def __init__(self, current: Reconcile) -> None:
        self._current, self._parent = current, current.parent
        self._state, self._watches = current.state, current.watches
        self.ownership = Ownership(current)
        last = current.state.child_hashes
        self._last_hashes = dict(zip(last[::2], last[1::2], strict=True)) if last else {}
        self._applied: dict[tuple[str, Key], str] = {}
        self.hashes = array("q")
        """Two hashes for each child, by which the next reconcile can skip it: of its version, and of what was applied.

        The second is negated if the child was not ready, and zero if the next reconcile must look at the child again.
        """
        self.unfinished_applies = self.unfinished_effects = 0
        self.is_waiting = False
        """Whether a step waits or was cut short, so that the function has not said which children it wants."""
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

    def key_for(self, source: Source, body: Json) -> Key:
        """Return the child's namespace and name. Raises if it cannot be a child there."""
        resource, metadata = source.resource, body.get("metadata") or {}
        if resource is None:
            self._current.depend(source.name, None, None)
            raise kind_not_served(source.name)
        if not metadata.get("name"):
            raise ValueError(f"A {resource.kind} that is applied needs a metadata.name.")
        return self.ownership.namespace_for(resource, metadata, source), metadata["name"]

    async def apply(self, source: Source, body: Json, how: Intent) -> Record:
        """Create or update one child, and return it as stored."""
        key, overwrite = self.key_for(source, body), how.overwrite
        if is_remote := self._parent.is_remote(key[0]):
            self.ownership.require_served(source, key[0])
        if how.retain and how.prune:
            raise ValueError(f"{source.kind.kind} {key[1]!r} cannot be both retained and pruned.")
        body = self._parent_for(how).strip_server_fields(body, key[0])
        digest = self._parent.digest(body) if overwrite else ""
        identity = (source.group_kind, key)
        if self._applied.setdefault(identity, digest) != digest and overwrite:
            raise ValueError(f"{source.kind.kind} {key[1]!r} is applied twice in one reconcile, and differently.")
        if self._state.pruned:
            self._state.pruned = tuple(each for each in self._state.pruned if each != hash(identity))
        if type(record := source.peek(key)) is PartialRecord:
            record = await source.fetch(key)
        intent, applier = hash((digest, how.prune, how.retain)) or 1, None
        found = None if identity in self.seen_absent else record
        remembered = self._last_hashes.get(version := version_hash(found)) if found else None
        if is_remote and not self.ownership.remote.has(source, key):
            remembered = None
        if found is not None and remembered == intent:
            self.hashes.extend((version, intent))
            return found
        live = whole_body(found) if found else {}
        if found is not None and (remembered == -intent or self._is_intact(source, found, live, body, digest, how)):
            record = found
        else:
            record, applier = await self._sync(source, key, body, digest, how, record)
        is_ready = await self._assess(source, record, live if record is found else None)
        if applier is not None and (applier.yielded or applier.disputed):
            name = self.ownership.name(source, record)
            self.yielded += (f"{name}: {text}." for text in applier.yielded)
            self.unready += ((name, Verdict("progressing", "FieldConflict", text)) for text in applier.disputed)
            intent = 0  # Each reconcile must find these out again.
        if _UNLESS_READ in record.raw:
            intent = 0
        self.hashes.extend((version_hash(record), intent if is_ready else -intent))
        return record

    async def require(self, applied: list[tuple[Source, Record]]) -> None:
        """Raise `StepNotReady` unless these children, which have been applied, are ready."""
        names = {self.ownership.name(source, record) for source, record in applied}
        for source, claim in applied:
            if claim in self.unbound_claims:
                # A claim that binds only for a pod must not hold up the step that makes the pod.
                readiness = self._watches.shared.readiness
                verdict = await readiness.assess_claim(claim.body(), [], self._current.spec.rules)
                if verdict.state != "ready":
                    self.unbound_claims.remove(claim)
                    self.unready.append((self.ownership.name(source, claim), verdict))
        if waiting_for := names.intersection(name for name, _ in self.unready):
            held_back = sorted(self.ownership.name(source, record) for source, record in self._unapplied())
            raise StepNotReady(min(waiting_for), self.unready, held_back)

    def note_cut_short(self, error: Exception) -> None:
        """Note a step that has raised, so that a function which catches the error loses none of its children."""
        self.is_waiting = True
        if isinstance(error, Pending) and not isinstance(error, StepNotReady):
            self.unready.append(("A step waits", Verdict("progressing", error.reason, str(error))))
            self._current.requeue_after(error.retry_after)

    def note_created(self, group_kind: str, record: Record) -> None:
        """Note an object that `ctx.create` made, so that its event does not wake the parent."""
        self.seen_absent.discard((group_kind, record.key))
        self.hashes.extend((version_hash(record), 0))

    async def prepare(self) -> None:
        """Fetch the children that lack the label, and adopt those that were restored, before the function is called.

        The garbage collector deletes a child whose owner has another UID, whether or not a reconcile gets to apply it.
        """
        parent, uid = self._parent, self._parent.record.uid.encode()
        if self._watches.has_remote_children:
            await self.ownership.remote.protect()
        for source, record in self._existing():
            if uid in record.raw:
                if type(record) is PartialRecord:
                    await source.fetch(record.key)
            elif not record.deleting and not parent.record.deleting and parent.relation(record) == "restored":
                is_ours = APPLIED in annotations_of(record) or RECONCILER in labels_of(record)
                if is_ours:
                    await self.ownership.adopt(source, record)

    async def prune(self) -> list[str]:
        """Delete the children that were not applied. Return a sentence for each that may hold data, and is kept."""
        kept = []
        for source, record in self._unapplied():
            name, identity = self.ownership.name(source, record), hash((source.group_kind, record.key))
            # A function that applies a child only while it is absent still wants the one that it has found.
            is_wanted = record.uid in self.read_uids and annotations_of(record).get(PRUNE) == UNLESS_READ
            if is_wanted or not is_prunable(source.kind, record):
                if record.uid in self.read_uids:
                    await self._assess(source, record)
                if not is_wanted:
                    until = "it" if is_retained(record) else "it or its parent"
                    kept.append(f"{name} is no longer applied, and is kept until {until} is deleted.")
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
        if self._watches.has_remote_children:
            await self.ownership.remote.tidy(self._applied)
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
        ours = [await source.fetch_if_partial(each) for each in list(found) if each and self._has_applied(source, each)]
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

    def _parent_for(self, how: Intent) -> Parent:
        return self._parent._replace(retains=True) if how.retain else self._parent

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
            if not record.deleting and self._has_applied(source, record):
                yield source, record

    def _has_applied(self, source: Source, child: Record) -> bool:
        return self._parent.has_applied(child) and self.ownership.is_listed(source, child)

    async def _assess(self, source: Source, record: Record, body: Json | None = None) -> bool:
        """Return whether the child is ready, and note it if not. `body` is the record's, if that is at hand."""
        current, readiness = self._current, self._watches.shared.readiness
        if current.spec.rules is None and is_ready_by_existing(source.kind.group, source.kind.kind, record):
            return True
        body = body or (whole_body(record) if source.group_kind in UPTIME_KINDS else record.body())
        verdict = await readiness.assess(source.resource, body, current.spec.rules, current.requeue_after)
        if verdict.reason == "NotBound" and source.group_kind == "/PersistentVolumeClaim":
            self.unbound_claims.append(record)
        elif verdict.state != "ready":
            self.unready.append((self.ownership.name(source, record), verdict))
        return verdict.state == "ready"

    def _is_intact(self, source: Source, record: Record, live: Json, body: Json, digest: str, how: Intent) -> bool:
        """Return whether `_sync` would surely do nothing. It is a quick test for the usual child.

        The owner reference in `as_child` shows that the child is this parent's. Remote and retained ones have none.
        """
        parent, stored = self._parent, live["metadata"].get("annotations") or {}
        if not digest or record.deleting or how.retain or RETAIN in stored or parent.is_remote(record.namespace):
            return False
        wanted = (f"{parent.reconciler}:{digest}", prune_annotation(source.kind, how.prune, record).get(PRUNE))
        if (stored.get(APPLIED), stored.get(PRUNE)) != wanted or YIELDED in stored:
            return False
        return is_intact(live, self._current.writer.field_manager, parent.as_child(body, record.namespace))

    async def _sync(
        self, source: Source, key: Key, body: Json, digest: str, how: Intent, record: Record | None
    ) -> tuple[Record, Applier | None]:
        """Write the child, and retry after conflicts. With an empty `digest`, an existing one keeps its content."""
        attempt, parent, clock, prune = 0, self._parent_for(how), self._current.engine.clock, how.prune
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
            labels = source.shard_labels(key[0], named_key(*parent.record.key)) if source.shard_key else {}
            applier = Applier(self._current.writer, parent, self._state, resource, key, desired, labels)
            try:
                if record is None:
                    await self.ownership.before_create(source, *key)
                    record = await applier.create()
                    self.seen_absent.discard((source.group_kind, key))
                    if is_conditional:
                        # The next reconcile shows whether the function applies the child only while it is absent.
                        self._current.requeue_after(0)
                    return record, applier
                record = await self.ownership.own_or_adopt(source, record, how.adopt, how.retain)
                if record.deleting:
                    return record, None
                if digest and (source.group_kind, key) not in self.seen_absent:
                    # A child whose controller reports all the time would never keep its version for a round trip.
                    may_stay = self.ownership.may_stay_unlabelled(source, record) and not expires(desired)
                    required = _without_label(desired, body) if may_stay else desired
                    if updated := await self._update(applier, record, attempt <= 3, required, how.replace):
                        return updated, applier
                else:
                    record = await self.ownership.add_metadata(source, record, annotations)
                    if not digest:
                        return record, None
                    # The function may have made up a new password, which must not replace the one that is there.
                    raise StaleDecision(f"{resource.kind} {record} exists, but was absent when it was read.", 409, {})
            except Conflict as conflict:
                if attempt >= _ATTEMPTS or isinstance(conflict, StaleDecision):
                    raise
            record = await source.fetch(key)
            self._state.lost_children += record is None
        raise kind_not_served(source.name)

    async def _update(
        self, applier: Applier, record: Record, by_version: bool, required: Json, replace: bool
    ) -> Record | None:
        """Return the child as it is stored after the change, or None if it has been deleted to be created again."""
        updated = None
        try:
            updated = await applier.update(record, by_version, required, self._current.engine.clock.monotonic())
        except InvalidChild as rejection:
            # A parent that is being deleted may not get the new child.
            if not replace or self._parent.record.deleting:
                raise
            await applier.delete_to_replace(record, rejection)
        for reason, message in applier.events:
            self._current.report(reason, message)
        if applier.delay:
            self._current.requeue_after(applier.delay)
        return updated


def _without_label(desired: Json, given: Json) -> Json:
    labels = dict.fromkeys(desired["metadata"]["labels"].keys() - (given["metadata"].get("labels") or {}).keys())
    unlabelled: Json = apply_merge_patch(desired, {"metadata": {"labels": labels, "annotations": {PARENT: None}}})
    if not unlabelled["metadata"]["labels"]:
        del unlabelled["metadata"]["labels"]
    return unlabelled
