"""An operator written for one test, running in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress

# One line, so that a traceback's line numbers are those of the test's source plus one.
_PRELUDE = "import kopf; from recorder import record; GROUP = {group!r}; NAMESPACE = {namespace!r}\n"

_RECORDER = """
import json
import os
from collections.abc import Mapping, Sequence, Set


def _plain(value):
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes):
        return list(value)
    return str(value)


def record(call, /, **facts):
    # A single append, so that lines from several threads don't mix.
    line = json.dumps([call, facts], default=_plain) + "\\n"
    descriptor = os.open({path!r}, os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, line.encode())
    os.close(descriptor)
"""


class Call(dict):
    """The facts given to one `record`. Its first argument is the attribute `name`."""

    def __init__(self, name, facts):
        super().__init__(facts)
        self.name = name


class Operator:
    def __init__(self, folder, source, arguments, *, runtime, group, namespace, env):
        folder.mkdir()
        self.runtime = runtime
        self.file = folder / "handlers.py"
        self._calls = folder / "calls.jsonl"
        self._log = folder / "log.txt"
        self._calls.touch()
        self.file.write_text(_PRELUDE.format(group=group, namespace=namespace) + textwrap.dedent(source))
        (folder / "recorder.py").write_text(_RECORDER.format(path=str(self._calls)))
        # To load the machine's certificate authorities takes a tenth of a start, and no test needs them.
        environment = {**os.environ, "PYTHONUNBUFFERED": "1", "SSL_CERT_FILE": os.devnull, **env}
        with self._log.open("wb") as log:
            # `-m` puts the working folder on the path, which is how the source finds `recorder`.
            self._process = subprocess.Popen(
                [sys.executable, "-m", runtime, "run", *arguments, self.file],
                cwd=folder,
                env={name: str(value) for name, value in environment.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self.pid = self._process.pid

    @property
    def running(self):
        return self._process.poll() is None

    def calls(self, name=None):
        """What this process has recorded so far, oldest first: all of it, or that under one name."""
        whole_lines = self._calls.read_text().split("\n")[:-1]
        calls = [Call(*json.loads(line)) for line in whole_lines]
        return [call for call in calls if name in (None, call.name)]

    def log(self):
        """Standard output and standard error so far."""
        return self._log.read_text(errors="replace")

    def wait(self, timeout=30):
        """Wait for the process to end, and return its exit code."""
        return self._process.wait(timeout)

    def stop(self, timeout=30, *, signal=signal.SIGTERM):
        self._process.send_signal(signal)
        return self.wait(timeout)

    def kill(self):
        """SIGKILL the process, with any that its handlers started."""
        if self.running:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        return self.wait()
