"""The objects of one watch. It never goes backwards, and it shows a write before the watch reports it."""

from collections.abc import Iterable, Iterator

from tidewheel.objects.records import Key, Record, is_older


class Cache:
    def __init__(self) -> None:
        self._records: dict[Key, Record] = {}
        # States that a write or a live read showed us, and that the watch has yet to reach.
        self._ahead: dict[Key, Record] = {}
        self._position = ""

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records.values())

    def get(self, key: Key) -> Record | None:
        return self._records.get(key)

    def learn(self, record: Record) -> None:
        """Take in a state that did not come from the watch. Only the watch adds and removes objects."""
        known = self._records.get(record.key)
        if known is None or known.uid != record.uid or is_older(record.version, known.version):
            return
        self._records[record.key] = record
        unreached = record.version != known.version and not is_older(record.version, self._position)
        if unreached or record.key in self._ahead:
            self._ahead[record.key] = record

    def observe(self, record: Record, deleted: bool = False) -> None:
        self._position = record.version
        newest = self._newest(record)
        if deleted:
            self._records.pop(record.key, None)
        else:
            self._records[record.key] = newest

    def replace(self, records: Iterable[Record], version: str) -> list[Record]:
        """Swap in a whole list, and return the last known state of each object that is no longer there."""
        self._position = version
        before, self._records = self._records, {}
        for record in records:
            known = before.get(record.key)
            if known is not None and known.uid == record.uid:
                del before[record.key]
                record = known if known.version == record.version else record
            self._records[record.key] = self._newest(record, listed=True)
        self._ahead = {key: record for key, record in self._ahead.items() if self._records.get(key) is record}
        return list(before.values())

    def expect_list(self) -> None:
        """Say that a list is about to be asked for. It will include every write so far.

        That holds even if its versions are lower than theirs, as after a restore of etcd.
        """
        self._ahead.clear()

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
