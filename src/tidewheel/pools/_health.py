"""A handle's status: the health and readiness of its resources, and its summary. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidewheel.objects.codec import Json, present
from tidewheel.pools._desired import Waiting
from tidewheel.pools._marks import is_deleting
from tidewheel.pools._mirror import state_of
from tidewheel.pools._obstacles import AWAITS_CLAIM, Obstacle, blaming
from tidewheel.pools._parameters import static_defaults
from tidewheel.pools._scenes import Scene, cause_of, title
from tidewheel.pools.templates import TemplateError


@dataclass
class Slot:
    """One entry of a handle, during one pass."""

    index: int
    name: str | None
    provider: Json | None
    reference: Json | None
    before: Json
    """What the status said of it."""
    live: Json | None = None
    obstacle: Obstacle | None = None
    is_known: bool = True
    """False if the server would not say whether the object exists."""


class Verdict(NamedTuple):
    healthy: bool | None
    ready: bool | None
    obstacle: Obstacle | None = None
    remark: str = ""


def progress(scene: Scene, slots: Sequence[Slot], obstacle: Obstacle | None) -> tuple[Json, Obstacle | None, str]:
    """The fields of the status, why the handle is not ready, and what else is wrong. `obstacle` is the handle's own."""
    shown, obstacles, remarks = [], [obstacle], []
    for slot, own in zip(slots, _root_causes(slots), strict=True):
        verdict = _judged(scene, slot)
        waiting_for = slot.obstacle.waiting_for if isinstance(slot.obstacle, Waiting) else None
        entry = {"name": slot.name, "reference": slot.reference, "waitingFor": waiting_for}
        shown.append(present({**entry, "healthy": verdict.healthy, "ready": verdict.ready}))
        if (worst := _worst_of([own, verdict.obstacle])) is not None:
            obstacles.append(Obstacle(worst.reason, f"{_title(slot)}: {worst.message}", stalled=worst.stalled))
        if verdict.remark:
            remarks.append(f"{_title(slot)}: {verdict.remark}")
    outcome = {name: _overall([each.get(name) for each in shown]) for name in ("healthy", "ready")}
    if obstacle is not None and not shown:
        outcome = {"healthy": None, "ready": False}
    return {**outcome, "resources": shown}, _worst_of(obstacles), " ".join(remarks)


def _root_causes(slots: Sequence[Slot]) -> Iterator[Obstacle | None]:
    """To wait for a resource that needs a claim is to wait for a claim. Such a handle is as warm as it can be."""
    need_a_claim: set[int] = set()
    for slot in slots:
        obstacle = slot.obstacle
        if isinstance(obstacle, Waiting) and (obstacle.reason == AWAITS_CLAIM or obstacle.missing in need_a_claim):
            need_a_claim.add(slot.index)
            obstacle = Obstacle(AWAITS_CLAIM, obstacle.message, stalled=False)
        yield obstacle


def _judged(scene: Scene, slot: Slot) -> Verdict:
    missing = None if slot.obstacle else Obstacle("ResourceMissing", "It does not exist yet.", stalled=False)
    if not slot.is_known or (slot.live and not slot.provider):
        return Verdict(slot.before.get("healthy"), slot.before.get("ready"), missing)
    if not slot.live or not slot.provider:
        return Verdict(None, False, missing)
    healthy, trouble = _check(scene, slot.provider, "healthCheck", slot.live)
    if healthy is False:
        return Verdict(False, False, Obstacle("Unhealthy", "Its healthCheck is false."))
    ready, failure = _check(scene, slot.provider, "readinessCheck", slot.live)
    obstacle = None
    if ready is False or failure:
        obstacle = Obstacle("NotReady", f"Its readinessCheck {failure or 'is false.'}", stalled=False)
    elif is_deleting(slot.live):
        obstacle = Obstacle("ResourceMissing", "It is being deleted.", stalled=False)
    return Verdict(healthy, ready, obstacle, trouble and f"Its healthCheck {trouble}")


def _overall(values: Sequence[bool | None]) -> bool | None:
    return False if False in values else None if None in values else True


def _worst_of(obstacles: Sequence[Obstacle | None]) -> Obstacle | None:
    return min(filter(None, obstacles), key=lambda each: (not each.stalled, each.reason == AWAITS_CLAIM), default=None)


def summary(scene: Scene, provider: Json, slots: Sequence[Slot]) -> Json:
    assert scene.handle is not None
    entries = zip(scene.handle["spec"].get("resources") or (), slots, strict=True)
    values = {
        **static_defaults(provider),
        **scene.parameter_values,
        "resource_claim": None,
        "resource_handle": scene.handle_data,
        "resources": [{**entry, "state": slot.live and state_of(slot.live)} for entry, slot in entries],
    }
    with blaming(f"{title(provider)}, statusSummaryTemplate"):
        result: Json = scene.scope(provider, values).render(provider["spec"]["statusSummaryTemplate"])
        return result


def _check(scene: Scene, provider: Json, field: str, live: Json) -> tuple[bool | None, str]:
    if not (expression := provider["spec"].get(field)):
        return None, ""
    try:
        return scene.scope(provider, {**live, "resource_handle": scene.handle_data}).holds(expression), ""
    except TemplateError as error:
        return None, f"failed: {cause_of(error, [live])}"


def _title(slot: Slot) -> str:
    if slot.reference is None:
        return f"Resource {slot.name or slot.index}"
    return f"{slot.reference['kind']} {slot.reference['name']}"
