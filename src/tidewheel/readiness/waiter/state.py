"""The state of a whole wait, and the decision to end it. There is no I/O here, and the time is an argument."""

import math
from collections.abc import Hashable, Iterable

from tidewheel.objects.records import Record
from tidewheel.objects.times import format_duration
from tidewheel.readiness.targets.target import Target
from tidewheel.readiness.verdicts import Verdict
from tidewheel.readiness.verdicts.uptime import UptimeRule
from tidewheel.readiness.waiter.lookups import Lookup, Lookups
from tidewheel.readiness.waiter.options import WaitOptions
from tidewheel.readiness.waiter.results import Finding, Outcome, Progress
from tidewheel.readiness.waiter.tracker import NOT_LISTED, FindingRef, TargetTracker
from tidewheel.readiness.waiter.watch_plan import TargetWatch

CHECK_ONCE_LIMIT = 30.0
"""How long the requests of a wait with no timeout may take."""
RESUME_DELAY = 0.25
"""A resumed watch replays what it missed and marks no end to that, so success is put off for this long."""
FAILURE_DELAY = 1.0
"""How long a failure waits for the first lists of other targets, so that the report covers them too."""


class WaitState:
    """Takes what the watches see, and decides when the wait has succeeded, failed or timed out."""

    def __init__(self, targets: Iterable[Target], options: WaitOptions, now: float) -> None:
        self.options = options
        self.lookups = Lookups()
        self.started = self._now = now
        self.server_epoch = 0.0
        """What to add to the wait's own time to get the API server's, in which containers' starts are given."""
        self._uptime = UptimeRule(options.min_uptime)
        self._rechecks: dict[FindingRef, float] = {}
        """When each verdict that depends on the time is to be made again."""
        self._recheck_due = math.inf
        self._unsatisfied: set[TargetTracker] = set()
        self._provisional: set[FindingRef] = set()
        self._stale: dict[Hashable, str | None] = {}
        """The watches, kinds and discovery whose data is out of date, each with its error if it has one."""
        self._settled_since: float | None = None
        self._earliest_success = -math.inf
        self._grace_starts: dict[FindingRef, dict[str, float]] = {}
        """Since when an object, and each of its pods, has been in a state that may heal. The inner keys are UIDs."""
        self._grace_due = math.inf
        self._failures: dict[FindingRef, Finding] = {}
        self._failed_at = math.inf
        self._unreported: dict[FindingRef, None] = {}
        self._reported: dict[FindingRef, Finding] = {}
        self._reported_ready = 0
        self._reported_trouble: str | None = None
        self.trackers = [
            TargetTracker(each, options, self.lookups, self._uptime, self._on_finding)
            for each in dict.fromkeys(targets)
        ]

    @property
    def trouble(self) -> str | None:
        """The error of a request that is being retried, if there is one."""
        return next(filter(None, self._stale.values()), None)

    def on_list(self, watch: TargetWatch, records: list[Record], now: float) -> None:
        """Take the whole list of a watch."""
        self._set_time(now)
        by_key = {record.key: record for record in records}
        changes = [tracker.replace(watch.resource, records) for tracker in watch.by_selector]
        for key, trackers in watch.by_name.items():
            changes += [tracker.replace(watch.resource, [by_key[key]] if key in by_key else []) for tracker in trackers]
        if any(changes):
            self._settled_since = None
        self.clear_stale(watch)

    def on_event(self, watch: TargetWatch, record: Record, now: float, *, deleted: bool = False) -> None:
        """Take one event of a watch."""
        self._set_time(now)
        for tracker in (*watch.by_selector, *watch.by_name.get(record.key, ())):
            if (tracker.remove if deleted else tracker.put)(watch.resource, record):
                self._settled_since = None

    def on_resume(self, watch: TargetWatch | Lookup, now: float) -> None:
        """Record that a watch is open. If it was broken, its data counts as current again after `RESUME_DELAY`."""
        if isinstance(watch, Lookup) and not watch.current:
            watch.set_state(current=True)
            self._earliest_success = now + RESUME_DELAY
        elif watch in self._stale:
            self.clear_stale(watch)
            self._earliest_success = now + RESUME_DELAY

    def mark_stale(self, source: Hashable, error: str | None = None) -> None:
        """Hold back success, since what this source last said may no longer be true."""
        self._stale[source] = error or self._stale.get(source)
        self._settled_since = None

    def clear_stale(self, source: Hashable) -> None:
        """Undo `mark_stale`."""
        self._stale.pop(source, None)

    def decide(self, now: float) -> Outcome | None:
        """Return the outcome, or None if the wait goes on. Call this after each batch of changes and at deadlines."""
        self._set_time(now)
        if now >= self._recheck_due:
            self.lookups.outdated.update({ref: None for ref, due in self._rechecks.items() if due <= now})
            self._recheck_due = min((due for due in self._rechecks.values() if due > now), default=math.inf)
        while self.lookups.outdated:
            (tracker, key), _ = self.lookups.outdated.popitem()
            tracker.reevaluate(key)
        if now >= self._grace_due:
            self._expire_grace_periods(now)
        if self._failures:
            return "failed" if now >= self.next_deadline() or not self._provisional else None
        if self._unsatisfied or self._stale:
            self._settled_since = None
        elif self._settled_since is None:
            self._settled_since = now
        if now >= self._success_due():
            return "ready"
        checked_once = self.options.timeout == 0 and not self._provisional and not self._stale
        return "timeout" if checked_once or now >= self._timeout_due() else None

    def next_deadline(self) -> float:
        """When `decide` may answer differently although nothing has changed."""
        if self._failures:
            return min(self._timeout_due(), self._failed_at + FAILURE_DELAY)
        return min(self._timeout_due(), self._success_due(), self._grace_due, self._recheck_due)

    def findings(self) -> tuple[Finding, ...]:
        """All findings, in the order of the targets. A failure that ended the wait stays even if its object went."""
        found = {tracker: dict(tracker.findings) for tracker in self.trackers}
        for (tracker, key), finding in self._failures.items():
            found[tracker][key] = finding
        return tuple(own[key] for tracker, own in found.items() for key in sorted(own, key=tracker.sort_key))

    def take_progress(self) -> Progress | None:
        """Return what has changed since the last call, if anything has."""
        changed, removed = [], []
        for ref in self._unreported:
            before = self._reported.pop(ref, None)
            was_ready = before is not None and before.verdict.state == "ready"
            finding = self._failures.get(ref) or ref[0].findings.get(ref[1])
            if finding is not None and finding.verdict is NOT_LISTED:
                finding = None
            elif finding is not None and finding._provisional and not was_ready:
                # A lookup usually answers at once, so this is news only if it takes back a verdict of ready.
                finding = before
            if finding is not None:
                self._reported[ref] = finding
                self._reported_ready += finding.verdict.state == "ready"
                if before is None or before.verdict != finding.verdict:
                    changed.append(finding)
            elif before is not None:
                removed.append(before)
            self._reported_ready -= was_ready
        self._unreported.clear()
        if not changed and not removed and self.trouble == self._reported_trouble:
            return None
        self._reported_trouble = self.trouble
        total = len(self._reported) + sum(ref not in self._reported for ref in self._provisional)
        return Progress(tuple(changed), tuple(removed), self._reported_ready, total, self.trouble)

    def _set_time(self, now: float) -> None:
        self._now, self._uptime.now = now, now + self.server_epoch

    def _timeout_due(self) -> float:
        return self.started + (self.options.timeout or CHECK_ONCE_LIMIT)

    def _success_due(self) -> float:
        if self._settled_since is None:
            return math.inf
        return max(self._settled_since + self.options.settle, self._earliest_success)

    def _on_finding(self, ref: FindingRef) -> None:
        tracker, finding, grace = ref[0], ref[0].findings.get(ref[1]), self.options.grace
        self._unreported[ref] = None
        (self._unsatisfied.discard if tracker.satisfied else self._unsatisfied.add)(tracker)
        (self._provisional.add if finding and finding._provisional else self._provisional.discard)(ref)
        self._rechecks.pop(ref, None)
        if finding is not None and finding._changes_at is not None:
            # Strictly later, or rounding could have the same verdict made again and again at one moment.
            due = self._rechecks[ref] = max(finding._changes_at - self.server_epoch, self._now + 0.001)
            self._recheck_due = min(self._recheck_due, due)
        if finding is None or finding.verdict.state == "ready":
            self._grace_starts.pop(ref, None)
        elif finding.verdict.state == "failed" and self.options.fail_fast:
            self._fail(ref, finding)
        elif grace is not None and not finding._provisional:
            # Only readiness ends a grace period: a crash loop looks like an ordinary start for part of each turn.
            earlier = self._grace_starts.pop(ref, {})
            for uid, verdict in _unready_by_uid(finding).items():
                if verdict.may_heal or uid in earlier:
                    since = self._grace_starts.setdefault(ref, {})[uid] = earlier.get(uid, self._now)
                    self._grace_due = min(self._grace_due, since + grace if verdict.may_heal else math.inf)

    def _fail(self, ref: FindingRef, finding: Finding) -> None:
        # Kept as it is seen, since a Job with no time to live may fail and go between two decisions.
        self._failures.setdefault(ref, finding)
        self._failed_at = min(self._failed_at, self._now)

    def _expire_grace_periods(self, now: float) -> None:
        grace, self._grace_due = self.options.grace or 0.0, math.inf
        for (tracker, key), starts in list(self._grace_starts.items()):
            unready = _unready_by_uid(tracker.findings[key])
            running = [(starts[uid], each) for uid, each in unready.items() if each.may_heal and uid in starts]
            if not running:
                continue
            since, verdict = min(running, key=lambda pair: pair[0])
            if now >= since + grace:
                message = f"{verdict.message} (not healed within {format_duration(grace)})".lstrip()
                tracker.override(key, Verdict("failed", verdict.reason, message))
                self._fail((tracker, key), tracker.findings[key])
            else:
                self._grace_due = min(self._grace_due, since + grace)


def _unready_by_uid(finding: Finding) -> dict[str, Verdict]:
    """The verdicts on an unready object and on its unready pods."""
    return {finding._seen[1].uid: finding.verdict, **(finding._pods or {})} if finding._seen else {}
