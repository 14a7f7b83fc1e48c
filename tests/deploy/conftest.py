"""A release of the chart on the test cluster. No container can run there, so its pods are played by local processes."""

import base64
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import ApiError, Kind, eventually
from tests.support.charts import Helm
from tests.support.kinds import CRDS, backdate_crd, remove_kind


class Process:
    def __init__(self, log, command, environment):
        self._log = log
        with log.open("wb") as output:
            command = [sys.executable, "-m", *command]
            self.popen = subprocess.Popen(command, env={**os.environ, **environment}, stdout=output, stderr=output)

    def log(self):
        return self._log.read_text()

    def said(self, pattern):
        return eventually(lambda: re.search(pattern, self.log()), 60)[1]


class Release:
    def __init__(self, cluster, api, proxy, home, folder):
        self._api, self._proxy, self._folder = api, proxy, folder
        self.name = self.home = home
        self.pools, self.lifecycle = f"pools.{home}.example.com", f"lifecycle.{home}.example.com"
        self.helm = Helm(folder, home, cluster.kubeconfig)
        self.processes = []
        self.pods, self.secrets = (Kind(api, "", "v1", f"{each.lower()}s", each, home) for each in ("Pod", "Secret"))
        self.deployments = Kind(api, "apps", "v1", "deployments", "Deployment", home)

    def kind(self, kind):
        group = self.lifecycle if kind.startswith("Anarchy") else self.pools
        return Kind(self._api, group, "v1", f"{kind.lower()}s", kind, self.home)

    def apply(self, verb, chart, **values):
        for part in ("pools", "lifecycle"):
            values[part] = {"domain": getattr(self, part), **values.get(part, {})}
        # tests/environments runs that operator with the chart's permissions.
        notes = self.helm(verb, self.name, chart, values={"environments": {"enabled": False}, **values})
        for name in self.crds():
            eventually(lambda name=name: backdate_crd(self._api, name))
        return notes

    def crds(self):
        found = self._api.list(CRDS, labelSelector=f"app.kubernetes.io/instance={self.name}")
        return {each["metadata"]["name"]: each for each in found}

    def runner_pods(self):
        return self.pods.list(labelSelector=f"{self.lifecycle}/runner")

    def token(self, account, namespace=None):
        path = f"/api/v1/namespaces/{namespace or self.home}/serviceaccounts/{account}/token"
        return self._api.create(path, {"spec": {}})["status"]["token"]

    def run_operator(self, part, namespace=None):
        """From a pod that the Deployment has made, and that the namespace has therefore admitted."""
        pods = self.pods.within(namespace or self.home)
        pod = eventually(lambda: pods.list(labelSelector=f"app.kubernetes.io/name=tidewheel-{part}"))[0]
        kubeconfig = self._proxy.kubeconfig_for({"token": self.token(pod["spec"]["serviceAccountName"], namespace)})
        # The last two are what the operator chooses in a pod, but for the address.
        local = {"TIDEWHEEL_LIFECYCLE_LISTEN": "127.0.0.1:0", "TIDEWHEEL_LOCAL_RUNNERS": "0"}
        return self.run(pod, KUBECONFIG=str(kubeconfig), **local)

    def run(self, pod, **environment):
        (container,) = pod["spec"]["containers"]
        given = {each["name"]: self._value(pod, each) for each in container["env"]}
        command = [each.replace("=:8080", "=127.0.0.1:0") for each in container["command"] + container["args"]]
        self.processes.append(Process(self._folder / f"{len(self.processes)}.log", command, given | environment))
        return self.processes[-1]

    def stop(self):
        for process in self.processes:
            process.popen.kill()
            process.popen.wait()

    def remove(self):
        self.stop()
        print(*(each.log() for each in self.processes), sep="\n---\n")
        if self.deployments.list():
            self.helm.attempt("uninstall", self.name)
        for crd in self.crds().values():
            with suppress(ApiError):
                remove_kind(self.kind(crd["spec"]["names"]["kind"]))

    def _value(self, pod, variable):
        match variable.get("valueFrom"):
            case {"fieldRef": {"fieldPath": "metadata.name"}}:
                return pod["metadata"]["name"]
            case {"secretKeyRef": {"name": name, "key": key}}:
                return base64.b64decode(eventually(lambda: self.secrets.get(name))["data"][key]).decode()
        return variable.get("value", "")


@pytest.fixture
def release(cluster, api, proxy, make_namespace, tmp_path):
    home = make_namespace(labels={f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")})
    release = Release(cluster, api, proxy, home, tmp_path)
    yield release
    release.remove()
