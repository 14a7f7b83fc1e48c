"""Takes our finalizer off objects that have left a server-side selector, since no watch would show their deletion.

Instances of one operator often divide a kind between them by selectors, and share the finalizer's name. So an
annotation that is written with the finalizer says under which selector it is held, and the others leave it alone.
It also names the election, if there is one. Its members are one instance, even if a release has changed the selector.
"""

import logging
from collections.abc import Container, Iterator
from dataclasses import replace

from tidewheel.client.errors import Conflict, RequestError
from tidewheel.client.limiter import BACKLOG
from tidewheel.client.watch import list_objects
from tidewheel.kopf._api.bodies import Body, annotations_of
from tidewheel.kopf._controller.essence import fingerprint
from tidewheel.kopf._logs import object_logger, objects_logger
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._settings import endless_delays
from tidewheel.kopf._storage.conventions import DEFAULT_PREFIX
from tidewheel.objects.codec import Json
from tidewheel.objects.metadata import with_finalizer, without_finalizer
from tidewheel.objects.patches import apply_merge_patch, create_merge_patch
from tidewheel.objects.paths import get_path
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.objects.selectors import all_hold, name_selector, parse_labels
from tidewheel.runtime.queue import WorkQueue


class FinalizerReleaser:
    """Removes the finalizer from the objects that have left one controller's selector."""

    def __init__(self, operator: Operator, resource: ApiResource, scope: Scope) -> None:
        self._engine, self._settings = operator.engine, operator.settings
        self._resource = resource
        self._scope = scope
        self._finalizer = operator.settings.persistence.finalizer
        # Under this prefix it is no part of the essence, for Kopf either.
        self._annotation = f"{DEFAULT_PREFIX}/selector-{fingerprint(self._finalizer, '')[:8]}"
        self._selector = ";".join([scope.labels or "", scope.fields or ""])
        self._delays: Iterator[float] | None = None
        self.queue: WorkQueue[Key | None] = WorkQueue(self._process, self._engine.timers, limit=4)
        """Holds the objects that may have left. None asks for a search for those that left while nobody watched."""

    def hold(self, body: Json) -> Json:
        """Return the body with the finalizer and the annotation."""
        return self._annotated(with_finalizer(body, self._finalizer), f"{self._selector};{self._election}")

    def release(self, body: Json) -> Json:
        """Return the body without the finalizer and the annotation."""
        return self._annotated(without_finalizer(body, self._finalizer), None)

    @property
    def _election(self) -> str:
        return self._engine.shards.name if self._engine.shards else ""

    def _is_ours(self, annotation: str) -> bool:
        selector, _, election = annotation.rpartition(";")
        return selector == self._selector or "" != election == self._election

    def _annotated(self, body: Json, value: str | None) -> Json:
        if annotations_of(body).get(self._annotation) == value:
            return body
        annotated: Json = apply_merge_patch(body, {"metadata": {"annotations": {self._annotation: value}}})
        return annotated

    async def _process(self, key: Key | None) -> None:
        try:
            await (self._search() if key is None else self._release_if_unselected(key))
            self._delays = None
        except Conflict:
            self.queue.add(key)
        except RequestError as error:
            self._delays = self._delays or endless_delays(self._settings.networking.error_backoffs)
            self.queue.add_after(key, max(next(self._delays), error.retry_after))
            text = f"Objects that have left the selector of {self._resource} keep their finalizer for now. {error}"
            self._engine.log_once(objects_logger, logging.WARNING, text, f"unselected {self._resource}")

    async def _search(self) -> None:
        for key in await self._held(Scope(self._scope.namespace), but=await self._held(self._scope)):
            self.queue.add(key, BACKLOG)

    async def _held(self, scope: Scope, but: Container[Key] = ()) -> set[Key]:
        """The objects in the scope that got the finalizer under our selector."""
        keys = set()

        def collect(record: Record) -> None:
            if record.key not in but and self._finalizer.encode() in record.raw and self._was_selected(record.body()):
                keys.add(record.key)

        scope = replace(scope, shard=None, metadata_only=True)
        await list_objects(self._engine.client, self._resource, scope, self._engine.informers.page_size, collect)
        return keys

    def _was_selected(self, body: Json) -> bool:
        if (annotation := annotations_of(body).get(self._annotation)) is not None:
            return self._is_ours(annotation)
        # Kopf writes no such annotation, but its stored essence has the labels that it last saw.
        try:
            essence = self._settings.persistence.diffbase_storage.fetch(body=Body(body))
        except (ValueError, RecursionError):
            return False
        if not self._scope.labels or not isinstance(essence, dict):
            return False
        wanted = parse_labels(self._scope.labels)
        then, now = (all_hold(wanted, get_path(each, ("metadata", "labels")) or {}) for each in (essence, body))
        return then and not now

    async def _release_if_unselected(self, key: Key) -> None:
        if (record := await self._engine.writer.read(self._resource, key)) is None:
            return
        body = record.body()
        annotation = annotations_of(body).get(self._annotation)
        is_ours = annotation is None or self._is_ours(annotation)
        if not is_ours or not (patch := create_merge_patch(body, self.release(body))):
            return
        # The write is guarded by the version that was read, so it lands only on a state that this list left out.
        fields = ",".join(filter(None, [self._scope.fields, name_selector(key[1])]))
        scope = Scope(key[0], self._scope.labels, fields, metadata_only=True)
        if not (await list_objects(self._engine.client, self._resource, scope)).records:
            await self._engine.writer.swap(self._resource, record, patch)
            logger = object_logger(self._resource, record, self._settings, local=True)
            logger.info("Removed the finalizer, since the object has left the selector.")
