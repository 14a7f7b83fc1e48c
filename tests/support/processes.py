"""Child processes of tests, and a look at other processes."""

import os
import re
import signal
import subprocess
from contextlib import suppress

import psutil

from tidewheel.testing import eventually


def has_ended(process):
    """Tell whether a `psutil.Process` is over. In a container, nothing may come to reap an orphan."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def by_name(pids):
    """A `psutil.Process` for each name whose process still exists."""
    processes = {}
    for name, pid in pids.items():
        with suppress(psutil.NoSuchProcess):
            processes[name] = psutil.Process(pid)
    return processes


def names_of(processes):
    """The names of those `psutil.Process` that still exist. Any of them may have ended since it was listed."""
    names = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            names.append(process.name())
    return names


class Process:
    """A child process in a group of its own, with its output in a file. Leaving its `with` block kills it.

    `env` is added to this process's environment. A None there unsets that variable.
    """

    def __init__(self, command, log, env=None):
        self._log = log
        # To load the machine's certificate authorities takes a tenth of a start, and no test needs them.
        environment = {**os.environ, "PYTHONUNBUFFERED": "1", "SSL_CERT_FILE": os.devnull, **(env or {})}
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                command,
                cwd=log.parent,
                env={name: str(value) for name, value in environment.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                process_group=0,
            )
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def running(self):
        return self._process.poll() is None

    def log(self):
        """Standard output and standard error so far."""
        return self._log.read_text(errors="replace")

    def until_logged(self, pattern, timeout=60):
        """Wait for this regular expression in the log, and return the match."""

        def match():
            has_ended = not self.running
            if not (found := re.search(pattern, self.log())) and has_ended:
                raise RuntimeError(f"The process ended without logging {pattern!r}.\n{self.log()}")
            return found

        return eventually(match, timeout)

    def wait(self, timeout=40):
        """Wait for the process to end, and return its exit code."""
        return self._process.wait(timeout)

    def stop(self, timeout=40, *, signal=signal.SIGTERM):
        self._process.send_signal(signal)
        return self.wait(timeout)

    def kill(self):
        """SIGKILL the process, with any that it started."""
        if self.running:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        return self.wait()
