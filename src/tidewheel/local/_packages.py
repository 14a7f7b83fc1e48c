"""Programs from conda-forge, kept in the user's cache and installed on first use."""

import hashlib
import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from tidewheel.objects.errors import TidewheelError

INSTALLED = ".installed"
"""Written last, so that an interrupted installation is never taken for a whole one."""


class ClusterError(TidewheelError):
    """The local cluster, or other programs, could not be installed, started or reached."""


@dataclass(frozen=True, slots=True)
class Packages:
    title: str
    specs: tuple[str, ...]
    programs: tuple[str, ...] = ()
    """An installation that has lost one of these is done again."""
    otherwise: str = ""
    """A sentence on how to do without the installation."""

    def are_in(self, prefix: Path) -> bool:
        return (prefix / INSTALLED).exists() and all(runnable(prefix / "bin" / name) for name in self.programs)


def install_packages(package: str, *more: str, cache: Path | None = None) -> Path:
    """Install conda-forge packages in the user's cache, unless they are there, and return their folder.

    Each is a name with an optional version, such as `"postgresql 17.*"`. The programs are in the folder's `bin`. The
    same packages always give the same folder, which is never updated. Blocks, and raises `ClusterError`.

    `cache` replaces the user's cache, as for programs that another account must be able to run.
    """
    specs = (package, *more)
    digest = hashlib.sha256(json.dumps(sorted(specs)).encode()).hexdigest()[:8]
    if not (name := re.match(r"\w[\w.-]*", min(specs))):
        raise ClusterError(f"{min(specs)!r} does not begin with the name of a package.")
    return installed(Packages(", ".join(specs), specs), f"{name[0]}-{digest}", cache)


def installed(packages: Packages, name: str, cache: Path | None = None) -> Path:
    require_posix()
    cache = user_folder("XDG_CACHE_HOME", ".cache") if cache is None else Path(cache).absolute()
    prefix = cache / f"{name}-{sys.platform}-{platform.machine()}"
    if packages.are_in(prefix):
        return prefix
    # In a process of its own, so that the solver's memory, threads and event loop stay out of the operator.
    command = [sys.executable, "-P", "-m", "tidewheel.local._install", str(prefix), json.dumps(asdict(packages))]
    # Whatever our own umask, another account that can reach the cache can run the programs.
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False, umask=0o022
    )
    if not packages.are_in(prefix):
        ended = f"Installing {packages.title} ended with status {result.returncode}. Try again. {packages.otherwise}"
        raise ClusterError(result.stdout.strip() or ended.strip())
    return prefix


def require_posix() -> None:
    if os.name != "posix":
        raise ClusterError("The local cluster runs only on Linux and macOS. On Windows, run it inside WSL.")


def user_folder(variable: str, default: str) -> Path:
    """Return Tidewheel's folder under one of the XDG base directories."""
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "tidewheel"


def runnable(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)
