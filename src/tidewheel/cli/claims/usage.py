"""The tables of `tidewheel status` about usage: each namespace's claims now, and each pool's totals. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from tidewheel.claims.overview import Listing
from tidewheel.claims.status import time_at
from tidewheel.cli.claims.tables import NONE, Row, Section, short_span
from tidewheel.helpers import Json, dig, find_condition, format_timestamp
from tidewheel.readiness.verdicts.verdict import one_line

_USAGE = ("NAMESPACE/PROVIDER", "BOUND", "WAITING", "LIMIT", "LONGEST WAIT")
_TOTALS = ("POOL", "SINCE", "CLAIMS", "WARM HITS", "MEAN WAIT", "LONGEST WAIT")
_WAITING = ("Admitting", "LimitReached", "NoHandle")


def usage_sections(listings: Sequence[Listing], now: datetime) -> Iterator[Section]:
    """Both tables, for each installation of pools."""
    by_kind = {(each.resource.group, each.resource.plural): each for each in listings}
    installations = [each for each in listings if each.resource.plural == "resourceproviders"]
    for providers in installations:
        group = providers.resource.group
        claims, pools = by_kind[group, "resourceclaims"], by_kind[group, "resourcepools"]
        of_group = f" of {group}" if installations[1:] else ""
        limits = {name: dig(body, "spec", "limits") or {} for (_, name), body in providers.bodies.items()}
        rows = list(_usage(claims, limits, now))
        yield Section(f"Usage{of_group} now", "usage", _USAGE, rows, None, providers.last_error, is_optional=True)
        rows = [
            _totals(pools.bodies[key]) for key in sorted(pools.bodies) if dig(pools.bodies[key], "status", "claims")
        ]
        yield Section(f"Totals{of_group}", "totals of", _TOTALS, rows, None, None, is_optional=True)


def _usage(claims: Listing, limits: Mapping[str, Json], now: datetime) -> Iterator[Row]:
    bound: defaultdict[tuple[str, str], int] = defaultdict(int)
    waiting: defaultdict[tuple[str, str], list[datetime]] = defaultdict(list)
    for claim in claims.bodies.values():
        namespace, status = claim["metadata"]["namespace"], claim.get("status") or {}
        entries = {dig(each, "provider", "name") for each in status.get("resources") or ()} - {None}
        wanted = set(dig(status, "ticket", "providers") or ()) - {"*"}
        # A linked provider gets a row only if it has limits.
        named = {dig(status, "provider", "name")} if "provider" in status else entries
        names = named | {each for each in entries if limits.get(each)}
        if is_bound := find_condition(claim, "Bound").get("status") == "True":
            for name in names:
                bound[namespace, name] += 1
        if find_condition(claim, "Ready").get("reason") in _WAITING:
            for name in wanted if is_bound else names | wanted:
                waiting[namespace, name].append(_waiting_since(claim) or now)
    for key in sorted({*bound, *waiting}):
        cells = str(bound[key]), str(len(waiting[key])), _limit(limits.get(key[1]))
        longest = short_span(max(now - min(waiting[key]), timedelta())) if waiting[key] else NONE
        yield Row(one_line("/".join(key)), cells, longest)


def _waiting_since(claim: Json) -> datetime | None:
    if isinstance(since := dig(claim, "status", "ticket", "since"), int):
        return datetime.fromtimestamp(since, UTC)
    return time_at(find_condition(claim, "Ready"), "lastTransitionTime")


def _limit(limits: Json | None) -> str:
    if limits is None:
        return "unknown"
    parts = (("perNamespace", ""), ("total", " in all"))
    return ", ".join(f"{limits[field]}{scope}" for field, scope in parts if field in limits) or "none"


def _totals(pool: Json) -> Row:
    totals, since = pool["status"]["claims"], time_at(pool, "status", "claims", "since")
    hits, count = totals.get("hits", 0), totals.get("hits", 0) + totals.get("misses", 0)
    waits = round(totals.get("waitSeconds", 0) / (count or 1)), totals.get("longestWaitSeconds", 0)
    spans = (short_span(timedelta(seconds=each)) for each in waits)
    cells = format_timestamp(since) if since else NONE, str(count), f"{100 * hits // (count or 1)}%", *spans
    return Row(f"{pool['metadata']['namespace']}/{pool['metadata']['name']}", cells)
