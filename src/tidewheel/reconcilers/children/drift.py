"""Decides whether to put back the fields of a child that someone else has changed.

A person's edit is put back. A field that another controller keeps setting is yielded to it, since putting it back would
never end. A controller is told from a person by its field manager's name, and by changing the field again each time.

The changed fields are found by `ManagedFields.lost_fields` in `objects/managed_fields.py`, which `context/applier.py`
calls.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tidewheel.objects.backoff import backoff
from tidewheel.objects.codec import canonical_json
from tidewheel.objects.managed_fields import FieldManager, FieldPath, LostField, contains

# Their first write is believed: they change only what it is their job to decide, such as autoscaled replicas.
_BUILTIN_CONTROLLERS = {
    "cloud-controller-manager",
    "clusterrole-aggregation-controller",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
}
# The tools that people edit with. A browser and Lens give the name of their HTTP client.
_INTERACTIVE_TOOLS = re.compile(r"kubectl.*|oc|k9s|dashboard|headlamp|Mozilla|node-fetch")
_MAX_OF_ONE_VALUE, _MAX_OF_ANY_VALUE, _MAX_OF_SCALING = 3, 7, 1
"""How many repairs in a row may undo one manager's change before the field is yielded to it."""
_REPAIRS_AT_ONCE = 5
_MAX_DELAY = 60.0
_REPEATS_FORGOTTEN_AFTER = 3600.0


class RepairPlan(NamedTuple):
    """Which lost fields are left to other managers, and which are put back."""

    yielded: list[LostField]
    repairs: list[LostField]
    delay: float
    """The seconds until the repairs are due."""


class _Repairs(NamedTuple):
    """How often one field has been put back lately."""

    last: float
    times: int
    holder: FieldManager | None
    value: int
    """A hash of the value that the last repair undid."""
    of_holder: int
    """How many repairs in a row undid a change by that manager."""
    of_value: int
    """How many of those undid that very value."""


@dataclass(slots=True)
class Drift:
    """The recent repairs of one child."""

    _repairs: dict[FieldPath, _Repairs] = field(default_factory=dict)
    _rewritten: frozenset[tuple[FieldPath, int]] = frozenset()

    def plan(
        self, lost: Iterable[LostField], was_yielded: Callable[[LostField], bool], is_changed: bool, now: float
    ) -> RepairPlan:
        """Decide about each lost field. `is_changed` if the configuration is new, so that a lost field may be too."""
        yielded, repairs = [], []
        for each in lost:
            if _is_held_by_controller(each) and (
                was_yielded(each) or (not is_changed and self._should_yield(each, now))
            ):
                yielded.append(each)
            elif (each.path, _value_hash(each)) not in self._rewritten:
                repairs.append(each)
        delay = 0.0 if is_changed else min((self._delay(each, now) for each in repairs), default=0)
        return RepairPlan(yielded, repairs, delay)

    def record_repairs(self, repaired: Iterable[LostField], still_lost: Collection[LostField], now: float) -> None:
        """Count the repairs. A field that is lost even in the reply to an apply is one that the server rewrites."""
        self._rewritten = frozenset((each.path, _value_hash(each)) for each in still_lost)
        for each in repaired:
            before = self._repairs.get(each.path)
            times = before.times if before is not None and now - before.last < 2 * _MAX_DELAY else 0
            of_holder, of_value = self._repeats(each, now)
            self._repairs[each.path] = _Repairs(
                now, times + 1, each.holder, _value_hash(each), of_holder + 1, of_value + 1
            )

    def _should_yield(self, lost: LostField, now: float) -> bool:
        assert lost.holder is not None
        of_holder, of_value = self._repeats(lost, now)
        most = _MAX_OF_SCALING if lost.holder.subresource == "scale" else _MAX_OF_ANY_VALUE
        is_insistent = lost.holder.name in _BUILTIN_CONTROLLERS or of_holder >= most or of_value >= _MAX_OF_ONE_VALUE
        return is_insistent and lost.live != lost.wanted

    def _repeats(self, lost: LostField, now: float) -> tuple[int, int]:
        before = self._repairs.get(lost.path)
        if before is None or before.holder != lost.holder or now - before.last >= _REPEATS_FORGOTTEN_AFTER:
            return 0, 0
        return before.of_holder, before.of_value if before.value == _value_hash(lost) else 0

    def _delay(self, lost: LostField, now: float) -> float:
        before = self._repairs.get(lost.path)
        if before is None or before.times < _REPAIRS_AT_ONCE:
            return 0.0
        return max(0.0, before.last + backoff(before.times - _REPAIRS_AT_ONCE + 1, 1.0, _MAX_DELAY) - now)


def is_disputed(yielded: LostField) -> bool:
    """Return whether the other manager overrules what is wanted. Scaling, or filling in a blank, is no such thing."""
    assert yielded.holder is not None
    is_delegated = yielded.holder.name in _BUILTIN_CONTROLLERS or yielded.holder.subresource == "scale"
    return not (is_delegated or yielded.wanted in ("", [], {}) or contains(yielded.live, yielded.wanted))


def _is_held_by_controller(lost: LostField) -> bool:
    return lost.holder is not None and not _INTERACTIVE_TOOLS.fullmatch(lost.holder.name)


def _value_hash(lost: LostField) -> int:
    return hash((lost.holder, canonical_json(lost.live)))
