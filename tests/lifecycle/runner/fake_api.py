"""A fake of the lifecycle API on loopback, and real runner processes that take runs from it."""

import itertools
import json
import os
import queue
import select
import subprocess
import sys
import textwrap
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import yaml

from tests.support import eventually

TOKEN = "runner-token-5f1c09"
CALLBACK_TOKEN = "callback-token-77ab"
NEW_CALLBACK_TOKEN = "callback-token-of-the-new-action"
DROP = "drop the connection"
HANG = "say nothing until the caller gives up"
_numbers = itertools.count(1)


def assignment(handler=None, *, governor=None, subject=None, action=None, run=None, **terms):
    """An answer to `GET /run`. `subject` and `action` are vars. With an action it is an action's run."""
    number = next(_numbers)

    def body(kind, name, spec):
        metadata = {"name": name, "namespace": "labs", "uid": f"uid-{name}"}
        return {"apiVersion": "anarchy.gpte.redhat.com/v1", "kind": kind, "metadata": metadata, "spec": spec}

    kind = {"type": "subjectEvent", "name": "create"} if action is None else {"type": "action"}
    run_spec = {"subject": {"name": "db", "vars": subject or {}}, "handler": kind, **(run or {})}
    answer = {
        "handler": yaml.safe_load(textwrap.dedent(handler)) if isinstance(handler, str) else handler or {},
        "governor": body("AnarchyGovernor", "postgres", governor or {}),
        "subject": body("AnarchySubject", "db", {"governor": "postgres", "vars": subject or {}}),
        "run": body("AnarchyRun", f"db-run-{number}", run_spec),
        "tidewheel": {"attempt": f"attempt{number}", "leaseSeconds": 120, "timeLimitSeconds": None, **terms},
    }
    answer["subject"]["vars"] = subject or {}
    if action is not None:
        spec = {"action": "start", "vars": action, "callbackToken": CALLBACK_TOKEN}
        spec["callbackUrl"] = "https://api.example.com/action/db-start-x"
        answer["action"] = body("AnarchyAction", "db-start-x", spec)
    return answer


@dataclass
class Request:
    kind: str
    path: str
    headers: dict
    body: object


@dataclass(frozen=True)
class FromProxy:
    """A response that lacks the API's header."""

    status: int
    content_type: str = "text/html"
    body: str = "<html>This is the ingress.</html>"


PROXY_RESPONSES = [
    *map(FromProxy, (200, 302, 400, 401, 403, 409, 429)),
    FromProxy(200, "application/json", '{"message": "ok"}'),
    FromProxy(400, "text/plain", "Bad Request"),
    FromProxy(404, "text/plain; charset=utf-8", "404 page not found\n"),
]


@dataclass
class Script:
    """What to answer instead of 200: each of `once` one time, and then `always`, which may depend on the request."""

    once: deque = field(default_factory=deque)
    always: object = None


class FakeApi(ThreadingHTTPServer):
    """The kinds of request are poll, heartbeat, result, schedule and update."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.waiting = queue.Queue()
        self.results = defaultdict(queue.Queue)
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        self.requests = []
        self.script = defaultdict(Script)
        self.marks = True

    def seen(self, kind):
        return [request for request in self.requests if request.kind == kind]

    def offer(self, answer):
        self.results[answer["run"]["metadata"]["name"]]
        self.waiting.put(answer)
        return answer

    def result_of(self, answer):
        return self.results[answer["run"]["metadata"]["name"]].get(timeout=120)

    def run(self, *args, **options):
        return self.result_of(self.offer(assignment(*args, **options)))

    def handle_error(self, request, client_address):
        """Runners are killed in mid-request on purpose."""

    def __exit__(self, *_):
        self.waiting.put(None)
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind = {"GET": "poll", "PATCH": "update"}.get(self.command) or {
            "heartbeat": "heartbeat",
            "actions": "schedule",
        }.get(self.path.rpartition("/")[2], "result")
        request = Request(kind, self.path, dict(self.headers), json.loads(data or "null"))
        script = self.server.script[kind]
        status = script.once.popleft() if script.once else script.always
        status = status(request) if callable(status) else status
        self.server.requests.append(request)
        if status == HANG:
            self.rfile.read(1)
        if status in (DROP, HANG):
            self.close_connection = True
            return
        if isinstance(status, FromProxy):
            self._send(status.status, status.content_type, status.body, marked=False)
        elif status:
            self._send(status, "text/plain; charset=utf-8", f"refused with {status}", self.server.marks)
        else:
            self._send(200, "application/json", json.dumps(self._answer(request)), self.server.marks)

    def _send(self, status, content_type, text, marked):
        data = text.encode()
        self.send_response(status)
        if marked:
            self.send_header("Tidewheel-Api", "1")
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PATCH = do_GET

    def _answer(self, request):
        if request.kind == "poll":
            # Like the real API, it gives no run to a runner that has hung up.
            while not select.select([self.connection], [], [], 0)[0]:
                with suppress(queue.Empty):
                    return self._unless_hung_up(self.server.waiting.get(timeout=0.2))
            raise ConnectionResetError
        if request.kind == "result":
            self.server.results[request.path.rpartition("/")[2]].put(request.body["result"])
        if request.kind == "schedule" and "action" in request.body:
            spec = {**request.body, "callbackToken": NEW_CALLBACK_TOKEN}
            return {"success": True, "result": {"metadata": {"name": "db-next-x"}, "spec": spec}}
        if request.kind == "update":
            return {"success": True, "result": {"spec": {"vars": {"echo": "{{ 6 * 7 }}"}}, **request.body["patch"]}}
        return {"success": True}

    def _unless_hung_up(self, answer):
        if select.select([self.connection], [], [], 0)[0]:
            self.server.waiting.put(answer)
            raise ConnectionResetError
        return answer

    def log_message(self, *_):
        pass


def environment(url, folder, **extra):
    names = {"ANARCHY_URL": url, "RUNNER_NAME": "default", "POD_NAME": "runner-1", "HOSTNAME": "machine"}
    names |= {"RUNNER_TOKEN": TOKEN, "RUNNER_DIR": folder / "runner", **extra}
    return {name: str(value) for name, value in {**os.environ, **names}.items() if value is not None}


class Runner:
    def __init__(self, url, folder, *args, env=None, launcher=("-m", "tidewheel")):
        self.folder = folder
        self.work = folder / "runner" / "runs"
        self._log = folder / "log"
        # As under an operator, so that the runner ends with the tests however they end.
        theirs, ours = os.pipe()
        self.parent_pipe = os.fdopen(ours, "w")
        with self._log.open("w") as log, os.fdopen(theirs):
            self.process = subprocess.Popen(
                [sys.executable, *launcher, "runner", *map(str, args)],
                env=environment(url, folder, TIDEWHEEL_RUNNER_PARENT_FD=theirs, **(env or {})),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                pass_fds=[theirs],
            )

    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text):
        eventually(lambda: text in self.log())

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            self.process.kill()
        self.process.wait()
        self.parent_pipe.close()
        print(self.log()[-5000:])


def tasks_of(result):
    """The outcome on localhost of each task, by the task's name."""
    return {task["name"]: task["hosts"].get("localhost") for task in result["ansibleRun"]["plays"][0]["tasks"]}


def shown(result, position=-1):
    """What a debug task showed."""
    assert result["status"] == "successful", result.get("statusMessage")
    return result["ansibleRun"]["plays"][0]["tasks"][position]["hosts"]["localhost"]["result"]["msg"]
