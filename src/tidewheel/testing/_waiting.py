"""Waiting for a condition, and saying what was seen if it never holds."""

import asyncio
import inspect
import pprint
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, overload

import yaml

from tidewheel.client.errors import NotFound
from tidewheel.objects.codec import Json

T = TypeVar("T")

_INTERVAL = 0.03
_NOT_YET = (AssertionError, LookupError, NotFound)
_MOST_OBJECTS = 5
_MOST_LINES = 60


class Witness(Protocol):
    """A running operator."""

    @property
    def log(self) -> str: ...

    def _check(self) -> None:
        """Raise what it has failed with, if it has."""


witnesses: list[Witness] = []
_seen: ContextVar[dict[str, Json]] = ContextVar("seen")


def saw(body: Json) -> None:
    """Note an object that the condition at hand has read."""
    _seen.get({})[body["metadata"].get("uid", "")] = body


def eventually(condition: Callable[[], T | None], timeout: float = 30) -> T:
    """Call `condition` until it returns something truthy, and return that.

    A failed assertion, a missing key and a missing object all mean "not yet". After `timeout` seconds, raises an
    AssertionError with the objects that the last call read and the log of each running operator.
    """
    __tracebackhide__ = True
    wait = _Wait(condition, timeout)
    while True:
        with wait.attempt():
            wait.last = result = condition()
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError("An async condition needs eventually_async.")
            if result:
                return result
        wait.check()
        time.sleep(_INTERVAL)


@overload
async def eventually_async(condition: Callable[[], Awaitable[T | None]], timeout: float = 30) -> T: ...
@overload
async def eventually_async(condition: Callable[[], T | None], timeout: float = 30) -> T: ...
async def eventually_async(condition: Callable[[], Any], timeout: float = 30) -> Any:
    """Like `eventually`, but the event loop keeps running. `condition` may be sync or async."""
    __tracebackhide__ = True
    wait = _Wait(condition, timeout)
    while True:
        with wait.attempt():
            result = condition()
            wait.last = result = await result if inspect.isawaitable(result) else result
            if result:
                return result
        wait.check()
        await asyncio.sleep(_INTERVAL)


class _Wait:
    def __init__(self, condition: object, timeout: float) -> None:
        self.last: object = None
        self._name = getattr(condition, "__qualname__", condition)
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._objects: dict[str, Json] = {}

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self._objects = {}
        token = _seen.set(self._objects)
        try:
            yield
        except _NOT_YET as error:
            self.last = error
        finally:
            _seen.reset(token)

    def check(self) -> None:
        __tracebackhide__ = True
        for witness in witnesses:
            witness._check()
        if time.monotonic() < self._deadline:
            return
        parts = [f"{self._name} was not true within {self._timeout} s. Last: {pprint.pformat(self.last)}"]
        parts += [f"It read:\n{_shown(body)}" for body in list(self._objects.values())[:_MOST_OBJECTS]]
        for witness in witnesses:
            parts.append("\n".join(["The operator's log ends:", *witness.log.splitlines()[-_MOST_LINES:]]))
        raise AssertionError("\n\n".join(parts)) from (self.last if isinstance(self.last, _NOT_YET) else None)


def _shown(body: Json) -> str:
    shown = body | {"metadata": {key: value for key, value in body["metadata"].items() if key != "managedFields"}}
    if body.get("kind") == "Secret":
        # kubectl keeps a copy of the data in an annotation.
        shown["metadata"].pop("annotations", None)
        shown["data"] = dict.fromkeys(body.get("data") or (), "(hidden)")
    return yaml.safe_dump(shown, sort_keys=False).rstrip()
