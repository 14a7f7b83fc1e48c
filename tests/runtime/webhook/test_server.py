import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.drain import Drain
from tidewheel.runtime.timers import Timers
from tidewheel.runtime.webhook.http import RequestReader
from tidewheel.runtime.webhook.reviews import WebhookHttpError
from tidewheel.runtime.webhook.server import WebhookListener

CHUNKED = b"POST /a%20b?x=1 HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n1;x\r\n{\r\n1\r\n}\r\n0\r\nA: b\r\n\r\n"


def request(path="/echo/", body=b"{}", headers=b"", method="POST"):
    return b"%b %b HTTP/1.1\r\nContent-Length: %d\r\n%b\r\n%b" % (
        method.encode(),
        path.encode(),
        len(body),
        headers,
        body,
    )


class Served:
    def __init__(self, **options):
        self.begun, self.may_end = asyncio.Event(), asyncio.Event()
        self.listener = WebhookListener({"/echo/": self.echo, "/echo/slow": self.slow, "/fail": self.fail}, **options)
        self._writers = []

    async def __aenter__(self):
        self.port = await self.listener.start("127.0.0.1", None, None)
        return self

    async def __aexit__(self, *_):
        for writer in self._writers:
            writer.close()
        await self.listener.close()

    async def send(self, data):
        reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        self._writers.append(self.writer)
        self.writer.write(data)
        return reader

    async def echo(self, call):
        return {"subpath": call.subpath, **call.payload}

    async def slow(self, call):
        self.begun.set()
        await self.may_end.wait()
        return {"slow": True}

    async def fail(self, call):
        raise ValueError("broken")


async def reply(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(head.split(b"Content-Length: ")[1].split()[0]))
    return json.loads(body) if head.startswith(b"HTTP/1.1 200") else int(head.split()[1])


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"private\r\n\r\n", 400),
        (request(body=b"{private"), 400),
        (request(body=b'"private"'), 400),
        (request(body=b'{"a": "\xff"}'), 400),
        (request(body=b"[" * 900), 400),
        (request(headers=b"Content-Length: 2\r\n"), 400),
        (request(headers=b"Transfer-Encoding: chunked\r\n"), 400),
        (request(headers=b"Name : private\r\n"), 400),
        (CHUNKED.replace(b"1;x", b"-1"), 400),
        (CHUNKED.replace(b"{", b"{{"), 400),
        (request("/nothing"), 404),
        (request("/fail/more"), 404),
        (request(method="GET"), 405),
        (request(body=b" " * 2_000_000), 413),
        (CHUNKED.replace(b"1\r\n}", b"3e8\r\n" + b" " * 1000), 413),
        (request(headers=b"A: " + b"b" * 70_000 + b"\r\n"), 431),
        (request("/fail", b'{"a": "private"}'), 500),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
async def test_a_bad_call_gets_its_status_and_is_not_quoted(data, status, caplog):
    caplog.set_level("DEBUG", "tidewheel")
    async with Served(body_limit=1000) as served:
        assert await reply(await served.send(data)) == status
        assert await reply(await served.send(request())) == {"subpath": ""}
    assert "private" not in caplog.text
    assert ("Traceback" in caplog.text) == (status == 500)


async def test_one_connection_answers_in_order():
    async with Served() as served:
        reader = await served.send(request("/echo/slow") + request("/echo/1"))
        await served.begun.wait()
        large = {"padding": "x" * 3_000_000}
        served.writer.write(request("/echo/2", json.dumps(large).encode()) * 3)
        served.writer.write(request("/echo/3", headers=b"Connection: close\r\n"))
        served.may_end.set()
        replies = [await reply(reader) for _ in range(6)]
        assert replies == [{"slow": True}, {"subpath": "1"}, *[{"subpath": "2", **large}] * 3, {"subpath": "3"}]
        assert await reader.read() == b""


async def test_an_http_10_connection_is_closed_even_if_it_asks_to_be_kept():
    async with Served() as served:
        reader = await served.send(request(headers=b"Connection: keep-alive\r\n").replace(b"1.1", b"1.0"))
        assert b"Connection: close" in await reader.readuntil(b"{")


def test_each_request_of_a_connection_has_its_own_path_headers_and_limit():
    reader, lower_case = RequestReader(100), request(body=b" " * 101).replace(b"Content-Length", b"content-length")
    reader.feed(request(headers=b"A: 1\r\n"))
    reader.requests.pop().headers.clear()
    reader.feed(request(body=b"{ }", headers=b"A: 1\r\n") + request(headers=b"A: 2\r\n"))
    reader.feed(request("/other", headers=b"A: 2\r\n") + lower_case[:-101])
    *found, refused = reader.requests
    assert [(each.path, each.headers["A"], each.headers["Content-Length"]) for each in found] == [
        ("/echo/", "1", "3"),
        ("/echo/", "2", "2"),
        ("/other", "2", "2"),
    ]
    assert refused.status == 413


async def test_a_client_that_asks_is_told_to_continue():
    async with Served() as served:
        reader = await served.send(request(headers=b"Expect: 100-continue\r\n")[:-2])
        assert b"100 Continue" in await reader.readuntil(b"\r\n\r\n")
        served.writer.write(b"{}")
        assert await reply(reader) == {"subpath": ""}


async def test_a_stalled_connection_is_dropped_and_a_call_in_progress_outlasts_the_close():
    async with Served(idle=0.3) as served:
        slow = await served.send(request("/echo/slow"))
        await served.begun.wait()
        assert await (await served.send(request()[:-1])).read() == b""
        closing = asyncio.create_task(served.listener.close())
        asyncio.get_running_loop().call_soon(served.may_end.set)
        assert await reply(slow) == {"slow": True}
        await closing


@pytest.mark.parametrize(("last_call", "end"), [(0, 5), (7, 9), (99, 15)])
async def test_a_drain_closes_each_connection_after_its_reply_and_lasts_while_calls_come(clock, last_call, end):
    drain = Drain(Timers(clock))
    async with Served(drain=drain) as served:
        draining = asyncio.create_task(drain.run())
        for second in range(end):
            if second <= last_call:
                assert b"Connection: close" in await (await served.send(request())).read()
            assert not draining.done()
            await clock.advance(1.001)
        await clock.advance(0.1)
        await asyncio.wait_for(draining, 10)


async def test_a_taken_port_is_a_clear_error():
    async with Served() as served:
        with pytest.raises(TidewheelError, match=f"cannot listen on 127.0.0.1:{served.port}"):
            await WebhookListener({}).start("127.0.0.1", served.port, None)


@pytest.mark.parametrize(
    "opening",
    [b"POST /", b"POST / HTTP/1.1\r\nA: ", CHUNKED.partition(b";x")[0] + b";x", CHUNKED.partition(b"A: b")[0]],
)
def test_a_line_without_end_is_refused(opening):
    reader = RequestReader(100)
    for data in (opening, *[b"a" * 1000] * 70):
        reader.feed(data)
    assert [each.status for each in reader.requests] == [431]


def test_a_body_that_is_too_large_is_refused_before_it_is_sent_and_after_earlier_requests():
    reader = RequestReader(100)
    reader.feed(request() + request(body=b" " * 101)[:-101])
    first, second = reader.requests
    assert (first.body, str(second)) == (b"{}", "The body is larger than 100 bytes.")


@given(st.integers(1, 80))
def test_requests_read_the_same_however_they_are_split(size):
    data, reader = CHUNKED + request(headers=b"X-a: 1\r\nX-a:  2 \r\n"), RequestReader(100)
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    found = list(reader.requests)
    assert [(each.path, each.body) for each in found] == [("/a b", b"{}"), ("/echo/", b"{}")]
    assert found[1].headers == {"Content-Length": "2", "X-a": "1, 2"}


@given(st.integers(1, 200))
def test_an_offer_to_upgrade_the_protocol_is_ignored(size):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    data, reader = (
        request(headers=offer) + CHUNKED.replace(b"Transfer", offer + b"Transfer") + request(),
        RequestReader(100),
    )
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    assert [(each.path, each.body) for each in reader.requests] == [
        ("/echo/", b"{}"),
        ("/a b", b"{}"),
        ("/echo/", b"{}"),
    ]


@given(st.sampled_from([CHUNKED, request()]), st.integers(0, 90), st.integers(0, 3), st.binary(max_size=4))
def test_a_damaged_request_is_read_awaited_or_refused(data, place, width, junk):
    reader = RequestReader(100)
    reader.feed(data[:place] + junk + data[place + width :])
    for each in reader.requests:
        assert each.status in (400, 413) if isinstance(each, WebhookHttpError) else len(each.body) <= 100
