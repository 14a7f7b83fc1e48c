"""Answers an AdmissionReview by running the handlers that it is for."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from tidewheel.kopf._admission.entries import service_path
from tidewheel.kopf._api.bodies import Body
from tidewheel.kopf._api.context import handled_body
from tidewheel.kopf._api.errors import AdmissionError, PermanentError, TemporaryError
from tidewheel.kopf._api.patches import Patch
from tidewheel.kopf._api.types import Diff, Headers, SSLPeer, WebhookFn, diff_of
from tidewheel.kopf._invocation import Outcome, handler_kwargs
from tidewheel.kopf._logs import object_logger
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._registry.arguments import takes_an_index
from tidewheel.kopf._registry.filters import Kwargs
from tidewheel.kopf._registry.handlers import Handler, IndexHandler, OperatorRegistry, WebhookHandler, registered
from tidewheel.objects.codec import Json, plain_copy
from tidewheel.objects.records import Record
from tidewheel.objects.resources import ApiResource
from tidewheel.runtime.tasks import Threads
from tidewheel.runtime.webhook.reviews import Request, Review, Target, WebhookHttpError

if TYPE_CHECKING:
    from tidewheel.runtime.observability.metrics import Metrics
    from tidewheel.runtime.observability.tracing.spans import Tracer

FindMemo: TypeAlias = Callable[[ApiResource, str | None, str], Any]
"""Gives the memo of the watched object with this kind, namespace and UID, or None."""

# Half of the time that the API server gives a webhook by default.
_INDEXES_TIMEOUT = 5.0
_MAX_MEMOS = 4096
_PRECEDENCE = (AdmissionError, PermanentError, TemporaryError, BaseException)

logger = logging.getLogger("kopf.admission")


class WithheldError(Exception):
    """Replaces, in the log, an error about a Secret, because the error's text may quote the Secret."""


class _LazyDiff(Diff):
    """A diff that is worked out when it is first read, since few admission handlers read it."""

    __slots__ = ("_states",)

    def __init__(self, old: Json | None, new: Json | None) -> None:
        self._states = old, new

    def __getattr__(self, name: str) -> Any:
        if name != "_items":
            raise AttributeError(name)
        self._items = diff_of(*self._states)._items
        return self._items


class _KindWebhooks:
    """The admission handlers of one kind, by the URL paths that call them. It is cached, since each review needs it."""

    def __init__(self, resource: ApiResource, handlers: list[WebhookHandler], operator: Operator) -> None:
        own = [handler for handler in handlers if handler.selector and handler.selector.check(resource)]
        self.resource = resource
        self.is_secret = (resource.group, resource.plural) == ("", "secrets")
        self.indexed = {handler for handler in own if takes_an_index(handler, operator.registry)}
        self.handlers: dict[str | None, list[WebhookHandler]] = {None: own}
        for handler in own:
            for name in {handler.id, service_path(handler.id)}:
                self.handlers.setdefault(name, []).append(handler)


class AdmissionReviewer:
    """Runs the admission handlers for each review. Its `review` is the function that a webhook server is given."""

    def __init__(self, operator: Operator, find_memo: FindMemo) -> None:
        self._operator = operator
        self._find_memo = find_memo
        self._memos: dict[str, Any] = {}
        """The memos of unwatched objects, least recently used first. Nothing would tell us that they are gone."""
        self._kinds: dict[Target, _KindWebhooks] = {}
        self._handler_count = 0
        # A sync handler that writes an object keeps its thread until that write has been reviewed.
        self._threads = Threads(ThreadPoolExecutor(operator.settings.execution.max_workers, "review"))
        operator.engine.discovery.subscribe(self._kinds.clear)

    def close(self) -> None:
        self._threads.executor.shutdown(wait=False)

    async def review(
        self,
        request: Mapping[str, Any],
        *,
        webhook: str | None = None,
        headers: Headers | None = None,
        sslpeer: SSLPeer | None = None,
    ) -> Json:
        """Answer an AdmissionReview, as `WebhookFn` describes."""
        review = Review(request)
        webhooks = self._webhooks_of(review.request.resource)
        if (handlers := webhooks.handlers.get(webhook)) is None:
            # During a rolling update, the configuration may be that of another version of the operator.
            text = f"A review of {webhooks.resource} names {webhook!r}, which is no handler of it, and is allowed."
            self._operator.engine.log_once(logger, logging.WARNING, text, topic="unknown webhook")
            return review.allow()
        if not self._operator.indexes.filled.is_set() and not webhooks.indexed.isdisjoint(handlers):
            await self._await_indexes()
        kwargs = self._kwargs(review, webhooks.resource, headers or {}, sslpeer or {})
        token = handled_body.set(kwargs["body"])
        try:
            return await self._run_handlers(review, handlers, kwargs, webhooks.is_secret)
        except Exception as error:
            if webhooks.is_secret:
                raise _redacted(error) from None
            raise
        finally:
            handled_body.reset(token)

    async def _run_handlers(
        self, review: Review, handlers: list[WebhookHandler], kwargs: Kwargs, is_secret: bool
    ) -> Json:
        body, request = review.body, review.request
        chosen: dict[tuple[int, str], WebhookHandler] = {}
        before = body
        for handler in handlers:
            if _applies_to(handler, request) and handler.filters.match_object(body, kwargs):
                chosen.setdefault((id(handler.fn), handler.id), handler)
                if handler.mutating and before is body:
                    # It may edit a list in place and then put it in the patch, which must still count as a change.
                    before = plain_copy(body)
        attempt = self._attempt_redacted if is_secret else self._attempt
        errors: list[BaseException] = []
        for handler in chosen.values():
            if (error := (await attempt(handler, kwargs)).error) is not None:
                errors.append(error)
        if not errors:
            return review.allow(kwargs["warnings"], kwargs["patch"].as_json_patch(before))
        first = next(error for kind in _PRECEDENCE for error in errors if isinstance(error, kind))
        code = first.code if isinstance(first, AdmissionError) else None
        return review.deny(str(first) or repr(first), code or 500, kwargs["warnings"])

    def _attempt(self, handler: Handler, kwargs: Kwargs) -> Awaitable[Outcome]:
        return self._operator.invoker.attempt(handler, kwargs, call=self._call)

    def _call(self, handler: Handler, arguments: Kwargs) -> Awaitable[Any]:
        return handler.fn(**arguments) if handler.is_async else self._threads.run(partial(handler.fn, **arguments))

    async def _attempt_redacted(self, handler: Handler, kwargs: Kwargs) -> Outcome:
        """Call a Secret's handler. The writer is told its error, and the log only the error's type and place."""
        raised = []

        async def call(handler: Handler, arguments: Kwargs) -> None:
            try:
                await self._call(handler, arguments)
            except Exception as error:
                raised.append(error)
                if isinstance(error, PermanentError | TemporaryError):
                    raise PermanentError(str(_redacted(error))) from None
                raise _redacted(error) from None

        outcome = await self._operator.invoker.attempt(handler, kwargs, call=call)
        return Outcome(error=raised[0]) if raised else outcome

    def _kwargs(self, review: Review, resource: ApiResource, headers: Headers, sslpeer: SSLPeer) -> Kwargs:
        request, metadata, body = review.request, review.metadata, Body(review.body)
        record = Record(metadata.namespace, metadata.name or "", metadata.uid or "", "", False, b"")
        memo = self._operator.new_memo() if request.operation == "CREATE" else self._memo(resource, record)
        log = object_logger(resource, record, self._operator.settings, local=True)
        kwargs = handler_kwargs(resource, record, body, Patch(body=body), memo, log)
        kwargs.update(
            dryrun=bool(request.dry_run),
            warnings=[],
            userinfo=request.user_info,
            headers=headers,
            sslpeer=sslpeer,
            operation=request.operation,
            subresource=request.sub_resource or None,
            old=None if request.old is None else Body(request.old),
            new=None if request.new is None else body,
            diff=_LazyDiff(request.old, request.new),
        )
        kwargs.update(self._operator.indexes.by_id)
        return kwargs

    def _memo(self, resource: ApiResource, record: Record) -> Any:
        if not record.uid:
            return self._operator.new_memo()
        if (memo := self._find_memo(resource, record.namespace, record.uid)) is not None:
            return memo
        memos = self._memos
        memo = memos[record.uid] = memos.pop(record.uid) if record.uid in memos else self._operator.new_memo()
        if len(memos) > _MAX_MEMOS:
            del memos[next(iter(memos))]
        return memo

    def _webhooks_of(self, target: Target) -> _KindWebhooks:
        operator = self._operator
        if len(operator.registry._handlers) != self._handler_count:
            self._handler_count = len(operator.registry._handlers)
            self._kinds.clear()
            operator.indexes.ensure(handler.id for handler in registered(operator.registry, IndexHandler))
        if target not in self._kinds:
            if (resource := next(filter(target.names, operator.engine.discovery.resources), None)) is None:
                raise WebhookHttpError("The operator has not seen the cluster serve this resource.", 404)
            self._kinds[target] = _KindWebhooks(resource, registered(operator.registry, WebhookHandler), operator)
        return self._kinds[target]

    async def _await_indexes(self) -> None:
        """Wait for the indexes, or fail so that the failure policy decides.

        A verdict from half an index may be wrong.
        """
        engine = self._operator.engine
        if not await engine.timers.wait(self._operator.indexes.filled, _INDEXES_TIMEOUT):
            text = f"A review has waited {_INDEXES_TIMEOUT:g} s for the indexes to fill, and cannot be answered."
            engine.log_once(logger, logging.WARNING, text)
            raise WebhookHttpError(text, 503)


def _applies_to(handler: WebhookHandler, request: Request) -> bool:
    if handler.subresource != "*" and (handler.subresource or None) != (request.sub_resource or None):
        return False
    # As in Kopf, `operations` is otherwise left to the configuration's rules.
    return not (handler.mutating and request.operation == "DELETE") or set(handler.operations or ()) == {"DELETE"}


def _redacted(error: Exception) -> WithheldError:
    text = f"{type(error).__name__}, whose text is withheld since it is about a Secret"
    return WithheldError(text).with_traceback(error.__traceback__)


def metered_review(review: WebhookFn, registry: OperatorRegistry, metrics: "Metrics") -> WebhookFn:
    """Wrap the review function so that each call is counted and timed under its handler's id."""

    async def metered(request: Mapping[str, Any], *, webhook: str | None = None, **details: Any) -> Any:
        with metrics.webhook_call(_handler_id(registry, webhook)):
            return await review(request, webhook=webhook, **details)

    return metered


def traced_review(review: WebhookFn, registry: OperatorRegistry, tracer: "Tracer") -> WebhookFn:
    """Wrap the review function so that each call is a span that is named after its handler."""

    async def traced(request: Mapping[str, Any], *, webhook: str | None = None, **details: Any) -> Any:
        run = partial(review, request, webhook=webhook, **details)
        return await tracer.webhook(_handler_id(registry, webhook), request, details.get("headers") or {}, run)

    return traced


def _handler_id(registry: OperatorRegistry, webhook: str | None) -> str:
    # The caller chooses the path, and must not be able to make up names without end.
    ids = (each.id for each in registered(registry, WebhookHandler))
    return next((each for each in ids if webhook in (each, service_path(each))), "other")
