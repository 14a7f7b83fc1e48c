"""Finds the code that registered Python handlers in this process, so that a local runner can load the same."""

import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tidewheel.lifecycle import runner
from tidewheel.lifecycle.runner._handlers import REGISTERED


@dataclass(frozen=True, slots=True)
class Code:
    arguments: tuple[str, ...]
    """For `tidewheel runner`."""
    folders: tuple[str, ...]
    """Where the modules among them are, unless they are installed."""


def handler_code() -> Code:
    arguments: list[str] = []
    folders: list[str] = []
    installed = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}
    for name, file in _sources():
        parts = name.split(".")
        if name == "__main__" or not all(part.isidentifier() for part in parts) or name.startswith("__kopf_script_"):
            arguments.append(str(file))
            continue
        arguments += ["-m", name]
        if (folder := file.parents[len(parts) - (file.stem != "__init__")]) not in installed:
            folders.append(str(folder))
    return Code(tuple(arguments), tuple(dict.fromkeys(folders)))


def _sources() -> list[tuple[str, Path]]:
    if not REGISTERED:
        return []
    homes = {getattr(function, "__module__", None) for function in REGISTERED.values()}
    return [
        (name, Path(file).absolute())
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and name.partition(".")[0] != "tidewheel"
        if (file := vars(module).get("__file__")) and (name in homes or _can_register(module))
    ]


def _can_register(module: ModuleType) -> bool:
    """A module may register a function that another defines."""
    return any(value is runner.handler or value is runner for value in list(vars(module).values()))
