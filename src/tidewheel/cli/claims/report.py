"""What `tidewheel status` says of the objects that it has found. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from tidewheel.claims.overview import Listing
from tidewheel.claims.status import UNANSWERED, ready_verdict, time_at
from tidewheel.cli.claims.tables import NONE, Problem, Row, Section, short_span
from tidewheel.cli.claims.usage import usage_sections
from tidewheel.helpers import Json, dig, find_condition
from tidewheel.objects.records import Key
from tidewheel.readiness.verdicts.verdict import one_line

# The operator acts within about a second, so what has waited this long is not merely on its way.
_OVERDUE = timedelta(seconds=30)
_NEEDS_ATTENTION = (
    "ApprovalPending",
    "NoHandle",
    "SummaryFailed",
    "GovernorMissing",
    "RunFailed",
    "RunLost",
    "RunRefused",
)
# The operator tries again, and each may pass by itself.
_USUALLY_TRANSIENT = (
    UNANSWERED,
    "Admitting",
    "Applying",
    "RequestFailed",
    "NotAdopted",
    "HandleMissing",
    "HandleIgnored",
)
_SHOWN_IF_STUCK = {"environments": "environment", "environmentclasses": "class", "anarchyactions": "action"}
_POOL_FAILURES = (("Refreshed", "RefreshFailed"), ("BackingOff", "HandlesKeepFailing"))


def report(listings: Sequence[Listing], now: datetime) -> list[Section]:
    """A table for each listing of pools, claims or subjects, then the usage, and what else is stuck."""
    actions = {each.resource.group: each.bodies for each in listings if each.resource.plural == "anarchyactions"}
    sections = []
    for listing in listings:
        bodies = [listing.bodies[key] for key in sorted(listing.bodies)]
        columns: tuple[str, ...]
        if listing.resource.plural == "resourcepools":
            noun, columns = "pool", ("PROVIDER", "READY", "AVAILABLE", "STATE")
            rows = [_pool(body, now) for body in bodies]
        elif listing.resource.plural == "resourceclaims":
            noun, columns = "claim", ("PROVIDER", "HANDLE", "STATE", "TIME LEFT")
            rows = [_claim(body, now) for body in bodies]
        elif listing.resource.plural == "anarchysubjects":
            noun, columns = "subject", ("GOVERNOR", "STATE", "ACTION", "NEXT", "DUE IN")
            own = actions.get(listing.resource.group, {})
            occurrences = _next_occurrences(own.values())
            rows = [_subject(body, own, occurrences, now) for body in bodies]
        else:
            continue
        is_one_of_many = sum(each.resource.plural == listing.resource.plural for each in listings) > 1
        title = f"{noun.title()}s{f' of {listing.resource.group}' if is_one_of_many else ''}"
        title += f" in {listing.scope.namespace}" if listing.scope and listing.scope.namespace else ""
        hidden = None if listing.scope == listing.wanted else "others" if listing.scope else "them"
        if listing.scope and listing.scope.namespace:
            rows = [row._replace(name=row.name.partition("/")[2]) for row in rows]
        sections.append(Section(title, noun, ("NAME", *columns), rows, hidden, listing.last_error))
    return [*sections, *usage_sections(listings, now), *filter(None, map(_only_if_stuck, listings))]


def _only_if_stuck(listing: Listing) -> Section | None:
    """The Environments whose namespace does not go, or the stalled classes or recurring actions. None for others."""
    if (noun := _SHOWN_IF_STUCK.get(listing.resource.plural)) is None:
        return None
    rows = []
    for key in sorted(listing.bodies):
        # Any other action that stalls has ended, which its subject shows.
        if noun == "action" and dig(listing.bodies[key], "status", "state") != "recurring":
            continue
        found = find_condition(listing.bodies[key], "Ready" if noun == "environment" else "Stalled")
        if found.get("reason") == "NamespaceStuck" if noun == "environment" else found.get("status") == "True":
            problem = Problem(str(found.get("reason")), str(found.get("message", "")))
            rows.append(Row("/".join(filter(None, key)), (), stuck=problem))
    return Section("", noun, (), rows, None, listing.last_error)


def _pool(pool: Json, now: datetime) -> Row:
    state, stuck = _state(pool, now)
    size = dig(pool, "status", "desiredAvailable")
    size = (dig(pool, "spec", "minAvailable") or 0) if size is None else size
    ready, available = (dig(pool, "status", "resourceHandleCount", name) or 0 for name in ("ready", "available"))
    if state == "Ready":
        # The count leaves out handles that only wait for a claim, and those that have no readinessCheck.
        is_checked = any("ready" in each for each in dig(pool, "status", "resourceHandles") or ())
        ready = max(ready, min(available, dig(pool, "spec", "minAvailable") or 0)) if is_checked else available
    if state == "Ready" and find_condition(pool, "Refreshed").get("status") == "False":
        state = find_condition(pool, "Refreshed").get("reason", state)
    for name, reason in _POOL_FAILURES:
        if (found := find_condition(pool, name)).get("reason") == reason and not stuck:
            stuck = Problem(reason, str(found.get("message")))
    return _row(pool, (_providers(pool), f"{ready}/{size}", available, state), None, stuck, now)


def _claim(claim: Json, now: datetime) -> Row:
    state, stuck = _state(claim, now)
    handle = dig(claim, "status", "resourceHandle", "name")
    end = time_at(claim, "status" if handle else "spec", "lifespan", "end")
    is_asleep = any(each.get("asleep") for each in dig(claim, "status", "resources") or ())
    if is_asleep and state in ("NotReady", "Applying"):
        state, stuck = "Asleep", None
    if state == "Detached":
        stuck = None
    elif end is not None and now - end > _OVERDUE and state not in ("Deleting", "Ignored"):
        stuck = Problem("Expired", f"Its end was {short_span(now - end)} ago. Is the operator running?")
    left = NONE if end is None else short_span(end - now) if end > now else "expired"
    row = _row(claim, (_providers(claim), handle, state), left, stuck, now)
    return row._replace(waiting=None) if state == "Asleep" else row


def _next_occurrences(actions: Iterable[Json]) -> dict[Key, list[Json]]:
    """By subject, the next time of each recurring action, in the form of an entry of `pendingActions`."""
    found: dict[Key, list[Json]] = {}
    for action in actions:
        if after := dig(action, "status", "nextScheduleTime"):
            subject = action["metadata"]["namespace"], dig(action, "spec", "subjectRef", "name")
            found.setdefault(subject, []).append({"name": action["metadata"]["name"], "after": after})
    return found


def _subject(subject: Json, actions: Mapping[Key, Json], occurrences: Mapping[Key, list[Json]], now: datetime) -> Row:
    def action(ref: Any) -> Any:
        """What the action does or, for someone who may not list actions, the name of its object."""
        name = dig(ref, "name")
        return name and (dig(actions.get((subject["metadata"]["namespace"], str(name))), "spec", "action") or name)

    state, stuck = _state(subject, now, has_cleanup=True)
    if isinstance(own := dig(subject, "spec", "vars", "current_state"), str):
        state = own if state in ("Ready", "ActionInProgress") else f"{own} ({state})"
    pending = dig(subject, "status", "pendingActions")
    recurring = occurrences.get((subject["metadata"]["namespace"], subject["metadata"]["name"]), ())
    candidates = [*(pending[:1] if isinstance(pending, list) else ()), *recurring]
    # An action that is pending goes before an occurrence that has yet to be made.
    following: Json = min(candidates, key=lambda each: max(time_at(each, "after") or now, now), default={})
    after = time_at(following, "after")
    due = NONE if after is None else short_span(after - now) if after > now else "now"
    cells = dig(subject, "spec", "governor"), state, action(dig(subject, "status", "activeAction")), action(following)
    return _row(subject, cells, due, stuck, now)


def _state(body: Json, now: datetime, *, has_cleanup: bool = False) -> tuple[str, Problem | None]:
    """The object's state in a word, and why it is stuck if it is. With `has_cleanup`, a deletion may take time."""
    if _is_ignored(body):
        return "Ignored", None
    verdict, deleted = ready_verdict(body), time_at(body, "metadata", "deletionTimestamp")
    if deleted is not None and not (has_cleanup and verdict.state != "ready"):
        holders = ", ".join(body["metadata"].get("finalizers") or ())
        why = f"It has waited {short_span(now - deleted)} for the finalizers {holders}. Is the operator running?"
        return "Deleting", Problem("Deleting", why) if now - deleted > _OVERDUE else None
    if verdict.state == "ready":
        return "Ready", None
    is_stuck = verdict.state == "failed" or verdict.reason in _NEEDS_ATTENTION
    is_stuck |= verdict.reason in _USUALLY_TRANSIENT and _unready_for(body, now) > _OVERDUE
    return verdict.reason, Problem(verdict.reason, verdict.message) if is_stuck else None


def _unready_for(body: Json, now: datetime) -> timedelta:
    changed = time_at(find_condition(body, "Ready"), "lastTransitionTime")
    since = changed or time_at(body, "metadata", "creationTimestamp")
    return now - (since or now)


def _waiting(body: Json, now: datetime) -> str | None:
    verdict, span = ready_verdict(body), _unready_for(body, now)
    if verdict.state != "progressing" or span <= _OVERDUE or _is_ignored(body):
        return None
    return f"Not ready for {short_span(span)}. {verdict.reason}: {verdict.message}"


def _is_ignored(body: Json) -> bool:
    return dig(body, "metadata", "labels", f"{body['apiVersion'].partition('/')[0]}/ignore") is not None


def _providers(body: Json) -> str:
    uses = (body["spec"], *(dig(body, "spec", "resources") or ()))
    return ",".join(dict.fromkeys(filter(None, (dig(each, "provider", "name") for each in uses))))


def _row(body: Json, cells: Sequence[object], countdown: str | None, stuck: Problem | None, now: datetime) -> Row:
    shown = tuple(NONE if cell in (None, "") else one_line(str(cell)) for cell in cells)
    name = f"{body['metadata']['namespace']}/{body['metadata']['name']}"
    return Row(name, shown, countdown, stuck, None if stuck else _waiting(body, now))
