"""Reading, writing and watching objects with `tw.Client`."""

import asyncio
import gc
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

import tidewheel as tw
from tests.reconcilers.operators import workload
from tests.support import Api, ApiError, eventually, eventually_async
from tidewheel.client.public import objects
from tidewheel.client.public.changes import differences
from tidewheel.k8s.core.v1 import Secret
from tidewheel.objects.codec import encode_json
from tidewheel.objects.records import parse_record
from tidewheel.objects.resources import PODS
from tidewheel.registry import Registry

MAP = "v1/ConfigMap"


def config_map(name, labels=None, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": data}


def names(found):
    return [each["metadata"]["name"] for each in found]


async def test_objects_are_created_read_patched_and_deleted(public, builtin):
    maps = builtin("configmaps")
    await public.create(config_map("a"), dry_run=True)
    assert not await public.exists(MAP, "a")
    made = await public.create(config_map("a", key="1"))
    assert made == maps.get("a") == await public.get(MAP, "a")
    with pytest.raises(tw.Conflict):
        await public.create(config_map("a"))
    with pytest.raises(tw.ApiError, match=r'unknown field "dta"'):
        await public.patch(MAP, "a", {"dta": {}})
    await public.patch(MAP, "a", {"data": {"more": "2"}})
    await public.patch(MAP, "a", [{"op": "remove", "path": "/data/key"}])
    assert maps.get("a")["data"] == {"more": "2"}
    with pytest.raises(tw.Conflict):
        await public.patch(MAP, "a", {"metadata": {"resourceVersion": made["metadata"]["resourceVersion"]}})
    with pytest.raises(tw.Conflict):
        await public.apply(config_map("a", more="3"), force=False)
    assert (await public.apply(config_map("a", more="3")))["data"] == {"more": "3"}
    with pytest.raises(tw.Conflict):
        await public.delete(MAP, "a", uid="another")
    await public.delete(MAP, "a", uid=made["metadata"]["uid"])
    for call in (public.get, public.delete):
        with pytest.raises(tw.NotFound):
            await call(MAP, "a")
    with pytest.raises(tw.NotFound, match=r"does not serve example\.com/v1/Absent"):
        await public.exists("example.com/v1/Absent", "a")
    assert b"gitVersion" in await public.request("GET", "/version")


async def test_an_apply_of_the_wrong_shape_is_not_transient_and_quotes_no_secret(public):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}
    for wrong in ({"stringData": {"pin": 86427531}}, {"stringData": "one\n86427531"}, {"stringDta": {"a": "86427531"}}):
        with pytest.raises(tw.ApiError, match=r"\.stringD") as caught:
            await public.apply(secret | wrong)
        assert "86427531" not in f"{caught.value} {caught.value.status}"
        assert not caught.value.transient


async def test_a_name_never_reaches_another_path(public, proxy, builtin):
    builtin("configmaps").create("a")
    for name in ("", None, ".", "..", "a/", "../configmaps/a", "%61"):
        with pytest.raises(ValueError, match="not a valid name"):
            await public.delete(MAP, name)
    for namespace in ("*", "..", "a/b"):
        with pytest.raises(ValueError, match="namespace"):
            await public.delete(MAP, "a", namespace=namespace)
    with pytest.raises(ValueError, match="not a valid subresource"):
        await public.subresource(MAP, "b", "../a", "DELETE")
    assert not proxy.requests(method="DELETE")
    for name in ("a?x=1", "a#", "a b", "ä\n"):
        assert not await public.exists(MAP, name)
    assert await public.list(MAP, fields={"metadata.name": "a,metadata.name=a"}) == []
    assert names(await public.list(MAP, fields={"metadata.name": "a"})) == ["a"]


async def test_a_write_whose_reply_is_lost_is_not_sent_again(public, proxy, builtin):
    append = [{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/b"}]
    builtin("configmaps").create("a", finalizers=["example.com/a"])
    for method, write in (
        ("POST", lambda: public.create(config_map("b"))),
        ("PATCH", lambda: public.patch(MAP, "a", append)),
        ("DELETE", lambda: public.delete(MAP, "b")),
    ):
        proxy.lose_reply(method="GET", path="/a$")
        assert await public.exists(MAP, "a")
        proxy.lose_reply(method=method)
        with pytest.raises(tw.Unreachable):
            await write()
        assert len(proxy.requests(method=method)) == 1


async def test_a_long_list_is_read_a_page_at_a_time_and_outlasts_its_token(public, proxy, builtin, monkeypatch):
    monkeypatch.setattr(objects, "PAGE_SIZE", 2)
    for name in "abcde":
        builtin("configmaps").create(name, labels={"app": "it"})
    found = public.iterate(MAP, labels={"app": "it"})
    first = await anext(found)
    assert len(proxy.requests(path="configmaps")) == 1
    expiry = proxy.expire_continue()
    assert names([first] + [each async for each in found]) == list("abcde")
    assert expiry.hits
    everywhere = await public.list(MAP, namespace="*", fields={"metadata.namespace": public.namespace}, labels="app")
    assert names(everywhere) == list("abcde")
    assert everywhere[0]["kind"] == "ConfigMap"


async def test_a_watch_resumes_and_fills_a_gap_in_history(public, proxy, builtin):
    maps, labels = builtin("configmaps"), {"app": "it"}
    for name in ("changed", "deleted", "kept"):
        maps.create(name, labels=labels)
    watch = public.watch(MAP, labels=labels, timeout=60)

    async def take(count):
        changes = [await anext(watch) for _ in range(count)]
        return [(each.type, each.object["metadata"]["name"], each.listed) for each in changes]

    assert await take(3) == [("ADDED", name, True) for name in ("changed", "deleted", "kept")]
    maps.create("new", labels=labels)
    assert await take(1) == [("ADDED", "new", False)]
    proxy.cut()
    maps.patch("new", {"data": {"key": "1"}})
    assert await take(1) == [("MODIFIED", "new", False)]
    with proxy.drop_events() as dropped:
        maps.patch("changed", {"data": {"key": "1"}})
        maps.delete("deleted")
        await eventually_async(lambda: len(dropped.hits) >= 2)
        proxy.expire_watches()
    assert await take(2) == [("DELETED", "deleted", True), ("MODIFIED", "changed", True)]
    await watch.aclose()


async def test_a_watch_raises_when_it_is_refused_or_its_time_is_up(public, proxy, monkeypatch):
    monkeypatch.setattr(tw.Forbidden, "longest_backoff", 0.01)
    with pytest.raises(TimeoutError, match="watch of v1/ConfigMap"):
        await anext(public.watch(MAP, labels="absent", timeout=0.2))
    for is_watch in (True, False):
        with proxy.answer(403, path="configmaps", watch=is_watch), pytest.raises(tw.Forbidden):
            await anext(public.watch(MAP, labels="absent", timeout=60))


def test_a_replaced_object_is_a_deletion_and_an_addition():
    def state(uid, **more):
        body = {"kind": "Pod", "metadata": {"name": "a", "uid": uid, "resourceVersion": "1"}, **more}
        return {(None, "a"): parse_record(encode_json(body), PODS)}

    def between(before, after):
        return [(each.type, each.object.uid) for each in differences(before, after)]

    assert between(state("1"), state("2")) == [("DELETED", "1"), ("ADDED", "2")]
    assert between(state("1", a=1, b=2), state("1", b=2, a=1)) == []
    assert between(state("1", a=1), state("1", a=2)) == [("MODIFIED", "1")]


async def test_a_class_gives_instances_and_one_bad_object_does_not_stop_a_watch(public, widgets, caplog):
    @dataclass
    class Size:
        size: int = 0

    with Registry().collecting():

        class Widget(tw.Resource[Size, Size], group=widgets.group, version="v1"):
            pass

    assert (await public.create(Widget("good", Size(1)))).spec == Size(1)
    assert (await public.apply(Widget("good", Size(2)))).spec == Size(2)
    assert (await public.patch(Widget, "good", {"status": {"size": 3}}, status=True)).status == Size(3)
    assert await public.list(Widget) == [await public.get(Widget, "good")]
    widgets.create("bad", {"size": "large"})
    assert await public.exists(Widget, "bad")
    with pytest.raises(tw.InvalidObject, match="bad"):
        await public.list(Widget)
    assert (await anext(public.watch(Widget))).object.metadata.name == "good"
    assert "/bad" in caplog.text


async def test_the_classes_of_built_in_kinds_work(public):
    assert (await public.create(Secret("a", string_data={"key": "1"}))).data == {"key": b"1"}
    secret = await public.get(Secret, "a")
    secret.data = {"key": b"\xff"}
    await public.apply(secret)
    assert [each.data async for each in public.iterate(Secret)] == [{"key": b"\xff"}]


async def test_scaling_goes_through_the_subresource(public, builtin):
    await public.create(workload(replicas=0, paused=True))
    await public.scale("apps/v1/Deployment", "it", 2)
    assert builtin("deployments", "apps/v1").get("it")["spec"]["replicas"] == 2
    assert (await public.subresource("apps/v1/Deployment", "it", "scale"))["spec"] == {"replicas": 2}

    with pytest.raises(tw.NotFound, match=r'"absent" not found\.$'):
        await public.scale("apps/v1/Deployment", "absent", 2)
    await public.create(Secret("it"))
    with pytest.raises(tw.NotFound, match="The kind Secret has no subresource 'scale'"):
        await public.scale(Secret, "it", 2)


async def test_a_budget_blocks_an_eviction(public, proxy, pods, builtin):
    pods.patch("db", {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}, "status")
    budgets = builtin("poddisruptionbudgets", "policy/v1")
    budgets.create("db", {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}})
    eventually(lambda: budgets.get("db")["status"].get("currentHealthy"))
    with pytest.raises(tw.EvictionBlocked, match="budget db needs 1 healthy"):
        await public.evict("db")
    budgets.delete("db")
    with proxy.answer(429, method="POST"), pytest.raises(tw.ApiError) as overloaded:
        await public.evict("db")
    assert not isinstance(overloaded.value, tw.EvictionBlocked)
    await public.evict("db", grace_period=77)
    assert pods.get("db")["metadata"]["deletionGracePeriodSeconds"] == 77


async def test_a_token_logs_in_and_errors_have_their_own_types(public, proxy, cluster, builtin, namespace, tmp_path):
    builtin("serviceaccounts").create("robot")
    holder = builtin("secrets").create("holder")
    token = await public.create_token("robot", expires_in=timedelta(minutes=20), bound_to=holder)
    assert token.value not in repr(token)
    assert timedelta(minutes=15) < token.expires - datetime.now(UTC) <= timedelta(minutes=20)
    with Api(cluster.kubeconfig, token=token.value) as api, pytest.raises(ApiError, match=f"{namespace}:robot"):
        api.list("/api/v1/secrets")
    elsewhere = await public.create_token("robot", audiences=["vault"])
    for value, error in ((token.value, tw.Forbidden), (elsewhere.value, tw.Unauthorized)):
        async with tw.Client(kubeconfig=proxy.kubeconfig_for({"token": value})) as client:
            with pytest.raises(error):
                await client.list(MAP)
    (path := tmp_path / "robot").write_text(await public.kubeconfig(token.value, namespace="theirs"))
    with pytest.raises(tw.Forbidden, match=f'{namespace}:robot" cannot list .* in the namespace "theirs"'):
        await tw.Client(kubeconfig=path).list(MAP)
    with pytest.raises(tw.CredentialsError, match="No cluster is configured"):
        await tw.Client().list(MAP)


async def test_a_client_that_is_dropped_or_closed_leaves_no_task(cluster, api):
    before = asyncio.all_tasks()
    async with tw.Client(kubeconfig=cluster.kubeconfig) as client:
        assert await client.exists("v1/Namespace", client.namespace)
    assert asyncio.all_tasks() == before
    assert await client.exists("v1/Namespace", "default")
    del client
    await eventually_async(lambda: asyncio.all_tasks() == before)


@pytest.mark.parametrize("is_held", [False, True])
def test_a_script_may_end_right_after_it_leaves_a_watch(cluster, builtin, namespace, caplog, is_held):
    builtin("secrets").create("seen")

    async def script():
        async with tw.Client(kubeconfig=cluster.kubeconfig, namespace=namespace) as client:
            held = [client.watch("v1/Secret", timeout=60)]
            async for change in held[0] if is_held else held.pop():
                if change.type == "DELETED":
                    break
                await client.delete("v1/Secret", "seen")
        return change.object["metadata"]["name"]

    assert asyncio.run(script()) == "seen"
    gc.collect()
    assert caplog.messages == []
