"""The cache of one watch. It goes backwards only if etcd does, and it shows a write before the watch reports it."""

from collections.abc import Callable, Iterable, Iterator

from tidewheel.objects.codec import canonical_json
from tidewheel.objects.compression import PartialRecord, decompressed
from tidewheel.objects.records import Key, Record, is_older


class Cache:
    """Objects by key. `get` and iteration follow the watch; `visible` also shows our own creations and deletions."""

    def __init__(self) -> None:
        self._records: dict[Key, Record] = {}
        # States that a write or a live read showed us, and that the watch has yet to reach.
        self._ahead: dict[Key, Record] = {}
        self.position = ""
        """The version of the last list or event."""
        # Our own creations and deletions that the watch has yet to report. Only the `visible` methods show them.
        self._created: dict[Key, Record] = {}
        self._deleted: set[str] = set()
        # What the list that has been asked for is bound to include: the newest version known, and our own deletions.
        self._newest_before_list = ""
        self._deleted_before_list: set[str] = set()
        self._trackers: list[tuple[set[Key], Callable[[Key], object]]] = []

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records.values())

    def get(self, key: Key) -> Record | None:
        return self._records.get(key)

    def visible(self, key: Key) -> Record | None:
        """Return the object as a reader who has made our writes should see it."""
        record = self._created.get(key) or self._records.get(key)
        return None if record is None or record.uid in self._deleted else record

    def all_visible(self) -> Iterator[Record]:
        """Iterate over the objects that `visible` returns."""
        if not self._created and not self._deleted:
            return iter(self)
        return filter(None, map(self.visible, {**self._records, **self._created}))

    def all_known(self) -> list[Record]:
        """Return what the watch has reported, and our own creations that it has yet to."""
        return [*self, *self._created.values()]

    def track(self, holds: Callable[[Key], object]) -> set[Key]:
        """Return a set that begins with every key, and gains a key whenever what is visible under it changes.

        A key that has gone is kept only if its reader `holds` it, or a set that is seldom read would grow for ever.
        """
        self._trackers.append(({*self._records, *self._created}, holds))
        return self._trackers[-1][0]

    def learn_creation(self, record: Record) -> None:
        """Make an object that we have created visible before the watch reports it."""
        known = self._records.get(record.key)
        if known is not None and known.uid == record.uid:
            self.learn(record)
        elif is_older(self.position, record.version):
            self._created[record.key] = record
            self._touch(record.key)

    def learn_deletion(self, record: Record) -> None:
        """Hide an object that we have deleted before the watch reports it."""
        if (known := self.visible(record.key)) is not None and known.uid == record.uid:
            self._deleted.add(record.uid)
            self._touch(record.key)

    def learn(self, record: Record) -> None:
        """Store a state that a write or a live read returned. Only the watch adds and removes objects."""
        key = record.key
        self._touch(key)
        created = self._created.get(key)
        if created is not None and created.uid == record.uid and is_older(created.version, record.version):
            self._created[key] = record
        known = self._records.get(key)
        if known is None or known.uid != record.uid or is_older(record.version, known.version):
            return
        self._records[key] = record
        unreached = record.version != known.version and not is_older(record.version, self.position)
        if unreached or key in self._ahead:
            self._ahead[key] = record

    def observe(self, record: Record, deleted: bool = False) -> None:
        """Store a watch event, unless a newer state of the object is known already."""
        self.position = record.version
        newest = self._newest(record)
        if deleted:
            self._records.pop(record.key, None)
            self._deleted.discard(record.uid)
        else:
            self._records[record.key] = newest
        self._touch(record.key)
        self._settle_creation(record.key)

    def replace(self, records: Iterable[Record], version: str) -> list[Record]:
        """Swap in a whole list, and return the last known state of each object that is no longer there."""
        self.position = version
        before, self._records = self._records, {}
        for record in records:
            known = before.get(record.key)
            if known is not None and known.uid == record.uid:
                del before[record.key]
                # A partial record cannot vouch for the content that was fetched earlier.
                is_same_form = isinstance(known, PartialRecord) == isinstance(record, PartialRecord)
                record = known if is_same_form and is_same_state(known, record) else record
            self._records[record.key] = self._newest(record, listed=True)
        self._ahead = {key: record for key, record in self._ahead.items() if self._records.get(key) is record}
        for key in list(self._created):
            self._settle_creation(key)
        self._deleted &= {record.uid for record in self.all_known()} if self._deleted else set()
        for key in (*before, *self._records) if self._trackers else ():
            self._touch(key)
        return list(before.values())

    def extend(self, records: Iterable[Record]) -> list[Record]:
        """Add objects from a list that may be ahead of the watch, and return those that were not cached."""
        added = [record for record in records if record.key not in self._records]
        for record in added:
            self._records[record.key] = record
            if is_older(self.position, record.version):
                self._ahead[record.key] = record
            self._touch(record.key)
            self._settle_creation(record.key)
        return added

    def forget(self, record: Record) -> None:
        """Remove an object that the watch no longer covers."""
        for known in (self._records, self._ahead, self._created):
            known.pop(record.key, None)
        self._deleted.discard(record.uid)
        self._touch(record.key)

    def expect_list(self) -> None:
        """Say that a list is about to be asked for. It will include every write so far, unless etcd was restored."""
        known = (self.position, *(each.version for each in (*self._ahead.values(), *self._created.values())))
        self._newest_before_list = max(known, key=lambda version: (len(version), version))
        self._deleted_before_list = set(self._deleted)

    def is_contradicted_by(self, records: Iterable[Record], version: str) -> bool:
        """Whether this list cannot be a later state of what the cache has seen, as after a restore of etcd."""
        if not (version.isdigit() and self.position.isdigit()):
            return False
        return is_older(version, self._newest_before_list) or any(self._contradicts(each, version) for each in records)

    def has_other_content(self, listed: Record) -> bool:
        """Whether the cache has this very version with other content."""
        known = self._records.get(listed.key)
        if known is None or (known.uid, known.version) != (listed.uid, listed.version) or not listed.version.isdigit():
            return False
        # Removing the last finalizer changes an object and gives it no new version.
        return not (known.deleting and listed.deleting) and not is_same_state(known, listed)

    def forget_writes(self) -> None:
        """Drop what was learned ahead of the watch, so that the next list is believed whatever its versions."""
        created, self._created, self._ahead, self._deleted = self._created, {}, {}, set()
        for key in created:
            self._touch(key)

    def _contradicts(self, listed: Record, list_version: str) -> bool:
        if not listed.version.isdigit():
            return False
        if listed.uid in self._deleted_before_list:
            return True
        known = self._records.get(listed.key)
        if known is None or known.uid != listed.uid:
            # The watch would have reported an object that is as old as this.
            return not is_older(self.position, listed.version)
        if known.version == listed.version:
            return False
        if is_older(listed.version, known.version):
            # We may have written the object since the list was made.
            return not is_older(list_version, known.version)
        return not is_older(self.position, listed.version) or (known.deleting and not listed.deleting)

    def _touch(self, key: Key) -> None:
        for stale, holds in self._trackers:
            exists = key in self._records or key in self._created
            (stale.add if exists or holds(key) else stale.discard)(key)

    def _settle_creation(self, key: Key) -> None:
        """Stop showing a creation separately once the watch has brought it, or has gone past it."""
        if (created := self._created.get(key)) is not None:
            known = self._records.get(key)
            if (known and known.uid == created.uid) or not is_older(self.position, created.version):
                self.learn(self._created.pop(key))

    def _newest(self, record: Record, listed: bool = False) -> Record:
        ahead = self._ahead.get(record.key)
        if ahead is None:
            return record
        # Versions that have no order are reached only by being equal, or passed by a list.
        unordered = not (listed or ahead.version.isdigit() or ahead.version == record.version)
        if ahead.uid == record.uid and (unordered or is_older(record.version, ahead.version)):
            return ahead
        del self._ahead[record.key]
        # Removing the last finalizer makes no new version, so what we learned may be later than the event.
        return ahead if (ahead.uid, ahead.version) == (record.uid, record.version) else record


def is_same_state(one: Record, other: Record) -> bool:
    """Whether two records have the same content. Versions do not settle it, since a restored etcd reuses them."""
    if one.uid != other.uid or one.version != other.version:
        return False
    # A read may have filled in what a watch of metadata leaves out.
    if (type(one) is PartialRecord) != (type(other) is PartialRecord):
        return True
    return one.raw == other.raw or _canonical(one) == _canonical(other)


def _canonical(record: Record) -> bytes:
    return canonical_json(decompressed(record).body())
