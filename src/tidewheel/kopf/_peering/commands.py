"""What `freeze` and `resume` do: add one entry to the peering objects by hand, or remove it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from tidewheel.client.api import RestClient
from tidewheel.client.discovery import Discovery
from tidewheel.client.errors import NotFound
from tidewheel.client.watch import list_objects
from tidewheel.kopf._login import credential_source
from tidewheel.kopf._peering import peers
from tidewheel.kopf._peering.membership import edit_entries, logger
from tidewheel.objects import namespaces
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.records import Record, parse_record
from tidewheel.objects.resources import NAMESPACES, ApiResource, Scope
from tidewheel.runtime.engine import Engine


def freezing_entry(priority: int, lifetime: int, message: str | None) -> Json | None:
    """Return the entry that `freeze` writes, or None if it would have expired already."""
    if lifetime <= 0:
        return None
    return peers.new_entry(priority, lifetime, datetime.now(UTC)) | ({"message": message} if message else {})


async def set_entry(name: str, patterns: Sequence[str], identity: str | None, entry: Json | None) -> None:
    """Write an entry, or with None remove it. With no namespace patterns, the cluster's peering object is meant."""
    identity, login = identity or peers.own_identity(None), credential_source(None)
    engine = Engine(RestClient(login), "kopf")
    try:
        for kind, record in await _find(engine.client, name, patterns):
            await edit_entries(engine, kind, record, lambda body: peers.with_entry(body, identity, entry))
            if entry is not None:
                logger.info("Added %r to %s %s for %s s.", identity, kind.kind, record, entry["lifetime"])
            elif identity in peers.entries(record.body()):
                logger.info("Removed %r from %s %s.", identity, kind.kind, record)
            else:
                others = ", ".join(peers.entries(record.body())) or "none"
                logger.warning("%s %s has no entry %r. Its entries: %s.", kind.kind, record, identity, others)
    finally:
        await engine.close()
        await login.close()


async def _find(client: RestClient, name: str, patterns: Sequence[str]) -> list[tuple[ApiResource, Record]]:
    title = "KopfPeering" if patterns else "ClusterKopfPeering"
    hint = "Operators that run with -n need -n here too, and those that run with -A need -A."
    kinds = peers.peering_kinds(await Discovery(client).refresh(), clusterwide=not patterns)
    if not kinds:
        raise TidewheelError(f"The cluster has no CRD for {title}, so no operator uses it. {hint}")
    found = []
    for namespace in await _matching(client, patterns) if patterns else [None]:
        for kind in kinds:
            with suppress(NotFound):
                found.append((kind, parse_record(await client.request("GET", kind.path(namespace, name)), kind)))
    if not found:
        where = f" in {', '.join(patterns)}" if patterns else ""
        raise TidewheelError(f"There is no {title} named {name!r}{where}. {hint}")
    return found


async def _matching(client: RestClient, patterns: Sequence[str]) -> Sequence[str | None]:
    names = set(filter(namespaces.is_plain, patterns))
    if globs := set(patterns) - names:
        listed = await list_objects(client, NAMESPACES, Scope(metadata_only=True))
        names |= {each.name for each in listed.records if any(namespaces.matches(glob, each.name) for glob in globs)}
    return sorted(names)
