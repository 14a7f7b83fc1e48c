"""The clusters that the end-to-end tests can run on, other than the project's own node: a named one, and kind."""

import json
import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.harness.programs import program, run
from tidewheel.client.certificates import write_private

ADMISSION_PLUGIN = "OwnerReferencesPermissionEnforcement"
"""It is on in OpenShift, and asks for permissions that other clusters do not."""


@dataclass(frozen=True)
class Target:
    """A running cluster, and the way in which images reach it: through a registry, or else by `kind load`."""

    kubeconfig: Path
    """It has one cluster, and one user with an administrator's token."""
    registry: str = ""
    kind: str = ""

    def to_json(self):
        return json.dumps(vars(self), default=str)

    @classmethod
    def from_json(cls, text):
        fields = json.loads(text)
        return cls(Path(fields.pop("kubeconfig")), **fields)


@contextmanager
def named_cluster(folder, kubeconfig, registry):
    """Use the current context of this kubeconfig, whose nodes can pull from the registry."""
    with _administrator(folder, kubeconfig) as own:
        yield Target(own, registry=registry.rstrip("/"))


@contextmanager
def kind_cluster(folder, family):
    """Create a kind cluster, and delete it afterwards."""
    name, kubeconfig, kind = f"tidewheel-e2e-{secrets.token_hex(3)}", folder / "kind", program("kind")
    arguments = {"enable-admission-plugins": f"NodeRestriction,{ADMISSION_PLUGIN}"}
    config = {
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        # With IPv6 the default is ::1, which Docker on macOS and Windows cannot forward.
        "networking": {"ipFamily": family, "apiServerAddress": "127.0.0.1"},
        "kubeadmConfigPatches": [json.dumps({"kind": "ClusterConfiguration", "apiServer": {"extraArgs": arguments}})],
    }
    # Without --kubeconfig, kind would edit the user's own.
    where = ("--name", name, "--kubeconfig", kubeconfig)
    try:
        run(kind, "create", "cluster", *where, "--wait", "10m", "--config", "-", input=json.dumps(config))
        with _administrator(folder, kubeconfig) as own:
            yield Target(own, kind=name)
    finally:
        run(kind, "delete", "cluster", *where)


@contextmanager
def _administrator(folder, kubeconfig):
    """Give a kubeconfig with the token of a temporary administrator.

    The tests' own client knows only tokens, and a login plugin would not find its files in the tests' empty home.
    """
    name = f"tidewheel-e2e-{secrets.token_hex(3)}"
    account = f"{name}:administrator"

    def kubectl(*arguments):
        return run(program("kubectl"), "--kubeconfig", kubeconfig, *arguments).stdout

    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "--output", "json"))
    kubectl("create", "namespace", name)
    try:
        kubectl("create", "serviceaccount", "administrator", "--namespace", name)
        kubectl("create", "clusterrolebinding", name, "--clusterrole", "cluster-admin", "--serviceaccount", account)
        token = kubectl("create", "token", "administrator", "--namespace", name, "--duration", "4h").strip()
        config["users"] = [{"name": name, "user": {"token": token}}]
        config["contexts"][0]["context"].update(user=name, namespace="default")
        yield write_private(folder / "kubeconfig", json.dumps(config).encode())
    finally:
        kubectl("delete", f"clusterrolebinding/{name}", f"namespace/{name}", "--ignore-not-found", "--wait=false")
