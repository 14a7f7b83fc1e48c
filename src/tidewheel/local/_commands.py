"""The command lines of the control plane. Each runs in the cluster's folder, so paths are relative to it."""

import re
import subprocess
import sys
from pathlib import Path

from tidewheel.local._packages import ClusterError

# Sockets in a folder that only its owner can enter keep other users out of etcd, which has no authentication.
# etcd wants their names shaped like addresses.
ETCD_SOCKET = "etcd-clients:0"
_ETCD_CLIENTS = f"unix://{ETCD_SOCKET}"
_ETCD_PEERS = "unix://etcd-peers:0"

SERVICE_ADDRESS = "10.96.0.1"

NODES_READY = "nodes.ready"


def etcd(program: Path) -> list[str]:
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


def api_server(program: Path, port: int) -> list[str]:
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
    ]


def controller_manager(program: Path) -> list[str]:
    return [
        str(program),
        "--kubeconfig=controllers.kubeconfig",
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


def nodes() -> list[str]:
    return [sys.executable, "-m", "tidewheel.local._nodes", "controllers.kubeconfig", NODES_READY]


def _etcd_version(program: Path) -> tuple[int, int]:
    try:
        result = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    except OSError as error:
        raise ClusterError(f"Cannot run {program}: {error}. Check that it is built for this machine.") from error
    if not (found := re.search(r"etcd Version: (\d+)\.(\d+)", result.stdout)):
        said = (result.stdout + result.stderr).strip()
        raise ClusterError(f"{program} did not report its version. Check that it is etcd 3.4.16 or later.\n{said}")
    return int(found[1]), int(found[2])
