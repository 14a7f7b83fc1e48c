"""Whole HTTP requests in and whole replies out, for the webhook server. No I/O.

httptools does the parsing, since aiohttp's server would add a fifth or more to the cost of a review. This module adds
the limits. No error quotes what was sent.
"""

from collections import deque
from http import HTTPStatus
from urllib.parse import unquote

import httptools
import msgspec

from tidewheel.runtime.webhook.reviews import WebhookHttpError

HEADERS_LIMIT = 64 * 1024
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_REPLY = b"HTTP/1.1 %b\r\nContent-Type: %b\r\nContent-Length: %d\r\n%b\r\n%b"
TRY_AGAIN = _REPLY % (b"503 Service Unavailable", b"text/plain", 0, b"Retry-After: 0\r\nConnection: close\r\n", b"")
"""The reply after which the API server repeats its call at once."""


class HttpRequest(msgspec.Struct):
    """One request. Its path is unquoted and has no query, and its headers have their names as they were sent."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    keep_alive: bool


class _Head(msgspec.Struct):
    """The parsed URL and headers of a request to the webhook server, whose body may be yet to come."""

    path: str
    headers: dict[str, str]
    length: str
    expects_continue: bool


class RequestReader:
    """Turns the bytes of one connection into requests. The `on_` methods are the parser's callbacks."""

    _head: _Head

    def __init__(self, body_limit: int) -> None:
        self.requests: deque[HttpRequest | WebhookHttpError] = deque()
        """The whole requests that have arrived, oldest first. After an error, nothing more is read."""
        self.expects_continue = False
        """Set when the client waits for `CONTINUE` before it sends the body."""
        self._body_limit = body_limit
        self._declined_upgrade = b""
        self._last_fields: tuple[bytes, ...] = ()
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._reset()

    def feed(self, data: bytes) -> None:
        """Parse what has arrived."""
        if self._parser is None:
            return
        # The parser would collect a header without end, and report nothing until then.
        self._unreported += len(data)
        try:
            self._parse(data)
            if self._unreported > HEADERS_LIMIT:
                raise _too_large("headers are", HEADERS_LIMIT, 431)
        except Exception as error:
            # The parser wraps what a callback raises in an error of its own.
            ours = error if isinstance(error, WebhookHttpError) else error.__context__
            self.close()
            malformed = WebhookHttpError("This is not a well-formed HTTP/1.1 request.")
            self.requests.append(ours if isinstance(ours, WebhookHttpError) else malformed)

    def _parse(self, data: bytes) -> None:
        while self._parser is not None:
            try:
                self._parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if not self._declined_upgrade:
                    raise
                # The parser takes the body for another protocol's. A new one reads the request without the offer.
                data, self._declined_upgrade = self._declined_upgrade + data[upgrade.args[0] :], b""
                self._parser = httptools.HttpRequestParser(self)

    def close(self) -> None:
        """Stop parsing, and free what has been read. The parser and this object refer to each other."""
        self._parser = None
        self._reset()

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if name == b"Content-Length":
            self._length = value
        else:
            self._fields += name, value

    def on_headers_complete(self) -> None:
        self._unreported = 0
        if self._last_fields != (fields := (self._url, *self._fields)):
            # The API server's calls of one webhook differ only in their length, so the rest is decoded once.
            self._last_fields, self._head = fields, _decode_head(*fields)
        self.expects_continue = self._head.expects_continue
        # The parser has made sure that the length is one number.
        if int(self._length or self._head.length) > self._body_limit:
            raise _too_large("body is", self._body_limit, 413)

    def on_body(self, data: bytes) -> None:
        self._unreported = 0
        self._body += data
        if len(self._body) > self._body_limit:
            raise _too_large("body is", self._body_limit, 413)

    def on_message_complete(self) -> None:
        parser, headers = self._parser, self._head.headers.copy()
        assert parser is not None
        if self._length:
            headers["Content-Length"] = self._length.decode().strip()
        # An HTTP/1.0 client keeps a connection only if the reply says so, and ours never does.
        keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        method = parser.get_method().decode()
        if parser.should_upgrade() and method != "CONNECT":
            fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if name.lower() != "upgrade")
            line = f"{method} {self._url.decode('latin-1')} HTTP/{parser.get_http_version()}"
            self._declined_upgrade = f"{line}\r\n{fields}\r\n".encode("latin-1")
        else:
            self.requests.append(HttpRequest(method, self._head.path, headers, bytes(self._body), keep_alive))
        self._reset()

    def _reset(self) -> None:
        self._url, self._length, self._body = b"", b"", bytearray()
        self._fields: list[bytes] = []
        self._unreported, self.expects_continue = 0, False


def _decode_head(url: bytes, *fields: bytes) -> _Head:
    """Decode a URL, and the headers' names and values in turn. The values of a repeated name are joined."""
    if len(url) + sum(map(len, fields)) > HEADERS_LIMIT:
        raise _too_large("headers are", HEADERS_LIMIT, 431)
    headers: dict[str, str] = {}
    texts = [each.strip().decode("latin-1") for each in fields]
    for name, value in zip(texts[::2], texts[1::2], strict=True):
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    folded = {name.lower(): value.lower() for name, value in headers.items()}
    path, expects_continue = unquote(url.partition(b"?")[0]), folded.get("expect") == "100-continue"
    return _Head(path, headers, folded.get("content-length", "0"), expects_continue)


def json_reply(content: bytes, keep_alive: bool) -> bytes:
    """Make a reply with the status 200."""
    closing = b"" if keep_alive else b"Connection: close\r\n"
    return _REPLY % (b"200 OK", b"application/json", len(content), closing, content)


def error_reply(error: WebhookHttpError) -> bytes:
    """Make the reply for an error. The connection must be closed after it."""
    status, text = f"{error.status} {HTTPStatus(error.status).phrase}".encode(), str(error).encode()
    return _REPLY % (status, b"text/plain", len(text), b"Allow: POST\r\nConnection: close\r\n", text)


def _too_large(subject: str, limit: int, status: int) -> WebhookHttpError:
    return WebhookHttpError(f"The {subject} larger than {limit} bytes.", status)
