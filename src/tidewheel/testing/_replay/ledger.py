"""What one run has really done to the server, as the server's own replies tell it.

An object that came and went is counted. A create that was refused is not, nor is a second delete of one object.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tidewheel.objects.codec import Json
from tidewheel.testing._replay.targets import Family, Target


@dataclass(frozen=True, slots=True)
class Entry:
    family: Family
    collection: str
    namespace: str | None
    name: str


@dataclass(slots=True)
class Written:
    objects: dict[str, Entry] = field(default_factory=dict)
    """By UID, all that the scenario or the operator has written."""
    created: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    statuses: set[Family] = field(default_factory=set)
    """The kinds whose status subresource was written."""


class Ledger:
    """Is used from the scenario's thread, the proxy's and the one that tends the operator."""

    def __init__(self) -> None:
        self.writes = 0
        self.last_write = 0.0
        self._owners: set[str] = set()
        self._lock = threading.Lock()
        self._written = Written()
        self._kinds: dict[Family, str] = {}
        self._versions: set[str] = set()
        self._by_operator: set[tuple[str, str]] = set()

    def note_write(self, method: str, target: Target, reply: Json, *, created: bool, by_operator: bool) -> list[str]:
        """Return the UIDs that it was about. A review, which is not stored, has none."""
        bodies = reply.get("items") or [] if method == "DELETE" and target.name is None else [reply]
        with self._lock:
            self.writes, self.last_write = self.writes + 1, time.monotonic()
            uids = [uid for body in bodies if (uid := self._note_object(target, body))]
            if target.subresource == "status":
                self._written.statuses.add(target.family)
            if target.subresource is None and (created or method == "DELETE"):
                (self._written.created if created else self._written.deleted).update(uids)
                self._by_operator.update(("created" if created else "deleted", uid) for uid in uids if by_operator)
        return uids

    @property
    def may_have_garbage(self) -> bool:
        with self._lock:
            return not self._owners.isdisjoint(self._written.deleted)

    def note_versions(self, bodies: Iterable[Json]) -> None:
        with self._lock:
            self._versions.update(body["metadata"].get("resourceVersion", "") for body in bodies)

    def written(self) -> Written:
        with self._lock:
            now = self._written
            return Written(dict(now.objects), set(now.created), set(now.deleted), set(now.statuses))

    def versions(self) -> frozenset[str]:
        with self._lock:
            return frozenset(self._versions)

    def counts(self) -> Counter[tuple[str, str]]:
        """How many objects of each kind the operator has "created" and "deleted"."""
        with self._lock:
            families = ((verb, self._written.objects[uid].family) for verb, uid in self._by_operator)
            return Counter((verb, self._kinds.get(family, family.plural)) for verb, family in families)

    def _note_object(self, target: Target, body: Json) -> str | None:
        is_status = body.get("kind") == "Status"
        about = body.get("details" if is_status else "metadata") or {}
        uid: str | None = about.get("uid")
        if uid:
            self._written.objects.setdefault(
                uid, Entry(target.family, target.collection, target.namespace, about["name"])
            )
            self._versions.add(about.get("resourceVersion", ""))
            self._owners.update(owner["uid"] for owner in about.get("ownerReferences") or ())
            if "kind" in body and not is_status and target.subresource in (None, "status"):
                self._kinds[target.family] = body["kind"]
        return uid
