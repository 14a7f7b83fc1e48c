"""Follows one claim, changes it, and waits for the operator's answers."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Protocol

from tidewheel.claims.connection import ClaimClient, is_unserved, with_retries
from tidewheel.claims.status import UNANSWERED, explain_loss, is_ending
from tidewheel.claims.types import ClaimFailed, ClaimLost, ClaimTimeout
from tidewheel.client.clock import Clock, wait_for_event
from tidewheel.client.errors import Conflict, Forbidden, NotFound, RequestError
from tidewheel.objects.codec import Json
from tidewheel.objects.paths import dig
from tidewheel.objects.times import format_duration
from tidewheel.readiness.verdicts.verdict import Verdict, one_line, progressing

# A warm claim passes through several states in less than this, and none of them is worth reporting.
_REPORT_AFTER = 0.5
_REPORT_UNANSWERED_AFTER = 3.0


class ProgressListener(Protocol):
    """Is told why a claim is not ready yet, and of warnings."""

    def waiting(self, name: str, verdict: Verdict) -> None: ...

    def warn(self, text: str) -> None: ...

    def renamed(self, text: str) -> None:
        """A value of the summary is not in the variable that one would expect."""


class ClaimWatch:
    """The latest state of one claim. After a change through it, no verdict is taken from an earlier generation."""

    def __init__(self, client: ClaimClient, listener: ProgressListener, timeout: float) -> None:
        self.client, self.listener, self.timeout = client, listener, timeout
        self.claim: Json = {}
        """The claim as it was last seen. It is empty until the watch starts."""
        self.lost: ClaimLost | None = None
        self.verdict = progressing("Creating", "The claim is being made.")
        """What was last waited for."""
        self.last_error: str | None = None
        self.is_renewal_failing = False
        self._generation = 0
        self._changed = asyncio.Event()
        self._forbidden: RequestError | None = None
        self._task: asyncio.Task[None] | None = None

    def start(self, claim: Json, *, is_written: bool) -> None:
        """Follow this claim. If it is the reply to a write, its version is new enough to watch from without a list."""
        meta = claim["metadata"]
        self.claim, self.client.uid, self._generation = claim, meta["uid"], meta["generation"]
        self.lost = self.last_error = None
        self._task = asyncio.create_task(self._follow(meta["resourceVersion"] if is_written else ""))

    async def stop(self) -> None:
        """Stop following the claim."""
        await cancel(self._task)

    @asynccontextmanager
    async def deadline(self, goal: str) -> AsyncIterator[None]:
        """Raise `ClaimTimeout` if the block outlasts the timeout. `goal` is what the claim was to be, such as ready."""
        try:
            async with asyncio.timeout(self.timeout if math.isfinite(self.timeout) else None):
                yield
        except TimeoutError:
            why = " ".join(filter(None, (self.verdict.message, self.last_error)))
            text = f"The claim {self.client.name} was not {goal} within {format_duration(self.timeout)}. {why}"
            raise ClaimTimeout(text.strip(), self.verdict.reason) from None

    async def update(self, change: Callable[[Json], Json]) -> None:
        """Give the claim the spec that `change` returns for it. If another write comes first, it is asked again."""

        async def attempt() -> Json | None:
            claim: Json | None = self.claim
            while claim is not None and claim["metadata"]["uid"] == self.client.uid:
                try:
                    return await self.client.replace_spec(change(claim))
                except (Conflict, NotFound) as error:
                    if is_unserved(error):
                        raise
                    claim = await self.client.read()
            return None

        if (changed := await with_retries(attempt, self.timeout, self.note_error)) is None:
            self.lost = self.lost or explain_loss(self.claim, self.client.cluster.now(), None)
        else:
            self._generation = changed["metadata"]["generation"]

    async def until(self, judge: Callable[[Json, int], Verdict]) -> Verdict:
        """Wait until `judge` says ready or failed, and return that. Raises `ClaimFailed` if the claim goes first."""
        began, reported = time.monotonic(), None
        while True:
            if self.lost is not None:
                raise ClaimFailed(str(self.lost), self.lost.reason)
            self.verdict = judge(self.claim, self._generation)
            if self.verdict.state != "progressing":
                return self.verdict
            if self._forbidden is not None:
                raise self._forbidden
            delay = _REPORT_UNANSWERED_AFTER if self.verdict.reason == UNANSWERED else _REPORT_AFTER
            left = began + delay - time.monotonic()
            if left <= 0 and self.verdict != reported:
                self.listener.waiting(self.client.name, reported := self.verdict)
            await wait_for_event(self._changed, Clock(), left if left > 0 else math.inf)

    def raise_if_failed(self, title: str) -> None:
        """If the last verdict was a failure, raise `ClaimFailed` with this title and each cause."""
        if self.verdict.state == "failed":
            errors = dig(self.claim, "status", "provider", "validationErrors") or [self.verdict.message]
            why = "".join(("\n  " if errors[1:] else " ") + one_line(each) for each in errors)
            raise ClaimFailed(f"{title}:{why}", self.verdict.reason)

    async def until_lost(self) -> ClaimLost:
        """Wait until the claim expires or is deleted."""
        while self.lost is None:
            await wait_for_event(self._changed, Clock(), math.inf)
        return self.lost

    def note_error(self, error: RequestError) -> None:
        """Remember a request that is being retried, and warn of the first in a row."""
        is_first, self.last_error = self.last_error is None, one_line(str(error))
        if is_first:
            self.listener.warn(f"Retrying for the claim {self.client.name}: {self.last_error}")

    async def _follow(self, since: str) -> None:
        """Watch the claim. A 404 does not mean that it has gone, since a server that is starting may answer so."""
        has_failed = False
        async with aclosing(self.client.states(since)) as states:
            async for state in states:
                if isinstance(state, RequestError):
                    if isinstance(state, Forbidden) and not has_failed:
                        self._forbidden = state
                    else:
                        self.note_error(state)
                    has_failed = True
                elif is_ending(state):
                    break
                else:
                    self.claim, self.last_error = state, self.last_error if self.is_renewal_failing else None
                self._changed.set()
        self.lost = explain_loss(self.claim, self.client.cluster.now(), self.last_error)
        self._changed.set()


async def cancel(task: asyncio.Task[None] | None) -> None:
    """Cancel a task, if there is one, and wait for its end."""
    if task is not None:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
