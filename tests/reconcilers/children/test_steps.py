"""`ctx.require`, and several children in one call."""

import json

import pytest

from tests.reconcilers.operators import (
    child,
    conditions,
    listing,
    message,
    pod_template,
    ready,
    set_children,
    source,
    uid_of,
    with_options,
    workload,
    writes,
)
from tests.support import eventually
from tests.support.kinds import CRDS
from tidewheel.objects.errors import TidewheelError
from tidewheel.reconcilers.children.ordering import rank_of
from tidewheel.reconcilers.context.steps import listed_children
from tidewheel.typed.kinds import parse_kind

WAITING = {"Ready": ("False", "ChildNotReady"), "Reconciling": ("True", "ChildNotReady")}


def report(gadgets, name, type, status="True"):
    generation = gadgets.get(name)["metadata"]["generation"]
    written = {"observedGeneration": generation, "conditions": [{"type": type, "status": status, "message": "So."}]}
    gadgets.patch(name, {"status": written}, "status")


def test_steps_wait_for_each_other_and_nothing_is_pruned_meanwhile(widgets, make_kind, builtin, run_operator):
    gadgets, maps = make_kind(kind="Gadget", group=widgets.group), builtin("configmaps")
    reconciler = """
    @tw.reconciler(Widget, owns=["v1/ConfigMap", f"{GROUP}/v1/Gadget"])
    def steps(widget, ctx):
        first = {"apiVersion": f"{GROUP}/v1", "kind": "Gadget", "metadata": {"name": "first"}}
        try:
            ctx.require(first | {"spec": {"text": widget.spec.text}})
        except tw.Pending:
            if widget.spec.fail != "caught":
                raise
            return Status(text_length=-1)
        for name in widget.spec.maps:
            ctx.apply(config_map(name, widget.spec.text))
        return Status(text_length=len(widget.spec.text))
    """
    run_operator(source(reconciler))
    widgets.create("w", {"maps": ["later", "dropped"], "text": "a"})
    eventually(lambda: conditions(widgets.get("w")) == WAITING)
    assert maps.get("later") is None
    report(gadgets, "first", "Ready")
    eventually(lambda: ready(widgets))

    widgets.patch("w", {"spec": {"maps": ["later"], "text": "bb"}})
    eventually(lambda: conditions(widgets.get("w")) == WAITING)
    assert "no change reaches ConfigMap dropped, ConfigMap later." in message(widgets)
    assert widgets.get("w")["status"]["textLength"] == 1
    report(gadgets, "first", "Stalled")
    failed = {"Ready": ("False", "ChildFailed"), "Stalled": ("True", "ChildFailed")}
    eventually(lambda: conditions(widgets.get("w")) == failed)

    # A step that has failed still gets the change that may mend it.
    widgets.patch("w", {"spec": {"text": "ccc", "fail": "caught"}})
    eventually(lambda: widgets.get("w")["status"]["textLength"] == -1)
    assert (conditions(widgets.get("w")), gadgets.get("first")["spec"]) == (WAITING, {"text": "ccc"})
    assert [maps.get(name)["data"] for name in ("later", "dropped")] == [{"text": "a"}] * 2

    report(gadgets, "first", "Ready")
    eventually(lambda: ready(widgets))
    assert (maps.get("later")["data"], maps.get("dropped")) == ({"text": "ccc"}, None)


def test_a_step_that_is_cut_short_prunes_nothing_even_if_its_error_is_caught(widgets, builtin, run_operator):
    maps, deployments = builtin("configmaps"), builtin("deployments", "apps/v1")
    app = workload(template=pod_template({"envFrom": [{"configMapRef": {"name": "settings"}}]}), replicas=0)
    reconciler = f"""
    @tw.reconciler(Widget, owns=["v1/ConfigMap", "apps/v1/Deployment"])
    async def steps(widget, ctx):
        try:
            await ctx.require({app}, roll=True)
            await ctx.apply([config_map(name, "") for name in widget.spec.maps])
        except (tw.Pending, tw.ApiError) as error:
            return Status(text_length=-1 if isinstance(error, tw.Pending) else -2)
        return Status(text_length=0)
    """
    run_operator(source(reconciler))

    def survivors(outcome):
        eventually(lambda: widgets.get("w")["status"]["textLength"] == outcome)
        return [each and uid_of(each) for each in (deployments.get("it"), maps.get("later"))]

    maps.create("settings")
    widgets.create("w", {"maps": ["later"]})
    assert all(before := survivors(0))
    widgets.patch("w", {"spec": {"maps": ["Not_Valid", "later"]}})
    assert survivors(-2) == before
    maps.delete("settings")
    assert survivors(-1) == before
    assert conditions(widgets.get("w")) == WAITING
    assert "The ConfigMap settings does not exist." in message(widgets)


def test_a_claim_that_waits_for_its_pod_does_not_hold_up_the_step_that_makes_it(
    widgets, builtin, run_operator, namespace
):
    classes = builtin("storageclasses", "storage.k8s.io/v1")
    classes.create(namespace, provisioner="example.com/none", volumeBindingMode="WaitForFirstConsumer")
    run_operator(listing("v1/PersistentVolumeClaim", "v1/Pod"))
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    pod = pod_template(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "it"}}])
    eventually(lambda: builtin("serviceaccounts").get("default"))
    for name, storage_class in (("never", ""), ("it", namespace)):
        claim = child("v1/PersistentVolumeClaim", name, spec={**size, "storageClassName": storage_class})
        outcome = set_children(widgets, with_options(claim, require=True), child("v1/Pod", spec=pod["spec"]))
        assert outcome["Ready"] == WAITING["Ready"]
        assert bool(builtin("pods").get("it")) == (name == "it")
    classes.delete(namespace)


def test_yaml_is_applied_in_a_workable_order(widgets, api, builtin, run_operator, proxy, namespace):
    group, inner = widgets.group, f"{namespace}-inner"
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    crd = {"group": group, "scope": "Namespaced", "names": {"kind": "Part", "plural": "parts"}, "versions": [version]}
    text = f"""\ufeff# Each needs one that comes after it.
{{apiVersion: {group}/v1, kind: Part, metadata: {{name: it, namespace: {inner}}}}}
---
---
apiVersion: v1
kind: List
items:
- {{apiVersion: v1, kind: Pod, metadata: {{name: it, namespace: {inner}}}, spec: {json.dumps(pod_template(serviceAccountName="it")["spec"])}}}
- {{apiVersion: v1, kind: ServiceAccount, metadata: {{name: it, namespace: {inner}}}}}
---
{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: parts.{group}}}, spec: {json.dumps(crd)}}}
---
{{apiVersion: v1, kind: Namespace, metadata: {{name: {inner}}}}}
""".replace("\n", "\r\n")  # noqa: E501
    kinds = [f"{group}/v1/Part", "v1/Pod", "v1/ServiceAccount", "apiextensions.k8s.io/v1/CustomResourceDefinition"]
    operator = run_operator(listing(remote=[*kinds, "v1/Namespace"]), "-A", kubeconfig=proxy.kubeconfig)

    def applied():
        return [each.path.split("/")[-2] for each in writes(proxy) if each.query.get("force")]

    strays = "---\n{apiVersion: v1, kind: Secret, metadata: {name: a}}\n---\n{apiVersion: v1, kind: Service, metadata: {name: a}}"  # noqa: E501
    set_children(widgets, {"yaml": text + strays})
    assert "v1/Secret and v1/Service are not among the reconciler's owns=" in message(widgets)
    assert applied() == []

    set_children(widgets, {"yaml": text})
    stored = eventually(lambda: len(calls := operator.calls("stored")) >= 5 and calls[:5])
    assert [each["kind"] for each in stored] == [kind.rpartition("/")[2] for kind in (*kinds, "v1/Namespace")]
    assert all(map(uid_of, stored))
    order = ["namespaces", "customresourcedefinitions", "serviceaccounts", "pods", "parts"]
    assert list(dict.fromkeys(applied())) == order

    # A kind that has gone does not hold the parent back.
    widgets.patch("w", {"spec": {"paused": True}})
    eventually(lambda: "Paused" in conditions(widgets.get("w")))
    api.delete(f"{CRDS}/parts.{group}")
    eventually(lambda: builtin("customresourcedefinitions", "apiextensions.k8s.io/v1").get(f"parts.{group}") is None)
    widgets.delete("w")
    eventually(lambda: widgets.get("w") is None)
    left = builtin("namespaces").get(inner)
    assert left is None or "deletionTimestamp" in left["metadata"]


def test_the_order_of_kinds():
    kinds = [
        "v1/Namespace",
        "apiextensions.k8s.io/v1/CustomResourceDefinition",
        "v1/LimitRange",
        "rbac.authorization.k8s.io/v1/Role",
        "rbac.authorization.k8s.io/v1/RoleBinding",
        "v1/Secret",
        "v1/Service",
        "apps/v1/Deployment",
        "example.com/v1/Namespace",
        "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration",
    ]
    assert sorted(set(kinds), key=lambda kind: rank_of(parse_kind(kind))) == kinds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("manifests.yaml", "document 1. It is not a Kubernetes object"),
        (
            "{apiVersion: v1, kind: Pod, metadata: {name: a}}\n---\n{apiVersion: v1, kind: Pod}",
            "2. It has no `metadata",
        ),
        ("# Nothing.\n---\n", "has no object"),
        ("password: [swordfish", "line 2: invalid YAML"),
    ],
)
def test_bad_yaml_is_explained_and_not_quoted(text, cause):
    with pytest.raises(TidewheelError, match=cause) as raised:
        listed_children(text)
    assert "swordfish" not in str(raised.value)
