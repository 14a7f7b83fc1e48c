"""Keeps in an annotation the status that a version cannot hold, and restores it on the way back.

The API server converts the stored object before it applies a write. A write to the status takes its metadata from
that copy, and any other write its status, so the annotation and the status come back together from both.
"""

import logging
from collections.abc import Iterator
from typing import Any

import msgspec

from tidewheel.objects.codec import Json
from tidewheel.objects.patches import same
from tidewheel.reconcilers.hooks._carrying import carry
from tidewheel.reconcilers.hooks._pairing import agree, by_keys, pair
from tidewheel.reconcilers.resources import Definition
from tidewheel.reconcilers.resources._metadata import ENGINE_KEYS
from tidewheel.reconcilers.resources._shapes import ABSENT, Array, Map, Model, Shape

logger = logging.getLogger("tidewheel.webhooks")

KEPT_STATUS = "tidewheel.dev/kept-status"
_ANNOTATIONS_LIMIT = 256 * 1024


class _Entry(msgspec.Struct):
    uid: str
    """So that an annotation which is copied to another object brings no status with it."""
    had: Json
    """The top-level fields that a round trip changes."""
    returned: Json
    """What it makes of them, to tell that from what a writer changes."""


class Kept:
    """What one object keeps for each version."""

    def __init__(self, body: Json) -> None:
        metadata = body.get("metadata") or {}
        self._uid = metadata.get("uid") or ""
        self._subject = f"{body.get('kind')} {'/'.join(filter(None, map(metadata.get, ('namespace', 'name'))))}"
        try:
            text = (metadata.get("annotations") or {}).get(KEPT_STATUS, "{}")
            entries = msgspec.json.decode(text, type=dict[str, _Entry])
        except msgspec.DecodeError:
            logger.warning("The annotation %s of %s is unreadable, and is dropped.", KEPT_STATUS, self._subject)
            entries = {}
        self._entries = {version: each for version, each in entries.items() if each.uid == self._uid}

    def keep(self, source: Definition, had: Json, returned: Json) -> None:
        keys = {key for key in had | returned if not same(had.get(key), returned.get(key))}
        if keys:
            parts = ({key: each[key] for key in keys if key in each} for each in (had, returned))
            self._entries[source.version] = _Entry(self._uid, *parts)

    def restore(self, target: Definition, body: Json) -> Json:
        entry = self._entries.pop(target.version, None)
        if entry is None or (status := body.get("status")) is None:
            return body
        lost: list[str] = []
        restored = _restore(target.status, entry.had, entry.returned, own_status(body), "status", lost)
        for path in lost:
            logger.warning(
                "A write through another version removed or changed an item in %s of %s, so the fields that only %s "
                "has are dropped from it. To have changed items recognised, give the list Field(keys=).",
                *(path, self._subject, target.version),
            )
        # Anyone who may write the object may write the annotation.
        return body | {"status": carry(restored, target.status, partial=True) | engine_status(status)}

    def written_to(self, body: Json) -> Json:
        if not self._entries:
            return body
        result = annotated(body, KEPT_STATUS, msgspec.json.encode(self._entries, order="sorted").decode())
        size = sum(len(f"{key}{value}".encode()) for key, value in result["metadata"]["annotations"].items())
        if size <= _ANNOTATIONS_LIMIT:
            return result
        # The API server would refuse the conversion, and with it every list of the kind.
        fields = sorted({key for each in self._entries.values() for key in each.had})
        logger.warning(
            "The status fields %s of %s are too large to keep in an annotation. A write through %s loses them.",
            *(", ".join(fields), self._subject, body["apiVersion"]),
        )
        return body


def own_status(body: Json) -> Json:
    return {key: value for key, value in (body.get("status") or {}).items() if key not in ENGINE_KEYS}


def engine_status(status: Json) -> Json:
    return {key: status[key] for key in ENGINE_KEYS if key in status}


def annotated(body: Json, key: str, text: str | None) -> Json:
    """None removes the annotation."""
    metadata = dict(body.get("metadata") or {})
    annotations = {name: value for name, value in (metadata.pop("annotations", None) or {}).items() if name != key}
    if text is not None:
        annotations[key] = text
    return body | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}


def _restore(shape: Shape | None, had: Any, returned: Any, now: Any, path: str, lost: list[str]) -> Any:
    """`had`, with the writer's change from `returned` to `now`."""
    if same(returned, now):
        return had
    if isinstance(had, dict) and isinstance(returned, dict) and isinstance(now, dict):
        shapes = {each.key: each.shape for each in shape.members} if isinstance(shape, Model) else {}
        result = {}
        for key in now | had:
            inner = shape.value if isinstance(shape, Map) else shapes.get(key)
            one, other, third = (each.get(key, ABSENT) for each in (had, returned, now))
            if (value := _restore(inner, one, other, third, f"{path}.{key}", lost)) is not ABSENT:
                result[key] = value
        return result
    if isinstance(shape, Array) and all(isinstance(each, list) for each in (had, returned, now)):
        return list(_restore_items(shape.item, had, returned, now, path, lost))
    return now


def _restore_items(
    shape: Shape, had: list[Any], returned: list[Any], now: list[Any], path: str, lost: list[str]
) -> Iterator[Any]:
    keys = shape.identity if isinstance(shape, Model) else ()
    identical = by_keys(keys or ("name",))
    # With no item left out, places tell. Otherwise what came back of an item is a part of it.
    sources = dict(enumerate(range(len(had)))) if len(had) == len(returned) else pair(returned, had, agree, identical)
    if keys:
        sources = pair(returned, had, identical)
    places = pair(now, returned, same, identical)
    for n, item in enumerate(now):
        if n in places and places[n] in sources:
            item = _restore(shape, had[sources[places[n]]], returned[places[n]], item, f"{path}[{n}]", lost)
        yield item
    unseen = [had[n] for n in sorted(set(range(len(had))) - set(sources.values()))]
    rewritten = pair(unseen, now, same, identical)
    yield from (item for n, item in enumerate(unseen) if n not in rewritten)
    dropped = (n for n in sources.keys() - places.values() if not same(had[sources[n]], returned[n]))
    if not keys and len(places) < len(now) and next(dropped, None) is not None:
        lost.append(path)
