"""What a user's tests may and may not do on a named cluster. THEIRS is a namespace and a CRD that are not theirs."""

import json
import os
import subprocess

import pytest
from crates import GROUP, Crate, Spec

import tidewheel as tw
from tidewheel.local import ClusterError
from tidewheel.testing import eventually

THEIRS, THEIR_CRD = os.environ["THEIRS"], json.loads(os.environ["THEIR_CRD"])
KOPF = "kopf.zalando.org/KopfFinalizerMarker"
used_namespaces = []


def named(kind, name, **metadata):
    api_version, _, kind = kind.rpartition("/")
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}}


def test_objects_are_left_with_finalizers(tw_operator, tw_client, tw_nodes, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    tw_operator("crates", "handlers")
    tw_client.create(named("v1/ConfigMap", "by-kopf", labels={"held": "yes"}))
    tw_client.create(named("v1/Namespace", f"{THEIRS}-more"))
    tw_client.create(named("v1/Secret", "by-the-test", namespace=f"{THEIRS}-more", finalizers=["example.com/test"]))
    tw_client.create(Crate("a", Spec()))
    assert tw_client.wait_ready(Crate, "a").metadata.finalizers
    eventually(lambda: tw_client.get("v1/ConfigMap", "by-kopf")["metadata"]["finalizers"])
    # A deployed Kopf operator has the same finalizer as the one under test.
    used_namespaces.append(tw_client.namespace)
    tw_client.create(named("v1/Secret", "by-another"))
    patch = json.dumps({"metadata": {"finalizers": [KOPF]}})
    subprocess.run(["kubectl", "patch", "-n", tw_client.namespace, "secret/by-another", "-p", patch], check=True)
    with open(os.environ["KUBECONFIG"]) as file:  # noqa: PTH123
        assert len(json.load(file)["contexts"]) == 1

    with pytest.raises(ClusterError, match="tw_whole_cluster"):
        tw_client.delete("v1/Namespace", THEIRS)
    with pytest.raises(ClusterError, match="tw_whole_cluster"):
        tw_client.apply(THEIR_CRD)
    with pytest.raises(ClusterError, match="would reach into a pod"):
        tw_client.exec("absent", ["true"], namespace=THEIRS)
    tw_client.patch(Crate, "a", {"spec": {"copyTo": THEIRS}})
    with pytest.raises(tw.TidewheelError, match=f"POST /api/v1/namespaces/{THEIRS}/configmaps would write outside"):
        eventually(lambda: False)


@pytest.mark.tw_whole_cluster
def test_the_finalizer_of_a_deployed_operator_has_stayed(tw_client):
    (namespace,) = used_namespaces
    assert tw_client.get("v1/Secret", "by-another", namespace=namespace)["metadata"]["finalizers"] == [KOPF]
    tw_client.patch("v1/Secret", "by-another", {"metadata": {"finalizers": None}}, namespace=namespace)


def test_an_operator_is_not_started_on_the_objects_of_others(tw_operator, tw_cluster):
    with pytest.raises(ClusterError, match="in namespaces="):
        tw_operator("handlers", namespaces=["*"])
    with pytest.raises(tw.TidewheelError, match="'seen' would handle each Namespace"):
        tw_operator("namespace_handlers")
    with pytest.raises(tw.TidewheelError, match="'nodes' would handle each Node"):
        tw_operator("node_reconciler")
    tw_cluster.install_crds([THEIR_CRD])
    with pytest.raises(ClusterError, match="differs from the test's"):
        tw_cluster.install_crds([json.loads(json.dumps(THEIR_CRD).replace('"status": {}', ""))])
    for use in (lambda: tw_operator("hooks"), lambda: tw_cluster.etcd.stop(), tw_cluster.stop):
        with pytest.raises(pytest.skip.Exception, match="needs a local cluster"):
            use()


@pytest.mark.tw_whole_cluster
def test_a_marked_test_may_write_anywhere(tw_client, tw_operator):
    tw_operator("handlers", namespaces=[THEIRS])
    eventually(lambda: KOPF in tw_client.get("v1/ConfigMap", "theirs", namespace=THEIRS)["metadata"]["finalizers"])
    tw_client.create(named("admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration", GROUP))
    tw_client.apply(named("v1/ConfigMap", "marked", namespace=THEIRS, finalizers=["example.com/test"]))


def test_replay(tw_replay):
    pytest.fail("This must be skipped.")
