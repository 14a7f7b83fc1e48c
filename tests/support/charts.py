"""The chart, real Helm, and what the chart's alerts and dashboard ask Prometheus."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from tidewheel.local import install_packages
from tidewheel.testing import eventually

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
RBAC = "rbac.authorization.k8s.io"
IMAGE = {"repository": "registry.example.com/tidewheel"}


def helm_program():
    return install_packages("kubernetes-helm 4.*") / "bin/helm"


class Helm:
    def __init__(self, folder, namespace, kubeconfig=None):
        self._program = helm_program()
        self._values, self._namespace = folder / "values.json", namespace
        homes = {f"HELM_{each}_HOME": str(folder / "helm") for each in ("CACHE", "CONFIG", "DATA")}
        self._environment = {**os.environ, **homes, **({"KUBECONFIG": str(kubeconfig)} if kubeconfig else {})}

    def attempt(self, *arguments, values=None):
        command = [self._program, *arguments, "--namespace", self._namespace]
        if values is not None:
            self._values.write_text(json.dumps({"image": IMAGE, **values}))
            command += ["--values", self._values]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True)

    def __call__(self, *arguments, values=None):
        """Any warning fails it too, such as one from the server that a pod would not be admitted."""
        result = self.attempt(*arguments, values=values)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
        return result.stdout

    def render(self, values, *flags):
        """The objects by kind and name. Each is a list, since a name may be used in several namespaces."""
        objects = {}
        for body in filter(None, yaml.safe_load_all(self("template", "tw", CHART, *flags, values=values))):
            objects.setdefault((body["kind"], body["metadata"]["name"]), []).append(body)
        return objects


def claimant_rules(folder):
    (role,) = Helm(folder, "home").render({})["ClusterRole", "tw-claimant"]
    return role["rules"]


def log_in_with(rules, api, kubeconfig, namespace, folder):
    """Return a kubeconfig and a token that have only these permissions in the namespace, once they are in force."""
    name, rbac = {"name": "claimant"}, f"/apis/{RBAC}/v1/namespaces/{namespace}"
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    api.create(accounts, {"metadata": name})
    api.create(f"{rbac}/roles", {"metadata": name, "rules": rules})
    binding = {"roleRef": {"apiGroup": RBAC, "kind": "Role", **name}, "subjects": [{"kind": "ServiceAccount", **name}]}
    api.create(f"{rbac}/rolebindings", {"metadata": name, **binding})
    asked = {"verb": "create", "group": rules[0]["apiGroups"][0], "resource": "resourceclaims", "namespace": namespace}
    review = {"spec": {"user": f"system:serviceaccount:{namespace}:claimant", "resourceAttributes": asked}}
    eventually(lambda: api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"])
    config = yaml.safe_load(kubeconfig.read_text())
    token = api.create(f"{accounts}/claimant/token", {"spec": {}})["status"]["token"]
    config["users"][0]["user"] = {"token": token}
    (folder / "claimant").write_text(json.dumps(config))
    return folder / "claimant", token


def queries():
    alerts = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())
    dashboard = json.loads((CHART / "monitoring/dashboard.json").read_text())
    return [
        *(rule["expr"] for group in alerts["groups"] for rule in group["rules"]),
        *(target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())),
    ]
