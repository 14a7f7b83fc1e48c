"""Pauses and resumes the operator as the peering objects of its namespaces require."""

import asyncio
import logging
from collections.abc import Callable

from tidewheel.client.errors import Forbidden, RequestError
from tidewheel.client.watch import WatchEvent
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._peering.membership import Membership, logger
from tidewheel.kopf._peering.peers import PeeringStatus, own_identity, peering_kinds
from tidewheel.objects.records import Record
from tidewheel.objects.resources import NAMESPACES, ApiResource, Scope
from tidewheel.runtime.cache.informer import Informer, Subscriber
from tidewheel.runtime.engine import Runnable, StopOrder
from tidewheel.runtime.timers import Deadline

_PAUSE_MESSAGES = {
    PeeringStatus.OUTRANKED: (logging.INFO, "Pausing operations in favour of {peers}."),
    PeeringStatus.TIED: (
        logging.WARNING,
        "Pausing all operators, including self: {peers} has the same priority. Give each replica its own --priority.",
    ),
    PeeringStatus.LAPSED: (
        logging.WARNING,
        "Pausing operations: our entry in {membership} is expiring, so peers may take over.",
    ),
}


class _TerminatingNamespaces(Subscriber):
    """Finds the namespaces that have been terminating for longer than `settings.peering.lifetime`.

    An active replica would have removed the finalizers there by now. No peering object can be created in such a
    namespace, so to wait for one would leave them in place for ever.
    """

    def __init__(self, operator: Operator, changed: Callable[[], None]) -> None:
        self._engine, self._settings = operator.engine, operator.settings.peering
        self._changed = changed
        self._informer: Informer | None = None
        self._overdue: dict[str, bool] = {}

    def has(self, namespace: str | None) -> bool:
        if namespace is None:
            return False
        if self._informer is None:
            self._informer = self._engine.informers.subscribe(NAMESPACES, Scope(metadata_only=True), self)
        record = self._informer.cache.get((None, namespace))
        return record is not None and self._overdue.get(record.uid, False)

    def listed(self, record: Record, changed: bool) -> None:
        def expire() -> None:
            if record.uid in self._overdue:
                self._overdue[record.uid] = True
                self._changed()

        if record.deleting and record.uid not in self._overdue:
            self._overdue[record.uid] = False
            self._engine.timers.after(self._settings.lifetime, expire)

    def observed(self, change: WatchEvent) -> None:
        if change.type == "DELETED":
            self._overdue.pop(change.record.uid, None)
        else:
            self.listed(change.record, True)

    def synced(self) -> None:
        """Nothing to do, since `listed` has seen every namespace."""

    def failed(self, error: RequestError) -> bool:
        return isinstance(error, Forbidden)


class Peering(Runnable):
    """Keeps a `Membership` of each peering object, and pauses the engine unless all of them let it work."""

    stop_order = StopOrder.ELECTION

    def __init__(self, operator: Operator, identity: str | None, on_checked: Callable[[], None]) -> None:
        self._operator = operator
        self._engine = operator.engine
        self._settings = operator.settings.peering
        self._identity = identity or own_identity(self._engine.clock.now())
        self._on_checked = on_checked
        self._memberships: dict[tuple[ApiResource, str | None], Membership] = {}
        self._checked: set[str | None] = set()
        """The namespaces whose peering objects have been read."""
        self._joined: set[str | None] = set()
        """The namespaces in which we have had an entry."""
        self._logged: set[tuple[int, str]] = set()
        self._handover: Deadline | None = None
        self._paused = self._starting = True
        self._saw_peers = self._had_reason = False
        self._terminating = _TerminatingNamespaces(operator, self._evaluate)

    async def start(self) -> None:
        """Pause until the peers are known. It starts before the controllers, to hear of each namespace first."""
        if not self._settings.standalone:
            self._engine.set_paused(self, True)
            self._engine.discovery.subscribe(self._refresh)

    def waiting_for(self) -> list[str]:
        return ["news of its peers"] if not self._settings.standalone and self._namespaces - self._checked else []

    async def close(self) -> None:
        """Remove our entries. Call it after handling has stopped, since a peer then takes over at once."""
        if self._handover is not None:
            self._handover.cancel()
        await asyncio.gather(*(membership.withdraw() for membership in self._memberships.values()))

    @property
    def _namespaces(self) -> frozenset[str | None]:
        return frozenset([None]) if self._settings.clusterwide else self._engine.discovery.namespaces

    def _refresh(self) -> None:
        if self._engine.stopping.is_set():
            return
        kinds = peering_kinds(self._engine.discovery.resources, self._settings.clusterwide)
        wanted = {(kind, each) for kind in kinds for each in self._namespaces if each or not kind.namespaced}
        self._checked &= self._namespaces
        self._joined &= self._namespaces
        for place in self._memberships.keys() - wanted:
            self._memberships.pop(place).close()
        new = {
            place: Membership(self._operator, *place, self._identity, self._evaluate)
            for place in wanted - set(self._memberships)
        }
        self._memberships.update(new)
        for membership in new.values():
            membership.open()
        self._evaluate()

    def _evaluate(self) -> None:
        if self._engine.stopping.is_set():
            return
        reasons, statuses = self._collect_statuses()
        unchecked = self._namespaces - self._checked
        missing = {each for each in self._checked - self._joined if PeeringStatus.UNKNOWN not in statuses[each]}
        if self._settings.mandatory:
            reasons |= {self._missing_message(each) for each in missing if not self._terminating.has(each)}
        for level, text in sorted(reasons - self._logged):
            logger.log(level, "%s", text)
        self._logged, self._had_reason = reasons, self._had_reason or bool(reasons)
        if reasons or (self._paused and self._must_wait(statuses)):
            self._pause()
        elif self._paused:
            self._take_over()
        # A namespace that appears later waits by itself. To pause for it would stop the daemons of all the others.
        before = self._operator.unchecked_namespaces
        self._operator.unchecked_namespaces = frozenset() if self._starting else unchecked
        if before - unchecked:
            self._on_checked()

    def _collect_statuses(self) -> tuple[set[tuple[int, str]], dict[str | None, list[PeeringStatus]]]:
        """Return the reasons to pause, as lines for the log, and the statuses in each namespace."""
        sharded, now = bool(self._operator.settings.watching.shard_selectors), self._engine.clock.now()
        reasons: set[tuple[int, str]] = set()
        statuses: dict[str | None, list[PeeringStatus]] = {each: [] for each in self._namespaces}
        for membership in self._memberships.values():
            status, peers = membership.status(sharded=sharded, paused=self._paused)
            statuses[membership.namespace].append(status)
            if status in _PAUSE_MESSAGES:
                level, text = _PAUSE_MESSAGES[status]
                reasons.add((level, text.format(membership=membership, peers=", ".join(sorted(map(str, peers))))))
            if status not in (PeeringStatus.UNKNOWN, PeeringStatus.ABSENT):
                self._joined.add(membership.namespace)
            others = (peer for peer in membership.peers if not (sharded and peer.priority == self._settings.priority))
            self._saw_peers |= self._paused and any(peer.is_alive(now) for peer in others)
        self._checked |= {each for each, found in statuses.items() if PeeringStatus.UNKNOWN not in found}
        return reasons, statuses

    def _must_wait(self, statuses: dict[str | None, list[PeeringStatus]]) -> bool:
        """Whether a pause must go on because a peering object is unread or missing, though no peer outranks us."""
        if any(PeeringStatus.UNKNOWN in found for found in statuses.values()):
            return True
        # If a required object goes, each replica stays as it was. One at work must not pause: the object goes when
        # its namespace is deleted, and the finalizers there have yet to be removed.
        required = statuses if self._settings.mandatory else {}
        inactive = (each for each, found in required.items() if PeeringStatus.ACTIVE not in found)
        gone = [each for each in inactive if not self._terminating.has(each)]
        for each in gone:
            self._engine.log_once(logger, *self._missing_message(each))
        return bool(gone)

    def _missing_message(self, namespace: str | None) -> tuple[int, str]:
        kind = "ClusterKopfPeering" if self._settings.clusterwide else "KopfPeering"
        where = f" in the namespace {namespace!r}" if namespace else ""
        first = "" if self._memberships else " Its CRD is not installed either."
        return logging.WARNING, f"Paused until the {kind} {self._settings.name!r} is created{where}.{first}"

    def _pause(self) -> None:
        if self._handover is not None:
            self._handover.cancel()
            self._handover = None
        self._saw_peers |= not self._paused and any(membership.peers for membership in self._memberships.values())
        self._paused = True
        self._engine.set_paused(self, True)

    def _take_over(self) -> None:
        if not self._saw_peers:
            self._resume()
        elif self._handover is None:
            # A peer that we displace has yet to hear of it, and Kopf withdraws while its last handlers still run.
            self._handover = self._engine.timers.after(self._settings.handover_delay, self._resume)

    def _resume(self) -> None:
        if self._engine.stopping.is_set():
            return
        if self._had_reason:
            logger.info("Resuming operations after the pause.")
        self._handover = None
        self._paused = self._starting = self._saw_peers = self._had_reason = False
        self._engine.set_paused(self, False)
