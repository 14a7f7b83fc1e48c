import asyncio

from tests.support import eventually_async
from tidewheel.client.api import MERGE_PATCH, Limits, RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.limiter import BACKLOG, NORMAL, set_priority
from tidewheel.client.transport.batching import ReplyBatcher


async def test_only_a_backlog_that_nobody_waits_behind_is_taken_in_batches(proxy, builtin):
    maps, sleeps = builtin("configmaps"), []
    for name in ("old", "fresh"):
        maps.create(name)

    async def write(name, priority):
        set_priority(priority)
        await client.request("PATCH", maps.path(name), body={}, content_type=MERGE_PATCH)

    async with RestClient(load_credentials(str(proxy.kubeconfig)), Limits(in_flight=2)) as client:
        client.reply_batcher = ReplyBatcher(sleeps.append)
        await asyncio.gather(write("old", BACKLOG), *(write("fresh", NORMAL) for _ in range(6)))
        with proxy.hold_reply(path="/fresh$") as held:
            fresh = asyncio.create_task(write("fresh", NORMAL))
            await eventually_async(lambda: held.hits)
            await asyncio.gather(*(write("old", BACKLOG) for _ in range(6)))
            assert sleeps == []
        await fresh
        await asyncio.gather(*(write("old", BACKLOG) for _ in range(6)))
    assert sleeps
    assert max(sleeps) <= 0.015
