"""A module's tests share one domain and one operator, unless they start operators of their own."""

import pytest

from tests.support.pools import Pools, installed


@pytest.fixture(scope="module")
def site(cluster):
    with installed(cluster) as site:
        yield site


@pytest.fixture(scope="module")
def shared_operator(cluster, site, tmp_path_factory):
    home = site.namespace()
    operator = site.operator(
        tmp_path_factory.mktemp("pools") / "operator", cluster.kubeconfig, home, "-A", "--metrics=127.0.0.1:0"
    )
    operator.home = home
    yield operator
    operator.kill()


@pytest.fixture
def pools(site, shared_operator, namespace):
    before = len(shared_operator.log())
    yield Pools(site, shared_operator.home, namespace)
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

    def start(kubeconfig=None, **env):
        folder, scope = tmp_path / f"operator-{len(started)}", ("-n", alone.namespace)
        started.append(alone.site.operator(folder, kubeconfig or cluster.kubeconfig, alone.home, *scope, **env))
        return started[-1]

    yield start
    for operator in started:
        operator.kill()
        print(operator.log())
    assert not any("Traceback" in operator.log() for operator in started)
