"""How a claim can end badly. Bad arguments and refused requests raise the errors that they raise everywhere."""

from tidewheel.objects.errors import TidewheelError


class ClaimError(TidewheelError):
    """`reason` is a CamelCase word for programs to compare."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class ClaimFailed(ClaimError):
    """The environment will not become usable until someone changes something."""


class ClaimTimeout(ClaimError):
    """The environment was not ready in time. `reason` says what it was waiting for."""


class ClaimLost(ClaimError):
    """The environment expired or was deleted while it was in use."""
