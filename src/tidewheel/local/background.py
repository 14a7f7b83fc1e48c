"""The user's one background cluster, which `tidewheel cluster` manages. It outlives the command that starts it."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from tidewheel.client.folders import user_folder
from tidewheel.local._cluster import Cluster
from tidewheel.local._host import ClusterError, is_held, locked, require_posix
from tidewheel.local._processes import destroy
from tidewheel.local._programs import NODES_READY
from tidewheel.local.access import AdminAccess
from tidewheel.local.isolation import environment_changes

_STARTED = "started"
_REPLACE = "Replace it with `tidewheel cluster down`, then `tidewheel cluster up`."


@dataclass(frozen=True, slots=True)
class BackgroundCluster:
    """A description of the background cluster while it is running."""

    folder: Path
    server: str
    version: str
    simulates_nodes: bool

    @property
    def kubeconfig(self) -> Path:
        """The path of the administrator's kubeconfig."""
        return self.folder / "kubeconfig"

    def variables(self) -> dict[str, str | None]:
        """Return the variables that point a shell at this cluster, with None for those to unset."""
        return environment_changes(os.environ, self.kubeconfig, self.folder / "bin" / "kubectl")


class _DetachableCluster(Cluster):
    """A cluster in the user's state folder, which can be left running."""

    def _make_folder(self) -> Path:
        _folder().mkdir(mode=0o700)
        return _folder()

    def detach(self) -> None:
        assert self._supervisor is not None
        self._supervisor.detach()
        self._supervisor = None
        (self.folder / _STARTED).touch()


def up(*, simulate_nodes: bool = False) -> tuple[BackgroundCluster, bool]:
    """Start the cluster unless it is running. Return it, and whether this call started it."""
    with _exclusive():
        if _is_running():
            found = _describe()
            if simulate_nodes and not found.simulates_nodes:
                raise ClusterError(
                    "The local cluster is already running, without simulated nodes. "
                    "Delete it with `tidewheel cluster down`, then run `tidewheel cluster up --simulate-nodes`."
                )
            return found, False
        destroy(_folder())
        with _DetachableCluster(simulate_nodes=simulate_nodes) as cluster:
            cluster.detach()
        return _describe(), True


def down() -> bool:
    """End the cluster and remove its data. Return whether it was running."""
    with _exclusive():
        running = _is_running()
        destroy(_folder())
        return running


def find() -> BackgroundCluster:
    """Return the cluster if it is ready, or else raise a `ClusterError` that says why not."""
    with _exclusive():
        if _is_running():
            return _describe()
        if (_folder() / _STARTED).exists():
            raise ClusterError(
                f"The local cluster has stopped; its logs are in {_folder()}. "
                "Start a new one with `tidewheel cluster up`."
            )
        raise ClusterError("The local cluster is not running. Start it with `tidewheel cluster up`.")


def _folder() -> Path:
    return user_folder("XDG_STATE_HOME", ".local/state") / "cluster"


@contextmanager
def _exclusive() -> Iterator[None]:
    """Keep other `tidewheel cluster` commands waiting."""
    require_posix()
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(_folder().with_suffix(".lock")))
        except OSError as error:
            raise ClusterError(
                f"Cannot keep the local cluster in {_folder()}: {error}. "
                "Set XDG_STATE_HOME to a folder you can write to."
            ) from error
        yield


def _is_running() -> bool:
    return (_folder() / _STARTED).exists() and is_held(_folder() / "running")


def _describe() -> BackgroundCluster:
    kubeconfig = _folder() / "kubeconfig"
    try:
        access = AdminAccess.read(kubeconfig)
    except (OSError, LookupError, TypeError, ValueError, yaml.YAMLError) as error:
        problem = f"The local cluster's kubeconfig, {kubeconfig}, is missing or damaged."
        raise ClusterError(f"{problem} {_REPLACE}") from error
    if not access.serves("/readyz") or (version := access.get("/version")) is None:
        raise ClusterError(
            f"The local cluster at {access.server} is not ready; its logs are in {_folder()}. {_REPLACE}"
        )
    simulates_nodes = (_folder() / NODES_READY).exists()
    return BackgroundCluster(_folder(), access.server, json.loads(version)["gitVersion"], simulates_nodes)
