"""Keeps attempts to get credentials apart while they keep going wrong."""

import math

_FIRST_GAP = 1.0
_LONGEST_GAP = 30.0


class Pace:
    """The gap after a setback doubles from 1 s to 30 s, and starts afresh after a calm spell."""

    def __init__(self) -> None:
        self._last = -math.inf
        self._gap = 0.0

    @property
    def next_attempt(self) -> float:
        return self._last + self._gap

    def allows(self, now: float) -> bool:
        # A clock that was set back must not lengthen the gap.
        return not self._last <= now < self.next_attempt

    def note_setback(self, now: float) -> None:
        calm = now - self._last > 4 * _LONGEST_GAP
        self._gap = _FIRST_GAP if calm else min(2 * self._gap, _LONGEST_GAP)
        self._last = now
