"""Reads the Secrets that a summary refers to, with the claimant's own rights and in the claim's own namespace."""

import base64
from collections.abc import Mapping
from functools import partial
from typing import Any

from tidewheel.claims._errors import ClaimFailed
from tidewheel.claims._site import Site, persist
from tidewheel.claims._summary import SecretKey, secret_keys, with_secrets
from tidewheel.client.errors import NotFound
from tidewheel.objects.codec import Json, decode
from tidewheel.objects.resources import SECRETS


async def resolved(site: Site, summary: Mapping[str, Any], patience: float) -> Json:
    data: dict[str, Json] = {}
    for name in dict.fromkeys(each.name for each in secret_keys(summary)):
        try:
            reply = await persist(partial(site.client.request, "GET", SECRETS.path(site.namespace, name)), patience)
        except NotFound:
            text = f"The summary refers to the Secret {name}, which does not exist in the namespace {site.namespace}."
            raise ClaimFailed(f"{text} Its provider must make it before the claim is ready.", "SecretMissing") from None
        data[name] = decode(reply).get("data") or {}

    def read(wanted: SecretKey) -> str:
        text = f"The summary refers to the key {wanted.key!r} of the Secret {site.namespace}/{wanted.name}"
        if wanted.key not in data[wanted.name]:
            raise ClaimFailed(f"{text}, which has no such key.", "SecretMissing")
        try:
            return base64.b64decode(data[wanted.name][wanted.key] or "").decode()
        except UnicodeDecodeError:
            pass  # Raised out here, since that error carries the value.
        raise ClaimFailed(f"{text}, whose value is not UTF-8 text.", "BadSummary")

    result: Json = with_secrets(summary, read)
    return result
