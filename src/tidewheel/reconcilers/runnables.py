"""Makes a `Runnable` of each declared reconciler and service, for the `Manager` to start and close."""

from collections.abc import Iterable

from tidewheel.objects.errors import TidewheelError
from tidewheel.reconcilers.context.service import ServiceRunner
from tidewheel.reconcilers.controller.controller import Controller
from tidewheel.reconcilers.declarations import Reconciler, spec_of
from tidewheel.reconcilers.sources.shared import SharedState
from tidewheel.reconcilers.specs import ServiceSpec
from tidewheel.registry import Registry
from tidewheel.runtime.engine import Engine, Runnable


def make_runnables(engine: Engine, registry: Registry) -> list[Runnable]:
    """Make one runnable for each reconciler and each service of the registry, and one for what they share."""
    shared = SharedState(engine)
    controllers = [Controller(shared, spec_of(each)) for each in registry.all(Reconciler)]
    return [shared, *controllers, *(ServiceRunner(shared, each) for each in registry.all(ServiceSpec))]


def select(registry: Registry, chosen: Iterable[object]) -> Registry:
    """Return a registry of only these reconcilers and service functions."""
    selected = Registry()
    for each in dict.fromkeys(chosen):
        services = [spec for spec in registry.all(ServiceSpec) if spec.function is each]
        if not services and not isinstance(each, Reconciler):
            raise TidewheelError(f"reconcilers= was given {each!r}, which has no @tw.reconciler or @tw.service.")
        selected.declarations += services or [each]
    return selected


def needs_scope(registry: Registry) -> bool:
    """Return whether it matters which namespaces the operator is told to serve."""
    specs = [spec_of(each) for each in registry.all(Reconciler)]
    watches = [watch for spec in specs for watch in (spec.primary, *spec.owns, *spec.watches)]
    watches += [watch for service in registry.all(ServiceSpec) for watch in service.watches]
    return not watches or any(watch.namespace is None for watch in watches)
