"""The operator with its own local runner, on a real API server."""

import os
import re
import signal
from pathlib import Path

import yaml

from tests.lifecycle.runner.fake_api import shown, tasks_of
from tests.support import eventually
from tests.support.lifecycle import condition, label, name_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "lifecycle"
VARIABLES = {
    "TIDEWHEEL_LOCAL_RUNNERS": 1,
    "TIDEWHEEL_RUNNER_CODE": f"{EXAMPLE / 'handlers.py'},{Path(__file__).parent / 'runner' / 'handlers.py'}",
    "TIDEWHEEL_RUN_LEASE_SECONDS": 4,
    "POLL_TIMEOUT": 30,
}
GOVERNOR = """
    vars:
      greeting: "Hello, {{ anarchy_subject_name }}"
      job: {url: "{{ known_only_elsewhere }}"}
    events:
      create:
        tasks:
        - anarchy_schedule_action: {action: provision, cancel: [provision]}
        - anarchy_subject_update:
        - anarchy_subject_update: {skip_update_processing: true}
        - anarchy_schedule_action: {cancel: [other]}
        - debug: {msg: "{{ [greeting, vars.anarchy_governor.vars.job.url, size, login.word, login.word | length] }}"}
      delete:
        tasks: [{anarchy_subject_delete: {remove_finalizers: true}}]
    actions:
      provision:
        finishOnSuccessfulRun: false
        tasks:
        - {anarchy_continue_action: {after: 0, vars: {again: true}}, when: again is undefined}
        - {anarchy_subject_update: {status: {waiting: true}}, when: again is defined}
        callbackHandlers:
          done:
            tasks:
            - anarchy_subject_update: {spec: {vars: {said: "{{ anarchy_action_callback_data.text }}"}}}
            - anarchy_finish_action:
"""


def test_the_example_goes_from_creation_to_deletion(lifecycle):
    governor, subject = (
        lifecycle.api.create(lifecycle.kind_of(body).path(), body)
        for body in yaml.safe_load_all((EXAMPLE / "sandbox.yaml").read_text())
    )
    ready = lifecycle.until(subject, lambda body: condition(body, "Ready")["status"] == "True")
    assert (ready["spec"]["vars"], ready["status"]["address"]) == (
        {"current_state": "started"},
        "https://trial.example.com",
    )
    assert [each["name"][:11] for each in ready["status"]["pendingActions"]] == ["trial-stop-"]
    assert label(ready, "governor") == name_of(governor)
    lifecycle.delete(subject)
    lifecycle.until_gone(subject)


def test_a_python_handler(lifecycle):
    code = "run.update_subject(status={'seen': [run.event, run.vars['size']]})"
    subject = lifecycle.subject(
        lifecycle.governor({"create": {"function": "evaluate", "vars": {"code": code}}}), {"size": 3}
    )
    lifecycle.until(
        subject, lambda now: (now["status"]["seen"], now["status"]["runStatus"]) == (["create", 3], "successful")
    )


def test_a_governors_secret_variables_win_and_stay_out_of_the_failure_message(lifecycle):
    secrets = [
        {"name": lifecycle.secret(url="the-real-url"), "var": "admin"},
        {"name": lifecycle.secret(pin="the-real-pin")},
    ]
    tasks = [
        {"assert": {"that": ["admin.keys() | list == ['url']", "size == 2", "anarchy_subject.vars.pin == 'mine'"]}},
        {"name": "Log in", "fail": {"msg": "{{ admin.url }} and {{ pin }}"}},
    ]
    governor = lifecycle.governor(actions={"go": {"tasks": tasks, "varSecrets": secrets[1:]}}, varSecrets=secrets[:1])
    subject = lifecycle.subject(governor, {"admin": {"url": "mine", "proxy": "mine"}, "pin": "mine", "size": 2})
    lifecycle.action(subject, "go", vars={"admin": "the action's"})
    message = lifecycle.until(subject, lambda now: now["status"]["runStatusMessage"])["status"]["runStatusMessage"]
    assert message == "localhost failed fail, Log in: [redacted] and [redacted]"
    output = lifecycle.runs_of(subject)[0]["status"]["attempts"][0]["output"]
    assert output == ["Task: assert", "  ok", "Task: Log in", "  [redacted] and [redacted]", "  failed"]


def test_a_deleted_run_has_cleaned_up_before_the_next_begins(lifecycle, tmp_path):
    log = tmp_path / "log"
    script = f"trap 'sleep 1 && echo cleaned >> {log}; exit' TERM; echo begun >> {log}; sleep 600 & wait"
    handlers = {"create": {"tasks": [{"shell": script}]}, "update": {"tasks": [{"shell": f"echo next >> {log}"}]}}
    subject = lifecycle.subject(lifecycle.governor(handlers))
    eventually(log.exists, 60)
    lifecycle.change(subject, spec={"vars": {"n": 1}})
    lifecycle.delete(lifecycle.until_queue(subject, 2)[0])
    lifecycle.until_idle(subject)
    assert log.read_text().split() == ["begun", "cleaned", "next"]


def test_playbooks_take_a_subject_from_creation_to_deletion(lifecycle):
    secret = lifecycle.secret(word="{{ 6 * 7 }}x")
    governor = lifecycle.governor(**yaml.safe_load(GOVERNOR), varSecrets=[{"name": secret, "var": "login"}])
    subject = lifecycle.subject(governor, {"size": "{{ 1 + 1 }}"}, name="db")
    lifecycle.until(subject, lambda now: now["status"]["waiting"])

    (created,) = (run["status"]["result"] for run in lifecycle.runs_of(subject) if label(run, "event") == "create")
    (action,) = lifecycle.actions_of(subject)
    assert shown(created) == ["Hello, db", "{{ known_only_elsewhere }}", "{{ 1 + 1 }}", "[redacted]", 12]
    scheduled = created["ansibleRun"]["plays"][0]["tasks"][0]["hosts"]["localhost"]["result"]["action"]
    assert scheduled["metadata"]["name"] == action["metadata"]["name"]
    assert action["spec"]["callbackToken"] not in str(created)

    assert lifecycle.call_back(action, "done", {"text": "{{ 2 + 2 }}"}).status == 200
    lifecycle.until_state(action, "successful")
    assert lifecycle.now(subject)["spec"]["vars"]["said"] == "{{ 2 + 2 }}"
    lifecycle.delete(subject)
    lifecycle.until_gone(subject)


def test_a_play_that_fails_or_whose_runner_is_killed_is_tried_again(lifecycle):
    tasks = [
        {"name": "once", "fail": {"msg": "not yet"}, "when": "anarchy_run.status.failures is undefined"},
        {"name": "hang", "pause": {"seconds": 600}, "when": "anarchy_run.status.failures == 1"},
    ]
    [run] = lifecycle.until_queue(lifecycle.subject(lifecycle.governor({"create": {"tasks": tasks}})), 1)
    eventually(lambda: "Task: hang" in lifecycle.operator.log())
    again = lifecycle.now(run)
    assert again["status"]["result"]["statusMessage"] == "localhost failed fail, once: not yet"
    started = re.search(rf"{label(again, 'runner')} has started as process (\d+)", lifecycle.operator.log())
    os.kill(int(started[1]), signal.SIGKILL)
    status = lifecycle.until_state(run, "successful")["status"]
    assert (status["failures"], tasks_of(status["result"])["once"]["skipped"]) == (2, True)
