"""As much of HTTP/1.1 as a webhook needs: whole requests in, whole replies out. No I/O.

A general server's work is a large part of the cost of a review. This one is small and strict: a request whose
length could be read in two ways is refused. No error quotes what was sent.
"""

import re
from collections.abc import Generator
from http import HTTPStatus
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from tidewheel.runtime.reviews import Unanswerable

HEAD_LIMIT = 64 * 1024
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"

_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_HEAD = re.compile(rf"({_TOKEN}) (/[^\s?]*)(?:\?\S*)? HTTP/1\.([01])((?:\r\n{_TOKEN}:[^\r\n\0]*)*)")
_LENGTH = re.compile(r"[0-9]{1,18}")
_CHUNK = re.compile(rb"([0-9A-Fa-f]{1,15})(?:;[^\r\n]*)?")


class HttpRequest(NamedTuple):
    method: str
    path: str
    """Unquoted, and without the query."""
    headers: dict[str, str]
    """Under the names as they were sent."""
    body: bytes
    is_last: bool
    """Whether the client wants the connection closed afterwards."""


_Steps: TypeAlias = Generator[None, None, bytes]


class RequestReader:
    """Takes the bytes of one connection. Once it has raised `Unanswerable`, it is of no more use."""

    def __init__(self, body_limit: int) -> None:
        self.buffer = bytearray()
        """Add to it whatever arrives."""
        self.owes_continue = False
        """Set when the client waits for `CONTINUE` before it sends the body."""
        self._body_limit = body_limit
        self._requests = self._read_all()

    def take(self) -> HttpRequest | None:
        """The next request, if all of it has arrived."""
        return next(self._requests)

    def _read_all(self) -> Generator[HttpRequest | None, None, None]:
        while True:
            head = yield from self._until(b"\r\n\r\n")
            if (found := _HEAD.fullmatch(head.decode("latin-1").lstrip("\r\n"))) is None:
                raise Unanswerable("This is not an HTTP/1.1 request.")
            method, path, minor, lines = found.groups()
            headers, folded = _headers(lines)
            self.owes_continue = folded.get("expect", "").lower() == "100-continue"
            length, coding = folded.get("content-length"), folded.get("transfer-encoding")
            if coding is None and (length is None or _LENGTH.fullmatch(length)):
                body = yield from self._exactly(int(length or 0), self._body_limit)
            elif coding is not None and coding.lower() == "chunked" and length is None:
                body = yield from self._chunks()
            else:
                raise Unanswerable("The length of the body is unclear.")
            self.owes_continue = False
            is_last = minor == "0" or "close" in folded.get("connection", "").lower()
            yield HttpRequest(method, unquote(path), headers, body, is_last)

    def _chunks(self) -> _Steps:
        body = bytearray()
        while True:
            if (found := _CHUNK.fullmatch((yield from self._until(b"\r\n")))) is None:
                raise Unanswerable("A chunk of the body has no size.")
            if not (size := int(found[1], 16)):
                break
            body += yield from self._exactly(size, self._body_limit - len(body))
            if (yield from self._until(b"\r\n")):
                raise Unanswerable("A chunk of the body is longer than its size.")
        while (yield from self._until(b"\r\n")):
            pass  # Trailers mean nothing to a webhook.
        return bytes(body)

    def _until(self, end: bytes) -> _Steps:
        buffer, searched = self.buffer, 0
        while (place := buffer.find(end, searched, HEAD_LIMIT)) < 0:
            if len(buffer) >= HEAD_LIMIT:
                raise Unanswerable(f"The headers are larger than {HEAD_LIMIT} bytes.", 431)
            searched = max(len(buffer) - len(end), 0)
            yield
        taken = bytes(buffer[:place])
        del buffer[: place + len(end)]
        return taken

    def _exactly(self, size: int, room: int) -> _Steps:
        if size > room:
            raise Unanswerable(f"The body is larger than {self._body_limit} bytes.", 413)
        buffer = self.buffer
        while len(buffer) < size:
            yield
        taken = bytes(buffer[:size])
        del buffer[:size]
        return taken


def _headers(lines: str) -> tuple[dict[str, str], dict[str, str]]:
    """By the names as sent, and by the names in lower case. The values of a repeated name are joined."""
    headers: dict[str, str] = {}
    folded: dict[str, str] = {}
    for line in lines.split("\r\n")[1:]:
        name, _, value = line.partition(":")
        key, value = name.lower(), value.strip(" \t")
        headers[name] = folded[key] = f"{folded[key]}, {value}" if key in folded else value
    return headers, folded


def json_reply(content: bytes, is_last: bool) -> bytes:
    return _reply(b"200 OK\r\nContent-Type: application/json", content, is_last)


def error_reply(error: Unanswerable) -> bytes:
    """The connection must be closed after it."""
    opening = f"{error.status} {HTTPStatus(error.status).phrase}\r\nAllow: POST\r\nContent-Type: text/plain"
    return _reply(opening.encode(), str(error).encode(), is_last=True)


def _reply(opening: bytes, content: bytes, is_last: bool) -> bytes:
    closing = b"Connection: close\r\n" if is_last else b""
    return b"HTTP/1.1 %b\r\nContent-Length: %d\r\n%b\r\n%b" % (opening, len(content), closing, content)
