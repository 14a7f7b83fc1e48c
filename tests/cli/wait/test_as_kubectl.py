"""The same arguments, given to the real kubectl and to `tidewheel wait`."""

import shlex
import subprocess

import pytest

from tests.readiness.helpers import UNREADY

ANY = "--for jsonpath={.metadata.name}"
SAME_OUTPUT = [
    "pod/b po/a --for=condition=ready",
    "Pods a b --for condition=Ready=TRUE -o name",
    "pod/c --for=condition=Ready=false -o=name",
    "pods -l=app=x --field-selector metadata.name!=c --for=condition=Ready",
    "pods -l 'app in (x)' --all=true --for=jsonpath=.status.phase=Running",
    """pod a --all --for 'jsonpath={.status.conditions[?(@.type=="Ready")].status}=True'""",
    f"secrets,cm -l app=x {ANY}",
    f"secret,cm one {ANY}",
    f"role.rbac/one Role.v1.rbac.authorization.k8s.io/two {ANY}",
    f"ns/default -A {ANY}",
    f"-f FOLDER {ANY}",
    f"-f FOLDER -R=false {ANY}",
    f"-f FOLDER -l app=x {ANY}",
    f"-f FOLDER/a.yaml,FOLDER/below/b.yaml {ANY}",
    "cm/one --for=create",
    "cm/absent --for=delete",
    f"cm/one secret/one {ANY} -o json",
    f"cm/one pod/a {ANY} -o yaml",
]
BOTH_REFUSE = [
    f"pods {ANY}",
    f"pods -A {ANY}",
    f"pod/a b {ANY}",
    f"pod/a -A {ANY}",
    f"pod a -l app=x {ANY}",
    f"pod/a -f FOLDER {ANY}",
    "pod/a --for=gone",
    "pod/a --for=jsonpath={.status}=x",
    f"pod/a {ANY} --timeout 5",
]


@pytest.fixture
def both(cluster, namespace, wait, tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "a.yaml").write_text("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: one, labels: {app: x}}\n")
    (tmp_path / "below/b.yaml").write_text(
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {name: two}\n"
    )

    def run(arguments):
        arguments = arguments.replace("FOLDER", str(tmp_path))
        command = [cluster.kubectl, "wait", "--kubeconfig", cluster.kubeconfig, "-n", namespace]
        theirs = subprocess.run([*command, *shlex.split(arguments)], capture_output=True, text=True, check=False)
        return theirs, wait(arguments)

    return run


def test_what_kubectl_accepts_gives_the_same_output(api, both, pods, builtin):
    pods.add("a"), pods.add("b"), pods.add("c", UNREADY)
    data = {"word": "on", "letter": "n", "number": "1e3", "lines": "a\nb\n", "text": "gr\u00fc\u00df"}
    builtin("configmaps").create("one", labels={"app": "x"}, data=data)
    builtin("secrets").create("one", labels={"app": "x"}, stringData={"key": "value"})
    for name in ("one", "two"):
        builtin("roles", "rbac.authorization.k8s.io/v1").create(name)
    for arguments in SAME_OUTPUT:
        if "--for=create" in arguments and api.version() < (1, 31):
            continue  # That kubectl has no such condition.
        theirs, ours = both(arguments)
        assert (arguments, ours.exit_code, ours.stdout) == (arguments, theirs.returncode, theirs.stdout), theirs.stderr


def test_what_kubectl_refuses_is_a_usage_error(both, pods):
    pods.add("a")
    for arguments in BOTH_REFUSE:
        theirs, ours = both(arguments)
        assert (arguments, theirs.returncode, ours.exit_code, ours.stdout) == (arguments, 1, 2, "")
