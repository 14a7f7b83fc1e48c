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

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.03, 0.15
_NOT_YET = (AssertionError, LookupError, NotFound)
_MOST_OBJECTS = 5
_MOST_LINES = 60


class RunningOperator(Protocol):
    """An operator whose failure ends a wait, and whose log a timeout shows."""

    @property
    def log(self) -> str: ...

    def _check(self) -> None:
        """Raise what it has failed with, if it has."""


running_operators: list[RunningOperator] = []
_objects_read: ContextVar[dict[str, Json]] = ContextVar("objects_read")


def note_read(body: Json) -> None:
    """Note an object that the current condition has read, so that a timeout can show it."""
    _objects_read.get({})[body["metadata"].get("uid", "")] = body


def eventually(condition: Callable[[], T | None], timeout: float = 30) -> T:
    """Call `condition` until it returns something truthy, and return that.

    An `AssertionError`, a `LookupError` or `tidewheel.NotFound` means "not yet", so a function that only asserts must
    end with `return True`. After `timeout` seconds this raises an `AssertionError` that shows the last result, the
    objects that the last call read through a `Client`, and the log of each running operator. A Secret's data is hidden.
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
        time.sleep(wait.pause)


@overload
async def eventually_async(condition: Callable[[], Awaitable[T | None]], timeout: float = 30) -> T: ...
@overload
async def eventually_async(condition: Callable[[], T | None], timeout: float = 30) -> T: ...
async def eventually_async(condition: Callable[[], Any], timeout: float = 30) -> Any:
    """Wait as `eventually` does, while the event loop keeps running.

    `condition` may be a plain or an async function.
    """
    __tracebackhide__ = True
    wait = _Wait(condition, timeout)
    while True:
        with wait.attempt():
            result = condition()
            wait.last = result = await result if inspect.isawaitable(result) else result
            if result:
                return result
        wait.check()
        await asyncio.sleep(wait.pause)


def wait_for(what: str, condition: Callable[[], T | None], timeout: float) -> T:
    """Wait as `eventually` does, with `what` as the condition's name in the message of a timeout."""
    __tracebackhide__ = True
    condition.__qualname__ = what
    return eventually(condition, timeout)


class _Wait:
    """The deadline of one wait, and what its last attempt returned and read."""

    def __init__(self, condition: object, timeout: float) -> None:
        self.last: object = None
        self.pause = _SHORTEST_PAUSE
        self._name = getattr(condition, "__qualname__", condition)
        self._timeout = timeout
        self._started = time.monotonic()
        self._deadline = self._started + timeout
        self._objects: dict[str, Json] = {}

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self._objects = {}
        token, began = _objects_read.set(self._objects), time.monotonic()
        try:
            yield
        except _NOT_YET as error:
            self.last = error
        finally:
            _objects_read.reset(token)
            # A condition that makes requests takes CPU from what it waits for, so a long wait asks less often.
            now = time.monotonic()
            self.pause = max(_SHORTEST_PAUSE, min((now - self._started) / 4, (now - began) * 20, _LONGEST_PAUSE))

    def check(self) -> None:
        __tracebackhide__ = True
        for operator in running_operators:
            operator._check()
        if time.monotonic() < self._deadline:
            return
        parts = [f"{self._name} was not true within {self._timeout} s. Last: {pprint.pformat(self.last)}"]
        parts += [f"It read:\n{_as_yaml(body)}" for body in list(self._objects.values())[:_MOST_OBJECTS]]
        for operator in running_operators:
            parts.append("\n".join(["The operator's log ends:", *operator.log.splitlines()[-_MOST_LINES:]]))
        raise AssertionError("\n\n".join(parts)) from (self.last if isinstance(self.last, _NOT_YET) else None)


def _as_yaml(body: Json) -> str:
    shown = body | {"metadata": {key: value for key, value in body["metadata"].items() if key != "managedFields"}}
    if body.get("kind") == "Secret":
        # kubectl keeps a copy of the data in an annotation.
        shown["metadata"].pop("annotations", None)
        shown["data"] = dict.fromkeys(body.get("data") or (), "(hidden)")
    return yaml.safe_dump(shown, sort_keys=False).rstrip()
