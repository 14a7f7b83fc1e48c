"""Reads the Secrets that a summary refers to, with the claimant's own permissions and in the claim's own namespace.

A claimant who may not read them has the operator copy the values to the one Secret that the claimant role can read.
"""

import base64
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from tidewheel.claims.connection import ClusterConnection, with_retries
from tidewheel.claims.summary import SecretKey, secret_keys, with_secrets
from tidewheel.claims.types import ClaimFailed
from tidewheel.client.errors import Forbidden, NotFound
from tidewheel.objects.claim_outputs import OUTPUTS_SECRET
from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.paths import dig
from tidewheel.objects.resources import SECRETS


async def resolve_summary(
    cluster: ClusterConnection,
    claim: Json,
    retry_seconds: float,
    ask_for_copies: Callable[[], Awaitable[Json]],
    *,
    is_new: bool = False,
) -> Json:
    """The claim's summary with its references resolved.

    `ask_for_copies` returns the claim once that is answered. With `is_new`, any copies are fresh and are read first.
    """
    namespace = claim["metadata"]["namespace"]

    async def data_of(name: str) -> Json | None:
        try:
            secret = await with_retries(partial(cluster.request, "GET", SECRETS.path(namespace, name)), retry_seconds)
        except NotFound:
            return None
        return secret.get("data") or {}

    async def copies() -> Json | None:
        copy = dig(await data_of(OUTPUTS_SECRET), claim["metadata"]["uid"])
        return None if copy is None else dict(decode_json(base64.b64decode(copy)))

    async def originals() -> Json:
        data = {}
        for name in dict.fromkeys(each.name for each in secret_keys(summary)):
            if (found := await data_of(name)) is None:
                text = f"The summary refers to the Secret {name}, which does not exist in the namespace {namespace}."
                raise ClaimFailed(f"{text} Its provider must make it before the claim is ready.", "SecretMissing")
            data[name] = found
        return data

    summary, data = dig(claim, "status", "summary") or {}, None
    if is_new and secret_keys(summary) and dig(claim, "status", "outputs", "key"):
        with suppress(Forbidden):
            data = await copies()
    try:
        data = data or await originals()
    except Forbidden as forbidden:
        try:
            await copies()
        except Forbidden:
            raise forbidden from None
        claim = await ask_for_copies()
        data = await copies()
        if "reason" in (outputs := dig(claim, "status", "outputs") or {}):
            raise ClaimFailed(outputs["message"], outputs["reason"]) from None
        if data is None:
            raise
        summary = dig(claim, "status", "summary") or {}
    result: Json = with_secrets(summary, partial(_value, data, namespace))
    return result


def _value(data: Json, namespace: str, wanted: SecretKey) -> str:
    text = f"The summary refers to the key {wanted.key!r} of the Secret {namespace}/{wanted.name}"
    if wanted.key not in data.get(wanted.name, ()):
        raise ClaimFailed(f"{text}, which has no such key.", "SecretMissing")
    try:
        return base64.b64decode(data[wanted.name][wanted.key] or "").decode()
    except UnicodeDecodeError:
        pass  # Raised out here, since that error carries the value.
    raise ClaimFailed(f"{text}, whose value is not UTF-8 text.", "BadSummary")
