"""The rig itself: a test that trusts it must not pass or fail for its sake."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import ApiError, eventually, eventually_async
from tests.support.kinds import CRDS, remove_kind


def test_a_client_left_to_its_defaults_finds_no_cluster(cluster):
    result = subprocess.run([cluster.kubectl, "config", "get-clusters"], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["NAME"]
    assert not (Path.home() / ".kube" / "config").exists()
    assert "KUBERNETES_SERVICE_HOST" not in os.environ


def test_an_object_is_created_changed_and_deleted(widgets):
    widgets.create("a", spec={"size": 1}, labels={"tier": "web"}, finalizers=["example.com/keep"])
    widgets.patch("a", {"status": {"seen": True}}, subresource="status")
    assert [body["status"] for body in widgets.list(labelSelector="tier=web")] == [{"seen": True}]
    with pytest.raises(ApiError) as caught:
        widgets.create("a")
    assert (caught.value.status, caught.value.reason) == (409, "AlreadyExists")
    widgets.delete("a", force=True)
    assert widgets.get("a") is None


def test_a_kind_can_be_cluster_scoped_and_have_no_status(make_kind):
    body = make_kind(status=False, namespaced=False).create("a", status={"kept": True})
    assert body["status"] == {"kept": True}
    assert "namespace" not in body["metadata"]


def test_a_kind_is_removed_despite_finalizers(api, widgets):
    widgets.create("a", finalizers=["example.com/keep"])
    remove_kind(widgets)
    assert eventually(lambda: all(crd["spec"]["group"] != widgets.group for crd in api.list(CRDS)))


def test_built_in_kinds_have_the_same_helper(builtin):
    builtin("secrets").create("a", stringData={"key": "value"})
    assert builtin("secrets").get("a")["data"] == {"key": "dmFsdWU="}


async def test_a_timeout_shows_the_last_value():
    with pytest.raises(AssertionError, match=r"Last: \[\]"):
        eventually(list, timeout=0)
    with pytest.raises(AssertionError, match=r"Last: \{\}"):
        await eventually_async(dict, timeout=0)


def test_an_operator_records_its_calls(widgets, run_operator):
    source = """
        @kopf.on.create(GROUP, "v1", "widgets")
        def created(name, spec, **_):
            record("created", name=name, spec=spec)
    """
    operator = run_operator(source, runtime="kopf")
    widgets.create("a", spec={"size": 1})
    assert eventually(lambda: operator.calls("created")) == [{"name": "a", "spec": {"size": 1}}]
    eventually(lambda: "'created' succeeded" in operator.log())
    assert operator.stop() == 0
