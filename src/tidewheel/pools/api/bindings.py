"""How a claim and its handle record that they are bound, and what the claim was granted.

The *grant* is the handle's record of the claim's provider, parameters and start. A claim's author can replace the claim
with a copy that has no status. The copy takes the grant from the handle, so it has the same limits as the original.
"""

from datetime import datetime
from typing import NamedTuple

from tidewheel.helpers import Json, dig, format_timestamp, json_equal, omit_none
from tidewheel.pools.api.annotations import BINDING, annotation, digest, with_annotations, with_metadata
from tidewheel.pools.api.conditions import stored_problem
from tidewheel.pools.api.fields import accepted_values, entries_of, entry_key, is_bound, status_of
from tidewheel.pools.api.settings import Settings

GRANTED = "granted"
"""The field of a handle's status that holds the grant."""
OBSERVED_INPUTS = "observedInputs"
"""In a handle's status: the `inputs_digest` that its resources have received. Until then, a claim's may have it."""


class Binding(NamedTuple):
    """The content of a handle's binding annotation."""

    claim_uid: str
    start: str
    handle_uid: str = ""


def binding_of(handle: Json) -> Binding | None:
    """The binding that we recorded. A restored copy of the handle has none, since its claim may be a copy too."""
    parts = (annotation(handle, BINDING) or "").split()
    binding = Binding(*parts) if len(parts) in (2, 3) else None
    return binding if binding and binding.handle_uid in ("", handle["metadata"].get("uid")) else None


def with_binding(handle: Json, claim_uid: str, start: str) -> Json:
    """A copy of the handle with the binding annotation."""
    return with_annotations(handle, {BINDING: f"{claim_uid} {start} {handle['metadata'].get('uid', '')}".strip()})


def with_claim_labels(handle: Json, settings: Settings) -> Json:
    """A copy of a bound handle with the labels that name its claim."""
    ref = handle["spec"]["resourceClaim"]
    labels = {settings.key(f"resource-claim-{field}"): ref[field] for field in ("name", "namespace")}
    return with_metadata(handle, "labels", labels)


def belongs_to(handle: Json, claim: Json) -> bool:
    """Whether the handle is bound to this very claim, and not to an earlier one of its name."""
    ref, meta = handle["spec"].get("resourceClaim") or {}, claim["metadata"]
    if (ref.get("namespace"), ref.get("name")) != (meta["namespace"], meta["name"]):
        return False
    binding = binding_of(handle)
    return binding is None or binding.claim_uid == meta["uid"] or handle_in_status(claim) == handle["metadata"]["name"]


def handle_in_status(claim: Json) -> str | None:
    """The name of the handle that the claim's status shows."""
    name: str | None = status_of(claim).get("resourceHandle", {}).get("name")
    return name or None


def is_detached(claim: Json) -> bool:
    """Whether `autoDetach` has taken the claim's handle away."""
    return bool(status_of(claim).get("resourceHandle", {}).get("detached"))


def inputs_digest(claim: Json, handle: Json) -> str:
    """A digest of what the claim asks of the resources. It is `OBSERVED_INPUTS` once they have it."""
    entries = [] if "provider" in handle["spec"] else entries_of(handle)
    listed = [(entry_key(each), each.get("template")) for each in entries]
    return digest([claim["metadata"]["uid"], accepted_values(claim), handle["spec"].get("provider"), listed])


def grant_of(handle: Json, claim: Json | None = None) -> Json | None:
    """The grant as it should be stored. Only a claim that shows this handle in its status can change it."""
    if not is_bound(handle):
        return None
    if claim is not None and handle_in_status(claim) == handle["metadata"]["name"]:
        lifespan = {**first_ready_of(handle), **claim["status"].get("lifespan", {})}
        return _grant(lifespan, claim["status"].get("provider"))
    if isinstance(stored := dig(handle, "status", GRANTED), dict):
        return stored
    if (binding := binding_of(handle)) is None:
        return None
    provider_ref = handle["spec"].get("provider")
    return _grant({"start": binding.start}, provider_ref and {"parameterValues": {}, **provider_ref})


def is_implied(grant: Json | None, handle: Json) -> bool:
    """Whether the handle's binding and spec say all that the grant does, so that it need not be stored."""
    if GRANTED in status_of(handle) or (implied := grant_of(handle)) is None:
        return False
    # A claim whose handle is ready when it is bound counts as ready from its start.
    start = implied["lifespan"]["start"]
    return grant in (implied, {**implied, "lifespan": {"start": start, "firstReady": start}})


def is_as_warm(handle: Json, status: Json) -> bool:
    """Whether the handle is ready, and this status adds only the records of a claim to the one that it has."""
    without_records = {field: value for field, value in status.items() if field not in (GRANTED, OBSERVED_INPUTS)}
    return stored_problem(handle) is None and json_equal(without_records, status_of(handle))


def first_ready_of(handle: Json) -> Json:
    """The grant's `firstReady`, as a part of a lifespan."""
    return omit_none({"firstReady": dig(handle, "status", GRANTED, "lifespan", "firstReady")})


def with_first_ready(grant: Json, now: datetime) -> Json:
    """The grant with `firstReady`, so that ignoring a claim cannot put off the start of its maximum."""
    return {**grant, "lifespan": {"firstReady": format_timestamp(now), **grant.get("lifespan", {})}}


def with_grant(claim: Json, handle: Json) -> Json:
    """The claim with the handle's grant in its status, unless that shows a handle already."""
    if handle_in_status(claim) or (grant := grant_of(handle)) is None:
        return claim
    granted = {field: grant.get(field) for field in ("lifespan", "provider")}
    return {**claim, "status": omit_none({**status_of(claim), **granted})}


def _grant(lifespan: Json, provider: Json | None) -> Json:
    times = omit_none({field: lifespan.get(field) for field in ("start", "firstReady")})
    provider_ref = provider and omit_none({field: provider.get(field) for field in ("name", "parameterValues")})
    return omit_none({"lifespan": times, "provider": provider_ref})
