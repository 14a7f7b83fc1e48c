"""Runs a tenancy on a thread of its own, so that it is renewed whatever the claimant's threads and loop are doing."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from tidewheel.claims._environment import Environment
from tidewheel.claims._errors import ClaimLost, ClaimTimeout
from tidewheel.claims._order import Order
from tidewheel.claims._site import connect
from tidewheel.claims._standing import latest_end, time_at
from tidewheel.claims._tenancy import Listener, Tenancy
from tidewheel.objects.codec import Json


class Grant(NamedTuple):
    environment: Environment
    claim: Json
    seconds_left: float | None
    most_seconds: float | None
    """What is left of the provider's maximum."""


def _promise() -> Future[Any]:
    future: Future[Any] = Future()
    # So that a waiter who is cancelled cannot cancel it.
    future.set_running_or_notify_cancel()
    return future


class Keeper:
    def __init__(self, order: Order, listener: Listener) -> None:
        self.granted: Future[Grant] = _promise()
        """If it fails, the claim has been deleted by then."""
        self.lost: Future[ClaimLost] = _promise()
        self.finished: Future[None] = _promise()
        self._order, self._listener = order, listener
        self._stopped: Future[None] = _promise()
        self._release = True

    def start(self) -> None:
        # A program that ends without leaving its block is not held up. Its claim expires.
        try:
            threading.Thread(target=self._run, name=f"claim-{self._order.provider}", daemon=True).start()
        except RuntimeError:
            self.finished.set_result(None)
            raise

    def stop(self, *, release: bool = True) -> None:
        """Returns at once. `finished` tells when it is done."""
        if not self._stopped.done():
            self._release = release
            self._stopped.set_result(None)

    def _run(self) -> None:
        try:
            asyncio.run(self._run_until_stopped())
        except BaseException as error:
            (self.finished if self.granted.done() else self.granted).set_exception(error)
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
            async with asyncio.timeout(self._order.patience):
                site = await stack.enter_async_context(connect(self._order.place))
                tenancy = Tenancy(site, await site.claims(), self._order, self._listener)
        except TimeoutError:
            raise ClaimTimeout("The API server did not answer in time. No claim was made.", "Unreachable") from None
        stack.push_async_callback(lambda: tenancy.close(release=self._release))
        environment = await tenancy.acquire()
        ends = time_at(tenancy.claim, "status", "lifespan", "end"), latest_end(tenancy.claim)
        left, most = (None if end is None else (end - site.now()).total_seconds() for end in ends)
        self.granted.set_result(Grant(environment, tenancy.claim, left, most))
        self.lost.set_result(await tenancy.until_lost())
