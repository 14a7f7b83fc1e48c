"""`--tw-kubeconfig`. To the pytest process that these tests start, this process's cluster is somebody's real one."""

import json
import os
import socket
import sys
from contextlib import closing

import pytest
import yaml

from tests.support.crds import loose_crd
from tests.support.kinds import CRDS
from tests.support.user_projects import run_project
from tidewheel.client.auth.credentials import CredentialsError
from tidewheel.client.errors import Unreachable
from tidewheel.testing import Client
from tidewheel.testing._external.cluster import ExternalCluster
from tidewheel.testing._external.kubeconfig import single_context

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


def kubeconfig(*names, cluster=None, user=None):
    return {
        "current-context": names[-1] if names else "",
        "clusters": [{"name": each, "cluster": cluster or {"server": f"https://{each}.invalid"}} for each in names],
        "users": [{"name": each, "user": user or {"token": f"token-of-{each}"}} for each in names],
        "contexts": [{"name": each, "context": {"cluster": each, "user": each}} for each in names],
    }


@pytest.mark.parametrize(
    ("content", "context", "error"),
    [
        (None, None, "Cannot read the kubeconfig"),
        ("", None, "has no contexts"),
        ("kind: Pod", None, "is not a kubeconfig"),
        ("a: [", None, "line"),
        (kubeconfig("test", "production"), None, "Name one with --tw-context: production, test"),
        (kubeconfig("test"), "other", "Choose one of: test"),
        (kubeconfig("test"), "", "Choose one of: test"),
    ],
)
def test_a_cluster_is_never_guessed(tmp_path, content, context, error):
    if content is not None:
        (tmp_path / "config").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(CredentialsError, match=error):
        single_context(str(tmp_path / "config"), context)


def test_an_empty_name_does_not_mean_the_default_kubeconfig():
    with pytest.raises(CredentialsError, match="--tw-kubeconfig is empty"):
        single_context("", None)


def test_the_copy_has_one_context_and_its_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid:3128")
    (tmp_path / "config").write_text(json.dumps(kubeconfig("test", "production")))
    copy = single_context(str(tmp_path / "config"), "test")
    assert (copy["current-context"], "production" in json.dumps(copy)) == ("test", False)
    assert copy["clusters"][0]["cluster"]["proxy-url"] == "http://proxy.invalid:3128"


def test_the_report_of_a_failed_request_does_not_show_the_token():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = {"server": f"https://127.0.0.1:{refusing.getsockname()[1]}"}
        cluster = ExternalCluster(kubeconfig("test", cluster=address), "run", 0)
        with closing(cluster), pytest.raises(Unreachable) as caught:
            Client(cluster).request("GET", "/api")
    report = str(caught.getrepr(showlocals=True, funcargs=True, truncate_locals=False))
    assert "token-of-" + cluster.context not in report


def test_tests_change_only_their_own_objects_and_leave_nothing(cluster, api, builtin, namespace, make_kind, tmp_path):
    group, folder = f"{namespace}.example.com", tmp_path / "kube"
    theirs = make_kind()
    their_crd, crd_path = loose_crd("Widget", "widgets", theirs.group), f"{CRDS}/widgets.{theirs.group}"
    before = api.get(crd_path), builtin("nodes").list()
    held = {"theirs": ["example.com/theirs"], "deployed": ["kopf.zalando.org/KopfFinalizerMarker"]}
    for name, finalizers in held.items():
        builtin("configmaps").create(name, labels={"held": "yes"}, finalizers=finalizers)
    # An exec plugin and a CA, both by relative paths, in a file whose current context is another cluster's.
    folder.mkdir()
    version = "client.authentication.k8s.io/v1"
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": cluster.token}}
    (folder / "login").write_text(f"#!{sys.executable} -S\nprint({json.dumps(credential)!r})\n")
    (folder / "login").chmod(0o700)
    (folder / "ca.crt").write_bytes(cluster.ca_file.read_bytes())
    config = kubeconfig("test", "production")
    config["clusters"][0]["cluster"] = {"server": cluster.server, "certificate-authority": "ca.crt"}
    config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": "./login", "interactiveMode": "Never"}}
    (folder / "config").write_text(yaml.safe_dump(config))

    arguments = ("safety_checks.py", "--tw-kubeconfig", "../kube/config", "--tw-context", "test")
    variables = {"GROUP": group, "THEIRS": namespace, "THEIR_CRD": json.dumps(their_crd)}
    path = f"{cluster.kubectl.parent}{os.pathsep}{os.environ['PATH']}"
    result = run_project(tmp_path / "run", *arguments, **variables, PATH=path)

    assert (result.returncode, "4 passed, 1 skipped in" in result.stdout) == (0, True), result.stdout + result.stderr
    assert f"testing on {cluster.server}" in result.stdout
    assert "Fault replay needs a local cluster" in result.stdout
    assert "left on" not in result.stdout
    assert api.list("/api/v1/namespaces", labelSelector="tidewheel.dev/test-run") == []
    assert builtin("namespaces").get(f"{namespace}-more") is None
    left = builtin("configmaps").list(fieldSelector="metadata.name!=kube-root-ca.crt")
    assert {each["metadata"]["name"]: each["metadata"].get("finalizers") for each in left} == held
    assert [each for path in (CRDS, WEBHOOKS) for each in api.list(path) if group in each["metadata"]["name"]] == []
    assert (api.get(crd_path), builtin("nodes").list()) == before
