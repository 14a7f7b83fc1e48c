"""Keeps a bound claim and its handle in step: changes and the end go to the handle, and its status comes back."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

import tidewheel as tw
from tidewheel.helpers import Json, dig, encode_json, format_timestamp, omit_none, timestamp_or_none
from tidewheel.pools.api.annotations import ALLOWED_END, annotation
from tidewheel.pools.api.bindings import OBSERVED_INPUTS, binding_of, first_ready_of, handle_in_status, inputs_digest
from tidewheel.pools.api.conditions import APPLYING, NotReady, stored_problem, stored_warning
from tidewheel.pools.api.fields import SUMMARY_FAILED, entries_of, status_of
from tidewheel.pools.api.references import references_of, resource_statuses
from tidewheel.pools.api.settings import HANDLE, Settings
from tidewheel.pools.api.tickets import Queued
from tidewheel.pools.claim.admission import Admission
from tidewheel.pools.claim.binder import with_claim_changes
from tidewheel.pools.claim.outputs import copy_outputs, referenced_keys, remove_outputs
from tidewheel.pools.claim.permissions import auto_condition_holds
from tidewheel.pools.claim.request import ClaimRequest
from tidewheel.pools.guards.adoption import is_annotated_for
from tidewheel.pools.handle.confirmation import confirm_resources
from tidewheel.pools.rendering import lifespans
from tidewheel.pools.rendering.context import RenderCache, TemplateContext
from tidewheel.pools.rendering.health import handle_health, managed_resources
from tidewheel.pools.rendering.lifespans import Limits
from tidewheel.pools.rendering.summary import redacted_states, render_summary, summary_provider
from tidewheel.pools.state.store import Store
from tidewheel.pools.templates import TemplateError

# The server stores 1.5 MB. A claim that could not be written would never show anything again.
_MAX_MIRRORED_BYTES = 1_000_000
_MIRRORED = ("healthy", "ready", "summary", SUMMARY_FAILED)
"""The fields of a claim's status that are copies of its handle's."""
_KEPT_FROM_REQUEST = ("name", "provider", "validationError")


class BoundClaimSync:
    """The part of a claim's reconcile that follows its binding."""

    def __init__(self, store: Store, claim: Json, request: ClaimRequest, handle: Json, admission: Admission) -> None:
        self.claim = claim
        """The claim as it is stored."""
        self.warnings = list(filter(None, [stored_warning(handle)]))
        """What is wrong, but does not keep the claim from being ready."""
        self._store, self._request, self._handle, self._admission = store, request, handle, admission
        provider_ref = handle["spec"].get("provider")
        self._provider = provider_ref and store.find_provider(provider_ref["name"])
        self._live_objects: list[Json | None] = []
        self._limits: Limits | None = None
        self._is_sliding = False
        start = binding.start if (binding := binding_of(handle)) else format_timestamp(store.now)
        self._lifespan: Json = {"start": start, **first_ready_of(handle), **request.status.get("lifespan", {})}

    async def run(self) -> tuple[Json, NotReady | None]:
        """Update the handle. Return the claim's next status, without conditions, and why it is not ready."""
        store, problem = self._store, self._request.problem
        try:
            await self._update_specs()
        except NotReady as found:
            problem = problem or found
        states = await self._read_states()
        if problem is None and store.is_ignored(self._handle):
            text = "The handle has the ignore label, so it takes no changes and its resources are not checked."
            problem = NotReady("HandleIgnored", text, stalled=False)
        if not self._keep_confirmation() and problem is None and await self._confirm(states):
            states = redacted_states(self._handle, self._live_objects, store.find_provider)
        is_too_large = len(encode_json(states)) > _MAX_MIRRORED_BYTES
        status = self._status([None] * len(states) if is_too_large else states)
        if is_too_large:
            self._warn("StateTooLarge", "The resources are too large to show in the status.")
        problem = problem or handle_problem(self._request.evaluated_claim, self._handle, states)
        is_asked = any(dig(each, "spec", "copyOutputs") for each in (self.claim, self._request.provider))
        if not (is_asked and referenced_keys(status.get("summary"))):
            if status.pop("outputs", None):
                await remove_outputs(store, self.claim)
        elif problem is None or problem.reason != APPLYING:
            # A claimant needs the values to get into an environment that has failed, too.
            status["outputs"] = await copy_outputs(store, self.claim, self._handle, self._live_objects, problem is None)
        return status, problem

    def auto_action(self, status: Json) -> str | None:
        """The first of `autoDelete` and `autoDetach` whose condition holds."""
        return next((field for field in ("autoDelete", "autoDetach") if self._holds(field, status)), None)

    def final_status(self, status: Json) -> Json:
        """The status that a detached claim keeps, with health and summary worked out from the states that it shows."""
        store, handle = self._store, self._handle
        resources = managed_resources(handle, store.find_provider)
        for resource, live in zip(resources, self._live_objects, strict=True):
            resource.live = live
        fields = handle_health(self._context(handle), resources, None)[0]
        handle = {**handle, "status": omit_none({**status_of(handle), **fields})}
        provider = summary_provider(handle, store.find_provider)
        if provider is not None and "statusSummaryTemplate" in provider["spec"]:
            with suppress(NotReady):
                handle["status"]["summary"] = render_summary(self._context(handle), provider, resources)
        final = mirror_handle(store.settings, status, handle, [each.get("state") for each in status["resources"]])
        # If the condition was about the handle's older health, then that is the state which caused the detach.
        return final if self._holds("autoDetach", final) else status

    def post_end_event(self, before: Json, after: Json) -> None:
        """Post an Event if the two statuses show different ends, unless `relativeMaximum` alone has moved it."""
        old, new = (dig(each, "lifespan", "end") or "none" for each in (before, after))
        is_sliding = self._is_sliding and before.get("observedGeneration") == after.get("observedGeneration")
        if old != new and "resourceHandle" in before and not is_sliding:
            self._store.ctx.event("LifespanEndChanged", f"Lifespan end changed from {old} to {new}.")

    def _status(self, states: Sequence[Json | None]) -> Json:
        status = mirror_handle(self._store.settings, self._request.status, self._handle, states)
        return {**status, "lifespan": lifespans.lifespan_status(self._lifespan, self._handle, self._limits)}

    def _keep_confirmation(self) -> bool:
        """Return whether the claim's last confirmation of its resources still holds, and drop it if not."""
        status = self._request.status
        # An edit that was undone before any status showed it may have reached the resources all the same.
        is_current = status.get("observedGeneration") == self.claim["metadata"]["generation"]
        if OBSERVED_INPUTS in status and not (is_current and status[OBSERVED_INPUTS] == self._inputs()):
            del status[OBSERVED_INPUTS]
        return OBSERVED_INPUTS in status

    async def _confirm(self, states: Sequence[Json | None]) -> bool:
        """Confirm that the resources have what the claim asks for, if the handle has yet to say so."""
        store, claim = self._store, {**self.claim, "status": self._status(states)}
        # Once the claim shows its handle, the handle's reconcile would send the same writes.
        may_annotate = not handle_in_status(self.claim) and not store.activity.is_burst(store.ctx)
        confirmed = await confirm_resources(store, self._handle, claim, self._live_objects, may_annotate=may_annotate)
        if confirmed is not None:
            self._live_objects, self._request.status[OBSERVED_INPUTS] = confirmed, self._inputs()
        return confirmed is not None

    def _inputs(self) -> str:
        return inputs_digest(self._request.evaluated_claim, self._handle)

    def _context(self, handle: Json) -> TemplateContext:
        return self._store.template_context(self._request.evaluated_claim, handle)

    def _holds(self, field: str, status: Json) -> bool:
        if not (when := self.claim["spec"].get(field, {}).get("when")):
            return False
        context = self._store.template_context({**self.claim, "status": status}, self._handle)
        try:
            return auto_condition_holds(context, self._provider, when)
        except TemplateError as error:
            # Something that is undefined is usually a state that the resources have yet to reach.
            if not error.undefined:
                self._warn("ConditionFailed", f"{field}.when counts as false: {error.public}.")
            return False

    def _warn(self, reason: str, text: str) -> None:
        self.warnings.append(text)
        if text not in stored_warning(self.claim):
            self._store.ctx.event(reason, text, warning=True)

    async def _update_specs(self) -> None:
        """Write the claim's defaults to the claim, and what it asks for to the handle."""
        store, request, ctx = self._store, self._request, self._store.ctx
        limits: Limits = {}
        if "lifespan" in self._handle["spec"]:
            # Cached, since a limit moves the handle's end, and that requeues the claim.
            render, context = partial(lifespans.handle_limits, provider=self._provider), self._context(self._handle)
            limits, _ = ctx.memo(RenderCache).render(ctx, "limits", context, render, store.settings.claims_interval)
        self._limits = limits
        self._record_first_ready(limits)
        self.claim = request.claim = await store.update(self.claim, request.claim)
        if request.problem is None and not store.is_ignored(self._handle):
            self.claim = request.claim = await self._admission.use(self.claim)
            wanted = with_claim_changes(self._handle, request)
            # Entries that are added bring their providers' maximums with them.
            if added := lifespans.tighter_limits(limits, self._context(wanted), request.limiting):
                wanted = self._with_added_limits(wanted, added)
                self._limits = limits = {**limits, **added}
            self._handle = await store.update(self._handle, self._with_granted_end(wanted, limits))
            self._admission.note_handle(self._handle)
        elif isinstance(request.problem, Queued) and not store.is_ignored(self._handle):
            # A claim that waits for more must not lose what it has for want of a renewal.
            self._handle = await store.update(self._handle, self._with_granted_end(self._handle, limits))

    def _record_first_ready(self, limits: Limits) -> None:
        lifespan, request, stored = self._lifespan, self._request, status_of(self.claim)
        # Entries may have been appended since the handle's status was written.
        is_whole = len(resource_statuses(self._handle)) >= len(entries_of(self._handle))
        if "firstReady" in lifespan or status_of(self._handle).get("ready") is not True or not is_whole:
            return
        # Ready at binding, or since before this operator took over: the time has been running all along.
        if handle_in_status(self.claim) is None or (stored.get("ready") and "conditions" not in stored):
            lifespan["firstReady"] = lifespan["start"]
            return
        first_ready, end = lifespans.restart_default(
            limits, lifespans.end_of(request.claim), self._counted_from(), self._store.now
        )
        lifespan["firstReady"] = format_timestamp(first_ready)
        if end is not None:
            request.claim = lifespans.with_end(request.claim, end)

    def _counted_from(self) -> datetime:
        """The time from which the lifespan is counted: the first readiness, and until then the binding."""
        at = lifespans.time_in(self._lifespan, "firstReady" if "firstReady" in self._lifespan else "start")
        assert at is not None
        return at

    def _with_added_limits(self, handle: Json, added: Limits) -> Json:
        end = lifespans.capped_end(lifespans.end_of(handle), added, self._store.now, self._counted_from())
        if end <= self._store.now:
            raise NotReady("Invalid", "The claim is older than the maximum lifespan of a resource that it would add.")
        return lifespans.with_end(lifespans.with_limits(handle, added), end)

    def _with_granted_end(self, handle: Json, limits: Limits) -> Json:
        if (requested := lifespans.end_of(self.claim)) is None:
            return handle
        store = self._store
        end = lifespans.granted_end(requested, lifespans.end_of(handle), limits, store.now, self._counted_from())
        # The maximum may have passed before an upgrade, and the claim must not be deleted for asking for more time.
        if (allowed := timestamp_or_none(annotation(handle, ALLOWED_END))) is not None:
            end = max(end, min(requested, allowed))
        if end < requested and (relative := limits.get("relativeMaximum")):
            self._is_sliding = end >= lifespans.add_interval(store.now, relative.span)
            # The end slides, and must do so before it is reached.
            store.ctx.requeue_after(max(1, min(store.settings.claims_interval, relative.span.total_seconds() / 2)))
        return lifespans.with_end(handle, end)

    async def _read_states(self) -> list[Json | None]:
        """Read the resources, and return their redacted states. One that cannot be read keeps its last state."""
        store, handle, kept = self._store, self._handle, {}
        shown = dig(self.claim, "status", "resources") or []
        for index, reference in enumerate(references_of(handle)):
            live = None
            try:
                live = reference and await store.resource(reference)
            except (NotReady, tw.NotFound):
                pass  # The handle says why in its conditions.
            except tw.RequestError:
                store.ctx.requeue_after(5)
                kept[index] = shown[index].get("state") if index < len(shown) else None
            # An object that the handle has refused to adopt is another's, and not for this claim's readers to see.
            self._live_objects.append(live if live and is_annotated_for(live, handle, store.settings) else None)
        states = redacted_states(handle, self._live_objects, store.find_provider)
        return [kept.get(index, state) for index, state in enumerate(states)]


def mirror_handle(settings: Settings, status: Json, handle: Json, states: Sequence[Json | None]) -> Json:
    """The claim's status, with the handle's health, summary and resources copied into it."""
    own, statuses = status_of(handle), resource_statuses(handle)
    records = [] if "provider" in status else status.get("resources") or []
    resources = [{name: record[name] for name in _KEPT_FROM_REQUEST if name in record} for record in records]
    for index, (entry, reference) in enumerate(zip(entries_of(handle), references_of(handle), strict=True)):
        shown = {
            **(statuses[index] if index < len(statuses) else {}),
            "name": entry.get("name"),
            "provider": entry["provider"],
            "reference": reference,
            "validationError": records[index].get("validationError") if index < len(records) else None,
            "state": states[index],
        }
        resources[index : index + 1] = [omit_none(shown)]
    copied = {name: own.get(name) for name in _MIRRORED}
    ref = {**status.get("resourceHandle", {}), **settings.ref(HANDLE, handle["metadata"]["name"])}
    return omit_none({**status, **copied, "resourceHandle": ref, "resources": resources})


def handle_problem(claim: Json, handle: Json, states: Sequence[Json | None]) -> NotReady | None:
    """Why the claim is not ready, if that is down to its handle."""
    observed = status_of(handle).get(OBSERVED_INPUTS, status_of(claim).get(OBSERVED_INPUTS))
    if observed != inputs_digest(claim, handle):
        return NotReady(APPLYING, "The claim's changes have yet to reach its resources.", stalled=False)
    if (problem := stored_problem(handle)) is None and None in states:
        return NotReady("ResourceMissing", f"Resource {states.index(None)} does not exist yet.", stalled=False)
    return problem
