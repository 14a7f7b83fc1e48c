"""Operators that are killed, that overlap, or that have to find their image."""

import pytest

from tests.lifecycle.pods.harness import RUNNER, SIDECAR, TERMINATING, name_of, outlived_by_sidecar
from tests.support import eventually


def assert_settled(harness, count):
    pods = harness.serving("default", count)
    eventually(lambda: len(harness.status("default")["pods"]) == count)
    owners = [secret["metadata"]["ownerReferences"][0]["uid"] for secret in harness.secrets.list()]
    assert sorted(owners) == sorted(pod["metadata"]["uid"] for pod in harness.pods_of("default"))
    return pods


def test_a_kill_after_each_write_leaves_no_extra_pod_or_secret(own_harness, shared_proxy):
    harness = own_harness
    harness.runners.create("default", {"minReplicas": 2})
    for path in ("anarchyrunners/default", "serviceaccounts", "pods", "secrets", "anarchyrunners/default/status"):
        rule = shared_proxy.hold_reply(method=["POST", "PATCH"], path=f"{harness.namespace}/{path}$")
        operator = harness.start()
        rule.wait()
        operator.kill()
        rule.discard()
    harness.start()
    for pod in assert_settled(harness, 2):
        assert harness.caller(pod)
    assert len(shared_proxy.requests(method="POST", path=f"{harness.namespace}/pods$")) == 2
    assert harness.status("default")["lastPodSerial"] == 2


def test_an_operator_that_is_overtaken_by_another_adds_no_pod(own_harness, shared_proxy):
    harness, pods = own_harness, f"{own_harness.namespace}/pods$"
    harness.runners.create("default", {"minReplicas": 3})
    with shared_proxy.hold_reply(
        path=pods, where=lambda request: request.query.get("labelSelector") == f"{RUNNER}=default"
    ) as rule:
        harness.start()
        rule.wait()
        harness.start()
        assert_settled(harness, 3)
    assert eventually(lambda: shared_proxy.requests(method="POST", path=pods)[3].status) == 409
    assert_settled(harness, 3)


def test_a_retiring_pod_that_never_asks_for_work_is_deleted_after_a_restart(own_harness):
    harness = own_harness
    harness.runners.create("default", {"minReplicas": 0})
    harness.pod_by_hand("silent", "default", "literal")
    harness.pods.patch("silent", {"status": {"phase": "Running"}}, "status")
    harness.pods.patch("silent", {"metadata": {"labels": {TERMINATING: ""}}})
    harness.start(TIDEWHEEL_RUN_LEASE_SECONDS=0.5)
    eventually(lambda: harness.pods.get("silent") is None)


def test_a_pod_whose_sidecar_outlives_its_runner_is_replaced(own_harness):
    harness, spec = own_harness, {"restartPolicy": "Never", "containers": [SIDECAR, {"name": "runner"}]}
    harness.runners.create("default", {"podTemplate": {"spec": spec}})
    harness.start()
    [old] = harness.serving("default", 1)
    harness.pods.patch(name_of(old), outlived_by_sidecar(), "status")
    harness.serving("default", 1, without=[old])
    assert harness.status("default")["backOff"]["message"].endswith("ended: its runner exited with code 3.")


@pytest.mark.parametrize("in_a_pod", [True, False])
def test_the_image_is_by_default_the_operators_own(own_harness, in_a_pod):
    harness = own_harness
    if in_a_pod:
        operator = {"image": "example.com/operator:7", "command": ["tidewheel", "run"]}
        harness.pod_by_hand("operator-0", None, None, before=[SIDECAR], **operator)
    harness.runners.create("default", {})
    harness.start(RUNNER_IMAGE=None, HOSTNAME="operator-0")
    if in_a_pod:
        assert harness.serving("default", 1)[0]["spec"]["containers"][0]["image"] == "example.com/operator:7"
    else:
        assert "RUNNER_IMAGE" in harness.ready("default", "NoImage")["message"]
        assert list(map(name_of, harness.pods.list(labelSelector=RUNNER))) == []
