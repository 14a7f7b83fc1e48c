"""The proxy's HTTP side: forwards requests and watch events, and carries out the faults that apply to them."""

import asyncio
import json
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import aiohttp
from aiohttp import web
from yarl import URL

from tidewheel.testing._replies import Reply, expired_event, failure
from tidewheel.testing._requests import Request
from tidewheel.testing._rules import Rule

Event = dict[str, Any]
Outcome = Reply | aiohttp.ClientResponse | None
"""A whole reply, an open watch, or None to drop the client's connection."""
Forward = Callable[[], Awaitable[Outcome]]

_T = TypeVar("_T")
_PER_HOP = {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "accept-encoding", "expect"}


@dataclass(frozen=True, slots=True)
class RequestFault:
    rule: Rule[Request]
    applies: Callable[[Request], object]
    act: Callable[[Rule[Request], Request, Forward], Awaitable[Outcome]]


@dataclass(frozen=True, slots=True)
class EventFault:
    rule: Rule[Event]
    applies: Callable[[Request, Event], object]
    hold: bool


class Tap(Protocol):
    """Sees whatever no rule has struck, on the proxy's loop, and may strike it in ways of its own."""

    async def exchange(self, request: Request, forward: Forward) -> Outcome: ...

    async def lets_through(self, request: Request, event: Event) -> bool: ...


class Relay:
    def __init__(self, server: str, ca: bytes, token: str) -> None:
        self.tap: Tap | None = None
        self.requests: list[Request] = []
        self.request_faults: list[RequestFault] = []
        self.event_faults: list[EventFault] = []
        self.accepted_tokens: frozenset[str] | None = None
        self.errors: list[Exception] = []
        """What the test's own predicates raised."""
        self._server = server
        self._token = token
        self._tls = ssl.create_default_context(cadata=ca.decode())
        self._exchanges: set[asyncio.Task[Outcome]] = set()
        self._watches: dict[Request, asyncio.Task[bool]] = {}
        self._must_relist: set[tuple[str, ...]] = set()

    async def open(self) -> web.Server:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )
        self._http = web.Server(self._handle, handler_cancellation=True, access_log=None)
        return self._http

    async def close(self) -> None:
        for task in self._exchanges:
            task.cancel()
        await self._http.shutdown(timeout=1)
        await self._session.close()

    async def expire_watches(self, matches: Callable[[Request], bool]) -> None:
        # Past watches count too, or a client that is between two watches would miss the fault.
        self._must_relist.update(_feed(request) for request in self.requests if request.watch and matches(request))
        for request, pump in self._watches.items():
            if matches(request):
                pump.cancel()

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        content = await incoming.content.read()
        request = Request(incoming.method, incoming.path, dict(incoming.query), incoming.headers, _decode(content))
        self.requests.append(request)
        exchange = asyncio.create_task(self._exchange(request, lambda: self._forward(request, incoming, content)))
        self._exchanges.add(exchange)
        exchange.add_done_callback(self._exchanges.discard)
        try:
            # A request that is on its way still arrives if its sender dies.
            outcome = await asyncio.shield(exchange)
        except asyncio.CancelledError:
            exchange.add_done_callback(lambda done: abandon(None if done.cancelled() else done.result()))
            raise
        if isinstance(outcome, Reply):
            return web.Response(status=outcome.status, headers=outcome.headers, body=outcome.body)
        response = web.StreamResponse()
        with suppress(ConnectionError):
            if outcome is not None and await self._stream(request, outcome, incoming, response):
                return response
        if incoming.transport is not None:
            incoming.transport.abort()
        return response

    async def _exchange(self, request: Request, forward: Forward) -> Outcome:
        if self.accepted_tokens is not None:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer" or token not in self.accepted_tokens:
                request.status = 401
                return failure(request, 401)
        for fault in self.request_faults:
            if self._claim(fault.rule, fault.applies, request):
                return await fault.act(fault.rule, request, forward)
        return await (forward() if self.tap is None else self.tap.exchange(request, forward))

    def _claim(self, rule: Rule[_T], applies: Callable[..., object], *subject: object) -> bool:
        try:
            return rule._claim(lambda: applies(*subject))
        except Exception as error:
            self.errors.append(error)
            return False

    async def _forward(self, request: Request, incoming: web.BaseRequest, content: bytes) -> Outcome:
        headers = _end_to_end(incoming.headers)
        if self.accepted_tokens is not None:
            headers = [(name, value) for name, value in headers if name.lower() != "authorization"]
            headers.append(("Authorization", f"Bearer {self._token}"))
        if request.method == "GET" and not request.watch and not request.query.get("continue"):
            self._must_relist.discard(_feed(request))
        request.forwarded = True
        url = URL(self._server + incoming.raw_path, encoded=True)
        if request.overrides:
            url = url.update_query(request.overrides)
        try:
            upstream = await self._session.request(
                request.method, url, headers=headers, data=content or None, allow_redirects=False
            )
            request.status = upstream.status
            if request.watch and upstream.ok:
                return upstream
            return Reply(upstream.status, _end_to_end(upstream.headers), await upstream.read())
        except aiohttp.ClientError:
            # The server is down, and the client should find it so.
            return None

    async def _stream(
        self, request: Request, upstream: aiohttp.ClientResponse, incoming: web.BaseRequest, out: web.StreamResponse
    ) -> bool:
        """Pass on a watch, and return whether it ended in good order."""
        try:
            out.headers.extend(_end_to_end(upstream.headers))
            await out.prepare(incoming)
            resumes = request.query.get("resourceVersion", "") not in ("", "0")
            if not (resumes and _feed(request) in self._must_relist):
                pump = self._watches[request] = asyncio.create_task(self._pump(request, upstream, out))
                await asyncio.wait([pump])
                if not pump.cancelled():
                    return pump.result()
            await out.write(expired_event(request))
            return True
        finally:
            if unfinished := self._watches.pop(request, None):
                unfinished.cancel()
            upstream.close()

    async def _pump(self, request: Request, upstream: aiohttp.ClientResponse, out: web.StreamResponse) -> bool:
        rest = b""
        try:
            async for chunk in upstream.content.iter_any():
                if upstream.content_type != "application/json":
                    await out.write(chunk)
                    continue
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if await self._lets_through(request, line):
                        await out.write(line + b"\n")
        except (aiohttp.ClientError, ConnectionError):
            return False
        return True

    async def _lets_through(self, request: Request, line: bytes) -> bool:
        if not self.event_faults and self.tap is None:
            return True
        event = json.loads(line)
        for fault in self.event_faults:
            if self._claim(fault.rule, fault.applies, request, event):
                if fault.hold:
                    return await fault.rule._hold(event)
                fault.rule._strike(event)
                return False
        return self.tap is None or await self.tap.lets_through(request, event)


def abandon(outcome: Outcome) -> None:
    """Give up an outcome that the client will never get."""
    if isinstance(outcome, aiohttp.ClientResponse):
        outcome.close()


def _feed(request: Request) -> tuple[str, ...]:
    """What a watch has in common with the list it continues."""
    return request.path, request.query.get("labelSelector", ""), request.query.get("fieldSelector", "")


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _PER_HOP]


def _decode(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return content or None
