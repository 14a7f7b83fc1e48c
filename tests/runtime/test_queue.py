import asyncio
import gc
import sys
import weakref
from collections import Counter
from contextvars import ContextVar

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.clock import ManualClock, settle
from tests.support.values import quick
from tidewheel.client.limiter import BACKLOG, NORMAL, URGENT, PriorityLimiter
from tidewheel.runtime.queue import WorkQueue
from tidewheel.runtime.timers import Timers


class Handler:
    """Notes each call, passes the gate if there is one, waits until `go` is set, and raises the next of `errors`."""

    def __init__(self):
        self.calls = []
        self.errors = []
        self.gate = None
        self.go = asyncio.Event()
        self.go.set()

    async def __call__(self, key):
        self.calls.append(key)
        if self.gate:
            await self.gate.acquire()
            self.gate.release()
        await self.go.wait()
        if self.errors:
            raise self.errors.pop()


@pytest.fixture
def handler():
    return Handler()


@pytest.fixture
async def queue(handler, timers):
    queue = WorkQueue(handler, timers)
    yield queue
    await queue.close()


async def add(queue, *keys, priority=NORMAL):
    for key in keys:
        queue.add(key, priority)
    await settle()


async def test_duplicates_collapse(queue, handler):
    await add(queue, "a", "b", "a")
    assert (handler.calls, len(queue)) == (["a", "b"], 0)


async def test_a_key_added_while_it_runs_runs_once_more_afterwards(queue, handler):
    handler.go.clear()
    await add(queue, "a")
    await add(queue, "a", "a")
    assert handler.calls == ["a"]
    handler.go.set()
    await settle()
    assert handler.calls == ["a", "a"]


async def test_higher_priorities_go_first_and_a_key_keeps_its_highest(queue, handler):
    for key, priority in [("old", BACKLOG), ("edited", BACKLOG), ("new", NORMAL), ("edited", NORMAL)]:
        queue.add(key, priority)
    queue.add("claim", URGENT)
    await add(queue, "claim", priority=BACKLOG)
    assert handler.calls == ["claim", "new", "edited", "old"]


async def test_of_two_delays_the_earlier_time_and_the_higher_priority_stand(queue, handler, clock):
    queue.pause()
    queue.add("other")
    queue.add_after("a", 20, URGENT)
    queue.add_after("a", 10, BACKLOG)
    queue.add_after("a", 30)
    await clock.advance(9)
    assert len(queue) == 1
    await clock.advance(2)
    queue.resume()
    await clock.advance(60)
    assert handler.calls == ["a", "other"]


async def test_a_forgotten_key_does_not_run(queue, handler, clock, timers):
    queue.add("a")
    queue.add_after("a", 1)
    queue.forget("a")
    assert len(timers) == 0
    await clock.advance(2)
    assert handler.calls == []


async def test_failures_back_off_until_a_success(queue, handler, clock, caplog):
    handler.errors = [ValueError("no")] * 20
    await add(queue, "a")
    await clock.advance(3400)
    assert len(handler.calls) == 21
    handler.errors = [ValueError("no")]
    await add(queue, "a")
    delays = [record.args[1] for record in caplog.records]
    assert delays == [*(0.005 * 2**n for n in range(18)), 1000, 1000, 0.005]


async def test_a_handlers_own_cancellation_does_not_lose_the_key(queue, handler, clock):
    handler.errors = [asyncio.CancelledError()]
    await add(queue, "a")
    await clock.advance(1)
    assert handler.calls == ["a", "a"]


async def test_what_a_run_leaves_in_its_context_is_freed_without_the_garbage_collector(timers):
    variable, alive = ContextVar("variable"), weakref.WeakSet()

    async def handle(key):
        variable.set(left := Handler())
        alive.add(left)
        await go.wait()

    queue, go = WorkQueue(handle, timers), asyncio.Event()
    await add(queue, "a")
    assert len(alive) == 1
    gc.disable()
    try:
        go.set()
        await settle()
        assert not alive
    finally:
        gc.enable()


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Eager tasks came with Python 3.12.")
async def test_a_key_that_ends_before_its_task_is_returned_runs_again(timers, handler):
    async def handle(key):
        await handler(key)
        if len(handler.calls) == 1:
            eager.add(key)

    loop, eager = asyncio.get_running_loop(), WorkQueue(handle, timers)
    loop.set_task_factory(asyncio.eager_task_factory)
    try:
        await add(eager, "a")
    finally:
        loop.set_task_factory(None)
    assert handler.calls == ["a", "a"]


async def test_a_thousand_slow_handlers_overlap(queue, handler):
    handler.go.clear()
    await add(queue, *range(1000))
    assert len(handler.calls) == 1000


async def test_a_limit_bounds_what_runs_at_once(handler, timers):
    queue = WorkQueue(handler, timers, limit=2)
    handler.go.clear()
    await add(queue, *range(5))
    assert handler.calls == [0, 1]
    handler.go.set()
    await settle()
    assert handler.calls == [0, 1, 2, 3, 4]


async def test_a_backlog_that_is_throttled_stays_queued_and_a_fresh_change_passes_it(queue, handler):
    handler.gate = PriorityLimiter(0)
    await add(queue, *range(200), priority=BACKLOG)
    admitted = len(handler.calls)
    assert 0 < admitted < 50
    await add(queue, "fresh")
    assert handler.calls[admitted:] == ["fresh"]
    handler.gate.release()
    for _ in range(10):
        await settle()
    assert (len(handler.calls), len(queue)) == (201, 0)


async def test_it_is_stuck_only_while_work_waits_and_nothing_moves(queue, handler, clock):
    handler.go.clear()
    await add(queue, "slow")
    await clock.advance(100)
    assert queue.stuck_for() == 0
    handler.gate = PriorityLimiter(0)
    await add(queue, "held up")
    await clock.advance(7)
    assert queue.stuck_for() == 7
    queue.pause()
    assert queue.stuck_for() == 0


async def test_closing_cancels_what_runs_and_starts_nothing(queue, handler, timers, caplog):
    handler.go.clear()
    before = asyncio.all_tasks()
    await add(queue, "running")
    queue.add_after("later", 1)
    queue.add("ready")
    await queue.close()
    await add(queue, "too late")
    assert (handler.calls, len(timers), asyncio.all_tasks(), caplog.text) == (["running"], 0, before, "")


@quick
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([BACKLOG, NORMAL, URGENT]), st.integers(0, 3))))
def test_a_key_never_overlaps_itself_and_its_last_run_follows_its_last_add(steps):
    added, seen, running, overlaps = Counter(), {}, set(), []

    async def handle(key):
        overlaps.extend(running & {key})
        running.add(key)
        seen[key] = added[key]
        await asyncio.sleep(0)
        running.remove(key)

    async def scenario():
        queue = WorkQueue(handle, Timers(ManualClock()), limit=2)
        for key, priority, turns in steps:
            added[key] += 1
            queue.add(key, priority)
            for _ in range(turns):
                await asyncio.sleep(0)
        await settle()

    asyncio.run(scenario())
    assert (seen, overlaps) == (added, [])
