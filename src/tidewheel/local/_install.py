"""Installs packages from conda-forge. Run as a program; a failure's message goes to standard output."""

import asyncio
import json
import platform
import shutil
import signal
import sys
from pathlib import Path

from tidewheel.local._locks import locked
from tidewheel.local._packages import INSTALLED, ClusterError, Packages
from tidewheel.objects.errors import TidewheelError, needs_extra

_CHANNEL = "conda-forge"


def install(packages: Packages, prefix: Path) -> None:
    try:
        with locked(prefix.with_name(f"{prefix.name}.lock")):
            # Another process may have done it while we waited for the lock.
            if not packages.are_in(prefix):
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_download(packages, prefix))
                (prefix / INSTALLED).touch()
    except OSError as error:
        raise ClusterError(
            f"Cannot install {packages.title} in {prefix}: {error}. Set XDG_CACHE_HOME to a folder you can write to."
        ) from error


async def _download(packages: Packages, prefix: Path) -> None:
    with needs_extra("local"):
        import rattler
        from rattler import exceptions

    def failure(what: str, cause: Exception) -> ClusterError:
        return ClusterError(f"{what} {packages.otherwise}".strip() + f"\n{cause}")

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
        advice = "Check the network and the free disk space."
        raise failure(f"Cannot install {packages.title} from {_CHANNEL}. {advice}", error) from error


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        install(Packages(**json.loads(sys.argv[2])), Path(sys.argv[1]))
    except TidewheelError as error:
        print(error)
        sys.exit(1)
