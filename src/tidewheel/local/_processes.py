"""The owner's side of the warden: starts and stops programs that cannot outlive this process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from tidewheel.local._locks import is_held, locked
from tidewheel.local._packages import ClusterError


class Processes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._turn = threading.Lock()
        self._owner = os.getpid()
        # etcd takes ETCD_* variables as flags, and a proxy would come between the API server and local webhooks.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("ETCD_", "KUBE")) and not name.lower().endswith("_proxy")
        }
        with (folder / "warden.log").open("ab") as log:
            self._warden = subprocess.Popen(
                [sys.executable, "-I", "-S", Path(__file__).with_name("_warden.py"), folder, str(self._owner)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )

    def start(self, name: str, command: list[str]) -> int:
        return int(self._ask("start", name, command))

    def stop(self, name: str) -> None:
        self._ask("stop", name)

    def running(self, name: str) -> bool:
        return bool(self._ask("running", name))

    def detach(self) -> None:
        """Let the programs outlive this process."""
        self._ask("detach")
        self._close_pipes()
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            del self._warden

    def close(self) -> None:
        # A forked child that unwinds its stack must not take its parent's cluster along.
        if os.getpid() == self._owner:
            # Asked first, the warden reaps its programs. Whatever it leaves, because it was killed, goes next.
            self._warden.terminate()
            self._warden.wait()
            destroy(self._folder)
            self._close_pipes()

    def _close_pipes(self) -> None:
        for pipe in (self._warden.stdin, self._warden.stdout):
            if pipe is not None:
                with suppress(BrokenPipeError):
                    pipe.close()

    def _ask(self, *request: object) -> Any:
        requests, replies = self._warden.stdin, self._warden.stdout
        assert requests is not None
        assert replies is not None
        line = b""
        with self._turn, suppress(BrokenPipeError):
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
            line = replies.readline()
        if not line:
            raise ClusterError("The process that keeps the local cluster has ended. Start a new cluster.")
        reply = json.loads(line)
        if "error" in reply:
            raise ClusterError(f"Cannot run {request[1]}: {reply['error']}. Check that it is built for this machine.")
        return reply["result"]


def is_alive(folder: Path) -> bool:
    """Tell whether any process of the cluster in this folder still runs."""
    return is_held(folder / "running")


def destroy(folder: Path) -> None:
    """End the processes of the cluster in this folder, whoever started them, and remove the folder."""
    lock = folder / "running"
    if is_held(lock):
        # Each of these means that they ended meanwhile. macOS refuses to signal a group of zombies.
        with suppress(ProcessLookupError, PermissionError, FileNotFoundError):
            os.killpg(int(lock.read_text()), signal.SIGKILL)
        with suppress(FileNotFoundError), locked(lock):
            pass
    shutil.rmtree(folder, ignore_errors=True)
