from datetime import datetime

import pytest

from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.schedules import Schedule

BERLIN = "Europe/Berlin"


@pytest.mark.parametrize(
    ("expression", "zone", "moment", "latest", "following"),
    [
        ("0 19 * * 1-5", None, "2030-01-04T19:00", "2030-01-04T19:00", "2030-01-07T19:00"),
        ("0 19 * * 1-5", None, "2030-01-04T18:59:59.5", "2030-01-03T19:00", "2030-01-04T19:00"),
        ("@Daily", BERLIN, "2030-07-01T12:00", "2030-06-30T22:00", "2030-07-01T22:00"),
        (" 0  0 29 2 * ", "", "2030-01-01T00:00", "2028-02-29T00:00", "2032-02-29T00:00"),
        # 02:30 is skipped on 31 March, and comes twice on 27 October.
        ("30 2 * * *", BERLIN, "2030-03-31T00:00", "2030-03-30T01:30", "2030-03-31T01:00"),
        ("30 2 * * *", BERLIN, "2030-03-31T01:00", "2030-03-31T01:00", "2030-04-01T00:30"),
        ("30 2 * * *", BERLIN, "2030-10-27T01:10", "2030-10-27T00:30", "2030-10-28T01:30"),
        ("*/30 * * * *", BERLIN, "2030-10-27T01:10", "2030-10-27T01:00", "2030-10-27T01:30"),
    ],
)
def test_the_times_before_and_after_a_moment(expression, zone, moment, latest, following):
    schedule, now = Schedule(expression, zone), datetime.fromisoformat(f"{moment}Z")
    assert schedule.latest(now) == datetime.fromisoformat(f"{latest}Z")
    assert schedule.next_after(now) == datetime.fromisoformat(f"{following}Z")


@pytest.mark.parametrize(
    ("expression", "zone", "message"),
    [
        ("* * * * * *", None, "five fields"),
        ("61 * * * *", None, "bad minute"),
        ("0 0 30 2 *", None, "bad day-of-month"),
        *(("@daily", zone, "is not a time zone") for zone in ("Mars/Olympus", "../etc/passwd", "Europe", "a\0")),
    ],
)
def test_a_bad_schedule_says_why(expression, zone, message):
    with pytest.raises(TidewheelError, match=message):
        Schedule(expression, zone)
