"""Calls a kind's hooks for the writes that go through its subresources, such as `kubectl scale`.

The API server reviews those apart from the object, and for some it sends only a Scale or an Eviction. The object is
then read, so that a hook sees the whole of it, as in any other write. The read may show a later version than the one
that is being scaled. That is safe, since the API server then fails to store the write, and reviews its next attempt.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tidewheel.client.errors import RequestError
from tidewheel.objects.codec import Json
from tidewheel.objects.patches import create_json_patch, differences
from tidewheel.objects.paths import dig, set_path
from tidewheel.objects.records import Record
from tidewheel.objects.resources import CRDS
from tidewheel.reconcilers.webhooks.admission import call_hooks
from tidewheel.reconcilers.webhooks.conversion_review import Converter
from tidewheel.reconcilers.webhooks.declarations import AdmissionHook, hooks_by_path
from tidewheel.registry import Registry
from tidewheel.runtime.webhook.reviews import Review, WebhookHttpError
from tidewheel.runtime.writes import Writer
from tidewheel.typed.definition import Definition, versions_by_crd

if TYPE_CHECKING:
    from tidewheel.runtime.webhook.server import Call, Route

NEED_THE_OBJECT = frozenset(["scale", "eviction"])
"""The subresources whose reviews do not bring the object."""

_SCALABLE = {"deployments.apps", "replicasets.apps", "statefulsets.apps", "replicationcontrollers."}

logger = logging.getLogger("tidewheel.webhooks")


class _Refused(Exception):
    """The hooks cannot be asked about a write, which must not pass for that."""


def reviewed_subresources(registry: Registry, hooks: Sequence[AdmissionHook]) -> Iterator[tuple[str, str]]:
    """Yield each subresource that would be a way round these hooks of one kind, with the operation that writes it."""
    definition, operations = hooks[0].definition, {operation for hook in hooks for operation in hook.operations}
    if "UPDATE" in operations and _may_scale(registry, definition):
        yield "scale", "UPDATE"
    if definition.resource.qualified_name == "pods":
        if "UPDATE" in operations:
            yield from (("ephemeralcontainers", "UPDATE"), ("resize", "UPDATE"))
        if "DELETE" in operations:
            yield "eviction", "CREATE"


def _may_scale(registry: Registry, definition: Definition) -> bool:
    if not definition.external:
        return any(each.scale for each in versions_by_crd(registry).get(definition.crd_name, [definition]))
    # Another project's CRD may have the subresource, or gain it later.
    return "." in definition.group or definition.crd_name in _SCALABLE


def subresource_path(path: str) -> str:
    """Return where subresources are reviewed for the hooks that are served at `path`."""
    return f"{path}/subresources"


def subresource_routes(registry: Registry, writer: Writer) -> "Mapping[str, Route]":
    """Return the handler of each path at which subresources are reviewed."""
    return {
        subresource_path(path): _SubresourceReviewer(registry, hooks, writer).answer
        for path, hooks in hooks_by_path(registry).items()
        if any(reviewed_subresources(registry, hooks))
    }


class _SubresourceReviewer:
    """Turns the review of a subresource into one of its object, for the hooks of one phase and version."""

    def __init__(self, registry: Registry, hooks: Sequence[AdmissionHook], writer: Writer) -> None:
        self._hooks, self._definition, self._writer = hooks, hooks[0].definition, writer
        self._converter = Converter(registry)
        own = versions_by_crd(registry).get(self._definition.crd_name, ())
        self._declared_paths = {each.version: each.scale.spec for each in own if each.scale}

    async def answer(self, call: "Call") -> Json:
        review = Review(call.payload)
        request, definition = review.request, self._definition
        if (request.resource.group, request.resource.resource) != (definition.group, definition.plural):
            raise WebhookHttpError(f"This webhook is for {definition.resource}.")
        try:
            if request.sub_resource == "scale":
                return await self._scale(review)
            if request.sub_resource == "eviction":
                return await self._evict(review)
        except RequestError as error:
            logger.error("A write of %s/%s cannot be reviewed. %s", definition.plural, request.sub_resource, error)
            return review.deny(f"The operator cannot read this {definition.kind} to review it. Its log says why.", 500)
        except _Refused as error:
            return review.deny(str(error), 422)
        return await call_hooks(self._hooks, review)

    async def _scale(self, review: Review) -> Json:
        scale = review.body
        version, path = await self._count_path(review.request.resource.version)
        if (record := await self._read(review, version)) is None:
            return review.deny(f"This {self._definition.kind} no longer exists.", 404)
        # A Scale leaves out a count of zero.
        count, scaled = dig(scale, "spec", "replicas") or 0, record.body()
        if (dig(scaled, *path) or 0) != max(dig(review.request.old, "spec", "replicas") or 0, 0) and (
            record.version == dig(review.request.old, "metadata", "resourceVersion")
        ):
            raise _Refused(f"The operator cannot tell which field a scale changes. Edit the {self._definition.kind}.")
        set_path(scaled, path, count)
        old, new = (self._convert(each, self._definition.version) for each in (record.body(), scaled))
        to_patch = partial(self._scale_patch, scale, new, version, path)
        return await call_hooks(self._hooks, review.about(new, old, "UPDATE"), to_patch)

    def _scale_patch(
        self, scale: Json, sent: Json, version: str, path: list[str], defaulted: Json, warnings: list[str]
    ) -> Iterator[Json]:
        """Return the part of the defaulters' changes that a Scale can hold, and warn of the rest."""
        before, after = self._convert(sent, version), self._convert(defaulted, version)
        if lost := [".".join(each) for each, _, _ in differences(before, after) if list(each) != path]:
            warnings.append(f"A scale stores only the count, so a defaulter's change of {', '.join(lost)} is left out.")
        if (count := dig(after, *path)) in (None, dig(before, *path)):
            return iter(())
        return create_json_patch(scale, scale | {"spec": {"replicas": count}})

    async def _evict(self, review: Review) -> Json:
        if (record := await self._read(review, self._definition.version)) is None:
            return review.allow()  # The API server says that it is gone, which is what `kubectl drain` expects.
        deletion = review.about(None, record.body(), "DELETE")
        deletion.request.dry_run = review.request.dry_run or bool(dig(review.body, "deleteOptions", "dryRun"))
        return await call_hooks(self._hooks, deletion)

    async def _count_path(self, asked: str) -> tuple[str, list[str]]:
        """Return the version in which to apply a scale that came through the `asked` one, and its field there."""
        definition = self._definition
        version, path = asked, self._declared_paths.get(asked)
        if path is None:
            crd = await self._writer.read(CRDS, (None, definition.crd_name)) if "." in definition.group else None
            if crd is None:
                return definition.version, ["spec", "replicas"]
            spec = crd.body()["spec"]
            if dig(spec, "conversion", "strategy") == "Webhook":
                version = definition.version  # Only the API server can have another project's objects converted.
            scales = {each["name"]: dig(each, "subresources", "scale", "specReplicasPath") for each in spec["versions"]}
            if (path := scales.get(version)) is None:
                raise _Refused(
                    f"The operator reviews a {definition.kind} in {version}, which has no scale subresource. "
                    f"Edit the {definition.kind} to scale it."
                )
        return version, path.removeprefix(".").split(".")

    async def _read(self, review: Review, version: str) -> Record | None:
        resource, request = replace(self._definition.resource, version=version), review.request
        return await self._writer.read(resource, (request.namespace or None, request.name or ""))

    def _convert(self, body: Json, version: str) -> Json:
        api_version = replace(self._definition.resource, version=version).api_version
        if self._definition.crd_name in self._converter.crds:
            return self._converter.convert(body, api_version)
        return body | {"apiVersion": api_version}
