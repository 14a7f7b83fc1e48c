"""Failures worded as the API server words them."""

import json
import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tidewheel.testing._requests import Request

_RESOURCE = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/[^/]+(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?(?P<subresource>/[^/]+)?"
)
_JSON = ("Content-Type", "application/json")
_REASONS = {410: "Expired", 413: "RequestEntityTooLarge", 422: "Invalid", 500: "InternalError", 504: "Timeout"}
_MESSAGES = {
    500: "Internal error occurred: etcdserver: request timed out",
    503: "the server is currently unable to handle the request",
}


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: list[tuple[str, str]]
    body: bytes


def failure(request: Request, code: int, message: str | None = None, retry_after: int | None = None) -> Reply:
    if code == HTTPStatus.TOO_MANY_REQUESTS:
        # Priority and fairness turns requests away before anything that would write a Status.
        text = message or "Too many requests, please try again later."
        wait = "1" if retry_after is None else str(retry_after)
        return Reply(code, [("Content-Type", "text/plain; charset=utf-8"), ("Retry-After", wait)], f"{text}\n".encode())
    headers = [_JSON] if retry_after is None else [_JSON, ("Retry-After", str(retry_after))]
    if message is None:
        message = _refusal(request) if code == HTTPStatus.FORBIDDEN else _MESSAGES.get(code, HTTPStatus(code).phrase)
    return Reply(code, headers, _line(_status(code, message)))


def expired_token(request: Request) -> Reply:
    status = _status(410, "The provided continue parameter is too old to display a consistent list result.")
    # The server offers a token for the inconsistent remainder, which a careful client must not use.
    status["metadata"] = {"continue": request.query["continue"]}
    return Reply(410, [_JSON], _line(status))


def expired_event(request: Request) -> bytes:
    status = _status(410, f"too old resource version: {request.query.get('resourceVersion', '0')}")
    return _line({"type": "ERROR", "object": status})


def _status(code: int, message: str) -> dict[str, Any]:
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": message,
        "reason": _REASONS.get(code, HTTPStatus(code).phrase.replace(" ", "")),
        "code": code,
    }


def _refusal(request: Request) -> str:
    if not (target := _RESOURCE.fullmatch(request.path)):
        return f'forbidden: User "admin" cannot {request.method.lower()} path "{request.path}"'
    group, name, plural = target["group"] or "", target["name"], target["plural"]
    verb = {
        "GET": "watch" if request.watch else "get" if name else "list",
        "POST": "create",
        "PUT": "update",
        "DELETE": "delete" if name else "deletecollection",
    }.get(request.method, request.method.lower())
    subject = (f"{plural}.{group}" if group else plural) + (f' "{name}"' if name else "")
    scope = f'in the namespace "{target["namespace"]}"' if target["namespace"] else "at the cluster scope"
    resource = plural + (target["subresource"] or "")
    return f'{subject} is forbidden: User "admin" cannot {verb} resource "{resource}" in API group "{group}" {scope}'


def _line(document: object) -> bytes:
    return json.dumps(document).encode() + b"\n"
