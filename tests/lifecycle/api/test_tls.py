"""In a cluster, runner pods reach the API over TLS with no setting, and other callers go on using plain HTTP."""

import base64
import os
import signal
import socket
import ssl
from urllib.parse import urlsplit

import pytest
import urllib3

from tests.support import Kind, eventually
from tests.support.lifecycle import D, name_of

SECRET = "anarchy-api-tls"


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def test_pods_trust_a_certificate_that_the_operator_makes(bare_lifecycle):
    lifecycle = bare_lifecycle
    url = urlsplit(
        lifecycle.start(KUBERNETES_SERVICE_HOST="127.0.0.1", METRICS_ENABLED="false", RUNNER_IMAGE="runner").url
    )
    runners = Kind(lifecycle.api, D, "v1", "anarchyrunners", "AnarchyRunner", lifecycle.namespace)
    runners.create("usual", {})
    address = {"name": "ANARCHY_URL", "value": "http://elsewhere.svc"}
    runners.create("own", {"podTemplate": {"spec": {"containers": [{"env": [address]}]}}})
    pod, own = (
        eventually(lambda n=n: lifecycle.pods.list(labelSelector=f"{D}/runner={n}"))[0] for n in ("usual", "own")
    )
    assert "TIDEWHEEL_RUNNER_CA" not in variables(own)

    host = f"anarchy.{lifecycle.namespace}.svc"
    [volume] = (each["secret"] for each in pod["spec"]["volumes"] if each["name"] == SECRET)
    [mount] = (each for each in pod["spec"]["containers"][0]["volumeMounts"] if each["name"] == SECRET)
    assert (volume["secretName"], volume["items"]) == (SECRET, [{"key": "ca.crt", "path": "ca.crt"}])
    assert variables(pod)["TIDEWHEEL_RUNNER_CA"] == f"{mount['mountPath']}/ca.crt"
    assert variables(pod)["ANARCHY_URL"] == f"https://{host}:5000"

    def stored(name, key):
        return base64.b64decode(eventually(lambda: lifecycle.secrets.get(name))["data"][key]).decode()

    def ask(authority, token="nonsense"):
        context = ssl.create_default_context(cadata=authority)
        options = {"ssl_context": context, "server_hostname": host, "retries": False}
        with urllib3.HTTPSConnectionPool(url.hostname, url.port, **options) as pool:
            return pool.request("GET", "/run", headers={"Authorization": f"Bearer {token}"})

    lifecycle.subject(lifecycle.governor({"create": {}}))
    authority, token = stored(SECRET, "ca.crt"), f"usual:{name_of(pod)}:{stored(f'{name_of(pod)}-token', 'token')}"
    with socket.create_connection((url.hostname, url.port)):  # A client that says nothing holds up no other.
        assert eventually(lambda: ask(authority, token).json())["run"]
        assert lifecycle.send("POST", "/action/none", {}).status == 404

    lifecycle.secrets.delete(SECRET)
    eventually(lambda: f"{D}/runner-terminating" in lifecycle.pods.get(name_of(pod))["metadata"]["labels"])
    assert ask(stored(SECRET, "ca.crt")).status == 403
    with pytest.raises(urllib3.exceptions.SSLError):
        ask(authority)
    # The Service goes on sending requests for a moment after SIGTERM.
    os.kill(lifecycle.operator.pid, signal.SIGTERM)
    lifecycle.operator.until_logged("Signal SIGTERM is received")
    assert lifecycle.send("POST", "/action/none", {}).status == 404
    assert lifecycle.operator.stop(signal=signal.SIGINT) == 0
    lifecycle.empty(runners)
