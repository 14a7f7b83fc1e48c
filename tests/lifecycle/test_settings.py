import os
import socket
import subprocess
import sys

import pytest
import urllib3
import yaml

from tests.support.lifecycle import name_of
from tidewheel.lifecycle.api.listener import describe_address
from tidewheel.lifecycle.settings import Settings, SettingsError
from tidewheel.lifecycle.state.attempts import retry_delay


def test_the_defaults_depend_on_being_in_a_cluster():
    outside = Settings.from_env({"TIDEWHEEL_LOCAL_RUNNERS": "", "RUN_CHECK_INTERVAL": "ignored"})
    inside = Settings.from_env({"KUBERNETES_SERVICE_HOST": "a", "POD_NAMESPACE": "ours"})
    facts = [(each.listen_host, each.local_runners, each.metrics_port, each.namespace) for each in (outside, inside)]
    assert facts == [("127.0.0.1", 1, None, "default"), ("0.0.0.0", 0, 9091, "ours")]
    assert Settings.from_env({"TIDEWHEEL_LIFECYCLE_LISTEN": "[::1]:80"}).listen_host == "::1"
    assert [describe_address(each, 80) for each in (outside, inside)] == [
        "http://127.0.0.1:80",
        "every interface, and this machine reaches it at http://127.0.0.1:80",
    ]


@pytest.mark.parametrize(
    "setting",
    [
        "ANARCHY_COMPONENT=commune",
        "TIDEWHEEL_COMMUNE_POD_SPEC=[]",
        "ANARCHY_DOMAIN=nodot",
        "CALLBACK_BASE_URL=example.com",
        "METRICS_PORT=70000",
        "OPERATOR_NAMESPACE=Not/One",
        "POLL_TIMEOUT=nan",
        "TIDEWHEEL_FAILURE_MESSAGE=long",
        "TIDEWHEEL_LIFECYCLE_LISTEN=5000",
        "TIDEWHEEL_LIFECYCLE_TLS_KEY=alone.pem",
        "TIDEWHEEL_LOCAL_RUNNERS=-1",
        "TIDEWHEEL_RUN_LEASE_SECONDS=0",
        "TIDEWHEEL_SECRET_NAMESPACES=a;b",
        "TIDEWHEEL_TRUST_VARS=perhaps",
    ],
)
def test_a_bad_value_is_refused_by_name(setting):
    name, value = setting.split("=")
    with pytest.raises(SettingsError, match=name):
        Settings.from_env({name: value})


def test_the_wait_before_a_retry_doubles_and_then_stays():
    assert [retry_delay(failures) for failures in range(1, 12)] == [1, 2, 4, 8, 16, 32, 64, 128, 256, 600, 600]


def test_the_crds_follow_the_domain():
    command = [sys.executable, "-m", "tidewheel", "crds", "-m", "tidewheel.lifecycle"]
    printed = subprocess.check_output(command, env={**os.environ, "ANARCHY_DOMAIN": "example.com"})
    plurals = ["governors", "subjects", "actions", "runs", "runners"]
    assert [name_of(crd) for crd in yaml.safe_load_all(printed)] == [f"anarchy{each}.example.com" for each in plurals]


def test_the_api_serves_tls_renews_its_certificate_and_gives_out_its_route(
    bare_lifecycle, cluster, make_kind, tmp_path
):
    lifecycle, files = (
        bare_lifecycle,
        {"TIDEWHEEL_LIFECYCLE_TLS_CERT": tmp_path / "crt", "TIDEWHEEL_LIFECYCLE_TLS_KEY": tmp_path / "key"},
    )

    def issue(host):
        identity = cluster.authority.issue_server([host])
        for file, content in zip(files.values(), (identity.certificate, identity.key), strict=True):
            file.write_bytes(content)
        lifecycle.http = urllib3.PoolManager(retries=False, ca_certs=str(cluster.ca_file), assert_hostname=host)

    # OpenShift would give the Route its host. A default in the schema does so here.
    host = {"type": "string", "default": "anarchy.example.com"}
    spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": {"host": host}}
    routes = make_kind(
        kind="Route", group="route.openshift.io", schema={"type": "object", "properties": {"spec": spec}}
    )
    issue("first.example.com")
    assert lifecycle.start(**files).url.startswith("https://")
    action = lifecycle.action(lifecycle.subject(lifecycle.governor(actions={"start": {}})), "start")
    runner = lifecycle.runner()
    runner.take()
    assert runner.assignment["action"]["spec"]["callbackUrl"] == f"https://anarchy.example.com/action/{name_of(action)}"
    assert routes.within(lifecycle.namespace).get("anarchy")["spec"]["to"] == {"kind": "Service", "name": "anarchy"}
    issue("second.example.com")
    runner.report()


def test_a_port_that_is_taken_stops_the_operator_with_advice(bare_lifecycle):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        operator = bare_lifecycle.start(TIDEWHEEL_LIFECYCLE_LISTEN=f"127.0.0.1:{taken.getsockname()[1]}")
        assert operator.wait() == 1
    assert "Set TIDEWHEEL_LIFECYCLE_LISTEN" in operator.log()
