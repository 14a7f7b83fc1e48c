import pytest

import tidewheel as tw
from tests.client.public.kubelet import Kubelet
from tests.support import eventually


@pytest.fixture
async def public(proxy, namespace):
    """A `tw.Client` in the test's namespace, by way of the proxy."""
    async with tw.Client(kubeconfig=proxy.kubeconfig, namespace=namespace) as client:
        yield client


@pytest.fixture
async def direct(cluster, namespace):
    """A `tw.Client` for what the proxy does not relay: logs and WebSockets."""
    async with tw.Client(kubeconfig=cluster.kubeconfig, namespace=namespace) as client:
        yield client


@pytest.fixture
async def kubelet():
    async with Kubelet() as kubelet:
        yield kubelet


@pytest.fixture
def pods(builtin, kubelet, namespace):
    """The namespace's pods. The one named `db` runs on a node whose kubelet is the mock."""
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port}},
    }
    nodes, pods = builtin("nodes"), builtin("pods")
    node = nodes.create(namespace, {"unschedulable": True}, status=status)
    assert node["status"]["daemonEndpoints"] == status["daemonEndpoints"]
    eventually(builtin("serviceaccounts").list)
    containers = [{"name": "main", "image": "example.com/db:1"}]
    pods.create("db", {"nodeName": namespace, "restartPolicy": "Never", "containers": containers}, labels={"app": "db"})
    yield pods
    for pod in pods.list():
        pods.delete(pod["metadata"]["name"], gracePeriodSeconds=0)
    nodes.delete(namespace)
