"""The rules for a subject's status: its queue of runs, its active and pending actions, and its conditions.

This status is what orders the work. Only the head of the queue executes and only the active action is given runs, so
one compare-and-swap on it decides between any number of replicas.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tidewheel.helpers import Json, format_timestamp
from tidewheel.lifecycle.names import CANCELED, EVENT, FAILED, GAVE_UP, LOST, SUCCESSFUL
from tidewheel.lifecycle.resources import Action, AnarchyRun, Subject, mapping, text, texts
from tidewheel.lifecycle.state.actions import unrecorded_run
from tidewheel.lifecycle.state.snapshot import Snapshot
from tidewheel.lifecycle.state.steps import Edit, Phase, Read, Steps, conditions, edit, is_failure, with_internal


@dataclass
class _StatusDraft:
    """A status that is being put together, and what must be read before it is written."""

    subject: Subject
    status: Json
    internal: Json
    read: Read
    queue: list[Json] = field(default_factory=list)

    def needs(self, read: Read) -> None:
        self.read = max(self.read, read)

    def value(self, key: str) -> object:
        return self.internal.get(key, self.subject.internal.get(key))


def update_status(snapshot: Snapshot) -> Steps:
    """Bring a subject's status up to date, and wait for its next scheduled action."""
    subject = snapshot.subject
    if not subject.create_handled and not subject.deleting:
        # The lists would tell readers that the create event has been handled.
        if (blocker := _blocker(snapshot, "create")) is not None:
            yield edit(subject, status=conditions(subject, snapshot.now, *blocker))
        return
    yield status_edit(snapshot)
    for action in () if subject.active_action else snapshot.open_actions:
        if action.after and not snapshot.is_due(action):
            yield snapshot.until(action.after)


def enqueue(snapshot: Snapshot) -> Steps:
    """Queue the runs that were not made for an event: those of actions and callbacks, and any that others made."""
    subject = snapshot.subject
    if not subject.create_handled and not subject.deleting:
        return
    recorded = {action.open_run for action in snapshot.open_actions}
    unqueued = [run for run in snapshot.open_runs if not subject.has_queued(run)]
    runs = [run for run in unqueued if run.uid in recorded]
    runs += [run for run in unqueued if run.uid not in recorded and (run.origin is None or run.status)]
    if runs:
        # An old copy of a run would put it back after it has finished.
        yield status_edit(snapshot, runs, read=max(map(snapshot.read_for, runs)))


def status_edit(
    snapshot: Snapshot,
    added: Sequence[AnarchyRun] = (),
    *,
    status: Json | None = None,
    internal: Json | None = None,
    read: Read = Read.CACHE,
) -> Edit:
    """The edit that brings a subject's status up to date, and appends `added` to its queue.

    Finished runs leave the queue here, so every rule that acts on their success comes before any that calls this.
    """
    subject, draft = snapshot.subject, _StatusDraft(snapshot.subject, dict(status or {}), dict(internal or {}), read)
    _drop_finished(snapshot, draft)
    draft.queue += [run.ref for run in added if not subject.has_queued(run)]
    draft.status["runs"] = {**mapping(subject.status.get("runs")), "active": draft.queue}
    _order_actions(snapshot, draft)
    if snapshot.governor is not None:
        draft.status["supportedActions"] = snapshot.governor.supported_actions
    draft.status |= conditions(subject, snapshot.now, *_phase(snapshot, draft))
    return edit(subject, status=draft.status | with_internal(subject, **draft.internal), read=draft.read)


def _drop_finished(snapshot: Snapshot, draft: _StatusDraft) -> None:
    for ref in snapshot.subject.queue:
        if (run := snapshot.run(ref)) is None:
            draft.needs(Read.ALL)  # It may be newer than the cache.
            continue
        if run.outcome is not None and not draft.queue:
            message = text(run.result.get("statusMessage")) if run.outcome == FAILED else None
            draft.status |= {"runStatus": run.outcome, "runStatusMessage": message or None}
        if not run.is_over or not snapshot.is_managed(run) or snapshot.awaits_governor(run):
            draft.queue.append(ref)
            continue
        _record_run(snapshot, draft, run)
        # The subject would look idle for a moment if the cache lacked an action that this run has scheduled.
        if any(name not in snapshot.actions for name in texts(run.internal.get("scheduled"))):
            draft.needs(Read.ALL)


def _record_run(snapshot: Snapshot, draft: _StatusDraft, run: AnarchyRun) -> None:
    """Record the outcome of a run that leaves the queue."""
    if run.state == SUCCESSFUL:
        action = snapshot.action(run.action_ref)
        # Nobody chose to run an occurrence, so its success says nothing about an event that was not handled.
        if action is None or not action.occurrence_of:
            draft.internal["unhandled"] = None
        if run.for_deletion and snapshot.subject.deleting:
            draft.internal["deleteSucceeded"] = True
    elif run.handler_type == EVENT and snapshot.governor and snapshot.governor.handler_of(run, None) is not None:
        draft.internal["unhandled"] = f"The run {run.name} was canceled before it succeeded."


def _record_action(snapshot: Snapshot, draft: _StatusDraft, action: Action) -> None:
    """Record the outcome of an action that was active or was given up, and has ended."""
    is_canceled, has_failed = not action.finished or action.state == CANCELED, is_failure(action.state)
    ending = "was canceled after it began" if is_canceled else f"finished as {action.state}"
    message = f"The action {action.name} {ending}." if is_canceled or has_failed else None
    if action.ready[0] in GAVE_UP:
        message = f"{message} {action.ready[1]}"
    # A nightly backup must not make a subject look ready whose provisioning has failed.
    if not (action.occurrence_of and draft.value("failure") and draft.value("failedAction") != action.action):
        draft.internal |= {"failure": message, "failureReason": "ActionCanceled" if is_canceled else None}
        draft.internal["failedAction"] = action.action if message else None
    if not (action.for_deletion and snapshot.subject.deleting):
        return
    # Only the canceled label means that someone gave the action up. To delete it or its run counts as a failure.
    run = snapshot.run(action.run_ref)
    if has_failed or (is_canceled and (action.deleting or run is None or run.deleting)):
        _record_delete_failure(snapshot, draft, action.action, f"The action {action.name} {ending}.")
    elif mapping(draft.value("deleteFailure")).get("action") == action.action:
        draft.internal["deleteFailure"] = None


def _record_lost_action(snapshot: Snapshot, draft: _StatusDraft, entry: Json) -> None:
    """Record that an action in the subject's lists was deleted before it finished."""
    action = snapshot.action(entry)
    if snapshot.subject.internal.get("deletes") and (action is None or action.for_deletion):
        name = action.action if action else ""
        _record_delete_failure(snapshot, draft, name, f"The action {entry.get('name')} was deleted.")


def _record_delete_failure(snapshot: Snapshot, draft: _StatusDraft, action: str, message: str) -> None:
    if not draft.value("deleteFailure"):
        draft.internal["deleteFailure"] = {"action": action, "message": message, "at": format_timestamp(snapshot.now)}


def _order_actions(snapshot: Snapshot, draft: _StatusDraft) -> None:
    entry = _still_active(snapshot, draft)
    stored = {text(each.get("name")): each for each in snapshot.subject.pending_actions}
    places = {name: place for place, name in enumerate(stored)}
    for each in stored.values():
        if (known := snapshot.action(each)) is None:
            draft.needs(Read.ALL)
        if known is None or (known.deleting and not known.finished):
            _record_lost_action(snapshot, draft, each)
        elif known.finished and known.ready[0] in GAVE_UP:
            _record_action(snapshot, draft, known)  # A callback that came before its turn has kept failing.
    waiting = [action for action in snapshot.open_actions if not (entry and action.matches(entry))]
    # One that has begun goes first. The sort is stable, so newcomers stay in the order of their arrival.
    waiting.sort(key=lambda each: (not each.run_ref, each.after or each.created, places.get(each.name, len(places))))
    for action in waiting:
        if stored.get(action.name) != _entry(action):
            draft.needs(snapshot.read_for(action))  # An old copy would bring back one that has finished.
    # Not simply the first: one without a time is due even if our clock is behind the one that dated it.
    due = next((each for each in waiting if each.run_ref or snapshot.is_due(each)), None)
    if entry is None and due is not None and snapshot.governor is not None:
        entry = _entry(due)
        waiting.remove(due)
    draft.status |= {"activeAction": entry, "pendingActions": [_entry(action) for action in waiting]}


def _still_active(snapshot: Snapshot, draft: _StatusDraft) -> Json | None:
    entry = snapshot.subject.active_action
    if (action := snapshot.action(entry)) is None:
        if entry:
            draft.needs(Read.ALL)
            _record_lost_action(snapshot, draft, entry)
        return None
    if action.is_over:
        _record_action(snapshot, draft, action)
        return None
    is_postponed = not action.run_ref and not snapshot.is_due(action)
    if is_postponed and snapshot.is_managed(action) and not unrecorded_run(snapshot, action):
        draft.needs(Read.ALL)  # It was put off before it began, unless another replica has begun it since.
        return None
    return entry


def _entry(action: Action) -> Json:
    return {**action.ref, "after": format_timestamp(action.after or action.created)}


def _phase(snapshot: Snapshot, draft: _StatusDraft) -> tuple[Phase, str, str]:
    head = snapshot.run(draft.queue[0]) if draft.queue else None
    if head is not None and head.outcome in (FAILED, LOST):
        message = f"The run {head.name} will be tried again. {text(head.result.get('statusMessage'))}"
        return "working", f"Run{head.outcome.title()}", message.strip()
    if head is not None and head.stopping:
        cause = "deleted" if head.deleting else "relabelled"
        return "working", "RunStopping", f"The run {head.name} is {cause}, and {head.state} has yet to stop it."
    if (blocker := _blocker(snapshot, "delete" if snapshot.subject.deleting else "update")) is not None:
        return blocker
    if cause := text(mapping(draft.value("deleteFailure")).get("message")):
        return "working", "DeleteFailed", f"{cause} The delete handler is run again."
    if snapshot.subject.deleting:
        return "working", "Deleting", _deletion_message(draft)
    if (active := draft.status["activeAction"]) is not None:
        return "working", "ActionInProgress", f"The action {active.get('name')} is in progress."
    if draft.queue or snapshot.open_runs:
        return "working", "RunInProgress", "A run is in progress."
    if failure := text(draft.value("failure")):
        return "stalled", text(draft.value("failureReason")) or "ActionFailed", failure
    if unhandled := text(draft.value("unhandled")):
        return "stalled", "RunCanceled", unhandled
    if draft.status.get("runStatus", snapshot.subject.status.get("runStatus")) in (FAILED, LOST):
        return "stalled", "RunCanceled", "Its last run did not succeed, and is not tried again."
    return "ready", "Idle", ""


def _deletion_message(draft: _StatusDraft) -> str:
    active, pending = draft.status["activeAction"], draft.status["pendingActions"]
    if active is not None:
        return f"It goes when the action {active.get('name')} has finished."
    if pending and not draft.queue:
        name, after = pending[0]["name"], pending[0]["after"]
        return f"It goes when the action {name}, due at {after}, has finished or is canceled."
    return "Its delete handler is at work."


def _blocker(snapshot: Snapshot, event: str) -> tuple[Phase, str, str] | None:
    """The phase, reason and message for what holds up the subject's next event or all its work, if anything does."""
    subject, governor = snapshot.subject, snapshot.governor
    if governor is None:
        return "working", "GovernorMissing", f"There is no AnarchyGovernor {subject.governor_name!r:.80}."
    if snapshot.is_rejected:
        message = f"The governor {governor.name} is being deleted, and takes no new subject."
        return "working", "GovernorDeleting", message
    if governor.misspells(event) and (event != "update" or subject.has_unhandled_change):
        return "stalled", "UnknownEvent", f"Its {event} event waits. {governor.unknown_events_message}"
    return None if snapshot.run_refusal is None else ("working", "RunRefused", snapshot.run_refusal)
