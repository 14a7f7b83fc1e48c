"""Narrows an informer to the shards that this replica holds or is about to take. No I/O.

An object's key alone decides its shard. A label repeats that, so that the API server can filter: each replica asks for
all objects but those labelled for other shards. An object with no label, or with one from another number of shards,
therefore reaches every replica, and all but one discard it.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from tidewheel.objects.records import Record, labels_of
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.objects.shard_labels import shard_label, shard_value
from tidewheel.runtime.election.assignment import key_of, shard_of
from tidewheel.runtime.election.shards import Shards


class Need(enum.IntEnum):
    """How much of a kind a subscriber needs. An informer serves the highest that has been asked of it."""

    OWN_SHARDS = enum.auto()
    ALL_DELETIONS = enum.auto()
    """Its own shards, and the deletions in the others too, so the API server must leave nothing out."""
    ALL_OBJECTS = enum.auto()


@dataclass(frozen=True)
class ShardKey:
    """The way in which a kind's objects are divided. Subscribers can share a filter only if theirs have one name."""

    name: str
    of: Callable[[Record], str | None] = field(compare=False)
    """Returns the text whose hash gives an object's shard, or None for an object that every replica holds."""


BY_OWNER = ShardKey("", key_of)
"""The default: an object's namespace with its name, or with its controller's name if it has one."""


class ShardSubscriber(Protocol):
    """A subscriber that can do with some of the shards."""

    def dropped(self, record: Record) -> None:
        """Forget an object that lives on, in a shard that is no longer cached."""

    def deleted_elsewhere(self, record: Record) -> None:
        """Note the deletion of an object that was not cached."""


class ShardFilter:
    """Says which objects of one informer are cached, and what their label should be."""

    def __init__(self, shards: Shards, resource: ApiResource, key: ShardKey, need: Need) -> None:
        self.resource, self.key, self.need = resource, key, need
        self.label = shard_label(shards.name, resource.qualified_name, key.name)
        self.values = [shard_value(shard, shards.count) for shard in range(shards.count)]
        self.subscribers: list[ShardSubscriber] = []
        self.is_labelling_refused = False
        self._shards, self._raw_label = shards, self.label.encode()
        self.cached = self.wanted
        """The shards that the cache has, or that its first list will bring."""

    @property
    def wanted(self) -> frozenset[int]:
        """The shards that the cache should have."""
        return frozenset(range(self._shards.count)) if self.need is Need.ALL_OBJECTS else self._shards.wanted

    @property
    def adds_labels(self) -> bool:
        """Whether an object without the label should get it."""
        return self.need is Need.OWN_SHARDS and not self.is_labelling_refused

    def shard_of(self, record: Record) -> int | None:
        """Return the object's shard, or None if every replica holds it."""
        return None if (key := self.key.of(record)) is None else shard_of(key, self._shards.count)

    def covers(self, record: Record, shards: frozenset[int]) -> bool:
        """Whether a cache of these shards would have the object."""
        return len(shards) == self._shards.count or (shard := self.shard_of(record)) is None or shard in shards

    def stored_value(self, record: Record) -> str | None:
        """Return the value of the object's label."""
        return labels_of(record).get(self.label) if self._raw_label in record.raw else None

    def labels_for(self, key: str) -> dict[str, str]:
        """Return the label to write with an object that has this key, if any."""
        is_wanted = self.adds_labels and self._shards.may_label
        return {self.label: self.values[shard_of(key, self._shards.count)]} if is_wanted else {}

    def narrowed(self, scope: Scope, shards: frozenset[int]) -> Scope:
        """Return the scope without the objects that are labelled for other shards than these."""
        others = ",".join(value for shard, value in enumerate(self.values) if shard not in shards)
        if not others or self.need is not Need.OWN_SHARDS:
            return scope
        return replace(scope, labels=",".join(filter(None, [scope.labels, f"{self.label} notin ({others})"])))
