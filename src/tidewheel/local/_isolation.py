"""Points every Kubernetes client in this process, and in those it starts, at a local cluster and nowhere else."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from tidewheel.local._cluster import Cluster

# Each of these can name another cluster, or credentials for one, in preference to KUBECONFIG.
_ELSEWHERE = (
    # Set in every Pod, and by old kubectl set-ups.
    "KUBERNETES_SERVICE_",
    "KUBERNETES_PORT",
    "KUBERNETES_MASTER",
    # Helm, and Ansible's kubernetes.core.
    "HELM_KUBE",
    "K8S_AUTH_",
    # Terraform's providers.
    "KUBE_CONFIG_PATH",
    "KUBE_CTX",
    "KUBE_HOST",
    "KUBE_TOKEN",
    "KUBE_USER",
    "KUBE_PASSWORD",
    "KUBE_CLIENT_",
    "KUBE_CLUSTER_",
    "KUBE_PROXY_URL",
    "KUBE_TLS_SERVER_NAME",
)

# These read KUBECONFIG once, when they are imported.
EARLY_READERS = (
    "kubernetes.config",
    "kubernetes.config.kube_config",
    "kubernetes_asyncio.config",
    "kubernetes_asyncio.config.kube_config",
)


def isolate(cluster: Cluster) -> None:
    """Make this cluster the one that clients find by default. Call it before importing the code to be confined.

    This guards against accidents. Code that names a kubeconfig, a server or a token file itself still gets that one.
    """
    for name, value in changes(os.environ, cluster.kubeconfig, cluster.kubectl).items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    # kubectl's preferences can add --context or --server to every command.
    os.environ["KUBERC"] = "off"
    os.environ["KUBECACHEDIR"] = str(cluster.folder / "kubectl-cache")
    point_early_readers(str(cluster.kubeconfig))


def point_early_readers(kubeconfig: str) -> None:
    for name in EARLY_READERS:
        if module := sys.modules.get(name):
            vars(module)["KUBE_CONFIG_DEFAULT_LOCATION"] = kubeconfig


def changes(environment: Mapping[str, str], kubeconfig: Path, kubectl: Path) -> dict[str, str | None]:
    """Return the variables to set so that clients use this kubeconfig, with None for those to remove."""
    result: dict[str, str | None] = {name: None for name in environment if name.startswith(_ELSEWHERE)}
    result["KUBECONFIG"] = str(kubeconfig)
    folders = environment.get("PATH", os.defpath).split(os.pathsep)
    result["PATH"] = os.pathsep.join(dict.fromkeys([str(kubectl.parent), *folders]))
    # A proxy would be sent our requests for 127.0.0.1, and would take that to mean its own machine.
    if any(value for name, value in environment.items() if name.lower() in ("https_proxy", "http_proxy", "all_proxy")):
        listed = ",".join(environment.get(name, "") for name in ("no_proxy", "NO_PROXY"))
        hosts = [host.strip() for host in listed.split(",") if host.strip()]
        # Some clients understand a star only on its own.
        exempt = "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, "127.0.0.1", "localhost"]))
        result["no_proxy"] = result["NO_PROXY"] = exempt
    return result
