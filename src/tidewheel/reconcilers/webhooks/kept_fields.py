"""Keeps in annotations the spec and status that a version cannot hold, and restores them on the way back.

The API server converts the stored object before it applies a write. A write to the status takes its metadata from that
copy, so the annotations come back with it. Any other write brings its own, and `admission.guard` puts them right.
"""

import hashlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from tidewheel.objects.codec import Json, canonical_json, decode_with, encode_json
from tidewheel.objects.patches import json_equal
from tidewheel.reconcilers.webhooks.schema_checks import fit_to_shape
from tidewheel.typed.defaults import schema_default
from tidewheel.typed.definition import Definition
from tidewheel.typed.markers import standard_status, user_status
from tidewheel.typed.shapes import ABSENT, Array, Map, Model, Shape, shape_at
from tidewheel.typed.undeclared import equal_keys, equal_where_shared, pair_items

logger = logging.getLogger("tidewheel.webhooks")

KEPT_ANNOTATIONS = {"spec": "tidewheel.dev/kept-spec", "status": "tidewheel.dev/kept-status"}
"""The annotation for each part of an object."""
_MARK = "tidewheel.dev/kept-field"
"""The prefix of the annotations that mark kept fields. By itself it says that the object has such marks."""
_ANNOTATIONS_LIMIT = 256 * 1024


class _Entry(msgspec.Struct, omit_defaults=True):
    """What is stored in the annotation for one version."""

    uid: str
    """So that an annotation which is copied to another object brings no status with it."""
    had: Json
    """The top-level fields that a round trip changes."""
    returned: Json
    """What it makes of them, to tell that from what a writer changes."""
    omitted: list[str] = []
    """The fields that were too large to keep."""


_entries = msgspec.json.Decoder(dict[str, _Entry])


class KeptFields:
    """What one object keeps of one `part`, its spec or its status, for each version."""

    def __init__(self, body: Json, part: str) -> None:
        metadata = body.get("metadata") or {}
        self.part, self._annotation = part, KEPT_ANNOTATIONS[part]
        self.unmatched: list[str] = []
        """The lists in which `restore` could not tell which item some kept fields belong to."""
        # A spec is kept before the object has a UID, and a copy of the object should have all of it.
        self._uid = (metadata.get("uid") or "") if part == "status" else ""
        self._marks = {key for key in _annotations(body) if key.startswith(_MARK) and part == "spec"}
        self._needs_marks = part == "spec" and _needs_marks(body)
        self._new_marks: dict[str, str] = {}
        try:
            entries = decode_with(_entries, _annotations(body).get(self._annotation, "{}").encode())
        except msgspec.DecodeError:
            text = "The annotation %s of %s is unreadable, and is dropped."
            logger.warning(text, self._annotation, describe_object(body))
            entries = {}
        self._entries = {version: each for version, each in entries.items() if each.uid == self._uid}

    @property
    def versions(self) -> list[str]:
        """The versions for which something is kept."""
        return list(self._entries)

    @property
    def omitted(self) -> list[str]:
        """The paths of the fields that were too large to keep."""
        return sorted({f"{self.part}.{key}" for each in self._entries.values() for key in each.omitted})

    def fields_of(self, body: Json) -> Json:
        """Return this part of the body, without the status fields that are Tidewheel's."""
        fields = user_status(body) if self.part == "status" else body.get("spec")
        return fields if isinstance(fields, dict) else {}

    def with_all_kept(self, version: str, fields: Json) -> Json:
        """Return the fields with every value that is kept for that version, whether or not it would be restored."""
        entry = self._entries[version]
        return {key: value for key, value in fields.items() if key not in entry.returned} | entry.had

    def keep(self, source: Definition, had: Json, returned: Json) -> None:
        """Keep what the object `had` in the source version, where a round trip `returned` something else."""
        keys = {key for key in had | returned if not json_equal(had.get(key), returned.get(key))}
        # An object holds the fields of its own version itself, so an entry for that version was written by hand.
        self._entries.pop(source.version, None)
        if had and keys:
            parts = [{key: each[key] for key in keys if key in each} for each in (had, returned)]
            self._entries[source.version] = _Entry(self._uid, parts[0], parts[1])
            if self._needs_marks:
                _only_marked(source.spec, parts[0], parts[1], [source.version], self._mark)

    def _mark(self, name: str) -> bool:
        self._new_marks |= {_MARK: "", name: ""}
        return True

    def removed_from(self, body: Json) -> Json:
        """Return the body without this part's annotations."""
        ours = {self._annotation, *self._marks}
        return _with_annotations(body, {key: text for key, text in _annotations(body).items() if key not in ours})

    def restore(self, target: Definition, body: Json) -> Json:
        """Return the body, which is in the target version, with the fields that were kept for that version."""
        entry, shape = self._entries.pop(target.version, None), target.status if self.part == "status" else target.spec
        if entry is None or (self.part == "status" and body.get("status") is None):
            return body
        had = entry.had
        if _MARK in self._marks:
            had = _only_marked(shape, had, entry.returned, [target.version], self._marks.__contains__)
        restored = _restore(shape, had, entry.returned, self.fields_of(body), self.part, self.unmatched)
        # The API server does not validate the result of a conversion, and the annotation may have been edited.
        fitting = fit_to_shape(restored, shape, partial=True)
        return body | {self.part: fitting | (standard_status(body["status"]) if self.part == "status" else {})}

    def written_to(self, body: Json) -> Json:
        """Return the body with the annotations, or with only the names of the fields if they are too large.

        The API server would refuse annotations that are too large, and with them every list of the kind.
        """
        if not self._entries:
            return body
        if _has_room(result := with_annotation(body, self._annotation, canonical_json(self._entries).decode())):
            marks = self._new_marks | dict.fromkeys(self._marks, "")
            marked = _with_annotations(result, _annotations(result) | marks)
            return marked if self._needs_marks and _has_room(marked) else result
        self._entries = {
            version: _Entry(self._uid, {}, {}, sorted({*each.had, *each.omitted}))
            for version, each in self._entries.items()
        }
        result = with_annotation(body, self._annotation, canonical_json(self._entries).decode())
        return result if _has_room(result) else body


def describe_object(body: Json) -> str:
    """Return how messages name the object."""
    metadata = body.get("metadata") or {}
    return f"{body.get('kind')} {'/'.join(filter(None, map(metadata.get, ('namespace', 'name'))))}"


def _has_room(body: Json) -> bool:
    return sum(len(f"{key}{value}".encode()) for key, value in _annotations(body).items()) <= _ANNOTATIONS_LIMIT


def with_annotation(body: Json, key: str, text: str | None) -> Json:
    """Return the body with the annotation set, or with None removed."""
    others = {name: value for name, value in _annotations(body).items() if name != key}
    return _with_annotations(body, others if text is None else others | {key: text})


def _annotations(body: Json) -> dict[str, str]:
    return (body.get("metadata") or {}).get("annotations") or {}


def _with_annotations(body: Json, annotations: dict[str, str]) -> Json:
    metadata = {key: value for key, value in (body.get("metadata") or {}).items() if key != "annotations"}
    return body | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}


def _restore(shape: Shape | None, had: Any, returned: Any, now: Any, path: str, unmatched: list[str]) -> Any:
    """Return `had`, with the writer's change from `returned` to `now`."""
    if json_equal(returned, now):
        return had
    if isinstance(had, dict) and isinstance(returned, dict) and isinstance(now, dict):
        result = {}
        for key in now | had:
            values = (had.get(key, ABSENT), returned.get(key, ABSENT), now.get(key, ABSENT))
            if (value := _restore(shape_at(shape, key), *values, f"{path}.{key}", unmatched)) is not ABSENT:
                result[key] = value
        return result
    if isinstance(shape, Array) and all(isinstance(each, list) for each in (had, returned, now)):
        return list(_restore_items(shape.item, had, returned, now, path, unmatched))
    return now


def _restore_items(
    shape: Shape, had: list[Any], returned: list[Any], now: list[Any], path: str, unmatched: list[str]
) -> Iterator[Any]:
    keys = shape.list_keys if isinstance(shape, Model) else ()
    identical = equal_keys(keys or ("name",))
    if keys:
        sources = pair_items(returned, had, identical)
    elif len(had) == len(returned):  # With no item left out, their order tells.
        sources = {n: n for n in range(len(had))}
    else:  # What came back of an item is a part of it.
        sources = pair_items(returned, had, equal_where_shared, identical)
    indexes = pair_items(now, returned, json_equal, identical)
    for n, item in enumerate(now):
        if n in indexes and indexes[n] in sources:
            item = _restore(shape, had[sources[indexes[n]]], returned[indexes[n]], item, f"{path}[{n}]", unmatched)
        yield item
    unseen = [had[n] for n in sorted(set(range(len(had))) - set(sources.values()))]
    rewritten = pair_items(unseen, now, json_equal, identical)
    yield from (item for n, item in enumerate(unseen) if n not in rewritten)
    loses_fields = any(not json_equal(had[sources[n]], returned[n]) for n in sources.keys() - indexes.values())
    if not keys and len(indexes) < len(now) and loses_fields:
        unmatched.append(path)


def _needs_marks(body: Json) -> bool:
    metadata = body.get("metadata") or {}
    # An object on its way to or from storage has no resourceVersion.
    entries = metadata.get("resourceVersion") and metadata.get("managedFields")
    return any(entry.get("operation") == "Apply" for entry in entries or ())


def _only_marked(
    shape: Shape | None, had: Any, returned: Any, path: list[Any], is_marked: Callable[[str], bool]
) -> Any:
    """Return `had`, but as `returned` wherever they differ and the field has no mark.

    Marks let a server-side apply remove a kept spec field. To see what an apply removes, the API server converts the
    object both with and without those fields, to each manager's version. It goes on with the first result, less the
    keys that the second lacks. One annotation for all kept fields would thus bring a removed one back. So in these
    copies each kept field also has an empty annotation of its own, its mark.
    """
    if json_equal(had, returned):
        return had
    if not is_marked(f"{_MARK}.{hashlib.blake2b(encode_json(path), digest_size=8).hexdigest()}"):
        return returned
    if isinstance(shape, Model | Map) and isinstance(had, dict):
        others, fields = returned if isinstance(returned, dict) else {}, {}
        for key, value in had.items():
            member = shape.by_key.get(key) if isinstance(shape, Model) else None
            fields[key] = _only_marked(shape_at(shape, key), value, others.get(key, ABSENT), [*path, key], is_marked)
            # The server removes only what is absent, and then gives it its default.
            if member and not json_equal(value, fields[key]) and json_equal(fields[key], schema_default(member)):
                del fields[key]
        return {key: value for key, value in fields.items() if value is not ABSENT}
    if isinstance(shape, Array) and (keys := shape.list_keys) and had:

        def name(item: Json) -> str:
            return encode_json([item.get(key) for key in keys]).decode()

        by_name = {name(each): each for each in returned} if isinstance(returned, list) else {}
        items = (
            _only_marked(shape.item, each, by_name.get(name(each), ABSENT), [*path, name(each)], is_marked)
            for each in had
        )
        return [each for each in items if each is not ABSENT]
    return had
