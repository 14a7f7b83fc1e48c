"""A subject's status: its queue of runs, its active and pending actions, its last outcome and its conditions.

This status is what orders the work. Only the head of the queue executes and only the active action is given runs, so
one compare-and-swap on it decides between any number of replicas.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tidewheel.lifecycle.machine.actions import made_run
from tidewheel.lifecycle.machine.conditions import Standing, conditions, is_failure
from tidewheel.lifecycle.machine.family import Family
from tidewheel.lifecycle.machine.members import CANCELED, FAILED, LOST, SUCCESSFUL, Action, Run, mapping, text
from tidewheel.lifecycle.machine.steps import Edit, Proof, Steps, booked, edit
from tidewheel.objects.codec import Json
from tidewheel.objects.timestamps import format_timestamp


@dataclass
class _Draft:
    status: Json
    book: Json
    proof: Proof
    queue: list[Json] = field(default_factory=list)

    def needs(self, proof: Proof) -> None:
        self.proof = max(self.proof, proof)


def summarise(family: Family) -> Steps:
    subject = family.subject
    if not subject.born and not subject.deleting:
        # The lists would tell readers that the create event has been handled.
        if (obstacle := _obstacle(family)) is not None:
            yield edit(subject, status=conditions(subject, family.now, *obstacle))
        return
    yield summary(family)
    if not subject.active:
        yield from (family.until(each.after) for each in family.open_actions if each.after and not family.is_due(each))


def enqueue(family: Family) -> Steps:
    """Queue the runs that were not made for an event: those of actions and callbacks, and any that others made."""
    subject = family.subject
    if not subject.born and not subject.deleting:
        return
    recorded = {action.open_run for action in family.open_actions}
    loose = [run for run in family.open_runs if not subject.has_queued(run)]
    runs = [run for run in loose if run.uid in recorded]
    runs += [run for run in loose if run.uid not in recorded and (run.origin is None or run.status)]
    if runs:
        # An old copy of a run would put it back after it has finished.
        yield summary(family, runs, proof=max(map(family.proof_of, runs)))


def summary(
    family: Family,
    added: Sequence[Run] = (),
    *,
    status: Json | None = None,
    book: Json | None = None,
    proof: Proof = Proof.CACHE,
) -> Edit:
    """Finished runs leave the queue here, so every rule that acts on their success comes before any that calls this."""
    subject, draft = family.subject, _Draft(dict(status or {}), dict(book or {}), proof)
    _drop_finished(family, draft)
    draft.queue += [run.ref for run in added if not subject.has_queued(run)]
    draft.status["runs"] = {**mapping(subject.status.get("runs")), "active": draft.queue}
    _arrange_actions(family, draft)
    if family.governor is not None:
        draft.status["supportedActions"] = family.governor.supported_actions
    draft.status |= conditions(subject, family.now, *_standing(family, draft))
    return edit(subject, status=draft.status | booked(subject, **draft.book), proof=draft.proof)


def _drop_finished(family: Family, draft: _Draft) -> None:
    for ref in family.subject.queue:
        if (run := family.run(ref)) is None:
            draft.needs(Proof.WHOLE)  # It may be newer than the cache.
            continue
        if run.outcome is not None and not draft.queue:
            message = text(run.result.get("statusMessage")) if run.outcome == FAILED else None
            draft.status |= {"runStatus": run.outcome, "runStatusMessage": message or None}
        if not run.is_over or not family.is_ours(run) or family.awaits_governor(run):
            draft.queue.append(ref)
            continue
        if run.state == SUCCESSFUL and run.for_deletion and family.subject.deleting:
            draft.book["deleteSucceeded"] = True
        # The subject would look idle for a moment if the cache lacked an action that this run has scheduled.
        if isinstance(names := run.book.get("scheduled"), list) and any(text(n) not in family.actions for n in names):
            draft.needs(Proof.WHOLE)


def _arrange_actions(family: Family, draft: _Draft) -> None:
    entry = _still_active(family, draft)
    stored = {text(each.get("name")): each for each in family.subject.pending}
    places = {name: place for place, name in enumerate(stored)}
    if any(family.action(each) is None for each in stored.values()):
        draft.needs(Proof.WHOLE)
    waiting = [action for action in family.open_actions if not (entry and action.is_meant_by(entry))]
    # One that has begun goes first. The sort is stable, so newcomers stay in the order of their arrival.
    waiting.sort(key=lambda each: (not each.run_ref, each.after or each.created, places.get(each.name, len(places))))
    for action in waiting:
        if stored.get(action.name) != _entry(action):
            draft.needs(family.proof_of(action))  # An old copy would bring back one that has finished.
    # Not simply the first: one without a time is due even if our clock is behind the one that dated it.
    due = next((each for each in waiting if each.run_ref or family.is_due(each)), None)
    if entry is None and due is not None and family.governor is not None:
        entry = _entry(due)
        waiting.remove(due)
    draft.status |= {"activeAction": entry, "pendingActions": [_entry(action) for action in waiting]}


def _still_active(family: Family, draft: _Draft) -> Json | None:
    entry = family.subject.active
    if (action := family.action(entry)) is None:
        if entry:
            draft.needs(Proof.WHOLE)
        return None
    if action.is_over:
        if action.finished and action.state != CANCELED:
            failure = f"The action {action.name} finished as {action.state}." if is_failure(action.state) else None
            draft.book["failure"] = failure
        return None
    if not action.run_ref and not family.is_due(action) and family.is_ours(action) and not made_run(family, action):
        draft.needs(Proof.WHOLE)  # It was put off before it began, unless another replica has begun it since.
        return None
    return entry


def _entry(action: Action) -> Json:
    return {**action.ref, "after": format_timestamp(action.after or action.created)}


def _standing(family: Family, draft: _Draft) -> tuple[Standing, str, str]:
    head = family.run(draft.queue[0]) if draft.queue else None
    if head is not None and head.outcome in (FAILED, LOST):
        message = f"The run {head.name} will be tried again. {text(head.result.get('statusMessage'))}"
        return "working", f"Run{head.outcome.title()}", message.strip()
    if (obstacle := _obstacle(family)) is not None:
        return obstacle
    if family.subject.deleting:
        return "working", "Deleting", _deletion_awaits(draft)
    if (active := draft.status["activeAction"]) is not None:
        return "working", "ActionInProgress", f"The action {active.get('name')} is in progress."
    if draft.queue or family.open_runs:
        return "working", "RunInProgress", "A run is in progress."
    if failure := text({**family.subject.book, **draft.book}.get("failure")):
        return "stalled", "ActionFailed", failure
    return "ready", "Idle", ""


def _deletion_awaits(draft: _Draft) -> str:
    active, pending = draft.status["activeAction"], draft.status["pendingActions"]
    if active is not None:
        return f"It goes when the action {active.get('name')} has finished."
    if pending and not draft.queue:
        return (
            f"It goes when the action {pending[0]['name']}, due at {pending[0]['after']}, has finished or is canceled."
        )
    return "Its delete handler is at work."


def _obstacle(family: Family) -> tuple[Standing, str, str] | None:
    if family.governor is None:
        return "working", "GovernorMissing", f"There is no AnarchyGovernor {family.subject.governor_name!r:.80}."
    return None if family.run_refusal is None else ("working", "RunRefused", family.run_refusal)
