"""The reconciler of subjects: it takes a snapshot, asks `plan` for the next write, and applies it, until none is left.

One key, the subject's, covers its actions and runs too. Two small reconcilers see to those that have no subject.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

import tidewheel as tw
from tidewheel.helpers import Json
from tidewheel.lifecycle.metrics import record_outcome
from tidewheel.lifecycle.names import POD
from tidewheel.lifecycle.pods.containers import has_ended
from tidewheel.lifecycle.pods.retirement import pod_exists, runner_watches
from tidewheel.lifecycle.resources import Action, AnarchyRun, Governor, Subject, subject_names, text
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.state.attempts import heartbeat_state
from tidewheel.lifecycle.state.plan import NothingToWrite, plan
from tidewheel.lifecycle.state.snapshot import Snapshot
from tidewheel.lifecycle.state.steps import Create, Delete, Read, Write, conditions, edit, remove_finalizers
from tidewheel.lifecycle.store import Child, Store

_MAX_WRITES = 100
# The engine's back-off grows to many minutes, and leases and retries must not wait that long after an outage.
_MAX_BACKOFF, _MAX_BACKOFF_IF_REFUSED = 5.0, 60.0
# No watch reports a change of a run that is only in memory. Polling it costs no request.
_MEMORY_POLL_INTERVAL = 0.25
# An assigned run is reconciled at least once a lease, so one that was last seen this long ago can be forgotten.
_SWEEP_SECONDS = 600.0


def declare(settings: Settings) -> None:
    """Register the reconcilers of subjects, and of actions and runs without one."""
    namespace, writes = settings.namespace, ["get", "patch", "delete", "status:patch"]

    @tw.reconciler(
        settings.subject_kind,
        name="subjects",
        namespace=namespace,
        while_deleting=True,
        watches=[
            tw.Watch(settings.governor_kind, namespace=namespace),
            tw.Watch(settings.action_kind, namespace=namespace, keys=lambda body, _: subject_names(body)),
            tw.Watch(settings.run_kind, namespace=namespace, keys=lambda body, _: subject_names(body)),
            *runner_watches(settings),
        ],
        uses={
            settings.governor_kind: ["get", "patch"],
            settings.subject_kind: writes,
            settings.action_kind: [*writes, "create"],
            settings.run_kind: [*writes, "create"],
            POD: ["get", "patch"],
        },
        # By default a subject is in its owner's shard, and its actions and runs do not name that owner.
        shard_key=lambda body: str(body["metadata"]["name"]),
    )
    async def subjects(body: Json, ctx: tw.Context) -> None:
        store, subject = Store(ctx, settings), Subject(settings, body)
        try:
            await _converge(ctx, store, subject)
        except tw.TidewheelError as error:
            is_refused = isinstance(error, tw.ApiError) and not error.transient
            ctx.requeue_after(_MAX_BACKOFF_IF_REFUSED if is_refused else _MAX_BACKOFF)
            raise
        finally:
            if store.memory.has_work_of(subject.name):
                ctx.requeue_after(_MEMORY_POLL_INTERVAL)

    _declare_orphans(settings, Action, "orphaned-actions")
    _declare_orphans(settings, AnarchyRun, "orphaned-runs")


def _declare_orphans(settings: Settings, kind: type[Action | AnarchyRun], name: str) -> None:
    @tw.reconciler(
        kind.kind(settings),
        name=name,
        namespace=settings.namespace,
        while_deleting=True,
        watches=[tw.Watch(settings.subject_kind, namespace=settings.namespace)],
        uses={kind.kind(settings): ["patch"], settings.subject_kind: ["get"]},
        priority=tw.Priority.LOW,
        # An action's runs are owned by the action, and a new action by nothing.
        shard_key=lambda body: next(iter(subject_names(body)), str(body["metadata"]["name"])),
    )
    async def orphans(body: Json, ctx: tw.Context) -> None:
        await _reconcile_orphan(ctx, Store(ctx, settings), kind(settings, body))


async def _converge(ctx: tw.Context, store: Store, subject: Subject) -> None:
    snapshot: Snapshot | None = await _cached_snapshot(store, subject)
    refusal: tw.ApiError | None = None
    has_written = False
    for _ in range(_MAX_WRITES):
        if snapshot is None:
            return
        snapshot = replace(snapshot, now=ctx.now())
        step = store.memory.lease_step(snapshot.subject, ctx.monotonic()) or plan(snapshot)
        if isinstance(step, NothingToWrite):
            if step.seconds is not None:
                ctx.requeue_after(step.seconds)
            for notice in step.notices:
                ctx.event(notice.reason, notice.message, warning=True, about=notice.about.body)
            break
        if step.read > snapshot.read:
            snapshot = await _read_snapshot(store, snapshot, step.read)
            continue
        try:
            snapshot, has_written = await _apply(store, snapshot, step), True
        except tw.Conflict:
            if not has_written:
                raise
            # A busy subject is not a failing one, and must not get a back-off.
            ctx.requeue_after(0)
            break
        except tw.ApiError as error:
            assert snapshot is not None
            if error.transient or (not isinstance(step, Create) and isinstance(step.target, Subject)):
                raise
            refusal = error
            if (culprit := step.recurring if isinstance(step, Create) else step.target) is None:
                snapshot = replace(snapshot, run_refusal=str(error))
            else:
                snapshot = replace(snapshot, refused=snapshot.refused | {culprit.uid})
    else:
        ctx.requeue_after(0)
    if refusal is not None:
        raise refusal


async def _apply(store: Store, snapshot: Snapshot, step: Write) -> Snapshot | None:
    """Send a write. Return the snapshot as the write leaves it, or None if the subject is gone."""
    if isinstance(step, Create):
        return snapshot.including(await store.create(AnarchyRun if step.recurring is None else Action, step))
    target = step.target
    if isinstance(step, Delete):
        await store.delete(target)
        left = await store.find(type(target), target.name)
        written = left if left is not None and left.uid == target.uid else None
    else:
        written = await store.write(type(target), step)
        if isinstance(written, AnarchyRun) and "result" in step.changes.get("status", ()):
            await record_outcome(store, written)
        written = None if step.completes_deletion else written
    if written is not None:
        return snapshot.including(written)
    return None if isinstance(target, Subject) else snapshot.without(target)


async def _reconcile_orphan(ctx: tw.Context, store: Store, obj: Action | AnarchyRun) -> None:
    """Remove the finalizer of an action or a run that has no subject, or say that an action waits for its subject."""
    is_waiting = isinstance(obj, Action) and not obj.is_over
    is_held = obj.deleting and store.settings.finalizer in obj.finalizers
    if obj.ignored or not (is_waiting or is_held):
        return
    name = obj.subject_name
    # Reading it from the cache is what repeats this reconcile when the subject goes.
    if _is_subject_of(store.cached(Subject, name), obj):
        return
    if not is_held and obj.metadata.get("ownerReferences"):
        return  # The garbage collector is about to delete it.
    if _is_subject_of(await store.live(Subject, name), obj):
        ctx.requeue_after(_MAX_BACKOFF)  # If it goes before the cache has had it, nothing would wake us.
        return
    if is_held:
        await store.write(type(obj), remove_finalizers(obj, store.settings.finalizer))
    else:
        message = f"Its subject {name!r:.80} does not exist."
        await store.write(Action, edit(obj, status=conditions(obj, ctx.now(), "working", "SubjectMissing", message)))


def _is_subject_of(subject: Subject | None, obj: Action | AnarchyRun) -> bool:
    return subject is not None and subject.is_subject_of(obj)


class _SilenceTracker:
    """For how long each assigned run has sent no heartbeat, by our own clock. Forgetting one only extends its lease."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[tuple[object, ...], float, float]] = {}
        self._swept = 0.0

    def silence(self, run: AnarchyRun, now: float) -> float:
        sign, since, _ = self._seen.get(run.uid, ((), now, now))
        since = since if sign == heartbeat_state(run) else now
        self._seen[run.uid] = heartbeat_state(run), since, now
        if now - self._swept > _SWEEP_SECONDS:
            self._swept, horizon = now, now - _SWEEP_SECONDS - 2 * run.settings.lease_seconds
            self._seen = {uid: entry for uid, entry in self._seen.items() if entry[2] > horizon}
        return now - since


async def _cached_snapshot(store: Store, subject: Subject) -> Snapshot:
    snapshot = Snapshot(
        subject=subject,
        governor=store.cached(Governor, subject.governor_name),
        actions=store.cached_children(Action, subject),
        runs=store.cached_children(AnarchyRun, subject),
        now=store.ctx.now(),
    )
    return await _with_liveness(store, snapshot)


async def _read_snapshot(store: Store, snapshot: Snapshot, read: Read) -> Snapshot | None:
    """Read this much of a snapshot again from the API server. None if the subject is gone.

    Raises `tw.Conflict` if the objects change while they are being read.
    """
    known = snapshot.subject
    subject, governor = await asyncio.gather(store.live(Subject, known.name), store.live(Governor, known.governor_name))
    if subject is None or subject.uid != known.uid:
        return None
    if subject.governor_name != known.governor_name:
        raise _changed(subject)
    # What we wrote is still newer than a subject that has not changed since.
    written = snapshot.written if subject.version == known.version else frozenset()
    snapshot = replace(snapshot, subject=subject, governor=governor, read=read, written=written)
    return await _with_liveness(store, await _read_children(store, snapshot)) if read is Read.ALL else snapshot


async def _read_children(store: Store, snapshot: Snapshot) -> Snapshot:
    """Read the subject's actions and runs as they were at one moment.

    Kinds cannot be listed together. But if the subject and its actions are the same before and after, they were so
    while the runs were listed.
    """
    subject = snapshot.subject
    listed = await store.live_children(Action, subject)
    runs = await store.live_children(AnarchyRun, subject)
    runs |= await _read_unlisted(store, AnarchyRun, subject, runs, snapshot.runs, subject.queue)
    after, listed_after = await asyncio.gather(store.live(Subject, subject.name), store.live_children(Action, subject))
    if after is None or after.version != subject.version or _versions(listed) != _versions(listed_after):
        raise _changed(subject)
    refs = [subject.active_action, *subject.pending_actions, *(run.action_ref for run in runs.values())]
    others = await _read_unlisted(store, Action, subject, listed, snapshot.actions, refs)
    return replace(snapshot, actions=listed | others, runs=runs)


async def _read_unlisted(
    store: Store, kind: type[Child], subject: Subject, listed: dict[str, Child], cached: Iterable[str], refs: list[Json]
) -> dict[str, Child]:
    """Read the cached or referenced objects that a list by label has missed, such as one that a person just made."""
    names = {*cached, *(text(ref.get("name")) for ref in refs)}
    found = [await store.live(kind, name) for name in names - listed.keys()]
    return {each.name: each for each in found if each is not None and subject.is_subject_of(each)}


async def _with_liveness(store: Store, snapshot: Snapshot) -> Snapshot:
    assigned = [run for run in snapshot.open_runs if run.assigned]
    tracker, now = store.ctx.shared(_SilenceTracker), store.ctx.monotonic()
    silence = {run.uid: tracker.silence(run, now) for run in assigned}
    pod_gone = [run.uid for run in assigned if (run.follows_pod or run.pod_ref) and await _lacks_pod(store, run)]
    return replace(snapshot, silence=silence, pod_gone=frozenset(pod_gone))


async def _lacks_pod(store: Store, run: AnarchyRun) -> bool:
    ctx, settings = store.ctx, store.settings
    if pod_exists(ctx, settings, run.state):
        return False
    pod = await ctx.read(POD, run.state, namespace=settings.namespace)
    if pod is None or has_ended(pod):
        return True
    # It may lack the label by which pods are watched, and then its end would wake nobody.
    if isinstance(ctx, tw.Context):
        ctx.requeue_after(settings.lease_seconds)
    return False


def _versions(actions: dict[str, Action]) -> dict[str, str]:
    return {name: action.version for name, action in actions.items()}


def _changed(subject: Subject) -> tw.Conflict:
    return tw.Conflict(f"{subject} or its actions changed while they were being read.", 409, {})
