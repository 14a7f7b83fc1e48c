"""Reads the annotation by which a pod asks to be slow or to fail."""

import re
from dataclasses import dataclass

from tidewheel.objects.codec import Json
from tidewheel.objects.paths import get_path
from tidewheel.objects.times import parse_duration

ANNOTATION = "tidewheel.dev/simulate"

_FAULTS = ("crash", "fail", "unpullable", "unschedulable")
_SLOW = re.compile(r"slow(?:=([0-9]{1,6}(?:\.[0-9]+)?(?:ms|s|m|h)))?")
_DEFAULT_DELAY = 10.0


@dataclass(frozen=True, slots=True)
class Simulation:
    """How a pod should behave on a simulated node."""

    delay: float = 0.0
    """Seconds for which the pod runs unready before it becomes ready, finishes, crashes or fails."""
    fault: str | None = None
    error: str | None = None
    """Why the annotation cannot be followed."""
    in_init: bool = False
    """Whether the delay and the fault are those of the first init container, and not of the pod's own containers."""


def read_simulation(pod: Json) -> Simulation:
    """Parse the pod's annotation. A pod without one becomes ready at once."""
    delay, fault, in_init = 0.0, None, False
    for word in get_path(pod, ("metadata", "annotations", ANNOTATION), "").replace(",", " ").split():
        if slow := _SLOW.fullmatch(word):
            delay = parse_duration(slow[1]) if slow[1] else _DEFAULT_DELAY
        elif word in _FAULTS and fault is None:
            fault = word
        elif word == "init" and pod["spec"].get("initContainers"):
            in_init = True
        else:
            faults = f"at most one of {', '.join(_FAULTS)}"
            advice = f"use slow, a delay such as slow=30s, {faults}, and init if the pod has an init container"
            return Simulation(error=f"cannot follow {word[:50]!r} in the annotation {ANNOTATION}: {advice}")
    return Simulation(delay, fault, in_init=in_init)
