"""Guarded writes.

A write lands on the object that it was meant for, in a state that it was worked out from, or not at all. One that
would change nothing is not sent. The caches show each write as soon as it returns.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress

from tidewheel.client.api import APPLY_PATCH, JSON_PATCH, MERGE_PATCH, RestClient
from tidewheel.client.errors import ApiError, Conflict, Forbidden, NotFound, RequestError
from tidewheel.client.watch import list_objects
from tidewheel.objects.codec import Json, encode_json
from tidewheel.objects.patches import apply_merge_patch, create_json_patch, create_merge_patch
from tidewheel.objects.paths import get_path
from tidewheel.objects.records import Key, Record, parse_record
from tidewheel.objects.resources import NAMESPACES, ApiResource, Scope, checked_segment, is_possible_key
from tidewheel.objects.selectors import name_selector
from tidewheel.runtime.cache.informers import Informers

_AS_MERGE_PATCH = {"Content-Type": MERGE_PATCH}
_AS_JSON_PATCH = {"Content-Type": JSON_PATCH}
_DRY_RUN = {"dryRun": "All"}
_ATTEMPTS = 8


class ObjectGone(RequestError):
    """The object was deleted, or replaced by another of the same name."""


class Writer:
    """Reads and writes objects under one field manager, and shows each result to the caches."""

    def __init__(self, client: RestClient, informers: Informers, field_manager: str) -> None:
        self._client = client
        self._informers = informers
        self.field_manager = field_manager
        self._params = {"fieldManager": field_manager}
        self._list_only: set[ApiResource] = set()

    async def edit(
        self,
        resource: ApiResource,
        record: Record,
        change: Callable[[Json], Json],
        *,
        subresource: str | None = None,
        exact: bool = False,
        confirm: bool = False,
    ) -> Record:
        """Make the object what `change` returns for its current body, which `change` must leave as it is.

        After a conflict the object is read again and `change` is asked again. With `exact`, the result is sure to
        differ from the last body that `change` saw by this write alone. With `confirm`, a write is skipped as needless
        only after a live read: the record may be behind a write that the caller made by other means.
        """
        for attempt in itertools.count(1):
            body = record.body()
            if not (patch := create_merge_patch(body, change(body))):
                if attempt > 1 or not confirm:
                    break
                record = await self.reread(resource, record)
                continue
            # On an object that others write all the time, the version would never hold for a whole round trip.
            by_field = not exact and attempt > 2 and attempt % 2 == 1
            try:
                if not by_field:
                    return await self.swap(resource, record, patch, subresource)
                operations = list(_tested_patch(body, apply_merge_patch(body, patch)))
                return await self._patch(resource, record, subresource, _AS_JSON_PATCH, encode_json(operations))
            except ApiError as error:
                # A failed test is a 422, like an invalid value. The next attempt, by version, tells them apart.
                outdated = isinstance(error, Conflict | NotFound) or (by_field and error.code == 422)
                if not outdated or attempt == _ATTEMPTS:
                    raise
            record = await self.reread(resource, record)
        return record

    async def reread(self, resource: ApiResource, record: Record) -> Record:
        """Read the same object again. Raises `ObjectGone` if it has been deleted or replaced."""
        if (live := await self.read(resource, record.key)) is None:
            raise ObjectGone(f"{resource.kind} {record} no longer exists.")
        if live.uid != record.uid:
            raise ObjectGone(f"{resource.kind} {record} has been replaced by another of that name.")
        return live

    async def read(self, resource: ApiResource, key: Key) -> Record | None:
        """Read an object from the API server, or return None if it does not exist."""
        if not is_possible_key(*key):
            return None
        if (live := await self._read(resource, key)) is not None:
            self._informers.learn(resource, live)
        return live

    async def create(self, resource: ApiResource, namespace: str | None, body: Json) -> Record:
        """Create an object, and return it as it was stored."""
        reply = await self._client.request("POST", _path(resource, namespace), params=self._params, body=body)
        record = parse_record(reply, resource)
        self._informers.learn_creation(resource, record)
        return record

    async def apply(self, resource: ApiResource, key: Key, body: Json, guard: Json | None) -> Record:
        """Server-side apply, by force, to the object whose metadata has the `guard`. With None, only to create."""
        # An apply creates an absent object whatever version it names, and no stored object has this one.
        body = {**body, "metadata": {**body["metadata"], **(guard or {"resourceVersion": "1"})}}
        path, params = _path(resource, *key), {**self._params, "force": "true"}
        reply = await self._client.request("PATCH", path, params=params, body=body, content_type=APPLY_PATCH)
        record = parse_record(reply, resource)
        if guard:
            self._informers.learn(resource, record)
        # A change of its labels may have brought the object into another cache.
        self._informers.learn_creation(resource, record)
        return record

    async def swap(self, resource: ApiResource, record: Record, patch: Json, subresource: str | None = None) -> Record:
        """Send a merge patch that lands only on this very version. Raises `Conflict` otherwise."""
        return await self._patch(resource, record, subresource, _AS_MERGE_PATCH, _for_version(record, patch))

    async def dry_run(self, resource: ApiResource, record: Record, patch: Json) -> None:
        """Raise what `swap` would raise, and store nothing."""
        path, params = _path(resource, *record.key), self._params | _DRY_RUN
        await self._client.send("PATCH", path, params, _AS_MERGE_PATCH, _for_version(record, patch))

    async def dry_run_create(self, resource: ApiResource, namespace: str | None, body: Json) -> None:
        """Raise what `create` would raise, and store nothing."""
        await self._client.request("POST", _path(resource, namespace), params=self._params | _DRY_RUN, body=body)

    async def swap_operations(
        self, resource: ApiResource, record: Record, operations: list[Json], subresource: str | None = None
    ) -> Record:
        """Send a JSON Patch that lands only on this very version. Raises `Conflict` otherwise."""
        if not operations:
            return record
        guard = {"op": "replace", "path": "/metadata/resourceVersion", "value": record.version}
        try:
            return await self._patch(resource, record, subresource, _AS_JSON_PATCH, encode_json([*operations, guard]))
        except ApiError as error:
            # The server applies the operations before it looks at the version, and they may not fit a later state.
            if error.code == 422 and (await self.reread(resource, record)).version != record.version:
                raise Conflict(f"{resource.kind} {record} has changed since it was read.", 409, {}) from error
            raise

    async def delete(
        self, resource: ApiResource, record: Record, *, exact: bool = False, propagation: str = "Background"
    ) -> None:
        """Delete an object, unless it is gone or replaced. With `exact`, one that has changed raises `Conflict`."""
        guard = {"uid": record.uid, **({"resourceVersion": record.version} if exact else {})}
        options = {"preconditions": guard, "propagationPolicy": propagation}
        try:
            reply = await self._client.request("DELETE", _path(resource, *record.key), body=options)
            left = parse_record(reply, resource)
        except (NotFound, Conflict) as error:
            live = await self.read(resource, record.key)
            if live is not None and live.uid == record.uid:
                raise error
            left = None
        self.note_deletion(resource, record, left)

    def note_deletion(self, resource: ApiResource, record: Record, left: Record | None) -> None:
        """Show the caches that an object was deleted. `left` is the server's reply, which says whether it lingers."""
        meta = left.body()["metadata"] if left and left.deleting else {}
        if left and (meta.get("finalizers") or meta.get("deletionGracePeriodSeconds") or resource == NAMESPACES):
            self._informers.learn(resource, left)
        else:
            self._informers.learn_deletion(resource, record)

    async def _read(self, resource: ApiResource, key: Key) -> Record | None:
        try:
            if resource not in self._list_only:
                with suppress(Forbidden):
                    return parse_record(await self._client.request("GET", resource.path(*key)), resource)
            # Roles written for Kopf grant list, watch and patch, and often not get.
            listed = await list_objects(self._client, resource, Scope(key[0], fields=name_selector(key[1])))
        except NotFound:
            return None
        self._list_only.add(resource)
        return next(iter(listed.records), None)

    async def _patch(
        self, resource: ApiResource, record: Record, subresource: str | None, headers: dict[str, str], patch: bytes
    ) -> Record:
        path = _path(resource, record.namespace, record.name, subresource)
        record = parse_record((await self._client.send("PATCH", path, self._params, headers, patch)).content, resource)
        self._informers.learn(resource, record)
        return record


def _path(resource: ApiResource, namespace: str | None, name: str | None = None, subresource: str | None = None) -> str:
    namespace = namespace and checked_segment("namespace", namespace)
    return resource.path(namespace, None if name is None else checked_segment("name", name), subresource)


def _for_version(record: Record, patch: Json) -> bytes:
    # The UID would not do: the status subresource ignores it.
    return encode_json({**patch, "metadata": {**(patch.get("metadata") or {}), "resourceVersion": record.version}})


def _tested_patch(body: Json, wanted: Json) -> Iterator[Json]:
    """Make a JSON Patch that holds only if the UID, and each value that it changes, are still as in `body`."""
    yield {"op": "test", "path": "/metadata/uid", "value": body["metadata"]["uid"]}
    for operation in create_json_patch(body, wanted):
        keys = [key.replace("~1", "/").replace("~0", "~") for key in operation["path"].split("/")[1:]]
        yield {"op": "test", "path": operation["path"], "value": get_path(body, keys)}
        yield operation
