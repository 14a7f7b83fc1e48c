"""What a runner does with the run that it holds: send heartbeats and output, report its result, or give it up.

Each is safe to repeat. A refusal rests on a live read, since another replica may have made the assignment.
"""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import tidewheel as tw
from tidewheel.helpers import Json, Redactor
from tidewheel.lifecycle.api.bodies import HttpError
from tidewheel.lifecycle.api.secrets import secrets_of_run
from tidewheel.lifecycle.metrics import record_outcome
from tidewheel.lifecycle.protocol import Output, failure, truncate_result
from tidewheel.lifecycle.resources import Action, AnarchyRun, Subject, text, texts
from tidewheel.lifecycle.state import attempts
from tidewheel.lifecycle.state.steps import Edit
from tidewheel.lifecycle.store import M, Store

_TRIES = 13


async def retry_on_conflict(store: Store, first: M | None, change: Callable[[M], Edit | None]) -> M | None:
    """Write the edit that `change` gives for an object, and read the object again after each conflict.

    Return the object as written. None means that it is gone or replaced, or that `change` gave None.
    """
    current = first
    for tries in range(_TRIES):
        if first is None or current is None or current.uid != first.uid or (edit := change(current)) is None:
            return None
        with suppress(tw.Conflict):
            return await store.write(type(first), edit)
        await asyncio.sleep(random.uniform(0, 0.01 * tries))
        current = await store.live(type(first), first.name)
    raise HttpError(503, f"The {first} changes too often. Try again.")


async def write_as_holder(
    store: Store, name: str, holder: str, attempt: str | None, change: Callable[[AnarchyRun], Edit]
) -> AnarchyRun | None:
    """Change a run on behalf of its holder. None if this runner does not hold the run, or no longer."""

    def if_held(run: AnarchyRun) -> Edit | None:
        return change(run) if may_act(run, holder, attempt) else None

    if (run := store.cached(AnarchyRun, name)) is None or not attempts.is_held(run, holder, attempt):
        run = await store.live(AnarchyRun, name)
    return await retry_on_conflict(store, run, if_held)


def may_act(run: AnarchyRun, holder: str, attempt: str | None) -> bool:
    """Whether this runner holds the run, and has not been told to stop it."""
    return not (run.deleting or run.relabelled) and attempts.is_held(run, holder, attempt)


async def heartbeat(store: Store, name: str, holder: str, attempt: str | None) -> None:
    """Store a heartbeat, which renews the lease."""
    if await write_as_holder(store, name, holder, attempt, attempts.heartbeat) is None:
        raise _not_held(name, holder)


async def record_output(store: Store, name: str, holder: str, attempt: str | None, output: Output) -> None:
    """Store what a handler has printed so far. One that was told to stop may still say how it cleans up."""
    if (run := store.cached(AnarchyRun, name)) is None or not attempts.is_held(run, holder, attempt):
        run = await store.live(AnarchyRun, name)
    if run is None or not attempts.is_held(run, holder, attempt):
        raise _not_held(name, holder)
    output = await _redacted_output(store, run, output)

    def record(run: AnarchyRun) -> Edit | None:
        step = attempts.record_output(run, output, store.ctx.now())
        return step if step.changes and attempts.is_held(run, holder, attempt) else None

    await retry_on_conflict(store, run, record)


async def report(
    store: Store, name: str, holder: str, attempt: str | None, result: Json, output: Output | None, token: str
) -> None:
    """Store the result of an attempt, without secrets and at a size that fits."""
    if (known := await store.find(AnarchyRun, name)) is None:
        raise _not_held(name, holder)
    result = await _redacted_result(store, known, result, token)
    output = output and await _redacted_output(store, known, output)

    async def save(result: Json, output: Output | None) -> AnarchyRun | None:
        change = partial(attempts.report, result=result, now=store.ctx.now(), output=output)
        return await write_as_holder(store, name, holder, attempt, change)

    try:
        run = await save(result, output)
    except tw.ApiError as error:
        if error.transient or ("ansibleRun" not in result and output is None):
            raise
        # The run's own variables leave no room. To refuse the result would only have the handler executed again.
        emptied = {"ansibleRun": {"plays": [], "truncated": True}} if "ansibleRun" in result else {}
        run = await save(result | emptied, output and Output([], output.total + 1))
    if run is not None:
        await _conclude(store, run)
    elif (run := await store.live(AnarchyRun, name)) is not None and attempts.was_reported(run, holder, attempt):
        await _label_outcome(store, run)
    else:
        await _mark_stopped(store, run, holder, attempt)
        raise _not_held(name, holder)


async def give_up(store: Store, name: str, holder: str) -> None:
    """End the attempt of a runner that asks for other work while it holds this run."""
    run = await write_as_holder(store, name, holder, None, lambda run: attempts.abandon(run, store.ctx.now()))
    if run is not None:
        await _conclude(store, run)
    elif (run := await store.live(AnarchyRun, name)) is not None and run.state == holder:
        await _label_outcome(store, run)
        await _mark_stopped(store, run, holder, None)


async def _conclude(store: Store, run: AnarchyRun) -> None:
    """Label and count an attempt whose outcome we have just stored in the run's status."""
    try:
        await _label_outcome(store, run)
    finally:
        await record_outcome(store, run)


async def _label_outcome(store: Store, stored: AnarchyRun) -> None:
    def label(run: AnarchyRun) -> Edit | None:
        return attempts.set_state(run, outcome) if (outcome := text(run.attempt.get("outcome"))) else None

    await retry_on_conflict(store, stored, label)


def _not_held(name: str, holder: str) -> HttpError:
    return HttpError(400, f"The run {name} is not assigned to {holder}.")


async def _mark_stopped(store: Store, first: AnarchyRun | None, holder: str, attempt: str | None) -> None:
    """Let a deleted or relabelled run move on, since its holder has shown that the handler has ended."""

    def mark(run: AnarchyRun) -> Edit | None:
        return attempts.mark_stopped(run) if run.stopping and attempts.is_held(run, holder, attempt) else None

    await retry_on_conflict(store, first, mark)


async def _redacted_result(store: Store, run: AnarchyRun, result: Json, token: str) -> Json:
    """Redact and truncate a result. Another runner may not have, and ours lacks the tokens of other actions."""
    shown: Json = {key: result[key] for key in ("statusMessage", "ansibleRun") if key in result}
    kept = result.get("continueAction", {}).get("vars")
    secrets = [token]
    if (shown or kept) and (subject := await store.find(Subject, run.subject_name)) is not None:
        found = await secrets_of_run(store, subject, run)
        secrets += [*found.values, *await _callback_tokens(store, subject, run)]
        if (leak := found.leak("The continuation's variables", kept)) is not None:
            result, shown = failure(leak), shown | {"statusMessage": leak}
    if shown:
        # In a thread, or a large result would hold up the heartbeats of all other runs.
        shown = await asyncio.to_thread(lambda: Redactor(secrets).data(shown))
    return truncate_result(result | shown)


async def _redacted_output(store: Store, run: AnarchyRun, output: Output) -> Output:
    """Mask the tokens of the subject's other actions. The runner has masked the Secrets, before it cut any line."""
    subject = await store.find(Subject, run.subject_name)
    tokens = await _callback_tokens(store, subject, run) if subject is not None else []
    return Output(await asyncio.to_thread(lambda: Redactor(tokens).data(output.lines)), output.omitted)


async def _callback_tokens(store: Store, subject: Subject, run: AnarchyRun) -> list[str]:
    actions = store.cached_children(Action, subject)
    for name in {run.action_name, *texts(run.internal.get("scheduled"))}:
        if name not in actions and (found := await store.live(Action, name)) is not None:
            actions[name] = found
    return [action.token for action in actions.values()]
