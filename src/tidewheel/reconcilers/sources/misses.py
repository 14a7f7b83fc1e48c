"""Cached reads that cannot be answered yet, and what is fetched for them."""

import asyncio

from tidewheel.objects.records import Key
from tidewheel.reconcilers.sources.source import Source

_MAX_MISSES, _RECURRING_MISS = 200, 20
_MAX_FETCHED_AT_ONCE = 500


class CacheMiss(BaseException):
    """A read needs objects of which only the metadata is cached. With no `keys`, it needs all of them.

    A read cannot wait, so the function is abandoned, and called again once they are fetched. As with a cancellation,
    `except Exception` does not catch this.
    """

    def __init__(self, source: Source, namespace: str | None, keys: list[Key], is_list: bool = True) -> None:
        super().__init__(f"{source.name} must be fetched, and the function will be called again.")
        self.source, self.namespace, self.keys, self.is_list = source, namespace, keys, is_list


class ShardMiss(CacheMiss):
    """A read needs the objects of other shards, which are on their way."""


class CacheMisses:
    """Counts the cache misses of one function since it last ran to its end."""

    def __init__(self) -> None:
        self._count = 0
        self._fetched: set[Key] = set()

    async def fill(self, miss: CacheMiss) -> None:
        """Fetch what was missed, or cache the whole kind if fetching has become the dearer way."""
        if isinstance(miss, ShardMiss):
            await miss.source.until_listed(None)
            return
        self._count += _RECURRING_MISS if miss.is_list or not self._fetched.isdisjoint(miss.keys) else 1
        self._fetched.update(miss.keys)
        if self._count > _MAX_MISSES or not 0 < len(miss.keys) <= _MAX_FETCHED_AT_ONCE:
            miss.source.cache_all()
            await miss.source.until_listed(miss.namespace)
        else:
            await asyncio.gather(*map(miss.source.fetch, miss.keys))
