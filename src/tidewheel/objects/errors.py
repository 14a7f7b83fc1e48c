"""The base class of the errors that a user can fix."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class TidewheelError(Exception):
    """A failure whose message names the cause and the fix, so it is shown without a traceback."""


def needs_posix(what: str) -> None:
    """Raise on Windows, where `what` cannot work."""
    if sys.platform == "win32":
        raise TidewheelError(f"{what} needs Linux or macOS. On Windows, run it inside WSL.")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that its absence names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TidewheelError(
            f"This needs the package {error.name!r}, which is not installed. "
            f"Install Tidewheel with its {extra!r} extra: tidewheel[{extra}]."
        ) from error
