"""The back-off of a handle's entries whose requests fail."""

from dataclasses import dataclass

from tidewheel.helpers import backoff
from tidewheel.pools.api.conditions import NotReady

_FIRST_DELAY, _MAX_DELAY = 0.1, 30.0
# The server admits by a cache of its own, which may show a change of the quota later than ours does.
_AFTER_QUOTA_CHANGED = 1.0


@dataclass
class EntryRetry:
    """The back-off of one entry whose requests fail."""

    failures: int = 0
    inputs: object = None
    """What the last refused write was made from."""
    problem: NotReady | None = None
    due: float = 0.0
    """When that write may be sent again. Each try to create writes the status twice, which wakes every replica."""
    quota: tuple[str, str] | None = None
    """The namespace and name of the quota that refused it, if one did."""
    quota_version: str | None = ""

    def next_delay(self) -> float:
        """Count a failure, and return the seconds until the next try."""
        self.failures += 1
        return backoff(self.failures, _FIRST_DELAY, _MAX_DELAY)

    def pending(self, inputs: object, now: float) -> tuple[NotReady | None, float]:
        """Why a write from these inputs failed, if one did, and the seconds until it may be sent again."""
        return (self.problem, self.due - now) if self.inputs == inputs else (None, 0.0)

    def observe_quota(self, version: str | None, now: float) -> None:
        """Bring the next try forward if the quota has changed. The version of a deleted one is None."""
        if self.quota_version != version:
            self.quota_version, self.due = version, min(self.due, now + _AFTER_QUOTA_CHANGED)


class Retries(dict[int, EntryRetry]):
    """A handle's back-offs, by the index of the entry."""
