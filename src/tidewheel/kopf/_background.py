"""The daemons and timers of one object: which should run, and what they have in common."""

import abc
from collections.abc import Callable
from typing import Protocol

from tidewheel.kopf._bodies import Body, show
from tidewheel.kopf._digests import fingerprint
from tidewheel.kopf._filters import Kwargs
from tidewheel.kopf._handlers import BackgroundHandler
from tidewheel.kopf._kinds import Kind
from tidewheel.kopf._logs import ObjectLogger
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._patches import Patch
from tidewheel.kopf._stopping import DaemonStopped, DaemonStoppingReason
from tidewheel.kopf._tracked import Tracked


class Host(Protocol):
    """The controller, as daemons and timers see it."""

    operator: Operator
    kind: Kind
    is_active: bool

    async def send(self, tracked: Tracked, patch: Patch) -> None:
        """Write the patch now if that can be done, and otherwise later."""

    def reconsider(self, tracked: Tracked) -> None: ...


class Runner(abc.ABC):
    __slots__ = ("background", "kwargs", "stopped")
    handler: BackgroundHandler

    def __init__(self, background: "Background", handler: BackgroundHandler) -> None:
        host, tracked = background.host, background.tracked
        self.background = background
        self.stopped = DaemonStopped(host.operator.engine.timers, blocking=not handler.is_async)
        self.kwargs = host.kind.kwargs(tracked.record, background.body, Patch(), tracked.memo, ObjectLogger)
        self.kwargs["stopped"] = self.stopped

    def initial_delay(self) -> float:
        delay = self.handler.initial_delay
        return float(
            delay(**self.kwargs, **self.background.host.operator.indexes.by_id) if callable(delay) else delay or 0
        )

    async def send_patch(self) -> None:
        patch, self.kwargs["patch"] = self.kwargs["patch"], Patch()
        await self.background.host.send(self.background.tracked, patch)
        show(self.background.body, self.background.tracked.record)

    @abc.abstractmethod
    def start(self) -> None: ...

    @abc.abstractmethod
    def stop(self, reason: DaemonStoppingReason) -> None:
        """Begin to stop. `Background.ended` is called when it has, which may be at once."""

    @property
    @abc.abstractmethod
    def holds_object(self) -> bool:
        """Whether the object's deletion must wait for it."""

    def edited(self) -> None:  # noqa: B027
        """The object's essence has changed."""


class Background:
    __slots__ = ("body", "edited_at", "essence", "host", "retired", "runners", "tracked")

    def __init__(self, host: Host, tracked: Tracked) -> None:
        self.host = host
        self.tracked = tracked
        self.body = Body(tracked.record)
        """Follows the object."""
        self.runners: dict[str, Runner] = {}
        self.retired: tuple[str, ...] = ()
        """Those that ended by themselves, and are not started again."""
        self.essence = ""
        self.edited_at = 0.0

    @property
    def holds_object(self) -> bool:
        return any(runner.holds_object for runner in self.runners.values())

    def adjust(
        self, wanted: dict[str, BackgroundHandler], make: Callable[["Background", BackgroundHandler], Runner]
    ) -> None:
        """Start and stop runners so that the wanted ones run. One that is stopping is restarted when it has ended."""
        show(self.body, self.tracked.record)
        if self.host.kind.has_idle_timers:
            self._note_edits()
        for handler_id, runner in list(self.runners.items()):
            if handler_id not in wanted:
                runner.stop(DaemonStoppingReason.FILTERS_MISMATCH)
        for handler_id, handler in wanted.items():
            if handler_id not in self.runners:
                runner = make(self, handler)
                runner.start()
                self.runners[handler_id] = runner

    def stop(self, reason: DaemonStoppingReason) -> None:
        for runner in list(self.runners.values()):
            runner.stop(reason)

    def ended(self, runner: Runner) -> None:
        del self.runners[runner.handler.id]
        if runner.stopped:
            self.host.reconsider(self.tracked)
        else:
            self.retired += (runner.handler.id,)

    def _note_edits(self) -> None:
        essence = fingerprint(self.host.kind.essences.current(self.body), "")
        if essence != self.essence:
            self.essence, self.edited_at = essence, self.host.operator.engine.clock.monotonic()
            for runner in self.runners.values():
                runner.edited()


def wanted_for(kind: Kind, tracked: Tracked, kwargs: Kwargs) -> dict[str, BackgroundHandler]:
    retired = tracked.background.retired if tracked.background else ()
    wanted: dict[str, BackgroundHandler] = {}
    for handler in kind.background:
        if (
            handler.id not in retired
            and handler.id not in wanted
            and handler.filters.fit_object(kwargs["body"], kwargs)
        ):
            wanted[handler.id] = handler
    return wanted
