"""The Leases of one election, as this replica has seen them. No I/O.

A Lease expires by our own clock, from the last change that we saw. The times written in it are never read.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from tidewheel.objects.codec import Json
from tidewheel.objects.records import is_older
from tidewheel.runtime.election.config import CACHED, LABEL, SHARDS, UNATTENDED, ElectionConfig


@dataclass(slots=True)
class Lease:
    """The last state that we saw of one Lease, with the times at which we saw it."""

    body: Json
    changed_at: float
    handled_until: float
    """Until when every deletion in the shard is known to have been handled. The next write passes it on."""
    was_renewed: bool = False
    """Whether we have seen its present holder renew it."""
    exists: bool = True
    disputed_until: float = 0.0
    """Until when a holder whom a restore of etcd has erased from the Lease may still be at work."""

    @property
    def holder(self) -> str | None:
        return (self.body.get("spec") or {}).get("holderIdentity") or None

    @property
    def shards(self) -> str:
        return str((self.body["metadata"].get("annotations") or {}).get(SHARDS, 1))

    @property
    def cached(self) -> frozenset[int] | None:
        """The shards that a replica could serve at once. None if it does not say, as release 0.1.0 does not."""
        text = (self.body["metadata"].get("annotations") or {}).get(CACHED)
        return None if text is None else frozenset(map(int, re.findall("[0-9]{1,3}", text)))

    @property
    def expires_at(self) -> float:
        return self.changed_at + float((self.body.get("spec") or {}).get("leaseDurationSeconds") or 0)

    def live_holder(self, now: float) -> str | None:
        """Return the holder, unless the Lease has expired."""
        return self.holder if now < self.expires_at else None


class LeaseTable:
    """The Leases of one election by name: one for each shard and, if there are several, one for each replica."""

    def __init__(self, election: ElectionConfig) -> None:
        self.leases: dict[str, Lease] = {}
        self._election = election
        self._replica_prefix = election.replica_lease("")

    def observe(self, body: Json, now: float, *, is_current: bool = False) -> bool:
        """Store a Lease, and say whether it was more than renewed. One that `is_current` counts even if older."""
        meta = body["metadata"]
        if meta["name"] != self._election.name and (meta.get("labels") or {}).get(LABEL) != self._election.name:
            return False
        known, version = self.leases.get(meta["name"]), meta["resourceVersion"]
        went_back = False
        if known is not None:
            before = known.body["metadata"]["resourceVersion"]
            went_back = is_older(version, before) or (before == version and body.get("spec") != known.body.get("spec"))
            if (went_back and not is_current) or (before == version and not went_back):
                known.exists |= is_current
                return False
        unattended = re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", (meta.get("annotations") or {}).get(UNATTENDED, ""))
        lease = self.leases[meta["name"]] = Lease(body, now, now - float(unattended[0]) if unattended else now)
        lease.was_renewed = known is not None and known.holder == lease.holder
        if known is not None:
            is_erased = went_back and known.holder not in (None, lease.holder)
            lease.disputed_until = known.expires_at if is_erased else known.disputed_until
        return not lease.was_renewed or (known is not None and known.cached != lease.cached)

    def remove(self, name: str) -> None:
        """Note that a Lease has been deleted."""
        if name.startswith(self._replica_prefix):
            self.leases.pop(name, None)
        elif name in self.leases:
            # Its holder may not know yet, so it still has to expire.
            self.leases[name].exists = False

    def replace(self, bodies: list[Json], now: float) -> None:
        """Store a whole list of Leases."""
        for name in self.leases.keys() - {body["metadata"]["name"] for body in bodies}:
            self.remove(name)
        for body in bodies:
            self.observe(body, now, is_current=True)

    def holders(self, now: float) -> tuple[str | None, ...]:
        """Return the live holder of each shard, or None for a free one."""
        leases = (self.leases.get(self._election.shard_lease(shard)) for shard in range(self._election.shards))
        return tuple(lease.live_holder(now) if lease else None for lease in leases)

    def replicas(self, now: float) -> dict[str, frozenset[int] | None]:
        """Return the live replicas that have the same number of shards as we do, each with `Lease.cached`."""
        own = filter(self._has_our_shard_count, self._replica_leases())
        return {holder: lease.cached for lease in own if (holder := lease.live_holder(now))}

    def dead_replicas(self, now: float) -> list[Lease]:
        """Return the replicas' own Leases that have expired."""
        return [lease for lease in self._replica_leases() if lease.live_holder(now) is None]

    def conflicting(self, now: float) -> list[Lease]:
        """Return the shards' Leases that are held by replicas with another number of shards."""
        shards = (lease for name, lease in self.leases.items() if not name.startswith(self._replica_prefix))
        return [lease for lease in shards if lease.live_holder(now) and not self._has_our_shard_count(lease)]

    def is_held_by_other(self, name: str, identity: str, now: float) -> bool:
        return name in self.leases and self.leases[name].live_holder(now) not in (None, identity)

    def is_disputed(self, shard: int, now: float) -> bool:
        """Whether a holder that a restore of etcd has erased from the Lease may still be at work."""
        lease = self.leases.get(self._election.shard_lease(shard))
        return lease is not None and now < lease.disputed_until

    def next_body(self, name: str, holder: str | None, date: datetime, now: float, cached: Iterable[int] = ()) -> Json:
        """Return the Lease to write for this holder, guarded by the version that we know. A replica's has `cached`."""
        known, election = self.leases.get(name), self._election
        meta: Json = dict(known.body["metadata"]) if known and known.exists else {"name": name}
        meta.pop("managedFields", None)
        meta["labels"] = {**(meta.get("labels") or {}), LABEL: election.name}
        meta["annotations"] = {**(meta.get("annotations") or {}), SHARDS: str(election.shards)}
        meta["annotations"].pop(UNATTENDED, None)
        if name.startswith(self._replica_prefix):
            meta["annotations"][CACHED] = ",".join(map(str, sorted(cached)))
        elif known and (unattended := round(now - known.handled_until, 1)):
            meta["annotations"][UNATTENDED] = str(unattended)
        spec = dict(known.body.get("spec") or {}) if known else {}
        stamp = date.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if holder is not None and (known is None or known.holder != holder):
            spec |= {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {"holderIdentity": holder or "", "leaseDurationSeconds": election.duration, "renewTime": stamp}
        return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": meta, "spec": spec}

    def _replica_leases(self) -> list[Lease]:
        return [lease for name, lease in self.leases.items() if name.startswith(self._replica_prefix)]

    def _has_our_shard_count(self, lease: Lease) -> bool:
        return lease.shards == str(self._election.shards)
