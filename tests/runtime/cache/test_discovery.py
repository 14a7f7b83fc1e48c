import asyncio

import pytest

from tests.support import eventually_async
from tests.support.kinds import remove_kind
from tidewheel.client import watch
from tidewheel.client.api import RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.errors import Unreachable
from tidewheel.objects.resources import CRDS, NAMESPACES
from tidewheel.runtime.cache.discovery import _is_missing


@pytest.fixture
def in_time(clock):
    """Wait for a condition while the engine's time passes."""

    async def in_time(condition):
        async def check():
            await clock.advance(0.5)
            return condition()

        return await eventually_async(check)

    return in_time


@pytest.fixture
def follow(engine):
    """Start discovery, and return the list of the namespaces that it had at each announcement."""

    async def follow(*patterns, scanning=True):
        announced = []
        engine.discovery.subscribe(lambda: announced.append(engine.discovery.namespaces))
        await engine.discovery.connect()
        engine.spawn(engine.discovery.follow(patterns, scanning), "discovery")
        await eventually_async(lambda: announced)
        return announced

    return follow


async def test_kinds_are_followed_as_they_come_and_go(engine, follow, make_kind, in_time):
    announced = await follow()
    widgets = make_kind()
    await in_time(lambda: widgets.resource in engine.discovery.resources)
    remove_kind(widgets)
    await in_time(lambda: widgets.resource not in engine.discovery.resources)
    assert len(announced) >= 3
    assert set(announced) == {frozenset([None])}


async def test_a_kind_that_discovery_forgets_is_kept_while_its_crd_exists(engine, follow, make_kind, api, in_time):
    widgets = make_kind(versions=("v1", "v2"))
    await follow()

    def serve(*versions):
        path = f"{CRDS.path()}/widgets.{widgets.group}"
        entries = [{**entry, "served": entry["name"] in versions} for entry in api.get(path)["spec"]["versions"]]
        api.patch(path, {"spec": {"versions": entries}})

    def versions(resources):
        return [resource.version for resource in resources if resource.group == widgets.group]

    serve("v1")
    await in_time(lambda: versions(engine.discovery.resources) == ["v1"])
    serve()
    await in_time(lambda: not versions(engine.discovery._discovery.resources) and not len(engine.timers))
    assert versions(engine.discovery.resources) == ["v1"]


async def test_a_settled_discovery_does_not_poll(engine, follow, proxy, clock):
    await follow()
    await eventually_async(lambda: len(proxy.requests(watch=True)) >= 2)

    async def quiet():
        before = len(proxy.requests(watch=False))
        await clock.advance(3600)
        await engine.client.request("GET", "/version")
        return len(proxy.requests(watch=False)) == before + 1 and not len(engine.timers)

    assert await eventually_async(quiet)


async def test_plain_names_need_no_list_of_namespaces(engine, follow, proxy):
    assert (await follow("one", "two"))[0] == {"one", "two"}
    assert proxy.requests(path="namespaces") == []
    late = []
    engine.discovery.subscribe(lambda: late.append(NAMESPACES in engine.discovery.resources))
    assert late == [True]


async def test_patterns_follow_namespaces(engine, follow, namespace, make_namespace, builtin):
    first = make_namespace(f"{namespace}-a")
    assert (await follow("plain", f"{namespace}-*,!*-skip"))[0] == {"plain", first}
    make_namespace(f"{namespace}-skip")
    second = make_namespace(f"{namespace}-b")
    namespaces = builtin("namespaces")
    # Finalizing it by hand saves waiting for the namespace controller.
    namespaces.replace({**namespaces.delete(first), "spec": {"finalizers": []}}, "finalize")
    await eventually_async(lambda: engine.discovery.namespaces == {"plain", second})


async def test_without_permission_to_list_namespaces_plain_names_are_served(follow, proxy, caplog):
    proxy.answer(403, path="/namespaces$")
    assert (await follow("plain", "team-*"))[0] == {"plain"}
    assert "Grant the verb 'list' on the resource 'namespaces'" in caplog.text


async def test_permissions_that_come_late_are_used(
    engine, follow, proxy, caplog, make_kind, namespace, in_time, monkeypatch
):
    monkeypatch.setattr(watch, "backoff", lambda *_: 0.05)
    with proxy.answer(403, path="/(customresourcedefinitions|apiservices|namespaces)$") as refusals:
        await follow(f"{namespace}*")
        await in_time(lambda: len(refusals.hits) > 12 and not len(engine.timers))
        widgets = make_kind()
    assert sum("New kinds will not be noticed" in message for message in caplog.messages) == 1
    await in_time(lambda: widgets.resource in engine.discovery.resources and engine.discovery.namespaces == {namespace})


async def test_a_namespace_that_does_not_exist_is_named(follow, namespace, in_time, caplog):
    await follow(namespace, "misspelt")
    await in_time(lambda: caplog.messages)
    assert caplog.messages == ["The namespace 'misspelt' does not exist. It will be served once it does."]


async def test_a_role_that_may_not_read_namespaces_is_not_refused_and_claims_nothing(api, builtin, proxy, namespace):
    accounts = builtin("serviceaccounts")
    accounts.create("powerless")
    token = api.create(accounts.path("powerless", "token"), {"spec": {}})["status"]["token"]
    async with RestClient(load_credentials(str(proxy.kubeconfig_for({"token": token})))) as client:
        assert [await _is_missing(client, name) for name in (namespace, "misspelt")] == [False, False]
    assert [request.status for request in proxy.requests()] == [201, 201]


async def test_without_scanning_nothing_is_watched_and_useless_patterns_are_pointed_out(follow, proxy, caplog):
    assert await follow("plain", "a,b", scanning=False) == [{"plain"}]
    assert {request.path for request in proxy.requests()} == {"/api", "/apis"}
    assert "never matches 'b'" in caplog.text
    assert "match nothing: a,b" in caplog.text


async def test_a_server_that_answers_with_errors_is_waited_for(engine, proxy, in_time, caplog):
    proxy.answer(503, times=4)
    connecting = asyncio.create_task(engine.discovery.connect())
    await in_time(connecting.done)
    await connecting
    assert NAMESPACES in engine.discovery.resources
    assert caplog.text.count("keeps trying") == 1


async def test_a_server_that_never_answered_is_an_error(engine, proxy, in_time):
    proxy.lose_reply(times=None)
    connecting = asyncio.create_task(engine.discovery.connect())
    await in_time(connecting.done)
    assert isinstance(connecting.exception(), Unreachable)
