"""pyproject.toml declares every package that the source imports, so that none is there only by luck."""

import ast
import sys
from importlib.metadata import packages_distributions

from packaging.utils import canonicalize_name

from tests.matrix.requirements import ROOT, lower_bound, users_requirements
from tidewheel.runtime.working_directory import LIBRARIES

SOURCE = ROOT / "src/tidewheel"
EXTRAS = {"local": "local", "testing": "testing", "pools": "pools", "lifecycle/runner/_ansible": "lifecycle"}
EXTRAS |= {"runtime/observability/tracing": "otel"}
# The last is in the standard library from Python 3.14.
OWN = {*sys.stdlib_module_names, "tidewheel", "annotationlib"}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_each_part_imports_only_what_its_extra_declares():
    providers = {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}
    declared = {
        extra: {canonicalize_name(each.name) for each in users_requirements(extra)}
        for extra in (None, *EXTRAS.values())
    }
    imports = {(file, module) for file in SOURCE.rglob("*.py") for module in imported_by(file) if module not in OWN}
    assert (SOURCE / "client/api.py", "yarl") in imports
    # Or a file in the working directory could take a library's place.
    assert {module for _, module in imports} - LIBRARIES == set()

    def is_declared(file, module):
        extra = next((extra for folder, extra in EXTRAS.items() if file.is_relative_to(SOURCE / folder)), None)
        return not declared[extra].isdisjoint(providers.get(module, ()))

    assert [each for each in sorted(imports) if not is_declared(*each)] == []


def test_each_dependency_has_a_lower_bound_for_the_matrix_to_try():
    assert [each.name for each in users_requirements() if lower_bound(each) is None] == []
