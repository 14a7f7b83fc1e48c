"""Where declarations are collected as an operator's code is imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")


class Registry:
    """The typed resources, reconcilers and hooks of one operator, in the order of their declaration."""

    def __init__(self) -> None:
        self.declarations: list[object] = []

    def all(self, kind: type[_T]) -> list[_T]:
        """Return the declarations of that type."""
        return [each for each in self.declarations if isinstance(each, kind)]

    @contextmanager
    def collecting(self) -> Iterator["Registry"]:
        """Collect here, and not in the default registry, whatever is declared inside this block."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


_default = Registry()
_current: ContextVar[Registry] = ContextVar("registry")


def current_registry() -> Registry:
    """Return the registry that declarations go to now."""
    return _current.get(_default)
