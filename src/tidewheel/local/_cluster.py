"""A throwaway cluster: etcd, the API server and the controller manager, in a private folder."""

import asyncio
import re
import secrets
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from tidewheel.client.api import RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.certificates import Authority, signing_key, write_private
from tidewheel.local import _programs
from tidewheel.local._crds import install_crds
from tidewheel.local._host import ClusterError
from tidewheel.local._packages import is_executable
from tidewheel.local._processes import SupervisorClient
from tidewheel.local.access import PRIVATE_KUBECONFIG, AdminAccess
from tidewheel.objects.codec import Json

_STALL_SECONDS = 120
# Each line that a Go program logs names its place in the source.
_LOG_SOURCE = re.compile(rb"\w+\.go:\d+")
_PORT_ATTEMPTS = 3
# Below the ports that systems give to outgoing connections, one of which could take ours during a restart.
_PORTS = range(20000, 32768)


class _PortTaken(ClusterError):
    """Another process is listening on the port that was chosen."""


class Component:
    """One program of a running `Cluster`, which can be stopped and started alone. Stored objects are kept."""

    def __init__(
        self,
        processes: SupervisorClient,
        command: list[str],
        folder: Path,
        ready: Callable[[], bool],
        leftover: Path | None = None,
        name: str | None = None,
    ) -> None:
        self.name = name or Path(command[0]).name
        """The name of the program."""
        self.log = folder / f"{self.name}.log"
        """The file that holds the program's output."""
        self.pid: int | None = None
        """The process ID, or None while the program is stopped."""
        self._supervisor, self._command, self._ready, self._ready_file = processes, command, ready, leftover

    def start(self) -> None:
        """Start the program unless it is running, and wait until it serves, or has stopped making progress."""
        logged = self.log.stat().st_size if self.log.exists() else 0
        if not self._supervisor.call("running", self.name):
            if self._ready_file is not None:
                self._ready_file.unlink(missing_ok=True)
            self.pid = self._supervisor.call("start", self.name, self._command)
        deadline, steps = time.monotonic() + _STALL_SECONDS, 0
        while not self._ready():
            if not self._supervisor.call("running", self.name):
                raise self._failure("ended while starting")
            if time.monotonic() > deadline:
                # A slow program logs new things. One that is stuck is silent, or repeats itself.
                earlier, steps = steps, len(set(_LOG_SOURCE.findall(self.log.read_bytes(), logged)))
                if steps == earlier:
                    raise self._failure(f"is not ready, and has made no progress for {_STALL_SECONDS:g} s")
                deadline = time.monotonic() + _STALL_SECONDS
            time.sleep(0.05)

    def stop(self) -> None:
        """Kill the program, as a crash would."""
        self._supervisor.call("stop", self.name)
        self.pid = None

    def restart(self) -> None:
        """Kill the program, start it again, and wait until it serves."""
        self.stop()
        self.start()

    def _failure(self, what: str) -> ClusterError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
        kind = _PortTaken if "address already in use" in tail else ClusterError
        return kind(f"The local cluster's {self.name} {what}. Its log ends:\n{tail}")


class Cluster:
    """A real Kubernetes control plane on loopback, which ends and leaves nothing behind when this process does.

    Use it as a context manager, or call `start` and `stop`, which both block. The attributes exist once it has started.
    With `simulate_nodes`, pods are given a node and a status as if they ran, although no container runs.
    """

    folder: Path
    """The private folder that holds the cluster's data, keys and logs."""
    kubeconfig: Path
    """A kubeconfig that names only this cluster, with an administrator's token."""
    kubectl: Path
    """A kubectl of the server's version. It is alone in its folder, so that the folder can go on `PATH`."""
    server: str
    """The URL of the API server."""
    token: str
    """The bearer token of an administrator."""
    authority: Authority
    """The cluster's certificate authority. `authority.issue_client(user, groups)` makes a client certificate."""
    ca_file: Path
    """The certificate that clients must trust."""
    etcd: Component
    """The etcd process."""
    api_server: Component
    """The kube-apiserver process."""
    controller_manager: Component | None
    """The kube-controller-manager process, or None if `KUBEBUILDER_ASSETS` has no such program."""
    nodes: Component
    """The process that simulates nodes. Without `simulate_nodes`, it is stopped until you start it."""

    def __init__(self, *, simulate_nodes: bool = False) -> None:
        self._simulate_nodes = simulate_nodes
        self._supervisor: SupervisorClient | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Install the programs if this is their first use, start them, and wait until the cluster is ready."""
        if self._supervisor is not None:
            raise ClusterError("This cluster is already running. Stop it first, or make another Cluster.")
        programs = _programs.find_programs()
        self.folder = self._make_folder()
        try:
            self._supervisor = SupervisorClient(self.folder)
            self._write_files(programs)
            self._start_components(self._supervisor, programs)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """End the programs and remove their folder. Does nothing if the cluster is not running."""
        supervisor, self._supervisor = self._supervisor, None
        if supervisor is not None:
            supervisor.close()

    def install_crds(self, crds: Sequence[Json]) -> None:
        """Create or update these CRDs, given as dicts, and block until their kinds can be used without delay."""

        async def install() -> None:
            async with RestClient(load_credentials(str(self.folder / PRIVATE_KUBECONFIG))) as client:
                await install_crds(client, crds)

        asyncio.run(install())

    def _make_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="tidewheel-cluster-"))

    def _write_files(self, programs: Path) -> None:
        self.authority = Authority("tidewheel-local")
        self.ca_file = write_private(self.folder / "ca.crt", self.authority.certificate)
        hosts = ["127.0.0.1", "localhost", "kubernetes", "kubernetes.default.svc", _programs.SERVICE_ADDRESS]
        self.authority.issue_server(hosts).write(self.folder, "server")
        write_private(self.folder / "service-accounts.key", signing_key())
        self.token = secrets.token_hex(32)
        write_private(self.folder / "tokens.csv", f"{self.token},admin,admin,system:masters\n".encode())
        self.kubectl = self.folder / "bin" / "kubectl"
        self.kubectl.parent.mkdir()
        self.kubectl.symlink_to(programs / "kubectl")

    def _start_components(self, supervisor: SupervisorClient, programs: Path) -> None:
        # Connecting would say more than looking, but the socket's full path can be longer than an address may be.
        # A killed etcd leaves its socket behind, and will not listen there again.
        listener = self.folder / _programs.ETCD_SOCKET
        command = _programs.etcd_command(programs / "etcd")
        self.etcd = Component(supervisor, command, self.folder, listener.is_socket, listener)
        self.etcd.start()
        # Another process can take the port between our choosing it and the server binding it.
        for attempt in range(1, _PORT_ATTEMPTS + 1):
            try:
                access = self._start_api_server(supervisor, programs)
                break
            except _PortTaken:
                if attempt == _PORT_ATTEMPTS:
                    raise
        self.kubeconfig = access.write(self.folder / "kubeconfig")
        access.write(self.folder / PRIVATE_KUBECONFIG)
        self.controller_manager = None
        if is_executable(program := programs / "kube-controller-manager"):
            command = _programs.controller_manager_command(program)
            is_ready = access.probe("/api/v1/namespaces/default/serviceaccounts/default")
            self.controller_manager = Component(supervisor, command, self.folder, is_ready)
            self.controller_manager.start()
        marker = self.folder / _programs.NODES_READY
        self.nodes = Component(supervisor, _programs.NODES_COMMAND, self.folder, marker.exists, marker, "nodes")
        if self._simulate_nodes:
            self.nodes.start()

    def _start_api_server(self, supervisor: SupervisorClient, programs: Path) -> AdminAccess:
        port = _free_port()
        self.server = f"https://127.0.0.1:{port}"
        access = AdminAccess(self.server, self.authority.certificate, self.token)
        command = _programs.api_server_command(programs / "kube-apiserver", port)
        is_ready = access.probe("/readyz", "/api/v1/namespaces/default")
        self.api_server = Component(supervisor, command, self.folder, is_ready)
        self.api_server.start()
        return access


def _free_port() -> int:
    for _ in range(100):
        port = secrets.choice(_PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise ClusterError(f"Cannot listen on 127.0.0.1 at ports {_PORTS[0]} to {_PORTS[-1]}. Check that loopback is up.")
