"""What a wait reports, while it runs and when it ends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from tidewheel.objects.codec import Json
from tidewheel.objects.records import Record
from tidewheel.objects.resources import ApiResource
from tidewheel.readiness.targets.target import Target
from tidewheel.readiness.verdicts.verdict import Verdict, one_line

Outcome: TypeAlias = Literal["ready", "failed", "timeout"]


@dataclass(frozen=True, slots=True)
class Finding:
    """The verdict on one object, or on a target whose objects are missing.

    `str(finding)` names the object as kubectl does, as in `deployment.apps/web`.
    """

    target: Target
    """The target that selected the object."""
    kind: str
    """The kind as kubectl prints it, such as `deployment.apps`. Until it is served, as the target spells it."""
    namespace: str | None
    """None for a cluster-scoped object."""
    name: str | None
    """None where a selector matches too few objects."""
    verdict: Verdict
    """The latest verdict."""
    _seen: tuple[ApiResource, Record] | None = field(default=None, repr=False, compare=False)
    _provisional: bool = field(default=False, repr=False, compare=False)
    """Whether the verdict awaits a list, of the object's own kind or of related objects."""
    _pods: Mapping[str, Verdict] | None = field(default=None, repr=False, compare=False)
    """The unready pods of a workload, by UID, if a grace applies to them."""
    _changes_at: float | None = field(default=None, repr=False, compare=False)
    """The server's time at which the verdict may change although no object does."""

    @property
    def body(self) -> dict[str, Any] | None:
        """A copy of the object as last seen, or None if it is missing. A Secret or ConfigMap may have only metadata."""
        return None if self._seen is None else decode_body(*self._seen)

    def __str__(self) -> str:
        if self.name is not None:
            return f"{self.kind}/{self.name}"
        selectors = ",".join(filter(None, (self.target.label_selector, self.target.fields)))
        return f"{self.kind} ({selectors or 'all'})"


@dataclass(frozen=True, slots=True)
class Progress:
    """What has changed since the last call of a wait's `on_progress`."""

    changed: tuple[Finding, ...]
    """The findings that are new, or whose verdict has changed."""
    removed: tuple[Finding, ...]
    """The findings that no longer apply: the object left its selector, or the missing objects came."""
    ready: int
    """How many findings are ready now."""
    total: int
    """How many findings there are now."""
    trouble: str | None
    """The error of a request that is being retried, or None while the server answers."""


@dataclass(frozen=True, slots=True)
class WaitResult:
    """How a wait ended. It is true only if the outcome is `"ready"`."""

    outcome: Outcome
    """`"ready"`, `"failed"` or `"timeout"`."""
    findings: tuple[Finding, ...]
    """The last verdict on each object, in the order of the targets."""
    elapsed: float
    """The seconds that the wait took."""
    explanation: str
    """Lines of text that say what is not ready, and why. It is empty after a success."""

    def __bool__(self) -> bool:
        return self.outcome == "ready"


def has_object(finding: Finding) -> bool:
    """Whether a finding is about an object that was seen, rather than a missing one."""
    return finding._seen is not None


def decode_body(resource: ApiResource, record: Record) -> Json:
    """Decode a record into a body that has its true apiVersion and kind."""
    body = record.body()
    # Where only metadata was asked for, the server calls the object a PartialObjectMetadata.
    body["apiVersion"], body["kind"] = resource.api_version, resource.kind
    return body


def describe_object(finding: Finding) -> str:
    """Name the object of a finding, with its namespace."""
    return one_line(f"{finding} in {finding.namespace}" if finding.namespace else str(finding))


def describe_verdict(verdict: Verdict) -> str:
    """Join a verdict's reason and message into one line."""
    # A user's own rule makes verdicts whose text nothing has cleaned.
    return ": ".join(one_line(text) for text in (verdict.reason, verdict.message) if text)


def describe_finding(finding: Finding) -> str:
    """Describe a finding's object, state and verdict in one line."""
    state = "assumed ready" if finding.verdict.assumed else finding.verdict.state
    return f"{describe_object(finding)}: {state} ({describe_verdict(finding.verdict)})"
