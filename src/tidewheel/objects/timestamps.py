"""Times as Kubernetes objects hold them."""

import re
from datetime import UTC, datetime, timedelta

from tidewheel.objects.errors import TidewheelError

_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d):(\d\d)(\.\d+)?([Zz]|[+-]\d\d:[0-5]\d)",
    re.ASCII,
)


def parse_timestamp(text: str) -> datetime:
    """Read any RFC 3339 time, as UTC."""
    found = _RFC_3339.fullmatch(text) if isinstance(text, str) else None
    if found is None:
        raise _invalid(text)
    day, minute, second, fraction, zone = found.groups("")
    try:
        if second == "60":  # A leap second, for which `datetime` has no room.
            return datetime.fromisoformat(f"{day}T{minute}:59{zone.upper()}").astimezone(UTC) + timedelta(seconds=1)
        return datetime.fromisoformat(f"{day}T{minute}:{second}{fraction}{zone.upper()}").astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise _invalid(text) from error


def as_time(value: object) -> datetime | None:
    """For a field that may hold anything: None unless it is a time."""
    try:
        return parse_timestamp(value) if isinstance(value, str) else None
    except TidewheelError:
        return None


def format_timestamp(moment: datetime) -> str:
    """Write `YYYY-MM-DDTHH:MM:SSZ`, dropping any fraction. A time without a zone is taken as UTC."""
    if moment.tzinfo is not None:
        moment = moment.astimezone(UTC)
    return f"{moment.isoformat(timespec='seconds')[:19]}Z"


def _invalid(text: object) -> TidewheelError:
    return TidewheelError(f"Invalid timestamp {text!r:.80}: write it like 2030-01-31T12:00:00Z.")
