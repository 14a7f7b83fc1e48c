"""How many pods an AnarchyRunner gets, which of them go, and what its status says. No I/O.

A pod that could be given a run is never deleted. It is labelled first, which stops new assignments, and deleted only
once it holds no run and no assignment that began before the label can still be under way.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from tidewheel import TidewheelError
from tidewheel.helpers import ConditionValue, Json, backoff, format_timestamp, parse_interval, timestamp_or_none
from tidewheel.lifecycle.pods.containers import has_ended, runner_state, stuck_reason
from tidewheel.lifecycle.resources import annotations_of, labels_of
from tidewheel.lifecycle.settings import Settings

_MAX_DELAY = timedelta(days=3650)
_START_TIMEOUT = timedelta(minutes=2)
"""For how long a pod that is not ready is still expected to take a run."""
_UNREADY_TIMEOUT = timedelta(minutes=10)

_FIRST_BURST = 5
_MAX_ADDED = 20
_TIMESTAMP_PRECISION = timedelta(seconds=1)
_BACKOFF_RESET = timedelta(minutes=10)


@dataclass(frozen=True, slots=True, kw_only=True)
class RetirementLimits:
    """After how many runs, and how many failures in a row, a pod retires. Zero is no limit."""

    runs: int = 0
    failures: int = 0

    @classmethod
    def of(cls, runner: Json) -> Self:
        spec = runner["spec"]
        return cls(runs=spec.get("runLimit") or 0, failures=spec.get("consecutiveFailureLimit") or 0)

    def reached(self, runs: int, failures: int) -> str | None:
        """Why a pod with these counts must retire, if it must."""
        if 0 < self.runs < runs:
            return f"it has had {runs} runs"
        if 0 < self.failures <= failures:
            return f"its last {failures} runs failed"
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class ScalingPolicy:
    """What an AnarchyRunner's spec says about scaling."""

    min_replicas: int = 1
    max_replicas: int | None = None
    limits: RetirementLimits = RetirementLimits()
    threshold: int = 0
    up_delay: timedelta = timedelta()
    down_delay: timedelta = timedelta(minutes=5)

    @classmethod
    def of(cls, runner: Json) -> Self:
        spec = runner["spec"]
        return cls(
            min_replicas=spec.get("minReplicas", 1),
            max_replicas=spec.get("maxReplicas") or None,
            limits=RetirementLimits.of(runner),
            threshold=spec.get("scaleUpThreshold") or 0,
            up_delay=_delay(spec, "scaleUpDelay", "0s"),
            down_delay=_delay(spec, "scaleDownDelay", "5m"),
        )


@dataclass(frozen=True, slots=True)
class PodState:
    """What scaling needs to know about one pod."""

    name: str
    own: bool = True
    """Whether the AnarchyRunner owns it. One that was made by hand only has the label."""
    template: str | None = None
    unready_since: datetime | None = None
    problem: str | None = None
    """Why it will not be ready soon, if that is known."""
    alive: bool = True
    """Whether its runner's process runs, and so could be asking for work."""
    ended: bool = False
    retiring: bool = False
    busy: bool = False
    runs: int = 0
    failures: int = 0


def pod_state(settings: Settings, runner: Json, pod: Json, *, busy: bool) -> PodState:
    """Read a pod's state. `busy` says whether it holds a run."""
    metadata, status = pod["metadata"], pod.get("status") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    state, is_running = runner_state(pod), status.get("phase") == "Running"
    ready = conditions.get("Ready") or {"status": str(is_running)}
    since = ready.get("lastTransitionTime") or metadata["creationTimestamp"]
    unschedulable = conditions.get("PodScheduled", {}).get("reason") == "Unschedulable"
    return PodState(
        name=metadata["name"],
        own=any(owner["uid"] == runner["metadata"]["uid"] for owner in metadata.get("ownerReferences") or ()),
        template=annotations_of(pod).get(settings.template_annotation),
        unready_since=None if ready["status"] == "True" else timestamp_or_none(since),
        problem=stuck_reason(pod) or ("Unschedulable" if unschedulable else None),
        alive="running" in state if state else is_running,
        ended=has_ended(pod),
        retiring=is_retiring(settings, pod),
        busy=busy,
        runs=counter(pod, settings.runs_annotation),
        failures=counter(pod, settings.failures_annotation),
    )


def is_retiring(settings: Settings, pod: Json) -> bool:
    """Whether a pod is to get no more runs."""
    return settings.runner_terminating_label in labels_of(pod) or "deletionTimestamp" in pod["metadata"]


def counter(pod: Json, annotation: str) -> int:
    """The count in a pod's annotation. Anyone may edit that, so what is not a count is zero."""
    text = annotations_of(pod).get(annotation, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 16 else 0


def _delay(spec: Json, field: str, default: str) -> timedelta:
    try:
        return min(parse_interval(spec.get(field) or default), _MAX_DELAY)
    except TidewheelError as error:
        raise TidewheelError(f"spec.{field}: {error}") from error


@dataclass(frozen=True, slots=True)
class ScalingHistory:
    """What one decision leaves for the next. Losing it only makes pods stay longer."""

    unneeded: Mapping[int, datetime] = field(default_factory=dict)
    """For each n, since when there has been no work for an nth pod."""
    retiring: Mapping[str, datetime] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class ScalingInput:
    """What a decision is based on, besides the policy and the time."""

    pods: Sequence[PodState]
    """All but those that are being deleted."""
    pending: int = 0
    template: str | None = None
    """The hash of what a new pod would be. None if none can be made."""
    last_addition: datetime | None = None
    paused_until: datetime | None = None
    longest_assignment: timedelta = timedelta(seconds=20)
    """From when the API last looks at a pod's label until it has stored that the pod has a run."""
    history: ScalingHistory = field(default_factory=ScalingHistory)


@dataclass(frozen=True, slots=True)
class ScalingPlan:
    """The pods to add, to retire and to delete."""

    add: int
    retire: Mapping[str, str]
    """The pods to label, each with the reason."""
    delete: tuple[str, ...]
    history: ScalingHistory
    recheck_at: datetime | None
    """When the decision may change though nothing else has."""


def plan_scaling(policy: ScalingPolicy, state: ScalingInput, now: datetime) -> ScalingPlan:
    """Decide what to do to an AnarchyRunner's pods now."""
    living = [each for each in state.pods if not each.ended]
    serving = [each for each in living if not each.retiring]
    retire = {each.name: why for each in serving if (why := _retirement_reason(policy, state, each, now))}
    serving = [each for each in serving if each.name not in retire]
    unneeded = _unneeded(policy, state, serving, now)
    retire |= _surplus(policy, serving, sum(since + policy.down_delay <= now for since in unneeded.values()))
    serving = [each for each in serving if each.name not in retire]

    retiring = {each.name: state.history.retiring.get(each.name, now) for each in living if each.retiring}
    deletable_at = {name: since + state.longest_assignment for name, since in retiring.items()}
    drained = [each for each in living if each.retiring and not each.busy]
    deletable = [each.name for each in drained if not each.alive or deletable_at[each.name] <= now]
    # A retiring pod counts against the maximum for as long as it is there.
    room = _MAX_ADDED if policy.max_replicas is None else policy.max_replicas - (len(living) - len(deletable))
    add, add_at = _additions(policy, state, serving, now)

    unneeded = {level: since for level, since in unneeded.items() if level <= len(serving)}
    unready = [each.unready_since for each in serving if each.unready_since is not None]
    moments = [
        add_at,
        *deletable_at.values(),
        *(since + policy.down_delay for since in unneeded.values()),
        *(since + wait for since in unready for wait in (_START_TIMEOUT, _UNREADY_TIMEOUT)),
    ]
    return ScalingPlan(
        add=max(0, min(add, room, _MAX_ADDED)),
        retire=retire,
        delete=(*(each.name for each in state.pods if each.ended and each.own), *deletable),
        history=ScalingHistory(unneeded, retiring),
        recheck_at=min((moment for moment in moments if moment is not None and moment > now), default=None),
    )


def _retirement_reason(policy: ScalingPolicy, state: ScalingInput, pod: PodState, now: datetime) -> str | None:
    if pod.own and state.template not in (None, pod.template):
        return "it does not match the template"
    if pod.own and not pod.busy and pod.unready_since is not None and pod.unready_since + _UNREADY_TIMEOUT <= now:
        return "it has not been ready for ten minutes"
    return policy.limits.reached(pod.runs, pod.failures)


def _is_usable(pod: PodState, now: datetime) -> bool:
    if pod.busy or pod.unready_since is None:
        return True
    return pod.problem is None and now < pod.unready_since + _START_TIMEOUT


def _unserved(pending: int, serving: Iterable[PodState], now: datetime) -> int:
    return pending - sum(_is_usable(each, now) and not each.busy for each in serving)


def _unneeded(
    policy: ScalingPolicy, state: ScalingInput, serving: Sequence[PodState], now: datetime
) -> dict[int, datetime]:
    # Counted by level and not by pod, since a trickle of runs that is handed round leaves no one pod idle for long.
    if _unserved(state.pending, serving, now) > 0:
        return {}
    needed = max(policy.min_replicas, state.pending + sum(each.busy for each in serving))
    return {level: state.history.unneeded.get(level, now) for level in range(needed + 1, len(serving) + 1)}


def _surplus(policy: ScalingPolicy, serving: Sequence[PodState], idle: int) -> dict[str, str]:
    own = [each for each in serving if each.own]
    own.sort(key=lambda each: (each.busy, each.unready_since is None, each.problem is None, -each.runs, each.name))
    excess = 0 if policy.max_replicas is None else max(0, len(serving) - policy.max_replicas)
    chosen = {each.name: "there is no work for it" for each in own[:idle] if not each.busy}
    return chosen | {each.name: "there are more pods than maxReplicas" for each in own[:excess]}


def _additions(
    policy: ScalingPolicy, state: ScalingInput, serving: Sequence[PodState], now: datetime
) -> tuple[int, datetime | None]:
    """How many pods to add now, and when more may be."""
    if state.template is None:
        return 0, None
    if state.paused_until is not None and now < state.paused_until:
        return 0, state.paused_until
    unready = sum(each.unready_since is not None and not each.busy for each in serving)
    # At most doubling, so that a backlog and an image that cannot be pulled do not fill the cluster with pods.
    burst = max(_FIRST_BURST, len(serving) - unready) - unready
    has_no_usable_pod = state.pending > 0 and not any(_is_usable(each, now) for each in serving)
    needed = max(policy.min_replicas - len(serving), min(has_no_usable_pod, burst))
    wanted = min(_unserved(state.pending, serving, now) - policy.threshold, burst)
    if wanted > needed and policy.up_delay and state.last_addition is not None:
        # The stored time has lost its fraction of a second.
        allowed_at = state.last_addition + policy.up_delay + _TIMESTAMP_PRECISION
        if now < allowed_at:
            return needed, allowed_at
    return max(needed, wanted), None


@dataclass(frozen=True, slots=True)
class BackOff:
    """A pause in making pods, after some failed or were refused. It lapses when the template changes."""

    template: str
    failures: int
    until: datetime
    message: str

    @classmethod
    def stored(cls, status: Json, template: str | None) -> Self | None:
        match status.get("backOff"):
            case {"template": str(hashed), "failures": int(failures), "until": until, "message": str(message)}:
                if hashed == template and (moment := timestamp_or_none(until)) is not None:
                    return cls(hashed, failures, moment, message)
        return None

    @classmethod
    def after(cls, last: "BackOff | None", template: str, message: str, now: datetime) -> Self:
        if last is not None and now < last.until:
            # Pods that were made together fail together, and that is one failure.
            return cls(template, last.failures, last.until, message)
        failures = last.failures + 1 if last is not None and now - last.until < _BACKOFF_RESET else 1
        # One more second, since the stored time loses its fraction.
        until = now + timedelta(seconds=backoff(failures, 1, 300) + 1)
        return cls(template, failures, until.replace(microsecond=0), message)

    def body(self) -> Json:
        until = format_timestamp(self.until)
        return {"template": self.template, "failures": self.failures, "until": until, "message": self.message}


def status_lists(pods: Sequence[PodState], held: Mapping[str, Json], pending: Sequence[str]) -> Json:
    """The `pods` and `pendingRuns` of the status."""
    listed = [
        {"name": each.name, "runCount": each.runs, "consecutiveFailureCount": each.failures}
        | ({"run": held[each.name]} if each.name in held else {})
        for each in pods
    ]
    return {"pods": listed, "pendingRuns": [{"name": name} for name in pending]}


def ready_condition(
    policy: ScalingPolicy, pods: Sequence[PodState], back_off: BackOff | None, now: datetime
) -> ConditionValue:
    """The `Ready` condition of an AnarchyRunner."""
    serving = [each for each in pods if not each.ended and not each.retiring]
    ready = sum(each.unready_since is None for each in serving)
    wanted = min(policy.min_replicas, policy.max_replicas or policy.min_replicas)
    if back_off is not None and now < back_off.until:
        until = format_timestamp(back_off.until)
        return ConditionValue(False, "BackOff", f"{back_off.message} The next attempt is at {until}.")
    troubled = next((each for each in serving if each.problem), None)
    if ready >= wanted and (ready or troubled is None):
        return ConditionValue(True, "PodsReady")
    detail = f" {troubled.name}: {troubled.problem}." if troubled else ""
    return ConditionValue(False, "PodsNotReady", f"{ready} of {max(wanted, 1)} pods are ready.{detail}")
