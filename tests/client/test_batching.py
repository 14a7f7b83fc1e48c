import asyncio
from unittest import mock

import pytest

from tests.support import eventually_async
from tidewheel.client.api import MERGE_PATCH, Limits, RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.limiter import BACKLOG, NORMAL, set_priority
from tidewheel.client.transport import batching
from tidewheel.client.transport.connection import Connection

pytestmark = pytest.mark.skipif(not batching.IS_SUPPORTED, reason="only Linux 4.18 and later batch replies")


async def write(client, kind, name, priority):
    set_priority(priority)
    await client.request("PATCH", kind.path(name), body={}, content_type=MERGE_PATCH)


async def test_only_a_backlog_that_nobody_waits_behind_is_taken_in_batches(proxy, builtin):
    maps = builtin("configmaps")
    for name in ("old", "fresh"):
        maps.create(name)

    def has_deferred():
        return any(call.args[1] for call in defer.mock_calls)

    with mock.patch.object(Connection, "defer_reading", autospec=True, side_effect=Connection.defer_reading) as defer:
        async with RestClient(load_credentials(str(proxy.kubeconfig)), Limits(in_flight=2)) as client:
            await asyncio.gather(*(write(client, maps, "fresh", NORMAL) for _ in range(6)))
            with proxy.hold_reply(path="/fresh$") as held:
                fresh = asyncio.create_task(write(client, maps, "fresh", NORMAL))
                await eventually_async(lambda: held.hits)
                await asyncio.gather(*(write(client, maps, "old", BACKLOG) for _ in range(6)))
                assert not has_deferred()
            await fresh
            await asyncio.gather(*(write(client, maps, "old", BACKLOG) for _ in range(6)))
    assert has_deferred()


async def test_a_pause_holds_up_no_read_and_a_fresh_write_ends_it(proxy, builtin, monkeypatch):
    monkeypatch.setattr(batching, "_LONGEST", 600)
    monkeypatch.setattr(batching, "_SHARE", 1e9)
    maps = builtin("configmaps")
    maps.create("a")
    async with RestClient(load_credentials(str(proxy.kubeconfig)), Limits(in_flight=1)) as client:
        first, second = (asyncio.create_task(write(client, maps, "a", BACKLOG)) for _ in range(2))
        await first
        await eventually_async(lambda: [each.status for each in proxy.requests()] == [200, 200])
        assert await client.request("GET", maps.path("a"))
        assert not second.done()
        await write(client, maps, "a", NORMAL)
        await second
