"""What a handle looks like once it is a claim's. No I/O."""

import hashlib
from dataclasses import replace
from datetime import datetime

from tidewheel.objects.codec import Json, encode_sorted, present
from tidewheel.objects.overlays import overlaid
from tidewheel.objects.patches import same
from tidewheel.objects.timestamps import format_timestamp
from tidewheel.pools import _lifespans
from tidewheel.pools._expansion import identity, provider_name
from tidewheel.pools._marks import POOLED, UNCLAIMED, annotated, held, with_binding, with_spec
from tidewheel.pools._requests import Request
from tidewheel.pools._scenes import Scene, accepted_values, vars_of
from tidewheel.pools._settings import CLAIM, HANDLE, Settings


def blank_handle(settings: Settings, name: str, labels: Json, spec: Json) -> Json:
    labels = {settings.key(key): value for key, value in labels.items()}
    metadata = {"name": name, "generateName": "guid-", "namespace": settings.namespace, "labels": labels}
    body = {"apiVersion": settings.api_version, "kind": HANDLE, "metadata": metadata, "spec": present(spec)}
    return held(body, settings)


def made_for(scene: Scene, request: Request, name: str, now: datetime) -> Json:
    meta = request.claim["metadata"]
    providers = [request.provider] if request.provider else [scene.provider(provider_name(e)) for e in request.entries]
    variables = {} if request.provider else {key: value for each in providers for key, value in vars_of(each).items()}
    lifespan = _lifespans.for_new_handle(
        _lifespans.provider_limits(scene, providers), requested_end(request.claim), now
    )
    labels = {"resource-claim-name": meta["name"], "resource-claim-namespace": meta["namespace"]}
    handle = blank_handle(scene.settings, name, labels, {"vars": variables or None, "lifespan": lifespan or None})
    return _bound(scene.settings, handle, request, now)


def taken_by(scene: Scene, request: Request, handle: Json, now: datetime) -> Json:
    entries = [
        present({**own, "name": asked.get("name")})
        for own, asked in zip(handle["spec"].get("resources") or (), request.entries, strict=False)
    ]
    handle = annotated(held(with_spec(handle, resources=entries), scene.settings), {POOLED: None, UNCLAIMED: None})
    handle = _bound(scene.settings, handle, request, now)
    limits = _lifespans.handle_limits(replace(scene, handle=handle), request.provider)
    end = _lifespans.end_on_binding(limits, requested_end(request.claim), now)
    return handle if end is None else with_end(handle, end)


def with_changes(handle: Json, request: Request) -> Json:
    """With what the claim asks for. A provider's templates are left to the handle, so that they have one writer."""
    entries = list(handle["spec"].get("resources") or ())
    for index, (own, asked) in enumerate(zip(entries, () if request.provider else request.entries, strict=False)):
        if not same(template := overlaid(own.get("template", {}), asked["template"]), own.get("template", {})):
            entries[index] = {**own, "template": template}
    entries += request.entries[len(entries) :]
    return with_spec(handle, provider=request.claim["spec"].get("provider"), resources=entries or None)


def with_end(handle: Json, end: datetime) -> Json:
    return with_spec(handle, lifespan={**handle["spec"].get("lifespan", {}), "end": format_timestamp(end)})


def requested_end(claim: Json) -> datetime | None:
    return _lifespans.time_in(claim["spec"].get("lifespan"), "end")


def inputs_of(claim: Json, handle: Json) -> str:
    """A digest of what the claim has asked of the resources. The handle shows it once they have it."""
    spec = handle["spec"]
    listed = (
        [] if "provider" in spec else [(identity(each), each.get("template")) for each in spec.get("resources", ())]
    )
    inputs = [claim["metadata"]["uid"], accepted_values(claim), spec.get("provider"), listed]
    return hashlib.blake2b(encode_sorted(inputs), digest_size=8).hexdigest()


def _bound(settings: Settings, handle: Json, request: Request, now: datetime) -> Json:
    meta = request.claim["metadata"]
    handle = with_spec(handle, resourceClaim=settings.ref(CLAIM, meta["name"], meta["namespace"]))
    return with_changes(with_binding(handle, meta["uid"], format_timestamp(now)), request)
