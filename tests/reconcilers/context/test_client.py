"""`ctx.client`."""

import base64

from tests.reconcilers.operators import message, ready, source
from tests.support import eventually


def test_writes_show_in_the_cache_and_secrets_are_masked(widgets, builtin, proxy, run_operator):
    code = """
    @tw.reconciler(Widget, watches=["v1/ConfigMap"])
    async def uses_client(widget, ctx):
        client, seen = ctx.client, []
        if widget.spec.fail:
            read = await client.get("v1/Secret", "keys")
            token = await client.create_token("robot")
            patch = [{"op": "add", "path": "/stringData", "value": {"new": "written-secret"}}]
            await client.patch("v1/Secret", "keys", patch, dry_run=True)
            raise ValueError(f"Saw {read['data']['key']}, read-secret, written-secret and {token.value}.")
        for write in (
            lambda: client.create(config_map("it", "created")),
            lambda: client.patch("v1/ConfigMap", "it", {"data": {"text": "tried"}}, dry_run=True),
            lambda: client.apply(config_map("it", "applied")),
            lambda: client.delete("v1/ConfigMap", "it"),
        ):
            await write()
            seen.append((ctx.get("v1/ConfigMap", "it") or {}).get("data", {}).get("text"))
        await client.close()
        record("seen", texts=seen)

    @tw.service(namespace=NAMESPACE)
    async def lists(ctx):
        record("service", names=[each["metadata"]["name"] for each in await ctx.client.list("v1/Secret")])
    """
    builtin("secrets").create("keys", data={"key": base64.b64encode(b"read-secret").decode()})
    builtin("serviceaccounts").create("robot")
    proxy.hold_events(path="configmaps")
    operator = run_operator(source(code), kubeconfig=proxy.kubeconfig)
    widgets.create("w", {})
    eventually(lambda: ready(widgets))
    assert operator.calls("seen")[0] == {"texts": ["created", "created", "applied", None]}
    assert eventually(lambda: operator.calls("service")) == [{"names": ["keys"]}]
    widgets.patch("w", {"spec": {"fail": "yes"}})
    eventually(lambda: "Saw [redacted], [redacted], [redacted] and [redacted]." in message(widgets))
    assert "Saw [redacted]" in operator.log()


def test_a_child_that_is_applied_only_while_the_client_finds_none_is_not_pruned(widgets, builtin, run_operator):
    code = """
    @tw.reconciler(Widget, owns=["v1/ConfigMap"])
    async def once(widget, ctx):
        if not await ctx.client.exists("v1/ConfigMap", "it"):
            await ctx.apply(config_map("it", widget.spec.text))
    """
    run_operator(source(code))
    widgets.create("w", {"text": "first"})
    for text in ("second", "third"):
        eventually(lambda: ready(widgets))
        widgets.patch("w", {"spec": {"text": text}})
    eventually(lambda: ready(widgets))
    assert builtin("configmaps").get("it")["data"] == {"text": "first"}


def test_a_thread_is_fenced_and_its_watch_does_not_hold_up_the_stop(widgets, builtin, run_operator):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    from tidewheel.client.fence import current_fence

    @tw.reconciler(Widget)
    def blocking(widget, ctx):
        def attempt(call):
            try:
                call()
            except tw.RequestError as error:
                return type(error).__name__

        ctx.client.create(config_map("held", ""))
        lease = type(current_fence.get())
        is_valid, lease.is_valid = lease.is_valid, lambda self: False
        calls = (
            lambda: ctx.client.create(config_map("lost", "")),
            lambda: ctx.create(config_map("lost", "")),
            lambda: ctx.client.exec("absent", ["true"]),
            lambda: ctx.client.get("v1/ConfigMap", "held"),
        )
        with ThreadPoolExecutor(1) as own_thread:
            errors = list(own_thread.map(attempt, calls))
        lease.is_valid = is_valid
        record("errors", names=errors)
        record("watch", error=attempt(lambda: list(ctx.client.watch("v1/ConfigMap"))))
    """
    operator = run_operator(source(code), "--leader-elect=test", env={"OPERATOR_NAMESPACE": widgets.namespace})
    widgets.create("w", {})
    assert eventually(lambda: operator.calls("errors")) == [{"names": ["LeaseLost"] * 3 + [None]}]
    assert builtin("configmaps").get("lost") is None
    assert operator.stop() == 0
    assert operator.calls("watch") == [{"error": "Unreachable"}]
