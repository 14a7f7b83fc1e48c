"""Reconciles an EnvironmentClass: checks it, keeps its provider and pool, and says how its copies are doing.

A class may be a megabyte, and each write stores all of it. So its status has no counts, and does not change as copies
are claimed and replaced.
"""

from collections.abc import Sequence
from dataclasses import replace

import tidewheel as tw
from tidewheel.environments.copies import COPIES, CopySummary
from tidewheel.environments.kinds import (
    CLASS_LABEL,
    INVALID_CLASS,
    ClassStatus,
    EnvironmentClass,
    condition_of,
    revision_of,
)
from tidewheel.environments.pooling import CLOSED, pool_of, provider_of
from tidewheel.environments.settings import Settings
from tidewheel.environments.source.checks import check_class
from tidewheel.environments.source.served import ServedKinds
from tidewheel.helpers import Json, dig, find_condition

_STUCK = "NamespacesStuck"
# A kind that the source needs may be installed later, and so may Helm.
_CHECK_AGAIN = 60.0


class _LastCheck:
    """The generation that was last checked, when to check it again, and what was wrong."""

    generation: int | None = None
    revision = ""
    fault: str | None = None
    due = 0.0


async def reconcile_class(obj: EnvironmentClass, ctx: tw.Context, settings: Settings) -> ClassStatus | None:
    """Keep the class's provider and pool. Those of an earlier generation stay while this one is not valid."""
    name, spec, generation = obj.metadata.name, obj.spec, obj.metadata.generation
    ctx.rest(0.1)
    copies = ctx.view(COPIES, wake=False).of(name)
    _report_stuck(obj, ctx, copies)
    if (check := await _check(obj, ctx)).fault is not None:
        ctx.requeue_after(max(0, check.due - ctx.monotonic()))
        _stall(ctx, INVALID_CLASS, check.fault)
        return None
    if obj.status.revision != check.revision:
        # This comes before the pool, since a copy is made only from a revision that the status says is checked.
        changes = {"revision": check.revision, "failure": None, "failedCopyCreatedAt": None}
        obj = await ctx.patch(obj, {"status": changes}, status=True)
    try:
        await ctx.apply(provider_of(name, spec, settings))
        pool = await ctx.apply(pool_of(name, spec, check.revision, settings))
    except tw.NotOwned as error:
        ctx.requeue_after(_CHECK_AGAIN)
        _stall(ctx, "NameTaken", f"A class owns the provider and the pool of its name. {error}")
        return None
    status = with_latest_failure(obj.status, copies if spec.size else None)
    if status.failure is None and all(_is_true(pool, each) for each in ("Ready", "Refreshed")):
        status = replace(status, filled_generation=generation)
    if status.failure is not None:
        _stall(ctx, "CopyFailed", status.failure)
    elif _is_true(pool, "Stalled"):
        stalled = find_condition(pool, "Stalled")
        _stall(ctx, stalled["reason"], stalled["message"])
    elif status.filled_generation != generation:
        ctx.set_condition("Ready", False, "Filling", _progress(spec.size, check.revision, pool, copies))
    return status


def with_latest_failure(status: ClassStatus, copies: Sequence[CopySummary] | None) -> ClassStatus:
    """Record why the newest failed spare failed, unless a copy that is no older is ready. None clears the record."""
    if copies is None:
        return replace(status, failure=None, failed_copy_created_at=None)
    current = [each for each in copies if each.revision == status.revision]
    failed = max((each for each in current if each.failure and not each.is_claimed), key=_age, default=None)
    if failed is not None and (status.failed_copy_created_at or failed.created_at) <= failed.created_at:
        status = replace(status, failure=f"{failed.name}: {failed.failure}", failed_copy_created_at=failed.created_at)
    since = status.failed_copy_created_at
    if since is not None and any(each.is_ready and each.created_at >= since for each in current):
        return with_latest_failure(status, None)
    return status


async def finalize_class(obj: EnvironmentClass, ctx: tw.Context, settings: Settings) -> None:
    """Delete the spares and take no new claims, but keep the provider for as long as a copy is claimed."""
    name, home = obj.metadata.name, settings.namespace
    provider, pool = (
        found if dig(found, "metadata", "labels", CLASS_LABEL) == name else None
        for found in [ctx.get(kind, name, namespace=home) for kind in (settings.provider_kind, settings.pool_kind)]
    )
    claimed = [each for each in ctx.view(COPIES, wake=False).of(name) if each.is_claimed and not each.is_deleting]
    if provider is not None and provider["spec"].get("claims") != CLOSED:
        provider = await ctx.patch(provider, {"spec": {"claims": CLOSED}})
    elif provider is None and claimed:
        # A foreground deletion takes the children first. Without a provider, no claim could be renewed.
        body = provider_of(name, obj.spec, settings)
        provider = await ctx.create({**body, "spec": {**body["spec"], "claims": CLOSED}})
    if pool is not None:
        await ctx.delete(pool)
    if claimed:
        text = f"It is deleted when its claimed copies are released, and there are {len(claimed)}."
        raise tw.Pending(text, reason="CopiesClaimed", retry_after=3600)
    if pool is not None:
        # A spare may be claimed until it has been deleted.
        raise tw.Pending("Its spare copies are being deleted.", reason="DeletingSpares")
    if provider is not None:
        await ctx.delete(provider)


async def _check(obj: EnvironmentClass, ctx: tw.Context) -> _LastCheck:
    last, generation = ctx.memo(_LastCheck), obj.metadata.generation
    if last.generation == generation and (last.fault is None or ctx.monotonic() < last.due):
        return last
    ready, fault = condition_of(obj, "Ready"), None
    if ready is None or ready.observed_generation != generation or ready.status != "True":
        try:
            await check_class(obj, await ServedKinds.read(ctx.client))
        except tw.RequestError:
            raise
        except tw.TidewheelError as error:
            fault = str(error)
    last.generation, last.revision, last.fault = generation, revision_of(obj), fault
    last.due = ctx.monotonic() + _CHECK_AGAIN
    return last


def _stall(ctx: tw.Context, reason: str, message: str) -> None:
    """Say that the class is stalled. Unlike a `TerminalError`, this lets it recover with no change of its spec."""
    ctx.set_condition("Ready", False, reason, message)
    ctx.set_condition("Stalled", True, reason, message)


def _report_stuck(obj: EnvironmentClass, ctx: tw.Context, copies: Sequence[CopySummary]) -> None:
    if stuck := sorted(each.message for each in copies if each.is_stuck):
        ctx.set_condition(_STUCK, True, _STUCK, " ".join(stuck))
    elif condition_of(obj, _STUCK):
        ctx.set_condition(_STUCK, False, "NoneStuck")


def _is_true(pool: Json, name: str) -> bool:
    found = find_condition(pool, name)
    return (found.get("status"), found.get("observedGeneration")) == ("True", pool["metadata"]["generation"])


def _progress(size: int, revision: str, pool: Json, copies: Sequence[CopySummary]) -> str:
    if "status" not in pool:
        return "The pools operator has not answered yet."
    spares = [
        each for each in copies if not each.is_claimed and not each.is_deleting and each.revision in (revision, None)
    ]
    oldest = min((each for each in spares if not each.is_ready and each.message), key=_age, default=None)
    counted = f"{min(size, sum(each.is_ready for each in spares))} of {size} copies are ready."
    return counted if oldest is None else f"{counted} {oldest.name}: {oldest.message}"


def _age(copy: CopySummary) -> tuple[float, str]:
    return copy.created_at.timestamp(), copy.name
