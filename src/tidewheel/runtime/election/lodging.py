"""Runs a campaign on a thread and a connection of its own, so that no handler and no backlog can delay a renewal."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from tidewheel.client.api import Client, Limits
from tidewheel.client.credentials import Credentials, CredentialSource
from tidewheel.runtime.election.campaign import Campaign, logger
from tidewheel.runtime.election.options import Election
from tidewheel.runtime.tasks import in_own_thread


class _Borrowed:
    """The operator's credentials, which are renewed on its loop. While that is blocked, the last ones serve."""

    def __init__(self, source: CredentialSource, first: Credentials) -> None:
        self._source, self._last = source, first
        self._loop = asyncio.get_running_loop()
        self._asked: Future[Credentials] | None = None

    async def get(self) -> Credentials:
        if self._asked is None or self._asked.done():
            self._asked = asyncio.run_coroutine_threadsafe(self._source.get(), self._loop)
            self._asked.add_done_callback(self._take)
        return self._last

    def reject(self, credentials: Credentials) -> None:
        self._loop.call_soon_threadsafe(self._source.reject, credentials)

    def _take(self, asked: Future[Credentials]) -> None:
        if not asked.cancelled() and asked.exception() is None and asked.result().endpoint.session is None:
            self._last = asked.result()


class Lodging:
    def __init__(self, election: Election, client: Client, credentials: Credentials) -> None:
        self._shares_loop = credentials.endpoint.session is not None
        source = client.source if self._shares_loop else _Borrowed(client.source, credentials)
        # One request that hangs must leave time for another before the deadline.
        patience = election.deadline * 0.4
        self.client = Client(source, Limits(silence=max(2.0, patience * 2), connect=patience, request=patience))
        self.client.on_request = client.on_request
        self._loop: asyncio.AbstractEventLoop | None = None

    async def run(self, campaign: Campaign) -> None:
        async def run() -> None:
            self._loop = asyncio.get_running_loop()
            async with self.client:
                await campaign.run()

        if self._shares_loop:
            text = "The login handler gave a session of its own, so a handler that blocks the loop can cost the Leases."
            logger.warning(text)
            await run()
        else:
            await in_own_thread(lambda: asyncio.run(run()), "leases")

    def call(self, function: Callable[[], object]) -> None:
        """On the campaign's loop, if that is running."""
        if self._loop is not None:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(function)
