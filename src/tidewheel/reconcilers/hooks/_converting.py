"""Answers a ConversionReview. Whatever a function does, an object keeps its identity and its conditions."""

import logging
from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec

from tidewheel.objects.codec import Json
from tidewheel.reconcilers._registry import Registry
from tidewheel.reconcilers.hooks._declarations import Conversion, name_of
from tidewheel.reconcilers.resources import Definition, DefinitionError, InvalidObject
from tidewheel.reconcilers.resources._crds import versions_by_crd
from tidewheel.reconcilers.resources._metadata import ENGINE_KEYS
from tidewheel.reconcilers.resources._schemas import structure
from tidewheel.reconcilers.resources._shapes import Model, Shape
from tidewheel.runtime.reviews import Unanswerable

logger = logging.getLogger("tidewheel.webhooks")


class _Request(msgspec.Struct):
    uid: str
    desired: str = msgspec.field(name="desiredAPIVersion")
    objects: list[Json] = []


class _Envelope(msgspec.Struct, rename="camel"):
    request: _Request
    api_version: str = "apiextensions.k8s.io/v1"


class Converter:
    """Making one checks that every version of each kind can be converted to every other."""

    def __init__(self, registry: Registry) -> None:
        self._chains: dict[tuple[Any, Any, str], Sequence[Conversion]] = {}
        self.crd_names: list[str] = []
        """The CRDs that need the webhook."""
        for name, versions in versions_by_crd(registry).items():
            steps = [each for each in registry.all(Conversion) if each.source.crd_name == name]
            forms = [(structure(each.spec), structure(each.status)) for each in versions]
            if not steps and forms.count(forms[0]) == len(forms):
                continue
            if len({(each.source, each.target) for each in steps}) < len(steps):
                raise DefinitionError(f"{name} has two conversions between the same versions.")
            self.crd_names.append(name)
            for source in versions:
                for target, chain in _chains_from(source, versions, steps).items():
                    self._chains[source.kind, source.api_version, target.api_version] = chain

    def answer(self, payload: Json) -> Json:
        try:
            envelope = msgspec.convert(payload, _Envelope)
        except msgspec.ValidationError as error:
            raise Unanswerable(f"This is not a ConversionReview: {error}.") from None
        request = envelope.request
        response: Json = {"uid": request.uid, "result": {"status": "Success"}}
        try:
            response["convertedObjects"] = [self._convert(each, request.desired) for each in request.objects]
        except _Failed as error:
            logger.error("%s", error, exc_info=error.__cause__)
            response["result"] = {"status": "Failure", "message": str(error)}
        return {"apiVersion": envelope.api_version, "kind": "ConversionReview", "response": response}

    def _convert(self, body: Json, desired: str) -> Json:
        kind, version = str(body.get("kind")), str(body.get("apiVersion"))
        if (chain := self._chains.get((kind, version, desired))) is None:
            raise _Failed(f"This operator has no conversion of {kind} from {version} to {desired}.")
        for step in chain:
            body = _take(step, body)
        return body


class _Failed(Exception):
    pass


def _chains_from(
    source: Definition, versions: Sequence[Definition], steps: Sequence[Conversion]
) -> dict[Definition, list[Conversion]]:
    chains: dict[Definition, list[Conversion]] = {source: []}
    reached = deque([source])
    while reached:
        here = reached.popleft()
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


def _take(step: Conversion, body: Json) -> Json:
    metadata = body.get("metadata") or {}
    try:
        old = step.source.cls.from_body(body)
    except InvalidObject as error:
        if _is_scratch_copy(body, step.source):
            spec = _shared(body.get("spec") or {}, step.source.spec, step.target.spec)
            rest = {key: value for key, value in body.items() if key not in ("spec", "status")}
            head = rest | {"apiVersion": step.target.api_version} | ({"spec": spec} if spec else {})
            return head | _status(step, body.get("status"), None)
        raise _Failed(str(error)) from None
    try:
        new = step.function(old)
        if not isinstance(new, step.target.cls):
            raise TypeError(f"Expected {step.target.cls.__name__}, got {type(new).__name__}.")
        converted: Json = new.to_body()
    except Exception as error:
        raise _Failed(
            f"The conversion {name_of(step.function)} failed on {repr(old)[1:-1]} with {type(error).__name__}. "
            "The operator's log says why."
        ) from error
    converted["metadata"] = {key: value for key, value in metadata.items() if key not in ("labels", "annotations")}
    for key in ("labels", "annotations"):
        if merged := getattr(old.metadata, key) | getattr(new.metadata, key):
            converted["metadata"][key] = merged
    status = converted.pop("status", None)
    return converted | _status(step, body.get("status"), status)


def _status(step: Conversion, stored: Json | None, made: Json | None) -> Json:
    if stored is None:
        return {}
    if made is None or not stored.keys() - ENGINE_KEYS:
        made = _shared(stored, step.source.status, step.target.status)
    return {"status": made | {key: stored[key] for key in ENGINE_KEYS if key in stored}}


def _shared(value: Json, source: Shape | None, target: Shape | None) -> Json:
    """The fields that mean the same in both. A server-side apply fails on any that the target does not declare."""
    if not (isinstance(source, Model) and isinstance(target, Model)):
        return {}
    shared, others = {}, {each.key: each.shape for each in target.members}
    for member in source.members:
        if (inner := value.get(member.key)) is None or (other := others.get(member.key)) is None:
            continue
        if isinstance(member.shape, Model) and isinstance(other, Model):
            shared[member.key] = _shared(inner, member.shape, other)
        elif structure(member.shape) == structure(other):
            shared[member.key] = inner
    return shared


def _is_scratch_copy(body: Json, definition: Definition) -> bool:
    """To see what a server-side apply removes, the API server converts a copy with the applier's fields taken out,
    required ones too. It is never stored, so it may keep just the fields that both versions have.
    """
    members = definition.spec.members if isinstance(definition.spec, Model) else []
    required, spec = {each.key for each in members if each.required}, body.get("spec") or {}
    for entry in (body.get("metadata") or {}).get("managedFields") or ():
        owned = entry.get("fieldsV1", {}).get("f:spec")
        if entry.get("operation") != "Apply" or owned is None:
            continue
        if entry.get("apiVersion") == definition.api_version and _lacks(spec, owned):
            return True
        # What an applier owns in another version cannot be looked up in this one.
        if entry.get("apiVersion") != definition.api_version and required and required.isdisjoint(spec):
            return True
    return False


def _lacks(value: Any, owned: Json) -> bool:
    fields = {key[2:]: inner for key, inner in owned.items() if key.startswith("f:")}
    return isinstance(value, dict) and any(key not in value or _lacks(value[key], fields[key]) for key in fields)
