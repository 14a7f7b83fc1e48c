"""What a claimant gets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tidewheel.claims._errors import ClaimLost


@dataclass(frozen=True, slots=True, eq=False)
class Environment:
    """Its `repr` shows no values, since pytest prints that of every fixture of a test that fails."""

    name: str
    """Of the ResourceClaim."""
    namespace: str
    summary: Mapping[str, Any] = field(repr=False)
    """The provider's summary as it was when the claim became ready, with references to Secrets resolved."""
    variables: Mapping[str, str] = field(repr=False)
    """The summary as environment variables."""
    _lost: Callable[[], ClaimLost | None] = field(default=lambda: None, repr=False)

    def check(self) -> None:
        """Raise `ClaimLost` if the environment has expired or been deleted. This makes no request."""
        if (lost := self._lost()) is not None:
            raise lost
