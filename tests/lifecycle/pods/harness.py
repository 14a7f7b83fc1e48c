"""The reconciler of runners alone in an operator, with a service that lets a test authenticate and retire pods.

Nothing else looks after the runs here, so a test labels them as the rest of the operator would.
"""

import base64
import json
from contextlib import suppress
from functools import partial

import urllib3
from click.testing import CliRunner

from tests.support import ApiError, Kind, Operator, eventually
from tidewheel.cli import main

DOMAIN = "pods.example.com"
RUNNER = f"{DOMAIN}/runner"
TERMINATING = f"{DOMAIN}/runner-terminating"
IMAGE = "example.com/tidewheel:1"
SIDECAR = {"name": "proxy", "image": "example.com/proxy"}

_SOURCE = """
import asyncio, dataclasses, os
from aiohttp import web
import tidewheel as tw

# As in a runner, importing the package then declares nothing.
os.environ["ANARCHY_COMPONENT"] = "runner"
from tidewheel.lifecycle.api.auth import authenticate
from tidewheel.lifecycle.controllers.runners import declare
from tidewheel.lifecycle.pods import retirement
from tidewheel.lifecycle.settings import Settings
del os.environ["ANARCHY_COMPONENT"]

settings = Settings.from_env(os.environ)
declare(settings)

uses = {"v1/Pod": ["get", "patch", "delete"], "v1/Secret": ["get", "patch"]}

@tw.service(watches=retirement.runner_watches(settings), uses=uses)
async def probe(ctx):
    async def answer(request):
        asked = await request.json()
        if "pod" in asked:
            return web.json_response(retirement.pod_exists(ctx, settings, asked["pod"]))
        if "header" in asked:
            caller = await authenticate(ctx, settings, asked["header"])
            return web.json_response(caller and dataclasses.asdict(caller))
        pod = ctx, settings, asked["caller"]["runner"], asked["caller"]["pod_ref"]
        if "successful" in asked:
            return web.json_response(await retirement.count_run(*pod, asked["successful"]))
        return web.json_response(await retirement.delete_if_retiring(*pod))

    server = web.ServerRunner(web.Server(answer, access_log=None))
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    record("listening", port=server.addresses[0][1])
    try:
        await asyncio.Future()
    finally:
        await server.cleanup()
"""


class Harness:
    def __init__(self, api, namespace, folder, kubeconfig):
        self.namespace, self.folder, self._kubeconfig = namespace, folder, kubeconfig
        core, own = partial(Kind, api, "", "v1"), partial(Kind, api, DOMAIN, "v1")
        self.pods = core("pods", "Pod", namespace)
        self.secrets = core("secrets", "Secret", namespace)
        self.accounts = core("serviceaccounts", "ServiceAccount", namespace)
        self.events = core("events", "Event", namespace)
        self.runners = own("anarchyrunners", "AnarchyRunner", namespace)
        self.runs = own("anarchyruns", "AnarchyRun", namespace)
        self.governors = own("anarchygovernors", "AnarchyGovernor", namespace)
        self.subjects = own("anarchysubjects", "AnarchySubject", namespace)
        self.operators = []
        self.accounts.create("by-hand")

    def start(self, source=_SOURCE, *arguments, **env):
        settings = {
            "KUBECONFIG": self._kubeconfig,
            "ANARCHY_DOMAIN": DOMAIN,
            "OPERATOR_NAMESPACE": self.namespace,
            "RUNNER_IMAGE": IMAGE,
            "TIDEWHEEL_LOCAL_RUNNERS": 0,
            **env,
        }
        folder, arguments = (
            self.folder / f"operator-{len(self.operators)}",
            [*arguments, "-n", self.namespace, "--standalone"],
        )
        operator = Operator(folder, source, arguments, runtime="tidewheel", group=None, namespace=None, env=settings)
        self.operators.append(operator)
        return operator

    def close(self):
        for operator in self.operators:
            operator.kill()

    def clear(self):
        for kind in (self.runners, self.subjects, self.runs, self.pods, self.secrets):
            for body in kind.list():
                with suppress(ApiError):
                    kind.delete(name_of(body), force=True, gracePeriodSeconds=0)

    def ask(self, **question):
        operator = self.operators[-1]
        eventually(lambda: operator.calls("listening") or not operator.running)
        assert operator.running, operator.log()
        url = f"http://127.0.0.1:{operator.calls('listening')[0]['port']}/"
        reply = urllib3.request("POST", url, json=question, retries=False, timeout=30)
        assert reply.status == 200, operator.log()
        return json.loads(reply.data)

    def authenticate(self, runner, host, token):
        return self.ask(header=f"Bearer {runner}:{host}:{token}")

    def caller(self, pod):
        """Who the API takes one of the reconciler's pods for."""
        token = eventually(lambda: self.token(name_of(pod)))
        return eventually(lambda: self.authenticate(pod["metadata"]["labels"][RUNNER], name_of(pod), token))

    def token(self, pod_name):
        secret = self.secrets.get(f"{pod_name}-token")
        return secret and base64.b64decode(secret["data"]["token"]).decode()

    def tokens(self, *arguments, code=0):
        """The output of `tidewheel tokens`."""
        options = ["-n", self.namespace, "--kubeconfig", str(self._kubeconfig)]
        result = CliRunner().invoke(main, ["tokens", *arguments, *options], env={"ANARCHY_DOMAIN": DOMAIN})
        assert result.exit_code == code, result.output
        return result.output

    def pod_by_hand(self, name, runner, token, *, before=(), restart="Always", **container):
        env = [] if token is None else [{"name": "RUNNER_TOKEN", "value": token}]
        container = {"name": "runner", "image": IMAGE, "env": env, **container}
        spec = {"serviceAccountName": "by-hand", "restartPolicy": restart, "containers": [*before, container]}
        return self.pods.create(name, spec, labels=runner and {RUNNER: runner})

    def pods_of(self, runner, *more):
        found = self.pods.list(labelSelector=",".join([f"{RUNNER}={runner}", *more]))
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def serving(self, runner, count, *, without=()):
        """Wait until it has exactly so many pods that are not retiring, each with its Secret."""

        def settled():
            pods = self.pods_of(runner, f"!{TERMINATING}")
            assert len(pods) == count
            assert not set(map(name_of, pods)) & set(map(name_of, without))
            assert all(self.token(name_of(pod)) for pod in pods)
            return [pods]

        return eventually(settled)[0]

    def run(self, name, state="pending", **labels):
        return self.runs.create(name, {"subject": {"name": "subject"}}, labels={RUNNER: state, **labels})

    def assign(self, run, state):
        self.runs.patch(run, {"metadata": {"labels": {RUNNER: state}}})

    def status(self, runner):
        return self.runners.get(runner)["status"]

    def ready(self, runner, reason):
        """Wait until its `Ready` condition has this reason for the current spec, and return that condition."""

        def condition():
            body = self.runners.get(runner)
            [found] = body["status"]["conditions"]
            assert (found["reason"], found["observedGeneration"]) == (reason, body["metadata"]["generation"]), found
            return found

        return eventually(condition)


def name_of(body):
    return body["metadata"]["name"]


def simulating(what):
    return {"metadata": {"annotations": {"tidewheel.dev/simulate": what}}}


def outlived_by_sidecar():
    """The status of a pod whose runner has crashed, while `SIDECAR` goes on."""
    states = {SIDECAR["name"]: {"running": {}}, "runner": {"terminated": {"exitCode": 3}}}
    common = {"image": IMAGE, "imageID": "", "ready": False, "restartCount": 0}
    statuses = [{"name": name, "state": state, **common} for name, state in states.items()]
    return {"status": {"phase": "Running", "containerStatuses": statuses}}
