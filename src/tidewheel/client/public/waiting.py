"""Waiting for the first of several things, or for a limited time."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import AbstractContextManager, aclosing, asynccontextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")


async def first_to_end(*work: Coroutine[Any, Any, _T]) -> _T:
    """Run coroutines until one returns or raises, and cancel the others. In a tie, the earlier argument wins."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next((task for task in tasks if not task.cancelled()), tasks[0]).result()


class TimeLimit:
    """A number of seconds that begins now. None is no limit."""

    def __init__(self, seconds: float | None, what: str) -> None:
        self._seconds, self._what = seconds, what
        self._deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds

    @asynccontextmanager
    async def enforced(self) -> AsyncIterator[None]:
        """Cancel the block and raise `TimeoutError` when the time is up."""
        try:
            async with asyncio.timeout_at(self._deadline) as timeout:
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            raise TimeoutError(f"{self._what} reached its timeout of {self._seconds:g} s.") from None

    async def items(
        self, stream: AsyncGenerator[_T, None], requesting: Callable[[], AbstractContextManager[object]]
    ) -> AsyncGenerator[_T, None]:
        """Yield a stream's items. The limit applies only while one is awaited.

        A task reads the stream, and closes it on being cancelled. If closing this generator had to wait for that, the
        end of `asyncio.run` would try to close the nested generators at the same time, and log errors.
        """
        asked: asyncio.Queue[asyncio.Future[tuple[_T] | None]] = asyncio.Queue()

        async def read() -> None:
            async with aclosing(stream):
                while True:
                    answer = await asked.get()
                    try:
                        with requesting():
                            outcome: tuple[_T] | None = (await anext(stream),)
                    except StopAsyncIteration:
                        outcome = None
                    answer.set_result(outcome)

        reader = asyncio.create_task(read())
        try:
            while True:
                asked.put_nowait(answer := asyncio.get_running_loop().create_future())
                async with self.enforced():
                    await asyncio.wait([answer, reader], return_when=asyncio.FIRST_COMPLETED)
                if not answer.done():
                    reader.result()
                if (outcome := answer.result()) is None:
                    return
                yield outcome[0]
        finally:
            reader.cancel()
