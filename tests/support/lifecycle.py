"""A lifecycle installation in a namespace of its own, and runners that a test plays by hand over HTTP."""

import json
import secrets
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property

import urllib3

from tests.support.api import Api, ApiError
from tests.support.kinds import Kind, install_declared_crds
from tests.support.processes import Process
from tidewheel.lifecycle.crds import crds
from tidewheel.lifecycle.settings import Settings
from tidewheel.testing import eventually

D = "anarchy.gpte.redhat.com"
EVERY_EVENT = {"create": {}, "update": {}, "delete": {}}
CALLED_BACK = {"finishOnSuccessfulRun": False, "callbackHandlers": {"progress": {}, "done": {}}}


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def name_of(body):
    return body["metadata"]["name"]


def label(body, key):
    return body["metadata"].get("labels", {}).get(f"{D}/{key}")


def ref_to(body):
    identity = {key: body["metadata"][key] for key in ("name", "namespace", "uid")}
    return {"apiVersion": body["apiVersion"], "kind": body["kind"], **identity}


def owned_by(body):
    return [{key: value for key, value in ref_to(body).items() if key != "namespace"} | {"controller": True}]


def condition(body, name):
    return {each["type"]: each for each in body["status"]["conditions"]}[name]


def install(cluster):
    install_declared_crds(cluster, crds(Settings()))


class LifecycleOperator(Process):
    """`tidewheel run -m tidewheel.lifecycle`, on a free port."""

    def __init__(self, log, env):
        super().__init__(
            [sys.executable, "-m", "tidewheel", "run", "--standalone", "-m", "tidewheel.lifecycle"], log, env
        )

    @cached_property
    def url(self):
        return self.until_logged(r"The lifecycle API listens on .*?(http\S+:\d+)\s")[1]


class LifecycleInstallation:
    """One namespace. `subjects`, `actions` and the like are its kinds, and `operator` is the process started last."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.api = cluster, folder, Api(cluster.kubeconfig)
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.api.create("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self.governors, self.subjects, self.actions, self.runs = (
            Kind(self.api, D, "v1", f"anarchy{kind.lower()}s", f"Anarchy{kind}", self.namespace)
            for kind in ("Governor", "Subject", "Action", "Run")
        )
        self.pods, self.secrets, self.events = (
            Kind(self.api, "", "v1", f"{kind.lower()}s", kind, self.namespace) for kind in ("Pod", "Secret", "Event")
        )
        with suppress(ApiError):
            Kind(self.api, "", "v1", "serviceaccounts", "ServiceAccount", self.namespace).create("default")
        self.processes = []
        self.http = urllib3.PoolManager(retries=False, timeout=30, maxsize=16)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        self.http.clear()
        for kind in (self.subjects, self.actions, self.runs, self.pods):
            self.empty(kind)
        self.api.__exit__()

    @property
    def operator(self):
        return self.processes[-1]

    def start(self, kubeconfig=None, **variables):
        defaults = {
            "KUBECONFIG": kubeconfig or self.cluster.kubeconfig,
            "OPERATOR_NAMESPACE": self.namespace,
            "TIDEWHEEL_LIFECYCLE_LISTEN": "127.0.0.1:0",
            "TIDEWHEEL_LOCAL_RUNNERS": 0,
            "POLL_TIMEOUT": 0.2,
        }
        log = self.folder / f"operator-{len(self.processes) + 1}.log"
        self.processes.append(LifecycleOperator(log, defaults | variables))
        return self.operator

    def empty(self, kind):
        for body in kind.list():
            with suppress(ApiError):
                kind.delete(name_of(body), force=True)

    def governor(self, events=None, actions=None, **spec):
        spec = {"subjectEventHandlers": events or {}, "actions": actions or {}, **spec}
        return self.governors.create(f"governor-{secrets.token_hex(3)}", spec)

    def subject(self, governor, variables=None, *, name=None, metadata=None, **spec):
        spec = {"governor": name_of(governor), **({} if variables is None else {"vars": variables}), **spec}
        return self.subjects.create(name or f"subject-{secrets.token_hex(3)}", spec, metadata=metadata)

    def action(self, subject, action, *, name=None, labels=None, **spec):
        spec = {"action": action, "subjectRef": {"name": name_of(subject)}, **spec}
        return self.actions.create(name or f"action-{secrets.token_hex(3)}", spec, labels=labels)

    def kind_of(self, body):
        return getattr(self, f"{body['kind'].removeprefix('Anarchy').lower()}s")

    def now(self, body):
        """The object as it is now, or None."""
        return self.kind_of(body).get(name_of(body))

    def until(self, body, test):
        """The object, once it passes the test."""

        def passes():
            current = self.now(body)
            assert current is not None
            assert test(current), json.dumps({**current, "metadata": {**current["metadata"], "managedFields": None}})
            return current

        return eventually(passes)

    def until_gone(self, body):
        eventually(lambda: self.now(body) is None)

    def until_idle(self, subject):
        def is_idle(body):
            status = body["status"]
            is_current = status["observedGeneration"] == body["metadata"]["generation"]
            return is_current and status["runs"]["active"] == [] and "activeAction" not in status

        return self.until(subject, is_idle)

    def until_state(self, body, state):
        """Wait until a run or an action is in this state, and return it."""
        is_run = body["kind"] == "AnarchyRun"
        return self.until(body, lambda now: (label(now, "runner") if is_run else now["status"]["state"]) == state)

    def until_queue(self, subject, length):
        """Wait until the subject's queue has so many runs, and return them."""
        queue = self.until(subject, lambda body: len(body["status"]["runs"]["active"]) == length)["status"]["runs"]
        return [self.runs.get(ref["name"]) for ref in queue["active"]]

    def until_event(self, body, reason):
        selector = f"involvedObject.uid={body['metadata']['uid']},reason={reason}"
        return eventually(lambda: self.events.list(fieldSelector=selector))[0]

    def runs_of(self, subject):
        return self.runs.list(labelSelector=f"{D}/subject={name_of(subject)}")

    def actions_of(self, subject):
        return self.actions.list(labelSelector=f"{D}/subject={name_of(subject)}")

    def change(self, body, **sections):
        return self.kind_of(body).patch(name_of(body), sections)

    def mark(self, body, key, value=""):
        return self.change(body, metadata={"labels": {f"{D}/{key}": value}})

    def delete(self, body, **options):
        self.kind_of(body).delete(name_of(body), **options)

    def secret(self, namespace=None, **values):
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
        secret = self.secrets.within(namespace or self.namespace).create(f"s-{secrets.token_hex(3)}", stringData=texts)
        return name_of(secret)

    def runner(self, *, heartbeats=False, via=None):
        """A pod as Anarchy makes them, for the test to play."""
        name, token = f"runner-{secrets.token_hex(3)}", secrets.token_hex(12)
        container = {"name": "runner", "image": "runner", "env": [{"name": "RUNNER_TOKEN", "value": token}]}
        pod = self.pods.create(name, {"containers": [container]}, labels={f"{D}/runner": "default"})
        return Runner(self, pod, token, heartbeats, via)

    def send(self, method, path, body=None, *, token=None, headers=None, via=None):
        """Call the lifecycle API. `body` is sent as JSON, unless it is bytes."""
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        return self.http.request(method, (via or self.operator).url + path, body=content, headers=headers)

    def call_back(self, action, name=None, body=None, **options):
        options.setdefault(
            "token", self.until(action, lambda now: now["spec"]["callbackToken"])["spec"]["callbackToken"]
        )
        path = "/".join(["/action", name_of(action), *([name] if name else [])])
        return self.send("POST", path, {} if body is None else body, **options)


class Runner:
    def __init__(self, lifecycle, pod, token, heartbeats, via):
        self.lifecycle, self.pod, self.name, self.via = lifecycle, pod, name_of(pod), via
        self.token = f"default:{self.name}:{token}"
        self.heartbeats = heartbeats
        self.assignment = None

    def send(self, method, path, body=None, **headers):
        if self.heartbeats:
            headers["Tidewheel-Runner"] = "1"
            if self.assignment and path != "/run":
                headers["Tidewheel-Attempt"] = self.assignment["tidewheel"]["attempt"]
        return self.lifecycle.send(method, path, body, token=self.token, headers=headers, via=self.via)

    def ask(self):
        response = self.send("GET", "/run")
        assert response.status == 200, response.data
        self.assignment = response.json() or self.assignment
        return response.json()

    def take(self):
        """Wait for a run, and return it. `assignment` is all that came with it."""
        return eventually(self.ask)["run"]

    def until_blocked(self, subject):
        """Ask for work and get none, until the subject says why. Return what it says."""

        def message():
            if self.ask() is not None:
                raise RuntimeError(f"The run {self.assignment['run']['name']} was handed out.")
            ready = condition(self.lifecycle.now(subject), "Ready")
            return ready["reason"] == "RunFailed" and ready["message"]

        return eventually(message)

    def post(self, status="successful", **result):
        result = {"rc": 0 if status == "successful" else 2, "status": status, **result}
        return self.send("POST", f"/run/{self.assignment['run']['name']}", {"result": result})

    def report(self, status="successful", **result):
        response = self.post(status, **result)
        assert (response.status, response.data) == (200, b'{"success":true}')
        return self.assignment["run"]

    def do(self, status="successful", **result):
        self.take()
        return self.report(status, **result)

    def beat(self):
        return self.send("POST", f"/run/{self.assignment['run']['name']}/heartbeat")

    def patch(self, **patch):
        return self.send("PATCH", f"/run/subject/{self.assignment['subject']['name']}", {"patch": patch})

    def request_action(self, key=None, **body):
        headers = {"Idempotency-Key": key} if key else {}
        return self.send("POST", f"/run/subject/{self.assignment['subject']['name']}/actions", body, **headers)

    def schedule(self, action, **body):
        response = self.request_action(action=action, **body)
        assert response.status == 200, response.data
        return response.json()["result"]
