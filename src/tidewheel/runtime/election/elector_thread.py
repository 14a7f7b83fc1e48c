"""Runs the elector apart from the operator's loop."""

import asyncio
from concurrent.futures import Future

from tidewheel.client.api import Limits, RestClient
from tidewheel.client.auth.credentials import Credentials, CredentialSource
from tidewheel.runtime.election.config import ElectionConfig
from tidewheel.runtime.election.elector import LeaderElector, logger
from tidewheel.runtime.tasks import in_own_thread


class _CrossThreadCredentials:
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


class ElectorThread:
    """Runs an elector on a thread and a connection of its own, so that no handler or backlog can delay a renewal."""

    def __init__(self, election: ElectionConfig, client: RestClient, credentials: Credentials) -> None:
        self._shares_loop = credentials.endpoint.session is not None
        source = client.source if self._shares_loop else _CrossThreadCredentials(client.source, credentials)
        # One request that hangs must leave time for another before the deadline.
        timeout = election.deadline * 0.4
        self.client = RestClient(source, Limits(silence=max(2.0, timeout * 2), connect=timeout, request=timeout))
        self.client.on_request = client.on_request

    async def run(self, elector: LeaderElector) -> None:
        async def run() -> None:
            async with self.client:
                await elector.run()

        if self._shares_loop:
            text = "The login handler gave a session of its own, so a handler that blocks the loop can cost the Leases."
            logger.warning(text)
            await run()
        else:
            await in_own_thread(lambda: asyncio.run(run()), "leases")
