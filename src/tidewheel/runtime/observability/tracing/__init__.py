"""Decides whether an operator is traced with OpenTelemetry. Nothing of that is imported unless it is."""

import logging
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tidewheel.objects.errors import needs_extra

if TYPE_CHECKING:
    from tidewheel.runtime.observability.tracing.spans import Tracer

logger = logging.getLogger("tidewheel.tracing")


def exporter_names(environ: Mapping[str, str]) -> list[str]:
    """Return the exporters that the standard variables ask for. To give an OTLP endpoint is to ask for `otlp`."""
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    has_endpoint = any(
        environ.get(f"OTEL_EXPORTER_OTLP_{each}", "").strip() for each in ("ENDPOINT", "TRACES_ENDPOINT")
    )
    given = environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or ("otlp" if has_endpoint else "")
    return [name for name in dict.fromkeys(map(str.strip, given.split(","))) if name not in ("", "none")]


def start_tracing() -> "Tracer | None":
    """Return a tracer on the program's own provider, or else on one that the variables describe, or else None.

    Tracing that cannot be set up is only a warning: a platform may set the variables in every pod.
    """
    try:
        if not _has_provider():
            if not (names := exporter_names(os.environ)):
                return None
            with needs_extra("otel"):
                from tidewheel.runtime.observability.tracing.provider import install_provider
            install_provider(names, os.environ)
            logger.info("Traces go to the exporter %s.", " and ".join(names))
        from tidewheel.runtime.observability.tracing.spans import Tracer
    except Exception as error:  # Exporters and propagators are plugins, which may raise anything.
        logger.warning("The OTEL_* variables ask for traces, but none are sent. %s", error)
        return None
    return Tracer()


def _has_provider() -> bool:
    # To set a provider, a program has to import this.
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return False
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
