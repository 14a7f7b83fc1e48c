"""How long each entry of a handle waits after the API server has refused it. No I/O."""

from dataclasses import dataclass

from tidewheel.objects.backoff import backoff
from tidewheel.pools._obstacles import Obstacle

_FIRST, _LONGEST = 0.1, 30.0


@dataclass(frozen=True)
class _Write:
    inputs: object
    until: float
    obstacle: Obstacle


class Setbacks:
    """Each try to create costs two writes of the status, which wake every other operator to try as well."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._writes: dict[int, _Write] = {}

    def note(self, index: int) -> float:
        """Count a failure, and return the seconds until the next try."""
        self._counts[index] = self._counts.get(index, 0) + 1
        return backoff(self._counts[index], _FIRST, _LONGEST)

    def hold(self, index: int, inputs: object, until: float, obstacle: Obstacle) -> None:
        self._writes[index] = _Write(inputs, until, obstacle)

    def refusal(self, index: int, inputs: object, now: float) -> tuple[Obstacle | None, float]:
        """Why a write from these inputs failed, if one did, and the seconds until it may be sent again."""
        write = self._writes.get(index)
        return (write.obstacle, write.until - now) if write and write.inputs == inputs else (None, 0.0)

    def clear(self, index: int) -> None:
        self._counts.pop(index, None)
        self._writes.pop(index, None)
