"""A handle's status: the health and readiness of its resources, and its summary. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from tidewheel.objects.codec import Json
from tidewheel.pools._desired import Waiting
from tidewheel.pools._marks import is_deleting, present
from tidewheel.pools._mirror import state_of
from tidewheel.pools._obstacles import AWAITS_CLAIM, Obstacle, blaming
from tidewheel.pools._parameters import static_defaults
from tidewheel.pools._scenes import Scene, title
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


def judged(scene: Scene, slot: Slot) -> tuple[Json, Obstacle | None]:
    """The entry's status, and why it is not ready."""
    healthy: bool | None = None
    ready: bool | None = False
    found = None if slot.obstacle else Obstacle("ResourceMissing", "It does not exist yet.", stalled=False)
    if not slot.is_known or (slot.live and not slot.provider):
        healthy, ready = slot.before.get("healthy"), slot.before.get("ready")
    elif slot.live and slot.provider:
        healthy, _ = _check(scene, slot.provider, "healthCheck", slot.live)
        ready, failure = (False, "") if healthy is False else _check(scene, slot.provider, "readinessCheck", slot.live)
        if healthy is False:
            found = Obstacle("Unhealthy", "Its healthCheck is false.")
        elif ready is False or failure:
            found = Obstacle("NotReady", f"Its readinessCheck {failure or 'is false.'}", stalled=False)
        else:
            found = (
                Obstacle("ResourceMissing", "It is being deleted.", stalled=False) if is_deleting(slot.live) else None
            )
    waiting_for = slot.obstacle.waiting_for if isinstance(slot.obstacle, Waiting) else None
    shown = {"name": slot.name, "reference": slot.reference, "healthy": healthy, "ready": ready}
    worst = worst_of([slot.obstacle, found])
    return present({**shown, "waitingFor": waiting_for}), worst and _about(slot, worst)


def overall(values: Sequence[bool | None]) -> bool | None:
    return False if False in values else None if None in values else True


def worst_of(obstacles: Sequence[Obstacle | None]) -> Obstacle | None:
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
        # The full text could quote a Secret's data.
        return None, f"failed: {error.public if live['kind'] == 'Secret' else error}"


def _about(slot: Slot, obstacle: Obstacle) -> Obstacle:
    what = (
        f"{slot.reference['kind']} {slot.reference['name']}"
        if slot.reference
        else f"Resource {slot.name or slot.index}"
    )
    return Obstacle(obstacle.reason, f"{what}: {obstacle.message}", stalled=obstacle.stalled)
