"""The indexes of providers and pools, and the `Installation` that declares all indexes."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import tidewheel as tw
from tidewheel.helpers import Json, dig
from tidewheel.pools.api.fields import links_of
from tidewheel.pools.api.finalizers import is_deleting
from tidewheel.pools.api.settings import CLAIM, HANDLE, POOL, PROVIDER, SCALING, Settings
from tidewheel.pools.api.tickets import Limit, limit_of
from tidewheel.pools.rendering.diffs import Path, additions
from tidewheel.pools.state.handle_index import HandleIndex
from tidewheel.pools.state.slots import TicketIndex


class ProviderIndex:
    """Finds providers by their `match` and by their links, and has their limits."""

    def __init__(self) -> None:
        self.limits: dict[str, Limit] = {}
        self.first: str | None = None
        """The name that sorts first."""
        self._names: set[str] = set()
        # Each `match` is filed under the path and the value of its deepest leaf. To try a thousand takes 7 ms.
        self._matches: dict[Path, dict[Hashable, dict[str, Json]]] = {}
        self._leaves: dict[str, tuple[Path, Hashable]] = {}
        self._links: dict[str, set[str]] = {}

    def update(self, key: tuple[str | None, str], provider: Json | None) -> None:
        name = key[1]
        self._links.pop(name, None)
        self.limits.pop(name, None)
        if provider is None:
            self._names.discard(name)
            self.first = min(self._names, default=None)
        else:
            self._names.add(name)
            self.first = min(name, self.first or name)
            if limit := limit_of(provider):
                self.limits[name] = limit
        if name in self._leaves:
            path, value = self._leaves.pop(name)
            del self._matches[path][value][name]
        if provider is not None and (links := links_of(provider)):
            self._links[name] = {link["name"] for link in links} - {name}
        if provider is not None and (match := provider["spec"].get("match")):
            path, value = self._leaves[name] = max(_leaves(match), key=lambda leaf: len(leaf[0]), default=((), None))
            self._matches.setdefault(path, {}).setdefault(value, {})[name] = match

    def matching(self, template: Json) -> list[str]:
        """The names of the providers whose `match` the template satisfies."""
        found = []
        for path, by_value in self._matches.items():
            value = dig(template, *path)
            candidates = by_value.get(None if isinstance(value, dict | list) else value, {})
            found += [name for name, match in candidates.items() if not any(additions(template, match))]
        return sorted(found)

    def linking_to(self, name: str) -> list[str]:
        """The names of the providers that link to this one."""
        return sorted(source for source, targets in self._links.items() if name in targets)


GetProviderIndex = Callable[[], ProviderIndex]
"""Called only if the index is needed, since a claim that has read it is woken by every change of a provider."""


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Hashable]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif not isinstance(value, list):
        yield path, value


class PoolIndex:
    """The pools that are not being deleted. A pool's status can be large, so only its desired size is kept."""

    def __init__(self) -> None:
        self.by_name: dict[str, Json] = {}

    def update(self, key: tuple[str | None, str], pool: Json | None) -> None:
        if pool is None or is_deleting(pool):
            self.by_name.pop(key[1], None)
        else:
            self.by_name[key[1]] = {**pool, "status": {"desiredAvailable": dig(pool, "status", "desiredAvailable")}}


class Installation:
    """The settings of one installation, and the indexes that its reconcilers share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.handles = tw.View(settings.kind(HANDLE), partial(HandleIndex, settings))
        self.providers = tw.View(settings.kind(PROVIDER), ProviderIndex)
        self.tickets = tw.View(settings.kind(CLAIM), partial(TicketIndex, settings))
        self.pools = tw.View(settings.kind(POOL), PoolIndex)
        self.scalings = tw.Index(settings.kind(SCALING), lambda each: [each["spec"]["resourcePool"]["name"]])
