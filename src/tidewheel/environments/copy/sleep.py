"""When a claimed copy sleeps, and how its workloads are stopped and started again."""

from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import tidewheel as tw
from tidewheel.environments.kinds import GROUP, Sleep, SleepRequest
from tidewheel.helpers import Json, decode_json, dig, encode_json
from tidewheel.objects.schedules import Schedule

WORKLOADS = ("batch/v1/CronJob", "apps/v1/Deployment", "apps/v1/StatefulSet", "apps/v1/ReplicaSet", "apps/v1/DaemonSet")
AWAKE_SPEC = f"{GROUP}/awake-spec"
"""On a workload that sleeps: the merge patch of its spec that wakes it."""


class SleepDecision(NamedTuple):
    """Whether a copy is to be asleep now, and when that may next change by itself."""

    is_asleep: bool
    until: datetime | None


def decide_sleep(policy: Sleep, handed_over_at: datetime, request: SleepRequest | None, now: datetime) -> SleepDecision:
    """The latest of the handover, the claimant's request, the schedules and the timer decides."""
    # Of two at the same time, the request comes before a schedule, and waking before sleeping.
    events, upcoming = [(handed_over_at, 0, False)], []
    if request is not None:
        events.append((max(request.at, handed_over_at), 3, request.asleep))
    for rank, expression, is_asleep in ((1, policy.schedule, True), (2, policy.wake_schedule, False)):
        if expression:
            schedule = Schedule(expression, policy.time_zone)
            upcoming.append(schedule.next_after(now))
            if (latest := schedule.latest(now)) is not None and latest > handed_over_at:
                events.append((latest, rank, is_asleep))
    at, _, is_asleep = max(events)
    if not is_asleep and policy.after is not None:
        is_asleep = at + policy.after <= now
        upcoming.append(None if is_asleep else at + policy.after)
    return SleepDecision(is_asleep, min(filter(None, upcoming), default=None))


def sleeping_spec(workload: Json) -> Json:
    """The merge patch of a workload's spec that leaves it with no pods."""
    if workload["kind"] == "CronJob":
        return {"suspend": True}
    if workload["kind"] == "DaemonSet":
        return {"template": {"spec": {"nodeSelector": {f"{GROUP}/asleep": "true"}}}}
    if dig(workload, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") == "Delete":
        # Scaling down would delete its volumes.
        return {"replicas": 0, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}}
    return {"replicas": 0}


async def put_to_sleep(client: tw.Client, namespace: str) -> None:
    """Stop every workload that no controller owns. Each records how to undo that in the same write."""
    for kind, workload in await _workloads(client, namespace):
        meta = workload["metadata"]
        if _awake_spec(workload) is None and not any(
            each.get("controller") for each in meta.get("ownerReferences", ())
        ):
            spec = sleeping_spec(workload)
            await _patch(client, kind, workload, spec, encode_json(_present_values(workload["spec"], spec)).decode())


async def wake_up(client: tw.Client, namespace: str) -> None:
    """Undo `put_to_sleep`. A Deployment copies its annotations to its ReplicaSets, which are left to it."""
    for kind, workload in await _workloads(client, namespace):
        owners = workload["metadata"].get("ownerReferences", ())
        if (spec := _awake_spec(workload)) is not None and not any(each.get("controller") for each in owners):
            await _patch(client, kind, workload, spec, None)


async def _workloads(client: tw.Client, namespace: str) -> list[tuple[str, Json]]:
    return [(kind, each) for kind in WORKLOADS for each in await client.list(kind, namespace=namespace)]


def _awake_spec(workload: Json) -> Json | None:
    with suppress(ValueError):
        if isinstance(spec := decode_json(dig(workload, "metadata", "annotations", AWAKE_SPEC) or "null"), dict):
            return spec
    return None


def _present_values(live: Any, patch: Json) -> Json:
    """The merge patch that undoes `patch`."""
    return {
        key: _present_values(dig(live, key), value) if isinstance(value, dict) else dig(live, key)
        for key, value in patch.items()
    }


async def _patch(client: tw.Client, kind: str, workload: Json, spec: Json, awake_spec: str | None) -> None:
    meta = workload["metadata"]
    changes = {"resourceVersion": meta["resourceVersion"], "annotations": {AWAKE_SPEC: awake_spec}}
    with suppress(tw.NotFound):
        await client.patch(kind, meta["name"], {"metadata": changes, "spec": spec}, namespace=meta["namespace"])
