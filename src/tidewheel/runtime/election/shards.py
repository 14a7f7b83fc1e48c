"""The shards that this replica holds, which controllers consult before they work on an object."""

from tidewheel.objects.records import Record
from tidewheel.runtime.election.assignment import key_of, shard_of
from tidewheel.runtime.election.config import ElectionConfig
from tidewheel.runtime.election.terms import Term

HANDOVER_TIMEOUT = 60.0


class Shards:
    """Says which shard an object is in, and whether this replica holds that shard."""

    def __init__(self, election: ElectionConfig) -> None:
        self.count = election.shards
        self.name = ""
        """The election's namespace and name, once it has started."""
        self.longest_gap = HANDOVER_TIMEOUT + election.duration
        """The seconds for which a shard may lie between two replicas."""
        self.terms: dict[int, Term] = {}
        """The term of each shard whose Lease this replica holds."""
        self.wanted: frozenset[int] = frozenset()
        """The shards to cache: those that it holds, and those that it is to take once they are cached."""
        self.may_label = False
        """False while a replica of release 0.1.0 runs, whose handlers would take a shard label for an update."""

    def shard(self, record: Record) -> int:
        """Return the shard of an object."""
        return 0 if self.count == 1 else shard_of(key_of(record), self.count)

    def open_term(self, shard: int) -> Term | None:
        """Return the shard's term if this replica may start work in it."""
        term = self.terms.get(shard)
        return term if term is not None and term.is_open and term.is_valid() else None
