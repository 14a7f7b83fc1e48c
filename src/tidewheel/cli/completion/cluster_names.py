"""Names from the cluster for shell completion. Each function takes the parameters so far and the incomplete word."""

from collections.abc import Iterable
from typing import Any

from tidewheel.claims.overview import claim_names, provider_names
from tidewheel.cli.claims.options import location_of
from tidewheel.client.api import RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.discovery import Discovery
from tidewheel.client.watch import list_objects
from tidewheel.objects.paths import dig
from tidewheel.objects.resources import NAMESPACES, ApiResource, Scope
from tidewheel.readiness.targets.kinds import resolve_kind


async def providers(params: dict[str, Any], incomplete: str) -> Iterable[str]:
    """The providers that can be claimed from."""
    return await provider_names(location_of(params))


async def claims(params: dict[str, Any], incomplete: str) -> Iterable[str]:
    """The claims in the namespace."""
    return await claim_names(location_of(params))


async def subjects(params: dict[str, Any], incomplete: str) -> Iterable[str]:
    """The subjects in the namespace."""
    return await _lifecycle_objects(params, "AnarchySubject")


async def supported_actions(params: dict[str, Any], incomplete: str) -> Iterable[str]:
    """The actions that the subject's governor has."""
    subject = (await _lifecycle_objects(params, "AnarchySubject")).get(params.get("subject") or "")
    return dig(subject, "status", "supportedActions") or ()


async def actions(params: dict[str, Any], incomplete: str) -> Iterable[str]:
    """The AnarchyActions in the namespace."""
    return await _lifecycle_objects(params, "AnarchyAction")


async def unfinished_actions(params: dict[str, Any], incomplete: str) -> Iterable[str]:
    """The AnarchyActions that can be canceled."""
    found = await _lifecycle_objects(params, "AnarchyAction")
    return [name for name, body in found.items() if not dig(body, "status", "finishedTimestamp")]


async def _lifecycle_objects(params: dict[str, Any], kind: str) -> dict[str, Any]:
    from tidewheel.cli.lifecycle.actions import connect

    async with connect(*map(params.get, ("namespace", "domain", "kubeconfig", "context"))) as found:
        bodies = await found.client.list(f"{found.settings.api_version}/{kind}")
    return {body["metadata"]["name"]: body for body in bodies}


async def namespaces(params: dict[str, Any], incomplete: str) -> Iterable[str]:
    """All namespaces."""
    async with _connect(params) as client:
        return await _names(client, NAMESPACES, None)


async def kinds_or_objects(params: dict[str, Any], incomplete: str) -> Iterable[str]:
    """A type, a name after `TYPE`, or the rest of `TYPE/NAME`."""
    earlier = params.get("resources") or ()
    kind, slash, _ = incomplete.partition("/")
    async with _connect(params) as client:
        served = await Discovery(client).refresh()
        if slash:
            prefix = f"{kind}/"
        elif earlier and "/" not in earlier[0]:
            kind, prefix = earlier[0], ""
        else:
            return [each.qualified_name for each in served if "watch" in each.verbs]
        namespace = params.get("namespace") or (await client.source.get()).namespace or "default"
        return [prefix + name for each in resolve_kind(kind, served) for name in await _names(client, each, namespace)]


def _connect(params: dict[str, Any]) -> RestClient:
    return RestClient(load_credentials(params.get("kubeconfig"), params.get("context")))


async def _names(client: RestClient, resource: ApiResource, namespace: str | None) -> list[str]:
    listed = await list_objects(client, resource, Scope(namespace, metadata_only=True))
    return [record.name for record in listed.records]
