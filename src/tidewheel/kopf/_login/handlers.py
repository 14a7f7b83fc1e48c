"""Credentials from login handlers.

The handlers run once however many requests wait for them. While logging in again does not help, the attempts are
paced, and between them requests go out with the last credentials or fail with the last error. Nothing here gives up.
"""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

from tidewheel.client.auth.credentials import Credentials, CredentialsError, Endpoint, server_url
from tidewheel.client.auth.exec_plugin import epoch_seconds
from tidewheel.client.auth.renewal import LoginBackoff, RenewingCredentials
from tidewheel.kopf._login.connection_info import AiohttpSession, ConnectionInfo, LoginError, cluster_config_of
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.tasks import end_tasks

if TYPE_CHECKING:
    import aiohttp

logger = logging.getLogger("kopf._core.engines.activities")

RunHandlers = Callable[[], Awaitable[Mapping[str, object]]]


class _Candidate:
    """The credentials that one handler has returned."""

    def __init__(self, name: str, result: object, clock: Callable[[], float]) -> None:
        origin = f"the login {name!r}"
        self.given: Credentials | None = None
        self.session: aiohttp.ClientSession | None = None
        self.rejected = False
        self._source: RenewingCredentials | None = None
        if isinstance(result, ConnectionInfo):
            self._source = RenewingCredentials(cluster_config_of(result, origin), environ={}, clock=clock)
        elif isinstance(result, AiohttpSession):
            self.session = result.aiohttp_session
            endpoint = Endpoint(server_url(result.server, origin), session=self.session)
            self.given = Credentials(endpoint, {}, result.default_namespace, origin)
        else:
            raise LoginError(
                f"The result of {origin} is a {type(result).__name__}. "
                "Return a kopf.ConnectionInfo, a kopf.AiohttpSession or None."
            )
        self.priority = result.priority
        self.expires = math.inf if result.expiration is None else epoch_seconds(result.expiration)

    def usable(self, now: float) -> bool:
        return not self.rejected and now < self.expires and not (self.session is not None and self.session.closed)

    async def get(self) -> Credentials:
        if self._source is not None:
            self.given = await self._source.get()
        assert self.given is not None
        return self.given


class HandlerLogin:
    """Gets credentials from Kopf's login handlers. `initial` holds results to use before they are first run."""

    def __init__(
        self,
        run_handlers: RunHandlers,
        initial: Mapping[str, object] | None = None,
        *,
        log_first_login: bool = True,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._run_handlers = run_handlers
        self._log_first_login = log_first_login
        self._clock = clock
        self._candidates = self._rank(initial or {})
        self._replaced: set[aiohttp.ClientSession] = set()
        self._backoff = LoginBackoff()
        self._failure: str | None = None
        self._login: asyncio.Task[None] | None = None
        # Not the context of whichever request happens to need credentials, which may belong to some object's handler.
        self._context = contextvars.copy_context()

    async def get(self) -> Credentials:
        if (candidate := self._best()) is None:
            if self._login is None and self._backoff.allows(self._clock()):
                self._login = asyncio.create_task(self._log_in(), name="login", context=self._context.copy())
            if self._login is not None:
                # One request giving up must not end the login that others wait for.
                await asyncio.shield(self._login)
            candidate = self._best() or self._last_resort()
        try:
            return await candidate.get()
        except CredentialsError as error:
            if candidate.rejected:
                raise
            # Its files are unusable. The next candidate or the next login may name others.
            candidate.rejected = True
            if self._best() is None:
                raise
            logger.warning("Trying the next credentials. %s", error)
            return await self.get()

    def reject(self, credentials: Credentials) -> None:
        for candidate in self._candidates:
            if candidate.given is credentials:
                candidate.rejected = True

    async def close(self) -> None:
        await end_tasks([self._login] if self._login else [])
        for session in self._replaced | self._sessions():
            await session.close()

    def _best(self) -> _Candidate | None:
        return next((each for each in self._candidates if each.usable(self._clock())), None)

    def _last_resort(self) -> _Candidate:
        """Return credentials that were refused or have expired by our clock, since the server may yet accept them."""
        if self._failure is not None:
            raise LoginError(self._failure)
        for candidate in self._candidates:
            if candidate.session is None or not candidate.session.closed:
                return candidate
        raise LoginError("The session that the login handler gave is closed. Return a new one each time.")

    async def _log_in(self) -> None:
        title = "Re-authentication" if self._candidates else "Initial authentication"
        level = logging.INFO if self._log_first_login or self._candidates else logging.DEBUG
        refused = any(candidate.rejected for candidate in self._candidates)
        logger.log(level, "%s has been initiated.", title)
        try:
            await self._replace(self._rank(await self._run_handlers()))
        except TidewheelError as error:
            self._failure = str(error)
            if self._candidates:
                logger.warning("%s has failed: %s", title, error)
        else:
            self._failure = None
            logger.log(level, "%s has finished.", title)
        finally:
            self._login = None
            if refused or self._best() is None:
                self._backoff.record_failure(self._clock())

    def _rank(self, results: Mapping[str, object]) -> list[_Candidate]:
        candidates = [_Candidate(name, result, self._clock) for name, result in results.items() if result is not None]
        return sorted(candidates, key=lambda candidate: -candidate.priority)

    async def _replace(self, candidates: list[_Candidate]) -> None:
        if not candidates:
            raise LoginError(
                "The login handlers gave no credentials. Return a kopf.ConnectionInfo from one, "
                "or remove them all to use the service account or the kubeconfig."
            )
        # A session is closed one login late, so that requests under way on it can finish.
        stale, self._replaced = self._replaced, self._sessions()
        self._candidates = candidates
        for session in stale - self._replaced - self._sessions():
            await session.close()

    def _sessions(self) -> set["aiohttp.ClientSession"]:
        return {candidate.session for candidate in self._candidates if candidate.session is not None}
