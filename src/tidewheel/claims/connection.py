"""The claimant's requests to the API server, which are retried through a restart of it."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tidewheel.claims.kubeconfigs import claimant_credentials
from tidewheel.claims.options import ClaimLocation, check_name
from tidewheel.client.api import JSON_PATCH, MERGE_PATCH, RestClient
from tidewheel.client.discovery import Discovery
from tidewheel.client.errors import Conflict, Forbidden, NotFound, RequestError, Unauthorized
from tidewheel.client.watch import Snapshot, WatchEvent, WatchPosition, list_and_watch
from tidewheel.objects.backoff import backoff, jittered
from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import ApiResource, Scope

_T = TypeVar("_T")
_CONNECT_TIMEOUT = 2.0


class OperatorApi(NamedTuple):
    """How to find an operator's API group: by a kind that only it has. Kubernetes has a ResourceClaim too."""

    plural: str
    domain_variable: str


POOLS = OperatorApi("resourcehandles", "OPERATOR_DOMAIN")
LIFECYCLE = OperatorApi("anarchysubjects", "ANARCHY_DOMAIN")


class ClusterConnection:
    """A client for one namespace of one cluster."""

    def __init__(self, client: RestClient, location: ClaimLocation, namespace: str) -> None:
        self.client, self.namespace = client, namespace
        self.location, self._skew = location, timedelta()
        self._served: list[ApiResource] | None = None

    async def read_clock(self) -> None:
        """Find out the server's time, from discovery if that is needed anyway. A proxy may not let us find out."""
        with suppress(Forbidden, NotFound):
            if self.named_domain(POOLS) is None:
                await self.served(POOLS)
            else:
                reply = await with_retries(partial(self.client.send, "GET", "/version"), _CONNECT_TIMEOUT)
                self._skew = reply.clock_skew()

    def now(self) -> datetime:
        """The time by the server's clock. A laptop that is some minutes behind would ask for an end in the past."""
        return datetime.now(UTC) + self._skew

    def named_domain(self, api: OperatorApi) -> str | None:
        """The API group that a flag or an environment variable names for the operator."""
        domain = (self.location.domain if api is POOLS else None) or os.environ.get(api.domain_variable) or None
        if domain is not None:
            check_name(domain, "an API group", 253)
        return domain

    async def served(self, api: OperatorApi) -> list[ApiResource]:
        """The operator's kind in each API group that has it, or only in the group that was named."""
        if self._served is None:
            discovery = Discovery(self.client)
            self._served = await with_retries(discovery.refresh_groups, _CONNECT_TIMEOUT)
            self._skew = discovery.clock_skew
        domain, preferred = self.named_domain(api), (each for each in self._served if each.preferred)
        return [each for each in preferred if each.plural == api.plural and domain in (None, each.group)]

    async def claims(self) -> ApiResource:
        """The ResourceClaim kind, in the API group that was named or else in the only one that has pools."""
        if (domain := self.named_domain(POOLS)) is not None:
            version = os.environ.get("OPERATOR_VERSION") or "v1"
            check_name(version, "an API version")
            return ApiResource(domain, version, "resourceclaims", "ResourceClaim")
        if not (found := await self.served(POOLS)):
            raise TidewheelError("Pools are not installed in this cluster: it has no API group with ResourceHandles.")
        if len(found) > 1:
            text = f"Several API groups have pools: {', '.join(sorted(each.group for each in found))}."
            raise TidewheelError(f"{text} Choose one with --domain or OPERATOR_DOMAIN.")
        return ApiResource(found[0].group, found[0].version, "resourceclaims", "ResourceClaim")

    async def request(self, method: str, path: str, **options: Any) -> Json:
        """Send one request, and decode the reply."""
        reply: Json = decode_json(await self.client.request(method, path, **options))
        return reply


def not_installed(claims: ApiResource) -> TidewheelError:
    """The error for an API group that was named, and turns out to have no claims."""
    text = f"This cluster has no ResourceClaims in {claims.api_version}. Check --domain or OPERATOR_DOMAIN."
    return TidewheelError(text)


@asynccontextmanager
async def connect(location: ClaimLocation) -> AsyncIterator[ClusterConnection]:
    """Log in as the claimant, and find the namespace and the server's time."""
    async with RestClient(claimant_credentials(location)) as client:
        namespace = location.namespace or (await client.source.get()).namespace or "default"
        cluster = ClusterConnection(client, location, namespace)
        await cluster.read_clock()
        yield cluster


def is_unserved(error: RequestError) -> bool:
    """Whether a 404 is of the kind, rather than of an object or a namespace."""
    return isinstance(error, NotFound) and not (error.status.get("details") or {}).get("name")


async def with_retries(
    request: Callable[[], Awaitable[_T]], seconds: float, on_error: Callable[[RequestError], object] | None = None
) -> _T:
    """Repeat a request through an outage, for about so long."""
    deadline, failures = time.monotonic() + seconds, 0
    while True:
        try:
            return await request()
        except RequestError as error:
            if isinstance(error, Forbidden | Unauthorized) or is_unserved(error):
                # A server that is starting answers so until it has read its roles and its CRDs.
                is_transient = failures > 0
            else:
                is_transient = error.transient and not isinstance(error, Conflict)
            if not is_transient or time.monotonic() >= deadline:
                raise
            failures += 1
            if on_error is not None:
                on_error(error)
            await asyncio.sleep(max(error.retry_after, jittered(backoff(failures, 0.1, 2.0))))


class ClaimClient:
    """The requests about one claim. Each change names its UID or version, so none can touch a later namesake."""

    def __init__(self, cluster: ClusterConnection, claims: ApiResource, name: str, namespace: str) -> None:
        self.cluster, self.claims, self.name, self.namespace = cluster, claims, name, namespace
        self.uid: str | None = None
        self._path = claims.path(namespace, name)

    async def create(self, annotations: Json, spec: Json) -> Json:
        """Create the claim, and return it."""
        metadata = {"name": self.name, "annotations": annotations}
        body = {"apiVersion": self.claims.api_version, "kind": self.claims.kind, "metadata": metadata, "spec": spec}
        return await self.cluster.request("POST", self.claims.path(self.namespace), body=body)

    async def read(self) -> Json | None:
        """Read the claim of this name, whatever its UID."""
        try:
            return await self.cluster.request("GET", self._path)
        except NotFound as error:
            if is_unserved(error):
                raise
            return None

    async def find(self, retry_seconds: float) -> Json | None:
        """Read the claim of this name through an outage, and from then on mean that one."""
        try:
            found = await with_retries(self.read, retry_seconds)
        except NotFound as error:
            raise not_installed(self.claims) from error
        self.uid = None if found is None else found["metadata"]["uid"]
        return found

    async def replace_spec(self, claim: Json) -> Json:
        """Store this claim's spec, and return the result. Raises `Conflict` if the claim has changed meanwhile."""
        version = {"op": "replace", "path": "/metadata/resourceVersion", "value": claim["metadata"]["resourceVersion"]}
        patch = [version, {"op": "add", "path": "/spec", "value": claim["spec"]}]
        return await self.cluster.request("PATCH", self._path, body=patch, content_type=JSON_PATCH)

    async def remove_annotation(self, key: str) -> None:
        """Remove one of the claim's annotations, if it is there."""
        patch = {"metadata": {"uid": self.uid, "annotations": {key: None}}}
        await self.cluster.request("PATCH", self._path, body=patch, content_type=MERGE_PATCH)

    async def patch_spec(self, spec: Json) -> Json:
        """Merge these fields into the spec, and return the claim."""
        patch = {"metadata": {"uid": self.uid}, "spec": spec}
        return await self.cluster.request("PATCH", self._path, body=patch, content_type=MERGE_PATCH)

    async def delete(
        self, retry_seconds: float, on_error: Callable[[RequestError], object] | None = None, version: str | None = None
    ) -> bool:
        """Delete the claim, unless it has changed since `version`, and return whether finalizers are keeping it."""
        preconditions = {"uid": self.uid, "resourceVersion": version}
        request = partial(self.cluster.request, "DELETE", self._path, body={"preconditions": preconditions})
        try:
            reply = await with_retries(request, retry_seconds, on_error)
        except (NotFound, Conflict) as error:
            if is_unserved(error):
                raise
            return False
        return bool(reply.get("metadata", {}).get("finalizers"))

    async def states(self, since: str = "") -> AsyncGenerator[Json | RequestError, None]:
        """Each state of the claim after the version `since`, and each failure to follow it, until it has gone."""
        scope = Scope(self.namespace, fields=f"metadata.name={self.name}")
        position = WatchPosition.after_write(since)
        async with aclosing(list_and_watch(self.cluster.client, self.claims, scope, position=position)) as items:
            async for item in items:
                if isinstance(item, RequestError):
                    yield item
                elif isinstance(item, Snapshot):
                    if not item.records or item.records[0].uid != self.uid:
                        return
                    yield item.records[0].body()
                elif isinstance(item, WatchEvent):
                    if item.type == "DELETED":
                        return
                    yield item.record.body()

    async def until_gone(self) -> None:
        """Wait for the claim to go. Raises `Forbidden` for someone who may not watch it."""
        async with aclosing(self.states()) as states:
            async for state in states:
                if isinstance(state, Forbidden):
                    raise state

    async def is_gone_within(self, seconds: float) -> bool:
        """Wait for the claim to go. For someone who may not watch it, it counts as gone."""
        try:
            with suppress(Forbidden):
                async with asyncio.timeout(seconds):
                    await self.until_gone()
        except TimeoutError:
            return False
        return True
