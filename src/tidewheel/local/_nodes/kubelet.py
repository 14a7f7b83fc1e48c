"""The status and the Events that a kubelet would report, worked out from the pod, what it lacks, and the time.

It reports the states in which a pod rests, and leaves out most of those that a real one only passes through.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from ipaddress import IPv4Network
from typing import NamedTuple

from tidewheel.local._nodes.annotation import Simulation, read_simulation
from tidewheel.local._nodes.references import Missing
from tidewheel.objects.codec import Json
from tidewheel.objects.times import format_timestamp

# Set aside for tests of network equipment (RFC 2544), so that whoever dials a pod is unlikely to reach a real host.
_ADDRESSES = IPv4Network("198.18.0.0/15")
_FIRST_BACKOFF, _LONGEST_BACKOFF = 10, 300
_TERMINATED, _NEVER_STARTED = 143, 137
_EXIT_REASONS = {0: "Completed", _NEVER_STARTED: "ContainerStatusUnknown"}


class Event(NamedTuple):
    """An Event to post about a pod."""

    type: str
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class ContainerState:
    """The state of one container. It is running unless it is `waiting` or has an `exit_code`."""

    ready: bool = False
    exit_code: int | None = None
    waiting: tuple[str, str] | None = None
    """A reason and a message."""
    restarts: int = 0
    events: tuple[Event, ...] = ()
    """What to post when the container comes into this state, besides the Events of its start."""
    changes_in: float | None = None
    """Seconds until the next state, if time alone brings one."""


@dataclass(frozen=True, slots=True)
class PodState:
    """The state of a simulated pod at one moment."""

    phase: str
    containers: dict[str, ContainerState]
    """By name, the init containers too."""
    has_sandbox: bool = True

    @property
    def changes_in(self) -> float | None:
        """Seconds until the next state, if time alone brings one."""
        return min((each.changes_in for each in self.containers.values() if each.changes_in is not None), default=None)


_READY = ContainerState(ready=True)
_INITIALIZED = ContainerState(ready=True, exit_code=0)
_AWAITS_INIT = ContainerState(waiting=("PodInitializing", ""))


def has_ended(pod: Json) -> bool:
    """Tell whether the pod has succeeded or failed."""
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def state_of(pod: Json, age: float, missing: Missing) -> PodState:
    """Return the state that the pod should be in, `age` seconds after it could first start."""
    inits, mains = pod["spec"].get("initContainers", []), pod["spec"]["containers"]
    if pod["metadata"].get("deletionTimestamp"):
        return _stopped(pod)
    if missing.volumes:
        text = 'MountVolume.SetUp failed for volume "{}" : {}'
        events = tuple(Event("Warning", "FailedMount", text.format(*each)) for each in missing.volumes.items())
        states = {
            each["name"]: _AWAITS_INIT if inits else ContainerState(waiting=("ContainerCreating", ""))
            for each in (*inits, *mains)
        }
        states[mains[0]["name"]] = replace(states[mains[0]["name"]], events=events)
        return PodState("Pending", states, has_sandbox=False)
    # A pod that has run cannot go back to Pending.
    simulation, phase = read_simulation(pod), pod["status"].get("phase", "Pending")
    states = {each["name"]: _AWAITS_INIT for each in (*inits, *mains)}
    for container in inits:
        usual = _READY if _is_sidecar(container) else _INITIALIZED
        own = simulation if simulation.in_init and container is inits[0] else Simulation()
        state = states[container["name"]] = _fault(pod, container, own, age, missing) or usual
        if state is not usual:
            return _ended(pod, "Failed", states) if state.exit_code else PodState(phase, states)
    own = Simulation() if simulation.in_init else simulation
    usual = ContainerState(exit_code=0) if "Job" in _owners(pod) and phase == "Running" else _READY
    running = [_fault(pod, container, own, age, missing) or usual for container in mains]
    states.update(zip((each["name"] for each in mains), running, strict=True))
    if all(each.exit_code is not None for each in running):
        return _ended(pod, "Failed" if any(each.exit_code for each in running) else "Succeeded", states)
    return PodState(phase if any(each.waiting and not each.restarts for each in running) else "Running", states)


def _fault(pod: Json, container: Json, simulation: Simulation, age: float, missing: Missing) -> ContainerState | None:
    """Return the state of a container that does not simply start and do its work."""
    if simulation.fault == "unpullable":
        image = f'image "{container["image"]}"'
        events = (
            Event("Normal", "Pulling", f"Pulling {image}"),
            Event("Warning", "Failed", f"Failed to pull {image}: simulated failure"),
            Event("Normal", "BackOff", f"Back-off pulling {image}"),
        )
        return ContainerState(waiting=("ImagePullBackOff", f"Back-off pulling {image}"), events=events)
    if error := simulation.error or missing.containers.get(container["name"]):
        refused = (_pulled(container), Event("Warning", "Failed", f"Error: {error}"))
        return ContainerState(waiting=("CreateContainerConfigError", error), events=refused)
    if age < simulation.delay:
        unhealthy = Event("Warning", "Unhealthy", "Readiness probe failed: simulated delay")
        return ContainerState(events=(unhealthy,) * ("readinessProbe" in container), changes_in=simulation.delay - age)
    if simulation.fault not in ("crash", "fail"):
        return None
    policy = container.get("restartPolicy") or pod["spec"]["restartPolicy"]
    # A ReplicaSet replaces failed pods without any pause, so one whose template said "fail" would never rest.
    if policy == "Never" or (simulation.fault == "fail" and not (_owners(pod) and policy == "Always")):
        return ContainerState(exit_code=1)
    return _crash_loop(pod, container, age - simulation.delay)


def _crash_loop(pod: Json, container: Json, elapsed: float) -> ContainerState:
    restarts, pause = 1, _FIRST_BACKOFF
    while elapsed >= pause:
        restarts, elapsed, pause = restarts + 1, elapsed - pause, min(pause * 2, _LONGEST_BACKOFF)
    what = f"restarting failed container {container['name']} in pod {pod['metadata']['name']}"
    return ContainerState(
        waiting=("CrashLoopBackOff", f"back-off {pause}s {what}"),
        restarts=restarts,
        events=(Event("Warning", "BackOff", f"Back-off {what}"),),
        changes_in=math.ceil(pause - elapsed),
    )


def _ended(pod: Json, phase: str, states: dict[str, ContainerState]) -> PodState:
    """Return the state of a pod whose work is over, with the sidecars that were running stopped."""
    sidecars = filter(_is_sidecar, pod["spec"].get("initContainers", ()))
    stopped = {each["name"]: _killed(each["name"], 0) for each in sidecars if states[each["name"]] is _READY}
    return PodState(phase, states | stopped, has_sandbox=False)


def _stopped(pod: Json) -> PodState:
    """Return the last state of a deleted pod. Its containers end in good order, except that a Job's are cut short."""
    known, states = _statuses(pod["status"]), {}
    for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
        name, status = container["name"], known.get(container["name"], {})
        if "running" in status.get("state", {}):
            states[name] = _killed(name, _TERMINATED if "Job" in _owners(pod) else 0)
        else:
            ended = status.get("state", {}).get("terminated") or status.get("lastState", {}).get("terminated", {})
            states[name] = ContainerState(status.get("ready", False), ended.get("exitCode", _NEVER_STARTED))
    has_failed = any(states[each["name"]].exit_code for each in pod["spec"]["containers"])
    return PodState("Failed" if has_failed else "Succeeded", states, has_sandbox=False)


def _killed(name: str, exit_code: int) -> ContainerState:
    return ContainerState(exit_code=exit_code, events=(Event("Normal", "Killing", f"Stopping container {name}"),))


def _pulled(container: Json) -> Event:
    return Event("Normal", "Pulled", f'Container image "{container["image"]}" already present on machine')


def _is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def _owners(pod: Json) -> list[str]:
    return [owner["kind"] for owner in pod["metadata"].get("ownerReferences", ()) if owner.get("controller")]


def _statuses(status: Json) -> dict[str, Json]:
    return {
        each["name"]: each for key in ("initContainerStatuses", "containerStatuses") for each in status.get(key, ())
    }


def status_for(pod: Json, state: PodState, now: datetime) -> Json:
    """Return the pod's status for this state. It equals the stored status if the pod is in that state already."""
    spec, old, stamp = pod["spec"], pod["status"], format_timestamp(now)
    status, known = {**old, "phase": state.phase, "startTime": old.get("startTime", stamp)}, _statuses(old)
    for field, key in (("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")):
        if field in spec:
            status[key] = [
                _container_status(pod, each, state.containers[each["name"]], known.get(each["name"], {}), stamp)
                for each in spec[field]
            ]
    if "podIP" not in old and (state.has_sandbox or any("containerID" in each for each in _statuses(status).values())):
        # No two writes have the same version, so addresses repeat only once the range has gone round.
        address = str(_ADDRESSES[int(pod["metadata"]["resourceVersion"]) % _ADDRESSES.num_addresses])
        status |= {"podIP": address, "podIPs": [{"ip": address}]}
    return with_conditions(pod, status, _conditions(pod, state), now)


def events_for(pod: Json, state: PodState, status: Json) -> Iterator[Event]:
    """Yield the Events of the step from the pod's stored status to this one."""
    before, after = _statuses(pod["status"]), _statuses(status)
    for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
        name = container["name"]
        if after[name].get("containerID") != before.get(name, {}).get("containerID"):
            yield _pulled(container)
            yield Event("Normal", "Created", f"Created container: {name}")
            yield Event("Normal", "Started", f"Started container {name}")
        if after[name] != before.get(name):
            yield from state.containers[name].events


def with_conditions(pod: Json, status: Json, conditions: list[Json], now: datetime) -> Json:
    """Return the status with these pod conditions set, and those of other writers kept."""
    by_type = {each["type"]: each for each in status.get("conditions", ())}
    for condition in conditions:
        old = by_type.get(condition["type"], {})
        since = old.get("lastTransitionTime") if old.get("status") == condition["status"] else None
        times = {"lastProbeTime": None, "lastTransitionTime": since or format_timestamp(now)}
        by_type[condition["type"]] = condition | times
    status = {**status, "conditions": list(by_type.values())}
    if generation := pod["metadata"].get("generation"):
        status["observedGeneration"] = generation
    return status


def _conditions(pod: Json, state: PodState) -> list[Json]:
    inits = pod["spec"].get("initContainers", [])

    def unready(containers: list[Json], reason: str, what: str) -> Json | None:
        names = " ".join(each["name"] for each in containers if not state.containers[each["name"]].ready)
        return {"status": "False", "reason": reason, "message": f"containers with {what}: [{names}]"} if names else None

    met: Json = {"status": "True"}
    passed = {each["type"] for each in pod["status"].get("conditions", ()) if each["status"] == "True"}
    initialized = (
        unready([] if "Initialized" in passed else inits, "ContainersNotInitialized", "incomplete status") or met
    )
    lasting = [*filter(_is_sidecar, inits), *pod["spec"]["containers"]]
    containers = whole = unready(lasting, "ContainersNotReady", "unready status") or met
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", ())]
    # A kubelet leaves the conditions of a pod that is deleted before it has started.
    was_pending = pod["status"].get("phase") == "Pending"
    if state.phase == "Succeeded":
        initialized = met | {"reason": "PodCompleted"}
        containers = whole = {"status": "False", "reason": "PodCompleted"}
    elif state.phase == "Failed" and not (pod["metadata"].get("deletionTimestamp") and was_pending):
        containers = whole = {"status": "False", "reason": "PodFailed"}
    elif containers is met and (closed := [gate for gate in gates if gate not in passed]):
        whole = {"status": "False", "reason": "ReadinessGatesNotReady", "message": f"waiting for {', '.join(closed)}"}
    return [
        {"type": "PodReadyToStartContainers", "status": str(state.has_sandbox)},
        {"type": "Initialized", **initialized},
        {"type": "Ready", **whole},
        {"type": "ContainersReady", **containers},
        {"type": "PodScheduled", **met},
    ]


def _container_status(pod: Json, container: Json, state: ContainerState, old: Json, stamp: str) -> Json:
    was, last = old.get("state", {}), old.get("lastState", {})
    restarts = max(state.restarts, old.get("restartCount", 0))
    if restarts > old.get("restartCount", 0):
        last = _terminated(1, stamp, stamp)
    started = was.get("running", {}).get("startedAt", stamp)
    if state.waiting:
        current = {
            "waiting": {key: text for key, text in zip(("reason", "message"), state.waiting, strict=True) if text}
        }
    elif state.exit_code is not None:
        current = was if "terminated" in was else _terminated(state.exit_code, started, stamp)
    else:
        current = {"running": {"startedAt": started}}
    status = {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": state.ready,
        "started": "running" in current,
        "restartCount": restarts,
        "state": current,
        "lastState": last,
    }
    if restarts or not (state.waiting or state.exit_code == _NEVER_STARTED):
        status["containerID"] = f"simulated://{pod['metadata']['uid']}-{container['name']}-{restarts}"
    return status


def _terminated(code: int, started: str, finished: str) -> Json:
    reason = _EXIT_REASONS.get(code, "Error")
    return {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": finished}}
