"""Lets `-m` find modules in the working directory, without letting that shadow what Tidewheel imports later.

`python -m` puts the directory first on the path, where a file such as `secrets.py` would take the place of a module
that Tidewheel imports only when it needs it. So only the modules that were named are looked for there first. For any
other the directory comes last, and it never stands in for a library that Tidewheel uses if it is installed.
"""

import os
import pkgutil
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from tidewheel.objects.errors import TidewheelError

LIBRARIES = frozenset(
    "aiohappyeyeballs aiohttp ansible click cronsim cryptography httptools jinja2 jmespath jsonschema_rs kopf "  # noqa: SIM905
    "kubernetes kubernetes_asyncio lz4 msgspec opentelemetry prometheus_client pydantic pykube pyngrok pytest "
    "python_socks rattler regex requests rich tidewheel tzdata urllib3 uvloop wsproto yaml yarl".split()
)
"""The packages that Tidewheel may import."""


def search_working_directory(modules: Iterable[str]) -> None:
    """Prepare for the import of these modules. Raises `TidewheelError` if one here has the name of a library."""
    names = {name.partition(".")[0] for name in modules} - {"tidewheel", ""}
    # The variable turns this off for `python -m` too. Tidewheel starts its own children with -P, which must not.
    if not names or os.environ.get("PYTHONSAFEPATH") or sys.flags.isolated:
        return
    try:
        folder = str(Path.cwd())
    except OSError:  # It has been deleted.
        return
    finder = _DirectoryFinder(folder)
    # A folder without `__init__.py` has no origin. As with `python -m`, an installed package goes before it.
    named = {name: spec for name in sorted(names) if (spec := finder.find_any(name)) and spec.origin}
    for name, spec in named.items():
        if _is_reserved(name):
            raise TidewheelError(
                f"{spec.origin} cannot be imported, since {name!r} is a module of Python or of a library that "
                "Tidewheel uses. Rename it."
            )
    if named:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _NamedFinder(named))
    if folder not in sys.path:
        sys.path.append(folder)
        sys.path_importer_cache[folder] = finder


def _is_reserved(name: str) -> bool:
    return name in LIBRARIES or name in sys.stdlib_module_names


class _DirectoryFinder:
    """The finder of the directory's entry on the path. It passes over a folder of manifests named `kubernetes`."""

    def __init__(self, folder: str) -> None:
        self._finder = pkgutil.get_importer(folder)

    def find_any(self, name: str) -> ModuleSpec | None:
        return self._finder.find_spec(name) if self._finder else None

    def find_spec(self, name: str, target: ModuleType | None = None, /) -> ModuleSpec | None:
        return None if _is_reserved(name) else self.find_any(name)

    def invalidate_caches(self) -> None:
        if invalidate := getattr(self._finder, "invalidate_caches", None):
            invalidate()


class _NamedFinder:
    """Finds the named modules in the directory, even if an older copy of them is installed."""

    def __init__(self, specs: dict[str, ModuleSpec]) -> None:
        self._specs = specs

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return self._specs.get(name)
