"""Batches the replies to a backlog's writes, to save CPU.

While a backlog waits for the API server, replies and watch events arrive one by one, and each wakes the process with
cold CPU caches. So after each round of work, those connections are left unread for up to 40 ms. The loop goes on
serving everything else.
"""

import asyncio
import os
import re
import sys

from tidewheel.client.transport.connection import Connection

IS_SUPPORTED = sys.platform == "linux" and [*map(int, re.findall("[0-9]+", os.uname().release)[:2])] >= [4, 18]
"""Whether the kernel reports the bytes that have arrived once a socket's low-water mark is lowered again."""

_LONGEST = 0.04
# Of the time that a write takes, so that some requests are still with the server when the pause ends.
_SHARE = 0.7


class ReplyBatcher:
    """Defers the reading of watches and of a backlog's replies, while no other write is under way."""

    def __init__(self) -> None:
        self._connections: set[Connection] = set()
        self._awaited = 0
        self._pause: asyncio.TimerHandle | None = None

    def add(self, connection: Connection) -> None:
        """Include a connection whose reply may wait."""
        self._connections.add(connection)
        connection.defer_reading(self._pause is not None)

    def discard(self, connection: Connection) -> None:
        self._connections.discard(connection)
        connection.defer_reading(False)

    def note_awaited(self, change: int) -> None:
        """Note that a write which is no part of a backlog begins (1) or ends (-1). Its event must not wait."""
        self._awaited += change
        self._resume()

    def replied(self, seconds: float) -> None:
        """Begin a pause, because a backlog's write took this many seconds and more such writes are waiting."""
        if self._pause is None and not self._awaited and IS_SUPPORTED:
            self._pause = asyncio.get_running_loop().call_later(min(seconds * _SHARE, _LONGEST), self._resume)
            for connection in self._connections:
                connection.defer_reading(True)

    def _resume(self) -> None:
        if self._pause is not None:
            self._pause.cancel()
            self._pause = None
            for connection in self._connections:
                connection.defer_reading(False)
