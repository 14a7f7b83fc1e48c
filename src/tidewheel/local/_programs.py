"""Finds the control plane's programs: in `KUBEBUILDER_ASSETS`, or else in the user's cache, installed on first use."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from tidewheel.local._packages import ClusterError, Packages, installed, require_posix, runnable

KUBERNETES = "1.34"
CONTROL_PLANE = Packages(
    f"Kubernetes {KUBERNETES}",
    (f"kubernetes-server {KUBERNETES}.*", f"kubernetes-client {KUBERNETES}.*", "etcd >=3.4.16,<3.7"),
    programs=("etcd", "kube-apiserver", "kube-controller-manager", "kubectl"),
    otherwise="To use programs from elsewhere, set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver, "
    "kube-controller-manager and kubectl.",
)

logger = logging.getLogger("tidewheel.local")


@dataclass(frozen=True, slots=True)
class Programs:
    etcd: Path
    api_server: Path
    controller_manager: Path | None
    kubectl: Path


def find_programs() -> Programs:
    require_posix()
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        return _supplied(Path(assets).expanduser().absolute())
    folder = installed(CONTROL_PLANE, f"kubernetes-{KUBERNETES}") / "bin"
    return Programs(folder / "etcd", folder / "kube-apiserver", folder / "kube-controller-manager", folder / "kubectl")


def _supplied(folder: Path) -> Programs:
    if missing := [name for name in ("etcd", "kube-apiserver", "kubectl") if not runnable(folder / name)]:
        raise ClusterError(
            f"KUBEBUILDER_ASSETS is {folder}, which has no executable {', '.join(missing)}. "
            "Add what is missing, or unset the variable to have Tidewheel install the programs."
        )
    manager = folder / "kube-controller-manager"
    # The folders that setup-envtest makes have no controller manager.
    if not (managed := runnable(manager)):
        logger.warning(
            "KUBEBUILDER_ASSETS has no kube-controller-manager, so this cluster will not collect garbage, delete "
            "namespaces or run workloads. Add it to %s, or unset the variable.",
            folder,
        )
    return Programs(folder / "etcd", folder / "kube-apiserver", manager if managed else None, folder / "kubectl")
