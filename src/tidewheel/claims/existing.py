"""What a claimant does with a claim that exists: get into it, extend it, and put it to sleep or wake it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from tidewheel.claims import changes, status
from tidewheel.claims._secrets import resolve_summary
from tidewheel.claims.access import open_environment, prune_kubeconfigs
from tidewheel.claims.connection import ClaimClient, connect
from tidewheel.claims.options import ClaimLocation
from tidewheel.claims.summary import has_credentials
from tidewheel.claims.types import ClaimFailed, Environment
from tidewheel.claims.watch import ClaimWatch, ProgressListener
from tidewheel.objects.codec import Json
from tidewheel.objects.paths import dig

_READ_RETRY_SECONDS = 15.0


@asynccontextmanager
async def watching(
    location: ClaimLocation, name: str, namespace: str | None, listener: ProgressListener, timeout: float
) -> AsyncIterator[ClaimWatch]:
    """Follow the claim of this name for the length of the block. Raises `ClaimFailed` if there is none."""
    async with connect(location) as cluster:
        client = ClaimClient(cluster, await cluster.claims(), name, namespace or cluster.namespace)
        if (claim := await client.find(min(timeout, _READ_RETRY_SECONDS))) is None:
            raise ClaimFailed(f"There is no claim {name} in the namespace {client.namespace}.", "Deleted")
        if status.is_ending(claim):
            raise ClaimFailed(f"The claim {name} has been released, or detached from its resources.", "Deleted")
        watch = ClaimWatch(client, listener, timeout)
        watch.start(claim, is_written=False)
        try:
            yield watch
        finally:
            await watch.stop()


async def environment_of(watch: ClaimWatch) -> Environment:
    """The environment as it is now, with a warning if it is not ready. Raises `ClaimFailed` if there is no way in."""
    claim, name = watch.claim, watch.client.name
    _check_bound(claim)
    verdict, summary = status.ready_verdict(claim), dig(claim, "status", "summary") or {}
    if status.is_asleep(claim):
        wake = watch.client.cluster.location.command("wake", f"{watch.client.namespace}/{name}")
        watch.listener.warn(f"The claim {name} is asleep. To wake it: {wake}")
    elif verdict.state != "ready":
        watch.listener.warn(f"The claim {name} is not ready. {verdict.reason}: {verdict.message}")
    # A shell that got nothing would go on with what it has, such as its user's own cluster.
    if status.is_of_environment(claim) and not has_credentials(summary):
        raise ClaimFailed(f"The claim {name} has no credentials for its environment yet.", verdict.reason)
    if verdict.state != "ready" and not summary:
        raise ClaimFailed(f"The claim {name} has no summary yet.", verdict.reason)

    async def ask_for_copies() -> Json:
        if "outputs" not in watch.claim["status"]:
            await watch.update(changes.with_copied_outputs)
        await watch.until(status.applied_verdict)
        return watch.claim

    async with watch.deadline("readable"):
        summary = await resolve_summary(watch.client.cluster, claim, watch.timeout, ask_for_copies)
        environment = await open_environment(watch, summary)
    await prune_kubeconfigs(watch.client)
    return environment


async def extend(watch: ClaimWatch, seconds: float) -> str:
    """Move the claim's end so much later, and return what was granted. Raises `ClaimFailed` if nothing was."""
    name, now = watch.client.name, watch.client.cluster.now
    _check_bound(watch.claim)
    if (present := changes.present_end(watch.claim)) is None:
        return f"{name} has no end"
    before = status.time_at(watch.claim, "status", "lifespan", "end")
    # The end is worked out once, so that a repeated request does not add the time twice.
    end = changes.end_after(present, seconds)
    async with watch.deadline("extended"):
        await watch.update(lambda claim: changes.with_later_end(changes.without_refused_values(claim), end))
        await watch.until(status.answer_verdict)
    claim = watch.claim
    granted = f"{status.describe_time_left(claim, now())}, until {dig(claim, 'status', 'lifespan', 'end')}"
    if (shortfall := status.explain_shortfall(claim)) is not None:
        if shortfall.state == "failed" and status.time_at(claim, "status", "lifespan", "end") == before:
            raise ClaimFailed(f"Cannot extend {name}, which lasts {granted}. {shortfall.message}", shortfall.reason)
        watch.listener.warn(shortfall.message)
    return f"{name} lasts {granted}"


async def set_sleep(watch: ClaimWatch, *, asleep: bool) -> None:
    """Ask the claim's Environment to sleep or to wake, and wait until it is asleep or ready."""
    name = watch.client.name
    _check_bound(watch.claim)
    if not status.is_of_environment(watch.claim):
        text = f"The claim {name} is not of an EnvironmentClass, and only such a claim can sleep and wake."
        raise ClaimFailed(text, "NotAnEnvironment")
    async with watch.deadline("asleep" if asleep else "ready"):
        await watch.update(partial(changes.with_sleep, now=watch.client.cluster.now(), asleep=asleep))
        await watch.until(status.asleep_verdict if asleep else status.awake_verdict)
    watch.raise_if_failed(f"Cannot put {name} to sleep" if asleep else f"Cannot wake {name}")


def _check_bound(claim: Json) -> None:
    if not status.is_bound(claim):
        verdict, name = status.ready_verdict(claim), claim["metadata"]["name"]
        raise ClaimFailed(f"The claim {name} has no environment. {verdict.reason}: {verdict.message}", verdict.reason)
