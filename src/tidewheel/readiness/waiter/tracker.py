"""Tracks the objects of one target and their verdicts. One change costs the same however many objects there are."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from tidewheel.objects.records import Record
from tidewheel.objects.resources import ApiResource
from tidewheel.readiness.targets.target import Target, TransientTarget, exclusion_reason
from tidewheel.readiness.verdicts import Verdict
from tidewheel.readiness.verdicts.uptime import UptimeRule
from tidewheel.readiness.waiter.evaluation import Evaluation
from tidewheel.readiness.waiter.lookups import Lookups
from tidewheel.readiness.waiter.options import WaitOptions
from tidewheel.readiness.waiter.results import Finding, decode_body

FindingKey: TypeAlias = tuple[str, str | None, str | None]
"""A finding's kind, namespace and name."""
FindingRef: TypeAlias = tuple["TargetTracker", FindingKey]
"""Identifies a finding within a whole wait, since two targets may select the same object."""

NOT_LISTED = Verdict("progressing", "NotListed", "the server has not said whether it exists")
_NOT_FOUND = Verdict("progressing", "NotFound", "it does not exist yet")
_AWAITING_REPLACEMENT = Verdict("progressing", "NotFound", "it was deleted, and has not been replaced")
_DELETED = Verdict("ready", "Deleted", "it is gone")


class TargetTracker:
    """The findings of one target: one for each object that counts, and a placeholder while objects are missing.

    `on_change` is called whenever a finding is added, changed or removed.
    """

    def __init__(
        self,
        target: Target,
        options: WaitOptions,
        lookups: Lookups,
        uptime: UptimeRule,
        on_change: Callable[[FindingRef], None],
    ) -> None:
        self.target = target
        self.findings: dict[FindingKey, Finding] = {}
        self._options, self._lookups, self._uptime, self._on_change = options, lookups, uptime, on_change
        self._kind, self._namespace = target.kind, target.namespace
        self._kind_order: dict[str, int] = {}
        self._unlisted: set[ApiResource] = set()
        self._unknown: Verdict | None = NOT_LISTED
        """Why it is not known which objects exist."""
        self._objects: dict[FindingKey, tuple[ApiResource, Record]] = {}
        self._excluded: dict[FindingKey, str] = {}
        self._exclusion_counts: Counter[str] = Counter()
        self._unready: set[FindingKey] = set()
        self._placeholder: FindingKey | None = None
        self._absent = _NOT_FOUND
        self._update_placeholder()

    @property
    def satisfied(self) -> bool:
        """Whether every finding is ready."""
        return not self._unready

    def sort_key(self, key: FindingKey) -> tuple[int, str, str]:
        """Order findings as kubectl lists their objects."""
        return self._kind_order.get(key[0], len(self._kind_order)), key[1] or "", key[2] or ""

    def kind_resolved(self, resources: list[ApiResource], namespace: str | None) -> None:
        """Record that the target's kind is served by these resources, which are about to be listed."""
        self._kind_order = {_kind_label(resource): position for position, resource in enumerate(resources)}
        self._unlisted = set(resources)
        self._namespace = namespace if any(resource.namespaced for resource in resources) else None
        if len(resources) == 1:
            self._kind = _kind_label(resources[0])
        self.set_unknown(NOT_LISTED)

    def kind_not_served(self, verdict: Verdict, *, is_real_kind: bool) -> None:
        """Record that the kind is not served. That proves that nothing matches only if the kind is no typing slip."""
        for resource, record in list(self._objects.values()):
            self.remove(resource, record)
        may_be_empty = self._options.until.delete or not self.target.required
        self.set_unknown(None if is_real_kind and may_be_empty else verdict)

    def set_unknown(self, verdict: Verdict | None) -> None:
        """Record why it is not known which objects exist, or with None that it is known."""
        self._unknown = verdict
        self._update_placeholder()

    def replace(self, resource: ApiResource, records: list[Record]) -> bool:
        """Take a whole list. Like `put` and `remove`, return whether an object that counts has changed."""
        listed = {record.uid or record.key for record in records}
        gone = [old for own, old in self._objects.values() if own == resource and (old.uid or old.key) not in listed]
        changes = [self.remove(resource, record, is_final=False) for record in gone]
        changes += [self.put(resource, record) for record in records]
        self._unlisted.discard(resource)
        self.set_unknown(self._unknown if self._unlisted else None)
        return any(changes)

    def put(self, resource: ApiResource, record: Record) -> bool:
        """Take an object that was added or changed."""
        key = (_kind_label(resource), record.namespace, record.name)
        if known := self._objects.get(key):
            if known[1].uid != record.uid:
                self.remove(*known, is_final=False)
            elif (known[1].version, known[1].raw) == (record.version, record.raw):
                return False
        until, before = self._options.until, self.findings.get(key)
        if until.delete and before is not None and before._seen is not None and before._seen[1].uid != record.uid:
            return False  # A new UID under the name is not the object whose deletion was awaited.
        self._objects[key] = resource, record
        body = decode_body(resource, record)
        reason = None if until.existence_only else exclusion_reason(self.target, body)
        self._set_excluded(key, reason)
        if reason is None:
            if key == self._placeholder:
                self._placeholder = None
            evaluation = self._evaluation(key)
            self._set(key, evaluation.existing(resource, body), self._objects[key], evaluation)
        else:
            self._unset(key)
        self._update_placeholder()
        return reason is None or before is not None

    def remove(self, resource: ApiResource, record: Record, *, is_final: bool = True) -> bool:
        """Take a deletion. Unless `is_final`, the object may have changed between this record and its deletion."""
        key = (_kind_label(resource), record.namespace, record.name)
        if key not in self._objects or self._objects[key][1].uid != record.uid:
            return False
        del self._objects[key]
        counted = key not in self._excluded
        self._set_excluded(key, None)
        verdict = _DELETED if self._options.until.delete else None
        # An object that goes when it is done may well have finished unseen, and is then judged as an absent one.
        is_transient = isinstance(self.target, TransientTarget)
        may_have_finished = not is_final and is_transient and self.findings[key].verdict.state != "failed"
        if verdict is None and counted and not may_have_finished:
            verdict = self._evaluation(key).deleted(resource, decode_body(resource, record))
            self._absent = _AWAITING_REPLACEMENT
        if verdict is None:
            self._unset(key)
        else:
            self._set(key, verdict, (resource, record))
        self._update_placeholder()
        return counted

    def reevaluate(self, key: FindingKey) -> None:
        """Judge an object again, since related objects or the time have changed."""
        if key in self._objects and key in self.findings:
            seen, evaluation = self._objects[key], self._evaluation(key)
            self._set(key, evaluation.existing(seen[0], decode_body(*seen)), seen, evaluation)
        self._update_placeholder()

    def override(self, key: FindingKey, verdict: Verdict) -> None:
        """Replace the verdict on an unready object, as when its grace period is over."""
        self.findings[key] = replace(self.findings[key], verdict=verdict)
        self._on_change((self, key))

    def _evaluation(self, key: FindingKey) -> Evaluation:
        return Evaluation(self.target, self._options, self._lookups, self._uptime, (self, key))

    def _update_placeholder(self) -> None:
        verdict, key, evaluation = self._missing_verdict(), (self._kind, self._namespace, self.target.name), None
        if verdict is _NOT_FOUND:
            evaluation = self._evaluation(key)
            verdict = evaluation.absent(self._namespace) or verdict
        if self._placeholder is not None and (verdict is None or self._placeholder != key):
            self._unset(self._placeholder)
            self._placeholder = None
        if verdict is not None and not (self._placeholder and self.findings[key].verdict == verdict):
            self._placeholder = key
            self._set(key, verdict, None, evaluation)

    def _missing_verdict(self) -> Verdict | None:
        target, count = self.target, len(self.findings) - (self._placeholder is not None)
        if target.name is not None and count:
            return None
        if self._unknown is not None:
            return self._unknown
        if self._options.until.delete or count >= target.min_count or (not count and not target.required):
            return None
        if target.name is not None:
            return self._absent
        excluded = ", ".join(f"{number} {reason}" for reason, number in self._exclusion_counts.items() if number)
        note = f" (left out: {excluded})" if excluded else ""
        if count:
            return Verdict("progressing", "TooFew", f"{count} of at least {target.min_count} match{note}")
        return Verdict("progressing", "NoMatch", f"nothing matches yet{note}")

    def _set_excluded(self, key: FindingKey, reason: str | None) -> None:
        if key in self._excluded:
            self._exclusion_counts[self._excluded.pop(key)] -= 1
        if reason is not None:
            self._excluded[key] = reason
            self._exclusion_counts[reason] += 1

    def _set(
        self, key: FindingKey, verdict: Verdict, seen: tuple[ApiResource, Record] | None, by: Evaluation | None = None
    ) -> None:
        provisional, pods = (by.provisional, by.pods or None) if by else (verdict is NOT_LISTED, None)
        self.findings[key] = Finding(self.target, *key, verdict, seen, provisional, pods, by.changes_at if by else None)
        (self._unready.discard if verdict.state == "ready" else self._unready.add)(key)
        self._on_change((self, key))

    def _unset(self, key: FindingKey) -> None:
        if self.findings.pop(key, None) is not None:
            self._unready.discard(key)
            self._on_change((self, key))


def _kind_label(resource: ApiResource) -> str:
    return f"{(resource.kind or resource.plural).lower()}.{resource.group}".rstrip(".")
