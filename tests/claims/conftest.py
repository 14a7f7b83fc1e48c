"""All tests share one pools operator. Each has a namespace, which its kubeconfig's context names."""

import gc
import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml
from click.testing import CliRunner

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
def pools(operator, cluster, namespace, log_in):
    log_in(cluster.kubeconfig)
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
