"""Imports an operator's files and modules. If one fails, the traceback shows the user's own code and nothing else."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path

from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.observability.logs import SCRIPT_PREFIX
from tidewheel.runtime.working_directory import search_working_directory

KOPF_PATH = Path(__file__).parents[1] / "kopf" / "_path"
"""A folder with Kopf's package metadata, and with a module and a command named `kopf` that lead to Tidewheel."""


class LoadError(TidewheelError):
    """The operator's code did not import. The exception that it raised is the cause."""


def alias_kopf() -> None:
    """Make `import kopf` give `tidewheel.kopf`, without importing that until someone does."""
    if "kopf" in sys.modules:
        # Only this can tell whether it is Kopf itself, which is an error.
        importlib.import_module("tidewheel.kopf").install()
    else:
        sys.meta_path.insert(0, _KopfFinder())
        sys.path.insert(0, str(KOPF_PATH))


class _KopfFinder:
    """Finds our `kopf` even if the operator's own folder, which comes first on the path, has a file of that name."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, KOPF_PATH / "kopf.py") if name == "kopf" else None


def load(paths: Sequence[str], modules: Sequence[str]) -> None:
    """Import these files and then these modules. Raises `LoadError` if one fails."""
    search_working_directory(modules)
    for number, path in enumerate(paths):
        _load_file(number, path)
    for name in modules:
        with _explained(f"The module {name!r}", name):
            importlib.import_module(name)


def _load_file(number: int, given: str) -> None:
    path = Path(given)
    if not path.is_file():
        problem = "is a folder. Name its files, or a module with -m" if path.is_dir() else "does not exist"
        raise LoadError(f"The operator file {given!r} {problem}.")
    sys.path.insert(0, str(path.absolute().parent))
    name = f"{SCRIPT_PREFIX}{number}__{given}"
    loader = SourceFileLoader(name, given)
    module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, loader, origin=given))
    module.__file__ = given
    with _explained(f"The operator file {given!r}", None):
        loader.exec_module(module)


@contextmanager
def _explained(what: str, module: str | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise LoadError(f"{what} was not found. Run this in the folder that holds it, or install it.") from error
        if isinstance(error, TidewheelError) and f"{module}".startswith("tidewheel."):
            # A missing extra or a bad setting. None of the user's code is in the traceback.
            raise LoadError(f"{what} failed to import. {error}") from error
        report = traceback.TracebackException.from_exception(error)
        ours = (__file__, str(KOPF_PATH.parent), str(Path(importlib.__file__).parent), "<frozen ", "<string>")
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
        is_private = isinstance(error, ImportError) and f"{error.name}".startswith("kopf._")
        advice = "\nThat is private to Kopf. `tidewheel check` lists all that Tidewheel lacks." if is_private else ""
        raise LoadError(f"{what} failed to import.\n{''.join(report.format()).rstrip()}{advice}") from error
