"""Tests share one domain and one operator. Those that start operators of their own share a second domain."""

import json
from contextlib import ExitStack
from dataclasses import replace

import pytest

from tests.support import Api
from tests.support.charts import claimant_rules, log_in_with
from tests.support.pools import Pools, installed


@pytest.fixture(scope="package")
def site(cluster):
    with installed(cluster) as site:
        yield site


@pytest.fixture(scope="package")
def shared_operator(cluster, tmp_path_factory):
    with installed(cluster) as site:
        home, folder = site.namespace(), tmp_path_factory.mktemp("pools") / "operator"
        operator = site.operator(folder, cluster.kubeconfig, home, "-A", "--metrics=127.0.0.1:0")
        operator.site, operator.home = site, home
        yield operator
        operator.kill()


@pytest.fixture
def pools(shared_operator, namespace):
    before = len(shared_operator.log())
    yield Pools(shared_operator.site, shared_operator.home, namespace)
    log = shared_operator.log()[before:]
    print(log)
    assert "Traceback" not in log


@pytest.fixture
def alone(site, namespace):
    """Objects with a home of their own, and no operator yet."""
    return Pools(site, site.namespace(), namespace)


@pytest.fixture
def start(cluster, alone, tmp_path):
    """Start an operator for `alone`. Keywords go in its environment."""
    started = []

    def start(kubeconfig=None, *arguments, **env):
        folder, scope = tmp_path / f"operator-{len(started)}", ("-n", alone.namespace, *arguments)
        started.append(alone.site.operator(folder, kubeconfig or cluster.kubeconfig, alone.home, *scope, **env))
        return started[-1]

    yield start
    for operator in started:
        operator.kill()
        print(operator.log())
    assert not any("Traceback" in operator.log() for operator in started)


@pytest.fixture(scope="package")
def claimant_role(tmp_path_factory):
    return json.dumps(claimant_rules(tmp_path_factory.mktemp("helm")))


@pytest.fixture
def as_claimant(claimant_role, cluster, api, tmp_path):
    """Make `pools.claims` act as the claimant. `pools.approvals` is the same kind for an administrator."""

    def as_claimant(pools):
        granted = json.loads(claimant_role.replace("poolboy.gpte.redhat.com", pools.domain))
        pools.kubeconfig, token = log_in_with(granted, api, cluster.kubeconfig, pools.namespace, tmp_path)
        client = stack.enter_context(Api(cluster.kubeconfig, token=token))
        pools.approvals, pools.claims = pools.claims, replace(pools.claims, api=client)
        return pools

    with ExitStack() as stack:
        yield as_claimant
