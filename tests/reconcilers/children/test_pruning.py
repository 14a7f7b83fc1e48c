"""What is deleted when a reconcile leaves a child out, and what is kept."""

import pytest

from tests.reconcilers.operators import (
    child,
    condition_message,
    conditions,
    events,
    listing,
    message,
    ready,
    set_children,
    source,
    workload,
    writes,
)
from tests.support import eventually
from tidewheel.reconcilers.children.metadata import may_hold_data
from tidewheel.typed.kinds import parse_kind

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        *((f"v1/{name}", True) for name in ("Secret", "PersistentVolumeClaim", "PersistentVolume", "Namespace")),
        ("apps/v1/StatefulSet", True),
        ("apiextensions.k8s.io/v1/CustomResourceDefinition", True),
        ("example.com/v1/ConfigMap", True),
        ("snapshot.storage.k8s.io/v1/VolumeSnapshot", True),
        *((f"v1/{name}", False) for name in ("ConfigMap", "Service", "Pod")),
        ("apps/v1/Deployment", False),
        ("networking.k8s.io/v1/Ingress", False),
    ],
)
def test_kinds_that_may_hold_data(kind, expected):
    assert may_hold_data(parse_kind(kind)) == expected


def test_only_children_without_data_are_pruned_unless_the_apply_said_so(widgets, make_kind, builtin, run_operator):
    gadget, gadgets = f"{widgets.group}/v1/Gadget", make_kind(kind="Gadget", group=widgets.group)
    maps, secrets, sets = builtin("configmaps"), builtin("secrets"), builtin("statefulsets", "apps/v1")
    kinds = [maps, secrets, builtin("persistentvolumeclaims"), sets, gadgets]
    operator_source = listing("v1/ConfigMap", "v1/Secret", "v1/PersistentVolumeClaim", "apps/v1/StatefulSet", gadget)

    def existing():
        found = ((kind.kind, each["metadata"]) for kind in kinds for each in kind.list())
        names = {f"{kind} {meta['name']}" for kind, meta in found if "deletionTimestamp" not in meta}
        return names - {"ConfigMap kube-root-ca.crt"}

    children = [
        child("v1/ConfigMap"),
        child("v1/ConfigMap", "wanted", options={"prune": False}),
        child("v1/ConfigMap", "ensured", options={"ensure": True}),
        child("v1/Secret"),
        child("v1/Secret", "cache", options={"prune": True}),
        child("v1/PersistentVolumeClaim", spec=CLAIM),
        workload("StatefulSet", replicas=0),
        child(gadget),
    ]
    first = run_operator(operator_source)
    set_children(widgets, child("v1/Secret", "reconsidered", options={"prune": True}), *children)
    set_children(widgets, child("v1/Secret", "reconsidered"), *children)
    everything = existing()
    assert len(everything) == 9

    widgets.patch("w", {"spec": {"early": True, "children": []}})
    assert eventually(lambda: conditions(widgets.get("w")))["Ready"] == ("False", "ChildNotReady")
    assert existing() == everything

    assert first.stop() == 0
    widgets.patch("w", {"spec": {"early": False}})
    second = run_operator(operator_source)
    assert conditions(eventually(lambda: ready(widgets)))["ChildrenKept"] == ("True", "ChildrenKept")
    pruned = {"ConfigMap it", "Secret cache"}
    assert existing() == everything - pruned
    assert all(name in condition_message(widgets, "ChildrenKept") for name in everything - pruned)
    expected = sorted(f"Deleted {name}, which is no longer applied." for name in pruned)
    eventually(lambda: sorted(events(builtin, "Pruned")) == expected and events(builtin, "ChildrenKept"))
    assert all(line in second.log() for line in expected)

    assert "ChildrenKept" not in set_children(widgets, child("v1/Secret", "reconsidered"), *children)


def test_a_paused_object_touches_nothing(widgets, builtin, run_operator, proxy):
    maps = builtin("configmaps")
    operator = run_operator(listing("v1/ConfigMap"), kubeconfig=proxy.kubeconfig)
    set_children(widgets, child("v1/ConfigMap", data={"a": "1"}))
    widgets.patch("w", {"spec": {"paused": True, "children": []}})
    paused = {"Ready": ("False", "Paused"), "Paused": ("True", "Paused")}
    eventually(lambda: conditions(widgets.get("w")) == paused)
    before, reconciles = len(writes(proxy)), len(operator.calls("reconcile"))
    maps.patch("it", {"data": {"a": "by hand"}})
    eventually(lambda: len(operator.calls("reconcile")) > reconciles)
    assert (len(writes(proxy)), widgets.get("w")["status"]["textLength"]) == (before, 0)

    widgets.patch("w", {"spec": {"paused": False, "children": [child("v1/ConfigMap", data={"a": "1"})]}})
    assert conditions(eventually(lambda: ready(widgets))) == {"Ready": ("True", "Reconciled")}
    assert maps.get("it")["data"] == {"a": "1"}


def test_a_forgotten_await_prunes_nothing(widgets, builtin, run_operator):
    reconciler = """
    @tw.reconciler(Widget, owns=["v1/ConfigMap"])
    async def forgetful(widget, ctx):
        applying = ctx.apply(config_map("m", "1"))
        if not widget.spec.fail:
            await applying
        return Status()
    """
    run_operator(source(reconciler))
    widgets.create("w", {})
    eventually(lambda: ready(widgets))
    widgets.patch("w", {"spec": {"fail": "yes"}})
    eventually(lambda: "was not awaited" in message(widgets))
    assert builtin("configmaps").get("m")


@pytest.mark.parametrize("found", ['ctx.get("v1/ConfigMap", "m")', 'ctx.list("v1/ConfigMap", labels="ours")'])
def test_a_child_that_is_applied_only_while_absent_is_kept(widgets, builtin, run_operator, found):
    reconciler = f"""
    @tw.reconciler(Widget, owns=["v1/ConfigMap"])
    async def once(widget, ctx):
        record("reconcile")
        always = ctx.get("v1/ConfigMap", "always")
        if widget.spec.text != "neither":
            await ctx.apply(config_map("always", "1"))
            if not {found}:
                await ctx.apply(config_map("m", "1") | {{"metadata": {{"name": "m", "labels": {{"ours": ""}}}}}})
        return Status()
    """
    maps, first = builtin("configmaps"), run_operator(source(reconciler))
    widgets.create("w", {})
    eventually(lambda: len(first.calls()) >= 2 and ready(widgets))
    made = maps.get("m")
    eventually(lambda: maps.get("always")["metadata"]["annotations"]["tidewheel.dev/prune"] == "true")
    assert first.stop() == 0
    widgets.patch("w", {"spec": {"text": "changed"}})
    run_operator(source(reconciler))
    assert (list(conditions(eventually(lambda: ready(widgets)))), maps.get("m")) == (["Ready"], made)
    widgets.patch("w", {"spec": {"text": "neither"}})
    eventually(lambda: (maps.get("m"), maps.get("always")) == (None, None))
