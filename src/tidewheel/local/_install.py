"""Installs the control plane from conda-forge. Run as a program; a failure's message goes to standard output."""

import asyncio
import platform
import shutil
import signal
import sys
from pathlib import Path

from tidewheel.local._locks import locked
from tidewheel.local._programs import INSTALLED, KUBERNETES, OWN_PROGRAMS, ClusterError, is_installed
from tidewheel.objects.errors import TidewheelError, needs_extra

_CHANNEL = "conda-forge"
_PACKAGES = (f"kubernetes-server {KUBERNETES}.*", f"kubernetes-client {KUBERNETES}.*", "etcd >=3.4.16,<3.7")


def install(prefix: Path) -> None:
    try:
        with locked(prefix.with_name(f"{prefix.name}.lock")):
            # Another process may have done it while we waited for the lock.
            if not is_installed(prefix):
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_download(prefix))
                (prefix / INSTALLED).touch()
    except OSError as error:
        raise ClusterError(
            f"Cannot install Kubernetes in {prefix}: {error}. Set XDG_CACHE_HOME to a folder you can write to."
        ) from error


async def _download(prefix: Path) -> None:
    with needs_extra("local"):
        import rattler
        from rattler import exceptions

    print(f"Installing Kubernetes {KUBERNETES} from {_CHANNEL} in {prefix}. This is done once.", file=sys.stderr)
    try:
        records = await rattler.solve(
            [_CHANNEL],
            _PACKAGES,
            gateway=rattler.Gateway(show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, show_progress=True)
    except exceptions.SolverError as error:
        raise ClusterError(
            f"{_CHANNEL} has no build of Kubernetes {KUBERNETES} and etcd for {platform.system()} on "
            f"{platform.machine()}. Get them elsewhere and {OWN_PROGRAMS}.\n{error}"
        ) from error
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError) as error:
        raise ClusterError(
            f"Cannot install Kubernetes from {_CHANNEL}. Check the network and the free disk space, "
            f"or {OWN_PROGRAMS}.\n{error}"
        ) from error


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        install(Path(sys.argv[1]))
    except TidewheelError as failure:
        print(failure)
        sys.exit(1)
