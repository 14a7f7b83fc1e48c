"""An operator of the folder `operators`, installed from what `tidewheel manifests` prints for it."""

from contextlib import suppress
from pathlib import Path

import yaml

from tests.support import ApiError, Kind, eventually
from tests.support.kinds import CRDS, is_served, remove_kind

OPERATORS = Path(__file__).parents[1] / "operators"
NAME = "op"
RBAC = "rbac.authorization.k8s.io"


class Installation:
    """It runs in the namespace `home`, and serves `namespace`. Its code reads its API group from GROUP."""

    def __init__(self, api, kubectl, tidewheel, images, home, namespace):
        self.api, self._kubectl, self._tidewheel, self._images = api, kubectl, tidewheel, images
        self.home, self.namespace = home, namespace
        self.group = f"{home}.example.com"
        self.pods, self.secrets = (Kind(api, "", "v1", f"{each.lower()}s", each, home) for each in ("Pod", "Secret"))
        self.deployments = Kind(api, "apps", "v1", "deployments", "Deployment", home)
        self._bodies = []

    def kind(self, kind, version="v1"):
        return Kind(self.api, self.group, version, f"{kind.lower()}s", kind, self.namespace)

    def deploy(self, file, *flags, folder=OPERATORS):
        """Install one of the folder's operators, and wait until it is ready."""
        paths = sorted(each for each in folder.rglob("*") if each.suffix in (".py", ".sh"))
        files = {f"/app/{each.relative_to(folder)}": each.read_text() for each in paths}
        where = (f"--name={NAME}", f"--namespace={self.home}", f"--serve={self.namespace}")
        code = (file, f"--image={self._images.derive(self._images.small, files)}", f"--env=GROUP={self.group}")
        printed = self._tidewheel("manifests", *code, *where, *flags, cwd=folder)
        self.apply(list(yaml.safe_load_all(printed.stdout)))
        self.wait_for_rollout()

    def apply(self, bodies):
        for webhook in (each for body in bodies for each in body.get("webhooks", ())):
            # The cluster is shared, so the webhooks are narrowed to the test's namespaces.
            own = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [self.home, self.namespace]}
            webhook.setdefault("namespaceSelector", {"matchExpressions": []})["matchExpressions"].append(own)
        self._bodies += bodies
        self._kubectl("apply", "--server-side", "--warnings-as-errors", "-f", "-", input=yaml.dump_all(bodies))

    def add_crd(self, kind):
        """Install a kind for an operator that declares none."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": self.group, "scope": "Namespaced", "names": names, "versions": [version]}
        head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        self.apply([head | {"metadata": {"name": f"{names['plural']}.{self.group}"}, "spec": spec}])
        eventually(lambda: is_served(self.kind(kind)), 60)

    def grant(self, rule, namespace=None):
        """Grant what the manifests leave to the user."""
        kind = "Role" if namespace else "ClusterRole"
        metadata = {"name": f"more.{self.home}", **({"namespace": namespace} if namespace else {})}
        head = {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata}
        subjects = [{"kind": "ServiceAccount", "name": NAME, "namespace": self.home}]
        role = {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]}
        self.apply([head | {"rules": [rule]}, head | {"kind": f"{kind}Binding", "roleRef": role, "subjects": subjects}])

    def pod_names(self):
        found = self.pods.list(labelSelector=f"app.kubernetes.io/name={NAME}")
        return {each["metadata"]["name"] for each in found}

    def wait_for_rollout(self, replacing=frozenset()):
        """Wait until every replica is ready, and the pods before them are gone."""

        def is_done():
            deployment, names = self.deployments.get(NAME), self.pod_names()
            replicas, status = deployment["spec"]["replicas"], deployment["status"]
            assert status["observedGeneration"] == deployment["metadata"]["generation"]
            assert not names & replacing
            assert len(names) == status.get("readyReplicas", 0) == status.get("updatedReplicas", 0) == replicas
            return True

        eventually(is_done, 240)

    def restart(self):
        before = self.pod_names()
        self._kubectl("rollout", "restart", f"deployment/{NAME}", "--namespace", self.home)
        self.wait_for_rollout(before)

    def python(self, pod, program):
        """Run a program in one of the pods, and return what it prints."""
        return self._kubectl("exec", pod, "--namespace", self.home, "--", "python", "-c", program).stdout

    def log(self):
        return "".join(self._kubectl("logs", pod, "--namespace", self.home).stdout for pod in self.pod_names())

    def remove(self):
        crds = [each for each in self._bodies if each["kind"] == "CustomResourceDefinition"]
        others = [each for each in self._bodies if each not in crds]
        self._kubectl("delete", "--ignore-not-found", "--wait=false", "-f", "-", input=yaml.dump_all(others))
        for crd in crds:
            with suppress(ApiError):
                unconverted = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
                self.api.patch(f"{CRDS}/{crd['metadata']['name']}", unconverted)
                remove_kind(self.kind(crd["spec"]["names"]["kind"]))
