"""`tidewheel init`, and the project that it makes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from tests.matrix.requirements import ROOT
from tidewheel.cli import main
from tidewheel.cli.init.command import project_name


def init(directory):
    return CliRunner().invoke(main, ["init", str(directory)])


def run(folder, *arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    ran = subprocess.run([sys.executable, "-m", *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def files_in(folder):
    # Another worker may be writing bytecode, which has a temporary name at first.
    paths = (each for each in folder.rglob("*") if "__pycache__" not in each.parts)
    return {each.relative_to(folder) for each in paths if each.is_file()}


def test_a_new_project_passes_its_tests_and_checks_and_brings_its_own_tidewheel(tmp_path):
    project = tmp_path / "new" / "2 Café's $HOME"
    assert init(project).exit_code == 0
    assert "2 passed" in run(project, "pytest")
    run(project, "ruff", "check")
    run(project, "ruff", "format", "--check")
    # From here, mypy finds Tidewheel in the cache that `make lint` has filled.
    run(ROOT, "mypy", "--strict", *project.glob("*.py"))
    [crd] = yaml.safe_load_all(run(project, "tidewheel", "crds", "sites.py"))
    assert crd["spec"]["group"] == "operator-2-cafe-s-home.example.com"
    assert yaml.safe_load((project / "home.yaml").read_text())["apiVersion"] == f"{crd['spec']['group']}/v1"

    installed = tmp_path / "installed"
    options = "--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check", f"--target={installed}"
    run(project, "pip", "install", *options, "-r", "requirements.txt")
    assert files_in(installed / "tidewheel") == files_in(ROOT / "src/tidewheel")
    assert (installed / "bin/tidewheel").exists()


def test_nothing_is_overwritten_and_nothing_is_left_half_made(tmp_path, monkeypatch):
    monkeypatch.setattr("tidewheel.cli.init.command.pack_tidewheel", lambda: ("a.whl", b""))
    monkeypatch.chdir(tmp_path)
    Path("README.md").write_text("Mine.")
    Path("Dockerfile").symlink_to("absent")
    assert "has Dockerfile, README.md already, so nothing was written" in init(".").output
    assert "is a file" in init("README.md").output
    Path("Dockerfile").unlink()
    Path("README.md").rename("vendor")
    assert "vendor cannot be written: File exists" in init(".").output
    assert files_in(tmp_path) == {Path("vendor")}
    Path("vendor").rename("notes.txt")
    assert f"Made the operator {project_name(tmp_path.name)} " in init(".").output
    assert (Path("notes.txt").read_text(), Path(".gitignore").exists()) == ("Mine.", True)


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("shop-operator", "shop-operator"),
        ("My_Shop.v2", "my-shop-v2"),
        ('a"\nb', "a-b"),
        ("Straße", "strasse"),
        ("2048", "operator-2048"),
        ("商店", "operator"),
        ("", "operator"),
        ("a" * 39 + "-b", "a" * 39),
    ],
)
def test_any_directory_gives_a_valid_name(folder, name):
    assert project_name(folder) == name
