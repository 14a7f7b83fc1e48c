"""Which shard a key is in, and which replica a shard should go to. No I/O.

Replicas of different versions work side by side during an upgrade, so neither answer may ever change.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tidewheel.objects.records import Record, controller_of


def shard_of(key: str, shards: int) -> int:
    """Return the shard that a key belongs to."""
    return _hash(key) % shards


def key_of(record: Record, name: str | None = None) -> str:
    """Return the key that decides an object's shard. A child has its controller's, if that is in its namespace."""
    if name is None:
        name = owner.name if (owner := controller_of(record)) else record.name
    return named_key(record.namespace, name)


def named_key(namespace: str | None, name: str) -> str:
    """Return the key of an object that has no controller."""
    return f"{namespace or ''}/{name}"


@lru_cache(4)
def assign(replicas: frozenset[str], holders: Sequence[str | None]) -> tuple[str, ...]:
    """Return the replica for each shard, by rendezvous hashing with bounded load.

    Shares differ by at most one, and a shard moves only to even them out.
    """
    share, larger = divmod(len(holders), len(replicas))
    scores = [
        (holder == each, _hash(f"{shard} {each}"), shard, each)
        for shard, holder in enumerate(holders)
        for each in replicas
    ]
    assigned: dict[int, str] = {}
    loads: Counter[str] = Counter()
    for _, _, shard, replica in sorted(scores, reverse=True):
        if shard not in assigned and loads[replica] < share + bool(larger):
            assigned[shard] = replica
            loads[replica] += 1
            larger -= loads[replica] > share
    return tuple(assigned[shard] for shard in range(len(holders)))


@dataclass(frozen=True)
class Plan:
    """What one replica should do about the shards."""

    assigned: frozenset[int]
    """The shards that it should cache, and hold in the end."""
    may_take: frozenset[int]
    """Those of them that it may take as soon as they are free."""
    may_keep: frozenset[int]
    """The shards that it need not hand over yet."""


def plan(
    identity: str, cached: frozenset[int], others: Mapping[str, frozenset[int] | None], holders: Sequence[str | None]
) -> Plan:
    """Decide from the shards that this replica and the `others` could serve at once. None stands for all.

    A shard stays with a replica that can serve it until the one that it is assigned to can. While no other replica can
    serve anything, there is nobody to wait for.
    """
    targets = assign(frozenset([identity, *others]), holders)
    assigned = frozenset(shard for shard, target in enumerate(targets) if target == identity)
    awaited = {
        shard for shard in cached - assigned if (theirs := others[targets[shard]]) is not None and shard not in theirs
    }
    return Plan(assigned, assigned & cached if can_any_serve(others) else assigned, assigned | awaited)


def can_any_serve(replicas: Mapping[str, frozenset[int] | None]) -> bool:
    """Whether any of these replicas could serve a shard at once."""
    return any(cached is None or cached for cached in replicas.values())


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
