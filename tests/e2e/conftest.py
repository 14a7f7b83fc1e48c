"""Fixtures for the tests that need real containers. `make e2e` sets up their cluster, and names it in E2E_TARGET.

The cluster may be a user's own, so a test reaches it only through its API server, and deletes what it creates.
"""

import os
import secrets
import sys

import pytest

from tests.e2e.harness.clusters import Target
from tests.e2e.harness.images import Images, released_source
from tests.e2e.harness.installations import Installation
from tests.e2e.harness.programs import program, run
from tests.e2e.harness.releases import Release
from tests.support import Api, ApiError, eventually

_NAMESPACES = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def cluster():
    if "E2E_TARGET" not in os.environ:
        pytest.exit("These tests need a cluster that runs containers. Run them with `make e2e`.", 4)
    return Target.from_json(os.environ["E2E_TARGET"])


@pytest.fixture(scope="session")
def images(cluster):
    return Images(cluster)


@pytest.fixture
def api(cluster):
    with Api(cluster.kubeconfig) as api:
        yield api


@pytest.fixture
def make_namespace(request, api):
    """Create a namespace that enforces the restricted Pod Security level, and return its name."""
    names = request.node.stash.setdefault(_NAMESPACES, [])

    def make(name=None, labels=None):
        name = name or f"e2e-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted", **(labels or {})}
        api.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        names.append(name)
        # A pod is refused until its ServiceAccount exists.
        eventually(lambda: api.list(f"/api/v1/namespaces/{name}/serviceaccounts"), 120)
        return name

    yield make
    for name in names:
        try:
            api.delete(f"/api/v1/namespaces/{name}")
        except ApiError as error:
            if error.status not in (404, 409):
                raise


@pytest.fixture
def namespace(make_namespace):
    return make_namespace()


def _command(cluster, tmp_path, *command):
    homes = {f"HELM_{each}_HOME": str(tmp_path / "helm") for each in ("CACHE", "CONFIG", "DATA")}

    def call(*arguments, **options):
        environment = {**os.environ, **homes, "KUBECONFIG": str(cluster.kubeconfig), **options.pop("env", {})}
        return run(*command, *arguments, env=environment, **options)

    return call


@pytest.fixture
def kubectl(cluster, tmp_path):
    """Run kubectl on the cluster, and return the finished process. A failure raises, unless `check` is false."""
    return _command(cluster, tmp_path, program("kubectl"))


@pytest.fixture
def helm(cluster, tmp_path):
    """Run Helm, in the same way as `kubectl`."""
    return _command(cluster, tmp_path, program("helm"))


@pytest.fixture
def tidewheel(cluster, tmp_path):
    """Run Tidewheel's command line, in the same way as `kubectl`."""
    return _command(cluster, tmp_path, sys.executable, "-m", "tidewheel")


@pytest.fixture
def install_chart(api, helm, images, make_namespace):
    """Install the chart and return its `Release`. By default it is today's, in a new namespace."""
    releases = []

    def install(values=None, image=None, chart=None, namespace=None):
        releases.append(Release(api, helm, images, namespace or make_namespace()))
        releases[-1].upgrade(values, image, chart)
        return releases[-1]

    yield install
    for release in releases:
        release.remove()


@pytest.fixture
def installation(api, kubectl, tidewheel, images, make_namespace, namespace):
    """A new namespace in which to deploy an operator from `tidewheel manifests`. It serves `namespace`."""
    made = Installation(api, kubectl, tidewheel, images, make_namespace(), namespace)
    yield made
    made.remove()


@pytest.fixture(scope="session")
def released_chart():
    with released_source() as source:
        yield source / "deploy/chart"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Add the pods, Events and logs of a failed test's namespaces to its report."""
    report = yield
    if report.failed and call.when != "teardown":
        for namespace in item.stash.get(_NAMESPACES, []):
            report.sections.extend(_describe(Target.from_json(os.environ["E2E_TARGET"]), namespace))
    return report


def _describe(cluster, namespace):
    def kubectl(*arguments):
        where = ("--kubeconfig", cluster.kubeconfig, "--namespace", namespace)
        result = run(program("kubectl"), *where, *arguments, check=False)
        return (result.stdout + result.stderr)[-12_000:]

    yield f"Pods in {namespace}", kubectl("get", "pods", "--output", "wide")
    yield f"Events in {namespace}", kubectl("events")
    for pod in kubectl("get", "pods", "--output", "name").split():
        yield f"Log of {pod} in {namespace}", kubectl("logs", pod, "--all-containers", "--tail", "80")
