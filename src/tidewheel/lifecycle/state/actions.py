"""The rules for actions: giving the active one its run, showing progress, cancelling, and applying a run's success."""

from tidewheel.helpers import Json, format_timestamp
from tidewheel.lifecycle.names import ACTION, CANCELED, FAILED, LOST, ORIGIN, SUCCESSFUL, label_value
from tidewheel.lifecycle.resources import Action, AnarchyRun, count, mapping, text
from tidewheel.lifecycle.state.builders import initial_run_state, new_run
from tidewheel.lifecycle.state.snapshot import Snapshot
from tidewheel.lifecycle.state.steps import (
    Delete,
    Edit,
    Phase,
    Read,
    Steps,
    conditions,
    edit,
    is_failure,
    relabel,
    remove_finalizers,
    with_internal,
)

_RUNNING, _SCHEDULED = "running", "scheduled"


def finish(
    snapshot: Snapshot, action: Action, state: str, *, read: Read = Read.CACHE, fault: tuple[str, str] | None = None
) -> Edit:
    """The edit that ends an action. `fault` is the reason and message for its conditions and for an Event."""
    phase: Phase = "stalled" if state == CANCELED or is_failure(state) else "ready"
    reason = "Canceled" if state == CANCELED else "Failed" if is_failure(state) else "Finished"
    status = {
        "state": state,
        "finishedTimestamp": format_timestamp(snapshot.now),
        **with_internal(action, open=None),
        **conditions(action, snapshot.now, phase, *(fault or (reason, f"It finished as {state}."))),
    }
    return edit(action, status=status, read=read, warning=fault)


def _read_for_callbacks(action: Action) -> Read:
    """What must be read to know all the action's runs.

    The API counts a callback on the action after it has created the run, and before it answers. So a write to the
    action either fails, or is based on a count that says whether there may be a run that the cache lacks.
    """
    return Read.ALL if action.internal.get("callbacks") else Read.CACHE


def _progress(snapshot: Snapshot, action: Action, state: str, run: AnarchyRun | None = None) -> Json:
    """The fields of an unfinished action's status."""
    if run is not None and run.state in (FAILED, LOST):
        reason, message = f"Run{run.state.title()}", text(run.result.get("statusMessage"))
    elif run is not None:
        reason, message = "Running", f"The run {run.name} is in progress."
    elif state == _RUNNING:
        reason, message = "AwaitingCallback", "A callback will finish it."
    else:
        reason, message = "Scheduled", f"It waits for {action.spec.get('after') or 'its turn'}."
    return {"state": state or None, **conditions(action, snapshot.now, "working", reason, message)}


def mark_finished(snapshot: Snapshot) -> Steps:
    """Make an action's `finished` label and its status agree."""
    label = snapshot.settings.finished_label
    for action in snapshot.own_actions:
        if not action.finished or action.deleting:
            continue
        if not action.status.get("finishedTimestamp"):
            yield finish(snapshot, action, action.labels[label] or SUCCESSFUL)
        elif label not in action.labels:
            yield relabel(action, {label: label_value(action.state)})


def mark_canceled(snapshot: Snapshot) -> Steps:
    """Label an action as canceled if its run was taken away, or its subject is being deleted."""
    mark = {snapshot.settings.canceled_label: ""}
    for action in snapshot.open_actions:
        if action.canceled:
            continue
        run = snapshot.run(action.run_ref)
        if snapshot.subject.deleting and not action.for_deletion:
            yield relabel(action, mark)
        elif run is not None:
            if run.canceled or run.state == CANCELED or (run.deleting and run.state != SUCCESSFUL):
                yield relabel(action, mark)
        elif action.open_run or any(ref.get("name") == action.run_ref.get("name") for ref in snapshot.subject.queue):
            # Its run was deleted by force, and nothing else would ever end the action.
            yield relabel(action, mark, Read.ALL)


def finish_canceled(snapshot: Snapshot) -> Steps:
    """Finish a canceled action once none of its runs is left."""
    for action in snapshot.open_actions:
        if action.canceled and not snapshot.unfinished_runs(action):
            is_unseen = bool(action.open_run) and snapshot.run(action.run_ref) is None
            yield finish(snapshot, action, CANCELED, read=Read.ALL if is_unseen else _read_for_callbacks(action))


def fail_invalid(snapshot: Snapshot) -> Steps:
    """Fail an action whose time is malformed, or that its governor does not define."""
    governor = snapshot.governor
    for action in snapshot.open_actions:
        if governor is None or any(run.assigned for run in snapshot.unfinished_runs(action)):
            continue
        if action.spec.get("after") and action.after is None and not action.run_scheduled:
            message = f"spec.after is {action.spec['after']!r:.80}. Write it like 2030-01-31T12:00:00Z."
            yield finish(snapshot, action, FAILED, fault=("InvalidTime", message))
        elif governor.action(action.action) is None:
            # Until it is due, the governor may yet be given it.
            message = f"The governor {governor.name} has no action {action.action!r:.80}."
            is_awaited = ORIGIN in action.annotations or action.for_deletion
            if action.after is not None and not snapshot.is_due(action) and not action.run_ref:
                yield snapshot.until(action.after)
            # One that a handler or a deletion counts on fails only in its turn, so that its subject shows that.
            elif action.matches(snapshot.subject.active_action) or not is_awaited:
                yield finish(snapshot, action, FAILED, read=Read.SUBJECT, fault=("UndefinedAction", message))


def run_again(snapshot: Snapshot, action: Action, warning: tuple[str, str]) -> Edit:
    """The edit that gives a new run to an action which waits for a callback."""
    status = {
        "runScheduled": None,
        **with_internal(action, waitingSince=None),
        **_progress(snapshot, action, _SCHEDULED),
    }
    return edit(action, status=status, read=Read.ALL, warning=warning)


def update_progress(snapshot: Snapshot) -> Steps:
    """Show the state of each action's next run in the action's status."""
    for action in snapshot.open_actions:
        run, state = next(iter(snapshot.unfinished_runs(action)), None), action.state
        if run is not None:
            state = _state_for(run)
        elif state.startswith("run "):
            state = _RUNNING if action.run_scheduled else _SCHEDULED if action.run_ref else ""
        yield edit(action, status=_progress(snapshot, action, state, run))


def start_active(snapshot: Snapshot) -> Steps:
    """Give the active action its run.

    The run is created, then recorded on the action, and only then queued. So each turn has one run that can execute.
    """
    action, governor = snapshot.action(snapshot.subject.active_action), snapshot.governor
    if action is None or governor is None or action not in snapshot.open_actions:
        return
    if action.run_scheduled or action.canceled:
        return
    serial = count(action.internal.get("runs"))
    if (run := unrecorded_run(snapshot, action)) is not None:
        status = {
            "runRef": run.ref,
            "runScheduled": format_timestamp(run.created),
            **with_internal(action, runs=serial + 1, open=run.uid),
            **_progress(snapshot, action, _state_for(run), run),
        }
        yield edit(action, status=status)
    elif action.after is not None and not snapshot.is_due(action):
        yield snapshot.until(action.after)
    else:
        origin, state = f"action/{serial}", initial_run_state(snapshot)
        yield new_run(snapshot.subject, governor, action, {"type": ACTION}, origin=origin, state=state)


def unrecorded_run(snapshot: Snapshot, action: Action) -> AnarchyRun | None:
    """The run for the action's next turn, if that was created and is not yet recorded on the action.

    Its last run counts too if that is still to execute, as after a callback that asked for a continuation.
    """
    origin = f"action/{count(action.internal.get('runs'))}"
    runs = [run for run in snapshot.runs.values() if action.matches(run.action_ref) and run.handler_type == ACTION]
    created = next((run for run in runs if run.origin == origin), None)
    unfinished = (run for run in runs if not run.is_over and (run.uid == action.open_run or not run.origin))
    return created or next(unfinished, None)


def _state_for(run: AnarchyRun) -> str:
    return _RUNNING if run.assigned or run.final else f"run {run.state}"


def apply_successes(snapshot: Snapshot) -> Steps:
    """Do what follows from a run's success: continue or finish its action, or delete its subject.

    The run stays in the queue until all of that is done, so a crash loses none of it.
    """
    subject, settings = snapshot.subject, snapshot.settings
    for run in _successes(snapshot):
        action, deletion = snapshot.action(run.action_ref), run.directive("deleteSubject")
        if action is not None and (action not in snapshot.open_actions or action.internal.get("settled") == run.uid):
            action = None  # Nothing is left to apply to it.
        if action is not None or deletion is not None:
            # First, since whoever sees what follows expects to see this too.
            yield edit(subject, status={"runStatus": SUCCESSFUL, "runStatusMessage": None})
        if deletion is not None and deletion.get("removeFinalizers"):
            ours = settings.finalizer, settings.subject_finalizer
            yield remove_finalizers(subject, *ours) if subject.deleting else Delete(subject)
        if action is not None:
            yield from _apply_to_action(snapshot, action, run)
        if deletion is not None and not subject.deleting:
            yield Delete(subject)


def _successes(snapshot: Snapshot) -> list[AnarchyRun]:
    runs = list(snapshot.queue)
    for action in snapshot.open_actions:
        # Anarchy may have dropped a quick run from the queue without noticing that it had succeeded.
        is_unseen = action.open_run or (action.run_scheduled and not action.internal.keys() & {"runs", "settled"})
        if is_unseen and (run := snapshot.run(action.run_ref)) is not None and run not in runs:
            runs.append(run)
    successes = [run for run in runs if run.state == SUCCESSFUL]
    return [run for run in successes if snapshot.is_managed(run) and not snapshot.awaits_governor(run)]


def _apply_to_action(snapshot: Snapshot, action: Action, run: AnarchyRun) -> Steps:
    is_open = action.open_run == run.uid
    # With an old copy of the queue, any other run might have been applied long ago, and must not be again.
    read = Read.CACHE if is_open else Read.ALL
    done = with_internal(action, settled=run.uid, waitingSince=None, **({"open": None} if is_open else {}))
    config = mapping(snapshot.governor.action(action.action) if snapshot.governor else None)
    awaits_callback = config.get("finishOnSuccessfulRun") is False and bool(config.get("callbackHandlers"))
    if (continuation := run.directive("continueAction")) is not None:
        if action.canceled:
            yield finish(snapshot, action, CANCELED, read=read)
        spec: Json = {"after": text(continuation.get("after")) or None}
        if more := mapping(continuation.get("vars")):
            spec["vars"] = {**action.vars, **more}
        yield edit(action, spec=spec, read=read)
        yield edit(action, status={"runScheduled": None, **done, **_progress(snapshot, action, _SCHEDULED)}, read=read)
    elif (end := run.directive("finishAction")) is not None:
        yield finish(snapshot, action, text(end.get("state")) or SUCCESSFUL, read=read)
    elif not awaits_callback and not snapshot.unfinished_runs(action):
        yield finish(snapshot, action, SUCCESSFUL, read=max(read, _read_for_callbacks(action)))
    else:
        state = _RUNNING if action.run_scheduled or not action.run_ref else _SCHEDULED
        # Another run of the action may be finished by now, and then this one should finish the action.
        read = Read.ALL if snapshot.unfinished_runs(action) else read
        yield edit(action, status={**done, **_progress(snapshot, action, state)}, read=read)
