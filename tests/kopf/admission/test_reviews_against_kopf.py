"""The same reviews, and the same managed configurations, under Kopf and under Tidewheel."""

import base64
import json

from tests.support import eventually
from tests.support.admission import review_of

HANDLERS = """
    def note(call, kwargs):
        shown = {key: value for key, value in kwargs.items() if key not in ("logger", "started", "runtime", "headers")}
        shown.update(resource=repr(kwargs["resource"]), types={key: type(kwargs[key]).__name__ for key in TYPED})
        record(call, names=sorted(kwargs), is_diff=isinstance(kwargs["diff"], kopf.Diff), **shown)

    TYPED = ("body", "old", "new", "logger", "headers", "sslpeer", "userinfo", "warnings", "memo")

    @kopf.on.validate(GROUP, "widgets", param=3, when=lambda **kwargs: not note("when", kwargs))
    def everything(**kwargs):
        note("everything", kwargs)
        kwargs["warnings"].append("careful")
        kwargs["memo"]["seen"] = kwargs["memo"].get("seen", 0) + 1
        return "ignored"

    LABELS = {"a": "b", "c": kopf.PRESENT, "d": kopf.ABSENT, "e": lambda value, **_: value is None}

    @kopf.on.validate(GROUP, "widgets", field="spec.size", value=1, operations=["UPDATE", "CREATE"], labels=LABELS)
    def by_field(**kwargs):
        note("field", kwargs)

    @kopf.on.validate(GROUP, "widgets", id="odd <id>_x", persistent=True, side_effects=True, ignore_failures=True)
    @kopf.on.validate(GROUP, "widgets", id="status", subresource="status")
    @kopf.on.validate(GROUP, "widgets", id="any", subresource="*")
    @kopf.on.validate("nothings", id="absent")
    def plain(subresource, **_):
        record("plain", subresource=subresource)

    @kopf.on.mutate(GROUP, "widgets", id="always")
    @kopf.on.mutate(GROUP, "widgets", id="deleting", operations=["DELETE"])
    @kopf.on.mutate(GROUP, "widgets", id="both", operations=["DELETE", "CREATE"])
    def change(patch, **_):
        patch.spec["a/b"] = {"gone": None, "kept": 1}
        patch.spec["size"] = None
        patch.fns.append(lambda body: body["metadata"].update(finalizers=["x"]))

    ERRORS = {
        "value": ValueError("bad"),
        "blank": ValueError(),
        "temporary": kopf.TemporaryError("later"),
        "permanent": kopf.PermanentError("never"),
        "teapot": kopf.AdmissionError("no", code=418),
        "bare": kopf.AdmissionError(),
        "codeless": kopf.AdmissionError("none", code=None),
    }

    @kopf.on.validate(GROUP, "widgets", id="first", param=0)
    @kopf.on.validate(GROUP, "widgets", id="second", param=1)
    def fail(spec, param, **_):
        for name in spec.get("errors", [])[param : param + 1]:
            raise ERRORS[name]

    class Server:
        def __init__(self, inner):
            self.inner = inner

        async def __aenter__(self):
            record("entered")
            return self

        async def __aexit__(self, *_):
            record("left")

        async def __call__(self, fn):
            def review(request, webhook, **options):
                return fn(request, webhook=None if webhook == "all" else webhook, **options)

            async for config in self.inner(review):
                yield config
"""


def cases(widgets):
    def body(spec, **metadata):
        metadata = {"name": "w", "namespace": "n", **metadata}
        return {"apiVersion": widgets.api_version, "kind": "Widget", "metadata": metadata, "spec": spec}

    one, two = (body({"size": size}, labels={"a": "b", "c": ""}, uid="id") for size in (1, 2))
    fresh = body({"size": 1}, labels={"a": "b", "c": ""})
    changes = [(fresh, None, "CREATE"), (one, two, "UPDATE"), (two, one, "UPDATE"), (None, one, "DELETE")]
    for name in ("everything", "by_field/spec.size", "always", "deleting", "both", "unknown"):
        for change in changes:
            yield name, review_of(widgets, *change, dryRun=change[1] is two)
    yield "by_field/spec.size", review_of(widgets, body({"size": 1}))
    for name in ("odd%20%3Cid%3E_x", "status", "any"):
        for subresource in (None, "status", "scale"):
            yield name, review_of(widgets, fresh, subResource=subresource)
    alone = ("value", "blank", "temporary", "permanent", "teapot", "bare", "codeless")
    pairs = ("value temporary", "temporary permanent", "permanent teapot", "teapot bare", "value blank")
    for errors in alone:
        yield "first", review_of(widgets, body({"errors": [errors]}))
    for errors in pairs:
        yield "all", review_of(widgets, body({"errors": errors.split()}))
    yield "first", review_of(widgets, fresh) | {"apiVersion": "admission.k8s.io/v1beta1"}


def comparable(reply):
    response = reply["response"]
    if "patch" in response:
        # A denial's patch has no effect, and Tidewheel leaves it out. The order of these operations has none either.
        operations, kind = json.loads(base64.b64decode(response.pop("patch"))), response.pop("patchType")
        if response["allowed"]:
            response[kind] = sorted(operations, key=lambda operation: operation["path"])
    return reply


def observe(run_operator, webhooks, widgets, runtime):
    operator = run_operator(webhooks.source(HANDLERS, f"Server({webhooks.given_files})"), runtime=runtime)
    eventually(lambda: webhooks.entries().get("first", {}).get("rules") and webhooks.entries("mutating"))
    url = webhooks.url()

    def entries():
        both = {kind: webhooks.stored(kind).get("webhooks") for kind in ("validating", "mutating")}
        return json.loads(json.dumps(both).replace(url, "URL"))

    seen = {"entries": entries()}
    seen["replies"] = [(name, comparable(webhooks.post(f"{url}/{name}", each).json())) for name, each in cases(widgets)]
    assert operator.stop() == 0
    return seen | {"calls": [(call.name, dict(call)) for call in operator.calls()], "left": entries()}


def test_reviews_and_configurations_match(run_operator, webhooks, widgets):
    expected = observe(run_operator, webhooks, widgets, "kopf")
    found = observe(run_operator, webhooks, widgets, "tidewheel")
    assert len(expected["left"]["validating"]) == 1
    for part in expected:
        assert found[part] == expected[part], part
