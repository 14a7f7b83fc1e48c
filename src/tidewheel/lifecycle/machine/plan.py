"""The order of the rules. The first write that any of them asks for is the next, so each may assume those before it."""

from dataclasses import dataclass

from tidewheel.lifecycle.machine import actions, endings, events, making, runs, settling, summary
from tidewheel.lifecycle.machine.family import Family
from tidewheel.lifecycle.machine.steps import Complaint, Create, Edit, Wait, Write

_RULES = (
    events.hold,
    endings.release_unhandled,
    making.complete_actions,
    making.complete_runs,
    runs.watch_over,
    settling.settle,
    runs.discard_strays,
    actions.mark_finished,
    actions.mark_canceled,
    actions.fail_impossible,
    runs.cancel_runs,
    actions.end_canceled,
    actions.show_progress,
    events.handle_events,
    endings.handle_deletion,
    summary.summarise,
    actions.start_active,
    summary.enqueue,
    runs.advance,
    endings.release_members,
    endings.expire,
)


@dataclass(frozen=True, slots=True)
class Rest:
    """Nothing is to be written."""

    seconds: float | None = None
    """Until something is, if no object changes."""
    complaints: tuple[Complaint, ...] = ()


def plan(family: Family) -> Write | Rest:
    """The next write. If its `proof` is more than the family's, read that much and ask again."""
    if family.subject.ignored:
        return Rest()
    waits, complaints = [], []
    for rule in (endings.release_members,) if family.subject.released else _RULES:
        for step in rule(family):
            if isinstance(step, Wait):
                waits.append(step.seconds)
            elif isinstance(step, Complaint):
                complaints.append(step)
            elif _can_be_sent(family, step):
                return step
    return Rest(min(waits, default=None), tuple(complaints))


def _can_be_sent(family: Family, write: Write) -> bool:
    if isinstance(write, Create):
        return family.run_refusal is None
    return not isinstance(write, Edit) or bool(write.changes)
