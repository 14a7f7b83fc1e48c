"""Answers AdmissionReviews: with the user's defaulters and validators, and with the guard of kept fields."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, cast

from tidewheel.objects.codec import Json, omit_none
from tidewheel.objects.patches import create_json_patch, json_equal
from tidewheel.objects.paths import dig
from tidewheel.objects.redaction import Redactor, secret_values
from tidewheel.objects.resources import SECRETS
from tidewheel.reconcilers.webhooks.conversion_review import Converter
from tidewheel.reconcilers.webhooks.declarations import Admission, AdmissionHook, Denied, Operation, function_name
from tidewheel.reconcilers.webhooks.kept_fields import KEPT_ANNOTATIONS, KeptFields, describe_object, with_annotation
from tidewheel.runtime.webhook.reviews import Review, WebhookHttpError
from tidewheel.typed.definition import Definition
from tidewheel.typed.errors import InvalidObject, UndeclaredFields
from tidewheel.typed.resource import Resource, declared_body, definition_of
from tidewheel.typed.undeclared import Origin, Origins, overlay, overlay_keys

if TYPE_CHECKING:
    from tidewheel.runtime.webhook.server import Call

logger = logging.getLogger("tidewheel.webhooks")


async def admit(hooks: Sequence[AdmissionHook], call: "Call") -> Json:
    """Return the response to an AdmissionReview, after calling the hooks, which are of one phase and version."""
    review = Review(call.payload)
    if not review.request.resource.names(resource := hooks[0].definition.resource):
        raise WebhookHttpError(f"This webhook is for {resource}.")
    return await call_hooks(hooks, review)


async def call_hooks(
    hooks: Sequence[AdmissionHook], review: Review, to_patch: Callable[[Json, list[str]], Iterable[Json]] | None = None
) -> Json:
    """Answer the review of an object in the hooks' version.

    If that stands for a write of something else, `to_patch` makes its patch from the defaulted object, and may add to
    the warnings.
    """
    request, definition = review.request, hooks[0].definition
    hooks = [hook for hook in hooks if request.operation in hook.operations]
    stored = request.old if request.operation == "UPDATE" else None
    # Or a hook that is stricter than when the object was stored would keep its finalizers on for ever.
    if not hooks or (stored is not None and json_equal(hook_visible_fields(stored), hook_visible_fields(review.body))):
        return review.allow()
    body, warnings, extra = review.body, list[str](), {"k8s_ref": _reference(review, definition)}
    try:
        # Hooks may name one kind by several classes, such as a generated one and one that declares a few fields.
        for cls, of_class in groupby(hooks, lambda hook: hook.definition.cls):
            try:
                new = cls.from_body(body)
            except InvalidObject as error:
                # An object that no longer fits can still be deleted. Any other write has to make it fit.
                if request.operation == "DELETE":
                    continue
                return review.deny(str(error), 422, warnings)
            admission = _admission(review, cls, stored, warnings)
            changes = DefaulterChanges(body, new) if hooks[0].phase == "default" else None
            for hook in of_class:
                await call_hook(hook, new, replace(admission, logger=logging.LoggerAdapter(hook.logger, extra)))
            body = changes.result() if changes else body
        if hooks[0].phase != "default":
            return review.allow(warnings)
        patch = list(to_patch(body, warnings) if to_patch else create_json_patch(review.body, body))
        return review.allow(warnings, patch)
    except Denied as error:
        return review.deny(str(error), 403, warnings)
    except Exception as error:
        if definition.resource != SECRETS:
            raise
        redactor = Redactor(secret_values(filter(None, (request.new, request.old))))
        text = redactor.text("".join(traceback.format_exception(error)).rstrip())
        logger.error("A hook of Secrets failed, so its failure policy decides.\n%s", text)
        raise WebhookHttpError("The webhook failed. The operator's log says why.", 500) from None


def _reference(review: Review, definition: Definition) -> Json:
    metadata = review.metadata
    name = metadata.name or dig(review.body, "metadata", "generateName")
    identity = {"name": name, "uid": metadata.uid, "namespace": metadata.namespace or review.request.namespace}
    return {"apiVersion": definition.api_version, "kind": definition.kind, **omit_none(identity)}


def _admission(review: Review, cls: type[Any], stored: Json | None, warnings: list[str]) -> Admission[Any]:
    request, old = review.request, None
    if stored is not None:
        with suppress(InvalidObject):
            old = cls.from_body(stored)
    return Admission(
        operation=cast("Operation", request.operation),
        old=old,
        user=request.user_info.get("username") or "",
        groups=tuple(request.user_info.get("groups") or ()),
        dry_run=bool(request.dry_run),
        warnings=warnings,
    )


async def call_hook(hook: AdmissionHook, new: Resource[Any, Any], admission: Admission[Any]) -> None:
    """Call one of the user's hooks, in a thread unless it is async."""
    if inspect.iscoroutinefunction(hook.function):
        result = hook.function(new, admission)
    else:
        result = await asyncio.to_thread(hook.function, new, admission)
    if inspect.isawaitable(result):
        result = await result
    # Whoever returns False means to refuse, and must not be taken to allow.
    if result is not None:
        raise TypeError(f"The hook {function_name(hook.function)} must return None. To refuse a write, raise Denied.")


class DefaulterChanges:
    """Lays what defaulters change over what was sent. Make it before they run, so that it can note origins."""

    def __init__(self, sent: Json, instance: Resource[Any, Any]) -> None:
        self._definition = definition_of(type(instance))
        self._sent, self._instance, self._before = sent, instance, hook_visible_fields(declared_body(instance))
        shape, origin = self._definition.spec, Origin(sent.get("spec"), self._before.get("spec"))
        self._origins = None if shape is None else Origins(shape, instance.spec, origin)

    def result(self) -> Json:
        """Return the object to store. Raises `Denied` if some undeclared fields have no sure item to stay with."""
        definition, metadata, fill = self._definition, self._instance.metadata, not self._definition.external
        # A hook that replaces the annotations does not mean to erase another version's fields.
        before = self._before["metadata"].get("annotations", {})
        if kept := {key: before[key] for key in KEPT_ANNOTATIONS.values() if key in before}:
            metadata.annotations = {**metadata.annotations, **kept}
        after = hook_visible_fields(declared_body(self._instance))

        def part(key: str, origin: Origin) -> Any:
            if key == "spec" and definition.spec is not None and self._origins is not None:
                name = definition.cls.__name__
                return self._origins.with_undeclared(
                    definition.spec, self._instance.spec, after[key], key, name, fill=fill
                )
            return overlay(origin.sent, origin.before, after[key], fill=fill)

        try:
            return overlay_keys(self._sent, self._before, after, fill, part)
        except UndeclaredFields as error:
            raise Denied(f"A defaulter's change cannot be stored. {error}") from None


def hook_visible_fields(body: Json) -> Json:
    """Return the parts of an object whose change calls the hooks, and that a defaulter may change."""
    metadata = body.get("metadata") or {}
    parts: Json = {"metadata": {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}}
    return parts | {key: value for key, value in body.items() if key not in ("metadata", "status")}


def guard_path(part: str) -> str:
    """Return the path of the guard of the spec or the status."""
    return f"/keep/{part}"


def guard_condition(part: str) -> str:
    """Return in CEL when the API server calls the guard. Other writes do not depend on the operator being up."""
    key = KEPT_ANNOTATIONS[part]
    new, old = (
        f"(has({each}.annotations) && '{key}' in {each}.annotations ? {each}.annotations['{key}'] : '')"
        for each in ("object.metadata", "oldObject.metadata")
    )
    is_changed = f"has(object.{part}) && has(oldObject.{part}) && object.{part} != oldObject.{part}"
    is_concerned = f"""{new} != {old} || {old}.contains('"omitted":') || ({old} != '' && {is_changed})"""
    return f"request.operation == 'CREATE' ? {new} != '' : ({is_concerned})"


def guard(converter: Converter, part: str, payload: Json) -> Json:
    """Answer for the webhook that protects the annotations in which conversions keep fields.

    A write such as `kubectl replace` brings annotations of its own, which may lack ours or hold an earlier copy. This
    gives it those of the stored object. It refuses a write that would lose kept fields all the same, and a new object
    whose kept fields their own version would not accept.
    """
    review = Review(payload)
    subject = describe_object(review.request.old or review.body)
    if (old := review.request.old) is None:
        for version, violation in converter.kept_spec_violations(review.body):
            text = f"{subject} brings fields of {version} in the annotation {KEPT_ANNOTATIONS['spec']}"
            return review.deny(f"{text}, and {violation}. Create it through {version}, or remove the annotation.", 422)
        return review.allow()
    key = KEPT_ANNOTATIONS[part]
    wanted = with_annotation(review.body, key, dig(old, "metadata", "annotations", key))
    # A plain file has no UID. The server fills it in only after admission, and the kept status is tied to it.
    wanted["metadata"].setdefault("uid", old["metadata"].get("uid"))
    kept, is_of_status = KeptFields(old, part), review.request.sub_resource == "status"
    other = f"Write through {' or '.join(kept.versions)}"
    # Nothing may keep a deleted object's finalizers on.
    if not old["metadata"].get("deletionTimestamp"):
        if kept.omitted:
            fields = ", ".join(kept.omitted)
            text = f"This version has no place for {fields} of {subject}, nor has an annotation room for them."
            return review.deny(f"{text} {other}, so that they are not lost.", 422)
        is_changed = is_of_status == (part == "status") and not json_equal(wanted.get(part), old.get(part))
        # An object that is stored in this version may have lost an item before, and that is not this write's doing.
        if is_changed and (
            lists := {*converter.unmatched_lists(wanted, part)} - {*converter.unmatched_lists(old, part)}
        ):
            text = (
                f"This changes an item of {', '.join(sorted(lists))} of {subject}, which would lose its fields "
                f"that this version lacks. {other}, or have the operator name the list's keys with Field(keys=)."
            )
            return review.deny(text, 422)
    return review.allow([], list(create_json_patch(review.body["metadata"], wanted["metadata"], "/metadata")))
