"""Rules: what a test holds of a fault it has ordered. Tests use them from one thread and the proxy from another."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, Self, TypeVar

from tidewheel.objects.errors import TidewheelError

_T = TypeVar("_T")


class Rule(Generic[_T]):
    """A fault that applies until it is used up or lifted. As a context manager, it is lifted on leaving."""

    def __init__(self, times: int | None) -> None:
        if times is not None and times < 1:
            raise TidewheelError(f"A rule cannot apply {times} times. Give 1 or more, or None for until it is lifted.")
        self._left = times
        self._hits: list[_T] = []
        self._changed = threading.Condition()
        self._lifted: Future[bool] = Future()
        # A running future cannot be cancelled, which one waiter going away would otherwise do for all.
        self._lifted.set_running_or_notify_cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lift()

    @property
    def hits(self) -> list[_T]:
        """The requests, or watch events, that the fault has struck so far."""
        with self._changed:
            return list(self._hits)

    def wait(self, count: int = 1, timeout: float = 30) -> _T:
        """Block until the fault has struck this many times, and return what it struck that time."""
        with self._changed:
            if not self._changed.wait_for(lambda: len(self._hits) >= count, timeout):
                raise TimeoutError(f"The rule struck {len(self._hits)} times in {timeout} s, not {count}.")
            return self._hits[count - 1]

    def lift(self) -> None:
        """Stop applying, and let through whatever is held."""
        self._end(deliver=True)

    def discard(self) -> None:
        """Stop applying, and throw away whatever is held."""
        self._end(deliver=False)

    def _end(self, *, deliver: bool) -> None:
        with self._changed:
            self._left = 0
            if not self._lifted.done():
                self._lifted.set_result(deliver)

    def _claim(self, applies: Callable[[], object]) -> bool:
        with self._changed:
            if self._left == 0 or not applies():
                return False
            if self._left is not None:
                self._left -= 1
            return True

    def _strike(self, victim: _T) -> None:
        with self._changed:
            self._hits.append(victim)
            self._changed.notify_all()

    async def _hold(self, victim: _T) -> bool:
        """Wait until the rule ends, and return whether to deliver what was held."""
        self._strike(victim)
        return await asyncio.wrap_future(self._lifted)
