"""How many pods an AnarchyRunner gets, and which of them go. No I/O.

A pod that could be given a run is never deleted. It is labelled first, which stops new assignments, and deleted only
once it holds no run and no assignment that began before the label can still be under way.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tidewheel.lifecycle.fleet._members import Member, Policy

START_TIME = timedelta(minutes=2)
"""For so long a pod that is not ready is expected to take a run."""
GIVE_UP = timedelta(minutes=10)

_FIRST_BURST = 5
_MOST_AT_ONCE = 20
_STAMP = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class Notes:
    """What one decision leaves for the next. To lose it only makes pods stay longer."""

    unneeded: Mapping[int, datetime] = field(default_factory=dict)
    """For each n, since when there has been no work for an nth pod."""
    retiring: Mapping[str, datetime] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    members: Sequence[Member]
    """Without the pods that are being deleted."""
    pending: int = 0
    template: str | None = None
    """The hash of what a new pod would be. None if none can be made."""
    last_addition: datetime | None = None
    paused_until: datetime | None = None
    longest_assignment: timedelta = timedelta(seconds=20)
    """From when the API last looks at a pod's label until it has stored that the pod has a run."""
    notes: Notes = field(default_factory=Notes)


@dataclass(frozen=True, slots=True)
class Plan:
    add: int
    retire: Mapping[str, str]
    """The pods to label, each with the reason."""
    delete: tuple[str, ...]
    notes: Notes
    again: datetime | None
    """When the decision may change though nothing else has."""


def plan(policy: Policy, situation: Situation, now: datetime) -> Plan:
    living = [each for each in situation.members if not each.ended]
    serving = [each for each in living if not each.retiring]
    retire = {each.name: why for each in serving if (why := _worn_out(policy, situation, each, now))}
    serving = [each for each in serving if each.name not in retire]
    unneeded = _unneeded(policy, situation, serving, now)
    retire |= _surplus(policy, serving, sum(since + policy.down_delay <= now for since in unneeded.values()))
    serving = [each for each in serving if each.name not in retire]

    retiring = {each.name: situation.notes.retiring.get(each.name, now) for each in living if each.retiring}
    quiet_at = {name: since + situation.longest_assignment for name, since in retiring.items()}
    spent = [each.name for each in living if _is_spent(each, quiet_at.get(each.name), now)]
    # A retiring pod counts against the maximum for as long as it is there.
    room = _MOST_AT_ONCE if policy.most is None else policy.most - (len(living) - len(spent))
    add, add_at = _additions(policy, situation, serving, now)

    unneeded = {level: since for level, since in unneeded.items() if level <= len(serving)}
    unready = [each.unready_since for each in serving if each.unready_since is not None]
    moments = [
        add_at,
        *quiet_at.values(),
        *(since + policy.down_delay for since in unneeded.values()),
        *(since + wait for since in unready for wait in (START_TIME, GIVE_UP)),
    ]
    return Plan(
        add=max(0, min(add, room, _MOST_AT_ONCE)),
        retire=retire,
        delete=(*(each.name for each in situation.members if each.ended and each.own), *spent),
        notes=Notes(unneeded, retiring),
        again=min((moment for moment in moments if moment is not None and moment > now), default=None),
    )


def _worn_out(policy: Policy, situation: Situation, member: Member, now: datetime) -> str | None:
    if member.own and situation.template not in (None, member.template):
        return "it does not match the template"
    if member.own and not member.busy and member.unready_since is not None and member.unready_since + GIVE_UP <= now:
        return "it has not been ready for ten minutes"
    return policy.limits.reached(member.runs, member.failures)


def _is_spent(member: Member, quiet_at: datetime | None, now: datetime) -> bool:
    return quiet_at is not None and not member.busy and (not member.alive or quiet_at <= now)


def _is_usable(member: Member, now: datetime) -> bool:
    if member.busy or member.unready_since is None:
        return True
    return member.problem is None and now < member.unready_since + START_TIME


def _unserved(pending: int, serving: Iterable[Member], now: datetime) -> int:
    return pending - sum(_is_usable(each, now) and not each.busy for each in serving)


def _unneeded(policy: Policy, situation: Situation, serving: Sequence[Member], now: datetime) -> dict[int, datetime]:
    # Counted by level and not by pod, since a trickle of runs that is dealt round leaves no one pod idle for long.
    if _unserved(situation.pending, serving, now) > 0:
        return {}
    needed = max(policy.least, situation.pending + sum(each.busy for each in serving))
    return {level: situation.notes.unneeded.get(level, now) for level in range(needed + 1, len(serving) + 1)}


def _surplus(policy: Policy, serving: Sequence[Member], idle: int) -> dict[str, str]:
    own = [each for each in serving if each.own]
    own.sort(key=lambda each: (each.busy, each.unready_since is None, each.problem is None, -each.runs, each.name))
    excess = 0 if policy.most is None else max(0, len(serving) - policy.most)
    chosen = {each.name: "there is no work for it" for each in own[:idle] if not each.busy}
    return chosen | {each.name: "there are more pods than maxReplicas" for each in own[:excess]}


def _additions(
    policy: Policy, situation: Situation, serving: Sequence[Member], now: datetime
) -> tuple[int, datetime | None]:
    """How many pods to add now, and when more may be."""
    if situation.template is None:
        return 0, None
    if situation.paused_until is not None and now < situation.paused_until:
        return 0, situation.paused_until
    unready = sum(each.unready_since is not None and not each.busy for each in serving)
    # At most doubling, so that a backlog and an image that cannot be pulled do not fill the cluster with pods.
    burst = max(_FIRST_BURST, len(serving) - unready) - unready
    is_stranded = situation.pending > 0 and not any(_is_usable(each, now) for each in serving)
    needed = max(policy.least - len(serving), min(is_stranded, burst))
    wanted = min(_unserved(situation.pending, serving, now) - policy.threshold, burst)
    if wanted > needed and policy.up_delay and situation.last_addition is not None:
        # The stored time has lost its fraction of a second.
        allowed_at = situation.last_addition + policy.up_delay + _STAMP
        if now < allowed_at:
            return needed, allowed_at
    return max(needed, wanted), None
