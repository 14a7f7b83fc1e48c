"""Real runners, local and remote, with the whole operator."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.lifecycle.pods.harness import RUNNER, name_of
from tests.support import eventually
from tests.support.processes import has_ended
from tidewheel.client.certificates import Authority

HANDLERS = """
import os, time
from tidewheel.lifecycle.runner import handler

@handler
def work(run):
    record("began", pid=os.getpid(), runner=run.vars["anarchy_run_pod_name"])
    while run.vars.get("wait") and not os.path.exists(os.environ["GATE"]):
        time.sleep(0.02)
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def start(own_harness, port, gate):
    own_harness.governors.create("work", {"subjectEventHandlers": {"create": {"function": "work"}}})

    def start(*arguments, source=HANDLERS, **env):
        listen = {"TIDEWHEEL_LIFECYCLE_LISTEN": f"127.0.0.1:{port}"}
        return own_harness.start(source, "-m", "tidewheel.lifecycle", *arguments, **listen, **env)

    return start


@pytest.fixture
def tls(tmp_path):
    authority = Authority("test")
    certificate, key = authority.issue_server(["127.0.0.1"]).write(tmp_path, "api")
    (tmp_path / "ca.crt").write_bytes(authority.certificate)
    files = {"CERT": certificate, "KEY": key, "CA": tmp_path / "ca.crt"}
    return {f"TIDEWHEEL_LIFECYCLE_TLS_{name}": path for name, path in files.items()}


def started(operator, count):
    """The processes of the local runners so far, by name."""

    def found():
        lines = re.findall(r"The local runner (\S+) has started as process (\d+)", operator.log())
        return len(lines) == count and {name: int(pid) for name, pid in lines}

    return eventually(found)


def states(harness):
    return sorted(run["metadata"]["labels"][RUNNER] for run in harness.runs.list())


def test_local_runners_are_restarted_and_drained(own_harness, start, gate):
    operator = start(TIDEWHEEL_LOCAL_RUNNERS=2)
    killed, *_ = started(operator, 2).items()
    os.kill(killed[1], signal.SIGKILL)
    living = {name: psutil.Process(pid) for name, pid in started(operator, 3).items() if name != killed[0]}
    assert len(living) == 2
    own_harness.subjects.create("slow", {"governor": "work", "vars": {"wait": True}})
    [call] = eventually(lambda: operator.calls("began"))
    assert states(own_harness) == [call["runner"]]
    busy = living.pop(call["runner"])

    os.kill(operator.pid, signal.SIGTERM)
    eventually(lambda: all(map(has_ended, living.values())) and "Stopping after the run in hand" in operator.log())
    gate.open()
    assert operator.wait() == 0
    assert has_ended(busy)
    assert [run["status"]["result"]["status"] for run in own_harness.runs.list()] == ["successful"]


def test_a_local_runner_and_its_handler_end_with_a_killed_operator(own_harness, start, tls, tmp_path):
    """The handler comes from a module this time, and the API has TLS."""
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "chores.py").write_text(f"from recorder import record\n{HANDLERS}")
    source = f"import sys; sys.path.append({str(tmp_path / 'code')!r}); import chores"
    folder = own_harness.folder / "operator-0"
    operator = start(source=source, TIDEWHEEL_LOCAL_RUNNERS=None, PYTHONPATH=folder, **tls)
    own_harness.subjects.create("slow", {"governor": "work", "vars": {"wait": True}})
    [call] = eventually(lambda: operator.calls("began"))
    processes = [psutil.Process(pid) for pid in (call["pid"], *started(operator, 1).values())]
    operator.stop(signal=signal.SIGKILL)
    eventually(lambda: all(map(has_ended, processes)))


def test_local_runners_load_handlers_as_the_operator_did(tmp_path):
    for name in ("by_path", "by_name", "main"):
        (tmp_path / f"{name}.py").write_text(f"from tidewheel.lifecycle.runner import handler\nhandler('{name}')(id)\n")
    with (tmp_path / "main.py").open("a") as main:
        main.write("from tidewheel.runtime.loader import load\nload(['by_path.py'], ['by_name'])\n")
        main.write("from tidewheel.lifecycle.local_runners import _handler_code\nprint(*_handler_code()[0])\n")
    env = {**os.environ, "ANARCHY_COMPONENT": "runner"}
    printed = subprocess.check_output([sys.executable, "main.py"], cwd=tmp_path, env=env, text=True)
    assert printed.split() == [str(tmp_path / "main.py"), str(tmp_path / "by_path.py"), "-m", "by_name"]


def test_a_local_runner_finds_a_module_of_the_working_directory_without_putting_that_first(tmp_path):
    (tmp_path / "by_name.py").write_text("from tidewheel.lifecycle.runner import handler\nhandler('a')(id)\n")
    program = "from tidewheel.runtime.loader import load; load([], ['by_name'])\n"
    program += "from tidewheel.lifecycle.local_runners import _handler_code; print(_handler_code())"
    env = {**os.environ, "ANARCHY_COMPONENT": "runner"}
    printed = subprocess.check_output([sys.executable, "-P", "-c", program], cwd=tmp_path, env=env, text=True)
    assert printed == "(['-m', 'by_name'], [])\n"


@contextmanager
def running(command, env, log):
    with log.open("wb") as output:
        process = subprocess.Popen([sys.executable, "-m", *command], env={**os.environ, **env}, stderr=output)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def test_a_remote_runner_works_over_tls_until_its_token_is_revoked(own_harness, start, tls, port, tmp_path):
    operator, log = start(POLL_TIMEOUT=3600, **tls), tmp_path / "log"
    issued = dict(line.split("=") for line in own_harness.tokens("issue", "far").splitlines())
    address = {"ANARCHY_URL": f"https://127.0.0.1:{port}", "TIDEWHEEL_RUNNER_CA": tls["TIDEWHEEL_LIFECYCLE_TLS_CA"]}
    with running(["tidewheel", "runner", operator.file], issued | address, log):
        own_harness.subjects.create("first", {"governor": "work"})
        eventually(lambda: states(own_harness) == ["successful"])
        own_harness.tokens("revoke", "far")
        own_harness.subjects.create("second", {"governor": "work"})
        eventually(lambda: "refuses the token" in log.read_text())
        eventually(lambda: states(own_harness) == ["pending", "successful"])
    assert len(operator.calls("began")) == 1
    assert issued["RUNNER_TOKEN"] not in log.read_text() + operator.log()


def test_a_pods_command_works_until_its_run_limit(own_harness, start, port, tmp_path):
    """The test is the kubelet: it runs the pod's command with the pod's environment, but for the API's address."""
    harness, operator = own_harness, start()
    harness.runners.create("default", {"minReplicas": 0, "maxReplicas": 1, "runLimit": 1})
    for name in "abc":
        harness.subjects.create(name, {"governor": "work"})
    [pod] = harness.serving("default", 1)
    name, [container] = name_of(pod), pod["spec"]["containers"]
    env = {each["name"]: each.get("value") for each in container["env"]}
    env |= {"POD_NAME": name, "RUNNER_TOKEN": harness.token(name), "ANARCHY_URL": f"http://127.0.0.1:{port}"}
    running_state = {"name": "runner", "image": "", "imageID": "", "ready": True, "state": {"running": {}}}
    harness.pods.patch(name, {"status": {"phase": "Running", "containerStatuses": [running_state]}}, "status")
    with running([*container["command"], operator.file], env, tmp_path / "log"):
        eventually(lambda: harness.pods.get(name) is None)
    assert [call["runner"] for call in operator.calls("began")] == [name, name]
    harness.serving("default", 1, without=[pod])
    assert states(harness) == ["pending", "successful", "successful"]
