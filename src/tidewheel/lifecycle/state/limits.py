"""The rules by which an action is given up: its limit on attempts, and its deadline for a callback.

An action of a deletion is never given up. Later work of that deletion, or a delete handler that finds its work begun,
could then let the subject go although nothing was destroyed.
"""

from datetime import timedelta

from tidewheel.helpers import Json, format_interval, timestamp_or_none
from tidewheel.lifecycle.intervals import parse_anarchy_interval
from tidewheel.lifecycle.names import ATTEMPTS_EXHAUSTED, CALLBACK_TIMEOUT, FAILED, LOST
from tidewheel.lifecycle.resources import Action, count, mapping, text
from tidewheel.lifecycle.state.actions import finish, run_again
from tidewheel.lifecycle.state.snapshot import Snapshot
from tidewheel.lifecycle.state.steps import Read, Steps, edit, with_internal


def limit_attempts(snapshot: Snapshot) -> Steps:
    """Fail an action once one of its runs has used up its attempts. Later rules cancel that run."""
    for action in snapshot.open_actions:
        limit = count(action.spec.get("maxAttempts", _definition(snapshot, action).get("maxAttempts")))
        if not limit or action.canceled or action.for_deletion:
            continue
        for run in snapshot.unfinished_runs(action):
            failures = count(run.status.get("failures"))
            # A handler that overran its time limit may go on until its retry would be due, and nothing may overlap it.
            may_be_running = run.internal.get("overran") and run.retry_at > snapshot.now
            if run.state in (FAILED, LOST) and failures >= limit and not may_be_running and snapshot.is_managed(run):
                tries = "1 attempt" if failures == 1 else f"{failures} attempts"
                message = f"It was given up after {tries}. {text(run.result.get('statusMessage')):.800}".strip()
                yield finish(snapshot, action, FAILED, fault=(ATTEMPTS_EXHAUSTED, message))


def limit_wait_for_callback(snapshot: Snapshot) -> Steps:
    """Fail an action that has waited too long for a callback. The success of any of its runs starts the wait anew."""
    for action in snapshot.open_actions:
        timeout = _callback_timeout(_definition(snapshot, action))
        if not timeout or not action.run_scheduled or action.open_run or snapshot.unfinished_runs(action):
            continue
        message = f"No callback came within {format_interval(timeout)}."
        if (since := timestamp_or_none(action.internal.get("waitingSince"))) is None:
            yield edit(action, status=with_internal(action, waitingSince=snapshot.now.isoformat()))
        elif since + timeout > snapshot.now:
            yield snapshot.until(since + timeout)
        elif action.for_deletion:
            yield run_again(snapshot, action, (CALLBACK_TIMEOUT, f"{message} It runs again, as part of a deletion."))
        else:
            # The cache may lack the run of a callback that has come.
            fault = CALLBACK_TIMEOUT, f"It was given up. {message}"
            yield finish(snapshot, action, FAILED, read=Read.ALL, fault=fault)


def _definition(snapshot: Snapshot, action: Action) -> Json:
    return mapping(snapshot.governor.action(action.action) if snapshot.governor else None)


def _callback_timeout(definition: Json) -> timedelta | None:
    try:
        return parse_anarchy_interval(given) if (given := definition.get("callbackTimeout")) else None
    except ValueError:
        return None  # The CRD admits only intervals, so this one is over 1,000 years.
