"""Takes over a handle that an older operator or Poolboy has bound. It deletes nothing at once. No I/O."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from tidewheel.helpers import Json, dig, find_condition, format_timestamp
from tidewheel.pools.api.annotations import ALLOWED_END, with_annotations
from tidewheel.pools.api.bindings import GRANTED, OBSERVED_INPUTS, binding_of, grant_of
from tidewheel.pools.api.conditions import NotReady
from tidewheel.pools.api.fields import entries_of, provider_name, root_providers, status_of
from tidewheel.pools.rendering import lifespans
from tidewheel.pools.rendering.context import TemplateContext
from tidewheel.pools.rendering.health import ManagedResource

READY_AT_UPGRADE = "readyAtUpgrade"
"""In a handle's status: when it was found ready, until its resources have passed the rules for their kinds."""

_MIN_NOTICE = timedelta(days=7)


def needs_upgrade(handle: Json, claim: Json | None) -> bool:
    """Whether the handle is about to get its `status.granted`, and was not bound by this operator a moment ago."""
    status = status_of(handle)
    if GRANTED in status or grant_of(handle, claim) is None:
        return False
    return OBSERVED_INPUTS in status or binding_of(handle) is None


def with_first_end(context: TemplateContext) -> Json:
    """The handle with an end, if it has a maximum and none: that maximum from now on, and at least a week."""
    handle, find = context.handle, context.find_provider
    assert handle is not None
    if "end" in handle["spec"].get("lifespan", {}):
        return handle
    names = [*root_providers(handle["spec"]), *map(provider_name, entries_of(handle))]
    providers = list(filter(None, map(find, names)))
    # A limit that fails to render gives no end. The claim reports that error.
    with suppress(NotReady):
        own = lifespans.handle_limits(context, find(names[0]) if "provider" in handle["spec"] else None)
        added = lifespans.inherited_limits(context, providers, [each for each in lifespans.MAXIMUMS if each not in own])
        if spans := [limit.span for name, limit in {**own, **added}.items() if name in lifespans.MAXIMUMS]:
            end = lifespans.add_interval(context.clock.now, max(min(spans), _MIN_NOTICE))
            handle = with_annotations(lifespans.with_limits(handle, added), {ALLOWED_END: format_timestamp(end)})
            return lifespans.with_end(handle, end)
    return handle


def with_ready_at_upgrade(handle: Json, now: datetime) -> Json:
    """The handle's status, noting that it was ready before the rules for its resources' kinds applied."""
    status: Json = status_of(handle)
    was_ready = find_condition(handle, "Ready").get("status") == "True"
    return {READY_AT_UPGRADE: format_timestamp(now), **status} if was_ready else status


def predates_upgrade(handle: Json, live: Json) -> bool:
    """Whether the resource existed when the handle was found ready. A later one is checked like any other."""
    noted = dig(handle, "status", READY_AT_UPGRADE)
    return isinstance(noted, str) and live["metadata"]["creationTimestamp"] <= noted


def needs_exemption(resources: Sequence[ManagedResource]) -> bool:
    """Whether a resource from before the upgrade still fails the rules for its kind."""
    return any(resource.is_exempt and resource.by_kind and resource.by_kind.state != "ready" for resource in resources)
