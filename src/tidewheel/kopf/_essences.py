"""The essence of one kind's objects: as it is now, and as it was when last handled."""

import secrets
from collections.abc import Collection, Mapping
from typing import cast

from tidewheel.kopf._bodies import Body, annotations_of
from tidewheel.kopf._digests import compacted, revealed, without_secrets
from tidewheel.kopf._patches import Patch
from tidewheel.kopf._progress_storage import cleared
from tidewheel.kopf._settings import OperatorSettings
from tidewheel.kopf._types import BodyEssence, FieldPath
from tidewheel.objects.codec import Json, decode, encode
from tidewheel.objects.resources import ApiResource

# The server's limits are 256 KiB for all annotations and about 1.5 MB for an object. The rest is for progress records.
_ANNOTATIONS_ROOM = 248 * 1024
_OBJECT_ROOM = 1_400_000
_COMPACT_SIZES = (16_384, 1024, 0)


class Essences:
    def __init__(self, settings: OperatorSettings, resource: ApiResource, fields: Collection[FieldPath]) -> None:
        self._settings = settings
        self._fields = fields
        self._of_secrets = (resource.group, resource.plural) == ("", "secrets")

    def current(self, body: Body) -> Json:
        persistence = self._settings.persistence
        essence = persistence.diffbase_storage.build(body=body, extra_fields=self._fields)
        return cast(Json, cleared(persistence.progress_storage, essence))

    def stored(self, body: Body, current: Json, remembered: bytes | None) -> tuple[Json | None, bool]:
        """The last essence handled, and whether it is stored with digests. Raises ValueError if it is corrupt.

        Digests are resolved from the current essence or the remembered one, as far as they fit.
        """
        persistence = self._settings.persistence
        essence = persistence.diffbase_storage.fetch(body=body)
        if essence is None:
            return None, False
        if not isinstance(essence, dict):
            raise ValueError("it is not a JSON object")
        if essence == current:
            return cast(Json, essence), False
        sealed = cast(Json, cleared(persistence.progress_storage, essence))
        # The current essence is copied, or handlers would find `old` changed when they change `new`.
        opened = revealed(sealed, decode(encode(current)))
        if remembered is not None:
            opened = revealed(opened, decode(remembered))
        return opened, opened != sealed

    def store(self, body: Body, size: int, patch: Patch, essence: Json) -> bool:
        """Put the essence in the patch, for an object of `size` bytes. Say whether it was stored with digests."""
        persistence = self._settings.persistence
        secret = self._of_secrets and persistence.digest_secrets
        salt = secrets.token_hex(8) if secret else ""
        for room in (None, *_COMPACT_SIZES):
            form = essence if room is None else compacted(essence, room, self._fields, salt := secrets.token_hex(8))
            form = without_secrets(form, salt) if secret else form
            persistence.diffbase_storage.store(body=body, patch=patch, essence=cast(BodyEssence, form))
            if _fits(body, size, patch):
                break
        return form is not essence


def _fits(body: Body, size: int, patch: Patch) -> bool:
    size += len(encode(patch))
    if size <= _ANNOTATIONS_ROOM:
        return True
    annotations: Mapping[str, str | None] = {**annotations_of(body), **annotations_of(patch)}
    used = sum(len(name) + len(value.encode()) for name, value in annotations.items() if value is not None)
    return used <= _ANNOTATIONS_ROOM and size <= _OBJECT_ROOM
