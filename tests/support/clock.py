"""Time that passes only when a test says so."""

import asyncio
import contextvars
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


async def settle():
    """Let tasks and callbacks that wait only for each other run until they rest."""
    for _ in range(50):
        await asyncio.sleep(0)


@dataclass(eq=False)
class _Alarm:
    when: float
    callback: object
    context: object
    pending: set

    def cancel(self):
        self.pending.discard(self)


class ManualClock:
    def __init__(self):
        self.alarms = set()
        self._elapsed = 0.0

    def monotonic(self):
        return self._elapsed

    def now(self):
        return NOON + timedelta(seconds=self._elapsed)

    def call_later(self, seconds, callback):
        alarm = _Alarm(self._elapsed + seconds, callback, contextvars.copy_context(), self.alarms)
        self.alarms.add(alarm)
        return alarm

    def tick(self, seconds):
        """Move on, calling each alarm at its time."""
        end = self._elapsed + seconds
        while self._ring(end):
            pass
        self._elapsed = end

    async def advance(self, seconds):
        """Like `tick`, but tasks run between the alarms."""
        end = self._elapsed + seconds
        await settle()
        while self._ring(end):
            await settle()
        self._elapsed = end

    def _ring(self, end):
        alarm = min(self.alarms, key=lambda alarm: alarm.when, default=None)
        if alarm is None or alarm.when > end:
            return False
        alarm.cancel()
        self._elapsed = alarm.when
        alarm.context.run(alarm.callback)
        return True
