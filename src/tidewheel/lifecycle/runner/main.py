"""The runner's main process: it asks for runs and attempts them one at a time, until it is told to stop.

    runner ─┬─ fork server with Ansible ──── supervisor ── handler ── Ansible's workers
            └─ fork server with your code ── supervisor ── handler

SIGTERM lets the current run finish. However else this process ends, the supervisors see their channels close and stop.
"""

import itertools
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from tidewheel import TidewheelError
from tidewheel.client.auth.in_cluster import in_cluster_config
from tidewheel.helpers import encode_json
from tidewheel.lifecycle.protocol import Assignment, read_assignment
from tidewheel.lifecycle.runner._ansible import PLUGINS, has_ansible, prepare_ansible, why_no_playbooks
from tidewheel.lifecycle.runner._attempt import Attempt
from tidewheel.lifecycle.runner._client import ApiClient, Response, retry_pause
from tidewheel.lifecycle.runner._fork_server import ForkServer
from tidewheel.lifecycle.runner._functions import execute_function
from tidewheel.lifecycle.runner._processes import reap
from tidewheel.lifecycle.runner.handlers import REGISTERED
from tidewheel.lifecycle.runner.settings import RunnerSettings

logger = logging.getLogger("tidewheel.runner")

FILTER_PLUGINS = PLUGINS / "filter_plugins"
"""The folder from which any playbook can load our filters."""

_MIN_POLL_SECONDS = 1.0


def serve(settings: RunnerSettings, load_code: Callable[[], None]) -> None:
    """Be a runner until SIGTERM or SIGINT. `load_code` imports the Python handlers."""
    _check_environment(settings)
    # Handlers inherit this environment, and so does everything that they start.
    for name in ("RUNNER_TOKEN", "TIDEWHEEL_RUNNER_PARENT_FD"):
        os.environ.pop(name, None)
    fill_kubeconfig(os.environ, settings.work / f"tidewheel-kubeconfig-{settings.pod}")
    with ExitStack() as stack, suppress(_Stopped):
        api = stack.enter_context(closing(ApiClient(settings)))
        stop = _StopSignal()
        # Forked before the user's code is loaded, which could otherwise change what a playbook does.
        ansible, problem = None, why_no_playbooks()
        if problem is None:
            ansible = stack.enter_context(closing(ForkServer(settings, prepare_ansible)))
        with stop.interruptible():
            load_code()
        if problem is not None and has_ansible():
            # It would take runs from other runners only to fail them.
            if not REGISTERED:
                raise TidewheelError(f"No playbook can be run: {problem}")
            logger.warning("Only Python handlers can be run: %s", problem)
        functions = stack.enter_context(closing(ForkServer(settings, lambda _: execute_function, sibling=ansible)))
        if settings.parent_fd is not None:
            threading.Thread(target=_exit_with_operator, args=[settings.parent_fd], daemon=True).start()
        # A runner with Python handlers may never need Ansible, so it waits for a playbook before loading it.
        (functions if REGISTERED or not ansible else ansible).prefork()
        logger.info("Runner %s of %s is asking %s for runs.", settings.pod, settings.runner, settings.url)
        for number in itertools.count():
            assignment = _next_assignment(settings, api, stop, is_new=number == 0)
            server = functions if assignment.function or not ansible else ansible
            Attempt(settings, assignment, api, server.take(), server is ansible).run(lambda: stop.requested)
            if os.getpid() == 1:
                reap()
            if not stop.requested:
                server.prefork()


def _check_environment(settings: RunnerSettings) -> None:
    for name, folder in (("RUNNER_DIR", settings.work), ("OUTPUT_DIR", settings.output or settings.work)):
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise TidewheelError(f"{folder} is not a writable directory. Set {name} to one that is.")
    if settings.parent_fd is not None:
        try:
            os.set_inheritable(settings.parent_fd, False)
        except OSError as error:
            raise TidewheelError(f"TIDEWHEEL_RUNNER_PARENT_FD is {settings.parent_fd}, which is not open.") from error


def _exit_with_operator(descriptor: int) -> None:
    with suppress(OSError):
        os.set_blocking(descriptor, True)
        while os.read(descriptor, 4096):
            pass
    logger.warning("The operator that started this runner has gone. Stopping, with any play.")
    os._exit(1)


class _Stopped(BaseException):
    """Leaves the main loop after a signal."""


class _StopSignal:
    """Turns SIGTERM and SIGINT into an exception while the runner is idle, and into a flag while it is not."""

    def __init__(self) -> None:
        self.requested = False
        self._is_idle = False
        signal.signal(signal.SIGTERM, self._on_signal)
        signal.signal(signal.SIGINT, self._on_signal)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        self._is_idle = True
        try:
            if self.requested:
                raise _Stopped
            yield
        finally:
            self._is_idle = False

    def _on_signal(self, number: int, frame: object) -> None:
        is_second_interrupt, self.requested = self.requested and number == signal.SIGINT, True
        if self._is_idle or is_second_interrupt:
            self._is_idle = False
            raise _Stopped
        # Not through logging, whose stream the interrupted code may be writing to.
        with suppress(OSError):
            os.write(2, b"Stopping after the run in hand. Interrupt again to stop that too.\n")


def _next_assignment(settings: RunnerSettings, api: ApiClient, stop: _StopSignal, is_new: bool) -> Assignment:
    # An earlier process of our name may have left a handler that is still within its grace period.
    headers = {"Tidewheel-New-Process": "1"} if is_new else {}
    failures, reported = 0, None
    while True:
        asked = time.monotonic()
        with stop.interruptible():
            response = api.request("GET", "/run", headers=headers, timeout=settings.poll_timeout)
        try:
            if response.status != 200:
                raise ValueError(str(response)[:500])
            assignment = read_assignment(response.body)
        except ValueError as error:
            if reported != response.status:
                logger.error("%s Trying again until that changes.", _poll_error(settings, response, error))
            failures, reported = failures + 1, response.status
            delay = retry_pause(failures, 5 if response.status == 403 else 2)
        else:
            if failures:
                logger.info("The API is answering.")
            if assignment is not None:
                return assignment
            # A server that does not hold the request, or that is retiring this runner, answers at once.
            failures, reported, delay = 0, None, asked + _MIN_POLL_SECONDS - time.monotonic()
        with stop.interruptible():
            time.sleep(max(0, delay))


def _poll_error(settings: RunnerSettings, response: Response, error: ValueError) -> str:
    if response.status == 403 and response.is_from_api:
        return (
            f"{settings.url} refuses the token of {settings.pod} (runner {settings.runner}). "
            "Check RUNNER_NAME, POD_NAME and RUNNER_TOKEN, and that the token has not been revoked."
        )
    if response.status == 200:
        return f"{settings.url} answered with something that is not a run ({error}). Check ANARCHY_URL."
    return f"{settings.url} gives no runs ({error})."


def fill_kubeconfig(environ: MutableMapping[str, str], fallback: Path) -> None:
    """Give handlers in a pod a working KUBECONFIG, which points at the mounted token since that is renewed in place.

    A kubeconfig that has content is left alone. If KUBECONFIG names no file, `fallback` is written and named.
    """
    named = [Path(name) for name in environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    usual = [] if named else [Path(environ.get("HOME") or "/", ".kube", "config")]
    try:
        if any(path.is_file() and path.read_bytes().strip() for path in named + usual):
            return
    except OSError as error:
        raise TidewheelError(f"The kubeconfig cannot be read: {error}") from error
    if (pod := in_cluster_config(environ, {})) is None:
        return
    cluster = {"server": str(pod.server)} | ({"certificate-authority": str(pod.ca)} if pod.ca else {})
    context = {"cluster": "local", "user": "runner", "namespace": environ.get("ANARCHY_NAMESPACE") or pod.namespace}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "runner",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "runner", "user": {"tokenFile": str(pod.token_file)}}],
        "contexts": [{"name": "runner", "context": context}],
    }
    for path in [*named[:1], fallback]:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_json(config))
        except OSError as error:
            problem = error
        else:
            environ["KUBECONFIG"] = str(path.absolute())
            return
    raise TidewheelError(
        f"A kubeconfig for plays cannot be written: {problem}. Set RUNNER_DIR to a writable directory."
    )
