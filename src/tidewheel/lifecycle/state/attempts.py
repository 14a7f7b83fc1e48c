"""One attempt of a run: its assignment, its heartbeats, its end, and the back-off before the next.

The runner label is the lock, and the status is always written first. So a status without its label is an assignment
that never happened, or a result that anyone may finish storing.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from math import inf

from tidewheel.helpers import Json, format_timestamp, omit_none, timestamp_or_none
from tidewheel.lifecycle.names import ATTEMPT, FAILED, LOST, SUCCESSFUL, spec_hash
from tidewheel.lifecycle.protocol import GRACE_SECONDS, Output
from tidewheel.lifecycle.resources import INTERNAL, AnarchyRun, Subject, count, mapping, number, text, texts
from tidewheel.lifecycle.state import history
from tidewheel.lifecycle.state.steps import Edit, edit, remove_finalizers, with_internal

_MAX_RECEIPTS = 5
# A dead runner is no fault of the handler's.
_MAX_DELAY_AFTER_SILENCE = 4
# Missing Secrets are not watched for, so only another try shows that one has come.
_MAX_DELAY_TO_START = 30


def retry_delay(failures: int) -> int:
    """The back-off, in seconds, after so many failed attempts of a run, or so many failed deletions of a subject."""
    return 1 << (failures - 1) if failures <= 9 else 600


def assign(run: AnarchyRun, attempt: Json, runner_ref: Json | None, pod_ref: Json | None, now: datetime) -> Edit:
    """Record an assignment in the status. It takes effect when `set_state` names the holder.

    `attempt` has the keys `attempt`, `holder`, `heartbeats`, `lease` and `limit`.
    """
    kept = {key: run.internal.get(key) for key in ("reported", "wrote")}
    internal = omit_none({**attempt, "started": now.isoformat(), **kept})
    status = {"runner": runner_ref, "runnerPod": pod_ref, "attempts": history.with_start(run, attempt["holder"], now)}
    return edit(run, status={**status, INTERNAL: internal})


def set_state(run: AnarchyRun, state: str) -> Edit:
    """Set the runner label to a state, or to the name of the run's holder."""
    # A runner without heartbeats could not be told to stop, so its run goes by the label alone.
    begins = state == run.internal.get("holder") and run.internal.get("heartbeats")
    annotations = _with_attempt(run, run.internal.get("attempt") if begins else None)
    return edit(run, metadata={"labels": {**run.labels, run.settings.runner_label: state}, "annotations": annotations})


def is_held(run: AnarchyRun, holder: str, attempt: str | None) -> bool:
    """Whether this runner may still act for the run. One that names no attempt is taken to mean the present one."""
    is_theirs = run.assigned and run.state == holder and attempt in (None, run.attempt.get("attempt"))
    return is_theirs and not run.attempt.get("outcome")


def was_reported(run: AnarchyRun, holder: str, attempt: str | None) -> bool:
    """Whether this runner's result for this attempt is stored already."""
    name = attempt if attempt is not None else text(run.attempt.get("attempt")) if run.state == holder else None
    return f"{holder}/{name}" in texts(run.internal.get("reported"))


def heartbeat(run: AnarchyRun) -> Edit:
    """Count a heartbeat."""
    return edit(run, status=with_internal(run, beat=count(run.internal.get("beat")) + 1))


def heartbeat_state(run: AnarchyRun) -> tuple[object, ...]:
    """A value that changes with each sign of life from the run's holder."""
    return run.state, *(run.attempt.get(key) for key in ("attempt", "beat", "outcome"))


def record_output(run: AnarchyRun, output: Output, now: datetime) -> Edit:
    """Store what the handler has printed so far."""
    return edit(run, status={"attempts": history.with_output(run, output, now)})


def report(run: AnarchyRun, result: Json, now: datetime, output: Output | None = None) -> Edit:
    """End the attempt with its runner's result."""
    return _end(run, result, now, output=output, receipt=f"{run.state}/{text(run.attempt.get('attempt'))}")


def abandon(run: AnarchyRun, now: datetime) -> Edit:
    """End the attempt as lost, since its runner has asked for other work."""
    message = f"The runner {run.state} asked for other work without reporting a result."
    return _end(run, {"status": LOST, "statusMessage": message}, now)


def lose(run: AnarchyRun, now: datetime) -> Edit:
    """End the attempt as lost, since its lease has run out."""
    message = f"The runner {run.state} sent no heartbeat for {lease_of(run):g} s."
    return _end(run, {"status": LOST, "statusMessage": message}, now, max_delay=_MAX_DELAY_AFTER_SILENCE)


def time_out(run: AnarchyRun, now: datetime) -> Edit:
    """End the attempt as failed, since it has exceeded its time limit."""
    message = f"The run exceeded its time limit of {number(run.attempt.get('limit')):g} s."
    # Its handler goes on until a heartbeat is refused, and the retry must not overlap it.
    return _end(run, {"rc": 1, "status": FAILED, "statusMessage": message}, now, min_delay=lease_of(run))


def fail_to_start(run: AnarchyRun, reason: str, message: str, now: datetime) -> Edit:
    """Count a failure for a run that cannot be handed out."""
    result = {"rc": 1, "status": FAILED, "statusMessage": message}
    return replace(_end(run, result, now, max_delay=_MAX_DELAY_TO_START), warning=(reason, message))


def mark_stopped(run: AnarchyRun) -> Edit:
    """Let a deleted or relabelled run move on, now that its handler has ended."""
    if run.deleting and run.settings.finalizer in run.finalizers:
        return remove_finalizers(run, run.settings.finalizer)
    return edit(run, metadata={"annotations": _with_attempt(run, None)})


def lease_of(run: AnarchyRun) -> float:
    """For how many seconds the attempt may go without a heartbeat."""
    return number(run.attempt.get("lease")) or run.settings.lease_seconds


def grace_of(run: AnarchyRun) -> float:
    """For how long its handler may go on after it is told to stop. Without heartbeats, it is never told."""
    return GRACE_SECONDS if run.attempt.get("heartbeats") else 0


def deadline_of(run: AnarchyRun) -> datetime | None:
    """When the operator ends an attempt whose runner has failed to enforce the time limit."""
    started, limit = timestamp_or_none(run.attempt.get("started")), number(run.attempt.get("limit"))
    if started is None or not limit:
        return None
    return started + timedelta(seconds=limit + grace_of(run) + lease_of(run) + run.settings.min_run_seconds)


def _end(
    run: AnarchyRun,
    result: Json,
    now: datetime,
    *,
    output: Output | None = None,
    receipt: str | None = None,
    min_delay: float = 0,
    max_delay: float = inf,
) -> Edit:
    status: Json = {"result": result, "runPostTimestamp": format_timestamp(now), "retryAfter": None}
    status["attempts"] = history.with_end(run, result, output, now)
    lag = None
    if result["status"] != SUCCESSFUL:
        failures = count(run.status.get("failures")) + 1
        retry = now + timedelta(seconds=max(min_delay, min(max_delay, retry_delay(failures))))
        status |= {"failures": failures, "retryAfter": format_timestamp(retry)}
        lag = retry.microsecond / 1e6
    internal = {**run.attempt, "holder": run.state, "outcome": result["status"], "lag": lag}
    receipts = [*texts(run.internal.get("reported")), *([receipt] if receipt else [])][-_MAX_RECEIPTS:]
    internal |= {"reported": receipts or None, "wrote": run.internal.get("wrote"), "overran": min_delay > 0 or None}
    status[INTERNAL] = omit_none(internal)
    warning = None if receipt else (f"Run{result['status'].title()}", result["statusMessage"])
    return edit(run, status=status, warning=warning)


def _with_attempt(run: AnarchyRun, attempt: str | None) -> Json | None:
    return omit_none({**run.annotations, ATTEMPT: attempt}) or None


def attempt_vars(run: AnarchyRun, subject: Subject) -> Json:
    """The subject's variables as the next attempt of this run sees them.

    The first attempt sees the run's own copy. A retry sees the subject's present ones, so that a correction reaches it.
    It does not see what the run's earlier attempts wrote there, or a handler that begins by noting "started" would skip
    the work that it has yet to do. The run therefore records a digest of each variable that it alone changed.
    """
    copy = run.subject_vars
    if not count(run.status.get("failures")):
        return copy
    own = {name for name, digest in mapping(run.internal.get("wrote")).items() if digest == _digest(subject.vars, name)}
    others = {name: value for name, value in subject.vars.items() if name not in own}
    return others | {name: copy[name] for name in copy if name in own}


def record_vars_write(run: AnarchyRun, before: Json, after: Json) -> Edit:
    """Record that the run is about to change the subject's variables from `before` to `after`."""
    copy, wrote = run.subject_vars, dict(mapping(run.internal.get("wrote")))
    for name in after:
        old, new = _digest(before, name), _digest(after, name)
        if old != new and old in (_digest(copy, name), wrote.get(name)):
            wrote[name] = new
    return edit(run, status=with_internal(run, wrote=wrote or None))


def _digest(variables: Json, name: str) -> str:
    return spec_hash({name: variables[name]})[:16] if name in variables else ""
