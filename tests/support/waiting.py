"""Waiting for a condition. A failed assertion inside the condition means "not yet"."""

import asyncio
import inspect
import pprint
import time

_INTERVAL = 0.03


def eventually(fn, timeout=30):
    """Call `fn` until it returns something truthy, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := fn():
                return last
        except AssertionError as error:
            last = error
        _check(deadline, timeout, fn, last)
        time.sleep(_INTERVAL)


async def eventually_async(fn, timeout=30):
    """Like `eventually`, but the event loop keeps running. `fn` may be sync or async."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            last = fn()
            if inspect.isawaitable(last):
                last = await last
            if last:
                return last
        except AssertionError as error:
            last = error
        _check(deadline, timeout, fn, last)
        await asyncio.sleep(_INTERVAL)


def _check(deadline, timeout, fn, last):
    __tracebackhide__ = True
    if time.monotonic() >= deadline:
        name = getattr(fn, "__qualname__", fn)
        cause = last if isinstance(last, AssertionError) else None
        raise AssertionError(f"{name} was not true within {timeout} s. Last: {pprint.pformat(last)}") from cause
