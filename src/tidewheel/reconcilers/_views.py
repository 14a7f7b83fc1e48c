"""Keeps the user's own summaries of a cached kind in step with it. A view costs nothing between looks."""

from dataclasses import dataclass, field
from typing import Any

from tidewheel.objects.records import Key
from tidewheel.reconcilers._declarations import View
from tidewheel.reconcilers._kinds import decoded
from tidewheel.reconcilers._sources import Source
from tidewheel.runtime.cache import Cache


@dataclass
class _Kept:
    instance: Any
    caches: dict[Cache, tuple[set[Key], set[Key]]] = field(default_factory=dict)
    """For each, the keys that have changed since the last look, and those that the instance holds."""


class Views:
    def __init__(self) -> None:
        self._kept: dict[tuple[object, ...], _Kept] = {}

    def look(self, view: View[Any], source: Source) -> Any:
        caches = source.caches(None)
        identity = (view, *source.coverage)
        kept = self._kept.get(identity) or self._kept.setdefault(identity, _Kept(view.factory()))
        for dropped in kept.caches.keys() - caches:
            for key in kept.caches.pop(dropped)[1]:
                kept.instance.update(key, None)
        for cache in caches:
            if cache not in kept.caches:
                keys: set[Key] = set()
                kept.caches[cache] = (cache.track(keys.__contains__), keys)
            stale, held = kept.caches[cache]
            while stale:
                key = stale.pop()
                if (record := cache.visible(key)) is not None:
                    try:
                        kept.instance.update(key, decoded(view.kind, record))
                        held.add(key)
                        continue
                    except Exception as error:
                        source.skip(record, "a view", error)
                if key in held:
                    held.remove(key)
                    kept.instance.update(key, None)
        return kept.instance
