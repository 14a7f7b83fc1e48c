"""What a claim asks for, and whether it may have it. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tidewheel.objects.codec import Json, present
from tidewheel.objects.timestamps import format_timestamp
from tidewheel.pools import _listed
from tidewheel.pools._diffs import additions
from tidewheel.pools._expansion import expand, provider_name
from tidewheel.pools._lifespans import time_in
from tidewheel.pools._marks import annotated, annotation, binding_of, with_metadata, with_spec
from tidewheel.pools._obstacles import Obstacle
from tidewheel.pools._parameters import resolve
from tidewheel.pools._scenes import Scene, accepted_values, title
from tidewheel.pools._settings import PROVIDER

_MOST_ENTRIES = 100
_DEEPEST = 64


@dataclass
class Request:
    claim: Json
    """As it is to be stored, with defaults and the provider's labels."""
    status: Json
    """The stored status, with what has been decided here."""
    obstacle: Obstacle | None = None
    """With one, the claim neither binds nor passes anything on."""
    provider: Json | None = None
    """That of a provider claim."""
    entries: list[Json] = field(default_factory=list)
    """Left empty for a provider claim that is bound, since its handle expands the provider."""
    warm_only: list[int] = field(default_factory=list)
    """The entries that can be had only from a handle that has all they ask for."""

    def is_covered_by(self, entries: list[Json]) -> bool:
        return all(
            index < len(entries)
            and not any(additions(entries[index].get("template", {}), self.entries[index]["template"]))
            for index in self.warm_only
        )

    def refuse_uncovered(self) -> Obstacle:
        index = self.warm_only[0]
        text = (
            f"ResourceProvider {provider_name(self.entries[index])} has rules for its parameters, so a template "
            "cannot choose other values than its defaults or a warm handle's. Use spec.provider."
        )
        self.status["resources"][index]["validationError"] = text
        return Obstacle("Invalid", text)


def check_size(spec: Json) -> None:
    """Each entry has a template budget of its own, and diffs and merges recurse."""
    if len(spec.get("resources", ())) > _MOST_ENTRIES:
        raise Obstacle("Invalid", f"spec.resources cannot have more than {_MOST_ENTRIES} entries.")
    level: list[Any] = [spec]
    for _ in range(_DEEPEST):
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return
    raise Obstacle("Invalid", f"The spec cannot be nested more than {_DEEPEST} levels deep.")


def consider(scene: Scene, matching: Callable[[Json], list[str]]) -> Request:
    """`scene.handle` is the handle that the claim is bound to. `matching` names the providers that match a template."""
    assert scene.claim is not None
    request, spec = Request(scene.claim, dict(scene.claim.get("status") or {})), scene.claim["spec"]
    try:
        if ("provider" in spec) == bool(spec.get("resources")):
            raise Obstacle("Invalid", "A ResourceClaim needs exactly one of spec.provider and spec.resources.")
        recorded = request.status.get("provider", {}).get("name")
        if recorded not in (None, spec.get("provider", {}).get("name")):
            raise Obstacle("Invalid", f"spec.provider.name cannot change. It must stay {recorded}.")
        time_in(spec.get("lifespan"), "end")
        if "provider" in spec:
            _by_provider(scene, request)
        else:
            _by_list(scene, request, matching)
    except Obstacle as obstacle:
        request.obstacle = obstacle
    return request


def _by_provider(scene: Scene, request: Request) -> None:
    status, use = request.status, request.claim["spec"]["provider"]
    if scene.handle is not None and "provider" not in status:
        _refuse_switch(scene.handle, status, use["name"])
    request.provider = provider = scene.provider(use["name"])
    if scene.handle is None and "provider" not in status and status.pop("resources", None):
        status.pop("approval", None)  # It was given for the list that the claim had.
    status["provider"] = record = {**status.get("provider", {}), "name": use["name"]}
    labelled = with_metadata(request.claim, "labels", provider["spec"].get("resourceClaimLabels") or {})
    request.claim = annotated(labelled, provider["spec"].get("resourceClaimAnnotations") or {})
    if scene.handle is None:
        _await_approval(status, [provider])
    request.claim = _initialised(scene, request.claim)
    scene = replace(scene, claim=request.claim)
    values, errors = resolve(scene, provider, use.get("parameterValues") or {}, accepted_values(request.claim))
    if errors:
        record["validationErrors"] = errors
        raise Obstacle("Invalid", " ".join(errors))
    record.pop("validationErrors", None)
    record["parameterValues"] = values
    if scene.handle is None:
        request.entries = expand(replace(scene, claim={**request.claim, "status": status}), provider, values)
        status["resources"] = [_record(entry) for entry in request.entries]


def _refuse_switch(handle: Json, status: Json, name: str) -> None:
    """A bound claim counts as approved, so it cannot turn to a provider that it was not bound for.

    Its author can try that between the taking of the handle and the first status, which records the provider.
    """
    was_served = binding_of(handle) is not None or ("resourceHandle" in status and status.get("resources"))
    if was_served and (bound := handle["spec"].get("provider", {}).get("name")) != name:
        if bound is None:
            raise Obstacle("Invalid", "A claim that was bound by spec.resources cannot change to spec.provider.")
        raise Obstacle("Invalid", f"spec.provider.name cannot change. It must stay {bound}.")


def _by_list(scene: Scene, request: Request, matching: Callable[[Json], list[str]]) -> None:
    status, listed, settings = request.status, request.claim["spec"]["resources"], scene.settings
    records = status.get("resources") or []
    bound = scene.handle["spec"].get("resources") or [] if scene.handle else []
    names = []
    for index, entry in enumerate(listed):
        known = (each[index] for each in (bound, records) if index < len(each) and "provider" in each[index])
        named = next(known, entry).get("provider", {}).get("name")
        names.append(named or _listed.only_match(matching(entry.get("template") or {}), index))
    providers = list(map(scene.provider, names))
    entries = [{**entry, "provider": settings.ref(PROVIDER, name)} for entry, name in zip(listed, names, strict=True)]
    status["resources"] = list(map(_record, entries))
    if records and any(map(_needs_approval, providers[max(len(records), len(bound)) :])):
        status.pop("approval", None)  # It was given for the entries that there were.
    _await_approval(status, providers[len(bound) :])
    if annotation(request.claim, settings.key("resource-claim-init-timestamp")) is None:
        for index, entry in enumerate(entries):
            entry["template"] = _listed.with_defaults(scene, providers[index], index, entry)
        request.claim = _initialised(scene, with_spec(request.claim, resources=entries))
        scene = replace(scene, claim=request.claim)
    request.entries = [{**entry, "template": entry.get("template") or {}} for entry in entries]
    _validate(scene, request, providers)
    if scene.handle is not None and not request.is_covered_by(bound):
        raise request.refuse_uncovered()


def _validate(scene: Scene, request: Request, providers: list[Json]) -> None:
    errors = []
    for index, (entry, provider) in enumerate(zip(request.entries, providers, strict=True)):
        if (error := _listed.validation_error(scene, provider, entry["template"])) is not None:
            request.status["resources"][index]["validationError"] = error
            errors.append(f"spec.resources[{index}]: {error}")
        elif _listed.skips_rules(scene, provider, entry["template"]):
            request.warm_only.append(index)
    if errors:
        raise Obstacle("Invalid", "; ".join(errors))


def _needs_approval(provider: Json) -> bool:
    return bool(provider["spec"].get("approval", {}).get("required"))


def _await_approval(status: Json, providers: list[Json]) -> None:
    if (provider := next(filter(_needs_approval, providers), None)) is None:
        return
    pending = {"state": "pending", "message": provider["spec"]["approval"].get("pendingMessage") or "Approval pending."}
    approval = status.setdefault("approval", pending)
    if approval["state"] == "rejected":
        raise Obstacle("Rejected", f"The claim was rejected. {approval.get('message', '')}".strip())
    if approval["state"] != "approved":
        text = approval.get("message") or f"{title(provider)} requires approval."
        raise Obstacle("ApprovalPending", text, stalled=False)


def _initialised(scene: Scene, claim: Json) -> Json:
    key = scene.settings.key("resource-claim-init-timestamp")
    return annotated(claim, {key: annotation(claim, key) or format_timestamp(scene.moment.now)})


def _record(entry: Json) -> Json:
    return present({"name": entry.get("name"), "provider": entry["provider"]})
