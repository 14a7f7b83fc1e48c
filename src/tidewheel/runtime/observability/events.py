"""Kubernetes Events. They are best effort: posting never blocks and never fails, and a flood is dropped.

A repeat of a recent Event raises its count instead of making another. After 25 repeats, the count is written at most
every five minutes.
"""

import asyncio
import logging
import secrets
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tidewheel.client.api import MERGE_PATCH, RestClient
from tidewheel.client.errors import ApiError, Conflict, NotFound, RequestError
from tidewheel.client.limiter import BACKLOG
from tidewheel.objects.codec import Json
from tidewheel.objects.resources import EVENTS
from tidewheel.objects.times import format_timestamp
from tidewheel.runtime.observability.logs import LogOnce
from tidewheel.runtime.queue import WorkQueue
from tidewheel.runtime.timers import Timers

LONGEST_MESSAGE = 1024
_MOST_WAITING = 10_000
_MOST_REMEMBERED = 4096
_FREE_REPEATS = 25
_REPEAT_INTERVAL = 300.0

logger = logging.getLogger("tidewheel.events")


@dataclass(slots=True)
class Reporter:
    """How Events name their source."""

    component: str = "tidewheel"
    instance: str = ""
    name_prefix: str = "tidewheel-"
    action: str | None = None
    """If set, Events carry it and an `eventTime`."""


@dataclass(slots=True, eq=False)
class _Series:
    """One Event and its repeats."""

    involved: dict[str, str]
    type: str
    reason: str
    message: str
    name: str
    first: str
    last: str = ""
    count: int = 0
    stored: bool = False
    queued_at: float = 0.0
    backoffs: Iterator[float] | None = None

    def path(self, name: str | None = None) -> str:
        return EVENTS.path(self.involved.get("namespace") or "default", name)


class Events:
    """Queues Events, and writes them at the lowest priority."""

    def __init__(self, client: RestClient, timers: Timers, log_once: LogOnce) -> None:
        self.reporter = Reporter()
        self._client = client
        self._timers = timers
        self._log_once = log_once
        self._recent: OrderedDict[tuple[str, ...], _Series] = OrderedDict()
        self._waiting: set[_Series] = set()
        self._drained = asyncio.Event()
        self._queue: WorkQueue[_Series] = WorkQueue(self._send, timers, limit=4)
        self._queue.pause()

    def start(self) -> None:
        """Begin to send. Until the operator has logged in, Events only queue."""
        self._queue.resume()

    def post(
        self, involved: Mapping[str, str], type: str, reason: str, message: str, backoffs: Iterable[float] = ()
    ) -> None:
        """Queue an Event about the object reference. `backoffs` are the waits between attempts."""
        if (involved.get("apiVersion"), involved.get("kind")) == ("v1", "Event"):
            return  # An operator that watches Events would feed itself.
        if len(self._waiting) >= _MOST_WAITING:
            self._log_once(logger, logging.WARNING, "Events come faster than they can be posted. Some are dropped.")
            return
        message = _shorten(message)
        stamp = format_timestamp(self._timers.clock.now())
        key = (*involved.values(), type, reason, message)
        name = self.reporter.name_prefix + secrets.token_hex(8)
        series = self._recent.pop(key, None) or _Series(dict(involved), type, reason, message, name, stamp)
        self._recent[key] = series
        if len(self._recent) > _MOST_REMEMBERED:
            self._recent.popitem(last=False)
        series.count += 1
        series.last = stamp
        now = self._timers.clock.monotonic()
        if series.count <= _FREE_REPEATS or now - series.queued_at >= _REPEAT_INTERVAL:
            series.queued_at, series.backoffs = now, iter(backoffs)
            self._waiting.add(series)
            self._queue.add(series, BACKLOG)

    async def close(self, grace: float = 0.0) -> None:
        """Stop sending, after waiting up to `grace` seconds for the queue to empty."""
        if self._waiting and grace:
            self._drained.clear()
            await self._timers.wait(self._drained, grace)
        await self._queue.close()

    async def _send(self, series: _Series) -> None:
        count = series.count
        try:
            await self._write(series)
        except RequestError as error:
            if error.transient and series.backoffs and (delay := next(series.backoffs, None)) is not None:
                self._queue.add_after(series, max(delay, error.retry_after), BACKLOG)
                return
            # A namespace that is being deleted takes no Events, and that is nobody's fault.
            causes = (error.status.get("details") or {}).get("causes") if isinstance(error, ApiError) else None
            is_terminating = any(cause.get("reason") == "NamespaceTerminating" for cause in causes or ())
            level = logging.DEBUG if is_terminating else logging.WARNING
            self._log_once(logger, level, f"An Event was dropped. {error}")
        if series.count == count or series.count > _FREE_REPEATS:
            self._waiting.discard(series)
        if not self._waiting:
            self._drained.set()

    async def _write(self, series: _Series) -> None:
        if series.stored:
            try:
                await self._update(series)
                return
            except NotFound:
                series.stored = False  # Events expire after an hour.
        try:
            await self._client.request("POST", series.path(), body=self._body(series))
        except Conflict:
            # An attempt whose reply was lost stored it, perhaps with a lower count.
            await self._update(series)
        series.stored = True

    async def _update(self, series: _Series) -> None:
        patch = {"count": series.count, "lastTimestamp": series.last}
        await self._client.request("PATCH", series.path(series.name), body=patch, content_type=MERGE_PATCH)

    def _body(self, series: _Series) -> Json:
        body: Json = {
            "metadata": {"name": series.name},
            "involvedObject": series.involved,
            "type": series.type,
            "reason": series.reason,
            "message": series.message,
            "count": series.count,
            "firstTimestamp": series.first,
            "lastTimestamp": series.last,
            "source": {"component": self.reporter.component},
            "reportingComponent": self.reporter.component,
            "reportingInstance": self.reporter.instance,
        }
        # The server is stricter with an Event that has an eventTime. One that it would then refuse goes without.
        fits = 0 < len(series.reason.encode()) <= 128 and len(series.message.encode()) <= LONGEST_MESSAGE
        if self.reporter.action and self.reporter.instance and fits:
            body.update(action=self.reporter.action, eventTime=series.first.replace("Z", ".000000Z"))
        return body


def _shorten(message: str) -> str:
    """Keep both ends: the start says what failed, and the end of a traceback says why."""
    message = message.encode(errors="replace").decode()
    if len(message) <= LONGEST_MESSAGE:
        return message
    tail = (LONGEST_MESSAGE - 3) // 2
    return f"{message[: LONGEST_MESSAGE - 3 - tail]}...{message[-tail:]}"
