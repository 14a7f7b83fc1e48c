"""Serves a registry's hooks, and keeps the API server calling and trusting them. Every replica does all of this.

Behind a Service, the configurations are installed with the Deployment and only their `caBundle` is ours, so replicas
of two releases have nothing to fight over. At a URL, one process owns them: it creates them and deletes them as it
ends, and gives way if a later one takes over.
"""

import asyncio
import base64
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from tidewheel.client.errors import Conflict, RequestError
from tidewheel.client.network import host_and_port
from tidewheel.client.watch import WatchEvent
from tidewheel.objects.backoff import backoff, jittered
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.patches import create_merge_patch
from tidewheel.objects.records import Record
from tidewheel.objects.resources import CRDS, SECRETS, ApiResource, Scope
from tidewheel.objects.selectors import name_selector
from tidewheel.reconcilers.webhooks.address import ServiceReference, WebhookAddress
from tidewheel.reconcilers.webhooks.admission import call_hook
from tidewheel.reconcilers.webhooks.certificates import ServingCertificate
from tidewheel.reconcilers.webhooks.configurations import (
    CONFIGURATION_RESOURCES,
    crd_conversions,
    exemption_notes,
    webhook_configurations,
    webhook_routes,
)
from tidewheel.reconcilers.webhooks.declarations import function_name
from tidewheel.reconcilers.webhooks.subresources import subresource_routes
from tidewheel.registry import Registry
from tidewheel.runtime.engine import Engine, Runnable, StopOrder
from tidewheel.runtime.tasks import end_tasks
from tidewheel.runtime.webhook.reviews import same_target
from tidewheel.runtime.webhook.server import Call, Route, WebhookListener
from tidewheel.runtime.writes import Writer

if TYPE_CHECKING:
    from tidewheel.runtime.observability.metrics import Metrics
    from tidewheel.runtime.observability.tracing.spans import Tracer

# Seconds between looks at the files or the expiry date. Neither costs a request.
_FILES_INTERVAL = 10.0
_EXPIRY_INTERVAL = 600.0
_WITHDRAW_TIMEOUT = 5.0

logger = logging.getLogger("tidewheel.webhooks")


class WatchedObject:
    """One named object, with a watch of its own so that RBAC can be limited to that name."""

    def __init__(
        self, engine: Engine, resource: ApiResource, namespace: str | None, name: str, wake: Callable[[], None]
    ) -> None:
        self.resource, self.namespace, self.name = resource, namespace, name
        self.has_failed = False
        self._engine, self._wake = engine, wake
        self._informer = engine.informers.subscribe(resource, Scope(namespace, fields=name_selector(name)), self)

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.namespace + '/' if self.namespace else ''}{self.name}"

    @property
    def is_synced(self) -> bool:
        return self._informer.synced

    @property
    def record(self) -> Record | None:
        return self._informer.cache.get((self.namespace, self.name))

    def close(self) -> None:
        self._engine.informers.unsubscribe(self._informer, self)

    def listed(self, record: Record, changed: bool) -> None:
        """Do nothing: `synced` wakes the server at the end of the list."""

    def observed(self, change: WatchEvent) -> None:
        self._wake()

    def synced(self) -> None:
        self._wake()

    def failed(self, error: RequestError) -> bool:
        self.has_failed = True
        self._wake()
        return False


class HookServer(Runnable):
    """The runnable that serves an operator's typed hooks and conversions, and configures the cluster to call them."""

    stop_order = StopOrder.WEBHOOKS

    def __init__(self, engine: Engine, registry: Registry, address: WebhookAddress) -> None:
        self.port = 0
        """The one listened on, once started."""
        self.ready = False
        """Whether the certificate being served has been made trusted wherever it is needed."""
        self._engine, self._registry, self._address = engine, registry, address
        self._routes = {**webhook_routes(registry), **subresource_routes(registry, engine.writer)}
        if (metrics := engine.metrics) is not None:
            self._routes = {path: partial(_metered, metrics, path, route) for path, route in self._routes.items()}
        if (tracer := engine.tracer) is not None:
            self._routes = {path: partial(_traced, tracer, path, route) for path, route in self._routes.items()}
        self._listener = WebhookListener(self._routes, drain=engine.drain)
        self.is_behind_service = bool(self._routes) and isinstance(address.target, ServiceReference)
        engine.callers[call_hook.__code__] = lambda variables: f"Hook {function_name(variables['hook'].function)!r}"
        self._writer = Writer(engine.client, engine.informers, "tidewheel")
        self._watched: dict[tuple[ApiResource, str], WatchedObject] = {}
        self._written: dict[WatchedObject, Record] = {}
        self._wake, self._attempted = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Listen, then make one attempt at configuring the cluster. What fails is logged and tried again."""
        if not self._routes:
            self.ready = True
            return
        address = self._address
        self._certificate = ServingCertificate(address)
        self.port = await self._listener.start(address.host, address.port, self._certificate.tls.context)
        target = address.target or f"https://{host_and_port(address.called_host, self.port)}"
        logger.info("Serving webhooks on %s.", host_and_port(address.host or "*", self.port))
        for note in exemption_notes(self._registry, target):
            logger.info("%s", note)
        self._task = self._engine.spawn(self._keep_configured(target), "webhook configurations")
        await self._attempted.wait()

    def waiting_for(self) -> list[str]:
        return [] if self.ready else ["its webhooks to be trusted"]

    def needs_service(self) -> bool:
        """Whether a list has failed that may need our conversions, as it does when no other replica serves them."""
        converted = {name for resource, name in self._watched if resource == CRDS}
        return (self.is_behind_service and self.ready) and any(
            each.resource.qualified_name in converted and not each.synced and each.failure and not each.was_forbidden
            for each in self._engine.informers.running()
        )

    async def close(self) -> None:
        try:
            await end_tasks([self._task] if self._task else [])
            with suppress(TimeoutError):
                async with asyncio.timeout(_WITHDRAW_TIMEOUT):
                    await self._withdraw()
        finally:
            while self._watched:
                self._watched.popitem()[1].close()
            await self._listener.close()

    async def _keep_configured(self, target: ServiceReference | str) -> None:
        interval = _FILES_INTERVAL if self._address.certificates else _EXPIRY_INTERVAL
        configurations = webhook_configurations(self._registry, target)
        conversions = crd_conversions(self._registry, target)
        failures = 0
        try:
            while True:
                self._wake.clear()
                self._certificate.tls.reload()
                errors = await self._configure(target, configurations, conversions)
                is_synced = all(each.is_synced for each in self._watched.values())
                pause = interval
                if is_synced and not errors:
                    self.ready, pause = True, self._certificate.note_published(self._engine.clock.monotonic())
                lost_race = any(isinstance(each, Conflict) for each in errors)
                is_answered = all(each.is_synced or each.has_failed for each in self._watched.values())
                failures = failures + 1 if errors else 0
                if (is_answered and not lost_race) or failures > 3:
                    self._attempted.set()
                longest = min((each.longest_backoff for each in errors if isinstance(each, RequestError)), default=30)
                pause = jittered(backoff(failures, 0.5, longest)) if failures else pause
                await self._engine.timers.wait(self._wake, min(pause, interval))
        finally:
            self._attempted.set()

    async def _configure(
        self, target: ServiceReference | str, configurations: list[Json], conversions: dict[str, Json]
    ) -> list[TidewheelError]:
        """Make one attempt at the Secret, the CRDs and the configurations. Return the errors."""
        errors: list[TidewheelError] = []
        bodies = [
            (self._watch(CONFIGURATION_RESOURCES[each["kind"]], each["metadata"]["name"]), each)
            for each in configurations
        ]
        crds = [(self._watch(CRDS, name), conversion) for name, conversion in conversions.items()]
        if self._certificate.is_shared and isinstance(target, ServiceReference):
            secret = self._watch(SECRETS, target.secret_name, target.namespace)
            if secret.is_synced:
                with self._collect_error(errors):
                    await self._load_secret(secret)
            if errors or not secret.is_synced:
                return errors
        for crd, conversion in crds:
            if crd.is_synced:
                with self._collect_error(errors):
                    await self._set_conversion(crd, conversion)
        for configuration, body in bodies:
            if configuration.is_synced:
                with self._collect_error(errors):
                    if isinstance(target, ServiceReference):
                        await self._set_bundle(configuration, body, target)
                    else:
                        await self._create_or_update(configuration, body)
        return errors

    def _watch(self, resource: ApiResource, name: str, namespace: str | None = None) -> WatchedObject:
        if (resource, name) not in self._watched:
            self._watched[resource, name] = WatchedObject(self._engine, resource, namespace, name, self._wake.set)
        return self._watched[resource, name]

    @contextmanager
    def _collect_error(self, errors: list[TidewheelError]) -> Iterator[None]:
        try:
            yield
        except TidewheelError as error:
            errors.append(error)
            if not isinstance(error, Conflict):
                text = f"The webhooks are not set up. {error} Tidewheel keeps trying."
                self._engine.log_once(logger, logging.ERROR, text)

    async def _load_secret(self, secret: WatchedObject) -> None:
        if (record := secret.record) is None:
            raise TidewheelError(f"The {secret} does not exist. Create it empty, and the operator will fill it.")
        patch = partial(self._writer.swap, SECRETS, record)
        if await self._certificate.load_secret(record.body().get("data") or {}, patch):
            logger.info("Renewed the webhooks' certificate in the %s.", secret)

    async def _set_conversion(self, crd: WatchedObject, conversion: Json) -> None:
        if (record := crd.record) is None:
            return  # Its watch says when it is installed.
        present = record.body()["spec"].get("conversion") or {}
        config, own = present.get("webhook", {}).get("clientConfig", {}), conversion["webhook"]["clientConfig"]
        if crd in self._written and config and not same_target(config, own):
            text = f"The {crd} has been pointed at another webhook. Restart this operator to take it back."
            self._engine.log_once(logger, logging.WARNING, text)
            return
        wanted = conversion | {"webhook": conversion["webhook"] | {"clientConfig": self._with_bundle(own, config)}}
        if patch := create_merge_patch(present, wanted):
            record = await self._writer.swap(CRDS, record, {"spec": {"conversion": patch}})
        self._written[crd] = record

    async def _set_bundle(self, configuration: WatchedObject, body: Json, service: ServiceReference) -> None:
        """Set the `caBundle` in a configuration that was installed with the Deployment."""
        if (record := configuration.record) is None:
            raise TidewheelError(f"The {configuration} does not exist. Install it with the operator's manifests.")
        present, wanted = record.body().get("webhooks", []), record.body().get("webhooks", [])
        if missing := sorted({each["name"] for each in body["webhooks"]} - {each["name"] for each in present}):
            text = f"The {configuration} lacks {', '.join(missing)}. Generate and apply the operator's manifests again."
            self._engine.log_once(logger, logging.ERROR, text)
        for webhook in wanted:
            config = webhook["clientConfig"]
            called = config.get("service", {})
            if (called.get("namespace"), called.get("name")) == (service.namespace, service.name):
                webhook["clientConfig"] = self._with_bundle(config, config)
        if wanted != present:
            await self._writer.swap(configuration.resource, record, {"webhooks": wanted})

    async def _create_or_update(self, configuration: WatchedObject, body: Json) -> None:
        resource, record = configuration.resource, configuration.record
        present = record.body().get("webhooks", []) if record else []
        config = present[0]["clientConfig"] if present else {}
        own = [each | {"clientConfig": self._with_bundle(each["clientConfig"], config)} for each in body["webhooks"]]
        if record is None:
            self._written[configuration] = await self._writer.create(resource, None, body | {"webhooks": own})
        elif configuration in self._written and config and not same_target(config, own[0]["clientConfig"]):
            return  # A later process has taken over.
        elif len(own) != len(present) or any(had | each != had for had, each in zip(present, own, strict=True)):
            self._written[configuration] = await self._writer.swap(resource, record, {"webhooks": own})
        else:
            self._written[configuration] = record

    def _with_bundle(self, config: Json, present: Json) -> Json:
        """Return the client configuration with a `caBundle` that trusts the certificate being served."""
        bundle = self._certificate.bundle_for(base64.b64decode(present.get("caBundle") or ""))
        return config | {"caBundle": base64.b64encode(bundle).decode()}

    async def _withdraw(self) -> None:
        """Delete our configurations. A CRD keeps its conversion: reads had better fail than come unconverted."""
        for watched, record in self._written.items():
            if watched.resource != CRDS:
                try:
                    await self._writer.delete(watched.resource, record, exact=True)
                except Conflict:
                    continue  # A later process has taken over.
                except RequestError as error:
                    logger.warning("The %s is left, and blocks writes until it is deleted. %s", watched, error)
        self._written.clear()


async def _traced(tracer: "Tracer", path: str, route: Route, call: Call) -> Mapping[str, Any]:
    return await tracer.webhook(path, call.payload, call.headers, partial(route, call))


async def _metered(metrics: "Metrics", path: str, route: Route, call: Call) -> Mapping[str, Any]:
    with metrics.webhook_call(path):
        return await route(call)
