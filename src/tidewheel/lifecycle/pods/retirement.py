"""Counts the runs of runner pods and retires them, from the API and the reconciler of subjects.

The counts are on the pod, so they hold across replicas and restarts. No function raises for a failed request: the
result is stored already, and the reconciler of runners deletes a retiring pod that is left behind.
"""

import tidewheel as tw
from tidewheel.helpers import Json
from tidewheel.lifecycle.names import POD, SECRET, all_in_one_name
from tidewheel.lifecycle.pods.containers import has_ended
from tidewheel.lifecycle.pods.scaling import RetirementLimits, counter, is_retiring
from tidewheel.lifecycle.resources import labels_of
from tidewheel.lifecycle.settings import Settings

_TRIES = 8

_Context = tw.Context | tw.ServiceContext


def pod_watches(settings: Settings) -> list[tw.Watch]:
    """The watches of runner pods, and of the Secrets with tokens. Other pods and Secrets are not cached."""
    return [
        tw.Watch(POD, namespace=settings.namespace, labels=settings.runner_label),
        tw.Watch(SECRET, namespace=settings.namespace, labels=settings.token_label),
    ]


def runner_watches(settings: Settings) -> list[tw.Watch]:
    """The watches that a caller of this module needs."""
    return [tw.Watch(settings.runner_kind, namespace=settings.namespace), *pod_watches(settings)]


def pod_exists(ctx: _Context, settings: Settings, name: str) -> bool:
    """Whether a runner pod of this name may still be working. The all-in-one runner lives as long as the operator."""
    if settings.all_in_one and name == all_in_one_name(settings.hostname):
        return True
    pod = ctx.get(POD, name, namespace=settings.namespace)
    return pod is not None and not has_ended(pod)


async def count_run(ctx: _Context, settings: Settings, runner: str, pod_ref: Json | None, successful: bool) -> None:
    """Add an attempt to a pod's counts, and label the pod as retiring if that reaches a limit."""
    if (pod := _managed_pod(ctx, settings, runner, pod_ref)) is None:
        return
    body = ctx.get(settings.runner_kind, runner, namespace=settings.namespace)
    try:
        await _count(ctx, settings, pod, RetirementLimits() if body is None else RetirementLimits.of(body), successful)
    except tw.TidewheelError as error:
        ctx.logger.warning("A run of the pod %s was not counted: %s", pod["metadata"]["name"], error)


async def delete_if_retiring(ctx: _Context, settings: Settings, runner: str, pod_ref: Json | None) -> None:
    """Delete a pod that asks for work and holds none, if it is retiring."""
    if (pod := _managed_pod(ctx, settings, runner, pod_ref)) is None or not is_retiring(settings, pod):
        return
    try:
        await ctx.delete(pod)
    except tw.TidewheelError as error:
        ctx.logger.warning("The retiring pod %s was not deleted: %s", pod["metadata"]["name"], error)


async def _count(ctx: _Context, settings: Settings, pod: Json, limits: RetirementLimits, successful: bool) -> None:
    runs_key, failures_key = settings.runs_annotation, settings.failures_annotation
    for tries_left in reversed(range(_TRIES)):
        runs, failures = counter(pod, runs_key) + 1, 0 if successful else counter(pod, failures_key) + 1
        changes: Json = {"annotations": {runs_key: str(runs), failures_key: str(failures)}}
        # In the same write, or the pod would have its next run before the reconciler saw the count.
        if reason := not is_retiring(settings, pod) and limits.reached(runs, failures):
            changes["labels"] = {settings.runner_terminating_label: ""}
        try:
            await ctx.patch(pod, {"metadata": changes})
        except tw.Conflict:
            live = await ctx.read(POD, pod["metadata"]["name"], namespace=settings.namespace)
            if live is None or live["metadata"]["uid"] != pod["metadata"]["uid"]:
                return
            if not tries_left:
                raise
            pod = live
        else:
            if reason:
                ctx.logger.info("The pod %s retires: %s.", pod["metadata"]["name"], reason)
            return


def _managed_pod(ctx: _Context, settings: Settings, runner: str, pod_ref: Json | None) -> Json | None:
    """The pod, unless the runner is not one, or it is gone, or its AnarchyRunner has the ignore label."""
    body = ctx.get(settings.runner_kind, runner, namespace=settings.namespace)
    if pod_ref is None or (body is not None and settings.ignore_label in labels_of(body)):
        return None
    pod = ctx.get(POD, pod_ref["name"], namespace=settings.namespace)
    return pod if pod is not None and pod["metadata"]["uid"] == pod_ref["uid"] else None
