"""The user's one standing cluster, which `tidewheel cluster` manages. It outlives the command that starts it."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from tidewheel.local._access import Access
from tidewheel.local._cluster import Cluster
from tidewheel.local._commands import NODES_READY
from tidewheel.local._isolation import changes
from tidewheel.local._locks import locked
from tidewheel.local._packages import ClusterError, require_posix, user_folder
from tidewheel.local._processes import destroy, is_alive

_STARTED = "started"
_REPLACE = "Replace it with `tidewheel cluster down`, then `tidewheel cluster up`."


@dataclass(frozen=True, slots=True)
class Standing:
    folder: Path
    server: str
    version: str
    simulates_nodes: bool

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    def variables(self) -> dict[str, str | None]:
        """Return the variables that point a shell at this cluster, with None for those to unset."""
        return changes(os.environ, self.kubeconfig, self.folder / "bin" / "kubectl")


class _Detachable(Cluster):
    def _make_folder(self) -> Path:
        _folder().mkdir(mode=0o700)
        return _folder()

    def detach(self) -> None:
        assert self._processes is not None
        self._processes.detach()
        self._processes = None
        (self.folder / _STARTED).touch()


def up(*, simulate_nodes: bool = False) -> tuple[Standing, bool]:
    """Start the cluster unless it is running. Return it, and whether this call started it."""
    with _turn():
        if _is_running():
            found = _describe()
            if simulate_nodes and not found.simulates_nodes:
                raise ClusterError(
                    "The local cluster is already running, without simulated nodes. "
                    "Delete it with `tidewheel cluster down`, then run `tidewheel cluster up --simulate-nodes`."
                )
            return found, False
        destroy(_folder())
        with _Detachable(simulate_nodes=simulate_nodes) as cluster:
            cluster.detach()
        return _describe(), True


def down() -> bool:
    """End the cluster and remove its data. Return whether it was running."""
    with _turn():
        running = _is_running()
        destroy(_folder())
        return running


def find() -> Standing:
    """Return the cluster if it is ready, and otherwise say why not."""
    with _turn():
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
def _turn() -> Iterator[None]:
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
    return (_folder() / _STARTED).exists() and is_alive(_folder())


def _describe() -> Standing:
    kubeconfig = _folder() / "kubeconfig"
    try:
        access = Access.read(kubeconfig)
    except (OSError, LookupError, TypeError, ValueError, yaml.YAMLError) as error:
        raise ClusterError(
            f"The local cluster's kubeconfig, {kubeconfig}, is missing or damaged. {_REPLACE}"
        ) from error
    if not access.has("/readyz") or (version := access.get("/version")) is None:
        raise ClusterError(
            f"The local cluster at {access.server} is not ready; its logs are in {_folder()}. {_REPLACE}"
        )
    return Standing(_folder(), access.server, json.loads(version)["gitVersion"], (_folder() / NODES_READY).exists())
