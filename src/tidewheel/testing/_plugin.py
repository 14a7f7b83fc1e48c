"""The pytest plugin. It imports and starts nothing until a test asks for one of its fixtures."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, cast

import pytest

if TYPE_CHECKING:
    from tidewheel.claims import Environment
    from tidewheel.local import Cluster, Component
    from tidewheel.testing._client import Client
    from tidewheel.testing._external.plugin import ExternalClusterPlugin
    from tidewheel.testing._operator import StartOperator
    from tidewheel.testing._replay.session import Replay, ReplayReport

_REPLAYED = "tidewheel-replay"
_CLAIM_NOTE = "tidewheel-claim"
_FAILURES = pytest.StashKey[list[BaseException]]()
_IMPORTED_CLIENTS = pytest.StashKey[list[Any]]()
_EXTERNAL: "pytest.StashKey[ExternalClusterPlugin]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tidewheel").addoption
    add("--tw-kopf", action="store_true", help="Run a Kopf operator's tests with Tidewheel in its place.")
    add("--tw-kubeconfig", metavar="FILE", help="Run the tests on this kubeconfig's cluster, and not on a local one.")
    add("--tw-context", metavar="NAME", help="The context to use, if the file of --tw-kubeconfig has several.")
    add(
        "--tw-cleanup-timeout",
        metavar="SECONDS",
        type=float,
        default=120.0,
        help="How long to wait for the tests' objects to leave the cluster of --tw-kubeconfig. By default 120.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tw_whole_cluster: under --tw-kubeconfig, work outside the test's namespaces.")
    if config.getoption("tw_kubeconfig") is not None:
        from tidewheel.testing._external.plugin import ExternalClusterPlugin

        config.stash[_EXTERNAL] = plugin = ExternalClusterPlugin(config)
        config.pluginmanager.register(plugin)
    elif config.getoption("tw_context") is not None:
        raise pytest.UsageError("--tw-context needs --tw-kubeconfig, which names the file that has the context.")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Under `--tw-kopf`, put Tidewheel in Kopf's place before any conftest.py can import it."""
    if early_config.known_args_namespace.tw_kopf:
        from tidewheel.kopf.alias import child_variables, install
        from tidewheel.objects.errors import TidewheelError

        try:
            install()
        except TidewheelError as error:
            raise pytest.UsageError("A plugin has imported Kopf already. Use `tidewheel exec pytest`.") from error
        patch = pytest.MonkeyPatch()
        early_config.add_cleanup(patch.undo)
        for name, value in child_variables().items():
            patch.setenv(name, value)


def pytest_collection_finish(session: pytest.Session) -> None:
    """Note the clients that modules created when they were imported, since those point at the machine's own cluster."""
    if sys.modules.keys() & {"kubernetes", "pykube", "tidewheel.client.public.backend"}:
        from tidewheel.testing._isolation import existing_clients

        session.config.stash[_IMPORTED_CLIENTS] = existing_clients()


@pytest.fixture(scope="session")
def tw_cluster(pytestconfig: pytest.Config) -> "Iterator[Cluster]":
    """A real control plane on loopback, shared by the tests of this process, or the cluster of `--tw-kubeconfig`."""
    from tidewheel.local import Cluster

    if (plugin := pytestconfig.stash.get(_EXTERNAL, None)) is None:
        with Cluster() as cluster:
            yield cluster
        return
    plugin.cluster.check_access()
    plugin.is_used = True
    with plugin.cluster.cleaning_up():
        yield plugin.cluster


@pytest.fixture
def tw_namespace(tw_cluster: "Cluster") -> Iterator[str]:
    """The name of a new namespace."""
    from tidewheel.testing._client import Client
    from tidewheel.testing._external.cluster import ExternalCluster

    name = f"test-{os.urandom(4).hex()}"
    body: dict[str, Any] = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    if isinstance(tw_cluster, ExternalCluster):
        body["metadata"]["labels"] = tw_cluster.run_labels
        with tw_cluster.cleaning_up():
            Client(tw_cluster).create(body)
            yield name
        return
    # An earlier test may have failed while it had one of these stopped.
    for component in (tw_cluster.etcd, tw_cluster.api_server):
        if component.pid is None:
            component.start()
    # It is left for the cluster's end: deleting a namespace costs the server a request for every kind it has.
    Client(tw_cluster).create(body)
    yield name


@pytest.fixture
def tw_client(tw_cluster: "Cluster", tw_namespace: str) -> "Client":
    """A blocking client with an administrator's permissions, which works in the test's namespace by default."""
    from tidewheel.testing._client import Client

    return Client(tw_cluster, tw_namespace)


@pytest.fixture
def tw_nodes(tw_cluster: "Cluster") -> "Iterator[Component]":
    """Simulated nodes for the length of this test, so that pods become ready. A named cluster uses its own nodes."""
    from tidewheel.testing._external.cluster import ExternalCluster, RealNodes

    if isinstance(tw_cluster, ExternalCluster):
        yield cast("Component", RealNodes())
        return
    tw_cluster.nodes.start()
    yield tw_cluster.nodes
    tw_cluster.nodes.stop()


@pytest.fixture
def tw_operator(pytestconfig: pytest.Config, tw_cluster: "Cluster", tw_namespace: str) -> "Iterator[StartOperator]":
    """Call it with an operator's modules to run them in this process until the test ends."""
    from tidewheel.testing._isolation import isolated
    from tidewheel.testing._operator import StartOperator

    with isolated(tw_cluster, pytestconfig.stash.get(_IMPORTED_CLIENTS, [])), ExitStack() as stack:
        yield StartOperator(tw_cluster, tw_namespace, stack)


@pytest.fixture
def tw_replay(request: pytest.FixtureRequest, tw_cluster: "Cluster", tw_namespace: str) -> "Iterator[Replay]":
    """Call it with a scenario and an operator, to replay the scenario with one fault at a time."""
    from tidewheel.testing._external.cluster import ExternalCluster, skip_as_local_only
    from tidewheel.testing._isolation import isolated
    from tidewheel.testing._replay.session import FAULTS_VARIABLE, Replay

    if isinstance(tw_cluster, ExternalCluster):
        skip_as_local_only("Fault replay")

    def publish(report: "ReplayReport") -> None:
        tried = len(report.passed) + len(report.failed)
        brief = f": {tried} of {len(report.possible)} faults tried, {len(report.failed)} failed"
        text = f"\n{report}\n" if request.config.get_verbosity() > 0 or os.environ.get(FAULTS_VARIABLE) else brief
        # A property reaches the terminal from a worker of pytest-xdist too.
        request.node.user_properties.append((_REPLAYED, text))

    with isolated(tw_cluster, request.config.stash.get(_IMPORTED_CLIENTS, [])):
        _, separator, name = request.node.nodeid.partition("::")
        yield Replay(tw_cluster, f"{os.path.relpath(request.path)}{separator}{name}", publish)


@pytest.fixture
def tw_claim(request: pytest.FixtureRequest) -> "Iterator[Callable[..., Environment]]":
    """Call it as `tidewheel.claims.claim` for an environment from your own cluster, held until the test ends."""
    from tidewheel.claims import claim

    plugin = request.config.stash.get(_EXTERNAL, None)
    defaults: dict[str, Any] = {} if plugin is None else {"kubeconfig": plugin.cluster.kubeconfig}
    request.node.stash[_FAILURES] = failures = list[BaseException]()
    with ExitStack() as stack:
        yield lambda provider, **options: stack.enter_context(claim(provider, **(defaults | options)))
        del request.node.stash[_FAILURES]
        for error in failures[:1]:
            # pytest throws no failure into a fixture, and has reported it before the claims can add their notes.
            reported = len(getattr(error, "__notes__", ()))
            stack.__exit__(type(error), error, None)
            request.node.user_properties += [(_CLAIM_NOTE, each) for each in getattr(error, "__notes__", ())[reported:]]


def pytest_exception_interact(node: pytest.Item | pytest.Collector, call: "pytest.CallInfo[Any]") -> None:
    """Tell `tw_claim` that its test has failed. pytest does not call this for a skip or an expected failure."""
    if _FAILURES in node.stash and call.excinfo is not None:
        node.stash[_FAILURES].append(call.excinfo.value)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    reports = [each for outcome in ("passed", "failed") for each in terminalreporter.getreports(outcome)]
    replays = [
        f"{report.nodeid}{text}"
        for report in reports
        for name, text in getattr(report, "user_properties", ())
        if name == _REPLAYED and report.when == "call"
    ]
    if replays:
        terminalreporter.section("fault replay")
        terminalreporter.write_line("\n".join(replays))
    # The report of a teardown that went well has no outcome.
    for report in (each for outcome in ("", "error") for each in terminalreporter.getreports(outcome)):
        if notes := [text for name, text in getattr(report, "user_properties", ()) if name == _CLAIM_NOTE]:
            terminalreporter.section(f"claims of {report.nodeid}")
            terminalreporter.write_line("\n".join(notes))
