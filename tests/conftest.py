"""Fixtures for tests against a real control plane, built on those of the pytest plugin.

Each pytest process has a cluster of its own, started by the first test that needs one. A process runs one test at a
time, so a test may restart the API server or watch every namespace without disturbing another.
"""

import gc
import os
import secrets
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support import Api, Operator  # noqa: E402
from tests.support.clock import ManualClock  # noqa: E402
from tests.support.kinds import define_kind, remove_kind, served_kind  # noqa: E402
from tidewheel.client.api import RestClient  # noqa: E402
from tidewheel.client.auth.loading import load_credentials  # noqa: E402
from tidewheel.local.isolation import environment_changes  # noqa: E402
from tidewheel.testing.proxy._proxy import Proxy  # noqa: E402

_OPERATORS = pytest.StashKey[list]()
_SCOPE_FLAGS = ("-n", "--namespace", "-A", "--all-namespaces")
_PEERING_FLAGS = ("--standalone", "-P", "--peering")


def pytest_configure(config):
    """Hide the machine's own cluster before any test module is imported, since some clients look at import."""
    folder = tempfile.TemporaryDirectory(prefix="tidewheel-tests-")
    config.add_cleanup(folder.cleanup)
    home = Path(folder.name)
    # An empty file rather than a missing one, which some clients pass over in favour of ~/.kube/config.
    nothing = home / "kubeconfig"
    nothing.write_text("apiVersion: v1\nkind: Config\nclusters: []\nusers: []\ncontexts: []\n")
    for name, value in environment_changes(os.environ, nothing, home / "kubectl").items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    # Or the operators under test would send their spans to the developer's collector.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    # The installed programs stay within reach. ~/.kube and the user's background cluster do not.
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ.update(HOME=str(home), XDG_STATE_HOME=str(home / "state"))
    # The control plane spends memory to save the CPU of collecting garbage. With one thread for each of its programs,
    # the tests need about a quarter less CPU, since several clusters share the cores.
    os.environ.update(GOGC="400", GOMEMLIMIT="1GiB", GOMAXPROCS="1")
    # A simulated container that has started does not crash.
    os.environ["TIDEWHEEL_MIN_UPTIME"] = "0s"
    # With Python's own thresholds, a quarter of a pytest process's time goes to searching its modules for garbage.
    gc.set_threshold(50_000, 10, 10)


def pytest_collection_finish():
    """The tests and all that they import last as long as the process, so no later collection need search them."""
    gc.freeze()


def pytest_collection_modifyitems(items):
    """The demos and the tutorial are the longest tests, and last by name. There they would leave other workers idle."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


@pytest.fixture(autouse=True)
def _own_environment():
    """Undo what a test does to the environment, so that every test starts with no cluster within reach."""
    with mock.patch.dict(os.environ):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for number, operator in enumerate(item.stash.get(_OPERATORS, []), 1):
            title = f"operator {number} ({operator.runtime})"
            report.sections.append((f"Log of {title}", operator.log()[-20_000:]))
            calls = "\n".join(f"{call.name} {call}"[:500] for call in operator.calls()[-50:])
            report.sections.append((f"Calls of {title}", calls))
    return report


@pytest.fixture(scope="session")
def cluster(tw_cluster):
    return tw_cluster


@pytest.fixture
def api(cluster):
    # An earlier test may have failed while it had one of these stopped.
    for component in (cluster.etcd, cluster.api_server):
        if component.pid is None:
            component.start()
    with Api(cluster.kubeconfig) as api:
        yield api


@pytest.fixture
def admission_policies(api):
    """Skip the test on a server that has no admission policies."""
    if api.version() < (1, 30):
        pytest.skip("Kubernetes has ValidatingAdmissionPolicies from 1.30.")


@pytest.fixture
def nodes(api, tw_nodes):
    """Simulate nodes for this test alone, since other tests write pods' status themselves.

    The annotation `tidewheel.dev/simulate` takes slow=2s, crash, fail, unpullable or unschedulable.
    """
    return tw_nodes


@pytest.fixture
def make_namespace(api):
    """Create a namespace and return its name.

    Namespaces are left for the cluster's end: deleting one costs the server a request for every kind it has.
    """

    def make(name=None, labels=None):
        name = name or f"test-{secrets.token_hex(4)}"
        api.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        return name

    return make


@pytest.fixture
def namespace(api, tw_namespace):
    return tw_namespace


@pytest.fixture
def made_kinds(cluster, api):
    """The test's custom kinds. They are removed afterwards, since each one slows discovery and holds a cache."""
    kinds = []
    yield kinds
    if kinds:
        cluster.etcd.start()
        cluster.api_server.start()
    for kind in kinds:
        remove_kind(kind)


@pytest.fixture
def make_kind(api, namespace, made_kinds):
    """Define a custom kind, ready for use. See `define_kind` for the options."""

    def make(status=True, namespaced=True, schema=None, **options):
        made_kinds.append(define_kind(api, namespace, status=status, namespaced=namespaced, schema=schema, **options))
        return made_kinds[-1]

    return make


@pytest.fixture
def widgets(make_kind):
    return make_kind()


@pytest.fixture
def builtin(api, namespace):
    """The helper for a kind that is already served: `builtin("secrets")`, `builtin("deployments", "apps/v1")`."""
    return lambda plural, api_version="v1": served_kind(api, api_version, plural, namespace)


@pytest.fixture
def proxy(cluster):
    """A fault-injecting proxy. Give `proxy.kubeconfig` to the client under test; `api` goes round it."""
    with Proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
async def client(proxy):
    """The product's client, as an administrator, by way of the proxy."""
    async with RestClient(load_credentials(str(proxy.kubeconfig))) as client:
        yield client


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def run_operator(request, cluster, namespace, made_kinds, tmp_path):
    """Start Kopf operator source under Tidewheel, or under Kopf itself.

    The source is dedented and given `kopf`, `record(name, **facts)`, NAMESPACE, and GROUP: that of the test's first
    custom kind, unless `group` says otherwise. `-n NAMESPACE` and `--standalone` are passed unless the arguments choose
    a scope or a peering, or `defaults` is false. A None in `env` unsets that variable.
    """
    operators = request.node.stash.setdefault(_OPERATORS, [])

    def run(source, *args, runtime="tidewheel", kubeconfig=None, env=None, group=None, defaults=True):
        arguments = [str(argument) for argument in args]
        flags = {argument.partition("=")[0] for argument in arguments}
        if defaults and flags.isdisjoint(_SCOPE_FLAGS):
            arguments += ["-n", namespace]
        if defaults and flags.isdisjoint(_PEERING_FLAGS):
            arguments += ["--standalone"]
        operator = Operator(
            tmp_path / f"operator-{len(operators) + 1}",
            source,
            arguments,
            runtime=runtime,
            group=group or (made_kinds[0].group if made_kinds else None),
            namespace=namespace,
            env={"KUBECONFIG": kubeconfig or cluster.kubeconfig, **(env or {})},
        )
        operators.append(operator)
        return operator

    yield run
    for operator in operators:
        operator.kill()


@pytest.fixture
def gate(tmp_path):
    """Lets a test decide when a handler may go on. `tests.support.sources` has the handler's side."""
    path = tmp_path / "gate"
    os.environ["GATE"] = str(path)
    return SimpleNamespace(open=path.touch, close=path.unlink)
