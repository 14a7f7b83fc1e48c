"""Reads a claim's status: whether it is ready or asleep, when it ends, and why it has gone. No I/O."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from tidewheel.claims.types import ClaimLost
from tidewheel.objects.codec import Json
from tidewheel.objects.conditions import find_condition
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.paths import dig
from tidewheel.objects.times import format_duration, format_timestamp, parse_interval, timestamp_or_none
from tidewheel.readiness.verdicts.verdict import Verdict, failed, progressing, ready

UNANSWERED = "Unanswered"
APPLYING = "Applying"
ENVIRONMENT_GROUP = "tidewheel.dev"

# The operator's clock may be a little ahead of the API server's.
_SKEW = timedelta(seconds=2)


def time_at(body: Json, *keys: str) -> datetime | None:
    """The timestamp at these keys, or None."""
    return timestamp_or_none(dig(body, *keys))


def ready_verdict(body: Json, generation: int = 0) -> Verdict:
    """Whether the object is ready, by conditions of `generation` or later. Every renewal makes a new generation."""
    found = find_condition(body, "Ready")
    if not found or found.get("observedGeneration", generation) < generation:
        return progressing(UNANSWERED, "No operator has answered. Is one running, and does it serve this namespace?")
    reason, message = str(found.get("reason", "")), str(found.get("message", ""))
    if found.get("status") != "True":
        return (failed if find_condition(body, "Stalled").get("status") == "True" else progressing)(reason, message)
    # Without its variables, a command would fall back on defaults, such as some other database. An operator of 0.1.0
    # shows a failed summary only as a warning, and keeps the last summary, so any warning of its counts as one.
    if message and body["status"].get("summaryFailed", "resourceHandle" in body["status"]):
        return progressing("SummaryFailed", message)
    return ready(reason, message)


def is_bound(claim: Json) -> bool:
    """Whether the claim has a handle."""
    return bool(dig(claim, "status", "resourceHandle", "name"))


def is_ending(claim: Json) -> bool:
    """Whether the claim is being deleted, or its handle has been taken away."""
    return "deletionTimestamp" in claim["metadata"] or bool(dig(claim, "status", "resourceHandle", "detached"))


def is_refused(claim: Json) -> bool:
    """Whether the operator has refused the claim's present spec, and so passes nothing of it on."""
    return ready_verdict(claim, claim["metadata"]["generation"]).reason in ("Invalid", "Forbidden")


def parameters_of(claim: Json) -> Json:
    """The parameter values in the claim's spec."""
    return dig(claim, "spec", "provider", "parameterValues") or {}


def is_of_environment(claim: Json) -> bool:
    """Whether the claim's resource is an `Environment`, and so its provider has the parameter `sleep`."""
    reference = _first_resource(claim).get("reference") or {}
    is_ours = reference.get("apiVersion", "").startswith(f"{ENVIRONMENT_GROUP}/")
    return is_ours and reference.get("kind") == "Environment" and "provider" in claim["spec"]


def is_asleep(claim: Json) -> bool:
    """Whether the claim's Environment says that it sleeps."""
    return _current_condition(claim, "Asleep").get("status") == "True"


def _first_resource(claim: Json) -> Json:
    return (dig(claim, "status", "resources") or [{}])[0] or {}


def _current_condition(claim: Json, name: str) -> Json:
    """A condition of the claim's Environment, if that has taken in its spec and the claim's last request to sleep."""
    state = _first_resource(claim).get("state") if is_of_environment(claim) else None
    asked = dig(parameters_of(claim), "sleep", "requestedAt")
    if not state or asked not in (None, dig(state, "spec", "parameters", "sleep", "requestedAt")):
        return {}
    found = find_condition(state, name)
    return found if found.get("observedGeneration") == state["metadata"]["generation"] else {}


def answer_verdict(claim: Json, generation: int) -> Verdict:
    """Whether the operator has answered `generation`, whatever its answer is."""
    verdict = ready_verdict(claim, generation)
    return verdict if verdict.reason == UNANSWERED else ready("Answered", "")


def applied_verdict(claim: Json, generation: int) -> Verdict:
    """Whether `generation` has reached the resources or been refused, whatever has become of them."""
    verdict = ready_verdict(claim, generation)
    return verdict if verdict.reason in (UNANSWERED, APPLYING) else ready("Applied", "")


def awake_verdict(claim: Json, generation: int) -> Verdict:
    """Whether the claim is ready for use. One that someone has just asked to sleep never will be."""
    verdict = ready_verdict(claim, generation)
    if verdict.reason == UNANSWERED or not is_of_environment(claim):
        return verdict
    if dig(parameters_of(claim), "sleep", "asleep") is True:
        return failed("Asleep", "It has been asked to sleep.")
    # The provider's checks may have been run on an older status of the Environment than the one that the claim shows.
    basis = "Ready" if verdict.state == "ready" else "Stalled" if verdict.reason == "Unhealthy" else None
    if basis and _first_resource(claim).get("state") and _current_condition(claim, basis).get("status") != "True":
        return progressing(APPLYING, "The Environment has yet to take in the claim's changes.")
    return verdict


def asleep_verdict(claim: Json, generation: int) -> Verdict:
    """Whether the claim's Environment has done what a request to sleep in `generation` asks."""
    verdict = ready_verdict(claim, generation)
    if verdict.reason == UNANSWERED:
        return verdict
    if dig(parameters_of(claim), "sleep", "asleep") is not True:
        return failed("Woken", "It has been asked to wake since.")
    if is_asleep(claim):
        return ready("Asleep", "")
    # An Environment whose upgrade has failed can still sleep. A claim that is refused passes no request on.
    if verdict.state == "failed" and verdict.reason != "Unhealthy":
        return verdict
    why = _current_condition(claim, "Asleep").get("message") or verdict.message
    return progressing("NotAsleep", str(why or "It is not asleep yet."))


def wanted_as_text(claim: Json, raw_parameters: Mapping[str, str]) -> list[str]:
    """The parameters whose type was guessed, and which the provider has refused because it expects text."""
    return [name for name in dig(claim, "status", "parametersWantingText") or () if name in raw_parameters]


def latest_end(claim: Json) -> datetime | None:
    """The time past which no renewal can take the claim."""
    since = time_at(claim, "status", "lifespan", "firstReady") or time_at(claim, "status", "lifespan", "start")
    try:
        return since and since + parse_interval(dig(claim, "status", "lifespan", "maximum"))
    except (TidewheelError, OverflowError):
        return None


def describe_time_left(claim: Json, now: datetime) -> str:
    """The time that has been granted, as in `for 1h`. Until the claim is bound, it is the time that it asks for."""
    if (end := time_at(claim, "status" if is_bound(claim) else "spec", "lifespan", "end")) is None:
        return "with no end"
    left = max(0.0, (end - now).total_seconds())
    return f"for {format_duration(round(left, -1) if left > 300 else round(left))}"


def explain_shortfall(claim: Json) -> Verdict | None:
    """Why less time has been granted than the claim asks for, if so. It is progressing if more is to come."""
    asked, end = time_at(claim, "spec", "lifespan", "end"), time_at(claim, "status", "lifespan", "end")
    if asked is None or end is None or asked <= end + _SKEW:
        return None
    lifespan, latest = claim["status"]["lifespan"], latest_end(claim)
    if latest is not None and latest <= end:
        return failed("MaximumLifespan", f"Its provider allows no more than {lifespan['maximum']} in all.")
    verdict = ready_verdict(claim, claim["metadata"]["generation"])
    if "relativeMaximum" in lifespan and verdict.reason != UNANSWERED and not is_refused(claim):
        until = format_timestamp(min(asked, latest or asked))
        return progressing("Sliding", f"Its provider grants {lifespan['relativeMaximum']} at a time, until {until}.")
    return failed(verdict.reason, f"No more time has been granted. {verdict.message}".strip())


def explain_loss(claim: Json, now: datetime, last_error: str | None) -> ClaimLost:
    """Why a claim has gone, from its last state. `last_error` is why the last renewal failed, if it did."""
    title = f"The claim {claim['metadata']['name']}"
    end = time_at(claim, "status", "lifespan", "end") or time_at(claim, "spec", "lifespan", "end")
    if end is None or now + _SKEW < end:
        return ClaimLost(f"{title} was deleted, or its handle was.", "Deleted")
    if (latest := latest_end(claim)) is not None and latest <= end:
        maximum = claim["status"]["lifespan"]["maximum"]
        return ClaimLost(f"{title} reached its provider's maximum lifespan of {maximum}.", "MaximumLifespan")
    why = f", since it could not be renewed: {last_error}" if last_error else "."
    return ClaimLost(f"{title} expired{why}", "Expired")
