"""Waits until the kind of a CRD that has just been written can be used."""

import asyncio
from contextlib import aclosing

from tidewheel.client.api import RestClient
from tidewheel.client.discovery import Discovery
from tidewheel.client.errors import Forbidden, RequestError
from tidewheel.client.watch import Snapshot, WatchEvent, list_and_watch
from tidewheel.objects.backoff import backoff
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import CRDS, ApiResource, Scope
from tidewheel.objects.selectors import name_selector


class NamesNotAccepted(TidewheelError):
    """Another CRD has one of this one's names."""


async def wait_until_served(client: RestClient, discovery: Discovery, name: str) -> Json:
    """Return the CRD once it is established and discovery lists its served versions. The caller sets the time limit."""
    spec = (crd := await _wait_until_established(client, name))["spec"]
    versions = (each["name"] for each in spec["versions"] if each["served"])
    wanted, misses = {ApiResource(spec["group"], version, spec["names"]["plural"]) for version in versions}, 0
    # Discovery follows a moment later, and cannot be watched.
    while not wanted <= set(await discovery.refresh()):
        misses += 1
        await asyncio.sleep(backoff(misses, 0.01, 1.0))
    return crd


async def _wait_until_established(client: RestClient, name: str) -> Json:
    async with aclosing(list_and_watch(client, CRDS, Scope(fields=name_selector(name)))) as items:
        while True:
            match await anext(items):
                case Snapshot(records=[record]) | WatchEvent(type="ADDED" | "MODIFIED", record=record):
                    crd = record.body()
                    conditions = {each["type"]: each for each in crd.get("status", {}).get("conditions") or ()}
                    if (names := conditions.get("NamesAccepted", {})).get("status") == "False":
                        raise NamesNotAccepted(f"{names.get('message')}. Give it other names.")
                    if conditions.get("Established", {}).get("status") == "True":
                        return crd
                case RequestError() as error if isinstance(error, Forbidden) or not error.transient:
                    raise error
