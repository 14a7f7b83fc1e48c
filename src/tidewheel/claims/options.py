"""The options of one claim, which are checked before anything is sent."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any, TypeAlias

from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.metadata import DNS_NAME
from tidewheel.objects.times import parse_interval

Duration: TypeAlias = str | float | timedelta
"""Seconds, or text such as `90s` or `1d12h`."""

DEFAULT_TIMEOUT = 300.0
HELD_LIFESPAN = 300.0
REUSED_LIFESPAN = 86400.0
KEPT_LIFESPAN = 3600.0
CLAIM_VARIABLE = "TIDEWHEEL_CLAIM"

# Ends have whole seconds, and the server's clock is known to about as much.
_MIN_LIFESPAN = 5
_MAX_LIFESPAN = 100 * 365 * 86400


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimLocation:
    """The cluster, API group and namespace of claims. None is filled in from the kubeconfig or the server."""

    namespace: str | None = None
    domain: str | None = None
    kubeconfig: str | None = None
    context: str | None = None

    def __post_init__(self) -> None:
        if self.namespace:
            check_name(self.namespace, "a namespace")

    def command(self, *words: str) -> str:
        """A `tidewheel` command with the flags for this location, quoted for a shell."""
        # In another namespace or cluster, `release` would find no claim, and take that for success.
        flags = (word for name, value in asdict(self).items() if value for word in (f"--{name}", value))
        return shlex.join(["tidewheel", *words, *flags])


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimOptions:
    """What a claimant asks for. Raises `TidewheelError` for a bad value."""

    provider: str
    location: ClaimLocation
    parameters: Mapping[str, Any] = field(default_factory=dict)
    raw_parameters: Mapping[str, str] = field(default_factory=dict)
    """The text of the parameters whose type is a guess, to be sent instead if the provider wants text."""
    lifespan: float | None = None
    """None leaves it to the provider."""
    timeout: float = DEFAULT_TIMEOUT
    name: str | None = None
    keep: bool = False
    """Leave the claim once it is ready, rather than renew it and then release it."""
    reuse: bool = False
    """Take the claim of this name if there is one, and never release it."""
    keep_on_failure: float | None = None
    """For how long to keep the claim after a failure. None releases it."""

    def __post_init__(self) -> None:
        check_name(self.provider, "the name of a provider")
        if self.name is not None:
            check_name(self.name, "the name of a claim")
        elif self.reuse:
            raise TidewheelError("A claim that is reused needs a name, such as pr-123, by which to find it again.")
        if self.lifespan is not None:
            check_span(self.lifespan, "The lifespan")
        if self.keep_on_failure is not None:
            check_span(self.keep_on_failure, "The time for which to keep a claim")
        if not self.timeout > 0:
            raise TidewheelError("The timeout must be more than zero.")

    @property
    def asyncio_timeout(self) -> float | None:
        """The timeout, as asyncio takes it."""
        return self.timeout if math.isfinite(self.timeout) else None


def default_lifespan(*, reuse: bool, keep: bool) -> float | None:
    """The lifespan of a claim whose claimant gives none. None leaves it to the provider."""
    return REUSED_LIFESPAN if reuse else None if keep else HELD_LIFESPAN


def check_span(seconds: float, what: str) -> None:
    """Raise `TidewheelError` unless a claim can ask for so much time. `what` begins the message."""
    if not _MIN_LIFESPAN <= seconds <= _MAX_LIFESPAN:
        raise TidewheelError(f"{what} must be at least {_MIN_LIFESPAN}s, and at most 100 years.")


def to_seconds(span: Duration) -> float:
    """A duration in seconds. Raises `TidewheelError` for anything that is not a duration."""
    if isinstance(span, str):
        span = parse_interval(span)
    if isinstance(span, timedelta):
        return span.total_seconds()
    if isinstance(span, bool) or not isinstance(span, int | float) or math.isnan(span):
        raise TidewheelError(f"{span!r} is not a length of time. Give seconds, a timedelta, or text such as '90s'.")
    return float(span)


def check_name(name: str, what: str, longest: int = 63) -> None:
    """Raise `TidewheelError` unless it is a valid Kubernetes name. `what` says what it should be the name of."""
    if not isinstance(name, str) or len(name) > longest or not DNS_NAME.fullmatch(name):
        raise TidewheelError(f"{name!r} is not {what}: use at most {longest} lower-case letters, digits, '-' and '.'.")
