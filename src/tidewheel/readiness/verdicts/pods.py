"""The rule for pods, which names the container that holds one up."""

from collections.abc import Iterable

from tidewheel.readiness.verdicts.verdict import Verdict, failed, progressing, ready
from tidewheel.readiness.verdicts.view import Body, ObjectView, RuleInputs, mapping, mappings, number, text

_MAY_HEAL = frozenset(
    {
        "CrashLoopBackOff",
        "CreateContainerConfigError",
        "CreateContainerError",
        "ErrImageNeverPull",
        "ErrImagePull",
        "ImageInspectError",
        "ImagePullBackOff",
        "InvalidImageName",
        "PostStartHookError",
        "RegistryUnavailable",
        "RunContainerError",
        "SignatureValidationFailed",
    }
)


def assess_pod(view: ObjectView, _: RuleInputs) -> Verdict:
    """A pod is ready when it has succeeded, or is running with a true Ready condition."""
    if view.phase == "Succeeded":
        return ready("Succeeded", "it has finished")
    if view.phase == "Running" and view.condition("Ready", "True"):
        return ready("Ready", "it is running and ready")
    stopped = stopped_sidecars(view)
    statuses = mappings(view.status.get("initContainerStatuses")) + mappings(view.status.get("containerStatuses"))
    containers = [each for each in statuses if text(each.get("name")) not in stopped]
    exits = (_describe_exit(container, "state") for container in containers)
    if view.phase == "Failed":
        reason = text(view.status.get("reason"))
        message = text(view.status.get("message")) or next(filter(None, exits), reason or "its phase is Failed")
        return failed("Evicted" if reason == "Evicted" else "PodFailed", message)
    # Under the policy Always, a container that keeps ending is in a crash loop even if its exit code is 0.
    lasting = mappings(view.status.get("containerStatuses")) if view.spec.get("restartPolicy") == "Always" else []
    for container in containers:
        if verdict := _container_fault(container, must_last=container in lasting):
            return verdict
    if stopped:
        return progressing("NotReady", f"{next(filter(None, exits), 'its work is done')}; its sidecars are stopping")
    if unscheduled := view.condition("PodScheduled", "False"):
        if unscheduled.reason == "Unschedulable":
            return progressing("Unschedulable", unscheduled.message or "no node fits it", may_heal=True)
        return progressing("Pending", str(unscheduled))
    if view.phase == "Running":
        return progressing("NotReady", view.describe("Ready"))
    if view.phase == "Unknown":
        return progressing("NotReady", "its node does not report on it")
    return progressing("Pending", "it is starting" if view.spec.get("nodeName") else "it has no node yet")


def awaits_sandbox(pod: ObjectView) -> bool:
    """Whether a node has taken the pod, and has yet to report its volumes mounted and its network set up."""
    return pod.phase == "Pending" and pod.condition("PodReadyToStartContainers", "False") is not None


def assess_mounts(pod: ObjectView, events: Iterable[Body]) -> Verdict | None:
    """Tell from a pod's Events whether a volume holds it up, as one of a missing Secret does. Its status never says."""
    uid = pod.metadata.get("uid")
    own = {text(each.get("reason")): each for each in events if mapping(each.get("involvedObject")).get("uid") == uid}
    # Images are pulled only once the volumes are mounted, and the status may not change until the pull is over.
    if "FailedMount" not in own or "Pulling" in own or "Pulled" in own:
        return None
    return progressing("FailedMount", text(own["FailedMount"].get("message")), may_heal=True)


def stopped_sidecars(pod: ObjectView) -> set[str]:
    """The names of a pod's sidecars, if its work has ended. The kubelet then kills them, so their exits say nothing."""
    inits = mappings(pod.spec.get("initContainers"))
    sidecars = {text(each.get("name")) for each in inits if each.get("restartPolicy") == "Always"}
    if not sidecars:
        return sidecars
    codes = {
        text(each.get("name")): number(ended.get("exitCode")) or 0
        for key in ("initContainerStatuses", "containerStatuses")
        for each in mappings(pod.status.get(key))
        if text(each.get("name")) not in sidecars and (ended := mapping(mapping(each.get("state")).get("terminated")))
    }
    policy = "Never" if pod.phase == "Failed" else pod.spec.get("restartPolicy")
    main = [codes.get(text(each.get("name"))) for each in mappings(pod.spec.get("containers"))]
    if policy == "Never":
        over = None not in main or any(codes.get(text(each.get("name"))) for each in inits)
    else:
        over = policy == "OnFailure" and all(code == 0 for code in main)
    return sidecars if over else set()


def _container_fault(container: Body, *, must_last: bool) -> Verdict | None:
    waiting = mapping(mapping(container.get("state")).get("waiting"))
    reason, detail = text(waiting.get("reason")), text(waiting.get("message"))
    if reason in _MAY_HEAL:
        message = _describe_exit(container, "lastState", must_last) if reason == "CrashLoopBackOff" else ""
        message = message or f"container {text(container.get('name'))}: {detail or reason}"
        return progressing(reason, message, may_heal=True)
    # For part of each turn of a crash loop, the kubelet reports the exit rather than the back-off.
    if number(container.get("restartCount")) and (message := _describe_exit(container, "state", must_last)):
        return progressing("CrashLoopBackOff", message, may_heal=True)
    return None


def _describe_exit(container: Body, state: str, must_last: bool = False) -> str:
    """Describe the container's exit, if that was a failure. For one that `must_last`, every exit is."""
    ended = mapping(mapping(container.get(state)).get("terminated"))
    code = number(ended.get("exitCode"))
    if code is None or not (code or must_last):
        return ""
    reason = f" ({ended['reason']})" if text(ended.get("reason")) else ""
    return f"container {text(container.get('name'))} exited with code {code}{reason}"
