"""Intents, which keep a resource that is being created from outliving its handle.

A resource has no owner reference, so one that is created just after its handle has gone would stay for good. Each
operator therefore records its intent on the handle first, and the handle's finalizer waits until every intent is
withdrawn. That of an operator that has died lapses.

An intent is written to the handle's status. A pool saves that write by creating the handle with a *first intent* in an
annotation, which stands for the status until there is one. Only the process that made it may use it, and only once.
"""

import json
import secrets
from collections import OrderedDict
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from tidewheel.helpers import Json, encode_json, format_timestamp, omit_none, timestamp_or_none
from tidewheel.pools.api.annotations import FIRST_INTENT, annotation, with_annotations
from tidewheel.pools.api.conditions import NotReady
from tidewheel.pools.api.fields import FIRST_VERSION_FIELD, status_of
from tidewheel.pools.api.references import check_reference, references_of

CREATING = "creating"
"""In a handle's status: the intents, which are the times of creations that may be under way."""
INTENT_LIFETIME = timedelta(seconds=10)
# A first intent is dated this far ahead and is used only until then, so it outlasts a creation as long as any other.
_FIRST_INTENT_LEAD = timedelta(seconds=4)


def new_token() -> str:
    """A name for an intent."""
    return secrets.token_hex(4)


def open_intents(status: Json, now: datetime) -> dict[str, str]:
    """The intents in a handle's status that have not lapsed."""
    noted = status[CREATING] if isinstance(status.get(CREATING), dict) else {}
    times = {token: timestamp_or_none(text) for token, text in noted.items()}
    return {token: noted[token] for token, at in times.items() if at and abs(now - at) < INTENT_LIFETIME}


def with_intent(status: Json, token: str, now: datetime, *, is_open: bool) -> Json:
    """The status with this intent added or withdrawn, and without those that have lapsed."""
    intents = omit_none({**open_intents(status, now), token: format_timestamp(now) if is_open else None})
    return omit_none({**status, CREATING: intents or None})


class FirstIntent(NamedTuple):
    """The intent that a handle was created with."""

    token: str
    until: datetime
    references: list[Json]
    """The resources that may be created under it, which are those of the first entries."""

    def covers(self, reference: Json | None, now: datetime) -> bool:
        """Whether the resource may be created now, with no other intent."""
        return now < self.until and reference in self.references


class FirstIntents:
    """The first intents that this process has issued and not used."""

    def __init__(self) -> None:
        self._unused: OrderedDict[str, datetime] = OrderedDict()

    def issue(self, handle: Json, now: datetime) -> Json:
        """A handle that is about to be created, with an intent for the references that it has."""
        if not (references := list(filter(None, references_of(handle)))):
            return handle
        # Another replica may have had the handle.
        while self._unused and next(iter(self._unused.values())) + INTENT_LIFETIME < now:
            self._unused.popitem(last=False)
        self._unused[token := new_token()] = until = now + _FIRST_INTENT_LEAD
        text = encode_json([token, format_timestamp(until), references]).decode()
        return with_annotations(handle, {FIRST_INTENT: text})

    def take(self, handle: Json) -> tuple[Json, FirstIntent | None]:
        """The handle with the status that its first intent stands for, and that intent if the caller may use it."""
        if "resources" in status_of(handle) or (intent := _first_intent_of(handle)) is None:
            return handle, None
        status: Json = {
            "resources": [{"reference": each} for each in intent.references],
            FIRST_VERSION_FIELD: handle["metadata"]["resourceVersion"],
        }
        if "status" in handle:  # The intent was withdrawn before the resources could be recorded.
            return {**handle, "status": {**handle["status"], **status}}, None
        # Any write of this status ends what the annotation says, so it must carry the intent on.
        status[CREATING] = {intent.token: format_timestamp(intent.until)}
        return {**handle, "status": status}, intent if self._unused.pop(intent.token, None) else None


def _first_intent_of(handle: Json) -> FirstIntent | None:
    # One that was edited by hand counts for nothing.
    with suppress(ValueError, TypeError, AttributeError, NotReady):
        token, text, references = json.loads(annotation(handle, FIRST_INTENT) or "")
        for reference in references:
            check_reference(reference)
        if until := timestamp_or_none(text):
            return FirstIntent(str(token), until, references)
    return None
