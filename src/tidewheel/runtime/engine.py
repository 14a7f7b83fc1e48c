"""The `Engine`, which holds what all the parts of one operator share, and `Runnable`, the interface of such a part."""

import asyncio
import enum
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable, Mapping
from types import CodeType
from typing import TYPE_CHECKING, Any

from tidewheel.client.api import RestClient
from tidewheel.client.clock import Clock
from tidewheel.runtime.cache.discovery import DiscoveryCache
from tidewheel.runtime.cache.informers import Informers
from tidewheel.runtime.drain import Drain
from tidewheel.runtime.election.shards import Shards
from tidewheel.runtime.election.terms import Term
from tidewheel.runtime.observability.events import Events
from tidewheel.runtime.observability.logs import LogOnce
from tidewheel.runtime.queue import K, WorkQueue
from tidewheel.runtime.tasks import end_tasks
from tidewheel.runtime.timers import Timers
from tidewheel.runtime.writes import Writer

if TYPE_CHECKING:
    from tidewheel.runtime.observability.metrics import Metrics
    from tidewheel.runtime.observability.tracing.spans import Tracer


class StopOrder(enum.Enum):
    """The groups in which runnables are closed, first to last. Those of one group are closed at the same time."""

    CONTROLLERS = enum.auto()
    SERVICES = enum.auto()
    CACHES = enum.auto()
    # Another replica takes over as soon as a Lease or a peering entry is released.
    ELECTION = enum.auto()
    # The last writes of all the others may need our own webhooks.
    WEBHOOKS = enum.auto()


class Runnable:
    """A part of an operator that the `ControllerManager` starts and closes, such as a reconciler or a webhook server.

    By default each method does nothing. All are called on the operator's event loop.
    """

    stop_order = StopOrder.CONTROLLERS
    is_behind_service = False
    """Whether, in a pod, requests reach it through a Kubernetes Service. The operator then drains before it stops."""

    async def start(self) -> None:
        """Begin to work, and return. The served kinds are known by now, but the served namespaces are not."""

    def on_stopping(self) -> None:
        """Note that the operator has begun to stop. No runnable has been closed yet."""

    async def close(self) -> None:
        """Finish or cancel the work. This is also called if `start` failed or was cancelled."""

    def waiting_for(self) -> Iterable[str]:
        """Name what is still needed before the operator is ready, such as "the list of v1/Pod"."""
        return ()

    def needs_service(self) -> bool:
        """Whether the operator can finish starting only once its own Service sends requests to it."""
        return False

    def stalls(self) -> Mapping[str, float]:
        """Describe each kind of work that can get stuck, with the seconds for which it has made no progress."""
        return {}

    def set_paused(self, paused: bool) -> None:
        """Stop or resume the handling of objects."""

    def on_terms_opened(self) -> None:
        """Begin with the objects of the shards that this replica has just taken over."""

    async def drain_term(self, term: Term) -> None:
        """Stop the background work of a shard that is being handed over, and write what is left."""

    def on_term_ended(self, term: Term) -> None:
        """Forget the work of a shard, which another replica may be doing already."""


class Engine:
    """The client, caches, timers and background tasks of one operator. Make it on the operator's event loop."""

    def __init__(
        self, client: RestClient, field_manager: str, clock: Clock | None = None, metrics: "Metrics | None" = None
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.client = client
        self.metrics = metrics
        if metrics is not None:
            client.on_request = metrics.requested
        self.tracer: Tracer | None = None
        """What makes spans, if the operator is traced. It is set before any runnable is made."""
        self.clock = clock or Clock()
        self.timers = Timers(self.clock)
        self.log_once = LogOnce(self.clock)
        self.informers = Informers(client, self.log_once, self.spawn)
        self.discovery = DiscoveryCache(client, self.informers, self.timers, self.log_once)
        self.writer = Writer(client, self.informers, field_manager)
        self.events = Events(client, self.timers, self.log_once)
        self.shards: Shards | None = None
        """The shards that this replica holds, or None without an election. It is set before any controller is made."""
        self.runnables: list[Runnable] = []
        """The runnables that have been started."""
        self.callers: dict[CodeType, Callable[[Mapping[str, Any]], str]] = {}
        """The functions that call the user's code. Each has a way to name that code, given its local variables."""
        self.drain = Drain(self.timers)
        self.stopping = asyncio.Event()
        self.failure: BaseException | None = None
        """Why the operator stops, if it was not asked to."""
        self._pauses: set[Hashable] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def paused(self) -> bool:
        """Whether the handling of objects is paused."""
        return bool(self._pauses)

    def set_paused(self, cause: Hashable, paused: bool) -> None:
        """Add or remove one cause for a pause. While there is any, no object is handled."""
        before = self.paused
        (self._pauses.add if paused else self._pauses.discard)(cause)
        if self.paused != before:
            for runnable in self.runnables:
                runnable.set_paused(self.paused)

    def waiting_for(self) -> list[str]:
        """Name what the operator still needs before it is ready."""
        if not self.discovery.complete:
            return ["its startup and the first contact with the cluster"]
        return sorted({what for runnable in self.runnables for what in runnable.waiting_for()})

    def queue(self, name: str, handle: Callable[[K], Awaitable[None]], limit: int | None = None) -> WorkQueue[K]:
        """Make a work queue that shows in the metrics, if they are served."""
        if self.metrics is None:
            return WorkQueue(handle, self.timers, limit)
        return self.metrics.queue(name, handle, self.timers, limit)

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        """Run a task until it returns or the engine closes. If it fails, the operator stops with its error."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._task_done)
        return task

    def stop(self, failure: BaseException | None = None) -> None:
        """Ask the operator to stop. Only the first failure is kept."""
        self.failure = self.failure or failure
        self.stopping.set()

    async def close(self) -> None:
        """End every task, watch, timer and connection."""
        while self._tasks:  # A task may open a watch as it ends.
            await end_tasks(self._tasks)
        await self.events.close()
        self.timers.close()
        await self.client.close()

    def _task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.stop(error)
