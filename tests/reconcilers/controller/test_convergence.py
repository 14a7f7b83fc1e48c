"""Mistakes and clashes that must not become endless writes or stuck deletions."""

import json

from tests.reconcilers.operators import conditions, message, ready, source, writes
from tests.support import eventually
from tests.support.kinds import remove_kind
from tidewheel.objects.compression import RecordCompressor, decompressed
from tidewheel.objects.records import parse_record


def test_reconcilers_of_one_name_in_two_operators_stop_pruning_each_other(widgets, builtin, run_operator):
    reconciler = """
    @tw.reconciler(f"{GROUP}/v1/Widget", owns=["v1/ConfigMap"])
    async def reconcile(widget, ctx):
        await ctx.apply(config_map("NAME", ""))
    """
    cleanup = "@reconcile.cleanup\nasync def undo(widget, ctx): record('cleanup')"
    first = run_operator(source(reconciler.replace("NAME", "a"), cleanup))
    second = run_operator(source(reconciler.replace("NAME", "b")))
    widgets.create("w", {})
    eventually(
        lambda: "keeps coming back" in first.log() + second.log() and widgets.get("w")["metadata"].get("finalizers")
    )
    widgets.delete("w")
    eventually(lambda: widgets.get("w") is None)
    assert first.calls("cleanup")


def test_an_empty_selector_or_list_is_kept_empty(widgets, builtin, run_operator):
    reconciler = """
    @tw.reconciler(Widget, owns=["networking.k8s.io/v1/NetworkPolicy"])
    async def deny(widget, ctx):
        head = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny"}}
        await ctx.apply({**head, "spec": {"podSelector": {}, "ingress": [], "policyTypes": ["Ingress"]}})
    """
    policies = builtin("networkpolicies", "networking.k8s.io/v1")
    run_operator(source(reconciler))
    widgets.create("w", {})
    wanted = eventually(lambda: policies.get("deny"))["spec"]
    for drift in ({"ingress": [{}]}, {"podSelector": {"matchLabels": {"a": "b"}}}):
        assert policies.patch("deny", {"spec": drift})["spec"] != wanted
        eventually(lambda: policies.get("deny")["spec"] == wanted)


def test_a_child_that_is_read_and_applied_again_converges(widgets, builtin, run_operator, proxy):
    reconciler = """
    @tw.reconciler(Widget, owns=["v1/ConfigMap", tw.Watch("v1/ConfigMap", labels="!other")])
    async def keep(widget, ctx):
        record("reconcile")
        await ctx.apply(ctx.get("v1/ConfigMap", "m") or config_map("m", str(time.time())))
        ctx.requeue_after(0.02)
    """
    operator = run_operator(source(reconciler), kubeconfig=proxy.kubeconfig)
    widgets.create("w", {})
    eventually(lambda: len(operator.calls()) > 10)
    assert [request.method for request in writes(proxy) if "configmaps" in request.path] == ["PATCH", "PATCH"]


def test_a_reconcile_is_not_woken_by_what_it_created_or_reported(widgets, run_operator):
    reconciler = """
    @tw.reconciler(Widget, owns=["v1/ConfigMap"])
    async def busy(widget, ctx):
        record("reconcile", object=widget.metadata.name)
        await ctx.create({**config_map("", ""), "metadata": {"generateName": "m-"}}, owned=True)
        await ctx.patch(widget, {"status": {"seen": time.time()}}, status=True)
    """
    operator = run_operator(source(reconciler))
    for name in "abc":
        widgets.create(name, {})
        eventually(lambda name=name: ready(widgets, name))
    assert [call["object"] for call in operator.calls()] == ["a", "b", "c"]


def test_a_kind_that_is_gone_holds_up_no_deletion(widgets, make_kind, run_operator):
    gadgets = make_kind(kind="Gadget", group=widgets.group)
    reconciler = """
    @tw.reconciler(Widget, watches=[f"{GROUP}/v1/Gadget"])
    async def make(widget, ctx):
        pass

    @make.cleanup
    async def undo(widget, ctx):
        record("cleanup")
    """
    operator = run_operator(source(reconciler))
    widgets.create("w", {})
    eventually(lambda: ready(widgets))
    remove_kind(gadgets)
    eventually(lambda: "waits for it" in operator.log())
    widgets.delete("w")
    eventually(lambda: widgets.get("w") is None)
    assert len(operator.calls()) == 1


def test_a_status_that_the_server_refuses_shows_in_the_conditions(make_kind, run_operator):
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    status = {**free, "properties": {"textLength": {"type": "integer", "maximum": 1}}}
    widgets = make_kind(schema={**free, "properties": {"status": status}})
    run_operator(source("@tw.reconciler(Widget)\nasync def long(widget, ctx): return Status(2)"))
    widgets.create("w", {})
    eventually(lambda: conditions(widgets.get("w")).get("Ready") == ("False", "ApiError"))
    # Kubernetes 1.29 leaves "status." out of the path.
    assert "textLength: Invalid value: 2" in message(widgets)


def test_a_kind_without_a_status_subresource_becomes_ready(make_kind, run_operator):
    widgets = make_kind(status=False)
    run_operator(source("@tw.reconciler(Widget)\nasync def idle(widget, ctx): pass"))
    widgets.create("w", {})
    status = eventually(lambda: widgets.get("w").get("status"))
    assert status["conditions"][0]["status"] == "True"
    assert "observedGeneration" not in json.dumps(status)


def test_compression_loses_nothing(widgets, builtin):
    for kind in (widgets, builtin("configmaps")):
        compressor = RecordCompressor()
        for name in "ab":
            body = kind.create(name, labels={name: "x"})
            whole = parse_record(json.dumps(body, separators=(",", ":")).encode(), kind.resource)
            compressed = compressor.compress(whole)
            assert "managedFields" not in compressed.body()["metadata"]
            assert decompressed(compressed).body() == body
