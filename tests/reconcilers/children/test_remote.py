"""Children outside their parent's namespace."""

import json

import pytest

from tests.reconcilers.operators import (
    child,
    conditions,
    events,
    listing,
    message,
    ready,
    set_children,
    uid_of,
    with_options,
    writes,
)
from tests.support import eventually

LIST = FINALIZER = "children.tidewheel.dev/widget"
PRIORITY = "scheduling.k8s.io/v1/PriorityClass"
OPERATOR = listing("v1/Service", remote=["v1/ConfigMap", "v1/Secret", PRIORITY])


@pytest.fixture
def other(make_namespace):
    return make_namespace()


@pytest.fixture
def remote(other):
    return lambda kind, name="it", **fields: child(kind, **fields) | {"metadata": {"name": name, "namespace": other}}


def finalizers(widgets, name="w"):
    return widgets.get(name)["metadata"].get("finalizers", [])


def test_they_are_repaired_pruned_and_deleted_with_their_parent(
    widgets, builtin, run_operator, proxy, namespace, other, remote
):
    maps, secrets = builtin("configmaps").within(other), builtin("secrets").within(other)
    priorities = builtin("priorityclasses", "scheduling.k8s.io/v1")
    run_operator(OPERATOR, "-n", namespace, "-n", other, kubeconfig=proxy.kubeconfig)
    set_children(widgets, remote("v1/Service"))
    assert "put tw.Watch('v1/Service', cross_namespace=True) in owns=" in message(widgets)
    unserved = child("v1/ConfigMap") | {"metadata": {"name": "it", "namespace": "default"}}
    assert set_children(widgets, unserved)["Ready"] == ("False", "NamespaceNotServed")
    assert finalizers(widgets) == []

    with proxy.hold_request(method="PATCH", path="/configmaps/it"):
        widgets.patch("w", {"spec": {"children": [remote("v1/ConfigMap", data={"a": "1"})]}})
        eventually(lambda: proxy.requests(method="PATCH", path="/configmaps/it"))
        assert finalizers(widgets) == [FINALIZER]
    eventually(lambda: ready(widgets))
    assert "ownerReferences" not in maps.get("it")["metadata"]
    maps.patch("it", {"data": {"a": "by hand"}, "metadata": {"labels": None}})
    eventually(lambda: maps.get("it")["data"] == {"a": "1"})
    maps.delete("it")
    eventually(lambda: maps.get("it"))
    set_children(widgets)
    eventually(lambda: (maps.get("it"), finalizers(widgets)) == (None, []))

    wanted = [remote("v1/ConfigMap"), remote(PRIORITY, other)]
    set_children(widgets, *wanted, remote("v1/Secret"))
    assert "ChildrenKept" in set_children(widgets, *wanted)
    set_children(widgets, with_options(remote("v1/ConfigMap"), adopt=True), name="rival")
    assert f"belongs to Widget.{widgets.group} {namespace}/w" in message(widgets, "rival")
    widgets.delete("rival")

    # Neither a copy of a child, nor an entry in a parent's list, makes an object a child.
    marks = {name: maps.get("it")["metadata"][name] for name in ("labels", "annotations")}
    bystanders = [maps.create("copy", metadata=marks), maps.create("listed")]
    listed = json.loads(widgets.get("w")["metadata"]["annotations"][LIST])
    listed["children"].append(["/ConfigMap", other, "listed"])
    assert set_children(widgets, *reversed(wanted))["Ready"][0] == "True"
    held = {"annotations": {LIST: json.dumps(listed)}, "finalizers": [FINALIZER, "example.com/protect"]}
    with proxy.hold_events(path="/widgets$"):
        widgets.patch("w", {"metadata": held})
        widgets.delete("w")
    set_children(widgets, name="witness")
    assert secrets.get("it")
    widgets.patch("w", {"metadata": {"finalizers": [FINALIZER]}})
    eventually(lambda: widgets.get("w") is None)
    assert [maps.get("it"), secrets.get("it"), priorities.get(other)] == [None] * 3
    assert [maps.get("copy"), maps.get("listed")] == bystanders


def test_they_outlast_an_orphaning_a_forced_deletion_and_a_restore(
    widgets, builtin, run_operator, proxy, other, remote
):
    secrets = builtin("secrets").within(other)
    first = run_operator(OPERATOR, "-A")
    for name in ("orphaning", "forced", "restored"):
        set_children(widgets, remote("v1/Secret", name), name=name)
    before = list(map(uid_of, secrets.list()))
    assert first.stop() == 0

    # By the time that the operator looks, nothing on the parent says how it was deleted.
    widgets.delete("orphaning", propagationPolicy="Orphan")
    # The garbage collector looks for new kinds every 30 s.
    eventually(lambda: finalizers(widgets, "orphaning") == [FINALIZER], timeout=60)
    saved = widgets.get("restored")["metadata"]
    for name in ("forced", "restored"):
        widgets.delete(name, force=True)
    widgets.create("restored", {"paused": True}, annotations=saved["annotations"])
    widgets.create("copy", {}, annotations=saved["annotations"], finalizers=saved["finalizers"])

    run_operator(OPERATOR, "-A", kubeconfig=proxy.kubeconfig)
    eventually(lambda: widgets.get("orphaning") is None and finalizers(widgets, "copy") == [])
    eventually(lambda: finalizers(widgets, "restored") == [FINALIZER])
    assert set_children(widgets, remote("v1/Secret", "forced"), name="forced")["Ready"][0] == "True"
    assert set_children(widgets, remote("v1/Secret", "orphaning"), name="heir")["Ready"] == ("False", "NotOwned")
    set_children(widgets, with_options(remote("v1/Secret", "orphaning"), adopt=True), name="heir")
    assert list(map(uid_of, secrets.list())) == before
    assert not [each for each in writes(proxy) if each.method == "DELETE"]

    for name, policy in (("forced", "Background"), ("restored", "Foreground"), ("heir", "Background")):
        widgets.delete(name, propagationPolicy=policy)
    eventually(lambda: secrets.list() == [] and [each["metadata"]["name"] for each in widgets.list()] == ["copy"])


def test_the_finalizer_never_sticks(widgets, builtin, run_operator, proxy, other, remote, gate):
    more = f"""
    from tidewheel.reconcilers.context import remote
    remote._RETRY = 0.1

    @listed.cleanup
    async def farewell(plan, ctx):
        if not plan.spec["children"]:
            await ctx.apply({remote("v1/ConfigMap", "farewell")})

    @tw.service()
    async def lose_patience(ctx):
        await until_open()
        remote._GIVE_UP_AFTER = 0
    """
    maps = builtin("configmaps").within(other)
    text = listing(remote=["v1/ConfigMap"], options='labels="!away"', more=more)
    run_operator(text, "-A", kubeconfig=proxy.kubeconfig)
    set_children(widgets, name="late")
    for name in ("away", "refused", "down"):
        set_children(widgets, remote("v1/ConfigMap", name), name=name)

    widgets.patch("away", {"metadata": {"labels": {"away": ""}}})
    for name in ("late", "away"):
        widgets.delete(name)
    eventually(lambda: widgets.get("late") is widgets.get("away") is None)
    assert proxy.requests(method="PATCH", path="/configmaps/farewell")
    assert maps.get("farewell") is maps.get("away") is None

    for name, code in (("refused", 403), ("down", 500)):
        proxy.answer(code, path=f"/configmaps/{name}")
        widgets.delete(name)
        eventually(lambda name=name: conditions(widgets.get(name))["Ready"] == ("False", "ChildrenNotDeleted"))
    gate.open()
    for name in ("refused", "down"):
        eventually(lambda name=name: widgets.get(name) is None)
        eventually(lambda name=name: f"ConfigMap {other}/{name}" in " ".join(events(builtin, "ChildrenLeft")))
