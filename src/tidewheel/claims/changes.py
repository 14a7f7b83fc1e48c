"""The changes that a claimant makes to an existing claim. Each returns a copy of the claim. No I/O."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from tidewheel.claims.options import ClaimOptions
from tidewheel.claims.status import is_bound, is_of_environment, is_refused, parameters_of, time_at
from tidewheel.objects.codec import Json, canonical_json
from tidewheel.objects.paths import dig
from tidewheel.objects.times import format_timestamp


def end_after(start: datetime, seconds: float) -> datetime:
    """The end to ask for, rounded up to a whole second."""
    return (start + timedelta(seconds=seconds, microseconds=999_999)).replace(microsecond=0)


def present_end(claim: Json) -> datetime | None:
    """The later of the end that the claim asks for and the one that it has, which may be its provider's default."""
    return max(filter(None, (time_at(claim, part, "lifespan", "end") for part in ("spec", "status"))), default=None)


def lasts_until(claim: Json, end: datetime) -> bool:
    """Whether asking for this end would gain nothing. A bound claim without an end lasts for ever."""
    return is_bound(claim) if (present := present_end(claim)) is None else present >= end


def with_end(claim: Json, end: datetime) -> Json:
    """The claim with this end."""
    return _with_spec(claim, lifespan={**claim["spec"].get("lifespan", {}), "end": format_timestamp(end)})


def with_later_end(claim: Json, end: datetime) -> Json:
    """The claim with this end, unless that would shorten its life."""
    return claim if lasts_until(claim, end) else with_end(claim, end)


def with_copied_outputs(claim: Json) -> Json:
    """The claim with a request to copy its summary's Secret values to where a claimant can read them."""
    return _with_spec(claim, copyOutputs=True)


def with_values(claim: Json, values: Mapping[str, Any]) -> Json:
    """The claim with these parameter values, each of which replaces the old one whole."""
    return _with_all_values(claim, {**parameters_of(claim), **values})


def without_refused_values(claim: Json) -> Json:
    """The claim with the values that were last accepted. One mistyped name would otherwise fail every later change."""
    if "provider" not in claim["spec"] or not is_refused(claim):
        return claim
    accepted = dig(claim, "status", "provider", "parameterValues") or {}
    return _with_all_values(claim, {name: accepted[name] for name in parameters_of(claim) if name in accepted})


def with_sleep(claim: Json, now: datetime, *, asleep: bool) -> Json:
    """The claim of an Environment with a new request to sleep or to wake."""
    request = {"asleep": asleep, "requestedAt": now.isoformat(timespec="microseconds")}
    return with_values(without_refused_values(claim), {"sleep": request})


def unmatched_parameters(claim: Json, options: ClaimOptions) -> Json:
    """The given parameters that the claim has another value for. One whose type is a guess may be there as text."""
    values, texts = parameters_of(claim), options.raw_parameters

    def matches(name: str, value: Any) -> bool:
        return name in values and canonical_json(values[name]) in map(canonical_json, (value, texts.get(name, value)))

    return {name: value for name, value in options.parameters.items() if not matches(name, value)}


def reused(claim: Json, options: ClaimOptions, now: datetime) -> Json:
    """The claim as a claimant who reuses it wants it: awake, with the given parameters, and renewed."""
    assert options.lifespan is not None
    claim = with_sleep(claim, now, asleep=False) if is_of_environment(claim) else without_refused_values(claim)
    claim = with_values(claim, unmatched_parameters(claim, options))
    return with_later_end(claim, end_after(now, options.lifespan))


def _with_all_values(claim: Json, values: Json) -> Json:
    return _with_spec(claim, provider={**claim["spec"]["provider"], "parameterValues": values})


def _with_spec(claim: Json, **fields: Any) -> Json:
    return {**claim, "spec": {**claim["spec"], **fields}}
