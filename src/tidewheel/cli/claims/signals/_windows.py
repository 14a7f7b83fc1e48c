"""On Windows the console sends Ctrl-C and Ctrl-Break to the command too, so there is nothing to pass on.

No signal interrupts a wait for a lock there. So each signal, and the end of each future, is a byte on a socket.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tidewheel.client.programs import find_windows_program

_TERMINATING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGBREAK", "SIGTERM")]


class SignalWaiter:
    """Waits for futures and for the command, while it reads the numbers of signals from a socket."""

    ENDING = "Ending"

    def __init__(self, reader: socket.socket, writer: socket.socket) -> None:
        self._reader, self._writer = reader, writer
        self._ended: Future[int] = Future()
        self._has_taken_signal = False

    def until(self, future: Future[Any]) -> int | None:
        """Wait for the future, or return the signal that asks to end before it is done."""
        future.add_done_callback(self._wake)
        while not future.done() or select.select([self._reader], [], [], 0)[0]:
            if number := self._reader.recv(1)[0]:
                return number
        return None

    def spawn(self, command: list[str], variables: Mapping[str, str]) -> None:
        """Start the command on our console."""
        program = find_windows_program(command[0], os.environ) or command[0]
        self._process = subprocess.Popen([program, *command[1:]], env={**os.environ, **variables})
        self._ended.add_done_callback(self._wake)
        threading.Thread(target=lambda: self._ended.set_result(self._process.wait()), daemon=True).start()

    def wait_for_command(self, unless: Future[Any] | None = None) -> int | None:
        """Return the command's exit code when it ends, or None if the future is done first."""
        if unless is not None:
            unless.add_done_callback(self._wake)
        while unless is None or not unless.done():
            if self._ended.done():
                # A code such as 0xC000013A, for Ctrl-C, passes through `sys.exit` only as a signed number.
                return code - 2**32 if (code := self._ended.result()) >= 2**31 else code
            self._has_taken_signal |= any(self._reader.recv(1))
        return None

    def was_interrupted(self) -> bool:
        """Whether a signal has asked us to end since the command started. The command may have ended by it first."""
        is_pending = select.select([self._reader], [], [], 0)[0] and any(self._reader.recv(64, socket.MSG_PEEK))
        return self._has_taken_signal or bool(is_pending)

    def end_command(self) -> None:
        """End the command with the processes that it started, since a batch file only waits for those."""
        if sys.platform == "win32":
            taskkill = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
            subprocess.run([taskkill, "/F", "/T", "/PID", str(self._process.pid)], capture_output=True, check=False)
        with suppress(PermissionError):
            self._process.terminate()

    def _wake(self, _: object) -> None:
        with suppress(OSError):  # The future may end after the socket is closed.
            self._writer.send(b"\0")


@contextmanager
def take_signals() -> Iterator[SignalWaiter]:
    """Send signals to a `SignalWaiter`. An ignored one stays so."""
    with ExitStack() as stack:
        reader, writer = map(stack.enter_context, socket.socketpair())
        writer.setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        for number in _TERMINATING:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        yield SignalWaiter(reader, writer)


def command_exists(name: str) -> bool:
    """Tell whether there is a program of this name."""
    return find_windows_program(name, os.environ) is not None
