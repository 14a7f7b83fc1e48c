"""Deletes what tests have made on a named cluster, and says what would not go.

The operator under test has stopped by then, so the finalizers that it added are removed, as are all those on objects
whose CRD the run installed. Any other finalizer stays, since its controller may still have a volume to release.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tidewheel.client.api import MERGE_PATCH, RestClient
from tidewheel.client.clock import Clock
from tidewheel.client.discovery import Discovery
from tidewheel.client.errors import ApiError, Conflict, NotFound
from tidewheel.client.watch import list_objects
from tidewheel.objects.codec import decode_json
from tidewheel.objects.paths import get_path
from tidewheel.objects.resources import CRDS, NAMESPACES, ApiResource, Scope
from tidewheel.readiness import Finding, Target
from tidewheel.readiness.waiter.options import WaitOptions, parse_until
from tidewheel.readiness.waiter.run import run_wait
from tidewheel.testing._external.crds import RUN_LABEL, crds_of_run, delete_if_unused
from tidewheel.testing._external.guard import AddedFinalizers, Created, WriteGuard


class Cleaner:
    """Removes the objects of one test run. It waits up to `timeout` seconds for each group of them to go."""

    def __init__(self, client: RestClient, guard: WriteGuard, run: str, timeout: float) -> None:
        self._client, self._guard, self._run, self._timeout = client, guard, run, timeout
        self._discovery = Discovery(client)

    async def after_test(self, created: Sequence[Created], finalizers: Sequence[AddedFinalizers]) -> list[str]:
        """Delete these objects, and describe each that is left. Namespaces are not awaited, since they take seconds."""
        left, targets = [], []
        # Namespaces are deleted last, since a webhook configuration or a policy could refuse the deletions in them.
        namespaces_first = sorted(created, key=lambda each: each.kind != "v1/Namespace")
        for each in reversed(namespaces_first):
            try:
                with suppress(NotFound, Conflict):
                    if each.kind == "v1/Namespace":
                        await self._delete_namespace(each.name, each.uid)
                    else:
                        await self._delete(each.path, each.uid)
                        if _crd_name(each.path) in self._guard.crds:
                            await self._release(each.path)
                        targets.append(Target(each.kind, each.name, namespace=each.namespace))
            except ApiError as error:
                left.append(f"{each.kind} {each.name}: {error}")
        for path, names in (each for each in finalizers if each.names):
            try:
                await self._release(path, names)
            except ApiError as error:
                left.append(f"The finalizer {', '.join(sorted(names))} of {path}: {error}")
        return left + await self._await_deletion(targets)

    async def after_run(self) -> list[str]:
        """Wait for the run's namespaces to go, delete its CRDs, and describe whatever is left."""
        selector, crds = f"{RUN_LABEL}={self._run}", await crds_of_run(self._client, self._run)
        self._guard.crds.update(each["metadata"]["name"] for each in crds)
        # A worker of pytest-xdist that crashed has not deleted its own.
        for record in (await list_objects(self._client, NAMESPACES, Scope(labels=selector))).records:
            if not record.deleting:
                with suppress(NotFound, Conflict):
                    await self._delete_namespace(record.name, record.uid)
        left, deleted = await self._await_deletion([Target("v1/Namespace", labels=selector)]), []
        for crd in crds:
            if await delete_if_unused(self._client, crd):
                deleted.append(Target(f"{CRDS.api_version}/{CRDS.kind}", crd["metadata"]["name"]))
            else:
                left.append(f"The CRD {crd['metadata']['name']} is kept, because objects of its kind still exist.")
        return left + await self._await_deletion(deleted)

    async def _delete_namespace(self, name: str, uid: str) -> None:
        # The label lets the end of the run find a namespace that the test made for itself.
        path, label = NAMESPACES.path(name=name), {"metadata": {"uid": uid, "labels": {RUN_LABEL: self._run}}}
        await self._client.request("PATCH", path, body=label, content_type=MERGE_PATCH)
        # The server answers with a conflict if the test has deleted it already.
        with suppress(Conflict):
            await self._delete(path, uid)
        served = await self._discovery.refresh()
        kinds = (each for each in served if each.qualified_name in self._guard.crds)
        await asyncio.gather(*(self._release_all(each, name) for each in kinds if each.namespaced and each.preferred))

    async def _release_all(self, resource: ApiResource, namespace: str) -> None:
        # If a kind that cannot be read holds up the namespace, the end of the run says so.
        with suppress(ApiError):
            for record in (await list_objects(self._client, resource, Scope(namespace, metadata_only=True))).records:
                if record.body()["metadata"].get("finalizers"):
                    await self._release(resource.path(namespace, record.name))

    async def _release(self, path: str, names: set[str] | None = None) -> None:
        """Remove these finalizers from one object, or else all."""
        while True:
            try:
                metadata = decode_json(await self._client.request("GET", path))["metadata"]
                present = metadata.get("finalizers", [])
                kept = [] if names is None else [each for each in present if each not in names]
                if kept != present:
                    patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": kept}}
                    await self._client.request("PATCH", path, body=patch, content_type=MERGE_PATCH)
            except Conflict:
                continue
            except NotFound:
                pass
            return

    async def _delete(self, path: str, uid: str) -> None:
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        await self._client.request("DELETE", path, body=options)

    async def _await_deletion(self, targets: list[Target]) -> list[str]:
        if not targets:
            return []
        options = WaitOptions(until=parse_until(["delete"]), timeout=self._timeout)
        result = await run_wait(self._client, targets, options, Clock(), None)
        return [" ".join(_describe(each)) for each in result.findings if each.verdict.state != "ready"]


def _crd_name(path: str) -> str:
    """The name that the CRD of the object at this path has, if its kind has one."""
    parts = path.split("/")
    return f"{parts[-2]}.{parts[2]}"


def _describe(finding: Finding) -> Iterator[str]:
    yield f"{finding}: {finding.verdict.message}."
    if finding.kind == "namespace":
        # These name the kinds and the finalizers that hold it up.
        conditions = get_path(finding.body or {}, ("status", "conditions")) or ()
        yield from (f"{each.get('message')}." for each in conditions if each["status"] == "True")
