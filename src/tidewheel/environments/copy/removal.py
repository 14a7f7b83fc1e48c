"""Removes a copy: its claimant's access at once, and then its namespace. One that does not go is reported."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import NoReturn

import tidewheel as tw
from tidewheel.environments.copies import NAMESPACE_STUCK
from tidewheel.environments.copy import children
from tidewheel.environments.copy.installer import installer_of
from tidewheel.environments.copy.snapshot import stored_snapshot
from tidewheel.environments.kinds import Environment, condition_of
from tidewheel.environments.source.rendering import Source
from tidewheel.helpers import Json, dig, parse_timestamp

STUCK_AFTER = timedelta(minutes=2)


async def remove_environment(environment: Environment, ctx: tw.Context, home: str) -> None:
    """Return once the namespace has gone. The Environment stays until then, to say what holds it."""
    if (namespace := await own_namespace(environment, ctx, must_exist=environment.status.phase != "New")) is None:
        return
    name, meta = environment.metadata.name, namespace["metadata"]
    if "deletionTimestamp" not in meta:
        # The namespace's own deletion would take seconds to get to these.
        for kind in (children.ROLE_BINDING, children.SERVICE_ACCOUNT):
            with suppress(tw.NotFound):
                await ctx.client.delete(kind, children.CLAIMANT, namespace=name)
        try:
            await _finish_with_helm(environment, ctx, home)
        except tw.TidewheelError as error:
            # A claimant's role may be too weak for Helm, and no error may hold the deletion for ever.
            is_early = ctx.now() < (environment.metadata.deletion_timestamp or ctx.now()) + STUCK_AFTER
            if is_early and isinstance(error, tw.RequestError) and error.transient and type(error) is not tw.Forbidden:
                raise
            ctx.event("UninstallFailed", f"Its namespace is deleted anyway. {error}", warning=True)
        await ctx.delete(namespace)
    if left := seconds_until_stuck(namespace, ctx.now()):
        raise tw.Pending("Its namespace is being deleted.", reason="Terminating", retry_after=left)
    text = what_holds(namespace)
    if (ready := condition_of(environment, "Ready")) is None or ready.reason != NAMESPACE_STUCK:
        ctx.event(NAMESPACE_STUCK, text, warning=True)
        ctx.logger.warning("%s", text)
    raise tw.Pending(text, reason=NAMESPACE_STUCK, retry_after=3600)


def seconds_until_stuck(namespace: Json, now: datetime) -> float:
    """How much longer a namespace that is being deleted may take. It is 0 for one that is stuck."""
    since = parse_timestamp(stamp) if (stamp := namespace["metadata"].get("deletionTimestamp")) else now
    return max(0.0, (since + STUCK_AFTER - now).total_seconds())


def what_holds(namespace: Json) -> str:
    """Say why a namespace is still there, from what its controller has put in its conditions."""
    since = parse_timestamp(namespace["metadata"]["deletionTimestamp"])
    conditions = dig(namespace, "status", "conditions") or ()
    causes = [f"{each.get('message', '').rstrip('.')}." for each in conditions if each.get("status") == "True"]
    if own := namespace["metadata"].get("finalizers"):
        causes.append(f"It has the finalizers {', '.join(own)}.")
    stuck = f"The namespace {namespace['metadata']['name']} has been Terminating since {since:%Y-%m-%d %H:%M} UTC."
    return " ".join([stuck, *(causes or ["The controller manager has not reported on it."])])


async def own_namespace(environment: Environment, ctx: tw.Context, *, must_exist: bool) -> Json | None:
    """The Environment's namespace, and never another of that name. An unexpected absence is checked with the server."""
    name = environment.metadata.name
    found = ctx.get(children.NAMESPACE, name) or (await ctx.read(children.NAMESPACE, name) if must_exist else None)
    owners = dig(found, "metadata", "ownerReferences") or ()
    return found if any(each["uid"] == environment.metadata.uid for each in owners) else None


async def until_changed(environment: Environment, ctx: tw.Context, *, only_deletion: bool = False) -> NoReturn:
    """Raise `Pending` when the Environment is deleted or its spec changes, to end work that may take minutes."""
    meta = environment.metadata
    async for change in ctx.client.watch(Environment, fields={"metadata.name": meta.name}):
        now = change.object.metadata
        if (
            change.type == "DELETED"
            or now.deletion_timestamp
            or (not only_deletion and now.generation != meta.generation)
        ):
            break
    raise tw.Pending("Its claim has changed.", reason="Changed", retry_after=0)


async def _finish_with_helm(environment: Environment, ctx: tw.Context, home: str) -> None:
    """Take over the cluster-scoped objects of an unfinished installation, and run the chart's delete hooks."""
    name, status = environment.metadata.name, environment.status
    has_unowned = bool(status.cluster_objects) and status.installed_parameters is None
    if not (has_unowned or status.has_delete_hooks) or (snapshot := stored_snapshot(environment, ctx, home)) is None:
        return
    source = Source(environment.spec.class_name, snapshot.spec, name)
    if has_unowned:
        with suppress(tw.Forbidden):
            async with installer_of(environment, source, ctx, home) as installer:
                await installer.own(status.cluster_objects)
    if status.has_delete_hooks:
        # The hooks come from Helm's record, which the claimant could write. So they get only the claimant's role.
        account = children.installer_account(name, home)
        await ctx.client.apply(
            children.role_binding("tidewheel-uninstaller", name, snapshot.spec.claimant_role, account)
        )
        for body in children.installer_permissions(name, home, status.cluster_objects):
            with suppress(tw.NotFound):
                kind, meta = f"{body['apiVersion']}/{body['kind']}", body["metadata"]
                await ctx.client.delete(kind, meta["name"], namespace=meta.get("namespace"))
        async with installer_of(environment, source, ctx, home) as installer:
            try:
                await installer.uninstall()
            except tw.TidewheelError as error:
                raise tw.TidewheelError(await installer.masked(str(error))) from None
