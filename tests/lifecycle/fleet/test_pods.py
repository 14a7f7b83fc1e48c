"""AnarchyRunners and their pods, on simulated nodes."""

import json
import re

import pytest

from tests.lifecycle.fleet.rig import DOMAIN, IMAGE, RUNNER, name_of, simulating
from tests.support import eventually

pytestmark = pytest.mark.usefixtures("simulated_nodes")


def owner(body):
    identity = {key: body["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": body["apiVersion"], "kind": body["kind"], "controller": True, **identity}]


def test_a_runner_gets_a_pod_with_the_defaults(fleet):
    runner = fleet.runners.create("default", {})
    [pod] = fleet.serving("default", 1)
    name, [container] = name_of(pod), pod["spec"]["containers"]
    assert re.fullmatch(r"anarchy-runner-default-[a-z0-9]{5}", name)
    assert (pod["metadata"]["labels"], pod["metadata"]["ownerReferences"]) == ({RUNNER: "default"}, owner(runner))
    assert (container["name"], container["image"], container["command"]) == ("runner", IMAGE, ["tidewheel", "runner"])
    assert {each["name"]: each.get("value") or each["valueFrom"] for each in container["env"]} == {
        "ANARCHY_COMPONENT": "runner",
        "ANARCHY_URL": f"http://anarchy.{fleet.namespace}.svc:5000",
        "ANARCHY_DOMAIN": DOMAIN,
        "ANARCHY_NAMESPACE": fleet.namespace,
        "POD_NAME": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}},
        "RUNNER_NAME": "default",
        "RUNNER_TOKEN": {"secretKeyRef": {"name": f"{name}-token", "key": "token"}},
    }
    assert pod["spec"]["serviceAccountName"] == "anarchy-runner-default"
    assert fleet.accounts.get("anarchy-runner-default")["metadata"]["ownerReferences"] == owner(runner)
    assert fleet.secrets.get(f"{name}-token")["metadata"]["ownerReferences"] == owner(fleet.pods.get(name))
    assert len(token := fleet.token(name)) == 24
    assert fleet.ready("default", "PodsReady")["status"] == "True"
    assert token not in json.dumps([pod, fleet.runners.get("default")]) + fleet.operators[-1].log()

    caller = fleet.caller(pod)
    assert (caller["runner"], caller["name"], caller["retiring"]) == ("default", name, False)
    [reference] = owner(runner)
    del reference["controller"]
    assert caller["runner_ref"] == {**reference, "namespace": fleet.namespace}
    assert (caller["pod_ref"]["kind"], caller["pod_ref"]["uid"]) == ("Pod", pod["metadata"]["uid"])

    assert fleet.runners.get("default")["metadata"]["finalizers"] == [DOMAIN]
    fleet.runners.delete("default")
    eventually(lambda: fleet.runners.get("default") is None)


def test_a_runner_takes_over_the_service_account_of_a_deleted_namesake(fleet):
    former = fleet.runners.create("former", {"minReplicas": 0})
    # A living owner keeps the garbage collector away, which a deleted one does for a moment.
    fleet.accounts.create("anarchy-runner-again", metadata={"ownerReferences": owner(former)})
    fleet.accounts.create("anarchy-runner-prepared")
    again = fleet.runners.create("again", {})
    fleet.runners.create("prepared", {})
    fleet.serving("again", 1), fleet.serving("prepared", 1)
    assert fleet.accounts.get("anarchy-runner-again")["metadata"]["ownerReferences"] == owner(again)
    assert "ownerReferences" not in fleet.accounts.get("anarchy-runner-prepared")["metadata"]


def test_each_runner_lists_only_its_own_pods(fleet, wire):
    for name in ("one", "two"):
        fleet.runners.create(name, {"maxReplicas": 1})
    [one], [two] = fleet.serving("one", 1), fleet.serving("two", 1)
    before = len(wire.requests(method="PATCH", path="/two/status"))
    run = fleet.run("held", name_of(one))
    for number in range(55):
        fleet.run(f"waiting-{number:02}")
    counts = {"runCount": 0, "consecutiveFailureCount": 0}
    reference = {"apiVersion": run["apiVersion"], "kind": "AnarchyRun", "name": "held", "namespace": fleet.namespace}
    busy = {"name": name_of(one), "run": {**reference, "uid": run["metadata"]["uid"]}, **counts}
    eventually(lambda: fleet.status("one")["pods"] == [busy])
    eventually(lambda: fleet.status("two")["pendingRuns"] == [{"name": f"waiting-{n:02}"} for n in range(50)])
    assert fleet.status("two")["pods"] == [{"name": name_of(two), **counts}]
    assert len(wire.requests(method="PATCH", path="/two/status")) - before < 15


def test_the_pool_grows_from_nothing_and_shrinks_when_idle(fleet):
    fleet.runners.create("elastic", {"minReplicas": 0, "maxReplicas": 3, "scaleDownDelay": "1s"})
    fleet.run("ignored", **{f"{DOMAIN}/ignore": ""})
    fleet.ready("elastic", "PodsReady")
    assert fleet.pods_of("elastic") == []
    fleet.run("a")
    fleet.serving("elastic", 1)
    for name in "bcde":
        fleet.run(name)
    busy, *idle = fleet.serving("elastic", 3)
    assert fleet.status("elastic")["lastScaleUpTimestamp"]

    fleet.assign("a", name_of(busy))
    for name in "bcde":
        fleet.assign(name, "successful")
    assert name_of(fleet.serving("elastic", 1)[0]) == name_of(busy)
    for pod in idle:
        eventually(lambda pod=pod: fleet.caller(pod)["retiring"])
        fleet.ask(caller=fleet.caller(pod))
    assert list(map(name_of, fleet.pods_of("elastic"))) == [name_of(busy)]


def test_a_pod_that_cannot_start_does_not_block_growth(fleet):
    fleet.runners.create("stuck", {})
    [pod] = fleet.serving("stuck", 1)
    fleet.pods.patch(name_of(pod), simulating("crash"))
    assert (
        "CrashLoopBackOff"
        in eventually(lambda: re.search("Crash.*", fleet.ready("stuck", "PodsNotReady")["message"]))[0]
    )
    fleet.run("a")
    fleet.serving("stuck", 2)


@pytest.mark.parametrize(
    ("limit", "results", "counts"),
    [
        ({"runLimit": 2}, [True, False, True], (3, 0)),
        ({"consecutiveFailureLimit": 2}, [False, True, False, False], (4, 2)),
    ],
)
def test_a_pod_retires_with_the_result_that_reaches_a_limit(fleet, limit, results, counts):
    name = next(iter(limit)).lower()
    fleet.runners.create(name, limit)
    [pod] = fleet.serving(name, 1)
    for successful in results:
        caller = fleet.caller(pod)
        assert not caller["retiring"]
        fleet.ask(caller=caller, successful=successful)
    caller = fleet.caller(pod)
    assert caller["retiring"]
    fleet.serving(name, 1, without=[pod])
    listed = {"name": name_of(pod), "runCount": counts[0], "consecutiveFailureCount": counts[1]}
    eventually(lambda: listed in fleet.status(name)["pods"])
    fleet.ask(caller=caller)
    eventually(lambda: fleet.pods.get(name_of(pod)) is None)
    fleet.ask(caller=caller, successful=True)


def test_a_new_template_replaces_a_pod_without_interrupting_it(fleet):
    fleet.runners.create("rolling", {})
    [old] = fleet.serving("rolling", 1)
    fleet.run("a", name_of(old))
    fleet.runners.patch("rolling", {"spec": {"podTemplate": {"spec": {"containers": [{"image": "example.com/new"}]}}}})
    [new] = fleet.serving("rolling", 1, without=[old])
    assert new["spec"]["containers"][0]["image"] == "example.com/new"
    fleet.ready("rolling", "PodsReady")
    assert "deletionTimestamp" not in fleet.pods.get(name_of(old))["metadata"]
    assert fleet.caller(old)["retiring"]


def test_an_assignment_that_the_cache_has_missed_saves_a_retiring_pod(fleet, wire):
    fleet.runners.create("racing", {"podTemplate": simulating("unpullable")})
    [old] = fleet.serving("racing", 1)
    looks = {"path": "/anarchyruns$", "where": lambda request: name_of(old) in request.query.get("labelSelector", "")}
    with wire.hold_events(path="/anarchyruns$"):
        fleet.run("a", name_of(old))
        fleet.runners.patch("racing", {"spec": {"podTemplate": None}})
        eventually(lambda: len(wire.requests(**looks)) > 1)
        assert not wire.requests(method="DELETE", path=name_of(old))
        fleet.assign("a", "successful")
    eventually(lambda: fleet.pods.get(name_of(old)) is None)


def test_a_pod_from_anarchy_is_served_until_it_is_replaced(fleet):
    runner = fleet.runners.create("inherited", {}, labels={f"{DOMAIN}/ignore": ""}, finalizers=[DOMAIN])
    old = fleet.pod_by_hand("anarchy-runner-inherited-old", "inherited", "literal")
    fleet.pods.patch(name_of(old), {"metadata": {"ownerReferences": owner(runner)}})
    eventually(lambda: fleet.pods.get(name_of(old))["status"]["phase"] == "Running")
    fleet.runners.patch("inherited", {"metadata": {"labels": None}})
    fleet.serving("inherited", 1, without=[old])
    assert fleet.authenticate("inherited", name_of(old), "literal")["retiring"]


def test_an_ignored_runner_and_its_pods_are_left_alone(fleet, wire):
    fleet.runners.create("ignored", {"consecutiveFailureLimit": 1}, labels={f"{DOMAIN}/ignore": "x"})
    fleet.pod_by_hand("ignored-pod", "ignored", "literal")
    fleet.runners.create("witness", {})
    fleet.ready("witness", "PodsReady")
    fleet.ask(caller=fleet.authenticate("ignored", "ignored-pod", "literal"), successful=False)
    assert not wire.requests(method=["PATCH", "DELETE"], path="/ignored")
    assert len(fleet.pods_of("ignored")) == 1


def test_a_failed_pod_is_replaced_after_a_back_off(fleet):
    fleet.runners.create("failing", {})
    [old] = fleet.serving("failing", 1)
    fleet.pods.patch(name_of(old), {"status": {"phase": "Failed", "reason": "Evicted"}}, "status")
    assert f"{name_of(old)} ended" in fleet.ready("failing", "BackOff")["message"]
    until = fleet.status("failing")["backOff"]["until"]
    [new] = fleet.serving("failing", 1, without=[old])
    assert new["metadata"]["creationTimestamp"] >= until


def test_revoking_a_token_refuses_the_pod_and_replaces_it(fleet):
    fleet.runners.create("revoked", {})
    [old] = fleet.serving("revoked", 1)
    fleet.ready("revoked", "PodsReady")
    token = fleet.token(name_of(old))
    fleet.secrets.delete(f"{name_of(old)}-token")
    eventually(lambda: fleet.authenticate("revoked", name_of(old), token) is None)
    fleet.serving("revoked", 1, without=[old])


def test_a_bad_template_is_explained_and_a_corrected_one_is_tried_at_once(fleet):
    fleet.runners.create("bad", {"podTemplate": {"spec": {"containers": "one"}}})
    assert "spec.containers must be a list" in fleet.ready("bad", "InvalidSpec")["message"]
    fleet.runners.patch("bad", {"spec": {"podTemplate": {"spec": {"containers": [{"name": "Not Valid"}]}}}})
    assert "spec.containers[0].name" in fleet.ready("bad", "BackOff")["message"]
    assert fleet.secrets.list() == []
    fleet.runners.patch("bad", {"spec": {"podTemplate": None}})
    fleet.ready("bad", "PodsReady")
    assert "backOff" not in fleet.status("bad")


def test_passes_that_change_nothing_make_no_request(fleet, wire):
    fleet.runners.create("quiet", {})
    [pod] = fleet.serving("quiet", 1)
    fleet.ready("quiet", "PodsReady")
    eventually(lambda: fleet.status("quiet")["pods"])
    before = len(wire.requests(watch=False))
    fleet.run("done", "successful")
    fleet.caller(pod)
    fleet.run("held", name_of(pod))
    eventually(lambda: fleet.status("quiet")["pods"][0]["run"])
    assert [request.path.rpartition("/anarchyrunners/")[2] for request in wire.requests(watch=False)[before:]] == [
        "quiet/status"
    ]
