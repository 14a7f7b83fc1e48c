"""The tests on a cluster share the two operators, each of which has only the permissions that the chart gives it."""

import json
import os
import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from tests.support import Api, Kind, Operator, eventually
from tests.support.charts import RBAC, Helm, helm_program, log_in_with
from tests.support.kinds import remove_kind, served_kind
from tidewheel.cli import main

SOURCES = {
    "pools": "import tidewheel.pools\n",
    "environments": """
        from datetime import timedelta
        import tidewheel.environments.copy.removal as removal
        removal.STUCK_AFTER = timedelta(seconds=1)
    """,
}


@dataclass
class Site:
    cluster: object
    api: Api
    home: str
    domain: str
    folder: Path
    claimant_rules: list

    def __post_init__(self):
        self.operators, self.ended = {}, []
        self.classes = Kind(self.api, "tidewheel.dev", "v1", "environmentclasses", "EnvironmentClass", None)
        self.environments = Kind(self.api, "tidewheel.dev", "v1", "environments", "Environment", None)

    def start(self, part):
        config = yaml.safe_load(self.cluster.kubeconfig.read_text())
        token = self.api.create(f"/api/v1/namespaces/{self.home}/serviceaccounts/tw-{part}/token", {"spec": {}})
        config["users"][0]["user"] = {"token": token["status"]["token"]}
        (kubeconfig := self.folder / f"{part}.kubeconfig").write_text(json.dumps(config))
        env = {"KUBECONFIG": kubeconfig, "OPERATOR_DOMAIN": self.domain, "OPERATOR_NAMESPACE": self.home}
        env |= {"PATH": helm_program().parent, "TMPDIR": self.folder}
        self.operators[part] = Operator(
            self.folder / f"{part}-{len(self.ended)}",
            SOURCES[part],
            ["--standalone", "-A"],
            runtime="tidewheel",
            group=None,
            namespace=self.home,
            env=env,
        )

    @contextmanager
    def killed(self, part):
        self.ended.append(self.operators.pop(part))
        self.ended[-1].kill()
        try:
            yield
        finally:
            self.start(part)

    def log(self):
        return "\n".join(each.log() for each in (*self.ended, *self.operators.values()))

    def kind(self, plural, namespace=None, api_version="v1"):
        return served_kind(self.api, api_version, plural, namespace)

    def claims(self, namespace):
        return Kind(self.api, self.domain, "v1", "resourceclaims", "ResourceClaim", namespace)

    def copies(self, name):
        found = self.environments.list(labelSelector=f"tidewheel.dev/environment-class={name}")
        return {each["metadata"]["name"]: each for each in found if "deletionTimestamp" not in each["metadata"]}


@pytest.fixture(scope="package")
def installed(cluster, tmp_path_factory):
    home, folder = f"test-{secrets.token_hex(4)}", tmp_path_factory.mktemp("environments")
    domain = f"pools.{home}.example.com"
    rendered = Helm(folder, home).render({"pools": {"domain": domain}, "lifecycle": {"enabled": False}})
    bodies = [body for listed in rendered.values() for body in listed]
    crds = [each for each in bodies if each["kind"] == "CustomResourceDefinition"]
    for component in (cluster.etcd, cluster.api_server):
        component.start()
    cluster.install_crds(crds)
    # The garbage collector looks for new kinds when it starts, and then only twice a minute.
    cluster.controller_manager.restart()
    cluster.nodes.start()
    with Api(cluster.kubeconfig) as api:
        api.create("/api/v1/namespaces", {"metadata": {"name": home}})
        made = []
        for body in bodies:
            if body["kind"] == "ServiceAccount" or (RBAC in body["apiVersion"] and home in body["metadata"]["name"]):
                plural, meta = f"{body['kind'].lower()}s", body["metadata"]
                made.append((served_kind(api, body["apiVersion"], plural, meta.get("namespace")), meta["name"]))
                api.create(made[-1][0].path(), body)
        site = Site(cluster, api, home, domain, folder, rendered["ClusterRole", "tw-claimant"][0]["rules"])
        for part in SOURCES:
            site.start(part)
        yield site
        for operator in site.operators.values():
            operator.kill()
        # Other tests write their pods' status themselves, and would have these workloads to run.
        for each in site.environments.list():
            for plural in ("deployments", "statefulsets"):
                api.delete(f"/apis/apps/v1/namespaces/{each['metadata']['name']}/{plural}")
        cluster.nodes.stop()
        for spec in (each["spec"] for each in crds):
            remove_kind(Kind(api, spec["group"], "v1", spec["names"]["plural"], spec["names"]["kind"], None))
        for kind, name in made:
            kind.delete(name)


@pytest.fixture
def tidewheel():
    """Run the command line in this process, check its exit code, and return all that it printed."""
    os.environ["PATH"] = f"{helm_program().parent}{os.pathsep}{os.environ['PATH']}"

    def run(*arguments, code=0, stream="output"):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return getattr(result, stream)

    return run


@pytest.fixture
def site(installed, namespace, tmp_path):
    """The user is an administrator, and `site.as_claimant` are the flags of one who has only the claimant role."""
    before = len(installed.log())
    os.environ.update(KUBECONFIG=str(installed.cluster.kubeconfig), OPERATOR_DOMAIN=installed.domain)
    os.environ["PATH"] += f"{os.pathsep}{installed.cluster.kubectl.parent}"
    kubeconfig, _ = log_in_with(
        installed.claimant_rules, installed.api, installed.cluster.kubeconfig, namespace, tmp_path
    )
    installed.as_claimant = ("--kubeconfig", kubeconfig, "-n", namespace)
    yield installed
    print(installed.log()[before:])
    assert "Traceback" not in installed.log()[before:]


@pytest.fixture
def name(site):
    """A name for the test's class, which is left with no spares."""
    name = f"c{secrets.token_hex(3)}"
    yield name
    if site.classes.get(name):
        site.classes.delete(name)
        eventually(lambda: site.classes.get(name) is None or "CopiesClaimed" in str(site.classes.get(name)))
