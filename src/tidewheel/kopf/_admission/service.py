"""Runs `settings.admission.server`, and points the managed configurations at it. Peering pauses none of this."""

import asyncio
import copy
import logging
import secrets
from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from tidewheel.client.errors import RequestError
from tidewheel.client.limiter import URGENT, set_priority
from tidewheel.kopf._admission.configurations import ManagedConfiguration
from tidewheel.kopf._admission.entries import build_entries, group_by_exemption
from tidewheel.kopf._admission.reviews import AdmissionReviewer, logger, metered_review, traced_review
from tidewheel.kopf._admission.servers import current_drain, served_cluster
from tidewheel.kopf._api.types import WebhookClientConfig, WebhookFn
from tidewheel.kopf._controller.controller_set import ControllerSet
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._registry.handlers import WebhookHandler, registered
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import MUTATING, VALIDATING
from tidewheel.runtime.engine import Runnable, StopOrder
from tidewheel.runtime.tasks import end_tasks
from tidewheel.runtime.webhook.exemptions import describe_exemption

_CLEANUP_TIMEOUT = 5.0
# The API server learns of a changed configuration through a watch, and calls the old address until then.
_PROPAGATION_DELAY = 0.25
_SERVER_EXIT_TIMEOUT = 5.0


def check_admission(operator: Operator) -> None:
    """Raise if `settings.admission.server` is unusable, or is missing though needed. Call it after startup handlers."""
    server = operator.settings.admission.server
    if server is None and (handlers := registered(operator.registry, WebhookHandler)):
        raise TidewheelError(
            f"The admission handler {handlers[0].id!r} has no server to be called through. "
            "In a startup handler, set settings.admission.server = kopf.WebhookServer(...)."
        )
    usable = callable(server) or isinstance(server, AbstractAsyncContextManager)
    if server is not None and (isinstance(server, type) or not usable):
        raise _unusable(server)


class AdmissionService(Runnable):
    """The runnable that holds the webhook server and the managed configurations."""

    stop_order = StopOrder.WEBHOOKS
    is_behind_service = True

    def __init__(self, operator: Operator, controllers: ControllerSet) -> None:
        self._operator = operator
        self._engine = engine = operator.engine
        self._reviewer = AdmissionReviewer(operator, controllers.memo_of)
        self._client_config: WebhookClientConfig | None = None
        self._name, replica = operator.settings.admission.managed or "", secrets.token_hex(8)
        self._configurations = {
            mutating: ManagedConfiguration(engine, resource, self._name, replica)
            for mutating, resource in ((False, VALIDATING), (True, MUTATING))
            if self._name
        }
        self._sync_tasks = [engine.spawn(each.run(), f"sync {each}") for each in self._configurations.values()]
        self._server = engine.spawn(self._serve(operator.settings.admission.server), "webhook server")
        engine.discovery.subscribe(self._configure)

    def waiting_for(self) -> list[str]:
        if self._client_config is None:
            return ["its webhook server"]
        # Or a Service would send calls to a replica whose certificate the API server does not trust yet.
        return [f"the {each}" for each in self._configurations.values() if not each.has_synced]

    async def close(self) -> None:
        """Remove our entries from the configurations, and then stop the server."""
        await end_tasks(self._sync_tasks)
        if any(await asyncio.gather(*map(self._clean_up, self._configurations.values()))):
            await self._engine.timers.sleep(_PROPAGATION_DELAY)
        self._server.cancel()
        await end_tasks([self._server], _SERVER_EXIT_TIMEOUT)
        self._reviewer.close()

    async def _serve(self, server: Any) -> None:
        set_priority(URGENT)
        served_cluster.set(self._engine.client)
        current_drain.set(self._engine.drain)
        review: WebhookFn = self._reviewer.review
        if self._engine.metrics is not None:
            review = metered_review(review, self._operator.registry, self._engine.metrics)
        if self._engine.tracer is not None:
            review = traced_review(review, self._operator.registry, self._engine.tracer)
        async with AsyncExitStack() as stack:
            if isinstance(server, AbstractAsyncContextManager):
                entered = await stack.enter_async_context(server)
                server = entered if callable(entered) else server
            configs = server(review) if callable(server) else None
            if not isinstance(configs, AsyncIterable):
                raise _unusable(server)
            if close := getattr(configs, "aclose", None):
                stack.push_async_callback(close)
            async for config in configs:
                self._client_config = copy.deepcopy(config)
                self._configure()
        logger.warning("The webhook server has ended, so the operator stops.")
        self._engine.stop()

    def _configure(self) -> None:
        if self._client_config is None:
            return
        handlers, resources = registered(self._operator.registry, WebhookHandler), self._engine.discovery.resources
        for handler in handlers:
            if handler.selector and not handler.selector.select(resources):
                text = f"The cluster does not serve {str(handler.selector)!r}. Until it does, {handler.id!r} is idle."
                self._engine.log_once(logger, logging.WARNING, text)
            for exempt, selected in group_by_exemption(handler, resources, self._client_config).items():
                if exempt and self._configurations:
                    text = describe_exemption((each.kind or each.plural for each in selected), exempt)
                    self._engine.log_once(logger, logging.INFO, text)
        for mutating, configuration in self._configurations.items():
            own = [handler for handler in handlers if handler.mutating == mutating]
            configuration.set_desired(build_entries(own, resources, self._client_config, self._name))

    async def _clean_up(self, configuration: ManagedConfiguration) -> bool:
        try:
            async with asyncio.timeout(_CLEANUP_TIMEOUT):
                return await configuration.clean_up()
        except (RequestError, TimeoutError) as error:
            text = "%s could not be cleaned, and may block writes until an operator starts or it is deleted. %s"
            logger.error(text, configuration, str(error) or "The API server did not answer in time.")
            return False


def _unusable(server: object) -> TidewheelError:
    return TidewheelError(
        f"settings.admission.server cannot be {server!r}. Use an instance such as kopf.WebhookServer(...), "
        "or an async generator function that takes the review function and yields client configs."
    )
