"""Services: long-running functions, such as servers, that run beside the reconcilers on every replica."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from tidewheel.client.limiter import set_priority
from tidewheel.objects.records import Record
from tidewheel.reconcilers.context.base import BaseContext
from tidewheel.reconcilers.options import Priority
from tidewheel.reconcilers.sources.reader import SourceSet
from tidewheel.reconcilers.sources.shared import SharedState
from tidewheel.reconcilers.sources.source import Source, SourceEvent
from tidewheel.reconcilers.specs import ServiceSpec
from tidewheel.runtime.engine import Runnable, StopOrder
from tidewheel.runtime.observability.logs import logger_of
from tidewheel.runtime.tasks import end_tasks
from tidewheel.typed.kinds import KindRef, Object, kind_name

if TYPE_CHECKING:
    from tidewheel.client.public.client import Client

Subscriber = Callable[[str | None, str], object]


class ServiceContext(BaseContext):
    """What a service is given, for reading and writing. Any number of its tasks may use it at once.

    There is no object at hand, so name the `namespace` in each call, unless the service or the `Watch` does.
    """

    __slots__ = ("_runner",)

    def __init__(self, runner: "ServiceRunner") -> None:
        self._runner = runner
        self._sources, self._namespace = runner.sources, runner.spec.namespace

    @property
    def logger(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger that is named `<module>.<service>`."""
        return logging.LoggerAdapter(logger_of(self._runner.spec.function, self._runner.spec.name), {})

    @property
    def client(self) -> "Client":
        """A `Client` on the operator's own connections, like `Context.client`."""
        from tidewheel.reconcilers.context.client import client_of

        return client_of(self)

    def set_priority(self, priority: Priority) -> None:
        """Set the priority of the current task's requests."""
        set_priority(priority)

    def event(self, reason: str, message: str, *, about: Object, warning: bool = False) -> None:
        """Queue an Event `about` an object that was read. It never blocks, and may be dropped."""
        self._post_event(self._reference(about), reason, message, warning)

    def subscribe(self, kind: KindRef, callback: Subscriber) -> None:
        """Call `callback(namespace, name)` after each later change of an object of the kind. It must not block.

        Raises `NotCached` if the kind is not in `watches`.
        """
        self._runner.subscribers.setdefault(self._sources.readable(kind_name(kind)).name, []).append(callback)


class ServiceRunner(Runnable):
    """Opens one service's watches, and starts its function once they are cached."""

    stop_order = StopOrder.SERVICES

    def __init__(self, shared: SharedState, spec: ServiceSpec) -> None:
        self.spec = spec
        self.is_behind_service = bool(spec.exposes)
        self.subscribers: dict[str, list[Subscriber]] = {}
        watched = [Source(shared.engine, watch, self._changed, self._start_if_cached) for watch in spec.watches]
        self.sources = SourceSet(shared, "service", spec.name, watched)
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self.sources.shared.on_discovery(self._serve)

    def waiting_for(self) -> list[str]:
        return self.sources.waiting_for()

    async def close(self) -> None:
        await end_tasks([self._task] if self._task else [])
        self.sources.close()

    def _serve(self) -> None:
        self.sources.serve()
        self._start_if_cached()

    def _start_if_cached(self) -> None:
        if self._task is None and self.sources.is_ready(None) and not self.sources.unserved:
            self._task = self.sources.engine.spawn(self._run(), f"service {self.spec.name}")

    async def _run(self) -> None:
        set_priority(Priority.NORMAL)
        await self.spec.function(ServiceContext(self))

    def _changed(self, source: Source, record: Record, event: SourceEvent) -> None:
        for callback in self.subscribers.get(source.name, ()):
            try:
                callback(*record.key)
            except Exception as error:
                source.warn_skipped(record, f"a subscription of {self.spec.name!r}", error)
