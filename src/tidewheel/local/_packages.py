"""Installs programs from conda-forge in the user's cache, on their first use."""

import asyncio
import hashlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from tidewheel.client.folders import user_folder
from tidewheel.local._host import ClusterError, locked, require_posix
from tidewheel.objects.errors import TidewheelError, needs_extra

_CHANNEL = "conda-forge"
_INSTALLER = "from tidewheel.local._packages import _main; _main()"
_INSTALLED = ".installed"
"""Written last, so that an interrupted installation is never taken for a whole one."""


@dataclass(frozen=True, slots=True)
class Packages:
    """Conda packages that are installed together in one folder. `title` names them in messages."""

    title: str
    specs: tuple[str, ...]
    programs: tuple[str, ...] = ()
    """An installation that has lost one of these is done again."""
    advice: str = ""
    """A sentence on how to do without the installation."""

    def installed_in(self, prefix: Path) -> bool:
        """Tell whether this folder holds a complete installation."""
        return (prefix / _INSTALLED).exists() and all(is_executable(prefix / "bin" / name) for name in self.programs)


def install_packages(package: str, *more: str, cache: Path | None = None) -> Path:
    """Install conda-forge packages in the user's cache, unless they are there, and return their folder.

    Each package is a name with an optional version, such as `"postgresql 17.*"`. The programs are in the folder's
    `bin`. The same packages always give the same folder, which is never updated. The call blocks, and raises
    `ClusterError` if it fails.

    `cache` replaces the user's cache. Give it for programs that another account must be able to run.
    """
    specs = (package, *more)
    digest = hashlib.sha256(json.dumps(sorted(specs)).encode()).hexdigest()[:8]
    if not (name := re.match(r"\w[\w.-]*", min(specs))):
        raise ClusterError(f"{min(specs)!r} does not begin with the name of a package.")
    return ensure_installed(Packages(", ".join(specs), specs), f"{name[0]}-{digest}", cache)


def ensure_installed(packages: Packages, name: str, cache: Path | None = None) -> Path:
    """Return the folder of this name in the cache, after installing the packages there if they are missing."""
    require_posix()
    cache = user_folder("XDG_CACHE_HOME", ".cache") if cache is None else Path(cache).absolute()
    prefix = cache / f"{name}-{sys.platform}-{platform.machine()}"
    if packages.installed_in(prefix):
        return prefix
    # In a process of its own, so that the solver's memory, threads and event loop stay out of the operator.
    command = [sys.executable, "-P", "-c", _INSTALLER, str(prefix), json.dumps(asdict(packages))]
    # Whatever our own umask, another account that can reach the cache can run the programs.
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False, umask=0o022
    )
    if not packages.installed_in(prefix):
        ended = f"Installing {packages.title} ended with status {result.returncode}. Try again. {packages.advice}"
        raise ClusterError(result.stdout.strip() or ended.strip())
    return prefix


def is_executable(path: Path) -> bool:
    """Tell whether this is a file that can be run."""
    return path.is_file() and os.access(path, os.X_OK)


def _install(packages: Packages, prefix: Path) -> None:
    try:
        with locked(prefix.with_name(f"{prefix.name}.lock")):
            # Another process may have done it while we waited for the lock.
            if not packages.installed_in(prefix):
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_download(packages, prefix))
                (prefix / _INSTALLED).touch()
    except OSError as error:
        raise ClusterError(
            f"Cannot install {packages.title} in {prefix}: {error}. Set XDG_CACHE_HOME to a folder you can write to."
        ) from error


async def _download(packages: Packages, prefix: Path) -> None:
    with needs_extra("local"):
        import rattler
        from rattler import exceptions

    def failure(what: str, cause: Exception) -> ClusterError:
        return ClusterError(f"{what} {packages.advice}".strip() + f"\n{cause}")

    print(f"Installing {packages.title} from {_CHANNEL} in {prefix}. This is done once.", file=sys.stderr)
    try:
        records = await rattler.solve(
            [_CHANNEL],
            packages.specs,
            gateway=rattler.Gateway(show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, show_progress=True)
    except exceptions.InvalidMatchSpecError as error:
        raise failure(f"Cannot read {packages.title} as names of packages with optional versions.", error) from error
    except exceptions.SolverError as error:
        machine = f"{platform.system()} on {platform.machine()}"
        raise failure(f"{_CHANNEL} has no build of {packages.title} for {machine}.", error) from error
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError) as error:
        hint = "Check the network and the free disk space."
        raise failure(f"Cannot install {packages.title} from {_CHANNEL}. {hint}", error) from error


def _main() -> None:
    """Install the packages that the command line gives. The message of a failure goes to standard output."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        _install(Packages(**json.loads(sys.argv[2])), Path(sys.argv[1]))
    except TidewheelError as error:
        print(error, flush=True)
        os._exit(1)
    # The installer's threads may still call into Python, which aborts with a report of a crash if it is shutting down.
    os._exit(0)
