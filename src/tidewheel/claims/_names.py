"""The names that a shell can complete, as far as the claimant may list them."""

from contextlib import suppress
from dataclasses import replace

from tidewheel.claims._order import Place
from tidewheel.claims._site import connect
from tidewheel.client.errors import Forbidden
from tidewheel.client.watch import list_objects
from tidewheel.objects.paths import dig
from tidewheel.objects.resources import Scope


async def claim_names(place: Place) -> set[str]:
    async with connect(place) as site:
        listed = await list_objects(site.client, await site.claims(), Scope(site.namespace, metadata_only=True))
    return {record.name for record in listed.records if not record.deleting}


async def provider_names(place: Place) -> set[str]:
    """Without the right to list providers, those that the namespace's claims use."""
    async with connect(place) as site:
        claims = await site.claims()
        with suppress(Forbidden):
            providers = replace(claims, plural="resourceproviders")
            return {
                each.name for each in (await list_objects(site.client, providers, Scope(metadata_only=True))).records
            }
        listed = await list_objects(site.client, claims, Scope(site.namespace))
    return {name for record in listed.records if (name := dig(record.body(), "spec", "provider", "name"))}
