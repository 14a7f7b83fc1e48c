"""Runs a Python handler, in a process that lasts for one run."""

import asyncio
import inspect
import signal
import traceback
from collections.abc import Awaitable

from tidewheel.helpers import Json
from tidewheel.lifecycle.protocol import failure, success
from tidewheel.lifecycle.runner._ansible import why_no_playbooks
from tidewheel.lifecycle.runner._operations import Failed, HandlerContext
from tidewheel.lifecycle.runner._requirements import use_python_requirements
from tidewheel.lifecycle.runner._variables import layered_vars
from tidewheel.lifecycle.runner.handlers import REGISTERED, Run


def execute_function(context: HandlerContext) -> Json:
    """Call a run's registered function. If Ansible cannot be used, this also gets the runs that have none."""
    name = context.assignment.function
    if context.assignment.steps:
        raise Failed(
            f"The handler has both the function {name!r} and Ansible tasks or roles. It can have only one of them."
            if name
            else f"The handler has Ansible tasks or roles, and {why_no_playbooks()}"
        )
    if name is None:
        return success()
    if name not in REGISTERED:
        known = ", ".join(sorted(REGISTERED)) or "none: give the runner its code with FILE or -m MODULE"
        raise Failed(f"No handler function is registered as {name!r}. This runner has {known}.")
    use_python_requirements(context)
    run = Run(layered_vars(context.assignment, context.runner_vars), context.operations)
    signal.signal(signal.SIGTERM, _exit)
    try:
        if inspect.isawaitable(outcome := REGISTERED[name](run)):
            asyncio.run(_awaited(outcome))
    except Failed:
        raise
    except BaseException as error:
        traceback.print_exception(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        return failure(f"{type(error).__name__}: {error}" if str(error) else type(error).__name__)
    return success()


def _exit(*_: object) -> None:
    """Turn SIGTERM into an exception, so that the handler's `finally` and `with` blocks run."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise SystemExit("The handler got SIGTERM.")


async def _awaited(outcome: Awaitable[object]) -> None:
    await outcome
