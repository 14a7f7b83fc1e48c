"""Tells whether a pod that Kubernetes calls ready has run for long enough to be believed.

A container with no probe is Ready from the moment that it starts. So is one that crashes a second later, and again in
each turn of its crash loop.
"""

from collections.abc import Iterator

from tidewheel.objects.times import format_duration, timestamp_or_none
from tidewheel.readiness.verdicts.verdict import Verdict, progressing
from tidewheel.readiness.verdicts.view import Body, ObjectView, mapping, mappings, text

# An exit after a longer run than this is not taken for a turn of a crash loop.
_LONGEST_TURN = 60.0
# A workload's status shows a change of its pods within this time.
_STATUS_DELAY = 10.0


def unprobed_containers(pod_spec: Body) -> set[str]:
    """The names of the containers and sidecars that have neither a readiness nor a startup probe."""
    sidecars = [each for each in mappings(pod_spec.get("initContainers")) if each.get("restartPolicy") == "Always"]
    containers = (*sidecars, *mappings(pod_spec.get("containers")))
    return {
        text(each.get("name")) for each in containers if not (each.get("readinessProbe") or each.get("startupProbe"))
    }


class UptimeRule:
    """Holds back the pods of one wait until their containers without a probe have run for `minimum` seconds."""

    def __init__(self, minimum: float) -> None:
        self.minimum = minimum
        self.now = 0.0
        """The API server's time, in seconds since the epoch."""
        self._first_seen: dict[tuple[str, float], float] = {}

    def check(self, pod: ObjectView) -> tuple[Verdict, float] | None:
        """Return the verdict on a ready pod that is too young, and the seconds that it lacks. None if it passes."""
        if not self.minimum or pod.phase != "Running":
            return None
        left, message = max(self._shortfalls(pod), default=(0.0, ""))
        return (progressing("JustStarted", message), left) if left > 0 else None

    def until_reported(self, pod: ObjectView) -> float:
        """The seconds until the status of an unready pod's workload has surely taken it into account."""
        ready = next((each for each in mappings(pod.status.get("conditions")) if each.get("type") == "Ready"), None)
        since = _time(ready, "lastTransitionTime") or _time(pod.metadata, "creationTimestamp") or 0.0
        return since + _STATUS_DELAY - self.now

    def _shortfalls(self, pod: ObjectView) -> Iterator[tuple[float, str]]:
        unprobed = unprobed_containers(pod.spec)
        for status in mappings(pod.status.get("initContainerStatuses")) + mappings(pod.status.get("containerStatuses")):
            name, started = text(status.get("name")), _time(mapping(status.get("state")).get("running"), "startedAt")
            if name not in unprobed or started is None:
                continue
            # A node whose clock is ahead must not hold up the wait for the whole of the difference.
            key = (text(pod.metadata.get("uid")), started)
            if started > self.now:
                self._first_seen.setdefault(key, self.now)
            needed = self.minimum + _last_turn(status)
            message = f"container {name} has no readiness probe, and has yet to run for {format_duration(needed)}"
            yield self._first_seen.get(key, started) + needed - self.now, message


def _last_turn(status: Body) -> float:
    """For how long the container ran before its last exit, if it may be about to do the same again."""
    ended = mapping(status.get("lastState")).get("terminated")
    start, end = _time(ended, "startedAt"), _time(ended, "finishedAt")
    return end - start if start is not None and end is not None and 0 <= end - start <= _LONGEST_TURN else 0.0


def _time(state: object, field: str) -> float | None:
    moment = timestamp_or_none(mapping(state).get(field))
    return None if moment is None else moment.timestamp()
