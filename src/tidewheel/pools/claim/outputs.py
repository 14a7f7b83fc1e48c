"""Copies the Secret values that a claim's summary refers to into the one Secret that claimants may read.

RBAC can name a Secret, but cannot select those that belong to claims. So a claimant who may not read a Secret sets
`spec.copyOutputs`. A summary can be made to name any Secret, and only one that is the claim's output is copied.
"""

import base64
from collections.abc import Sequence
from typing import Any

import tidewheel as tw
from tidewheel.helpers import Json, dig, encode_json
from tidewheel.objects.claim_outputs import OUTPUTS_SECRET, with_references
from tidewheel.pools.api.annotations import digest
from tidewheel.pools.api.conditions import NotReady, request_failed
from tidewheel.pools.api.fields import is_secret
from tidewheel.pools.api.references import is_object_name
from tidewheel.pools.guards.adoption import is_annotated_for
from tidewheel.pools.guards.baseline import baseline_context, is_named_after, trusted_states
from tidewheel.pools.rendering.context import TemplateContext
from tidewheel.pools.rendering.links import render_partially
from tidewheel.pools.rendering.summary import summary_provider, summary_scope
from tidewheel.pools.state.store import Store

_SECRET = "v1/Secret"


async def copy_outputs(
    store: Store, claim: Json, handle: Json, live_objects: Sequence[Json | None], is_ready: bool
) -> Json:
    """Copy the values, unless nothing has changed since the last time, and return the claim's `status.outputs`."""
    meta, wanted = claim["metadata"], referenced_keys(dig(handle, "status", "summary"))
    secrets = (each for each in live_objects if each and is_secret(each))
    own = {each["metadata"]["name"]: each for each in secrets if each["metadata"]["namespace"] == meta["namespace"]}
    versions = [own[name]["metadata"]["resourceVersion"] for name in wanted if name in own]
    # Other Secrets are not watched, so they are read again when the claim is edited and when it becomes ready.
    inputs = [meta["uid"], meta["generation"], is_ready, wanted, versions]
    # Until then, a missing Secret may come with any change of the resources.
    progress = [] if is_ready else [dig(each, "metadata", "resourceVersion") for each in live_objects]
    done, failed = digest(inputs), digest([inputs, progress])
    if dig(claim, "status", "outputs", "observedInputs") in (done, failed):
        return dict(claim["status"]["outputs"])
    try:
        data = {}
        for name, keys in wanted.items():
            secret = own.get(name) or await store.ctx.read(_SECRET, name, namespace=meta["namespace"])
            provider = summary_provider(handle, store.find_provider)
            # A missing Secret and a foreign one are refused alike, so that a claimant cannot find out which exist.
            if secret is None or not is_output(store.template_context(claim, handle), provider, live_objects, secret):
                why = "which does not exist or is not an output of this claim"
                raise NotReady("SecretMissing", f"The summary refers to the Secret {name}, {why}.")
            data[name] = {key: text for key, text in (secret.get("data") or {}).items() if key in keys}
        await _write_outputs(store, claim, data or None)
    except NotReady as problem:
        return {"observedInputs": failed, "reason": problem.reason, "message": problem.message}
    except tw.ApiError as error:
        if isinstance(error, tw.Conflict) or error.transient:
            raise
        message = f"The pools operator cannot copy the Secrets that the summary refers to. {error}"
        return {"observedInputs": failed, "reason": request_failed(error).reason, "message": message}
    return {"observedInputs": done, "secretName": OUTPUTS_SECRET, "key": meta["uid"]}


async def remove_outputs(store: Store, claim: Json) -> None:
    """Remove the claim's copies. A refusal is ignored, since the Secret goes with the last claim that owns it."""
    try:
        await _write_outputs(store, claim, None)
    except tw.ApiError as error:
        if isinstance(error, tw.Conflict) or error.transient:
            raise


def referenced_keys(summary: Any) -> dict[str, list[str]]:
    """The keys that a summary refers to, by the Secret's name. The client reports a malformed reference."""
    found: dict[str, list[str]] = {}

    def collect(reference: Any, _: str) -> None:
        name, key = dig(reference, "name"), dig(reference, "key")
        if isinstance(name, str) and isinstance(key, str) and is_object_name(name):
            found.setdefault(name, []).append(key)

    with_references(summary, collect)
    return found


def is_output(
    context: TemplateContext, provider: Json | None, live_objects: Sequence[Json | None], secret: Json
) -> bool:
    """Whether the Secret was made for this handle, or its provider chose it with no help from the claim."""
    handle, meta = context.handle, secret["metadata"]
    assert handle is not None
    name, uids = meta["name"], {each["metadata"]["uid"] for each in live_objects if each}
    is_owned = any(owner["uid"] in uids for owner in meta.get("ownerReferences") or ())
    if is_owned or is_named_after(name, handle, live_objects) or is_annotated_for(secret, handle, context.settings):
        return True
    if provider is None or name == OUTPUTS_SECRET:
        return False

    def is_in_baseline_summary(states: Sequence[Json | None]) -> bool:
        scope = summary_scope(baseline_context(context), provider, [{"state": each} for each in states])
        return name in referenced_keys(render_partially(scope, provider["spec"].get("statusSummaryTemplate") or {}))

    if is_in_baseline_summary([None] * len(live_objects)):
        return True
    is_new = meta["creationTimestamp"] >= handle["metadata"]["creationTimestamp"]
    return is_new and is_in_baseline_summary(trusted_states(context, live_objects))


async def _write_outputs(store: Store, claim: Json, data: Json | None) -> None:
    """Set the claim's key or remove it, and remove the keys of claims that no longer own the Secret."""
    meta = claim["metadata"]
    stored = await store.ctx.read(_SECRET, OUTPUTS_SECRET, namespace=meta["namespace"])
    owners = [each for each in dig(stored, "metadata", "ownerReferences") or () if each["uid"] != meta["uid"]]
    uids = {each["uid"] for each in owners}
    values: Json = {key: None for key in dig(stored, "data") or () if key not in uids}
    if data is not None:
        owners.append({**{key: claim[key] for key in ("apiVersion", "kind")}, "name": meta["name"], "uid": meta["uid"]})
        values[meta["uid"]] = base64.b64encode(encode_json(data)).decode()
    if stored is None and owners:
        metadata = {"name": OUTPUTS_SECRET, "namespace": meta["namespace"], "ownerReferences": owners}
        await store.ctx.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": values})
    elif stored is not None and owners:
        await store.ctx.patch(stored, {"metadata": {"ownerReferences": owners}, "data": values})
    elif stored is not None:
        await store.ctx.delete(stored, if_unchanged=True)
