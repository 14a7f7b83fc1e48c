"""The state of a whole wait, and the decision to end it. There is no I/O here, and the time is an argument."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tidewheel.objects.durations import format_duration
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.readiness._policy import Policy
from tidewheel.readiness._results import Finding, Outcome, Progress
from tidewheel.readiness._tally import NOT_LISTED, Row, Tally
from tidewheel.readiness._targets import Target
from tidewheel.readiness.verdicts import Verdict

_Place: TypeAlias = tuple[Tally, Row]

CHECK_ONCE_LIMIT = 30.0
"""How long the requests of a wait with no timeout may take."""
CATCH_UP = 0.25
"""A resumed watch replays what it missed and marks no end to that, so success is put off for this long."""
STRAGGLERS = 1.0
"""How long a failure waits for the first lists of other targets, so that the report covers them too."""


@dataclass(eq=False, slots=True)
class Feed:
    """One list and watch, and the targets that it serves: by the key of their object, or under None for all."""

    resource: ApiResource
    scope: Scope
    routes: dict[Key | None, list[Tally]] = field(default_factory=dict)


class Board:
    def __init__(self, targets: Iterable[Target], policy: Policy, now: float) -> None:
        self.policy = policy
        self.started = self._now = now
        self._unsatisfied: set[Tally] = set()
        self._unlisted: set[_Place] = set()
        self._behind: dict[Hashable, str | None] = {}
        """The sources that are not current, each with its error if it has one."""
        self._quiet_since: float | None = None
        self._caught_up = -math.inf
        self._troubled: dict[_Place, tuple[str, float]] = {}
        """For each object that has been in a state that may heal, its UID and since when."""
        self._grace_due = math.inf
        self._failures: dict[_Place, Finding] = {}
        self._failed_at = math.inf
        self._dirty: dict[_Place, None] = {}
        self._reported: dict[_Place, Finding] = {}
        self._reported_ready = 0
        self._reported_trouble: str | None = None
        self.tallies = [Tally(target, policy, self._note) for target in dict.fromkeys(targets)]

    @property
    def trouble(self) -> str | None:
        return next(filter(None, self._behind.values()), None)

    def listed(self, feed: Feed, records: Sequence[Record], now: float) -> None:
        self._now = now
        by_key = {record.key: record for record in records}
        for key, tallies in feed.routes.items():
            own = list(records) if key is None else [by_key[key]] if key in by_key else []
            for tally in tallies:
                if tally.replace(feed.resource, own):
                    self._quiet_since = None
        self.forget(feed)

    def changed(self, feed: Feed, record: Record, now: float, *, gone: bool = False) -> None:
        self._now = now
        for tally in (*feed.routes.get(None, ()), *feed.routes.get(record.key, ())):
            if (tally.drop if gone else tally.put)(feed.resource, record):
                self._quiet_since = None

    def fell_behind(self, source: Hashable, error: str | None = None) -> None:
        """What this source last said may no longer be true, so nothing can succeed on the strength of it."""
        self._behind[source] = error or self._behind.get(source)
        self._quiet_since = None

    def resumed(self, source: Hashable, now: float) -> None:
        if source in self._behind:
            self.forget(source)
            self._caught_up = now + CATCH_UP

    def forget(self, source: Hashable) -> None:
        self._behind.pop(source, None)

    def decide(self, now: float) -> Outcome | None:
        """Call this after each batch of changes, and at `next_deadline`."""
        self._now = now
        if now >= self._grace_due:
            self._end_graces(now)
        if self._failures:
            return "failed" if now >= self.next_deadline() or not self._unlisted else None
        if self._unsatisfied or self._behind:
            self._quiet_since = None
        elif self._quiet_since is None:
            self._quiet_since = now
        if now >= self._success_due():
            return "ready"
        checked_once = self.policy.timeout == 0 and not self._unlisted and not self._behind
        return "timeout" if checked_once or now >= self._deadline() else None

    def next_deadline(self) -> float:
        """When `decide` may answer differently although nothing has changed."""
        if self._failures:
            return min(self._deadline(), self._failed_at + STRAGGLERS)
        return min(self._deadline(), self._success_due(), self._grace_due)

    def findings(self) -> tuple[Finding, ...]:
        """In the order of the targets. A failure that ended the wait stands, even if its object has gone since."""
        rows = {tally: dict(tally.findings) for tally in self.tallies}
        for (tally, row), finding in self._failures.items():
            rows[tally][row] = finding
        return tuple(own[row] for tally, own in rows.items() for row in sorted(own, key=tally.rank))

    def take_progress(self) -> Progress | None:
        """What has changed since this was last called, if anything has."""
        changed, removed = [], []
        for place in self._dirty:
            before = self._reported.pop(place, None)
            finding = self._failures.get(place) or place[0].findings.get(place[1])
            if finding is not None and finding.verdict is not NOT_LISTED:
                self._reported[place] = finding
                self._reported_ready += finding.verdict.state == "ready"
                if before is None or before.verdict != finding.verdict:
                    changed.append(finding)
            elif before is not None:
                removed.append(before)
            self._reported_ready -= before is not None and before.verdict.state == "ready"
        self._dirty.clear()
        if not changed and not removed and self.trouble == self._reported_trouble:
            return None
        self._reported_trouble = self.trouble
        total = len(self._reported) + len(self._unlisted)
        return Progress(tuple(changed), tuple(removed), self._reported_ready, total, self.trouble)

    def _deadline(self) -> float:
        return self.started + (self.policy.timeout or CHECK_ONCE_LIMIT)

    def _success_due(self) -> float:
        return math.inf if self._quiet_since is None else max(self._quiet_since + self.policy.settle, self._caught_up)

    def _note(self, tally: Tally, row: Row, finding: Finding | None) -> None:
        place = tally, row
        self._dirty[place] = None
        (self._unsatisfied.discard if tally.satisfied else self._unsatisfied.add)(tally)
        (self._unlisted.add if finding and finding.verdict is NOT_LISTED else self._unlisted.discard)(place)
        if finding is None or finding._seen is None or finding.verdict.state == "ready":
            self._troubled.pop(place, None)
        elif finding.verdict.state == "failed" and self.policy.fail_fast:
            self._fail(place, finding)
        elif finding.verdict.may_heal and self.policy.grace is not None:
            # Only readiness stops the clock: a crash loop looks like an ordinary start for part of each turn.
            uid = finding._seen[1].uid
            if place not in self._troubled or self._troubled[place][0] != uid:
                self._troubled[place] = uid, self._now
            self._grace_due = min(self._grace_due, self._troubled[place][1] + self.policy.grace)

    def _fail(self, place: _Place, finding: Finding) -> None:
        # Kept as it is seen, since a Job with no time to live may fail and go between two decisions.
        self._failures.setdefault(place, finding)
        self._failed_at = min(self._failed_at, self._now)

    def _end_graces(self, now: float) -> None:
        grace, self._grace_due = self.policy.grace or 0.0, math.inf
        for (tally, row), (_, since) in list(self._troubled.items()):
            verdict = tally.findings[row].verdict
            if verdict.may_heal and now >= since + grace:
                message = f"{verdict.message} (not healed within {format_duration(grace)})".lstrip()
                tally.fail(row, Verdict("failed", verdict.reason, message))
                self._fail((tally, row), tally.findings[row])
            elif verdict.may_heal:
                self._grace_due = min(self._grace_due, since + grace)
