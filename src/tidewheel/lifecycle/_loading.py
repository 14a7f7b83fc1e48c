"""Puts a subject's family together, from the cache or with as much proof as a write asks for."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

import tidewheel as tw
from tidewheel.lifecycle import fleet
from tidewheel.lifecycle._store import Child, Store
from tidewheel.lifecycle.machine.attempts import pulse
from tidewheel.lifecycle.machine.family import Family
from tidewheel.lifecycle.machine.members import Action, Governor, Run, Subject, text
from tidewheel.lifecycle.machine.steps import Proof

# A pass comes at least once a lease for an assigned run. What was last seen long before is forgotten.
_SWEEP_SECONDS = 600.0


class Pulses:
    """When each assigned run last showed a sign of life, on our own clock. To forget one only lengthens its lease."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[tuple[object, ...], float, float]] = {}
        self._swept = 0.0

    def quiet(self, run: Run, now: float) -> float:
        sign, since, _ = self._seen.get(run.uid, ((), now, now))
        since = since if sign == pulse(run) else now
        self._seen[run.uid] = pulse(run), since, now
        if now - self._swept > _SWEEP_SECONDS:
            self._swept, horizon = now, now - _SWEEP_SECONDS - 2 * run.settings.lease_seconds
            self._seen = {uid: entry for uid, entry in self._seen.items() if entry[2] > horizon}
        return now - since


async def from_cache(store: Store, subject: Subject) -> Family:
    family = Family(
        subject=subject,
        governor=store.cached(Governor, subject.governor_name),
        actions=store.cached_children(Action, subject),
        runs=store.cached_children(Run, subject),
        now=store.ctx.now(),
    )
    return await _observed(store, family)


async def with_proof(store: Store, family: Family, proof: Proof) -> Family | None:
    """None if the subject is gone. Raises `tw.Conflict` if the family changes while it is being read."""
    known = family.subject
    subject, governor = await asyncio.gather(store.live(Subject, known.name), store.live(Governor, known.governor_name))
    if subject is None or subject.uid != known.uid:
        return None
    if subject.governor_name != known.governor_name:
        raise _changed(subject)
    # What we wrote is still newer than a subject that has not changed since.
    fresh = family.fresh if subject.version == known.version else frozenset()
    family = replace(family, subject=subject, governor=governor, proof=proof, fresh=fresh)
    return await _observed(store, await _whole(store, family)) if proof is Proof.WHOLE else family


async def _whole(store: Store, family: Family) -> Family:
    """Kinds cannot be listed together. If the others are the same before and after, they were so as the runs were."""
    subject = family.subject
    listed = await store.live_children(Action, subject)
    runs = await store.live_children(Run, subject)
    runs |= await _unlabelled(store, Run, subject, runs, [*family.runs, *(ref.get("name") for ref in subject.queue)])
    after, listed_after = await asyncio.gather(store.live(Subject, subject.name), store.live_children(Action, subject))
    if after is None or after.version != subject.version or _versions(listed) != _versions(listed_after):
        raise _changed(subject)
    refs = [subject.active, *subject.pending, *(run.action_ref for run in runs.values())]
    others = await _unlabelled(store, Action, subject, listed, [*family.actions, *(ref.get("name") for ref in refs)])
    return replace(family, actions=listed | others, runs=runs)


async def _unlabelled(
    store: Store, kind: type[Child], subject: Subject, listed: dict[str, Child], names: Iterable[object]
) -> dict[str, Child]:
    """A list by label misses what a person has just made."""
    found = [await store.live(kind, name) for name in set(map(text, names)) - listed.keys()]
    return {each.name: each for each in found if each is not None and subject.is_subject_of(each)}


async def _observed(store: Store, family: Family) -> Family:
    assigned = [run for run in family.open_runs if run.assigned]
    pulses, now = store.ctx.shared(Pulses), store.ctx.monotonic()
    quiet = {run.uid: pulses.quiet(run, now) for run in assigned}
    podless = [run.uid for run in assigned if (run.follows_pod or run.pod_ref) and await _lacks_pod(store, run)]
    return replace(family, quiet=quiet, podless=frozenset(podless))


async def _lacks_pod(store: Store, run: Run) -> bool:
    ctx, settings = store.ctx, store.settings
    if fleet.pod_exists(ctx, settings, run.state):
        return False
    pod = await ctx.read("v1/Pod", run.state, namespace=settings.namespace)
    if pod is None or fleet.has_ended(pod):
        return True
    # It may lack the label by which pods are watched, and then its end would wake nobody.
    if isinstance(ctx, tw.Context):
        ctx.requeue_after(settings.lease_seconds)
    return False


def _versions(actions: dict[str, Action]) -> dict[str, str]:
    return {name: action.version for name, action in actions.items()}


def _changed(subject: Subject) -> "tw.Conflict":
    return tw.Conflict(f"{subject} or its actions changed while they were being read.", 409, {})
