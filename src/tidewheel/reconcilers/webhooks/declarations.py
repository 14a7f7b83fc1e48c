"""The decorators `validator`, `defaulter` and `conversion`, what they record, and what a hook is given."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar

from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.signatures import signature_of
from tidewheel.registry import Registry, current_registry
from tidewheel.runtime.observability.logs import logger_of
from tidewheel.typed.definition import Definition
from tidewheel.typed.errors import DefinitionError
from tidewheel.typed.resource import Resource, definition_of

Operation: TypeAlias = Literal["CREATE", "UPDATE", "DELETE"]
Phase: TypeAlias = Literal["default", "validate"]

_R = TypeVar("_R", bound=Resource[Any, Any])
_To = TypeVar("_To", bound=Resource[Any, Any])
_Result = TypeVar("_Result", bound=Awaitable[None] | None)

# For an `Admission` that a test makes itself.
_NO_HOOK_LOGGER = logging.LoggerAdapter(logging.getLogger("tidewheel.webhooks"), {})


class Denied(TidewheelError):
    """Raise this in a hook to refuse the write. Whoever sent it sees the message."""


@dataclass(frozen=True, kw_only=True)
class Admission(Generic[_R]):
    """The request that a hook is asked about."""

    operation: Operation
    """What the request does."""
    old: _R | None = None
    """In an update, the stored object, unless it no longer fits its class."""
    user: str = ""
    """The name of whoever sent the request."""
    groups: tuple[str, ...] = ()
    """That user's groups."""
    dry_run: bool = False
    """Whether nothing will be stored. The hook must then have no effect outside."""
    warnings: list[str] = field(default_factory=list)
    """Whatever is added here is shown to whoever sent the request."""
    logger: "logging.LoggerAdapter[logging.Logger]" = field(default=_NO_HOOK_LOGGER, compare=False, repr=False)
    """A logger that is named `<module>.<function>` after the hook, and whose messages name the object."""


@dataclass(frozen=True, slots=True)
class AdmissionHook:
    """A declared defaulter or validator."""

    phase: Phase
    definition: Definition
    operations: tuple[Operation, ...]
    function: Callable[[Any, Any], Any]
    logger: logging.Logger


@dataclass(frozen=True, slots=True)
class Conversion:
    """A declared function from one version of a kind to another."""

    source: Definition
    target: Definition
    function: Callable[[Any], Any]


class _HookDecorator(Protocol[_R]):
    def __call__(
        self, function: Callable[[_R, Admission[_R]], _Result], /
    ) -> Callable[[_R, Admission[_R]], _Result]: ...


def validator(resource: type[_R], *, operations: Sequence[Operation] = ("CREATE", "UPDATE")) -> _HookDecorator[_R]:
    """Declare a function that checks each write before it is stored, and refuses one by raising `Denied`.

    It takes the object and an `Admission`, and returns None. A plain function runs in a thread. `operations` may also
    have `"DELETE"`. Raises `TidewheelError` for any other operation, or a function with other arguments.
    """
    return _hook("validate", resource, operations, ("CREATE", "UPDATE", "DELETE"))


def defaulter(resource: type[_R], *, operations: Sequence[Operation] = ("CREATE", "UPDATE")) -> _HookDecorator[_R]:
    """Declare a function that fills in an object before it is validated and stored.

    It takes the object and an `Admission`, and changes the spec, labels or annotations in place. A plain function runs
    in a thread. Raises `TidewheelError` for an unknown operation, or a function with other arguments.
    """
    return _hook("default", resource, operations, ("CREATE", "UPDATE"))


def conversion(source: type[_R], target: type[_To]) -> Callable[[Callable[[_R], _To]], Callable[[_R], _To]]:
    """Declare a function that takes an object of the `source` version and returns it in the `target` version.

    Conversions are chained where needed. The function must be quick, and give the same result each time. Raises
    `TidewheelError` if it is async, or if the classes are not two versions of one kind of this operator's own.
    """
    one, other = definition_of(source), definition_of(target)
    if one.crd_name != other.crd_name or one.version == other.version or one.external or other.external:
        raise DefinitionError(
            f"A conversion needs two versions of one kind of this operator's own, and {source.__name__} and "
            f"{target.__name__} are not that. Give both the same group and kind."
        )

    def declare(function: Callable[[_R], _To]) -> Callable[[_R], _To]:
        _check_signature(function, 1, "the object")
        if inspect.iscoroutinefunction(function):
            raise DefinitionError(f"The conversion {function_name(function)} cannot be async: it runs on every read.")
        current_registry().declarations.append(Conversion(one, other, function))
        return function

    return declare


def has_hooks(registry: Registry) -> bool:
    """Return whether the operator needs a webhook server."""
    return any(isinstance(each, AdmissionHook | Conversion) for each in registry.declarations)


def hooks_by_path(registry: Registry) -> dict[str, list[AdmissionHook]]:
    """Group the hooks by phase and version, so that renaming a function changes no configuration."""
    grouped: dict[str, list[AdmissionHook]] = {}
    for hook in registry.all(AdmissionHook):
        grouped.setdefault(f"/{hook.phase}/{hook.definition.api_version}/{hook.definition.plural}", []).append(hook)
    return grouped


def function_name(function: object) -> str:
    """Return how messages name a user's function."""
    return getattr(function, "__qualname__", repr(function))


def _hook(
    phase: Phase, resource: type[_R], operations: Sequence[Operation], known: Sequence[str]
) -> _HookDecorator[_R]:
    definition = definition_of(resource)
    if not operations or not set(operations) <= set(known):
        raise DefinitionError(f"The operations of this hook must be among {', '.join(known)}, not {operations!r}.")

    def declare(function: Callable[[_R, Admission[_R]], _Result]) -> Callable[[_R, Admission[_R]], _Result]:
        _check_signature(function, 2, "the object and the Admission")
        logger = logger_of(function, getattr(function, "__name__", phase))
        current_registry().declarations.append(AdmissionHook(phase, definition, tuple(operations), function, logger))
        return function

    return declare


def _check_signature(function: Callable[..., Any], count: int, what: str) -> None:
    try:
        signature_of(function).bind(*[None] * count)
    except TypeError:
        raise DefinitionError(f"{function_name(function)} must take {what}, and need nothing else.") from None
