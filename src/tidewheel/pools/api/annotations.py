"""The annotations in which the operator keeps its state, and functions that read and set them."""

import hashlib
from collections.abc import Mapping

from tidewheel.helpers import Json, canonical_json

RESERVED_HANDLE = "tidewheel.dev/reserved-handle"
"""On a claim: `NAME@RESOURCE_VERSION` of a warm handle, or the `NAME` of one to be made. Its author can forge it."""
BINDING = "tidewheel.dev/binding"
"""On a handle that we bound: the claim's UID, the time, and the handle's own UID."""
FENCE = "tidewheel.dev/passed-over-by"
"""On a handle, only to change its version: the UID of the claim that had reserved it."""
FIRST_VERSION = "tidewheel.dev/first-version"
"""On a handle: the resourceVersion at which it was first seen, which orders the handles of one second."""
FIRST_INTENT = "tidewheel.dev/first-intent"
"""On a handle that our pool made: the resources that are about to be created. It counts until there is a status."""
POOLED = "tidewheel.dev/pooled"
"""On an unbound handle that our pool made, and that therefore goes when that pool does."""
SERIAL = "tidewheel.dev/serial"
"""On a handle that our pool made: the number from which its name was derived."""
REVISION = "tidewheel.dev/revision"
"""On a handle that our pool made: digests of what the pool and its providers said at the time."""
REPLACES = "tidewheel.dev/replaces"
"""On a handle that a rolling refresh made: the name of the outdated one."""
MISSED_POOL = "tidewheel.dev/missed-pool"
"""On a handle that was made for a claim: the pool, sized by demand, that would have served it."""
WANTED_AT = "tidewheel.dev/wanted-at"
"""On an empty pool that is sized by demand: when a claim last had to wait for it."""
UNCLAIMED = "tidewheel.dev/unclaimed"
"""On a new handle, until its end has been worked out from its creation time."""
ALLOWED_END = "tidewheel.dev/allowed-end"
"""On a handle that an upgrade gave its first end: that end, which its claim may have whatever the maximum says."""
GROUPS = "tidewheel.dev/linked-through"
"""On a bound handle: the providers that its links pass through and that have no entry, since their limits hold too."""
WAITED = "tidewheel.dev/waited"
"""On a handle that we bound: the seconds from its claim's creation, or from its start, until then."""
NAMED_BY_CLAIM = "tidewheel.dev/named-by-claim"
"""On a handle: the indexes of the entries whose kind, namespace or name the claim's author had a say in."""


def annotation(body: Json, key: str) -> str | None:
    """The value of one annotation."""
    value: str | None = (body["metadata"].get("annotations") or {}).get(key)
    return value


def with_metadata(body: Json, field: str, values: Mapping[str, str | None]) -> Json:
    """A copy with these `labels` or `annotations`. None removes one. If nothing changes, it is the same object."""
    old = body["metadata"].get(field) or {}
    new = {key: value for key, value in {**old, **values}.items() if value is not None}
    return body if new == old else {**body, "metadata": {**body["metadata"], field: new}}


def with_annotations(body: Json, values: Mapping[str, str | None]) -> Json:
    """A copy with these annotations. None removes one."""
    return with_metadata(body, "annotations", values)


def digest(value: object, size: int = 8) -> str:
    """A short hash of a JSON value. These are stored, so the result for a value must never change."""
    return hashlib.blake2b(canonical_json(value), digest_size=size).hexdigest()
