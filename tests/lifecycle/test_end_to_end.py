"""The operator with its own local runner."""

import os
import re
import signal
from pathlib import Path

import pytest
import yaml

from tests.support import eventually
from tests.support.lifecycle import condition, label, name_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "lifecycle"
VARIABLES = {
    "TIDEWHEEL_LOCAL_RUNNERS": 1,
    "TIDEWHEEL_RUNNER_CODE": EXAMPLE / "handlers.py",
    "TIDEWHEEL_RUN_LEASE_SECONDS": 4,
    "POLL_TIMEOUT": 30,
}


def test_the_example_lives_a_whole_life(site):
    governor, subject = (
        site.api.create(site.kind_of(body).path(), body)
        for body in yaml.safe_load_all((EXAMPLE / "sandbox.yaml").read_text())
    )
    ready = site.until(subject, lambda body: condition(body, "Ready")["status"] == "True")
    assert (ready["spec"]["vars"], ready["status"]["address"]) == (
        {"current_state": "started"},
        "https://alice.example.com",
    )
    assert [each["name"][:11] for each in ready["status"]["pendingActions"]] == ["alice-stop-"]
    assert label(ready, "governor") == name_of(governor)
    site.delete(subject)
    site.until_gone(subject)


def test_a_playbook_schedules_an_action_that_a_callback_finishes(site):
    pytest.importorskip("ansible")
    note = {"anarchy_subject_update": {"status": {"said": "{{ anarchy_action_callback_data.text }} {{ own }}"}}}
    provision = {
        "finishOnSuccessfulRun": False,
        "varSecrets": [{"name": site.secret(password="open-sesame")}],
        "tasks": [{"debug": {"msg": "It is {{ password }}."}}],
        "callbackHandlers": {"done": {"tasks": [note, {"anarchy_finish_action": None}]}},
    }
    create = {"tasks": [{"anarchy_schedule_action": {"action": "provision"}}]}
    subject = site.subject(site.governor({"create": create}, {"provision": provision}), {"own": "{{ 2 + 2 }}"})
    [action] = eventually(lambda: site.actions_of(subject), 60)
    assert site.call_back(action, body={"event": "done", "text": "{{ 1 + 1 }}"}).status == 200
    site.until_state(action, "successful")
    assert site.now(subject)["status"]["said"] == "{{ 1 + 1 }} {{ 2 + 2 }}"
    runs = {label(run, "event"): run["status"]["result"]["ansibleRun"] for run in site.runs_of(subject)}
    results = {event: run["plays"][0]["tasks"][0]["hosts"]["localhost"]["result"] for event, run in runs.items()}
    assert (name_of(results["create"]["action"]), results[None]["msg"]) == (name_of(action), "It is [redacted].")
    assert action["spec"]["callbackToken"] not in str(runs)


def test_the_run_of_a_killed_runner_is_retried(site):
    pytest.importorskip("ansible")
    hang = {"pause": {"seconds": 600}, "when": "anarchy_run.status.failures is undefined"}
    [run] = site.until_queue(site.subject(site.governor({"create": {"tasks": [hang]}})), 1)
    holder = label(site.until(run, lambda body: label(body, "runner").startswith("local_")), "runner")
    os.kill(int(re.search(rf"{holder} has started as process (\d+)", site.operator.log())[1]), signal.SIGKILL)
    assert site.until_state(run, "successful")["status"]["failures"] == 1
