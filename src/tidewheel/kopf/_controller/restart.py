"""Tells that an object has been handled as it is, without decoding it. That is most of the work of a restart.

This follows `DiffBaseStorage.build` for the usual object only, and leaves any other to a handling cycle.
"""

from typing import cast

import msgspec

from tidewheel.kopf._settings import PersistenceSettings
from tidewheel.kopf._storage.conventions import DEFAULT_PREFIX, kopf_annotations
from tidewheel.kopf._storage.diffbase import INESSENTIAL, LAST_APPLIED, AnnotationsDiffBaseStorage
from tidewheel.objects.codec import Json, decode_json, encode_json
from tidewheel.objects.records import Record
from tidewheel.objects.shard_labels import remove_shard_labels


class _Metadata(msgspec.Struct, gc=False):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()


_sections = msgspec.json.Decoder(dict[str, msgspec.Raw])
_metadata = msgspec.json.Decoder(_Metadata)


def is_handled(record: Record, persistence: PersistenceSettings, needs_finalizer: bool) -> bool:
    """Whether the default storages hold the object's essence and no progress, and its finalizer is as it should be."""
    storage = cast(AnnotationsDiffBaseStorage, persistence.diffbase_storage)
    try:
        sections = _sections.decode(record.raw)
        metadata = _metadata.decode(sections["metadata"])
        labels, annotations = metadata.labels, metadata.annotations
        stored = annotations.pop(f"{DEFAULT_PREFIX}/{storage.key}", None)
        annotations.pop(LAST_APPLIED, None)
        is_held = persistence.finalizer in metadata.finalizers
        if stored is None or storage.ignored_fields or is_held != needs_finalizer:
            return False
        # Its owner decides which annotation holds its essence.
        if bytes(sections.get("kind", b"")) == b'"ReplicaSet"':
            return False
        for name in kopf_annotations(annotations) if annotations else ():
            if name.startswith(DEFAULT_PREFIX):
                return False
            del annotations[name]
        if b'"kopf"' in bytes(sections.get("status", b"")):
            return False
        remove_shard_labels(labels)
        essence: Json = {name: section for name, section in sections.items() if name not in INESSENTIAL}
        if kept := {name: each for name, each in (("labels", labels), ("annotations", annotations)) if each}:
            essence["metadata"] = kept
        # The server and Kopf escape different characters.
        return (text := encode_json(essence)) == stored.rstrip().encode() or decode_json(text) == decode_json(stored)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False
