"""Reconciles a ResourceClaim. Whatever keeps it from being bound or ready ends up in its conditions."""

from functools import partial

import tidewheel as tw
from tidewheel.helpers import ConditionValue, Json, dig, find_condition, parse_timestamp
from tidewheel.pools.api.bindings import belongs_to, binding_of, handle_in_status, is_detached, with_grant
from tidewheel.pools.api.conditions import APPLYING, NotReady, ready_conditions, request_failed, stored_warning
from tidewheel.pools.api.fields import SUMMARY_FAILED, accepted_values, status_of
from tidewheel.pools.api.finalizers import add_finalizer, has_finalizer, is_deleting
from tidewheel.pools.api.settings import HANDLE, PROVIDER
from tidewheel.pools.api.tickets import Queued, with_ticket
from tidewheel.pools.claim.admission import Admission
from tidewheel.pools.claim.binder import Binder, new_handle_names, reserved_name
from tidewheel.pools.claim.bound import BoundClaimSync
from tidewheel.pools.claim.outputs import remove_outputs
from tidewheel.pools.claim.request import ClaimRequest, check_claim_size, evaluate_claim
from tidewheel.pools.claim.waiting import stop_waiting
from tidewheel.pools.rendering.context import ProviderNotFound
from tidewheel.pools.rendering.lifespans import end_of, time_in
from tidewheel.pools.state.store import RestoreGracePeriod, Store

_BINDINGS = tw.Metric(
    "counter",
    "tidewheel_claim_bindings_total",
    "Claims that were bound: a hit took a warm handle, and a miss had one made.",
    labels=("provider", "result"),
)
_LATENCY = tw.Metric(
    "histogram",
    "tidewheel_claim_seconds",
    "Time from a claim's creation until it is bound, and until it is first ready.",
    labels=("provider", "stage"),
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900, 3600),
)

_STATUS_INTERVAL_WHILE_APPLYING = 0.5
_UNBOUND_REASONS = ("Detached", "HandleElsewhere", "HandleMissing", "HandleTaken")


class _Timing:
    """Monotonic times of one claim. Timestamps have whole seconds, so latency counts from its first reconcile."""

    began: float | None = None
    next_status = 0.0
    """The earliest time at which to write a status that still says `Applying`."""


class ClaimReconciler:
    """One reconcile of one claim."""

    def __init__(self, store: Store, claim: Json) -> None:
        self._store, self._ctx, self._settings = store, store.ctx, store.settings
        self._claim, self._admission = claim, Admission(store, claim)

    async def run(self) -> None:
        claim, store = self._claim, self._store
        stop_waiting(store)
        if handle_in_status(claim) or find_condition(claim, "Bound"):
            # Only a first try is urgent, or many claims that must wait would keep new ones waiting too.
            self._ctx.set_priority(tw.Priority.NORMAL)
        if self._store.is_ignored(claim):
            await self._stop_managing()
        elif is_deleting(claim):
            await self._finalize()
        elif is_detached(claim):
            await self._sync_detached()
        else:
            try:
                await self._sync()
            except tw.Conflict:
                raise
            except tw.ApiError as error:
                self._admission.keep_place()
                await self._write_status(status_of(claim), request_failed(error))
                raise
            finally:
                if store.clock.volatile:
                    self._ctx.requeue_after(self._settings.claims_interval)

    async def _stop_managing(self) -> None:
        """Let go of an ignored claim. Nothing will keep its status true, so it is first marked as not ready."""
        store, claim, status = self._store, self._claim, status_of(self._claim)
        if status.get("ready") or find_condition(claim, "Ready").get("status") == "True":
            ignored = NotReady("Ignored", "It has the ignore label, so its status is not kept up.", stalled=False)
            status = {**status, "ready": False} if status.get("ready") else status
            status = store.with_conditions(status, ready_conditions(ignored), claim["metadata"]["generation"])
        claim = await store.update_status(claim, with_ticket(status, self._admission.ticket))
        await store.remove_finalizer(claim)

    async def _sync(self) -> None:
        """Find the claim's handle or bind one, and write the claim's status."""
        store, lifespan = self._store, self._claim["spec"].get("lifespan")
        self._start_timing()
        try:
            handle = await self._own_handle()
            if handle is not None:
                self._admission.note_handle(handle)
            elif handle_in_status(self._claim):
                return await self._on_handle_deleted()
            # Once the claim is bound, its handle's end counts instead.
            if handle is None and store.has_passed(end_of(self._claim)):
                return await self._delete("its lifespan ended before it was bound")
            check_claim_size(self._claim["spec"])
            if handle is None and (start := time_in(lifespan, "start")) and not store.has_passed(start):
                raise NotReady("NotStarted", f"It starts at {lifespan['start']}.", stalled=False)
        except NotReady as problem:
            status, self._claim = status_of(self._claim), await store.add_finalizer(self._claim)
            return await self._write_status(status, problem)
        # A handle that someone made by hand for the claim does not stand in for its approval.
        is_ours = handle is not None and bool(handle_in_status(self._claim) or binding_of(handle))
        claim = add_finalizer(self._claim if handle is None else with_grant(self._claim, handle), store.settings)
        provider_index = partial(self._ctx.view, store.installation.providers)
        request = evaluate_claim(store.template_context(claim, handle), provider_index, is_approved=is_ours)
        if handle is not None and (is_ours or request.problem is None):
            self._admit_changes(request, handle, accepted_values(claim))
            return await self._sync_bound(request, handle)
        if request.problem is None:
            with store.activity.binding(self._ctx):
                if (handle := await self._bind(request)) is not None:
                    self._admission.note_handle(handle)
                    return await self._sync_bound(request, handle)
        assert request.problem is not None
        self._claim = await store.update(self._claim, request.claim)
        if not await self._is_provider_cache_stale(request.problem):
            await self._write_status(request.status, request.problem)
        return None

    def _admit_changes(self, request: ClaimRequest, handle: Json, accepted: Json | None) -> None:
        """Hold back the changes of a bound claim until it has a slot of each provider that they add."""
        try:
            if request.problem is None:
                self._admission.require(self._admission.needed(request, handle))
        except Queued as problem:
            request.problem = problem
            if accepted is not None:
                # The handle is rendered from the values that the status shows as accepted.
                request.status["provider"] = {**request.status["provider"], "parameterValues": accepted}

    async def _bind(self, request: ClaimRequest) -> Json | None:
        binder = Binder(self._store, self._claim, request, self._admission)
        try:
            return await binder.bind()
        except NotReady as problem:
            request.problem = problem
            return None
        finally:
            self._claim = binder.claim

    async def _sync_bound(self, request: ClaimRequest, handle: Json) -> None:
        was_bound, before = handle_in_status(self._claim) is not None, status_of(self._claim)
        sync = BoundClaimSync(self._store, self._claim, request, handle, self._admission)
        try:
            status, problem = await sync.run()
        finally:
            self._claim = sync.claim
        action = sync.auto_action(status)
        if action == "autoDetach":
            status = sync.final_status(status)
            if status.pop("outputs", None):
                await remove_outputs(self._store, self._claim)
            status["resourceHandle"] = {**status["resourceHandle"], "detached": True}
            problem = NotReady("Detached", "autoDetach.when held, so the resources were deleted.")
        if action is None and self._should_defer_status(problem):
            return
        if sync.warnings and not stored_warning(handle):
            status = {SUMMARY_FAILED: False, **status}  # The warnings are the claim's own.
        await self._write_status(status, problem, " ".join(sync.warnings))
        sync.post_end_event(before, self._claim["status"])
        self._ctx.set_priority(tw.Priority.NORMAL)
        self._measure(handle, was_bound, problem is None)
        if action == "autoDelete":
            await self._delete("autoDelete.when holds")
        elif action == "autoDetach":
            await self._sync_detached()

    def _should_defer_status(self, problem: NotReady | None) -> bool:
        """Whether to put off a status that still says `Applying`, so that it is written with the handle's result."""
        timing, now = self._ctx.memo(_Timing), self._ctx.monotonic()
        if problem and problem.reason == APPLYING and self._shows(APPLYING) and now < timing.next_status:
            self._ctx.requeue_after(timing.next_status - now)
            return True
        timing.next_status = now + _STATUS_INTERVAL_WHILE_APPLYING
        return False

    async def _own_handle(self) -> Json | None:
        """The handle that is bound to this claim, unless it is being deleted."""
        claim, store, meta = self._claim, self._store, self._claim["metadata"]
        if (name := handle_in_status(claim)) is None:
            if reserved := reserved_name(claim):
                store.handle(reserved)  # To be woken if another operator takes it for this claim.
            named = filter(None, map(store.handle, store.handle_index().bound_to(meta["namespace"], meta["name"])))
            return next((each for each in named if belongs_to(each, claim) and not is_deleting(each)), None)
        handle = store.handle(name)
        if handle is None or not belongs_to(handle, claim):
            handle = await store.read(HANDLE, name)
        if handle is not None:
            self._ctx.memo(RestoreGracePeriod).observe(handle, self._settings)
        if handle is None or is_deleting(handle):
            return None
        if not belongs_to(handle, claim):
            raise NotReady("HandleTaken", f"ResourceHandle {name} does not name this claim in spec.resourceClaim.")
        return handle

    async def _on_handle_deleted(self) -> None:
        ref, ours = self._claim["status"]["resourceHandle"], self._settings.namespace
        if (namespace := ref.get("namespace") or ours) != ours:
            # An operator that was started with the wrong namespace would otherwise delete every claim there is.
            text = f"ResourceHandle {ref['name']} is in {namespace}, and this operator's OPERATOR_NAMESPACE is {ours}."
            raise NotReady("HandleElsewhere", text)
        if self._ctx.memo(RestoreGracePeriod).should_wait(self._ctx, self._settings.claims_interval):
            text = "Its handle was deleted while it was ignored. Unless that comes back, the claim is deleted too."
            raise NotReady("HandleMissing", text, stalled=False)
        await self._delete(f"ResourceHandle {ref['name']} was deleted")

    async def _delete(self, why: str) -> None:
        # Only if it is unchanged, since another operator may just have detached it, or its author have thought again.
        await self._ctx.delete(self._claim, if_unchanged=True)
        self._ctx.logger.info("Deleted, since %s.", why)

    async def _is_provider_cache_stale(self, problem: NotReady) -> bool:
        """Whether a missing provider exists after all. One applied with its claim must not make a client give up."""
        if not isinstance(problem, ProviderNotFound) or self._shows(problem.reason):
            return False
        return await self._store.read(PROVIDER, problem.name) is not None

    def _shows(self, reason: str) -> bool:
        """Whether `Ready` has this reason already, for the claim's present generation."""
        ready = find_condition(self._claim, "Ready")
        return (ready.get("reason"), ready.get("observedGeneration")) == (reason, self._claim["metadata"]["generation"])

    async def _sync_detached(self) -> None:
        """Delete a detached claim's handle. The claim keeps its last status until the end that it had."""
        await self._delete_handles()
        try:
            end = time_in(self._claim["status"].get("lifespan"), "end")
        except NotReady as problem:
            await self._write_status(self._claim["status"], NotReady("Detached", f"It never ends. {problem.message}"))
            return
        if self._store.has_passed(end):
            await self._delete("its lifespan ended")

    async def _finalize(self) -> None:
        if has_finalizer(self._claim, self._settings):
            await self._delete_handles()
            provider = self._store.find_provider(dig(self._claim, "spec", "provider", "name") or "")
            is_asked = any(dig(each, "spec", "copyOutputs") for each in (self._claim, provider))
            if is_asked or "outputs" in status_of(self._claim):
                await remove_outputs(self._store, self._claim)
            await self._store.remove_finalizer(self._claim)

    async def _delete_handles(self) -> None:
        """Delete the claim's handles. One that is bound after this finds its claim missing, and deletes itself."""
        store, meta = self._store, self._claim["metadata"]
        for name in store.handle_index().bound_to(meta["namespace"], meta["name"]):
            handle = store.handle(name)
            if handle is not None and belongs_to(handle, self._claim) and not self._store.is_ignored(handle):
                await store.delete_handle(handle)

    async def _write_status(self, status: Json, problem: NotReady | None, warning: str = "") -> None:
        claim, store, name = self._claim, self._store, handle_in_status({"status": status})
        bound = ConditionValue(True, "Bound", f"Bound to ResourceHandle {name}.")
        if problem is not None and (name is None or problem.reason in _UNBOUND_REASONS):
            bound = ConditionValue(False, problem.reason, problem.message)
        conditions = {"Bound": bound, **ready_conditions(problem, warning)}
        status = with_ticket(status, None if is_detached({"status": status}) else self._admission.ticket)
        status = store.with_conditions(status, conditions, claim["metadata"]["generation"])
        self._claim = await store.update_status(claim, status)
        if problem and problem.stalled and find_condition(claim, "Stalled") != find_condition(self._claim, "Stalled"):
            self._ctx.event(problem.reason, problem.message, warning=problem.reason != "Detached")

    def _start_timing(self) -> None:
        if not handle_in_status(self._claim) and (timing := self._ctx.memo(_Timing)).began is None:
            age = self._store.clock.now - parse_timestamp(self._claim["metadata"]["creationTimestamp"])
            timing.began = self._ctx.monotonic() - max(0.0, age.total_seconds() - 1)

    def _measure(self, handle: Json, was_bound: bool, is_ready: bool) -> None:
        ctx, status = self._ctx, self._claim["status"]
        if (timing := ctx.memo(_Timing)).began is None:
            return
        provider = status.get("provider") or (status["resources"] or [{}])[-1].get("provider", {})
        name, seconds = provider.get("name", ""), ctx.monotonic() - timing.began
        if not was_bound:
            was_made = handle["metadata"]["name"] in new_handle_names(self._claim)
            ctx.measure(_BINDINGS, provider=name, result="miss" if was_made else "hit")
            ctx.measure(_LATENCY, seconds, provider=name, stage="bound")
        if is_ready:
            ctx.measure(_LATENCY, seconds, provider=name, stage="ready")
            timing.began = None
