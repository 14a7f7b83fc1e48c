"""Brings one child in line with its configuration by server-side apply, and sends nothing if it is in line."""

from dataclasses import dataclass, field
from functools import partial

from tidewheel.client.errors import ApiError, Conflict
from tidewheel.objects.codec import Json
from tidewheel.objects.compression import whole_body
from tidewheel.objects.managed_fields import FieldPath, LostField, ManagedFields, format_path, without_field
from tidewheel.objects.patches import apply_merge_patch, create_merge_patch
from tidewheel.objects.paths import dig
from tidewheel.objects.records import Key, Record, annotations_of
from tidewheel.objects.resources import BUILTIN_GROUPS, SECRETS, ApiResource
from tidewheel.reconcilers.children.drift import Drift, is_disputed
from tidewheel.reconcilers.children.jobs import expires, has_finished, with_expiry_postponed
from tidewheel.reconcilers.children.metadata import APPLIED, PRUNE, YIELDED, Parent
from tidewheel.reconcilers.children.rejections import InvalidChild, blocking_fields, invalid_child, permanent_causes
from tidewheel.reconcilers.children.replacement import (
    for_dry_run,
    is_immutable_change,
    propagation_for,
    would_strand_pods,
)
from tidewheel.reconcilers.context.reconcile import ReconcileState
from tidewheel.runtime.writes import Writer

_REPLICAS = ("f:spec", "f:replicas")
_AS_NEW = {"metadata": {"resourceVersion": None, "managedFields": None}}


@dataclass(slots=True)
class Applier:
    """One attempt to apply one child. A write raises `Conflict` if the child is no longer as it was read."""

    writer: Writer
    parent: Parent
    state: ReconcileState
    resource: ApiResource
    key: Key
    desired: Json
    shard_labels: dict[str, str]
    """Labels that go with each write, and are no reason for one."""
    delay: float = 0.0
    """The seconds until repairs that have been put off are due."""
    yielded: list[str] = field(default_factory=list)
    """A sentence for each field that is left to another manager."""
    disputed: list[str] = field(default_factory=list)
    """A sentence for each field that is not as it is wanted, so that the child is not ready."""
    events: list[tuple[str, str]] = field(default_factory=list)
    """The reason and message of each Event to post about the parent."""

    async def create(self) -> Record:
        """Create the child."""
        return await self._send(self.desired, None, None)

    async def update(self, record: Record, by_version: bool, required: Json, now: float) -> Record:
        """Apply the configuration if it has changed, or if one of the `required` fields has drifted.

        Without `by_version`, the UID alone guards the write.
        """
        live, desired = whole_body(record), self.desired
        stored, wanted = live["metadata"].get("annotations") or {}, desired["metadata"]["annotations"]
        is_changed = (stored.get(APPLIED), stored.get(PRUNE)) != (wanted[APPLIED], wanted.get(PRUNE))
        if not is_changed and expires(desired) and has_finished(live):
            return record
        fields = ManagedFields(live, self.writer.field_manager)
        lost = fields.lost_fields(desired if is_changed else required)
        if not lost and not is_changed and YIELDED not in stored:
            return record
        was_yielded = stored.get(YIELDED, "").split()
        extras, child = self.state.extras, (f"{self.resource.group}/{self.resource.kind}", self.key)
        drift = (extras and extras.drift.get(child)) or Drift()
        plan = drift.plan(lost, lambda each: self._digest(each) in was_yielded, is_changed, now)
        desired, yielded = self._yield_fields(plan.yielded), sorted(map(self._digest, plan.yielded))
        if not is_changed and yielded == was_yielded:
            if plan.delay:
                self.delay = plan.delay
                self.disputed += (f"{format_path(each.path)} keeps being changed" for each in plan.repairs)
            if plan.delay or not plan.repairs:
                return record
        if yielded:
            desired = apply_merge_patch(desired, {"metadata": {"annotations": {YIELDED: " ".join(yielded)}}})
        sent = self._with_replicas(desired, live, fields)
        if self.resource.group not in BUILTIN_GROUPS:
            sent = fields.preserve_others(sent)
        written = await self._send_change(record, live, fields, sent, by_version)
        if not is_changed:
            still_lost = ManagedFields(written.body(), self.writer.field_manager).lost_fields(desired)
            drift.record_repairs(plan.repairs, still_lost, now)
            self.state.ensure_extras().drift[child] = drift
        elif self.resource == SECRETS:
            self._report_changed_values(live, written.body())
        return written

    async def delete_to_replace(self, record: Record, rejection: InvalidChild) -> None:
        """Delete the child, if only an immutable field is in the way of the change. Otherwise raise why not."""
        live, desired = record.body(), self.desired
        # A field that a webhook rewrites would differ again in each new child.
        is_changed = annotations_of(record).get(APPLIED) != desired["metadata"]["annotations"][APPLIED]
        if not is_changed or not is_immutable_change(rejection):
            raise rejection
        if would_strand_pods(desired, live):
            text = f"{rejection} It is not replaced, since the new selector may not match the pods that would stay."
            raise InvalidChild(text, rejection.code, rejection.status)
        try:
            await self.writer.dry_run_create(self.resource, self.key[0], for_dry_run(desired, live))
        except ApiError as error:
            # The server looks at the name only once validation and admission have passed.
            if not isinstance(error, Conflict) or error.reason != "AlreadyExists":
                raise self._as_rejection(error, None) from None
        await self.writer.delete(self.resource, record, exact=True, propagation=propagation_for(desired))
        fields = ", ".join(sorted({each.field for each in rejection.causes}))
        text = f"Deleted {self.resource.kind} {record.name} to create it again, since {fields} cannot be changed."
        self.events.append(("Replaced", text))

    def _report_changed_values(self, before: Json, after: Json) -> None:
        """Post an Event, or a password that each reconcile generates anew would be replaced without a trace."""
        now = after.get("data") or {}
        if keys := [key for key, value in (before.get("data") or {}).items() if now.get(key) != value]:
            text = f"Changed {', '.join(keys)} in Secret {self.key[1]}. To generate a value only once, use ctx.ensure."
            self.events.append(("SecretChanged", text))

    def _digest(self, lost: LostField) -> str:
        return self.parent.digest([lost.path, lost.wanted])

    def _yield_fields(self, yielded: list[LostField]) -> Json:
        desired = self.desired
        for each in yielded:
            assert each.holder is not None
            desired = without_field(desired, each.path)
            text = f"{format_path(each.path)} is left to {each.holder.name}, which set it last"
            self.yielded.append(text)
            if is_disputed(each):
                self.disputed.append(text)
        return desired

    def _with_replicas(self, desired: Json, live: Json, fields: ManagedFields) -> Json:
        """Keep the replicas that are handed to an autoscaler, which the server would reset until that first writes."""
        replicas = dig(live, "spec", "replicas")
        is_given_up = fields.holds(_REPLICAS) and dig(desired, "spec", "replicas") is None
        if is_given_up and "scale" in self.resource.subresources and isinstance(replicas, int) and replicas > 1:
            desired = apply_merge_patch(desired, {"spec": {"replicas": replicas}})
        return desired

    async def _send_change(
        self, record: Record, live: Json, fields: ManagedFields, desired: Json, by_version: bool
    ) -> Record:
        """Apply a change. If the server rejects it for good, try to remove the fields of others that are in its way."""
        digest, extras = self.parent.digest(desired), self.state.extras
        by_generation = (record.uid, digest, live["metadata"].get("generation") or record.version)
        if extras and extras.rejection and extras.rejection[0] in (by_generation, (record.uid, digest, record.version)):
            raise extras.rejection[1].with_traceback(None)
        guard = {"uid": record.uid, **({"resourceVersion": record.version} if by_version else {})}
        try:
            return await self._send(desired, guard, live)
        except InvalidChild as error:
            rejection = error
        is_accepted = partial(self._is_accepted, record, live, fields, desired)
        blocking = await blocking_fields(rejection.causes, fields.foreign_fields(desired), live, is_accepted)
        if not blocking or (self.resource.group not in BUILTIN_GROUPS and await self._is_protected(fields, desired)):
            if not rejection.schema_may_change:
                # No change of the child's status makes an immutable field mutable.
                is_immutable = any("immutable" in each.message for each in rejection.causes)
                attempt = by_generation if is_immutable else (record.uid, digest, record.version)
                self.state.ensure_extras().rejection = (attempt, rejection)
            raise rejection
        # The server removes what a manager held and no longer applies, in the same write as the change itself.
        ownership = {"metadata": {"managedFields": fields.with_ownership_of(blocking)}}
        record = await self.writer.swap(self.resource, record, ownership)
        written = await self._send(desired, {"uid": record.uid, "resourceVersion": record.version}, live)
        removed = ", ".join(map(format_path, blocking))
        text = f"Removed {removed} from {self.resource.kind} {record.name}, as it cannot stand beside what is applied."
        self.events.append(("FieldsRemoved", text))
        return written

    async def _is_protected(self, fields: ManagedFields, desired: Json) -> bool:
        """Return whether the result would be valid as a new object, so that a rule forbids only the change to it.

        The field in the way is then one that someone has set on purpose, such as a protection against shrinking.
        """
        new = apply_merge_patch(fields.preview_apply(desired, []), _AS_NEW)
        try:
            await self.writer.dry_run_create(self.resource, self.key[0], new)
        except ApiError as error:
            if error.transient and not isinstance(error, Conflict):
                raise
            return not error.causes
        return True

    async def _is_accepted(
        self, record: Record, live: Json, fields: ManagedFields, desired: Json, removed: list[FieldPath]
    ) -> bool:
        patch = create_merge_patch(live, fields.preview_apply(desired, removed))
        try:
            await self.writer.dry_run(self.resource, record, patch)
        except ApiError as error:
            if error.transient:
                raise
            return False
        return True

    async def _send(self, desired: Json, guard: Json | None, live: Json | None) -> Record:
        """Send the configuration. Raises `InvalidChild` if the server will always reject it."""
        preferred = [with_expiry_postponed(desired)] if expires(desired) else []
        if self.shard_labels:
            labels = {"metadata": {"labels": self.shard_labels}}
            preferred.insert(0, apply_merge_patch(preferred[0] if preferred else desired, labels))
        try:
            for body in preferred:
                try:
                    return await self.writer.apply(self.resource, self.key, body, guard)
                except ApiError as error:
                    # A policy may limit the labels, or a Job's time to live.
                    if error.denial is None:
                        raise
            return await self.writer.apply(self.resource, self.key, desired, guard)
        except ApiError as error:
            if any(each.field == "metadata.uid" for each in error.causes):
                text = f"{self.resource.kind} {self.key[1]} has been replaced by another of that name."
                raise Conflict(text, 409, {}) from None
            raise self._as_rejection(error, live) from None

    def _as_rejection(self, error: ApiError, live: Json | None) -> ApiError:
        """Return an `InvalidChild` if the server will always reject the configuration, and otherwise the error."""
        if not (causes := permanent_causes(error)):
            return error
        rejection = invalid_child(error, causes, self.desired, live)
        rejection.schema_may_change = self.resource.group not in BUILTIN_GROUPS
        return rejection
