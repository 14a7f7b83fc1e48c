"""The labels, annotations and owner reference that say whose a child is, what was applied, and if it may be pruned.

All of that is stored on the child, so a restart forgets nothing.
"""

import base64
import hashlib
from typing import Any, Literal, NamedTuple

import msgspec

from tidewheel.objects.codec import Json, canonical_json, copy_without_nulls, omit_none
from tidewheel.objects.paths import dig
from tidewheel.objects.records import Key, Owner, Record, annotations_of, controller_of, labels_of
from tidewheel.objects.resources import BUILTIN_GROUPS
from tidewheel.objects.shard_labels import remove_shard_labels
from tidewheel.reconcilers.options import DOMAIN
from tidewheel.typed.kinds import Kind, KindRef, decode_as

RECONCILER = f"{DOMAIN}/reconciler"
"""The label by which a reconciler watches its own children and no others."""
APPLIED = f"{DOMAIN}/applied"
"""The reconciler's name, a colon, and a salted digest of what it applied."""
PARENT = f"{DOMAIN}/parent"
"""The parent's kind and name, which outlast an orphaning. On a remote child, the parent's namespace is between them."""
PRUNE = f"{DOMAIN}/prune"
"""`true`, `false` or `UNLESS_READ`. Without it, the child's kind decides."""
UNLESS_READ = "unless-read"
"""The child was made because a read found it absent, and has not been applied since."""
RETAIN = f"{DOMAIN}/retain"
"""The child outlives its parent. It has no owner reference, so only `PARENT` says whose it is."""
YIELDED = f"{DOMAIN}/yielded"
"""Digests of the fields that are left to another manager, each with the value that was wanted for it."""
TTL = f"{DOMAIN}/ttl-seconds-after-finished"
"""The time to live that a Job gets once its parent has recorded its end."""

SELECTOR, FINISHED_JOBS, REMOTE_CHILDREN = f"selector.{DOMAIN}/", f"finished-jobs.{DOMAIN}/", f"children.{DOMAIN}/"
"""The beginnings of three annotations of a parent. The reconciler's name follows."""

_HIDDEN = (PARENT, PRUNE, RETAIN, YIELDED, TTL, SELECTOR, FINISHED_JOBS, REMOTE_CHILDREN)
_PREFIX = f"{DOMAIN}/".encode()
_SETTABLE = ("name", "labels", "annotations", "finalizers", "ownerReferences")
_USUAL_METADATA = frozenset(["name", "namespace", "labels", "annotations"])
_ASSIGNED = ("creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "generateName", "generation")
_METADATA = frozenset([*_SETTABLE, *_ASSIGNED, "managedFields", "namespace", "resourceVersion", "selfLink", "uid"])
_KINDS_WITH_DATA = {
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("", "Secret"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apps", "StatefulSet"),
}
_LABELLED_BY_TEMPLATE = ("Job", "ReplicationController")


def decode_for_user(kind: KindRef, record: Record) -> Any:
    """Decode an object for the user's function, without Tidewheel's own labels and annotations.

    Functions copy labels and annotations into selectors and pod templates. There these would match no pod, or roll all.
    """
    obj = decode_as(kind, record)
    if _PREFIX not in record.raw:
        return obj
    is_typed = not isinstance(kind, str)
    metadata = {"labels": obj.metadata.labels, "annotations": obj.metadata.annotations} if is_typed else obj["metadata"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    if not is_typed and annotations.get(TTL, "").isdigit() and "ttlSecondsAfterFinished" in obj.get("spec", ()):
        obj["spec"]["ttlSecondsAfterFinished"] = int(annotations[TTL])
    elif is_typed and annotations.get(TTL, "").isdigit() and getattr(obj.spec, "ttl_seconds_after_finished", None):
        obj.spec.ttl_seconds_after_finished = int(annotations[TTL])
    if (bool(labels.pop(RECONCILER, None)) | remove_shard_labels(labels)) and not labels:
        del metadata["labels"]
    for key in tuple(annotations):
        if key.startswith(_HIDDEN):
            del annotations[key]
            if not annotations:
                del metadata["annotations"]
    return obj


def may_hold_data(kind: Kind) -> bool:
    """Return whether deleting an object of the kind may lose data. Nothing is known of a custom kind, so it may."""
    return kind.group not in BUILTIN_GROUPS or (kind.group, kind.kind) in _KINDS_WITH_DATA


def is_prunable(kind: Kind, record: Record) -> bool:
    """Return whether the child is deleted once it is no longer applied."""
    choice = "false" if is_retained(record) else annotations_of(record).get(PRUNE)
    return not may_hold_data(kind) if choice is None else choice in ("true", UNLESS_READ)


def is_retained(child: Record) -> bool:
    """Return whether the child was last applied with `retain=True`."""
    return RETAIN.encode() in child.raw and RETAIN in annotations_of(child)


def prune_annotation(kind: Kind, prune: bool | None, live: Record | None) -> dict[str, str]:
    """Return the `PRUNE` annotation to apply, if any. A child that has it keeps it: an apply cannot undo a patch."""
    by_kind = not may_hold_data(kind)
    if prune in (None, by_kind) and (live is None or PRUNE.encode() not in live.raw):
        return {}
    return {PRUNE: "true" if (by_kind if prune is None else prune) else "false"}


class Parent(NamedTuple):
    """An object of one reconciler, as its children refer to it."""

    reconciler: str
    kind: Kind
    record: Record
    retains: bool = False
    """Whether the child at hand is to outlive the parent."""

    @property
    def kind_name(self) -> str:
        """The parent's kind and group, as the `PARENT` annotation has them."""
        return parent_kind_name(self.kind)

    @property
    def reference(self) -> Json:
        """An owner reference to the parent, which does not make it the controller."""
        kind, record = self.kind, self.record
        return {"apiVersion": kind.api_version, "kind": kind.kind, "name": record.name, "uid": record.uid}

    def is_remote(self, namespace: str | None) -> bool:
        """Return whether a child in that namespace is out of the reach of an owner reference."""
        return self.record.namespace not in (None, namespace)

    def identity(self, namespace: str | None) -> str:
        """Return the `PARENT` annotation for a child in that namespace."""
        return f"{self.kind_name}/{self.record if self.is_remote(namespace) else self.record.name}"

    def digest(self, value: Any) -> str:
        """Return a digest of the value, salted with the parent's UID."""
        return hashlib.blake2b(canonical_json(value), key=self.record.uid.encode()[:64], digest_size=12).hexdigest()

    def relation(self, child: Record) -> Literal["own", "orphan", "restored", "foreign"]:
        """Return whose the child is. A `restored` one refers to an earlier parent of this name, and an `orphan` did."""
        owner, annotations = controller_of(child), annotations_of(child)
        made_by = applier_of(annotations) or labels_of(child).get(RECONCILER)
        if self.is_remote(child.namespace) or (owner is None and RETAIN in annotations):
            is_named = annotations.get(PARENT) == self.identity(child.namespace)
            return "own" if owner is None and is_named and made_by == self.reconciler else "foreign"
        if owner is None:
            was_ours = made_by == self.reconciler and annotations.get(PARENT) in (None, self.identity(child.namespace))
            return "orphan" if was_ours else "foreign"
        if owner.uid == self.record.uid:
            return "own" if applier_of(annotations) in ("", self.reconciler) else "foreign"
        return "restored" if self.is_named_by(owner) and made_by in (None, self.reconciler) else "foreign"

    def is_named_by(self, owner: Owner) -> bool:
        """Return whether the reference has this parent's kind and name, whatever its UID."""
        named = (owner.api_version.rpartition("/")[0], owner.kind, owner.name)
        return named == (self.kind.group, self.kind.kind, self.record.name)

    def has_applied(self, child: Record) -> bool:
        """Return whether this reconciler applied the child for this very parent."""
        owner = controller_of(child)
        if self.is_remote(child.namespace) or (owner is None and is_retained(child)):
            return self.relation(child) == "own"
        is_own = owner is not None and owner.uid == self.record.uid
        return is_own and applier_of(annotations_of(child)) == self.reconciler

    def owner_references(self, metadata: Json, namespace: str | None) -> list[Json]:
        """Return the metadata's references, with this parent as the controller in place of any of its name."""
        given = metadata.get("ownerReferences") or ()
        others = [each for each in given if not self.is_named_by(msgspec.convert(each, Owner))]
        if self.retains or self.is_remote(namespace):
            return others
        return [*others, {**self.reference, "controller": True, "blockOwnerDeletion": True}]

    def as_child(self, body: Json, namespace: str | None) -> Json:
        """Return the body with the owner reference, the label and the annotation that make it this parent's."""
        metadata = body.get("metadata") or {}
        labels = metadata.get("labels") or {}
        if body["kind"] in _LABELLED_BY_TEMPLATE and not omit_none(labels):
            # The server gives these kinds their template's labels, but only if they have none at all.
            labels = dig(body, "spec", "template", "metadata", "labels") or {}
        own: Json = {
            "labels": {**labels, RECONCILER: self.reconciler},
            "annotations": {**(metadata.get("annotations") or {}), PARENT: self.identity(namespace)},
            "ownerReferences": self.owner_references(metadata, namespace),
        }
        if self.retains:
            own["annotations"][RETAIN] = "true"
        return {**body, "metadata": {name: value for name, value in (metadata | own).items() if value != []}}

    def strip_server_fields(self, body: Json, namespace: str | None) -> Json:
        """Leave out what the server and Tidewheel added, so that a child that was read can be applied again."""
        metadata = body["metadata"]
        is_plain = "status" not in body and metadata.keys() <= _USUAL_METADATA
        if is_plain and APPLIED not in (metadata.get("annotations") or ()):
            return body
        if unknown := metadata.keys() - _METADATA:
            raise ValueError(f"metadata.{min(unknown)} of {body['kind']} {metadata['name']} is no field of metadata.")
        body = {key: value for key, value in body.items() if key != "status"}
        kept = {name: metadata[name] for name in _SETTABLE if metadata.get(name)}
        kept["annotations"] = {key: text for key, text in kept.get("annotations", {}).items() if key != APPLIED}
        if self.is_remote(namespace) and "uid" in metadata:
            # This may be a copy of an object elsewhere. The garbage collector would not find its owners, and delete it.
            kept.pop("ownerReferences", None)
        return {**body, "metadata": {**kept, "ownerReferences": self.owner_references(kept, namespace)}}

    def configuration(self, body: Json, namespace: str | None, digest: str, annotations: dict[str, str]) -> Json:
        """Return the apply configuration that is sent to the server for a child."""
        desired: Json = copy_without_nulls(body)
        metadata = {name: value for name in _SETTABLE if (value := desired["metadata"].get(name))}
        metadata |= {"namespace": namespace} if namespace else {}
        desired = self.as_child({**desired, "metadata": metadata}, namespace)
        desired["metadata"]["annotations"] |= {APPLIED: f"{self.reconciler}:{digest}", **annotations}
        if (desired["apiVersion"], desired["kind"]) == ("v1", "Secret") and "stringData" in desired:
            # The server moves these into `data`, where it would not count them as ours.
            texts = desired.pop("stringData").items()
            for name in (name for name, text in texts if not isinstance(text, str)):
                raise TypeError(f"stringData.{name} of Secret {metadata['name']} must be a string.")
            desired["data"] = desired.get("data", {}) | {k: base64.b64encode(v.encode()).decode() for k, v in texts}
        return desired


def parent_kind_name(kind: Kind) -> str:
    """Return a kind and its group, as the `PARENT` annotation has them."""
    return f"{kind.kind}.{kind.group}".rstrip(".")


def named_parent_of(child: Record) -> tuple[str, Key] | None:
    """Return the kind and key of the parent of a remote or retained child, which has no owner reference to it.

    A retained child's parent is given the child's namespace, even if it has none.
    """
    parts = annotations_of(child).get(PARENT, "").split("/") if PARENT.encode() in child.raw else []
    if len(parts) == 2 and all(parts) and is_retained(child):
        return parts[0], (child.namespace, parts[1])
    return (parts[0], (parts[1], parts[2])) if len(parts) == 3 and all(parts) else None


def applier_of(annotations: dict[str, str]) -> str:
    """Return the name of the reconciler that applied a child, or an empty string."""
    return annotations.get(APPLIED, "").partition(":")[0]
