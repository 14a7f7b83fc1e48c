"""The part of confining an operator that concerns Kopf handlers. It is imported only if there are any."""

from collections.abc import Iterator

from tidewheel.kopf import OperatorRegistry
from tidewheel.kopf.hooks import KopfHooks
from tidewheel.kopf.introspection import IndexHandler, ObjectHandler, WebhookHandler, registered
from tidewheel.runtime.engine import Engine, Runnable
from tidewheel.testing._external.guard import WriteGuard


def has_webhooks(registry: OperatorRegistry) -> bool:
    """Whether the registry has an admission handler."""
    return bool(registered(registry, WebhookHandler))


class ConfinedKopfHooks(KopfHooks):
    """Refuses handlers of cluster-scoped kinds before they are called."""

    def __init__(self, engine: Engine, guard: WriteGuard, registry: OperatorRegistry) -> None:
        super().__init__(engine, clusterwide=False, registry=registry, standalone=True)
        self._guard, self._registry = guard, registry

    def runnables(self) -> Iterator[Runnable]:
        for handler in registered(self._registry, ObjectHandler):
            if handler.selector is not None and not isinstance(handler, IndexHandler):
                for resource in handler.selector.select(self.engine.discovery.resources):
                    if not resource.namespaced:
                        self._guard.require_own(None, f"The handler {handler.id!r} would handle each {resource.kind}")
        # It has no admission handlers, and would empty the managed configurations of a deployed operator.
        self.settings.admission.server = None
        return super().runnables()
