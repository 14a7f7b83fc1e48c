"""Runs an operator in a thread of the test's process, against the test's cluster and no other."""

import logging
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from tidewheel.client.errors import ApiError
from tidewheel.local import Cluster
from tidewheel.local.access import PRIVATE_KUBECONFIG
from tidewheel.manifests.crds import crds_of
from tidewheel.objects.codec import Json, plain_copy
from tidewheel.objects.documents import parse_documents
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import CRDS
from tidewheel.reconcilers.runnables import make_runnables
from tidewheel.reconcilers.webhooks.address import WebhookAddress
from tidewheel.reconcilers.webhooks.configurations import CONFIGURATION_RESOURCES, webhook_routes
from tidewheel.registry import Registry
from tidewheel.runtime.engine import Engine, Runnable
from tidewheel.runtime.manager import ControllerManager
from tidewheel.runtime.observability.logs import TextFormatter
from tidewheel.testing._client import Client
from tidewheel.testing._external.cluster import ExternalCluster
from tidewheel.testing._external.operators import confine
from tidewheel.testing._selection import select
from tidewheel.testing._waiting import eventually, running_operators, wait_for

if TYPE_CHECKING:
    from tidewheel.kopf import OperatorRegistry
    from tidewheel.reconcilers.webhooks.server import HookServer

CrdSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_TIMEOUT = 90.0
_current_capture: ContextVar[logging.Handler] = ContextVar("current_capture")


class StartOperator:
    """The type of the fixture `tw_operator`, which runs an operator until the test ends."""

    def __init__(self, cluster: Cluster, namespace: str, stack: ExitStack) -> None:
        self._cluster, self._namespace, self._stack = cluster, namespace, stack

    def __call__(
        self,
        *modules: ModuleType | str,
        crds: Iterable[CrdSource] = (),
        namespaces: Sequence[str] = (),
        timeout: float = _TIMEOUT,
    ) -> "Operator":
        """Install the CRDs, start what these modules declare, and return once it serves.

        `modules` are modules, packages or their names. With none, everything that has been imported runs. `crds` are
        more CRDs to install, as YAML files or dicts. `namespaces` are names or patterns to serve in place of the test's
        own namespace. `timeout` is the seconds that the operator may take to start, and later to stop.
        """
        __tracebackhide__ = True
        typed, handlers = select(modules)
        served = [namespaces] if isinstance(namespaces, str) else list(namespaces) or [self._namespace]
        operator = Operator(self._cluster, typed, handlers, [*read_crds(crds), *crds_of(typed)], served)
        self._stack.callback(logging.root.setLevel, logging.root.level)
        logging.root.setLevel(min(logging.root.level, logging.INFO))
        self._stack.callback(operator.stop)
        operator._start(timeout)
        if operator._webhook_server is not None:
            _wait_for_webhooks(Client(self._cluster, self._namespace), operator._webhook_server.port, timeout)
        return operator


class Operator:
    """An operator that is running in the test's process, as `tw_operator` returns it."""

    def __init__(
        self,
        cluster: Cluster,
        typed: Registry,
        handlers: "OperatorRegistry | None",
        crds: list[Json],
        namespaces: list[str],
    ) -> None:
        self._cluster, self._typed, self._crds = cluster, typed, crds
        self._manager = manager = ControllerManager(
            namespaces=namespaces, kubeconfig=cluster.folder / PRIVATE_KUBECONFIG
        )
        if handlers is not None:
            from tidewheel.kopf.hooks import KopfHooks

            manager.make_hooks = partial(KopfHooks, clusterwide=False, registry=handlers, standalone=True)
        self._was_refused, self._timeout = False, _TIMEOUT
        if isinstance(cluster, ExternalCluster):
            confine(manager, cluster.guard, typed, handlers, self._note_refusal)
        manager.add(self._make_webhook_server)
        manager.add(partial(make_runnables, registry=typed))
        manager.add(self._watch_discovery)
        self._log = _LogCapture()
        self._webhook_server: HookServer | None = None
        self._failure: BaseException | None = None
        self._serving = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tidewheel-operator", daemon=True)

    @property
    def log(self) -> str:
        """The text that the operator has logged so far."""
        return "\n".join(self._log.lines.copy())

    def stop(self) -> None:
        """Stop the operator gracefully, and raise the error that it failed with, if any.

        The end of the test does too.
        """
        __tracebackhide__ = True
        if self not in running_operators:
            return
        self._manager.stop()
        self._thread.join(self._timeout)
        running_operators.remove(self)
        logging.root.removeHandler(self._log)
        if self._thread.is_alive():
            raise TidewheelError(f"The operator still runs {self._timeout:g} s after it was asked to stop.")
        self._check()

    def _start(self, timeout: float) -> None:
        __tracebackhide__ = True
        self._timeout = timeout
        logging.root.addHandler(self._log)
        running_operators.append(self)
        self._thread.start()
        wait_for("That the operator serves", lambda: self._serving.is_set(), timeout)

    def _check(self) -> None:
        __tracebackhide__ = True
        failure, self._failure = self._failure, None
        if failure is not None:
            raise TidewheelError(f"The operator has failed: {failure}") from failure

    def _note_refusal(self, error: BaseException) -> None:
        """Fail the test, once. The operator itself would only log the error and try again."""
        if not self._was_refused:
            self._was_refused, self._failure = True, error

    def _run(self) -> None:
        _current_capture.set(self._log)
        try:
            self._cluster.install_crds(self._crds)
            self._manager.run_blocking()
        except BaseException as error:
            self._failure = error

    def _make_webhook_server(self, engine: Engine) -> list[Runnable]:
        if webhook_routes(self._typed):
            from tidewheel.reconcilers.webhooks.server import HookServer

            self._webhook_server = HookServer(engine, self._typed, WebhookAddress())
        return [self._webhook_server] if self._webhook_server else []

    def _watch_discovery(self, engine: Engine) -> list[Runnable]:
        engine.discovery.subscribe(self._serving.set)
        return []


class _LogCapture(logging.Handler):
    """Keeps one operator's log lines."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.setFormatter(TextFormatter())

    def emit(self, record: logging.LogRecord) -> None:
        # A thread that a handler starts belongs to no known operator, so every operator keeps its lines.
        if _current_capture.get(self) is self:
            try:
                self.lines.append(self.format(record))
            except Exception:
                self.handleError(record)


def read_crds(sources: Iterable[CrdSource]) -> list[Json]:
    """Return the CRDs in these YAML files and dicts. A source that holds none is an error."""
    bodies: list[Json] = []
    for source in [sources] if isinstance(sources, str | os.PathLike | Mapping) else sources:
        if isinstance(source, Mapping):
            found = [plain_copy(source)]
        else:
            found = parse_documents(Path(source).read_bytes(), str(Path(source)))
        crds = [each for each in found if isinstance(each, dict) and each.get("kind") == CRDS.kind]
        if not crds:
            raise TidewheelError(f"crds= was given {source!r}, which holds no {CRDS.kind}.")
        bodies += crds
    return bodies


def _wait_for_webhooks(client: Client, port: int, timeout: float) -> None:
    """Wait until the API server has noticed the webhook configurations that exist now, which takes it a moment.

    It learns of them in order, so once a later probe is in force they are too. The probe calls the operator's own
    `port` without trusting its certificate, so that its calls fail.
    """
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}
    for resource in CONFIGURATION_RESOURCES.values():
        name = f"probe-{os.urandom(4).hex()}.tidewheel.dev"
        webhook = {
            "name": name,
            "clientConfig": {"url": f"https://127.0.0.1:{port}/"},
            "rules": [rule],
            "objectSelector": {"matchLabels": {"probe": name}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}}
        client.create(head | {"webhooks": [webhook]})
        try:
            eventually(partial(_probe_is_refused, client, name), timeout)
        finally:
            client.delete(f"{resource.api_version}/{resource.kind}", name)


def _probe_is_refused(client: Client, name: str) -> bool:
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"probe": name}}}
    try:
        client.create(body, dry_run=True)
    except ApiError as error:
        return name in error.status.get("message", "")
    return False
