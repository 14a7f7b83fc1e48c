"""What the API and its runners agree on: the form of an assignment and of a result, and the timing of leases.

No I/O.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from tidewheel.helpers import Json, dig, encode_json
from tidewheel.lifecycle.resources import mappings

API_HEADER = "Tidewheel-Api"
"""The header that tells the API's own responses from those of a proxy in front of it."""

GRACE_SECONDS = 10.0
"""The time between a handler's SIGTERM and SIGKILL. It is shorter only if the lease would run out first."""
HEARTBEAT_SECONDS = 5.0
LEASE_MARGIN = 0.25
"""The share of a lease that is left when a handler without heartbeats is told to stop."""

MAX_OUTPUT = 64 * 1024
"""The bytes of JSON that are kept of the end of an attempt's output."""
MAX_LINE = 4000

_PLAY_KEYWORDS = {"preTasks": "pre_tasks", "roles": "roles", "tasks": "tasks", "postTasks": "post_tasks"}
_MAX_RESULT = 500 * 1024
_MAX_MESSAGE = 16 * 1024
# The most characters in a text, and entries in a list or a map, at each step.
_CLIP_STEPS = ((32_768, 1000), (4096, 200), (512, 40), (128, 12))
_OUTCOMES = ("ok", "failed", "skipped")


class AssignmentOptions(msgspec.Struct, frozen=True, rename="camel"):
    """What our API adds to Anarchy's assignment. The defaults are for a server that leaves it out."""

    attempt: str | None = None
    lease_seconds: float | None = None
    lease_used_seconds: float = 0
    time_limit_seconds: float | None = None
    min_run_seconds: float = 0
    trust_vars: bool = False
    failure_message: str = "detailed"
    domain: str | None = None
    secrets: list[str] = []
    secret_paths: dict[str, list[list[str | int]]] = {}
    fixed_vars: list[str] = []
    keeps_output: bool = False


class Assignment(msgspec.Struct, frozen=True):
    """A run as the API hands it out, with the objects that it needs."""

    governor: Json
    subject: Json
    run: Json
    handler: Json | None = None
    action: Json | None = None
    terms: AssignmentOptions = msgspec.field(default_factory=AssignmentOptions, name="tidewheel")

    def __post_init__(self) -> None:
        for body in (self.governor, self.subject, self.run, *([self.action] if self.action else [])):
            if not isinstance(dig(body, "metadata", "name"), str):
                raise ValueError("an object has no metadata.name")

    @property
    def name(self) -> str:
        return str(self.run["metadata"]["name"])

    @property
    def function(self) -> str | None:
        return str(name) if (name := dig(self.handler, "function")) else None

    @property
    def steps(self) -> Json:
        """The handler's tasks and roles, under Ansible's keywords."""
        return {keyword: steps for key, keyword in _PLAY_KEYWORDS.items() if (steps := dig(self.handler, key))}


class Output(NamedTuple):
    """The end of what an attempt has printed so far. Each replaces the one before, so sending it twice does no harm."""

    lines: list[str]
    omitted: int = 0
    """The number of lines before these."""

    @property
    def total(self) -> int:
        return self.omitted + len(self.lines)

    def tail(self, size: int = MAX_OUTPUT) -> "Output":
        """The last lines that fit in so many bytes, each cut short. Redact first, as for `truncate_result`."""
        kept: list[str] = []
        for line in reversed(self.lines):
            if (size := size - len(encode_json(line := _clipped(line, MAX_LINE, 0))) - 1) < 0:
                break
            kept.append(line)
        return Output(kept[::-1], self.total - len(kept))


def read_assignment(data: bytes) -> Assignment | None:
    """Decode the answer to a request for work. Raises ValueError if it is neither a run nor null."""
    try:
        assignment: Assignment | None = msgspec.json.decode(data, type=Assignment | None)
        return assignment
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def success() -> Json:
    """The result of an attempt that succeeded."""
    return {"rc": 0, "status": "successful"}


def failure(message: str, rc: int = 1) -> Json:
    """The result of an attempt that failed."""
    return {"rc": rc, "status": "failed", "statusMessage": message}


def truncate_result(result: Json) -> Json:
    """The result in at most 500 KiB of JSON. If tasks lost detail, `ansibleRun.truncated` is true.

    Detail is dropped in steps, the least useful first. Redact before this: half a secret is no longer recognised.
    """
    if isinstance(message := result.get("statusMessage"), str):
        result = {**result, "statusMessage": _clipped(message, _MAX_MESSAGE, 0)}
    if _fits(result):
        return result
    if "ansibleRun" in result:
        for record in _smaller_records(result["ansibleRun"]):
            if _fits(smaller := {**result, "ansibleRun": {**record, "truncated": True}}):
                return smaller
    return failure(f"The result is larger than {_MAX_RESULT // 1024} KiB even without its record of tasks.")


def _fits(result: Json) -> bool:
    return len(encode_json(result)) <= _MAX_RESULT


def _smaller_records(record: Any) -> Iterator[Json]:
    plays = [(play, mappings(play.get("tasks"))) for play in mappings(dig(record, "plays"))]
    for characters, entries in _CLIP_STEPS:
        plays = [(play, [_clipped(task, characters, entries) for task in tasks]) for play, tasks in plays]
        yield {"plays": [{**play, "tasks": tasks} for play, tasks in plays]}
    plays = [(play, [_outline(task) for task in tasks]) for play, tasks in plays]
    yield {"plays": [{**play, "tasks": tasks} for play, tasks in plays]}
    # The first tasks keep their positions, and the last say how the play ended.
    for kept in (500, 100, 10):
        yield {"plays": [{**play, "tasks": tasks[:kept] + tasks[kept:][-kept:]} for play, tasks in plays]}
    yield {"plays": []}


def _outline(task: Json) -> Json:
    """A task with only its outcome, unless it failed."""
    if not isinstance(hosts := task.get("hosts"), dict):
        return task
    outcomes = {
        name: host if host.get("failed") else {key: host[key] for key in _OUTCOMES if key in host}
        for name, host in hosts.items()
        if isinstance(host, dict)
    }
    return {**task, "hosts": outcomes}


def _clipped(value: Any, characters: int, entries: int, depth: int = 0) -> Any:
    if isinstance(value, str) and len(value) > characters:
        # An error is as often at the end of the output as at its start.
        return f"{value[: characters // 2 - 4]} [...] {value[-(characters // 2 - 4) :]}"
    if depth > 100:
        return None
    if isinstance(value, dict):
        return {key: _clipped(item, characters, entries, depth + 1) for key, item in islice(value.items(), entries)}
    if isinstance(value, list):
        return [_clipped(item, characters, entries, depth + 1) for item in value[:entries]]
    return value
