"""Leases, time limits, signals and a failing API: when a handler must be stopped, and what is posted."""

import json
import os
import signal
import ssl
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.lifecycle.runner.fake_api import DROP, HANG, FakeApi, Runner, assignment, environment, tasks_of
from tests.support import eventually
from tests.support.processes import by_name, has_ended, names_of
from tidewheel.lifecycle.protocol import GRACE_SECONDS, HEARTBEAT_SECONDS, read_assignment
from tidewheel.lifecycle.runner._client import RunLease
from tidewheel.lifecycle.settings import Settings

NOTHING = {"function": "nothing"}


class Held:
    """A run that waits at a gate, with a child and a daemon."""

    def __init__(self, server, folder, **terms):
        self._out = folder / "held"
        self.offer = server.offer(assignment({"function": "hold", "vars": {"out": str(self._out)}}, **terms))
        self.path = f"/run/{self.offer['run']['metadata']['name']}"
        eventually(self._out.exists)
        self.processes = by_name(json.loads(self._out.read_text()))

    def release(self):
        Path(f"{self._out}.gate").touch()

    def is_dead(self):
        return all(map(has_ended, self.processes.values()))


@pytest.fixture
def hold(tmp_path):
    held = []
    yield lambda server, **terms: held.append(Held(server, tmp_path, **terms)) or held[-1]
    for process in (process for run in held for process in run.processes.values()):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def has_no_result(server, held):
    """The runner has gone on to another run, so it is done with this one."""
    server.script.clear()
    assert server.run(NOTHING)["status"] == "successful"
    return held.path not in [request.path for request in server.seen("result")]


def test_heartbeats_keep_a_run_beyond_its_lease_and_survive_a_fault(server, hold):
    server.script["heartbeat"].once.append(503)
    held = hold(server, leaseSeconds=2)
    eventually(lambda: len(server.seen("heartbeat")) >= 5)
    held.release()
    assert server.result_of(held.offer)["status"] == "successful"
    beat = server.seen("heartbeat")[0]
    assert (beat.path, beat.body) == (f"{held.path}/heartbeat", None)
    assert beat.headers["Tidewheel-Attempt"] == held.offer["tidewheel"]["attempt"]


def test_a_finished_handler_leaves_only_what_has_a_session_of_its_own(server, hold):
    held = hold(server)
    held.release()
    server.result_of(held.offer)
    server.run(NOTHING)
    eventually(lambda: has_ended(held.processes["child"]))
    assert not has_ended(held.processes["daemon"])


@pytest.mark.parametrize("answer", [400, DROP], ids=["taken away", "cut off"])
def test_a_run_that_is_lost_is_killed_and_not_reported(server, hold, answer):
    held = hold(server, leaseSeconds=1.5)
    server.script["heartbeat"].always = answer
    eventually(held.is_dead)
    assert has_no_result(server, held)


def test_a_heartbeat_that_hangs_does_not_hold_up_the_next(server, hold):
    server.script["heartbeat"].once.extend([HANG] * 2)
    held = hold(server, leaseSeconds=3)
    eventually(lambda: len(server.seen("heartbeat")) >= 9)
    held.release()
    assert server.result_of(held.offer)["status"] == "successful"


def test_the_default_lease_outlasts_half_a_minute_without_heartbeats_and_leaves_a_whole_grace_period():
    told, terms = [], {"leaseSeconds": Settings().lease_seconds, "leaseUsedSeconds": 1}
    offer = read_assignment(json.dumps(assignment(NOTHING, **terms)).encode())
    RunLease(offer, 1, None, SimpleNamespace(send=told.append)).release()
    [deadlines] = told
    assert deadlines["stop"] > HEARTBEAT_SECONDS + 30
    assert deadlines["kill"] == pytest.approx(deadlines["stop"] + GRACE_SECONDS)
    assert deadlines["kill"] < terms["leaseSeconds"]


@pytest.mark.parametrize("cause", ["taken away", "cut off", "time limit"])
def test_a_handler_that_is_stopped_can_clean_up_and_does_not_count_as_done(server, tmp_path, cause):
    out, limit = tmp_path / "out", 1 if cause == "time limit" else None
    handler = {"function": "tidy_up", "vars": {"out": str(out)}}
    offer = server.offer(assignment(handler, leaseSeconds=4, timeLimitSeconds=limit))
    eventually(out.exists)
    if limit:
        assert "time limit" in server.result_of(offer)["statusMessage"]
    else:
        server.script["heartbeat"].always = 400 if cause == "taken away" else DROP
        server.run(NOTHING)
        assert server.results[offer["run"]["metadata"]["name"]].empty()
    assert json.loads(out.read_text()) == "cleaned"


def test_a_handler_that_ignores_sigterm_is_killed(server, tmp_path):
    code = "signal.signal(signal.SIGTERM, signal.SIG_IGN); tell(run, os.getpid()); time.sleep(600)"
    out = tmp_path / "out"
    server.offer(assignment({"function": "evaluate", "vars": {"code": code, "out": str(out)}}, leaseSeconds=1.5))
    processes = by_name({"handler": json.loads(eventually(lambda: out.exists() and out.read_text()))})
    server.script["heartbeat"].always = DROP
    eventually(lambda: all(map(has_ended, processes.values())))


def test_the_lease_holds_while_the_runner_is_stopped(server, runner, hold):
    held = hold(server, leaseSeconds=1.5)
    os.killpg(runner.process.pid, signal.SIGSTOP)
    try:
        eventually(held.is_dead)
    finally:
        os.killpg(runner.process.pid, signal.SIGCONT)
    assert has_no_result(server, held)


def test_the_time_limit_fails_the_run_and_shows_where_it_was(server):
    server.run("tasks: [{debug: }]")
    result = server.run("tasks: [{name: stuck, pause: {seconds: 600}}]", timeLimitSeconds=1.5)
    assert (result["status"], result["statusMessage"]) == ("failed", "The run was stopped at its time limit of 1.5s.")
    assert tasks_of(result) == {"stuck": None}


def test_the_time_limit_ends_a_request_that_keeps_failing(server):
    server.script["schedule"].always = 503
    assert "time limit" in server.run({"function": "operate"}, action={}, timeLimitSeconds=0.3)["statusMessage"]


def test_the_minimum_duration_holds_back_the_result_while_heartbeats_go_on(server):
    offer = server.offer(assignment(NOTHING, minRunSeconds=600, leaseSeconds=1.5))
    eventually(lambda: len(server.seen("heartbeat")) >= 2)
    assert not server.seen("result")
    server.script["heartbeat"].always = 400
    assert server.run(NOTHING, minRunSeconds=0.05)["status"] == "successful"
    assert server.results[offer["run"]["metadata"]["name"]].empty()


def test_a_result_is_posted_until_it_is_answered(server):
    server.script["result"].once.extend([500, DROP, DROP, 503])
    assert server.run(NOTHING)["status"] == "successful"
    assert len(server.seen("result")) == 5


def test_a_refused_result_is_not_posted_again(server, runner):
    server.script["result"].once.append(400)
    server.offer(assignment(NOTHING))
    server.run(NOTHING)
    assert len(server.seen("result")) == 2
    assert "The result was not accepted: 400" in runner.log()


def test_a_server_without_terms_is_served_plainly(server):
    offer = assignment(NOTHING)
    del offer["tidewheel"]
    assert server.result_of(server.offer(offer))["status"] == "successful"
    assert "Tidewheel-Attempt" not in server.seen("result")[0].headers


def test_the_runner_outlasts_refusals_and_malformed_answers_and_says_so_once(server, runner):
    server.run(NOTHING)
    eventually(lambda: server.requests[-1].kind == "poll")
    server.script["poll"].once.extend([403, 403, 403, 500])
    server.waiting.put({"unexpected": 1})
    server.waiting.put(None)
    assert server.run(NOTHING)["status"] == "successful"
    assert runner.log().count("refuses the token of runner-1") == 1
    assert "not a run" in runner.log()


def test_a_runner_asks_again_after_a_poll_has_timed_out(own_server, tmp_path, handlers):
    with Runner(own_server.url, tmp_path, handlers, env={"REQUEST_TIMEOUT": 1, "POLL_TIMEOUT": 0.001}) as runner:
        runner.wait_for_log("TimeoutError")
        assert own_server.run(NOTHING)["status"] == "successful"


def test_sigterm_lets_the_current_run_finish(own_server, tmp_path, handlers, hold):
    with Runner(own_server.url, tmp_path, handlers) as runner:
        held = hold(own_server)
        runner.process.terminate()
        runner.wait_for_log("Stopping after the run in hand")
        held.release()
        assert own_server.result_of(held.offer)["status"] == "successful"
        assert runner.process.wait(30) == 0
        assert (len(own_server.seen("poll")), list(runner.work.iterdir())) == (1, [])


def test_an_idle_runner_leaves_in_the_middle_of_a_poll(own_server, tmp_path):
    with Runner(own_server.url, tmp_path, env={"REQUEST_TIMEOUT": 600}) as runner:
        eventually(lambda: own_server.seen("poll"))
        descendants = runner.descendants()
        runner.process.terminate()
        assert runner.process.wait(30) == 0
        eventually(lambda: all(map(has_ended, descendants)))
        assert list(runner.work.iterdir()) == []


def test_sigkill_of_the_runner_ends_every_process_of_a_playbook(own_server, tmp_path):
    started = tmp_path / "started"
    with Runner(own_server.url, tmp_path) as runner:
        own_server.offer(assignment({"tasks": [{"shell": f"(setsid sleep 600 &); touch {started}; sleep 600"}]}))
        eventually(started.exists, timeout=60)
        eventually(lambda: names_of(runner.descendants()).count("sleep") == 2)
        descendants = runner.descendants()
        os.killpg(runner.process.pid, signal.SIGKILL)
        eventually(lambda: all(map(has_ended, descendants)))
        assert list(runner.work.iterdir()) == []


def test_the_runner_ends_with_the_operator_that_started_it(own_server, tmp_path, handlers, hold):
    with Runner(own_server.url, tmp_path, handlers) as runner:
        held, descendants = hold(own_server), runner.descendants()
        runner.parent_pipe.close()
        runner.process.wait(30)
        eventually(lambda: held.is_dead() and all(map(has_ended, descendants)))
        assert not own_server.seen("result")


def certificate(path):
    """Write a certificate and its key, and beside it its CA with the suffix .ca. Both fail strict verification."""
    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("CN=ca", "CN=api")}
    extensions = (
        x509.BasicConstraints(True, None),
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]),
    )
    for (name, key), extension, file in zip(keys.items(), extensions, (path.with_suffix(".ca"), path), strict=True):
        names = map(x509.Name.from_rfc4514_string, ("CN=ca", name))
        made = x509.CertificateBuilder(*names, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        made = made.add_extension(extension, critical=False).sign(keys["CN=ca"], hashes.SHA256())
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        file.write_bytes(made.public_bytes(pem) + private)
    return path


@pytest.mark.parametrize("trusted", ["api.ca", "api.pem"])
def test_https_is_verified_against_the_given_ca(tmp_path, handlers, trusted):
    tls, own, ca = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), certificate(tmp_path / "api.pem"), tmp_path / trusted
    tls.load_cert_chain(certificate(tmp_path / "other.pem"))
    with FakeApi(tls) as server, Runner(server.url, tmp_path, handlers, env={"TIDEWHEEL_RUNNER_CA": ca}) as runner:
        runner.wait_for_log("CERTIFICATE_VERIFY_FAILED")
        assert not server.requests
        tls.load_cert_chain(own)
        assert server.run(NOTHING)["status"] == "successful"


@pytest.mark.parametrize(
    ("args", "env", "words"),
    [
        ([], {"RUNNER_TOKEN": None}, "RUNNER_TOKEN is not set"),
        ([], {"TIDEWHEEL_RUNNER_PARENT_FD": 987}, "which is not open"),
        (["missing.py"], {}, "'missing.py' does not exist"),
    ],
)
def test_a_bad_start_names_its_cause(own_server, tmp_path, args, env, words):
    command = [sys.executable, "-m", "tidewheel", "runner", *args]
    done = subprocess.run(command, env=environment(own_server.url, tmp_path, **env), capture_output=True, text=True)
    assert done.returncode == 1
    assert words in done.stderr
    assert "Traceback" not in done.stderr
