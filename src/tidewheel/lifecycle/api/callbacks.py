"""A callback is answered 200 only once its run is stored, and its action can no longer finish unaware of that run."""

import secrets
from contextlib import suppress
from typing import Any

import tidewheel as tw
from tidewheel.lifecycle._store import Store
from tidewheel.lifecycle.api.bodies import Refusal
from tidewheel.lifecycle.api.holding import looks
from tidewheel.lifecycle.machine.making import new_run
from tidewheel.lifecycle.machine.members import CALLBACK, Action, Governor, Run, Subject, count, mapping, text
from tidewheel.lifecycle.machine.naming import is_token, token_digest
from tidewheel.lifecycle.machine.steps import booked, edit


async def authorised(store: Store, name: str, authorization: str | None) -> Action:
    """A stranger costs at most one read, and none if the cache knows the action and its token."""
    scheme, _, token = (authorization or "").strip().partition(" ")
    action = store.cached(Action, name)
    if action is None or not action.token:
        action = await store.live(Action, name)
    if action is None:
        raise _unknown(name)
    if scheme.lower() != "bearer" or not is_token(token.strip(), action.token):
        raise Refusal(403, "The token is not that of this action.")
    return action


async def accept(store: Store, action: Action, name: str | None, data: Any, key: str | None) -> None:
    if action.finished:
        return
    subject = await store.live(Subject, text(action.subject_ref.get("name")))
    if action.deleting or subject is None or not subject.is_subject_of(action):
        raise _unknown(action.name)
    try:
        governor, name = _resolve(store.cached(Governor, subject.governor_name), action, name, data)
    except Refusal:
        governor, name = _resolve(await store.live(Governor, subject.governor_name), action, name, data)
    handler = {"type": CALLBACK, "name": name, "vars": {"anarchy_action_callback_data": data}}
    origin = f"callback:{token_digest(key)[:16] if key else secrets.token_hex(8)}"
    await store.create(Run, new_run(subject, governor, action, handler, origin=origin))
    await _count(store, action)


async def _count(store: Store, first: Action) -> None:
    """This defeats a finish that was decided without the new run. A finish that came first cancels the run."""
    async for action in looks(store, Action, first.name, first):
        if action is None or action.uid != first.uid or action.is_over:
            return
        with suppress(tw.Conflict):
            await store.write(
                Action, edit(action, status=booked(action, callbacks=count(action.book.get("callbacks")) + 1))
            )
            return


def _resolve(governor: Governor | None, action: Action, name: str | None, data: Any) -> tuple[Governor, str]:
    if governor is None or (config := governor.action(action.action)) is None:
        raise Refusal(404, f"The governor has no action {action.action!r:.80}.")
    parameter = text(config.get("callbackNameParameter")) or "event"
    if not (name := name or text(mapping(data).get(parameter))):
        raise Refusal(404, f"Name the callback in the path, or in the body's {parameter!r}.")
    if governor.callback_handler(action.action, name) is None:
        raise Refusal(404, f"The action {action.action!r:.80} has no callback handler {name!r:.80}.")
    return governor, name


def _unknown(name: str) -> Refusal:
    return Refusal(404, f"There is no action {name!r:.80}.")
