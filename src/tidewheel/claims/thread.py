"""Runs a `ClaimSession` on its own thread, so that the claim is renewed whatever the claimant's code is doing."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack
from datetime import datetime
from typing import Any, NamedTuple

from tidewheel.claims.connection import connect
from tidewheel.claims.options import ClaimOptions
from tidewheel.claims.session import ClaimSession, Outcome
from tidewheel.claims.types import ClaimLost, ClaimTimeout, Environment
from tidewheel.claims.watch import ProgressListener
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError


class ReadyClaim(NamedTuple):
    """A claim that has become ready, and the server's time then."""

    environment: Environment
    claim: Json
    now: datetime


def _running_future() -> Future[Any]:
    future: Future[Any] = Future()
    # So that a waiter who is cancelled cannot cancel it.
    future.set_running_or_notify_cancel()
    return future


class ClaimThread:
    """The thread that holds one claim, and the futures through which it tells what has become of that."""

    def __init__(self, options: ClaimOptions, listener: ProgressListener) -> None:
        self.ready: Future[ReadyClaim] = _running_future()
        """If this fails, the claim has been released or kept by then."""
        self.lost: Future[ClaimLost] = _running_future()
        self.finished: Future[None] = _running_future()
        self.advice: str | None = None
        """If the claim was kept or reused, how long it stays and how to get in. It is set before `finished`."""
        self._options, self._listener = options, listener
        self._stopped: Future[None] = _running_future()
        self._outcome: Outcome = "ended"

    def start(self) -> None:
        # A program that ends without leaving its block is not held up. Its claim expires.
        try:
            threading.Thread(target=self._run, name=f"claim-{self._options.provider}", daemon=True).start()
        except RuntimeError:
            self.finished.set_result(None)
            raise

    def stop(self, outcome: Outcome = "ended") -> None:
        """Ask the thread to end, without waiting. `finished` tells when it has. Only the first call counts."""
        if not self._stopped.done():
            self._outcome = outcome
            self._stopped.set_result(None)

    def _run(self) -> None:
        try:
            asyncio.run(self._run_until_stopped())
        except BaseException as error:
            (self.finished if self.ready.done() else self.ready).set_exception(error)
        if not self.finished.done():
            self.finished.set_result(None)

    async def _run_until_stopped(self) -> None:
        # The stack is unwound out here, where a stop cannot cut a release short.
        async with AsyncExitStack() as stack:
            holding = asyncio.create_task(self._hold(stack))
            asyncio.wrap_future(self._stopped).add_done_callback(lambda _: holding.cancel())
            await asyncio.wait([holding])
            if not holding.cancelled():
                holding.result()

    async def _hold(self, stack: AsyncExitStack) -> None:
        try:
            async with asyncio.timeout(self._options.asyncio_timeout):
                cluster = await stack.enter_async_context(connect(self._options.location))
                session = ClaimSession(cluster, await cluster.claims(), self._options, self._listener)
        except TimeoutError:
            raise ClaimTimeout("The API server did not answer in time. No claim was made.", "Unreachable") from None
        stack.push_async_callback(self._close, session)
        try:
            environment = await session.acquire()
        except TidewheelError:
            self._outcome = "failed"
            raise
        self.ready.set_result(ReadyClaim(environment, session.watch.claim, cluster.now()))
        self.lost.set_result(await session.watch.until_lost())

    async def _close(self, session: ClaimSession) -> None:
        self.advice = await session.close(self._outcome)
