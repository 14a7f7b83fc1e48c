"""All tests share one pools operator. Each has a namespace, which its kubeconfig's context names."""

import gc
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from tests.support import Api, ApiError
from tests.support.charts import claimant_rules, log_in_with
from tests.support.kinds import define_kind, remove_kind
from tests.support.pools import Pools, installed
from tidewheel.cli import main


@pytest.fixture(scope="package")
def operator(cluster, tmp_path_factory):
    with installed(cluster) as site:
        home = site.namespace()
        operator = site.operator(tmp_path_factory.mktemp("claims") / "operator", cluster.kubeconfig, home)
        operator.site, operator.home = site, home
        yield operator
        operator.kill()


@pytest.fixture
def log_in(namespace, tmp_path):
    """Make a copy of a kubeconfig the user's own, with the test's namespace and perhaps another token."""

    def log_in(kubeconfig, token=None):
        config = yaml.safe_load(kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = namespace
        if token is not None:
            config["users"][0]["user"] = {"token": token}
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        os.environ["KUBECONFIG"] = str(tmp_path / "kubeconfig")

    return log_in


@pytest.fixture
def pools(operator, cluster, namespace, log_in, tmp_path):
    log_in(cluster.kubeconfig)
    os.environ.update(XDG_STATE_HOME=str(tmp_path / "state"), TMPDIR=str(tmp_path))
    os.environ.update(OPERATOR_DOMAIN=operator.site.domain, ANARCHY_DOMAIN="absent.example.com")
    return Pools(operator.site, operator.home, namespace)


@pytest.fixture
def provider(pools):
    """Its Thing is ready if `size` is above zero, and no more than 5 is allowed."""
    size = {"type": "integer", "maximum": 5}
    return pools.provider(
        parameters=[
            {"name": "size", "default": {"value": 1}, "allowUpdate": True, "validation": {"openAPIV3Schema": size}},
            {"name": "version", "validation": {"openAPIV3Schema": {"type": "string", "enum": ["15", "16"]}}},
        ],
        statusSummaryTemplate={"THING": "{{ resources[0].state.metadata.name }}", "size": "{{ size | int }}"},
    )


@pytest.fixture(scope="package")
def claimant_role(tmp_path_factory):
    return json.dumps(claimant_rules(tmp_path_factory.mktemp("helm")))


@pytest.fixture
def claimant(pools, claimant_role, api, cluster, log_in, tmp_path):
    """Give the user only the chart's claimant role, and return their token."""
    rules = json.loads(claimant_role.replace("poolboy.gpte.redhat.com", pools.domain))
    _, token = log_in_with(rules, api, cluster.kubeconfig, pools.namespace, tmp_path)
    log_in(cluster.kubeconfig, token)
    return token


@pytest.fixture(scope="package")
def environment_kind(operator):
    site = operator.site
    kind = define_kind(site.api, None, kind="Environment", group=site.domain)
    yield kind
    remove_kind(kind)


@pytest.fixture
def shop(pools, claimant, environment_kind, api, builtin, cluster, monkeypatch):
    """A provider with the summary and the resource of an EnvironmentClass's, and a user with the claimant role.

    A thread plays the Environments' controller while `shop.runs` is set. It fails the tag `bad`.
    The healthCheck ignores generations, so it is up to the client not to believe an old failure.
    """
    monkeypatch.setattr("tidewheel.claims.status.ENVIRONMENT_GROUP", pools.domain)
    accounts = builtin("serviceaccounts")
    accounts.create("copy")
    token = api.create(accounts.path("copy", "token"), {"spec": {}})["status"]["token"]
    builtin("secrets").create("access", stringData={"token": token})
    defaults = {"tag": "1", "labels": {}, "sleep": {}}
    name = pools.provider(
        override=pools.override(kind="Environment"),
        parameters=[{"name": key, "default": {"value": each}, "allowUpdate": True} for key, each in defaults.items()],
        template={
            "enable": True,
            "definition": {"spec": {"parameters": {k: f"{{{{ {k} | object }}}}" for k in defaults}}},
        },
        readinessCheck="status is defined and status.ready and status.generation == metadata.generation",
        healthCheck="status is not defined or not status.failed",
        lifespan={"maximum": "3d"},
        copyOutputs=True,
        statusSummaryTemplate={
            "TAG": "{{ resources[0].state.status.tag | default('') }}",
            "kubeconfig": {"namespace": "copy-1", "token": {"secretKeyRef": {"name": "access", "key": "token"}}},
        },
    )
    environments, runs, ended = environment_kind.within(pools.namespace), threading.Event(), threading.Event()

    def control():
        with Api(cluster.kubeconfig) as own:
            while not ended.wait(0.05):
                for body in (kind := replace(environments, api=own)).list():
                    if runs.is_set() and body.get("status") != (status := environment_status(body)):
                        with suppress(ApiError):
                            kind.replace({**body, "status": status}, "status")

    runs.set()
    (thread := threading.Thread(target=control)).start()
    yield SimpleNamespace(name=name, token=token, environments=environments, runs=runs)
    ended.set()
    thread.join()


def environment_status(body):
    parameters, generation = body["spec"]["parameters"], body["metadata"]["generation"]
    asleep, tag = parameters["sleep"].get("asleep", False), parameters["tag"]
    ready = not asleep and tag != "bad"
    values = {"Ready": ready, "Asleep": asleep, "Stalled": tag == "bad"}
    conditions = [
        {"type": name, "status": str(each), "observedGeneration": generation} for name, each in values.items()
    ]
    return {"conditions": conditions, "ready": ready, "failed": tag == "bad", "tag": tag, "generation": generation}


@pytest.fixture
def faults(pools, proxy, log_in):
    """The proxy, which the claimant now goes through."""
    log_in(proxy.kubeconfig)
    return proxy


@pytest.fixture
def tidewheel(pools):
    """Run the command in this process. It must start no other, since our threads would take the SIGCHLD."""
    yield lambda arguments: CliRunner().invoke(main, shlex.split(arguments), catch_exceptions=False)
    gc.unfreeze()


@pytest.fixture
def spawn(pools):
    """Start the command in a session of its own, with pipes unless others are given."""
    started = []

    def spawn(*arguments, program=("-m", "tidewheel"), **options):
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        command = [sys.executable, *program, *arguments]
        started.append(subprocess.Popen(command, text=True, start_new_session=True, **options))
        return started[-1]

    # A shell starts background jobs with SIGINT ignored, and the command would respect that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield spawn
    signal.signal(signal.SIGINT, before)
    for process in started:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
