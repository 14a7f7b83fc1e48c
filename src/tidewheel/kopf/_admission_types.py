"""The types by which admission handlers and webhook servers are annotated."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

Operation: TypeAlias = Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
Headers: TypeAlias = dict[str, str]
SSLPeer: TypeAlias = dict[str, Any]


class UserInfo(TypedDict):
    username: str
    uid: str
    groups: list[str]


class WebhookClientConfigService(TypedDict, total=False):
    namespace: str | None
    name: str | None
    path: str | None
    port: int | None


class WebhookClientConfig(TypedDict, total=False):
    """How the API server reaches a webhook server. Each handler's id is added to the path."""

    caBundle: str | None
    url: str | None
    service: WebhookClientConfigService | None


class WebhookFn(Protocol):
    """Answers an AdmissionReview, with the handlers whose id is `webhook`, or with all of them if that is None."""

    def __call__(
        self,
        request: Mapping[str, Any],
        *,
        webhook: str | None = None,
        headers: Headers | None = None,
        sslpeer: SSLPeer | None = None,
    ) -> Awaitable[dict[str, Any]]: ...


WebhookServerProtocol: TypeAlias = Callable[[WebhookFn], AsyncIterator[WebhookClientConfig]]
