"""The work queue. Its metrics are in `observability/metrics.py`.

It holds keys, not events: duplicates collapse, a key never runs twice at once, and one added while it runs runs once
more. Higher priorities go first. There is no fixed number of workers. Keys are started for as long as few of the
running ones are throttled by a `PriorityLimiter`, so slow handlers overlap freely, while a backlog that waits for the
API server or for a thread stays in the queue, where it costs next to nothing.
"""

import asyncio
import contextvars
import logging
import math
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from tidewheel.client.limiter import NORMAL, current_work
from tidewheel.objects.backoff import backoff
from tidewheel.runtime.tasks import end_tasks
from tidewheel.runtime.timers import Deadline, Timers

K = TypeVar("K", bound=Hashable)

_BATCH = 32
"""Keys started in one turn of the loop. They show whether they are throttled before more follow."""
_MAX_THROTTLED = 16

logger = logging.getLogger("tidewheel.queue")


class _RunningKey:
    __slots__ = ("again", "priority", "queue", "task")
    task: asyncio.Task[None]

    def __init__(self, queue: "WorkQueue[K]", priority: int) -> None:
        self.queue = queue
        self.priority = priority
        self.again: int | None = None

    def throttled(self, change: int) -> None:
        self.queue._throttled[self.priority] += change
        if change < 0:
            self.queue._schedule_admit()


class WorkQueue(Generic[K]):
    """Calls `handle` for each key that is added, at most `limit` at once, and retries with back-off if it raises."""

    def __init__(self, handle: Callable[[K], Awaitable[None]], timers: Timers, limit: int | None = None) -> None:
        self._handle = handle
        self._timers = timers
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._ready: dict[K, int] = {}
        # A key that was promoted or forgotten stays in its old deque, and is skipped there.
        self._by_priority: dict[int, deque[K]] = {}
        self._later: dict[K, tuple[Deadline, int]] = {}
        self._running: dict[K, _RunningKey] = {}
        self._failures: dict[K, int] = {}
        self._throttled: Counter[int] = Counter()
        self._admit_scheduled = self._paused = self._closed = False
        self._progressed_at = timers.clock.monotonic()

    def __len__(self) -> int:
        """The keys that are ready or running."""
        return len(self._ready) + len(self._running)

    def add(self, key: K, priority: int = NORMAL) -> None:
        """Queue a key, or raise its priority if it is queued already."""
        if (run := self._running.get(key)) is not None:
            run.again = priority if run.again is None else max(run.again, priority)
        elif (queued := self._ready.get(key)) is None or queued < priority:
            if not self._ready:
                self._progressed_at = self._timers.clock.monotonic()
            self._ready[key] = priority
            if priority not in self._by_priority:
                self._by_priority = dict(sorted({**self._by_priority, priority: deque()}.items(), reverse=True))
            self._by_priority[priority].append(key)
            self._schedule_admit()

    def add_after(self, key: K, seconds: float, priority: int = NORMAL) -> None:
        """Queue a key after a delay. Of two requests for one key, the earlier time and the higher priority stand."""
        if seconds <= 0:
            self.add(key, priority)
            return
        when = self._timers.clock.monotonic() + seconds
        if (known := self._later.get(key)) is not None:
            priority = max(priority, known[1])
            if known[0].when <= when:
                self._later[key] = (known[0], priority)
                return
            known[0].cancel()
        self._later[key] = (self._timers.at(when, partial(self._due, key)), priority)

    def forget(self, key: K) -> None:
        """Remove a key from the queue, with its delay and its count of failures."""
        self._ready.pop(key, None)
        self._failures.pop(key, None)
        if known := self._later.pop(key, None):
            known[0].cancel()

    def pause(self) -> None:
        """Start no key until `resume`. Those that are running go on."""
        self._paused = True

    def resume(self) -> None:
        self._paused, self._progressed_at = False, self._timers.clock.monotonic()
        self._schedule_admit()

    def next_due(self) -> float:
        """Return the monotonic time at which the first delayed key is due, or infinity if there is none."""
        return min((deadline.when for deadline, _ in self._later.values()), default=math.inf)

    def stuck_for(self) -> float:
        """Return the seconds for which keys have been waiting or throttled while none began or ended."""
        if self._paused or not (self._ready or self._throttled.total()):
            return 0.0
        return self._timers.clock.monotonic() - self._progressed_at

    async def close(self, grace: float = 0.0) -> None:
        """Start nothing more, and cancel what is still running after `grace` seconds."""
        self._closed = True
        await end_tasks([run.task for run in self._running.values()], grace)
        for key in list(self._later):
            self.forget(key)

    def _due(self, key: K) -> None:
        self.add(key, self._later.pop(key)[1])

    def _schedule_admit(self) -> None:
        if self._ready and not self._admit_scheduled:
            self._admit_scheduled = True
            self._loop.call_soon(self._admit)

    def _admit(self) -> None:
        self._admit_scheduled = False
        if self._paused or self._closed:
            return
        room = _BATCH if self._limit is None else min(_BATCH, self._limit - len(self._running))
        throttled, started = 0, False
        for priority, keys in self._by_priority.items():
            throttled += self._throttled[priority]
            while keys and room > 0 and throttled < _MAX_THROTTLED:
                key = keys.popleft()
                if self._ready.get(key) == priority:
                    del self._ready[key]
                    run = self._running[key] = _RunningKey(self, priority)
                    run.task = self._loop.create_task(self._run(key, run), context=self._context.copy())
                    room, started = room - 1, True
        if started:
            if not self._ready:
                self._ready.clear()  # A dict keeps the room that a backlog took until it is cleared.
            self._progressed_at = self._timers.clock.monotonic()
            self._schedule_admit()

    async def _run(self, key: K, run: _RunningKey) -> None:
        current_work.set(run)
        try:
            await self._handle(key)
            self._failures.pop(key, None)
        except (Exception, asyncio.CancelledError):
            # While the queue is open, a cancellation is the handler's own, and must not lose the key.
            if self._closed:
                return
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            delay = backoff(failures, 0.005, 1000.0)
            logger.exception("Work on %s failed, and will be tried again in %.3g s.", key, delay)
            self.add_after(key, delay, run.priority)
        finally:
            del self._running[key]
            # `run` refers to the task, and so to this context. That cycle would keep all of it until a collection.
            current_work.set(None)
            self._progressed_at = self._timers.clock.monotonic()
            if run.again is not None:
                self.add(key, run.again)
            self._schedule_admit()
