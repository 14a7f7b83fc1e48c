"""Lengths of time as people write them: `90s`, `1d12h`, `1.5h`, `2 weeks`."""

import re
from datetime import timedelta

from tidewheel.objects.errors import TidewheelError

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SECONDS = {
    name: seconds
    for seconds, names in {
        604800: "w wk wks week weeks",
        86400: "d dy dys day days",
        3600: "h hr hrs hour hours",
        60: "m min mins minute minutes",
        1: "s sec secs second seconds",
    }.items()
    for name in names.split()
}
_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*(?:[,/]\s*)?", re.ASCII)
_CLOCK = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d{1,2}):(\d\d(?:\.\d+)?)", re.ASCII)
_SINGLE_UNIT = re.compile(r"[0-9]+[smhd]")
_LONGEST_TEXT = 200


def parse_span(text: str) -> timedelta:
    """Read numbers with units from weeks down to seconds, or `[[D:]H:]M:SS`. A leading sign covers the whole."""
    if not isinstance(text, str) or len(text) > _LONGEST_TEXT:
        raise _invalid(text)
    body = text.strip().lower()
    sign = -1 if body.startswith("-") else 1
    if body.startswith(("+", "-")):
        body = body[1:].lstrip()
    seconds = _seconds(body)
    if seconds is None:
        raise _invalid(text)
    try:
        return timedelta(seconds=sign * seconds)
    except OverflowError as error:
        raise TidewheelError(f"The time interval {text!r:.80} is too long.") from error


def format_span(span: timedelta) -> str:
    """Write whole seconds as `1d2h3m4s`, without the parts that are zero."""
    left = abs(span) // timedelta(seconds=1)
    if not left:
        return "0s"
    text = "-" if span < timedelta() else ""
    for unit, seconds in _UNITS.items():
        count, left = divmod(left, seconds)
        if count:
            text += f"{count}{unit}"
    return text


def as_single_unit(text: str) -> str:
    """Rewrite a span to match `^[0-9]+[smhd]$`, in the largest unit that divides it: `1d12h` is `36h`."""
    span = parse_span(text)
    if _SINGLE_UNIT.fullmatch(text):
        return text
    if span < timedelta():
        raise TidewheelError(f"The time interval {text!r:.80} must not be negative.")
    total = span // timedelta(seconds=1)
    if not total:
        return "0s"
    return next(f"{total // seconds}{unit}" for unit, seconds in _UNITS.items() if total % seconds == 0)


def _seconds(body: str) -> float | None:
    if clock := _CLOCK.fullmatch(body):
        return sum(float(count) * seconds for count, seconds in zip(clock.groups("0"), _UNITS.values(), strict=True))
    total, position = 0.0, 0
    while part := _PART.match(body, position):
        if part[2] not in _SECONDS:
            return None
        total += float(part[1]) * _SECONDS[part[2]]
        position = part.end()
    return total if body and position == len(body) else None


def _invalid(text: object) -> TidewheelError:
    return TidewheelError(f"Invalid time interval {text!r:.80}: write it like 90s, 8h or 1d12h.")
