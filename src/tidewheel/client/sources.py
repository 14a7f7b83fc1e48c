"""Finds credentials where kubectl finds them."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tidewheel.client import in_cluster
from tidewheel.client.credentials import CredentialsError
from tidewheel.client.kubeconfig import Kubeconfig, absolute_path, context_profile, default_paths, read_kubeconfig
from tidewheel.client.profile import Profile
from tidewheel.client.renewal import ProfileSource


class NoClusterError(CredentialsError):
    """Nothing is configured, as opposed to configured wrongly."""


def load_credentials(
    kubeconfig: str | None = None,
    context: str | None = None,
    *,
    environ: Mapping[str, str] | None = None,
    clock: Callable[[], float] = time.time,
) -> ProfileSource:
    """Use the given file, else those in KUBECONFIG, else ~/.kube/config; if that selects no cluster, the pod's own.

    The kubeconfig is read now. The files and plugins that it names are read and run by the first `get`.
    """
    environ = dict(os.environ if environ is None else environ)
    paths = [absolute_path(kubeconfig)] if kubeconfig else default_paths(environ)
    config = read_kubeconfig(paths, required=bool(kubeconfig))
    if config.paths and (name := context or config.current_context):
        profile = context_profile(config, name, environ)
        return ProfileSource(profile, environ=environ, reload=reloader(profile, paths, name, environ), clock=clock)
    in_pod = not kubeconfig and not context and bool(environ.get("KUBERNETES_SERVICE_HOST"))
    if in_pod and (account := in_cluster.service_account_profile(in_cluster.SERVICE_ACCOUNT, environ)):
        return ProfileSource(account, environ=environ, clock=clock)
    raise NoClusterError(_explain_absence(config, paths, in_pod))


def reloader(first: Profile, paths: Sequence[Path], context: str, environ: Mapping[str, str]) -> Callable[[], Profile]:
    """Rereads one context. Switching contexts in another terminal must not move a running operator."""

    def reload() -> Profile:
        profile = context_profile(read_kubeconfig(paths), context, environ)
        if profile.server != first.server:
            raise CredentialsError(f"The server of {profile.origin} has changed. Restart to use the new one.")
        return profile

    return reload


def _explain_absence(config: Kubeconfig, paths: Sequence[Path], in_pod: bool) -> str:
    files = ", ".join(map(str, config.paths or paths))
    if names := config.names("context"):
        return (
            f"The kubeconfig {files} has no current context. "
            f"Choose one with `kubectl config use-context NAME`: {', '.join(names)}."
        )
    found = f"the kubeconfig {files} has no contexts" if config.paths else f"there is no kubeconfig at {files}"
    if in_pod:
        return (
            f"No cluster is configured: {found}, and this pod has no token in {in_cluster.SERVICE_ACCOUNT}. "
            "Set `automountServiceAccountToken: true` on the pod."
        )
    return (
        f"No cluster is configured: {found}. Set KUBECONFIG to your cluster's kubeconfig, "
        "or use a local cluster: `tidewheel run --local` or `tidewheel cluster up`."
    )
