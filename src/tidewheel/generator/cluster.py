"""Reads the OpenAPI documents that a cluster publishes. Any user who can log in may read them."""

import difflib
import re
from collections.abc import Sequence

from tidewheel.client.api import RestClient
from tidewheel.generator.catalog import Catalog, SchemaError
from tidewheel.objects.codec import decode_json

_ROOT = "/openapi/v3"
_GROUP_VERSION = re.compile(r"(?:api|apis/([-a-z0-9.]+))/([-a-z0-9]+)")


async def add_from_cluster(catalog: Catalog, client: RestClient, groups: Sequence[str] | None) -> None:
    """Add the kinds of these groups, or with None of all. Each is `GROUP` or `GROUP/VERSION`, and `core` is a group."""
    index = decode_json(await client.request("GET", _ROOT))
    found = filter(None, map(_GROUP_VERSION.fullmatch, index.get("paths") or ()))
    names = {each[0]: {each[1] or "core", f"{each[1] or 'core'}/{each[2]}"} for each in found}
    served = {name for both in names.values() for name in both}
    for group in groups or ():
        if group not in served:
            hints = (f" Did you mean {each}?" for each in difflib.get_close_matches(group, sorted(served), 1))
            raise SchemaError(f"The cluster publishes no schemas for the group {group!r}.{''.join(hints)}")
    for path in sorted(names):
        if groups is None or names[path].intersection(groups):
            catalog.add(f"{_ROOT}/{path}", decode_json(await client.request("GET", f"{_ROOT}/{path}")))
