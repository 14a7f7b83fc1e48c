"""How each part's operator is installed and run, both by the recorded release and by today's code."""

import os
import subprocess
from pathlib import Path

import urllib3
import yaml

from tests.support import Kind, eventually
from tests.support.kinds import served_kind
from tests.support.processes import Process

FIXTURES = Path(__file__).with_name("fixtures")
_OPERATORS = Path(__file__).with_name("operators")
_CODE = {
    "kopf": [_OPERATORS / "handlers.py"],
    "reconcilers": [_OPERATORS / "sites.py"],
    "replicas": [_OPERATORS / "tickets.py"],
    "pools": ["-m", "tidewheel.pools"],
    "lifecycle": ["-m", "tidewheel.lifecycle", _OPERATORS / "machines.py"],
}
_FLAGS = {
    "kopf": ["--peering=widgets"],
    "reconcilers": ["--standalone", "--webhooks=local"],
    "replicas": [
        "--leader-elect=tickets",
        "--shards=2",
        "--webhooks=service:upgrade-replicas/tickets",
        "--webhooks-listen=127.0.0.1:0",
    ],
    "pools": ["--standalone"],
    "lifecycle": ["--standalone"],
}


class Installation:
    """One part's operator, with a namespace and an API group of its own. `tidewheel` is the command to run."""

    def __init__(self, part, tidewheel, cluster, api, folder):
        self.part, self.cluster, self.api = part, cluster, api
        self.namespace, self.group = f"upgrade-{part}", f"{part}.upgrade.example.com"
        self.processes = []
        self._tidewheel, self._folder, self._calls = tidewheel, folder, folder / "calls"
        self._calls.touch()
        self._env = {
            "KUBECONFIG": str(cluster.kubeconfig),
            "PYTHONPATH": str(_OPERATORS),
            "CALLS": str(self._calls),
            "OPERATOR_NAMESPACE": self.namespace,
            "OPERATOR_DOMAIN": self.group,
            "ANARCHY_DOMAIN": self.group,
            "RUNNER_IMAGE": "registry.example.com/tidewheel",
            "TIDEWHEEL_LIFECYCLE_LISTEN": "127.0.0.1:0",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            print(process.log())

    def custom(self, kind, version="v1"):
        return Kind(self.api, self.group, version, f"{kind.lower()}s", kind, self.namespace)

    def builtin(self, plural, api_version="v1"):
        return served_kind(self.api, api_version, plural, self.namespace)

    def command(self, *arguments):
        """Run `tidewheel` to its end, and return its output."""
        result = subprocess.run(
            [*self._tidewheel, *arguments], env=os.environ | self._env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def generate(self, command, *flags):
        """The objects that `tidewheel crds` or `tidewheel manifests` prints."""
        return list(filter(None, yaml.safe_load_all(self.command(command, *_CODE[self.part], *flags))))

    def apply_crds(self):
        self.cluster.install_crds(self.generate("crds"))

    def start(self, *flags, **env):
        command = [*self._tidewheel, "run", "-n", self.namespace, *_FLAGS[self.part], *flags, *_CODE[self.part]]
        self.processes.append(Process(command, self._folder / f"{len(self.processes)}.log", self._env | env))
        return self.processes[-1]

    def calls(self):
        """What the operator's functions have noted, sorted."""
        return sorted(self._calls.read_text().splitlines())

    def request(self, method, path, token, body=None, headers=None):
        """Call the lifecycle API of the operator that was started last, and return its answer."""
        url = self.processes[-1].until_logged(r"The lifecycle API listens on .*?(http\S+:\d+)\s")[1]
        headers = {"Authorization": f"Bearer {token}", **(headers or {})}
        response = urllib3.request(method, url + path, json=body, headers=headers, retries=False, timeout=60)
        assert response.status == 200, response.data
        return response.json()


def condition(body, name="Ready"):
    return {each["type"]: each for each in body["status"]["conditions"]}[name]


def until_ready(kind, name):
    """The object, once it is ready at its current generation."""

    def ready():
        body = kind.get(name)
        assert condition(body)["status"] == "True", body["status"]
        assert body["status"]["observedGeneration"] == body["metadata"]["generation"]
        return body

    return eventually(ready, 60)


def action_of(installation, subject, action):
    """The subject's one action of this name."""
    selector = f"{installation.group}/subject={subject},{installation.group}/action={action}"
    found = installation.custom("AnarchyAction").list(labelSelector=selector)
    assert len(found) == 1, found
    return found[0]


def until_at_rest(installation, subject, action, *, finished):
    """Wait until the action has run and the subject has no run left to do."""

    def at_rest():
        body = action_of(installation, subject, action)
        assert f"{action} {subject}" in installation.calls() or "runRef" in body["status"]
        assert (body["status"].get("state") == "successful") == finished, body["status"]
        status = installation.custom("AnarchySubject").get(subject)["status"]
        return not status["runs"]["active"] and ("activeAction" not in status) == finished

    eventually(at_rest, 60)
