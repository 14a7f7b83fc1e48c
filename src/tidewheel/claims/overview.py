"""Lists the pools, claims, subjects and environments that one user may see, for `tidewheel status` and completion."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from tidewheel.claims.connection import LIFECYCLE, POOLS, ClusterConnection, OperatorApi, connect, with_retries
from tidewheel.claims.options import ClaimLocation
from tidewheel.client.errors import Forbidden, NotFound, RequestError
from tidewheel.client.watch import Snapshot, WatchEvent, WatchStarted, list_and_watch, list_objects
from tidewheel.helpers import Json, dig, find_condition
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource, Scope

_ENVIRONMENT = ("tidewheel.dev", "Environment")
"""The API group and the kind."""
_RETRY_SECONDS = 5.0


@dataclass(eq=False)
class Listing:
    """The objects of one kind, as far as the user may list them."""

    resource: ApiResource
    wanted: Scope
    scope: Scope | None = None
    """What could be listed. None if nothing could."""
    bodies: dict[Key, Json] = field(default_factory=dict)
    last_error: str | None = None
    """Why the bodies are out of date, if they are."""

    def fill(self, snapshot: Snapshot) -> None:
        self.bodies = {record.key: _trimmed(record) for record in snapshot.records}


async def list_overview(cluster: ClusterConnection, *, all_namespaces: bool) -> list[Listing]:
    """List each kind that is installed. One that the user may not list is no error, unless all are."""
    pools, subjects = await cluster.served(POOLS), await cluster.served(LIFECYCLE)
    if (domain := cluster.named_domain(POOLS)) and not pools and (cluster.location.domain or not subjects):
        raise TidewheelError(f"This cluster has no pools in {domain}. Check --domain or OPERATOR_DOMAIN.")
    listings = list(_listings(pools, subjects, None if all_namespaces else cluster.namespace))
    if not listings:
        raise TidewheelError("Neither pools nor lifecycle is installed in this cluster.")
    details = [Listing(replace(each, plural="resourceproviders", kind="ResourceProvider"), Scope()) for each in pools]
    for plural in ("environments", "environmentclasses"):
        served = await cluster.served(OperatorApi(plural, ""))
        details += [Listing(each, Scope()) for each in served if each.group == _ENVIRONMENT[0]]
    await asyncio.gather(*(_read(cluster, listing) for listing in (*listings, *details)))
    if all(listing.scope is None for listing in listings):
        kinds = ", ".join(listing.resource.qualified_name for listing in listings)
        raise TidewheelError(f"You may list none of these in the namespace {cluster.namespace}: {kinds}.")
    return [*listings, *details]


def _listings(pools: list[ApiResource], subjects: list[ApiResource], namespace: str | None) -> Iterator[Listing]:
    for each in pools:
        yield Listing(replace(each, plural="resourcepools", kind="ResourcePool"), Scope())
        yield Listing(replace(each, plural="resourceclaims", kind="ResourceClaim"), Scope(namespace))
    for each in subjects:
        yield Listing(each, Scope())
        unfinished = Scope(labels=f"!{each.group}/finished")
        yield Listing(replace(each, plural="anarchyactions", kind="AnarchyAction"), unfinished)


async def _read(cluster: ClusterConnection, listing: Listing) -> None:
    operators = None if listing.resource.plural == "resourceclaims" else os.environ.get("OPERATOR_NAMESPACE")
    narrower = () if listing.resource.namespaced is False else (operators or cluster.namespace, cluster.namespace)
    for namespace in dict.fromkeys((listing.wanted.namespace, *narrower)):
        scope = replace(listing.wanted, namespace=namespace)
        with suppress(Forbidden, NotFound):
            request = partial(list_objects, cluster.client, listing.resource, scope)
            listing.fill(await with_retries(request, _RETRY_SECONDS))
            listing.scope = scope
            return


async def keep_current(cluster: ClusterConnection, listing: Listing, wake: Callable[[], None]) -> None:
    """Watch the listing's kind until cancelled, and call `wake` after each change."""
    if listing.scope is None:
        return
    async with aclosing(list_and_watch(cluster.client, listing.resource, listing.scope)) as items:
        async for item in items:
            if isinstance(item, Snapshot):
                listing.fill(item)
            elif isinstance(item, WatchEvent) and item.type == "DELETED":
                listing.bodies.pop(item.record.key, None)
            elif isinstance(item, WatchEvent):
                listing.bodies[item.record.key] = _trimmed(item.record)
            elif isinstance(item, WatchStarted):
                listing.last_error = None
            elif isinstance(item, RequestError):
                listing.last_error = str(item)
            wake()


def _trimmed(record: Record) -> Json:
    """The object without its bulky parts. A claim's status holds a copy of each of its resources."""
    body = record.body()
    body["metadata"].pop("managedFields", None)
    if body.get("kind") == "ResourceProvider":
        body["spec"] = {"limits": dig(body, "spec", "limits")}
    if isinstance(resources := dig(body, "status", "resources"), list):
        body["status"]["resources"] = [
            {"provider": dig(each, "provider"), "asleep": _is_asleep(dig(each, "state"))} for each in resources
        ]
    return body


def _is_asleep(state: Json | None) -> bool:
    """Whether a claim's resource is an Environment that sleeps."""
    if not state or (state.get("apiVersion", "").partition("/")[0], state.get("kind")) != _ENVIRONMENT:
        return False
    found = find_condition(state, "Asleep")
    return (found.get("status"), found.get("observedGeneration")) == ("True", dig(state, "metadata", "generation"))


async def claim_names(location: ClaimLocation) -> set[str]:
    """The names of the namespace's claims."""
    async with connect(location) as cluster:
        scope = Scope(cluster.namespace, metadata_only=True)
        listed = await list_objects(cluster.client, await cluster.claims(), scope)
    return {record.name for record in listed.records if not record.deleting}


async def provider_names(location: ClaimLocation) -> set[str]:
    """The names of the providers or, without permission to list them, of those that the namespace's claims use."""
    async with connect(location) as cluster:
        claims = await cluster.claims()
        with suppress(Forbidden):
            providers = replace(claims, plural="resourceproviders")
            listed = await list_objects(cluster.client, providers, Scope(metadata_only=True))
            return {record.name for record in listed.records}
        listed = await list_objects(cluster.client, claims, Scope(cluster.namespace))
    return {name for record in listed.records if (name := dig(record.body(), "spec", "provider", "name"))}
