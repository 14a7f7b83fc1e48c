"""Authentication of pods that were made by hand, runners on other machines, and the all-in-one runner."""

import base64
import json
import os
import time
from functools import partial

import pytest

from tests.lifecycle.pods.harness import SIDECAR, name_of, outlived_by_sidecar
from tests.support import eventually
from tidewheel.lifecycle.controllers.runners import declare
from tidewheel.lifecycle.settings import Settings
from tidewheel.registry import Registry


@pytest.fixture
def tokens(harness):
    return harness.tokens


def issue(tokens, name):
    return dict(line.split("=") for line in tokens("issue", name).splitlines())["RUNNER_TOKEN"]


def test_a_credential_that_is_too_new_for_the_cache_is_looked_for(harness, shared_proxy, tokens):
    harness.ask(pod="warm")
    with shared_proxy.hold_events(path="/(pods|secrets)$"):
        harness.pod_by_hand("new", "default", "literal")
        assert harness.authenticate("default", "new", "literal")["name"] == "new"
        assert harness.authenticate("new", "machine", issue(tokens, "new"))["name"] == "remote_new"


def test_a_pod_with_a_literal_token_is_known_while_it_lives(harness):
    harness.pod_by_hand("mine", "default", "literal")
    caller = eventually(lambda: harness.authenticate("default", "mine", "literal"))
    assert (caller["runner_ref"], caller["pod_ref"]["name"]) == (None, "mine")
    assert harness.authenticate("default", "mine", "literaL") is None
    assert harness.authenticate("other", "mine", "literal") is None
    assert harness.ask(pod="mine")
    harness.pods.patch("mine", {"status": {"phase": "Failed"}}, "status")
    eventually(lambda: not harness.ask(pod="mine"))
    assert harness.authenticate("default", "mine", "literal") is None


def test_a_runner_behind_a_sidecar_is_known_until_it_exits_for_good(harness):
    harness.pod_by_hand("meshed", "default", "literal", before=[SIDECAR], restart="Never")
    eventually(lambda: harness.authenticate("default", "meshed", "literal"))
    harness.pods.patch("meshed", outlived_by_sidecar(), "status")
    eventually(lambda: not harness.ask(pod="meshed"))
    assert harness.authenticate("default", "meshed", "literal") is None


def test_a_pod_needs_the_label_a_token_and_a_name_that_is_no_state(harness):
    harness.secrets.create("plain", data={"token": base64.b64encode(b"literal").decode()})
    source = {"secretKeyRef": {"name": "plain", "key": "token"}}
    pods = [
        harness.pod_by_hand("unlabelled", None, "literal"),
        harness.pod_by_hand("tokenless", "default", None),
        harness.pod_by_hand("successful", "default", "literal"),
        harness.pod_by_hand("plain", "default", None, env=[{"name": "RUNNER_TOKEN", "valueFrom": source}]),
    ]
    eventually(lambda: harness.ask(pod="plain"))
    assert [harness.authenticate("default", name_of(pod), "literal") for pod in pods] == [None] * 4


def test_a_remote_token_is_issued_listed_and_revoked(harness, shared_proxy, tokens):
    token = issue(tokens, "build")
    [secret] = harness.secrets.list()
    assert token not in json.dumps(secret) + str([base64.b64decode(value) for value in secret["data"].values()])
    assert tokens("list").split()[3:5] == ["build", "(unused)"]
    caller = eventually(lambda: harness.authenticate("build", "Host.example", token))
    of_no_pod = {"pod_ref": None, "retiring": False, "is_terminating": False}
    assert caller == {"runner": "build", "name": "remote_build", "runner_ref": None, **of_no_pod}
    assert tokens("list").split()[3:5] == ["build", "Host.example"]
    assert harness.authenticate("build", "Host.example", base64.b64decode(secret["data"]["sha256"]).decode()) is None

    before = len(shared_proxy.requests(watch=False))
    assert harness.authenticate("build", "Host.example", token) == caller
    harness.ask(caller=caller, successful=False)
    assert len(shared_proxy.requests(watch=False)) == before

    assert "Revoke it" in tokens("issue", "build", code=1)
    tokens("revoke", "build")
    eventually(lambda: harness.authenticate("build", "Host.example", token) is None)
    assert "No runner named build" in tokens("revoke", "build", code=1)
    assert "cannot be named 'A/b'" in tokens("issue", "A/b", code=1)


def test_a_remote_token_serves_one_machine_and_cannot_pass_for_a_pod(harness, tokens):
    harness.pod_by_hand("a-pod", "default", "literal")
    token = issue(tokens, "default")
    caller = eventually(lambda: harness.authenticate("default", "a-pod", token))
    assert (caller["name"], caller["pod_ref"]) == ("remote_default", None)
    assert harness.authenticate("default", "second", token) is None
    [event] = eventually(lambda: harness.events.list(fieldSelector="reason=TokenShared"))
    assert "belongs to a-pod, so second is refused" in event["message"]


def test_unknown_callers_cost_the_api_server_little(harness, shared_proxy):
    harness.pod_by_hand("known", "default", "literal")
    eventually(lambda: harness.ask(pod="known"))
    # The operator may still be making the other requests of its start.
    look_ups = partial(shared_proxy.requests, watch=False, path="/(pods|secrets)/")
    before, began = len(look_ups()), time.monotonic()
    for number in range(100):
        assert harness.authenticate("default", f"unknown-{number}", "guess") is None
    assert look_ups()
    assert len(look_ups()) - before <= 2 * (10 + 2 * (time.monotonic() - began))
    assert harness.authenticate("default", "known", "literal")
    assert harness.ask(header="Bearer \0:..:") is None


def test_all_in_one_has_one_runner_and_manages_no_pods(own_harness, shared_proxy):
    harness = own_harness
    harness.runners.create("default", {})
    settings = {"ANARCHY_RUNNING_ALL_IN_ONE": "true", "HOSTNAME": "box", "RUNNER_TOKEN": "shared"}
    harness.start(**settings, TIDEWHEEL_LOCAL_RUNNERS=None)
    caller = harness.authenticate("default", "box", "shared")
    assert (caller["name"], caller["runner_ref"]["name"], caller["pod_ref"]) == ("box", "default", None)
    for claim in [("default", "box", "other"), ("default", "other", "shared"), ("other", "box", "shared")]:
        assert harness.authenticate(*claim) is None
    assert harness.ask(pod="box")
    assert not shared_proxy.requests(method=["POST", "PATCH"], path=harness.namespace)


@pytest.mark.parametrize(
    ("env", "declared"),
    [
        ({}, ["runners", "local-runners"]),
        ({"KUBERNETES_SERVICE_HOST": "127.0.0.1", "OPERATOR_NAMESPACE": "ns"}, ["runners"]),
        ({"ANARCHY_COMPONENT": "api"}, ["local-runners"]),
        ({"ANARCHY_RUNNING_ALL_IN_ONE": "true"}, []),
        ({"ANARCHY_RUNNING_ALL_IN_ONE": "true", "TIDEWHEEL_LOCAL_RUNNERS": "1"}, ["local-runners"]),
    ],
)
def test_what_each_mode_runs(env, declared):
    os.environ.update(env)
    with Registry().collecting() as registry:
        declare(Settings.from_env(env))
    assert [getattr(each, "_spec", each).name for each in registry.declarations] == declared
