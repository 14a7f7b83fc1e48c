"""Fits an operator under test to a named cluster, so that it handles no object but the test's own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tidewheel.local import ClusterError
from tidewheel.reconcilers.declarations import Reconciler, spec_of
from tidewheel.reconcilers.webhooks.configurations import webhook_routes
from tidewheel.registry import Registry
from tidewheel.runtime.engine import Engine, Runnable
from tidewheel.runtime.manager import ControllerManager
from tidewheel.testing._external.cluster import skip_as_local_only
from tidewheel.testing._external.guard import GuardedClient, WriteGuard
from tidewheel.typed.kinds import parse_kind

if TYPE_CHECKING:
    from tidewheel.kopf import OperatorRegistry

_WEBHOOKS = "An operator with admission or conversion webhooks, which listen on this machine's loopback,"


def confine(
    manager: ControllerManager,
    guard: WriteGuard,
    typed: Registry,
    handlers: "OperatorRegistry | None",
    on_refusal: Callable[[ClusterError], object],
) -> None:
    """Set up a manager that has no runnables yet. This skips the test if the operator cannot work there."""
    __tracebackhide__ = True
    if webhook_routes(typed):
        skip_as_local_only(_WEBHOOKS)
    if handlers is not None:
        from tidewheel.testing._external.kopf_hooks import ConfinedKopfHooks, has_webhooks

        if has_webhooks(handlers):
            skip_as_local_only(_WEBHOOKS)
        manager.make_hooks = partial(ConfinedKopfHooks, guard=guard, registry=handlers)
    for namespace in manager.namespaces:
        guard.require_own(namespace, f"With {namespace!r} in namespaces=, the operator would handle objects")
    manager.make_client = partial(GuardedClient, guard=guard, on_refusal=on_refusal)
    manager.add(partial(_check_reconcilers, guard, typed))


def _check_reconcilers(guard: WriteGuard, typed: Registry, engine: Engine) -> Sequence[Runnable]:
    """Refuse a reconciler of others' objects before it is called, since it may act through a client of its own."""
    cluster_scoped = {(each.group, each.kind) for each in engine.discovery.resources if not each.namespaced}
    for spec in map(spec_of, typed.all(Reconciler)):
        kind = parse_kind(spec.primary.kind)
        what = f"The reconciler {spec.name!r} would handle each {kind.kind}"
        if (kind.group, kind.kind) in cluster_scoped:
            guard.require_own(None, what)
        elif spec.primary.namespace is not None:
            guard.require_own(spec.primary.namespace, f"{what} of {spec.primary.namespace!r},")
    return ()
