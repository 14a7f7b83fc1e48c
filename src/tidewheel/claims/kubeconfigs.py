"""The kubeconfig files of claimed environments, and the claimant's way back to their own credentials.

A claim has one file, in a folder that only its user can read. The file's name says which claim it is for, so that any
later command can find out whether it is still needed.
"""

import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tidewheel.claims.options import ClaimLocation
from tidewheel.client.auth.credentials import CredentialsError
from tidewheel.client.auth.kubeconfig import absolute_path, default_paths, read_kubeconfig
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.auth.renewal import RenewingCredentials
from tidewheel.client.folders import user_folder
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.metadata import derived_suffix

OWN_KUBECONFIG, OWN_CONTEXT = "TIDEWHEEL_KUBECONFIG", "TIDEWHEEL_CONTEXT"

_NAME = re.compile(r"claim_([a-z0-9]{12})_([a-z0-9.-]+)_([a-z0-9-]+)\.kubeconfig(\.[0-9a-f]+)?")
"""The installation, the claim's namespace and its UID. A file that is still being written has a further ending."""
_UNCHECKED_SECONDS = 30 * 86400


class ClaimKey(NamedTuple):
    """Which claim a file is for."""

    installation: str
    namespace: str
    uid: str


def installation_digest(server: str, group: str) -> str:
    """A short name for one API group of pools in one cluster."""
    return derived_suffix(server, group, length=12)


def write_kubeconfig(key: ClaimKey, text: str) -> Path:
    """Write the claim's file, so that a reader sees it whole, and return its path."""
    causes = []
    for folder in _folders():
        path = folder / f"claim_{'_'.join(key)}.kubeconfig"
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _make_private(folder)
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(text.encode())
            return draft.replace(path)
        except OSError as error:
            causes.append(f"{folder}: {error.strerror or error}")
    raise TidewheelError(
        f"Cannot write the environment's kubeconfig ({'; '.join(causes)}). "
        "Set XDG_STATE_HOME to a folder you can write to."
    )


def stored_kubeconfigs() -> dict[Path, ClaimKey]:
    """This user's files, with the claim that each is for."""
    found: dict[Path, ClaimKey] = {}
    for folder in _folders():
        with suppress(OSError):
            _make_private(folder)
            matches = {path: _NAME.fullmatch(path.name) for path in folder.iterdir()}
            found |= {path: ClaimKey(*match.groups()[:3]) for path, match in matches.items() if match}
    return found


def remove_kubeconfig(uid: str | None) -> None:
    """Remove the file of the claim with this UID, if it has one."""
    for path, key in stored_kubeconfigs().items():
        if key.uid == uid:
            prune_kubeconfig(path, is_needed=False)


def prune_kubeconfig(path: Path, *, is_needed: bool | None) -> None:
    """Remove a file that is not needed. None means that nobody could tell, and after 30 days of that it goes too."""
    with suppress(OSError):
        if is_needed:
            os.utime(path)
        elif is_needed is False or path.stat().st_mtime + _UNCHECKED_SECONDS < time.time():
            path.unlink()


def _folders() -> Iterator[Path]:
    """The user's state folder, and a temporary one for a container whose home is missing or read-only."""
    with suppress(RuntimeError):
        yield user_folder("XDG_STATE_HOME", ".local/state") / "kubeconfigs"
    if sys.platform != "win32":
        yield Path(os.environ.get("TMPDIR") or "/tmp", f"tidewheel-kubeconfigs-{os.getuid()}").absolute()


def _make_private(folder: Path) -> None:
    if sys.platform != "win32":
        # Anyone can make a folder or a link of this name in /tmp.
        found = folder.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
            raise PermissionError("it is a link, or belongs to another user")
        if stat.S_IMODE(found.st_mode) != 0o700:
            folder.chmod(0o700)


def claimant_credentials(location: ClaimLocation) -> RenewingCredentials:
    """The claimant's own credentials, even in a shell whose `KUBECONFIG` is that of a claimed environment."""
    environ, context = _own_settings(location)
    return load_credentials(location.kubeconfig, context, environ=environ)


def claimant_variables(location: ClaimLocation) -> dict[str, str]:
    """The variables with which a shell remembers these credentials once its `KUBECONFIG` has been replaced."""
    environ, context = _own_settings(location)
    paths = [absolute_path(location.kubeconfig)] if location.kubeconfig else default_paths(environ)
    # The context is named, since another terminal may switch the current one to a cluster that lacks the claim.
    context = context or read_kubeconfig(paths).current_context
    return {OWN_KUBECONFIG: os.pathsep.join(map(str, paths)), OWN_CONTEXT: context}


def _own_settings(location: ClaimLocation) -> tuple[dict[str, str], str | None]:
    """The variables and the context with which to find the claimant's credentials."""
    environ = dict(os.environ)
    if location.kubeconfig or not _NAME.fullmatch(default_paths(environ)[0].name):
        return environ, location.context
    if not environ.get(OWN_KUBECONFIG):
        # The default files may be for another cluster than the one that the claim was made in.
        text = "KUBECONFIG has the credentials of a claimed environment, which are not for managing claims."
        raise CredentialsError(f"{text} Name your own with --kubeconfig.")
    return {**environ, "KUBECONFIG": environ[OWN_KUBECONFIG]}, location.context or environ.get(OWN_CONTEXT) or None
