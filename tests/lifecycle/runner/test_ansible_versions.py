"""A runner whose image has a version of Ansible that we cannot run."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tests.lifecycle.runner.fake_api import Runner
from tidewheel.lifecycle.runner._ansible import why_no_playbooks

ADVICE = "which Tidewheel cannot run. Install 'ansible-core>=2.19,<2.23' in its image."


def claiming(version, folder):
    """A folder that makes this the installed version, if it is first on the path."""
    (info := folder / "packages" / f"ansible_core-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: ansible-core\nVersion: {version}\n")
    return info.parent


@pytest.mark.parametrize(
    ("version", "runs"),
    [("2.18.9", False), ("2.19.15", True), ("2.22.3", True), ("2.23.0rc1", False), ("2.23.0", False), ("3.0", False)],
)
def test_the_runner_and_the_extra_agree_on_the_versions(pytestconfig, monkeypatch, tmp_path, version, runs):
    extras = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    [declared] = (each for each in map(Requirement, extras["lifecycle"]) if each.name == "ansible-core")
    monkeypatch.syspath_prepend(claiming(version, tmp_path))
    assert (why_no_playbooks() is None, declared.specifier.contains(version, prereleases=True)) == (runs, runs)


def test_a_runner_that_could_run_nothing_exits_before_it_takes_a_run(own_server, tmp_path):
    with Runner(own_server.url, tmp_path, env={"PYTHONPATH": claiming("2.23.0", tmp_path)}) as runner:
        assert runner.process.wait(60) == 1
    assert runner.log() == f"Error: No playbook can be run: this runner has ansible-core 2.23.0, {ADVICE}\n"
    assert not own_server.requests


def test_python_handlers_still_run(own_server, tmp_path, handlers):
    with Runner(own_server.url, tmp_path, handlers, env={"PYTHONPATH": claiming("2.18.9", tmp_path)}):
        assert own_server.run({"function": "nothing"})["status"] == "successful"
        assert own_server.run("tasks: [{debug: }]")["statusMessage"].endswith(f"ansible-core 2.18.9, {ADVICE}")
