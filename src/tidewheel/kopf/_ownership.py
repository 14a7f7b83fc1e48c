"""Which of a controller's objects are this replica's to handle, when replicas share the work.

Every replica indexes every object. To take one over is like a restart: event handlers get it with no type, resume
handlers run, and daemons and timers start.
"""

from collections import deque
from typing import TYPE_CHECKING

from tidewheel.kopf._stopping import DaemonStoppingReason
from tidewheel.kopf._tracked import Tracked
from tidewheel.objects.records import Record
from tidewheel.runtime.election.terms import Term, uptime

if TYPE_CHECKING:
    from tidewheel.runtime.election.shards import Shards

_REMEMBERED_FOR = 60.0
# Watches of different kinds keep no common order, so a deletion may be seen before a renewal that it followed.
_SLACK = 0.5


class Ownership:
    def __init__(self, shards: "Shards") -> None:
        self._shards = shards
        self._unheard: deque[tuple[float, Record]] = deque()

    def settle(self, tracked: Tracked) -> bool:
        """Give the object the term of its shard, and say whether it has just become ours."""
        shard = self._shards.shard(tracked.record)
        if tracked.term is not None:
            if tracked.term.shard == shard:
                return False
            disown(tracked, DaemonStoppingReason.OPERATOR_PAUSING)  # It has another controller, and so another key.
        tracked.term = self._shards.open_term(shard)
        return tracked.term is not None

    def note_deletion(self, record: Record) -> None:
        """No list will show it, so if its shard is between two replicas its event handlers would never hear of it."""
        now = uptime()
        self._unheard.append((now, record))
        while self._unheard[0][0] < now - _REMEMBERED_FOR:
            self._unheard.popleft()

    def missed_deletions(self) -> list[Record]:
        """Those that the last holder of a shard that is now ours may not have lived to hear of."""
        missed, others = [], deque[tuple[float, Record]]()
        for seen, record in self._unheard:
            if (term := self._shards.open_term(self._shards.shard(record))) is None:
                others.append((seen, record))
            elif seen >= term.unattended_since - _SLACK:
                missed.append(record)
        self._unheard = others
        return missed


def admits(tracked: Tracked, term: Term) -> bool:
    # The successor cannot be sure to know of a deletion, so those are announced to the last.
    return term.is_valid() and (term.is_open or tracked.gone)


def disown(tracked: Tracked, reason: DaemonStoppingReason) -> None:
    tracked.term = tracked.events = None
    forget_progress(tracked)
    if tracked.background is not None:
        tracked.background.stop(reason)


def forget_progress(tracked: Tracked) -> None:
    """Another replica may go on from what is stored, so nothing else is to be trusted later."""
    tracked.heard = tracked.awaited = tracked.judged = tracked.due = tracked.errors = None
    tracked.seen = tracked.last_essence = tracked.outbox = None
    tracked.released = False
