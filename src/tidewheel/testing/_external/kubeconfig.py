"""Copies the one context that the user has named out of their kubeconfig.

Every client of a test run gets that copy. So none can reach another context's cluster, and a `kubectl config
use-context` in another terminal moves nothing.
"""

import os
from pathlib import Path

from tidewheel.client.auth.credentials import CredentialsError
from tidewheel.client.auth.kubeconfig import absolute_path, context_config, read_kubeconfig
from tidewheel.objects.codec import Json, plain_copy

_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def single_context(file: str, context: str | None) -> Json:
    """Return a kubeconfig that has only this context, or the file's only one, and that works from any folder."""
    if not file.strip():
        raise CredentialsError("--tw-kubeconfig is empty. Give a file, or leave it out to use a local cluster.")
    kubeconfig = read_kubeconfig([path := absolute_path(file)], required=True)
    if context is None:
        if not (names := kubeconfig.names("context")):
            raise CredentialsError(f"The kubeconfig {path} has no contexts. Get a new one for the cluster.")
        if len(names) > 1:
            # The current context is wherever the user last worked, which may be production.
            raise CredentialsError(
                f"The kubeconfig {path} has several contexts. Name one with --tw-context: {', '.join(names)}."
            )
        context = names[0]
    config = context_config(kubeconfig, context, os.environ)
    entry = kubeconfig.entries["context", context][0]
    copy: Json = {"apiVersion": "v1", "kind": "Config", "current-context": context, "users": []}
    copy["contexts"] = [{"name": context, "context": entry}]
    for kind in ("cluster", "user") if entry.get("user") else ("cluster",):
        name = entry.get(kind) or ""
        copy[f"{kind}s"] = [{"name": name, kind: _with_absolute_paths(kubeconfig.entries[kind, name][0], path.parent)}]
    if config.proxy:
        # An operator ignores the proxy variables, and must take the same way as the test.
        copy["clusters"][0]["cluster"]["proxy-url"] = config.proxy
    return copy


def _with_absolute_paths(entry: Json, folder: Path) -> Json:
    copy: Json = plain_copy(entry)
    copy.update({key: str(folder / entry[key]) for key in _FILE_KEYS if entry.get(key)})
    command = (copy.get("exec") or {}).get("command") or ""
    if "/" in command or os.sep in command:
        copy["exec"]["command"] = str(folder / command)
    return copy
