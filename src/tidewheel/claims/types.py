"""What `claim` gives its caller: an `Environment`, or one of the errors with which a claim can end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidewheel.objects.errors import TidewheelError

if TYPE_CHECKING:
    from tidewheel.client.public.sync import SyncClient


class ClaimError(TidewheelError):
    """The base class of the errors with which a claim ends.

    `reason` is a CamelCase word for programs to compare. A bad argument or a refused request is not a `ClaimError`: it
    raises the `TidewheelError` that it raises everywhere else.
    """

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class ClaimFailed(ClaimError):
    """The environment will not become usable until someone changes something."""


class ClaimTimeout(ClaimError):
    """The environment was not ready in time. `reason` says what it was waiting for."""


class ClaimLost(ClaimError):
    """The environment expired or was deleted while it was in use."""


@dataclass(frozen=True, slots=True, eq=False)
class Environment:
    """A claimed environment that is ready. Its `repr` shows no values, so that pytest prints no secret."""

    name: str
    """The name of the ResourceClaim."""
    namespace: str
    """The namespace of the ResourceClaim. That of a copy of an EnvironmentClass is `summary["namespace"]`."""
    summary: Mapping[str, Any] = field(repr=False)
    """The provider's summary as it was when the claim became ready, with references to Secrets resolved."""
    variables: Mapping[str, str] = field(repr=False)
    """The summary as environment variables. They include `KUBECONFIG` if there is a `kubeconfig`."""
    kubeconfig: Path | None = None
    """A private file with the environment's own credentials and default namespace, if its provider gives those."""
    _lost: Callable[[], ClaimLost | None] = field(default=lambda: None, repr=False)

    def client(self) -> "SyncClient":
        """Return a new client that uses `kubeconfig`. Raises `TidewheelError` if there is none."""
        from tidewheel.client.public.sync import SyncClient

        if self.kubeconfig is None:
            raise TidewheelError(f"The claim {self.name} has no credentials, since its summary has no kubeconfig.")
        return SyncClient(kubeconfig=self.kubeconfig)

    def check(self) -> None:
        """Raise `ClaimLost` if the environment has expired or been deleted. This makes no request."""
        if (lost := self._lost()) is not None:
            raise lost
