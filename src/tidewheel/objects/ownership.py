"""Who owns an object, and who owns its fields."""

from typing import Any

import msgspec

from tidewheel.objects.codec import Json, decode, decode_with
from tidewheel.objects.records import Record

_NEVER_MANAGED = ("name", "namespace")


class Owner(msgspec.Struct, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class _Metadata(msgspec.Struct, rename="camel"):
    owner_references: list[Owner] | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata


_owners = msgspec.json.Decoder(_Object)


def controller_of(record: Record) -> Owner | None:
    if b'"ownerReferences"' in record.raw:
        for owner in decode_with(_owners, record.raw).metadata.owner_references or ():
            if owner.controller:
                return owner
    return None


def still_applied(applied: Json, live: Json, manager: str) -> bool:
    """Whether nobody has changed or removed any of the fields that the manager applied.

    Comparing values would not do, since the server normalises them and webhooks rewrite them. But whoever changes a
    field takes it from its manager, and the server records that.
    """
    for entry in live["metadata"].get("managedFields") or ():
        if (entry.get("manager"), entry.get("operation")) == (manager, "Apply") and not entry.get("subresource"):
            content = {key: value for key, value in applied.items() if key not in ("apiVersion", "kind")}
            content["metadata"] = {key: item for key, item in applied["metadata"].items() if key not in _NEVER_MANAGED}
            return _covers(entry.get("fieldsV1") or {}, content, live)
    return False


def _covers(fields: Json | None, wanted: Any, live: Any) -> bool:
    if fields is None:
        # An empty selector or list of rules says as much as a full one.
        return _is_empty(wanted) and _is_empty(live)
    if not isinstance(wanted, dict | list):
        return True
    if not fields.keys() - {"."}:
        # Either the value is managed as a whole, or it has lost all its parts.
        return _contains(live, wanted)
    if isinstance(wanted, dict):
        found = live if isinstance(live, dict) else {}
        return all(_covers(fields.get(f"f:{key}"), item, found.get(key)) for key, item in wanted.items())
    members = [(decode(name[2:]), below) for name, below in fields.items() if name[:2] in ("k:", "v:")]
    return len(members) >= len(wanted) and all(_covers_item(members, item, live) for item in wanted)


def _covers_item(members: list[tuple[Any, Json]], item: Any, live: Any) -> bool:
    if not isinstance(item, dict):
        return any(value == item for value, _ in members)
    for identity, below in members:
        # The identity includes defaults that the item may leave out, such as a port's protocol.
        if isinstance(identity, dict) and all(item.get(key, value) == value for key, value in identity.items()):
            twin = next((each for each in live or () if _contains(each, identity)), None)
            if twin is not None and _covers(below, item, twin):
                return True
    return False


def _contains(live: Any, wanted: Any) -> bool:
    if live is None:
        # Built-in kinds do not store zeros and empty strings.
        return not wanted or _is_empty(wanted)
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(_contains(live.get(key), item) for key, item in wanted.items())
    if isinstance(wanted, list):
        return isinstance(live, list) and len(live) == len(wanted) and all(map(_contains, live, wanted))
    return wanted is None or bool(live == wanted)


def _is_empty(value: Any) -> bool:
    return all(map(_is_empty, value.values())) if isinstance(value, dict) else value is None or value == []
