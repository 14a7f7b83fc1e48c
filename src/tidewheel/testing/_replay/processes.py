"""The test's side of the operator processes. None outlives the `Nursery`, even if the test is killed."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.testing._replay.channel import receive, send

_PATIENCE = 120.0


@dataclass(frozen=True, slots=True)
class Program:
    """An operator, as `tidewheel run` would be given it."""

    files: Sequence[str]
    modules: Sequence[str]
    args: Sequence[str]
    env: Mapping[str, str]

    def __post_init__(self) -> None:
        # While it waited for its dead self's Lease, a restarted operator would pass for one that has settled.
        if self._has("--leader-elect"):
            raise TidewheelError("A replay runs one replica. Leave --leader-elect out of args=.")

    @property
    def is_clusterwide(self) -> bool:
        return self._has("-A", "--all-namespaces")

    def arguments(self, namespace: str) -> list[str]:
        scope = [] if self.is_clusterwide or self._has("-n", "--namespace") else ["-n", namespace]
        peering = [] if self._has("--standalone", "-P", "--peering") else ["--standalone"]
        given = [each.replace("{namespace}", namespace) for each in self.args]
        return [*scope, *peering, *given, *(f"--module={name}" for name in self.modules), *self.files]

    def environment(self, namespace: str, kubeconfig: Path) -> dict[str, str]:
        given = {name: value.replace("{namespace}", namespace) for name, value in self.env.items()}
        return {**os.environ, **given, "KUBECONFIG": str(kubeconfig)}

    def _has(self, *flags: str) -> bool:
        return any(each.partition("=")[0] in flags or each[:2] in flags for each in self.args)


class Process:
    def __init__(self, nursery: "Nursery", pid: int, channel: socket.socket) -> None:
        self.killed = False
        self._nursery, self._pid, self._channel = nursery, pid, channel
        self._code: int | None = None
        self._lock = threading.Lock()

    def ask(self, question: object) -> Any:
        """None if the process has ended."""
        with suppress(OSError):
            send(self._channel, question)
        return self.answer()

    def answer(self) -> Any:
        try:
            return receive(self._channel)[0]
        except (EOFError, OSError):
            return None

    def kill(self) -> None:
        """Send SIGKILL to the process and its group. It does not block, and any thread may call it."""
        with self._lock, suppress(ProcessLookupError):
            self.killed = True
            if self._code is None:
                os.killpg(self._pid, signal.SIGKILL)

    def end(self) -> int:
        """Kill it if it still runs, and return its exit code."""
        with self._lock:
            if self._code is None:
                self._code = int(self._nursery.order({"end": self._pid}))
                self._channel.close()
            return self._code


class Nursery:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._orders, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-m", "tidewheel.testing._replay.nursery", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def close(self) -> None:
        self._orders.close()
        self._process.wait()

    def inspect(self, program: Program, kubeconfig: Path, log: Path) -> list[Json]:
        """Import the operator once, and return the CRDs that it declares."""
        order = {"files": program.files, "modules": program.modules}
        process = self._fork(order, program.environment("default", kubeconfig), log)
        found = process.answer()
        process.end()
        if found is None:
            raise TidewheelError(f"The operator cannot be loaded.\n{log.read_text(errors='replace')}")
        self.preload(found["modules"])
        return list(found["crds"])

    def preload(self, modules: Sequence[str]) -> None:
        self.order({"preload": modules})

    def start(self, program: Program, namespace: str, kubeconfig: Path, log: Path, expects_silence: bool) -> Process:
        order = {"arguments": program.arguments(namespace), "expects_silence": expects_silence}
        return self._fork(order, program.environment(namespace, kubeconfig), log)

    def order(self, order: Json, descriptors: Sequence[int] = ()) -> Any:
        with self._lock:
            try:
                send(self._orders, order, descriptors)
                return receive(self._orders)[0]
            except (EOFError, OSError) as error:
                raise TidewheelError("The process that starts operators has ended. See its standard error.") from error

    def _fork(self, order: Json, environment: Mapping[str, str], log: Path) -> Process:
        ours, theirs = socket.socketpair()
        ours.settimeout(_PATIENCE)
        with theirs:
            place = {"environment": environment, "log": str(log), "path": list(map(str, sys.path))}
            return Process(self, self.order(order | place, [theirs.fileno()]), ours)
