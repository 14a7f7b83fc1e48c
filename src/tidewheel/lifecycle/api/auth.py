"""Authenticates runners: pods, local processes, and processes on other machines.

A known runner costs no request, and is refused as soon as the cache shows that its token has gone. One that the cache
does not know is looked up on the API server, but only a few times a second however many ask.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import tidewheel as tw
from tidewheel.helpers import Json, dig
from tidewheel.lifecycle import tokens
from tidewheel.lifecycle.local_runners import LOCAL, LocalRunners
from tidewheel.lifecycle.names import POD, SECRET, all_in_one_name, can_be_pod, remote_name
from tidewheel.lifecycle.pods.containers import has_ended, token_variable
from tidewheel.lifecycle.pods.scaling import is_retiring
from tidewheel.lifecycle.resources import annotations_of, labels_of, reference
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.tokens import BearerToken

_READS_PER_SECOND = 2.0
_READ_BURST = 10.0
_WARNING_INTERVAL = 60.0

_Fetch = Callable[[str, str], Awaitable[Json | None]]


@dataclass(frozen=True, slots=True)
class Caller:
    """An authenticated runner process."""

    runner: str
    name: str
    """What a run that it holds has in its runner label."""
    runner_ref: Json | None = None
    pod_ref: Json | None = None
    retiring: bool = False
    is_terminating: bool = False
    """Whether its pod is being deleted."""


class _LiveReadLimiter:
    """A token bucket for the look-ups of unknown runners."""

    _left, _counted = _READ_BURST, -math.inf

    def take(self, now: float) -> bool:
        self._left = min(_READ_BURST, self._left + (now - self._counted) * _READS_PER_SECOND)
        self._counted = now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class _SharedTokenWarnings(dict[str, float]):
    """When each remote runner's token was last reported as shared."""


async def authenticate(ctx: tw.ServiceContext, settings: Settings, authorization: str | None) -> Caller | None:
    """The runner that this Authorization header proves, if any.

    After a long wait, ask again before handing out a run.
    """
    if (bearer := tokens.parse_header(authorization)) is None:
        return None
    if (caller := _own_process(ctx, settings, bearer)) is not None:
        return caller

    async def cached(kind: str, name: str) -> Json | None:
        return ctx.get(kind, name, namespace=settings.namespace)

    async def look_up(fetch: _Fetch) -> Caller | None:
        return await _pod(ctx, settings, bearer, fetch) or await _remote(ctx, settings, bearer, fetch)

    try:
        caller = await look_up(cached)
        # A runner can be quicker to call than the watch is to bring its credential.
        if caller is None and ctx.shared(_LiveReadLimiter).take(ctx.monotonic()):
            caller = await look_up(partial(ctx.read, namespace=settings.namespace))
    except tw.ApiError as error:
        # A refusal is final, and would have a runner drop the result that it holds.
        if error.transient:
            raise
        name = f"{bearer.runner}:{bearer.host}"
        ctx.logger.warning("The runner %s is refused, as it could not be checked: %s", name, error)
    return caller


def _own_process(ctx: tw.ServiceContext, settings: Settings, bearer: BearerToken) -> Caller | None:
    if bearer.runner == LOCAL and tokens.is_token(bearer.token, ctx.shared(LocalRunners).tokens.get(bearer.host)):
        return Caller(LOCAL, bearer.host)
    is_named = settings.all_in_one and (bearer.runner, bearer.host) == ("default", settings.hostname)
    if is_named and tokens.is_token(bearer.token, settings.runner_token):
        return Caller(bearer.runner, all_in_one_name(bearer.host), _runner_ref(ctx, settings, bearer.runner))
    return None


async def _pod(ctx: tw.ServiceContext, settings: Settings, bearer: BearerToken, fetch: _Fetch) -> Caller | None:
    if not can_be_pod(bearer.host) or (pod := await fetch(POD, bearer.host)) is None:
        return None
    if labels_of(pod).get(settings.runner_label) != bearer.runner or has_ended(pod):
        return None
    variable = token_variable(pod)
    if source := dig(variable, "valueFrom", "secretKeyRef"):
        secret = await fetch(SECRET, source["name"])
        is_genuine = secret is not None and tokens.matches_pod_secret(settings, secret, source["key"], bearer.token)
    else:
        is_genuine = tokens.is_token(bearer.token, variable.get("value"))
    if not is_genuine:
        return None
    runner_ref = _runner_ref(ctx, settings, bearer.runner)
    is_terminating = "deletionTimestamp" in pod["metadata"]
    return Caller(bearer.runner, bearer.host, runner_ref, reference(pod), is_retiring(settings, pod), is_terminating)


async def _remote(ctx: tw.ServiceContext, settings: Settings, bearer: BearerToken, fetch: _Fetch) -> Caller | None:
    if not tokens.can_be_remote(bearer.runner):
        return None
    secret = await fetch(SECRET, tokens.remote_secret_name(bearer.runner))
    if secret is None or not tokens.matches_remote_secret(settings, secret, bearer.token):
        return None
    key = settings.host_annotation
    if key not in annotations_of(secret):
        try:
            # Guarded by the version, so that of two machines which call two replicas at once only one is first.
            secret = await ctx.patch(secret, {"metadata": {"annotations": {key: bearer.host}}})
        except tw.Conflict:
            return None
    if (host := annotations_of(secret)[key]) != bearer.host:
        _warn_of_shared_token(ctx, secret, bearer, host)
        return None
    return Caller(bearer.runner, remote_name(bearer.runner))


def _warn_of_shared_token(ctx: tw.ServiceContext, secret: Json, bearer: BearerToken, host: str) -> None:
    warned_at, now = ctx.shared(_SharedTokenWarnings), ctx.monotonic()
    if now - warned_at.get(bearer.runner, -math.inf) >= _WARNING_INTERVAL:
        warned_at[bearer.runner] = now
        message = f"The token of the runner {bearer.runner} belongs to {host}, so {bearer.host} is refused."
        message += " Issue it another."
        ctx.logger.warning("%s", message)
        ctx.event("TokenShared", message, warning=True, about=secret)


def _runner_ref(ctx: tw.ServiceContext, settings: Settings, name: str) -> Json | None:
    runner = ctx.get(settings.runner_kind, name, namespace=settings.namespace)
    return None if runner is None else reference(runner)
