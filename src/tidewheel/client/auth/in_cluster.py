"""The service account that Kubernetes mounts into a pod."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path

from tidewheel.client.auth.credentials import ClusterConfig, read_file, server_url
from tidewheel.client.auth.proxies import choose_proxy
from tidewheel.client.network import host_and_port
from tidewheel.objects.codec import decode_json

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_ORIGIN = "the pod's service account"


def in_pod(environ: Mapping[str, str]) -> bool:
    """Whether this process runs in a pod, and may use the cluster around it."""
    # The mounted files do not decide: clearing the variable is how a process is kept from the cluster around it.
    return bool(environ.get("KUBERNETES_SERVICE_HOST"))


def own_namespace(environ: Mapping[str, str] = os.environ) -> str:
    """Return the operator's own namespace: `OPERATOR_NAMESPACE`, or else its pod's namespace, or else `default`."""
    return environ.get("OPERATOR_NAMESPACE") or (in_pod(environ) and _pod_namespace(environ)) or "default"


def home_namespaces(environ: Mapping[str, str] = os.environ) -> set[str]:
    """Return the namespaces of the operator's pod and of its Leases, which are usually one. Outside a pod, none."""
    return {own_namespace(environ), _pod_namespace(environ) or own_namespace(environ)} if in_pod(environ) else set()


def own_service_account(environ: Mapping[str, str] = os.environ) -> str:
    """Return the pod's user name, such as `system:serviceaccount:shop:operator`. Outside a pod it is empty."""
    file = SERVICE_ACCOUNT / "token"
    if not in_pod(environ) or not file.exists():
        return ""
    try:
        claims = read_file(file, "token", _ORIGIN).split(b".")[1]
        return str(decode_json(base64.urlsafe_b64decode(claims + b"=="))["sub"])
    except (LookupError, ValueError):
        return ""


def _pod_namespace(environ: Mapping[str, str]) -> str | None:
    namespace, file = environ.get("POD_NAMESPACE"), SERVICE_ACCOUNT / "namespace"
    if not namespace and file.exists():
        namespace = read_file(file, "namespace", _ORIGIN).decode(errors="replace").strip()
    return namespace or None


def in_cluster_config(environ: Mapping[str, str], proxy_environ: Mapping[str, str]) -> ClusterConfig | None:
    """Return the configuration for the pod's service account, or None outside a pod or if no token is mounted."""
    directory = SERVICE_ACCOUNT
    if not in_pod(environ) or not (directory / "token").exists():
        return None
    port = environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = server_url(host_and_port(environ["KUBERNETES_SERVICE_HOST"], port), _ORIGIN)
    return ClusterConfig(
        origin=_ORIGIN,
        server=server,
        namespace=_pod_namespace(environ),
        ca=directory / "ca.crt" if (directory / "ca.crt").exists() else None,
        token_file=directory / "token",
        proxy=choose_proxy(server, None, proxy_environ, _ORIGIN),
    )
