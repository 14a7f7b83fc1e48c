"""Finds our own container among a pod's sidecars, and reads its state. No I/O.

An admission webhook may put a sidecar anywhere in a pod, so the position of a container decides only where nothing else
does.
"""

from collections.abc import Sequence
from pathlib import PurePosixPath

from tidewheel.helpers import Json, dig
from tidewheel.lifecycle.resources import annotations_of

RUNNER_CONTAINER = "runner"

_OPERATOR_CONTAINER = "operator"
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_STUCK_REASONS = frozenset(
    {"CrashLoopBackOff", "ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName"}
)


def runner_index(containers: Sequence[Json]) -> int:
    """The position of the runner among candidates: that of the one named `runner`, or else the first."""
    return next((index for index, each in enumerate(containers) if each.get("name") == RUNNER_CONTAINER), 0)


def token_variable(pod: Json) -> Json:
    """The runner's entry for RUNNER_TOKEN, which is empty if the pod has none."""
    return _token_entry(_runner_container(pod))


def runner_state(pod: Json) -> Json:
    """The `state` of the runner's container, which is empty until the kubelet reports it."""
    name, statuses = _runner_container(pod)["name"], dig(pod, "status", "containerStatuses") or ()
    return next((each.get("state") or {} for each in statuses if each["name"] == name), {})


def stuck_reason(pod: Json) -> str | None:
    """Why the runner does not start, if its container or one that must start before it keeps failing."""
    state = runner_state(pod)
    if (reason := dig(state, "waiting", "reason")) in _STUCK_REASONS:
        return str(reason)
    for each in () if "running" in state else dig(pod, "status", "initContainerStatuses") or ():
        if (reason := dig(each, "state", "waiting", "reason")) in _STUCK_REASONS:
            return f"{reason} in the container {each['name']}"
    return None


def has_ended(pod: Json) -> bool:
    """Whether a pod's runner has ended for good."""
    return end_reason(pod) is not None


def end_reason(pod: Json) -> str | None:
    """How a pod's runner has ended for good, if it has. A sidecar can keep the pod `Running` after that."""
    status = pod.get("status") or {}
    if status.get("phase") in ("Succeeded", "Failed"):
        return str(status.get("reason") or status["phase"])
    container, code = _runner_container(pod), dig(runner_state(pod), "terminated", "exitCode")
    if code is None or container.get("restartPolicyRules"):
        return None
    policy = container.get("restartPolicy") or pod["spec"].get("restartPolicy")
    return f"its runner exited with code {code}" if policy == "Never" or (policy == "OnFailure" and not code) else None


def operator_image(pod: Json) -> str:
    """The image of the operator's container in its own pod, which the chart or a person may have written."""

    def rank(container: Json) -> tuple[bool, ...]:
        program, *_ = container.get("command") or [""]
        names_module = any(word.endswith("tidewheel.lifecycle") for word in container.get("args") or ())
        return (
            PurePosixPath(program).name == "tidewheel" or names_module,
            container["name"] == _OPERATOR_CONTAINER,
            container["name"] == annotations_of(pod).get(_DEFAULT_CONTAINER),
        )

    return str(max(pod["spec"]["containers"], key=rank)["image"])


def _runner_container(pod: Json) -> Json:
    """The container that has the token. Its name is the template's choice, so that only settles a tie."""
    containers: list[Json] = pod["spec"]["containers"]
    candidates = [each for each in containers if _token_entry(each)] or containers
    return candidates[runner_index(candidates)]


def _token_entry(container: Json) -> Json:
    # Of two entries the last counts, as for the kubelet.
    return next((entry for entry in reversed(container.get("env") or ()) if entry["name"] == "RUNNER_TOKEN"), {})
