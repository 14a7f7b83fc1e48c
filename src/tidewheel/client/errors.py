"""Why a request failed, in terms of what the caller should do about it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.errors import TidewheelError

_DENIED = re.compile(r'cannot (\w+) resource "([^"]+)" in API group "([^"]*)"(?: in the namespace "([^"]+)")?')
# The server answers these faults of a request's content with 500.
_BAD_CONTENT = re.compile(r"request is too large|larger than max|failed to create typed patch object")
_LONG_QUOTE = re.compile(r'(?<=Invalid value: )"(?:[^"\\]|\\.){200,}+"')
_SECRETS = re.compile(r"^/api/v1/(namespaces/[^/]+/)?secrets\b")
_NAMESPACE = re.compile(r"/namespaces/([^/]+)/")
_DENIAL = re.compile(r"(?:ValidatingAdmissionPolicy '|admission webhook \"|violates PodSecurity ).*", re.DOTALL)
_QUOTA = re.compile(r"forbidden: (?:exceeded|failed|status unknown for) quota: ([^,:\s]+)")
_VALUE = re.compile(r"^Invalid value: .*[\"}\])]: (?=.)", re.DOTALL)
_LONGEST_CAUSE = 200


class Cause(NamedTuple):
    """What is wrong with one field of an object that the server refused."""

    field: str
    message: str


class RequestError(TidewheelError):
    """A request to the API server failed."""

    retry_after: float = 0.0
    """The seconds that the server asked us to wait."""
    longest_backoff: float = 30.0
    """The most seconds to leave between attempts while a transient error lasts."""

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later."""
        return True


class Unreachable(RequestError):
    """The API server gave no whole answer. If the request was a write, it may have been applied all the same."""


class ApiError(RequestError):
    """The API server answered with an error.

    `code` is the HTTP status, `status` the server's Status object, `reason` its reason, and `causes` the fields that it
    refused.
    """

    def __init__(self, text: str, code: int, status: Json) -> None:
        super().__init__(text)
        self.code = code
        self.status = status
        self.reason: str = status.get("reason") or ""
        self.causes: list[Cause] = []
        self.denial: str | None = None
        """The words of the admission policy or webhook that refused the request. They may quote a Secret."""
        self.quota: tuple[str, str] | None = None
        """The namespace and name of the ResourceQuota that the request does not fit."""

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later. If not, the server objects to what it says."""
        if self.code >= 500:
            return not _BAD_CONTENT.search(self.status.get("message") or "")
        return self.code in (401, 408, 409, 429)


class Unauthorized(ApiError):
    """The API server does not accept the credentials (401)."""


class Forbidden(ApiError):
    """The user lacks a permission, or a quota or an admission policy refused the request (403)."""

    # Nothing announces a new permission, and a refusal costs the server next to nothing.
    longest_backoff = 5.0

    @property
    def transient(self) -> bool:
        # A missing permission can be granted. Any other 403 is an admission policy's verdict on the content.
        return _DENIED.search(self.status.get("message") or "") is not None


class NotFound(ApiError):
    """The object or its kind does not exist (404)."""


class Conflict(ApiError):
    """The object has changed since it was read, or its name is taken (409)."""


class Expired(ApiError):
    """The resourceVersion or continue token is too old or too new (410), so the caller must list again."""


class EvictionBlocked(ApiError):
    """A PodDisruptionBudget does not allow the pod to be evicted at present."""


_BY_CODE: dict[int, type[ApiError]] = {401: Unauthorized, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Expired}


def api_error(method: str, path: str, code: int, content: bytes, headers: Mapping[str, str], origin: str) -> ApiError:
    """Make the exception for a failed reply. `origin` says whose credentials were used."""
    status = _parse_status(content)
    message = status.get("message") or "no reason given"
    denial, quota = _DENIAL.search(message), _QUOTA.search(message)
    is_secret = code in (400, 422) and method != "GET" and is_secrets_path(path)
    listed = (status.get("details") or {}).get("causes") or ()
    causes = [_cause(each, is_secret) for each in listed if each.get("field")]
    if is_secret:
        # The server quotes the values that it rejects.
        message = f"the Secret is not valid ({', '.join(each.field for each in causes) or 'no field is named'})"
        message = "an admission policy or webhook denied the Secret" if denial else message
        status = {"message": message, "reason": status.get("reason")}
    elif code == 500 and ", got " in message and is_secrets_path(path):
        # An apply quotes a value of the wrong type, such as a password that YAML has read as a number.
        status = {"message": (message := message.partition(", got ")[0]), "reason": status.get("reason")}
    # The server quotes a whole object that it cannot parse, which would fill the log and push out the cause.
    message = _LONG_QUOTE.sub('"..."', message)
    text = f"{method} {path} failed with {code}: {message[:1000].rstrip('.')}.{_advice(code, message, origin)}"
    kind = Expired if code == 504 and "Too large resource version" in message else _BY_CODE.get(code, ApiError)
    # A webhook chooses its own code, which then says nothing about the object's existence or version.
    error = (ApiError if denial and code != 403 else kind)(text, code, status)
    error.causes, error.denial = causes, denial[0] if denial else None
    if quota and (namespace := _NAMESPACE.search(path)):
        error.quota = (namespace[1], quota[1])
    if (wait := headers.get("retry-after", "")).isdigit():
        error.retry_after = float(wait)
    return error


def is_secrets_path(path: str) -> bool:
    """Whether a request's path is that of Secrets, or of one."""
    return _SECRETS.match(path) is not None


def _cause(given: Json, is_secret: bool) -> Cause:
    """Read one cause of a Status. The refused value is left out if it is a Secret's or is very long."""
    message = given.get("message") or "is not valid"
    if is_secret and not message.startswith(("Forbidden", "Required", "Too long")):
        message = "field is immutable" if message.endswith("field is immutable") else message.partition(":")[0]
    elif len(message) > _LONGEST_CAUSE:
        message = _VALUE.sub("", message)
    return Cause(given["field"], message)


def _parse_status(content: bytes) -> Json:
    try:
        status = decode_json(content)
    except ValueError:
        status = None
    if isinstance(status, dict) and status.get("kind") == "Status":
        return status
    # Priority and fairness, and proxies on the way, answer in plain text.
    return {"message": " ".join(content[:300].decode(errors="replace").split())}


def _advice(code: int, message: str, origin: str) -> str:
    if code == 401:
        return f" The server does not accept {origin}: renew the token or log in again."
    if code == 403 and (denied := _DENIED.search(message)):
        verb, resource, group, namespace = denied.groups()
        role = f"a Role in the namespace {namespace!r}" if namespace else "a ClusterRole"
        return f" Grant the verb {verb!r} on the resource {resource!r} of the API group {group!r} in {role}."
    return ""
