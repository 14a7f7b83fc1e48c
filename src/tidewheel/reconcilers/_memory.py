"""What is remembered of an object between its passes. To lose it costs one more pass and nothing else."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tidewheel.objects.records import Record
from tidewheel.reconcilers._measures import Metric


@dataclass(slots=True)
class Extras:
    """Apart from `Memory`, since most objects have none."""

    memos: dict[Callable[[], Any], Any] = field(default_factory=dict)
    gauges: set[tuple[Metric, tuple[str, ...]]] = field(default_factory=set)
    """The series that its passes have set, which are another replica's to report once the object is."""
    resting_until: float = 0.0


class Memory:
    __slots__ = (
        "changed",
        "children",
        "dirty",
        "due",
        "extras",
        "failures",
        "inherited",
        "lost",
        "priority",
        "pruned",
        "seen",
        "stalled",
        "stray",
        "uid",
    )

    def __init__(self, uid: str) -> None:
        self.uid = uid
        self.seen = ""
        """The version that the last pass began with, or that its own writes made of that."""
        self.dirty = True
        self.changed: set[Any] | None = None
        """The children of which events have come since."""
        self.children: array[int] | None = None
        self.due: float | None = None
        self.extras: Extras | None = None
        self.failures = 0
        self.inherited = False
        """Whether it was found in the first list, and may hold a finalizer that is no longer needed."""
        self.lost = 0
        """How many of its children have gone since it was last seen to exist."""
        self.pruned: tuple[int, ...] = ()
        self.priority: int | None = None
        self.stalled: int | str | None = None
        """The generation, or for a kind without any the version, at which a terminal error was raised."""
        self.stray: Record | None = None
        """Its last state, if it left the selector with our finalizer on."""
