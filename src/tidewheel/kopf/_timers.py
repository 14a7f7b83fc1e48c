"""Timers. Between two calls a timer is an entry in the heap of deadlines, with no task."""

from tidewheel.kopf._background import Background, Runner
from tidewheel.kopf._context import handled_body
from tidewheel.kopf._handlers import TimerHandler
from tidewheel.kopf._patches import add_result
from tidewheel.kopf._progress import Progress
from tidewheel.kopf._stopping import DaemonStoppingReason, raise_flag
from tidewheel.runtime.queue import WorkQueue


class Timer(Runner):
    __slots__ = ("_awaits_edit", "_beat", "_calling", "_progress", "_queue", "handler")
    handler: TimerHandler

    def __init__(self, background: Background, handler: TimerHandler, queue: WorkQueue["Timer"]) -> None:
        super().__init__(background, handler)
        self.handler = handler
        self._queue = queue
        self._progress: Progress | None = None
        self._calling = self._awaits_edit = False
        self._beat: float | None = None
        """When a sharp timer's next call is due. Counting from it keeps lateness from adding up."""

    def __str__(self) -> str:
        return f"{self.handler} of {self.background.tracked}"

    @property
    def holds_object(self) -> bool:
        return self._calling

    def start(self) -> None:
        self._queue.add_after(self, self.initial_delay())

    def stop(self, reason: DaemonStoppingReason) -> None:
        raise_flag(self.stopped, reason)
        if not self._calling:
            self._queue.forget(self)
            self.background.ended(self)

    def edited(self) -> None:
        if self._awaits_edit:
            self._awaits_edit = False
            self._queue.add(self)

    async def tick(self) -> None:
        if (term := self.background.tracked.term) is None:
            await self._tick()
        elif term.is_valid():
            with term.working():
                await self._tick()

    async def _tick(self) -> None:
        background, handler = self.background, self.handler
        operator = background.host.operator
        clock = operator.engine.clock
        if self.stopped.reason is not None:
            return
        began = clock.monotonic()
        if handler.idle is not None and (rest := background.edited_at + handler.idle - began) > 0:
            self._beat = None
            self._queue.add_after(self, rest)
            return
        progress = self._progress or Progress(clock.now())
        handled_body.set(background.body)
        self._calling = True
        try:
            outcome = await operator.caller.attempt(handler, self.kwargs, progress)
            if outcome.result is not None:
                add_result(self.kwargs["patch"], handler.id, outcome.result)
            if self.kwargs["patch"]:
                await self.send_patch()
        finally:
            self._calling = False
            if self.stopped.reason is not None:
                background.ended(self)
        if self.stopped.reason is None:
            self._plan(progress, began)

    def _plan(self, progress: Progress, began: float) -> None:
        handler, clock = self.handler, self.background.host.operator.engine.clock
        beat, self._beat, self._progress = self._beat or began, None, None
        if not progress.finished:
            self._progress = progress
            self._queue.add_after(self, progress.wait(clock.now()))
        elif handler.interval and handler.sharp:
            now = clock.monotonic()
            self._beat = now + handler.interval - (now - beat) % handler.interval
            self._queue.add_after(self, self._beat - now)
        elif handler.interval is not None:
            self._queue.add_after(self, handler.interval)
        elif handler.idle is None:
            self.background.ended(self)
        elif self.background.edited_at > began:
            self._queue.add(self)
        else:
            self._awaits_edit = True
