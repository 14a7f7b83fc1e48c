"""Answers an AdmissionReview with the hooks of one phase and version."""

import asyncio
import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tidewheel.objects.codec import Json
from tidewheel.objects.patches import json_patch, same
from tidewheel.reconcilers.hooks._declarations import Admission, Denied, Hook, name_of
from tidewheel.reconcilers.resources import InvalidObject, Resource
from tidewheel.runtime.reviews import Review, Unanswerable

_MAPS = ("labels", "annotations")


async def admit(hooks: Sequence[Hook], payload: Json) -> Json:
    review = Review(payload)
    request, definition = review.request, hooks[0].definition
    if not request.resource.names(definition.resource):
        raise Unanswerable(f"This webhook is for {definition.resource}.")
    hooks = [hook for hook in hooks if request.operation in hook.operations]
    stored = request.old if request.operation == "UPDATE" else None
    # Or a hook that is stricter than when the object was stored would keep its finalizers on for ever.
    if not hooks or (stored is not None and same(_subject_to_hooks(stored), _subject_to_hooks(review.body))):
        return review.allow()
    try:
        new = definition.cls.from_body(review.body)
    except InvalidObject as error:
        # An object that no longer fits can still be deleted. Any other write has to make it fit.
        return review.allow() if request.operation == "DELETE" else review.deny(str(error), 422)
    admission = _admission(review, hooks[0], stored)
    before = _subject_to_hooks(new.to_body()) if hooks[0].phase == "default" else None
    try:
        for hook in hooks:
            await _call(hook, new, admission)
    except Denied as error:
        return review.deny(str(error), 403, admission.warnings)
    if before is None:
        return review.allow(admission.warnings)
    wanted = overlay(review.body, before, _subject_to_hooks(new.to_body()), fill=not definition.external)
    return review.allow(admission.warnings, list(json_patch(review.body, wanted)))


def overlay(sent: Any, before: Any, after: Any, *, fill: bool) -> Any:
    """What was sent, with the change from `before` to `after`. What the class does not know, or spells another way,
    stays as sent. With `fill`, defaults that only Python can compute are added too.
    """
    if isinstance(sent, dict) and isinstance(before, dict) and isinstance(after, dict):
        result = {key: value for key, value in sent.items() if key in after or key not in before}
        for key, value in after.items():
            if key in sent and key in before:
                result[key] = overlay(sent[key], before[key], value, fill=fill)
            elif fill or key not in before or not same(before[key], value):
                result[key] = value
        return result
    are_lists = all(isinstance(each, list) for each in (sent, before, after))
    if are_lists and len(sent) == len(before) and all(isinstance(item, dict) for item in sent):
        return _overlay_items(sent, before, after, fill)
    return sent if same(before, after) else after


def _overlay_items(sent: list[Any], before: list[Any], after: list[Any], fill: bool) -> list[Any]:
    result = []
    for place, item in enumerate(after):
        is_edited = len(before) == len(after) and item not in before and before[place] not in after
        if is_edited or before[place : place + 1] == [item]:
            result.append(overlay(sent[place], before[place], item, fill=fill))
        elif item in before:
            result.append(overlay(sent[before.index(item)], item, item, fill=fill))
        else:
            result.append(item)
    return result


def _subject_to_hooks(body: Json) -> Json:
    metadata = body.get("metadata") or {}
    parts: Json = {"metadata": {key: metadata[key] for key in _MAPS if metadata.get(key)}}
    return parts | {key: value for key, value in body.items() if key not in ("metadata", "status")}


def _admission(review: Review, hook: Hook, stored: Json | None) -> Admission[Any]:
    request, old = review.request, None
    if stored is not None:
        with suppress(InvalidObject):
            old = hook.definition.cls.from_body(stored)
    return Admission(
        operation=next(each for each in hook.operations if each == request.operation),
        old=old,
        user=request.user_info.get("username") or "",
        groups=tuple(request.user_info.get("groups") or ()),
        dry_run=bool(request.dry_run),
    )


async def _call(hook: Hook, new: Resource[Any, Any], admission: Admission[Any]) -> None:
    if inspect.iscoroutinefunction(hook.function):
        result = hook.function(new, admission)
    else:
        result = await asyncio.to_thread(hook.function, new, admission)
    if inspect.isawaitable(result):
        result = await result
    # Whoever returns False means to refuse, and must not be taken to allow.
    if result is not None:
        raise TypeError(f"The hook {name_of(hook.function)} must return None. To refuse a write, raise Denied.")
