"""What makes `ctx.client` a part of its operator: the engine's connections, the caches, and what the context notes.

It is imported on first use, so that an operator which has no use for the client does not load it.
"""

from contextlib import AbstractContextManager
from typing import Any

from tidewheel.client.api import RestClient
from tidewheel.client.errors import NotFound
from tidewheel.client.limiter import at_priority
from tidewheel.client.public.backend import Backend
from tidewheel.client.public.client import Client, client_for
from tidewheel.objects.codec import Json
from tidewheel.objects.paths import dig
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers.context.base import BaseContext
from tidewheel.typed.kinds import KindRef


def client_of(context: BaseContext) -> Client:
    """Return a client that works as a part of this context."""
    return client_for(_ContextBackend(context))


class _ContextBackend(Backend):
    """The backend of one context's client."""

    def __init__(self, context: BaseContext) -> None:
        self._context, self._engine, self._writer = context, context._sources.engine, context._sources.writer
        # Under the context's own name, applying part of a child would remove all that `ctx.apply` has set.
        super().__init__(context._namespace, f"{self._writer.field_manager}/client")

    def rest(self) -> RestClient:
        return self._engine.client

    def requesting(self) -> AbstractContextManager[object]:
        self._context._before_request()
        return at_priority(self._context._priority)

    async def resource(self, ref: KindRef) -> ApiResource:
        try:
            return self._context._resource(ref)
        except NotFound:
            # The caller may have only just created the CRD.
            return await super().resource(ref)

    def decode(self, kind: KindRef, record: Record) -> Any:
        return self._context._decode(kind, record)

    def note_absent(self, kind: KindRef) -> None:
        self._context._after_empty_read(kind)

    def note_stored(self, resource: ApiResource, record: Record) -> None:
        self._engine.informers.learn(resource, record)
        self._engine.informers.learn_creation(resource, record)

    def note_deleted(self, resource: ApiResource, key: Key, reply: Record) -> None:
        if uid := reply.uid or dig(reply.body(), "details", "uid"):
            self._writer.note_deletion(resource, Record(*key, uid, reply.version, True, b""), reply)

    def note_secret(self, secret: Json) -> None:
        self._context._note_secret(secret)
