"""Keeps a run ours with heartbeats, and tells the warden for how long the play may go on.

Time counts from when an acknowledged heartbeat was sent, which is before the server stored it. So the play is dead a
quarter of the lease before the server can give the run to anyone else.
"""

import logging
import math
import threading
import time
from urllib.parse import quote

from tidewheel.lifecycle.runner._api import Api
from tidewheel.lifecycle.runner._assignment import Assignment
from tidewheel.lifecycle.runner._channel import Channel

logger = logging.getLogger("tidewheel.runner")

MARGIN = 0.25
"""The share of a lease that a play may not use."""
_USABLE = 1 - MARGIN


class Lease:
    def __init__(self, assignment: Assignment, received: float, api: Api, warden: Channel) -> None:
        terms = assignment.terms
        self.headers = {"Tidewheel-Attempt": terms.attempt} if terms.attempt else {}
        self.path = f"/run/{quote(assignment.name, safe='')}"
        self.revoked = False
        """The server has said that the run is no longer ours."""
        self._name, self._api, self._warden = assignment.name, api, warden
        self._seconds = terms.lease_seconds or math.inf
        self._expiry = received + _USABLE * self._seconds
        self._limit = received + (terms.time_limit_seconds or math.inf)
        self._released = threading.Event()
        self._lock = threading.Lock()
        self._tell_warden()
        if terms.lease_seconds:
            threading.Thread(target=self._beat, args=[received], name="heartbeats", daemon=True).start()
        else:
            api.close()

    @property
    def is_held(self) -> bool:
        return not self.revoked and time.monotonic() < self._expiry

    @property
    def is_over_time(self) -> bool:
        return time.monotonic() >= self._limit

    def release(self) -> None:
        with self._lock:
            self._released.set()

    def _tell_warden(self) -> None:
        deadline = 0 if self.revoked else min(self._expiry, self._limit)
        # Once the lease is released, the warden's line may be closed.
        with self._lock:
            if not self._released.is_set() and deadline < math.inf:
                self._warden.send({"deadline": deadline})

    def _beat(self, received: float) -> None:
        period = self._seconds / 4
        due = received + period
        while not self._released.wait(max(0, due - time.monotonic())) and self.is_held:
            sent = time.monotonic()
            reply = self._api.request("POST", f"{self.path}/heartbeat", headers=self.headers, timeout=period)
            # A lease that has run out stays so, since the warden has acted on it.
            if reply.status == 200 and self.is_held:
                self._expiry, due = sent + _USABLE * self._seconds, sent + period
            elif reply.status in (400, 404):
                self.revoked = True
            else:
                logger.warning("[%s] A heartbeat was not acknowledged in time: %s", self._name, reply)
                due = sent + period / 4
            self._tell_warden()
        self._api.close()
