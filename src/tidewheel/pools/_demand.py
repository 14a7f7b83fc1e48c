"""How many handles recent claims call for. No I/O.

A claim misses when the claims of one provisioning time before it have taken every ready handle. So the size that is
needed is the number of claims that may come within one provisioning time. Times are in seconds since the epoch.
"""

import bisect
import math
from collections.abc import Sequence

_MISSES = 0.05
UNTIMED = 60.0
"""The provisioning time that is assumed until one has been measured."""


def needed(claims: Sequence[float], provisioning: float, window: float, now: float) -> int:
    """`claims` are in order. None within the window means zero."""
    recent = claims[bisect.bisect_right(claims, now - window) :]
    if not recent:
        return 0
    # Claims that come in crowds need room for the largest crowd, which their mean rate does not show.
    crowd = max(end + 1 - bisect.bisect_left(recent, at - provisioning) for end, at in enumerate(recent))
    expected = len(recent) / window * provisioning
    # The last moments count by themselves too, so that the pool is ahead of a rate that is still rising.
    latest = len(recent) - bisect.bisect_left(recent, now - provisioning)
    # One claim is no rate. In a trickle, each would have several handles made, only for them to be deleted unused.
    return max(crowd, _covering(max(expected, latest if latest > 1 else 0)))


def next_fall(claims: Sequence[float], provisioning: float, window: float, now: float) -> float | None:
    """When a claim next stops counting, which is when `needed` may fall with no event."""
    firsts = ((bisect.bisect_right(claims, now - span), span) for span in (provisioning, window))
    return min((claims[index] + span for index, span in firsts if index < len(claims)), default=None)


def _covering(mean: float) -> int:
    """The fewest handles of which a Poisson number of claims with this mean seldom leaves none."""
    count, below = 0, 0.0
    while below < 1 - _MISSES:
        below += math.exp(count * math.log(mean) - mean - math.lgamma(count + 1))
        count += 1
    return count
