"""Webhooks that the API server calls through a Service, while their pods and certificates are replaced."""

import base64
import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from tests.e2e.harness.installations import NAME
from tests.e2e.harness.pods import restricted_pod
from tests.support import ApiError, eventually
from tests.support.admission import refusal
from tests.support.kinds import CRDS
from tidewheel.client.certificates import Authority

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
SECRET = f"{NAME}-webhook-tls"
WRITERS = 3
SHOW_CERTIFICATE = "import ssl; print(ssl.get_server_certificate(('localhost', 9443)), end='')"


class Writes:
    """Good and bad writes that go on without a pause. None is ever repeated."""

    def __init__(self, write):
        self._write, self._lock = write, threading.Lock()
        self.step, self.is_over = "", False
        self.good, self.bad, self.wrong = Counter(), Counter(), []

    def run(self, name):
        for number in itertools.takewhile(lambda _: not self.is_over, itertools.count()):
            port = 23 if number % 11 == 10 else 1000 + number % 60_000
            try:
                self._write(name, port, number)
                outcome = "stored"
            except ApiError as error:
                outcome = "denied" if "Telnet is not allowed" in str(error) else str(error)
            with self._lock:
                (self.bad if port == 23 else self.good)[self.step] += 1
                if outcome != ("denied" if port == 23 else "stored"):
                    self.wrong.append(f"During {self.step}, the port {port}: {outcome}")

    @contextmanager
    def during(self, step):
        self.step = step
        yield
        count = self.good[step]
        eventually(lambda: self.good[step] > count + 50 and self.bad[step], 60)


@contextmanager
def writing(kind, spec, write):
    """Call `write(name, port, number)` from several threads throughout the block, and check every answer."""
    names, writes = [f"s{number}" for number in range(WRITERS)], Writes(write)
    for name in names:
        kind.create(name, spec)
    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(writes.run, name) for name in names]
        try:
            yield writes
        finally:
            writes.is_over = True
            for writer in writers:
                writer.result()
            print(f"{writes.good.total()} good and {writes.bad.total()} bad writes, {len(writes.wrong)} wrong answers.")
            print(*writes.good.items(), *writes.wrong[:20], sep="\n")
    assert writes.wrong == []


def wait_until_reviewed(kind, bad):
    """The Service's rules follow a moment after the first pod is ready."""
    eventually(lambda: "Telnet" in (refusal(kind, bad) or ""), 60)


def evict(installation, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    try:
        return installation.api.create(installation.pods.path(pod, "eviction"), eviction)
    except ApiError as error:
        if error.status != 429:
            raise
        return None  # The disruption budget does not allow it yet.


class Certificates:
    """The Secret that the replicas share."""

    def __init__(self, installation):
        self._installation = installation

    def stored(self):
        data = self._installation.secrets.get(SECRET).get("data") or {}
        return {key: base64.b64decode(value) for key, value in data.items()}

    def store(self, data):
        encoded = data and {key: base64.b64encode(value).decode() for key, value in data.items()}
        self._installation.secrets.patch(SECRET, {"data": encoded})

    def issue(self, authority, days):
        pair = authority.issue_server([f"{NAME}.{self._installation.home}.svc"], lifetime=timedelta(days=days))
        self.store({"ca.crt": authority.certificate, "tls.crt": pair.certificate, "tls.key": pair.key})
        self.wait_until_served(pair.certificate)

    def wait_until_served(self, certificate):
        for pod in self._installation.pod_names():
            eventually(lambda pod=pod: self._installation.python(pod, SHOW_CERTIFICATE).encode() == certificate, 60)

    def trusted(self):
        installation = self._installation
        paths = (
            f"{ADMISSION}/{each}webhookconfigurations/{NAME}.{installation.home}" for each in ("mutating", "validating")
        )
        webhooks = [webhook for path in paths for webhook in installation.api.get(path)["webhooks"]]
        webhooks.append(installation.api.get(f"{CRDS}/sites.{installation.group}")["spec"]["conversion"]["webhook"])
        return {base64.b64decode(each["clientConfig"]["caBundle"]) for each in webhooks}


def test_no_write_gets_a_wrong_answer_while_pods_and_certificates_are_replaced(installation):
    installation.deploy("sites.py")
    old, new, certificates = installation.kind("Site"), installation.kind("Site", "v2"), Certificates(installation)
    wait_until_reviewed(old, {"address": "h:23"})

    def write(name, port, number):
        """Each of these needs a conversion, the defaulter and the validator."""
        kind, spec = (old, {"address": f"h:{port}"}) if number % 2 else (new, {"port": port})
        stored = kind.patch(name, {"spec": spec})
        assert (stored["spec"].items() >= spec.items(), stored["metadata"]["labels"]) == (True, {"port": str(port)})

    with writing(old, {"address": "h:80"}, write) as writes:
        with writes.during("a rolling update"):
            installation.restart()
        with writes.during("the eviction of every pod"):
            for pod in (before := installation.pod_names()):
                eventually(lambda pod=pod: evict(installation, pod), 120)
            installation.wait_for_rollout(before)
        authority = Authority("e2e")
        with writes.during("a change of the authority"):
            certificates.issue(authority, days=365)
        with writes.during("a change of the certificate alone"):
            certificates.issue(authority, days=30)
        with writes.during("the renewal of a certificate that expires soon"):
            successor = eventually(lambda: certificates.stored()["next.crt"], 60)
            certificates.store({"next.at": datetime.now(UTC).isoformat().encode()})
            certificates.wait_until_served(successor)
        with writes.during("the replacement of an emptied Secret"):
            certificates.store(None)
            fresh = eventually(certificates.stored, 60)
            certificates.wait_until_served(fresh["tls.crt"])
            eventually(lambda: certificates.trusted() == {fresh["ca.crt"]}, 120)
        while writes.good.total() < 5000:
            with writes.during("a rolling update"):
                installation.restart()


def test_an_operator_with_a_webhook_on_pods_comes_back_after_all_its_pods_are_gone(installation, images, api):
    installation.deploy("sites.py")
    sites, pod = installation.kind("Site"), restricted_pod(images.small, "true")
    elsewhere = installation.pods.within(installation.namespace)

    def check_is_serving():
        eventually(lambda: "Pods are not allowed" in (refusal(elsewhere, pod) or ""), 60)
        assert refusal(installation.pods, pod) is None
        # Its own kind is reviewed in its own namespace too.
        wait_until_reviewed(sites.within(installation.home), {"address": "h:23"})

    check_is_serving()
    sites.create("before", {"address": "h:80"})
    for name in (before := installation.pod_names()):
        installation.pods.delete(name, gracePeriodSeconds=1)
    installation.wait_for_rollout(before)
    check_is_serving()

    installation.deployments.patch(NAME, {"spec": {"replicas": 0}})
    installation.wait_for_rollout()
    assert "failed calling webhook" in refusal(elsewhere, pod)
    # A changed CRD empties the API server's caches, as its restart would. The next list needs a conversion.
    api.patch(f"{CRDS}/sites.{installation.group}", {"spec": {"names": {"categories": ["e2e"]}}})
    with pytest.raises(ApiError, match=r"conversion webhook|initializing"):
        installation.kind("Site", "v2").list()
    installation.deployments.patch(NAME, {"spec": {"replicas": 1}})
    installation.wait_for_rollout()
    check_is_serving()
    sites.create("after", {"address": "h:80"}, labels={"reconciled": "yes"})
    eventually(lambda: sites.get("after")["status"]["conditions"], 120)


def test_a_rolling_update_of_kopf_handlers_gives_no_write_a_wrong_answer(installation, api, request):
    def delete_configurations():
        for each in ("mutating", "validating"):
            with suppress(ApiError):
                api.delete(f"{ADMISSION}/{each}webhookconfigurations/{installation.group}")

    request.addfinalizer(delete_configurations)
    installation.add_crd("Port")
    resources = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]
    verbs = ["get", "list", "watch", "create", "patch"]
    installation.grant({"apiGroups": ["admissionregistration.k8s.io"], "resources": resources, "verbs": verbs})
    spec = {"selector": {"app.kubernetes.io/name": NAME}, "ports": [{"port": 9443}]}
    metadata = {"name": NAME, "namespace": installation.home}
    installation.apply([{"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}])
    installation.deploy("ports.py", f"--env=HOME_NAMESPACE={installation.home}")
    ports = installation.kind("Port")
    wait_until_reviewed(ports, {"port": 23})

    def write(name, port, number):
        ports.patch(name, {"spec": {"port": port}})

    with writing(ports, {"port": 80}, write) as writes, writes.during("a rolling update"):
        installation.restart()
    # Or the last pod would put its configurations back.
    installation.deployments.patch(NAME, {"spec": {"replicas": 0}})
    installation.wait_for_rollout()
