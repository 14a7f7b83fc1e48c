"""Keeps an operator serving after SIGTERM, for as long as a Kubernetes Service may still send requests to its pod.

The kubelet sends the signal while the nodes and the API servers are still learning that the pod is going. A server
that stopped then would refuse their connections, and the API server does not try a webhook again.
"""

from tidewheel.runtime.timers import Timers

_SHORTEST = 5.0
_QUIET = 2.0
# Half of a pod's default grace period. The rest is for stopping in good order.
_LONGEST = 15.0


class Drain:
    """The time between SIGTERM and the stop. It lasts a few seconds, and longer while webhook calls keep coming."""

    def __init__(self, timers: Timers) -> None:
        self.has_begun = False
        """Once it is set, servers close each connection after its reply, so that the next call is routed anew."""
        self._timers = timers
        self._last_call = 0.0

    def note_call(self) -> None:
        """Note that a call has reached this pod although the drain has begun."""
        self._last_call = self._timers.clock.monotonic()

    async def run(self) -> None:
        """Begin, and return when the operator may stop."""
        clock = self._timers.clock
        self.has_begun = True
        began = self._last_call = clock.monotonic()
        while (left := min(max(began + _SHORTEST, self._last_call + _QUIET), began + _LONGEST) - clock.monotonic()) > 0:
            await self._timers.sleep(left)
