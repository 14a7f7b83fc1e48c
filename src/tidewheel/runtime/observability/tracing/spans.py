"""The spans of reconciles, handlers, webhook calls and requests. They need only OpenTelemetry's API.

A span holds names and outcomes, and never a body, a header or a query. It holds an error's text only if the caller
has masked that.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from opentelemetry import propagate, trace
from opentelemetry.context import Context, attach, detach
from opentelemetry.trace import Span, SpanKind, StatusCode
from yarl import URL

from tidewheel.objects.paths import dig
from tidewheel.objects.records import Record
from tidewheel.objects.redaction import Redactor, secret_values
from tidewheel.objects.resources import ApiResource
from tidewheel.runtime.observability.tracing import logger
from tidewheel.runtime.tasks import in_own_thread

_T = TypeVar("_T")
_Errors: TypeAlias = tuple[type[Exception], ...]
_Secrets: TypeAlias = Sequence[Record | Mapping[str, Any]]

_FLUSH_TIMEOUT = 2.0
_FAILURES = ("error", "timeout", "terminal")
_RESOURCE_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+(?=/(?!status$|finalize$)))?/([^/]+)(?:/[^/]+(/[^/]+)?)?"
)


@dataclass(slots=True)
class _Scope:
    """A reconcile, handler or webhook call that is traced. A task that it starts inherits this, and may outlive it."""

    span: Span
    secrets: _Secrets
    is_open: bool = True
    error: tuple[str, str] | None = None


_scope: ContextVar[_Scope | None] = ContextVar("scope", default=None)


def current_redactor() -> Redactor | None:
    """Return what masks the Secrets that the current reconcile or call has seen so far, or None if there are none."""
    scope = _scope.get()
    return Redactor(secret_values(scope.secrets)) if scope is not None and scope.secrets else None


class Tracer:
    """Makes an operator's spans with the global provider."""

    def __init__(self) -> None:
        self._provider = trace.get_tracer_provider()
        self._tracer = self._provider.get_tracer("tidewheel")

    async def flush(self) -> None:
        """Send the spans that are waiting, and give up on a collector that does not answer."""
        if (force_flush := getattr(self._provider, "force_flush", None)) is None:
            return
        try:
            # The SDK ignores the limit that it is given.
            await asyncio.wait_for(in_own_thread(force_flush, "flush spans"), _FLUSH_TIMEOUT)
        except TimeoutError:
            logger.warning("The last spans were not sent within %g s, and may be lost.", _FLUSH_TIMEOUT)
        except Exception:
            logger.exception("The last spans could not be sent.")

    async def reconcile(
        self,
        name: str,
        resource: ApiResource,
        record: Record,
        run: Awaitable[_T],
        secrets: _Secrets = (),
    ) -> _T:
        """Await a reconcile in a trace of its own, and return its result. `secrets` may grow meanwhile."""
        attributes = _about(resource.kind, record.namespace, record.name, record.uid)
        with self._span(f"reconcile {name}", attributes, secrets, Context()) as scope:
            if isinstance(result := await run, str):
                scope.span.set_attribute("tidewheel.result", result)
                if result in _FAILURES:
                    _fail(scope.span, *(scope.error or (result, "")))
            return result

    def note_error(self, error: BaseException, masked_text: str) -> None:
        """Say why the current reconcile has failed, in case that is its result."""
        if (scope := _scope.get()) is not None:
            scope.error = scope.error or (type(error).__name__, masked_text)

    async def handler(
        self,
        name: str,
        resource: ApiResource,
        body: Mapping[str, Any],
        run: Callable[[], Awaitable[_T]],
        secrets: _Secrets,
        expected: _Errors,
    ) -> _T:
        """Await the call of a Kopf handler, as a part of the reconcile or the webhook call that is under way.

        The `expected` errors are answers, and not failures.
        """
        outer, metadata = _scope.get(), body.get("metadata") or {}
        attributes = _about(resource.kind, metadata.get("namespace"), metadata.get("name"), metadata.get("uid"))
        if outer is not None and outer.is_open:
            parent, secrets = None, [*secrets, *outer.secrets]
        else:
            parent = Context()
        with self._span(f"handler {name}", attributes, secrets, parent, expected=expected):
            return await run()

    async def apart(self, run: Callable[[], Awaitable[_T]], secrets: _Secrets) -> _T:
        """Await a long-lived call outside the trace in which its task was started."""
        scope = _Scope(trace.INVALID_SPAN, secrets, is_open=False) if secrets else None
        attached, token = attach(Context()), _scope.set(scope)
        try:
            return await run()
        finally:
            _scope.reset(token)
            detach(attached)

    async def webhook(
        self, name: str, payload: Mapping[str, Any], headers: Mapping[str, str], run: Callable[[], Awaitable[_T]]
    ) -> _T:
        """Await the answer to a webhook call, in the caller's trace if it has sent one."""
        request = partial(dig, payload, "request")
        attributes = _about(request("kind", "kind"), request("namespace"), request("name"), None)
        attributes |= _texts({"tidewheel.operation": request("operation")})
        bodies = [request("object"), request("oldObject")] if request("resource", "resource") == "secrets" else []
        secrets = [each for each in bodies if isinstance(each, dict)]
        parent = propagate.extract({key.lower(): value for key, value in headers.items()}, Context())
        with self._span(f"webhook {name}", attributes, secrets, parent, SpanKind.SERVER) as scope:
            answer = await run()
            if isinstance(allowed := dig(answer, "response", "allowed"), bool):
                scope.span.set_attribute("tidewheel.result", "allowed" if allowed else "denied")
            if dig(answer, "response", "result", "status") == "Failure":
                _fail(scope.span, "ConversionFailed")
            return answer

    def request(self, method: str, server: URL, path: str, headers: dict[str, str]) -> Callable[[int | None], None]:
        """Begin the span of a request, and add it to the headers. Return what ends it, given the reply's status."""
        # A watch that a reconcile has opened lists again for as long as the process lives.
        is_over = (scope := _scope.get()) is not None and not scope.is_open
        parent = Context() if is_over and not trace.get_current_span().is_recording() else None
        attributes: dict[str, str | int] = {
            "http.request.method": method,
            "server.address": server.host or "",
            "server.port": server.port or 0,
            "url.path": path,
        }
        span = self._tracer.start_span(request_name(method, path), parent, SpanKind.CLIENT, attributes)
        propagate.inject(headers, trace.set_span_in_context(span, parent))
        return partial(_end_request, span)

    @contextmanager
    def _span(
        self,
        name: str,
        attributes: Mapping[str, str],
        secrets: _Secrets,
        parent: Context | None,
        kind: SpanKind = SpanKind.INTERNAL,
        expected: _Errors = (),
    ) -> Iterator[_Scope]:
        scope = _Scope(self._tracer.start_span(name, parent, kind, attributes), secrets)
        attached, token = attach(trace.set_span_in_context(scope.span, parent)), _scope.set(scope)
        try:
            yield scope
        except Exception as error:
            if not isinstance(error, expected):
                _fail(scope.span, type(error).__name__)
            raise
        finally:
            scope.is_open = False
            # It is masked as it ends, and the user's code may have added to it.
            scope.span.end()
            _scope.reset(token)
            detach(attached)


def request_name(method: str, path: str) -> str:
    """Name a request after its resource and not its object, as in `PATCH deployments/status`."""
    found = _RESOURCE_PATH.match(path)
    return f"{method} {found[1]}{found[2] or ''}" if found else method


def _end_request(span: Span, status: int | None) -> None:
    if status is not None:
        span.set_attribute("http.response.status_code", status)
    if status is None or status >= 400:
        _fail(span, str(status or "NoReply"))
    span.end()


def _fail(span: Span, kind: str, text: str = "") -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, text or None)


def _about(kind: object, namespace: object, name: object, uid: object) -> dict[str, str]:
    return _texts(
        {"k8s.object.kind": kind, "k8s.namespace.name": namespace, "k8s.object.name": name, "k8s.object.uid": uid}
    )


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {key: value for key, value in values.items() if value and isinstance(value, str)}
