"""The labels by which the API server sends an object only to the replica that holds its shard.

They are hidden from handlers and reconcilers, which would take a new one for an update, or copy it into a selector.
"""

import hashlib
from collections.abc import MutableMapping

from tidewheel.objects.codec import Json
from tidewheel.objects.records import Record

_PREFIX = "shard.tidewheel.dev/"
_RAW_PREFIX = _PREFIX.encode()


def shard_label(election: str, *about: str) -> str:
    """Return the label of an election, given as `NAMESPACE/NAME`.

    It differs with what it is `about`, such as the kind, so that a copy on another kind of object has no effect.
    """
    digest = hashlib.blake2b("\0".join([election, *about]).encode(), digest_size=4).hexdigest()
    return f"{_PREFIX}{election.rpartition('/')[2][:54]}-{digest}"


def shard_value(shard: int, count: int) -> str:
    """Return the label's value. It names the number of shards, so that it has no effect once that has changed."""
    return f"{shard}-of-{count}"


def remove_shard_labels(labels: MutableMapping[str, str]) -> bool:
    """Remove the shard labels of every election, and return whether there were any."""
    found = [name for name in labels if name.startswith(_PREFIX)]
    for name in found:
        del labels[name]
    return bool(found)


def hide_shard_labels(body: Json) -> Json:
    """Remove the shard labels from a body, and return it."""
    metadata = body.get("metadata") or {}
    if remove_shard_labels(labels := metadata.get("labels") or {}) and not labels:
        del metadata["labels"]
    return body


def body_without_shard_labels(record: Record) -> Json:
    """Decode an object as handlers see it."""
    return hide_shard_labels(record.body()) if _RAW_PREFIX in record.raw else record.body()
