"""What an exception means for a reconcile: when to try again, what to log, and what the conditions say."""

import traceback
from typing import TYPE_CHECKING

from tidewheel.client.errors import ApiError, Conflict, Forbidden, RequestError
from tidewheel.client.fence import has_lost_lease
from tidewheel.objects.backoff import backoff
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.redaction import Redactor, secret_values
from tidewheel.objects.resources import RESOURCE_QUOTAS
from tidewheel.reconcilers.children.rejections import InvalidChild
from tidewheel.reconcilers.context.reconcile import Reconcile
from tidewheel.reconcilers.controller.status import NotReadyReason, reason_from_step
from tidewheel.reconcilers.errors import Paused, Pending, StepNotReady, TerminalError, WatchFailing
from tidewheel.reconcilers.sources.dynamic import WatchRefused
from tidewheel.runtime.observability.logs import users_traceback
from tidewheel.runtime.writes import ObjectGone

if TYPE_CHECKING:
    from tidewheel.runtime.observability.metrics import Result

# A conflict usually means that the cache is a moment behind, which is not worth a word until it persists.
_QUIET_CONFLICTS = 6
_FIRST_RETRY, _LONGEST_RETRY = 0.005, 1000.0
# No watch tells when a policy or a custom kind's schema changes.
_RETRY_OF_DENIAL, _RETRY_OF_SCHEMA = 30.0, 600.0
_RETRY_OF_UNWATCHED_QUOTA = 3.0
_QUOTA = "v1/ResourceQuota"


class Undecodable(TidewheelError):
    """The object at hand does not fit its class."""


class TimedOut(TidewheelError):
    """The reconcile took longer than the reconciler's `timeout`."""


async def handle_error(current: Reconcile, error: BaseException) -> tuple["Result", NotReadyReason | None]:
    """Log the error and schedule the retry.

    Return the result for the metrics, and what the conditions should say, which is None if they stay as they are.
    """
    if has_lost_lease():
        return "requeue", None
    while isinstance(error, BaseExceptionGroup):
        # A task group's own text says nothing. Of its errors, `Pending` says the least.
        error = min(error.exceptions, key=lambda each: isinstance(each, Pending))
    if isinstance(error, StepNotReady):
        # This is an unready child like any other. It wakes its parent, so nothing is scheduled.
        return "success" if current.delay is None else "requeue_after", reason_from_step(error)
    state, redactor = current.state, Redactor(secret_values(current.secrets))
    denial = error.denial if isinstance(error, ApiError) else None
    text = redactor.text(denial or str(error) or repr(error))
    if current.engine.tracer is not None:
        current.engine.tracer.note_error(error, text)
    if isinstance(error, Pending):
        current.requeue_after(error.retry_after)
        return "requeue_after", NotReadyReason(error.reason, text)
    if isinstance(error, Paused):
        return "success", NotReadyReason(error.reason, text, "Paused")
    if isinstance(error, Undecodable):
        current.logger.error("%s", text)
        return "terminal", NotReadyReason("InvalidObject", text, "Stalled")
    # A clean-up is never given up, since nothing about a deleted object is likely to change.
    if isinstance(error, TerminalError) and not current.record.deleting:
        state.stalled_at, current.delay = current.revision, None
        current.logger.error("Stalled until the spec changes: %s", text)
        return "terminal", NotReadyReason(error.reason, text, "Stalled")
    if isinstance(error, InvalidChild) and not current.record.deleting:
        if error.schema_may_change:
            current.requeue_after(_RETRY_OF_SCHEMA)
        if current.is_new_report("InvalidChild", text):
            current.logger.error("Stalled until the object or its child changes: %s", text)
        return "terminal", NotReadyReason("InvalidChild", text, "Stalled")
    if isinstance(error, ObjectGone) and current.is_unselected:
        return "success", None
    state.failures += 1
    current.requeue_after(delay := backoff(state.failures, _FIRST_RETRY, await _longest_retry(current, error)))
    if isinstance(error, Conflict | ObjectGone) and state.failures <= _QUIET_CONFLICTS:
        return "requeue", None
    trace = None if isinstance(error, TidewheelError | TerminalError) else users_traceback(error)
    logged = text
    if trace is not None and current.secrets:
        logged, trace = f"{text}\n{redactor.text(''.join(traceback.format_exception(trace)).rstrip())}", None
    current.logger.error("Failed, and will be tried again in %g s: %s", delay, logged, exc_info=trace)
    reason = type(error).__name__.strip("_") if isinstance(error, TidewheelError) else "Error"
    return "timeout" if isinstance(error, TimedOut) else "error", NotReadyReason("Denied" if denial else reason, text)


async def _watch_quota(current: Reconcile, namespace: str, name: str) -> bool:
    """Have a change of the quota wake the object. Return whether it can be watched."""
    current.depend(_QUOTA, namespace, name)
    try:
        quota = await current.watches.shared.dynamic.get(_QUOTA, RESOURCE_QUOTAS, (namespace, name))
    except (WatchRefused, RequestError):
        return False
    if quota is not None and quota.version != (extras := current.state.ensure_extras()).quota_version:
        # The server admits by a cache of its own, which may have had yet to show this state.
        extras.quota_version = quota.version
        current.requeue_after(1.0)
    return quota is not None


async def _longest_retry(current: Reconcile, error: BaseException) -> float:
    if isinstance(error, ApiError) and error.quota is not None:
        return _RETRY_OF_DENIAL if await _watch_quota(current, *error.quota) else _RETRY_OF_UNWATCHED_QUOTA
    if isinstance(error, ApiError) and error.denial is not None:
        return _RETRY_OF_DENIAL
    if isinstance(error, WatchFailing):
        return Forbidden.longest_backoff
    # The end of an outage wakes nothing, so the back-off must not grow as long as the outage lasted.
    return error.longest_backoff if isinstance(error, RequestError) and error.transient else _LONGEST_RETRY
