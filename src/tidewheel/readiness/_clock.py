"""The time that a wait runs on. It is monotonic, so setting the system's clock moves no deadline."""

import asyncio
import math
from collections.abc import Callable
from typing import Protocol


class _Alarm(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def call_later(self, seconds: float, callback: Callable[[], None]) -> _Alarm: ...


class LoopClock:
    def monotonic(self) -> float:
        return asyncio.get_running_loop().time()

    def call_later(self, seconds: float, callback: Callable[[], None]) -> _Alarm:
        return asyncio.get_running_loop().call_later(seconds, callback)


async def wait_for(event: asyncio.Event, clock: Clock, seconds: float) -> None:
    """Return when the event is set or the time is up, and leave the event clear."""
    alarm = clock.call_later(seconds, event.set) if math.isfinite(seconds) else None
    try:
        await event.wait()
        event.clear()
    finally:
        if alarm is not None:
            alarm.cancel()
