"""Real controllers on simulated nodes, and the verdicts on what they write."""

import pytest

from tests.support import eventually
from tidewheel.readiness.verdicts import assess

pytestmark = pytest.mark.usefixtures("nodes")

SIMULATE = "tidewheel.dev/simulate"


def pod_spec(**spec):
    return {"containers": [{"name": "app", "image": "example.com/app:1"}], **spec}


def template(name, simulate="", **spec):
    return {"metadata": {"labels": {"app": name}, "annotations": {SIMULATE: simulate}}, "spec": pod_spec(**spec)}


def workload(name, simulate="", **spec):
    return {"selector": {"matchLabels": {"app": name}}, "template": template(name, simulate), **spec}


def roll(kind, name, simulate):
    return kind.patch(name, {"spec": {"template": {"metadata": {"annotations": {SIMULATE: simulate}}}}})


def script(pods, name, simulate):
    pods.patch(name, {"metadata": {"annotations": {SIMULATE: simulate}}})


def assess_listed(pod):
    return assess({"apiVersion": "v1", "kind": "Pod", **pod})


def reaches(kind, name, state, reason, **options):
    def check():
        body = kind.get(name)
        assert body is not None
        verdict = assess(body, **options)
        assert (verdict.state, verdict.reason) == (state, reason), verdict
        return body

    return eventually(check)


@pytest.fixture
def pods(builtin):
    eventually(lambda: builtin("serviceaccounts").get("default"))
    return builtin("pods")


def test_a_deployment_is_ready_only_once_a_rollout_has_replaced_every_pod(builtin, pods, api):
    deployments = builtin("deployments", "apps/v1")
    assert assess(deployments.create("web", workload("web", replicas=3))).reason == "NotObserved"
    reaches(deployments, "web", "ready", "Available")
    assert len({pod["status"]["podIP"] for pod in pods.list()}) == 3

    changed = roll(deployments, "web", "slow=100ms")
    assert assess(changed).reason == "NotObserved"
    with api.watch(deployments.path(), resourceVersion=changed["metadata"]["resourceVersion"]) as events:
        next(event for event in events if assess(event["object"]).state == "ready")
    live = [pod for pod in pods.list() if "deletionTimestamp" not in pod["metadata"]]
    assert [(pod["metadata"]["annotations"][SIMULATE], assess_listed(pod).state) for pod in live] == [
        ("slow=100ms", "ready")
    ] * 3

    deployments.delete("web")
    eventually(lambda: not pods.list())


def test_a_broken_rollout_is_held_while_paused_then_fails_and_can_be_rolled_back(builtin, pods):
    deployments = builtin("deployments", "apps/v1")
    deployments.create("web", workload("web"))
    reaches(deployments, "web", "ready", "Available")
    deployments.patch("web", {"spec": {"paused": True, "progressDeadlineSeconds": 1}})
    reaches(deployments, "web", "ready", "Available")
    roll(deployments, "web", "fail")
    reaches(deployments, "web", "progressing", "Paused")

    deployments.patch("web", {"spec": {"paused": False}})
    broken = reaches(deployments, "web", "failed", "ProgressDeadlineExceeded")
    assert broken["status"]["availableReplicas"] == 1
    eventually(lambda: sorted(assess_listed(pod).reason for pod in pods.list()) == ["CrashLoopBackOff", "Ready"])

    roll(deployments, "web", "")
    reaches(deployments, "web", "ready", "Available")


def test_min_ready_passes_a_deployment_with_a_crashing_pod(builtin, pods):
    deployments = builtin("deployments", "apps/v1")
    deployments.create("web", workload("web", replicas=2))
    reaches(deployments, "web", "ready", "Available")
    script(pods, pods.list()[0]["metadata"]["name"], "crash")
    assert assess(reaches(deployments, "web", "progressing", "Unavailable"), min_ready="50%").state == "ready"


def test_a_stateful_set_honours_its_partition(builtin):
    sets = builtin("statefulsets", "apps/v1")
    sets.create("db", workload("db", replicas=3, updateStrategy={"rollingUpdate": {"partition": 2}}))
    reaches(sets, "db", "ready", "Available", async_updates=False)
    roll(sets, "db", "slow=1ms")
    body = reaches(sets, "db", "ready", "Available")
    assert body["status"]["updatedReplicas"] == 1
    assert assess(body, async_updates=True).reason == "Updating"
    assert assess(body, async_updates=False).state == "failed"


def test_a_stateful_set_on_delete_is_updated_once_its_pods_are_replaced(builtin, pods):
    sets = builtin("statefulsets", "apps/v1")
    sets.create("db", workload("db", updateStrategy={"type": "OnDelete"}))
    reaches(sets, "db", "ready", "Available")
    roll(sets, "db", "slow=1ms")
    assert assess(reaches(sets, "db", "progressing", "Updating", async_updates=True)).state == "ready"
    pods.delete("db-0")
    reaches(sets, "db", "ready", "Available", async_updates=True)


def test_a_daemon_set_gets_one_pod_on_each_node_and_rolls(builtin, pods):
    sets = builtin("daemonsets", "apps/v1")
    sets.create("agent", workload("agent"))
    reaches(sets, "agent", "ready", "Available")
    assert sorted(pod["spec"]["nodeName"] for pod in pods.list()) == ["simulated-1", "simulated-2", "simulated-3"]
    roll(sets, "agent", "unpullable")
    reaches(sets, "agent", "progressing", "Updating")
    roll(sets, "agent", "slow=1ms")
    reaches(sets, "agent", "ready", "Available")
    assert {pod["metadata"]["annotations"][SIMULATE] for pod in pods.list()} == {"slow=1ms"}


def test_jobs_complete_fail_and_wait(builtin, pods):
    jobs = builtin("jobs", "batch/v1")
    for name, simulate, policy, spec in [
        ("done", "", "Never", {"completions": 3, "parallelism": 2}),
        ("queue", "", "Never", {"parallelism": 2}),
        ("fails", "slow=50ms,fail", "Never", {"backoffLimit": 0}),
        ("loops", "crash", "OnFailure", {"backoffLimit": 1}),
        ("held", "", "Never", {"suspend": True}),
        ("long", "slow=1h", "Never", {}),
    ]:
        created = jobs.create(name, {"template": template(name, simulate, restartPolicy=policy), **spec})
        assert assess(created).state == "progressing"
    assert reaches(jobs, "done", "ready", "Complete")["status"]["succeeded"] == 3
    assert "completions" not in reaches(jobs, "queue", "ready", "Complete")["spec"]
    assert "BackoffLimitExceeded" in assess(reaches(jobs, "fails", "failed", "JobFailed")).message
    reaches(jobs, "loops", "failed", "JobFailed")
    reaches(jobs, "held", "progressing", "Suspended")
    reaches(jobs, "long", "progressing", "NotComplete")
    jobs.delete("long", propagationPolicy="Foreground")
    eventually(lambda: jobs.get("long") is None)


def test_each_fault_shows_in_the_verdict_and_an_event_and_heals_when_removed(builtin, pods):
    faults = {
        "crash": ("CrashLoopBackOff", "BackOff"),
        "unpullable": ("ImagePullBackOff", "Failed"),
        "unschedulable": ("Unschedulable", "FailedScheduling"),
        "mistyped": ("CreateContainerConfigError", "Failed"),
    }
    for fault in [*faults, "fail"]:
        pods.create(fault, pod_spec(initContainers=[{"name": "init", "image": "i"}]), annotations={SIMULATE: fault})
    assert "exited with code 1" in assess(reaches(pods, "fail", "failed", "PodFailed")).message
    for fault, (reason, _) in faults.items():
        assert assess(reaches(pods, fault, "progressing", reason)).may_heal

    def warnings():
        events = builtin("events").list(fieldSelector="type=Warning")
        return {(event["involvedObject"]["name"], event["reason"]) for event in events}

    eventually(lambda: warnings() == {(fault, event) for fault, (_, event) in faults.items()})
    for fault in faults:
        script(pods, fault, None)
    for fault in faults:
        reaches(pods, fault, "ready", "Ready")


def test_a_pod_starts_once_its_secret_exists(builtin, pods):
    container = {"name": "app", "image": "i", "envFrom": [{"secretRef": {"name": "late"}}]}
    pods.create("needy", {"containers": [container]})
    assert (
        'secret "late" not found' in assess(reaches(pods, "needy", "progressing", "CreateContainerConfigError")).message
    )
    builtin("secrets").create("late")
    reaches(pods, "needy", "ready", "Ready")


def test_a_pod_waits_for_a_matching_node_and_for_its_gates(builtin, pods, namespace):
    spec = pod_spec(nodeSelector={namespace: "yes"}, readinessGates=[{"conditionType": "example.com/open"}])
    pods.create("picky", spec)
    assert "3 node(s) didn't match" in assess(reaches(pods, "picky", "progressing", "Unschedulable")).message
    builtin("nodes").patch("simulated-2", {"metadata": {"labels": {namespace: "yes"}}})
    assert reaches(pods, "picky", "progressing", "NotReady")["spec"]["nodeName"] == "simulated-2"
    opened = {"type": "example.com/open", "status": "True"}
    pods.patch("picky", [{"op": "add", "path": "/status/conditions/-", "value": opened}], "status")
    reaches(pods, "picky", "ready", "Ready")


def test_a_restart_rewrites_no_pod_and_serves_those_that_came_meanwhile(pods, nodes):
    pods.create("early", pod_spec())
    version = reaches(pods, "early", "ready", "Ready")["metadata"]["resourceVersion"]
    nodes.stop()
    pods.create("late", pod_spec())
    nodes.start()
    reaches(pods, "late", "ready", "Ready")
    assert pods.get("early")["metadata"]["resourceVersion"] == version
