"""Turns the outcome of a reconcile into the object's status, and writes it.

`Ready`, `Reconciling` and `Stalled` follow kstatus: the last two are there only while they are true, and so is
`Paused`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple

from tidewheel.client.errors import RequestError
from tidewheel.objects.codec import Json
from tidewheel.objects.conditions import ConditionValue, find_condition, with_conditions
from tidewheel.readiness import Verdict
from tidewheel.reconcilers.context.reconcile import Reconcile, status_of
from tidewheel.reconcilers.errors import StepNotReady

_READY = ConditionValue(True, "Reconciled")


class NotReadyReason(NamedTuple):
    """Why an object is not ready, as its conditions will say."""

    reason: str
    message: str
    state: Literal["Reconciling", "Stalled", "Paused"] = "Reconciling"
    """The condition that is true while `Ready` is false."""


def reason_from_children(unready: Sequence[tuple[str, Verdict]]) -> NotReadyReason | None:
    """Return why the parent is not ready, given the names and verdicts of its unready children."""
    if not unready:
        return None
    failed = [each for each in unready if each[1].state == "failed"]
    worst = sorted(failed or unready, key=lambda each: each[0])
    sentences = [f"{name}: {(verdict.message or verdict.reason).rstrip('.')}." for name, verdict in worst]
    message = _summarize(sentences, most=3)
    return NotReadyReason("ChildFailed", message, "Stalled") if failed else NotReadyReason("ChildNotReady", message)


def reason_from_step(step: StepNotReady) -> NotReadyReason:
    """Return why the parent waits at a required child, and which children get no change or repair meanwhile."""
    reason = reason_from_children(step.unready)
    assert reason is not None
    if not (names := step.held_back):
        return reason
    named = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    return reason._replace(message=f"{reason.message} Later steps wait, so no change reaches {named}.")


def standard_conditions(
    not_ready: NotReadyReason | None, own: Mapping[str, ConditionValue | None]
) -> dict[str, ConditionValue | None]:
    """Return all conditions to store or remove. `own` are those that the reconciler set."""
    ready, state = own.get("Ready") or _READY, "Reconciling"
    if not_ready is not None:
        ready, state = ConditionValue(False, not_ready.reason, not_ready.message), not_ready.state
    while_not_ready = None if ready.status else ConditionValue(True, ready.reason, ready.message)
    others = {name: value for name, value in own.items() if name != "Ready"}
    return {"Ready": ready, "Reconciling": None, "Stalled": None, "Paused": None, state: while_not_ready, **others}


def is_ready_with(stored: object, fields: Mapping[str, object]) -> bool:
    """Return whether the status has these fields, and an up-to-date true `Ready` as its only condition."""
    if not isinstance(stored, dict) or any(stored.get(name) != value for name, value in fields.items()):
        return False
    match stored.get("conditions"):
        case [{"type": "Ready", "status": "True", "reason": "Reconciled", "message": ""} as ready]:
            return bool(ready.get("observedGeneration") == fields["observedGeneration"])
    return False


def next_status(
    stored: object,
    fields: Mapping[str, object],
    conditions: Mapping[str, ConditionValue | None],
    generation: int | None,
    now: Callable[[], datetime],
) -> Json:
    """Return the status to store. Each field replaces the stored one, None removes it, and the others stay."""
    status = dict(stored) if isinstance(stored, dict) else {}
    for name, value in fields.items():
        if value is None:
            status.pop(name, None)
        else:
            status[name] = value
    if conditions:
        status["conditions"] = with_conditions(status.get("conditions"), conditions, generation, now)
    return status


def is_status_current(current: Reconcile, fields: Mapping[str, Any]) -> bool:
    """Return whether a successful reconcile surely has nothing to write. It is a quick test for the usual case."""
    if not current.spec.conditions or current.conditions or current.latest() is not current.record:
        return False
    return is_ready_with(current.stored_status, {**fields, "observedGeneration": _observed_generation(current)})


async def write_status(current: Reconcile, fields: Mapping[str, Any], not_ready: NotReadyReason | None) -> None:
    """Store the fields and conditions, if that changes them. Without conditions, an Event says what is wrong."""
    generation, conditions, engine = _observed_generation(current), current.conditions, current.engine
    if current.spec.conditions:
        fields, conditions = {**fields, "observedGeneration": generation}, standard_conditions(not_ready, conditions)
    elif not_ready is not None and (current.state.failures or not_ready.state != "Reconciling"):
        event_type = "Normal" if not_ready.state == "Paused" else "Warning"
        engine.events.post(current.reference, event_type, not_ready.reason, not_ready.message)
    if not conditions and not fields:
        return
    updated = partial(next_status, fields=fields, conditions=conditions, generation=generation, now=engine.clock.now)
    stored = current.stored_status if (latest := current.latest()) is current.record else status_of(latest)
    if updated(stored) != (stored or {}):
        subresource = "status" if "status" in current.resource.subresources else None
        await current.edit(lambda body: {**body, "status": updated(body.get("status"))}, subresource)


async def report_skipped(current: Reconcile, not_ready: NotReadyReason) -> None:
    """Say why a new generation is not reconciled, so that an earlier one's conditions are not taken for its own."""
    observed = current.stored_status.get("observedGeneration") if isinstance(current.stored_status, dict) else None
    if current.spec.conditions and "status" in current.resource.subresources and observed != current.generation:
        # The permission to write may be missing too, and the log already gives the cause.
        with suppress(RequestError):
            await write_status(current, {}, not_ready)


def set_warning_condition(current: Reconcile, name: str, sentences: list[str]) -> None:
    """Set a condition that exists only while there are sentences for it, and post an Event when they change."""
    if not sentences:
        if current.state.extras is not None:
            current.state.extras.reported.pop(name, None)
        if current.spec.conditions and name.encode() in current.record.raw:
            current.conditions.setdefault(name, None)
        return
    message, stored = _summarize(sentences, most=8), find_condition({"status": current.stored_status}, name)
    if current.is_new_report(name, message) and stored.get("message") != message:
        current.report(name, message, warning=True)
    if current.spec.conditions:
        current.conditions.setdefault(name, ConditionValue(True, name, message))


def _observed_generation(current: Reconcile) -> int | None:
    # Without the subresource each write of the status is a new generation, which it could never describe.
    return current.generation if "status" in current.resource.subresources else None


def _summarize(sentences: Sequence[str], most: int) -> str:
    more = [f"And {len(sentences) - most} more."] * (len(sentences) > most)
    return " ".join([*sentences[:most], *more])
