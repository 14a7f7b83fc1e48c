"""Finds the control plane's programs: in `KUBEBUILDER_ASSETS`, or else in the user's cache, installed on first use."""

import logging
import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tidewheel.objects.errors import TidewheelError

KUBERNETES = "1.34"
INSTALLED = ".installed"
"""Written last, so that an interrupted installation is never taken for a whole one."""
OWN_PROGRAMS = "set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver, kube-controller-manager and kubectl"

logger = logging.getLogger("tidewheel.local")


class ClusterError(TidewheelError):
    """The local cluster could not be installed, started or reached."""


@dataclass(frozen=True, slots=True)
class Programs:
    etcd: Path
    api_server: Path
    controller_manager: Path | None
    kubectl: Path


def require_posix() -> None:
    if os.name != "posix":
        raise ClusterError("The local cluster runs only on Linux and macOS. On Windows, run it inside WSL.")


def user_folder(variable: str, default: str) -> Path:
    """Return Tidewheel's folder under one of the XDG base directories."""
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "tidewheel"


def find_programs() -> Programs:
    require_posix()
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        return _supplied(Path(assets).expanduser().absolute())
    prefix = user_folder("XDG_CACHE_HOME", ".cache") / f"kubernetes-{KUBERNETES}-{sys.platform}-{platform.machine()}"
    if not is_installed(prefix):
        _install(prefix)
    folder = prefix / "bin"
    return Programs(folder / "etcd", folder / "kube-apiserver", folder / "kube-controller-manager", folder / "kubectl")


def is_installed(prefix: Path) -> bool:
    programs = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
    return (prefix / INSTALLED).exists() and all(_runnable(prefix / "bin" / name) for name in programs)


def _runnable(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)


def _supplied(folder: Path) -> Programs:
    if missing := [name for name in ("etcd", "kube-apiserver", "kubectl") if not _runnable(folder / name)]:
        raise ClusterError(
            f"KUBEBUILDER_ASSETS is {folder}, which has no executable {', '.join(missing)}. "
            "Add what is missing, or unset the variable to have Tidewheel install the programs."
        )
    manager = folder / "kube-controller-manager"
    # The folders that setup-envtest makes have no controller manager.
    if not (managed := _runnable(manager)):
        logger.warning(
            "KUBEBUILDER_ASSETS has no kube-controller-manager, so this cluster will not collect garbage, delete "
            "namespaces or run workloads. Add it to %s, or unset the variable.",
            folder,
        )
    return Programs(folder / "etcd", folder / "kube-apiserver", manager if managed else None, folder / "kubectl")


def _install(prefix: Path) -> None:
    # In a process of its own, so that the solver's memory, threads and event loop stay out of the operator.
    command = [sys.executable, "-P", "-m", "tidewheel.local._install", str(prefix)]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False)
    if not is_installed(prefix):
        raise ClusterError(
            result.stdout.strip()
            or f"Installing Kubernetes ended with status {result.returncode}. Try again, or {OWN_PROGRAMS}."
        )
