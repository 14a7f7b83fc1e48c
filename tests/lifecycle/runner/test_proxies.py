"""A proxy in front of the API that answers in its place, refuses a request, or changes its responses."""

import json
from contextlib import closing

import pytest

from tests.lifecycle.runner.fake_api import PROXY_RESPONSES, FromProxy, assignment, environment, tasks_of
from tests.support import eventually
from tidewheel.lifecycle.runner._client import ApiClient
from tidewheel.lifecycle.runner.settings import RunnerSettings

NOTHING = {"function": "nothing"}
SHORT_LEASE = {"leaseSeconds": 1.5}


@pytest.mark.parametrize("marks", [True, False])
def test_only_the_apis_responses_count_as_its_own(own_server, tmp_path, marks):
    own_server.marks = marks
    own_server.offer(assignment())
    own_server.script["heartbeat"].once.extend([None, 400, *PROXY_RESPONSES])
    with closing(ApiClient(RunnerSettings.from_env(environment(own_server.url, tmp_path)))) as api:
        api.request("GET", "/run", headers={})
        success, refusal, *others = (
            api.request("POST", "/run/a/heartbeat", headers={}) for _ in range(2 + len(PROXY_RESPONSES))
        )
    assert (success.is_success, refusal.is_from_api, refusal.is_success) == (True, True, False)
    mistaken = [given for given, response in zip(PROXY_RESPONSES, others, strict=True) if response.is_from_api]
    # Without the header, nothing tells this one from the API's refusal.
    assert mistaken == ([] if marks else [FromProxy(400, "text/plain", "Bad Request")])


def test_operations_and_the_result_outlast_a_proxys_responses(server):
    server.script["schedule"].once.extend([FromProxy(404), FromProxy(200, "application/json", "{}")])
    server.script["update"].once.extend([FromProxy(429), FromProxy(302)])
    server.script["result"].once.extend([FromProxy(200), FromProxy(404), 408])
    result = server.run("tasks: [{anarchy_schedule_action: {action: a}}, {anarchy_subject_update: {status: {a: 1}}}]")
    assert tasks_of(result)["anarchy_schedule_action"]["result"]["action"]["metadata"]["name"] == "db-next-x"
    assert [len(server.seen(kind)) for kind in ("schedule", "update", "result")] == [3, 3, 4]
    assert result["status"] == "successful"


def test_a_proxys_response_to_a_heartbeat_does_not_end_the_run(server):
    server.script["heartbeat"].once.extend([FromProxy(404), FromProxy(400)])
    assert server.run(NOTHING, minRunSeconds=0.7, **SHORT_LEASE)["status"] == "successful"
    assert not server.script["heartbeat"].once


def test_a_proxys_page_does_not_renew_the_lease_and_its_400_does_not_hold_the_runner(server, runner):
    server.script["heartbeat"].always = FromProxy(200)
    server.script["result"].always = FromProxy(400)
    name = server.offer(assignment(NOTHING, leaseSeconds=1))["run"]["metadata"]["name"]
    runner.wait_for_log(f"[{name}] The result was not accepted: 400 Bad Request, without the header Tidewheel-Api")


def test_a_request_that_a_firewall_blocks_fails_its_task_and_the_outcome_still_arrives(server, runner):
    def firewall(request):
        return FromProxy(403) if "Could not" in json.dumps(request.body) else None

    server.run("tasks: [{debug: }]")
    server.script["update"].always, server.script["result"].always = FromProxy(405), firewall
    result = server.run("tasks: [{anarchy_subject_update: {status: {a: 1}}}]", **SHORT_LEASE)
    assert (result["status"], result["ansibleRun"]) == ("failed", {"plays": [], "truncated": True})
    assert "a proxy refused its message" in result["statusMessage"]
    runner.wait_for_log("Could not update the subject: 405 Method Not Allowed")


def test_a_proxys_403_is_not_blamed_on_the_token(server, runner):
    server.run(NOTHING)
    eventually(lambda: server.requests[-1].kind == "poll")
    server.script["poll"].once.append(FromProxy(403))
    server.run(NOTHING)
    runner.wait_for_log("gives no runs (403 Forbidden, without the header Tidewheel-Api, so probably from a proxy)")
