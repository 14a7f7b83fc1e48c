"""Builds new runs and actions, and fills in those that people create."""

from dataclasses import replace
from datetime import datetime, timedelta

from tidewheel.helpers import Json, format_timestamp, timestamp_or_none
from tidewheel.lifecycle.names import (
    EVENT,
    OCCURRENCE_OF,
    ORIGIN,
    PENDING,
    QUEUED,
    derived_suffixes,
    label_value,
    name_prefix,
)
from tidewheel.lifecycle.resources import Action, AnarchyObject, AnarchyRun, Governor, Subject, mapping, owner_reference
from tidewheel.lifecycle.state.snapshot import Snapshot
from tidewheel.lifecycle.state.steps import Create, Read, Steps, edit
from tidewheel.lifecycle.tokens import new_token

# An action that someone makes during a deletion is waited for only if it is due within this time.
_SOON = timedelta(minutes=1)


def new_run(
    subject: Subject,
    governor: Governor,
    action: Action | None,
    handler: Json,
    *,
    origin: str,
    state: str = QUEUED,
    read: Read = Read.CACHE,
) -> Create:
    """The creation of a run. It cannot execute until the subject's queue names it, so a duplicate does no harm."""
    settings = subject.settings
    labels = _run_labels(subject, governor.name, action, handler.get("name")) | {settings.runner_label: state}
    if subject.deleting if action is None else action.for_deletion:
        labels[settings.delete_handler_label] = ""
    spec = {"governor": governor.ref, "subject": {**subject.ref, "vars": subject.vars}, "handler": handler}
    if action is not None:
        spec["action"] = action.ref
    return _new(AnarchyRun.KIND, action or subject, handler.get("name"), origin, labels, spec, read)


def initial_run_state(snapshot: Snapshot) -> str:
    """The state for a new run: pending if no other is ahead of it, which saves a write."""
    is_first = len(snapshot.queue) == len(snapshot.subject.queue) and all(run.is_over for run in snapshot.queue)
    return PENDING if is_first else QUEUED


def new_action(subject: Subject, governor: Governor, spec: Json, *, origin: str, for_deletion: bool) -> Create:
    """The creation of an action that a handler has scheduled."""
    labels = _action_labels(subject, governor.name, spec["action"])
    if for_deletion:
        labels[subject.settings.delete_handler_label] = ""
    spec = {**spec, "governorRef": governor.ref, "subjectRef": subject.ref}
    return _new(Action.KIND, subject, spec["action"], origin, labels, spec, Read.CACHE)


def new_occurrence(subject: Subject, governor: Governor, recurring: Action, after: datetime, origin: str) -> Create:
    """The creation of an occurrence. It has no token, and so cannot begin, until its recurring action names it."""
    spec = {**recurring.request, "after": format_timestamp(after)}
    create = new_action(subject, governor, spec, origin=origin, for_deletion=False)
    create.body["metadata"]["labels"][OCCURRENCE_OF] = recurring.name
    # The cache may lack the last occurrence, which this one must wait for.
    return replace(create, read=Read.ALL, recurring=recurring)


def initialise_actions(snapshot: Snapshot) -> Steps:
    """Give each action its labels, owner, finalizer, references and callback token."""
    subject, governor = snapshot.subject, snapshot.governor
    for action in snapshot.own_actions:
        if action.is_over or governor is None or snapshot.is_unrecorded(action):
            continue
        governor_ref = mapping(action.spec.get("governorRef"))
        if not (governor_ref.get("uid") and governor_ref.get("name")):
            governor_ref = governor.ref
        labels = _action_labels(subject, governor_ref["name"], action.action)
        spec = {
            "subjectRef": subject.ref,
            "governorRef": {**governor.ref, **governor_ref},
            "callbackToken": action.token or new_token(),
        }
        yield edit(action, metadata=_adoption_metadata(snapshot, action, subject, labels), spec=spec)


def initialise_runs(snapshot: Snapshot) -> Steps:
    """Give each run its labels, owner and finalizer."""
    subject, settings = snapshot.subject, snapshot.settings
    for run in snapshot.open_runs:
        action = snapshot.action(run.action_ref)
        if snapshot.governor is None or (run.action_ref and action is None):
            continue
        given = _run_labels(subject, snapshot.governor.name, action, run.handler_name or None)
        # Labels that it has are left, except the one by which a subject's runs are listed.
        labels = {**given, **run.labels, settings.subject_label: subject.name, settings.runner_label: run.label}
        owner = subject if run.handler_type == EVENT else action or subject
        yield edit(run, metadata=_adoption_metadata(snapshot, run, owner, labels))


def _adoption_metadata(snapshot: Snapshot, obj: AnarchyObject, owner: AnarchyObject, labels: dict[str, str]) -> Json:
    settings, subject = snapshot.settings, snapshot.subject
    began = timestamp_or_none(subject.metadata.get("deletionTimestamp"))
    # Both times are whole seconds. Within the same one, what we see only after the delete run came after it.
    is_later = began is not None and (obj.created > began or (obj.created == began and "deletes" in subject.internal))
    is_postponed = isinstance(obj, Action) and (obj.after or snapshot.now) > snapshot.now + _SOON
    if is_later and not is_postponed and settings.finalizer not in obj.finalizers:
        labels = {**labels, settings.delete_handler_label: ""}
    owners = obj.metadata.get("ownerReferences") or []
    if not any(each.get("uid") == owner.uid and each.get("controller") for each in owners):
        others = [each for each in owners if not each.get("controller") and each.get("uid") != owner.uid]
        owners = [owner_reference(owner.ref), *others]
    return {
        "labels": {**obj.labels, **labels},
        "finalizers": list(dict.fromkeys([*obj.finalizers, settings.finalizer])),
        "ownerReferences": owners,
    }


def _action_labels(subject: Subject, governor: str, action: str) -> dict[str, str]:
    settings = subject.settings
    return {
        settings.governor_label: label_value(governor),
        settings.subject_label: subject.name,
        settings.action_label: label_value(action),
    }


def _run_labels(subject: Subject, governor: str, action: Action | None, event: str | None) -> dict[str, str]:
    settings = subject.settings
    labels = {settings.governor_label: governor, settings.subject_label: subject.name}
    if action is not None:
        labels[settings.action_label] = action.name
    if event is not None:
        labels[settings.event_label] = label_value(event)
    return labels


def _new(
    kind: str, owner: AnarchyObject, word: str | None, origin: str, labels: Json, spec: Json, read: Read
) -> Create:
    settings, start = owner.settings, name_prefix(owner.name, word)
    metadata = {
        "generateName": start,
        "namespace": owner.metadata["namespace"],
        "labels": labels,
        "annotations": {ORIGIN: origin},
        "finalizers": [settings.finalizer],
        "ownerReferences": [owner_reference(owner.ref)],
    }
    body = {"apiVersion": settings.api_version, "kind": kind, "metadata": metadata, "spec": spec}
    return Create(body, tuple(start[:58] + suffix for suffix in derived_suffixes(owner.uid, origin)), read)
