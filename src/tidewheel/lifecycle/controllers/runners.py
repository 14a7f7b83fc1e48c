"""The reconciler of AnarchyRunners: it reads the pods and runs, asks for a scaling plan, and applies it.

A pod's name follows a counter, so a create that is repeated, by us or by a second operator, makes no second pod. Its
Secret is created after it and owned by it. Nothing is sent while nothing changes.
"""

import heapq
import os
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

import tidewheel as tw
from tidewheel.helpers import Json, format_timestamp, timestamp_or_none
from tidewheel.lifecycle.controllers.usage import Usage, UsageViews, in_grace_period
from tidewheel.lifecycle.local_runners import run_local_runners
from tidewheel.lifecycle.names import POD, SECRET, SERVICE_ACCOUNT, TLS_SECRET, account_name, can_be_pod
from tidewheel.lifecycle.pods import scaling
from tidewheel.lifecycle.pods.containers import end_reason, has_ended, operator_image
from tidewheel.lifecycle.pods.retirement import pod_watches
from tidewheel.lifecycle.pods.scaling import BackOff, ScalingHistory, ScalingInput, ScalingPlan, ScalingPolicy
from tidewheel.lifecycle.pods.template import PodTemplate, account_for, pod_for, template_of
from tidewheel.lifecycle.resources import annotations_of, labels_of, owned_by
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.store import RunIndex
from tidewheel.lifecycle.tokens import new_token, pod_secret, pod_secret_name, tls_secret
from tidewheel.objects.documents import parse_documents

_RECONCILE_INTERVAL = 0.1
_LISTING_INTERVAL = 1.0
_MAX_LISTED_RUNS = 50
_NO_IMAGE = (
    "No pod can be made, since there is no image: the operator does not run in a pod of this namespace. "
    "Set RUNNER_IMAGE for the operator, or an image in spec.podTemplate."
)


def declare(settings: Settings) -> None:
    """Register whatever provides runners in this installation: pods, local processes, or neither."""
    if settings.component == "operator" and not settings.all_in_one:
        _declare_pods(settings)
        if settings.runners_config_map is not None:
            _declare_config_map(settings)
    # The all-in-one mode brings its own runner.
    if settings.local_runners and (not settings.all_in_one or os.environ.get("TIDEWHEEL_LOCAL_RUNNERS", "").strip()):

        @tw.service(name="local-runners")
        async def local_runners(ctx: tw.ServiceContext) -> None:
            await run_local_runners(ctx, settings)


def _declare_pods(settings: Settings) -> None:
    view, usage = tw.View(settings.run_kind, partial(RunIndex, settings)), UsageViews(settings)
    kinds = (settings.run_kind, settings.subject_kind, settings.governor_kind, SERVICE_ACCOUNT)

    @tw.reconciler(
        settings.runner_kind,
        name="runners",
        namespace=settings.namespace,
        while_deleting=True,
        watches=[*(tw.Watch(kind, namespace=settings.namespace) for kind in kinds), *pod_watches(settings)],
        uses={
            settings.runner_kind: ["patch"],
            POD: ["get", "create", "patch", "delete"],
            SECRET: ["get", "create"],
            # Some clusters let only those who may delete an object change its owner.
            SERVICE_ACCOUNT: ["get", "create", "patch", "delete"],
        },
    )
    async def runners(runner: Json, ctx: tw.Context) -> Json | None:
        metadata = runner["metadata"]
        if settings.ignore_label in labels_of(runner):
            ctx.memo(_ScalingMemo).history = ScalingHistory()
            return None
        finalizer, finalizers = settings.finalizer, metadata.get("finalizers") or []
        is_deleted = "deletionTimestamp" in metadata
        if is_deleted and not (finalizer in finalizers and _is_needed(ctx, settings, usage)):
            await ctx.patch(runner, {"metadata": {"finalizers": [it for it in finalizers if it != finalizer]}})
            return None
        if is_deleted and "foregroundDeletion" in finalizers:
            return None  # The garbage collector would delete each pod that we made.
        # A runner of the ConfigMap or a commune is uninstalled with the operator, so nobody would remove its finalizer.
        owners = {owner["kind"] for owner in metadata.get("ownerReferences") or ()}
        if finalizer not in finalizers and owners.isdisjoint(("ConfigMap", "AnarchyCommune")):
            runner = await ctx.patch(runner, {"metadata": {"finalizers": [*finalizers, finalizer]}})
        elif finalizer in finalizers and "AnarchyCommune" in owners and not is_deleted:
            runner = await ctx.patch(runner, {"metadata": {"finalizers": [it for it in finalizers if it != finalizer]}})
        ctx.rest(_RECONCILE_INTERVAL)  # Every change of every run causes a reconcile.
        return await _PodSync(runner, ctx, settings).run(view) | {"observedGeneration": metadata["generation"]}


def _declare_config_map(settings: Settings) -> None:
    """Register the reconciler that applies the AnarchyRunners in a ConfigMap: each key is a name, and its value a spec.

    An installer can then bring runners together with their CRD. Helm refuses an object whose kind is not served yet,
    and does not wait for a CRD that it has made. The runners go with the ConfigMap, with or without the operator.
    """

    @tw.reconciler(
        "v1/ConfigMap",
        name="listed-runners",
        namespace=settings.namespace,
        fields=f"metadata.name={settings.runners_config_map}",
        owns=[tw.Watch(settings.runner_kind, namespace=settings.namespace)],
    )
    async def listed_runners(config_map: Json, ctx: tw.Context) -> None:
        faults = []
        for name, text in sorted((config_map.get("data") or {}).items()):
            head = {"apiVersion": settings.api_version, "kind": "AnarchyRunner", "metadata": {"name": name}}
            try:
                await ctx.apply(head | {"spec": _spec(name, text)}, prune=True)
            except tw.Conflict:
                raise
            except tw.TidewheelError as error:
                faults.append(error)
        # Only now, so that one bad entry holds up no other. A reconcile that fails deletes nothing.
        if faults:
            raise faults[0]


@dataclass(slots=True)
class _ScalingMemo:
    """What one reconcile of an AnarchyRunner leaves for the next."""

    history: ScalingHistory = field(default_factory=ScalingHistory)
    next_listing: float = float("-inf")


class _OwnImage:
    """The image of the operator's own pod, which is read once."""

    is_read = False
    image: str | None = None


def _is_needed(ctx: tw.Context, settings: Settings, views: UsageViews) -> bool:
    """Whether a deleted AnarchyRunner is the last, and subjects that are deleted with it need its pods."""
    if any("deletionTimestamp" not in each["metadata"] for each in ctx.list(settings.runner_kind)):
        return False
    usage = Usage.cached(ctx, views)
    if usage.is_any_deleting(usage.subjects.entries):
        ctx.set_condition("InUse", True, "SubjectsDeleting", "It goes when the subjects that need it are gone.")
        return True
    return bool(usage.subjects.entries) and in_grace_period(ctx)


class _PodSync:
    """One reconcile of an AnarchyRunner's pods. `run` returns the fields of its status."""

    def __init__(self, runner: Json, ctx: tw.Context, settings: Settings) -> None:
        self._runner, self._ctx, self._settings, self._memo = runner, ctx, settings, ctx.memo(_ScalingMemo)
        self._stored: Json = runner.get("status") or {}
        self._selector = {settings.runner_label: runner["metadata"]["name"]}
        self._fields: Json = {}
        self._seen: set[str] = set()
        self._template: PodTemplate | None = None
        self._back_off: BackOff | None = None

    async def run(self, view: tw.View[RunIndex]) -> Json:
        ctx = self._ctx
        policy, fault = await self._read_spec()
        hashed = self._template.hash if self._template else None
        self._back_off = BackOff.stored(self._stored, hashed)
        await self._ensure_tokens()
        pods, runs = self._cached_pods(), ctx.view(view)
        held = {run.state: run.ref for run in runs.assigned.values()}
        oldest = heapq.nsmallest(_MAX_LISTED_RUNS, runs.pending, key=lambda name: (runs.pending[name][0], name))
        states = [scaling.pod_state(self._settings, self._runner, pod, busy=name in held) for name, pod in pods.items()]
        self._update_lists(scaling.status_lists(states, held, oldest))
        if policy is not None:
            state = ScalingInput(
                pods=states,
                pending=len(runs.pending),
                template=hashed,
                last_addition=timestamp_or_none(self._stored.get("lastScaleUpTimestamp")),
                paused_until=self._back_off.until if self._back_off else None,
                longest_assignment=timedelta(seconds=self._settings.lease_seconds),
                history=self._memo.history,
            )
            await self._apply(plan := scaling.plan_scaling(policy, state, ctx.now()), pods)
            states = [each for each in states if each.name not in plan.retire and each.name not in plan.delete]
        if self._is_paused and self._back_off is not None:
            ctx.requeue_at(self._back_off.until)
        if fault is not None:
            ctx.set_condition("Ready", False, *fault)
        elif policy is not None:
            ctx.set_condition("Ready", *scaling.ready_condition(policy, states, self._back_off, ctx.now()))
        return {**self._fields, "backOff": self._back_off.body() if self._back_off else None}

    @property
    def _is_paused(self) -> bool:
        return self._back_off is not None and self._ctx.now() < self._back_off.until

    async def _read_spec(self) -> tuple[ScalingPolicy | None, tuple[str, str] | None]:
        """The policy if it can be read, and the reason and message if no pod can be made."""
        policy, secret = None, None
        if self._settings.has_own_certificate:
            secret = self._ctx.get(SECRET, TLS_SECRET) or await self._ctx.create(tls_secret(self._settings))
        try:
            policy = ScalingPolicy.of(self._runner)
            template = template_of(self._settings, self._runner, secret)
        except tw.TidewheelError as error:
            return policy, ("InvalidSpec", str(error))
        if not (image := template.image or self._settings.runner_image or await self._own_image()):
            return policy, ("NoImage", _NO_IMAGE)
        self._template = template.with_image(image)
        return policy, None

    async def _own_image(self) -> str | None:
        own, hostname = self._ctx.shared(_OwnImage), self._settings.hostname
        if not own.is_read and can_be_pod(hostname):
            pod = await self._ctx.read(POD, hostname)
            own.image, own.is_read = operator_image(pod) if pod else None, True
        return own.image

    def _cached_pods(self) -> dict[str, Json]:
        """The pods that are not being deleted.

        The counter is read from the cache at the same moment. Read later, it could include another operator's pods, and
        ours would then be added to those instead of colliding with them.
        """
        found = self._ctx.list(POD, labels=self._selector)
        self._seen = {pod["metadata"]["uid"] for pod in found}
        # The pods have it too, in case the operator was killed before it could store the status.
        serials = [scaling.counter(pod, self._settings.serial_annotation) for pod in found]
        stored = self._stored.get("lastPodSerial")
        self._fields["lastPodSerial"] = max([stored if isinstance(stored, int) else 0, *serials])
        return {pod["metadata"]["name"]: pod for pod in found if "deletionTimestamp" not in pod["metadata"]}

    def _update_lists(self, listed: Json) -> None:
        if all(self._stored.get(key) == value for key, value in listed.items()):
            return
        if (wait := self._memo.next_listing - self._ctx.monotonic()) > 0:
            self._ctx.requeue_after(wait)
        else:
            self._fields |= listed
            self._memo.next_listing = self._ctx.monotonic() + _LISTING_INTERVAL

    async def _ensure_tokens(self) -> None:
        for name, pod in self._cached_pods().items():
            secret = pod_secret_name(name)
            if self._settings.serial_annotation not in annotations_of(pod) or has_ended(pod):
                continue
            if self._ctx.get(SECRET, secret) is not None:
                continue
            if pod["status"].get("phase") == "Pending":
                if not self._is_paused:
                    await self._create_token(pod)
            # The cache of Secrets may be behind that of pods.
            elif await self._ctx.read(SECRET, secret) is None:
                self._ctx.logger.warning("The pod %s is deleted, since its token has been revoked.", name)
                await self._ctx.delete(pod)

    async def _apply(self, plan: ScalingPlan, pods: dict[str, Json]) -> None:
        ctx = self._ctx
        self._memo.history = plan.history
        if plan.recheck_at is not None:
            ctx.requeue_at(plan.recheck_at)
        for name, reason in plan.retire.items():
            await ctx.patch(pods[name], {"metadata": {"labels": {self._settings.runner_terminating_label: ""}}})
            ctx.logger.info("The pod %s retires: %s.", name, reason)
        is_done = all([await self._delete(pods[name]) for name in plan.delete])
        if plan.add and is_done and not self._is_paused and self._template is not None:
            await self._add(self._template, plan.add)

    async def _delete(self, pod: Json) -> bool:
        name, ended = pod["metadata"]["name"], end_reason(pod)
        # The cache of runs may not show an assignment that another replica made.
        labels = {self._settings.runner_label: name}
        if not ended and await self._ctx.read_all(self._settings.run_kind, labels=labels):
            self._ctx.requeue_after(1)
            return False
        await self._ctx.delete(pod, if_unchanged=True)
        if ended:
            self._fail(f"The pod {name} ended: {ended}.")
        return True

    async def _add(self, template: PodTemplate, count: int) -> None:
        ctx = self._ctx
        # Our cache may have another operator's counter and not yet its pods. Their arrival causes the next reconcile.
        live = await ctx.read_all(POD, labels=self._selector)
        if any(pod["metadata"]["uid"] not in self._seen for pod in live):
            return
        if template.spec["serviceAccountName"] == account_name(self._runner) and not await self._ensure_account():
            return
        last = self._fields["lastPodSerial"]
        for serial in range(last + 1, last + 1 + count):
            pod = await self._create(pod_for(self._settings, self._runner, template, serial))
            if self._is_paused:
                return
            self._fields["lastPodSerial"] = serial
            if pod is None:
                return
            self._fields["lastScaleUpTimestamp"] = format_timestamp(ctx.now())
            ctx.logger.info("The pod %s is added.", pod["metadata"]["name"])
            if not await self._create_token(pod):
                return

    async def _ensure_account(self) -> bool:
        wanted = account_for(self._runner)
        if (account := self._ctx.get(SERVICE_ACCOUNT, wanted["metadata"]["name"])) is None:
            return await self._create(wanted) is not None
        # That of a deleted runner of this name would be collected while our pods use it.
        if [owner["kind"] for owner in account["metadata"].get("ownerReferences") or ()] == [self._runner["kind"]]:
            await self._ctx.patch(account, {"metadata": {"ownerReferences": owned_by(self._runner)}})
        return True

    async def _create_token(self, pod: Json) -> Json | None:
        return await self._create(pod_secret(self._settings, pod, new_token(24)))

    async def _create(self, body: Json) -> Json | None:
        """Create an object. None if the name is taken or the server refuses, and then another reconcile follows."""
        try:
            return await self._ctx.create(body)
        except tw.Conflict:
            self._ctx.requeue_after(_LISTING_INTERVAL)
        except tw.ApiError as error:
            self._fail(f"The {body['kind']} {body['metadata']['name']} was refused: {error}")
        return None

    def _fail(self, message: str) -> None:
        self._ctx.logger.warning("%s", message)
        self._ctx.event("PodFailed", message, warning=True)
        if self._template is not None:
            self._back_off = BackOff.after(self._back_off, self._template.hash, message[:900], self._ctx.now())


def _spec(name: str, text: str) -> Json:
    match parse_documents(text.encode(), f"the runner {name!r}"):
        case []:
            return {}
        case [dict() as spec]:
            return spec
    raise tw.TidewheelError(f"The runner {name!r} must be one object: the spec of an AnarchyRunner.")
