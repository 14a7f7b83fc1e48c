"""The `Store`, through which a reconcile reads and writes, and the state by which other work yields to claims."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import tidewheel as tw
from tidewheel.helpers import Json, create_json_patch, json_equal, omit_none, with_conditions
from tidewheel.pools.api.conditions import Conditions, NotReady, ready_conditions
from tidewheel.pools.api.fields import status_of
from tidewheel.pools.api.finalizers import add_finalizer, has_finalizer, is_deleting, is_ignored, remove_finalizer
from tidewheel.pools.api.references import check_reference, is_object_name, kind_of
from tidewheel.pools.api.settings import HANDLE, PROVIDER, Settings
from tidewheel.pools.rendering.context import TemplateContext
from tidewheel.pools.state.handle_index import HandleIndex
from tidewheel.pools.state.indexes import Installation
from tidewheel.pools.templates import RenderClock

_BUSY_FOR = 0.1
# So many claims at once are a burst. Claims that come one after another never are, however closely they follow.
_BURST_SIZE = 4


class BindingActivity:
    """The claims that this replica is binding just now. Other work lets them go first."""

    def __init__(self) -> None:
        self.bindings = 0
        self.chosen: set[str] = set()
        """Handles that a claim is about to take, which other claims skip."""
        self.without_ticket: list[str] = []
        """The namespace of each claim that is being bound without a ticket, and so is counted nowhere else."""
        self._last_end = self._last_end_in_burst = -math.inf

    @contextmanager
    def binding(self, ctx: tw.Context) -> Iterator[None]:
        """Count the block as one claim that is being bound."""
        self.bindings += 1
        try:
            yield
        finally:
            self._last_end = ctx.monotonic()
            if self.bindings >= _BURST_SIZE:
                self._last_end_in_burst = self._last_end
            self.bindings -= 1

    def is_busy(self, ctx: tw.Context) -> bool:
        """Whether a claim is being bound, or was a moment ago."""
        return self.bindings > 0 or ctx.monotonic() < self._last_end + _BUSY_FOR

    def is_burst(self, ctx: tw.Context) -> bool:
        """Whether several claims are being bound at once, or were a moment ago."""
        return self.bindings >= _BURST_SIZE or ctx.monotonic() < self._last_end_in_burst + _BUSY_FOR


class RestoreGracePeriod:
    """Delays following a claim or a handle into deletion if it was ignored, since it may be about to be restored."""

    _was_ignored = False
    _missing_since: float | None = None

    def observe(self, body: Json, settings: Settings) -> None:
        """Note that the other object exists, and whether it is ignored."""
        self._was_ignored, self._missing_since = is_ignored(body, settings), None

    def should_wait(self, ctx: tw.Context, timeout: float) -> bool:
        """Whether the other object, which is missing, may still come back."""
        if not self._was_ignored:
            return False
        self._missing_since = since = self._missing_since or ctx.monotonic()
        ctx.requeue_after(left := max(0, since + timeout - ctx.monotonic()))
        return left > 0


class Store:
    """One reconcile's access to the cache and the API server. Its updates are guarded by resourceVersion."""

    def __init__(self, installation: Installation, ctx: tw.Context) -> None:
        self.installation, self.settings, self.ctx = installation, installation.settings, ctx
        self.clock = RenderClock(ctx.now())
        self.now = self.clock.now.replace(microsecond=0)
        self.activity = ctx.shared(BindingActivity)
        self.providers: dict[str, Json | None] = {}
        """The providers that this reconcile has looked up."""

    def template_context(self, claim: Json | None = None, handle: Json | None = None) -> TemplateContext:
        """What templates are rendered with for this claim and handle."""
        return TemplateContext(self.settings, self.find_provider, self.clock, claim, handle)

    def is_ignored(self, body: Json) -> bool:
        """Whether the object has the ignore label."""
        return is_ignored(body, self.settings)

    def has_passed(self, at: datetime | None) -> bool:
        """Whether the time has come. If it is still to come, the object is requeued for then."""
        if at is not None and at > self.clock.now:
            self.ctx.requeue_at(at)
        return at is not None and at <= self.clock.now

    def find_provider(self, name: str) -> Json | None:
        """The provider of that name, which is the same throughout the reconcile."""
        if name not in self.providers:
            self.providers[name] = self.ctx.get(self.settings.kind(PROVIDER), name)
        return self.providers[name]

    def handle_index(self, *, wake: bool = False) -> HandleIndex:
        """The index of handles. With `wake`, the next change of any handle requeues the object."""
        return self.ctx.view(self.installation.handles, wake=wake)

    def pools(self, *, wake: bool = False) -> Mapping[str, Json]:
        """The pools of the `PoolIndex`. With `wake`, a change of any requeues the object."""
        return self.ctx.view(self.installation.pools, wake=wake).by_name

    def handle(self, name: str) -> Json | None:
        """The cached handle of that name. Its next change requeues the object."""
        return self.ctx.get(self.settings.kind(HANDLE), name)

    async def resource(self, reference: Json, *, fresh: bool = False) -> Json | None:
        """The object at the reference, whoever owns it. It comes from a watch or, if `fresh`, from the server."""
        check_reference(reference)
        ctx, kind, namespace = self.ctx, kind_of(reference), reference.get("namespace")
        try:
            is_namespaced = ctx.is_namespaced(kind)
        except tw.NotFound:
            # The reference's version has been retired, and another may be served.
            kind = kind_of({**reference, "apiVersion": next(iter(ctx.served_versions(kind)), reference["apiVersion"])})
            is_namespaced = ctx.is_namespaced(kind)
        if is_namespaced and not namespace:
            raise NotReady("Invalid", f"A {reference['kind']} is namespaced, and it has no metadata.namespace.")
        return await (ctx.read if fresh else ctx.follow)(kind, reference["name"], namespace=namespace)

    async def read(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        """Read one of our objects from the server, since another replica's write may not have reached the cache."""
        namespace = self.settings.namespace if namespace is None else namespace
        if not is_object_name(name) or not is_object_name(namespace):
            return None
        return await self.ctx.read(self.settings.kind(kind), name, namespace=namespace)

    async def update(self, stored: Json, wanted: Json) -> Json:
        """Write the metadata and the spec, if they differ. Raises `Conflict` if `stored` is out of date."""
        operations = [
            operation
            for part in ("metadata", "spec")
            if stored[part] is not wanted[part]
            for operation in create_json_patch(stored[part], wanted[part], f"/{part}")
        ]
        return await self.ctx.patch(_patch_target(stored), operations) if operations else stored

    async def update_status(self, stored: Json, status: Json) -> Json:
        """Replace the status, if it differs. Raises `Conflict` if `stored` is out of date."""
        if json_equal(status_of(stored), status):
            return stored
        operations = [{"op": "add", "path": "/status", "value": status}]
        return await self.ctx.patch(_patch_target(stored), operations, status=True)

    async def report(self, stored: Json, problem: NotReady | None, **fields: Any) -> Json:
        """Set `Ready` and `Stalled`, and these fields of the status. None removes a field."""
        status = omit_none({**status_of(stored), **fields})
        return await self.update_status(stored, self.with_conditions(status, ready_conditions(problem)))

    async def add_finalizer(self, stored: Json) -> Json:
        """Write our finalizer, if the object lacks it."""
        return await self.update(stored, add_finalizer(stored, self.settings))

    async def remove_finalizer(self, stored: Json) -> Json:
        """Remove our finalizer, if the object has it. Raises `Conflict` if `stored` is out of date."""
        return await self.update(stored, remove_finalizer(stored, self.settings))

    async def delete_handle(self, handle: Json, *, if_unchanged: bool = False) -> None:
        """Delete a handle, and so its resources."""
        if not is_deleting(handle) and not has_finalizer(handle, self.settings):
            # It was restored or made by hand a moment ago, and would go without its resources.
            handle = await self.add_finalizer(handle)
        await self.ctx.delete(handle, if_unchanged=if_unchanged)

    def with_conditions(self, status: Json, conditions: Conditions, generation: int | None = None) -> Json:
        """The status with these conditions and, if a generation is given, with `observedGeneration`."""
        merged = with_conditions(status.get("conditions"), conditions, generation, lambda: self.now)
        return {**status, "conditions": merged, **({"observedGeneration": generation} if generation else {})}


def _patch_target(body: Json) -> Json:
    """All that a JSON Patch needs of its object. The rest may be large, or nested too deeply to encode."""
    return {part: body[part] for part in ("apiVersion", "kind", "metadata")}
