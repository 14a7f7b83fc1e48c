"""Where Tidewheel keeps files for the user of this machine."""

import os
from pathlib import Path


def user_folder(variable: str, default: str) -> Path:
    """Return Tidewheel's folder under one of the XDG base directories."""
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "tidewheel"
