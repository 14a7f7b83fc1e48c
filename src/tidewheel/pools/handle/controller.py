"""Reconciles a ResourceHandle: whether it should still exist, which entries it has, and its deletion."""

from functools import partial

import tidewheel as tw
from tidewheel.helpers import Json, backoff, dig, omit_none, parse_interval, parse_timestamp
from tidewheel.pools.api import bindings
from tidewheel.pools.api.annotations import BINDING, FIRST_VERSION, POOLED, UNCLAIMED, annotation, with_annotations
from tidewheel.pools.api.conditions import NotReady, as_not_ready, request_failed
from tidewheel.pools.api.fields import accepted_values, entries_of, is_bound, pool_of, scaling_of, status_of, with_spec
from tidewheel.pools.api.finalizers import add_finalizer, has_finalizer, is_deleting, remove_finalizer
from tidewheel.pools.api.handle_names import NameSequence, handle_name, serial_of
from tidewheel.pools.api.references import is_object_name, references_of, removed_references, resource_statuses
from tidewheel.pools.api.settings import CLAIM, POOL, SCALING
from tidewheel.pools.handle.intents import FirstIntents, open_intents
from tidewheel.pools.handle.resources import finalize_resource
from tidewheel.pools.handle.sync import ResourceSync
from tidewheel.pools.handle.upgrade import needs_upgrade, with_first_end, with_ready_at_upgrade
from tidewheel.pools.rendering.context import RenderCache
from tidewheel.pools.rendering.handles import has_older_providers
from tidewheel.pools.rendering.lifespans import add_interval, end_of, with_end
from tidewheel.pools.rendering.links import ExpandedEntry, expand_links, limiting_providers, merge_entries
from tidewheel.pools.state.store import RestoreGracePeriod, Store

_YIELD, _MAX_YIELD = 0.2, 2.0
_RECORD_ATTEMPTS = 6


class _Delays:
    """What one handle's reconciles remember in order to put work off."""

    yielding_since: float | None = None
    """Since when the handle has let claims go first."""
    failed_removals = failed_records = 0
    conflicting_version: str | None = None
    """That of its pool or scaling, when the last write to it met a conflict."""


class HandleReconciler:
    """One reconcile of one handle."""

    def __init__(self, store: Store, handle: Json) -> None:
        self._store, self._ctx, self._settings = store, store.ctx, store.settings
        self._handle = handle
        self._claim: Json | None = None
        self._is_claim_missing = False
        self._problem: NotReady | None = None
        self._expanded: list[ExpandedEntry] = []

    async def run(self) -> None:
        handle, settings = self._handle, self._settings
        if self._store.is_ignored(handle):
            if has_finalizer(handle, settings):
                await self._release()
        elif is_deleting(handle):
            await self._finalize()
        elif self._yields_to_claims():
            self._ctx.rest(_YIELD)
            self._ctx.requeue_after(_YIELD)
        elif (has_expired := self._has_expired()) or await self._is_orphaned():
            # Only if it is unchanged, since a claim may just have taken it or moved its end.
            await self._store.delete_handle(handle, if_unchanged=True)
            why = "lifespan ended" if has_expired else "claim or pool has gone"
            self._ctx.logger.info("Deleted, since its %s.", why)
        elif not self._awaits_claim():
            await self._sync()

    async def _release(self) -> None:
        """Let go of an ignored handle. It may come back beside a copy of its claim, or before its pool."""
        handle, status = self._handle, status_of(self._handle)
        if status and bindings.GRANTED not in status and (grant := bindings.grant_of(handle)):
            # So far the binding has stood for the grant.
            handle = await self._store.update_status(handle, {**status, bindings.GRANTED: grant})
        await self._record_name()
        released = with_annotations(remove_finalizer(handle, self._settings), {BINDING: None, POOLED: None})
        await self._store.update(handle, released)

    def _yields_to_claims(self) -> bool:
        """Whether to wait, so that a burst of claims is bound before any resource is changed."""
        delays, now = self._ctx.memo(_Delays), self._ctx.monotonic()
        since = delays.yielding_since or now
        is_yielding = self._store.activity.is_burst(self._ctx) and now - since < _MAX_YIELD
        delays.yielding_since = since if is_yielding else None
        return is_yielding

    def _has_expired(self) -> bool:
        try:
            end = end_of(self._handle)
        except NotReady as problem:
            self._problem = problem
            return False
        # While the annotation is there, the end is only provisional.
        return annotation(self._handle, UNCLAIMED) is None and self._store.has_passed(end)

    async def _is_orphaned(self) -> bool:
        """Whether the handle's claim or pool has gone. This also looks up the claim."""
        if (ref := self._handle["spec"].get("resourceClaim")) is None:
            return await self._has_lost_pool()
        ctx, claim = self._ctx, await self._cached_claim(ref["namespace"], ref["name"])
        if self._is_abandoned_by(claim):
            claim = await self._store.read(CLAIM, ref["name"], ref["namespace"])
        if claim is not None:
            ctx.memo(RestoreGracePeriod).observe(claim, self._settings)
        if self._is_abandoned_by(claim):
            self._is_claim_missing = ctx.memo(RestoreGracePeriod).should_wait(ctx, self._settings.handles_interval)
            return not self._is_claim_missing
        if claim is not None and bindings.handle_in_status(claim) in (None, self._handle["metadata"]["name"]):
            self._claim = bindings.with_grant(claim, self._handle)
        return False

    async def _cached_claim(self, namespace: str, name: str) -> Json | None:
        if not is_object_name(namespace) or not is_object_name(name):
            return None
        try:
            return self._ctx.get(self._settings.kind(CLAIM), name, namespace=namespace)
        except tw.NotCached:
            return await self._ctx.follow(self._settings.kind(CLAIM), name, namespace=namespace)

    def _is_abandoned_by(self, claim: Json | None) -> bool:
        if claim is None or self._store.is_ignored(claim):
            return claim is None
        if is_deleting(claim) or bindings.is_detached(claim) or not bindings.belongs_to(self._handle, claim):
            return True
        # Only if the claim's author tampered with its reservation can we have bound two.
        is_second = bindings.handle_in_status(claim) not in (None, self._handle["metadata"]["name"])
        return is_second and bindings.binding_of(self._handle) is not None

    async def _has_lost_pool(self) -> bool:
        """Whether the pool has gone, as when the handle's creation landed after the pool had cleaned up."""
        name = annotation(self._handle, POOLED) and pool_of(self._handle, self._settings)
        if not name or name in self._store.pools():
            return False
        pool = await self._store.read(POOL, name)
        return pool is None or (is_deleting(pool) and not self._store.is_ignored(pool))

    def _awaits_claim(self) -> bool:
        """Whether the claim has yet to show its parameter values. To go on would undo them in the resources."""
        if not is_bound(self._handle) or bindings.binding_of(self._handle) is None:
            return self._is_claim_missing
        claim = self._claim
        return claim is None or not (bindings.handle_in_status(claim) or self._store.is_ignored(claim))

    async def _upgrade(self) -> None:
        """Upgrade the handle. Both writes come before that of `status.granted`, after which no upgrade is due."""
        store, handle = self._store, self._handle
        if (with_end_set := with_first_end(store.template_context(self._claim, handle))) is not handle:
            handle = await store.update(handle, with_end_set)
            end = handle["spec"]["lifespan"]["end"]
            text = f"It had no end, although it has a maximum lifespan. It will be deleted at {end}."
            self._ctx.event("LifespanEndSet", text, warning=True)
        self._handle = await store.update_status(handle, with_ready_at_upgrade(handle, store.now))

    async def _sync(self) -> None:
        self._handle, first_intent = self._ctx.shared(FirstIntents).take(self._handle)
        if needs_upgrade(self._handle, self._claim):
            await self._upgrade()
        if self._claim is not None and self._store.is_ignored(self._claim):
            # This is stored before the handle lets a copy of the claim have it.
            granted = {bindings.GRANTED: bindings.grant_of(self._handle, self._claim)}
            status = omit_none({**status_of(self._handle), **granted})
            self._handle = await self._store.update_status(self._handle, status)
        store, ctx, wanted = self._store, self._ctx, self._with_bookkeeping()
        is_frozen = self._awaits_refresh()
        if not is_bound(wanted):
            ctx.set_priority(tw.Priority.LOW)
        try:
            wanted = self._with_unclaimed_end(wanted)
            wanted = self._with_expanded_entries(wanted, is_frozen)
        except NotReady as problem:
            self._problem = problem
        try:
            sync = ResourceSync(store, self._handle, wanted, self._claim, self._expanded)
            await sync.run(self._problem, is_frozen=is_frozen, first_intent=first_intent)
        finally:
            # What wakes it next may be its binding.
            ctx.set_priority(tw.Priority.NORMAL)
            if store.clock.volatile or is_frozen:
                ctx.requeue_after(self._settings.handles_interval)

    def _awaits_refresh(self) -> bool:
        """Whether a rolling refresh is to replace the handle. Its resources are then *frozen*: left as they are."""
        # A change of its providers is tried on new handles first, since it could break this one too.
        store, handle = self._store, self._handle
        if is_bound(handle) or not handle["spec"].get("resources"):
            return False
        refresh = dig(store.pools().get(pool_of(handle, self._settings) or ""), "spec", "rollingRefresh")
        return refresh is not None and has_older_providers(handle, store.find_provider)

    def _with_bookkeeping(self) -> Json:
        """The handle with its finalizer, and the labels and annotations that we keep on it."""
        handle = add_finalizer(self._handle, self._settings)
        if self._claim is not None:
            handle = bindings.with_claim_labels(handle, self._settings)
        if (binding := bindings.binding_of(handle)) is not None:
            if self._claim is not None and self._store.is_ignored(self._claim):
                return with_annotations(handle, {BINDING: None})  # The claim may be replaced by a copy.
            return bindings.with_binding(handle, binding.claim_uid, binding.start)
        if is_bound(handle) or resource_statuses(handle) or annotation(handle, FIRST_VERSION):
            return handle
        return with_annotations(handle, {FIRST_VERSION: handle["metadata"]["resourceVersion"]})

    def _with_unclaimed_end(self, handle: Json) -> Json:
        if (span := annotation(handle, UNCLAIMED)) is None:
            return handle
        with as_not_ready("lifespan.unclaimed", "Invalid"):
            end = add_interval(parse_timestamp(handle["metadata"]["creationTimestamp"]), parse_interval(span))
        return with_end(with_annotations(handle, {UNCLAIMED: None}), end)

    def _with_expanded_entries(self, handle: Json, is_frozen: bool) -> Json:
        """The handle with its provider's entries. A frozen one gets new templates too, or no claim would match it."""
        if "provider" not in handle["spec"]:
            return handle
        context, stored = self._store.template_context(self._claim, handle), entries_of(handle)
        provider = context.provider(handle["spec"]["provider"]["name"])
        if stored and is_bound(handle) and accepted_values(self._claim or {}) is None:
            # The claim was restored without its status. The handle's own values lack what its defaults gave.
            return handle
        expand = partial(expand_links, provider=provider, values=context.parameter_values)
        cache, interval = self._ctx.memo(RenderCache), self._settings.handles_interval
        self._expanded, is_new = cache.render(self._ctx, "entries", context, expand, interval)
        if not self._expanded or (stored and not is_new):
            return handle
        current = merge_entries(context, provider, stored, [each.entry for each in self._expanded])
        # Entries that need an approval or a slot, or that shorten the lifespan, are added by the claim's reconcile.
        added = current[len(stored) :] if is_bound(handle) else []
        is_held_back = is_frozen or limiting_providers(context, self._expanded, added)
        return with_spec(handle, resources=(current[: len(stored)] if is_held_back else current) or None)

    async def _finalize(self) -> None:
        store, (handle, unused) = self._store, self._ctx.shared(FirstIntents).take(self._handle)
        if not has_finalizer(handle, self._settings):
            return
        is_done, failure = unused is not None or not open_intents(status_of(handle), store.now), None
        references = references_of(handle)
        unlisted = [(None, each) for each in removed_references(handle, references)]
        for index, reference in reversed([*enumerate(references), *unlisted]):
            try:
                is_done &= reference is None or await finalize_resource(store, handle, index, reference)
            except tw.RequestError as error:
                failure = error
        if failure is not None:
            await store.report(handle, request_failed(failure))
            delays = self._ctx.memo(_Delays)
            delays.failed_removals += 1
            raise tw.Pending(str(failure), retry_after=backoff(delays.failed_removals, 0.25, 5))
        if is_done:
            await self._record_name()
            # The write is guarded by version, so that no intent and no reference was added since we looked.
            await store.remove_finalizer(handle)
        else:
            self._ctx.requeue_after(1)

    async def _record_name(self) -> None:
        """Record the handle's name as used in the status of its pool or scaling, before the handle can go.

        Those are written late, so after a crash they would otherwise make another handle of the same name.
        """
        store, handle, settings = self._store, self._handle, self._settings
        if (serial := serial_of(handle)) is None:
            return
        for kind, name in ((SCALING, scaling_of(handle, settings)), (POOL, pool_of(handle, settings))):
            owner = self._ctx.get(settings.kind(kind), name) if name else None
            if owner is None or is_deleting(owner) or store.is_ignored(owner):
                continue
            names = NameSequence.of(owner)
            if serial < names.issued or handle_name(names.uid, serial) != handle["metadata"]["name"]:
                continue
            # One write can count all of a pool's handles. A scaling must first check that each is its own.
            names = names.with_used(serial).advanced(store.handle_index() if kind == POOL else ())
            try:
                await store.update_status(owner, names.recorded_in(status_of(owner)))
            except tw.RequestError as error:
                self._retry_record(owner, error)

    def _retry_record(self, owner: Json, error: tw.RequestError) -> None:
        """Raise `Pending`, unless the write keeps failing. A fault that lasts must not hold up the deletion."""
        delays, meta = self._ctx.memo(_Delays), owner["metadata"]
        # To lose against the other handles that go at the same time is no fault.
        if isinstance(error, tw.Conflict) and meta["resourceVersion"] != delays.conflicting_version:
            delays.conflicting_version, delays.failed_records = meta["resourceVersion"], 0
        delays.failed_records += 1
        if delays.failed_records < _RECORD_ATTEMPTS:
            raise tw.Pending(str(error), retry_after=backoff(delays.failed_records, 0.1, 5)) from None
        text = "%s %s has not counted it, and may use its name again. %s"
        self._ctx.logger.warning(text, owner["kind"], meta["name"], error)
