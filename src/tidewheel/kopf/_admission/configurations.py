"""Keeps the entries of a managed webhook configuration in place, among several replicas.

An annotation names the holder: the replica that started last, or whose entries changed last. Only the holder repairs
the configuration and cleans it at exit. So replicas that disagree do not fight, and the old replica of a rolling update
leaves the new one's entries alone. A holder that may not be the only replica first gives up its place, and cleans only
if nobody takes it, so that no write goes unreviewed in between.

Kopf writes no annotation, so its writes are told by their field manager. A Kopf replica that has put its own entries
there is left to them until it cleans them. Kopf's permissions, create and patch, are enough: without permission to
watch, the configuration is read again at intervals.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from tidewheel.client.api import MERGE_PATCH
from tidewheel.client.errors import Conflict, Forbidden, NotFound, RequestError
from tidewheel.client.watch import WatchEvent
from tidewheel.kopf._admission.entries import WebhookEntry, merge_entries
from tidewheel.kopf._api.bodies import annotations_of
from tidewheel.objects.backoff import backoff, jittered
from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.paths import get_path
from tidewheel.objects.records import Record
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.objects.selectors import name_selector
from tidewheel.runtime.cache.informer import Subscriber
from tidewheel.runtime.engine import Engine

_HOLDER = "tidewheel.dev/holder"
# Kopf creates a configuration empty. The server then records no field managers on it until it is given a first one.
_FIRST_MANAGER = {
    "manager": "tidewheel",
    "operation": "Update",
    "fieldsType": "FieldsV1",
    "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{_HOLDER}": {}}}},
}
_SUCCESSOR_TIMEOUT = 2.0
_WRITE_WINDOW = 60.0
_WRITES_BEFORE_BACKOFF = 5
_MAX_POLL_INTERVAL = 15.0

logger = logging.getLogger("kopf.admission")


class ManagedConfiguration(Subscriber):
    """Keeps one validating or mutating webhook configuration as the handlers need it."""

    def __init__(self, engine: Engine, resource: ApiResource, name: str, replica: str) -> None:
        self._engine = engine
        self._resource = resource
        self._name = name
        self._replica = replica
        self._desired: list[WebhookEntry] | None = None
        self._synced: list[WebhookEntry] | None = None
        """What was desired at the last sync."""
        self._has_other_replicas = False
        self._is_watched = True
        self._kopf_write_time: str | None = None
        """When Kopf last wrote, as of our last sync."""
        self._initial_addresses: list[Json] = []
        """The addresses that were stored when we began."""
        self._stale = asyncio.Event()

    def __str__(self) -> str:
        return f"{self._resource.kind} {self._name}"

    @property
    def has_synced(self) -> bool:
        """Whether the entries have been stored once."""
        return self._synced is not None

    def set_desired(self, entries: list[WebhookEntry]) -> None:
        """Set the entries that `run` is to keep in the configuration."""
        if entries != self._desired:
            self._desired = entries
            self._stale.set()

    async def run(self) -> None:
        """Run until cancelled. Raises if the API server objects to the first entries, as no retry would mend that."""
        engine, scope = self._engine, Scope(fields=name_selector(self._name), metadata_only=True)
        engine.informers.subscribe(self._resource, scope, self)
        failures = writes = polls = 0
        last_write = engine.clock.monotonic()
        while True:
            polls += 1
            await engine.timers.wait(self._stale, None if self._is_watched else backoff(polls, 0.1, _MAX_POLL_INTERVAL))
            self._stale.clear()
            try:
                wrote = await self._sync()
            except RequestError as error:
                if self._synced is None and not error.transient:
                    raise
                engine.log_once(logger, logging.ERROR, f"{self} is not up to date. {error} Tidewheel keeps trying.")
                failures += 1
                pause = jittered(backoff(failures, 0.5, error.longest_backoff))
                await engine.timers.sleep(max(error.retry_after, pause))
                self._stale.set()
                continue
            failures = 0
            if wrote:
                now = engine.clock.monotonic()
                writes, last_write = writes + 1 if now - last_write < _WRITE_WINDOW else 1, now
                if writes > _WRITES_BEFORE_BACKOFF:
                    # Something else may be undoing each write.
                    await engine.timers.sleep(backoff(writes - _WRITES_BEFORE_BACKOFF, 0.1, _WRITE_WINDOW / 2))

    async def clean_up(self) -> bool:
        """Remove our entries, or hand them over, once `run` has ended. Say whether the configuration has changed."""
        if self._desired is None:
            return False
        persistent = [entry for entry in self._desired if entry.persistent]
        holder: str | None = self._replica

        def is_ours(body: Json) -> bool:
            return _holder(body) == holder and not self._is_held_by_kopf(body)

        if self._has_other_replicas:
            if not await self._edit(lambda body: _patch(None, _entries(body)) if is_ours(body) else None):
                return False
            holder = None
            if await self._await_successor():
                return True

        def clean(body: Json) -> Json | None:
            return _patch(None, merge_entries(persistent, _entries(body))) if is_ours(body) else None

        if cleaned := await self._edit(clean):
            logger.info("Removed from %s all but its persistent webhooks.", self)
        return cleaned

    def listed(self, record: Record, changed: bool) -> None:
        """Nothing to do, since `synced` follows."""

    def observed(self, change: WatchEvent) -> None:
        self._stale.set()

    def synced(self) -> None:
        self._is_watched = True
        self._stale.set()

    def failed(self, error: RequestError) -> bool:
        if isinstance(error, Forbidden):
            text = f"{self} may not be watched, so what others change in it is repaired only every few seconds."
            self._engine.log_once(logger, logging.INFO, f"{text} {error}", text)
            self._is_watched = False
            self._stale.set()
        return isinstance(error, Forbidden)

    async def _sync(self) -> bool:
        if (desired := self._desired) is None:
            return False

        def change(body: Json) -> Json | None:
            holder, stored = _holder(body), _entries(body)
            if self._synced is None:
                self._initial_addresses = [entry["clientConfig"] for entry in stored]
            elif self._is_held_by_kopf(body):
                return None
            self._kopf_write_time = _kopf_write_time(body)
            entries = merge_entries(desired, stored)
            if holder == self._replica:
                return None if entries == stored else _patch(holder, entries)
            if holder is not None:
                self._has_other_replicas = True
                if self._synced is not None and (desired is self._synced or entries == stored):
                    return None
            return _patch(self._replica, entries)

        if wrote := await self._edit(change, create=True):
            logger.info("Updated %s.", self)
        self._synced = desired
        return wrote

    def _is_held_by_kopf(self, body: Json) -> bool:
        """Whether a Kopf replica has taken over. One that exits leaves only persistent entries, at its old address."""
        if _kopf_write_time(body) in (None, self._kopf_write_time):
            return False
        persistent = {entry.content["name"] for entry in self._desired or () if entry.persistent}
        return any(
            each["name"] not in persistent or each["clientConfig"] not in self._initial_addresses
            for each in _entries(body)
        )

    async def _await_successor(self) -> bool:
        clock = self._engine.clock
        deadline = clock.monotonic() + _SUCCESSOR_TIMEOUT
        while await self._engine.timers.wait(self._stale, max(deadline - clock.monotonic(), 0.0)):
            self._stale.clear()
            if _holder(await self._read() or {}) is not None:
                return True
        return False

    async def _edit(self, change: Callable[[Json], Json | None], create: bool = False) -> bool:
        """Send the merge patch that `change` makes of the current state, if any, guarded by that state's version."""
        client, resource = self._engine.client, self._resource
        while True:
            body = await self._read()
            if (body is None and not create) or (patch := change(body or {})) is None:
                return False
            if body is None:
                patch["metadata"]["name"] = self._name
                with suppress(Conflict):
                    await client.request("POST", resource.path(), body=patch)
                    return True
            else:
                patch["metadata"]["resourceVersion"] = body["metadata"]["resourceVersion"]
                if not body["metadata"].get("managedFields"):
                    patch["metadata"]["managedFields"] = [{**_FIRST_MANAGER, "apiVersion": resource.api_version}]
                with suppress(Conflict, NotFound):
                    await client.request("PATCH", resource.path(None, self._name), body=patch, content_type=MERGE_PATCH)
                    return True

    async def _read(self) -> Json | None:
        client, path = self._engine.client, self._resource.path(None, self._name)
        try:
            try:
                reply = await client.request("GET", path)
            except Forbidden:
                # The permission to patch includes seeing the result, and an empty patch stores nothing.
                reply = await client.request("PATCH", path, body={}, content_type=MERGE_PATCH)
        except NotFound:
            return None
        body: Json = decode_json(reply)
        return body


def _holder(body: Json) -> str | None:
    return annotations_of(body).get(_HOLDER)


def _kopf_write_time(body: Json) -> str | None:
    managers = get_path(body, ("metadata", "managedFields")) or ()
    return next((each.get("time") for each in managers if each.get("manager") == "kopf"), None)


def _entries(body: Json) -> list[Json]:
    return body.get("webhooks") or []


def _patch(holder: str | None, entries: list[Json]) -> Json:
    return {"metadata": {"annotations": {_HOLDER: holder}}, "webhooks": entries}
