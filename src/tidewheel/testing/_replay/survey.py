"""Reads the objects of one run from the server, collects their garbage, and clears them away at the end."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from tidewheel.client.api import MERGE_PATCH
from tidewheel.client.errors import Conflict, NotFound
from tidewheel.objects.codec import Json
from tidewheel.testing._client import Client
from tidewheel.testing._replay.ledger import Entry, Ledger
from tidewheel.testing._replay.states import Ignored, State, fields_of
from tidewheel.testing._waiting import eventually


class Survey:
    """The objects that the run has written, as they are now. Those that other controllers make are left out."""

    def __init__(self, client: Client, ledger: Ledger) -> None:
        self._client, self._ledger = client, ledger
        # Taken first, so that an object which is known but not listed has surely gone.
        self._written = ledger.written()
        self._lists: dict[tuple[str, str], list[Json]] = {}
        collections = {entry.collection for entry in self._written.objects.values()}
        listed = {body["metadata"]["uid"]: body for path in sorted(collections) for body in self._list(path, {})}
        self._bodies = {uid: body for uid, body in listed.items() if uid in self._written.objects}
        ledger.note_versions(self._bodies.values())

    @property
    def plurals(self) -> list[str]:
        return sorted({entry.family.plural for entry in self._written.objects.values()})

    @property
    def versions(self) -> dict[str, str]:
        return {uid: body["metadata"]["resourceVersion"] for uid, body in self._bodies.items()}

    def is_seen_by(self, path: str, params: Mapping[str, str], view: Mapping[str, str]) -> bool:
        """Whether a watch with this scope has brought every object of the run to its present version."""
        there = {body["metadata"]["uid"]: body["metadata"]["resourceVersion"] for body in self._list(path, params)}
        return all(there.get(uid) == view.get(uid) for uid in self._written.objects)

    def state(self, ignored: Ignored) -> State:
        namespace = self._client.namespace
        objects = [fields_of(self._compared(uid), namespace, ignored) for uid in self._bodies]
        names = frozenset(entry.name.replace(namespace, "NAMESPACE") for entry in self._written.objects.values())
        return State(list(filter(None, objects)), names, frozenset(self._written.objects), self._ledger.versions())

    def collect_garbage(self) -> bool:
        """Delete what has lost all its owners, and say whether there was any.

        Kubernetes does the same, but takes up to 30 s to notice a new custom kind.
        """
        gone, found = self._written.objects.keys() - self._bodies.keys(), False
        for entry, metadata in self._present():
            owners = {owner["uid"] for owner in metadata.get("ownerReferences") or ()}
            if owners and owners <= gone and "deletionTimestamp" not in metadata:
                found = True
                # The version keeps a child that has just been orphaned on purpose.
                self._delete(entry, {key: metadata[key] for key in ("uid", "resourceVersion")})
        return found

    def clear(self) -> None:
        """Remove all that the run created, finalizers and all. Its operator must have ended."""
        for entry, metadata in self._present():
            if metadata["uid"] not in self._written.created:
                continue
            path = f"{entry.collection}/{entry.name}"
            if metadata.get("finalizers"):
                with suppress(NotFound):
                    self._client._send("PATCH", path, {}, {"metadata": {"finalizers": None}}, MERGE_PATCH)
            self._delete(entry, {"uid": metadata["uid"]})
            if self._client.namespace not in path:
                self._await_absence(path)

    def _await_absence(self, path: str) -> None:
        """The next run will want the same name."""

        def is_gone() -> bool:
            with suppress(NotFound):
                self._client._send("GET", path)
                return False
            return True

        is_gone.__qualname__ = f"That {path}, which the last run left, has gone"
        eventually(is_gone, timeout=90)

    def _present(self) -> Iterator[tuple[Entry, Json]]:
        return ((self._written.objects[uid], body["metadata"]) for uid, body in self._bodies.items())

    def _delete(self, entry: Entry, preconditions: Json) -> None:
        options = {"preconditions": preconditions, "propagationPolicy": "Background"}
        with suppress(NotFound, Conflict):
            self._client._send("DELETE", f"{entry.collection}/{entry.name}", {}, options)

    def _compared(self, uid: str) -> Json:
        """The status of a built-in kind is its controller's, which goes at its own pace."""
        family, body = self._written.objects[uid].family, self._bodies[uid]
        is_built_in = "." not in family.group or family.group.endswith(".k8s.io")
        return {**body, "status": {}} if is_built_in and family not in self._written.statuses else body

    def _list(self, path: str, params: Mapping[str, str]) -> list[Json]:
        if (key := (path, repr(params))) not in self._lists:
            self._lists[key] = []
            with suppress(NotFound):
                page = self._client._send("GET", path, params)
                self._lists[key] = [{"kind": page["kind"].removesuffix("List"), **each} for each in page["items"]]
        return self._lists[key]
