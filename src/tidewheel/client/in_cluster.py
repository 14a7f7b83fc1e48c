"""The profile of the service account that Kubernetes mounts into a pod."""

from collections.abc import Mapping
from pathlib import Path

from tidewheel.client.profile import Profile, read_file, server_url
from tidewheel.client.proxies import choose_proxy

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_ORIGIN = "the pod's service account"


def in_pod(environ: Mapping[str, str]) -> bool:
    # The mounted files do not decide: clearing the variable is how a process is kept from the cluster around it.
    return bool(environ.get("KUBERNETES_SERVICE_HOST"))


def pod_profile(environ: Mapping[str, str], proxy_environ: Mapping[str, str]) -> Profile | None:
    """Return None outside a pod, or if no token is mounted."""
    directory = SERVICE_ACCOUNT
    if not in_pod(environ) or not (directory / "token").exists():
        return None
    host = environ["KUBERNETES_SERVICE_HOST"].strip("[]")
    port = environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = server_url(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", _ORIGIN)
    namespace = environ.get("POD_NAMESPACE")
    if not namespace and (directory / "namespace").exists():
        namespace = read_file(directory / "namespace", "namespace", _ORIGIN).decode(errors="replace").strip()
    return Profile(
        origin=_ORIGIN,
        server=server,
        namespace=namespace or None,
        ca=directory / "ca.crt" if (directory / "ca.crt").exists() else None,
        token_file=directory / "token",
        proxy=choose_proxy(server, None, proxy_environ, _ORIGIN),
    )
