"""What a replay found."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from tidewheel.testing._replay.faults import KINDS


@dataclass(frozen=True, kw_only=True)
class ReplayReport:
    """Faults are given by their ids. As text, it is a table of counts by kind of fault."""

    possible: tuple[str, ...]
    """All that the clean run gives rise to, chosen or not."""
    passed: tuple[str, ...]
    failed: tuple[str, ...]
    not_struck: tuple[str, ...]
    """Chosen, but the run never came to the write or event in question. They do not count as tried."""
    seconds: float

    def __str__(self) -> str:
        columns = [self.possible, self.passed + self.failed, self.failed, self.not_struck]
        counts = [Counter(id.partition(":")[0] for id in column) for column in columns]
        rows = [_row(kind, (each[kind] for each in counts)) for kind in KINDS if any(each[kind] for each in counts)]
        total = f"{_row('all', map(len, columns))}   in {self.seconds:.0f} s"
        return "\n".join([_row("fault", ("possible", "tried", "failed", "not struck")), *rows, total])


class ReplayFailed(AssertionError):
    """A fault broke the scenario."""

    def __init__(self, message: str, report: ReplayReport) -> None:
        super().__init__(message)
        self.report = report


class NotRepeatable(AssertionError):
    """The scenario fails, or comes out differently from one run to the next, with no fault at all."""


def _row(title: str, cells: Iterable[object]) -> str:
    return f"{title:<10}" + "".join(f"{cell!s:>12}" for cell in cells)
