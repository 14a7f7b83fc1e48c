import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from urllib3.exceptions import ReadTimeoutError

from tests.support import eventually
from tests.support.lifecycle import EVERY_EVENT, D, condition, in_seconds, label, name_of, owned_by, ref_to

LEASE = 1.5
VARIABLES = {"TIDEWHEEL_RUN_LEASE_SECONDS": LEASE}


@pytest.fixture
def governor(lifecycle):
    return lifecycle.governor(EVERY_EVENT)


def wait_of(run):
    posted, retry = (datetime.fromisoformat(run["status"][key]) for key in ("runPostTimestamp", "retryAfter"))
    return (retry - posted).total_seconds()


def test_the_status_of_a_run_is_written_before_its_label(lifecycle, governor, fake_runner):
    [run] = lifecycle.until_queue(lifecycle.subject(governor), 1)
    result = {"rc": 0, "status": "successful", "ansibleRun": {"plays": [{"tasks": [], "nothing": None}]}}
    fake_runner.do(**result, unknown="dropped", finishAction=None)
    query = {"resourceVersion": run["metadata"]["resourceVersion"], "fieldSelector": f"metadata.name={name_of(run)}"}
    with lifecycle.api.watch(lifecycle.runs.path(), **query) as events:
        states = (event["object"] for event in events)
        assigned = next(each for each in states if label(each, "runner") == fake_runner.name)
        ended = next(each for each in states if label(each, "runner") == "successful")
    assert (assigned["status"]["runnerPod"], assigned["status"]["runner"]["name"]) == (
        ref_to(fake_runner.pod),
        "default",
    )
    assert ended["status"]["result"] == result
    assert ended["status"].keys() & {"failures", "retryAfter", "runPostTimestamp"} == {"runPostTimestamp"}


def test_a_failing_head_is_retried_ever_later_and_holds_the_queue(lifecycle, governor, fake_runner):
    subject = lifecycle.subject(governor)
    run = fake_runner.take()
    lifecycle.change(subject, spec={"vars": {"n": 1}})
    began = time.monotonic()
    fake_runner.report("failed", statusMessage="No luck.", finishAction={"state": "unheeded"})
    failed = lifecycle.now(run)
    assert (failed["status"]["failures"], wait_of(failed)) == (1, 1)
    now = lifecycle.until(subject, lambda body: body["status"]["runStatus"] == "failed")
    assert (now["status"]["runStatusMessage"], condition(now, "Ready")["reason"]) == ("No luck.", "RunFailed")

    assert fake_runner.take()["status"]["failures"] == 1
    assert time.monotonic() - began >= 1
    fake_runner.report("failed")
    assert (wait_of(failed := lifecycle.now(run)), failed["status"]["result"]) == (2, {"rc": 2, "status": "failed"})
    assert label(lifecycle.until_queue(subject, 2)[1], "runner") == "queued"
    lifecycle.mark(run, "runner", "pending")
    assert [label(fake_runner.do(), "event") for _ in range(2)] == ["create", "update"]
    status = lifecycle.until_idle(subject)["status"]
    assert (status["runStatus"], "runStatusMessage" in status) == ("successful", False)


def test_runs_are_handed_out_in_the_order_they_became_pending(lifecycle, governor, fake_runner):
    subjects = []
    for name in ("c", "a", "b"):
        subjects.append(lifecycle.subject(governor, name=name))
        lifecycle.until_queue(subjects[-1], 1)
    lifecycle.change(subjects[0], spec={"vars": {"n": 1}})
    lifecycle.until_queue(subjects[0], 2)
    assert [label(fake_runner.do(), "subject") for _ in range(4)] == ["c", "a", "b", "c"]


def test_each_run_goes_to_one_of_many_runners(lifecycle, governor):
    runners = [lifecycle.runner() for _ in range(5)]
    for _ in runners:
        lifecycle.subject(governor)
    with ThreadPoolExecutor(len(runners)) as pool:
        runs = list(pool.map(lambda runner: runner.take(), runners))
    assert [label(lifecycle.now(run), "runner") for run in runs] == [runner.name for runner in runners]


def test_only_the_head_executes_whatever_a_tool_writes(lifecycle, governor, fake_runner):
    subject = lifecycle.subject(governor)
    fake_runner.take()
    lifecycle.change(subject, spec={"vars": {"n": 1}})
    _, second = lifecycle.until_queue(subject, 2)
    lifecycle.mark(second, "runner", "pending")
    assert lifecycle.runner().ask() is None
    lifecycle.until_state(second, "queued")


def test_a_tool_can_skip_repeat_or_take_back_a_run(lifecycle, governor, fake_runner):
    subject = lifecycle.subject(governor)
    run = fake_runner.take()
    lifecycle.mark(run, "runner", "pending")
    assert fake_runner.post().status == 400
    assert "failures" not in fake_runner.do("failed")["status"]
    lifecycle.mark(run, "runner", "successful")
    lifecycle.until_idle(subject)
    lifecycle.mark(run, "runner", "pending")
    assert name_of(fake_runner.do()) == name_of(run)
    lifecycle.until_idle(subject)


def test_a_queued_run_can_be_canceled_or_deleted(lifecycle, governor):
    subject = lifecycle.subject(governor)
    for length in (1, 2):
        lifecycle.until_queue(subject, length)
        lifecycle.change(subject, spec={"vars": {"n": length}})
    first, second, third = lifecycle.until_queue(subject, 3)
    lifecycle.mark(second, "canceled")
    canceled = lifecycle.until_state(second, "canceled")
    assert (label(canceled, "finished"), "runPostTimestamp" in canceled["status"]) == ("canceled", True)
    lifecycle.delete(first)
    lifecycle.until_gone(first)
    lifecycle.until_state(third, "pending")
    assert lifecycle.now(subject)["status"]["runs"]["active"] == [ref_to(third)]


@pytest.mark.parametrize("how", ["canceled", "deleted", "deleted before it began"])
def test_an_event_that_was_given_up_stalls_its_subject_until_a_run_succeeds(lifecycle, governor, fake_runner, how):
    subject = lifecycle.subject(governor)
    [run] = lifecycle.until_queue(subject, 1)
    if "before" not in how:
        fake_runner.do("failed")
    lifecycle.mark(run, "canceled") if how == "canceled" else lifecycle.delete(run)
    lifecycle.until(subject, lambda body: condition(body, "Stalled")["reason"] == "RunCanceled")
    lifecycle.change(subject, spec={"vars": {"n": 1}})
    fake_runner.do()
    assert condition(lifecycle.until_idle(subject), "Ready")["status"] == "True"


@pytest.mark.parametrize("sign", ["asks again", "reports", "loses its pod"])
def test_a_deleted_run_holds_the_queue_until_its_handler_has_ended(lifecycle, governor, fake_runner, sign):
    subject, holder = lifecycle.subject(governor), lifecycle.runner(heartbeats=sign == "asks again")
    lifecycle.until_queue(subject, 1)
    lifecycle.change(subject, spec={"vars": {"n": 1}})
    _, following = lifecycle.until_queue(subject, 2)
    lifecycle.delete(run := holder.take())
    lifecycle.until(subject, lambda body: condition(body, "Ready")["reason"] == "RunStopping")
    assert (holder.beat().status, fake_runner.ask(), label(lifecycle.now(following), "runner")) == (400, None, "queued")
    if sign == "asks again":
        holder.ask()
    elif sign == "reports":
        assert holder.post().status == 400
    else:
        lifecycle.delete(holder.pod)
    lifecycle.until_gone(run)
    lifecycle.until(following, lambda body: label(body, "runner") != "queued")


def test_a_restarted_runner_does_not_give_up_its_run_while_the_handler_may_be_stopping(
    lifecycle, governor, fake_runner
):
    lifecycle.subject(governor)
    run = fake_runner.take()
    headers = {"Authorization": f"Bearer {fake_runner.token}", "Tidewheel-New-Process": "1"}
    with pytest.raises(ReadTimeoutError):
        lifecycle.http.request("GET", f"{lifecycle.operator.url}/run", headers=headers, timeout=0.7)
    assert label(lifecycle.now(run), "runner") == fake_runner.name


def test_a_run_is_stopped_before_its_pod_is_killed(lifecycle, governor):
    runner = lifecycle.runner(heartbeats=True)
    lifecycle.change(runner.pod, metadata={"finalizers": ["example.com/kubelet"]})
    lifecycle.subject(governor)
    run = runner.take()
    lifecycle.delete(runner.pod)
    eventually(lambda: b"about to be killed" in runner.beat().data)
    # It asks for other work if the kubelet's signal has yet to come.
    assert runner.ask() is None
    lifecycle.change(runner.pod, metadata={"finalizers": None})
    assert "failures" not in lifecycle.until_state(run, "pending")["status"]


@pytest.mark.parametrize("of_action", [False, True])
def test_a_retry_sees_a_corrected_variable_and_not_its_own_writes(lifecycle, fake_runner, of_action):
    governor = lifecycle.governor(None if of_action else {"create": {}}, {"start": {}})
    subject = lifecycle.subject(governor, {"size": "lrage", "job": {"disk": -1}, "step": 0, "extra": 1})
    if of_action:
        lifecycle.action(subject, "start")
    fake_runner.take()
    fake_runner.patch(spec={"vars": {"state": "begun", "step": 1, "job": {"id": 7}}})
    run = fake_runner.report("failed")
    lifecycle.change(subject, spec={"vars": {"size": "large", "job": {"disk": 9}, "extra": None}})
    for _ in range(2):
        lifecycle.until(subject, lambda body: body["status"]["observedGeneration"] == body["metadata"]["generation"])
        lifecycle.mark(run, "runner", "pending")
        fake_runner.take()
        assert fake_runner.assignment["subject"]["vars"] == {"size": "large", "job": {"disk": 9, "id": 7}, "step": 0}
        fake_runner.patch(spec={"vars": {"step": 2, "job": {"id": 7}}})
        fake_runner.report("failed")


def test_a_run_that_a_person_makes_is_queued(lifecycle, fake_runner):
    handler = {"vars": {"which": "update"}}
    subject = lifecycle.until_idle(lifecycle.subject(lifecycle.governor({"update": handler})))
    of_subject = {"subject": {"name": name_of(subject)}}
    undefined = lifecycle.runs.create("undefined", {**of_subject, "handler": {"type": "subjectEvent", "name": "other"}})
    lifecycle.runs.create("obsolete", {**of_subject, "vars": {"anarchy_event_name": "update"}})
    run = fake_runner.do()
    assert (name_of(run), run["metadata"]["ownerReferences"]) == ("obsolete", owned_by(subject))
    assert fake_runner.assignment["handler"] == handler
    lifecycle.until_state(undefined, "canceled")


def test_a_runner_that_asks_again_has_lost_its_run(lifecycle, governor, fake_runner):
    subject = lifecycle.subject(governor)
    run = fake_runner.take()
    assert fake_runner.ask() is None
    lost = lifecycle.now(run)
    assert (label(lost, "runner"), lost["status"]["failures"], lost["status"]["result"]["status"]) == (
        "lost",
        1,
        "lost",
    )
    assert fake_runner.name in lost["status"]["result"]["statusMessage"]
    assert fake_runner.post().status == 400
    assert (
        "runStatusMessage" not in lifecycle.until(subject, lambda body: body["status"]["runStatus"] == "lost")["status"]
    )


@pytest.mark.parametrize("heartbeats", [False, True])
def test_the_run_of_a_vanished_pod_is_pending_again_without_a_failure(lifecycle, governor, heartbeats):
    runner = lifecycle.runner(heartbeats=heartbeats)
    lifecycle.subject(governor)
    run = runner.take()
    lifecycle.delete(runner.pod)
    assert "failures" not in lifecycle.until_state(run, "pending")["status"]


def test_a_run_lives_while_its_heartbeats_come_or_its_pod_does(lifecycle, governor, fake_runner):
    lifecycle.subject(governor)
    followed = fake_runner.take()
    runner = lifecycle.runner(heartbeats=True)
    lifecycle.subject(governor)
    run, began = runner.take(), time.monotonic()
    assert runner.assignment["tidewheel"]["leaseSeconds"] == LEASE

    def outlived_the_lease():
        answers.append(runner.beat().status)
        return time.monotonic() - began > 1.2 * LEASE

    answers = []
    eventually(outlived_the_lease)
    assert set(answers) == {200}
    assert "heartbeat" in lifecycle.until_state(run, "lost")["status"]["result"]["statusMessage"]
    assert label(lifecycle.now(followed), "runner") == fake_runner.name

    late = runner.assignment
    assert name_of(runner.take()) == name_of(run)
    current, runner.assignment = runner.assignment, late
    refused = [runner.beat(), runner.post(), runner.patch(status={"a": 1}), runner.request_action(action="start")]
    assert [response.status for response in refused] == [400] * 4
    runner.assignment = current
    runner.report()


def test_a_repeated_result_is_stored_once(lifecycle, governor, fake_runner):
    runner = lifecycle.runner(heartbeats=True)
    lifecycle.subject(governor)
    run = runner.do("failed")
    runner.report("failed")
    lifecycle.mark(run, "runner", "pending")
    fake_runner.take()
    runner.report("failed")
    now = lifecycle.now(run)
    assert (now["status"]["failures"], label(now, "runner")) == (1, fake_runner.name)
    fake_runner.report()
    assert fake_runner.post().status == 400


def test_a_run_that_outlives_its_time_limit_fails(lifecycle, fake_runner):
    lifecycle.subject(lifecycle.governor({"create": {"timeLimit": 1}}, timeLimit="1h"))
    run = fake_runner.take()
    assert fake_runner.assignment["tidewheel"]["timeLimitSeconds"] == 1
    failed = lifecycle.until_state(run, "failed")
    assert failed["status"]["result"]["statusMessage"] == "The run exceeded its time limit of 1 s."
    assert fake_runner.post().status == 400


@pytest.mark.parametrize(("handler", "seconds"), [({}, 86400), ({"timeLimit": 0}, None)])
def test_a_run_has_a_day_unless_its_limit_is_lifted(lifecycle, fake_runner, handler, seconds):
    lifecycle.subject(lifecycle.governor({"create": handler}))
    fake_runner.take()
    assert fake_runner.assignment["tidewheel"]["timeLimitSeconds"] == seconds


def test_an_ignored_run_is_not_handed_out_or_changed(lifecycle, governor, fake_runner):
    subject = lifecycle.subject(governor)
    [run] = lifecycle.until_queue(subject, 1)
    run = lifecycle.change(run, metadata={"labels": {f"{D}/ignore": "", f"{D}/canceled": ""}})
    lifecycle.change(subject, spec={"vars": {"at": in_seconds(0)}})
    lifecycle.until_queue(subject, 2)
    assert (fake_runner.ask(), lifecycle.now(run)) == (None, run)
