"""The objects of one run: what has been written, as the server's replies tell it, and how they are now.

An object that came and went is counted. A refused create is not, nor is a second delete of one object.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tidewheel.client.errors import Conflict, NotFound
from tidewheel.objects.codec import Json, decode_json
from tidewheel.testing._client import Client
from tidewheel.testing._replay.comparison import IgnoredFields, State, flatten
from tidewheel.testing._waiting import note_read, wait_for
from tidewheel.testing.proxy import GroupResource, ResourcePath, parse_path

# Events are best effort, and a Lease says only who was running.
_NOT_COMPARED = {("", "events"), ("events.k8s.io", "events"), ("coordination.k8s.io", "leases")}


def compared_resource(path: str) -> ResourcePath | None:
    """Parse a request's path. Return None for discovery, and for the kinds that a replay leaves out."""
    target = parse_path(path)
    return None if target is None or target.resource in _NOT_COMPARED else target


class WriteLog:
    """Records one run's successful writes. The scenario's thread, the proxy's and the monitor's all use it."""

    def __init__(self) -> None:
        self.writes = 0
        self.last_write = 0.0
        self.created: set[str] = set()
        self.statuses: set[GroupResource] = set()
        """The kinds whose status subresource was written."""
        self._deleted: set[str] = set()
        self._owners: set[str] = set()
        self._lock = threading.Lock()
        self._objects: dict[str, ResourcePath] = {}
        self._kinds: dict[GroupResource, str] = {}
        self._versions: set[str] = set()
        self._by_operator: set[tuple[str, str]] = set()

    def note_write(
        self, method: str, target: ResourcePath, reply: Json, *, created: bool, by_operator: bool
    ) -> list[str]:
        """Record a write, and return the UIDs of its objects. A review, which is not stored, has none."""
        bodies = reply.get("items") or [] if method == "DELETE" and target.name is None else [reply]
        with self._lock:
            self.writes, self.last_write = self.writes + 1, time.monotonic()
            uids = [uid for body in bodies if (uid := self._note_object(target, body))]
            if target.subresource == "status":
                self.statuses.add(target.resource)
            if target.subresource is None and (created or method == "DELETE"):
                (self.created if created else self._deleted).update(uids)
                self._by_operator.update(("created" if created else "deleted", uid) for uid in uids if by_operator)
        return uids

    @property
    def may_have_garbage(self) -> bool:
        """Whether the owner of some object has been deleted."""
        with self._lock:
            return not self._owners.isdisjoint(self._deleted)

    def note_versions(self, bodies: Iterable[Json]) -> None:
        """Remember these resource versions, so that the comparison can recognise them inside text."""
        with self._lock:
            self._versions.update(body["metadata"].get("resourceVersion", "") for body in bodies)

    def objects(self) -> dict[str, ResourcePath]:
        """Return where each object that has been written is, by UID."""
        with self._lock:
            return dict(self._objects)

    def versions(self) -> frozenset[str]:
        with self._lock:
            return frozenset(self._versions)

    def counts(self) -> Counter[tuple[str, str]]:
        """Count the objects that the operator has "created" and "deleted", by that word and their kind."""
        with self._lock:
            resources = ((verb, self._objects[uid].resource) for verb, uid in self._by_operator)
            return Counter((verb, self._kinds.get(resource, resource.plural)) for verb, resource in resources)

    def _note_object(self, target: ResourcePath, body: Json) -> str | None:
        is_status = body.get("kind") == "Status"
        metadata = body.get("details" if is_status else "metadata") or {}
        uid: str | None = metadata.get("uid")
        if uid:
            self._objects.setdefault(uid, replace(target, name=metadata["name"]))
            self._versions.add(metadata.get("resourceVersion", ""))
            self._owners.update(owner["uid"] for owner in metadata.get("ownerReferences") or ())
            if "kind" in body and not is_status and target.subresource in (None, "status"):
                self._kinds[target.resource] = body["kind"]
        return uid


class LiveObjects:
    """The objects that the run has written, as they are now. Those that other controllers make are left out."""

    def __init__(self, client: Client, write_log: WriteLog) -> None:
        self._client, self._write_log = client, write_log
        # Taken first, so that an object which is known but not listed has surely gone.
        self._written = write_log.objects()
        self._lists: dict[tuple[str, str], list[Json]] = {}
        collections = {target.collection for target in self._written.values()}
        listed = {body["metadata"]["uid"]: body for path in sorted(collections) for body in self._list(path, {})}
        self._bodies = {uid: body for uid, body in listed.items() if uid in self._written}
        write_log.note_versions(self._bodies.values())

    @property
    def plurals(self) -> list[str]:
        return sorted({target.resource.plural for target in self._written.values()})

    def is_seen_by(self, path: str, params: Mapping[str, str], view: Mapping[str, str]) -> bool:
        """Tell whether a watch with this scope has brought every object of the run to its present version."""
        current = {body["metadata"]["uid"]: body["metadata"]["resourceVersion"] for body in self._list(path, params)}
        return all(current.get(uid) == view.get(uid) for uid in self._written)

    def state(self, ignored: IgnoredFields) -> State:
        """Return the objects in the form in which runs are compared."""
        namespace = self._client.namespace
        objects = [flatten(self._compared(uid), namespace, ignored) for uid in self._bodies]
        names = frozenset(str(target.name).replace(namespace, "NAMESPACE") for target in self._written.values())
        return State(list(filter(None, objects)), names, frozenset(self._written), self._write_log.versions())

    def collect_garbage(self) -> bool:
        """Delete what has lost all its owners, and say whether there was any.

        Kubernetes does the same, but takes up to 30 s to notice a new custom kind.
        """
        gone, found = self._written.keys() - self._bodies.keys(), False
        for target, metadata in self._present():
            owners = {owner["uid"] for owner in metadata.get("ownerReferences") or ()}
            if owners and owners <= gone and "deletionTimestamp" not in metadata:
                found = True
                # The version keeps a child that has just been orphaned on purpose.
                self._delete(target, {key: metadata[key] for key in ("uid", "resourceVersion")})
        return found

    def clear(self) -> None:
        """Remove all that the run created, finalizers and all. Its operator must have ended."""
        for target, metadata in self._present():
            if metadata["uid"] not in self._write_log.created:
                continue
            path = f"{target.collection}/{target.name}"
            if metadata.get("finalizers"):
                with suppress(NotFound):
                    self._client.request("PATCH", path, body={"metadata": {"finalizers": None}})
            self._delete(target, {"uid": metadata["uid"]})
            if self._client.namespace not in path:
                # The next run will want the same name.
                gone = f"That {path}, which the last run left, has gone"
                wait_for(gone, partial(self._is_gone, path), 90)

    def _is_gone(self, path: str) -> bool:
        with suppress(NotFound):
            note_read(decode_json(self._client.request("GET", path)))
            return False
        return True

    def _present(self) -> Iterator[tuple[ResourcePath, Json]]:
        return ((self._written[uid], body["metadata"]) for uid, body in self._bodies.items())

    def _delete(self, target: ResourcePath, preconditions: Json) -> None:
        options = {"preconditions": preconditions, "propagationPolicy": "Background"}
        with suppress(NotFound, Conflict):
            self._client.request("DELETE", f"{target.collection}/{target.name}", body=options)

    def _compared(self, uid: str) -> Json:
        """Return an object, without the status that Kubernetes' own controllers write at their own pace."""
        resource, body = self._written[uid].resource, self._bodies[uid]
        is_built_in = "." not in resource.group or resource.group.endswith(".k8s.io")
        return {**body, "status": {}} if is_built_in and resource not in self._write_log.statuses else body

    def _list(self, path: str, params: Mapping[str, str]) -> list[Json]:
        if (key := (path, repr(params))) not in self._lists:
            self._lists[key] = []
            with suppress(NotFound):
                page = decode_json(self._client.request("GET", path, params=params))
                self._lists[key] = [{"kind": page["kind"].removesuffix("List"), **each} for each in page["items"]]
        return self._lists[key]
