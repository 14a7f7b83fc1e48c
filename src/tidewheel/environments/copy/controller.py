"""Reconciles an Environment through its phases.

    New -> Installing -> Starting -> Running
    Running -> Upgrading -> Starting
    Running -> Stopping -> Asleep -> Waking -> Starting

A phase that changes the copy is stored before its work begins, so one that is found at the start of a reconcile was
interrupted. Until its claim has had it ready, a copy holds nobody's data, and whatever goes wrong with an installation
is mended by *Resetting*: deleting the namespace, and starting again. After that, nothing here deletes anything.
"""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from datetime import timedelta

import tidewheel as tw
from tidewheel.client.public.waiting import first_to_end
from tidewheel.environments.copies import COPIES, NAMESPACE_STUCK
from tidewheel.environments.copy import children, upgrades
from tidewheel.environments.copy.claimant import give_access, read_outputs
from tidewheel.environments.copy.installer import Installation, Installer, installer_of, without_secrets
from tidewheel.environments.copy.removal import own_namespace, seconds_until_stuck, until_changed, what_holds
from tidewheel.environments.copy.sleep import decide_sleep, put_to_sleep, wake_up
from tidewheel.environments.copy.snapshot import Snapshot, snapshot_of, values_of
from tidewheel.environments.kinds import (
    GROUP,
    SLEEP_PARAMETER,
    Environment,
    EnvironmentStatus,
    InstalledObject,
    Phase,
    SleepRequest,
    digest,
)
from tidewheel.environments.source.errors import SourceError
from tidewheel.environments.source.rendering import Source
from tidewheel.environments.source.served import ServedKinds
from tidewheel.helpers import ConditionValue, Json, dig, with_conditions
from tidewheel.objects.resources import BUILTIN_GROUPS

_MAX_ATTEMPTS = 3
_MAX_STUCK = 5
# A wait ends this often, to put what it is waiting for in the status.
_REPORT_EVERY = 15.0
_CONCURRENT_INSTALLS = 4


class _NotReady(Exception):
    """Ends a reconcile. Unlike the exceptions of `tw`, it lets the status's fields be stored."""

    def __init__(self, reason: str, message: str, *, again_in: float | None = None) -> None:
        super().__init__(message)
        self.reason, self.again_in = reason, again_in


class _Slots(dict[bool, asyncio.Semaphore]):
    """Limits how many installations run at once. Claimed copies have their own slots, and never wait for spares."""

    def __init__(self) -> None:
        super().__init__({is_claimed: asyncio.Semaphore(_CONCURRENT_INSTALLS) for is_claimed in (False, True)})


async def reconcile_environment(environment: Environment, ctx: tw.Context, home: str) -> EnvironmentStatus:
    """Take the copy as far towards ready as it will go for now."""
    return await _Reconcile(environment, ctx, home, await snapshot_of(environment, ctx, home)).run()


class _Reconcile:
    """One reconcile of one Environment."""

    def __init__(self, environment: Environment, ctx: tw.Context, home: str, snapshot: Snapshot) -> None:
        self._environment, self._ctx, self._home, self._spec = environment, ctx, home, snapshot.spec
        self._name, self._salt = environment.metadata.name, snapshot.salt
        self._is_claimed = environment.spec.claim_namespace is not None
        self._status = replace(environment.status, revision=snapshot.revision)
        self._source = Source(environment.spec.class_name, snapshot.spec, self._name, values_of(environment))
        self._parameters = digest(self._source.values)
        self._now = ctx.now().replace(microsecond=0)
        self._claimant_account: Json | None = None

    async def run(self) -> EnvironmentStatus:
        ctx, status = self._ctx, self._status
        if self._is_claimed:
            ctx.set_priority(tw.Priority.URGENT)
        try:
            await self._advance()
        except _NotReady as outcome:
            ctx.set_condition("Ready", False, outcome.reason, str(outcome))
            if outcome.reason == "Failed":
                ctx.set_condition("Stalled", True, outcome.reason, str(outcome))
            elif outcome.reason == "Asleep":
                ctx.set_condition("Asleep", True, outcome.reason, str(outcome))
            if outcome.again_in is not None:
                ctx.requeue_after(outcome.again_in)
        if self._is_claimed and self._claimant_account is not None:
            await give_access(ctx, self._environment, self._spec, self._claimant_account, status)
        return status

    async def _advance(self) -> None:
        status = self._status
        if status.failed_generation != self._environment.metadata.generation and status.failure is not None:
            self._forget_failure()
        if status.phase == "Installing" and status.failure is None:
            if status.cluster_objects:
                # The installer's account goes with the reset, and the copy may be deleted before it has another.
                with suppress(tw.Forbidden, tw.NotFound):
                    async with self._installer() as installer:
                        await installer.own(status.cluster_objects)
            await self._begin_again("Its installation was interrupted.")
        await self._keep_namespace()
        if status.handed_over_at is not None:
            await self._sleep_or_wake()
        if status.failure is not None:
            # A claimant may mend a copy that was late, and no event but that would tell us.
            was_late = status.phase == "Starting" and status.installed_parameters == self._parameters
            if status.handed_over_at is None or not was_late or await self._first_unready():
                raise _NotReady("Failed", status.failure)
        elif status.phase == "New":
            await self._install()
        elif status.installed_parameters != self._parameters:
            await self._upgrade()
        if status.phase == "Starting":
            await self._await_start()
        await self._check_running()
        if self._is_claimed and status.handed_over_at is None:
            status.handed_over_at = self._now
            await self._sleep_or_wake()

    def _forget_failure(self) -> None:
        """The spec has changed since the failure, which is a request to try again."""
        status = self._status
        status.failure = status.failed_generation = None
        status.deadline = self._now + self._spec.timeout
        if status.handed_over_at is None:
            status.phase, status.attempts = "Resetting", 0

    def _fail(self, text: str) -> _NotReady:
        if self._status.failure is None:
            self._ctx.event("Failed", text, warning=True)
        self._status.failure, self._status.failed_generation = text, self._environment.metadata.generation
        return _NotReady("Failed", text)

    async def _enter(self, phase: Phase, message: str) -> None:
        """Store a phase before its work begins. Raises `Conflict` if the Environment has changed since it was read."""
        self._environment = await self._ctx.patch(self._environment, self._status_patch(phase, message), status=True)

    async def _enter_starting(self, message: str) -> None:
        """Store that the work is done, even if the spec has changed meanwhile, or it would count as interrupted."""
        self._status.deadline = self._ctx.now().replace(microsecond=0) + self._spec.timeout
        same = {"op": "test", "path": "/metadata/uid", "value": self._environment.metadata.uid}
        await self._ctx.client.patch(
            Environment, self._name, [same, *self._status_patch("Starting", message)], status=True
        )

    def _status_patch(self, phase: Phase, message: str) -> list[Json]:
        self._status.phase = phase
        stored, generation = self._environment.to_body(), self._environment.metadata.generation
        values = {"Ready": ConditionValue(False, phase, message), "Stalled": None, "Asleep": None}
        conditions = with_conditions(dig(stored, "status", "conditions"), values, generation, self._ctx.now)
        fields = Environment(self._name, self._environment.spec, status=self._status).to_body()["status"]
        status = {**fields, "conditions": conditions, "observedGeneration": generation}
        return [{"op": "add", "path": "/status", "value": status}]

    async def _begin_again(self, why: str) -> None:
        if self._status.attempts >= _MAX_ATTEMPTS:
            self._fail(f"It has been installed {self._status.attempts} times. {why}")
        else:
            self._ctx.logger.info("Installing it anew. %s", why)
            await self._enter("Resetting", f"It is being installed anew. {why}")

    async def _keep_namespace(self) -> None:
        """Apply the namespace and all that surrounds the installation, or delete it for a reset."""
        ctx, status, name, spec = self._ctx, self._status, self._name, self._spec
        namespace = await own_namespace(self._environment, ctx, must_exist=status.phase != "New")
        if status.phase == "Resetting":
            if namespace is not None:
                # The installer's account is pruned, which stops any Helm that has outlived its operator.
                await ctx.delete(namespace)
                if not (left := seconds_until_stuck(namespace, ctx.now())):
                    raise _NotReady(NAMESPACE_STUCK, what_holds(namespace))
                text = "Its namespace is being deleted, so that it can be installed anew."
                raise _NotReady("Resetting", text, again_in=left)
            status.phase, status.objects, status.has_delete_hooks = "New", [], False
            status.installed_parameters = status.started_parameters = None
        elif status.phase != "New" and (namespace is None or "deletionTimestamp" in namespace["metadata"]):
            raise self._fail(f"Its namespace, {name}, has been deleted.")
        if namespace is None and not self._is_claimed:
            copies = ctx.view(COPIES, wake=False).of(self._environment.spec.class_name)
            if (stuck := sum(each.is_stuck for each in copies)) >= _MAX_STUCK:
                text = f"No spare is made while {stuck} namespaces of its class are stuck in Terminating."
                raise _NotReady("TooManyStuck", text, again_in=30)
        try:
            await ctx.apply(children.namespace_of(self._environment, spec))
            account = children.claimant_account(name)
            binding = children.role_binding(children.CLAIMANT, name, spec.claimant_role, account)
            installer = children.installer_account(name, self._home)
            others = [installer, binding, *children.restrictions_of(self._environment, spec)]
            self._claimant_account = (await ctx.apply([account, *others, *self._installer_permissions()]))[0]
        except (tw.NotOwned, tw.ApiError) as error:
            if status.phase != "New" or (isinstance(error, tw.ApiError) and error.code not in (400, 422)):
                raise
            raise self._fail(str(error)) from None

    def _installer_permissions(self) -> list[Json]:
        return children.installer_permissions(self._name, self._home, self._status.cluster_objects)

    def _installer(self) -> AbstractAsyncContextManager[Installer]:
        return installer_of(self._environment, self._source, self._ctx, self._home)

    async def _install(self) -> None:
        try:
            await self._run_installer("Installing")
        except SourceError as error:
            raise self._fail(str(error)) from None

    async def _upgrade(self) -> None:
        """Pass the claim's parameters on. A copy that nobody has had yet is installed anew if it cannot be upgraded."""
        status = self._status
        try:
            if names := status.regenerated_secrets:
                raise SourceError(
                    f"An upgrade would replace the generated values in the Secret {', '.join(names)}, while the data "
                    "that they protect stays. Make a new claim, or have the chart keep the values with `lookup`."
                )
            await self._run_installer("Upgrading")
        except SourceError as error:
            if status.handed_over_at is not None:
                raise self._fail(str(error)) from None
            await self._begin_again(f"It cannot be upgraded. {error}")
            raise _NotReady(
                "Resetting", "It is being installed anew with the claim's parameters.", again_in=0
            ) from None

    async def _run_installer(self, phase: Phase) -> None:
        """Install or upgrade, and go on to Starting. The text of a `SourceError` from here has no secret."""
        ctx, status, is_new = self._ctx, self._status, phase == "Installing"

        async def install() -> Installation:
            async with ctx.shared(_Slots)[self._is_claimed], self._installer() as installer:
                try:
                    served = await self._plan_cluster_objects()
                    status.attempts, status.installed_parameters = status.attempts + is_new, None
                    await self._enter(phase, "It is being installed." if is_new else "It is being upgraded.")
                    await ctx.apply(self._installer_permissions())
                    return await installer.install(served, status.cluster_objects, is_new=is_new)
                except SourceError as error:
                    raise SourceError(await installer.masked(str(error))) from None

        installation = await first_to_end(install(), until_changed(self._environment, ctx, only_deletion=True))
        records = [upgrades.record_of(each, self._salt) for each in installation.objects]
        if changed := upgrades.changed_configuration(status.objects, records):
            await self._restart_users_of(changed, records)
        status.objects, status.installed_parameters = records, self._parameters
        status.regenerated_secrets = list(installation.regenerated_secrets)
        status.has_delete_hooks = installation.has_delete_hooks
        await self._enter_starting("It is installed, and is starting.")

    async def _plan_cluster_objects(self) -> ServedKinds:
        """Add the cluster-scoped objects that the class allows to those that the installer may write."""
        if not (allowed := {each.lower() for each in self._spec.cluster_scoped}):
            return ServedKinds()
        served = await ServedKinds.read(self._ctx.client)
        served = served.with_definitions(objects := await self._source.render(served))
        for body in objects:
            if (info := served.of(body)) and not info.is_namespaced and body["kind"].lower() in allowed:
                record = InstalledObject(body["apiVersion"], body["kind"], body["metadata"]["name"], info.plural)
                if record not in self._status.cluster_objects:
                    self._status.cluster_objects = [*self._status.cluster_objects, record]
        return served

    async def _restart_users_of(self, changed: set[tuple[str, str]], records: list[InstalledObject]) -> None:
        """Replace the pods that would go on with the old values, and yet count as ready."""
        client, annotations = self._ctx.client, {f"{GROUP}/parameters": self._parameters}
        for each in (each for each in records if each.group == "apps" and each.kind in upgrades.RESTARTABLE):
            live = await self._ctx.read(each.full_kind, each.name, namespace=self._name)
            if live is not None and upgrades.uses_any(live, changed):
                changes = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
                await client.patch(each.full_kind, each.name, changes, namespace=self._name)

    async def _await_start(self) -> None:
        """Go on to Running once `tidewheel wait` finds all objects ready, and the outputs exist."""
        ctx, status = self._ctx, self._status
        assert status.deadline is not None
        left = max(0.0, (status.deadline - ctx.now()).total_seconds())
        async with self._installer() as installer:
            waiting = installer.wait(status.objects, min(left, _REPORT_EVERY))
            if not (result := await first_to_end(waiting, until_changed(self._environment, ctx))):
                # The first line says how long this one wait has taken.
                text = await installer.masked(result.explanation.partition("\n")[2] or result.explanation)
                if result.outcome == "failed":
                    raise self._fail(text)
                self._still_starting(text, is_late=left <= _REPORT_EVERY, again_in=0)
        if missing := (await read_outputs(ctx, self._spec.outputs, self._name)).missing:
            self._still_starting(" ".join(missing), is_late=not left, again_in=2)
        status.phase, status.deadline, status.started_parameters = "Running", None, self._parameters
        status.failure = status.failed_generation = None

    def _still_starting(self, text: str, *, is_late: bool, again_in: float) -> None:
        if is_late:
            raise self._fail(f"It was not ready within {self._spec.timeout.total_seconds():.0f} s. {text}")
        raise _NotReady("Starting", text, again_in=again_in)

    async def _check_running(self) -> None:
        """A copy stays ready only while its workloads do. A spare that is unready for too long has failed."""
        if (text := await self._first_unready()) is None:
            self._status.deadline = None
            return
        if self._status.handed_over_at is not None:
            raise _NotReady("NotReady", text)
        deadline = self._status.deadline = self._status.deadline or self._now + self._spec.timeout
        if deadline <= self._ctx.now():
            raise self._fail(f"It has stopped being ready. {text}")
        raise _NotReady("NotReady", text, again_in=(deadline - self._ctx.now()).total_seconds())

    async def _first_unready(self) -> str | None:
        """Follow the objects that can stop being ready, and say what is wrong with the first that has."""
        ctx = self._ctx
        for each in self._status.objects:
            if each.group == "apps" or each.full_kind == "v1/Pod" or each.group not in BUILTIN_GROUPS:
                if (live := await ctx.follow(each.full_kind, each.name, namespace=self._name)) is None:
                    return f"{each} has been deleted."
                if (verdict := await ctx.assess(live)).state != "ready":
                    text = f"{each}: {(verdict.message or verdict.reason).rstrip('.')}."
                    return await without_secrets(text, ctx.client, self._name)
        return None

    async def _sleep_or_wake(self) -> None:
        ctx, status = self._ctx, self._status
        assert status.handed_over_at is not None
        if isinstance(asked := self._environment.spec.parameters.get(SLEEP_PARAMETER), dict) and (
            status.sleep_request is None or status.sleep_request.id != digest(asked)
        ):
            status.sleep_request = SleepRequest(asked.get("asleep") is True, digest(asked), self._now)
        decision = decide_sleep(self._spec.sleep, status.handed_over_at, status.sleep_request, ctx.now())
        if decision.until is not None:
            ctx.requeue_at(decision.until + timedelta(milliseconds=1))
        if decision.is_asleep:
            if status.phase != "Asleep":
                await self._enter("Stopping", "Its workloads are being scaled to zero.")
                await put_to_sleep(ctx.client, self._name)
                status.phase = "Asleep"
            raise _NotReady("Asleep", "It is asleep. `tidewheel wake` starts it again.")
        if status.phase in ("Stopping", "Asleep", "Waking"):
            status.failure = status.failed_generation = None
            await self._enter("Waking", "Its workloads are being scaled up.")
            await wake_up(ctx.client, self._name)
            await self._enter_starting("It is awake, and is starting.")
