"""Hands pending runs to runners that wait, oldest first.

A run is handed out only as the head of its subject's queue, and only by the write that changes its label from
`pending`. So replicas need not know of each other.
"""

import asyncio
import random
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import tidewheel as tw
from tidewheel.helpers import Json
from tidewheel.lifecycle.api.auth import Caller, authenticate
from tidewheel.lifecycle.api.bodies import HttpError
from tidewheel.lifecycle.api.runs import give_up
from tidewheel.lifecycle.api.secrets import RunInputs, assignment_body, read_secrets
from tidewheel.lifecycle.intervals import parse_anarchy_interval
from tidewheel.lifecycle.metrics import IDLE_RUNNERS, RUNS
from tidewheel.lifecycle.names import FAILED, LOST, PENDING, QUEUED
from tidewheel.lifecycle.pods.retirement import delete_if_retiring
from tidewheel.lifecycle.protocol import GRACE_SECONDS, LEASE_MARGIN, AssignmentOptions
from tidewheel.lifecycle.resources import Action, AnarchyRun, Governor, Subject
from tidewheel.lifecycle.secret_access import protect_secret
from tidewheel.lifecycle.state import attempts
from tidewheel.lifecycle.store import ASSIGNED, RunIndex, Store

_PAUSE_AFTER_ERROR = 2.0
# Without one, a handler that hangs would hold up its subject, and its deletion, for ever.
_DEFAULT_TIME_LIMIT = "1d"


@dataclass(eq=False)
class Poll:
    """One runner's request for work, which is held open until there is a run or it times out."""

    caller: Caller
    authorization: str | None
    sends_heartbeats: bool
    is_new_process: bool
    is_disconnected: Callable[[], bool]
    woken: asyncio.Event = field(default_factory=asyncio.Event)


class Dispatcher:
    """Holds the requests of idle runners, and assigns runs to them."""

    def __init__(self, ctx: tw.ServiceContext, store: Store) -> None:
        self._ctx = ctx
        self._store = store
        self._settings = settings = store.settings
        self._view = tw.View(settings.run_kind, partial(RunIndex, settings))
        self._polls: dict[str, Poll] = {}
        self._assigning: dict[str, asyncio.Event] = {}
        """By runner: set when the assignment that is under way for it has ended."""
        self._reserved: set[str] = set()
        """The runs that a request is assigning, or that are left alone for a moment after a failure to."""
        self._is_draining = self._is_closed = False
        self.callback_base: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        for kind in (settings.run_kind, settings.subject_kind, settings.action_kind, settings.governor_kind):
            ctx.subscribe(kind, lambda *_: self._wake())
        ctx.subscribe(settings.subject_kind, self._subject_changed)
        store.memory.on_change = self._memory_changed
        for key in store.memory.bodies:
            self._memory_changed(*key)
        self._wake()

    @property
    def runs(self) -> RunIndex:
        return self._ctx.view(self._view)

    def drain(self) -> None:
        """Hand out no more runs. Requests go on waiting, since a runner that was answered would only ask again."""
        self._is_draining = True

    def close(self) -> None:
        """Answer the requests that wait."""
        self._is_closed = True
        for poll in self._polls.values():
            poll.woken.set()

    async def next_run(self, poll: Poll) -> Json | None:
        """Assign a run to the caller and return the response's body, or None if none comes in time."""
        if poll.caller.is_terminating:
            # We may have stopped its run ourselves, which is no failure. The run is retried when the pod has gone.
            return None
        name, deadline = poll.caller.name, self._ctx.monotonic() + self._settings.poll_timeout
        # A connection can die unseen. The runner's newer request is the one that it waits on.
        if (older := self._polls.get(name)) is not None:
            older.woken.set()
        self._polls[name] = poll
        self._ctx.measure(IDLE_RUNNERS, len(self._polls))
        try:
            while (earlier := self._assigning.get(name)) is not None:
                await earlier.wait()
            if poll.is_new_process and self.runs.held_by(name):
                await asyncio.sleep(GRACE_SECONDS)  # The handler of the process before it may still be stopping.
            given_up = self.runs.held_by(name) if self._is_wanted(poll) else set()
            for held in given_up:
                await give_up(self._store, held, name)
            return await self._wait_for_run(poll, deadline, given_up)
        finally:
            if self._polls.get(name) is poll:
                del self._polls[name]
            self._ctx.measure(IDLE_RUNNERS, len(self._polls))

    def _is_wanted(self, poll: Poll) -> bool:
        return not self._is_closed and self._polls.get(poll.caller.name) is poll and not poll.is_disconnected()

    async def _wait_for_run(self, poll: Poll, deadline: float, given_up: set[str]) -> Json | None:
        while self._is_wanted(poll) and not poll.caller.retiring:
            poll.woken.clear()
            inputs, held = next(self._ready_runs(), None), self.runs.held_by(poll.caller.name)
            if held - given_up or (held and inputs):
                # The cache was behind on an assignment. Either this request is dead, or the response with that run was
                # lost. Only the runner's next request can tell, and the run must not wait for this one to time out.
                return None
            if inputs is None:
                if (left := deadline - self._ctx.monotonic()) <= 0:
                    return None
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await poll.woken.wait()
            elif (answer := await self._try_assign(poll, inputs)) is not None:
                return answer
        if poll.caller.retiring:
            await delete_if_retiring(self._ctx, self._settings, poll.caller.runner, poll.caller.pod_ref)
        return None

    def _ready_runs(self) -> Iterator[RunInputs]:
        store, runs = self._store, self.runs
        for name in () if self._is_draining else runs.dispatch_order():
            if name in self._reserved or (run := store.cached(AnarchyRun, name)) is None:
                continue
            subject = store.cached(Subject, run.subject_name)
            if subject is None or subject.ignored or subject.released or runs.is_busy(subject.name):
                continue
            if not (subject.matches(run.subject_ref) and subject.queue and run.matches(subject.queue[0])):
                continue
            action = store.cached(Action, run.action_name)
            if run.action_ref and (action is None or action.is_over or action.ignored):
                continue
            if subject.deleting and not run.is_for_deletion(action):
                continue
            governor = store.cached(Governor, subject.governor_name)
            if governor is not None and (handler := governor.handler_of(run, action)) is not None:
                yield RunInputs(run, subject, governor, action, handler)

    async def _try_assign(self, poll: Poll, inputs: RunInputs) -> Json | None:
        name, pause = inputs.run.name, 0.0
        self._reserved.add(name)
        ended = self._assigning[poll.caller.name] = asyncio.Event()
        try:
            return await self._assign(poll, inputs)
        except tw.Conflict:
            # Two replicas that both tried again at once could undo each other's first write for ever.
            pause = random.uniform(0.01, 0.05)
        except tw.TidewheelError as error:
            pause = _PAUSE_AFTER_ERROR
            self._ctx.logger.warning("%s was not handed out, and will be tried again: %s", inputs.run, error)
            # The label may have been stored all the same. The runner's next request would show that.
            if not isinstance(error, tw.ApiError) or error.transient:
                raise
        finally:
            del self._assigning[poll.caller.name]
            ended.set()
            asyncio.get_running_loop().call_later(pause, self._release, name)
        return None

    async def _assign(self, poll: Poll, inputs: RunInputs) -> Json | None:
        store, settings = self._store, self._settings
        base = await asyncio.shield(self.callback_base)
        found = await read_secrets(store, inputs)
        try:
            limit, faults = _time_limit(inputs), found.faults
        except ValueError as error:
            limit, faults = None, [("InvalidTimeLimit", str(error))]
        if faults:
            message = " ".join(["The run cannot start.", *(cause for _, cause in faults)])
            run = await store.write(
                AnarchyRun, attempts.fail_to_start(inputs.run, faults[0][0], message, self._ctx.now())
            )
            await store.write(AnarchyRun, attempts.set_state(run, FAILED))
            return None
        for secret in found.needed_for_deletion.values():
            await protect_secret(self._ctx, settings, secret)
        # The wait was long enough for a token to be revoked, or a pod to be retired.
        if (caller := await authenticate(self._ctx, settings, poll.authorization)) is None:
            raise HttpError(403, "The runner's credentials are no longer valid.")
        poll.caller = caller
        if caller.retiring or not self._is_wanted(poll):
            return None
        attempt = {"attempt": secrets.token_hex(8), "holder": caller.name, "heartbeats": poll.sends_heartbeats}
        attempt |= {"lease": settings.lease_seconds, "limit": limit}
        runner_ref = caller.runner_ref or {"name": caller.runner}
        run = await store.write(
            AnarchyRun, attempts.assign(inputs.run, attempt, runner_ref, caller.pod_ref, self._ctx.now())
        )
        if not self._is_wanted(poll):
            return None
        sent = self._ctx.monotonic()
        run = await store.write(AnarchyRun, attempts.set_state(run, caller.name))
        # The lease may have begun with that request.
        used = self._ctx.monotonic() - sent
        if (poll.sends_heartbeats and used > settings.lease_seconds * LEASE_MARGIN) or poll.is_disconnected():
            await store.write(AnarchyRun, attempts.set_state(run, PENDING))
            return None
        terms = AssignmentOptions(
            attempt=run.attempt["attempt"],
            lease_seconds=settings.lease_seconds,
            lease_used_seconds=used,
            time_limit_seconds=limit,
            min_run_seconds=settings.min_run_seconds,
            trust_vars=settings.trust_vars,
            failure_message=settings.failure_message,
            domain=settings.domain,
            secrets=list(dict.fromkeys(found.values)),
            secret_paths=found.paths,
            fixed_vars=found.fixed,
            keeps_output=True,
        )
        return assignment_body(replace(inputs, run=run), found, base) | {"tidewheel": terms}

    def _subject_changed(self, _: str | None, name: str) -> None:
        if self._store.memory.has_work_of(name) and self._store.cached(Subject, name) is None:
            self._store.memory.forget(name)

    def _memory_changed(self, kind: str, name: str) -> None:
        if kind == AnarchyRun.KIND:
            self.runs.update((self._settings.namespace, name), self._store.memory.bodies.get((kind, name)))
        self._wake()

    def _release(self, name: str) -> None:
        self._reserved.discard(name)
        if not self._is_closed:
            self._wake()

    def _wake(self) -> None:
        counts = self.runs.counts
        for state in (QUEUED, PENDING, ASSIGNED, FAILED, LOST):
            self._ctx.measure(RUNS, counts[state], state=state)
        holders = {run.state for run in self.runs.assigned.values()}
        for name, poll in self._polls.items():
            if counts[PENDING] or name in holders:
                poll.woken.set()


def _time_limit(inputs: RunInputs) -> float | None:
    """An attempt's time limit in seconds. Zero is no limit, so that a handler can lift its governor's."""
    given = inputs.handler.get("timeLimit", inputs.governor.spec.get("timeLimit", _DEFAULT_TIME_LIMIT))
    return (parse_anarchy_interval(given).total_seconds() or None) if given else None
