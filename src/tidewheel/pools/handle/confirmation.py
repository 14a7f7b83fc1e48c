"""Lets a claim confirm by itself that the resources of its warm handle have all that it asks for.

It takes the steps of the handle's own reconcile. If those would write nothing, and the handle's status would say what
it said when it was warm, the claim is ready without waiting for that reconcile. In any doubt, the claim does wait.
"""

from collections.abc import Sequence

from tidewheel.helpers import Json, json_equal
from tidewheel.pools.api.annotations import annotation
from tidewheel.pools.api.bindings import OBSERVED_INPUTS, binding_of, is_as_warm
from tidewheel.pools.api.conditions import NotReady, stored_problem
from tidewheel.pools.api.fields import entries_of, status_of
from tidewheel.pools.handle.retries import Retries
from tidewheel.pools.handle.sync import ResourceSync
from tidewheel.pools.rendering.context import RenderCache
from tidewheel.pools.rendering.links import ExpandedEntry, expand_links, merge_entries
from tidewheel.pools.state.store import Store


async def confirm_resources(
    store: Store, handle: Json, claim: Json, live_objects: Sequence[Json | None], *, may_annotate: bool
) -> list[Json | None] | None:
    """Return the resources if they are ready for the claim, which must have the status that it is about to show.

    With `may_annotate`, resources that lack only the annotations that name the claim and its requester are given them.
    """
    if OBSERVED_INPUTS in status_of(handle) or stored_problem(handle) or not binding_of(handle):
        return None
    key = store.settings.key("resource-claim-name")
    if not all(each and (may_annotate or annotation(each, key)) for each in live_objects):
        return None
    if (expanded := _unchanged_expansion(store, handle, claim)) is None:
        return None
    return await _ResourceCheck(store, handle, handle, claim, expanded).confirm(live_objects, may_annotate)


def _unchanged_expansion(store: Store, handle: Json, claim: Json) -> list[ExpandedEntry] | None:
    """The expansion of the handle's provider for the claim, if that gives the entries which the handle has."""
    if "provider" not in handle["spec"]:
        return []
    context, stored = store.template_context(claim, handle), entries_of(handle)
    try:
        provider = context.provider(handle["spec"]["provider"]["name"])
        expanded = expand_links(context, provider, context.parameter_values)
    except NotReady:
        return None  # The handle's reconcile reports it.
    current = merge_entries(context, provider, stored, [each.entry for each in expanded])
    return expanded if json_equal(current, stored) else None


class _ResourceCheck(ResourceSync):
    """A sync that leaves the handle alone, and changes nothing in a resource but the operator's annotations."""

    async def confirm(self, live_objects: Sequence[Json | None], may_annotate: bool) -> list[Json | None] | None:
        # A result that an earlier check rendered has not been applied, so it must not pass for an old one.
        self._render_cache, self._retries = RenderCache(), Retries()
        for resource, live in zip(self._resources, live_objects, strict=True):
            resource.live = live
        if not await self._plan_all():
            return None
        if writes := self._pending_writes:
            if not may_annotate or not all(self._only_annotates(each.live, desired) for each, desired in writes):
                return None
            self._pending_writes = []
            for resource, desired in writes:
                await self._try(resource, self._write(resource, desired))
            # A template may read those annotations, from the state of its own resource or of another.
            if not await self._plan_all() or self._pending_writes:
                return None
        status = await self._status(is_final=True)
        return [each.live for each in self._resources] if is_as_warm(self._stored, status) else None

    async def _plan_all(self) -> bool:
        """Queue the writes that the resources need, and return whether nothing went wrong."""
        for resource in self._resources:
            await self._try(resource, self._plan(resource))
        return not any(each.problem for each in self._resources)

    def _only_annotates(self, live: Json | None, desired: Json) -> bool:
        prefix = self._store.settings.key("resource-")

        def rest(body: Json) -> Json:
            annotations = (body["metadata"].get("annotations") or {}).items()
            others = {key: text for key, text in annotations if not key.startswith(prefix)}
            return {**body, "metadata": {**body["metadata"], "annotations": others}}

        return live is not None and json_equal(rest(live), rest(desired))
