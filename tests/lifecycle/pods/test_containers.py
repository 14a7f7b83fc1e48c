"""Which container of a pod is ours, wherever its sidecars are."""

import pytest

from tidewheel.lifecycle.pods.containers import end_reason, operator_image, token_variable
from tidewheel.lifecycle.pods.scaling import pod_state
from tidewheel.lifecycle.settings import Settings

RUNNING = {"running": {}}
CRASHING = {"waiting": {"reason": "CrashLoopBackOff"}}
INITIALIZING = {"waiting": {"reason": "PodInitializing"}}


def exited(code):
    return {"terminated": {"exitCode": code}}


def container(name, token=None, **fields):
    return {"name": name, "image": name, "env": [{"name": "RUNNER_TOKEN", "value": token}] if token else [], **fields}


def pod(own, sidecar, place, policy="Always", **fields):
    """A running pod with these states of its runner and of its sidecar."""
    containers, statuses = [container("main", "ours", **fields)], [{"name": "main", "state": own}]
    spec, status = {"containers": containers, "restartPolicy": policy}, {"containerStatuses": statuses}
    reported = {"name": "proxy", "state": sidecar}
    if place == "native":
        spec["initContainers"] = [container("proxy", restartPolicy="Always")]
        status["initContainerStatuses"] = [reported]
    else:
        containers.insert(0 if place == "first" else 1, container("proxy"))
        statuses.insert(0, reported)
    metadata = {"name": "pod", "creationTimestamp": "2030-01-01T12:00:00Z"}
    return {"metadata": metadata, "spec": spec, "status": {"phase": "Running", **status}}


def state_of(body):
    return pod_state(Settings(), {"metadata": {"uid": "1"}}, body, busy=False)


@pytest.mark.parametrize("place", ["first", "last", "native"])
@pytest.mark.parametrize(
    ("own", "sidecar", "policy", "alive", "problem", "ended"),
    [
        (RUNNING, RUNNING, "Always", True, None, False),
        (RUNNING, CRASHING, "Always", True, None, False),
        (RUNNING, exited(0), "Never", True, None, False),
        (CRASHING, RUNNING, "Always", False, "CrashLoopBackOff", False),
        (exited(0), RUNNING, "Always", False, None, False),
        (exited(1), RUNNING, "OnFailure", False, None, False),
        (exited(0), RUNNING, "OnFailure", False, None, True),
        (exited(1), RUNNING, "Never", False, None, True),
    ],
)
def test_a_pod_is_judged_by_its_runner(place, own, sidecar, policy, alive, problem, ended):
    state = state_of(pod(own, sidecar, place, policy))
    assert (state.alive, state.problem, state.ended) == (alive, problem, ended)


def test_a_native_sidecar_that_keeps_the_runner_from_starting_is_named():
    assert state_of(pod(INITIALIZING, CRASHING, "native")).problem == "CrashLoopBackOff in the container proxy"


@pytest.mark.parametrize(
    ("policy", "fields", "reason"),
    [
        ("Always", {"restartPolicy": "Never"}, "its runner exited with code 1"),
        ("Never", {"restartPolicy": "Always"}, None),
        ("Never", {"restartPolicy": "Never", "restartPolicyRules": [{"action": "Restart"}]}, None),
    ],
)
def test_a_containers_own_restart_policy_wins(policy, fields, reason):
    assert end_reason(pod(exited(1), RUNNING, "first", policy, **fields)) == reason


@pytest.mark.parametrize(
    ("containers", "token"),
    [
        ([container("proxy"), container("main", "ours")], "ours"),
        ([container("runner"), container("main", "ours")], "ours"),
        ([container("proxy", "its own"), container("runner", "ours")], "ours"),
        ([container("main", "ours"), container("proxy", "its own")], "ours"),
        ([container("proxy"), container("runner")], None),
    ],
)
def test_the_token_is_the_runners(containers, token):
    assert token_variable({"spec": {"containers": containers}}).get("value") == token


@pytest.mark.parametrize(
    ("ours", "default"),
    [
        (container("operator"), None),
        (container("main", command=["/opt/bin/tidewheel", "run"]), None),
        (container("main", args=["run", "--module=tidewheel.lifecycle"]), "proxy"),
        (container("main"), "main"),
    ],
)
def test_the_operators_image_is_not_a_sidecars(ours, default):
    metadata = {"annotations": {"kubectl.kubernetes.io/default-container": default} if default else {}}
    sidecar = container("proxy", args=["--namespace", "tidewheel"])
    for containers in ([sidecar, ours], [ours, sidecar]):
        assert operator_image({"metadata": metadata, "spec": {"containers": containers}}) == ours["image"]
