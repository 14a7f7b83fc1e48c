"""Answers a ConversionReview. Whatever a function does, an object keeps its identity and its conditions."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from tidewheel.objects.codec import Json
from tidewheel.objects.patches import json_equal
from tidewheel.reconcilers.webhooks.declarations import Conversion, function_name
from tidewheel.reconcilers.webhooks.kept_fields import KEPT_ANNOTATIONS, KeptFields, describe_object, with_annotation
from tidewheel.reconcilers.webhooks.schema_checks import fit_to_shape, spec_violations
from tidewheel.registry import Registry
from tidewheel.runtime.webhook.reviews import WebhookHttpError
from tidewheel.typed.defaults import schema_default
from tidewheel.typed.definition import Definition, versions_by_crd
from tidewheel.typed.errors import DefinitionError, InvalidObject
from tidewheel.typed.markers import standard_status, user_status
from tidewheel.typed.shapes import Model, Shape, structure

logger = logging.getLogger("tidewheel.webhooks")


class _Request(msgspec.Struct):
    uid: str
    desired: str = msgspec.field(name="desiredAPIVersion")
    objects: list[Json] = []


class _Envelope(msgspec.Struct, rename="camel"):
    request: _Request
    api_version: str = "apiextensions.k8s.io/v1"


class Converter:
    """Converts objects between the versions of an operator's kinds, by chains of the user's functions.

    Making one raises `DefinitionError` unless every version of each kind can be converted to every other.
    """

    def __init__(self, registry: Registry) -> None:
        self._chains: dict[tuple[Any, Any, str], Sequence[Conversion]] = {}
        self.crds: dict[str, Sequence[Definition]] = {}
        """The versions of each CRD that needs the webhook."""
        for name, versions in versions_by_crd(registry).items():
            steps = [each for each in registry.all(Conversion) if each.source.crd_name == name]
            structures = [(structure(each.spec), structure(each.status)) for each in versions]
            if not steps and structures.count(structures[0]) == len(structures):
                continue
            if len({(each.source, each.target) for each in steps}) < len(steps):
                raise DefinitionError(f"{name} has two conversions between the same versions.")
            self.crds[name] = versions
            for source in versions:
                for target, chain in _chains_from(source, versions, steps).items():
                    self._chains[source.kind, source.api_version, target.api_version] = chain

    def answer(self, payload: Json) -> Json:
        """Return the response to a ConversionReview."""
        try:
            envelope = msgspec.convert(payload, _Envelope)
        except msgspec.ValidationError as error:
            raise WebhookHttpError(f"This is not a ConversionReview: {error}.") from None
        request = envelope.request
        response: Json = {"uid": request.uid, "result": {"status": "Success"}}
        try:
            response["convertedObjects"] = [self.convert(each, request.desired) for each in request.objects]
        except _ConversionFailed as error:
            logger.error("%s", error, exc_info=error.__cause__)
            response["result"] = {"status": "Failure", "message": str(error)}
        return {"apiVersion": envelope.api_version, "kind": "ConversionReview", "response": response}

    def convert(self, body: Json, desired: str) -> Json:
        """Return an object of one of the `crds` in the desired `apiVersion`."""
        kind, version = str(body.get("kind")), str(body.get("apiVersion"))
        if (chain := self._chains.get((kind, version, desired))) is None:
            raise _ConversionFailed(f"This operator has no conversion of {kind} from {version} to {desired}.")
        if not chain:
            return body
        parts = [KeptFields(body, part) for part in KEPT_ANNOTATIONS]
        result = self._convert_and_keep(chain, body, parts)
        for kept in parts:
            result = kept.written_to(result)
            if kept.omitted and chain[-1].target.storage and not result["metadata"].get("deletionTimestamp"):
                raise _ConversionFailed(
                    f"{describe_object(body)} cannot be stored: the storage version {desired} has no place for "
                    f"{', '.join(kept.omitted)}, and an annotation has no room for so much."
                )
        return result

    def unmatched_lists(self, body: Json, part: str) -> list[str]:
        """Return the lists of that part in which some kept fields no longer have an item to go back to."""
        kind, own, found = body["kind"], body["apiVersion"], set[str]()
        for version in KeptFields(body, part).versions:
            kept = KeptFields(body, part)
            # Whoever needs that conversion is told why it fails.
            with suppress(_ConversionFailed):
                chain = self._chains.get((kind, own, f"{own.rpartition('/')[0]}/{version}"), ())
                self._convert_and_keep(chain, body, [kept])
            found.update(kept.unmatched)
        return sorted(found)

    def kept_spec_violations(self, body: Json) -> Iterator[tuple[str, str]]:
        """Yield each version that would not accept the fields which a new object keeps for it, and why."""
        kind, own, kept = body["kind"], body["apiVersion"], KeptFields(body, "spec")
        for version in kept.versions:
            if not (chain := self._chains.get((kind, own, f"{own.rpartition('/')[0]}/{version}"))):
                continue
            try:
                converted = _convert_along(chain, kept.removed_from(body))
                without_kept = kept.fields_of(converted)
                spec = kept.with_all_kept(version, without_kept)
                chain[-1].target.cls.from_body(converted | {"spec": spec})
            except (_ConversionFailed, InvalidObject) as error:
                yield version, str(error).rstrip(".")
                continue
            for violation in spec_violations(chain[-1].target, spec, without_kept):
                yield version, violation

    def _convert_and_keep(self, chain: Sequence[Conversion], body: Json, parts: Sequence[KeptFields]) -> Json:
        """Convert step by step, so that a version on the way gets back all that it can hold."""
        for kept in parts:
            body = kept.removed_from(body)
        is_scratch = False
        for step in chain:
            result, is_scratch = _convert_once(step, body, is_scratch)
            for kept in parts:
                result = kept.restore(step.target, result)
            way_back = self._chains[step.source.kind, step.target.api_version, step.source.api_version]
            try:
                back = _convert_along(way_back, result)
            except _ConversionFailed:
                # The way back is reported when someone takes it. It must not fail a read.
                back = body | {"status": fit_to_shape(user_status(result), step.source.status)}
            for kept in parts:
                kept.keep(step.source, kept.fields_of(body), kept.fields_of(back))
            body = result
        return body


class _ConversionFailed(Exception):
    """An object cannot be converted. The text is safe to show to whoever asked."""


def _chains_from(
    source: Definition, versions: Sequence[Definition], steps: Sequence[Conversion]
) -> dict[Definition, list[Conversion]]:
    chains: dict[Definition, list[Conversion]] = {source: []}
    reached = [source]
    for here in reached:  # It grows meanwhile, so the shortest chains are found first.
        for step in steps:
            if step.source is here and step.target not in chains:
                chains[step.target] = [*chains[here], step]
                reached.append(step.target)
    if missing := [each for each in versions if each not in chains]:
        raise DefinitionError(
            f"Nothing converts {source.kind} from {source.version} to {missing[0].version}. "
            f"Add a function under @conversion({source.cls.__name__}, {missing[0].cls.__name__})."
        )
    return chains


def _convert_along(chain: Sequence[Conversion], body: Json) -> Json:
    is_scratch = False
    for step in chain:
        body, is_scratch = _convert_once(step, body, is_scratch)
    return body


def _convert_once(step: Conversion, body: Json, is_scratch: bool) -> tuple[Json, bool]:
    """Take one step, and say whether the object is by now known to be the scratch copy of a server-side apply."""
    try:
        converted = _call_conversion(step, body)
    except _ConversionFailed:
        if not (is_scratch := is_scratch or _is_scratch_copy(body, step.source)):
            raise
        converted = _convert_scratch_copy(body, step.source, step.target)
    status = converted.pop("status", None)
    if (stored := body.get("status")) is not None:
        if status is None or not user_status(body):
            status = fit_to_shape(user_status(body), step.target.status)
        converted["status"] = status | standard_status(stored)
    return converted, is_scratch


def _call_conversion(step: Conversion, body: Json) -> Json:
    metadata = body.get("metadata") or {}
    try:
        old = step.source.cls.from_body(body)
    except InvalidObject as error:
        raise _ConversionFailed(str(error)) from None
    try:
        new = step.function(old)
        if not isinstance(new, step.target.cls):
            raise TypeError(f"Expected {step.target.cls.__name__}, got {type(new).__name__}.")
        converted: Json = new.to_body()
    except Exception as error:
        raise _ConversionFailed(
            f"The conversion {function_name(step.function)} failed on {repr(old)[1:-1]} with {type(error).__name__}. "
            "The operator's log says why."
        ) from error
    converted["metadata"] = {key: value for key, value in metadata.items() if key not in ("labels", "annotations")}
    for key in ("labels", "annotations"):
        if merged := getattr(old.metadata, key) | getattr(new.metadata, key):
            converted["metadata"][key] = merged
    return converted


def _is_scratch_copy(body: Json, definition: Definition) -> bool:
    """Return whether this is the copy that the API server converts to see what a server-side apply removes.

    The applier's fields are taken out of it, required ones too, so no function can be expected to convert it.
    """
    metadata, spec = body.get("metadata") or {}, body.get("spec") or {}
    # An object on its way to or from storage has no resourceVersion. The copy has that of the live object.
    if not metadata.get("resourceVersion"):
        return False
    for entry in metadata.get("managedFields") or ():
        owned = entry.get("fieldsV1", {}).get("f:spec")
        if entry.get("operation") != "Apply" or owned is None:
            continue
        # What an applier owns in another version cannot be looked up in this one.
        is_here = entry.get("apiVersion") == definition.api_version
        if _lacks_applied_field(spec, owned) if is_here else _lacks_required_or_defaults(spec, definition.spec):
            return True
    return False


def _convert_scratch_copy(body: Json, source: Definition, target: Definition) -> Json:
    """Convert field by field, without the status. Spec fields that the target cannot hold go into an annotation."""
    spec = body.get("spec") or {}
    fitting = fit_to_shape(spec, target.spec, partial=True)
    result = {key: value for key, value in body.items() if key not in ("spec", "status")}
    result |= {"apiVersion": target.api_version} | ({"spec": fitting} if fitting else {})
    if rest := {key: value for key, value in spec.items() if key not in fitting or not json_equal(value, fitting[key])}:
        key = f"{KEPT_ANNOTATIONS['spec']}.{source.version}"[: len("tidewheel.dev/") + 63]
        return with_annotation(result, key, msgspec.json.encode(rest, order="sorted").decode())
    return result


def _lacks_applied_field(value: Any, owned: Json) -> bool:
    fields = {key[2:]: inner for key, inner in owned.items() if key.startswith("f:")}
    return isinstance(value, dict) and any(
        key not in value or _lacks_applied_field(value[key], fields[key]) for key in fields
    )


def _lacks_required_or_defaults(value: Any, shape: Shape | None) -> bool:
    """Return whether it lacks every required field, or a default that the API server gives to each real object."""
    if not (isinstance(shape, Model) and isinstance(value, dict)):
        return False
    required = {each.key for each in shape.fields if each.required}
    if required and required.isdisjoint(value):
        return True
    return any(
        _lacks_required_or_defaults(value[each.key], each.shape)
        if each.key in value
        else schema_default(each) is not None
        for each in shape.fields
    )
