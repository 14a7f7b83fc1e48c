"""What the passes over claims, handles and pools have in common: the caches, and writes that are compare-and-swap."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

import tidewheel as tw
from tidewheel.objects.codec import Json
from tidewheel.objects.conditions import Fact, with_conditions
from tidewheel.objects.patches import json_patch, same
from tidewheel.pools._listed import Matchers
from tidewheel.pools._marks import is_deleting, is_ignored
from tidewheel.pools._matching import Shelf
from tidewheel.pools._obstacles import Obstacle
from tidewheel.pools._scenes import Scene
from tidewheel.pools._settings import HANDLE, POOL, PROVIDER, SCALING, Settings
from tidewheel.pools.templates import Moment

_AFTERMATH = 0.1
# Claims that follow each other more closely than this leave no room for the writes that each one causes.
_NO_ROOM = 0.02


class LivePools:
    """The pools that are not being deleted. A pool's status can be large, so handles do not each decode theirs."""

    def __init__(self) -> None:
        self.uids: dict[str, str] = {}

    def update(self, key: tuple[str | None, str], pool: Json | None) -> None:
        self.uids.pop(key[1], None)
        if pool is not None and not is_deleting(pool):
            self.uids[key[1]] = pool["metadata"]["uid"]


@dataclass(frozen=True)
class Installation:
    settings: Settings
    shelf: tw.View[Shelf]
    matchers: tw.View[Matchers]
    pools: tw.View[LivePools]
    scalings: tw.Index[Json]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            settings,
            shelf=tw.View(settings.kind(HANDLE), partial(Shelf, settings)),
            matchers=tw.View(settings.kind(PROVIDER), Matchers),
            pools=tw.View(settings.kind(POOL), LivePools),
            scalings=tw.Index(settings.kind(SCALING), lambda each: [each["spec"]["resourcePool"]["name"]]),
        )


class Traffic:
    """The claims that this operator is binding. Other work lets them go first."""

    def __init__(self) -> None:
        self.bindings = 0
        self.chosen: set[str] = set()
        """Handles that a claim is about to take, which the others need not fight it for."""
        self._last_end = -math.inf
        self._is_crowded = False

    @contextmanager
    def binding(self, ctx: tw.Context) -> Iterator[None]:
        self._is_crowded = self._is_within(ctx, _NO_ROOM)
        self.bindings += 1
        try:
            yield
        finally:
            self.bindings -= 1
            self._last_end = ctx.monotonic()

    def is_busy(self, ctx: tw.Context) -> bool:
        return self._is_within(ctx, _AFTERMATH)

    def is_rush(self, ctx: tw.Context) -> bool:
        return self._is_crowded and self._is_within(ctx, _NO_ROOM)

    def _is_within(self, ctx: tw.Context, seconds: float) -> bool:
        return self.bindings > 0 or ctx.monotonic() < self._last_end + seconds


class Counterpart:
    """A handle's claim, or a claim's handle. The deletion of one that was ignored is not followed at once."""

    def __init__(self) -> None:
        self._was_ignored = False
        self._missing_since: float | None = None

    def saw(self, body: Json, settings: Settings) -> None:
        self._was_ignored, self._missing_since = is_ignored(body, settings), None

    def may_return(self, ctx: tw.Context, patience: float) -> bool:
        if not self._was_ignored:
            return False
        self._missing_since = since = self._missing_since or ctx.monotonic()
        ctx.requeue_after(left := max(0, since + patience - ctx.monotonic()))
        return left > 0


class Desk:
    def __init__(self, installation: Installation, ctx: tw.Context) -> None:
        self.installation, self.settings, self.ctx = installation, installation.settings, ctx
        self.moment = Moment(ctx.now())
        self.now = self.moment.now.replace(microsecond=0)
        self.traffic = ctx.shared(Traffic)
        self.providers: dict[str, Json | None] = {}
        """Those that this pass has asked for."""

    def scene(self, claim: Json | None, handle: Json | None) -> Scene:
        return Scene(self.settings, self.provider, self.moment, claim, handle)

    def find_provider(self, name: str) -> Json | None:
        if name not in self.providers:
            self.providers[name] = self.ctx.get(self.settings.kind(PROVIDER), name)
        return self.providers[name]

    def provider(self, name: str) -> Json:
        if (provider := self.find_provider(name)) is None:
            raise Obstacle("ProviderNotFound", f"ResourceProvider {name} does not exist in {self.settings.namespace}.")
        return provider

    def provider_of(self, body: Json) -> Json | None:
        """The one that a claim, a handle or a pool names in `spec.provider`, if it exists."""
        return self.find_provider(body["spec"]["provider"]["name"]) if "provider" in body["spec"] else None

    def shelf(self, *, wake: bool = False) -> Shelf:
        return self.ctx.view(self.installation.shelf, wake=wake)

    def handle(self, name: str) -> Json | None:
        return self.ctx.get(self.settings.kind(HANDLE), name)

    async def read(self, kind: str, name: str) -> Json | None:
        """From the server, since another operator's write may not have reached the cache."""
        return await self.ctx.read(self.settings.kind(kind), name, namespace=self.settings.namespace)

    async def store(self, stored: Json, wanted: Json) -> Json:
        """Write the metadata and the spec, if they differ. Raises `Conflict` if `stored` is out of date."""
        operations = [
            operation
            for part in ("metadata", "spec")
            if stored[part] is not wanted[part]
            for operation in json_patch(stored[part], wanted[part], f"/{part}")
        ]
        return await self.ctx.patch(stored, operations) if operations else stored

    async def store_status(self, stored: Json, status: Json) -> Json:
        if same(stored.get("status") or {}, status):
            return stored
        return await self.ctx.patch(stored, [{"op": "add", "path": "/status", "value": status}], status=True)

    def with_facts(self, status: Json, facts: Mapping[str, Fact | None], generation: int | None = None) -> Json:
        conditions = with_conditions(status.get("conditions"), facts, generation, lambda: self.now)
        return {**status, "conditions": conditions, **({"observedGeneration": generation} if generation else {})}
