"""The provider that Tidewheel sets up from the `OTEL_*` variables. The SDK itself reads nearly all of them."""

from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points

from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Link, Status, set_tracer_provider

from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.redaction import Redactor
from tidewheel.runtime.observability.tracing.spans import current_redactor

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_ADVICE = {
    "otlp_proto_http": "Install Tidewheel with its 'otel' extra: tidewheel[otel].",
    "otlp_proto_grpc": "Install opentelemetry-exporter-otlp-proto-grpc, or use the protocol http/protobuf.",
}


def install_provider(names: Sequence[str], environ: Mapping[str, str]) -> None:
    """Set the global provider, so that the user's own spans go to these exporters too."""
    exporters = [_exporter(name, environ) for name in names]
    # At exit the SDK would wait for a dead collector for 30 s. The manager flushes, with a shorter limit.
    provider = TracerProvider(shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_span_processor(_MaskingProcessor(exporter))
    set_tracer_provider(provider)


def _exporter(name: str, environ: Mapping[str, str]) -> SpanExporter:
    if name == "otlp":
        given = environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") or ""
        if (protocol := given.strip().lower() or "http/protobuf") not in _OTLP_EXPORTERS:
            raise TidewheelError(f"The OTLP protocol must be {' or '.join(_OTLP_EXPORTERS)}, not {given!r}.")
        name = _OTLP_EXPORTERS[protocol]
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = found.load()()
        return exporter
    raise TidewheelError(f"The exporter {name!r} is not installed. {_ADVICE.get(name, 'Check OTEL_TRACES_EXPORTER.')}")


class _MaskingProcessor(BatchSpanProcessor):
    """Masks the Secrets at hand in every span. By default, a user's span records the text of any exception."""

    def on_end(self, span: ReadableSpan) -> None:
        redactor = current_redactor() if span.context and span.context.trace_flags.sampled else None
        super().on_end(span if redactor is None else _masked(span, redactor))


def _masked(span: ReadableSpan, redactor: Redactor) -> ReadableSpan:
    description = span.status.description
    return ReadableSpan(
        name=redactor.text(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=redactor.data(dict(span.attributes or {})),
        events=[
            Event(redactor.text(each.name), redactor.data(dict(each.attributes or {})), each.timestamp)
            for each in span.events
        ],
        links=[Link(each.context, redactor.data(dict(each.attributes or {}))) for each in span.links],
        kind=span.kind,
        status=Status(span.status.status_code, description and redactor.text(description)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
