"""A set of Linux namespaces in which a kubelet can run without changing the host."""

import asyncio
import ctypes
import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from tests.e2e.harness.programs import HarnessError, run

FIRST_ID = 1_000_000_000
"""The host's user and group that are root inside. It is far above those of accounts and of /etc/subuid."""
_IDS = 1 << 17
_KINDS = ("--user", "--net", "--mount", "--pid", "--uts", "--ipc")
_CLONE_NEWNET = 0x40000000


class Namespaces:
    """New user, network, mount, PID, UTS and IPC namespaces. The network has no route to the host or beyond it.

    The first process inside waits for its standard input to close, which happens when this process ends in any way.
    The kernel then kills every other process inside.
    """

    def __init__(self, folder, environment):
        self._folder, self._environment = folder, environment
        self._programs = {}
        command = ["unshare", *_KINDS, "--fork", "--kill-child", "--mount-proc", "bash", "-c", "echo; read"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._parent = subprocess.Popen(command, **pipes, text=True, start_new_session=True)
        if not self._parent.stdout.readline():
            raise HarnessError(f"Cannot create Linux namespaces: {self._parent.stderr.read()}")
        (first,) = psutil.Process(self._parent.pid).children()
        self._pid = first.pid
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{self._pid}/{name}").write_text(f"0 {FIRST_ID} {_IDS}\n")

    def close(self):
        """End every process inside, and wait until they are gone."""
        self._parent.stdin.close()
        for process in (*self._programs.values(), self._parent):
            process.wait()

    def run(self, *command):
        """Run a command inside, as root."""
        return run(*self._enter(), *command, env=self._environment)

    def start(self, name, *arguments):
        """Start a server inside, with its output in the file `name.log`."""
        with (self._folder / f"{name}.log").open("wb") as log:
            self._programs[name] = subprocess.Popen(
                [*self._enter(), name, *map(str, arguments)],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def check(self):
        """Raise the end of a server's log, if that server has ended."""
        for name, process in self._programs.items():
            if process.poll() is not None:
                log = (self._folder / f"{name}.log").read_text(errors="replace")
                raise HarnessError(f"The node's {name} has ended. Its log ends:\n{log[-4000:]}")

    def forward(self, *listeners):
        """Pass the connections of these sockets of the host on to the same ports of the loopback address inside."""

        async def serve():
            servers = [await asyncio.start_server(_relay, sock=listener, backlog=1024) for listener in listeners]
            await asyncio.gather(*(server.serve_forever() for server in servers))

        def enter_and_serve():
            # A thread can have a network namespace of its own, and a socket stays in the one where it was created.
            with Path(f"/proc/{self._pid}/ns/net").open() as network:
                if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), _CLONE_NEWNET):
                    raise HarnessError(f"Cannot enter the node's network: {os.strerror(ctypes.get_errno())}")
            asyncio.run(serve())

        threading.Thread(target=enter_and_serve, daemon=True).start()

    def _enter(self):
        return ["nsenter", "--target", str(self._pid), *_KINDS, f"--wdns={self._folder}"]


async def _relay(reader, writer):
    async def copy(source, sink):
        with suppress(OSError):
            while data := await source.read(1 << 18):
                sink.write(data)
                await sink.drain()
        sink.close()

    try:
        inner_reader, inner_writer = await asyncio.open_connection(*writer.get_extra_info("sockname"))
    except OSError:
        writer.close()
    else:
        await asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer))
