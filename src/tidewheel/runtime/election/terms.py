"""One unbroken spell of holding one shard."""

import asyncio
import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from tidewheel.client.fence import current_fence

INHERITED = "what the last holder left"


def uptime() -> float:
    """A monotonic clock that goes on while the machine is suspended, as the other replicas' do."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.monotonic()


class Term:
    """The campaign's thread sets `until`. Either thread may end it, and nothing revives it."""

    def __init__(self, shard: int, until: float, unattended_since: float) -> None:
        self.shard = shard
        self.until = until
        self.unattended_since = unattended_since
        """Until when the last holder is known to have dealt with every deletion."""
        self.owed: dict[Hashable, float] = {INHERITED: unattended_since}
        """Since when each thing has been waiting that no list would show to a successor."""
        self.is_open = False
        self.is_over = False
        self.tasks: set[asyncio.Task[object]] = set()

    def is_valid(self) -> bool:
        """It reads the clock, since after a pause of the whole process no timer has fired yet."""
        if uptime() >= self.until:
            self.is_over = True
        return not self.is_over

    def attended_until(self, now: float) -> float:
        # A copy, since the other thread changes it.
        return min(self.owed.copy().values(), default=now)

    @contextmanager
    def working(self) -> Iterator[None]:
        """A handover waits for this block. If the term is lost, its writes are refused and it is broken off."""
        task = asyncio.current_task()
        assert task is not None
        self.tasks.add(task)
        token = current_fence.set(self)
        try:
            yield
        except asyncio.CancelledError:
            if task in self.tasks or task.uncancel():
                raise
        finally:
            self.tasks.discard(task)
            current_fence.reset(token)

    def break_off(self) -> None:
        self.is_open, self.is_over = False, True
        while self.tasks:
            self.tasks.pop().cancel()
