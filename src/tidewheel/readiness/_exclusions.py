"""Which of the objects that a selector matches do not count, since waiting for them would be wrong or endless."""

from tidewheel.objects.codec import Json
from tidewheel.objects.paths import get_path
from tidewheel.objects.selectors import parse_labels
from tidewheel.readiness._targets import ChartTarget, Target

_TEST_HOOKS = {"test", "test-success", "test-failure"}
_REPLACE_FAILED_PODS = {"ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"}
_JOB_LABELS = {"job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid"}


def why_left_out(target: Target, body: Json) -> str | None:
    """The reason, worded to follow a count, or None if the object counts."""
    if target.name is not None:
        return None
    owners = body["metadata"].get("ownerReferences") or ()
    kind = body["apiVersion"], body["kind"]
    if kind == ("batch/v1", "Job") and any(owner["kind"] == "CronJob" for owner in owners):
        return "owned by a CronJob"
    if kind != ("v1", "Pod"):
        return None
    if body["metadata"].get("deletionTimestamp"):
        return "terminating"
    hooks = get_path(body, ("metadata", "annotations", "helm.sh/hook")) or ""
    if not _TEST_HOOKS.isdisjoint(hook.strip() for hook in hooks.split(",")):
        return "run as a Helm test"
    if owners and isinstance(target, ChartTarget) and target.schema >= 2:
        return "owned by another object"
    if any(owner["kind"] == "Job" for owner in owners) and not _asks_for_a_jobs_pods(target):
        return "owned by a Job"
    if get_path(body, ("status", "phase")) == "Failed":
        if body["status"].get("reason") == "Evicted":
            return "evicted"
        if any(owner.get("controller") and owner["kind"] in _REPLACE_FAILED_PODS for owner in owners):
            return "failed and left to a controller"
    return None


def _asks_for_a_jobs_pods(target: Target) -> bool:
    """Such a selector could otherwise never match anything."""
    return not isinstance(target, ChartTarget) and any(
        requirement.key in _JOB_LABELS and requirement.operator in ("in", "exists")
        for requirement in parse_labels(target.label_selector or "")
    )
