"""A run's `status.attempts`: its latest attempts, each with its outcome and the end of its output.

It is bounded, and is stored by the writes that an attempt makes anyway, unless a handler prints while it goes on.
"""

from datetime import datetime

from tidewheel.helpers import Json, format_timestamp, omit_none
from tidewheel.lifecycle.protocol import Output
from tidewheel.lifecycle.resources import AnarchyRun, count, text, texts

_MAX_ATTEMPTS = 10
_MAX_EARLIER_OUTPUT = 8 * 1024
_MAX_MESSAGE = 1000


def output_of(entry: Json) -> Output:
    """The stored output of an attempt."""
    return Output(texts(entry.get("output")), count(entry.get("omittedLines")))


def with_start(run: AnarchyRun, runner: str | None, now: datetime) -> list[Json]:
    """The run's history with a new attempt. The output of those before it is shortened."""
    # One with neither an outcome nor output may be an assignment that never took effect.
    earlier = [each for each in run.history if each.get("status") or each.get("output")][1 - _MAX_ATTEMPTS :]
    number = 1 + max([count(run.status.get("failures")), *(count(each.get("number")) for each in earlier)])
    # The time has fractions, since it also orders the runs of an action.
    entry = omit_none({"number": number, "runner": runner, "started": now.isoformat()})
    return [*(_holding(each, output_of(each).tail(_MAX_EARLIER_OUTPUT)) for each in earlier), entry]


def with_output(run: AnarchyRun, output: Output | None, now: datetime) -> list[Json]:
    """The run's history with more output of the attempt under way. Output that has been overtaken is ignored."""
    # A run that cannot start has no attempt under way, and one that an earlier release assigned has no entry for it.
    has_entry = run.attempt and run.history and not run.history[-1].get("status")
    *earlier, entry = run.history if has_entry else with_start(run, run.state if run.assigned else None, now)
    is_newer = output is not None and output.total > output_of(entry).total
    return [*earlier, _holding(entry, output.tail()) if output is not None and is_newer else entry]


def with_end(run: AnarchyRun, result: Json, output: Output | None, now: datetime) -> list[Json]:
    """The run's history with the outcome of the attempt under way."""
    *earlier, entry = with_output(run, output, now)
    message = text(result.get("statusMessage"))
    message = f"{message[:_MAX_MESSAGE]} [...]" if len(message) > _MAX_MESSAGE else message
    outcome = {"ended": format_timestamp(now), "status": result["status"], "message": message or None}
    return [*earlier, omit_none(entry | outcome)]


def _holding(entry: Json, output: Output) -> Json:
    return omit_none(entry | {"output": output.lines or None, "omittedLines": output.omitted or None})
