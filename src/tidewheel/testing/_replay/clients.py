"""The clients of one run. They keep their connections, since a handshake costs more than most requests."""

import http.client
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Protocol

from tidewheel.client.errors import NotFound
from tidewheel.local import Cluster
from tidewheel.objects.codec import Json
from tidewheel.testing._client import Client
from tidewheel.testing._replay.ledger import Ledger
from tidewheel.testing._replay.targets import target_of

_LONGEST_GAP = 0.3
_LONGEST_IDLE = 30.0


class LastingClient(Client):
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        super().__init__(cluster, namespace)
        self._idle: list[tuple[http.client.HTTPSConnection, float]] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    @contextmanager
    def _connection(self) -> Iterator[http.client.HTTPSConnection]:
        try:
            connection, used = self._idle.pop()
        except IndexError:
            connection, used = self._connect(), time.monotonic()
        if time.monotonic() - used > _LONGEST_IDLE:
            # The server may have closed it. A closed connection opens anew at its next request.
            connection.close()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))


class Director(Protocol):
    def check(self) -> None:
        """Raise if the run cannot go on."""

    def before_step(self) -> None: ...

    def after_step(self, collection: str, reply: Json) -> None: ...


class ScenarioClient(LastingClient):
    """Each write is a step, which waits for the operator to settle."""

    def __init__(self, cluster: Cluster, namespace: str, ledger: Ledger, director: Director) -> None:
        super().__init__(cluster, namespace)
        self._ledger, self._director = ledger, director
        self._reads: dict[str, tuple[float, float]] = {}

    def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Json | None = None,
        content_type: str = "application/json",
    ) -> Json:
        self._director.check()
        if method == "GET":
            self._pace(path)
        if method == "GET" or (target := target_of(path)) is None:
            return super()._send(method, path, query, body, content_type)
        self._reads.clear()
        self._director.before_step()
        created = method == "POST" or ("apply" in content_type and not self._has(path))
        reply = super()._send(method, path, query, body, content_type)
        self._ledger.note_write(method, target, reply, created=created, by_operator=False)
        self._director.after_step(target.collection, reply)
        return reply

    def _pace(self, path: str) -> None:
        """A wait polls less often as it lasts, or several at once would starve the operators that they wait for."""
        now = time.monotonic()
        first, last = self._reads.get(path, (now, now))
        time.sleep(max(last + min((now - first) / 2, _LONGEST_GAP) - now, 0))
        self._reads[path] = first, time.monotonic()

    def _has(self, path: str) -> bool:
        with suppress(NotFound):
            super()._send("GET", path)
            return True
        return False
