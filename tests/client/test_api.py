import asyncio
import json
import socket
import ssl
from contextlib import aclosing
from dataclasses import replace

import pytest

from tests.support import eventually_async
from tidewheel.client import api as api_module
from tidewheel.client.api import MERGE_PATCH, Limits, RestClient
from tidewheel.client.auth.credentials import Credentials, CredentialsError, Endpoint
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.certificates import Authority
from tidewheel.client.errors import ApiError, Conflict, Expired, Forbidden, NotFound, Unauthorized, Unreachable
from tidewheel.client.limiter import BACKLOG, URGENT, set_priority


class Source:
    """Gives each of these in turn, moving on when one is rejected. An exception is raised."""

    def __init__(self, *credentials):
        self.credentials = list(credentials)

    async def get(self):
        if isinstance(self.credentials[0], Exception):
            raise self.credentials[0]
        return self.credentials[0]

    def reject(self, credentials):
        self.credentials = self.credentials[1:] or self.credentials


@pytest.fixture
def secrets(builtin):
    return builtin("secrets")


@pytest.fixture
async def admin(client):
    return await client.source.get()


def bearing(credentials, token):
    return replace(credentials, headers={"Authorization": f"Bearer {token}"})


def create(client, kind, name="a", **fields):
    body = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, **fields}
    return client.request("POST", kind.path(), body=body)


def label(client, kind):
    return client.request("PATCH", kind.path("a"), body={"metadata": {"labels": {"a": "b"}}}, content_type=MERGE_PATCH)


async def test_requests_reach_the_server_and_its_refusals_are_typed(client, secrets):
    assert json.loads(await create(client, secrets)) == secrets.get("a")
    await label(client, secrets)
    assert (
        len(json.loads(await client.request("GET", secrets.path(), params={"labelSelector": "a in (b)"}))["items"]) == 1
    )
    with pytest.raises(Conflict) as taken:
        await create(client, secrets)
    assert taken.value.reason == "AlreadyExists"
    with pytest.raises(NotFound, match='secrets "b" not found'):
        await client.request("GET", secrets.path("b"))


async def test_a_missing_permission_is_named(admin, api, builtin, secrets):
    accounts = builtin("serviceaccounts")
    accounts.create("powerless")
    token = api.create(accounts.path("powerless", "token"), {"spec": {}})["status"]["token"]
    async with RestClient(Source(bearing(admin, token))) as client:
        with pytest.raises(Forbidden, match="Grant the verb 'patch' on the resource 'secrets'") as caught:
            await label(client, secrets)
    assert caught.value.transient


@pytest.mark.parametrize(("size", "code"), [(1_700_000, 500), (2_500_000, 500), (3_200_000, 413)])
async def test_an_object_that_is_too_large_is_not_worth_retrying(client, widgets, size, code):
    with pytest.raises(ApiError) as caught:
        await create(client, widgets, spec={"text": "x" * size})
    assert (caught.value.code, caught.value.transient) == (code, False)


async def test_a_version_from_the_future_calls_for_a_new_list(client, proxy, secrets):
    with pytest.raises(Expired):
        await client.request("GET", secrets.path(), params={"resourceVersion": str(10**12)})
    assert [request.status for request in proxy.requests()] == [504]


@pytest.mark.parametrize("fields", [{"stringData": {"pin": 1234567}}, {"data": {"pin": "1234567!"}}])
async def test_a_rejected_secret_is_not_quoted(client, secrets, fields):
    secrets.create("a")
    for write in (
        create(client, secrets, "b", **fields),
        client.request("PATCH", secrets.path("a"), body=fields, content_type=MERGE_PATCH),
    ):
        with pytest.raises(ApiError, match="the Secret is not valid") as caught:
            await write
        assert "1234567" not in f"{caught.value} {caught.value.status}"


async def test_a_short_retry_after_is_waited_out(client, proxy, secrets):
    proxy.answer(429, retry_after=1, times=1)
    await create(client, secrets)
    assert [request.status for request in proxy.requests()] == [429, 201]


@pytest.mark.parametrize(("status", "retry_after"), [(429, 60), (503, None), (503, 1)])
async def test_a_long_wait_or_a_write_that_may_have_landed_is_left_to_the_caller(
    client, proxy, secrets, status, retry_after
):
    proxy.answer(status, retry_after=retry_after)
    with pytest.raises(ApiError) as caught:
        await create(client, secrets)
    assert (caught.value.transient, caught.value.retry_after) == (True, retry_after or 0)
    assert len(proxy.requests()) == 1


async def test_a_401_is_tried_once_more_with_new_credentials(admin, proxy, secrets):
    async with RestClient(Source(bearing(admin, "old"), bearing(admin, "new"))) as client:
        proxy.accept_only("new")
        await create(client, secrets)
        proxy.accept_only("newer")
        with pytest.raises(Unauthorized, match="renew the token"):
            await label(client, secrets)
    assert [request.status for request in proxy.requests()] == [401, 201, 401, 401]


async def test_a_create_whose_reply_is_lost_is_not_repeated(client, proxy, secrets):
    proxy.lose_reply()
    with pytest.raises(Unreachable):
        await create(client, secrets)
    assert [request.status for request in proxy.requests()] == [201]


async def test_a_patch_whose_reply_is_lost_is_repeated(client, proxy, secrets):
    secrets.create("a")
    proxy.lose_reply()
    assert json.loads(await label(client, secrets)) == secrets.get("a")


async def test_a_patch_whose_connection_is_reset_is_repeated(client, proxy, secrets):
    secrets.create("a")
    held = proxy.hold_reply()
    patching = asyncio.create_task(label(client, secrets))
    await eventually_async(lambda: held.hits)
    proxy.cut()
    assert json.loads(await patching) == secrets.get("a")


async def test_one_silent_connection_gets_all_the_idle_ones_replaced(client, proxy, secrets):
    await asyncio.gather(*(create(client, secrets, name) for name in "abc"))
    proxy.silence()
    client.limits.reply = 0.5
    assert json.loads(await label(client, secrets)) == secrets.get("a")


@pytest.mark.parametrize("method", ["POST", "PATCH", "GET"])
async def test_a_request_may_take_longer_than_a_watch_may_be_silent(client, proxy, secrets, method):
    secrets.create("a")
    client.limits.silence = 0.05
    send = {"POST": lambda: create(client, secrets, "b"), "PATCH": lambda: label(client, secrets)}
    with proxy.hold_reply(times=None):
        slow = asyncio.create_task(send.get(method, lambda: client.request("GET", secrets.path()))())
        assert not (await asyncio.wait([slow], timeout=0.3))[0]
    assert await slow
    assert len(proxy.requests()) == 1


async def test_a_silent_stream_frees_the_requests_that_are_stuck_with_it(client, proxy, secrets):
    version = secrets.create("a")["metadata"]["resourceVersion"]
    held = proxy.hold_request(method="POST")
    client.limits.silence = 600
    stuck = asyncio.create_task(create(client, secrets, "b"))
    await eventually_async(lambda: held.hits)
    client.limits.silence = 0.5
    batches = client.stream(secrets.path(), {"watch": "true", "resourceVersion": version})
    await anext(batches)
    proxy.silence()
    with pytest.raises(Unreachable, match="went silent"):
        await anext(batches)
    with pytest.raises(Unreachable):
        await asyncio.wait_for(stuck, 30)
    client.limits.silence = 30
    assert await label(client, secrets)


async def test_a_read_that_is_stuck_with_a_silent_stream_fails_as_unreachable(client, proxy, secrets):
    version = secrets.create("a")["metadata"]["resourceVersion"]
    held = proxy.hold_request(method="GET", path="/secrets/a$")
    client.limits.silence = 600
    stuck = asyncio.create_task(client.request("GET", secrets.path("a")))
    await eventually_async(lambda: held.hits)
    client.limits.silence = 0.5
    batches = client.stream(secrets.path(), {"watch": "true", "resourceVersion": version})
    await anext(batches)
    client.limits.silence = 30
    with pytest.raises(Unreachable, match="went silent"):
        await anext(batches)
    with pytest.raises(Unreachable):
        await asyncio.wait_for(stuck, 30)


async def test_a_silent_stream_frees_the_other_streams(client, proxy, secrets):
    params = {"watch": "true", "resourceVersion": secrets.create("a")["metadata"]["resourceVersion"]}
    streams = []
    for client.limits.silence in (600, 0.5):
        streams.append(client.stream(secrets.path(), params))
        await anext(streams[-1])
    client.limits.silence = 600
    proxy.silence()
    ends = await asyncio.wait_for(asyncio.gather(*map(anext, streams), return_exceptions=True), 30)
    assert [isinstance(end, Unreachable) for end in ends] == [True, True]


async def test_a_stream_gives_whole_lines_however_they_are_cut_up(client, secrets):
    version = secrets.create("a")["metadata"]["resourceVersion"]
    created = [secrets.create(name, stringData={"text": "x" * 500_000}) for name in "bc"]
    async with aclosing(client.stream(secrets.path(), {"watch": "true", "resourceVersion": version})) as batches:
        lines = await anext(batches)
        assert lines == []
        while len(lines) < 2:
            lines += await anext(batches)
    assert [json.loads(line)["object"] for line in lines] == created


async def test_writes_wait_by_priority_while_reads_go_on(proxy, secrets, monkeypatch):
    async def write(name, priority):
        set_priority(priority)
        await create(client, secrets, name)

    monkeypatch.setattr(api_module, "_SLOW", 600)
    async with RestClient(load_credentials(str(proxy.kubeconfig)), Limits(in_flight=1)) as client:
        with proxy.hold_request(method="POST") as held:
            writes = asyncio.gather(write("first", BACKLOG), write("last", BACKLOG), write("urgent", URGENT))
            await eventually_async(lambda: held.hits)
            assert await client.request("GET", "/version")
        await writes
    assert [each.body["metadata"]["name"] for each in proxy.requests(method="POST")] == ["first", "urgent", "last"]


async def test_a_hanging_request_gives_up_its_place(proxy, secrets):
    async with RestClient(load_credentials(str(proxy.kubeconfig)), Limits(in_flight=1, reply=600)) as client:
        with proxy.hold_request():
            hanging = asyncio.create_task(create(client, secrets, "hanging"))
            await eventually_async(proxy.requests)
            await create(client, secrets, "next")
            assert not hanging.done()
        assert await hanging


async def test_a_new_endpoint_takes_over_without_breaking_requests_under_way(admin, cluster, proxy, secrets):
    source = Source(admin)
    async with RestClient(source) as client:
        with proxy.hold_reply() as held:
            earlier = asyncio.create_task(create(client, secrets, "a"))
            await eventually_async(lambda: held.hits)
            source.credentials = [await load_credentials(str(cluster.kubeconfig)).get()]
            await create(client, secrets, "b")
        assert await earlier
    assert len(proxy.requests()) == 1


async def test_a_server_that_is_not_there_is_explained():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{unused.getsockname()[1]}"
        async with RestClient(Source(Credentials(Endpoint(server), origin="the context 'dev'"))) as client:
            with pytest.raises(Unreachable, match=f"Cannot reach the API server at {server}.*the context 'dev'"):
                await client.request("GET", "/api")


async def test_a_server_from_another_authority_is_explained(admin):
    tls = ssl.create_default_context(cadata=Authority("other").certificate.decode())
    async with RestClient(Source(replace(admin, endpoint=replace(admin.endpoint, tls=tls)))) as client:
        with pytest.raises(Unreachable, match=r"Cannot trust .* Check the certificate authority"):
            await client.request("GET", "/api")


async def test_missing_credentials_and_a_closed_client_are_request_errors(client):
    with pytest.raises(Unreachable, match="no token"):
        await RestClient(Source(CredentialsError("no token"))).request("GET", "/api")
    await client.close()
    with pytest.raises(Unreachable, match="closed"):
        await client.request("GET", "/api")


async def test_closing_ends_the_connection_of_a_cancelled_request_without_waiting_for_the_server():
    authority = Authority("test")
    trust = ssl.create_default_context(cadata=authority.certificate.decode())

    def read_request(listener):
        tls = authority.issue_server(["127.0.0.1"]).server_context()
        with tls.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(4096)
            return socket.socket(fileno=connection.detach())

    def read_to_the_end(connection):
        connection.settimeout(20)  # An unanswered TLS shutdown gives up by itself after 30 s.
        with connection, connection.makefile("rb") as stream:
            return stream.read()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = Endpoint(f"https://127.0.0.1:{listener.getsockname()[1]}", trust)
        async with RestClient(Source(Credentials(endpoint))) as client:
            request = asyncio.create_task(client.request("GET", "/api"))
            connection = await asyncio.to_thread(read_request, listener)
            request.cancel()
            await asyncio.wait([request])
    assert b"GET" not in await asyncio.to_thread(read_to_the_end, connection)
