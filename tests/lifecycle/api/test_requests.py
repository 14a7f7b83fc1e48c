import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.support import eventually
from tests.support.lifecycle import EVERY_EVENT, D, condition, in_seconds, label, name_of, owned_by, ref_to

VARIABLES = {"TIDEWHEEL_SECRET_NAMESPACES": "test-*", "TIDEWHEEL_MIN_RUN_SECONDS": 2}
ACTIONS = {"start": {}, "stop": {}}


@pytest.fixture
def governor(lifecycle):
    return lifecycle.governor(EVERY_EVENT, ACTIONS)


@pytest.fixture
def subject(lifecycle, governor, fake_runner):
    """The fake runner holds its create run."""
    subject = lifecycle.subject(governor, {"list": [1], "map": {"a": 1, "b": 2}})
    fake_runner.take()
    return subject


@pytest.mark.parametrize("token", [None, "nonsense", "default:nobody:token", "a:b"])
def test_an_unknown_caller_is_refused_everywhere(lifecycle, token):
    paths = ["GET /run", "POST /run/a", "POST /run/a/heartbeat", "PATCH /run/subject/a", "POST /run/subject/a/actions"]
    responses = [lifecycle.send(*path.split(), token=token) for path in paths]
    assert {(each.status, each.headers["Tidewheel-Api"]) for each in responses} == {(403, "1")}


def test_responses_are_marked_unless_a_proxy_has_changed_the_path(lifecycle, fake_runner):
    headers = fake_runner.send("GET", "/run").headers
    assert (headers["Tidewheel-Api"], headers["Cache-Control"]) == ("1", "no-store")
    astray = fake_runner.send("POST", "/prefix/run/a/heartbeat")
    assert (astray.status, astray.headers.get("Tidewheel-Api")) == (404, None)


def test_an_assignment_has_the_whole_objects_with_their_secrets_merged_in(lifecycle, fake_runner, make_namespace):
    elsewhere = make_namespace()
    first = lifecycle.secret(db={"password": "first-password", "ports": [7, 8]}, text="not {json", flag=True)
    second = lifecycle.secret(elsewhere, db={"ports": [9]})
    own = [{"name": first}, {"name": second, "namespace": elsewhere}]
    nested = [{"name": first, "var": "deep"}]
    action = {"vars": {"h": 1}, "varSecrets": nested, "tasks": [{"debug": None}], "timeLimit": "1m30s"}
    governor = lifecycle.governor(actions={"start": action}, vars={"db": {"user": "u", "ports": [1]}}, varSecrets=own)
    subject = lifecycle.subject(governor, {"deep": {"mine": "old"}}, varSecrets=nested)
    action = lifecycle.action(subject, "start", vars={"a": 1}, varSecrets=own[1:])
    lifecycle.until_queue(subject, 1)
    lifecycle.change(subject, spec={"vars": {"deep": {"mine": "new"}}})
    eventually(lambda: lifecycle.now(subject)["status"]["observedGeneration"] == 2)
    run = fake_runner.take()

    assignment, values = (
        fake_runner.assignment,
        {"db": {"password": "first-password", "ports": [7, 8]}, "text": "not {json", "flag": True},
    )
    assert assignment["governor"]["vars"] == {
        **values,
        "db": {"user": "u", "password": "first-password", "ports": [9, 8]},
    }
    assert assignment["handler"]["vars"] == {"h": 1, "deep": values}
    assert assignment["handler"]["tasks"] == [{"debug": None}]
    assert assignment["subject"]["vars"] == {"deep": {"mine": "old", **values}}
    assert assignment["subject"]["spec"]["vars"] == {"deep": {"mine": "new", **values}}
    assert assignment["action"]["vars"] == assignment["action"]["spec"]["vars"] == {"a": 1, "db": {"ports": [9]}}
    assert assignment["action"]["spec"]["callbackUrl"] == f"{lifecycle.operator.url}/action/{name_of(action)}"
    for key, body in {"governor": governor, "subject": subject, "action": action, "run": run}.items():
        assert all(assignment[key][field] == body["metadata"][field] for field in ("name", "namespace", "uid"))
    terms = assignment["tidewheel"]
    assert {"first-password", "not {json", assignment["action"]["spec"]["callbackToken"]} <= set(terms["secrets"])
    assert sorted(terms["secretPaths"]["governor"]) == [["db", "password"], ["text"]]
    assert sorted(terms["secretPaths"]["subject"]) == [["deep", "db", "password"], ["deep", "text"]]
    assert (terms["timeLimitSeconds"], terms["minRunSeconds"], terms["leaseSeconds"]) == (90, 2, 60)
    assert (terms["trustVars"], terms["failureMessage"], terms["domain"]) == (False, "detailed", D)
    assert terms["fixedVars"] == ["db", "deep", "flag", "text"]
    assert (
        "first-password"
        not in json.dumps([lifecycle.now(each) for each in (subject, action, run)]) + lifecycle.operator.log()
    )


def test_only_a_governor_reads_secrets_outside_the_allowed_namespaces(lifecycle, fake_runner, make_namespace):
    closed = make_namespace(f"closed-{lifecycle.namespace}")
    foreign = {"name": lifecycle.secret(closed, key="value"), "namespace": closed}
    subject = lifecycle.subject(lifecycle.governor({"create": {}}, ACTIONS, varSecrets=[foreign]))
    fake_runner.do()
    assert fake_runner.assignment["governor"]["vars"] == {"key": "value"}
    lifecycle.action(subject, "start", varSecrets=[foreign])
    assert "not open to subjects" in fake_runner.until_blocked(subject)


def test_a_stored_result_is_redacted_and_bounded(lifecycle, fake_runner):
    secret = lifecycle.secret(db={"password": "open-sesame", "pins": [73914]})
    lifecycle.subject(lifecycle.governor({"create": {"varSecrets": [{"name": secret}]}}, ACTIONS))
    fake_runner.take()
    action = fake_runner.schedule("start")
    tasks = [
        {"hosts": {"localhost": {"result": {"action": action, "stdout": "x" * 3_000_000, "token": fake_runner.token}}}}
    ]
    message = "It refused open-sesame and 73914."
    run = fake_runner.report("failed", statusMessage=message, ansibleRun={"plays": [{"tasks": tasks}]})
    result = lifecycle.now(run)["status"]["result"]
    assert result["statusMessage"] == "It refused [redacted] and [redacted]."
    shown = result["ansibleRun"]["plays"][0]["tasks"][0]["hosts"]["localhost"]["result"]
    assert (name_of(shown["action"]), shown["action"]["spec"]["callbackToken"]) == (name_of(action), "[redacted]")
    assert shown["token"] == f"default:{fake_runner.name}:[redacted]"
    assert len(json.dumps(result)) < 512 * 1024


def test_a_result_is_stored_even_if_the_run_has_no_room_for_its_record(lifecycle, fake_runner):
    lifecycle.subject(lifecycle.governor({"create": {}}))
    run = fake_runner.take()
    lifecycle.runs.patch(name_of(run), {"status": {"padding": "x" * 1_250_000}}, "status")
    fake_runner.report(ansibleRun={"plays": [{"tasks": [{"name": "y" * 400_000}]}]})
    # Without the padding, since every later write and list would carry it.
    stored = lifecycle.runs.patch(name_of(run), {"status": {"padding": None}}, "status")
    assert label(stored, "runner") == "successful"
    assert stored["status"]["result"]["ansibleRun"] == {"plays": [], "truncated": True}


def test_bad_results_are_refused(lifecycle, subject, fake_runner):
    path = f"/run/{fake_runner.assignment['run']['name']}"
    bodies = [b"", b"{", b"[" * 100_000, [], {}, {"result": []}, {"result": {"status": []}}]
    wrong = [{"rc": "1"}, {"continueAction": {"after": "1h"}}, {"finishAction": "done"}, {"ansibleRun": 1}]
    answers = [fake_runner.send("POST", path, body) for body in bodies] + [fake_runner.post(**each) for each in wrong]
    answers += [fake_runner.post("lost"), fake_runner.send("POST", "/run/unknown", {"result": {"status": "failed"}})]
    answers.append(lifecycle.runner().send("POST", path, {"result": {"status": "failed"}}))
    assert {answer.status for answer in answers} == {400}
    fake_runner.report()


def test_a_patch_merges_variables_deeply_and_the_status_as_a_merge_patch(lifecycle, subject, fake_runner):
    fake_runner.patch(status={"towerJobs": {"a": 1, "b": 2}})
    response = fake_runner.patch(
        metadata={"labels": {"a": "b"}, "annotations": {"c": "d"}},
        spec={"vars": {"list": [7, 8], "map": {"b": None}}},
        status={"towerJobs": {"a": None}},
    )
    assert (response.status, response.json()["success"]) == (200, True)
    for body in (response.json()["result"], lifecycle.now(subject)):
        assert body["spec"]["vars"] == {"list": [7, 8], "map": {"a": 1, "b": None}}
        assert (body["metadata"]["labels"]["a"], body["metadata"]["annotations"]["c"]) == ("b", "d")
        assert body["status"]["towerJobs"] == {"b": 2}
    assert label(lifecycle.until_queue(subject, 2)[1], "event") == "update"


def test_a_patch_can_skip_its_update_run_and_can_create_the_variables(lifecycle, governor, fake_runner):
    subject = lifecycle.subject(governor)
    fake_runner.take()
    assert fake_runner.patch(skip_update_processing=True).status == 200
    assert fake_runner.patch(spec={"vars": {"a": 1}}, skip_update_processing=True).status == 200
    fake_runner.report()
    assert lifecycle.until_idle(subject)["spec"]["vars"] == {"a": 1}
    assert len(lifecycle.runs_of(subject)) == 1
    lifecycle.change(subject, spec={"vars": {"a": 2}})
    assert fake_runner.take()["spec"]["handler"]["vars"]["anarchy_subject_previous_state"]["spec"]["vars"] == {"a": 1}


def test_skipping_does_not_swallow_a_change_that_is_not_yet_handled(lifecycle, subject, fake_runner):
    lifecycle.change(subject, metadata={"labels": {f"{D}/ignore": ""}}, spec={"vars": {"users": 1}})
    fake_runner.patch(spec={"vars": {"plays": 1}}, skip_update_processing=True)
    lifecycle.mark(subject, "ignore", None)
    assert {"users", "plays"} <= lifecycle.until_queue(subject, 2)[1]["spec"]["subject"]["vars"].keys()


def test_forbidden_and_malformed_patches_change_nothing(lifecycle, governor, subject, fake_runner):
    ours = "activeAction deleteHandlersStarted diffBase kopf pendingActions runStatus runStatusMessage runs tidewheel"
    patches = [{"status": {key: None}} for key in [*ours.split(), "supportedActions"]]
    patches += [
        {"metadata": each} for each in ({"finalizers": []}, {"labels": {f"{D}/ignore": ""}}, {"labels": {"a": 1}})
    ]
    patches += [{"metadata": {"annotations": {f"{D}/spec-sha256": ""}}}, {"metadata": {"labels": {"a": "not valid"}}}]
    patches += [{}, {"spec": {"governor": "other"}}, {"spec": {"vars": []}}, {"status": []}, {"kind": "Other"}]
    before = lifecycle.now(subject)
    assert [fake_runner.patch(**patch).status for patch in patches] == [400] * len(patches)
    other = lifecycle.subject(governor)
    assert fake_runner.send("PATCH", f"/run/subject/{name_of(other)}", {"patch": {"status": {"a": 1}}}).status == 400
    assert fake_runner.send("POST", f"/run/subject/{name_of(other)}/actions", {"action": "start"}).status == 400
    assert lifecycle.now(subject) == before


def test_a_scheduled_action_is_complete_from_the_start(lifecycle, governor, subject, fake_runner):
    action = fake_runner.schedule("start", vars={"a": None})
    assert action["metadata"]["generateName"] == f"{name_of(subject)}-start-"
    assert (action["metadata"]["ownerReferences"], action["metadata"]["finalizers"]) == (owned_by(subject), [D])
    assert [label(action, key) for key in ("governor", "subject", "action")] == [
        *map(name_of, (governor, subject)),
        "start",
    ]
    spec = action["spec"]
    assert (spec["subjectRef"], spec["governorRef"], spec["vars"]) == (ref_to(subject), ref_to(governor), {"a": None})
    assert in_seconds(-30) <= spec["after"] <= in_seconds(0)
    assert len(spec["callbackToken"]) == 32
    bad = [{"action": "start", "after": "tomorrow"}, {"action": 1}, {"cancel": "start"}, {"cancel": [1]}, {}]
    assert {fake_runner.request_action(**body).status for body in bad} == {400}


def test_scheduling_cancels_first_and_is_safe_to_repeat(lifecycle, subject, fake_runner):
    old, kept = (
        lifecycle.action(subject, "stop", after=in_seconds(60)),
        fake_runner.schedule("start", after=in_seconds(60)),
    )
    lifecycle.until(old, lambda body: label(body, "subject"))
    new, again = (fake_runner.schedule("stop", cancel=["stop"], after=in_seconds(60), key="1") for _ in range(2))
    assert name_of(new) == name_of(again) != name_of(old)
    lifecycle.until_state(old, "canceled")
    assert [label(lifecycle.now(each), "canceled") for each in (new, kept)] == [None, None]
    assert fake_runner.request_action(cancel=["start"]).json() == {"success": True, "result": None}
    lifecycle.until_state(kept, "canceled")


def test_an_identical_future_action_is_reused_and_only_moved_earlier(lifecycle, subject, fake_runner):
    first = fake_runner.schedule("stop", after=(late := in_seconds(7200)))
    assert fake_runner.schedule("stop", after=in_seconds(9000))["spec"]["after"] == late
    moved = fake_runner.schedule("stop", after=(early := in_seconds(3600)))
    assert (name_of(moved), moved["spec"]["after"]) == (name_of(first), early)
    fake_runner.schedule("stop", after=late, vars={"other": 1})
    fake_runner.schedule("stop")
    assert len(lifecycle.actions_of(subject)) == 3


def test_a_retried_handler_schedules_no_duplicates(lifecycle, subject, fake_runner):
    first = fake_runner.schedule("start")
    lifecycle.mark(fake_runner.report("failed"), "runner", "pending")
    fake_runner.take()
    assert name_of(fake_runner.schedule("start")) == name_of(first)


def test_a_waiting_runner_gets_a_run_at_once_but_not_if_it_has_hung_up(bare_lifecycle):
    lifecycle = bare_lifecycle
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    operator = lifecycle.start(POLL_TIMEOUT=100, METRICS_PORT=port)
    governor, gone, present = lifecycle.governor(EVERY_EVENT), lifecycle.runner(), lifecycle.runner()

    def shows(line):
        return eventually(lambda: f"tidewheel_lifecycle_{line}" in lifecycle.http.request("GET", metrics).data.decode())

    metrics, address = f"http://127.0.0.1:{port}/metrics", urlsplit(operator.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(f"GET /run HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {gone.token}\r\n\r\n".encode())
        shows("idle_runners 1")
    with ThreadPoolExecutor() as pool:
        superseded = pool.submit(present.ask)
        shows("idle_runners 2")
        waiting = pool.submit(present.ask)
        assert superseded.result() is None
        lifecycle.subject(governor)
        assert label(lifecycle.now(waiting.result()["run"]), "runner") == present.name
        shows('runs{state="assigned"} 1')
        lifecycle.mark(present.report("failed"), "canceled")
        shows(f'attempts_total{{governor="{name_of(governor)}",outcome="failed"}} 1')
        shows(f'run_seconds_count{{governor="{name_of(governor)}",outcome="failed"}} 1')
        shows('runs{state="failed"} 0')
        last = pool.submit(present.ask)
        shows("idle_runners 1")
        assert (operator.stop(), last.result()) == (0, None)


@pytest.mark.parametrize("state", ["pending", "failed", "successful", "canceled"])
def test_a_relabelled_run_holds_the_queue_until_its_handler_has_ended(lifecycle, governor, fake_runner, state):
    subject, holder = lifecycle.subject(governor), lifecycle.runner(heartbeats=True)
    run = holder.take()
    lifecycle.change(subject, spec={"vars": {"n": 1}})
    _, following = lifecycle.until_queue(subject, 2)
    lifecycle.mark(run, "runner", state)
    lifecycle.until(subject, lambda body: condition(body, "Ready")["reason"] == "RunStopping")
    assert (holder.beat().status, holder.patch(status={"a": 1}).status) == (400, 400)
    assert [label(lifecycle.now(each), "runner") for each in (run, following)] == [state, "queued"]
    if state == "pending":
        assert fake_runner.ask() is None
    assert holder.post().status == 400
    assert name_of(fake_runner.take()) == name_of(following if state in ("successful", "canceled") else run)
