"""Small accessors for the fields of providers, claims and handles."""

from typing import Any

from tidewheel.helpers import Json, omit_none
from tidewheel.pools.api.settings import Settings

FIRST_VERSION_FIELD = "firstVersion"
"""In a handle's status: what the annotation `FIRST_VERSION` says, if the handle began with a first intent."""
SUMMARY_FAILED = "summaryFailed"
"""In the status of a handle or a claim that has a warning: whether the summary failed, and so is out of date."""


def status_of(body: Json) -> Json:
    """The object's status, which is empty if it has none."""
    return body.get("status") or {}


def entries_of(handle: Json) -> list[Json]:
    """A handle's entries: the items of `spec.resources`, each of which stands for one Kubernetes object."""
    return handle["spec"].get("resources") or []


def is_bound(handle: Json) -> bool:
    """Whether the handle names a claim."""
    return "resourceClaim" in handle["spec"]


def links_of(provider: Json) -> list[Json]:
    """A provider's links to the providers whose resources come before its own."""
    return provider["spec"].get("linkedResourceProviders") or []


def provider_title(provider: Json) -> str:
    """What messages call the provider."""
    return f"ResourceProvider {provider['metadata']['name']}"


def vars_of(provider: Json | None) -> Json:
    """The provider's variables for templates."""
    return (provider and provider["spec"].get("vars")) or {}


def renders_overrides(provider: Json) -> bool:
    """Whether the provider's `override` and `default` are templates."""
    return bool(provider["spec"].get("template", {}).get("enable"))


def is_secret(live: Json) -> bool:
    """Whether the object, or the reference, is of the kind Secret."""
    return (live["apiVersion"], live["kind"]) == ("v1", "Secret")


def guid_of(handle: Json) -> str:
    """The handle's name without its prefix."""
    name: str = handle["metadata"]["name"]
    prefix = handle["metadata"].get("generateName")
    return name.removeprefix(prefix if prefix and name.startswith(prefix) else "guid-")


def accepted_values(claim: Json) -> Json | None:
    """The claim's last parameter values that passed validation, if any have."""
    values: Json | None = status_of(claim).get("provider", {}).get("parameterValues")
    return values


def provider_name(entry: Json) -> str:
    """The name of an entry's provider."""
    name: str = entry["provider"]["name"]
    return name


def root_providers(spec: Json) -> list[str]:
    """The providers that the spec of a pool or a handle names, without those that they link to."""
    return [spec["provider"]["name"]] if "provider" in spec else list(map(provider_name, spec.get("resources") or ()))


def entry_key(entry: Json) -> tuple[str, Any]:
    """What identifies an entry within its handle: its provider and its name."""
    return provider_name(entry), entry.get("name")


def link_name(link: Json) -> str:
    """The name of the entry that a link adds."""
    return str(link.get("resourceName") or link["name"])


def needs_approval(provider: Json) -> bool:
    """Whether the provider's claims must be approved."""
    return bool(provider["spec"].get("approval", {}).get("required"))


def pool_of(handle: Json, settings: Settings) -> str | None:
    """The name of the pool that made the handle, if one did."""
    labelled = (handle["metadata"].get("labels") or {}).get(settings.key("resource-pool-name"))
    name: str | None = handle["spec"].get("resourcePool", {}).get("name", labelled)
    return name


def scaling_of(handle: Json, settings: Settings) -> str | None:
    """The name of the scaling that asked for the handle, if one did."""
    name: str | None = (handle["metadata"].get("labels") or {}).get(settings.key("resource-pool-scaling-name"))
    return name


def with_spec(body: Json, **fields: Any) -> Json:
    """A copy with these fields in the spec. None removes a field."""
    return {**body, "spec": omit_none({**body["spec"], **fields})}


def read_count(status: Json, field: str) -> int:
    """A counter in a status, or 0 if it is anything else. No schema covers our own fields."""
    value = status.get(field)
    return value if type(value) is int and 0 <= value < 2**53 else 0
