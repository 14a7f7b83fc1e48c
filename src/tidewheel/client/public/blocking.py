"""Calling coroutines from blocking code, on an event loop that runs in another thread."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, TypeVar

from tidewheel.client.errors import Unreachable
from tidewheel.client.fence import Fence, current_fence
from tidewheel.client.public.waiting import first_to_end

_T = TypeVar("_T")
# Ctrl-C does not interrupt a wait for a lock on Windows, nor anywhere if another thread receives the signal.
_SIGNAL_CHECK = 0.2
_CLOSING_AT_EXIT = 1.0

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process ID, since a forked process has no thread that runs its parent's."""
_open_streams: set[object] = set()
"""Kept from the cycle collector, which would close a stream and the streams inside it all at once."""


class LoopCaller:
    """Runs coroutines on an event loop and waits for them. Whatever interrupts the wait cancels the coroutine.

    The loop is by default one that the process shares, in a daemon thread. Calls have the context variables of their
    thread, and any `fence` that is given. Setting `stopping` ends the iterations that have no end of their own.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop | None = None,
        fence: Fence | None = None,
        stopping: asyncio.Event | None = None,
    ) -> None:
        self._loop, self._fence, self._stopping = loop, fence, stopping

    def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Return a coroutine's result, or raise its error."""
        __tracebackhide__ = True
        loop = self._loop or _shared_loop()
        if asyncio._get_running_loop() is loop:
            work.close()
            raise RuntimeError("A blocking call cannot be made on the event loop that has to answer it.")
        context = contextvars.copy_context()
        if self._fence is not None:
            # A thread that a reconciler starts for itself has none of the reconcile's context variables.
            context.run(current_fence.set, self._fence)
        future = context.run(asyncio.run_coroutine_threadsafe, work, loop)
        try:
            while not concurrent.futures.wait([future], _SIGNAL_CHECK).done and not future.cancelled():
                pass
            return future.result()
        finally:
            future.cancel()

    def iterate(self, stream: AsyncIterator[_T], *, is_endless: bool = False) -> Iterator[_T]:
        """Yield a stream's items. The loop closes a stream that is dropped before its end."""
        _open_streams.add(stream)
        try:
            while items := self.run(self._next(stream, is_endless)):
                yield items[0]
        finally:
            _open_streams.discard(stream)

    @contextmanager
    def enter(self, manager: AbstractAsyncContextManager[_T]) -> Iterator[_T]:
        """Be inside an async context manager for the length of the block."""
        value = self.run(_awaited(manager.__aenter__()))
        try:
            yield value
        except BaseException as error:
            # An interrupt that was raised in a task would stop the loop.
            thrown = error if isinstance(error, Exception) else asyncio.CancelledError()
            self.run(_awaited(manager.__aexit__(type(thrown), thrown, thrown.__traceback__)))
            raise
        self.run(_awaited(manager.__aexit__(None, None, None)))

    async def _next(self, stream: AsyncIterator[_T], is_endless: bool) -> list[_T]:
        async def take() -> list[_T]:
            try:
                return [await anext(stream)]
            except StopAsyncIteration:
                return []

        async def interrupt(stopping: asyncio.Event) -> list[_T]:
            await stopping.wait()
            raise Unreachable("The operator is stopping.")

        # An operator waits for its threads before it stops.
        return await (first_to_end(interrupt(self._stopping), take()) if is_endless and self._stopping else take())


async def _awaited(work: Awaitable[_T]) -> _T:
    return await work


def _shared_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if (pid := os.getpid()) not in _loops:
            _loops[pid] = loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="tidewheel-client", daemon=True).start()
        return _loops[pid]


@atexit.register
def _close_connections() -> None:
    """End what is open on the shared loop. It goes on running, since another exit handler may yet use a client."""

    async def end_all() -> None:
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    if (loop := _loops.get(os.getpid())) is not None:
        concurrent.futures.wait([asyncio.run_coroutine_threadsafe(end_all(), loop)], _CLOSING_AT_EXIT)
