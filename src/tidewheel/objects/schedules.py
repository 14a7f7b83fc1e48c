"""Cron schedules in a time zone."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from tidewheel.objects.errors import TidewheelError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LONGEST = 1000


class Schedule:
    """The times that a cron expression of five fields names, in an IANA time zone or else in UTC.

    A time that summer time skips counts just after the change, and one that it repeats counts once.
    Raises `TidewheelError` for a bad expression or zone.
    """

    def __init__(self, expression: str, time_zone: str | None = None) -> None:
        self._expression = _NICKNAMES.get(expression.strip().lower(), expression)
        try:
            self._zone = ZoneInfo(time_zone) if time_zone else UTC
        except (LookupError, ValueError, OSError):
            raise TidewheelError(f"{time_zone!r:.80} is not a time zone. Give a name such as Europe/Berlin.") from None
        try:
            if len(self._expression.split()) != 5 or len(expression) > _LONGEST:
                raise CronSimError("it needs five fields: minute, hour, day of the month, month and day of the week")
            CronSim(self._expression, datetime(2000, 1, 1, tzinfo=UTC))
        except CronSimError as error:
            cause = str(error)[:1].lower() + str(error)[1:]
            raise TidewheelError(
                f"{expression!r:.80} is not a cron expression such as '0 19 * * 1-5': {cause}."
            ) from None

    def next_after(self, moment: datetime) -> datetime | None:
        """Return the first time after `moment`, in UTC, or None if there is none within 50 years."""
        times = (each.astimezone(UTC) for each in CronSim(self._expression, moment.astimezone(self._zone)))
        # In the hour that is repeated, the next time on the wall clock may have passed already.
        return next((each for each in times if each > moment), None)

    def latest(self, moment: datetime) -> datetime | None:
        """Return the last time that is not after `moment`, in UTC, or None if there is none within 50 years."""
        # The search starts late, since the first pass of a repeated hour has later times on the wall clock.
        start = (moment + timedelta(hours=2)).astimezone(self._zone)
        times = (each.astimezone(UTC) for each in CronSim(self._expression, start, reverse=True))
        return next((each for each in times if each <= moment), None)
