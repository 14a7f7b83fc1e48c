"""What counts as an object's essence, and where the last one handled is kept."""

import abc
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, cast

from tidewheel.kopf._api.bodies import Body, annotations_of, content_of, copy_of
from tidewheel.kopf._api.patches import Patch
from tidewheel.kopf._api.types import BodyEssence, FieldSpec, parse_field
from tidewheel.kopf._storage.conventions import DEFAULT_PREFIX, AnnotationKeys, EssenceCleaner, kopf_annotations
from tidewheel.kopf._storage.progress import NamedField
from tidewheel.objects.codec import decode_json, encode_json, plain_copy
from tidewheel.objects.paths import get_path, remove_path, set_path

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
INESSENTIAL = ("apiVersion", "kind", "metadata", "status")
_MISSING = object()


class DiffBaseStorage(EssenceCleaner, abc.ABC):
    """The base class for values of `settings.persistence.diffbase_storage`."""

    # For subclasses that do not call this constructor.
    ignored_fields: Collection[FieldSpec] = ()

    def __init__(self, ignored_fields: Iterable[FieldSpec] | None = None) -> None:
        self.ignored_fields = list(ignored_fields or ())

    def build(self, *, body: Body, extra_fields: Iterable[FieldSpec] | None = None) -> BodyEssence:
        """Return the part of the body whose changes are updates, as a copy."""
        whole = copy_of(body)
        essence = {key: value for key, value in whole.items() if key not in INESSENTIAL}
        metadata = whole.get("metadata") or {}
        essence["metadata"] = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
        if annotations := annotations_of(essence):
            self.remove_annotations(essence, {LAST_APPLIED, *kopf_annotations(annotations)})
        # A field that a handler names brings back even those annotations, unless one holds a Secret's data.
        for path in map(parse_field, extra_fields or ()):
            if path and (value := get_path(whole, path, _MISSING)) is not _MISSING:
                set_path(essence, path, plain_copy(value))
        if whole.get("kind") == "Secret":
            self.remove_annotations(essence, {LAST_APPLIED})
        for path in filter(None, map(parse_field, self.ignored_fields)):
            remove_path(essence, path)
        self.remove_empty_stanzas(essence)
        return cast(BodyEssence, essence)

    @abc.abstractmethod
    def fetch(self, *, body: Body) -> BodyEssence | None:
        """Return the stored essence, or None if the object has never been handled."""

    @abc.abstractmethod
    def store(self, *, body: Body, patch: Patch, essence: BodyEssence) -> None:
        """Put the essence in the patch."""


class AnnotationsDiffBaseStorage(AnnotationKeys, DiffBaseStorage):
    """Keeps the last handled essence in an annotation."""

    def __init__(
        self,
        *,
        prefix: str = DEFAULT_PREFIX,
        key: str = "last-handled-configuration",
        ignored_fields: Iterable[FieldSpec] | None = None,
        v1: bool = True,
    ) -> None:
        AnnotationKeys.__init__(self, prefix=prefix, v1=v1)
        DiffBaseStorage.__init__(self, ignored_fields)
        self.key = key

    def build(self, *, body: Body, extra_fields: Iterable[FieldSpec] | None = None) -> BodyEssence:
        """Return the body's essence, without this storage's annotation."""
        essence = super().build(body=body, extra_fields=extra_fields)
        if annotations_of(essence):
            self.remove_annotations(essence, set(self.make_keys(self.key, body=body)))
            self.remove_empty_stanzas(essence)
        return essence

    def fetch(self, *, body: Body) -> BodyEssence | None:
        """Return the essence in the annotation, or None."""
        return _parse(self._read_annotation(self.key, body))

    def store(self, *, body: Body, patch: Patch, essence: BodyEssence) -> None:
        """Set the annotation to the essence, as JSON."""
        # The newline makes kubectl show the value as a block.
        self._write_annotation(self.key, _serialize(essence) + "\n", body, patch)


class StatusDiffBaseStorage(DiffBaseStorage):
    """Keeps the last handled essence in a field of the status."""

    field = NamedField()

    def __init__(
        self,
        *,
        name: str = "kopf",
        field: FieldSpec = "status.{name}.last-handled-configuration",
        ignored_fields: Iterable[FieldSpec] | None = None,
    ) -> None:
        super().__init__(ignored_fields)
        self._name = name
        self.field = field

    def build(self, *, body: Body, extra_fields: Iterable[FieldSpec] | None = None) -> BodyEssence:
        """Return the body's essence, without `field`."""
        essence = super().build(body=body, extra_fields=extra_fields)
        remove_path(cast(dict[str, Any], essence), self.field)
        return essence

    def fetch(self, *, body: Body) -> BodyEssence | None:
        """Return the essence in `field`, or None."""
        return _parse(get_path(content_of(body), self.field))

    def store(self, *, body: Body, patch: Patch, essence: BodyEssence) -> None:
        """Set `field` to the essence, as JSON text."""
        set_path(patch, self.field, _serialize(essence))


class MultiDiffBaseStorage(DiffBaseStorage):
    """Reads from the first storage that has an essence, and writes to them all."""

    def __init__(self, storages: Collection[DiffBaseStorage]) -> None:
        super().__init__()
        self.storages = storages

    def build(self, *, body: Body, extra_fields: Iterable[FieldSpec] | None = None) -> BodyEssence:
        """Return the part of the body that is in the essence of every storage."""
        extra_fields = list(extra_fields or ())
        essence = super().build(body=body, extra_fields=extra_fields)
        for storage in self.storages:
            essence = storage.build(body=Body(essence), extra_fields=extra_fields)
        return essence

    def fetch(self, *, body: Body) -> BodyEssence | None:
        """Return the essence from the first storage that has one, or None."""
        essences = (storage.fetch(body=body) for storage in self.storages)
        return next((essence for essence in essences if essence is not None), None)

    def store(self, *, body: Body, patch: Patch, essence: BodyEssence) -> None:
        """Store the essence in every storage."""
        for storage in self.storages:
            storage.store(body=body, patch=patch, essence=essence)


def _serialize(essence: BodyEssence) -> str:
    with suppress(TypeError):
        # Kopf escapes all that is not ASCII, which only the slower encoder can do.
        if (text := encode_json(essence)).isascii():
            return text.decode()
    return json.dumps(essence, separators=(",", ":"))


def _parse(text: object) -> BodyEssence | None:
    # Anything but text is for the caller to refuse.
    return cast(BodyEssence | None, decode_json(text) if isinstance(text, str) else text)
