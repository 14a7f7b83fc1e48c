"""OpenTelemetry spans, as a collector on loopback receives them."""

import asyncio
import base64
import json
import socket
import ssl
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import aiohttp
import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support import eventually
from tests.support.admission import review_of
from tidewheel.client.errors import NotFound
from tidewheel.objects.records import Record
from tidewheel.objects.resources import NAMESPACES
from tidewheel.runtime.observability.tracing import exporter_names, start_tracing
from tidewheel.runtime.observability.tracing.spans import request_name

PASSWORD = "correct-horse"
TRACE, PARENT = "ab" * 16, "cd" * 8
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"

OPERATOR = """
import base64
import tidewheel as tw
from opentelemetry import trace

tracer = trace.get_tracer("shop")

@tw.reconciler(f"{GROUP}/v1/Widget", conditions=True)
def stock(widget, ctx):
    own = trace.get_current_span()
    with tracer.start_as_current_span("connect") as span:
        password = base64.b64decode(ctx.read("v1/Secret", "db")["data"]["password"]).decode()
        span.set_attribute("dsn", f"postgres://shop:{password}@db")
        span.set_attribute("key", password.encode())
        span.add_link(own.get_span_context(), {"password": password})
        own.record_exception(ValueError(password))
        ctx.logger.debug("Connecting.")
        raise tw.TerminalError(f"{password} is wrong.")

class Widget(tw.Resource[None, None], group=GROUP, version="v1", external=True):
    pass

@tw.validator(Widget, operations=["DELETE"])
def keep(widget, admission):
    with tracer.start_as_current_span("look up"):
        raise tw.Denied("It is kept.")

@kopf.on.startup()
def serve(settings, **_):
    server = kopf.WebhookServer(addr="127.0.0.1", insecure=True)
    async def announced(review):
        async for config in server(review):
            record("url", url=config["url"])
            yield config
    settings.admission.server = announced

@kopf.on.validate("secrets")
def check(**_):
    raise kopf.AdmissionError("No.")

@kopf.on.create("secrets")
def rotate(body, **_):
    with tracer.start_as_current_span("decode"):
        raise kopf.PermanentError(body["data"]["password"])

@kopf.on.update("secrets", field="data.password")
def revoke(old, **_):
    trace.get_current_span().set_attribute("revoked", old)
    record("revoked")

@kopf.daemon("secrets")
async def guard(body, **_):
    with tracer.start_as_current_span("round", attributes=body["data"]):
        record("round")
"""


@pytest.fixture
def collector():
    """Takes OTLP over HTTP. `received` has the bodies as they came."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", received=received)
        server.shutdown()


def spans_in(received):
    batches = [batch for body in received for batch in ExportTraceServiceRequest.FromString(body).resource_spans]
    return [span for batch in batches for scope in batch.scope_spans for span in scope.spans]


def attributes(span):
    return {each.key: each.value.string_value or each.value.int_value for each in span.attributes}


def call_webhook(url, payload):
    headers = {"Traceparent": f"00-{TRACE}-{PARENT}-01", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(payload).encode(), headers)
    with urllib.request.urlopen(request, context=ssl._create_unverified_context()) as reply:
        return json.load(reply)["response"]["allowed"]


def test_reconciles_handlers_webhooks_and_requests_are_nested_spans(run_operator, widgets, builtin, collector):
    secrets, encoded = builtin("secrets"), base64.b64encode(PASSWORD.encode()).decode()
    secret, widget = secrets.create("db", data={"password": encoded}), widgets.create("w", {})
    # No batch is due while the test runs, so whatever arrives was flushed at the stop.
    env = {ENDPOINT: collector.url, "OTEL_SERVICE_NAME": "the-shop", "OTEL_BSP_SCHEDULE_DELAY": 600_000}
    operator = run_operator(OPERATOR, "--webhooks", "local", "-v", env=env)
    operator.until_logged(r"handlers\.stock +\[DEBUG *\] \[\S+/w\] Connecting")
    eventually(lambda: widgets.get("w").get("status") and operator.calls("round") and operator.calls("url"))
    eventually(lambda: "last-handled" in str(secrets.get("db")["metadata"]))
    secrets.patch("db", {"data": {"password": base64.b64encode(b"another-one").decode()}})
    eventually(lambda: operator.calls("revoked"))
    typed = f"https://{operator.until_logged(r'Serving webhooks on (127[.0-9]+:[0-9]+)')[1]}"
    path = f"/validate/{widgets.group}/v1/widgets"
    assert not call_webhook(typed + path, review_of(widgets, None, widget, "DELETE"))
    assert not call_webhook(f"{operator.calls('url')[0]['url'].rstrip('/')}/check", review_of(secrets, secret))
    assert operator.stop() == 0

    spans, everything = spans_in(collector.received), b"".join(collector.received)
    by_id = {each.span_id: each for each in spans}

    def lineage(span):
        parent = by_id.get(span.parent_span_id)
        return (*(lineage(parent) if parent else filter(None, [span.parent_span_id.hex()])), span.name)

    found = {lineage(each): each for each in spans}
    assert found.keys() >= {
        ("reconcile stock", "connect", "GET secrets"),
        ("reconcile stock", "PATCH widgets/status"),
        (PARENT, f"webhook {path}", "look up"),
        (PARENT, "webhook check", "handler check"),
        ("reconcile secrets", "handler rotate", "decode"),
        ("reconcile secrets", "PATCH secrets"),
        ("round",),
    }
    failed = by_id[found["reconcile stock", "connect"].parent_span_id]
    assert failed.status.message == "[redacted] is wrong."
    assert attributes(failed).items() >= {"k8s.object.name": "w", "tidewheel.result": "terminal"}.items()
    assert attributes(found["reconcile stock", "connect"]) == {
        "dsn": "postgres://shop:[redacted]@db",
        "key": "[redacted]",
    }
    assert attributes(found["reconcile secrets", "handler revoke/data.password"])["revoked"] == "[redacted]"
    assert attributes(found["reconcile secrets", "handler rotate"])["error.type"] == "PermanentError"
    assert attributes(found["reconcile stock", "connect", "GET secrets"])["http.response.status_code"] == 200
    for name in (path, "check"):
        call = found[PARENT, f"webhook {name}"]
        assert (call.trace_id.hex(), attributes(call)["tidewheel.result"], call.status.code) == (TRACE, "denied", 0)
    assert [each.encode() in everything for each in ("the-shop", PASSWORD, encoded)] == [True, False, False]


def test_a_collector_that_never_answers_does_not_hold_up_the_exit(run_operator):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {ENDPOINT: f"http://127.0.0.1:{silent.getsockname()[1]}", "OTEL_EXPORTER_OTLP_TIMEOUT": 600}
        operator = run_operator("", env=env)
        operator.until_logged("No handler is declared")
        assert operator.stop() == 0
    assert "The last spans were not sent" in operator.log()


async def test_a_request_carries_its_span_and_a_task_that_outlives_its_reconcile_starts_new_traces(client, monkeypatch):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.setenv(ENDPOINT, "http://127.0.0.1:1")
    tracer, sent, is_over = start_tracing(), [], asyncio.Event()
    client.trace, request = tracer.request, aiohttp.ClientSession.request

    def spy(session, *arguments, **options):
        # These are the proxy's requests, which pass on the headers that it has received.
        if isinstance(headers := options["headers"], list):
            sent.append(dict(headers)["traceparent"].split("-")[2])
        return request(session, *arguments, **options)

    async def later():
        await is_over.wait()
        await client.request("GET", "/api/v1/namespaces")

    async def reconcile():
        with pytest.raises(NotFound):
            await client.request("GET", "/api/v1/namespaces/absent", params={"pretty": "true"})
        return asyncio.create_task(later())

    monkeypatch.setattr(aiohttp.ClientSession, "request", spy)
    task = await tracer.reconcile("a", NAMESPACES, Record(None, "a", "", "", False, b""), reconcile())
    is_over.set()
    await task
    inside, outer, after = exporter.get_finished_spans()
    assert (inside.parent, after.parent) == (outer.context, None)
    assert sent == [f"{each.context.span_id:016x}" for each in (inside, after)]
    assert (inside.attributes["url.path"], inside.attributes["error.type"]) == ("/api/v1/namespaces/absent", "404")


def test_nothing_is_imported_without_the_variables_and_a_missing_extra_is_named():
    program = f"""
import os, sys
import tidewheel.manager, tidewheel.reconcilers.runnables
from tidewheel.runtime.observability.tracing import start_tracing
assert start_tracing() is None and "opentelemetry" not in sys.modules
os.environ[{ENDPOINT!r}], sys.modules["opentelemetry"] = "http://127.0.0.1:1", None
assert start_tracing() is None
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr.endswith("tidewheel[otel].\n")) == (0, True), ran.stderr


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "Install opentelemetry-exporter-otlp-proto-grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http", "must be http/protobuf or grpc, not 'http'"),
        ("OTEL_TRACES_EXPORTER", "zipkn", "'zipkn' is not installed"),
    ],
)
def test_a_setting_that_cannot_work_is_a_warning(name, value, complaint, monkeypatch, caplog):
    monkeypatch.setenv(ENDPOINT, "http://127.0.0.1:1")
    monkeypatch.setenv(name, value)
    assert (start_tracing(), complaint in caplog.text) == (None, True)


@pytest.mark.parametrize(
    ("environ", "names"),
    [
        ({"OTEL_SERVICE_NAME": "shop", ENDPOINT: " "}, []),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "x", "OTEL_TRACES_EXPORTER": ""}, ["otlp"]),
        ({"OTEL_TRACES_EXPORTER": "Console, otlp,otlp,"}, ["console", "otlp"]),
        ({ENDPOINT: "x", "OTEL_TRACES_EXPORTER": "none"}, []),
        ({ENDPOINT: "x", "OTEL_SDK_DISABLED": "True"}, []),
    ],
)
def test_the_variables_choose_the_exporters(environ, names):
    assert exporter_names(environ) == names


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/apis/apps/v1/namespaces/a/deployments/b/scale", "GET deployments/scale"),
        ("/api/v1/namespaces/a/pods", "GET pods"),
        ("/api/v1/namespaces/a", "GET namespaces"),
        ("/api/v1/namespaces/a/status", "GET namespaces/status"),
        ("/api/v1/nodes/a", "GET nodes"),
        ("/apis/apps/v1", "GET"),
    ],
)
def test_a_request_is_named_after_its_resource(path, name):
    assert request_name("GET", path) == name
