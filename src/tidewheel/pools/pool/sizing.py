"""Decides how many free handles a pool keeps, which it deletes first, and how many it makes at once.

A claim misses when the claims of one provisioning time before it have taken every ready handle. So autoscaling keeps as
many handles as claims may come within one provisioning time. Times are in seconds since the epoch.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from tidewheel.helpers import Json, parse_interval, timestamp_or_none
from tidewheel.pools.api.annotations import WANTED_AT, annotation
from tidewheel.pools.api.conditions import as_not_ready
from tidewheel.pools.api.fields import read_count, status_of
from tidewheel.pools.state.handle_index import FreeHandle
from tidewheel.pools.state.history import DemandHistory

_FIELDS_WITH_BACKOFF = ("autoscaling", "scaleDownDelay", "rollingRefresh", "backOff")

_MISS_RATE = 0.05
_DEFAULT_PROVISIONING_SECONDS = 60.0
"""The provisioning time that is assumed until one has been measured."""

BATCH_SIZE = 16
# Handles that are made much faster than they are worked on would only keep a newly bound one waiting in line.
_MAX_UNSTARTED = 32


class AutoscalingPolicy(NamedTuple):
    """A pool's `spec.autoscaling`."""

    maximum: int
    window: float


class RefreshPolicy(NamedTuple):
    """A pool's `spec.rollingRefresh`."""

    surge: int
    timeout: float


class BackoffPolicy(NamedTuple):
    """A pool's `spec.backOff`."""

    initial: float
    maximum: float


@dataclass(frozen=True)
class PoolPolicy:
    """The fields of a pool's spec that govern its size, with their defaults. Spans are in seconds, and None is off."""

    minimum: int
    autoscaling: AutoscalingPolicy | None
    scale_down_delay: float | None
    refresh: RefreshPolicy | None
    backoff: BackoffPolicy | None

    @classmethod
    def of(cls, spec: Json) -> Self:
        def seconds(path: str, default: str) -> float:
            section, _, field = path.rpartition(".")
            with as_not_ready(f"spec.{path}", "Invalid"):
                return parse_interval((spec.get(section, {}) if section else spec).get(field, default)).total_seconds()

        autoscaling = delay = refresh = backoff = None
        if "autoscaling" in spec:
            autoscaling = AutoscalingPolicy(spec["autoscaling"]["maxAvailable"], seconds("autoscaling.window", "30m"))
        if autoscaling or "scaleDownDelay" in spec:
            delay = seconds("scaleDownDelay", "5m")
        if "rollingRefresh" in spec:
            refresh = RefreshPolicy(spec["rollingRefresh"].get("maxSurge", 1), seconds("rollingRefresh.timeout", "30m"))
        if spec.get("deleteUnhealthyResourceHandles") or any(field in spec for field in _FIELDS_WITH_BACKOFF):
            backoff = BackoffPolicy(seconds("backOff.initial", "5s"), seconds("backOff.maximum", "10m"))
        return cls(int(spec.get("minAvailable", 0)), autoscaling, delay, refresh, backoff)


@dataclass(frozen=True)
class TargetSize:
    """How many free handles a pool should have."""

    size: int
    provisioning: int | None = None
    """How many seconds a handle takes to become warm, if that has been measured."""
    until: float | None = None
    """When the size may fall with no event, in seconds since the epoch."""


def target_size(pool: Json, policy: PoolPolicy, history: DemandHistory, now: float) -> TargetSize:
    """The pool's `minAvailable` or, with autoscaling, the size that recent claims call for."""
    if (autoscaling := policy.autoscaling) is None:
        return TargetSize(policy.minimum)
    # A pool that has been empty since a restart has only its status to go by.
    measured = history.provisioning or read_count(status_of(pool), "provisioningSeconds") or None
    provisioning = measured or _DEFAULT_PROVISIONING_SECONDS
    window = max(autoscaling.window, provisioning)
    size = handles_needed(history.claims, provisioning, window, now)
    until = next_demand_drop(history.claims, provisioning, window, now)
    wanted_at = timestamp_or_none(annotation(pool, WANTED_AT))
    if not size and wanted_at and (end := wanted_at.timestamp() + window) > now:
        size, until = 1, end
    size = max(policy.minimum, min(autoscaling.maximum, size))
    return TargetSize(size, measured, until if size > policy.minimum else None)


class ScaleDownTimer:
    """Keeps surplus handles for a while, since claims may yet take them. A restart begins the wait anew."""

    _since: float | None = None

    def due(self, count: int, size: int, delay: float | None, now: float) -> tuple[int, float | None]:
        """How many to delete now, and when to ask again."""
        if delay is None or count <= size:
            self._since = None
            return 0, None
        self._since = now if self._since is None else self._since
        return (count - size, None) if now >= self._since + delay else (0, self._since + delay)


def scale_down_candidates(free: Sequence[FreeHandle]) -> list[FreeHandle]:
    """The handles that scale-down may delete: not ignored ones, nor those that a scaling asked for."""
    return [each for each in free if not each.ignored and not each.scaling]


def in_deletion_order(free: Sequence[FreeHandle], revision: str) -> list[FreeHandle]:
    """The handles, least useful first: unhealthy, unready, outdated, and then oldest."""
    return sorted(free, key=lambda each: (each.healthy is not False, each.is_warm, each.revision == revision, each.age))


def handles_needed(claims: Sequence[float], provisioning: float, window: float, now: float) -> int:
    """The size that claims at these times, which are in order, call for. With none in the window it is zero."""
    recent = claims[bisect.bisect_right(claims, now - window) :]
    if not recent:
        return 0
    # Claims that come in bursts need room for the largest burst, which their mean rate does not show.
    burst = max(end + 1 - bisect.bisect_left(recent, at - provisioning) for end, at in enumerate(recent))
    expected = len(recent) / window * provisioning
    # The last moments count by themselves too, so that the pool is ahead of a rate that is still rising.
    latest = len(recent) - bisect.bisect_left(recent, now - provisioning)
    # One claim is no rate. In a trickle, each would have several handles made, only for them to be deleted unused.
    return max(burst, _poisson_size(max(expected, latest if latest > 1 else 0)))


def next_demand_drop(claims: Sequence[float], provisioning: float, window: float, now: float) -> float | None:
    """When a claim next stops counting, which is when `handles_needed` may fall with no event."""
    firsts = ((bisect.bisect_right(claims, now - span), span) for span in (provisioning, window))
    return min((claims[index] + span for index, span in firsts if index < len(claims)), default=None)


def _poisson_size(mean: float) -> int:
    """The fewest handles of which a Poisson number of claims with this mean seldom leaves none."""
    count, below = 0, 0.0
    while below < 1 - _MISS_RATE:
        below += math.exp(count * math.log(mean) - mean - math.lgamma(count + 1))
        count += 1
    return count


def unhealthy_handles(spec: Json, free: Sequence[FreeHandle]) -> list[FreeHandle]:
    """The handles that `deleteUnhealthyResourceHandles` deletes."""
    wanted = spec.get("deleteUnhealthyResourceHandles")
    return [each for each in free if each.healthy is False and not each.ignored] if wanted else []


def shortage(size: int, free: Sequence[FreeHandle]) -> int:
    """How many handles are missing for this size."""
    return max(0, size - len(free))


def creation_limit(spec: Json, size: int, free: Sequence[FreeHandle], is_busy: bool) -> int:
    """The most handles to make now. While claims are being bound, a pool that is half full makes only one."""
    unready = sum(each.ready is not True for each in free)
    unstarted = sum(not each.has_status and not each.ignored for each in free)
    batch = 1 if is_busy and len(free) * 2 >= size else BATCH_SIZE
    return int(max(0, min(batch, spec.get("maxUnready", math.inf) - unready, _MAX_UNSTARTED - unstarted)))
