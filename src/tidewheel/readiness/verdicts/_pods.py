"""Pods, down to the container that holds one up."""

from tidewheel.readiness.verdicts._reading import Body, View, mapping, mappings, number, text
from tidewheel.readiness.verdicts._verdict import Verdict, failed, progressing, ready

_MAY_HEAL = frozenset(
    {"CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull", "InvalidImageName", "CreateContainerConfigError"}
)


def assess_pod(view: View) -> Verdict:
    if view.phase == "Succeeded":
        return ready("Succeeded", "it has finished")
    if view.phase == "Running" and view.condition("Ready", "True"):
        return ready("Ready", "it is running and ready")
    containers = mappings(view.status.get("initContainerStatuses")) + mappings(view.status.get("containerStatuses"))
    if view.phase == "Failed":
        reason = text(view.status.get("reason"))
        exits = (_exit(container, "state") for container in containers)
        message = text(view.status.get("message")) or next(filter(None, exits), reason or "its phase is Failed")
        return failed("Evicted" if reason == "Evicted" else "PodFailed", message)
    for container in containers:
        if verdict := _trouble(container):
            return verdict
    if unscheduled := view.condition("PodScheduled", "False"):
        if unscheduled.reason == "Unschedulable":
            return progressing("Unschedulable", unscheduled.message or "no node fits it", may_heal=True)
        return progressing("Pending", str(unscheduled))
    if view.phase == "Running":
        return progressing("NotReady", view.describe("Ready"))
    if view.phase == "Unknown":
        return progressing("NotReady", "its node does not report on it")
    return progressing("Pending", "it is starting" if view.spec.get("nodeName") else "it has no node yet")


def _trouble(container: Body) -> Verdict | None:
    waiting = mapping(mapping(container.get("state")).get("waiting"))
    reason, said = text(waiting.get("reason")), text(waiting.get("message"))
    if reason in _MAY_HEAL:
        message = _exit(container, "lastState") if reason == "CrashLoopBackOff" else ""
        message = message or f"container {text(container.get('name'))}: {said or reason}"
        return progressing(reason, message, may_heal=True)
    # For part of each turn of a crash loop, the kubelet reports the exit rather than the back-off.
    if number(container.get("restartCount")) and (message := _exit(container, "state")):
        return progressing("CrashLoopBackOff", message, may_heal=True)
    return None


def _exit(container: Body, state: str) -> str:
    """Describe the container's exit, if that was a failure."""
    ended = mapping(mapping(container.get(state)).get("terminated"))
    if not (code := number(ended.get("exitCode"))):
        return ""
    reason = f" ({ended['reason']})" if text(ended.get("reason")) else ""
    return f"container {text(container.get('name'))} exited with code {code}{reason}"
