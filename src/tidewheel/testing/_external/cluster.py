"""The cluster that `--tw-kubeconfig` names, in the place of a local one."""

import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self

import pytest

from tidewheel.client.api import RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.certificates import write_private
from tidewheel.client.public.blocking import LoopCaller
from tidewheel.local import Cluster
from tidewheel.local.access import PRIVATE_KUBECONFIG
from tidewheel.objects.codec import Json, encode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.testing._external.cleanup import Cleaner
from tidewheel.testing._external.crds import RUN_LABEL, install_crds
from tidewheel.testing._external.guard import GuardedClient, WriteGuard

_LOCAL_ONLY = ("etcd", "api_server", "controller_manager", "nodes", "authority", "token", "ca_file")


def skip_as_local_only(what: str) -> NoReturn:
    """Skip the running test, which needs something that only a local cluster has."""
    __tracebackhide__ = True
    pytest.skip(f"{what} needs a local cluster, and --tw-kubeconfig names another.")


class ExternalCluster(Cluster):
    """A running cluster that belongs to the user. A test that uses what only a local cluster has is skipped."""

    def __init__(self, kubeconfig: Json, run: str, cleanup_timeout: float) -> None:
        super().__init__()
        self.run_labels = {RUN_LABEL: run}
        self.guard = WriteGuard()
        self.context: str = kubeconfig["current-context"]
        self.folder = Path(tempfile.mkdtemp(prefix="tidewheel-tests-"))
        self.kubeconfig = write_private(self.folder / "kubeconfig", encode_json(kubeconfig))
        self.kubectl = self.folder / "bin" / "kubectl"
        self.kubectl.parent.mkdir()
        if found := shutil.which("kubectl"):
            self.kubectl.symlink_to(Path(found).absolute())
        source = load_credentials(str(write_private(self.folder / PRIVATE_KUBECONFIG, encode_json(kubeconfig))))
        self.server = source.config.server
        self._run = run
        self._client = RestClient(source)
        self.guarded = GuardedClient(source, self.guard)
        """The connections of the tests' own clients, which use the same event loop as this."""
        self._cleaner = Cleaner(self._client, self.guard, run, cleanup_timeout)
        self._call = LoopCaller().run

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            __tracebackhide__ = True
            if name in _LOCAL_ONLY:
                skip_as_local_only(f"tw_cluster.{name}")
            raise AttributeError(name)

    def start(self) -> Self:
        skip_as_local_only("Starting the cluster")

    def stop(self) -> None:
        skip_as_local_only("Stopping the cluster")

    def check_access(self) -> None:
        """Raise if the cluster cannot be reached with these credentials."""
        __tracebackhide__ = True
        try:
            self._call(self._client.request("GET", "/api"))
        except TidewheelError as error:
            # The message names the context's file, and the user knows nothing of our copy.
            text = str(error).replace(str(self.folder / PRIVATE_KUBECONFIG), "--tw-kubeconfig")
        else:
            return
        pytest.fail(text, pytrace=False)

    def install_crds(self, crds: Sequence[Json]) -> None:
        """Install these CRDs until the end of the run. One that the cluster has already must be the same."""
        self.guard.crds |= self._call(install_crds(self._client, crds, self._run))

    @contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """Remove afterwards the objects and finalizers that this block adds, and warn of whatever is left."""
        created, finalizers = self.guard.created, self.guard.finalizers
        new_objects, new_finalizers = slice(len(created), None), slice(len(finalizers), None)
        try:
            yield
        finally:
            left = self._call(self._cleaner.after_test(created[new_objects], finalizers[new_finalizers]))
            del created[new_objects], finalizers[new_finalizers]
            for line in left:
                warnings.warn(f"Left on the cluster: {line}", stacklevel=1)

    def finish_run(self) -> list[str]:
        """Remove what all the processes of the run have left, and describe what would not go."""
        try:
            return self._call(self._cleaner.after_run())
        except TidewheelError as error:
            return [f"The clean-up failed, so objects with the label {RUN_LABEL}={self._run} may be left. {error}"]

    def close(self) -> None:
        """Close the connections, and remove the copy of the kubeconfig."""
        shutil.rmtree(self.folder, ignore_errors=True)
        for client in (self._client, self.guarded):
            self._call(client.close())


class RealNodes:
    """What `tw_nodes` gives on a named cluster, whose own nodes run the pods and cannot be stopped."""

    def __getattr__(self, name: str) -> NoReturn:
        __tracebackhide__ = True
        if name in ("start", "stop", "restart", "pid", "log", "name"):
            skip_as_local_only(f"tw_nodes.{name}")
        raise AttributeError(name)
