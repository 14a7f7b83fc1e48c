"""The errors of declaring a class, and of converting between its instances and JSON."""

from tidewheel.objects.errors import TidewheelError


class DefinitionError(TidewheelError):
    """A declaration cannot be expressed in Kubernetes, or contradicts another."""


class InvalidObject(TidewheelError):
    """Raised when an object does not fit its class.

    `subject` names the object, `path` is the field as JSON spells it, such as `spec.ports[0].name`, and `cause` says
    what is wrong with it.
    """

    def __init__(self, subject: str, path: str, cause: str) -> None:
        super().__init__(subject, path, cause)
        self.subject = subject
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.subject} is invalid: {self.path}: {self.cause}"


class UndeclaredFields(TidewheelError):
    """An object cannot be written without losing fields that its class does not declare."""
