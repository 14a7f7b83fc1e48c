"""`tidewheel run`: what it says when it cannot work, and `--local`."""

import json
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support import eventually
from tests.support.processes import has_ended, names_of
from tests.support.sources import operator_source
from tests.support.stored import settled

HANDLER = "@kopf.on.event('configmaps')\ndef seen(**_): record('seen')"


def error_message(operator):
    """The message with which the operator gave up."""
    assert operator.wait() == 1
    assert "Traceback" not in operator.log()
    return operator.log().partition("Error: ")[2]


def run(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-m", "tidewheel", "run", *arguments], cwd=cwd, capture_output=True, text=True
    )


def test_no_kubeconfig(run_operator, tmp_path):
    message = error_message(run_operator(HANDLER, kubeconfig=tmp_path / "none"))
    assert "No cluster is configured" in message
    assert "--local" in message


def test_a_broken_kubeconfig(run_operator, tmp_path):
    (tmp_path / "config").write_text("clusters: [")
    assert str(tmp_path / "config") in error_message(run_operator(HANDLER, kubeconfig=tmp_path / "config"))


def test_a_cluster_that_is_down(run_operator, cluster, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{unused.getsockname()[1]}"
        (tmp_path / "config").write_text(cluster.kubeconfig.read_text().replace(cluster.server, server))
        message = error_message(run_operator(HANDLER, kubeconfig=tmp_path / "config"))
    assert f"Cannot reach the API server at {server}" in message


def test_a_missing_permission_is_named_once_and_used_when_granted(
    run_operator, widgets, builtin, api, proxy, namespace
):
    accounts = builtin("serviceaccounts")
    accounts.create("operator")
    token = api.create(accounts.path("operator", "token"), {"spec": {}})["status"]["token"]
    source = operator_source("@kopf.on.create(*W)\ndef made(**_): pass")
    operator = run_operator(source, kubeconfig=proxy.kubeconfig_for({"token": token}))
    widgets.create("w", {})
    eventually(lambda: len(proxy.requests(path="/widgets$")) >= 2)
    advice = f"Grant the verb 'list' on the resource 'widgets' of the API group '{widgets.group}' in a Role"
    assert operator.log().count(advice) == 1

    rules = [{"apiGroups": [widgets.group], "resources": ["widgets"], "verbs": ["list", "watch", "patch"]}]
    builtin("roles", "rbac.authorization.k8s.io/v1").create("operator", rules=rules)
    subjects = [{"kind": "ServiceAccount", "name": "operator", "namespace": namespace}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "operator"}
    builtin("rolebindings", "rbac.authorization.k8s.io/v1").create("operator", subjects=subjects, roleRef=role)
    eventually(lambda: settled(widgets, "w"))

    # Kopf never reads a single object, so roles written for it may lack `get`.
    with proxy.hold_request(method="PATCH") as rule:
        widgets.patch("w", {"spec": {"size": 1}})
        rule.wait()
        widgets.patch("w", {"spec": {"size": 2}})
    eventually(lambda: settled(widgets, "w"))
    assert "'get'" not in operator.log()
    assert "Traceback" not in operator.log()


def test_a_mistyped_kind_gets_a_hint(run_operator):
    operator = run_operator(HANDLER.replace("configmaps", "configmapz"))
    eventually(lambda: "does not serve 'configmapz'" in operator.log())
    assert "The nearest that it serves: configmaps.v1." in operator.log()
    assert operator.stop() == 0


def test_a_startup_handler_that_fails_for_good_stops_the_operator(run_operator):
    source = """
    @kopf.on.startup()
    def check(**_):
        raise kopf.PermanentError("No licence key.")
    """
    assert "'check': No licence key." in error_message(run_operator(source))


def test_a_handlers_traceback_is_of_its_own_code(run_operator, widgets):
    operator = run_operator(operator_source("@kopf.on.create(*W)\ndef made(**_): return 1 / 0"))
    widgets.create("w", {})
    eventually(lambda: "ZeroDivisionError" in operator.log())
    [frame] = [line for line in operator.log().splitlines() if line.startswith("  File ")]
    assert frame.endswith("in made")


@pytest.mark.parametrize(
    ("source", "arguments", "expected", "frames"),
    [
        ("", ["missing.py"], "The operator file 'missing.py' does not exist.", 0),
        ("", ["."], "is a folder", 0),
        ("", ["-m", "missing.module"], "The module 'missing.module' was not found.", 0),
        ("import missing", ["op.py"], "No module named 'missing'", 1),
        ("def broken(:", ["op.py"], "SyntaxError", 1),
        ("import kopf\n@kopf.on.create()\ndef f(**_): pass", ["op.py"], "A resource needs exactly one name", 1),
        ("from kopf._core.reactor.queueing import worker", ["op.py"], "private to Kopf", 1),
    ],
)
def test_an_operator_that_does_not_import(tmp_path, source, arguments, expected, frames):
    (tmp_path / "op.py").write_text(source)
    result = run("-A", *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert expected in result.stderr
    shown = [line for line in result.stderr.splitlines() if line.startswith("  File ")]
    assert [line.startswith('  File "op.py"') for line in shown] == [True] * frames


def test_contradictory_flags_are_a_usage_error(tmp_path):
    assert run("-A", "-n", "default", cwd=tmp_path).returncode == 2


def test_flags_come_from_kopfs_variables_and_logs_can_be_json(run_operator, builtin, namespace):
    env = {"KOPF_RUN_NAMESPACE": namespace, "KOPF_RUN_LOG_FORMAT": "json", "KOPF_RUN_LOG_REFKEY": "ref"}
    operator = run_operator(HANDLER, "--standalone", env=env, defaults=False)
    builtin("configmaps").create("it")
    eventually(lambda: '"it"' in operator.log())
    assert operator.stop() == 0
    entries = [entry for entry in map(json.loads, operator.log().splitlines()) if "ref" in entry]
    assert {(entry["message"], entry["severity"], entry["ref"]["namespace"]) for entry in entries} == {
        ("Handler 'seen' succeeded.", "info", namespace)
    }


def test_local_confines_the_operator_and_dies_with_it(run_operator, proxy):
    source = """
    import os, subprocess
    import kubernetes

    kubernetes.config.load_config()
    view = subprocess.getoutput("kubectl config view -o 'jsonpath={.clusters[*].cluster.server}'")
    record(
        "import",
        servers=[view, kubernetes.client.Configuration.get_default_copy().host],
        pod=[name for name in os.environ if name.startswith("KUBERNETES_SERVICE")],
    )

    @kopf.on.event("namespaces", when=lambda name, **_: name == "default")
    def seen(**_):
        record("seen", count=len(kubernetes.client.CoreV1Api().list_namespace().items))
    """
    host, port = proxy.server.removeprefix("https://").split(":")
    pod = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
    operator = run_operator(source, "--local", kubeconfig=proxy.kubeconfig, env=pod, defaults=False)
    eventually(lambda: operator.calls("seen"), timeout=90)
    [imported] = operator.calls("import")
    [server] = set(imported["servers"])
    assert server.startswith("https://127.0.0.1:")
    assert server != proxy.server
    assert imported["pod"] == []
    assert proxy.requests() == []

    process = psutil.Process(operator.pid)
    children = process.children(recursive=True)
    assert "kube-apiserver" in names_of(children)
    process.kill()
    eventually(lambda: all(map(has_ended, children)))
