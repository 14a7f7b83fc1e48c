import asyncio

import pytest

from tests.runtime.election.replicas import names_in
from tests.support import eventually_async
from tests.support.values import record
from tidewheel.client import watch
from tidewheel.client.watch import Snapshot, WatchEvent
from tidewheel.objects.resources import NAMESPACES, ApiResource, Scope
from tidewheel.runtime.cache.informer import Informer
from tidewheel.runtime.cache.informers import Informers
from tidewheel.runtime.cache.shard_filter import BY_OWNER, Need
from tidewheel.runtime.election.cache_sync import is_behind
from tidewheel.runtime.election.config import ElectionConfig
from tidewheel.runtime.election.shards import Shards


class Listener:
    def __init__(self, quiet=False):
        self.heard = []
        self.errors = []
        self.quiet = quiet

    def listed(self, record, changed):
        self.heard.append(f"{'changed' if changed else 'listed'} {record.name}")

    def observed(self, change):
        self.heard.append(f"{change.type} {change.record.name}")

    def synced(self):
        self.heard.append("synced")

    def failed(self, error):
        self.errors.append(error)
        return self.quiet

    async def hears(self, *expected):
        await eventually_async(lambda: len(self.heard) >= len(expected))
        assert self.heard == list(expected)
        self.heard.clear()


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(watch, "backoff", lambda *_: 0.02)
    monkeypatch.setattr(watch, "_SHORTEST_OUTAGE", 0)


@pytest.fixture
def secrets(builtin):
    return builtin("secrets")


@pytest.fixture
def subscribe(engine, secrets):
    return lambda listener, **scope: engine.informers.subscribe(
        secrets.resource, Scope(**{"namespace": secrets.namespace, **scope}), listener
    )


def watches():
    return [task for task in asyncio.all_tasks() if task.get_name().startswith("watch ")]


async def test_subscribers_share_one_watch_which_ends_with_the_last(engine, subscribe, secrets, proxy):
    secrets.create("a")
    informer = subscribe(first := Listener())
    await first.hears("listed a", "synced")
    second = Listener()
    assert subscribe(second) is informer
    assert second.heard == ["listed a", "synced"]
    engine.informers.unsubscribe(informer, first)
    secrets.create("b")
    await second.hears("listed a", "synced", "ADDED b")
    assert (first.heard, len(proxy.requests(watch=False))) == ([], 1)
    engine.informers.unsubscribe(informer, second)
    await eventually_async(lambda: not watches())
    assert subscribe(Listener()) is not informer


async def test_a_relist_delivers_what_the_watch_missed(subscribe, secrets, proxy):
    for name in ("deleted", "edited", "recreated", "same"):
        secrets.create(name)
    informer = subscribe(listener := Listener())
    await eventually_async(lambda: proxy.requests(watch=True))
    listener.heard.clear()
    proxy.drop_events()
    secrets.delete("deleted")
    secrets.patch("edited", {"stringData": {"a": "b"}})
    secrets.delete("recreated")
    secrets.create("recreated")
    secrets.create("new")
    proxy.expire_watches()
    changed = [f"changed {name}" for name in ("edited", "new", "recreated")]
    await listener.hears("DELETED deleted", "DELETED recreated", *changed, "listed same", "synced")
    assert [each.uid for each in informer.cache] == [body["metadata"]["uid"] for body in secrets.list()]


@pytest.mark.parametrize("metadata_only", [False, True])
async def test_the_list_after_an_interruption_repeats_nothing(subscribe, secrets, proxy, caplog, metadata_only):
    secrets.create("listed")
    subscribe(listener := Listener(), metadata_only=metadata_only)
    await listener.hears("listed listed", "synced")
    secrets.create("watched")
    await listener.hears("ADDED watched")
    with proxy.hold_request(watch=False) as held:
        proxy.cut()
        secrets.create("brief")
        secrets.delete("brief")
        await eventually_async(lambda: held.hits)
        secrets.patch("listed", {"stringData": {"a": "b"}})
        secrets.create("late")
    await listener.hears("ADDED brief", "DELETED brief", "ADDED late", "MODIFIED listed", "synced")
    assert "resourceVersions" not in caplog.text


async def test_the_first_watch_that_reaches_the_server_again_ends_the_others_back_off(
    subscribe, secrets, proxy, monkeypatch
):
    slow, quick = Listener(quiet=True), Listener(quiet=True)
    monkeypatch.setattr(watch, "backoff", lambda *_: 3600)
    with proxy.lose_reply(times=None, path="/secrets$"):
        subscribe(slow)
        await eventually_async(lambda: len(slow.errors) == 2)
        monkeypatch.setattr(watch, "backoff", lambda *_: 0.02)
        informer = subscribe(quick, labels="a=b")
        await eventually_async(lambda: informer.keeps_failing)
    await slow.hears("synced")
    assert not informer.keeps_failing


async def test_a_relist_is_swapped_in_only_when_whole(engine, subscribe, secrets, proxy):
    engine.informers.page_size = 1
    secrets.create("c")
    informer = subscribe(listener := Listener())
    await eventually_async(lambda: proxy.requests(watch=True))
    with proxy.hold_request(where=lambda request: "continue" in request.query) as held:
        proxy.drop_events()
        secrets.create("a")
        proxy.expire_watches()
        await eventually_async(lambda: held.hits)
        assert [each.name for each in informer.cache] == ["c"]
    await listener.hears("listed c", "synced", "changed a", "listed c", "synced")


async def test_a_new_uid_under_an_old_name_is_a_deletion_and_a_creation():
    informer = Informer(NAMESPACES, Scope())
    informer.subscribers = [listener := Listener()]
    informer.apply_change(WatchEvent("ADDED", record("a", 1)))
    informer.apply_change(WatchEvent("ADDED", record("a", 3, uid="new")))
    assert listener.heard == ["ADDED a", "DELETED a", "ADDED a"]
    assert list(informer.cache) == [record("a", 3, uid="new")]


async def test_a_subscriber_that_leaves_while_being_told_costs_the_next_one_nothing(engine, subscribe, secrets):
    leaving, staying = Listener(), Listener()
    leaving.observed = lambda change: engine.informers.unsubscribe(informer, leaving)
    informer = subscribe(leaving)
    subscribe(staying)
    await staying.hears("synced")
    secrets.create("a")
    secrets.create("b")
    await staying.hears("ADDED a", "ADDED b")


async def test_a_watch_closes_while_all_are_suspended_and_then_catches_up(engine, subscribe, secrets):
    secrets.create("a")
    informer = subscribe(first := Listener())
    subscribe(second := Listener())
    engine.informers.suspend(informer, first, True)
    await second.hears("listed a", "synced")
    engine.informers.suspend(informer, second, True)
    await eventually_async(lambda: not watches())
    secrets.delete("a")
    secrets.create("b")
    assert not informer.synced
    engine.informers.suspend(informer, second, False)
    await second.hears("DELETED a", "changed b", "synced")


async def test_a_write_shows_in_every_cache_that_holds_whole_objects(engine, subscribe, secrets, proxy):
    secrets.create("a")
    proxy.drop_events()
    informers = [subscribe(Listener(), **scope) for scope in ({}, {"namespace": None}, {"metadata_only": True})]
    await eventually_async(lambda: all(informer.synced for informer in informers))
    key = (secrets.namespace, "a")
    before = informers[0].cache.get(key)
    after = await engine.writer.edit(secrets.resource, before, lambda body: {**body, "data": {"a": ""}})
    assert [each.cache.get(key).version for each in informers] == [after.version, after.version, before.version]


async def test_an_outage_is_logged_once_and_so_is_its_end(subscribe, proxy, caplog):
    caplog.set_level("INFO", "tidewheel")
    proxy.answer(503, times=4)
    subscribe(listener := Listener())
    await eventually_async(lambda: len(caplog.messages) > 1)
    assert [error.code for error in listener.errors] == [503] * 4
    assert "failed with 503" in caplog.messages[0]
    assert caplog.messages[1:] == ["Watching secrets.v1 again."]


@pytest.mark.parametrize(("times", "levels"), [(3, []), (4, ["ERROR"])])
async def test_a_429_is_an_error_only_if_it_lasts(subscribe, proxy, caplog, times, levels):
    proxy.answer(429, retry_after=0, times=times)
    subscribe(listener := Listener())
    await listener.hears("synced")
    assert (len(listener.errors), [each.levelname for each in caplog.records]) == (times, levels)


async def test_a_subscriber_can_keep_a_failure_out_of_the_log(subscribe, proxy, caplog):
    proxy.answer(403, times=1)
    subscribe(Listener(quiet=True))
    subscribe(other := Listener())
    await other.hears("synced")
    assert (len(other.errors), caplog.messages) == (1, [])


async def test_a_kind_that_is_not_served_is_reported(engine):
    engine.informers.on_unserved = (unserved := asyncio.Event()).set
    engine.informers.subscribe(ApiResource("example.com", "v1", "ghosts"), Scope(), listener := Listener())
    await eventually_async(unserved.is_set)
    assert listener.errors[0].code == 404


async def test_a_subscriber_that_raises_stops_the_engine(engine, subscribe):
    broken = Listener()
    broken.synced = lambda: 1 / 0
    subscribe(broken)
    await eventually_async(engine.stopping.is_set)
    assert isinstance(engine.failure, ZeroDivisionError)
    engine.failure = None


class ShardListener(Listener):
    def dropped(self, record):
        self.heard.append(f"dropped {record.name}")

    def deleted_elsewhere(self, record):
        self.heard.append(f"elsewhere {record.name}")


async def test_no_event_is_lost_or_made_up_while_a_further_shard_is_listed(engine, proxy, builtin, namespace):
    maps, listener, shards = builtin("configmaps"), ShardListener(), Shards(ElectionConfig(name="e", shards=2))
    (own, brief), (kept, reused, gone) = names_in(namespace, 0, 2, 2), names_in(namespace, 1, 2, 3)
    for name in (own, kept, reused, gone):
        maps.create(name, labels={"test": "yes"})
    shards.wanted = frozenset([0])
    engine.informers.divide(shards, lambda *_: None)
    scope = Scope(namespace, "test")
    informer = engine.informers.subscribe(maps.resource, scope, listener, key=BY_OWNER, need=Need.ALL_DELETIONS)
    await eventually_async(lambda: proxy.requests(watch=True))
    assert [each.name for each in informer.cache] == [own]

    with proxy.hold_request(watch=False) as held:
        shards.wanted, listener.heard = frozenset([0, 1]), []
        engine.informers.follow_shards()
        await eventually_async(lambda: held.hits)
        maps.create(brief, labels={"test": "yes"})
        maps.patch(reused, {"data": {"a": "b"}})
        for name in (brief, gone, reused):
            maps.delete(name)
        maps.create(reused, labels={"test": "yes"})
    expected = [*sorted([f"listed {kept}", f"listed {reused}"]), f"ADDED {brief}", f"DELETED {brief}"]
    expected += [f"DELETED {gone}", f"elsewhere {reused}", f"ADDED {reused}"]
    await eventually_async(lambda: listener.heard == expected)

    shards.wanted, listener.heard = frozenset([1]), []
    engine.informers.follow_shards()
    assert listener.heard == [f"dropped {own}"]
    with proxy.answer(500, watch=False):
        whole = Listener()
        engine.informers.subscribe(maps.resource, scope, whole)
        await eventually_async(lambda: whole.errors)
        assert not informer.synced
    await eventually_async(lambda: informer.synced and informer.failure is None)
    assert {each.name for each in informer.cache} == {own, kept, reused}
    assert informer.discontinuity is None


@pytest.fixture
def divided():
    """The informers, the shards, and an informer that has listed the first of two shards and opens no watch."""
    informers, shards = Informers(None, None, lambda work, _: work.close()), Shards(ElectionConfig(name="e", shards=2))
    shards.wanted = frozenset([0])
    informers.divide(shards, lambda *_: None)
    resource = ApiResource("example.com", "v1", "things")
    informer = informers.subscribe(resource, Scope(), ShardListener(), key=BY_OWNER, need=Need.OWN_SHARDS)
    informer.apply_snapshot(Snapshot([], "1"))
    return informers, shards, informer


def test_a_creation_is_visible_just_while_its_shard_is_wanted(divided):
    informers, shards, informer = divided
    dropped, gained = (record(*names_in("ns", shard, 2, 1), 5) for shard in range(2))
    informers.learn_creation(informer.resource, dropped)
    shards.wanted = frozenset([1])
    informer.drop_unwanted_shards()
    informers.learn_creation(informer.resource, gained)
    informer.add_shards(shards.wanted, [])
    assert list(informer.cache.all_visible()) == [gained]


def test_a_takeover_does_not_wait_for_events_that_a_bookmark_has_passed(divided):
    _, shards, informer = divided
    passed, to_come = map(record, names_in("ns", 1, 2, 2), (5, 8))
    shards.wanted, informer.position.version = frozenset([0, 1]), "7"
    informer.add_shards(frozenset([1]), [passed, to_come])
    assert not is_behind(informer.cache, Snapshot([passed], "7"))
    assert is_behind(informer.cache, Snapshot([passed, to_come], "9"))
