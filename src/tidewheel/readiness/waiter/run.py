"""The entry points of a wait, and the loop that runs it."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar

from tidewheel.client.api import RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.clock import Clock, wait_for_event
from tidewheel.objects.errors import TidewheelError
from tidewheel.readiness.targets.target import Target
from tidewheel.readiness.verdicts import Rules
from tidewheel.readiness.verdicts.uptime import DEFAULT_MIN_UPTIME
from tidewheel.readiness.waiter.explanation import explain
from tidewheel.readiness.waiter.options import DEFAULT_TIMEOUT, WaitOptions, parse_until
from tidewheel.readiness.waiter.results import Progress, WaitResult
from tidewheel.readiness.waiter.state import WaitState
from tidewheel.readiness.waiter.watcher import TargetWatcher

_P = ParamSpec("_P")
_T = TypeVar("_T")
_OnProgress = Callable[[Progress], object] | None


async def wait(
    targets: Target | Iterable[Target],
    *,
    until: str | Iterable[str] = "ready",
    timeout: float = DEFAULT_TIMEOUT,
    settle: float = 0.0,
    min_uptime: float = DEFAULT_MIN_UPTIME,
    fail_fast: bool = True,
    grace: float | None = None,
    strict: bool = False,
    rules: Rules | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    kubeconfig: str | None = None,
    context: str | None = None,
) -> WaitResult:
    """Wait until all targets are satisfied at the same moment, one fails, or the time is up.

    Args:
        targets: What to wait for. Objects and kinds that do not exist yet are awaited too.
        until: The states to wait for, written as for `--for`: `"ready"`, `"create"`, `"delete"`,
            `"condition=TYPE[=VALUE]"` or `"jsonpath={PATH}[=VALUE]"`. All must hold.
        timeout: Seconds for the whole wait, requests included. 0 checks once.
        settle: Seconds for which all must stay ready and unchanged.
        min_uptime: Seconds for which a container with no readiness or startup probe must have run, since Kubernetes
            calls it ready as soon as it starts. 0 takes Kubernetes' word.
        fail_fast: Whether an object that has failed ends the wait.
        grace: Seconds after which a state that may heal, such as a crash loop, ends the wait as a failure. It
            covers the pods of a workload too.
        strict: Keep waiting for an object rather than assume that it is ready.
        rules: Your own rules, which come before the built-in ones.
        on_progress: Called on the event loop after each batch of changes. An error that it raises ends the wait.
        kubeconfig: The path of a kubeconfig, in place of the usual credentials.
        context: The kubeconfig's context to use, in place of the current one.

    Returns:
        How the wait ended. A failure or a timeout is a false result, not an exception.

    Raises:
        TidewheelError: An argument is wrong, the server refuses a request, or there is no server.
    """
    chosen = list(targets) if isinstance(targets, Iterable) else [targets]
    if not all(isinstance(target, Target) for target in chosen):
        raise TidewheelError("Each target must be a Target, such as Target('deployment', 'web').")
    states = parse_until([until] if isinstance(until, str) else until)
    options = WaitOptions(
        until=states,
        timeout=timeout,
        settle=settle,
        min_uptime=min_uptime,
        fail_fast=fail_fast,
        grace=grace,
        strict=strict,
        rules=rules,
    )
    return await connect_and_wait(chosen, options, on_progress, kubeconfig, context)


def _blocking(function: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, _T]:
    @functools.wraps(function)
    def wait_blocking(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise TidewheelError("wait_blocking would block the running event loop. Use `await wait(...)`.")
        return asyncio.run(function(*args, **kwargs))

    return wait_blocking


wait_blocking = _blocking(wait)
"""Run `wait` to its end, from code that has no event loop. The arguments and the result are the same."""


async def connect_and_wait(
    targets: list[Target], options: WaitOptions, on_progress: _OnProgress, kubeconfig: str | None, context: str | None
) -> WaitResult:
    """Run a wait on a client of its own."""
    async with RestClient(load_credentials(kubeconfig, context)) as client:
        return await run_wait(client, targets, options, Clock(), on_progress)


async def run_wait(
    client: RestClient, targets: Iterable[Target], options: WaitOptions, clock: Clock, on_progress: _OnProgress
) -> WaitResult:
    """Run a wait, and explain its outcome unless that is success."""
    state = WaitState(targets, options, clock.monotonic())
    woken = asyncio.Event()
    watcher = TargetWatcher(client, state, clock, woken.set)
    task = asyncio.create_task(watcher.run())
    task.add_done_callback(lambda _: woken.set())
    try:
        while True:
            if task.done():
                task.result()
            outcome, trouble = state.decide(clock.monotonic()), state.trouble
            if on_progress is not None and (progress := state.take_progress()):
                on_progress(progress)
            if outcome == "timeout" and watcher.never_reached is not None:
                raise watcher.never_reached
            if outcome is not None:
                break
            await wait_for_event(woken, clock, state.next_deadline() - clock.monotonic())
    finally:
        watcher.stopping = True
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    findings, elapsed = state.findings(), clock.monotonic() - state.started
    if outcome == "ready":
        return WaitResult(outcome, findings, elapsed, "")
    explanation = await explain(client, clock, options, outcome, findings, trouble, options.timeout - elapsed)
    return WaitResult(outcome, findings, elapsed, explanation)
