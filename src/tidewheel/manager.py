"""`tw.Manager` and `tw.run()`, which run what a program has declared.

This is the one place that knows both ways of writing an operator, and it imports each only if the program uses it.
"""

import asyncio
import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from tidewheel.objects.errors import TidewheelError
from tidewheel.registry import Registry, current_registry
from tidewheel.runtime.election.config import ElectionConfig
from tidewheel.runtime.event_loop import tune_garbage_collector
from tidewheel.runtime.login import DefaultLogin, Login
from tidewheel.runtime.manager import ControllerManager, Hooks
from tidewheel.runtime.observability.logs import FORMATS, configure_logging

if TYPE_CHECKING:
    from tidewheel.reconcilers.declarations import Reconciler

WEBHOOK_TARGETS = "local, service:NAMESPACE/NAME[:PORT], https://HOST[:PORT] or off"


class Manager:
    """Runs an operator in an event loop of your own. It logs in, fills the caches and runs what has been declared.

    ```python
    manager = tw.Manager(namespaces=["shop"])
    task = asyncio.create_task(manager.run())
    await manager.wait_until_ready()
    ...
    manager.stop()
    await task
    ```

    Several managers can run in one process, and share neither caches nor connections. None of them configures logging.
    Most arguments have the meaning of the `tidewheel run` flag of the same name.

    Args:
        reconcilers: The reconcilers and services to run. By default the manager runs all that the program has declared
            when `run` is called: its reconcilers, services, webhooks and Kopf handlers. With a list it runs no Kopf
            handler, and serves the declared webhooks only if `webhooks` is given.
        namespaces: The names or patterns, such as `team-*`, of the namespaces to serve. By default, the whole cluster.
        kubeconfig: The kubeconfig file to use. By default the pod's service account is used, or else `KUBECONFIG` or
            `~/.kube/config`. With this or `context`, Kopf's login handlers do not run, and the `kubernetes` package
            is not configured for you.
        context: The kubeconfig's context to use, in place of its current one.
        leader_elect: `[NAMESPACE/]NAME` of the Leases through which replicas share the work.
        shards: The number of shards to spread over the replicas. With 1, one replica works and the others stand by.
        lease_duration: The seconds for which a dead replica's work waits.
        metrics: `[HOST]:PORT` at which to serve `/metrics`, `/healthz` and `/readyz`.
        liveness: A URL, such as `http://0.0.0.0:8080/healthz`, at which to serve the results of Kopf's probes.
        webhooks: How the API server reaches the validators, defaulters and conversions: `local`,
            `service:NAMESPACE/NAME[:PORT]`, `https://HOST[:PORT]` or `off`. It is required if any are declared.
        webhooks_listen: `[HOST]:PORT` at which the webhooks listen, if not where `webhooks` implies.
        webhooks_certificates: A folder with the `tls.crt`, `tls.key` and `ca.crt` to serve. By default, the operator
            makes its own certificate.
        handle_signals: Whether SIGINT and SIGTERM stop the manager, if it runs on the main thread. Turn this off in a
            program that handles them itself, such as a web server.
    """

    def __init__(
        self,
        *,
        reconcilers: "Iterable[Reconciler[Any] | Callable[..., Any]] | None" = None,
        namespaces: Iterable[str] | str = (),
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        leader_elect: str | None = None,
        shards: int = 1,
        lease_duration: int = ElectionConfig.duration,
        metrics: str | None = None,
        liveness: str | None = None,
        webhooks: str | None = None,
        webhooks_listen: str | None = None,
        webhooks_certificates: str | os.PathLike[str] | None = None,
        handle_signals: bool = True,
    ) -> None:
        namespaces = [namespaces] if isinstance(namespaces, str) else list(namespaces)
        for text in (*namespaces, leader_elect, metrics, liveness, webhooks, webhooks_listen):
            if not isinstance(text, str | None):
                raise TidewheelError(f"A name or an address must be text, such as 'shop' or ':8080', not {text!r}.")
        if leader_elect is None and (shards, lease_duration) != (1, ElectionConfig.duration):
            raise TidewheelError("shards= and lease_duration= need leader_elect=.")
        if webhooks is None and (webhooks_listen or webhooks_certificates):
            raise TidewheelError("webhooks_listen= and webhooks_certificates= need webhooks=.")
        self._manager = ControllerManager(
            namespaces=namespaces,
            kubeconfig=kubeconfig,
            context=context,
            election=None if leader_elect is None else ElectionConfig.parse(leader_elect, shards, lease_duration),
            liveness=liveness,
            handle_signals=handle_signals,
        )
        self._manager.prepare = partial(
            add_declarations,
            self._manager,
            current_registry(),
            only=None if reconcilers is None else list(reconcilers),
            metrics=None if metrics is None else parse_address(metrics),
            webhooks=webhooks or (None if reconcilers is None else "off"),
            webhooks_listen=webhooks_listen,
            webhooks_certificates=Path(webhooks_certificates) if webhooks_certificates else None,
        )

    async def run(self) -> None:
        """Run the operator until `stop` is called, a signal comes or this task is cancelled. A manager runs only once.

        It then stops in good order: reconciles get 2 seconds to finish, services are cancelled, Leases are released,
        the webhooks stop, and Kopf's cleanup handlers run.

        Raises:
            TidewheelError: The operator cannot work, as when the cluster cannot be reached at the start. If a service
                fails, its own exception is raised.
        """
        await self._manager.run()

    def stop(self) -> None:
        """Ask the manager to stop, and return at once. Any thread may call this, at any time."""
        self._manager.stop()

    async def wait_until_ready(self) -> None:
        """Wait until the caches have been filled and the webhooks are served. A standby replica becomes ready too.

        Raises:
            TidewheelError: The manager has ended without becoming ready.
        """
        await self._manager.wait_until_ready()

    @property
    def is_ready(self) -> bool:
        """Whether the manager has become ready, and has not begun to stop. Any thread may read this."""
        return self._manager.is_ready


class _ManagerOptions(TypedDict, total=False):
    """The arguments of `Manager`, so that type checkers know those of `run`."""

    reconcilers: "Iterable[Reconciler[Any] | Callable[..., Any]] | None"
    namespaces: Iterable[str] | str
    kubeconfig: str | os.PathLike[str] | None
    context: str | None
    leader_elect: str | None
    shards: int
    lease_duration: int
    metrics: str | None
    liveness: str | None
    webhooks: str | None
    webhooks_listen: str | None
    webhooks_certificates: str | os.PathLike[str] | None
    handle_signals: bool


def run(
    *, verbose: bool = False, log_format: Literal["full", "plain", "json"] = "full", **options: Unpack[_ManagerOptions]
) -> None:
    """Run the operator that this program has declared, until SIGINT or SIGTERM stops it.

    ```python
    if __name__ == "__main__":
        tw.run(namespaces=["shop"], metrics=":8080")
    ```

    It makes an event loop of its own. Use `Manager` to run an operator in your loop, or to stop it from code.

    Args:
        verbose: Whether to log each step.
        log_format: How to write the log to standard error. If the program has configured logging already, that is left
            as it is, and neither this nor `verbose` has any effect.
        **options: The arguments of `Manager`.

    Raises:
        TidewheelError: An argument is wrong, or the operator cannot work, as when no cluster can be reached.
    """
    if asyncio._get_running_loop() is not None:
        raise TidewheelError("tw.run() cannot be called in a running event loop. Use `await tw.Manager().run()`.")
    if log_format not in FORMATS:
        raise TidewheelError(f"log_format= must be one of {', '.join(FORMATS)}, not {log_format!r}.")
    manager = Manager(**options)
    if not logging.root.handlers:
        configure_logging(verbose=verbose, log_format=log_format)
    tune_garbage_collector()
    manager._manager.run_blocking()


def add_declarations(
    manager: ControllerManager,
    registry: Registry,
    *,
    webhooks: str | None,
    webhooks_listen: str | None,
    webhooks_certificates: Path | None,
    only: Sequence[object] | None = None,
    metrics: tuple[str, int] | None = None,
    standalone: bool | None = None,
    peering_name: str | None = None,
    priority: int | None = None,
) -> None:
    """Give a manager the registry's reconcilers, services and webhooks, and the program's Kopf handlers.

    The last three arguments are the flags of Kopf's peering. To ask for peering brings in Kopf even without handlers.
    """
    address = None
    if webhooks is not None and webhooks != "off":
        from tidewheel.reconcilers.webhooks.address import WebhookAddress

        address = WebhookAddress.parse(webhooks, webhooks_listen, webhooks_certificates)
    if metrics is not None:
        manager.serve_metrics(*metrics)
    manager.make_hooks = _HooksWithoutKopf
    if peering_name is not None or priority is not None or (only is None and has_kopf_handlers()):
        from tidewheel.kopf.hooks import KopfHooks

        manager.make_hooks = partial(
            KopfHooks,
            clusterwide=not manager.namespaces,
            standalone=True if manager.election else standalone,
            peering_name=peering_name,
            priority=priority,
        )
    if not registry.declarations and not only:
        return
    from tidewheel.reconcilers import runnables
    from tidewheel.reconcilers.options import MetricsAddress
    from tidewheel.reconcilers.webhooks.configurations import webhook_routes

    if webhooks != "off" and webhook_routes(registry):
        if address is None:
            needed = "--webhooks, or webhooks= in Python"
            raise TidewheelError(f"This operator has hooks or conversions, so it needs {needed}: {WEBHOOK_TARGETS}.")
        from tidewheel.reconcilers.webhooks.server import HookServer

        manager.add(lambda engine: [HookServer(engine, registry, address)])
    chosen = registry if only is None else runnables.select(registry, only)
    manager.add(partial(runnables.make_runnables, registry=chosen))
    if manager.metrics_server is None and (declared := chosen.all(MetricsAddress)):
        manager.serve_metrics(declared[0].host, declared[0].port)


def has_kopf_handlers() -> bool:
    """Whether the program has declared any Kopf handler. This does not import the Kopf layer."""
    if "tidewheel.kopf" not in sys.modules:
        return False
    from tidewheel.kopf import get_default_registry, introspection

    return bool(introspection.registered(get_default_registry(), introspection.Handler))


def parse_address(text: str) -> tuple[str, int]:
    """Return the host and the port of `[HOST]:PORT`. No host means every interface."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 2**16) or "/" in host:
        raise TidewheelError(f"{text!r} is not HOST:PORT. Give one such as 127.0.0.1:8080, or :8080 in a pod.")
    return host.strip("[]"), int(port)


class _HooksWithoutKopf(Hooks):
    """The default hooks, plus Kopf's login through client libraries, which is imported only if it is needed."""

    def login(self) -> Login:
        return DefaultLogin(fallback=lambda: importlib.import_module("tidewheel.kopf.hooks").login_via_libraries())
