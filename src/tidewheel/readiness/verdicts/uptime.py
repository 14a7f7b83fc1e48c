"""Tells whether a pod that Kubernetes calls ready has run for long enough to be believed.

A container with no probe is Ready from the moment that it starts. So is one that crashes a second later, and again in
each turn of its crash loop.
"""

import os
from collections.abc import Iterator

from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.paths import get_path
from tidewheel.objects.times import format_duration, parse_duration, timestamp_or_none
from tidewheel.readiness.verdicts.verdict import Verdict, progressing
from tidewheel.readiness.verdicts.view import Body, ObjectView, mapping, mappings, number, text

DEFAULT_MIN_UPTIME = 10.0
MIN_UPTIME_VARIABLE = "TIDEWHEEL_MIN_UPTIME"
UPTIME_KINDS = frozenset({"/Pod", "apps/Deployment", "apps/StatefulSet", "apps/DaemonSet", "apps/ReplicaSet"})
"""The kinds that the rule applies to, as GROUP/KIND."""

# An exit after a longer run than this is not taken for a turn of a crash loop.
_LONGEST_TURN = 60.0
# A workload's status shows a change of its pods within this time.
_STATUS_DELAY = 10.0
# The server's time is known only to the second. Up to this far ahead, a time is waited for and not remembered.
_CLOCK_TOLERANCE = 2.0


def configured_uptime() -> float:
    """The minimum for operators and their tests, in seconds, which a variable of the environment can set."""
    given = os.environ.get(MIN_UPTIME_VARIABLE, "").strip()
    try:
        return parse_duration(given) if given else DEFAULT_MIN_UPTIME
    except TidewheelError as error:
        raise TidewheelError(f"{MIN_UPTIME_VARIABLE}: {error}") from None


def unprobed_containers(pod_spec: Body) -> set[str]:
    """The names of the containers and sidecars that have neither a readiness nor a startup probe."""
    sidecars = [each for each in mappings(pod_spec.get("initContainers")) if each.get("restartPolicy") == "Always"]
    containers = (*sidecars, *mappings(pod_spec.get("containers")))
    return {
        text(each.get("name")) for each in containers if not (each.get("readinessProbe") or each.get("startupProbe"))
    }


class UptimeRule:
    """Holds back pods and workloads until their containers without a probe have run for `minimum` seconds."""

    def __init__(self, minimum: float) -> None:
        self.minimum = minimum
        self.now = 0.0
        """The API server's time, in seconds since the epoch."""
        self._first_seen: dict[tuple[str, float], float] = {}

    def check(self, pod: ObjectView) -> tuple[Verdict, float] | None:
        """Return the verdict on a ready pod that is too young, and the seconds that it lacks. None if it passes."""
        if not self.minimum or pod.phase != "Running":
            return None
        left, name, needed = max(self._shortfalls(pod), default=(0.0, "", 0.0))
        return (_just_started(name, needed), left) if left > 0 else None

    def check_alone(self, obj: ObjectView) -> tuple[Verdict, float] | None:
        """Like `check`, for a ready pod or workload, from no more than the times in its own status and metadata.

        This needs no list of pods. It does not allow for a slow crash loop.
        """
        if obj.kind == "Pod":
            spec, has_pods = obj.spec, obj.phase == "Running"
        else:
            spec = mapping(get_path(obj.spec, ("template", "spec")))
            has_pods = bool(obj.count("replicas") or obj.count("desiredNumberScheduled"))
        needed = self.minimum - (number(obj.spec.get("minReadySeconds")) or 0)
        if needed <= 0 or not has_pods or not (names := unprobed_containers(spec)) or not (since := _ready_since(obj)):
            return None
        # A time far in the future must not hold the object up until then.
        key = (text(obj.metadata.get("uid")), since)
        if since > self.now + _CLOCK_TOLERANCE:
            self._first_seen.setdefault(key, self.now)
        if (left := self._first_seen.get(key, since) + needed - self.now) <= 0:
            return None
        return _just_started(min(names), self.minimum), left

    def until_reported(self, pod: ObjectView) -> float:
        """The seconds until the status of an unready pod's workload has surely taken it into account."""
        ready = next((each for each in mappings(pod.status.get("conditions")) if each.get("type") == "Ready"), None)
        since = _time(ready, "lastTransitionTime") or _time(pod.metadata, "creationTimestamp") or 0.0
        return since + _STATUS_DELAY - self.now

    def _shortfalls(self, pod: ObjectView) -> Iterator[tuple[float, str, float]]:
        """For each running container without a probe: the seconds that it lacks, its name, and those that it needs."""
        unprobed = unprobed_containers(pod.spec)
        # A node that took the pod on before it was created has a clock that is behind by at least the difference.
        created, accepted = _time(pod.metadata, "creationTimestamp"), _time(pod.status, "startTime")
        behind = max(created - accepted, 0.0) if created and accepted else 0.0
        for status in mappings(pod.status.get("initContainerStatuses")) + mappings(pod.status.get("containerStatuses")):
            name, started = text(status.get("name")), _time(mapping(status.get("state")).get("running"), "startedAt")
            if name not in unprobed or started is None:
                continue
            # A node whose clock is ahead must not hold up the wait for the whole of the difference.
            key = (text(pod.metadata.get("uid")), started)
            if (started := started + behind) > self.now:
                self._first_seen.setdefault(key, self.now)
            needed = self.minimum + _last_turn(status)
            yield self._first_seen.get(key, started) + needed - self.now, name, needed


def _just_started(container: str, needed: float) -> Verdict:
    message = f"container {container} has no readiness probe, and has yet to run for {format_duration(needed)}"
    return progressing("JustStarted", message)


def _ready_since(obj: ObjectView) -> float | None:
    """A time since which a ready object has surely been ready, or None if it shows none.

    Each crash and restart changes the status. So do changes that touch no pod, such as a new annotation on a
    Deployment, and the conditions tell those apart.
    """
    entries = [each for each in mappings(obj.metadata.get("managedFields")) if each.get("subresource") == "status"]
    written = max(filter(None, (_time(each, "time") for each in entries)), default=None)
    conditions = {each.get("type"): each for each in mappings(obj.status.get("conditions"))}
    if obj.kind == "Pod":
        changes = [_time(conditions.get("Ready"), "lastTransitionTime"), _time(obj.metadata, "creationTimestamp")]
    elif obj.kind == "Deployment" and not _is_always_available(obj):
        changes = [_time(conditions.get("Available"), "lastTransitionTime")]
        changes.append(_time(conditions.get("Progressing"), "lastUpdateTime"))
    else:
        changes = []
    changed = max(filter(None, changes), default=None)
    return min(filter(None, (written, changed)), default=None)


def _is_always_available(deployment: ObjectView) -> bool:
    """Whether its strategy lets all of its pods be unavailable, so that its conditions do not show a crash."""
    allowed = get_path(deployment.spec, ("strategy", "rollingUpdate", "maxUnavailable"))
    return allowed == "100%" or (number(allowed) or 0) >= deployment.replicas


def _last_turn(status: Body) -> float:
    """For how long the container ran before its last exit, if it may be about to do the same again."""
    ended = mapping(status.get("lastState")).get("terminated")
    start, end = _time(ended, "startedAt"), _time(ended, "finishedAt")
    return end - start if start is not None and end is not None and 0 <= end - start <= _LONGEST_TURN else 0.0


def _time(state: object, field: str) -> float | None:
    moment = timestamp_or_none(mapping(state).get(field))
    return None if moment is None else moment.timestamp()
