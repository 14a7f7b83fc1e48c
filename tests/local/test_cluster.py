import stat
from contextlib import nullcontext
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
import yaml

from tests.support import Api, ApiError, eventually
from tidewheel.client.certificates import Authority
from tidewheel.local import ClusterError, Component

REVIEW = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def identity(api):
    return api.create(REVIEW, {})["status"]["userInfo"]


def test_the_kubeconfig_is_private_and_names_one_cluster(cluster):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    assert [entry["cluster"]["server"] for entry in config["clusters"]] == [cluster.server]
    assert [entry["user"] for entry in config["users"]] == [{"token": cluster.token}]
    assert stat.S_IMODE(cluster.kubeconfig.stat().st_mode) == 0o600
    assert stat.S_IMODE(cluster.folder.stat().st_mode) == 0o700


def test_the_only_port_is_the_api_servers_on_loopback(cluster, api):
    listening = [
        (component.name, *connection.laddr)
        for component in (cluster.etcd, cluster.api_server, cluster.controller_manager)
        for connection in psutil.Process(component.pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert listening == [("kube-apiserver", "127.0.0.1", urlsplit(cluster.server).port)]


def test_a_client_certificate_names_a_user_whom_rbac_limits(cluster, tmp_path):
    certificate, key = cluster.authority.issue_client("ada", ["team"]).write(tmp_path, "ada")
    with Api(cluster.kubeconfig, token="", cert_file=certificate, key_file=key) as ada:
        assert (identity(ada)["username"], identity(ada)["groups"][0]) == ("ada", "team")
        with pytest.raises(ApiError, match="403"):
            ada.list("/api/v1/secrets")


def test_a_certificate_from_another_authority_is_refused(cluster, tmp_path):
    certificate, key = Authority("tidewheel-local").issue_client("ada").write(tmp_path, "ada")
    with (
        Api(cluster.kubeconfig, token="", cert_file=certificate, key_file=key) as ada,
        pytest.raises(ApiError, match="401"),
    ):
        identity(ada)


def test_a_service_account_gets_a_working_token(cluster, api, builtin, namespace):
    accounts = builtin("serviceaccounts")
    eventually(lambda: accounts.get("default"))
    token = api.create(accounts.path("default", "token"), {"spec": {}})["status"]["token"]
    with Api(cluster.kubeconfig, token=token) as account:
        assert identity(account)["username"] == f"system:serviceaccount:{namespace}:default"


def test_workloads_make_pods_and_garbage_is_collected(builtin):
    deployments, pods = builtin("deployments", "apps/v1"), builtin("pods")
    template = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    deployments.create("a", {"selector": {"matchLabels": {"app": "a"}}, "template": template})
    assert eventually(pods.list)
    deployments.delete("a")
    assert eventually(lambda: not pods.list(), timeout=60)


def test_a_deleted_namespace_goes_away(builtin, namespace):
    builtin("secrets").create("a")
    namespaces = builtin("namespaces")
    namespaces.delete(namespace)
    assert eventually(lambda: namespaces.get(namespace) is None, timeout=60)


@pytest.mark.parametrize("part", ["api_server", "etcd"])
def test_objects_survive_a_restart(cluster, builtin, part):
    secrets, component = builtin("secrets"), getattr(cluster, part)
    created, before = secrets.create("a"), component.pid
    component.restart()
    assert not psutil.pid_exists(before)
    assert secrets.get("a") == created


def test_starting_twice_is_refused(cluster):
    with pytest.raises(ClusterError, match="already running"):
        cluster.start()


@pytest.mark.parametrize("is_stuck", [False, True])
def test_a_start_may_take_as_long_as_the_program_makes_progress(tmp_path, monkeypatch, is_stuck):
    monkeypatch.setattr("tidewheel.local._cluster._STALL_SECONDS", 0)
    lines = iter(range(5))

    def is_ready():
        line = next(lines, None)
        with component.log.open("a") as log:
            print(f"I0101 12:00:0{line} server.go:{1 if is_stuck else line}] Attempt {line}", file=log)
        return line is None

    component = Component(SimpleNamespace(call=lambda *_: True), ["slow"], tmp_path, is_ready)
    with pytest.raises(ClusterError, match="made no progress") if is_stuck else nullcontext():
        component.start()
    assert bool(list(lines)) == is_stuck
