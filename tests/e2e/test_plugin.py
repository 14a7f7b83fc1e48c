"""The pytest plugin on a cluster that runs containers."""

import os

import pytest

from tests.e2e.harness.programs import program
from tests.support import eventually
from tests.support.kinds import CRDS
from tests.support.user_projects import run_project


@pytest.fixture
def run_tests(cluster, namespace, tmp_path):
    """Run a user's tests, whose kinds are in a group named after the test's namespace."""

    def run(*arguments, **env):
        (folder := tmp_path / "bin").mkdir()
        (folder / "kubectl").symlink_to(program("kubectl"))
        env |= {"GROUP": f"{namespace}.example.com", "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
        result = run_project(tmp_path / "project", f"--tw-kubeconfig={cluster.kubeconfig}", *arguments, **env)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def crds(api, namespace):
    return [each for each in api.list(CRDS) if each["spec"]["group"] == f"{namespace}.example.com"]


@pytest.fixture
def used_namespaces(builtin, tmp_path):
    """Tell whether each namespace that the user's tests have worked in still exists. They leave a file for each."""
    return lambda: {each.stem: bool(builtin("namespaces").get(each.stem)) for each in tmp_path.glob("*/*.namespace")}


def test_parallel_workers_run_real_pods_and_leave_nothing(run_tests, used_namespaces, api, builtin, images, namespace):
    output = run_tests("pod_checks.py", "-n", "2", IMAGE=images.base)
    assert ("2 passed in" in output, "left on" in output) == (True, False), output
    assert (list(used_namespaces().values()), crds(api, namespace)) == ([False, False], [])
    assert not [each for each in builtin("nodes").list() if each["metadata"]["name"].startswith("simulated-")]


def test_what_belongs_to_others_is_kept_and_reported(request, run_tests, used_namespaces, api, builtin, namespace):
    def remove_what_is_left():
        for name in used_namespaces():
            builtin("configmaps").within(name).patch("held", {"metadata": {"finalizers": None}})
        for crd in crds(api, namespace):
            api.delete(f"{CRDS}/{crd['metadata']['name']}")
        eventually(lambda: not any(used_namespaces().values()), 120)

    request.addfinalizer(remove_what_is_left)
    output = run_tests("leftover_checks.py", "--tw-cleanup-timeout=20", THEIRS=namespace)
    (stuck,) = used_namespaces()
    assert f"namespace/{stuck}: " in output
    assert "example.com/another" in output
    assert f"The CRD crates.{namespace}.example.com is kept" in output
    assert [each["metadata"]["name"] for each in api.list(f"/apis/{namespace}.example.com/v1/crates")] == ["theirs"]
