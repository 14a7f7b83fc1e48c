"""The AdmissionReview envelope: what the API server asks a webhook, and the answers that it accepts. No I/O."""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from tidewheel.objects.codec import Json, encode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import ApiResource


class WebhookHttpError(TidewheelError):
    """Makes a webhook answer with an HTTP error in place of a review, so that its failure policy decides."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Metadata(msgspec.Struct, gc=False):
    """The part of the reviewed object's metadata that selects and names it."""

    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    labels: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None


class Target(msgspec.Struct, frozen=True, gc=False):
    """The group, version and resource that a request is for."""

    version: str
    resource: str
    group: str = ""

    def names(self, resource: ApiResource) -> bool:
        """Whether this is that resource, in the same version."""
        return (self.group, self.version, self.resource) == (resource.group, resource.version, resource.plural)


class Request(msgspec.Struct, rename="camel"):
    """The `request` of an AdmissionReview."""

    resource: Target
    user_info: Json
    uid: str = ""
    name: str | None = None
    namespace: str | None = None
    operation: str | None = None
    sub_resource: str | None = None
    dry_run: bool | None = None
    new: Json | None = msgspec.field(default=None, name="object")
    old: Json | None = msgspec.field(default=None, name="oldObject")

    def __repr__(self) -> str:
        # The default would print the objects, which may be Secrets.
        return f"<Request {self.uid} to {self.operation} {self.resource.resource}>"


class _Envelope(msgspec.Struct, rename="camel"):
    request: Request
    api_version: str = "admission.k8s.io/v1"


class Review:
    """One decoded AdmissionReview. Raises `WebhookHttpError`, without quoting any value, if it is malformed."""

    __slots__ = ("_api_version", "body", "metadata", "request")

    def __init__(self, payload: object) -> None:
        try:
            envelope = msgspec.convert(payload, _Envelope)
        except msgspec.ValidationError as error:
            raise WebhookHttpError(f"This is not an AdmissionReview: {error}.") from None
        self._api_version = envelope.api_version
        self.request = request = envelope.request
        if (body := request.old if request.new is None else request.new) is None:
            raise WebhookHttpError("The AdmissionReview has neither an object nor an oldObject.")
        self.body: Json = body
        """The object as it would be stored or, in a deletion, as it is."""
        try:
            self.metadata = msgspec.convert(body.get("metadata") or {}, Metadata)
        except msgspec.ValidationError as error:
            raise WebhookHttpError(f"The metadata of the object under review is malformed: {error}.") from None

    def about(self, new: Json | None, old: Json, operation: str) -> "Review":
        """Return the same review, as if it were of this write."""
        request = msgspec.structs.replace(self.request, new=new, old=old, operation=operation)
        return Review({"apiVersion": self._api_version, "request": request})

    def allow(self, warnings: Iterable[object] = (), patch: Sequence[Json] = ()) -> Json:
        """Make the answer that allows the request. The API server takes a JSON `patch` only from a mutating webhook."""
        response: Json = {"uid": self.request.uid, "allowed": True}
        if patch:
            response.update(patch=base64.b64encode(encode_json(patch)).decode(), patchType="JSONPatch")
        return self._answer(response, warnings)

    def deny(self, message: str, code: int, warnings: Iterable[object] = ()) -> Json:
        """Make the answer that denies the request, with this message and HTTP status."""
        status = {"message": _text(message), "code": code}
        return self._answer({"uid": self.request.uid, "allowed": False, "status": status}, warnings)

    def _answer(self, response: Json, warnings: Iterable[object]) -> Json:
        if warnings:
            response["warnings"] = [_text(warning) for warning in warnings]
        return {"apiVersion": self._api_version, "kind": "AdmissionReview", "response": response}


def same_target(one: Json, other: Json) -> bool:
    """Whether two `clientConfig`s send their reviews to one address, whatever their bundles."""
    return (one.get("url"), one.get("service")) == (other.get("url"), other.get("service"))


def _text(value: object) -> str:
    # A lone surrogate cannot be sent, and a denial that is not sent lets the write through if failures are ignored.
    return str(value).encode(errors="replace").decode()
