"""What a handler's process has to work with, and the five operations that Python and Ansible handlers share.

Arguments are checked here. The runner's main process does the rest, so a handler needs no connection of its own.
"""

import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from tidewheel.helpers import Json, encode_json, format_timestamp
from tidewheel.lifecycle.intervals import parse_time_or_interval
from tidewheel.lifecycle.protocol import Assignment
from tidewheel.lifecycle.runner._channel import Channel

_MAX_CONTINUATION = 256 * 1024


class Failed(Exception):
    """Raise this in a handler to fail the run with exactly this message, and no traceback in the log.

    The operations of a `Run` raise it too, when they are refused. The run is tried again later.
    """


class Operations:
    """Sends operations to the runner's main process. None and the empty string stand for an argument's default.

    The names of the methods' parameters are those of the Ansible tasks' arguments, so they must not change.
    """

    def __init__(self, channel: Channel, in_action: bool) -> None:
        self._channel = channel
        self._in_action = in_action
        self._lock = threading.Lock()

    def schedule_action(
        self, action: object, after: object, vars: object, cancel: object, schedule: object, time_zone: object
    ) -> Json | None:
        names = [cancel] if cancel and isinstance(cancel, str) else cancel or []
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise Failed(f"cancel must be a list of action names, not {cancel!r}.")
        if _is_empty(action) and names:
            self._call("schedule", {"cancel": names})
            return None
        if not action or not isinstance(action, str):
            raise Failed("action must name the action to schedule, unless cancel lists some to cancel.")
        body: Json = {"action": action, "after": _time(after), "vars": _map("vars", vars), "cancel": names}
        body |= {key: value for key, value in (("schedule", schedule), ("timeZone", time_zone)) if not _is_empty(value)}
        return self._call("schedule", body)

    def update_subject(self, metadata: object, spec: object, status: object, skip_update_processing: bool) -> Json:
        parts = {"metadata": metadata, "spec": spec, "status": status}
        patch: Json = {name: part for name, value in parts.items() if (part := _map(name, value))}
        for entries in patch.get("metadata", {}).values():
            # Before ansible-core 2.19, a template such as `{{ count + 1 }}` gave text.
            if isinstance(entries, dict):
                entries |= {key: str(value) for key, value in entries.items() if type(value) in (int, float)}
        if skip_update_processing:
            patch["skip_update_processing"] = True
        return self._call("update", patch)

    def continue_action(self, after: object, vars: object) -> None:
        self._need_action("continue")
        if _is_empty(after):
            raise Failed("after is required: say when the action is to continue, as in 30s or 5m.")
        request = {"after": _time(after), "vars": _map("vars", vars)}
        if len(encode_json(request)) > _MAX_CONTINUATION:
            raise Failed(f"vars must be under {_MAX_CONTINUATION // 1024} KiB, since the run's result holds them.")
        self._call("record", {"continueAction": request})

    def finish_action(self, state: object) -> None:
        self._need_action("finish")
        if not _is_empty(state) and not isinstance(state, str):
            raise Failed(f"state must be text, such as successful or failed, not {state!r}.")
        self._call("record", {"finishAction": {"state": state or "successful"}})

    def delete_subject(self, remove_finalizers: bool) -> None:
        self._call("record", {"deleteSubject": {"removeFinalizers": bool(remove_finalizers)}})

    def _need_action(self, verb: str) -> None:
        if not self._in_action:
            raise Failed(f"There is no action to {verb}: this run handles a subject's event.")

    def _call(self, operation: str, body: Json) -> Json:
        # A task that timed out may have left its answer unread.
        call_id = secrets.token_hex(8)
        with self._lock:
            self._channel.send({"operation": operation, "body": to_json_value(body), "id": call_id})
            while (response := self._channel.receive()) is not None and response.get("id") != call_id:
                pass
        if response is None or "error" in response:
            raise Failed(response["error"] if response else "The runner has gone.")
        answer: Json = response["answer"]
        return answer


def to_json_value(value: Any, errors: str = "replace", depth: int = 0) -> Any:
    """The value as JSON can hold it. Whatever has no better form becomes text. `errors` is for what is not UTF-8."""
    if isinstance(value, str):
        return str.encode(value, errors=errors).decode()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, bytes):
        return value.decode(errors=errors)
    if isinstance(value, date):
        return format_timestamp(value) if isinstance(value, datetime) else value.isoformat()
    if depth > 100:
        return "[nested too deeply]"
    if isinstance(value, Mapping):
        return {to_json_value(str(key), errors): to_json_value(item, errors, depth + 1) for key, item in value.items()}
    if isinstance(value, Sequence | set | frozenset):
        return [to_json_value(item, errors, depth + 1) for item in value]
    return to_json_value(str(value), errors)


def _is_empty(value: object) -> bool:
    return value is None or value == ""


def _map(name: str, value: object) -> Json:
    if _is_empty(value):
        return {}
    if not isinstance(value, Mapping):
        raise Failed(f"{name} must be a map, not a value of type {type(to_json_value(value)).__name__}.")
    try:
        result: Json = to_json_value(value, "strict")
    except UnicodeError:
        raise Failed(f"{name} holds bytes that are not UTF-8 text. Encode them, such as with base64.") from None
    return result


def _time(after: object) -> str:
    now = datetime.now(UTC)
    try:
        return format_timestamp(now if _is_empty(after) else parse_time_or_interval(after, now))
    except (ValueError, OverflowError) as error:
        raise Failed(f"after: {error}") from None


@dataclass(frozen=True, slots=True)
class HandlerContext:
    """What an executor is given to run one attempt, in the handler's process."""

    assignment: Assignment
    runner_vars: Json
    """The built-in variables that come from the runner."""
    folder: Path
    """Private to this run, and removed after it."""
    cache: Path
    channel: Channel
    operations: Operations


Executor = Callable[[HandlerContext], Json]
"""Executes a handler and returns its result. Raising `Failed` fails the run with a message."""
