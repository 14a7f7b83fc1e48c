"""Runs inside an operator under replay, and tells the test whether the operator has anything left to do.

It patches the engine's classes, so that the engine carries no code for it. It also shortens the back-offs of Kopf
handlers. That happens before the startup handlers run, so the settings that those make still apply.
"""

import functools
import math
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from tidewheel.client.watch import Snapshot, WatchEvent
from tidewheel.objects.codec import Json
from tidewheel.runtime.cache.informer import Informer
from tidewheel.runtime.engine import Engine
from tidewheel.runtime.import_hook import ImportHook
from tidewheel.runtime.queue import WorkQueue

_KOPF_HOOKS = "tidewheel.kopf.hooks"
_BACKOFFS = (0.05, 0.1, 0.2, 0.5, 1.0)
_HANDLER_BACKOFF = 0.2
_SHORTEST_SILENCE = 2.0


class Agent:
    """Answers the test's questions from a thread: "modules", or a list of plurals to ask for the operator's status."""

    def __init__(self, channel: Connection, expects_silence: bool) -> None:
        self._channel, self._expects_silence = channel, expects_silence
        self._engine: Future[Engine] = Future()
        self._queues: weakref.WeakSet[WorkQueue[Any]] = weakref.WeakSet()
        # Not read from the caches, which also show the operator's own writes before their events give it work.
        self._seen_versions: weakref.WeakKeyDictionary[Informer, dict[str, str]] = weakref.WeakKeyDictionary()

    def start(self) -> None:
        """Patch the engine and start answering. Call it before the operator starts."""
        _call_after(Engine, Engine.__init__, self._on_engine)
        if kopf_hooks := sys.modules.get(_KOPF_HOOKS):
            self._patch_kopf(kopf_hooks)
        else:
            ImportHook(_KOPF_HOOKS, self._patch_kopf).start()
        _call_after(WorkQueue, WorkQueue.__init__, lambda queue, *_, **__: self._queues.add(queue))
        _call_after(Informer, Informer.__init__, lambda new, *_, **__: self._seen_versions.setdefault(new, {}))
        _call_after(Informer, Informer.apply_snapshot, self._on_list)
        _call_after(Informer, Informer.apply_change, self._on_event)
        threading.Thread(target=self._serve, name="fault replay", daemon=True).start()

    def _on_engine(self, engine: Engine, *_: object, **__: object) -> None:
        # Only where it is needed: on a busy machine a slow reply would pass for a second fault.
        if self._expects_silence:
            engine.client.limits.silence = _SHORTEST_SILENCE
        if not self._engine.done():
            self._engine.set_result(engine)

    def _patch_kopf(self, module: ModuleType) -> None:
        _call_after(module.KopfHooks, module.KopfHooks.__init__, self._shorten_kopf_backoffs)

    def _shorten_kopf_backoffs(self, hooks: Any, engine: Engine, **_: object) -> None:
        settings = hooks.settings
        settings.networking.error_backoffs = settings.queueing.error_delays = _BACKOFFS
        settings.execution.default_backoff = _HANDLER_BACKOFF
        settings.watching.silence_timeout = engine.client.limits.silence

    def _on_list(self, informer: Informer, snapshot: Snapshot) -> None:
        self._seen_versions[informer] = {record.uid: record.version for record in snapshot.records}

    def _on_event(self, informer: Informer, change: WatchEvent) -> None:
        if change.type == "DELETED":
            self._seen_versions[informer].pop(change.record.uid, None)
        else:
            self._seen_versions[informer][change.record.uid] = change.record.version

    def _serve(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                question = self._channel.recv()
                self._channel.send(sorted(sys.modules.copy()) if question == "modules" else self._ask_loop(question))
        # The test has gone.
        os.killpg(0, signal.SIGKILL)

    def _ask_loop(self, plurals: Collection[str]) -> Json:
        if not self._engine.done():
            return _busy("its code is still being imported")
        engine, answer = self._engine.result(), Future[Json]()
        try:
            engine.loop.call_soon_threadsafe(lambda: answer.set_result(self._status(engine, plurals)))
            return answer.result(timeout=1)
        except (RuntimeError, TimeoutError):
            return _busy("its event loop does not answer")

    def _status(self, engine: Engine, plurals: Collection[str]) -> Json:
        informers = [each for each in self._seen_versions if each.task is not None]
        if awaited := engine.waiting_for():
            return _busy(f"it waits for {', '.join(awaited)}")
        if engine.paused:
            return _busy("it is paused")
        if unlisted := [each.resource for each in informers if not each.synced and each.resource.plural in plurals]:
            return _busy(f"it has yet to list {unlisted[0]}")
        # Objects wait outside the queues until a watch has recovered.
        if failing := [each.resource for each in informers if each.failure and not each.keeps_failing]:
            return _busy(f"its watch of {failing[0]} has yet to recover")
        if any(map(len, self._queues)):
            return _busy("a handler or a write is under way")
        due = min((queue.next_due() for queue in self._queues), default=math.inf)
        views = [
            [each.resource.path(each.scope.namespace), each.scope.params(), dict(self._seen_versions[each])]
            for each in informers
            if each.resource.plural in plurals
        ]
        return {"busy": None, "due": due - engine.clock.monotonic(), "views": views}


def _busy(reason: str) -> Json:
    return {"busy": reason, "due": 0.0, "views": []}


def _call_after(owner: type, method: Callable[..., None], then: Callable[..., object]) -> None:
    """After each call of the method, call `then` with the same arguments."""

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        method(*args, **kwargs)
        then(*args, **kwargs)

    setattr(owner, method.__name__, wrapper)
