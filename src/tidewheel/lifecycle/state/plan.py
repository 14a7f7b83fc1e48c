"""The order of the rules. The first write that any of them asks for is the next, so each may assume those before it."""

from dataclasses import dataclass

from tidewheel.lifecycle.state import actions, builders, limits, recurrence, runs, status, subjects
from tidewheel.lifecycle.state.snapshot import Snapshot
from tidewheel.lifecycle.state.steps import Create, Edit, Wait, WarningEvent, Write

_RULES = (
    subjects.update_metadata,
    subjects.finalize_without_handler,
    builders.initialise_actions,
    builders.initialise_runs,
    runs.monitor_assigned,
    actions.apply_successes,
    runs.delete_stale,
    actions.mark_finished,
    actions.mark_canceled,
    actions.fail_invalid,
    limits.limit_attempts,
    runs.cancel_runs,
    actions.finish_canceled,
    limits.limit_wait_for_callback,
    actions.update_progress,
    recurrence.recur,
    recurrence.delete_duplicates,
    subjects.handle_events,
    subjects.handle_deletion,
    status.update_status,
    actions.start_active,
    status.enqueue,
    runs.advance,
    subjects.finalize_children,
    subjects.expire,
)


@dataclass(frozen=True, slots=True)
class NothingToWrite:
    """Nothing is to be written."""

    seconds: float | None = None
    """How long until something is, if no object changes."""
    notices: tuple[WarningEvent, ...] = ()


def plan(snapshot: Snapshot) -> Write | NothingToWrite:
    """The next write for a subject. If its `read` is more than the snapshot's, read that much and ask again."""
    if snapshot.subject.ignored:
        return NothingToWrite()
    waits, notices = [], []
    for rule in (subjects.finalize_children,) if snapshot.subject.released else _RULES:
        for step in rule(snapshot):
            if isinstance(step, Wait):
                waits.append(step.seconds)
            elif isinstance(step, WarningEvent):
                notices.append(step)
            elif _can_be_sent(snapshot, step):
                return step
    return NothingToWrite(min(waits, default=None), tuple(notices))


def _can_be_sent(snapshot: Snapshot, write: Write) -> bool:
    if isinstance(write, Create):
        return snapshot.run_refusal is None
    return not isinstance(write, Edit) or bool(write.changes)
