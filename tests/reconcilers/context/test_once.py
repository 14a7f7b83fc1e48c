"""`ctx.once`: when an effect runs, with which key, and what is stored."""

import base64
import hashlib
import json

from tests.reconcilers.operators import PROMPT_RETRIES, message, ready, source, writes
from tests.support import eventually

ASYNC = """
@tw.reconciler(Widget, owns=["v1/Secret"])
async def effects(widget, ctx):
    async def effect(key):
        record("effect", key=key, input=widget.spec.text)
        if widget.spec.fail == "crash" and not is_open():
            os._exit(1)
        if widget.spec.fail == "raise":
            raise ValueError(f"Cannot use {widget.spec.text}.")
        return {"token": f"token-{key}"}

    record("result", **await ctx.once("effect", effect, input=widget.spec.text))
    return Status()
"""


def change(widgets, **spec):
    widgets.patch("w", {"spec": spec})
    return eventually(lambda: ready(widgets))


def test_an_effect_is_repeated_only_if_it_is_not_recorded(widgets, builtin, run_operator, proxy, gate):
    first = run_operator(source(ASYNC))
    widgets.create("w", {"text": "swordfish", "fail": "raise"})
    eventually(lambda: "Cannot use [redacted]." in message(widgets))
    widgets.patch("w", {"spec": {"fail": "crash"}})
    assert first.wait() == 1
    (key,) = {call["key"] for call in first.calls("effect")}

    gate.open()
    with proxy.answer(503, method="PATCH", path="/secrets/"):
        second = run_operator(source(ASYNC, PROMPT_RETRIES), kubeconfig=proxy.kubeconfig)
        eventually(lambda: len(proxy.requests(method="PATCH", path="/secrets/")) > 2)
        assert not ready(widgets)
    eventually(lambda: ready(widgets))
    assert [call["key"] for call in second.calls("effect")] == [key]
    assert second.stop() == 0

    written = len(writes(proxy))
    third = run_operator(source(ASYNC), kubeconfig=proxy.kubeconfig)
    assert eventually(lambda: third.calls("result")) == [{"token": f"token-{key}"}]
    assert (third.calls("effect"), len(writes(proxy))) == ([], written)
    requests = len(proxy.requests(path="/secrets/"))
    change(widgets, fail="")
    assert len(proxy.requests(path="/secrets/")) == requests

    (secret,) = builtin("secrets").list()
    stored = base64.b64decode(secret.pop("data")["state.json"]).decode()
    assert "swordfish" not in stored
    assert hashlib.blake2b(b'"swordfish"', digest_size=16).hexdigest() not in stored
    assert key not in json.dumps([secret, widgets.get("w")["metadata"], builtin("events").list()])

    # An input that has been overtaken by the time that it is seen is not acted on.
    with proxy.hold_events(lambda event: event["object"]["spec"].get("text") == "latest", path="/widgets$"):
        with proxy.hold_events(path="/widgets$"):
            widgets.patch("w", {"spec": {"text": "overtaken"}})
            widgets.patch("w", {"spec": {"text": "latest"}})
        eventually(lambda: ready(widgets))
    change(widgets, text="swordfish")
    assert [call["input"] for call in third.calls("effect")] == ["latest", "swordfish"]
    assert len({key, *(call["key"] for call in third.calls("effect"))}) == 3


def test_a_restored_parent_keeps_its_record_and_a_new_one_does_not(widgets, builtin, run_operator):
    secrets, operator = builtin("secrets"), run_operator(source(ASYNC))

    def create_and_orphan(name):
        widgets.create(name, {})
        eventually(lambda: ready(widgets, name))
        for each in secrets.list():
            secrets.patch(each["metadata"]["name"], {"metadata": {"ownerReferences": None}})
        widgets.delete(name)
        return operator.calls("result")[-1]["token"]

    first, (earlier,) = create_and_orphan("w"), secrets.list()
    recreated, (saved,) = create_and_orphan("w"), secrets.list()
    # The garbage collector may still delete the earlier parent's Secret, so that one is not used again.
    assert saved["metadata"]["uid"] != earlier["metadata"]["uid"]
    secrets.delete(name := saved["metadata"]["name"])
    secrets.create(name, type=saved["type"], data=saved["data"])
    restored, copied = create_and_orphan("w"), create_and_orphan("copy")
    assert restored == recreated
    assert len({first, recreated, copied}) == len(operator.calls("effect")) == 3


def test_a_forgotten_await_is_an_error(widgets, run_operator):
    reconciler = """
    @tw.reconciler(Widget, owns=["v1/Secret"])
    async def forgetful(widget, ctx):
        ctx.once("register", lambda key: None)
        return Status()

    @forgetful.cleanup
    async def farewell(widget, ctx):
        record("farewell")
        leaving = ctx.once("leave", lambda key: None)
        if widget.spec.text == "awaited":
            await leaving
    """
    operator = run_operator(source(reconciler))
    widgets.create("w", {})
    eventually(lambda: "ctx.once was not awaited" in message(widgets))
    assert not ready(widgets)

    widgets.delete("w")
    eventually(lambda: len(operator.calls("farewell")) > 1)
    widgets.patch("w", {"spec": {"text": "awaited"}})
    eventually(lambda: widgets.get("w") is None)


def test_misuse_is_explained_and_repeats_no_effect(widgets, run_operator):
    reconciler = """
    from tidewheel.reconcilers.context import once
    once._MAX_NAMES = 2

    @tw.reconciler(Widget, owns=["v1/Secret"])
    def plain(widget, ctx):
        def effect(key):
            record("effect", object=widget.metadata.name, at=ctx.is_served("v1/Pod"))
            return {"large": "x" * 20_000, "opaque": object()}.get(widget.metadata.name)

        if widget.metadata.name == "async":
            effect = lambda key: asyncio.sleep(0)

        record("reconcile", object=widget.metadata.name)
        for number, name in enumerate(widget.spec.maps):
            ctx.once(name, effect, input=number)

    @plain.cleanup
    def farewell(widget, ctx):
        record("farewell", result=ctx.once("farewell", lambda key: "said"))
    """
    operator = run_operator(source(reconciler))
    cases = {
        "large": (["a"], "larger than 16 KiB", 1),
        "opaque": (["a"], "JSON cannot hold this object", 1),
        "async": (["a"], "cannot be async", 0),
        "twice": (["a", "a"], "called twice as 'a'", 1),
        "many": (["a", "b", "c"], "at most 2 names", 2),
    }
    for name, (names, cause, runs) in cases.items():
        widgets.create(name, {"maps": names})
        eventually(lambda name=name, cause=cause: cause in message(widgets, name))
        eventually(lambda name=name: operator.calls("reconcile").count({"object": name}) > 2)
        assert [call["object"] for call in operator.calls("effect")].count(name) == runs
    widgets.delete("many")
    eventually(lambda: widgets.get("many") is None)
    assert operator.calls("farewell")[0] == {"result": "said"}
