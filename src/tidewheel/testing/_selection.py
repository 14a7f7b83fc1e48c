"""Picks one operator's declarations from among those of all the modules that a test run has imported."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from tidewheel.objects.errors import TidewheelError
from tidewheel.reconcilers.declarations import Reconciler, spec_of
from tidewheel.reconcilers.specs import ServiceSpec
from tidewheel.reconcilers.webhooks.declarations import AdmissionHook, Conversion
from tidewheel.registry import Registry, current_registry
from tidewheel.runtime.loader import KOPF_PATH, alias_kopf
from tidewheel.runtime.observability.logs import module_of
from tidewheel.typed.definition import DeclaredCrd, Definition
from tidewheel.typed.kinds import parse_kind

if TYPE_CHECKING:
    from tidewheel.kopf import OperatorRegistry


def select(modules: Sequence[ModuleType | str]) -> tuple[Registry, "OperatorRegistry | None"]:
    """Return what these modules and packages declare, or with no modules everything.

    The first registry has the reconcilers, services and hooks, with the CRDs that they use. The second has the Kopf
    handlers, and is None if there are none.
    """
    names = [_imported(each).__name__ for each in modules]

    def is_chosen(module: str) -> bool:
        return not names or any(f"{module}.".startswith(f"{name}.") for name in names)

    declared = current_registry().declarations
    chosen = [each for each in declared if is_chosen(_declaring_module(each))]
    # A kind may be defined elsewhere. Its other versions and their conversions come with it.
    own = {_defined_kind(each) for each in chosen if not isinstance(each, Conversion)}
    foreign = {kind for each in chosen for kind in _used_kinds(each)} - own
    typed = Registry()
    typed.declarations = [each for each in declared if each in chosen or _defined_kind(each) in foreign]
    handlers = None
    # An operator that has not imported the Kopf layer has no handlers, and need not pay for it.
    if kopf := sys.modules.get("tidewheel.kopf"):
        from tidewheel.kopf.introspection import Handler, registered, registry_of

        found = [each for each in registered(kopf.get_default_registry(), Handler) if is_chosen(module_of(each.fn))]
        handlers = registry_of(found) if found else None
    if not typed.declarations and handlers is None:
        raise TidewheelError(
            f"Nothing is declared in {', '.join(names) or 'any imported module'}. Name the modules that define the "
            "reconcilers and handlers. If they `import kopf`, call tidewheel.kopf.install() in conftest.py."
        )
    return typed, handlers


def _imported(module: ModuleType | str) -> ModuleType:
    if isinstance(module, ModuleType):
        return module
    if not isinstance(module, str) or module.endswith(".py"):
        raise TypeError(f"An operator is given as a module or a module's name, not as {module!r}.")
    if "kopf" not in sys.modules and str(KOPF_PATH) not in sys.path:
        alias_kopf()
    return importlib.import_module(module)


def _declaring_module(declaration: object) -> str:
    match declaration:
        case Reconciler():
            return module_of(spec_of(declaration).function)
        case AdmissionHook() | Conversion() | ServiceSpec():
            return module_of(declaration.function)
        case Definition():
            return declaration.cls.__module__
        case DeclaredCrd():
            return declaration.module
    return ""


def _defined_kind(declaration: object) -> tuple[str, str] | None:
    match declaration:
        case Definition(external=False):
            return declaration.group, declaration.kind
        case Conversion():
            return declaration.source.group, declaration.source.kind
        case DeclaredCrd():
            return declaration.body["spec"]["group"], declaration.body["spec"]["names"].get("kind")
    return None


def _used_kinds(declaration: object) -> Iterator[tuple[str, str]]:
    match declaration:
        case Reconciler():
            spec = spec_of(declaration)
            for ref in (*(watch.kind for watch in (spec.primary, *spec.owns, *spec.watches)), *spec.uses):
                kind = parse_kind(ref)
                yield kind.group, kind.kind
        case ServiceSpec():
            for kind in map(parse_kind, (*(watch.kind for watch in declaration.watches), *declaration.uses)):
                yield kind.group, kind.kind
        case AdmissionHook(definition=definition) | Conversion(source=definition):
            yield definition.group, definition.kind
