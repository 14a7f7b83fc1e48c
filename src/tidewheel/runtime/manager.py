"""The `ControllerManager`, which owns an operator's process from its login to its exit.

It starts in this order: the startup hook, the login, the first discovery, the election, each runnable, and then the
watches. It stops in the order of `StopOrder`, runs the cleanup hook, and sends the last Events and spans. Behind a
Service, a `Drain` comes between SIGTERM and the stop.
"""

import asyncio
import logging
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, TypeAlias

from tidewheel.client.api import RestClient
from tidewheel.client.auth.in_cluster import in_pod
from tidewheel.objects.backoff import backoff
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.election.config import ElectionConfig
from tidewheel.runtime.engine import Engine, Runnable, StopOrder
from tidewheel.runtime.event_loop import run_in_new_loop, stop_signals
from tidewheel.runtime.login import DefaultLogin, Login
from tidewheel.runtime.observability.tracing import start_tracing
from tidewheel.runtime.observability.watchdog import BlockingDetector
from tidewheel.runtime.tasks import end_tasks

if TYPE_CHECKING:
    from tidewheel.runtime.observability.health import MetricsServer

_LAST_EVENTS_TIMEOUT = 2.0

logger = logging.getLogger("tidewheel.manager")

RunnableFactory: TypeAlias = Callable[[Engine], Iterable[Runnable]]


class Hooks:
    """Lets an operator's code take part in the manager's own steps. These are the defaults, which Kopf overrides."""

    has_handlers = False
    """Whether these hooks give the operator anything to do. It is read once the runnables have started."""
    watches_discovery = True
    """Whether to watch for new kinds and namespaces. It is read at the same time."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def stuck_timeout(self) -> float | None:
        """Return the seconds without progress after which the health checks fail."""
        return 600.0

    def shutdown_timeout(self) -> float | None:
        """Return the seconds after a signal at which the process exits, even if it has not stopped in good order."""
        return 600.0

    async def startup(self) -> None:
        """Run the code that comes before the login."""

    def before_login(self) -> None:
        """Note that the startup is over, and that the liveness URL answers."""

    def login(self) -> Login:
        """Return the source of credentials. This is not called if the manager was given a kubeconfig or a context."""
        return DefaultLogin()

    def runnables(self) -> Iterable[Runnable]:
        """Make the runnables that belong to these hooks."""
        return ()

    async def probe(self) -> bytes:
        """Return the JSON that the liveness URL answers with, or raise `TidewheelError` for a 500."""
        return b"{}"

    async def cleanup(self) -> None:
        """Run the code that comes after the last runnable has closed. This is called even if the startup failed."""

    def close(self) -> None:
        """Undo any change to the process. Unlike `cleanup`, this is called even if the shutdown is cut short."""


class ControllerManager:
    """Runs runnables on one `Engine`, and owns the login, the election, the health servers and the signals.

    `tidewheel.Manager` is its public face, and documents the arguments and the methods that the two share.
    """

    _engine: Engine
    _hooks: Hooks

    def __init__(
        self,
        *,
        namespaces: Iterable[str] | str = (),
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        election: ElectionConfig | None = None,
        liveness: str | None = None,
        handle_signals: bool = True,
    ) -> None:
        self.namespaces = [namespaces] if isinstance(namespaces, str) else list(namespaces)
        self.election = election
        self.make_hooks: Callable[[Engine], Hooks] = Hooks
        self.make_client: Callable[[Login], RestClient] = RestClient
        self.prepare: Callable[[], None] = lambda: None
        """Is called as `run` begins, and may still add runnables, set the hooks and serve metrics."""
        self.metrics_server: MetricsServer | None = None
        self._login: Login = DefaultLogin(os.fspath(kubeconfig) if kubeconfig else None, context)
        self._is_cluster_given = bool(kubeconfig or context)
        self._liveness_url = liveness
        self._handle_signals = handle_signals
        self._factories: list[RunnableFactory] = []
        self._cleanups, self._liveness_server = ExitStack(), ExitStack()
        self._has_run = self._is_running = self._stop_requested = False
        self._failure: Exception | None = None
        self._became_ready: Future[bool] = Future()
        self._became_ready.set_running_or_notify_cancel()  # So that a waiter who gives up does not cancel it.

    def add(self, factory: RunnableFactory) -> None:
        """Add a function that makes runnables once the cluster has been reached. They start in the order of adding."""
        self._factories.append(factory)

    def serve_metrics(self, host: str, port: int) -> None:
        """Serve `/metrics`, `/healthz` and `/readyz` from now until the end of `run`."""
        from tidewheel.runtime.observability.health import MetricsServer

        self.metrics_server = MetricsServer(host, port)
        self._cleanups.callback(self.metrics_server.close)

    async def run(self) -> None:
        """Run until stopped or cancelled, and raise whatever made the operator fail."""
        if self._has_run:
            raise TidewheelError("This Manager has been run already. Make a new one.")
        self._has_run = True
        try:
            with self._cleanups:
                self._set_up()
                await self._serve()
        except Exception as error:
            self._failure = error
            raise
        finally:
            if not self._became_ready.done():
                self._became_ready.set_result(False)

    def run_blocking(self, loop: str | None = None) -> None:
        """Do as `run` does, in a new event loop on this thread. `loop` is `auto`, `asyncio` or `uvloop`."""
        run_in_new_loop(self.run, loop)

    def stop(self) -> None:
        """Ask the manager to stop, from any thread and at any time."""
        self._stop_requested = True
        if self._is_running:
            with suppress(RuntimeError):  # Its loop has been closed.
                self._engine.loop.call_soon_threadsafe(self._engine.stop)

    @property
    def is_ready(self) -> bool:
        """Whether no runnable waits for anything, and the manager has not begun to stop."""
        return self._became_ready.done() and self._became_ready.result() and not self._engine.stopping.is_set()

    async def wait_until_ready(self) -> None:
        """Wait until the manager has become ready. Raises `TidewheelError` if it ends first."""
        if not await asyncio.wrap_future(self._became_ready):
            text = f"The operator stopped before it was ready. {self._failure or ''}"
            raise TidewheelError(text.strip()) from self._failure

    def _set_up(self) -> None:
        self.prepare()
        client = self.make_client(self._login)
        self._engine = Engine(client, "tidewheel", metrics=self.metrics_server.metrics if self.metrics_server else None)
        self._hooks = self.make_hooks(self._engine)
        self._cleanups.callback(self._hooks.close)
        if self._handle_signals:
            self._cleanups.enter_context(stop_signals(self._on_signal))
        self._cleanups.callback(BlockingDetector(self._engine).close)

    async def _serve(self) -> None:
        engine = self._engine
        main = engine.spawn(self._start(), "operator")
        # In this order, so that a `stop` on another thread either sees the one flag or has set the other.
        self._is_running = True
        try:
            if not self._stop_requested:
                await engine.stopping.wait()
        finally:
            engine.stop()
            try:
                await end_tasks([main])
                await self._shut_down()
            finally:
                await engine.close()
                await self._login.close()
                if engine.tracer is not None:
                    await engine.tracer.flush()
        if engine.failure is not None:
            raise engine.failure

    async def _start(self) -> None:
        engine, hooks = self._engine, self._hooks
        await (self._start_up_with_health() if self.metrics_server or self._liveness_url else hooks.startup())
        hooks.before_login()
        # Only now, since a startup handler may set a provider of its own.
        if (tracer := start_tracing()) is not None:
            engine.tracer, engine.client.trace = tracer, tracer.request
        if not self._is_cluster_given:
            # Only now, since startup handlers may register login handlers.
            engine.client.source = self._login = hooks.login()
        await self._login.get()
        await engine.discovery.connect()
        engine.events.start()
        if self.election is not None:
            from tidewheel.runtime.election.coordinator import ShardCoordinator

            await self._start_all([ShardCoordinator(engine, self.election)])
        await self._start_all(hooks.runnables())
        for factory in self._factories:
            await self._start_all(factory(engine))
        if not self._factories and not hooks.has_handlers:
            logger.warning("No handler is declared, so there is nothing to do. Do the decorators lack parentheses?")
        engine.spawn(self._report_readiness(), "readiness")
        await engine.discovery.follow(self.namespaces, scanning=hooks.watches_discovery)

    async def _start_up_with_health(self) -> None:
        """Run the startup hook. The metrics server answers during it, and the liveness URL from its end."""
        from tidewheel.runtime.observability.health import Health, parse_liveness_url

        address = parse_liveness_url(self._liveness_url) if self._liveness_url else None
        health = Health(self._engine, self._hooks.stuck_timeout)
        if self.metrics_server is not None:
            self.metrics_server.attach(health)
        await self._hooks.startup()
        health.start()
        if address is not None:
            self._liveness_server.callback(health.serve_liveness(address, self._hooks.probe).close)

    async def _start_all(self, runnables: Iterable[Runnable]) -> None:
        for runnable in runnables:
            self._engine.runnables.append(runnable)
            await runnable.start()

    async def _report_readiness(self) -> None:
        checks = 0
        while self._engine.waiting_for():
            checks += 1
            await self._engine.timers.sleep(backoff(checks, 0.01, 0.25))
        self._became_ready.set_result(True)

    async def _shut_down(self) -> None:
        runnables = self._engine.runnables
        for runnable in runnables:
            runnable.on_stopping()
        self._liveness_server.close()
        for group in StopOrder:
            await asyncio.gather(*(each.close() for each in runnables if each.stop_order is group))
        try:
            await self._hooks.cleanup()
        finally:
            if runnables:
                # Events are queued through the loop, so those of the last handler have yet to arrive.
                await asyncio.sleep(0)
                await self._engine.events.close(_LAST_EVENTS_TIMEOUT)

    def _on_signal(self, number: signal.Signals) -> None:
        """Stop in good order. A second SIGINT, or the shutdown timeout, ends the process."""
        engine = self._engine
        if engine.stopping.is_set():
            if number is signal.SIGINT:
                _exit_now("Interrupted again, so the operator exits at once.")
        elif number is signal.SIGINT or not (in_pod(os.environ) and any(r.is_behind_service for r in engine.runnables)):
            logger.info("Signal %s is received. Operator is stopping.", number.name)
            self._stop_in_time()
        elif not engine.drain.has_begun:
            logger.info("Signal %s is received. Operator is stopping once requests no longer reach it.", number.name)
            engine.spawn(self._drain(), "drain")

    async def _drain(self) -> None:
        await self._engine.drain.run()
        self._stop_in_time()

    def _stop_in_time(self) -> None:
        self._engine.stop()
        if (limit := self._hooks.shutdown_timeout()) is not None:
            deadline = threading.Timer(limit, _exit_now, [f"The operator did not stop within {limit} s."])
            deadline.daemon = True
            deadline.start()
            self._cleanups.callback(deadline.cancel)


def warn_of_no_scope() -> None:
    """Warn that the whole cluster is served although nobody said so."""
    text = "No namespace was given, so the whole cluster is served. Say so with -A, or choose namespaces with -n."
    warnings.warn(text, FutureWarning, stacklevel=2)


def _exit_now(why: str) -> None:
    logger.critical("%s", why)
    os._exit(1)
