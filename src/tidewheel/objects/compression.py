"""Smaller forms of a record, for caches.

A compressed record's `raw` lacks the `managedFields`, which are a third of a typical object and are seldom read. They
are kept compressed against those of the kind's first object, which they nearly repeat. LZ4 does that in a fifth of
zlib's time. A partial record has only some metadata.
"""

import lz4.block
import msgspec

from tidewheel.objects.codec import Json, decode_json, decode_with, encode_json
from tidewheel.objects.records import Record

# Each compression reads the whole sample, so its size is limited.
_SAMPLE_BYTES = 4096
_KEY = b'"managedFields":'


class CompressedRecord(Record, frozen=True, gc=False):
    """A record whose `managedFields` are in `managed`, compressed with `sample` as the dictionary."""

    managed: bytes = b""
    sample: bytes = b""


class _Metadata(msgspec.Struct, rename="camel"):
    managed_fields: msgspec.Raw = msgspec.Raw()


class _Object(msgspec.Struct):
    metadata: _Metadata


_managed = msgspec.json.Decoder(_Object)


class RecordCompressor:
    """Compresses the `managedFields` of the records of one kind."""

    def __init__(self) -> None:
        self._sample = b""

    def compress(self, record: Record) -> Record:
        if _KEY not in record.raw or not (managed := bytes(decode_with(_managed, record.raw).metadata.managed_fields)):
            return record
        before, found, after = record.raw.partition(b"," + _KEY + managed)
        if not found:
            return record
        self._sample = sample = self._sample or managed[-_SAMPLE_BYTES:]
        return CompressedRecord(
            record.namespace,
            record.name,
            record.uid,
            record.version,
            record.deleting,
            before + after,
            managed=lz4.block.compress(managed, dict=sample),
            sample=sample,
        )


def decompressed(record: Record) -> Record:
    """Return the record with its `managedFields` back in `raw`."""
    if not isinstance(record, CompressedRecord):
        return record
    raw = encode_json(whole_body(record))
    return Record(record.namespace, record.name, record.uid, record.version, record.deleting, raw)


def whole_body(record: Record) -> Json:
    """Decode the object with its `managedFields`, whether or not they are compressed."""
    body = record.body()
    if isinstance(record, CompressedRecord):
        body["metadata"]["managedFields"] = decode_json(lz4.block.decompress(record.managed, dict=record.sample))
    return body


class PartialRecord(Record, frozen=True, gc=False):
    """An object of which only some metadata is held: enough to know that it exists, and whose it is."""


def partial_record(record: Record) -> PartialRecord:
    """Reduce a record to its labels, owners, finalizers and Tidewheel's own annotations.

    Other annotations are dropped, since `kubectl apply` keeps a Secret's values in one.
    """
    metadata = record.body()["metadata"]
    kept = {name: metadata[name] for name in ("labels", "ownerReferences", "finalizers") if name in metadata}
    if own := {key: text for key, text in (metadata.get("annotations") or {}).items() if "tidewheel.dev/" in key}:
        kept["annotations"] = own
    return PartialRecord(
        record.namespace, record.name, record.uid, record.version, record.deleting, encode_json({"metadata": kept})
    )
