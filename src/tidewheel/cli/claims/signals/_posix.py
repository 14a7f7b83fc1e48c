"""On POSIX systems signals are blocked and awaited, and the command gets those that the terminal did not send it."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

assert sys.platform != "win32"

_TERMINATING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FORWARDED = (*_TERMINATING, signal.SIGUSR1, signal.SIGUSR2)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_SI_KERNEL = 0x80


class SignalWaiter:
    """Waits for futures and for the command, while it takes the blocked signals."""

    ENDING = "Sending SIGTERM to"

    def __init__(self, awaited: set[signal.Signals], mask: set[int | signal.Signals]) -> None:
        self._awaited, self._mask = awaited, mask
        self._thread = threading.get_ident()
        self._taken: set[int] = set()

    def _wake_at(self, future: Future[Any]) -> None:
        future.add_done_callback(lambda _: signal.pthread_kill(self._thread, signal.SIGCHLD))

    def until(self, future: Future[Any]) -> int | None:
        """Wait for the future, or return the signal that asks to end before it is done."""
        self._wake_at(future)
        while not future.done():
            if (number := self._next()[0]) in _TERMINATING:
                return number
        pending = signal.sigpending() & self._awaited
        return next((signal.sigwait([each]) for each in _TERMINATING if each in pending), None)

    def spawn(self, command: list[str], variables: Mapping[str, str]) -> None:
        """Start the command in our process group, so that it can use the terminal and Ctrl-Z stops us both."""
        environment, ignored_by_python = {**os.environ, **variables}, (signal.SIGPIPE, signal.SIGXFSZ)
        self._pid = os.posix_spawnp(
            command[0], command, environment, setsigmask=self._mask, setsigdef=ignored_by_python
        )

    def wait_for_command(self, unless: Future[Any] | None = None) -> int | None:
        """Pass signals on until the command ends, and return its exit code as a shell does, or until the future."""
        if unless is not None:
            self._wake_at(unless)
        while unless is None or not unless.done():
            ended, status = os.waitpid(self._pid, os.WNOHANG)
            if ended:
                return code if (code := os.waitstatus_to_exitcode(status)) >= 0 else 128 - code
            number, is_typed = self._next()
            self._taken.add(number)
            # The process has not been reaped, so its ID is still its own. One that runs as root may refuse.
            with suppress(PermissionError, ProcessLookupError):
                if number != signal.SIGCHLD and not (is_typed and os.getpgid(self._pid) == os.getpgrp()):
                    os.kill(self._pid, number)
        return None

    def was_interrupted(self) -> bool:
        """Whether a signal has asked us to end since the command started. The command may have ended by it first."""
        return not (self._taken | (signal.sigpending() & self._awaited)).isdisjoint(_TERMINATING)

    def end_command(self) -> None:
        """Ask the command to end."""
        with suppress(PermissionError):
            os.kill(self._pid, signal.SIGTERM)

    def _next(self) -> tuple[int, bool]:
        """Take a signal, and say whether it came from the terminal, which sends it to the command too."""
        if hasattr(signal, "sigwaitinfo"):
            info = signal.sigwaitinfo(self._awaited)
            return info.si_signo, info.si_signo in _FROM_KEYBOARD and info.si_code == _SI_KERNEL
        # macOS does not say who sent it.
        number = signal.sigwait(self._awaited)
        return number, number in _FROM_KEYBOARD and _is_in_foreground()


@contextmanager
def take_signals() -> Iterator[SignalWaiter]:
    """Block signals for a `SignalWaiter`, before any thread is started. An ignored one, as under `nohup`, stays so."""
    awaited = {signal.SIGCHLD, *(each for each in _FORWARDED if signal.getsignal(each) != signal.SIG_IGN)}
    # Without a handler, a system may discard SIGCHLD even while it is blocked.
    handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        yield SignalWaiter(awaited, mask)
    finally:
        signal.signal(signal.SIGCHLD, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def command_exists(name: str) -> bool:
    """Tell whether there is a file of this name, even one that cannot be run."""
    return os.access(name, os.F_OK) if "/" in name else shutil.which(name, os.F_OK) is not None


def _is_in_foreground() -> bool:
    for descriptor in range(3):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
