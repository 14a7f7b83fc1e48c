"""Callbacks: requests with which an outside system has one of an action's callback handlers run.

A callback is answered 200 only once its run is stored, and its action can no longer finish unaware of that run.
"""

import secrets
from typing import Any

from tidewheel.lifecycle.api.bodies import HttpError
from tidewheel.lifecycle.api.runs import retry_on_conflict
from tidewheel.lifecycle.names import CALLBACK
from tidewheel.lifecycle.resources import Action, AnarchyRun, Governor, Subject, count, mapping, text
from tidewheel.lifecycle.state.builders import new_run
from tidewheel.lifecycle.state.steps import Edit, edit, with_internal
from tidewheel.lifecycle.store import Store
from tidewheel.lifecycle.tokens import is_token, token_digest


async def authorised_action(store: Store, name: str, authorization: str | None) -> Action:
    """The named action, if the header has its token. An unknown caller costs at most one read."""
    scheme, _, token = (authorization or "").strip().partition(" ")
    action = store.cached(Action, name)
    if action is None or not action.token:
        action = await store.live(Action, name)
    if action is None:
        raise _unknown(name)
    if scheme.lower() != "bearer" or not is_token(token.strip(), action.token):
        raise HttpError(403, "The token is not that of this action.")
    return action


async def accept(store: Store, action: Action, name: str | None, data: Any, key: str | None) -> None:
    """Create the run for a callback. `key` makes a repeat harmless."""
    if action.finished:
        return
    if action.schedule:
        raise HttpError(404, f"The action {action.name} is recurring. Only its occurrences take callbacks.")
    subject = await store.live(Subject, action.subject_name)
    if action.deleting or subject is None or not subject.is_subject_of(action):
        raise _unknown(action.name)
    try:
        governor, name = _resolve(store.cached(Governor, subject.governor_name), action, name, data)
    except HttpError:
        governor, name = _resolve(await store.live(Governor, subject.governor_name), action, name, data)
    handler = {"type": CALLBACK, "name": name, "vars": {"anarchy_action_callback_data": data}}
    origin = f"callback:{token_digest(key)[:16] if key else secrets.token_hex(8)}"
    await store.create(AnarchyRun, new_run(subject, governor, action, handler, origin=origin))
    await retry_on_conflict(store, action, _count)


def _count(action: Action) -> Edit | None:
    """Count a callback, which makes a finish that was decided without its run conflict. An earlier one cancels it."""
    status = with_internal(action, callbacks=count(action.internal.get("callbacks")) + 1)
    return None if action.is_over else edit(action, status=status)


def _resolve(governor: Governor | None, action: Action, name: str | None, data: Any) -> tuple[Governor, str]:
    if governor is None or (config := governor.action(action.action)) is None:
        raise HttpError(404, f"The governor has no action {action.action!r:.80}.")
    parameter = text(config.get("callbackNameParameter")) or "event"
    if not (name := name or text(mapping(data).get(parameter))):
        raise HttpError(404, f"Name the callback in the path, or in the body's {parameter!r}.")
    if governor.callback_handler(action.action, name) is None:
        raise HttpError(404, f"The action {action.action!r:.80} has no callback handler {name!r:.80}.")
    return governor, name


def _unknown(name: str) -> HttpError:
    return HttpError(404, f"There is no action {name!r:.80}.")
