"""The HTTP server that the API server calls: JSON in by POST, JSON out.

A malformed call gets a 4xx. Only a route that fails gets a 500. Nothing that a caller sends is logged.
Importing this is slow, so import it only where a webhook is served.
"""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tidewheel.objects.codec import Json, decode, encode
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.reviews import Unanswerable

BODY_LIMIT = 16 * 2**20
"""In bytes. The API server takes objects of up to 3 MiB, and a review holds two, with some characters escaped."""

_GRACE = 2.0
_JSON = {"Content-Type": "application/json"}

logger = logging.getLogger("tidewheel.webhooks")

if TYPE_CHECKING:
    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter


class Call(NamedTuple):
    subpath: str
    """What follows the route's own path, unquoted."""
    payload: Json
    headers: Mapping[str, str]
    peer: dict[str, Any]
    """The client's verified certificate, as the ssl module describes it. Empty if there is none."""


Route: TypeAlias = Callable[[Call], Awaitable[Mapping[str, Any]]]


class _Discreet(_Adapter):
    """aiohttp logs a request that it cannot parse as an error, and quotes it."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        self.logger.debug(msg, *args)


class WebhookListener:
    def __init__(self, routes: Mapping[str, Route], body_limit: int = BODY_LIMIT) -> None:
        """A path that ends in a slash also serves everything below it. The longest path that fits wins."""
        self._routes = sorted(routes.items(), key=lambda item: -len(item[0]))
        self._body_limit = body_limit
        quiet = cast(logging.Logger, _Discreet(logger))
        self._http = web.Server(self._answer, access_log=None, auto_decompress=False, logger=quiet)
        self._server: asyncio.Server | None = None

    async def start(self, address: str | None, port: int | None, tls: ssl.SSLContext | None) -> int:
        """Listen, and return the port. With no address, on every interface; with no port, on a free one."""
        loop = asyncio.get_running_loop()
        try:
            self._server = await loop.create_server(self._http, address, port or 0, ssl=tls)
            ports: list[int] = [socket.getsockname()[1] for socket in self._server.sockets]
            if len(set(ports)) > 1:
                # Each address family was given a free port of its own, and only one can be announced.
                self._server.close()
                self._server = await loop.create_server(self._http, address, ports[0], ssl=tls)
        except OSError as error:
            raise TidewheelError(
                f"The webhook server cannot listen on {address or '*'}:{port or 0}: {error.strerror or error}. "
                "Give it another address or port."
            ) from error
        return ports[0]

    async def close(self) -> None:
        """Calls in progress get a moment to finish."""
        if self._server is not None:
            self._server.close()
            self._server = None
            self._http.pre_shutdown()
            await self._http.shutdown(_GRACE)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        try:
            route, subpath = self._find(request.path)
            if request.method != "POST":
                return web.Response(status=405, text="A webhook takes only POST.", headers={"Allow": "POST"})
            transport = request.transport
            peer = (transport and transport.get_extra_info("peercert")) or {}
            reply = await route(Call(subpath, await self._read(request), request.headers, peer))
            return web.Response(body=encode(reply), headers=_JSON)
        except Unanswerable as error:
            logger.debug("A webhook call got the status %d: %s", error.status, error)
            return web.Response(status=error.status, text=str(error))
        except Exception:
            logger.exception("The webhook at %r failed, so its failure policy decides.", request.path)
            return web.Response(status=500, text="The webhook failed. The operator's log says why.")

    def _find(self, path: str) -> tuple[Route, str]:
        for own, route in self._routes:
            if path == own or (own.endswith("/") and path.startswith(own)):
                return route, path[len(own) :]
        raise Unanswerable("There is no webhook at this path.", 404)

    async def _read(self, request: web.BaseRequest) -> Json:
        content, stream = bytearray(), request.content
        try:
            while not stream.at_eof():
                content += await stream.readany()
                if len(content) > self._body_limit:
                    raise Unanswerable(f"The body is larger than {self._body_limit} bytes.", 413)
            payload = decode(bytes(content))
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise Unanswerable("The body did not arrive whole.") from None
        except (ValueError, RecursionError):
            raise Unanswerable("The body is not JSON.") from None
        if not isinstance(payload, dict):
            raise Unanswerable("The body is not a JSON object.")
        return payload
