"""Declares the two reconcilers, with what each owns, watches and may write."""

import tidewheel as tw
from tidewheel.environments.classes import finalize_class, reconcile_class
from tidewheel.environments.copy import children
from tidewheel.environments.copy.claimant import SERVICE
from tidewheel.environments.copy.controller import reconcile_environment
from tidewheel.environments.copy.removal import remove_environment
from tidewheel.environments.copy.sleep import WORKLOADS
from tidewheel.environments.kinds import ClassStatus, Environment, EnvironmentClass, EnvironmentStatus
from tidewheel.environments.settings import Settings
from tidewheel.readiness import Rules, Verdict


def declare(settings: Settings) -> None:
    """Register the reconcilers."""
    home = settings.namespace
    pool_kinds = settings.provider_kind, settings.pool_kind
    # A class judges its pool itself, and stays ready while a claimed spare is being replaced.
    group = settings.pools_api_version.partition("/")[0]
    always_ready = Rules(
        {f"{kind.rpartition('/')[2]}.{group}": lambda _: Verdict("ready", "Exists") for kind in pool_kinds}
    )

    @tw.reconciler(
        EnvironmentClass,
        owns=[tw.Watch(kind, namespace=home) for kind in pool_kinds],
        watches=[tw.Watch(Environment, keys=lambda environment, _: [environment.spec.class_name])],
        rules=always_ready,
    )
    async def environment_class(obj: EnvironmentClass, ctx: tw.Context) -> ClassStatus | None:
        return await reconcile_class(obj, ctx, settings)

    @environment_class.cleanup
    async def delete_class(obj: EnvironmentClass, ctx: tw.Context) -> None:
        await finalize_class(obj, ctx, settings)

    @tw.reconciler(
        Environment,
        owns=[
            children.NAMESPACE,
            children.SECRET,
            children.SERVICE_ACCOUNT,
            children.ROLE_BINDING,
            children.CLUSTER_ROLE,
            children.CLUSTER_ROLE_BINDING,
            children.QUOTA,
            children.NETWORK_POLICY,
        ],
        watches=[Environment],
        uses={
            children.SERVICE_ACCOUNT: ["token:create"],
            children.CLUSTER_ROLE: ["bind", "escalate"],
            SERVICE: ["get"],
            "v1/Pod": ["get", "list", "watch"],
            **{kind: ["get", "list", "watch", "patch"] for kind in WORKLOADS},
        },
    )
    async def environment(obj: Environment, ctx: tw.Context) -> EnvironmentStatus:
        return await reconcile_environment(obj, ctx, home)

    @environment.cleanup
    async def delete_environment(obj: Environment, ctx: tw.Context) -> None:
        await remove_environment(obj, ctx, home)
