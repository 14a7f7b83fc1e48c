"""Applying, repairing and pruning children."""

from contextlib import suppress

import pytest

from tests.reconcilers.operators import MAPS, conditions, message, ready, source, writes
from tests.support import ApiError, eventually


@pytest.fixture
def maps(builtin):
    return builtin("configmaps")


def text(maps, name):
    return (maps.get(name) or {}).get("data", {}).get("text")


@pytest.mark.parametrize("sync", [False, True])
def test_children_follow_the_spec_and_drift_is_repaired(widgets, maps, run_operator, sync):
    operator = run_operator(source(MAPS.replace("async ", "").replace("await ", "") if sync else MAPS))
    uid = widgets.create("w", {"maps": ["a", "b"], "text": "one"})["metadata"]["uid"]
    assert eventually(lambda: ready(widgets))["status"]["textLength"] == 3
    [owner] = maps.get("a")["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"]) == (uid, True)

    widgets.patch("w", {"spec": {"maps": ["a"], "text": "three"}})
    assert eventually(lambda: ready(widgets))["status"]["textLength"] == 5
    assert (text(maps, "a"), maps.get("b")) == ("three", None)
    # Neither its status nor its children, which it wrote itself, woke it.
    assert len(operator.calls()) <= 3

    for drift in ({"text": "changed", "theirs": "kept"}, {"text": None}):
        maps.patch("a", {"data": drift})
        eventually(lambda: maps.get("a")["data"] == {"text": "three", "theirs": "kept"})
    maps.delete("a")
    eventually(lambda: text(maps, "a") == "three")


AWKWARD = """
@tw.reconciler(Widget, owns=["apps/v1/StatefulSet", "v1/Service", "v1/Secret", f"{GROUP}/v1/Gadget"], conditions=False)
async def awkward(widget, ctx):
    meta = {"name": "it", "labels": {}, "annotations": None}
    container = {
        "name": "app", "image": "app", "args": [], "ports": [{"containerPort": 80}], "stdin": False,
        "env": [{"name": "EMPTY", "value": ""}], "resources": {"requests": {"cpu": 0.5, "memory": "1024Mi"}},
    }
    pod = {"containers": [container], "volumes": [{"name": "v", "emptyDir": {}}]}
    pod["tolerations"] = [{"key": "k", "value": ""}]
    template = {"metadata": {"labels": {"app": "it"}}, "spec": pod}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "it"}}, "template": template}
    await ctx.apply({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": meta, "spec": spec})
    await ctx.apply({"apiVersion": "v1", "kind": "Service", "metadata": meta, "spec": {"ports": [{"port": 80}]}})
    await ctx.apply({"apiVersion": "v1", "kind": "Secret", "metadata": meta, "stringData": {"key": "value"}})
    await ctx.apply({"apiVersion": f"{GROUP}/v1", "kind": "Gadget", "metadata": meta, "spec": {"a": {"b": [1]}}})
    record("reconcile")
    return Status(text_length=1)
"""


def test_a_restart_writes_nothing_though_the_server_normalises(widgets, make_kind, builtin, run_operator, proxy):
    gadgets, sets = make_kind(kind="Gadget", group=widgets.group), builtin("statefulsets", "apps/v1")
    widgets.create("w", {})
    first = run_operator(source(AWKWARD))
    eventually(lambda: widgets.get("w").get("status"))
    assert first.stop() == 0

    second = run_operator(source(AWKWARD), kubeconfig=proxy.kubeconfig)
    eventually(second.calls)
    assert second.stop() == 0
    assert writes(proxy) == []

    wanted = sets.get("it")["spec"]
    sets.patch("it", {"spec": {"template": {"spec": {"tolerations": [{"key": "other"}]}}}})
    builtin("secrets").patch("it", {"stringData": {"key": "other"}})
    builtin("services").patch("it", {"spec": {"ports": [{"port": 81, "name": "other"}]}})
    gadgets.patch("it", {"spec": {"a": {"b": None}}})
    third = run_operator(source(AWKWARD.replace('{"port": 80}', '{"port": 80, "name": "web"}')))
    eventually(third.calls)
    assert sets.get("it")["spec"] == wanted
    assert builtin("secrets").get("it")["data"] == {"key": "dmFsdWU="}
    assert 80 in [port["port"] for port in builtin("services").get("it")["spec"]["ports"]]
    assert gadgets.get("it")["spec"] == {"a": {"b": [1]}}

    sets.patch("it", {"spec": {"replicas": 1}}, "scale")
    eventually(lambda: sets.get("it")["spec"]["replicas"] == 0)


def test_only_a_successful_reconcile_prunes_and_it_does_across_a_restart(widgets, maps, run_operator, gate):
    failures, first = ["error", "terminal", "pending"], run_operator(source(MAPS))
    for name in failures:
        parent = widgets.create(name, {"maps": [f"{name}-a", f"{name}-b"]})
        eventually(lambda name=name: ready(widgets, name))
        owner = {**{key: parent[key] for key in ("apiVersion", "kind")}, "name": name, "uid": parent["metadata"]["uid"]}
        maps.create(f"{name}-by-hand", metadata={"ownerReferences": [{**owner, "controller": True}]})
        maps.create(f"{name}-copy", annotations=maps.get(f"{name}-b")["metadata"]["annotations"])
    first.kill()
    for name in failures:
        widgets.patch(name, {"spec": {"maps": [f"{name}-a"], "fail": name}})

    run_operator(source(MAPS))
    for name in failures:
        eventually(lambda name=name: conditions(widgets.get(name)))
        assert maps.get(f"{name}-b")
        widgets.patch(name, {"spec": {"fail": ""}})
        eventually(lambda name=name: ready(widgets, name))
        left = [each for each in ("a", "b", "by-hand", "copy") if maps.get(f"{name}-{each}")]
        assert left == ["a", "by-hand", "copy"]


@pytest.mark.parametrize("cached", [True, False])
def test_what_is_not_ours_is_never_taken_over(widgets, maps, run_operator, proxy, cached):
    run_operator(source(MAPS), kubeconfig=proxy.kubeconfig)
    widgets.create("other", {"maps": ["taken"], "text": "other"})
    eventually(lambda: ready(widgets, "other"))
    with proxy.hold_events(lambda _: not cached, path="/configmaps$"):
        theirs = maps.create("a", data={"text": "theirs"})
        widgets.create("w", {"maps": ["a"], "text": "ours"})
        widgets.create("rival", {"maps": ["taken"], "text": "rival"})
        eventually(lambda: "ConfigMap" in message(widgets) and "belongs to Widget other" in message(widgets, "rival"))
    assert conditions(widgets.get("w"))["Ready"] == ("False", "NotOwned")
    assert (maps.get("a"), text(maps, "taken")) == (theirs, "other")
    maps.delete("a")
    eventually(lambda: ready(widgets))


def test_lost_replies_and_a_lagging_watch_duplicate_nothing(widgets, maps, run_operator, proxy):
    run_operator(source(MAPS), kubeconfig=proxy.kubeconfig)
    proxy.lose_reply(method=["PATCH", "DELETE"], times=None, where=lambda _: len(writes(proxy)) % 2)
    with proxy.hold_events(path="/configmaps$"):
        widgets.create("w", {"maps": ["a", "b"], "text": "one"})
        eventually(lambda: ready(widgets))
        uid = maps.get("a")["metadata"]["uid"]
        widgets.patch("w", {"spec": {"maps": ["a"], "text": "two"}})
        eventually(lambda: ready(widgets))
    eventually(lambda: maps.get("b") is None)
    assert (maps.get("a")["metadata"]["uid"], text(maps, "a")) == (uid, "two")


@pytest.mark.parametrize("finalizers", [None, ["example.com/hold"]])
def test_a_child_is_not_made_again_for_a_parent_whose_deletion_is_yet_to_be_heard_of(
    widgets, maps, run_operator, proxy, finalizers
):
    operator = run_operator(source(MAPS), kubeconfig=proxy.kubeconfig)
    widgets.create("w", {"maps": ["a"], "text": "one"}, finalizers=finalizers)
    eventually(lambda: ready(widgets))
    with proxy.hold_events(path="/widgets$"):
        before = len(writes(proxy))
        widgets.delete("w")
        with suppress(ApiError):  # The garbage collector may have been quicker.
            maps.delete("a")
        eventually(lambda: proxy.requests(method="GET", path="/widgets/w$"))
        assert operator.stop() == 0
    assert len(writes(proxy)) == before


def test_ready_follows_the_children(api, widgets, builtin, run_operator):
    if api.version() < (1, 32):
        pytest.skip("Jobs have spec.managedBy from Kubernetes 1.32.")
    jobs = builtin("jobs", "batch/v1")
    reconciler = """
    @tw.reconciler(Widget, owns=["batch/v1/Job"])
    async def run(widget, ctx):
        pod = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "c"}]}
        # No controller of that name runs, so the test can say how the Job goes.
        spec = {"managedBy": "example.com/nobody", "template": {"spec": pod}}
        await ctx.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec})
    """
    run_operator(source(reconciler))
    widgets.create("w", {})
    waiting = ("ChildNotReady",)
    eventually(
        lambda: conditions(widgets.get("w")) == {"Ready": ("False", *waiting), "Reconciling": ("True", *waiting)}
    )
    assert message(widgets).startswith("Job job: ")
    jobs.patch("job", {"status": {"conditions": [{"type": "FailureTarget", "status": "True"}]}}, "status")
    failed = ("ChildFailed",)
    eventually(lambda: conditions(widgets.get("w")) == {"Ready": ("False", *failed), "Stalled": ("True", *failed)})
    jobs.delete("job", propagationPolicy="Background")
    eventually(lambda: "Reconciling" in conditions(widgets.get("w")))


UNPROBED = """
@tw.reconciler(Widget, owns=["apps/v1/StatefulSet"])
async def run(widget, ctx):
    name, labels = widget.metadata.name, {"app": widget.metadata.name}
    if widget.spec.text:
        verdict = await ctx.assess(await ctx.follow("apps/v1/StatefulSet", widget.spec.text))
        return ctx.set_condition("Ready", verdict.state == "ready", verdict.reason)
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "c"}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod, "serviceName": name}
    await ctx.apply({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec})
"""


def test_a_container_with_no_probe_is_ready_only_when_it_has_stayed_up(widgets, nodes, run_operator):
    operator = run_operator(source(UNPROBED), env={"TIDEWHEEL_MIN_UPTIME": "1h"})
    widgets.create("w", {})
    eventually(lambda: "container main has no readiness probe, and has yet to run for 1h" in message(widgets))
    widgets.create("follower", {"text": "w"})
    eventually(lambda: conditions(widgets.get("follower")).get("Ready") == ("False", "JustStarted"))
    operator.kill()
    # No event comes when the time is up.
    run_operator(source(UNPROBED), env={"TIDEWHEEL_MIN_UPTIME": "2s"})
    widgets.create("new", {})
    eventually(lambda: widgets.get("new").get("status"))
    widgets.patch("follower", {"spec": {"text": "new"}})
    eventually(lambda: ready(widgets, "new") and ready(widgets, "follower"))


def test_mistakes_in_applying_are_explained(widgets, run_operator):
    reconciler = """
    @tw.reconciler(Widget, owns=["v1/ConfigMap"])
    async def wrong(widget, ctx):
        await ctx.apply(config_map(widget.metadata.name, "first"))
        await ctx.apply({
            "undeclared": {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}},
            "elsewhere": {**config_map("", ""), "metadata": {"name": "m", "namespace": "default"}},
            "nameless": config_map("", ""),
            "twice": config_map("twice", "second"),
            "kindless": {},
            "misspelt": {**config_map("", ""), "metadata": {"name": "m", "label": {}}},
        }[widget.metadata.name])
    """
    run_operator(source(reconciler))
    expected = {
        "undeclared": "v1/Secret is not among the reconciler's owns=",
        "elsewhere": "outside the namespace",
        "nameless": "needs a metadata.name",
        "twice": "applied twice in one reconcile",
        "kindless": "a dict with an apiVersion and a kind",
        "misspelt": "metadata.label of ConfigMap m is no field",
    }
    for name in expected:
        widgets.create(name, {})
    eventually(lambda: all(words in message(widgets, name) for name, words in expected.items()))


def test_a_child_is_pruned_however_often_that_fails_first(widgets, maps, proxy, run_operator):
    run_operator(source(MAPS), kubeconfig=proxy.kubeconfig)
    widgets.create("w", {"maps": ["a"]})
    eventually(lambda: ready(widgets))
    proxy.answer(503, times=7, method="DELETE")
    widgets.patch("w", {"spec": {"maps": []}})
    eventually(lambda: ready(widgets) and maps.get("a") is None)
