"""Read-only views of governors, subjects, actions and runs. No I/O.

A status is free-form and others may write it, so a field of the wrong type reads as absent.
"""

import difflib
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar

from tidewheel.helpers import Json, decode_json, dig, json_equal, timestamp_or_none
from tidewheel.lifecycle import names
from tidewheel.lifecycle.settings import Settings

EVENTS = ("create", "update", "delete")
INTERNAL = "tidewheel"
"""The field of a status in which the operator keeps its own state."""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def mapping(value: Any) -> Json:
    """The value if it is a map, or else an empty one."""
    return value if isinstance(value, dict) else {}


def mappings(value: Any) -> list[Json]:
    """The maps in the value, if it is a list."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text(value: Any) -> str:
    """The value if it is a string, or else an empty one."""
    return value if isinstance(value, str) else ""


def texts(value: Any) -> list[str]:
    """The strings in the value, if it is a list."""
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def count(value: Any) -> int:
    """The value if it is a positive integer, or else zero."""
    return value if type(value) is int and value > 0 else 0


def number(value: Any) -> float:
    """The value if it is a number, or else zero."""
    return value if type(value) in (int, float) else 0.0


def labels_of(body: Json) -> dict[str, str]:
    """An object's labels."""
    return body["metadata"].get("labels") or {}


def annotations_of(body: Json) -> dict[str, str]:
    """An object's annotations."""
    return body["metadata"].get("annotations") or {}


def reference(body: Json) -> Json:
    """A reference to an object, as a spec or a status holds it."""
    identity = {key: body["metadata"][key] for key in ("name", "namespace", "uid")}
    return {"apiVersion": body["apiVersion"], "kind": body["kind"], **identity}


def owner_reference(ref: Json) -> Json:
    """The entry of `ownerReferences` that makes the referenced object the controller."""
    return {key: value for key, value in ref.items() if key != "namespace"} | {"controller": True}


def owned_by(body: Json) -> list[Json]:
    """The `ownerReferences` of a child of this object."""
    return [owner_reference(reference(body))]


def subject_names(body: Json) -> list[str]:
    """The name of the subject of an action or a run, if it gives one."""
    spec = mapping(body.get("spec"))
    name = text(mapping(spec.get("subjectRef") or spec.get("subject")).get("name"))
    return [name] if name else []


def handler_in(spec: Json) -> tuple[str, str, Json]:
    """The type, name and variables of the handler in a run's spec. Older runs of Anarchy's have only `spec.vars`."""
    if (handler := mapping(spec.get("handler"))).get("type"):
        return handler["type"], text(handler.get("name")), mapping(handler.get("vars"))
    variables = mapping(spec.get("vars"))
    for kind, key in ((names.EVENT, "anarchy_event_name"), (names.CALLBACK, "anarchy_action_callback_name")):
        if key in variables:
            return kind, text(variables[key]), variables
    return names.ACTION, "", variables


class AnarchyObject:
    """What the four kinds have in common."""

    KIND: ClassVar[str]

    def __init__(self, settings: Settings, body: Json) -> None:
        self.settings = settings
        self.body = body
        self.metadata: Json = body["metadata"]
        self.spec = mapping(body.get("spec"))
        self.vars = mapping(self.spec.get("vars"))
        self.status = mapping(body.get("status"))
        self.internal = mapping(self.status.get(INTERNAL))
        self.name: str = self.metadata["name"]
        self.uid: str = self.metadata["uid"]
        self.version: str = self.metadata["resourceVersion"]
        self.labels, self.annotations = labels_of(body), annotations_of(body)
        self.finalizers: list[str] = self.metadata.get("finalizers") or []
        self.deleting = bool(self.metadata.get("deletionTimestamp"))
        self.ignored = settings.ignore_label in self.labels
        self.canceled = settings.canceled_label in self.labels
        self.for_deletion = settings.delete_handler_label in self.labels

    def __repr__(self) -> str:
        return f"{self.KIND} {self.name}"

    @classmethod
    def kind(cls, settings: Settings) -> str:
        return f"{settings.api_version}/{cls.KIND}"

    @property
    def ref(self) -> Json:
        return reference({"apiVersion": self.settings.api_version, "kind": self.KIND, "metadata": self.metadata})

    @cached_property
    def created(self) -> datetime:
        return timestamp_or_none(self.metadata.get("creationTimestamp")) or EPOCH

    @property
    def creation_order(self) -> tuple[datetime, int]:
        """A sort key. Creation times are whole seconds, and within one the versions of untouched objects decide."""
        return self.created, int(self.version) if self.version.isdecimal() else 0

    def matches(self, ref: Json) -> bool:
        """Whether the reference names this object. One without a UID goes by the name."""
        return ref.get("name") == self.name and (ref.get("uid") or self.uid) == self.uid


class Governor(AnarchyObject):
    """An AnarchyGovernor: the handlers for its subjects' events, actions and callbacks."""

    KIND = "AnarchyGovernor"

    def event_handler(self, name: str) -> Json | None:
        return _entry(self.spec.get("subjectEventHandlers"), name)

    @cached_property
    def unknown_events(self) -> dict[str, str]:
        """Each key of `subjectEventHandlers` that names no event, with the event that it may be meant for.

        One that resembles none is taken for `delete`, the event whose loss could not be made good.
        """
        return {
            key: next(iter(difflib.get_close_matches(key.lower(), EVENTS, 1)), "delete")
            for key in mapping(self.spec.get("subjectEventHandlers"))
            if key not in EVENTS
        }

    def misspells(self, event: str) -> bool:
        """Whether the event has no handler, but an unknown one that may be meant for it."""
        return self.event_handler(event) is None and event in self.unknown_events.values()

    @property
    def unknown_events_message(self) -> str:
        keys = ", ".join(f"{key!r:.80}" for key in self.unknown_events)
        return f"The governor {self.name} has {keys} in subjectEventHandlers. The events are create, update and delete."

    @property
    def handles_deletion(self) -> bool:
        return self.event_handler("delete") is not None or self.misspells("delete")

    def action(self, name: str) -> Json | None:
        return _entry(self.spec.get("actions"), name)

    def callback_handler(self, action: str, name: str) -> Json | None:
        return _entry(mapping(self.action(action)).get("callbackHandlers"), name)

    def handler_of(self, run: "AnarchyRun", action: "Action | None") -> Json | None:
        if run.handler_type == names.EVENT:
            return self.event_handler(run.handler_name)
        if action is not None and run.handler_type == names.CALLBACK:
            return self.callback_handler(action.action, run.handler_name)
        return None if action is None else self.action(action.action)

    @cached_property
    def supported_actions(self) -> Json:
        return {
            name: {key: mapping(action)[key] for key in ("description", "timeEstimate") if key in mapping(action)}
            for name, action in mapping(self.spec.get("actions")).items()
        }


class Subject(AnarchyObject):
    """An AnarchySubject: one thing that a governor's handlers manage. Its status orders its runs and actions."""

    KIND = "AnarchySubject"

    def __init__(self, settings: Settings, body: Json) -> None:
        super().__init__(settings, body)
        self.governor_name = text(self.spec.get("governor"))
        self.last_governor_name = self.labels.get(settings.governor_label) or self.governor_name
        """The last governor that it named and that existed."""
        self.queue = mappings(mapping(self.status.get("runs")).get("active"))
        self.active_action = mapping(self.status.get("activeAction"))
        self.pending_actions = mappings(self.status.get("pendingActions"))
        self.create_handled = bool(self.status.get("diffBase"))
        self.stored_hash = self.annotations.get(settings.hash_annotation)
        self.released = self.deleting and {settings.finalizer, settings.subject_finalizer}.isdisjoint(self.finalizers)
        """Whether it is being deleted, and the operator's finalizers are gone."""
        self.needs_governor = settings.subject_finalizer in self.finalizers or (self.deleting and not self.released)
        """Whether its governor may have a delete handler to run for it, now or later."""

    def is_subject_of(self, child: "Action | AnarchyRun") -> bool:
        """Whether the action or run belongs to this subject."""
        # An unfinished action without an owner goes by the name alone, as after a restore from a backup.
        if isinstance(child, Action) and not child.is_over and not child.metadata.get("ownerReferences"):
            return child.subject_name == self.name
        return self.matches(child.subject_ref)

    def has_queued(self, run: "AnarchyRun") -> bool:
        return any(run.matches(ref) for ref in self.queue)

    @property
    def needed_governors(self) -> frozenset[str]:
        """The governors that its deletion may need: two after a move to a missing one, so that it can be undone."""
        return frozenset((self.governor_name, self.last_governor_name) if self.needs_governor else ())

    @cached_property
    def last_handled(self) -> Json:
        """The spec, labels and annotations at the last event."""
        with suppress(ValueError):
            return mapping(decode_json(text(self.status.get("diffBase"))))
        return {}

    @cached_property
    def spec_hash(self) -> str:
        return names.spec_hash(self.spec)

    @property
    def has_unhandled_change(self) -> bool:
        """Whether an update event is due. Storing the hash together with a spec is how an update is skipped."""
        stored, differs = self.stored_hash, not json_equal(self.spec, self.last_handled.get("spec"))
        # A hash that we have yet to replace would make a change back to its spec look like a skipped one.
        if stored is None or stored == self.internal.get("staleHash"):
            return differs
        if stored == self.spec_hash:
            return False
        return differs or self.internal.get("generation") not in (None, self.metadata.get("generation"))


class Action(AnarchyObject):
    """An AnarchyAction: a request to run one of the governor's actions on a subject, now or later."""

    KIND = "AnarchyAction"

    def __init__(self, settings: Settings, body: Json) -> None:
        super().__init__(settings, body)
        self.action = text(self.spec.get("action"))
        self.subject_ref = mapping(self.spec.get("subjectRef"))
        self.subject_name: str = text(self.subject_ref.get("name"))
        self.token = text(self.spec.get("callbackToken"))
        self.initialised = bool(self.token and self.subject_ref.get("uid") and dig(self.spec, "governorRef", "uid"))
        self.state = text(self.status.get("state"))
        self.finished = bool(self.status.get("finishedTimestamp")) or settings.finished_label in self.labels
        self.is_over = self.finished or self.deleting
        self.run_ref = mapping(self.status.get("runRef"))
        self.run_scheduled = bool(self.status.get("runScheduled"))
        """False before the first run, and while it waits for a continuation."""
        self.open_run = text(self.internal.get("open"))
        """The UID of the run that was created for it, until that run's success has been applied."""
        self.schedule, self.time_zone = text(self.spec.get("schedule")), text(self.spec.get("timeZone"))
        """With a schedule it is a recurring action, which never runs itself: its occurrences do."""
        self.last_occurrence = mapping(self.status.get("lastOccurrence"))
        self.occurrence_of = self.labels.get(names.OCCURRENCE_OF, "")

    @property
    def request(self) -> Json:
        """The fields of the spec that say what to do, and that an occurrence or a retry copies."""
        return {key: self.spec[key] for key in ("action", "vars", "varSecrets", "maxAttempts") if key in self.spec}

    @property
    def ready(self) -> tuple[str, str]:
        """The reason and the message of its `Ready` condition."""
        found = next((each for each in mappings(self.status.get("conditions")) if each.get("type") == "Ready"), {})
        return text(found.get("reason")), text(found.get("message"))

    @cached_property
    def after(self) -> datetime | None:
        """The earliest start. None if it is absent or malformed."""
        return timestamp_or_none(self.spec.get("after"))


class AnarchyRun(AnarchyObject):
    """A stored run: one execution of a handler, until it succeeds or is canceled. `Run` is what that handler gets."""

    KIND = "AnarchyRun"

    def __init__(self, settings: Settings, body: Json) -> None:
        super().__init__(settings, body)
        self.label = self.labels.get(settings.runner_label) or names.QUEUED
        holder = text(self.internal.get("holder"))
        has_begun = bool(holder) and self.annotations.get(names.ATTEMPT) == text(self.internal.get("attempt"))
        self.relabelled = has_begun and not self.internal.get("outcome") and self.label != holder
        """Whether someone changed its label while its handler was running. The label counts once that has ended."""
        self.state = holder if self.relabelled else self.label
        """One of `STATES`, or the name of the runner that holds it."""
        self.assigned = self.state not in names.STATES
        self.attempt = self.internal if self.assigned and holder == self.state else {}
        """The record of the present assignment. It is empty if there is none, or if Anarchy made it."""
        self.final = self.state in (names.SUCCESSFUL, names.CANCELED)
        self.stopping = self.relabelled or (self.deleting and self.assigned and settings.finalizer in self.finalizers)
        """Whether it is deleted or relabelled, and keeps its place in the queue until its handler has ended."""
        self.is_over = self.final or (self.deleting and not self.stopping)
        self.subject_ref = mapping(self.spec.get("subject"))
        self.subject_name: str = text(self.subject_ref.get("name"))
        self.subject_vars = mapping(self.subject_ref.get("vars"))
        """The subject's variables as they were when the run was created."""
        self.action_ref = mapping(self.spec.get("action"))
        self.action_name = text(self.action_ref.get("name"))
        self.pod_ref = mapping(self.status.get("runnerPod"))
        self.result = mapping(self.status.get("result"))
        self.history = mappings(self.status.get("attempts"))
        """Its latest attempts with their output, oldest first."""
        self.handler_type, self.handler_name, _ = handler_in(self.spec)

    @cached_property
    def origin(self) -> str | None:
        """What the operator created it for, such as `update/3`.

        None for a callback, and for a run that Anarchy or a person created, even as a copy.
        """
        origin, owner = self.annotations.get(names.ORIGIN, ""), text((self.action_ref or self.subject_ref).get("uid"))
        is_ours = origin.partition("/")[2].isdecimal() and self.name.endswith(names.derived_suffixes(owner, origin))
        return origin if is_ours else None

    def is_for_event(self, event: str) -> bool:
        return (self.handler_type, self.handler_name) == (names.EVENT, event)

    def is_for_deletion(self, action: Action | None) -> bool:
        """Whether it is part of its subject's deletion. Anarchy leaves the label off the runs of callbacks."""
        return self.for_deletion if action is None else action.for_deletion

    @property
    def follows_pod(self) -> bool:
        """Whether it is assigned to a runner that sends no heartbeats, and lives as long as that runner's pod."""
        return self.assigned and (not self.attempt or (bool(self.pod_ref) and not self.attempt.get("heartbeats")))

    @property
    def outcome(self) -> str | None:
        """How the last attempt ended. A success counts only once the label says so."""
        if self.state == names.SUCCESSFUL:
            return names.SUCCESSFUL
        outcomes = self.result.get("status"), self.state
        return next((each for each in outcomes if each in (names.FAILED, names.LOST)), None)

    def directive(self, name: str) -> Json | None:
        """What a successful handler asked for: `continueAction`, `finishAction` or `deleteSubject`."""
        directive = self.result.get(name) if self.result.get("status") == names.SUCCESSFUL else None
        return directive if isinstance(directive, dict) else None

    @property
    def retry_at(self) -> datetime:
        # `retryAfter` is in whole seconds, and alone would cut the first wait to anything between 0 and 1 s.
        stored = timestamp_or_none(self.status.get("retryAfter")) or EPOCH
        return stored + timedelta(seconds=min(number(self.internal.get("lag")), 1) if stored.year < 9999 else 0)


def _entry(entries: Any, name: str) -> Json | None:
    return mapping(entries[name]) if name in mapping(entries) else None
