"""What the local cluster needs from this machine: a POSIX system, and file locks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tidewheel.objects.errors import TidewheelError


class ClusterError(TidewheelError):
    """The local cluster, or another program, could not be installed, started or reached."""


def require_posix() -> None:
    """Raise `ClusterError` on a system that cannot run the local cluster."""
    if os.name != "posix":
        raise ClusterError("The local cluster runs only on Linux and macOS. On Windows, run it inside WSL.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a file lock, after waiting for it. The kernel releases it when its holders die, so it is never stale."""
    import fcntl  # Absent on Windows, which must get as far as the message that it is unsupported.

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_held(path: Path) -> bool:
    """Tell whether any process holds the lock on this file."""
    import fcntl

    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
