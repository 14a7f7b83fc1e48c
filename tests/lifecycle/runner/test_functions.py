"""Python handlers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lifecycle.runner.fake_api import CALLBACK_TOKEN, Runner
from tests.support import eventually
from tidewheel.lifecycle.runner import handler
from tidewheel.objects.errors import TidewheelError


def evaluated(server, code, **options):
    return server.run({"function": "evaluate", "vars": {"code": code}}, **options)


@pytest.fixture
def describe(server, tmp_path):
    def describe(**options):
        out = tmp_path / "facts"
        result = server.run({"function": "describe", "vars": {"out": str(out)}}, **options)
        assert result == {"rc": 0, "status": "successful"}
        return json.loads(out.read_text())

    return describe


def test_the_run_of_an_event(describe):
    facts = describe(governor={"vars": {"a": "{{ 6 * 7 }}", "b": 1}}, subject={"b": 2})
    assert (facts["vars"]["a"], facts["vars"]["b"], facts["subject"]["vars"]) == ("{{ 6 * 7 }}", 2, {"b": 2})
    expected = {"subject_name": "db", "governor_name": "postgres", "namespace": "labs", "event": "create"}
    expected |= {"action": None, "callback_data": None, "previous_state": None, "failures": 0, "has_ansible": False}
    assert {key: facts[key] for key in expected} == expected
    assert "RUNNER_TOKEN" not in facts["environ"]


def test_the_run_of_a_callback(describe):
    kind = {"type": "actionCallback", "name": "done", "vars": {"anarchy_action_callback_data": {"a": 1}}}
    facts = describe(action={}, run={"handler": kind})
    expected = {"event": None, "action": "start", "action_name": "db-start-x", "callback_name": "done"}
    expected |= {"callback_data": {"a": 1}, "callback_token": CALLBACK_TOKEN}
    assert {key: facts[key] for key in expected} == expected


def test_nothing_carries_over(describe):
    first, second = describe(), describe()
    assert (second["calls"], second["files"], "LEFT_BEHIND" in second["environ"]) == (1, [], False)
    eventually(lambda: not Path(first["output_dir"]).exists())


def test_the_five_operations_from_an_async_handler(server):
    assert server.run({"function": "operate"}, action={}) == {
        "rc": 0,
        "status": "successful",
        "continueAction": {"after": "2041-01-01T00:00:00Z", "vars": {"step": 2}},
        "finishAction": {"state": "error"},
        "deleteSubject": {"removeFinalizers": True},
    }
    assert [request.body for request in server.seen("schedule")] == [
        {"action": "stop", "after": "2040-01-02T00:00:00Z", "vars": {"a": 1}, "cancel": ["start"]},
        {"cancel": ["destroy"]},
    ]
    patch = {"metadata": {"labels": {"a": "b"}}, "spec": {"vars": {"next": "db-next-x"}}}
    assert [request.body for request in server.seen("update")] == [{"patch": patch | {"skip_update_processing": True}}]


def test_failed_gives_its_message_and_drops_what_was_recorded(server):
    result = server.run({"function": "operate"}, action={"then_fail": True})
    assert result == {"rc": 1, "status": "failed", "statusMessage": "not after all"}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("{}['size']", "KeyError: 'size'"),
        ("sys.exit(0)", "SystemExit: 0"),
        ("os._exit(3)", "exited with code 3"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "ended by a signal"),
        ("raise Failed('\\udcff')", "?"),
        ("run.continue_action(1, vars={'a': 'x' * 300_000})", "under 256 KiB"),
        ("run.update_subject(vars={'a': 'x' * 1_100_000})", "limit of 1 MiB"),
    ],
)
def test_any_other_ending_fails_the_run(server, code, words):
    result = evaluated(server, code, action={})
    assert (result["rc"], result["status"]) == (1, "failed")
    assert words in result["statusMessage"]


@pytest.mark.parametrize("name", ["unregistered", "all_five", "os.system", "handlers:unregistered"])
def test_only_registered_names_can_be_reached(server, name):
    message = server.run({"function": name})["statusMessage"]
    assert message.startswith(f"No handler function is registered as {name!r}. This runner has describe, ")


def test_a_handler_cannot_have_both_a_function_and_tasks(server):
    assert "only one" in server.run({"function": "nothing", "tasks": [{"debug": None}]})["statusMessage"]


def test_output_and_tracebacks_are_logged_without_secrets(server, runner):
    code = "print('x' * 200_000); print('it is', run.vars['p'], end=''); raise OSError(run.vars['p'])"
    result = evaluated(server, code, subject={"p": "swordfish"}, secrets=["swordfish"])
    assert result["statusMessage"] == "OSError: [redacted]"
    assert "it is [redacted]" in runner.log()
    assert 'handlers.py", line' in runner.log()
    assert "swordfish" not in runner.log()


def test_a_runner_without_ansible(own_server, tmp_path, handlers):
    hidden = ("-c", "import sys; sys.modules['ansible'] = None; from tidewheel.__main__ import main; main()")
    (tmp_path / "more.py").write_text("from tidewheel.lifecycle.runner import handler\nhandler('more')(lambda run: 0)")
    env = {"TIDEWHEEL_RUNNER_CODE": f"{handlers}, more", "OUTPUT_DIR": tmp_path / "scratch"}
    with Runner(own_server.url, tmp_path, launcher=hidden, env=env):
        assert own_server.run({"function": "more"})["status"] == "successful"
        assert own_server.run({})["status"] == "successful"
        assert "tidewheel[lifecycle]" in own_server.run("tasks: [{debug: }]")["statusMessage"]
        scratch = evaluated(own_server, "raise Failed(run.output_dir.parent)")["statusMessage"]
        assert scratch == str(tmp_path / "scratch")


def test_importing_the_package_imports_no_ansible():
    code = "import sys, tidewheel.lifecycle.runner as r; print(r.__all__, 'ansible' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['Failed', 'Run', 'handler'] False\n"


def test_a_bad_registration_is_refused(monkeypatch):
    def generator(run):
        yield

    monkeypatch.setattr("tidewheel.lifecycle.runner.handlers.REGISTERED", {})
    handler("taken")(lambda run: 1)
    for name, function, words in [
        ("taken", lambda run: 2, "Two handlers are named 'taken'"),
        ("a", lambda: None, "takes one argument"),
        ("b", generator, "has a yield"),
        ("", lambda run: None, "needs a name"),
    ]:
        with pytest.raises(TidewheelError, match=words):
            handler(name)(function)


def test_bytes_that_are_not_text_are_refused_and_not_stored_garbled(server):
    code = "run.update_subject(status={'key': bytes([254, 237])})"
    result = server.run({"function": "evaluate", "vars": {"code": code}})
    assert result["statusMessage"].startswith("status holds bytes that are not UTF-8 text.")
    assert not server.seen("update")
