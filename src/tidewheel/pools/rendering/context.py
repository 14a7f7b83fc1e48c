"""The variables that templates are rendered with, and a cache that steadies those that use time or chance."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

import tidewheel as tw
from tidewheel.helpers import Json, json_equal
from tidewheel.pools.api.conditions import NotReady
from tidewheel.pools.api.fields import accepted_values, guid_of, is_secret, status_of, vars_of
from tidewheel.pools.api.settings import Settings
from tidewheel.pools.templates import RenderClock, TemplateError, TemplateScope

FindProvider = Callable[[str], Json | None]
"""Gives the provider of that name, if it exists."""

_T = TypeVar("_T")


class ProviderNotFound(NotReady):
    """The provider called `name` is not in the cache."""

    def __init__(self, name: str, namespace: str) -> None:
        super().__init__("ProviderNotFound", f"ResourceProvider {name} does not exist in {namespace}.")
        self.name = name


@dataclass(frozen=True)
class TemplateContext:
    """The claim, handle, providers and clock that a provider's templates are rendered with."""

    settings: Settings
    find_provider: FindProvider
    clock: RenderClock
    claim: Json | None = None
    handle: Json | None = None

    @property
    def now(self) -> datetime:
        """The time in whole seconds, as it is stored."""
        return self.clock.now.replace(microsecond=0)

    def provider(self, name: str) -> Json:
        """The provider of that name. Raises `ProviderNotFound` if it does not exist."""
        if (provider := self.find_provider(name)) is None:
            raise ProviderNotFound(name, self.settings.namespace)
        return provider

    @cached_property
    def claim_data(self) -> Json | None:
        """The claim as templates see it."""
        return self.claim and _with_details(self.claim, self.parameter_values)

    @cached_property
    def handle_data(self) -> Json | None:
        """The handle as templates see it."""
        if self.handle is None:
            return None
        data = _with_details(self.handle, _written_values(self.handle))
        return {**data, "guid": guid_of(self.handle), "vars": self.handle["spec"].get("vars") or {}}

    @property
    def parameter_values(self) -> Json:
        """The values accepted from the claim, or else those on the handle, or else those that the claim asks for."""
        if self.claim is not None and (accepted := accepted_values(self.claim)) is not None:
            return accepted
        return _written_values(self.handle or self.claim or {"spec": {}})

    def objects(self, provider: Json | None) -> Json:
        """The variables `resource_claim`, `resource_handle` and `resource_provider`."""
        return {
            "resource_claim": self.claim_data,
            "resource_handle": self.handle_data,
            "resource_provider": provider and provider_data(provider),
        }

    def scope(self, provider: Json | None, values: Mapping[str, Any]) -> TemplateScope:
        """A scope with the provider's and the handle's `vars`, and these values over them."""
        own = self.handle["spec"].get("vars") if self.handle else None
        return TemplateScope(self.clock, {**vars_of(provider), **own} if own else vars_of(provider), values)


def provider_data(provider: Json) -> Json:
    """The provider as templates see it."""
    return {**_template_view(provider), "vars": vars_of(provider)}


def safe_message(error: TemplateError, seen: Iterable[Json | None]) -> str:
    """The error's text for a status. If the template has seen a Secret, it quotes no value."""
    return error.public if any(map(is_secret, filter(None, seen))) else str(error)


def _written_values(body: Json) -> Json:
    return body["spec"].get("provider", {}).get("parameterValues") or {}


def _template_view(body: Json) -> Json:
    meta = {name: value for name, value in body["metadata"].items() if name != "managedFields"}
    return {"name": meta["name"], "namespace": meta["namespace"], "metadata": meta, "spec": body["spec"]}


def _with_details(body: Json, parameter_values: Json) -> Json:
    meta = body["metadata"]
    return {
        **_template_view(body),
        "status": status_of(body),
        "uid": meta.get("uid"),
        "labels": meta.get("labels") or {},
        "annotations": meta.get("annotations") or {},
        "creation_timestamp": meta.get("creationTimestamp"),
        "parameter_values": parameter_values,
    }


Render = Callable[[TemplateContext], _T]


class RenderCache:
    """Keeps a template that reads the clock or draws at random from rewriting its object without end.

    Each write requeues the handle, and each reconcile would render something new. So such a result counts as new only
    if the interval has passed, or if it would have differed even at the earlier time and with the earlier draws.
    """

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[RenderClock, Any]] = {}

    @property
    def has_volatile(self) -> bool:
        """Whether any of the last results used time or chance."""
        return bool(self._last)

    def render(
        self, ctx: tw.Context, key: Hashable, context: TemplateContext, render: Render[_T], interval: float
    ) -> tuple[_T, bool]:
        """Render, and return the result to use and whether it is new."""
        clock = RenderClock(context.clock.now)
        last = self._last.pop(key, None)
        try:
            value = render(replace(context, clock=clock))
        finally:
            if clock.volatile:
                ctx.requeue_after(interval)
        if not clock.volatile:
            return value, True
        left = interval - (clock.now - last[0].now).total_seconds() if last else 0
        if last and left > 0 and _repeats(context, render, *last):
            self._last[key] = last
            ctx.requeue_after(left)
            return last[1], False
        self._last[key] = (clock, value)
        return value, True

    def forget(self, key: Hashable = None) -> None:
        """Drop a result that was not stored after all. With no key, drop all of them."""
        self._last = {each: last for each, last in self._last.items() if key is not None and each != key}


def _repeats(context: TemplateContext, render: Render[Any], clock: RenderClock, value: Any) -> bool:
    try:
        return json_equal(render(replace(context, clock=clock.replay())), value)
    except NotReady:
        return False
