"""What a claim may do: which providers it may use, whether it is approved, and what its conditions may read."""

from collections.abc import Collection, Sequence

from tidewheel.helpers import Json
from tidewheel.pools.api.annotations import digest
from tidewheel.pools.api.conditions import NotReady
from tidewheel.pools.api.fields import needs_approval, provider_title
from tidewheel.pools.rendering.context import TemplateContext
from tidewheel.pools.rendering.diffs import Path, select_paths
from tidewheel.pools.rendering.links import is_limiting
from tidewheel.pools.rendering.validation import validated_names
from tidewheel.pools.state.indexes import GetProviderIndex
from tidewheel.pools.templates import TemplateError, TemplateScope, compile_condition

# A provider that has one of these was written for claims of its own.
_FOR_CLAIMS = ("approval", "lifespan", "statusSummaryTemplate", "resourceClaimLabels", "resourceClaimAnnotations")
_FOR_LISTED_CLAIMS = ("match", "validation", "default")

_APPROVAL_FOR = "approvalFor"

# A claim's author writes its conditions and sees whether they hold, so they read only what the claim shows anyway.
_READABLE_OF_HANDLE = ("name", "namespace", "guid", "uid", "creation_timestamp", "parameter_values", "status")
_READABLE: tuple[Path, ...] = (
    *((name,) for name in ("metadata", "spec", "status", "resource_claim")),
    *(("resource_handle", name) for name in _READABLE_OF_HANDLE),
    ("resource_handle", "spec", "lifespan", "end"),
    *((each, "metadata", name) for each in ("resource_handle", "resource_provider") for name in ("name", "namespace")),
    ("resource_provider", "name"),
    ("resource_provider", "namespace"),
)


def by_name_denial(context: TemplateContext, provider: Json, index: GetProviderIndex) -> str | None:
    """Why a claim may not name this provider in `spec.provider`, if it may not."""
    spec, name = provider["spec"], provider["metadata"]["name"]
    if (is_allowed := spec.get("claims", {}).get("byName")) is False:
        is_closed = spec["claims"].get("listed") is False
        return f"{provider_title(provider)} {'takes no new claims' if is_closed else 'cannot be claimed by name'}."
    if is_allowed or any(map(spec.get, _FOR_CLAIMS)) or not (parents := index().linking_to(name)):
        return None
    if spec.get("parameters") and not _has_limiting_ancestor(context, name, index):
        return None
    return _link_only_message(provider, parents, "byName")


def listing_denial(provider: Json, index: GetProviderIndex, listed: Collection[str]) -> str | None:
    """Why a claim that lists these providers may not have an entry of this one, if it may not."""
    spec = provider["spec"]
    if (is_allowed := spec.get("claims", {}).get("listed")) is False:
        return f"{provider_title(provider)} takes no listed claims."
    if (spec.get("parameters") or "definition" in spec.get("template", {})) and not spec.get("validation"):
        return f"{provider_title(provider)} has no validation for listed templates. Claim it with spec.provider."
    if is_allowed or any(map(spec.get, (*_FOR_CLAIMS, *_FOR_LISTED_CLAIMS))):
        return None
    parents = index().linking_to(provider["metadata"]["name"])
    return _link_only_message(provider, parents, "listed") if parents and set(parents).isdisjoint(listed) else None


def _has_limiting_ancestor(context: TemplateContext, name: str, index: GetProviderIndex) -> bool:
    seen, unvisited = {name}, index().linking_to(name)
    while unvisited:
        if (each := unvisited.pop()) not in seen:
            seen.add(each)
            if is_limiting(provider := context.provider(each)) or validated_names(provider):
                return True
            unvisited += index().linking_to(each)
    return False


def _link_only_message(provider: Json, parents: list[str], field: str) -> str:
    remedy = f"To be claimed on its own, it needs claims.{field}: true."
    return f"{provider_title(provider)} is a part of {parents[0]}, so claim that. {remedy}"


def require_approval(status: Json, providers: Sequence[Json], asked: object, *, is_addition: bool) -> None:
    """Update the approval in `status`, and raise `NotReady` unless what is `asked` for has been approved.

    An approval counts for what the claim asked while it was pending. One that was given before the operator had noted
    that counts for the claim as it is first seen, but not for an addition to a bound claim.
    """
    if not (requiring := list(filter(needs_approval, providers))):
        return
    covers = digest([sorted({each["metadata"]["name"] for each in requiring}), asked])
    is_outdated = status.get(_APPROVAL_FOR, None if is_addition else covers) != covers
    if is_outdated and status.get("approval", {}).get("state") == "approved":
        del status["approval"]
    status[_APPROVAL_FOR] = covers
    message = requiring[0]["spec"]["approval"].get("pendingMessage") or "Approval pending."
    approval = status.setdefault("approval", {"state": "pending", "message": message})
    if approval["state"] == "rejected":
        raise NotReady("Rejected", f"The claim was rejected. {approval.get('message', '')}".strip())
    if approval["state"] != "approved":
        text = approval.get("message") or f"{provider_title(requiring[0])} requires approval."
        raise NotReady("ApprovalPending", text, stalled=False)


def auto_condition_holds(context: TemplateContext, provider: Json | None, when: str) -> bool:
    """Evaluate `autoDelete.when` or `autoDetach.when`. Raises `TemplateError` if it reads anything private."""
    # Were that only undefined, a condition such as `status.phase != wanted` would delete its claim.
    assert context.claim_data is not None
    for path in sorted(compile_condition(when, untrusted=True).reads):
        if not any(path[: len(each)] == each for each in _READABLE):
            text = f"a claim cannot read {'.'.join(path)}"
            raise TemplateError(text, public=text)
    own = {part: context.claim_data[part] for part in ("metadata", "spec", "status")}
    scope = TemplateScope(context.clock, None, select_paths({**context.objects(provider), **own}, _READABLE))
    return scope.holds(when, untrusted=True)
