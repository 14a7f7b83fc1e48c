"""Handlers, called by the real API server."""

import base64
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from tests.support import ApiError, eventually
from tests.support.admission import refusal, review_of
from tidewheel import kopf
from tidewheel.kopf._admission.entries import service_path
from tidewheel.kopf._registry.arguments import takes_an_index
from tidewheel.kopf._registry.handlers import WebhookHandler, registered

SELF_MADE = "kopf.WebhookServer(addr='127.0.0.1')"


def test_the_api_server_gets_verdicts_patches_and_warnings(run_operator, webhooks, widgets, api):
    handlers = """
        @kopf.on.validate(GROUP, "widgets")
        async def check_size(spec, warnings, name, operation, dryrun, userinfo, memo, **_):
            record("check", object=name, operation=operation, dryrun=dryrun, user=userinfo, mark=memo.get("mark"))
            warnings.append("careful")
            if spec.get("size", 0) > 100:
                raise kopf.AdmissionError("too big", code=422)

        @kopf.on.mutate(GROUP, "widgets", operations=["CREATE"])
        def fill(spec, patch, **_):
            patch.metadata.labels["example.com/seen"] = "yes"
            if "parts" in spec:
                spec["parts"].append("lid")
                patch.spec["parts"] = spec["parts"]

        @kopf.on.validate(GROUP, "widgets", subresource="status")
        def check_status(status, **_):
            raise ValueError(f"no {status['phase']}")

        @kopf.on.delete(GROUP, "widgets")
        def hold(**_):
            pass

        @kopf.on.event(GROUP, "widgets")
        def mark(memo, **_):
            memo.mark = "watched"
    """
    operator = run_operator(webhooks.source(handlers, SELF_MADE))
    assert "422" in eventually(lambda: refusal(widgets, {"size": 101}))
    assert operator.calls("check")[0]["dryrun"] is True
    assert "system:authenticated" in operator.calls("check")[0]["user"]["groups"]
    trial = {"apiVersion": widgets.api_version, "kind": "Widget", "metadata": {"generateName": "w-"}}
    eventually(lambda: api.create(widgets.path(), trial, dryRun="All")["metadata"].get("labels"))

    made = widgets.create("w", {"parts": ["box"], "padding": "x" * 100_000})
    assert made["spec"]["parts"] == ["box", "lid"]
    assert made["metadata"]["labels"] == {"example.com/seen": "yes"}
    eventually(lambda: widgets.get("w")["metadata"].get("finalizers"))
    with pytest.raises(ApiError, match="denied the request: too big") as denial:
        widgets.patch("w", {"spec": {"size": 101}})
    assert denial.value.headers["Warning"] == '299 - "careful"'
    last = operator.calls("check")[-1]
    assert (last["operation"], last["dryrun"], last["mark"]) == ("UPDATE", False, "watched")
    with pytest.raises(ApiError, match=r"500 .*denied the request: no luck"):
        widgets.patch("w", {"status": {"phase": "luck"}}, "status")

    # Kopf takes no more than 1 MiB.
    assert refusal(widgets, {"padding": "x" * 1_200_000}) is None
    assert operator.stop() == 0
    assert webhooks.entries() == webhooks.entries("mutating") == {}


def test_a_secret_reaches_its_writer_but_not_the_log(run_operator, webhooks, builtin):
    handlers = """
        @kopf.on.validate("secrets", labels={"how": "deny"})
        def deny(body, **_):
            raise kopf.AdmissionError(f"weak: {body['data']['key']}", code=400)

        @kopf.on.validate("secrets", labels={"how": "crash"})
        async def crash(body, **_):
            int(body["data"]["key"])

        @kopf.on.validate("secrets", labels={"how": "filter"}, when=lambda body, **_: int(body["data"]["key"]))
        def never(**_):
            pass
    """
    operator = run_operator(webhooks.source(handlers), "--verbose")
    secret = base64.b64encode(b"swordfish").decode()

    def write(how):
        return refusal(builtin("secrets"), metadata={"name": "s", "labels": {"how": how}}, data={"key": secret})

    assert f"weak: {secret}" in eventually(lambda: write("deny"))
    assert secret in write("crash")
    assert "failed calling webhook" in write("filter")
    log = operator.log()
    assert "AdmissionError, whose text is withheld" in log
    assert log.count("WithheldError: ValueError") == 2
    assert secret not in log


INDEXED = """
    import asyncio, os

    @kopf.index(GROUP, "widgets")
    async def names(name, **_):
        record("indexing")
        while not os.path.exists(os.environ["GATE"]):
            await asyncio.sleep(0.02)
        return {name: True}

    @kopf.on.validate(GROUP, "widgets")
    def count(names, **_):
        raise kopf.AdmissionError(f"{len(names)} known")

    class Server(kopf.WebhookServer):
        def __call__(self, fn):
            def noting(request, **options):
                record("arrived")
                return fn(request, **options)

            return super().__call__(noting)
"""


@pytest.mark.parametrize(
    ("fn", "filters", "expected"),
    [
        (lambda name, **_: name, {}, False),
        (lambda known, **_: known, {}, True),
        (lambda **kwargs: kwargs, {}, True),
        (lambda **_: locals(), {}, True),
        (Mock(), {}, True),
        (lambda **_: None, {"when": lambda known, **_: known}, True),
        (lambda **_: None, {"labels": {"team": lambda value, known, **_: value in known}}, True),
    ],
)
def test_whether_a_review_needs_the_indexes(fn, filters, expected):
    registry = kopf.OperatorRegistry()
    kopf.on.validate("pods", id="it", registry=registry, **filters)(fn)
    [handler] = registered(registry, WebhookHandler)
    assert not takes_an_index(handler, registry)
    kopf.index("pods", id="known", registry=registry)(lambda **_: None)
    assert takes_an_index(handler, registry) == expected


def test_a_review_waits_for_the_indexes_and_gives_no_verdict_without_them(run_operator, webhooks, widgets, gate):
    widgets.create("w")
    # Not standalone, so it starts with a pause in which it looks for peers.
    operator = run_operator(
        webhooks.source(INDEXED, "Server(addr='127.0.0.1')"), "-n", widgets.namespace, defaults=False
    )
    assert "failed calling webhook" in eventually(lambda: refusal(widgets))
    assert "for the indexes to fill" in operator.log()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(refusal, widgets)
        eventually(lambda: len(operator.calls("arrived")) == 2)
        gate.open()
        assert "1 known" in answer.result()


def test_a_paused_operator_reviews_with_current_indexes_and_handles_nothing(
    run_operator, webhooks, widgets, make_kind, gate
):
    peerings = make_kind(status=False, kind="KopfPeering", group="kopf.dev")
    boss = {"priority": 9, "lifetime": 3600, "lastseen": datetime.now(UTC).isoformat()}
    peerings.create("team", status={"boss": boss})
    for name in ("kept", "deleted"):
        widgets.create(name)
    gate.open()
    more = """
    @kopf.on.event(GROUP, "widgets", when=lambda name, **_: name == "kept")
    def seen(type, **_):
        record("event", type=type)

    @kopf.on.startup()
    def hurry(settings, **_):
        settings.peering.handover_delay = 0
    """
    source = INDEXED.replace('validate(GROUP, "widgets")', 'validate(GROUP, "widgets", operations=["CREATE"])')
    operator = run_operator(webhooks.source(source + more), "-P", "team")
    assert "2 known" in eventually(lambda: refusal(widgets))
    widgets.patch("kept", {"spec": {"size": 1}})
    widgets.delete("deleted")
    eventually(lambda: "1 known" in refusal(widgets))
    assert not operator.calls("event")
    peerings.patch("team", {"status": {"boss": None}})
    assert eventually(lambda: operator.calls("event")) == [{"type": None}]


def test_a_sync_handler_can_write_an_object_that_a_sync_webhook_reviews(run_operator, webhooks, widgets):
    source = """
    import kubernetes

    @kopf.on.startup()
    def one_thread(settings, **_):
        settings.execution.max_workers = 1

    @kopf.on.validate(GROUP, "widgets")
    def check(spec, **_):
        record("review", **spec)

    @kopf.on.create(GROUP, "widgets")
    def made(name, **_):
        change = {"spec": {"size": 2}}
        kubernetes.client.CustomObjectsApi().patch_namespaced_custom_object(
            GROUP, "v1", NAMESPACE, "widgets", name, change
        )
        record("written")
    """
    operator = run_operator(webhooks.source(source))
    eventually(lambda: refusal(widgets) is None and operator.calls("review"))
    widgets.create("w", {"size": 1})
    eventually(lambda: operator.calls("written"), timeout=20)
    assert {"size": 2} in operator.calls("review")


def test_malformed_reviews_get_400(run_operator, webhooks, widgets):
    handlers = """
        @kopf.on.validate(GROUP, "widgets", labels={"a": kopf.ABSENT})
        def check_size(warnings, **_):
            warnings.append("called")
    """
    operator = run_operator(webhooks.source(handlers))
    # By the stand-in for its id that a Service's path would hold.
    url = f"{webhooks.url()}/{service_path('check_size')}"
    assert webhooks.post(url, review_of(widgets, {})).json()["response"]["warnings"] == ["called"]
    broken = [[], {}, {"request": None}, {"request": {}}, review_of(widgets, None), review_of(widgets, [])]
    broken += [review_of(widgets, {"metadata": value}) for value in (1, {"labels": [1]}, {"uid": [1]})]
    broken += [review_of(widgets, {}, **{key: [1]}) for key in ("uid", "resource", "userInfo", "subResource", "dryRun")]
    assert {webhooks.post(url, payload).status for payload in broken} == {400}
    unknown = review_of(widgets, {}, resource={"group": "x", "version": "v1", "resource": "y"})
    assert webhooks.post(url, unknown).status == 404
    assert "Traceback" not in operator.log()


@pytest.mark.parametrize(
    ("server", "advice"),
    [
        ("None", "'check' has no server"),
        ("kopf.WebhookServer", "Use an instance such as"),
        ("kopf.WebhookNgrokTunnel(port=1)", "WebhookNgrokTunnel needs the package pyngrok"),
        ("kopf.WebhookServer(addr='127.0.0.1', insecure=True)", "'https' is the only allowed URL scheme"),
    ],
)
def test_an_unusable_server_is_a_clear_error(run_operator, webhooks, widgets, server, advice):
    operator = run_operator(webhooks.source("@kopf.on.validate(GROUP, 'widgets')\ndef check(**_): pass\n", server))
    assert operator.wait() != 0
    assert advice in operator.log()
    assert "Traceback" not in operator.log()


def test_admission_imports_nothing_heavy_until_it_is_used():
    code = (
        "import sys, tidewheel.kopf as k; k.WebhookServer(); print({'aiohttp.web', 'cryptography'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
