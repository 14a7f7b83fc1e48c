"""The programs of the control plane: where they are found, and their command lines.

They come from `KUBEBUILDER_ASSETS`, or else from the user's cache. Each runs in the cluster's folder, so the paths in a
command line are relative to that.
"""

import logging
import os
import re
import subprocess
import sys
from pathlib import Path

from tidewheel.local._host import ClusterError, require_posix
from tidewheel.local._packages import Packages, ensure_installed, is_executable
from tidewheel.local.access import PRIVATE_KUBECONFIG

KUBERNETES = "1.34"

logger = logging.getLogger("tidewheel.local")


def control_plane(version: str = KUBERNETES) -> Packages:
    """Return the packages of this minor version of Kubernetes."""
    return Packages(
        f"Kubernetes {version}",
        (f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd >=3.4.16,<4"),
        programs=("etcd", "kube-apiserver", "kube-controller-manager", "kubectl"),
        advice="To use programs from elsewhere, set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver, "
        "kube-controller-manager and kubectl.",
    )


def find_programs() -> Path:
    """Return the folder that holds the programs, after installing them if this is their first use."""
    require_posix()
    if not (assets := os.environ.get("KUBEBUILDER_ASSETS")):
        return ensure_installed(control_plane(), f"kubernetes-{KUBERNETES}") / "bin"
    folder = Path(assets).expanduser().absolute()
    if missing := [name for name in ("etcd", "kube-apiserver", "kubectl") if not is_executable(folder / name)]:
        raise ClusterError(
            f"KUBEBUILDER_ASSETS is {folder}, which has no executable {', '.join(missing)}. "
            "Add what is missing, or unset the variable to have Tidewheel install the programs."
        )
    # The folders that setup-envtest makes have no controller manager.
    if not is_executable(folder / "kube-controller-manager"):
        logger.warning(
            "KUBEBUILDER_ASSETS has no kube-controller-manager, so this cluster will not collect garbage, delete "
            "namespaces or run workloads. Add it to %s, or unset the variable.",
            folder,
        )
    return folder


ETCD_SOCKET = "etcd-clients:0"
_ETCD_CLIENTS = f"unix://{ETCD_SOCKET}"
_ETCD_PEERS = "unix://etcd-peers:0"

# Each watch cache takes a progress report from etcd twice a second, which is most of what an idle cluster costs.
# These kinds are seldom used, so they are served straight from etcd, as every cluster serves its Events.
_UNCACHED = {
    "": "limitranges podtemplates replicationcontrollers resourcequotas",
    "admissionregistration.k8s.io": "validatingadmissionpolicies validatingadmissionpolicybindings",
    "apiregistration.k8s.io": "apiservices",
    "apps": "controllerrevisions",
    "certificates.k8s.io": "certificatesigningrequests",
    "flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
    "networking.k8s.io": "ingressclasses ipaddresses networkpolicies servicecidrs",
    "node.k8s.io": "runtimeclasses",
    "rbac.authorization.k8s.io": "clusterrolebindings clusterroles rolebindings roles",
    "resource.k8s.io": "deviceclasses resourceclaims resourceclaimtemplates resourceslices",
    "scheduling.k8s.io": "priorityclasses",
    "storage.k8s.io": "csidrivers csinodes csistoragecapacities storageclasses volumeattachments "
    "volumeattributesclasses",
}

SERVICE_ADDRESS = "10.96.0.1"
NODES_READY = "nodes.ready"
NODES_COMMAND = [sys.executable, "-m", "tidewheel.local._nodes.simulator", PRIVATE_KUBECONFIG, NODES_READY]


def etcd_command(program: Path) -> list[str]:
    """Return the command line of etcd, which listens only on Unix sockets."""
    experimental = "experimental-" if _etcd_version(program) < (3, 6) else ""
    return [
        str(program),
        "--data-dir=etcd",
        f"--listen-client-urls={_ETCD_CLIENTS}",
        f"--advertise-client-urls={_ETCD_CLIENTS}",
        f"--listen-peer-urls={_ETCD_PEERS}",
        f"--initial-advertise-peer-urls={_ETCD_PEERS}",
        f"--initial-cluster=default={_ETCD_PEERS}",
        "--enable-grpc-gateway=false",
        "--logger=zap",
        "--unsafe-no-fsync",
        # Without frequent progress reports, consistent reads and watches of a quiet kind time out.
        f"--{experimental}watch-progress-notify-interval=500ms",
    ]


def api_server_command(program: Path, port: int) -> list[str]:
    """Return the command line of an API server on this loopback port."""
    uncached = (f"{plural}.{group}".rstrip(".") for group, plurals in _UNCACHED.items() for plural in plurals.split())
    return [
        str(program),
        f"--etcd-servers={_ETCD_CLIENTS}",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        # Endpoints may not hold a loopback address, so the `kubernetes` Service gets none.
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--client-ca-file=ca.crt",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=service-accounts.key",
        "--service-account-signing-key-file=service-accounts.key",
        "--allow-privileged=true",
        f"--watch-cache-sizes={','.join(f'{each}#0' for each in uncached)}",
    ]


def controller_manager_command(program: Path) -> list[str]:
    """Return the command line of the controller manager."""
    return [
        str(program),
        f"--kubeconfig={PRIVATE_KUBECONFIG}",
        "--secure-port=0",
        "--leader-elect=false",
        # With no kubelets, this controller would mark every Node as lost and evict its Pods.
        "--controllers=*,-nodelifecycle",
        "--root-ca-file=ca.crt",
        "--service-account-private-key-file=service-accounts.key",
        # The default is a folder under /usr, which it would create.
        "--flex-volume-plugin-dir=volume-plugins",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    ]


def _etcd_version(program: Path) -> tuple[int, int]:
    try:
        result = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    except OSError as error:
        raise ClusterError(f"Cannot run {program}: {error}. Check that it is built for this machine.") from error
    if not (found := re.search(r"etcd Version: (\d+)\.(\d+)", result.stdout)):
        said = (result.stdout + result.stderr).strip()
        raise ClusterError(f"{program} did not report its version. Check that it is etcd 3.4.16 or later.\n{said}")
    return int(found[1]), int(found[2])
