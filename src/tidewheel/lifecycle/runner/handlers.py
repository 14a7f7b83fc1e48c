"""The public API of Python handlers: `Run`, and the `handler` decorator with its registry.

A method of `Run` calls one of `_operations.Operations`, whose message `_attempt.Attempt` turns into a request.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar, overload

from tidewheel import TidewheelError
from tidewheel.helpers import dig
from tidewheel.lifecycle.runner._operations import Operations
from tidewheel.objects.signatures import signature_of

_F = TypeVar("_F", bound="Callable[[Run], object]")

REGISTERED: "dict[str, Callable[[Run], object]]" = {}
"""The handlers of this process. A governor can reach these names and no other code."""


class Run:
    """What a handler is called with: the variables of one attempt, and operations on its subject and its action.

    An operation raises `Failed` if its arguments are wrong or the operator refuses it. Attributes that do not apply to
    this kind of run are None.
    """

    def __init__(self, variables: dict[str, Any], operations: Operations) -> None:
        self._operations = operations
        self.vars: dict[str, Any] = variables
        """Every variable that a playbook would get. Nothing in them is evaluated: a template is just its text."""
        self.subject: dict[str, Any] = variables["anarchy_subject"]
        """The whole subject, as it was when this attempt began."""
        self.subject_name: str = variables["anarchy_subject_name"]
        """The subject's name."""
        self.governor_name: str = variables["anarchy_governor_name"]
        """The name of the subject's governor."""
        self.namespace: str = variables["anarchy_namespace"]
        """The namespace of the subject and its governor."""
        self.event: str | None = variables.get("anarchy_event_name")
        """`create`, `update` or `delete`, in the run of a subject's event."""
        self.previous_state: dict[str, Any] | None = variables.get("anarchy_subject_previous_state")
        """The subject's spec and metadata before the change, in the run of an `update` event."""
        self.action: str | None = variables.get("anarchy_action_config_name")
        """The governor's name for the action, such as `provision`."""
        self.action_name: str | None = variables.get("anarchy_action_name")
        """The name of the action's object."""
        self.callback_url: str | None = variables.get("anarchy_action_callback_url")
        """Where an outside system posts its callbacks for the action."""
        self.callback_token: str | None = variables.get("anarchy_action_callback_token")
        """The bearer token that those callbacks must carry."""
        self.callback_name: str | None = variables.get("anarchy_action_callback_name")
        """The callback's name, in the run of a callback."""
        self.callback_data: Any = variables.get("anarchy_action_callback_data")
        """The JSON body that the callback posted, in the run of a callback."""
        self.failures: int = dig(variables, "anarchy_run", "status", "failures") or 0
        """How many earlier attempts failed or were lost."""
        self.output_dir: Path = Path(variables["anarchy_output_dir"])
        """An empty directory, removed when the run ends."""

    def schedule_action(
        self,
        action: str | None = None,
        *,
        after: datetime | timedelta | str | int | None = None,
        vars: Mapping[str, Any] | None = None,
        cancel: Sequence[str] = (),
        schedule: str | None = None,
        time_zone: str | None = None,
    ) -> dict[str, Any]:
        """Cancel the subject's unfinished actions named in `cancel`, then create an action and return its object.

        This takes effect at once. `after` is a time, or an interval such as `90`, `"5m"` or `"1d12h"`, and is now by
        default. With only `cancel`, nothing is created and the answer is empty.

        With a cron expression as `schedule`, the action recurs, in `time_zone` or else in UTC. `cancel` includes
        recurring actions only in such a call.
        """
        return self._operations.schedule_action(action, after, vars, cancel, schedule, time_zone) or {}

    def update_subject(
        self,
        *,
        vars: Mapping[str, Any] | None = None,
        status: Mapping[str, Any] | None = None,
        labels: Mapping[str, str | None] | None = None,
        annotations: Mapping[str, str | None] | None = None,
        skip_update_processing: bool = False,
    ) -> dict[str, Any]:
        """Change the subject at once, and return it as it then is.

        `vars` is deep-merged into `spec.vars`, and `status` is a merge patch. A label or an annotation that is None is
        removed. With `skip_update_processing`, the change causes no `update` event.
        """
        metadata = {name: keys for name, keys in (("labels", labels), ("annotations", annotations)) if keys}
        spec = {"vars": vars} if vars else None
        return self._operations.update_subject(metadata, spec, status, skip_update_processing)

    def continue_action(
        self, after: timedelta | datetime | str | int, *, vars: Mapping[str, Any] | None = None
    ) -> None:
        """Run the action again after this time or interval, with `vars` merged over its own, if this run succeeds."""
        self._operations.continue_action(after, vars)

    def finish_action(self, state: str = "successful") -> None:
        """Finish the action in this state, if this run succeeds. `failed`, `failure` and `error` mean failure."""
        self._operations.finish_action(state)

    def delete_subject(self, *, remove_finalizers: bool = False) -> None:
        """Delete the subject, if this run succeeds. With `remove_finalizers`, no delete handler is awaited."""
        self._operations.delete_subject(remove_finalizers)


@overload
def handler(target: str, /) -> Callable[[_F], _F]: ...
@overload
def handler(target: _F, /) -> _F: ...
def handler(target: str | _F, /) -> _F | Callable[[_F], _F]:
    """Register a function as a lifecycle handler, under its own name or as `@handler("name")`.

    The function may be sync or async, and takes one `Run`. Each attempt has a process of its own. The run succeeds if
    the function returns, and is tried again later if it raises.
    """
    if isinstance(target, str):
        return lambda function: _register(target, function)
    return _register(getattr(target, "__name__", ""), target)


def _register(name: str, function: _F) -> _F:
    if not name:
        raise TidewheelError('A handler needs a name. Write @handler on a function, or @handler("name").')
    try:
        signature_of(function).bind(None)
    except TypeError:
        raise TidewheelError(f"The handler {name!r} must be a function that takes one argument, the Run.") from None
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TidewheelError(f"The handler {name!r} has a yield, so calling it would run none of its code.")
    # A file that is both named and imported by another is executed twice.
    if _source(REGISTERED.setdefault(name, function)) != _source(function):
        raise TidewheelError(f'Two handlers are named {name!r}. Name one of them with @handler("another-name").')
    return function


def _source(function: Callable[[Run], object]) -> object:
    code = getattr(function, "__code__", None)
    return function if code is None or getattr(function, "__closure__", None) else (function.__name__, code)
