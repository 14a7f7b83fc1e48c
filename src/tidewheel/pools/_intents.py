"""Creations that may be under way, as noted in a handle's status. No I/O.

A resource has no owner reference, so one that is created just after its handle has gone would stay for good. Each
operator therefore notes its intent on the handle first, and the handle's finalizer waits until every note is
withdrawn. The note of an operator that has died lapses.
"""

from datetime import datetime, timedelta

from tidewheel.objects.codec import Json, present
from tidewheel.objects.timestamps import as_time, format_timestamp

FIELD = "creating"
LAPSE = timedelta(seconds=10)


def open_intents(status: Json, now: datetime) -> dict[str, str]:
    noted = status.get(FIELD)
    return {token: at for token, at in noted.items() if _is_open(at, now)} if isinstance(noted, dict) else {}


def with_intent(status: Json, token: str, now: datetime, *, is_open: bool) -> Json:
    intents = present({**open_intents(status, now), token: format_timestamp(now) if is_open else None})
    return present({**status, FIELD: intents or None})


def _is_open(at: str, now: datetime) -> bool:
    noted = as_time(at)
    return noted is not None and abs(now - noted) < LAPSE
