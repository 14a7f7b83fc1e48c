"""This replica's membership of one peering object.

Each write is guarded, and its reply shows every entry written before it. So of two replicas that join at once, at
least one sees the other before it starts to work.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from tidewheel.client.errors import Forbidden, RequestError, Unreachable
from tidewheel.client.limiter import URGENT, set_priority
from tidewheel.client.watch import WatchEvent
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._peering import peers
from tidewheel.kopf._peering.peers import Peer, PeeringStatus
from tidewheel.objects.backoff import backoff, jittered
from tidewheel.objects.codec import Json
from tidewheel.objects.records import Record
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.objects.selectors import name_selector
from tidewheel.runtime.cache.informer import Informer, Subscriber
from tidewheel.runtime.engine import Engine
from tidewheel.runtime.tasks import end_tasks
from tidewheel.runtime.timers import Deadline
from tidewheel.runtime.writes import ObjectGone

# As fractions of the lifetime: when to renew, how long to wait for a write, and when to stop work for want of one.
_RENEW, _WRITE_TIMEOUT, _LAPSE = 0.5, 0.2, 0.9
# Two replicas whose clocks disagree remove each other's entries, and would do so as fast as the server allows.
_BETWEEN_WRITES = 0.25
_WITHDRAW_TIMEOUT = 5.0

logger = logging.getLogger("kopf.peering")


async def edit_entries(engine: Engine, kind: ApiResource, record: Record, change: Callable[[Json], Json]) -> Record:
    """Write a change of a peering object's entries, through the status subresource if its CRD has one."""
    subresource = "status" if "status" in kind.subresources else None
    return await engine.writer.edit(kind, record, change, subresource=subresource)


class Membership(Subscriber):
    """Watches one peering object, renews our entry in it, and removes expired ones."""

    def __init__(
        self, operator: Operator, kind: ApiResource, namespace: str | None, identity: str, changed: Callable[[], None]
    ) -> None:
        self.namespace = namespace
        self.peers: list[Peer] = []
        """The other replicas, as last seen."""
        self._engine = operator.engine
        self._settings = operator.settings.peering
        self._name = self._settings.name
        self._resource = kind
        self._identity = identity
        self._changed = changed
        self._record: Record | None = None
        self._checked = self._joined = self._lapsed = self._discarded = self._unreadable = False
        self._has_entry = False
        self._lapse: Deadline | None = None
        self._renew_at = 0.0
        self._wakeup = asyncio.Event()
        self._informer: Informer | None = None

    def __str__(self) -> str:
        where = f" in the namespace {self.namespace!r}" if self.namespace else ""
        return f"{self._resource.kind}.{self._resource.group} {self._name!r}{where}"

    def open(self) -> None:
        scope = Scope(self.namespace, fields=name_selector(self._name))
        self._informer = self._engine.informers.subscribe(self._resource, scope, self)
        self._task = self._engine.spawn(self._heartbeat(), f"peering in {self}")
        if self._informer.synced:
            self.synced()

    def close(self) -> None:
        self._task.cancel()
        self._lapse_at(None)
        if self._informer is not None:
            self._engine.informers.unsubscribe(self._informer, self)
            self._informer = None

    async def withdraw(self) -> None:
        """Stop, and remove our entry so that a peer can take over at once."""
        self.close()
        await end_tasks([self._task])
        if self._record is None:
            return
        try:
            async with asyncio.timeout(_WITHDRAW_TIMEOUT):
                # A write that was cut short may have landed unseen.
                record = await self._engine.writer.reread(self._resource, self._record)
                without_ours = partial(peers.with_entry, identity=self._identity, entry=None)
                await edit_entries(self._engine, self._resource, record, without_ours)
        except ObjectGone:
            return
        except (RequestError, TimeoutError) as error:
            text = "Our entry could not be removed from %s, so peers will wait until it expires. %s"
            logger.warning(text, self, str(error) or "The API server did not answer.")

    def status(self, *, sharded: bool, paused: bool) -> tuple[PeeringStatus, list[Peer]]:
        """Return our status in this object, and the peers that cause it."""
        if self._record is None:
            return PeeringStatus.ABSENT if self._checked else PeeringStatus.UNKNOWN, []
        now = self._engine.clock.now()
        found = peers.rank(self.peers, self._settings.priority, now, sharded=sharded, paused=paused)
        if found[0] is not PeeringStatus.ACTIVE:
            return found
        if self._lapsed:
            return PeeringStatus.LAPSED, []
        return PeeringStatus.ACTIVE if self._joined else PeeringStatus.UNKNOWN, []

    def listed(self, record: Record, changed: bool) -> None:
        """Nothing to do, since `synced` follows."""

    def observed(self, change: WatchEvent) -> None:
        self._read_cache()

    def synced(self) -> None:
        self._read_cache()

    def failed(self, error: RequestError) -> bool:
        if not isinstance(error, Forbidden) or self._settings.mandatory or self._record is not None:
            return False
        # The CRD is often there for the sake of some other operator.
        if not self._unreadable:
            text = "%s cannot be read, so no notice is taken of peers. If that is meant, pass --standalone. %s"
            logger.warning(text, self, error)
            self._checked = self._unreadable = True
            self._changed()
        return True

    @property
    def _lifetime(self) -> int:
        return max(int(self._settings.lifetime), 1)

    def _read_cache(self) -> None:
        if self._informer is None:
            return
        record = self._informer.cache.get((self.namespace, self._name))
        if (record and record.uid) != (self._record and self._record.uid):
            self._joined = self._lapsed = self._discarded = False
            self._renew_at = 0.0
            # A replica that is at work when the object appears has one lifetime in which to join.
            self._lapse_at(None if record is None else self._engine.clock.monotonic() + self._lifetime * _LAPSE)
        self._record, self._checked, body = record, True, record.body() if record else {}
        self._has_entry = self._identity in peers.entries(body)
        self.peers, corrupt = peers.read_peers(body, self._identity)
        for key in corrupt:
            text = f"The entry {key!r} in {self} is not a peer's, and is ignored. Correct it or remove it."
            self._engine.log_once(logger, logging.WARNING, text)
        self._wakeup.set()
        self._changed()

    def _lapse_at(self, when: float | None) -> None:
        def lapse() -> None:
            self._lapsed = True
            self._changed()

        if self._lapse is not None:
            self._lapse.cancel()
        self._lapse = None if when is None else self._engine.timers.at(when, lapse)

    def _until_next_write(self) -> float:
        if not self._has_entry and not self._discarded:
            return 0.0
        clock = self._engine.clock
        expiries = ((peer.expires - clock.now()).total_seconds() for peer in self.peers if peer.expires)
        return min([self._renew_at - clock.monotonic(), *expiries])

    async def _heartbeat(self) -> None:
        set_priority(URGENT)
        timers, failures = self._engine.timers, 0
        while True:
            self._wakeup.clear()
            if self._record is None:
                await self._wakeup.wait()
            elif (wait := self._until_next_write()) > 0:
                await timers.wait(self._wakeup, wait)
            else:
                try:
                    await self._renew(self._record)
                    failures = 0
                except RequestError as error:
                    failures += 1
                    if not isinstance(error, ObjectGone):
                        text = f"Our entry in {self} cannot be written. Tidewheel keeps trying. {error}"
                        self._engine.log_once(logger, logging.ERROR, text, f"{self} {type(error).__name__}")
                    await timers.sleep(jittered(backoff(failures, _BETWEEN_WRITES, min(self._lifetime / 10, 10.0))))
                await timers.sleep(_BETWEEN_WRITES)

    async def _renew(self, record: Record) -> None:
        clock, lifetime = self._engine.clock, self._lifetime

        def change(body: Json) -> Json:
            entry = peers.new_entry(self._settings.priority, lifetime, clock.now())
            return peers.with_entry(peers.without_dead(body, self._identity, clock.now()), self._identity, entry)

        began = clock.monotonic()
        try:
            async with asyncio.timeout(max(lifetime * _WRITE_TIMEOUT, 2.0)):
                written = await edit_entries(self._engine, self._resource, record, change)
        except TimeoutError as error:
            raise Unreachable("The API server did not answer in time.") from error
        if self._record is None or self._record.uid != written.uid:
            return
        self._discarded = self._identity not in peers.entries(written.body())
        if self._discarded:
            text = (
                f"The server discards the entries of {self}, so replicas cannot see each other. "
                "Give its status `x-kubernetes-preserve-unknown-fields: true` in the CRD."
            )
            self._engine.log_once(logger, logging.ERROR, text)
        if not self._settings.stealth:
            logger.debug("Keep-alive in %s: ok.", self)
        self._joined, self._lapsed = True, clock.monotonic() >= began + lifetime * _LAPSE
        self._renew_at = began + jittered(lifetime * _RENEW)
        self._lapse_at(began + lifetime * _LAPSE)
        self._read_cache()
