"""Evaluates a claim's spec: what it asks for, and whether it may have that. No I/O.

A *provider claim* names a provider and gives parameters. A *listed claim* lists templates in `spec.resources`.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from tidewheel.helpers import Json, format_timestamp, omit_none
from tidewheel.pools.api.annotations import annotation, with_annotations, with_metadata
from tidewheel.pools.api.bindings import grant_of
from tidewheel.pools.api.conditions import NotReady
from tidewheel.pools.api.fields import accepted_values, entries_of, entry_key, needs_approval, status_of, with_spec
from tidewheel.pools.api.settings import PROVIDER
from tidewheel.pools.claim.permissions import by_name_denial, listing_denial, require_approval
from tidewheel.pools.guards.claim_fields import parameter_denials, template_denial
from tidewheel.pools.rendering import validation
from tidewheel.pools.rendering.context import TemplateContext
from tidewheel.pools.rendering.diffs import additions
from tidewheel.pools.rendering.lifespans import end_of
from tidewheel.pools.rendering.links import expand_links, limiting_providers, may_reach_limits, merge_entries
from tidewheel.pools.state.indexes import GetProviderIndex
from tidewheel.pools.templates import RenderClock

_MAX_ENTRIES = 100
_MAX_DEPTH = 64
_WANTS_TEXT = "parametersWantingText"
"""In a claim's status: the refused parameters that `tidewheel claim` may send again as text."""


@dataclass
class ClaimRequest:
    """What a claim asks for, after defaults and validation: its providers and entries, or why it may not have them."""

    claim: Json
    """The claim as it is to be stored, with defaults and the provider's labels."""
    status: Json
    """The stored status, with what has been decided here."""
    problem: NotReady | None = None
    """Why the claim may neither be bound nor pass changes on to its handle."""
    provider: Json | None = None
    """The provider that `spec.provider` names. None for a listed claim."""
    entries: list[Json] = field(default_factory=list)
    """The entries to give the handle. A bound provider claim has none here unless it adds some that are `limiting`."""
    limiting: list[Json] = field(default_factory=list)
    """The providers whose maximum lifespans come to hold with this request: linked ones, and those of added entries."""
    used: frozenset[str] = frozenset()
    """The providers that the claim is known to use, with all that its links pass through."""
    gained: frozenset[str] = frozenset()
    """Those of them that may be new to its handle, and whose limits must therefore allow one more claim."""

    @property
    def evaluated_claim(self) -> Json:
        """The claim with the status that has been decided here."""
        return {**self.claim, "status": self.status}


def check_claim_size(spec: Json) -> None:
    """Raise `NotReady` for a spec that is too long or deep. Each entry has its own budget, and merges recurse."""
    if len(spec.get("resources", ())) > _MAX_ENTRIES:
        raise NotReady("Invalid", f"spec.resources cannot have more than {_MAX_ENTRIES} entries.")
    level: list[Any] = [spec]
    for _ in range(_MAX_DEPTH):
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return
    raise NotReady("Invalid", f"The spec cannot be nested more than {_MAX_DEPTH} levels deep.")


def evaluate_claim(
    context: TemplateContext, provider_index: GetProviderIndex, *, is_approved: bool = True
) -> ClaimRequest:
    """Apply defaults to the context's claim, and check its validation, permissions and approval.

    `context.handle` is the handle that it is bound to. If `is_approved`, what that has already needs no approval.
    """
    assert context.claim is not None
    request, spec = ClaimRequest(context.claim, dict(status_of(context.claim))), context.claim["spec"]
    request.status.pop(_WANTS_TEXT, None)
    try:
        if ("provider" in spec) == bool(spec.get("resources")):
            raise NotReady("Invalid", "A ResourceClaim needs exactly one of spec.provider and spec.resources.")
        recorded = request.status.get("provider", {}).get("name")
        if recorded not in (None, spec.get("provider", {}).get("name")):
            raise NotReady("Invalid", f"spec.provider.name cannot change. It must stay {recorded}.")
        end_of(context.claim)  # It raises for a malformed time.
        evaluate = _evaluate_provider_claim if "provider" in spec else _evaluate_listed_claim
        evaluate(context, request, provider_index, is_approved and context.handle is not None)
    except NotReady as problem:
        request.problem = problem
    return request


def _evaluate_provider_claim(
    context: TemplateContext, request: ClaimRequest, provider_index: GetProviderIndex, is_approved: bool
) -> None:
    status, provider_ref = request.status, request.claim["spec"]["provider"]
    if context.handle is not None and "provider" not in status:
        _refuse_switch(context.handle, status, provider_ref["name"])
    request.provider = provider = context.provider(provider_ref["name"])
    if context.handle is None and (denial := by_name_denial(context, provider, provider_index)):
        raise NotReady("Forbidden", denial)
    if context.handle is None and "provider" not in status and status.pop("resources", None):
        status.pop("approval", None)  # It was given for the list that the claim had.
    status["provider"] = record = {**status.get("provider", {}), "name": provider_ref["name"]}
    labelled = with_metadata(request.claim, "labels", provider["spec"].get("resourceClaimLabels") or {})
    request.claim = with_annotations(labelled, provider["spec"].get("resourceClaimAnnotations") or {})
    claim = _with_init_timestamp(context, request.claim)
    context, given = replace(context, claim=claim), provider_ref.get("parameterValues") or {}
    values, errors = validation.resolve_parameters(context, provider, given, accepted_values(claim))
    to_approve, failure = [], None
    try:
        if not (errors := errors or parameter_denials(context, provider, given, values)):
            decided = {**status, "provider": {"name": provider_ref["name"], "parameterValues": values}}
            to_approve = _follow_links(replace(context, claim={**claim, "status": decided}), request, is_approved)
    except NotReady as problem:
        failure = problem
    added = [entry["name"] for entry in request.entries if "name" in entry] if is_approved else None
    to_approve = to_approve if is_approved else [provider, *to_approve]
    require_approval(status, to_approve, [given, added], is_addition=is_approved)
    request.claim = claim
    if errors:
        record["validationErrors"] = errors
        if names := validation.parameters_wanting_text(provider, given):
            status[_WANTS_TEXT] = names
        raise NotReady("Invalid", " ".join(errors))
    record.pop("validationErrors", None)
    if failure is not None:
        raise failure
    record["parameterValues"] = values
    if context.handle is None:
        status["resources"] = [_entry_status(entry) for entry in request.entries]


def _follow_links(context: TemplateContext, request: ClaimRequest, is_approved: bool) -> list[Json]:
    """Fill in the request's entries, and return the linked providers whose approval it may need."""
    root = request.provider
    assert root is not None
    if context.handle is not None and not may_reach_limits(context, root):
        return []
    expanded = expand_links(context, root, context.parameter_values)
    entries = [each.entry for each in expanded]
    request.used = request.gained = frozenset([root["metadata"]["name"]]).union(*(each.providers for each in expanded))
    if context.handle is None:
        request.entries, request.limiting = entries, limiting_providers(context, expanded, entries)
        return request.limiting
    stored = entries_of(context.handle)
    added = merge_entries(context, root, stored, entries)[len(stored) :]
    request.limiting = limiting_providers(context, expanded, added)
    request.entries = [*stored, *added] if request.limiting else []
    # New values may lead to an entry through other providers. With the same values, the handle has what it had.
    if accepted_values(request.claim) in (None, context.parameter_values):
        request.gained = frozenset(each["metadata"]["name"] for each in request.limiting)
    return request.limiting if is_approved else limiting_providers(context, expanded, entries)


def _refuse_switch(handle: Json, status: Json, name: str) -> None:
    """Refuse a provider that the claim was not bound for, since a bound claim counts as approved."""
    # Its author can try that between the taking of the handle and the first status, which records the provider.
    was_served = grant_of(handle) is not None or ("resourceHandle" in status and status.get("resources"))
    if was_served and (bound := handle["spec"].get("provider", {}).get("name")) != name:
        if bound is None:
            raise NotReady("Invalid", "A claim that was bound by spec.resources cannot change to spec.provider.")
        raise NotReady("Invalid", f"spec.provider.name cannot change. It must stay {bound}.")


def _evaluate_listed_claim(
    context: TemplateContext, request: ClaimRequest, provider_index: GetProviderIndex, is_approved: bool
) -> None:
    status, listed, settings = request.status, request.claim["spec"]["resources"], context.settings
    records = status.get("resources") or []
    bound = entries_of(context.handle) if context.handle else []
    _refuse_shifted(listed, bound)
    names = []
    for index, entry in enumerate(listed):
        known = (each[index] for each in (bound, records) if index < len(each) and "provider" in each[index])
        named = next(known, entry).get("provider", {}).get("name")
        names.append(named or _only_match(provider_index().matching(entry.get("template") or {}), index))
    providers = list(map(context.provider, names))
    entries = [{**entry, "provider": settings.ref(PROVIDER, name)} for entry, name in zip(listed, names, strict=True)]
    status["resources"] = list(map(_entry_status, entries))
    if records and any(map(needs_approval, providers[max(len(records), len(bound)) :])):
        status.pop("approval", None)  # It was given for the entries that there were.
    first = len(bound) if is_approved else 0
    if any(map(needs_approval, providers[first:])):
        asked = [first, _filled_templates(context, providers, entries)[first:]]
        require_approval(status, providers[first:], asked, is_addition=is_approved)
    if annotation(request.claim, settings.key("resource-claim-init-timestamp")) is None:
        for index, entry in enumerate(entries):
            entry["template"] = validation.with_defaults(context, providers[index], index, entry)
        request.claim = _with_init_timestamp(context, with_spec(request.claim, resources=entries))
        context = replace(context, claim=request.claim)
    request.entries = [{**entry, "template": entry.get("template") or {}} for entry in entries]
    request.limiting = providers[len(bound) :] if context.handle else []
    request.used = request.gained = frozenset(names)
    errors = []
    for index, (entry, provider) in enumerate(zip(request.entries, providers, strict=True)):
        existing = (bound[index].get("template") or {}) if index < len(bound) else None
        # What the handle has already stays, whatever the provider allows today.
        is_new = existing is None or any(additions(existing, entry["template"]))
        error = listing_denial(provider, provider_index, names) if is_new else None
        error = error or validation.template_error(context, provider, entry["template"])
        if error := error or (is_new and template_denial(context, provider, index, entry, existing or {})) or None:
            status["resources"][index]["validationError"] = error
            errors.append(f"spec.resources[{index}]: {error}")
    if errors:
        raise NotReady("Invalid", "; ".join(errors))


def _refuse_shifted(listed: list[Json], bound: list[Json]) -> None:
    """Refuse a list whose handle has lost an entry. Entries pair by position, so templates would shift."""
    for index, (entry, own) in enumerate(zip(listed, bound, strict=False)) if len(bound) < len(listed) else ():
        later = [(each.get("provider", {}).get("name"), each.get("name")) for each in listed[index:]]
        key = entry_key(own)
        if "provider" in entry and later[0] != key and key in later:
            raise NotReady("Invalid", f"spec.resources[{index}] was removed from the handle. Remove it here too.")


def _filled_templates(context: TemplateContext, providers: list[Json], entries: list[Json]) -> list[Json | None]:
    """The templates with defaults, as an approval covers them. None for one whose defaults use time or chance."""
    filled = []
    for index, (provider, entry) in enumerate(zip(providers, entries, strict=True)):
        clock = RenderClock(context.clock.now)
        template = validation.with_defaults(replace(context, clock=clock), provider, index, entry)
        filled.append(None if clock.volatile else template)
    return filled


def _with_init_timestamp(context: TemplateContext, claim: Json) -> Json:
    key = context.settings.key("resource-claim-init-timestamp")
    return with_annotations(claim, {key: annotation(claim, key) or format_timestamp(context.clock.now)})


def _entry_status(entry: Json) -> Json:
    return omit_none({"name": entry.get("name"), "provider": entry["provider"]})


def _only_match(names: list[str], index: int) -> str:
    if not names:
        raise NotReady("NoMatchingProvider", f"No ResourceProvider matches spec.resources[{index}].")
    if len(names) > 1:
        text = f"Several ResourceProviders match spec.resources[{index}]: {', '.join(names)}. Name one of them."
        raise NotReady("NoMatchingProvider", text)
    return names[0]
