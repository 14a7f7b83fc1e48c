"""Waits until the caches show every write that was made before a given moment.

Versions cannot tell: the watch of a quiet kind stays behind the server's for minutes. So the cache is compared with a
list of the objects' metadata.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from tidewheel.client.errors import ApiError, RequestError
from tidewheel.client.watch import Snapshot, list_objects
from tidewheel.objects.backoff import backoff
from tidewheel.objects.records import Record, is_older
from tidewheel.objects.resources import Scope
from tidewheel.runtime.cache.informer import Informer
from tidewheel.runtime.cache.shard_filter import Need
from tidewheel.runtime.cache.store import Cache
from tidewheel.runtime.election.elector import logger
from tidewheel.runtime.engine import Engine

_RELIST_AFTER = 2.0
_MOST_REFUSALS = 5


async def catch_up(engine: Engine, since: float, shards: frozenset[int]) -> None:
    """Wait until every cache has the writes in these shards that were made before `since`, a `time.monotonic`."""
    behind = [each for each in engine.informers.running() if each.takes_writes and each.listed_at < since]
    await asyncio.gather(*(_catch_up(engine, informer, since, shards) for informer in behind))


def is_behind(cache: Cache, listed: Snapshot, covers: Callable[[Record], bool] = bool) -> bool:
    """Whether a list shows a change that the cache has yet to see. The list has the objects that it `covers`."""
    if any(is_older(cache.position, record.version) for record in listed.records):
        return True
    keys = {record.key for record in listed.records}
    absent = (record for record in cache if record.key not in keys and not is_older(listed.version, record.version))
    return any(map(covers, absent))


async def _catch_up(engine: Engine, informer: Informer, since: float, shards: frozenset[int]) -> None:
    scope, covers = informer.scope, lambda record: True
    if (filter := informer.filter) is not None and filter.need is not Need.ALL_OBJECTS:
        # While a list fails, the controllers hold back by themselves.
        while informer.task is not None and informer.failure is None and (shards & filter.wanted) - filter.cached:
            await engine.timers.sleep(0.02)
        scope, covers = filter.narrowed(scope, shards), partial(filter.covers, shards=shards)
    if (listed := await _list(engine, informer, scope)) is None:
        return
    began, looked_at, restarted = engine.clock.monotonic(), None, False
    while informer.task is not None and not (informer.synced and informer.listed_at >= since):
        if (
            informer.synced
            and informer.failure is None
            and looked_at != (looked_at := informer.cache.position)
            and not is_behind(informer.cache, listed, covers)
        ):
            return
        if not restarted and engine.clock.monotonic() - began > _RELIST_AFTER:
            restarted = True
            engine.informers.restart(informer)
        await engine.timers.sleep(0.02)


async def _list(engine: Engine, informer: Informer, own: Scope) -> Snapshot | None:
    """List the metadata, or return None if the server refuses: one kind must not keep the others from being served."""
    failures = refusals = 0
    scope = Scope(own.namespace, own.labels, own.fields, own.shard, metadata_only=True)
    without_body = partial(replace, raw=b"")
    while informer.task is not None:
        try:
            return await list_objects(engine.client, informer.resource, scope, engine.informers.page_size, without_body)
        except RequestError as error:
            failures, refusals = failures + 1, refusals + (isinstance(error, ApiError) and error.code != 429)
            if refusals == (_MOST_REFUSALS if informer.synced else 1):
                text = f"Work begins with no proof that the cache of {informer.resource} is up to date. {error}"
                engine.log_once(logger, logging.WARNING if informer.synced else logging.DEBUG, text)
                return None
            await engine.timers.sleep(max(error.retry_after, backoff(failures, 0.2, 2.0)))
    return None
