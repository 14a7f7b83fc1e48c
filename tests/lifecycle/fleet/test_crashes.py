"""Operators that are killed, that overlap, or that have to find their image."""

import pytest

from tests.lifecycle.fleet.rig import RUNNER, TERMINATING, name_of
from tests.support import eventually


def assert_settled(fleet, count):
    pods = fleet.serving("default", count)
    eventually(lambda: len(fleet.status("default")["pods"]) == count)
    owners = [secret["metadata"]["ownerReferences"][0]["uid"] for secret in fleet.secrets.list()]
    assert sorted(owners) == sorted(pod["metadata"]["uid"] for pod in fleet.pods_of("default"))
    return pods


def test_a_kill_after_each_write_leaves_no_extra_pod_or_secret(own_fleet, wire):
    fleet = own_fleet
    fleet.runners.create("default", {"minReplicas": 2})
    for path in ("anarchyrunners/default", "serviceaccounts", "pods", "secrets", "anarchyrunners/default/status"):
        rule = wire.hold_reply(method=["POST", "PATCH"], path=f"{fleet.namespace}/{path}$")
        operator = fleet.start()
        rule.wait()
        operator.kill()
        rule.discard()
    fleet.start()
    for pod in assert_settled(fleet, 2):
        assert fleet.caller(pod)
    assert len(wire.requests(method="POST", path=f"{fleet.namespace}/pods$")) == 2
    assert fleet.status("default")["lastPodSerial"] == 2


def test_an_operator_that_is_overtaken_by_another_adds_no_pod(own_fleet, wire):
    fleet, pods = own_fleet, f"{own_fleet.namespace}/pods$"
    fleet.runners.create("default", {"minReplicas": 3})
    with wire.hold_reply(
        path=pods, where=lambda request: request.query.get("labelSelector") == f"{RUNNER}=default"
    ) as rule:
        fleet.start()
        rule.wait()
        fleet.start()
        assert_settled(fleet, 3)
    assert eventually(lambda: wire.requests(method="POST", path=pods)[3].status) == 409
    assert_settled(fleet, 3)


def test_a_retiring_pod_that_never_asks_for_work_is_deleted_after_a_restart(own_fleet):
    fleet = own_fleet
    fleet.runners.create("default", {"minReplicas": 0})
    fleet.pod_by_hand("silent", "default", "literal")
    fleet.pods.patch("silent", {"status": {"phase": "Running"}}, "status")
    fleet.pods.patch("silent", {"metadata": {"labels": {TERMINATING: ""}}})
    fleet.start(TIDEWHEEL_RUN_LEASE_SECONDS=0.5)
    eventually(lambda: fleet.pods.get("silent") is None)


@pytest.mark.parametrize("in_a_pod", [True, False])
def test_the_image_is_by_default_the_operators_own(own_fleet, in_a_pod):
    fleet = own_fleet
    if in_a_pod:
        fleet.pod_by_hand("operator-0", None, None, image="example.com/operator:7")
    fleet.runners.create("default", {})
    fleet.start(RUNNER_IMAGE=None, HOSTNAME="operator-0")
    if in_a_pod:
        assert fleet.serving("default", 1)[0]["spec"]["containers"][0]["image"] == "example.com/operator:7"
    else:
        assert "RUNNER_IMAGE" in fleet.ready("default", "NoImage")["message"]
        assert list(map(name_of, fleet.pods.list(labelSelector=RUNNER))) == []
