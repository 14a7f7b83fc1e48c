"""Runners that are child processes of the operator.

Each is started as soon as the API listens, and again with a back-off if it ends. Each holds the reading end of a pipe
that only the operator can write to, so it sees the operator's end however that comes. Their tokens never leave memory.
"""

import asyncio
import os
import sys
import sysconfig
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

import tidewheel as tw
from tidewheel.helpers import backoff
from tidewheel.lifecycle import runner
from tidewheel.lifecycle.names import local_name
from tidewheel.lifecycle.runner.handlers import REGISTERED
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.tokens import new_token

LOCAL = "local"

_HEALTHY_AFTER = 60.0
# Together less than the 30 s that Kubernetes gives a pod to stop.
_DRAIN_SECONDS = 20.0
_ABORT_SECONDS = 3.0


class LocalRunners:
    """The state that the local runners share with the API."""

    def __init__(self) -> None:
        self.tokens: dict[str, str] = {}
        self.api_url: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """The API sets this once it listens."""
        self.stopping: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.tasks: list[asyncio.Task[None]] = []


async def stop_local_runners(ctx: tw.ServiceContext) -> None:
    """Stop the local runners, and return once they have ended. The API awaits this before it stops listening.

    It ignores cancellation, which a service that is shutting down gets every second.
    """
    state = ctx.shared(LocalRunners)
    if not state.stopping.done():
        state.stopping.set_result(None)
    while not all(task.done() for task in state.tasks):
        with suppress(asyncio.CancelledError):
            await asyncio.wait(state.tasks)


async def run_local_runners(ctx: tw.ServiceContext, settings: Settings) -> None:
    """Keep the configured number of local runners running, until the operator stops."""
    state = ctx.shared(LocalRunners)
    url, (arguments, folders) = await asyncio.shield(state.api_url), _handler_code()
    path = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
    environment = {
        "ANARCHY_COMPONENT": "runner",
        "ANARCHY_DOMAIN": settings.domain,
        "ANARCHY_NAMESPACE": settings.namespace,
        "ANARCHY_URL": url,
        "RUNNER_NAME": LOCAL,
        # Whatever address the API listens on, it is this machine's.
        "TIDEWHEEL_RUNNER_ALLOW_HTTP": "true",
        **({"PYTHONPATH": path} if path else {}),
        **({"TIDEWHEEL_RUNNER_CA": settings.tls_ca} if settings.tls_ca else {}),
    }
    for _ in range(settings.local_runners):
        state.tasks.append(asyncio.create_task(_restart_loop(ctx, settings, arguments, environment)))
    try:
        ended, _running = await asyncio.wait(state.tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in ended:
            task.result()
    finally:
        await stop_local_runners(ctx)


async def _restart_loop(ctx: tw.ServiceContext, settings: Settings, arguments: list[str], env: dict[str, str]) -> None:
    state, failures = ctx.shared(LocalRunners), 0
    while not state.stopping.done():
        name, token, began = local_name(settings.hostname), new_token(), ctx.monotonic()
        state.tokens[name] = token
        environment = {**os.environ, **env, "POD_NAME": name, "RUNNER_TOKEN": token}
        try:
            outcome = f"ended with code {await _run_process(ctx, name, arguments, environment)}"
        except OSError as error:
            outcome = f"could not start ({error})"
        finally:
            del state.tokens[name]
        if not state.stopping.done():
            failures = 1 if ctx.monotonic() - began >= _HEALTHY_AFTER else failures + 1
            delay = backoff(failures, 0.25, 30)
            ctx.logger.warning("The local runner %s %s. Another starts in %g s.", name, outcome, delay)
            await asyncio.wait([state.stopping], timeout=delay)


async def _run_process(ctx: tw.ServiceContext, name: str, arguments: list[str], environment: dict[str, str]) -> int:
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        try:
            # In a session of its own, or Ctrl-C at a terminal would reach its handler before it could drain.
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "tidewheel", "runner", *arguments),
                env={**environment, "TIDEWHEEL_RUNNER_PARENT_FD": str(reading)},
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[reading],
                start_new_session=True,
            )
        finally:
            os.close(reading)
        ctx.logger.info("The local runner %s has started as process %d.", name, process.pid)
        ended = asyncio.create_task(process.wait())
        either: list[asyncio.Future[Any]] = [ended, ctx.shared(LocalRunners).stopping]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not ended.done():
            with suppress(ProcessLookupError):
                process.terminate()
            await asyncio.wait([ended], timeout=_DRAIN_SECONDS)
        if not ended.done():
            ctx.logger.warning("The local runner %s is still busy. Its run is stopped, and will be tried again.", name)
            pipe.close()
            await asyncio.wait([ended], timeout=_ABORT_SECONDS)
        if not ended.done():
            with suppress(ProcessLookupError):
                process.kill()
        return await ended


def _handler_code() -> tuple[list[str], list[str]]:
    """The arguments with which a local runner loads the Python handlers that this process has registered.

    Also the folders of those modules among them that are not installed.
    """
    arguments: list[str] = []
    folders: list[str] = []
    installed = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}
    # The runner's `-m` searches the working directory too. On PYTHONPATH, its files would shadow Python's modules.
    if str(Path.cwd()) not in takewhile(lambda each: Path(each) not in installed, sys.path):
        installed.add(Path.cwd())
    homes = {getattr(function, "__module__", None) for function in REGISTERED.values()}
    for name, module in list(sys.modules.items()) if REGISTERED else ():
        parts = name.split(".")
        if not isinstance(module, ModuleType) or parts[0] == "tidewheel" or not vars(module).get("__file__"):
            continue
        # A module that has imported `handler` may register a function that another defines.
        if name not in homes and not any(it is runner.handler or it is runner for it in list(vars(module).values())):
            continue
        file = Path(vars(module)["__file__"]).absolute()
        # The import system records where it found a module. One that was executed from a path has no such record.
        was_imported = module.__spec__ is not None and module.__spec__.has_location and name != "__main__"
        if not (was_imported and all(part.isidentifier() for part in parts)):
            arguments.append(str(file))
            continue
        arguments += ["-m", name]
        if (folder := file.parents[len(parts) - (file.stem != "__init__")]) not in installed:
            folders.append(str(folder))
    return arguments, list(dict.fromkeys(folders))
