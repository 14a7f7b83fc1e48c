import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.readiness.helpers import FAILED, POD_SPEC, READY, UNREADY, waiting_for
from tests.support import eventually


@pytest.fixture
def spawn(proxy, namespace):
    @contextmanager
    def spawn(*arguments, **streams):
        command = [sys.executable, "-m", "tidewheel", "wait", "-n", namespace, *arguments]
        env = {**os.environ, "KUBECONFIG": str(proxy.kubeconfig), "TERM": "xterm", "CI": "", "COLUMNS": "120"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        with subprocess.Popen(command, env=env, text=True, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    return spawn


@pytest.mark.parametrize(
    ("arguments", "code", "stdout", "said"),
    [
        ("pod/ready --timeout 1d", 0, "pod/ready condition met\n", ""),
        ("pod/ready pod/failed -o name", 1, "pod/ready\n", "Failed: 1 of 2."),
        ("pod/failed --no-fail-fast --timeout 0", 3, "", "PodFailed"),
        ("pod/absent --timeout 0 -o yaml", 3, "", "NotFound"),
        ("pod/absent --optional --timeout=-1s", 0, "", ""),
        ("pod/crashing --grace 1ms", 1, "", "not healed within"),
        ("pod/ready --settle 1h --timeout 0", 3, "pod/ready condition met\n", "unchanged for 1h"),
        ("pods -l app=none --min-count 2 --timeout 0", 3, "", "pod (app=none)"),
        ("pod/ready --context absent", 2, "", "absent"),
    ],
)
def test_each_end_has_its_exit_code(wait, pods, arguments, code, stdout, said):
    pods.add("ready"), pods.add("failed", FAILED), pods.add("crashing", waiting_for("CrashLoopBackOff"))
    result = wait(arguments)
    assert (result.exit_code, result.stdout) == (code, stdout)
    assert said in result.stderr if said else not result.stderr


def test_a_refusal_exits_with_2_and_names_the_permission_to_grant(wait, proxy):
    proxy.answer(403, path="/pods$")
    result = wait("pod/a")
    assert (result.exit_code, "Grant the verb 'list'" in result.stderr) == (2, True)


POD = "{apiVersion: v1, kind: Pod, metadata: {name: a}}"
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
BAD_INPUT = [
    ("", None, "Say what to wait for"),
    ("pods -l 'a in b'", None, "at character 3"),
    ("pods --field-selector a", None, "field selector 'a'"),
    ("pods --all=maybe", None, "neither true nor false"),
    ("pod/a --timeout 5x", None, "'--timeout'"),
    ("pod/a --settle -1s", None, "'--settle'"),
    ("pod/a --for 'jsonpath={.a[}'", None, "at character 5"),
    ("pod/a --min-ready 101%", None, "'--min-ready'"),
    ("deploy/a --min-ready 1 --for create", None, "--for=ready"),
    ("pod/a -n Prod", None, "not a namespace"),
    ("pod/a --rules absent.yaml", None, "absent.yaml"),
    ("-f absent.yaml", None, "absent.yaml"),
    ("-f -", "# nothing\n", "no objects in standard input"),
    ("-f -", "a: b\nc: [", "standard input, line"),
    ("-f -", ALIASES, "aliases expand"),
    ("-f - --min-ready 1", POD, "the manifests hold none"),
    ("-k . -f -", POD, "in one way"),
    ("-k . --min-count 2", None, "cannot be used with -k"),
    ("--chart -", POD, "not an Armada document"),
    ("--chart - -l a", None, "--selector cannot be used"),
]


def test_bad_input_exits_with_2_before_any_request(wait, proxy):
    for arguments, stdin, said in BAD_INPUT:
        result = wait(arguments, stdin)
        assert (result.exit_code, said in result.stderr) == (2, True), (arguments, result.stderr)
    assert proxy.requests() == []


def test_a_chart_that_matches_nothing_passes_and_says_so(wait):
    result = wait("--chart -", json.dumps({"schema": "armada/Chart/v2", "data": {"wait": {"labels": {"app": "typo"}}}}))
    assert (result.exit_code, "Nothing matched" in result.stderr) == (0, True)


def test_a_charts_timeout_gives_way_to_the_callers(wait, pods):
    def chart(timeout):
        return json.dumps({"schema": "armada/Chart/v1", "data": {"wait": {"timeout": timeout, "labels": {"app": "x"}}}})

    assert wait("--chart -", chart(0)).exit_code == wait("--chart - --timeout 0", chart(900)).exit_code == 3
    pods.add("a")
    assert wait("--chart -", chart(900)).stdout == "pod/a condition met\n"


def test_rules_apply_and_an_assumption_is_reported(wait, widgets, tmp_path):
    widgets.create("w")
    widgets.patch("w", {"status": {"colour": "blue"}}, "status")
    rules, named = tmp_path / "rules.yaml", f"widgets.{widgets.group}/w --timeout 0"
    rules.write_text(f"kind: Widget.{widgets.group}\nready: {{path: .status.colour, equals: red}}\n")
    assert "assumed ready" in wait(named).stderr
    assert [wait(f"{named} {more}").exit_code for more in ("", "--strict", f"--rules {rules}")] == [0, 3, 3]


def test_a_secrets_content_is_shown_only_when_objects_are_asked_for(wait, builtin):
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"key": "aHVudGVyMg=="}}
    builtin("secrets").create("s", data=manifest["data"], annotations={"applied": json.dumps(manifest)})
    for more in ("", "--for delete", "--for jsonpath=.data.key=x", "--for jsonpath=.data=x", "--for jsonpath=.data.*"):
        assert "aHVudGVy" not in wait(f"-f - --timeout 0 {more}", json.dumps(manifest)).output
    assert json.loads(wait("secret/s -o json").stdout)["data"] == manifest["data"]


def test_a_log_gets_one_line_for_each_change(spawn, pods, namespace):
    def next_line():
        return process.stderr.readline().partition("] ")[2].partition(" (")[0].strip()

    pods.add("quiet"), pods.add("a", UNREADY), pods.add("b", UNREADY)
    with spawn("pods", "--all") as process:
        assert [next_line(), next_line()] == [f"pod/{name} in {namespace}: progressing" for name in "ab"]
        pods.kind.patch("a", {"metadata": {"labels": {"no": "news"}}})
        pods.kind.delete("b")
        assert next_line() == f"pod/b in {namespace}: no longer counts"
        pods.set("a", READY)
        assert [next_line(), next_line()] == [f"pod/a in {namespace}: ready", ""]
        assert (process.wait(), process.stdout.read()) == (0, "pod/a condition met\npod/quiet condition met\n")


def test_a_terminal_gets_a_live_table_and_its_cursor_back_on_an_interrupt(spawn, pods):
    def shown(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 2**16))
        return text.encode() in screen

    pods.add("a"), pods.add("b", UNREADY)
    screen, (ours, theirs) = bytearray(), os.openpty()
    os.set_blocking(ours, False)
    with os.fdopen(ours), os.fdopen(theirs), spawn("pods", "--all", stderr=theirs) as process:
        eventually(lambda: shown("1 of 2 ready") and shown("pod/b") and shown("NotReady"))
        pods.set("b", waiting_for("", state={"waiting": {"reason": "ErrImagePull", "message": "no [/such] image"}}))
        eventually(lambda: shown("no [/such] image"))
        process.send_signal(signal.SIGINT)
        eventually(lambda: shown("\x1b[?25h") and process.poll() is not None)
    assert (process.returncode, b"pod/a" in screen, b"Traceback" in screen) == (130, False, False)


def test_a_wait_that_passes_at_once_loads_nothing_heavy(proxy):
    command = [sys.executable, "-X", "importtime", "-m", "tidewheel", "wait", "--kubeconfig", proxy.kubeconfig]
    imports = subprocess.run([*command, "ns/default"], capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert loaded & {"httptools", "aiohttp", "rich", "cryptography", "tidewheel.runtime"} == {"httptools"}
    assert "tidewheel.kopf" not in loaded


def workload(api_version, kind, simulate=None, **spec):
    labels = {"app": kind.lower()}
    metadata = {"labels": labels, "annotations": {"tidewheel.dev/simulate": simulate} if simulate else {}}
    pod = {**POD_SPEC, "restartPolicy": "Never" if kind == "Job" else "Always"}
    spec |= {"template": {"metadata": metadata, "spec": pod}} | (
        {} if kind == "Job" else {"selector": {"matchLabels": labels}}
    )
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "app"}, "spec": spec}


@pytest.fixture
def apply(cluster, namespace, nodes):
    def apply(*bodies):
        text = "\n---\n".join(map(json.dumps, bodies)).replace("{", "# An object.\n{", 1)
        command = [cluster.kubectl, "apply", "--kubeconfig", cluster.kubeconfig, "-n", namespace, "--validate=false"]
        subprocess.run([*command, "-f", "-"], input=text, text=True, check=True, capture_output=True)
        return text

    return apply


def test_what_was_applied_is_awaited_under_the_real_controllers(apply, wait, builtin):
    apps = [workload("apps/v1", kind, replicas=2) for kind in ("Deployment", "StatefulSet")]
    result = wait("-f - --min-uptime 1s", apply(*apps, workload("apps/v1", "DaemonSet"), workload("batch/v1", "Job")))
    assert (result.exit_code, len(result.stdout.splitlines())) == (0, 4)
    assert builtin("deployments", "apps/v1").get("app")["status"]["availableReplicas"] == 2


def test_a_failed_job_ends_the_wait_and_is_traced_to_its_container(apply, wait):
    result = wait("-f - -q", apply(workload("batch/v1", "Job", "fail", backoffLimit=0)))
    assert (result.exit_code, "container main: exited with code" in result.stderr) == (1, True), result.stderr
