"""Keeps the client libraries that an operator uses away from the machine's own cluster for the length of a test."""

import gc
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any
from unittest import mock

from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.public.backend import StandaloneBackend
from tidewheel.local import Cluster, isolate
from tidewheel.local.isolation import CLIENT_CONFIG_MODULES
from tidewheel.readiness.verdicts.uptime import MIN_UPTIME_VARIABLE
from tidewheel.runtime.import_hook import ImportHook
from tidewheel.runtime.login import configure_library
from tidewheel.testing._external.cluster import ExternalCluster

_CLIENT_LIBRARIES = ("kubernetes", "kubernetes_asyncio")
_CLIENT_CLASSES = {"kubernetes.client.api_client": "ApiClient", "pykube.http": "HTTPClient"}


def existing_clients() -> list[Any]:
    """Every client of Tidewheel, `kubernetes` or pykube in this process. Each keeps the server that it first found."""
    classes = tuple(getattr(sys.modules[name], each) for name, each in _CLIENT_CLASSES.items() if name in sys.modules)
    return [each for each in gc.get_objects() if type(each) is StandaloneBackend or issubclass(type(each), classes)]


@contextmanager
def isolated(cluster: Cluster, imported_clients: Iterable[Any] = ()) -> Iterator[None]:
    """Point these clients, and those that handlers make for themselves, at this cluster. Undo that afterwards."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ))
        for name in CLIENT_CONFIG_MODULES:
            if hasattr(module := sys.modules.get(name), "KUBE_CONFIG_DEFAULT_LOCATION"):
                stack.enter_context(mock.patch.object(module, "KUBE_CONFIG_DEFAULT_LOCATION"))
        isolate(cluster)
        if not isinstance(cluster, ExternalCluster):
            # A simulated container that has started does not crash.
            os.environ.setdefault(MIN_UPTIME_VARIABLE, "0s")
        for name in _CLIENT_LIBRARIES:
            if (library := sys.modules.get(name)) is not None:
                _reset_default_configuration(stack, library)
            else:
                hook = ImportHook(name, partial(_reset_default_configuration, stack))
                hook.start()
                stack.callback(hook.stop)
        # They are held until the end, since a client that is dropped closes its connections.
        replacements = [(each, _new_client(each, str(cluster.kubeconfig))) for each in imported_clients]
        for client, replacement in replacements:
            stack.enter_context(mock.patch.dict(vars(client), vars(replacement), clear=True))
        yield


def _reset_default_configuration(stack: ExitStack, library: ModuleType) -> None:
    """Forget the machine's kubeconfig, which the operator's module may have loaded when pytest collected it."""
    # A folder of manifests can have the library's name.
    if (client := getattr(library, "client", None)) is not None:
        stack.enter_context(mock.patch.object(client.Configuration, "_default", None))
        configure_library(library)


def _new_client(like: Any, kubeconfig: str) -> Any:
    """A client of the same library for this kubeconfig."""
    if isinstance(like, StandaloneBackend):
        return StandaloneBackend(partial(load_credentials, kubeconfig), like.namespace, like.field_manager)
    if (pykube := sys.modules.get("pykube")) and isinstance(like, pykube.HTTPClient):
        return pykube.HTTPClient(pykube.KubeConfig.from_file(kubeconfig), timeout=like.timeout, dry_run=like.dry_run)
    return sys.modules["kubernetes"].config.new_client_from_config(kubeconfig)
