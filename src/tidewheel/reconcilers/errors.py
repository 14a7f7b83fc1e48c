"""The exceptions that a reconciler raises to say that it cannot finish, and those that its calls raise."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from tidewheel.objects.errors import TidewheelError

if TYPE_CHECKING:
    from tidewheel.readiness import Verdict


class TerminalError(Exception):
    """Raise this when trying again is useless. The object is `Stalled`, with this `reason`, until its spec changes."""

    def __init__(self, message: str, *, reason: str = "TerminalError") -> None:
        super().__init__(message)
        self.reason = reason


class Pending(Exception):
    """Raise this when something that the reconcile needs is not there yet, which is no error.

    `Ready` is false with this message and `reason`. The next reconcile comes when a child or a watched object changes,
    or else after `retry_after` seconds.
    """

    def __init__(self, message: str, *, reason: str = "Pending", retry_after: float | timedelta = 60) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after = retry_after


class StepNotReady(Pending):
    """Raised by `ctx.require`. It has the children that are not ready, and the names of those that later steps made."""

    def __init__(self, waiting_for: str, unready: "Sequence[tuple[str, Verdict]]", held_back: Sequence[str]) -> None:
        super().__init__(f"{waiting_for} is not ready.", reason="ChildNotReady")
        self.unready, self.held_back = unready, held_back


class Paused(Exception):
    """Raise this to leave the object as it is. Nothing is pruned, and the condition `Paused` has this `reason`.

    The next reconcile comes when the object, a child or a watched object changes.
    """

    def __init__(self, message: str = "Reconciliation is paused.", *, reason: str = "Paused") -> None:
        super().__init__(message)
        self.reason = reason


class NotOwned(TidewheelError):
    """Raised by `ctx.apply` and `ctx.ensure` if an object of that name exists, and is not this parent's child."""


class NotCached(TidewheelError):
    """Raised by a cached read of a kind that is not declared, or that is not cached for that namespace."""


class WatchFailing(NotCached):
    """The kind has never been cached, because its watch is refused or fails."""


def kind_not_served(kind: str) -> Pending:
    """Return the error for a kind that the cluster lacks. Its arrival wakes the object, so the delay is a fallback."""
    return Pending(f"The cluster does not serve {kind}.", reason="KindNotServed", retry_after=3600)
