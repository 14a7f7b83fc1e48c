"""Who gets which shard, when a Lease has expired, and when a cache has caught up."""

import asyncio
import random
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.values import quick
from tidewheel.client.fence import LeaseLost, check_fence
from tidewheel.client.watch import Snapshot
from tidewheel.objects.codec import encode_json
from tidewheel.objects.records import Record
from tidewheel.runtime.cache.store import Cache
from tidewheel.runtime.election import terms
from tidewheel.runtime.election.assignment import Plan, assign, key_of, plan, shard_of
from tidewheel.runtime.election.cache_sync import is_behind
from tidewheel.runtime.election.config import UNATTENDED, ElectionConfig
from tidewheel.runtime.election.leases import LeaseTable

NAMES = st.sampled_from("abcdefg")
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def record(name, version=1, **metadata):
    return Record("ns", name, name, str(version), False, encode_json({"metadata": metadata}))


@quick
@given(st.frozensets(NAMES, min_size=1), st.lists(st.none() | NAMES, min_size=1, max_size=12), st.integers())
def test_shares_are_even_and_handovers_in_any_order_converge(replicas, holders, seed):
    rng, plan = random.Random(seed), assign(replicas, tuple(holders))
    loads = [Counter(plan)[each] for each in replicas]
    assert set(plan) <= replicas
    assert max(loads) - min(loads) <= 1
    for shard in (shard for _ in range(4) for shard in rng.sample(range(len(holders)), len(holders))):
        wanted = assign(replicas, tuple(holders))[shard]
        holders[shard] = wanted if holders[shard] in (None, wanted) else None
    assert assign(replicas, tuple(holders)) == tuple(holders)


@quick
@given(st.frozensets(NAMES, min_size=1), st.integers(1, 40))
def test_only_a_joiners_share_or_a_leavers_moves(replicas, shards):
    before = assign(replicas, (None,) * shards)
    joined = assign(replicas | {"new"}, before)
    assert all(now in (was, "new") for was, now in zip(before, joined, strict=True))
    left = assign(replicas, tuple(None if each == "new" else each for each in joined))
    assert all(was in (now, "new") for was, now in zip(joined, left, strict=True))


def test_a_leader_is_never_displaced():
    assert {assign(frozenset("abc"), (each,)) for each in "abc"} == {("a",), ("b",), ("c",)}


def test_the_hashes_never_change():
    assert [shard_of(f"ns/{name}", 16) for name in "abcd"] == [8, 13, 7, 0]
    assert assign(frozenset("abc"), (None,) * 6) == ("c", "c", "a", "a", "b", "b")


def test_a_child_has_its_parents_key():
    owners = [{"name": "other"}, {"name": "parent", "controller": True}]
    assert key_of(record("child", ownerReferences=owners)) == key_of(record("parent")) == key_of(record("x"), "parent")


def lease(table, name, holder, version, now=0):
    body = table.next_body(name, holder, NOON, now)
    return {**body, "metadata": {**body["metadata"], "resourceVersion": str(version)}}


def test_a_lease_expires_by_our_clock_from_its_last_change():
    table = LeaseTable(ElectionConfig(name="e"))
    assert table.observe(lease(table, "e", "a", 5), now=100)
    assert not table.observe(lease(table, "e", "a", 6), now=110)
    assert not table.observe(lease(table, "e", "a", 6), now=120)
    assert not table.observe(lease(table, "e", "b", 4), now=120)
    table.remove("e")
    assert [table.holders(now) for now in (124.9, 125)] == [("a",), (None,)]
    assert "resourceVersion" not in table.next_body("e", "b", NOON, 125)["metadata"]


def test_a_lease_is_written_as_client_go_writes_one():
    table = LeaseTable(ElectionConfig(name="e"))
    table.observe(lease(table, "e", "a", 1), now=0)
    assert table.next_body("e", "b", NOON, 0)["spec"] == {
        "holderIdentity": "b",
        "leaseDurationSeconds": 15,
        "leaseTransitions": 1,
        "acquireTime": "2030-01-01T12:00:00.000000Z",
        "renewTime": "2030-01-01T12:00:00.000000Z",
    }


@pytest.mark.parametrize(("text", "since"), [("7.5", 92.5), (None, 100), ("nan", 100), ("-3", 100), ("soon", 100)])
def test_the_time_that_a_shard_has_had_unhandled_deletions_is_passed_on(text, since):
    first, second = LeaseTable(ElectionConfig(name="e")), LeaseTable(ElectionConfig(name="e"))
    body = lease(first, "e", "a", 1)
    body["metadata"]["annotations"] |= {UNATTENDED: text} if text else {}
    first.observe(body, now=100)
    second.observe(lease(first, "e", "b", 2, now=110), now=5110)
    assert (first.leases["e"].handled_until, second.leases["e"].handled_until) == (since, since + 5000)


def test_only_held_shards_of_this_election_conflict():
    ours, theirs = LeaseTable(ElectionConfig(name="e", shards=2)), LeaseTable(ElectionConfig(name="e", shards=3))
    ours.observe(lease(LeaseTable(ElectionConfig(name="other")), "other", "x", 1), now=0)
    ours.observe(lease(theirs, "e-replica-b", "b", 2), now=0)
    ours.observe(lease(theirs, "e-shard-1", None, 3), now=0)
    ours.observe(lease(ours, "e-replica-a", "a", 4), now=0)
    assert (ours.conflicting(1), ours.replicas(1)) == ([], {"a": frozenset()})
    ours.observe(lease(theirs, "e-shard-2", "b", 5), now=0)
    assert [len(ours.conflicting(now)) for now in (1, 15)] == [1, 0]
    assert {each.holder for each in ours.dead_replicas(15)} == {"a", "b"}


@pytest.mark.parametrize(
    ("cached", "position", "listed", "behind"),
    [
        ({"a": 5}, 5, {"a": 5}, False),
        ({"a": 5}, 5, {"a": 7}, True),
        ({}, 5, {"a": 7}, True),
        ({"a": 5}, 5, {}, True),
        ({}, 12, {"a": 7}, False),
        ({"a": 12}, 12, {}, False),
    ],
)
def test_a_cache_is_behind_a_list_at_10(cached, position, listed, behind):
    cache = Cache()
    cache.replace([record(*each) for each in cached.items()], str(position))
    assert is_behind(cache, Snapshot([record(*each) for each in listed.items()], "10")) == behind


async def test_an_expired_term_refuses_writes_for_good_and_its_work_is_cancelled(monkeypatch, clock):
    monkeypatch.setattr(terms, "uptime", clock.monotonic)
    term, steps = terms.Term(0, until=10, unhandled_since=0), []

    async def work():
        with term.working():
            check_fence()
            clock.tick(10)
            assert not term.is_valid()
            term.until = 20
            with pytest.raises(LeaseLost):
                check_fence()
            asyncio.get_running_loop().call_soon(term.abort)
            await asyncio.Event().wait()
        check_fence()
        steps.append("went on")

    await asyncio.create_task(work())
    assert steps == ["went on"]


@pytest.mark.parametrize("version", [4, 9])
@pytest.mark.parametrize(("holder", "is_disputed"), [("a", True), (None, True), ("b", False)])
def test_a_holder_that_a_restore_erases_is_waited_for(version, holder, is_disputed):
    table = LeaseTable(ElectionConfig(name="e"))
    table.observe(lease(table, "e", "b", 9), now=100)
    table.replace([lease(table, "e", holder, version)], now=105)
    assert table.next_body("e", "a", NOON, 105)["metadata"]["resourceVersion"] == str(version)
    assert table.holders(105) == (holder,)
    assert [table.is_disputed(0, now) for now in (114.9, 115)] == [is_disputed, False]


# With these holders, "b" is assigned the shards 1 and 3.
@pytest.mark.parametrize(
    ("identity", "cached", "others", "assigned", "may_take", "may_keep"),
    [
        ("a", "0123", {"b": ""}, "02", "02", "0123"),
        ("a", "0123", {"b": "1"}, "02", "02", "023"),
        ("a", "0123", {"b": None}, "02", "02", "02"),
        ("a", "", {"b": ""}, "02", "02", "02"),
        ("b", "", {"a": "0123"}, "13", "", "13"),
        ("b", "3", {"a": None}, "13", "3", "13"),
        ("b", "", {"a": ""}, "13", "13", "13"),
    ],
    ids=["cold", "half warm", "0.1.0", "neither can serve", "joining", "joining 0.1.0", "nobody to wait for"],
)
def test_a_shard_moves_only_to_a_replica_that_can_serve_it(identity, cached, others, assigned, may_take, may_keep):
    def shards(digits):
        return None if digits is None else frozenset(map(int, digits))

    others = {name: shards(digits) for name, digits in others.items()}
    expected = Plan(*map(shards, (assigned, may_take, may_keep)))
    assert plan(identity, shards(cached), others, ("a", None, "a", None)) == expected


def test_a_replica_says_which_shards_it_has_cached_and_a_change_of_that_is_news():
    config = ElectionConfig(name="e", shards=12)
    table, name = LeaseTable(config), config.replica_lease("a")
    for version, (cached, is_news) in enumerate([((), True), ((), False), ((11, 2), True), ((2, 11), False)], 1):
        body = table.next_body(name, "a", NOON, 0, cached)
        body["metadata"]["resourceVersion"] = str(version)
        assert (table.observe(body, 0), table.replicas(0)) == (is_news, {"a": set(cached)})
