"""Finds a program on Windows, where `subprocess` knows only `.exe` files, and looks in the working folder first."""

import os
from collections.abc import Mapping
from pathlib import Path


def find_windows_program(name: str, environ: Mapping[str, str]) -> str | None:
    """Return the file that kubectl would run for this name. It may be a batch file, as `az` and `npm` are."""
    endings = environ.get("PATHEXT", ".com;.exe;.bat;.cmd").lower().split(";")
    names = [name] if name.lower().endswith(tuple(filter(None, endings))) else [name + each for each in endings if each]
    listed = (folder.strip('"') for folder in environ.get("PATH", "").split(os.pathsep) if folder)
    folders = listed if Path(name).name == name else ["."]
    files = (Path(folder, each).absolute() for folder in folders for each in names)
    return next((str(file) for file in files if os.path.isfile(file)), None)  # noqa: PTH113 (Path's can raise.)
