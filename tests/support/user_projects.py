"""Runs the tests of an operator's author, in a pytest process of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

_PROJECT = Path(__file__).parents[1] / "testing/external/project"


def run_project(folder, *arguments, **env):
    """Copy the project into `folder`, and run pytest there. Its modules take their API group from `GROUP`."""
    shutil.copytree(_PROJECT, folder, dirs_exist_ok=True)
    (folder / "pytest.ini").write_text("[pytest]\npythonpath = .\npython_files = *_checks.py\n")
    command = [sys.executable, "-m", "pytest", "-rs", "--strict-markers", *map(str, arguments)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | env
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
