"""The progress records of one state of one object, and the patches that store what a pass changed in them."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from tidewheel.kopf._bodies import Body
from tidewheel.kopf._patches import Patch
from tidewheel.kopf._progress import Progress
from tidewheel.kopf._progress_storage import ProgressStorage, is_default
from tidewheel.kopf._types import Logger


class Ledger:
    def __init__(self, storage: ProgressStorage, body: Body, now: datetime, logger: Logger) -> None:
        self._storage = storage
        self._body = body
        self._now = now
        self._logger = logger
        self._entries: dict[str, Progress | None] = {}
        # None stands for a record that is there but cannot be read.
        self._stored: dict[str, Progress | None] = {}
        self._dropped: dict[str, Progress] = {}

    def get(self, key: str) -> Progress | None:
        if key not in self._entries:
            self._entries[key] = self._read(key)
        return self._entries[key]

    def put(self, key: str, progress: Progress) -> None:
        self.get(key)
        self._entries[key] = progress

    def family(self, key: str) -> Iterator[tuple[str, Progress]]:
        """The handler's record and those of all its sub-handlers."""
        if (parent := self.get(key)) is not None:
            for each in (key, *parent.subrefs):
                if (progress := self.get(each)) is not None:
                    yield each, progress

    def drop(self, key: str) -> None:
        for each, progress in list(self.family(key)) if self.get(key) is not None else ():
            self._entries[each], self._dropped[each] = None, progress

    def write(self, marks: Patch, purges: Patch) -> None:
        changed = False
        # As in Kopf, a last record is stored and then purged. Only the default storage shows no trace of that.
        last = {} if is_default(self._storage) else self._dropped
        for key, progress in self._entries.items():
            if progress is None and (key in self._stored or key in last):
                if key in last and last[key] != self._stored.get(key):
                    self._storage.store(key=key, record=last[key].as_record(), body=self._body, patch=purges)
                self._storage.purge(key=key, body=self._body, patch=purges)
                changed = True
            elif progress is not None and progress != self._stored.get(key):
                self._storage.store(key=key, record=progress.as_record(), body=self._body, patch=marks)
                changed = True
        if changed or marks:
            self._storage.touch(body=self._body, patch=purges, value=None)
            self._storage.flush()

    def _read(self, key: str) -> Progress | None:
        try:
            if (record := self._storage.fetch(key=key, body=self._body)) is None:
                return None
            progress = Progress.from_record(record, self._now)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            self._logger.warning("The stored progress of %r is unreadable, so it starts afresh: %s", key, error)
            self._stored[key] = None
            return None
        self._stored[key] = replace(progress)
        return progress
