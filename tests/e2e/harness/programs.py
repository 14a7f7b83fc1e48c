"""Runs the programs that the end-to-end tests need, and installs those that come from conda-forge."""

import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tidewheel.local import install_packages
from tidewheel.local._programs import KUBERNETES

ROOT = Path(__file__).parents[3]
_PACKAGES = {"kubectl": f"kubernetes-client {KUBERNETES}.*", "helm": "kubernetes-helm 4.*", "kind": "kind"}


class HarnessError(Exception):
    """A program failed, or this machine lacks something that the tests need."""


def run(*command, check=True, **options):
    """Run a program to its end, and return the result with its output as text."""
    command = [str(part) for part in command]
    if options.get("input") is None:
        options["stdin"] = subprocess.DEVNULL
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if check and result.returncode:
        output = (result.stdout + result.stderr)[-8000:]
        raise HarnessError(f"`{shlex.join(command)}` ended with status {result.returncode}:\n{output}")
    return result


def program(name):
    """The path of kubectl, helm or kind."""
    return install_packages(_PACKAGES[name]) / "bin" / name


@cache
def has_docker():
    """Tell whether a Docker engine answers. Its client alone is not enough."""
    return shutil.which("docker") is not None and run("docker", "info", check=False).returncode == 0
