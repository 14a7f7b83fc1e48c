"""`tidewheel action`, against the operator with its own local runner."""

import os
import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.cli.test_completion import complete
from tests.support import ApiError, eventually
from tests.support.lifecycle import CALLED_BACK, D, condition, label, name_of
from tests.support.processes import Process
from tidewheel.cli import main

VARIABLES = {
    "TIDEWHEEL_LOCAL_RUNNERS": 1,
    "TIDEWHEEL_RUNNER_CODE": Path(__file__).parent / "runner" / "handlers.py",
    "TIDEWHEEL_RUN_LEASE_SECONDS": 12,
    "POLL_TIMEOUT": 30,
}
LONG = """
sys.stdout.write("login " + run.vars["password"][:5]); sys.stdout.flush(); time.sleep(0.05)
print(run.vars["password"][5:], "\\x1b[31mred\\x1b]0;title")
try:
    time.sleep(600)
except SystemExit:
    print("cleaned up")
"""


def python(code, **more):
    return {"function": "evaluate", "vars": {"code": code}, **more}


@pytest.fixture
def command(lifecycle):
    os.environ["KUBECONFIG"] = str(lifecycle.cluster.kubeconfig)

    def call(*words, code=0):
        result = CliRunner().invoke(main, ["action", *words, "-n", lifecycle.namespace], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return call


def test_bad_requests_are_refused_before_anything_is_made(lifecycle, command):
    subject = lifecycle.until_idle(lifecycle.subject(lifecycle.governor(actions={"stop": {}, "start": {}})))
    name = name_of(subject)
    for words, message in {
        "run nonesuch stop": f"no subject 'nonesuch' in the namespace {lifecycle.namespace}",
        f"run {name} stpo": "no action 'stpo'. It has start, stop.",
        f"run {name} stop --var size": "not KEY=VALUE",
        f"run {name} stop --after soon": "neither a time",
        f"run {name} stop --schedule daily": "not a cron expression",
        f"run {name} stop --schedule @daily --time-zone Berlin": "not a time zone",
        f"run {name} stop --schedule @daily --wait": "cannot be waited for",
        f"run {name} stop --domain other.example.com": "other.example.com",
        "logs ../secrets": "no action '../secrets'",
        f"cancel {name}": "is a subject",
    }.items():
        assert message in command(*words.split(), code=2).stderr
    assert [each for each in lifecycle.actions.list() if each["spec"]["subjectRef"]["name"] == name] == []

    later = command("run", name, "stop", "--after=2h", "--timeout=0.1s", code=3).stdout.strip()
    where = f"-n {lifecycle.namespace}"
    assert name in complete(f"action run {where} ")
    assert complete(f"action run {where} {name} ") == ["start", "stop"]
    assert complete(f"action cancel {where} {name}") == [later]
    assert "no attempt to wait for" in command("retry", later, code=2).stderr
    command("cancel", later, "--wait")
    assert (complete(f"action cancel {where} {name}"), complete(f"action logs {where} {name}")) == ([], [later])


def test_an_action_is_given_up_and_retried_and_its_logs_have_every_attempt(lifecycle, command):
    code = "print('size', repr(run.vars['size']))\nif not run.vars.get('mended'): raise Failed('broken')"
    actions = {"grow": python(code, maxAttempts=2), "other": python("run.finish_action('done')")}
    subject = lifecycle.subject(lifecycle.governor(actions=actions))
    failed = command("run", name_of(subject), "grow", "--var", "size=3", "-f", code=1)
    name, *lines = failed.stdout.splitlines()
    assert [re.sub(r".*, (attempt \d).*", r"\1", line) for line in lines if line.startswith(("---", "size"))] == [
        *("attempt 1", "size 3", "--- Attempt 1: failed. broken"),
        *("attempt 2", "size 3", "--- Attempt 2: failed. broken"),
    ]
    assert "AttemptsExhausted: It was given up after 2 attempts." in failed.stderr
    assert command("logs", name).stdout.splitlines() == command("logs", name, "-f").stdout.splitlines() == lines
    lifecycle.until_event(lifecycle.actions.get(name), "AttemptsExhausted")
    lifecycle.until(subject, lambda now: "given up after 2 attempts" in condition(now, "Stalled")["message"])
    command("run", name_of(subject), "other", "--wait")

    lifecycle.change(subject, spec={"vars": {"mended": True}})
    copy, *lines = command("retry", name, "-f").stdout.splitlines()
    assert lines[1:] == ["size 3", "--- Attempt 1: successful"]
    assert f"has been retried as {copy}" in command("retry", name, code=2).stderr
    assert "was successful" in command("retry", copy, code=2).stderr
    assert "already finished as successful" in command("cancel", copy, code=2).stderr


def test_output_comes_masked_while_the_handler_runs_and_cancel_stops_it(lifecycle, command, tmp_path):
    secrets = [{"name": lifecycle.secret(password="the-real-password")}]
    subject = lifecycle.subject(lifecycle.governor(actions={"long": python(LONG)}, varSecrets=secrets))
    name = command("run", name_of(subject), "long").stdout.strip()
    words = [sys.executable, "-m", "tidewheel", "action", "logs", "-f", name]
    follower = Process(words, tmp_path / "log", {"OPERATOR_NAMESPACE": lifecycle.namespace})
    try:
        follower.until_logged(r"\nlogin \[redacted\] red ]0;title\n")
        command("cancel", name, "--wait")
        assert follower.wait() == 0
    finally:
        follower.kill()
    assert "\ncleaned up\n" in follower.log()
    assert follower.log().endswith("--- Attempt 1: stopped\nCanceled: It finished as canceled.\n")
    (run,) = lifecycle.runs_of(subject)
    assert (label(run, "runner"), len(run["status"]["attempts"])) == ("canceled", 1)
    assert "the-r" not in str(run)


def test_retry_ends_a_back_off_and_a_deletion_is_not_canceled_by_a_slip(lifecycle, command):
    destroy = python("raise Failed('broken')", maxAttempts=1)
    governor = lifecycle.governor({"delete": python("run.schedule_action('destroy')")}, {"destroy": destroy})
    subject = lifecycle.until_idle(lifecycle.subject(governor))
    lifecycle.delete(subject)
    (action,) = eventually(lambda: lifecycle.actions_of(subject))
    run = lifecycle.runs.get(lifecycle.until(action, lambda now: now["status"]["runRef"])["status"]["runRef"]["name"])

    def put_off():
        now = lifecycle.until_state(run, "failed")
        changes = {"metadata": {"resourceVersion": now["metadata"]["resourceVersion"]}}
        try:
            return lifecycle.runs.patch(
                name_of(run), changes | {"status": {"retryAfter": "2999-01-01T00:00:00Z"}}, "status"
            )
        except ApiError:
            return None

    failures = eventually(put_off)["status"]["failures"]
    assert "add --force" in command("cancel", name_of(action), code=2).stderr
    assert "is being deleted" in command("run", name_of(subject), "destroy", code=2).stderr
    assert command("retry", name_of(action)).stdout.strip() == name_of(action)
    lifecycle.until(run, lambda now: now["status"]["failures"] > failures)
    assert f"{D}/subject" in lifecycle.now(subject)["metadata"]["finalizers"]
    command("cancel", name_of(action), "--force")
    lifecycle.until_gone(subject)


def test_an_action_that_removes_its_subject_is_a_success(lifecycle, command):
    governor = lifecycle.governor(actions={"destroy": python("run.delete_subject(remove_finalizers=True)")})
    assert "removed the subject" in command("run", name_of(lifecycle.subject(governor)), "destroy", "--wait").stderr


def test_a_callback_that_never_comes_fails_the_action(lifecycle, command):
    subject = lifecycle.subject(lifecycle.governor(actions={"job": python("", **CALLED_BACK, callbackTimeout=1)}))
    result = command("run", name_of(subject), "job", "--wait", code=1)
    assert "No callback came within 1s." in result.stderr
    lifecycle.until_event(lifecycle.actions.get(result.stdout.strip()), "CallbackTimeout")


def test_recurring_actions(lifecycle, command):
    create = "for _ in 'ab': run.schedule_action('stop', schedule='0 19 1 1 *', time_zone='Asia/Tokyo')"
    actions = {"stop": python("print('stopped'); run.schedule_action(cancel=['stop2'])"), "stop2": {}}
    subject = lifecycle.until_idle(lifecycle.subject(lifecycle.governor({"create": python(create)}, actions)))
    (yearly,) = (lifecycle.until_state(each, "recurring") for each in lifecycle.actions_of(subject))
    assert yearly["status"]["nextScheduleTime"].endswith("-01-01T10:00:00Z")
    assert "has no occurrence" in command("logs", name_of(yearly), code=2).stderr
    assert lifecycle.call_back(yearly, "done").status == 404
    with pytest.raises(ApiError, match="cannot be added"):
        lifecycle.change(yearly, spec={"schedule": None})
    other = command("run", name_of(subject), "stop2", "--schedule", "@yearly").stdout.strip()
    bad = lifecycle.action(subject, "stop", schedule="every day")
    assert "not a cron expression" in lifecycle.until_event(bad, "InvalidSchedule")["message"]

    # This is what the operator would find after years of being down.
    lifecycle.actions.patch(name_of(yearly), {"status": {"nextScheduleTime": "2020-01-01T10:00:00Z"}}, "status")
    status = lifecycle.until(yearly, lambda now: now["status"]["lastOccurrence"])["status"]
    assert status["nextScheduleTime"] == yearly["status"]["nextScheduleTime"]
    assert "\nstopped\n" in command("logs", name_of(yearly), "-f").stdout
    lifecycle.until(subject, lambda now: condition(now, "Ready")["status"] == "True")
    assert (len(lifecycle.actions_of(subject)), label(lifecycle.actions.get(other), "canceled")) == (4, None)
    command("cancel", name_of(yearly), "--wait")
