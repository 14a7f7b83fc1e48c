"""Reads and validates the bodies of requests. One that is malformed is refused whole."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from aiohttp import web

from tidewheel import TidewheelError
from tidewheel.helpers import Json, decode_json, format_timestamp, omit_none, timestamp_or_none
from tidewheel.lifecycle.names import FAILED, SUCCESSFUL
from tidewheel.lifecycle.protocol import Output
from tidewheel.lifecycle.resources import INTERNAL
from tidewheel.objects.schedules import Schedule

_BODY_SECONDS = 60
_MAX_DEPTH = 64
_TYPE_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false", int: "a whole number"}
_SUBJECT_WORK = ("activeAction", "pendingActions", "supportedActions", "runs", "runStatus", "runStatusMessage")
_OPERATOR_STATUS_FIELDS = frozenset({*_SUBJECT_WORK, "deleteHandlersStarted", "diffBase", "kopf", INTERNAL})


class HttpError(Exception):
    """Ends a request with this status code, and the message as plain text."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class SubjectPatch:
    """A handler's request to change its subject."""

    labels: Json
    annotations: Json
    vars: Json | None
    status: Json
    skip_update: bool


@dataclass(frozen=True, slots=True)
class ScheduleRequest:
    """A handler's request to schedule an action, to cancel some, or both."""

    action: str | None
    after: datetime
    vars: Json
    cancel: tuple[str, ...]
    schedule: str = ""
    time_zone: str = ""
    for_deletion: bool = False


async def read_json(request: web.Request, limit: int) -> Any:
    """A request's body, which must be JSON of at most `limit` bytes."""
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            return decode_json(await request.clone(client_max_size=limit).read())
    except web.HTTPRequestEntityTooLarge:
        raise HttpError(413, f"The body is larger than {limit // 2**20} MiB.") from None
    except TimeoutError:
        raise HttpError(408, f"The body did not arrive within {_BODY_SECONDS} s.") from None
    except (web.RequestPayloadError, ConnectionError):
        raise HttpError(400, "The body is cut short, or is not encoded as its headers say.") from None
    except (ValueError, RecursionError):
        raise HttpError(400, "The body is not JSON.") from None


def check_depth(value: Any) -> Any:
    """Return the value, unless it is nested too deeply to be stored."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for items in inner for item in items]):
            return value
    raise HttpError(400, f"The body is nested more than {_MAX_DEPTH} levels deep.")


def parse_result(body: Any) -> Json:
    """The result in the body of a report, with only the known fields."""
    given = _field(body, "result", dict) or {}
    if given.get("status") not in (SUCCESSFUL, FAILED):
        raise HttpError(400, "result.status must be successful or failed.")
    result = {"status": given["status"], "rc": _field(given, "rc", int)}
    result["ansibleRun"] = _field(given, "ansibleRun", dict)
    # A task's `msg` can be of any type.
    if (message := given.get("statusMessage")) is not None:
        result["statusMessage"] = str(check_depth(message))
    if (again := _field(given, "continueAction", dict)) is not None:
        after = format_timestamp(_time(again.get("after"), "continueAction.after"))
        result["continueAction"] = {"after": after, "vars": check_depth(_field(again, "vars", dict) or {})}
    if (end := _field(given, "finishAction", dict)) is not None:
        result["finishAction"] = {"state": (_field(end, "state", str) or SUCCESSFUL)[:1024]}
    if (deletion := _field(given, "deleteSubject", dict)) is not None:
        result["deleteSubject"] = {"removeFinalizers": bool(_field(deletion, "removeFinalizers", bool))}
    return omit_none(result)


def parse_subject_patch(body: Any, domain: str) -> SubjectPatch:
    """Read a patch. It may not touch what the operator owns."""
    patch = _field(check_depth(body), "patch", dict) or {}
    if all(value is None for value in patch.values()):
        raise HttpError(400, "The patch is empty.")
    metadata, spec, status = (_field(patch, key, dict) or {} for key in ("metadata", "spec", "status"))
    labels, annotations = (_field(metadata, key, dict) or {} for key in ("labels", "annotations"))
    forbidden = [
        *patch.keys() - {"metadata", "spec", "status", "skip_update_processing"},
        *(f"metadata.{key}" for key in metadata.keys() - {"labels", "annotations"}),
        *(key for key in (*labels, *annotations) if key.startswith(f"{domain}/")),
        *(f"spec.{key}" for key in spec.keys() - {"vars"}),
        *(f"status.{key}" for key in status.keys() & _OPERATOR_STATUS_FIELDS),
    ]
    if forbidden:
        raise HttpError(400, f"A run may not change {', '.join(sorted(forbidden))}.")
    for part, entries in (("label", labels), ("annotation", annotations)):
        for key, value in entries.items():
            if not isinstance(value, str | None):
                raise HttpError(400, f"The {part} {key:.80} must be text, or null to remove it.")
    skip = bool(_field(patch, "skip_update_processing", bool))
    return SubjectPatch(labels, annotations, _field(spec, "vars", dict), status, skip)


def parse_schedule_request(body: Any, now: datetime) -> ScheduleRequest:
    """Read a request to schedule or cancel actions."""
    action, cancel = _field(check_depth(body), "action", str) or None, _field(body, "cancel", list) or []
    if not all(isinstance(name, str) for name in cancel):
        raise HttpError(400, "cancel must be a list of the names of actions.")
    if action is None and not cancel:
        raise HttpError(400, "Give an action to schedule, or some to cancel.")
    after = _time(body["after"], "after") if body.get("after") not in (None, "") else now
    schedule, time_zone = (_field(body, key, str) or "" for key in ("schedule", "timeZone"))
    if schedule or time_zone:
        try:
            Schedule(schedule, time_zone)
        except TidewheelError as error:
            raise HttpError(400, str(error)) from None
    variables = _field(body, "vars", dict) or {}
    return ScheduleRequest(action, after.replace(microsecond=0), variables, tuple(cancel), schedule, time_zone)


def parse_output(body: Any) -> Output | None:
    """The output in the body of a runner's request, if it has any."""
    if (given := _field(body, "output", dict)) is None:
        return None
    lines, omitted = _field(given, "lines", list) or [], _field(given, "omitted", int) or 0
    if not 0 <= omitted < 2**53 or not all(isinstance(line, str) for line in lines):
        raise HttpError(400, "output.lines must be a list of texts, and output.omitted a count.")
    return Output(lines, omitted)


def _field(body: Any, key: str, kind: type) -> Any:
    if not isinstance(body, dict):
        raise HttpError(400, "The body must be a JSON object.")
    if (value := body.get(key)) is not None and type(value) is not kind:
        raise HttpError(400, f"{key:.80} must be {_TYPE_NAMES[kind]}.")
    return value


def _time(value: Any, name: str) -> datetime:
    if (found := timestamp_or_none(value)) is None:
        raise HttpError(400, f"{name} is {value!r:.80}. Write it like 2030-01-31T12:00:00Z.")
    return found
