import re

import pytest

import tidewheel as tw
from tidewheel.lifecycle.names import all_in_one_name, can_be_holder, can_be_pod, local_name, pod_name, remote_name
from tidewheel.lifecycle.pods.template import pod_for, template_of
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.tokens import BearerToken, is_token, parse_header

SETTINGS = Settings(domain="d.example", namespace="ns")


def runner(template=None, name="default", uid="1"):
    metadata = {"name": name, "namespace": "ns", "uid": uid}
    return {
        "apiVersion": "d.example/v1",
        "kind": "AnarchyRunner",
        "metadata": metadata,
        "spec": {"podTemplate": template},
    }


def test_a_template_wins_except_over_who_the_pod_is():
    env = [{"name": name, "value": "mine"} for name in ("ANARCHY_URL", "RUNNER_TOKEN", "RUNNER_NAME", "OTHER")]
    first, second = {"name": "main", "image": "mine", "command": ["run"], "env": env}, {"name": "side", "image": "car"}
    given = runner(
        {
            "metadata": {"name": "fixed", "labels": {"a": "b", "d.example/runner": "other"}, "annotations": {"c": "d"}},
            "spec": {"serviceAccountName": "mine", "containers": [first, second]},
        }
    )
    pod = pod_for(SETTINGS, given, template_of(SETTINGS, given), 1)
    assert pod["metadata"]["name"].startswith("anarchy-runner-default-")
    assert pod["metadata"]["labels"] == {"a": "b", "d.example/runner": "default"}
    assert pod["metadata"]["annotations"]["c"] == "d"
    assert pod["spec"]["serviceAccountName"] == "mine"
    made, side = pod["spec"]["containers"]
    assert (made | {"env": env}, side) == (first, second)
    assert [each["name"] for each in made["env"] if each.get("value") == "mine"] == ["ANARCHY_URL", "OTHER"]
    assert len({each["name"] for each in made["env"]}) == len(made["env"])


def test_a_container_named_runner_is_the_runner_wherever_it_is():
    sidecar = {"name": "proxy", "image": "proxy"}
    given = runner({"spec": {"containers": [sidecar, {"name": "runner"}]}})
    template = template_of(SETTINGS, given, {"metadata": {"uid": "certificate"}})
    assert template.image is None
    first, second = pod_for(SETTINGS, given, template.with_image("ours"), 1)["spec"]["containers"]
    assert first == sidecar
    assert (second["image"], second["command"]) == ("ours", ["tidewheel", "runner"])
    assert (second["env"][0]["name"], second["volumeMounts"][0]["mountPath"]) == ("RUNNER_TOKEN", "/var/run/tidewheel")


def test_pods_use_https_if_the_api_does():
    env = template_of(Settings(tls_certificate="tls.crt"), runner()).spec["containers"][0]["env"]
    assert {"name": "ANARCHY_URL", "value": "https://anarchy.default.svc:5000"} in env


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ({"spec": []}, "spec.podTemplate.spec must be an object"),
        ({"metadata": {"labels": "a"}}, "metadata.labels must be an object"),
        ({"metadata": {"labels": {"d.example/runner-terminating": ""}}}, "Remove it"),
        ({"spec": {"containers": {}}}, "spec.containers must be a list"),
        ({"spec": {"containers": [{"env": ["A=b"]}]}}, "containers[0].env must be an object"),
        ({"spec": {"containers": [{}, {"name": "runner", "env": {}}]}}, "containers[1].env must be a list"),
    ],
)
def test_a_misshapen_template_is_explained(template, named):
    with pytest.raises(tw.TidewheelError, match=re.escape(named)):
        template_of(SETTINGS, runner(template))


@pytest.mark.parametrize("name", ["a", "x" * 63, "x" * 41 + ".y"])
def test_pod_names_are_derived_and_fit_a_label(name):
    made = [pod_name(runner(name=name, uid=uid), serial) for uid, serial in ["11", "11", "12", "21"]]
    assert made[0] == made[1]
    assert len(set(made)) == 3
    assert all(can_be_pod(each) and ".-" not in each for each in made)


@pytest.mark.parametrize("host", ["pending", "build.example.com", "x" * 200, "-ü-"])
def test_other_runners_have_names_that_no_pod_or_state_can_have(host):
    for name in (local_name(host), remote_name("pending")):
        assert can_be_holder(name)
        assert not can_be_pod(name)
    assert local_name(host) != local_name(host)
    assert can_be_holder(all_in_one_name(host))


@pytest.mark.parametrize(
    "header",
    [
        None,
        "",
        "Bearer",
        "Bearer a:b",
        "Bearer a:b:",
        "Bearer ::c",
        "Basic a:b:c",
        "Bearer a:../b:c",
        "Bearer a:b:\udcff",
    ],
)
def test_a_malformed_header_is_refused(header):
    assert parse_header(header) is None


def test_a_token_may_hold_colons_and_is_never_shown():
    assert parse_header("bearer a:b:c:d") == BearerToken("a", "b", "c:d")
    assert "c:d" not in repr(BearerToken("a", "b", "c:d"))


def test_an_absent_token_matches_nothing():
    assert [is_token(*pair) for pair in [("a", "a"), ("a", "b"), ("", ""), ("", None)]] == [True, False, False, False]
