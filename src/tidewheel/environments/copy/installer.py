"""Installs, upgrades and awaits one copy, with the credentials of its installer and never with the operator's."""

import asyncio
import itertools
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import tidewheel as tw
from tidewheel.environments.copy.children import SECRET, installer_account
from tidewheel.environments.copy.upgrades import delete_hook_in, regenerated_secrets
from tidewheel.environments.kinds import GROUP, Environment, InstalledObject
from tidewheel.environments.source.errors import SourceError
from tidewheel.environments.source.helm import Helm
from tidewheel.environments.source.rendering import Source, describe
from tidewheel.environments.source.served import CRD, ServedKinds
from tidewheel.helpers import Json, Redactor, backoff, dig
from tidewheel.objects.redaction import secret_values
from tidewheel.readiness import WaitResult, wait
from tidewheel.readiness.targets.manifests import manifest_targets
from tidewheel.readiness.verdicts.uptime import configured_uptime
from tidewheel.reconcilers.children.ordering import rank_of
from tidewheel.typed.kinds import parse_kind

# How long a new binding or a new CRD may take to reach every API server.
_PROPAGATION = 30.0
_LONGEST_FAILURE = 900
_RUN_ONCE = ("Job", "Pod")


class Installation(NamedTuple):
    """What an installation or an upgrade has left."""

    objects: list[Json]
    regenerated_secrets: Sequence[str] = ()
    has_delete_hooks: bool = False


@asynccontextmanager
async def installer_of(
    environment: Environment, source: Source, ctx: tw.Context, home: str
) -> AsyncIterator["Installer"]:
    """Log in as the copy's installer, once its permissions are in force."""
    name = environment.metadata.name
    account = installer_account(name, home)["metadata"]["name"]
    token = await ctx.client.create_token(
        account, namespace=home, expires_in=timedelta(hours=1) + 6 * source.spec.timeout
    )
    with tempfile.TemporaryDirectory(prefix="tidewheel-installer-") as folder:
        text = await ctx.client.kubeconfig(token.value, namespace=name)
        (path := Path(folder, "kubeconfig")).write_text(text, encoding="utf-8")
        # Copies share some cluster-scoped objects, and each keeps its own owner reference there.
        async with tw.Client(kubeconfig=path, field_manager=f"tidewheel/{name}") as client:
            await _once_propagated(partial(client.exists, SECRET, "any"), tw.Forbidden, tw.Unauthorized)
            yield Installer(environment, source, client, path)


@dataclass(frozen=True)
class Installer:
    """One copy's source, and a client that may install it. A refusal that will not pass raises `SourceError`."""

    environment: Environment
    source: Source
    client: tw.Client
    kubeconfig: Path

    async def install(
        self, served: ServedKinds, cluster_objects: Sequence[InstalledObject], *, is_new: bool
    ) -> Installation:
        """Install the source, or upgrade what is installed."""
        for each in cluster_objects[:1]:
            await _once_propagated(partial(self.client.exists, each.full_kind, each.name), tw.Forbidden)
        if self.source.spec.chart is None:
            return Installation(await self._apply_all(self.source.manifests(served)))
        helm, timeout = self._helm(), self.source.spec.timeout
        if definitions := [each for each in cluster_objects if each.kind == CRD]:
            await self._apply_all([each for each in await self.source.render(served) if each["kind"] == CRD])
            if not (result := await self.wait(definitions, timeout.total_seconds())):
                raise SourceError(result.explanation)
        if not is_new:
            await self._forget_unfinished(helm.release)
        try:
            release = await helm.install(timeout)
        except SourceError:
            await self.own(cluster_objects)
            raise
        await self.own(cluster_objects)
        regenerated = self.environment.status.regenerated_secrets
        if is_new:
            # Finding this out now keeps it off the path of the claim that asks for an upgrade.
            secrets = (each for each in (*release.objects, *release.hooks) if each["kind"] == "Secret")
            if regenerated := sorted({str(dig(each, "metadata", "name")) for each in secrets}):
                with suppress(SourceError):  # Then none of them is known to be safe.
                    regenerated = regenerated_secrets(release, await helm.install(timeout, dry_run=True))
        return Installation(release.objects, regenerated, any(map(delete_hook_in, release.hooks)))

    async def uninstall(self) -> None:
        """Run the chart's delete hooks."""
        await self._helm().uninstall(self.source.spec.timeout)

    async def own(self, cluster_objects: Sequence[InstalledObject]) -> None:
        """Have the cluster-scoped objects that Helm made for this copy deleted with it. A CRD may hold others' data."""
        for each in (each for each in cluster_objects if each.kind != CRD):
            with suppress(tw.NotFound):
                meta = (await self.client.get(each.full_kind, each.name))["metadata"]
                annotations, name = meta.get("annotations") or {}, self.environment.metadata.name
                is_own_hook = "helm.sh/hook" in annotations and name in each.name
                if is_own_hook or annotations.get("meta.helm.sh/release-namespace") == name:
                    changes = {"uid": meta["uid"], "ownerReferences": [self._owner_reference()]}
                    await self.client.patch(each.full_kind, each.name, {"metadata": changes})

    async def wait(self, objects: Sequence[InstalledObject], seconds: float) -> WaitResult:
        """Return what `tidewheel wait` says of the objects, within so many seconds."""
        manifests = (
            {
                "apiVersion": each.api_version,
                "kind": each.kind,
                "metadata": {"name": each.name},
                "spec": {"ttlSecondsAfterFinished": 0} if each.expires else {},
            }
            for each in objects
        )
        targets = manifest_targets(("the status", each) for each in manifests)
        return await wait(targets, timeout=seconds, min_uptime=configured_uptime(), kubeconfig=str(self.kubeconfig))

    async def masked(self, text: str) -> str:
        """Return a failure's text without the values of the copy's Secrets, or of those that it would have had."""
        rendered = []
        with suppress(tw.TidewheelError):
            rendered = [each for each in await self.source.render(ServedKinds()) if each["kind"] == "Secret"]
        return await without_secrets(text, self.client, self.source.namespace, rendered)

    def _helm(self) -> Helm:
        return replace(self.source.helm(), kubeconfig=self.kubeconfig.read_text(encoding="utf-8"))

    async def _forget_unfinished(self, release: str) -> None:
        """Delete the record of an upgrade whose Helm was killed. Helm would take it to be under way for ever."""
        for record in await self.client.list(SECRET, labels=f"owner=helm,name={release},status=pending-upgrade"):
            with suppress(tw.NotFound):
                await self.client.delete(SECRET, record["metadata"]["name"], uid=record["metadata"]["uid"])

    async def _apply_all(self, objects: list[Json]) -> list[Json]:
        def rank(body: Json) -> int:
            return rank_of(parse_kind(_kind_of(body)))

        for _, group in itertools.groupby(sorted(objects, key=rank), rank):
            for outcome in await asyncio.gather(*map(self._apply, group), return_exceptions=True):
                if outcome is not None:
                    raise outcome
        return objects

    async def _apply(self, body: Json) -> None:
        try:
            if body["kind"] == CRD:
                with suppress(tw.Conflict):  # One that exists may hold others' data, and is never changed.
                    await self.client.create(body)
            elif "namespace" not in body["metadata"]:
                await self._apply_shared(body)
            elif not await self._try_apply(body):
                await self.client.delete(_kind_of(body), body["metadata"]["name"], propagation="Foreground")
                await self._until_gone(body)
                await self.client.apply(body)
        except tw.ApiError as error:
            if error.transient:
                raise
            raise SourceError(f"{describe(body)} was refused: {error}") from None

    async def _try_apply(self, body: Json) -> bool:
        """Apply the object. Return False for a Job or a Pod that exists and cannot be changed, and so must run anew."""
        try:
            await _once_propagated(partial(self.client.apply, body), tw.NotFound)
        except tw.ApiError as error:
            name = body["metadata"]["name"]
            if error.code == 422 and body["kind"] in _RUN_ONCE and await self.client.exists(_kind_of(body), name):
                return False
            raise
        return True

    async def _until_gone(self, body: Json) -> None:
        targets = manifest_targets([("the manifests", {key: body[key] for key in ("apiVersion", "kind", "metadata")})])
        seconds = self.source.spec.timeout.total_seconds()
        if not (result := await wait(targets, until="delete", timeout=seconds, kubeconfig=str(self.kubeconfig))):
            raise SourceError(result.explanation)

    async def _apply_shared(self, body: Json) -> None:
        """Apply a cluster-scoped object, which lasts until no copy owns it."""
        try:
            existing = await self.client.get(_kind_of(body), body["metadata"]["name"])
        except tw.NotFound:
            existing = None
        owners = dig(existing, "metadata", "ownerReferences") or ()
        ours = self.environment.spec.class_name
        if existing is not None and not any(
            each["kind"] == "Environment" and each["name"].rpartition("-")[0] == ours for each in owners
        ):
            raise SourceError(f"{describe(body)} exists already, and is not of this class. Leave it out, or rename it.")
        owned = {**body, "metadata": {**body["metadata"], "ownerReferences": [self._owner_reference()]}}
        await _once_propagated(partial(self.client.apply, owned), tw.NotFound)

    def _owner_reference(self) -> Json:
        meta = self.environment.metadata
        return {"apiVersion": f"{GROUP}/v1", "kind": "Environment", "name": meta.name, "uid": meta.uid}


async def without_secrets(text: str, client: tw.Client, namespace: str, more: Sequence[Json] = ()) -> str:
    """Return a message for a status, without the values of the namespace's Secrets or of those in `more`."""
    secrets = await client.list(SECRET, namespace=namespace, fields="type!=helm.sh/release.v1")
    return Redactor(secret_values([*secrets, *more])).text(text)[:_LONGEST_FAILURE]


def _kind_of(body: Json) -> str:
    return f"{body['apiVersion']}/{body['kind']}"


async def _once_propagated(request: Callable[[], Awaitable[object]], *not_yet: type[Exception]) -> None:
    """Repeat a request while it fails in one of these ways. No watch tells when a server has caught up."""
    waited = 0.0
    for failures in itertools.count(1):
        try:
            await request()
            return
        except not_yet:
            if waited > _PROPAGATION:
                raise
        waited += (delay := backoff(failures, 0.02, 2.0))
        await asyncio.sleep(delay)
