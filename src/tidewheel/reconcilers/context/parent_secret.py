"""The Secret in which a parent keeps what must stay private: the record of `ctx.once`, and the key of `roll=True`.

It is read from the API server before each write and on first use, and is remembered in between. So no cache can be
stale, and an object that has nothing new to do costs no request.
"""

import asyncio
import base64
import itertools
import secrets
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tidewheel.client.auth.in_cluster import own_namespace
from tidewheel.client.errors import Conflict, NotFound
from tidewheel.objects.codec import encode_json
from tidewheel.objects.metadata import derived_suffix
from tidewheel.objects.records import Record
from tidewheel.objects.resources import SECRETS
from tidewheel.reconcilers.context.ownership import StaleDecision
from tidewheel.reconcilers.context.reconcile import SECRET, Reconcile
from tidewheel.reconcilers.errors import NotOwned
from tidewheel.reconcilers.options import DOMAIN

_TYPE, _KEY = f"{DOMAIN}/state", "state.json"
_ATTEMPTS = 4


class EffectRecord(msgspec.Struct, omit_defaults=True):
    """What is stored about the last input for which an effect was begun."""

    input: str
    """A digest of the input."""
    key: str
    done: bool = False
    result: Any = None
    problem: str = ""
    """Why the result of a finished effect could not be stored."""


class Stored(msgspec.Struct):
    """The content of the Secret."""

    parent: str
    """The parent's UID."""
    salt: str
    secret: str = ""
    """The Secret's own UID when it was last changed. A Secret that has another now was restored from a backup."""
    effects: dict[str, EffectRecord] = {}


@dataclass
class _Memory:
    """What is remembered of one parent's Secret from one reconcile to the next."""

    stored: Stored | None = None
    unsaved: dict[str, EffectRecord] = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class ParentSecret:
    """Reads and writes one parent's Secret. Raises `TypeError` unless the reconciler owns Secrets."""

    def __init__(self, current: Reconcile, needed_by: str) -> None:
        if (source := current.watches.owned_by_name.get(SECRET)) is None:
            raise TypeError(
                f"{needed_by} keeps private state in a Secret, so the reconciler needs {SECRET!r} in owns=."
            )
        self._current, parent = current, current.parent
        self.namespace = parent.record.namespace or source.watch.namespace or own_namespace()
        # A copy of the Secret means nothing to a parent of another name or namespace.
        suffix = derived_suffix(parent.reconciler, parent.kind_name, *parent.record.key, length=10)
        prefix = "".join(each if each.isascii() and each.isalnum() else "-" for each in parent.record.name.lower())
        self._name = f"{prefix[:40]}-tidewheel-{suffix}".lstrip("-")
        memos = current.state.ensure_extras().memos
        self._memory: _Memory = memos.setdefault(_Memory, _Memory())
        self.unsaved = self._memory.unsaved
        """The effects that have finished in this process, and whose records have yet to be written."""

    @property
    def remembered(self) -> Stored | None:
        """The content as it was last read or written by this replica."""
        return self._memory.stored

    async def load(self) -> Stored:
        """Return the content, and create or take over the Secret if need be."""
        return self._memory.stored or await self.update(lambda _: None)

    async def update(self, change: Callable[[Stored], None], if_current: bool = False) -> Stored:
        """Have `change` edit the live content, and store it. While the parent is being deleted, it is only remembered.

        With `if_current`, raises `Conflict` if the parent's spec is no longer the one that is being reconciled.
        """
        current, memory = self._current, self._memory
        async with memory.lock:
            for attempt in itertools.count(1):
                seen = current.generation or current.state.seen_version
                parent = await current.writer.reread(current.resource, current.record)
                if if_current and seen != (parent.body()["metadata"].get("generation") or parent.version):
                    raise StaleDecision(f"{current.resource.kind} {parent} has changed since it was read.", 409, {})
                record = await current.writer.read(SECRETS, (self.namespace, self._name))
                before = self._parse(record) if record else None
                stored = deepcopy(memory.stored if parent.deleting and memory.stored else self._inherit(record, before))
                change(stored)
                try:
                    # A namespace that is being deleted takes no Secret, and that must not hold up a clean-up.
                    if stored != before and not parent.deleting:
                        if record and before and before.parent != stored.parent and not _was_restored(record, before):
                            # The garbage collector may be about to delete it, even if it gets a new owner first.
                            await current.writer.delete(SECRETS, record, exact=True)
                            record = None
                        await self._write(record, stored)
                    break
                except (Conflict, NotFound):
                    if attempt == _ATTEMPTS:
                        raise
            memory.stored = stored
            return stored

    def _inherit(self, record: Record | None, before: Stored | None) -> Stored:
        """Return the content that holds for this parent."""
        uid = self._current.record.uid
        if record is None or before is None:
            return self._memory.stored or Stored(uid, secrets.token_hex(32))
        if before.parent == uid:
            return before
        # An earlier parent of this name left its own Secret, and its clean-up may have undone its effects.
        return Stored(uid, before.salt, effects=before.effects if _was_restored(record, before) else {})

    def _parse(self, record: Record) -> Stored:
        body = record.body()
        try:
            if body.get("type") == _TYPE:
                return msgspec.json.decode(base64.b64decode(body["data"][_KEY]), type=Stored)
        except (KeyError, msgspec.DecodeError):
            pass
        raise NotOwned(f"Secret {record} is not as Tidewheel wrote it, so it is left alone. Restore or delete it.")

    async def _write(self, record: Record | None, stored: Stored) -> None:
        stored.secret = record.uid if record else ""
        metadata = {"name": self._name, "ownerReferences": [self._current.parent.reference]}
        body = {"metadata": metadata, "data": {_KEY: base64.b64encode(encode_json(stored)).decode()}}
        writer = self._current.writer
        if record is not None:
            await writer.swap(SECRETS, record, body)
            return
        record = await writer.create(
            SECRETS, self.namespace, {"apiVersion": "v1", "kind": "Secret", "type": _TYPE, **body}
        )
        if any(each.done for each in stored.effects.values()):
            await self._write(record, stored)


def _was_restored(record: Record, content: Stored) -> bool:
    return content.secret not in ("", record.uid)
