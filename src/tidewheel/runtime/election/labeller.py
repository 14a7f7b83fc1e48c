"""Gives objects the label of their shard, so that the API server sends each to one replica.

A missing label costs only traffic, so it is added in the background, and never against resistance. A label that names
the wrong shard hides the object from its replica, so whoever receives such an object corrects it, however long that
takes. That happens when a manifest is copied with its labels, or an object gets another owner.
"""

import logging
import re
from dataclasses import dataclass

from msgspec.structs import replace

from tidewheel.client.errors import Conflict, Forbidden, NotFound, RequestError
from tidewheel.client.limiter import BACKLOG, NORMAL
from tidewheel.objects.records import Key, Record, is_older
from tidewheel.runtime.cache.shard_filter import ShardFilter
from tidewheel.runtime.election.elector import logger
from tidewheel.runtime.election.shards import Shards
from tidewheel.runtime.engine import Engine
from tidewheel.runtime.queue import WorkQueue

# The writes that follow a change are mostly over by then, and would conflict with ours.
_DELAY = 1.0
_RETRY = 10.0
# An operator that only reads an object must leave it as it is.
_was_written = re.compile(rb'"manager":"(?:tidewheel|kopf)["/]').search


@dataclass(frozen=True, slots=True)
class _Change:
    """A label to write, on the version of an object that `record` names."""

    record: Record
    value: str | None
    is_correction: bool


class ShardLabeller:
    """Adds and corrects the shard labels of all the objects that this replica's informers receive."""

    def __init__(self, engine: Engine, shards: Shards) -> None:
        self._engine, self._shards = engine, shards
        self.queue: WorkQueue[tuple[ShardFilter, Key]] = WorkQueue(self._write, engine.timers, limit=4)
        self._changes: dict[tuple[ShardFilter, Key], _Change] = {}
        self._given_up: set[str] = set()
        """The UIDs of the objects whose label was refused or removed."""

    def observe(self, filter: ShardFilter, record: Record, event: str | None, known: Record | None) -> None:
        """Look at an object from a watch, or with no `event` from a list. `known` is the one that is cached."""
        key, stored = (filter, record.key), filter.stored_value(record)
        self._changes.pop(key, None)
        if event == "DELETED":
            self._given_up.discard(record.uid)
            return
        if stored is None and not filter.adds_labels:
            return
        value = None if (shard := filter.shard_of(record)) is None else filter.values[shard]
        if stored == value or (known is not None and is_older(record.version, known.version)):
            return
        if stored is None and known is not None and known.uid == record.uid and filter.stored_value(known):
            # Whoever has removed it would do so again, and each of its writes would wake the operator.
            self._given_up.add(record.uid)
        if not (is_correction := stored in filter.values):
            is_ours = shard in filter.cached and filter.adds_labels and _was_written(record.raw)
            if not is_ours or record.deleting or record.uid in self._given_up:
                return
        self._changes[key] = _Change(replace(record, raw=b""), value, is_correction)
        self.queue.add_after(key, _DELAY if event else 0, NORMAL if is_correction else BACKLOG)

    def resume(self) -> None:
        """Add the labels that had to wait for `Shards.may_label`."""
        for key in self._changes:
            self.queue.add(key, BACKLOG)

    async def _write(self, key: tuple[ShardFilter, Key]) -> None:
        filter, change = key[0], self._changes.get(key)
        if change is None or not (change.is_correction or self._shards.may_label):
            return
        try:
            if change.is_correction or filter.adds_labels:
                patch = {"metadata": {"labels": {filter.label: change.value}}}
                written = await self._engine.writer.swap(filter.resource, change.record, patch)
                if filter.stored_value(written) != change.value:
                    self._on_refusal(key, change, "An admission policy or webhook undoes the change.")
                    return
        except (Conflict, NotFound):
            pass  # The watch brings the new state.
        except RequestError as error:
            if not change.is_correction and isinstance(error, Forbidden) and error.transient:
                filter.is_labelling_refused = True
                text = f"Every replica is sent all {filter.resource}, since they cannot be labelled. {error}"
                self._engine.log_once(logger, logging.INFO, text, f"labels of {filter.resource}")
            elif error.transient and not change.is_correction:
                self.queue.add_after(key, _RETRY, BACKLOG)
                return
            else:
                self._on_refusal(key, change, str(error))
                return
        if self._changes.get(key) is change:
            del self._changes[key]

    def _on_refusal(self, key: tuple[ShardFilter, Key], change: _Change, cause: str) -> None:
        filter, record = key[0], change.record
        if change.is_correction:
            self.queue.add_after(key, _RETRY)
            text = f"{filter.resource.kind} {record} is hidden from its replica. Remove its label {filter.label}."
            self._engine.log_once(logger, logging.ERROR, f"{text} {cause}", text)
        else:
            self._given_up.add(record.uid)
            self._changes.pop(key, None)
