"""What one evaluation may spend.

Work is counted in steps of about a microsecond and paid for before it is done, so the same template on the same data
fails or succeeds however busy the machine is. CPU time is only a backstop for a price that was set too low.
"""

import time
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from tidewheel.pools.templates._errors import refusal
from tidewheel.pools.templates._moment import Moment

T = TypeVar("T")

CHARACTERS_PER_STEP = 32
LONGEST_TEXT = 2 << 20
LARGEST_OUTPUT = 1 << 20
WIDEST_INTEGER = 1024
DEEPEST = 100

_STEPS_BETWEEN_CLOCK_READS = 1000


@dataclass(frozen=True, slots=True)
class Limits:
    steps: int
    cpu_seconds: float
    source_characters: int
    source_tokens: int


TRUSTED = Limits(steps=250_000, cpu_seconds=2.0, source_characters=256 << 10, source_tokens=20_000)
UNTRUSTED = Limits(steps=10_000, cpu_seconds=0.25, source_characters=4096, source_tokens=400)


class Budget:
    """The account of one call of `render` or `holds`, with the variables that it renders on the way."""

    __slots__ = ("_deadline", "_limits", "_next_check", "_owned", "_prepared", "_spent", "moment")

    def __init__(self, moment: Moment, limits: Limits) -> None:
        self.moment = moment
        self._limits = limits
        self._spent = 0.0
        self._next_check: float = _STEPS_BETWEEN_CLOCK_READS
        self._deadline: float | None = None
        self._owned: dict[int, object] = {}
        self._prepared: set[tuple[str, str]] = set()

    def spend(self, steps: float) -> None:
        self._spent += steps
        if self._spent > self._next_check:
            self._check()

    def spend_once(self, purpose: str, source: str, steps: float) -> None:
        """Pay for compiling something that is then cached. The price must not depend on what the cache holds."""
        if (purpose, source) not in self._prepared:
            self._prepared.add((purpose, source))
            self.spend(steps)

    def spend_text(self, characters: int) -> None:
        if characters > LONGEST_TEXT:
            raise refusal("a value is too large")
        if characters > 0:
            self.spend(characters / CHARACTERS_PER_STEP)

    def own(self, value: T) -> T:
        """Let the template change a list or dict that it has just made. Holding it keeps its id from being reused."""
        self._owned[id(value)] = value
        return value

    def require_owned(self, value: Any) -> None:
        if id(value) not in self._owned:
            raise refusal("a template can change only the lists and dicts that it made; use .copy() first")

    def _check(self) -> None:
        now = time.thread_time()
        if self._deadline is None:
            self._deadline = now + self._limits.cpu_seconds
        if self._spent > self._limits.steps or now > self._deadline:
            raise refusal("the evaluation takes too much work")
        self._next_check = min(self._spent + _STEPS_BETWEEN_CLOCK_READS, self._limits.steps)


ACTIVE: ContextVar[Budget] = ContextVar("template_budget")
budget = ACTIVE.get
