"""What a `Client` works through: its connections, its knowledge of kinds, and whoever must hear of what it does."""

import asyncio
import contextvars
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any

from tidewheel.client.api import RestClient
from tidewheel.client.auth.renewal import RenewingCredentials
from tidewheel.client.discovery import read_version
from tidewheel.client.errors import NotFound
from tidewheel.objects.codec import Json
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource
from tidewheel.typed.kinds import KindRef, decode_as, parse_kind


class Backend(ABC):
    """The part of a client that differs between a script, an operator and a test."""

    unserved_advice = "Check the kind's spelling and version, and that its CRD is installed."

    def __init__(self, namespace: str | None, field_manager: str) -> None:
        self.namespace = namespace
        self.field_manager = field_manager
        self._resources: dict[str, ApiResource] = {}

    @abstractmethod
    def rest(self) -> RestClient:
        """Return the connections to use on the running loop."""

    def default_namespace(self) -> str | None:
        """Return the namespace of calls that name none."""
        return self.namespace

    def requesting(self) -> AbstractContextManager[object]:
        """Return the block in which each request is sent."""
        return nullcontext()

    async def resource(self, ref: KindRef) -> ApiResource:
        """Look a kind up. One that is not served raises `NotFound`, and is asked for again the next time."""
        kind = parse_kind(ref)
        if str(kind) not in self._resources:
            with suppress(NotFound), self.requesting():
                found = await read_version(self.rest(), kind.group, kind.api_version.rpartition("/")[2])
                self._resources |= {f"{each.api_version}/{each.kind}": each for each in found}
        if str(kind) not in self._resources:
            raise NotFound(f"The cluster does not serve {kind}. {self.unserved_advice}", 404, {})
        return self._resources[str(kind)]

    def decode(self, kind: KindRef, record: Record) -> Any:
        """Decode an object that the caller is about to be given, and take note of it if it is a Secret."""
        return decode_as(kind, record)

    def note_absent(self, kind: KindRef) -> None:  # noqa: B027
        """Take note that a read has found nothing."""

    def note_stored(self, resource: ApiResource, record: Record) -> None:  # noqa: B027
        """Take note of what a write has returned."""

    def note_deleted(self, resource: ApiResource, key: Key, reply: Record) -> None:  # noqa: B027
        """Take note of the reply to a deletion, which is the object or a Status."""

    def note_secret(self, secret: Json) -> None:  # noqa: B027
        """Take note of values that must reach no log, given as a Secret."""

    async def close(self) -> None:  # noqa: B027
        """Close the connections, if they are this client's own."""


class StandaloneBackend(Backend):
    """Logs in at first use, and has connections of its own on each event loop that uses it.

    They are closed by `close`, by the end of `asyncio.run`, or when the client is dropped, whichever comes first.
    """

    def __init__(self, login: Callable[[], RenewingCredentials], namespace: str | None, field_manager: str) -> None:
        super().__init__(namespace, field_manager)
        self.connect: Callable[[RenewingCredentials], RestClient] = RestClient
        self._login = login
        self._open: dict[asyncio.AbstractEventLoop, _Connections] = {}
        weakref.finalize(self, _release, self._open).atexit = False

    @cached_property
    def _credentials(self) -> RenewingCredentials:
        return self._login()

    def default_namespace(self) -> str:
        return self.namespace or self._credentials.config.namespace or "default"

    def rest(self) -> RestClient:
        loop = asyncio.get_running_loop()
        if loop not in self._open or self._open[loop].rest.is_closed:
            for ended in [each for each in list(self._open) if each.is_closed()]:
                self._open.pop(ended, None)
            # Credentials have a lock, which belongs to one loop.
            self._open[loop] = _Connections(self.connect(self._credentials.copy()))
        return self._open[loop].rest

    async def close(self) -> None:
        if (connections := self._open.pop(asyncio.get_running_loop(), None)) is not None:
            await connections.rest.close()
            connections.released.set()
            await asyncio.wait([connections.closer])


class _Connections:
    """A `RestClient`, and a task that closes it on being released or cancelled."""

    def __init__(self, rest: RestClient) -> None:
        self.rest = rest
        self.released = asyncio.Event()
        self.closer = asyncio.create_task(self._close_later(), name="tidewheel-client", context=contextvars.Context())

    async def _close_later(self) -> None:
        async with self.rest:
            await self.released.wait()


def _release(by_loop: dict[asyncio.AbstractEventLoop, _Connections]) -> None:
    for loop, connections in by_loop.items():
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(connections.released.set)
