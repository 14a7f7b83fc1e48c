"""Calls one handler once: its arguments, its limits, what its errors mean, and the record of its progress."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from tidewheel.kopf._api import context, errors
from tidewheel.kopf._api.bodies import Body, Meta, Section, Spec, Status
from tidewheel.kopf._api.indexes import Indexes
from tidewheel.kopf._api.patches import Patch
from tidewheel.kopf._api.types import Logger, ProgressRecord
from tidewheel.kopf._logs import log_routine, objects_logger
from tidewheel.kopf._registry.filters import Kwargs
from tidewheel.kopf._registry.handlers import (
    ChangeHandler,
    DaemonHandler,
    EventHandler,
    Handler,
    IndexHandler,
    TimerHandler,
)
from tidewheel.kopf._settings import OperatorSettings
from tidewheel.objects.codec import decode_json, encode_json, plain_copy
from tidewheel.objects.records import Record
from tidewheel.objects.resources import SECRETS, ApiResource
from tidewheel.runtime.engine import Engine
from tidewheel.runtime.observability.logs import users_traceback
from tidewheel.runtime.tasks import Threads, cancels_this_task, executor_width

if TYPE_CHECKING:
    from tidewheel.runtime.observability.metrics import Result
    from tidewheel.runtime.observability.tracing.spans import Tracer

Call: TypeAlias = Callable[[Handler, Kwargs], Awaitable[Any]]

_METERED = (ChangeHandler, EventHandler, IndexHandler, TimerHandler)
# All annotations share 256 KiB, and an exception's text can be of any length.
_MAX_MESSAGE = 1024
_MAX_DELAY = 100 * 365 * 86400.0


@dataclass(slots=True)
class Progress:
    """A handler's attempts so far, and when the next is due. A change handler's is stored as a `ProgressRecord`."""

    started: datetime
    purpose: str | None = None
    stopped: datetime | None = None
    delayed: datetime | None = None
    retries: int = 0
    """The number of attempts made."""
    success: bool = False
    failure: bool = False
    message: str | None = None
    subrefs: tuple[str, ...] = ()
    digest: str | None = None
    """The digest of the essence that the handler last saw."""
    seen: bytes | None = None
    """The essence on which the handler last finished, as JSON."""

    @property
    def finished(self) -> bool:
        return self.success or self.failure

    def wait(self, now: datetime) -> float:
        """The seconds until the next attempt is due."""
        return 0.0 if self.delayed is None else max((self.delayed - now).total_seconds(), 0.0)

    def finish(self, now: datetime, error: BaseException | None = None) -> None:
        """Record the last attempt, which succeeded unless there is an error."""
        self.retries += 1
        self.stopped, self.delayed = now, None
        self.success, self.failure = error is None, error is not None
        self.message = None if error is None else _message(error)

    def postpone(self, now: datetime, error: BaseException, delay: float | None) -> None:
        """Record a failed attempt that is to be repeated after the delay."""
        self.retries += 1
        self.delayed = None if delay is None else now + timedelta(seconds=min(delay, _MAX_DELAY))
        self.message = _message(error)

    def as_record(self) -> ProgressRecord:
        record = ProgressRecord(
            started=_format_time(self.started),
            stopped=_format_time(self.stopped),
            delayed=_format_time(self.delayed),
            purpose=self.purpose,
            retries=self.retries,
            success=self.success,
            failure=self.failure,
            message=self.message,
            subrefs=sorted(self.subrefs) or None,
        )
        if self.digest is not None:
            record["digest"] = self.digest
        if self.seen is not None:
            record["seen_essence"] = decode_json(self.seen)
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any], now: datetime) -> Self:
        """Parse a stored record. Raises ValueError or TypeError if it is malformed."""
        if not isinstance(record, Mapping):
            raise TypeError("it is not a JSON object")
        return cls(
            started=_parse_time(record.get("started")) or now,
            stopped=_parse_time(record.get("stopped")),
            delayed=_parse_time(record.get("delayed")),
            purpose=record.get("purpose"),
            retries=int(record.get("retries") or 0),
            success=bool(record.get("success")),
            failure=bool(record.get("failure")),
            message=record.get("message"),
            subrefs=tuple(map(str, record.get("subrefs") or ())),
            digest=record.get("digest"),
            seen=encode_json(seen) if isinstance(seen := record.get("seen_essence"), dict) else None,
        )


def _message(error: BaseException) -> str:
    return str(error)[:_MAX_MESSAGE].encode(errors="replace").decode()


def _format_time(moment: datetime | None) -> str | None:
    return None if moment is None else moment.isoformat(timespec="microseconds")


def _parse_time(stamp: str | None) -> datetime | None:
    if stamp is None:
        return None
    moment = datetime.fromisoformat(stamp)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Outcome(NamedTuple):
    """What one attempt of a handler returned or raised."""

    result: Any = None
    error: BaseException | None = None
    """None also if the error was ignored."""


# They are equal, so that callers take an ignored error for success. The metrics tell them apart by identity.
_NO_RESULT, _IGNORED_ERROR = Outcome(), Outcome()


def handler_kwargs(
    resource: ApiResource, record: Record, body: Body, patch: Patch, memo: Any, logger: Logger
) -> Kwargs:
    """Return the keyword arguments that every handler of an object gets.

    A new one that says nothing about the object also goes in `_NOT_ABOUT_THE_OBJECT` in `_registry/arguments.py`.
    """
    meta = Meta(body)
    return {
        "body": body,
        "spec": Spec(body),
        "meta": meta,
        "status": Status(body),
        "labels": Section(meta, "labels"),
        "annotations": Section(meta, "annotations"),
        "name": record.name or None,
        "namespace": record.namespace,
        "uid": record.uid or None,
        "resource": resource,
        "patch": patch,
        "memo": memo,
        "logger": logger,
    }


class Invoker:
    """Calls an operator's handlers, and applies their `errors`, `timeout`, `retries` and `backoff`."""

    def __init__(self, engine: Engine, settings: OperatorSettings, indexes: Indexes) -> None:
        self._settings = settings
        self._indexes = indexes.by_id
        self._clock = engine.clock
        self._engine = engine
        self._metrics = engine.metrics
        self._threads = Threads(settings.execution.executor)
        engine.callers[Invoker._attempt.__code__] = lambda variables: str(variables["handler"])

    def call(self, handler: Handler, kwargs: Kwargs) -> Awaitable[Any]:
        """Call the function itself: an async one on the loop, and a sync one in the executor."""
        if handler.is_async:
            awaitable: Awaitable[Any] = handler.fn(**kwargs)
            return awaitable
        executor = self._settings.execution.executor
        if self._threads.executor is not executor or self._threads.width != executor_width(executor):
            self._threads = Threads(executor)
        return self._threads.run(partial(handler.fn, **kwargs))

    def stuck_for(self) -> float:
        """For how long sync handlers have been waiting for a free thread."""
        return self._threads.stuck_for()

    def attempt(
        self, handler: Handler, kwargs: Kwargs, progress: Progress | None = None, call: Call | None = None
    ) -> Awaitable[Outcome]:
        """Call the handler, and note in `progress` how it went. Only a cancellation of this task is raised."""
        # A sub-handler has no selector, and is a part of its parent's call.
        is_metered = self._metrics is not None and isinstance(handler, _METERED) and handler.selector is not None
        attempt = self._metered_attempt if is_metered else self._attempt
        return attempt(handler, kwargs, progress or Progress(self._clock.now()), call or self.call)

    async def _metered_attempt(self, handler: Handler, kwargs: Kwargs, progress: Progress, call: Call) -> Outcome:
        """Count the call as one reconcile of the object's kind."""
        outcome = _NO_RESULT

        async def reconcile() -> "Result":
            nonlocal outcome
            outcome = await self._attempt(handler, kwargs, progress, call)
            if outcome.error is None:
                return "error" if outcome is _IGNORED_ERROR else "success"
            if progress.failure:
                return "timeout" if isinstance(outcome.error, errors.HandlerTimeoutError) else "terminal"
            return "requeue_after" if isinstance(outcome.error, errors.TemporaryError) else "error"

        assert self._metrics is not None
        await self._metrics.controller(kwargs["resource"].qualified_name).measure(reconcile())
        return outcome

    async def _attempt(self, handler: Handler, kwargs: Kwargs, progress: Progress, call: Call) -> Outcome:
        now = self._clock.now()
        logger = kwargs["logger"]
        if exceeded := _exceeded_limit(handler, progress, now):
            logger.error("%s", exceeded)
            progress.finish(now, exceeded)
            return Outcome(error=exceeded)
        arguments = kwargs.copy()
        arguments["param"], arguments["retry"] = handler.param, progress.retries
        arguments["started"], arguments["runtime"] = progress.started, now - progress.started
        arguments.update(self._indexes)
        if objects_logger.isEnabledFor(logging.DEBUG):
            log_routine(logger, logging.DEBUG, handler.label, " is invoked.")
        if context.is_cause_read:
            call = partial(self._with_cause, call)
        if (tracer := self._engine.tracer) is not None:
            call = partial(_traced, tracer, call)
        try:
            result = await call(handler, arguments)
            if result is not None and handler.stores_result:
                result = _as_json(result)
        except (Exception, asyncio.CancelledError) as error:
            if cancels_this_task(error):
                raise
            self._record_failure(handler, progress, error, logger)
            return _IGNORED_ERROR if progress.success else Outcome(error=error)
        log_routine(logger, handler.success_level, handler.label, " succeeded.", handler.batches_logs)
        progress.finish(self._clock.now())
        return _NO_RESULT if result is None else Outcome(result)

    async def _with_cause(self, call: Call, handler: Handler, arguments: Kwargs) -> Any:
        cause = SimpleNamespace(**{**arguments, "indices": self._indexes, "kwargs": arguments})
        tokens = context.cause_var.set(cause), context.handler_var.set(handler)
        try:
            return await call(handler, arguments)
        finally:
            context.cause_var.reset(tokens[0])
            context.handler_var.reset(tokens[1])

    def _record_failure(self, handler: Handler, progress: Progress, error: BaseException, logger: Logger) -> None:
        now, text = self._clock.now(), str(error) or repr(error)
        mode = handler.errors or handler.default_errors
        if isinstance(error, errors.ChildrenPending):
            progress.postpone(now, error, error.delay)
        elif isinstance(error, errors.TemporaryError):
            limit = _limit_ahead(handler, progress, now, error.delay or 0)
            message = f"{handler} failed temporarily{f' but will {limit}' if limit else ''}: {text}"
            logger.error("%s", message)
            if limit:
                progress.finish(now, errors.PermanentError(message))
            else:
                progress.postpone(now, error, error.delay)
        elif isinstance(error, errors.PermanentError):
            is_limit = isinstance(error, errors.HandlerTimeoutError | errors.HandlerRetriesError)
            logger.error("%s", text if is_limit else f"{handler} failed permanently: {text}")
            progress.finish(now, error)
        else:
            delay = self._settings.execution.default_backoff if handler.backoff is None else handler.backoff
            if mode is errors.ErrorsMode.IGNORED:
                plan = "ignore it"
                progress.finish(now)
            elif mode is errors.ErrorsMode.PERMANENT:
                plan = "stop now"
                progress.finish(now, error)
            elif limit := _limit_ahead(handler, progress, now, delay):
                plan = f"stop now (it would {limit.replace(' after ', ' in ')} on the next attempt)"
                progress.finish(
                    now, errors.PermanentError(f"{handler} failed with an exception and will {plan}: {text}")
                )
            else:
                plan = f"try again in {delay} seconds"
                progress.postpone(now, error, delay)
            trace = users_traceback(error)
            logger.error("%s failed with an exception and will %s: %s", handler, plan, text, exc_info=trace)


def _traced(tracer: "Tracer", call: Call, handler: Handler, arguments: Kwargs) -> Awaitable[Any]:
    run, secrets = partial(call, handler, arguments), _secrets_in(handler, arguments)
    # A daemon's span would not end, and probes and the like are about no object.
    if isinstance(handler, DaemonHandler) or "body" not in arguments:
        return tracer.apart(run, secrets)
    expected = errors.ChildrenPending, errors.AdmissionError
    return tracer.handler(handler.id, arguments["resource"], arguments["body"], run, secrets, expected)


def _secrets_in(handler: Handler, arguments: Kwargs) -> list[Mapping[str, Any]]:
    """Return each state of the Secret that a handler is called about, if it is about one."""
    if "body" not in arguments or arguments["resource"] != SECRETS:
        return []
    # The body of a daemon or a timer follows the object, so its present state is copied.
    states = [arguments["body"], dict(arguments["body"])]
    if isinstance(handler, ChangeHandler) and (old := arguments.get("old")):
        states.append({handler.field[0]: old} if handler.field else old)
    return [each for each in states if isinstance(each, Mapping)]


def _exceeded_limit(handler: Handler, progress: Progress, now: datetime) -> errors.PermanentError | None:
    if handler.timeout is not None and (runtime := now - progress.started).total_seconds() >= handler.timeout:
        return errors.HandlerTimeoutError(f"{handler} has timed out after {runtime}.")
    if handler.retries is not None and progress.retries >= handler.retries:
        return errors.HandlerRetriesError(f"{handler} has exceeded {progress.retries} retries.")
    return None


def _limit_ahead(handler: Handler, progress: Progress, now: datetime, delay: float) -> str | None:
    """The limit that the next attempt would break."""
    if handler.timeout is not None and (now - progress.started).total_seconds() + delay >= handler.timeout:
        return f"time out after {handler.timeout} seconds"
    if handler.retries is not None and progress.retries + 1 >= handler.retries:
        return f"exceed {handler.retries} retries"
    return None


def _as_json(result: object) -> Any:
    try:
        return plain_copy(result)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise TypeError(f"Its result cannot be stored in the status: {error}.") from None
