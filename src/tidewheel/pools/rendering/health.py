"""Works out the health and readiness of a handle from those of its resources."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidewheel import readiness
from tidewheel.helpers import Json, find_condition, omit_none
from tidewheel.pools.api.conditions import WAITING_FOR_CLAIM, NotReady, is_warm
from tidewheel.pools.api.fields import entries_of, is_bound, provider_name, provider_title
from tidewheel.pools.api.finalizers import is_deleting
from tidewheel.pools.api.references import references_of, resource_statuses
from tidewheel.pools.rendering.context import FindProvider, TemplateContext, safe_message
from tidewheel.pools.rendering.links import DependencyNotReady
from tidewheel.pools.templates import TemplateError


@dataclass
class ManagedResource:
    """One entry of a handle, with what this reconcile has found out about its object."""

    index: int
    name: str | None
    provider: Json | None
    reference: Json | None
    before: Json
    """Its item in the handle's stored status."""
    live: Json | None = None
    problem: NotReady | None = None
    is_known: bool = True
    """False if the server would not say whether the object exists."""
    by_kind: readiness.Verdict | None = None
    """What the rules for its kind say, given its CRD or class. The object alone is enough to see a failure."""
    is_exempt: bool = False
    """Whether it was handed over before those rules applied, and so need not pass them."""

    @property
    def title(self) -> str:
        """What messages call it."""
        if self.reference is None:
            return f"Resource {self.name or self.index}"
        return f"{self.reference['kind']} {self.reference['name']}"


def managed_resources(handle: Json, find: FindProvider) -> list[ManagedResource]:
    """The handle's entries, with nothing yet known of their live objects."""
    before, entries = dict(enumerate(resource_statuses(handle))), enumerate(entries_of(handle))
    return [
        ManagedResource(index, entry.get("name"), find(provider_name(entry)), reference, before.get(index, {}))
        for (index, entry), reference in zip(entries, references_of(handle), strict=True)
    ]


class Health(NamedTuple):
    """The results of one resource's checks. None means that there is no check, or that it failed to run."""

    healthy: bool | None
    ready: bool | None
    problem: NotReady | None = None
    warning: str = ""


def handle_health(
    context: TemplateContext, resources: Sequence[ManagedResource], problem: NotReady | None
) -> tuple[Json, NotReady | None, str]:
    """The status fields, why the handle is not ready, and any warning. `problem` is the handle's own."""
    shown, problems, warnings = [], [problem], []
    for resource, cause in zip(resources, _root_causes(resources), strict=True):
        health = resource_health(context, resource)
        waiting_for = resource.problem.waiting_for if isinstance(resource.problem, DependencyNotReady) else None
        entry = {"name": resource.name, "reference": resource.reference, "waitingFor": waiting_for}
        shown.append(omit_none({**entry, "healthy": health.healthy, "ready": health.ready}))
        if (worst := _worst_of([cause, health.problem])) is not None:
            problems.append(NotReady(worst.reason, f"{resource.title}: {worst.message}", stalled=worst.stalled))
        if health.warning:
            warnings.append(f"{resource.title}: {health.warning}")
    outcome = {name: _overall([each.get(name) for each in shown]) for name in ("healthy", "ready")}
    if problem is not None and not shown:
        outcome = {"healthy": None, "ready": False}
    return {**outcome, "resources": shown}, _worst_of(problems), " ".join(warnings)


def _root_causes(resources: Sequence[ManagedResource]) -> Iterator[NotReady | None]:
    """Each resource's problem, where waiting for a resource that needs a claim counts as waiting for a claim."""
    need_a_claim: set[int] = set()
    for resource in resources:
        found = resource.problem
        if isinstance(found, DependencyNotReady) and (is_warm(found) or found.missing in need_a_claim):
            need_a_claim.add(resource.index)
            found = NotReady(WAITING_FOR_CLAIM, found.message, stalled=False)
        yield found


def resource_health(context: TemplateContext, resource: ManagedResource) -> Health:
    """Run the provider's checks on one resource. Without a `readinessCheck`, the rules for its kind decide."""
    provider, live = resource.provider, resource.live
    missing = None if resource.problem else NotReady("ResourceMissing", "It does not exist yet.", stalled=False)
    if not resource.is_known or (live and not provider):
        return Health(resource.before.get("healthy"), resource.before.get("ready"), missing)
    if not live or not provider:
        return Health(None, False, missing)
    healthy, error = _run_check(context, provider, "healthCheck", live)
    if healthy is False:
        return Health(False, False, NotReady("Unhealthy", _own_account(live) or "Its healthCheck is false."))
    warning = error and f"Its healthCheck {error}"
    # An unbound handle with a resource that is going or has failed counts as unhealthy, so that nobody is given it.
    if_failed = False if context.handle and not is_bound(context.handle) else healthy
    if is_deleting(live):
        return Health(if_failed, False, NotReady("ResourceMissing", "It is being deleted.", stalled=False), warning)
    if provider["spec"].get("readinessCheck"):
        ready, failure = _run_check(context, provider, "readinessCheck", live)
        why = f"Its readinessCheck {failure}" if failure else _own_account(live) or "Its readinessCheck is false."
        problem = NotReady("NotReady", why, stalled=False)
        return Health(healthy, ready, None if ready else problem, warning)
    if (verdict := resource.by_kind or readiness.assess(live)).state == "ready":
        return Health(healthy, None, None, warning)
    why = (verdict.message or verdict.reason).rstrip(".")
    if resource.is_exempt:
        exemption = f"It counts as ready, as it did before the operator's upgrade, although {why}."
        return Health(healthy, None, None, f"{warning} {exemption}".strip())
    if verdict.reason == "NoStatus":
        why += f'. If none ever does for this kind, {provider_title(provider)} needs readinessCheck: "true"'
    if verdict.state == "failed":
        return Health(if_failed, False, NotReady("ResourceFailed", f"It has failed: {why}."), warning)
    return Health(healthy, None, NotReady("NotReady", f"It is not ready: {why}.", stalled=False), warning)


def _own_account(live: Json) -> str:
    """What the resource's `Ready` condition says is wrong. Its claim shows all of its status anyway."""
    ready = find_condition(live, "Ready")
    return str(ready["message"]) if ready.get("status") == "False" and ready.get("message") else ""


def _overall(values: Sequence[bool | None]) -> bool | None:
    return False if False in values else None if None in values else True


def _worst_of(problems: Sequence[NotReady | None]) -> NotReady | None:
    found = filter(None, problems)
    return min(found, key=lambda each: (not each.stalled, each.reason == WAITING_FOR_CLAIM), default=None)


def _run_check(context: TemplateContext, provider: Json, field: str, live: Json) -> tuple[bool | None, str]:
    if not (expression := provider["spec"].get(field)):
        return None, ""
    try:
        return context.scope(provider, {**live, "resource_handle": context.handle_data}).holds(expression), ""
    except TemplateError as error:
        return None, f"failed: {safe_message(error, [live])}"
