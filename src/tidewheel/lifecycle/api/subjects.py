"""What a handler may do to its own subject while it runs: change it, and schedule or cancel its actions.

Both are safe to repeat. A runner whose run was taken from it is refused, on a live read.
"""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime

from tidewheel.helpers import apply_merge_patch, deep_merge, format_timestamp, json_equal, omit_none
from tidewheel.lifecycle.api.bodies import HttpError, ScheduleRequest, SubjectPatch
from tidewheel.lifecycle.api.runs import may_act, retry_on_conflict, write_as_holder
from tidewheel.lifecycle.api.secrets import secrets_of_run
from tidewheel.lifecycle.names import ORIGIN, spec_hash
from tidewheel.lifecycle.resources import Action, AnarchyRun, Governor, Subject, texts
from tidewheel.lifecycle.state.attempts import record_vars_write
from tidewheel.lifecycle.state.builders import new_action
from tidewheel.lifecycle.state.steps import Edit, edit, relabel, with_internal
from tidewheel.lifecycle.store import RunIndex, Store
from tidewheel.lifecycle.tokens import new_token

_MAX_RECORDED = 20


async def held_run(
    store: Store, runs: RunIndex, name: str, holder: str, attempt: str | None
) -> tuple[Subject, AnarchyRun]:
    """The named subject, and its run that this runner holds."""
    if (subject := await store.live(Subject, name)) is None:
        raise _gone(name)

    def is_it(run: AnarchyRun) -> bool:
        return subject.matches(run.subject_ref) and may_act(run, holder, attempt)

    for candidate in runs.held_by(holder):
        if (run := await store.live(AnarchyRun, candidate)) is not None and is_it(run):
            return subject, run
    # Another replica may have assigned it a moment ago.
    if run := next(filter(is_it, (await store.live_children(AnarchyRun, subject)).values()), None):
        return subject, run
    raise HttpError(400, f"The runner {holder} holds no run of the subject {name}.")


async def update(store: Store, subject: Subject, run: AnarchyRun, patch: SubjectPatch) -> Subject:
    """Apply a handler's patch to its subject, and return the subject."""
    found = await secrets_of_run(store, subject, run)
    written = deep_merge(subject.vars, patch.vars or {})
    changed = {name: value for name, value in written.items() if value != subject.vars.get(name)}
    if leak := found.leak("The subject's variables or labels", [changed, patch.labels]):
        raise HttpError(400, leak)
    if leak := found.leak("The subject's status or annotations", [patch.status, patch.annotations]):
        store.warn(subject, "SecretMasked", f"A value is masked. {leak}")
        patch = replace(patch, status=found.masked(patch.status), annotations=found.masked(patch.annotations))
    if patch.vars:
        await _record_on_run(store, run, lambda held: record_vars_write(held, subject.vars, written))
    subject = await _change(store, subject, lambda current: _spec_edit(current, patch))
    return await _change(store, subject, lambda current: _status_edit(current, patch))


async def schedule(
    store: Store, subject: Subject, run: AnarchyRun, wanted: ScheduleRequest, key: str | None
) -> Action | None:
    """Cancel the named actions, and then create the wanted one unless it exists. `key` makes a repeat harmless."""
    if wanted.vars:
        found = await secrets_of_run(store, subject, run)
        if leak := found.leak("The action's variables", wanted.vars):
            raise HttpError(400, leak)
    origin = _origin_prefix(run) + (key or secrets.token_hex(8))
    actions = store.cached_children(Action, subject)
    # What is to be canceled may be newer than the cache.
    if wanted.cancel:
        actions |= await store.live_children(Action, subject)
    # What other work schedules during a deletion is made without the label, and so is canceled at once.
    is_for_deletion = run.is_for_deletion(await store.find(Action, run.action_name))
    wanted = replace(wanted, for_deletion=subject.deleting and is_for_deletion)
    if not wanted.for_deletion:
        actions = {name: each for name, each in actions.items() if not (subject.deleting and each.for_deletion)}
    action = next((each for each in actions.values() if each.annotations.get(ORIGIN) == origin), None)
    if action is None:
        for other in [each for each in actions.values() if each.action in wanted.cancel and not each.is_over]:
            # A handler that puts off the next stop does not mean to end a nightly one.
            if wanted.schedule or not other.schedule:
                await retry_on_conflict(store, actions.pop(other.name), _cancel)
        if wanted.action is None:
            return None
        action = await _reuse(store, actions.values(), run, wanted) or await _create(store, subject, wanted, origin)

    def record(held: AnarchyRun) -> Edit:
        """Name the action on the run, so that the reconciler can tell whether its cache has that action."""
        names = list(dict.fromkeys([*texts(held.internal.get("scheduled")), action.name]))
        return edit(held, status=with_internal(held, scheduled=names[-_MAX_RECORDED:]))

    await _record_on_run(store, run, record)
    return action


async def _record_on_run(store: Store, run: AnarchyRun, change: Callable[[AnarchyRun], Edit]) -> None:
    await write_as_holder(store, run.name, run.state, run.attempt.get("attempt"), change)


async def _change(store: Store, subject: Subject, change: Callable[[Subject], Edit]) -> Subject:
    if (written := await retry_on_conflict(store, subject, change)) is None:
        raise _gone(subject.name)
    return written


def _cancel(action: Action) -> Edit | None:
    return None if action.is_over else relabel(action, {action.settings.canceled_label: ""})


async def _reuse(store: Store, actions: Iterable[Action], run: AnarchyRun, wanted: ScheduleRequest) -> Action | None:
    """Find an identical action, and move it earlier if need be. None if it turns out to be canceled or begun."""

    def move(action: Action) -> Edit | None:
        if not _is_duplicate(action, wanted, run, store.ctx.now()):
            return None
        is_later = action.after is not None and action.after > wanted.after
        return edit(action, spec={"after": format_timestamp(wanted.after)} if is_later else {})

    for action in sorted(actions, key=lambda each: each.after or each.created):
        if _is_duplicate(action, wanted, run, store.ctx.now()):
            return await retry_on_conflict(store, await store.live(Action, action.name), move)
    return None


async def _create(store: Store, subject: Subject, wanted: ScheduleRequest, origin: str) -> Action:
    if (governor := await store.find(Governor, subject.governor_name)) is None:
        raise HttpError(400, f"The governor {subject.governor_name} of the subject {subject.name} does not exist.")
    spec = {"action": wanted.action, "after": format_timestamp(wanted.after), "vars": wanted.vars}
    spec |= omit_none({"schedule": wanted.schedule or None, "timeZone": wanted.time_zone or None})
    spec["callbackToken"] = new_token()
    create = new_action(subject, governor, spec, origin=origin, for_deletion=wanted.for_deletion)
    return await store.create(Action, create)


def _gone(name: str) -> HttpError:
    return HttpError(404, f"There is no subject {name}.")


def _spec_edit(subject: Subject, patch: SubjectPatch) -> Edit:
    spec = subject.spec if patch.vars is None else {**subject.spec, "vars": deep_merge(subject.vars, patch.vars)}
    annotations = apply_merge_patch(subject.annotations, patch.annotations)
    # A user's change that is still to be handled must get its run, even if that run then sees this change too.
    if patch.skip_update and not subject.has_unhandled_change:
        annotations[subject.settings.hash_annotation] = spec_hash(spec)
    metadata = {"labels": apply_merge_patch(subject.labels, patch.labels) or None, "annotations": annotations or None}
    return edit(subject, metadata=metadata, spec=spec)


def _status_edit(subject: Subject, patch: SubjectPatch) -> Edit:
    status = {key: apply_merge_patch(subject.status.get(key), value) for key, value in patch.status.items()}
    return edit(subject, status=status)


def _is_duplicate(action: Action, wanted: ScheduleRequest, run: AnarchyRun, now: datetime) -> bool:
    """Whether an action is the wanted one, and was scheduled by an earlier attempt of this run or is also for later."""
    if action.is_over or action.canceled or action.ignored or not action.initialised:
        return False
    if action.action != wanted.action or action.for_deletion != wanted.for_deletion:
        return False
    if not json_equal(action.vars, wanted.vars) or action.spec.get("varSecrets"):
        return False
    if action.schedule or wanted.schedule:
        return (action.schedule, action.time_zone) == (wanted.schedule, wanted.time_zone)
    origin = action.annotations.get(ORIGIN, "")
    if origin.startswith(f"{run.uid}/") and not origin.startswith(_origin_prefix(run)):
        return True
    return not action.run_ref and action.after is not None and min(action.after, wanted.after) > now


def _origin_prefix(run: AnarchyRun) -> str:
    return f"{run.uid}/{run.attempt.get('attempt', '')}/"
