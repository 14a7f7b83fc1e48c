"""The kinds that are served and the namespaces that match, kept current as they come and go.

An API server that is starting answers discovery with only a part of its kinds. So discovery can add a kind, but its
silence removes none: that takes the deletion of the kind's CRD or APIService.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from tidewheel.client.api import RestClient
from tidewheel.client.discovery import Discovery
from tidewheel.client.errors import Forbidden, NotFound, RequestError, Unreachable
from tidewheel.client.watch import WatchEvent
from tidewheel.objects import namespaces
from tidewheel.objects.backoff import backoff, jittered
from tidewheel.objects.codec import decode_json
from tidewheel.objects.records import Record, labels_of
from tidewheel.objects.resources import API_SERVICES, CRDS, NAMESPACES, ApiResource, Scope
from tidewheel.runtime.cache.informer import Informer
from tidewheel.runtime.cache.informers import Informers
from tidewheel.runtime.observability.logs import LogOnce
from tidewheel.runtime.tasks import end_tasks
from tidewheel.runtime.timers import Timers

# Discovery trails the event that announces a change, so look again after each of these waits.
_REFRESH_DELAYS = (0.05, 0.2, 0.75, 2.0, 7.0)
# A kind that is still listed loses a version once that has been missing for this long.
_VERSION_GRACE = 5.0
_FIRST_CONTACT_ATTEMPTS = 3
_NAMESPACE_CHECK_DELAY = 3.0
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
# The server's own groups have the value "onstart".
_AUTOMANAGED = "kube-aggregator.kubernetes.io/automanaged"

logger = logging.getLogger("tidewheel.discovery")


@dataclass(eq=False)
class _OptionalWatch:
    """A subscriber that calls back on any change, for a watch that the operator can do without."""

    on_change: Callable[[], None]
    on_forbidden: Callable[[Forbidden], None]

    def listed(self, record: Record, changed: bool) -> None:
        """Do nothing, since `synced` follows the last object."""

    def observed(self, change: WatchEvent) -> None:
        self.on_change()

    def synced(self) -> None:
        self.on_change()

    def failed(self, error: RequestError) -> bool:
        if isinstance(error, Forbidden):
            self.on_forbidden(error)
        return isinstance(error, Forbidden)


class DiscoveryCache:
    """The resources that the API server serves, and the namespaces that the operator serves."""

    def __init__(self, client: RestClient, informers: Informers, timers: Timers, log_once: LogOnce) -> None:
        self.resources: list[ApiResource] = []
        self.namespaces: frozenset[str | None] = frozenset()
        """The names to serve, or only None for the whole cluster."""
        self.complete = False
        """Whether the first discovery, and the first list of namespaces if one is needed, are in."""
        self._client = client
        self._discovery = Discovery(client)
        self._informers = informers
        self._timers = timers
        self._log_once = log_once
        self._listeners: list[Callable[[], None]] = []
        self._stale = asyncio.Event()
        self._definitions: dict[ApiResource, Informer] = {}
        self._custom: set[str] = set()
        self._missing_since: dict[ApiResource, float] = {}
        informers.on_unserved = self._stale.set

    def subscribe(self, listener: Callable[[], None]) -> None:
        """Call the listener after each change, and at once if the first discovery is complete."""
        self._listeners.append(listener)
        if self.complete:
            listener()

    @property
    def clock_skew(self) -> timedelta:
        """How far the API server's clock was ahead of ours in the last discovery."""
        return self._discovery.clock_skew

    def is_unavailable(self, api_version: str) -> bool:
        """Whether that API is registered and does not answer, so that nobody can tell which kinds it has."""
        group, _, version = api_version.rpartition("/")
        return (group, version) in self._discovery.unavailable

    def is_group_unavailable(self, group: str) -> bool:
        """Whether that is so of any version of the group."""
        return any(each == group for each, _ in self._discovery.unavailable)

    async def connect(self) -> None:
        """Make the first discovery. A server that answers is waited for; one that cannot be reached is an error."""
        await self._refresh(attempts=_FIRST_CONTACT_ATTEMPTS)

    async def follow(self, patterns: Sequence[str], scanning: bool = True) -> None:
        """Keep both lists current until cancelled.

        With no patterns the whole cluster is served. Without `scanning`, no CRD or namespace is watched.
        """
        self._follow_namespaces(patterns, scanning)
        if scanning:
            self._follow_kinds(CRDS, logging.WARNING)
            self._follow_kinds(API_SERVICES, logging.DEBUG)
        checking = asyncio.create_task(self._check_namespaces(list(filter(namespaces.is_plain, patterns))))
        try:
            await self._keep_discovering()
        finally:
            await end_tasks([checking])

    async def _keep_discovering(self) -> None:
        waits: list[float] = []
        while True:
            if await self._timers.wait(self._stale, waits.pop(0) if waits else None):
                await self._timers.sleep(_REFRESH_DELAYS[0])
                self._stale.clear()
                waits = list(_REFRESH_DELAYS[1:])
            await self._refresh()

    def _follow_kinds(self, resource: ApiResource, level: int) -> None:
        is_refused = False

        def forbidden(error: Forbidden) -> None:
            nonlocal is_refused
            if not is_refused:
                text = "New kinds will not be noticed until %s may be listed and watched. %s"
                logger.log(level, text, resource, error)
            is_refused = True

        trigger = _OptionalWatch(self._stale.set, forbidden)
        self._definitions[resource] = self._informers.subscribe(resource, Scope(metadata_only=True), trigger)

    def _follow_namespaces(self, patterns: Sequence[str], scanning: bool) -> None:
        plain = frozenset(filter(namespaces.is_plain, patterns))
        globs = [pattern for pattern in patterns if pattern not in plain]
        for pattern in globs:
            for name in namespaces.unreachable(pattern):
                logger.warning("The pattern %r never matches %r. Give each namespace its own -n.", pattern, name)
        if globs and not scanning:
            logger.warning("Scanning is disabled, so these namespace patterns match nothing: %s", ", ".join(globs))
        if not globs or not scanning:
            self._set_namespaces(plain if patterns else frozenset([None]))
            return
        informer: Informer | None = None

        def changed() -> None:
            if informer is not None:
                names = (record.name for record in informer.cache)
                self._set_namespaces(plain | {n for n in names if any(namespaces.matches(g, n) for g in globs)})

        def forbidden(error: Forbidden) -> None:
            self._log_once(logger, logging.ERROR, f"Namespace patterns need the list of namespaces. {error}")
            changed()

        informer = self._informers.subscribe(NAMESPACES, Scope(metadata_only=True), _OptionalWatch(changed, forbidden))
        if informer.synced:
            changed()

    async def _check_namespaces(self, names: Sequence[str]) -> None:
        """Warn of each namespace that does not exist. One in which a watch has found an object costs no request."""
        if names:
            await self._timers.sleep(_NAMESPACE_CHECK_DELAY)
        in_use = {each.scope.namespace for each in self._informers.running() if len(each.cache)}
        for name in dict.fromkeys(names):
            if name not in in_use and await _is_missing(self._client, name):
                logger.warning("The namespace %r does not exist. It will be served once it does.", name)

    def _set_namespaces(self, names: frozenset[str | None]) -> None:
        if names != self.namespaces or not self.complete:
            self.namespaces, self.complete = names, True
            self._notify()

    def _notify(self) -> None:
        for listener in self._listeners if self.complete else ():
            listener()

    async def _refresh(self, attempts: int | None = None) -> None:
        failures = 0
        while True:
            try:
                found = await self._discovery.refresh()
                break
            except RequestError as error:
                failures += 1
                if attempts is None or not isinstance(error, Unreachable):
                    attempts = None
                    self._log_once(logger, logging.ERROR, f"{error} Tidewheel keeps trying.")
                elif failures == attempts:
                    raise
                pause = jittered(backoff(failures, 0.8, error.longest_backoff))
                await self._timers.sleep(max(error.retry_after, pause))
        found = self._keep_unconfirmed(found)
        if list(map(vars, found)) != list(map(vars, self.resources)):
            self.resources = found
            self._notify()

    def _keep_unconfirmed(self, found: list[ApiResource]) -> list[ApiResource]:
        """Return what discovery found, plus the known kinds whose absence has not been confirmed."""
        now, listed = self._timers.clock.monotonic(), {each.qualified_name for each in found}
        self._missing_since = {each: self._missing_since.get(each, now) for each in set(self.resources) - set(found)}
        unconfirmed = {
            resource.qualified_name
            for resource, since in self._missing_since.items()
            if not (
                now - since >= _VERSION_GRACE
                if resource.qualified_name in listed
                else self._is_definition_gone(resource)
            )
        }
        self._custom = {name for name in listed | unconfirmed if name in self._custom or self._exists(CRDS, name)}
        kept = [resource for resource in self.resources if resource.qualified_name in unconfirmed]
        return [resource for resource in found if resource.qualified_name not in unconfirmed] + kept

    def _is_definition_gone(self, resource: ApiResource) -> bool:
        if resource.qualified_name in self._custom or self._is_crd_group(resource):
            return self._exists(CRDS, resource.qualified_name) is False
        service = self._exists(API_SERVICES, f"{resource.version}.{resource.group}")
        return service is False and self._exists(CRDS, resource.qualified_name) is False

    def _is_crd_group(self, resource: ApiResource) -> bool:
        """Whether CRDs serve this group. It tells of a kind whose CRD was deleted before we had listed the CRDs."""
        informer = self._definitions.get(API_SERVICES)
        service = informer.cache.get((None, f"{resource.version}.{resource.group}")) if informer else None
        return service is not None and labels_of(service).get(_AUTOMANAGED) == "true"

    def _exists(self, definitions: ApiResource, name: str) -> bool | None:
        """Whether the CRD or APIService of this name exists, or None if that is not known."""
        informer = self._definitions.get(definitions)
        if informer is None or not informer.synced or informer.failure is not None:
            return None
        return informer.cache.get((None, name)) is not None


async def _is_missing(client: RestClient, namespace: str) -> bool:
    """Whether the namespace is known not to exist. Few roles may read namespaces, so this first asks if we may."""
    review = {"spec": {"resourceAttributes": {"verb": "get", "resource": "namespaces", "name": namespace}}}
    try:
        answer = await client.request("POST", _ACCESS_REVIEWS, params={"dryRun": "All"}, body=review)
        if decode_json(answer)["status"]["allowed"]:
            await client.request("GET", NAMESPACES.path(None, namespace))
    except RequestError as error:
        return isinstance(error, NotFound) and (error.status.get("details") or {}).get("name") == namespace
    return False
