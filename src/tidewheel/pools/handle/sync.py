"""Brings a handle's resources in line with its entries, and says in its status how they are.

An entry that waits or fails holds up no other. Nothing is created before its reference is stored.
"""

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial

import tidewheel as tw
from tidewheel.helpers import Json, create_json_patch, dig, omit_none
from tidewheel.pools.api.annotations import annotation
from tidewheel.pools.api.bindings import (
    GRANTED,
    OBSERVED_INPUTS,
    grant_of,
    inputs_digest,
    is_as_warm,
    is_implied,
    with_first_ready,
)
from tidewheel.pools.api.conditions import APPLYING, NotReady, is_warm, ready_conditions, request_failed
from tidewheel.pools.api.fields import SUMMARY_FAILED, entries_of, is_bound, provider_name, status_of, with_spec
from tidewheel.pools.api.finalizers import is_deleting
from tidewheel.pools.api.references import (
    REMOVED_RESOURCES,
    kind_of,
    object_key,
    pin_to_reference,
    reference_to,
    references_of,
    removed_references,
)
from tidewheel.pools.api.settings import HANDLE
from tidewheel.pools.guards.adoption import is_named_by_claim, with_adoption_disabled
from tidewheel.pools.guards.claim_fields import check_placement, check_write
from tidewheel.pools.handle.intents import CREATING, INTENT_LIFETIME, FirstIntent, new_token, with_intent
from tidewheel.pools.handle.requesters import RequesterCache
from tidewheel.pools.handle.resources import delete_resource, find_owned, prune_resources
from tidewheel.pools.handle.retries import EntryRetry, Retries
from tidewheel.pools.handle.upgrade import READY_AT_UPGRADE, needs_exemption, predates_upgrade
from tidewheel.pools.rendering.context import RenderCache, TemplateContext
from tidewheel.pools.rendering.desired import (
    Requester,
    check_desired,
    desired_object,
    entry_variables,
    reads_states,
    tracking_annotations,
    with_handle_metadata,
    with_permitted_updates,
)
from tidewheel.pools.rendering.health import ManagedResource, handle_health, managed_resources
from tidewheel.pools.rendering.links import ExpandedEntry, link_variables, linked_entries
from tidewheel.pools.rendering.summary import render_summary, summary_provider
from tidewheel.pools.state.history import with_provisioning_time
from tidewheel.pools.state.store import Store

QUOTA = "v1/ResourceQuota"
_RETRY_OF_UNREAD_QUOTA = 3.0
_CONFIRMATION_TIMEOUT = 2.0


class _Confirmation:
    """Until when a handle waits for its claim to confirm the resources, in monotonic time."""

    deadline: float | None = None


class ResourceSync:
    """The part of a handle's reconcile that writes its resources and its status."""

    def __init__(
        self, store: Store, stored: Json, wanted: Json, claim: Json | None, expanded: Sequence[ExpandedEntry]
    ) -> None:
        """`wanted` is the handle as it is to be stored, and `expanded` is the expansion of its provider."""
        self._store, self._ctx, self._interval = store, store.ctx, store.settings.handles_interval
        self._stored, self._handle, self._claim, self._expanded = stored, wanted, claim, expanded
        self._render_cache, self._retries = store.ctx.memo(RenderCache), store.ctx.memo(Retries)
        self._resources = managed_resources(wanted, store.find_provider)
        self._removed, self._prune_warning = removed_references(stored, references_of(wanted)), ""
        self._pending_writes: list[tuple[ManagedResource, Json]] = []
        self._created: list[Json] = []
        self._intent = new_token()
        self._first_intent: FirstIntent | None = None
        self._has_intent = self._may_have_created = self._has_updated_again = False

    async def run(self, problem: NotReady | None, *, is_frozen: bool, first_intent: FirstIntent | None) -> None:
        """Sync each entry. `problem` is why the entries are out of date. If `is_frozen`, only create resources."""
        if first_intent is not None:
            self._first_intent, self._intent, self._has_intent = first_intent, first_intent.token, True
        try:
            for resource in self._resources:
                await self._try(resource, self._observe(resource))
            for resource in self._resources:
                if self._pending_writes and resource.provider and reads_states(resource.provider):
                    await self._apply()
                if resource.problem is None and not (is_frozen and resource.live is not None):
                    await self._try(resource, self._plan(resource))
            await self._apply()
            await self._prune(problem)
            if not self._is_left_to_claim(status := await self._status(problem, is_final=True)):
                await self._write_status(status, is_creating=self._may_have_created)
            if CREATING in self._stored["status"]:
                # An intent may never be withdrawn, and the next write of the status drops one that has lapsed.
                self._ctx.requeue_after(INTENT_LIFETIME)
        except Exception as error:
            self._render_cache.forget()
            if isinstance(error, tw.ApiError) and not isinstance(error, tw.Conflict):
                await self._report_request_error(error)
            if self._has_intent and not self._may_have_created:
                await self._withdraw_intent()
            raise

    @property
    def _context(self) -> TemplateContext:
        return self._store.template_context(self._claim, self._handle)

    def _is_left_to_claim(self, status: Json) -> bool:
        """Whether to save a write that would only tell the claim what it can see in the resources itself."""
        claim, stored = self._claim, self._stored
        if claim is None or CREATING in status or not is_implied(status.get(GRANTED), stored):
            return False
        # If the change is undone, a claim whose cache lags could take the resource's old state for its new one.
        if self._has_updated_again or not is_as_warm(stored, status):
            return False
        confirmation, now = self._ctx.memo(_Confirmation), self._ctx.monotonic()
        if status_of(claim).get(OBSERVED_INPUTS) == status[OBSERVED_INPUTS]:
            confirmation.deadline = None
            return True
        # A claim cannot confirm a random draw, and is not woken by a resource whose kind cannot be watched.
        confirmation.deadline = confirmation.deadline or now + _CONFIRMATION_TIMEOUT
        if self._render_cache.has_volatile or now >= confirmation.deadline:
            return False
        self._ctx.requeue_after(confirmation.deadline - now)
        return True

    async def _try(self, resource: ManagedResource, step: Awaitable[None], *, is_write: bool = False) -> None:
        """Run one step for an entry, and record a failure on that entry alone."""
        try:
            await step
            return
        except NotReady as problem:
            resource.problem = problem
        except tw.Conflict:
            # The change that came first will wake the handle, unless its kind cannot be watched.
            resource.problem = NotReady(APPLYING, "It changed while it was being updated.", stalled=False)
            self._ctx.requeue_after(1)
        except tw.RequestError as error:
            retry = self._retries.setdefault(resource.index, EntryRetry())
            resource.problem, due = request_failed(error), self._ctx.monotonic() + retry.next_delay()
            if is_write:
                retry.inputs, retry.due, retry.problem = self._inputs(resource), due, resource.problem
                retry.quota = error.quota if isinstance(error, tw.ApiError) else None
                await self._follow_quota(retry)
                due = retry.due
            self._ctx.requeue_after(max(0, due - self._ctx.monotonic()))
        self._render_cache.forget(resource.index)

    async def _follow_quota(self, retry: EntryRetry | None) -> None:
        """If a quota refused the entry's last write, have a change of that quota wake the handle."""
        if retry is None or retry.quota is None:
            return
        try:
            quota = await self._ctx.follow(QUOTA, retry.quota[1], namespace=retry.quota[0])
        except tw.RequestError:
            retry.due = min(retry.due, self._ctx.monotonic() + _RETRY_OF_UNREAD_QUOTA)
        else:
            retry.observe_quota(dig(quota, "metadata", "resourceVersion"), self._ctx.monotonic())

    def _inputs(self, resource: ManagedResource) -> object:
        """What a write is made from. After a change of this, a refused write is tried again at once."""
        sources = (self._handle, resource.provider, self._claim)
        metadata = [dig(self._claim, "metadata", each) for each in ("labels", "annotations")]
        return [dig(each, "metadata", "generation") for each in sources], metadata

    async def _prune(self, problem: NotReady | None) -> None:
        """Delete resources without entries. This comes last, so that a rewritten entry has found its resource."""
        listed = {object_key(resource.reference) for resource in self._resources if resource.reference}
        self._removed = [each for each in self._removed if object_key(each) not in listed]
        unreferenced = [each for each in self._resources if each.reference is None]
        if problem or any(not each.name or (each.problem and each.problem.stalled) for each in unreferenced):
            text = "Resources that have lost their entries are kept until it is known which ones the others mean."
            self._prune_warning = text if self._removed else ""
        else:
            self._removed, self._prune_warning = await prune_resources(self._store, self._handle, self._removed)

    async def _observe(self, resource: ManagedResource) -> None:
        if resource.reference is not None:
            try:
                resource.live = await find_owned(self._store, self._handle, resource.index, resource.reference)
            except tw.RequestError as error:
                resource.is_known = isinstance(error, tw.NotFound)
                raise

    async def _plan(self, resource: ManagedResource) -> None:
        """Render the entry's object, run the guards on it, and queue its write."""
        index, entry = resource.index, self._handle["spec"]["resources"][resource.index]
        provider, states = self._context.provider(provider_name(entry)), [each.live for each in self._resources]
        links = linked_entries(self._handle, provider, index, self._expanded)
        linked = link_variables(self._context, provider, index, links, states)
        requester = Requester()
        if self._claim is not None:
            max_age = self._store.settings.refresh_interval
            requester = await self._ctx.shared(RequesterCache).of(self._ctx, self._claim, max_age)
        references = [each.reference for each in self._resources]
        variables = entry_variables(self._handle, index, references, states, requester)

        def render(context: TemplateContext) -> Json:
            return desired_object(context, provider, index, entry.get("template") or {}, variables, linked)

        desired, is_new = self._render_cache.render(self._ctx, index, self._context, render, self._interval)
        check_desired(desired)
        if resource.reference is None:
            check_placement(self._context, provider, desired, variables, linked)
            resource.reference = await self._choose_reference(resource, provider, reference_to(desired))
        resource.reference = self._in_current_version(resource.reference, desired)
        self._refuse_shared(resource.reference, self._resources[:index])
        annotations = tracking_annotations(self._context, provider, index, requester)
        desired = with_handle_metadata(pin_to_reference(desired, resource.reference), self._handle, annotations)
        if resource.live is not None:
            await self._refuse_if_just_bound(resource.live)
            # Our metadata is set first, so that the filters see no difference there, and again so that it stays.
            wanted = with_handle_metadata(resource.live, self._handle, annotations)
            if is_new and resource.live["apiVersion"] == desired["apiVersion"]:
                wanted = with_permitted_updates(wanted, desired, provider)
            desired = with_handle_metadata(wanted, self._handle, annotations)
        if desired is not resource.live:
            check_write(self._context, provider, desired, resource.live, variables, links)
            await self._follow_quota(self._retries.get(index))
        self._queue(resource, desired)

    async def _refuse_if_just_bound(self, live: Json) -> None:
        """Keep a lagging cache from undoing the annotations of a claim that another replica has just bound."""
        store, meta = self._store, self._stored["metadata"]
        if not is_bound(self._handle) and annotation(live, store.settings.key("resource-claim-name")):
            current = await store.read(HANDLE, meta["name"])
            if current is not None and is_bound(current):
                raise NotReady(APPLYING, "Its handle has just been bound.", stalled=False)

    def _in_current_version(self, reference: Json, desired: Json) -> Json:
        """The reference, moved to the provider's version of the kind once its own is no longer served."""
        if reference["apiVersion"] == desired["apiVersion"]:
            return reference
        served = self._ctx.served_versions(kind_of(reference))
        is_moved = reference["apiVersion"] not in served and desired["apiVersion"] in served
        return {**reference, "apiVersion": desired["apiVersion"]} if is_moved else reference

    def _queue(self, resource: ManagedResource, desired: Json) -> None:
        """Queue the write, unless it would change nothing or must wait after a failure."""
        if desired is resource.live:
            self._retries.pop(resource.index, None)
            return
        left = 0.0
        if retry := self._retries.get(resource.index):
            # Until a write succeeds the status goes on showing the last failure, or it would flap with each try.
            resource.problem, left = retry.pending(self._inputs(resource), self._ctx.monotonic())
        if left > 0:
            self._ctx.requeue_after(left)
            self._render_cache.forget(resource.index)
        else:
            self._pending_writes.append((resource, desired))

    async def _choose_reference(self, resource: ManagedResource, provider: Json, ref: Json) -> Json:
        """Check a new reference. One to another's object raises, so that the claim can still choose another."""
        if not self._ctx.is_namespaced(kind_of(ref)):
            ref.pop("namespace", None)
        self._refuse_shared(ref, self._resources)
        handle = self._handle
        if is_named_by_claim(self._context, provider, resource.index, ref):
            handle = with_adoption_disabled(handle, resource.index)
        resource.live = await find_owned(self._store, handle, resource.index, ref)
        self._handle = handle
        return ref

    @staticmethod
    def _refuse_shared(ref: Json, resources: Sequence[ManagedResource]) -> None:
        """Refuse a reference that another entry has. The two would undo each other's writes without end."""
        key = object_key(ref)
        if other := next((each for each in resources if each.reference and object_key(each.reference) == key), None):
            raise NotReady("Invalid", f"{ref['kind']} {ref['name']} is the resource of entry {other.index}.")

    async def _apply(self) -> None:
        """Store the references and, before any creation, an intent. Then send the queued writes."""
        entries = zip(entries_of(self._handle), self._resources, strict=True)
        recorded = [omit_none({**entry, "reference": resource.reference}) for entry, resource in entries]
        wanted = with_spec(self._handle, resources=recorded) if recorded else self._handle
        # The reply lacks a status for which a first intent stands.
        self._stored = self._handle = {**self._stored, **await self._store.update(self._stored, wanted)}
        pending, self._pending_writes = self._pending_writes, []
        first, new = self._first_intent, [resource.reference for resource, _ in pending if resource.live is None]
        if not all(first and first.covers(reference, self._ctx.now()) for reference in new):
            await self._write_status(await self._status(), is_creating=True)
        for resource, desired in pending:
            await self._try(resource, self._write(resource, desired), is_write=True)

    async def _write(self, resource: ManagedResource, desired: Json) -> None:
        if resource.live is not None:
            if not is_deleting(resource.live) and (operations := list(create_json_patch(resource.live, desired))):
                claim_name = annotation(resource.live, self._store.settings.key("resource-claim-name"))
                self._has_updated_again |= claim_name is not None
                resource.live = await self._ctx.patch(resource.live, operations)
        else:
            index, reference = resource.index, resource.reference
            assert reference is not None
            try:
                resource.live = await self._ctx.create(desired)
                self._created.append(resource.live)
            except tw.Conflict:
                resource.live = await find_owned(self._store, self._handle, index, reference, fresh=True)
                raise
            except tw.RequestError as error:
                self._may_have_created |= not isinstance(error, tw.ApiError) or error.code >= 500
                raise
        resource.problem = None
        self._retries.pop(resource.index, None)

    async def _assess(self, resource: ManagedResource) -> None:
        if resource.live is None or resource.provider is None or resource.provider["spec"].get("readinessCheck"):
            return
        resource.is_exempt = predates_upgrade(self._handle, resource.live)
        consumers = [each.live for each in self._resources if each.live]
        resource.by_kind = await self._ctx.assess(resource.live, consumers=consumers)
        if resource.by_kind.reason == "NotBound":
            self._ctx.requeue_after(self._interval)  # The class of a volume claim is not watched.

    async def _status(self, problem: NotReady | None = None, *, is_final: bool = False) -> Json:
        for resource in self._resources:
            await self._try(resource, self._assess(resource))
        fields, worst, warning = handle_health(self._context, self._resources, problem)
        grant = grant_of(self._handle, self._claim)
        if grant and fields["ready"] and self._claim and self._store.is_ignored(self._claim):
            grant = with_first_ready(grant, self._store.now)
        fields |= {GRANTED: grant, REMOVED_RESOURCES: self._removed or None}
        if worst is None and not needs_exemption(self._resources):
            fields[READY_AT_UPGRADE] = None
        warning = f"{warning} {self._prune_warning}".strip()
        status = omit_none({**status_of(self._stored), **fields})
        if is_final:
            status[OBSERVED_INPUTS] = self._claim and inputs_digest(self._claim, self._handle)
            if is_warm(worst):
                status = with_provisioning_time(self._handle, status, self._ctx.now().timestamp())
            try:
                status["summary"], status[SUMMARY_FAILED] = self._summary(status), False if warning else None
            except NotReady as failure:
                status[SUMMARY_FAILED] = True
                warning = f"{warning} The summary is out of date. {failure.message}".strip()
        return self._store.with_conditions(omit_none(status), ready_conditions(worst, warning))

    def _summary(self, status: Json) -> Json | None:
        provider = summary_provider(self._handle, self._store.find_provider)
        if provider is None or "statusSummaryTemplate" not in provider["spec"]:
            return None if provider else status.get("summary")
        context = self._store.template_context(self._claim, {**self._handle, "status": status})
        render = partial(render_summary, provider=provider, resources=self._resources)
        summary, is_new = self._render_cache.render(self._ctx, "summary", context, render, self._interval)
        return summary if is_new else status.get("summary", summary)

    async def _report_request_error(self, error: tw.ApiError) -> None:
        """Report that the handle itself could not be written, as when it has grown too large."""
        inputs = self._claim and inputs_digest(self._claim, self._stored)
        with suppress(tw.RequestError):
            await self._store.report(self._stored, request_failed(error), observedInputs=inputs)

    async def _write_status(self, status: Json, *, is_creating: bool) -> None:
        status = with_intent(status, self._intent, self._ctx.now(), is_open=is_creating)
        self._stored = self._handle = await self._store.update_status(self._stored, status)
        self._has_intent = is_creating

    async def _withdraw_intent(self) -> None:
        try:
            changes = {"status": {CREATING: {self._intent: None}}}
            await self._ctx.patch(self._stored, changes, status=True, if_unchanged=False)
        except tw.Conflict:
            live = await self._store.read(self._stored["kind"], self._stored["metadata"]["name"])
            # We were so slow that the intent lapsed, and the handle went without waiting for these.
            for created in self._created if live is None else ():
                await delete_resource(self._store, created)
