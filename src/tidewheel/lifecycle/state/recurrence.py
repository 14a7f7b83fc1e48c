"""The rules for recurring actions, which never run themselves but have an *occurrence* made for each of their times.

An occurrence is created under a name that follows from the stored next time. One write to the recurring action then
names it and moves that time on. Until then the occurrence cannot begin, and afterwards no other can take its place.
The time moves past all that were missed, and there is never more than one unfinished occurrence.
"""

from datetime import datetime, timedelta

from tidewheel import TidewheelError
from tidewheel.helpers import Json, format_timestamp, timestamp_or_none
from tidewheel.lifecycle.names import CANCELED, ORIGIN
from tidewheel.lifecycle.resources import EPOCH, Action, Governor
from tidewheel.lifecycle.state.actions import finish
from tidewheel.lifecycle.state.builders import new_occurrence
from tidewheel.lifecycle.state.snapshot import Snapshot
from tidewheel.lifecycle.state.steps import Delete, Edit, Phase, Read, Steps, conditions, edit, with_internal
from tidewheel.objects.schedules import Schedule

_NEXT, _LAST = "nextScheduleTime", "lastScheduleTime"
# A search for the next time must end within the calendar.
_LAST_YEAR = 9000


def recur(snapshot: Snapshot) -> Steps:
    """Make the occurrences that are due, and end the recurring actions that are canceled."""
    for action in snapshot.own_actions:
        if not action.schedule or action.is_over:
            continue
        if action.canceled or snapshot.subject.deleting:
            yield edit(action, status={_NEXT: None})
            yield finish(snapshot, action, CANCELED)
        elif action.initialised and snapshot.governor is not None:
            yield from _follow_schedule(snapshot, snapshot.governor, action)


def delete_duplicates(snapshot: Snapshot) -> Steps:
    """Delete an occurrence whose time has had another, or whose recurring action has ended or changed since."""
    for action in snapshot.own_actions:
        if snapshot.is_unrecorded(action) and not action.is_over:
            recurring = snapshot.actions.get(action.occurrence_of)
            if recurring is None or action.annotations.get(ORIGIN) != _origin(recurring):
                # The cache may be behind on the recurring action.
                yield Delete(action, Read.ALL)


def _follow_schedule(snapshot: Snapshot, governor: Governor, action: Action) -> Steps:
    try:
        schedule = Schedule(action.schedule, action.time_zone)
    except TidewheelError as error:
        yield _stall(snapshot, action, "InvalidSchedule", str(error))
        return
    due = timestamp_or_none(action.status.get(_NEXT))
    if action.spec.get("after") and (action.after is None or action.after.year > _LAST_YEAR):
        message = f"spec.after is {action.spec['after']!r:.80}. Write it like 2030-01-31T12:00:00Z."
        yield _stall(snapshot, action, "InvalidTime", message)
    elif governor.action(action.action) is None:
        message = f"The governor {governor.name} has no action {action.action!r:.80}."
        yield _stall(snapshot, action, "UndefinedAction", message, Read.SUBJECT)
    elif due is None or action.internal.get("timing") != _timing(action):
        # A schedule that was edited or corrected does not make up for the past. A new one counts from its creation.
        yield _plan_next(snapshot, action, schedule, snapshot.now if action.state else action.created)
    elif (made := _unrecorded_occurrence(snapshot, action)) is not None:
        recorded = {"lastOccurrence": made.ref, _LAST: format_timestamp(made.after or due)}
        yield _plan_next(snapshot, action, schedule, max(snapshot.now, made.after or due), recorded)
    elif due > snapshot.now:
        yield edit(action, status=_waiting_for(snapshot, action, due))
        yield snapshot.until(due)
    elif (last := snapshot.action(action.last_occurrence)) is not None and not last.is_over:
        message = f"The next occurrence is due, and waits for {last.name} to finish."
        yield edit(action, status=_status(snapshot, action, "working", "Overdue", message))
    else:
        # With its latest time, so that after an outage a stop and a start run in the order of their schedules.
        after = max(due, schedule.latest(snapshot.now) or due)
        yield new_occurrence(snapshot.subject, governor, action, after, _origin(action))


def _plan_next(
    snapshot: Snapshot, action: Action, schedule: Schedule, since: datetime, recorded: Json | None = None
) -> Edit:
    """The edit that stores the first time after `since`, together with the fields in `recorded`."""
    start = max(action.after or EPOCH, EPOCH) - timedelta(seconds=1)
    # Our clock may be behind that of the replica which made the last occurrence.
    due = schedule.next_after(max(since, start, timestamp_or_none(action.status.get(_LAST)) or EPOCH))
    if due is None:
        return _stall(snapshot, action, "InvalidSchedule", f"{action.schedule!r:.80} names no time within 50 years.")
    status = {_NEXT: format_timestamp(due), **with_internal(action, timing=_timing(action)), **(recorded or {})}
    return edit(action, status=status | _waiting_for(snapshot, action, due))


def _stall(snapshot: Snapshot, action: Action, reason: str, message: str, read: Read = Read.CACHE) -> Edit:
    status = {_NEXT: None, **_status(snapshot, action, "stalled", reason, message)}
    return edit(action, status=status, read=read, warning=(reason, message))


def _waiting_for(snapshot: Snapshot, action: Action, due: datetime) -> Json:
    return _status(snapshot, action, "ready", "Recurring", f"The next occurrence is at {format_timestamp(due)}.")


def _status(snapshot: Snapshot, action: Action, phase: Phase, reason: str, message: str) -> Json:
    return {"state": "recurring", **conditions(action, snapshot.now, phase, reason, message)}


def _timing(action: Action) -> list[str]:
    """The fields of the spec that the stored next time follows from."""
    return [action.schedule, action.time_zone, action.spec.get("after") or ""]


def _origin(action: Action) -> str:
    """The origin of a recurring action's next occurrence."""
    return f"{action.uid}/{action.status.get(_NEXT)}"


def _unrecorded_occurrence(snapshot: Snapshot, action: Action) -> Action | None:
    origin = _origin(action)
    return next((each for each in snapshot.actions.values() if each.annotations.get(ORIGIN) == origin), None)
