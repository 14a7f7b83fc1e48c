"""Listing and watching: a whole snapshot, then every change after it, through any failure.

A watch cannot tell that etcd was restored from a backup: from a version in the future it stays silent, and from one
that has been reached again it skips what came before. But no restore leaves the watches running. So after every
interruption, a short watch brings the events that were missed, and then a list shows what is really there.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Self, TypeAlias, TypeVar

import msgspec

from tidewheel.client.api import RestClient
from tidewheel.client.errors import Expired, Forbidden, RequestError, Unreachable, api_error
from tidewheel.objects.backoff import backoff, jittered
from tidewheel.objects.codec import decode_json, decode_with
from tidewheel.objects.records import Record, parse_record
from tidewheel.objects.resources import ApiResource, Scope

PAGE_SIZE = 500

# A watch that opens this many seconds after its predecessor was due to end counts as interrupted.
_LONGEST_GAP = 5.0
# No restore fits into this many seconds, so a watch that breaks as it begins is simply resumed.
_SHORTEST_OUTAGE = 1.0

_T = TypeVar("_T")
_METADATA = "application/json;as={};g=meta.k8s.io;v=v1,application/json"


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The result of a list: every object in the scope. It replaces whatever was known before."""

    records: list[Record]
    version: str
    sharded: bool = False
    """Whether the server applied a shard selector. One that does not know them ignores them without a word."""
    watched_until: str = ""
    """The version that the watch had reached before this list, if there was one."""
    follows_replay: bool = False
    """Whether a watch has just brought the changes up to now, so that this should hold little news."""


@dataclass(frozen=True, slots=True)
class WatchEvent:
    """One change to one object."""

    type: str
    """ADDED, MODIFIED or DELETED. The last also means "left the selector"."""
    record: Record


@dataclass(frozen=True, slots=True)
class ListStarted:
    """A list is about to be asked for."""


@dataclass(frozen=True, slots=True)
class WatchStarted:
    """A watch has been opened."""


@dataclass(slots=True)
class WatchPosition:
    """How far `list_and_watch` has come. By default it has yet to begin, and begins with a list."""

    version: str = ""
    can_resume: bool = False
    """Whether the server may still have the events since `version`."""
    is_unbroken: bool = False
    """Whether no restore of etcd can have been missed, provided that a watch is open by `open_by`."""
    open_by: float = math.inf
    opened_at: float = -math.inf

    @classmethod
    def after_write(cls, version: str) -> Self:
        """Return the position of a caller who has just written the scope's only object, and needs no first list."""
        return cls(version, bool(version), bool(version))


class _ListMetadata(msgspec.Struct):
    version: str = msgspec.field(default="", name="resourceVersion")
    token: str | None = msgspec.field(default=None, name="continue")
    shard: object = msgspec.field(default=None, name="shardInfo")


class Page(msgspec.Struct):
    """One reply to a list."""

    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _Line(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_page = msgspec.json.Decoder(Page)
_line = msgspec.json.Decoder(_Line)


Prepare: TypeAlias = Callable[[Record], Record | None]
"""Gives the form in which a listed record is kept, if any. It is applied page by page, so nothing else piles up."""


def _as_it_is(record: Record) -> Record:
    return record


async def read_page(
    client: RestClient, resource: ApiResource, scope: Scope, size: int | None, token: str | None
) -> Page:
    """Read the first page of a list, or the one that a continue token names. With no `size`, it is the whole list."""
    path = resource.path(scope.namespace)
    params = scope.params() | ({"limit": str(size)} if size else {}) | ({"continue": token} if token else {})
    headers = {"Accept": _METADATA.format("PartialObjectMetadataList")} if scope.metadata_only else None
    return _parse(_page, (await client.send("GET", path, params, headers)).content, path)


async def list_objects(
    client: RestClient, resource: ApiResource, scope: Scope, page_size: int = PAGE_SIZE, prepare: Prepare = _as_it_is
) -> Snapshot:
    """List the objects in a scope, in pages. If the continue token expires, they are read again in one piece."""
    size: int | None = page_size
    token: str | None = None
    records: list[Record] = []
    while True:
        try:
            page = await read_page(client, resource, scope, size, token)
        except Expired:
            if token is None:
                raise
            # New pages would expire as these did, and the rest of a later snapshot would not fit with them.
            size, token, records = None, None, []
            continue
        records += filter(None, (prepare(parse_record(bytes(item), resource)) for item in page.items or ()))
        if not (token := page.metadata.token):
            return Snapshot(records, page.metadata.version, page.metadata.shard is not None)
        del page  # Or it would be held while the next one is read.


async def list_and_watch(
    client: RestClient,
    resource: ApiResource,
    scope: Scope,
    page_size: int = PAGE_SIZE,
    prepare: Prepare = _as_it_is,
    await_server: Callable[[float], Awaitable[None]] | None = None,
    position: WatchPosition | None = None,
) -> AsyncGenerator[Snapshot | WatchEvent | ListStarted | WatchStarted | RequestError, None]:
    """Yield a snapshot, then its changes, and a new snapshot whenever some may have been missed. It never ends.

    An error is yielded, not raised. To ask for the next item is to back off and try again. While the server cannot be
    reached, `await_server` does the waiting. It is given the seconds, and may return sooner if the server is back.
    `position` is kept up to date, so that a later call with it goes on where this one was ended.
    """
    at, failures = position or WatchPosition(), 0
    is_refused = was_unreachable = False
    while True:
        error: RequestError | None = None
        try:
            if not at.is_unbroken or time.monotonic() > at.open_by:
                at.is_unbroken = False
                if at.can_resume:
                    async with aclosing(_watch(client, resource, scope, at.version, 1)) as items:
                        async for item in items:
                            if isinstance(item, WatchEvent):
                                at.version = item.record.version
                                if item.type != "BOOKMARK":
                                    yield item
                elif is_refused:
                    await _check_permission(client, resource, scope)
                yield ListStarted()
                snapshot = await list_objects(client, resource, scope, page_size, prepare)
                yield replace(snapshot, watched_until=at.version, follows_replay=at.can_resume)
                at.version, at.can_resume, at.is_unbroken = snapshot.version, True, True
                del snapshot  # Or it would keep each listed state alive for as long as the watch runs.
                at.open_by = time.monotonic() + client.limits.silence + _LONGEST_GAP
            # A dead connection looks idle, and bookmarks are no heartbeat. So the server is asked to end the watch
            # before the client's limit on silence: a watch that outlasts it is dead.
            began, seconds = time.monotonic(), max(1, int(jittered(client.limits.silence * 0.8)))
            async with aclosing(_watch(client, resource, scope, at.version, seconds)) as items:
                async for item in items:
                    if isinstance(item, WatchEvent):
                        at.version, failures = item.record.version, 0
                        if item.type == "BOOKMARK":
                            continue
                    elif time.monotonic() > at.open_by:
                        # This process or the server was held up for long enough to hide an outage.
                        at.is_unbroken = False
                        break
                    else:
                        at.opened_at, at.open_by = began, time.monotonic() + seconds + _LONGEST_GAP
                        is_refused = False
                    yield item
            if time.monotonic() - began >= 0.9:
                failures = 0
                continue
        except Expired:
            at.can_resume = at.is_unbroken = is_refused = False
        except RequestError as failure:
            error, is_refused, at.open_by = failure, isinstance(failure, Forbidden), at.opened_at + _SHORTEST_OUTAGE
            yield error
        if was_unreachable and not isinstance(error, Unreachable):
            # A server that has just started refuses the old version, or asks for a moment. That is no lasting outage.
            failures = min(failures, 1)
        was_unreachable = isinstance(error, Unreachable)
        wait, longest = (error.retry_after, error.longest_backoff) if error else (0.0, RequestError.longest_backoff)
        # The first failure after a healthy period is usually one dropped connection, so it costs no wait.
        if failures or wait:
            sleep = await_server if await_server and was_unreachable else asyncio.sleep
            await sleep(max(wait, jittered(backoff(failures, 0.8, longest))))
        failures += 1


async def _check_permission(client: RestClient, resource: ApiResource, scope: Scope) -> None:
    """Raise `Forbidden` while a watch is refused, so that an operator which lacks the permission sends no lists."""
    with suppress(Expired):
        async with aclosing(_watch(client, resource, scope, "1", 1)) as items:
            await anext(items)


async def _watch(
    client: RestClient, resource: ApiResource, scope: Scope, version: str, seconds: int
) -> AsyncGenerator[WatchEvent | WatchStarted, None]:
    params = {
        **scope.params(),
        "watch": "true",
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": str(seconds),
    }
    path = resource.path(scope.namespace)
    headers = {"Accept": _METADATA.format("PartialObjectMetadata")} if scope.metadata_only else None
    async with aclosing(client.stream(path, params, headers)) as batches:
        async for lines in batches:
            if not lines:
                yield WatchStarted()
            for line in filter(None, lines):
                event = _parse(_line, line, path)
                raw = bytes(event.object)
                if event.type == "ERROR":
                    raise api_error("WATCH", path, decode_json(raw).get("code") or 500, raw, {}, "these credentials")
                yield WatchEvent(event.type, parse_record(raw, resource))


def _parse(decoder: msgspec.json.Decoder[_T], content: bytes, path: str) -> _T:
    try:
        return decode_with(decoder, content)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Unreachable(f"The reply to GET {path} is not a Kubernetes API server's: {error}.") from error
