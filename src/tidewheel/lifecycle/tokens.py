"""Runners' tokens, the API's certificate, and the Secrets that hold them. No I/O.

A pod's token is stored as it is, since the kubelet must hand it over. Of a remote runner's token only a hash is stored.
"""

import base64
import hashlib
import hmac
import re
import secrets
import ssl
import string
from dataclasses import dataclass, field
from functools import lru_cache

from tidewheel import TidewheelError
from tidewheel.helpers import Json
from tidewheel.lifecycle.names import TLS_SECRET
from tidewheel.lifecycle.resources import labels_of, owned_by
from tidewheel.lifecycle.settings import Settings

TOKEN_KEY = "token"
CA_KEY = "ca.crt"

_HASH_KEY = "sha256"
_REMOTE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,54}[a-z0-9])?")
_HEADER = re.compile(r"(?i:bearer) +([-\w.]{1,253}):([-\w.]{1,253}):([ -~]{1,1024})", re.ASCII)


@dataclass(frozen=True, slots=True)
class BearerToken:
    """The parts of a runner's Authorization header, not yet verified."""

    runner: str
    host: str
    token: str = field(repr=False)


def new_token(length: int = 32) -> str:
    """A random token."""
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def token_digest(token: str) -> str:
    """A token's SHA-256, in hex."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_token(given: str, expected: str | None) -> bool:
    """Compare two tokens in constant time. An absent or empty token matches nothing."""
    # Digests have one length, so the time does not give away that of the token.
    return hmac.compare_digest(token_digest(given), token_digest(expected or "")) and bool(expected)


def parse_header(header: str | None) -> BearerToken | None:
    """Read `Bearer <runner>:<host>:<token>`. None if the header is malformed."""
    found = _HEADER.fullmatch((header or "").strip())
    return BearerToken(*found.groups()) if found else None


def pod_secret_name(pod_name: str) -> str:
    """The name of the Secret with a pod's token."""
    return f"{pod_name}-token"


def pod_secret(settings: Settings, pod: Json, token: str) -> Json:
    """The Secret with a pod's token. The pod owns it from the start, so no crash can leave it behind."""
    secret = _secret(settings, pod_secret_name(pod["metadata"]["name"]), "pod", {TOKEN_KEY: token})
    secret["metadata"]["ownerReferences"] = owned_by(pod)
    return secret


def matches_pod_secret(settings: Settings, secret: Json, key: str, token: str) -> bool:
    """Whether a pod's Secret holds this token."""
    return _is_credential(settings, secret, "pod") and is_token(token, _value(secret, key))


def tls_secret(settings: Settings) -> Json:
    """A Secret with a new certificate for the API's Service. The key of its authority is not kept."""
    from tidewheel.client.certificates import Authority

    authority = Authority("Tidewheel lifecycle")
    pair = authority.issue_server([settings.service_host, f"{settings.service_host}.cluster.local"])
    data = {CA_KEY: authority.certificate, "tls.crt": pair.certificate, "tls.key": pair.key}
    return _secret(settings, TLS_SECRET, "api", {key: value.decode() for key, value in data.items()})


def tls_context_of(secret: Json) -> ssl.SSLContext:
    """A server's TLS context for a Secret from `tls_secret`."""
    return _server_context(_value(secret, "tls.crt"), _value(secret, "tls.key"))


@lru_cache(maxsize=1)
def _server_context(certificate: str, key: str) -> ssl.SSLContext:
    from tidewheel.client.certificates import KeyPair

    return KeyPair(certificate.encode(), key.encode()).server_context()


def can_be_remote(runner: str) -> bool:
    """Whether a remote runner could have this name."""
    return _REMOTE_NAME.fullmatch(runner) is not None


def remote_secret_name(runner: str) -> str:
    """The name of a remote runner's Secret. Raises `TidewheelError` if no runner can have this name."""
    if not can_be_remote(runner):
        raise TidewheelError(
            f"A runner cannot be named {runner!r:.80}. Use up to 56 small letters, digits and '-', "
            "with a letter or digit at each end."
        )
    return f"anarchy-remote-{runner}"


def remote_secret(settings: Settings, runner: str, token: str) -> Json:
    """The Secret with the hash of a remote runner's token."""
    return _secret(settings, remote_secret_name(runner), "remote", {_HASH_KEY: token_digest(token)})


def remote_runner_of(settings: Settings, secret: Json) -> str | None:
    """The name of the remote runner whose Secret this is, if it is one."""
    name: str = secret["metadata"]["name"]
    runner = name.removeprefix("anarchy-remote-")
    return runner if runner != name and _is_credential(settings, secret, "remote") else None


def matches_remote_secret(settings: Settings, secret: Json, token: str) -> bool:
    """Whether a remote runner's Secret holds the hash of this token."""
    return _is_credential(settings, secret, "remote") and is_token(token_digest(token), _value(secret, _HASH_KEY))


def _is_credential(settings: Settings, secret: Json, token_type: str) -> bool:
    # A finalizer must not put off a revocation.
    return labels_of(secret).get(settings.token_label) == token_type and not secret["metadata"].get("deletionTimestamp")


def _secret(settings: Settings, name: str, token_type: str, data: dict[str, str]) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": settings.namespace, "labels": {settings.token_label: token_type}},
        "immutable": True,
        "data": {key: base64.b64encode(value.encode()).decode() for key, value in data.items()},
    }


def _value(secret: Json, key: str) -> str:
    return base64.b64decode((secret.get("data") or {}).get(key) or "").decode(errors="replace")
