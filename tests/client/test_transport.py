"""The transport against servers on loopback that answer as proxies and broken servers do."""

import asyncio
import gzip
import socket
import traceback
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace

import aiohttp
import pytest
import uvloop

from tests.support import eventually_async
from tidewheel.client.api import Limits, RestClient
from tidewheel.client.auth.credentials import ClusterConfig, Credentials, Endpoint
from tidewheel.client.auth.renewal import build_headers
from tidewheel.client.errors import ApiError, Unreachable
from tidewheel.client.transport import connection

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
ZIPPED = gzip.compress(b"he") + gzip.compress(b"") + gzip.compress(b"llo")
CLOSE = object()


class Server:
    """Answers each request with the next reply, which is bytes or a coroutine function. `CLOSE` follows a last one."""

    def __init__(self, replies):
        self.replies, self.heads, self.writers, self.ended = list(replies), [], [], 0

    async def serve(self, reader, writer):
        self.writers.append(writer)
        with suppress(asyncio.IncompleteReadError, OSError):
            while not writer.is_closing():
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(reply) if isinstance(reply := self.replies.pop(0), bytes) else await reply(writer)
                if self.replies[:1] == [CLOSE]:
                    del self.replies[0]
                    writer.close()
        self.ended += 1

    async def get(self):
        return self.credentials

    def reject(self, credentials):
        raise AssertionError("No reply is a 401.")


@asynccontextmanager
async def serving(*replies, host="127.0.0.1", endpoint=Endpoint, **limits):
    server = Server(replies)
    async with await asyncio.start_server(server.serve, host, 0) as listener:
        address = f"[{host}]" if ":" in host else host
        server.credentials = Credentials(endpoint(f"http://{address}:{listener.sockets[0].getsockname()[1]}"))
        try:
            async with RestClient(server, Limits(**limits)) as client:
                yield server, client
        finally:
            for writer in server.writers:
                writer.transport.abort()


def byte_by_byte(reply):
    async def send(writer):
        for at in range(len(reply)):
            writer.write(reply[at : at + 1])
            await asyncio.sleep(0)

    return send


@pytest.mark.parametrize("cut", [bytes, byte_by_byte])
@pytest.mark.parametrize(
    ("reply", "is_closed"),
    [
        (HELLO, False),
        (CHUNKED + b"2\r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: a\r\n\r\n", False),
        (OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(ZIPPED), ZIPPED), False),
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + HELLO, False),
        (OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello", True),
        (b"HTTP/1.0 200 OK\r\n\r\nhello", True),
    ],
    ids=["length", "chunks", "gzip", "hints", "close", "until the end"],
)
async def test_each_form_of_reply_is_read_whole_and_its_connection_is_kept_if_it_may_be(reply, is_closed, cut):
    async with serving(cut(reply), *[CLOSE] * is_closed, HELLO) as (server, client):
        assert [await client.request("POST", "/") for _ in range(2)] == [b"hello", b"hello"]
        assert len(server.writers) == 1 + is_closed


@pytest.mark.parametrize(
    "reply", [b"", OK, HELLO[:-1], CHUNKED + b"5\r\nhello\r\n", b"SSH-2.0\r\n\r\n", OK + b"Content-Length: x\r\n\r\n"]
)
async def test_a_reply_that_is_cut_or_malformed_is_no_reply(reply):
    async with serving(reply, CLOSE, HELLO) as (_, client):
        with pytest.raises(Unreachable, match="broke"):
            await client.request("POST", "/")
        assert await client.request("POST", "/") == b"hello"


async def test_a_reply_that_nobody_asked_for_answers_no_later_request():
    async with serving(HELLO + HELLO.replace(b"hello", b"stray"), HELLO) as (server, client):
        assert [await client.request("POST", "/") for _ in range(2)] == [b"hello", b"hello"]
        server.writers[1].write(HELLO)
        await eventually_async(lambda: server.ended == 2)


async def test_the_reply_to_a_cancelled_request_answers_no_later_one():
    async with serving(OK + b"Content-Length: 5\r\n\r\nst", HELLO) as (server, client):
        cancelled = asyncio.create_task(client.request("GET", "/"))
        await eventually_async(lambda: server.heads)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert await client.request("GET", "/") == b"hello"
        assert len(server.writers) == 2


async def test_a_redirect_is_not_followed():
    async with serving(b"HTTP/1.1 302 Found\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n") as (server, client):
        with pytest.raises(ApiError, match="302"):
            await client.request("GET", "/a")
        assert len(server.heads) == 1


@pytest.mark.parametrize("value", ["a\r\nB: c", "a\nB: c"])
async def test_text_cannot_break_out_of_a_header(value):
    async with serving() as (server, client):
        with pytest.raises(ValueError, match="can have no"):
            await client.send("GET", "/", None, {"A": value})
        await eventually_async(lambda: server.ended)
        assert server.heads == []


async def test_what_a_path_cannot_have_is_quoted():
    async with serving(HELLO) as (server, client):
        await client.request("GET", "/ä b%2F\r\nB:c", params={"a": "b"})
    assert server.heads[0].startswith(b"GET /%C3%A4%20b%2F%0D%0AB:c?a=b HTTP/1.1\r\n")


async def test_the_body_of_a_get_is_not_taken_for_the_next_request():
    async with serving(HELLO) as (server, client):
        await client.request("GET", "/", body={})
    assert b"\r\nContent-Length: 2\r\n" in server.heads[0]


async def test_a_request_timeout_of_zero_is_none():
    async def late(writer):
        await asyncio.sleep(0.01)
        writer.write(HELLO)

    async with serving(late, request=0) as (_, client):
        assert await client.request("GET", "/") == b"hello"


@pytest.mark.parametrize("end", [lambda idle: idle.tcp.close(), lambda idle: setattr(idle, "_ends_at", 0)])
async def test_an_idle_connection_is_not_used_between_its_end_and_the_next_turn_of_the_loop(end):
    async with serving(HELLO, HELLO) as (server, client):
        await client.request("POST", "/")
        end(*client._transport._idle)
        assert await client.request("POST", "/") == b"hello"
        assert len(server.writers) == 2


async def test_a_websocket_shares_its_connection_with_no_request_even_if_it_is_refused():
    async with serving(HELLO, HELLO.replace(b"200 OK", b"500 No"), HELLO) as (server, client):
        await client.request("POST", "/")
        with pytest.raises(ApiError, match="500"):
            await client.upgrade("/", [], ["a"])
        await eventually_async(lambda: server.ended)
        assert await client.request("POST", "/") == b"hello"
        assert (len(server.writers), server.ended) == (2, 1)


async def test_a_server_that_ends_its_side_without_reading_the_request_is_not_waited_for():
    async def refuse(writer):
        writer.transport.pause_reading()
        writer.write(b"HTTP/1.0 413 Too large\r\n\r\n")
        writer.write_eof()
        await is_over.wait()

    is_over = asyncio.Event()
    async with serving(refuse, reply=10) as (_, client):
        with pytest.raises(ApiError, match="413"):
            await client.send("POST", "/", data=bytes(2**25))
        is_over.set()


@pytest.mark.parametrize(
    ("scheme", "reply"), [("http", b"SSH-2.0\r\n\r\n"), ("https", b"SSH-2.0\r\n\r\n"), ("https", b"")]
)
async def test_no_variable_of_a_failed_request_shows_the_token_or_the_password_of_the_proxy(scheme, reply):
    def through(proxy):
        return Endpoint(f"{scheme}://far.invalid", proxy=proxy.replace("//", "//ann:hunter2@"))

    async with serving(reply, endpoint=through, connect=10 if reply else 0.2) as (server, client):
        headers = build_headers(ClusterConfig(origin="", server="", token="hunter2"))
        server.credentials = replace(server.credentials, headers=headers)
        with pytest.raises(Unreachable) as caught:
            await client.request("POST", "/")
    report = traceback.TracebackException.from_exception(caught.value, capture_locals=True)
    assert "hunter2" not in "".join(report.format())


async def test_a_host_name_that_cannot_be_one_is_explained():
    async with serving(endpoint=lambda _: Endpoint("https://a..invalid")) as (_, client):
        with pytest.raises(Unreachable, match="not valid"):
            await client.request("GET", "/")


async def test_the_session_of_a_login_handler_keeps_its_middleware_and_may_be_closed_under_a_stream():
    async def sign(request, send):
        request.headers["Signed"] = "yes"
        return await send(request)

    async with (
        aiohttp.ClientSession(middlewares=[sign]) as session,
        serving(HELLO, CHUNKED, endpoint=lambda url: Endpoint(url, session=session)) as (server, client),
    ):
        await client.send("PATCH", "/", once=True)
        assert b"\r\nSigned: yes\r\n" in server.heads[0]
        await anext(batches := client.stream("/", {}))
        await session.close()
        with pytest.raises(Unreachable):
            await anext(batches)


async def test_a_reply_that_trickles_for_ever_is_given_up():
    async def trickle(writer):
        writer.write(CHUNKED)
        while not writer.is_closing():
            writer.write(b"1\r\nx\r\n")
            await asyncio.sleep(0.01)

    async with serving(trickle, request=0.2) as (_, client):
        with pytest.raises(Unreachable, match="took too long"):
            await client.request("GET", "/")


async def test_a_slow_reader_holds_the_server_back_and_is_not_taken_for_silence():
    piece, count = b"x" * 2**20, 64

    async def flood(writer):
        writer.write(OK + b"Content-Length: %d\r\n\r\n" % (len(piece) * count) + piece * count)

    async with serving(flood) as (server, client), aclosing(client.download("/", {})) as parts:
        sizes = [len(await anext(parts))]
        busy, *_ = client._transport._busy
        await eventually_async(lambda: not busy.tcp.is_reading())
        assert server.writers[0].transport.get_write_buffer_size() > len(piece) * count / 2
        busy._silent_at = 0
        busy._check_timeouts()
        sizes += [len(part) async for part in parts]
    assert sum(sizes) == len(piece) * count


async def test_an_idle_connection_is_closed_before_a_load_balancer_would_forget_it(monkeypatch):
    monkeypatch.setattr(connection, "_IDLE_SECONDS", 0.01)
    async with serving(HELLO) as (server, client):
        await client.request("GET", "/")
        await eventually_async(lambda: server.ended)


async def test_a_server_without_tls_is_asked_for_through_a_proxy_by_its_whole_url():
    def through(proxy):
        return Endpoint("http://far.invalid/root", proxy=proxy.replace("//", "//ann:pw@"))

    async with serving(HELLO, endpoint=through) as (server, client):
        await client.request("GET", "/api", params={"a": "b c"})
    lines = server.heads[0].split(b"\r\n")
    assert lines[0] == b"GET http://far.invalid/root/api?a=b+c HTTP/1.1"
    assert {b"Host: far.invalid", b"Proxy-Authorization: Basic YW5uOnB3"} < set(lines)


async def test_a_server_is_reached_by_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("This machine has no IPv6.")
    async with serving(HELLO, host="::1") as (server, client):
        assert await client.request("GET", "/") == b"hello"
    assert b"\r\nHost: [::1]:" in server.heads[0]


async def test_a_name_is_tried_at_each_of_its_addresses():
    async with serving(HELLO, endpoint=lambda url: Endpoint(url.replace("127.0.0.1", "localhost"))) as (_, client):
        assert await client.request("GET", "/") == b"hello"


async def test_a_handshake_that_hangs_is_given_up():
    async with serving(endpoint=lambda url: Endpoint(url.replace("http", "https")), connect=0.2) as (_, client):
        with pytest.raises(Unreachable, match="no answer in time"):
            await client.request("GET", "/")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_load_balancer_that_hangs_up_at_once_is_an_unreachable_server(run, scheme):
    async def ask():
        asyncio.get_running_loop().add_reader(listener.fileno(), lambda: listener.accept()[0].close())
        server = Server([])
        server.credentials = Credentials(Endpoint(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"))
        async with RestClient(server) as client:
            with pytest.raises(Unreachable) as caught:
                await client.request("POST", "/")
            assert "in time" not in str(caught.value)
            assert not client._transport._busy

    with socket.create_server(("127.0.0.1", 0)) as listener:
        run(ask())
