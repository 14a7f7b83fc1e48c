"""Kopf's helpers that tie objects to their owner. They edit the objects in place and make no requests."""

import enum
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from tidewheel.kopf._context import current_body
from tidewheel.kopf._metadata import Metadata, each_object, nested_part

Owner = Mapping[str, Any]
Nested = str | Iterable[str | tuple[str, ...] | list[str] | None] | None


class _Default(enum.Enum):
    OF_OWNER = enum.auto()


def build_object_reference(body: Owner) -> dict[str, Any]:
    """Return the reference by which an Event names the object."""
    reference = {**_identity(body), "namespace": _field(body, "namespace")}
    return {key: value for key, value in reference.items() if value}


def build_owner_reference(
    body: Owner, *, controller: bool | None = True, block_owner_deletion: bool | None = True
) -> dict[str, Any]:
    """Return an entry for `metadata.ownerReferences`. A flag that is None is left out."""
    reference = {"controller": controller, "blockOwnerDeletion": block_owner_deletion, **_identity(body)}
    return {key: value for key, value in reference.items() if value is not None}


def append_owner_reference(
    objs: object,
    owner: Owner | None = None,
    *,
    controller: bool | None = True,
    block_owner_deletion: bool | None = True,
) -> None:
    """Add the owner, by default the object being handled, to each object that does not yet refer to its UID."""
    reference = build_owner_reference(_owner(owner), controller=controller, block_owner_deletion=block_owner_deletion)
    for obj in each_object(objs):
        Metadata.of(obj).add_owner(reference)


def remove_owner_reference(objs: object, owner: Owner | None = None) -> None:
    """Remove every reference to the owner's UID."""
    uid = _field(_owner(owner), "uid")
    for obj in each_object(objs):
        Metadata.of(obj).remove_owner(uid)


def label(
    objs: object,
    labels: Mapping[str, str | None] | _Default = _Default.OF_OWNER,
    *,
    forced: bool = False,
    nested: Nested = None,
    force: bool | None = None,
) -> None:
    """Add labels to each object, and to those of its `nested` parts that exist, such as "spec.template"."""
    if force is not None:
        warnings.warn("force= is deprecated in kopf.label(); use forced=...", DeprecationWarning, stacklevel=2)
        forced = force
    if isinstance(labels, _Default):
        labels = _field(current_body(), "labels") or {}
    fields = [nested] if isinstance(nested, str) else list(nested or ())
    paths = [field.split(".") if isinstance(field, str) else field or () for field in fields]
    for obj in each_object(objs):
        for path in ((), *paths):
            if (part := nested_part(obj, path)) is not None:
                present = Metadata.of(part).ensure("labels", {})
                present.update({key: value for key, value in labels.items() if forced or key not in present})


def harmonize_naming(
    objs: object, name: str | _Default | None = _Default.OF_OWNER, *, forced: bool = False, strict: bool = False
) -> None:
    """Give each unnamed object this name if `strict`, and otherwise have the server generate one from it."""
    if isinstance(name, _Default):
        name = _field(current_body(), "name")
    if name is None:
        raise LookupError("The owner has no name, so the name must be given.")
    for obj in each_object(objs):
        metadata = Metadata.of(obj)
        if forced or not (metadata.has("name") or metadata.has("generateName")):
            metadata.remove("generateName" if strict else "name")
            metadata.set("name" if strict else "generateName", name if strict else f"{name}-")


def adjust_namespace(
    objs: object, namespace: str | _Default | None = _Default.OF_OWNER, *, forced: bool = False
) -> None:
    """Put each object that has no namespace into this one."""
    if isinstance(namespace, _Default):
        namespace = _field(current_body(), "namespace")
    for obj in each_object(objs):
        metadata = Metadata.of(obj)
        if forced or metadata.get("namespace") is None:
            metadata.set("namespace", namespace)


def adopt(
    objs: object, owner: Owner | None = None, *, forced: bool = False, strict: bool = False, nested: Nested = None
) -> None:
    """Make each object a child: give it the owner's reference, name, namespace and labels."""
    owner = _owner(owner)
    children = list(each_object(objs))  # A generator would be spent after the first step.
    append_owner_reference(children, owner)
    harmonize_naming(children, _field(owner, "name"), forced=forced, strict=strict)
    adjust_namespace(children, _field(owner, "namespace"), forced=forced)
    label(children, _field(owner, "labels") or {}, forced=forced, nested=nested)


def _owner(owner: Owner | None) -> Owner:
    return current_body() if owner is None else owner


def _field(body: Owner, name: str) -> Any:
    return (body.get("metadata") or {}).get(name)


def _identity(body: Owner) -> dict[str, Any]:
    return {
        "apiVersion": body.get("apiVersion"),
        "kind": body.get("kind"),
        "name": _field(body, "name"),
        "uid": _field(body, "uid"),
    }
