"""Declares the CRDs and the reconcilers of one installation, with what each watches and may write."""

import tidewheel as tw
from tidewheel.helpers import Json
from tidewheel.pools.api.annotations import MISSED_POOL, annotation
from tidewheel.pools.api.crds import crds
from tidewheel.pools.api.fields import is_bound, pool_of, root_providers
from tidewheel.pools.api.settings import CLAIM, HANDLE, POOL, PROVIDER, SCALING, Settings
from tidewheel.pools.claim.controller import ClaimReconciler
from tidewheel.pools.handle.controller import HandleReconciler
from tidewheel.pools.handle.requesters import IDENTITY, USER
from tidewheel.pools.handle.sync import QUOTA
from tidewheel.pools.limits.controller import QueueReconciler
from tidewheel.pools.limits.ledger import LEASE
from tidewheel.pools.limits.metrics import measure_usage
from tidewheel.pools.pool.controller import PoolReconciler
from tidewheel.pools.pool.scaling import adopt_scaling
from tidewheel.pools.provider import check_provider
from tidewheel.pools.state.indexes import Installation
from tidewheel.pools.state.store import Store


def declare(settings: Settings) -> None:
    """Register the CRDs and the reconcilers."""
    installation, namespace = Installation(settings), settings.namespace
    provider, claim, handle, pool, scaling = map(settings.kind, (PROVIDER, CLAIM, HANDLE, POOL, SCALING))
    providers, handles, pools, scalings = (
        tw.Watch(kind, namespace=namespace) for kind in (provider, handle, pool, scaling)
    )
    for crd in crds(settings):
        tw.declare_crd(crd)

    def orphaned_handles(body: Json, cache: tw.Reader) -> list[str]:
        name = body["metadata"]["name"]
        is_gone = name not in cache.view(installation.pools).by_name
        return [each.name for each in cache.view(installation.handles).free_handles(name)] if is_gone else []

    def pools_to_wake(body: Json, cache: tw.Reader) -> list[str]:
        if is_bound(body) and "status" not in body:  # It has just been made for a claim, which pools count as a miss.
            roots, known = root_providers(body["spec"]), cache.view(installation.pools).by_name
            missed = [name for name, each in known.items() if root_providers(each["spec"]) == roots]
        else:
            missed = []
        name = annotation(body, MISSED_POOL) if is_bound(body) else pool_of(body, settings)
        return [*missed, name] if name else missed

    def first_provider(_: Json, cache: tw.Reader) -> list[str]:
        return [name] if (name := cache.view(installation.providers).first) else []

    @tw.reconciler(
        claim,
        name="resourceclaim",
        watches=[providers, claim, handles, pools],
        # Handles read the quotas. They are named here so that they are granted wherever claims are served.
        uses={claim: ["delete"], handle: ["create", "patch", "delete"], pool: ["patch"], QUOTA: ["list", "watch"]},
        while_deleting=True,
        priority=tw.Priority.URGENT,
    )
    async def reconcile_claim(body: Json, ctx: tw.Context) -> None:
        await ClaimReconciler(Store(installation, ctx), body).run()

    @tw.reconciler(
        handle,
        name="resourcehandle",
        namespace=namespace,
        watches=[providers, claim, handles, scalings, tw.Watch(pool, namespace=namespace, keys=orphaned_handles)],
        uses={
            handle: ["delete"],
            pool: ["status:patch"],
            scaling: ["status:patch"],
            "v1/Namespace": ["get", "list", "watch"],
            "storage.k8s.io/v1/StorageClass": ["list"],
            USER: ["get"],
            IDENTITY: ["get"],
        },
        while_deleting=True,
    )
    async def reconcile_handle(body: Json, ctx: tw.Context) -> None:
        await HandleReconciler(Store(installation, ctx), body).run()

    @tw.reconciler(
        pool,
        name="resourcepool",
        namespace=namespace,
        watches=[
            providers,
            tw.Watch(handle, namespace=namespace, keys=pools_to_wake),
            tw.Watch(scaling, namespace=namespace, keys=lambda body, _: [body["spec"]["resourcePool"]["name"]]),
        ],
        uses={handle: ["create", "patch", "delete"], scaling: ["get", "status:patch"]},
        while_deleting=True,
        priority=tw.Priority.LOW,
    )
    async def reconcile_pool(body: Json, ctx: tw.Context) -> None:
        await PoolReconciler(Store(installation, ctx), body).run()

    @tw.reconciler(
        scaling,
        name="resourcepoolscaling",
        shard_key=lambda body: str(body["spec"]["resourcePool"]["name"]),
        namespace=namespace,
        watches=[pools],
        # Some clusters let only those who may delete an object change its owner.
        uses={scaling: ["patch", "delete"]},
        while_deleting=True,
    )
    async def reconcile_scaling(body: Json, ctx: tw.Context) -> None:
        await adopt_scaling(Store(installation, ctx), body)

    @tw.reconciler(provider, name="resourceprovider", namespace=namespace, priority=tw.Priority.LOW)
    async def reconcile_provider(body: Json, ctx: tw.Context) -> None:
        await check_provider(Store(installation, ctx), body)

    @tw.reconciler(
        provider,
        name="claimqueue",
        shard_key=lambda _: "claimqueue",
        namespace=namespace,
        watches=[tw.Watch(provider, namespace=namespace, keys=first_provider), claim, handles],
        uses={claim: ["status:patch"]},
        while_deleting=True,
        priority=tw.Priority.URGENT,
    )
    async def reconcile_queue(body: Json, ctx: tw.Context) -> None:
        if body["metadata"]["name"] == ctx.view(installation.providers).first:
            await QueueReconciler(Store(installation, ctx)).run()

    # The queue writes the Lease. It is named here so that it is granted in the operator's namespace alone.
    @tw.service(name="usage", namespace=namespace, watches=[provider, handle], uses={LEASE: ["get", "create", "patch"]})
    async def serve_usage(ctx: tw.ServiceContext) -> None:
        await measure_usage(installation, ctx)
