"""The operator's event loop: which one to use, how to run it, and the signals that stop it."""

import ast
import asyncio
import gc
import importlib.util
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tidewheel.objects.errors import TidewheelError

VARIABLE = "TIDEWHEEL_LOOP"
CHOICES = ("auto", "asyncio", "uvloop")

# These patch the loop, and are often imported only once it runs. So it is enough that they are installed.
PATCHING = ("nest_asyncio", "nest_asyncio2")
# These patch the sockets or the selectors that asyncio's loop uses, or rely on its private parts.
INCOMPATIBLE = ("aiodebug", "eventlet", "gevent", "looptime")
# uvloop starts no subprocess that has one of these.
_CHILD_OPTIONS = {"user", "group", "extra_groups", "umask", "process_group", "pipesize", "text"}

# Signal handlers belong to the process, so all the managers on the main thread share one.
_signal_listeners: list[Callable[[signal.Signals], None]] = []
_signal_handlers = ExitStack()


def run_in_new_loop(work: Callable[[], Coroutine[Any, Any, None]], choice: str | None) -> None:
    """Run a coroutine function to its end in a new event loop, which is one of `CHOICES`."""
    with asyncio.Runner(loop_factory=partial(new_loop, choice)) as runner:
        asyncio.set_event_loop(runner.get_loop())
        try:
            run_in_loop(runner.get_loop(), work())
        finally:
            asyncio.set_event_loop(None)


def run_in_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine until it ends or is cancelled. If the program exits meanwhile, it gets to clean up first."""
    task = loop.create_task(work)
    try:
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
    except (SystemExit, KeyboardInterrupt):
        # A handler's sys.exit() breaks out of the loop.
        if task.cancel():
            loop.run_until_complete(asyncio.wait([task]))
        raise


@contextmanager
def stop_signals(listener: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Call the listener on the running loop at each SIGINT and SIGTERM. Off the main thread, this does nothing."""
    # On Windows, loops take no signal handlers.
    if threading.current_thread() is not threading.main_thread() or os.name == "nt":
        yield
        return
    if not _signal_listeners:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            _signal_handlers.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
            _signal_handlers.callback(loop.remove_signal_handler, number)
            loop.add_signal_handler(number, _tell_listeners, number)
    _signal_listeners.append(listener)
    try:
        yield
    finally:
        _signal_listeners.remove(listener)
        if not _signal_listeners:
            _signal_handlers.close()


def _tell_listeners(number: signal.Signals) -> None:
    for listener in _signal_listeners:
        listener(number)


def tune_garbage_collector() -> None:
    """Make the garbage collector run less often. This is for a process that runs only the operator."""
    # Each event decodes into hundreds of short-lived containers. At the default of 700 the collector would run for
    # every few objects, and now and then walk all that has been imported.
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)


def new_loop(choice: str | None) -> asyncio.AbstractEventLoop:
    """Make an event loop. By default it is uvloop, which is faster, unless the operator's code needs asyncio's own."""
    choice = choice or os.environ.get(VARIABLE) or "auto"
    if choice not in CHOICES:
        raise TidewheelError(f"{VARIABLE} must be one of {', '.join(CHOICES)}, not {choice!r}.")
    if choice == "asyncio" or (choice == "auto" and _needs_asyncio()):
        return asyncio.new_event_loop()
    try:
        import uvloop
    except ImportError as error:
        if choice == "uvloop":
            raise TidewheelError("The loop uvloop was asked for, and is not installed.") from error
        return asyncio.new_event_loop()
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(report_loop_error)
    return loop


def report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log a loop's error, unless it is uvloop going on with a closed TLS connection, whose user is told anyway."""
    is_of_tls = context.get("message") == "Fatal error on SSL protocol"
    if not (is_of_tls and str(context.get("exception")).endswith("the handler is closed")):
        loop.default_exception_handler(context)


def _needs_asyncio() -> bool:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        # Policies are deprecated from Python 3.14, and go in 3.16.
        policy = asyncio.get_event_loop_policy() if hasattr(asyncio, "get_event_loop_policy") else None
    has_own_policy = policy is not None and not type(policy).__module__.startswith("asyncio.")
    is_imported = any(name in sys.modules for name in (*PATCHING, *INCOMPATIBLE))
    is_installed = any(map(importlib.util.find_spec, PATCHING))
    return has_own_policy or is_imported or is_installed or any(map(_has_call_that_uvloop_refuses, _operators_files()))


def _operators_files() -> Iterator[Path]:
    """Yield the files of the loaded modules that are not installed, and of the packages that import `kopf`."""
    modules = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items())}
    packages = {name.partition(".")[0] for name, members in modules.items() if "kopf" in members}
    for name, members in modules.items():
        package, file = name.partition(".")[0], members.get("__file__")
        if isinstance(file, str) and file.endswith(".py") and package not in ("tidewheel", "kopf"):
            is_installed = package in sys.stdlib_module_names or "-packages" in file
            if package in packages or not is_installed:
                yield Path(file)


def _has_call_that_uvloop_refuses(file: Path) -> bool:
    with suppress(OSError, SyntaxError):
        if b"subprocess_" in (source := file.read_bytes()) or b"_child_watcher" in source:
            for call in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)):
                name, keywords = ast.unparse(call.func), {each.arg for each in call.keywords}
                if name.endswith("_child_watcher") or ("subprocess_" in name and keywords & _CHILD_OPTIONS):
                    return True
    return False
