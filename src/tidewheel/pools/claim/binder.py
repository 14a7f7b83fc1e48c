"""Gives a claim one handle, and a handle one claim, however many operators try and wherever they die.

The claim first reserves one version of one handle, in a write that is guarded by the claim's version. Whoever sees the
reservation may take the handle, but only at that version. A reservation is replaced only once the handle has left that
version, when no request that is still under way can land. A new handle's name follows from the claim's UID, so it can
be made only once.

The claim's author can forge the reservation. So it only ever says which handle to try, and grants nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import tidewheel as tw
from tidewheel.helpers import Json, deep_merge, format_timestamp, json_equal, omit_none, parse_timestamp
from tidewheel.pools.api import annotations, fields
from tidewheel.pools.api.bindings import belongs_to, with_binding, with_claim_labels
from tidewheel.pools.api.conditions import NotReady, as_not_ready
from tidewheel.pools.api.finalizers import add_finalizer, is_deleting
from tidewheel.pools.api.handle_names import handle_name, is_handle_name
from tidewheel.pools.api.references import resource_statuses
from tidewheel.pools.api.settings import CLAIM, HANDLE
from tidewheel.pools.api.tickets import with_providers
from tidewheel.pools.claim.admission import Admission
from tidewheel.pools.claim.request import ClaimRequest
from tidewheel.pools.claim.waiting import wait_for_handle
from tidewheel.pools.rendering import lifespans
from tidewheel.pools.rendering.context import TemplateContext
from tidewheel.pools.rendering.handles import new_handle, new_pool_handle
from tidewheel.pools.rendering.health import managed_resources, resource_health
from tidewheel.pools.rendering.links import expand_links
from tidewheel.pools.state.handle_index import Distance, HandleQuery, distance, matches_query
from tidewheel.pools.state.store import Store

# These are few, or an author could search for a serial that gives the name of another's resources.
_MAX_NEW_NAMES = 8
_MAX_CANDIDATES = 8


def reserved_name(claim: Json) -> str | None:
    """The name of the handle that the claim has reserved."""
    name = (annotations.annotation(claim, annotations.RESERVED_HANDLE) or "").partition("@")[0]
    return name if is_handle_name(name) else None


def new_handle_names(claim: Json) -> list[str]:
    """The names that a handle which is made for this claim may have."""
    return [handle_name(claim["metadata"]["uid"], serial) for serial in range(_MAX_NEW_NAMES)]


class Binder:
    """Binds one claim: to the handle that it has reserved, or else to a free one, or else to a new one."""

    def __init__(self, store: Store, claim: Json, request: ClaimRequest, admission: Admission) -> None:
        self.claim = claim
        """The claim as it is stored."""
        self._store, self._request, self._admission = store, request, admission
        self._context = store.template_context(request.evaluated_claim)
        self._providers = [self._context.provider(fields.provider_name(entry)) for entry in request.entries]
        pool = annotations.annotation(request.claim, store.settings.key("resource-pool-name")) or None
        ignorable = [provider["spec"].get("matchIgnore") or () for provider in self._providers]
        self._query = HandleQuery(request.entries, ignorable, pool, store.now)

    async def bind(self) -> Json:
        """Return the claim's handle. Raises `NotReady` if it must wait, and `Conflict` if it lost a race."""
        if needed := self._admission.needed(self._request):
            self._check_servable()
            self._admission.require(needed)
        with self._admission.binding():
            return await self._resume() or await self._take_free() or await self._create_new()

    def _check_servable(self) -> None:
        """Raise `NotReady` if the claim could not use a slot, so that it keeps none from those that could."""
        store, query = self._store, self._query
        with as_not_ready("matchIgnore"):
            if store.handle_index().best(query) is not None:
                return
        if (disabled := self._creation_disabled()) is None:
            new_bound_handle(self._context, self._request, "guid-00000")
        elif not any(_suitable_pools(store, query, _is_refilled)):
            wait_for_handle(store, self.claim, query)
            raise disabled

    async def _resume(self) -> Json | None:
        """Finish the claim's reservation, or make sure that nobody else can."""
        if (name := reserved_name(self.claim)) is None:
            return None
        version = (annotations.annotation(self.claim, annotations.RESERVED_HANDLE) or "").partition("@")[2]
        if (handle := await self._store.read(HANDLE, name)) is None:
            may_make = name in new_handle_names(self.claim) and self._creation_disabled() is None
            return await self._create(name) if may_make and not version else None
        if belongs_to(handle, self.claim):
            return None if is_deleting(handle) else handle
        is_unavailable = fields.is_bound(handle) or self._store.is_ignored(handle)
        if handle["metadata"]["resourceVersion"] != version or is_unavailable or is_deleting(handle):
            return None
        with as_not_ready("matchIgnore"):
            is_suitable = matches_query(handle, self._query, self._store.settings)
        if is_suitable and await self._is_healthy(handle):
            await self._reserve(f"{name}@{version}")
            return await self._store.update(handle, bind_free_handle(self._context, self._request, handle))
        # An operator that has not yet seen why it no longer suits could still take it.
        fence = f"{self.claim['metadata']['uid']} {version}"
        await self._store.update(handle, annotations.with_annotations(handle, {annotations.FENCE: fence}))
        return None

    async def _take_free(self) -> Json | None:
        store, chosen, skipped = self._store, self._store.activity.chosen, set[str]()
        for _ in range(_MAX_CANDIDATES):
            with as_not_ready("matchIgnore"):
                name = store.handle_index().best(self._query, chosen | skipped)
            if name is None or (handle := store.handle(name)) is None:
                break
            chosen.add(name)
            try:
                if await self._is_healthy(handle):
                    wanted = bind_free_handle(self._context, self._request, handle)
                    await self._reserve(f"{name}@{handle['metadata']['resourceVersion']}")
                    return await store.update(handle, wanted)
            except NotReady as problem:
                store.ctx.logger.warning("Passing over a handle. %s", problem.message)
            finally:
                chosen.discard(name)
            skipped.add(name)
        return None

    async def _is_healthy(self, handle: Json) -> bool:
        """Check the handle's cached resources, since its status lags behind them, most of all in a burst of claims."""
        context = self._store.template_context(handle=handle)
        for resource in managed_resources(handle, context.find_provider):
            # A resource that cannot be read leaves the handle's status as the best that is known.
            with suppress(NotReady, tw.RequestError):
                resource.live = resource.reference and await self._store.resource(resource.reference)
                if resource.live and resource_health(context, resource).healthy is False:
                    return False
        return True

    async def _create_new(self) -> Json:
        if (disabled := self._creation_disabled()) is not None:
            wait_for_handle(self._store, self.claim, self._query)
            await _wake_empty_pool(self._store, self._query)
            raise disabled
        handle_index = self._store.handle_index()
        if (name := next((each for each in new_handle_names(self.claim) if each not in handle_index), None)) is None:
            raise NotReady("NoHandle", "Every name that this claim's handle may have is taken. Make a new claim.")
        return await self._create(name)

    async def _create(self, name: str) -> Json:
        body = new_bound_handle(self._context, self._request, name)
        body = annotations.with_annotations(body, {annotations.MISSED_POOL: _missed_pool(self._store, self._query)})
        await self._reserve(name)
        return await self._store.ctx.create(body)

    async def _reserve(self, reservation: str) -> None:
        wanted = annotations.with_annotations(self._request.claim, {annotations.RESERVED_HANDLE: reservation})
        self.claim = await self._store.update(self.claim, wanted)
        self.claim = self._request.claim = await self._admission.use(self.claim)

    def _creation_disabled(self) -> NotReady | None:
        """Why no handle may be made for the claim, if none may."""
        request = self._request
        for each in filter(None, (request.claim, request.provider, *self._providers)):
            if each["spec"].get("disableCreation"):
                text = f"No warm handle matches, and {each['kind']} {each['metadata']['name']} has disableCreation."
                return NotReady("NoHandle", text, stalled=False)
        return None


def _suitable_pools(
    store: Store, query: HandleQuery, is_wanted: Callable[[Json], object]
) -> Iterator[tuple[Distance, float, str]]:
    """The rank and name of each wanted pool whose handles would suit the claim, among those whose providers it uses."""
    return (
        (mismatch, -pool["spec"].get("preferenceScore", 0), name)
        for name, pool in store.pools().items()
        if is_wanted(pool) and not store.is_ignored(pool)
        if query.pool in (None, name) and store.providers.keys() >= set(fields.root_providers(pool["spec"]))
        if (mismatch := _pool_distance(store, pool, query)) is not None
    )


def _is_autoscaled(pool: Json) -> bool:
    return bool(pool["spec"].get("autoscaling", {}).get("maxAvailable"))


def _is_refilled(pool: Json) -> bool:
    return bool(pool["spec"].get("minAvailable")) or _is_autoscaled(pool)


def _missed_pool(store: Store, query: HandleQuery) -> str | None:
    """The autoscaled pool whose handles would suit the claim best."""
    best = min(_suitable_pools(store, query, _is_autoscaled), default=None)
    return best[-1] if best else None


async def _wake_empty_pool(store: Store, query: HandleQuery) -> None:
    """Tell an empty autoscaled pool of a waiting claim, which its history of bound handles does not show."""
    name = _missed_pool(store, query)
    if name and fields.status_of(pool := store.pools()[name]).get("desiredAvailable") == 0:
        wanted_at = format_timestamp(store.now + timedelta(seconds=1))
        await store.update(pool, annotations.with_annotations(pool, {annotations.WANTED_AT: wanted_at}))


def _pool_distance(store: Store, pool: Json, query: HandleQuery) -> Distance | None:
    try:
        handle = new_pool_handle(store.template_context(), pool, "guid-00000")
        entries = fields.entries_of(handle)
        if provider_ref := pool["spec"].get("provider"):
            context = store.template_context(handle=handle)
            expanded = expand_links(context, context.provider(provider_ref["name"]), context.parameter_values)
            entries = [each.entry for each in expanded]
        with as_not_ready("matchIgnore"):
            return distance(entries, query) if entries else None
    except NotReady:
        return None  # The pool's own handles show what is wrong.


def new_bound_handle(context: TemplateContext, request: ClaimRequest, name: str) -> Json:
    """A new handle for the claim."""
    providers = _claimed_providers(context, request)
    listed = () if request.provider else providers
    variables = {key: value for each in listed for key, value in fields.vars_of(each).items()}
    limits = lifespans.provider_limits(context, providers)
    limits = {**limits, **lifespans.tighter_limits(limits, context, request.limiting)}
    lifespan = lifespans.new_lifespan(limits, request.claim, context.now)
    handle = new_handle(context.settings, name, {}, {"vars": variables or None, "lifespan": lifespan or None})
    return _with_claim(context, handle, request)


def bind_free_handle(context: TemplateContext, request: ClaimRequest, free: Json) -> Json:
    """The free handle as it is to be stored once it is the claim's."""
    pairs = zip(fields.entries_of(free), request.entries, strict=False)
    handle = fields.with_spec(free, resources=[omit_none({**own, "name": asked.get("name")}) for own, asked in pairs])
    handle = annotations.with_annotations(handle, {annotations.POOLED: None, annotations.UNCLAIMED: None})
    if resource_statuses(free):
        handle = annotations.with_annotations(handle, {annotations.FIRST_INTENT: None})
    handle = _with_claim(context, add_finalizer(handle, context.settings), request)
    own = lifespans.handle_limits(replace(context, handle=handle), request.provider)
    providers = _claimed_providers(context, request)
    names = lifespans.LIMITS if "resourcePool" in free["spec"] else lifespans.MAXIMUMS
    added = dict(lifespans.inherited_limits(context, providers, [name for name in names if name not in own]))
    # The handle's limits replace only those of the providers that it was made from.
    others = [each for each in providers if each["metadata"]["name"] not in fields.root_providers(free["spec"])]
    added |= lifespans.tighter_limits({**own, **added}, context, [*others, *request.limiting])
    end = lifespans.end_on_binding({**own, **added}, request.claim, lifespans.end_of(free), context.now)
    handle = lifespans.with_limits(handle, added)
    return handle if end is None else lifespans.with_end(handle, end)


def with_claim_changes(handle: Json, request: ClaimRequest) -> Json:
    """The handle with what the claim asks for. A provider's templates are left to the handle's reconcile."""
    entries = list(fields.entries_of(handle))
    for index, (own, asked) in enumerate(zip(entries, () if request.provider else request.entries, strict=False)):
        if not json_equal(template := deep_merge(own.get("template", {}), asked["template"]), own.get("template", {})):
            entries[index] = {**own, "template": template}
    entries += request.entries[len(entries) :]
    provider_ref = request.claim["spec"].get("provider")
    if provider_ref and (values := request.status["provider"].get("parameterValues")):
        provider_ref = {**provider_ref, "parameterValues": values}
    return with_providers(fields.with_spec(handle, provider=provider_ref, resources=entries or None), request.used)


def _claimed_providers(context: TemplateContext, request: ClaimRequest) -> list[Json]:
    listed = map(fields.provider_name, request.entries)
    return [request.provider] if request.provider else list(map(context.provider, listed))


def _with_claim(context: TemplateContext, handle: Json, request: ClaimRequest) -> Json:
    meta, settings = request.claim["metadata"], context.settings
    handle = fields.with_spec(handle, resourceClaim=settings.ref(CLAIM, meta["name"], meta["namespace"]))
    handle = with_binding(with_claim_labels(handle, settings), meta["uid"], format_timestamp(context.now))
    start = lifespans.time_in(request.claim["spec"].get("lifespan"), "start")
    waited = context.now - max(filter(None, [parse_timestamp(meta["creationTimestamp"]), start]))
    handle = annotations.with_annotations(handle, {annotations.WAITED: str(max(0, int(waited.total_seconds())))})
    return with_claim_changes(handle, request)
