"""`tidewheel action`: run, retry and cancel the actions of subjects, and show what their handlers printed.

Everything that the user wrote is checked before the lifecycle package is so much as imported.
"""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from tidewheel.claims.options import to_seconds
from tidewheel.cli.flags import KubectlCommand, cluster_options, parse_parameters, parsed_by
from tidewheel.objects.codec import omit_none
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.schedules import Schedule
from tidewheel.objects.times import format_duration, format_timestamp, parse_interval, timestamp_or_none

if TYPE_CHECKING:
    from tidewheel.cli.lifecycle.actions import Actions, Work

_FAILED, _REFUSED, _TIMED_OUT, _INTERRUPTED = 1, 2, 3, 130
_EXIT_CODES = (
    "Exit codes: 0 requested or, after waiting, successful; 1 failed or canceled; 2 usage or access; 3 timeout."
)
_EXAMPLES = f"""\b
Examples:
  tidewheel action run db backup --var full=true -f
  tidewheel action run db stop --after 2h
  tidewheel action run db stop --schedule '0 19 * * 1-5' --time-zone Europe/Berlin

{_EXIT_CODES}
"""

_Command = Callable[..., None]


def _options(*options: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    """Add these flags to a command, and then those that choose the cluster, the API group and the namespace."""
    location = (
        click.option("-n", "--namespace", metavar="NAME", help="By default OPERATOR_NAMESPACE, or the context's."),
        click.option("--domain", metavar="GROUP", help="The API group of lifecycle. By default ANARCHY_DOMAIN."),
        cluster_options,
    )

    def add(command: _Command) -> _Command:
        for option in reversed((*options, *location)):
            command = option(command)
        return command

    return add


def _parse_timeout(text: str) -> float:
    if (seconds := to_seconds(text)) <= 0:
        raise TidewheelError(f"{text!r} is no time to wait. Give one such as 90s or 10m.")
    return seconds


def _parse_after(text: str) -> str:
    try:
        return format_timestamp(timestamp_or_none(text) or datetime.now(UTC) + parse_interval(text))
    except (TidewheelError, OverflowError):
        raise TidewheelError(f"{text!r:.80} is neither a time like 2030-01-31T12:00:00Z nor one like 90m.") from None


_WAIT = click.option("--wait", is_flag=True, help="Wait until it has finished.")
_FOLLOW = click.option("-f", "--follow", is_flag=True, help="Print its handlers' output until it has finished.")
_TIMEOUT = click.option(
    "--timeout", metavar="DURATION", callback=parsed_by(_parse_timeout), help="Wait, but no longer than this."
)


@click.group()
def action() -> None:
    """Run, retry and cancel lifecycle actions, and show their logs."""


@action.command(cls=KubectlCommand, epilog=_EXAMPLES)
@click.argument("subject")
@click.argument("governor_action", metavar="ACTION")
@click.option(
    "--var",
    "variables",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parsed_by(parse_parameters),
    help="A variable for its handlers. The value is JSON if it can be.",
)
@click.option(
    "--after", metavar="TIME", callback=parsed_by(_parse_after), help="Start at this time, or after this long."
)
@click.option("--schedule", metavar="CRON", help="Run it at each of these times, until it is canceled.")
@click.option("--time-zone", metavar="ZONE", help="That of the schedule, such as Europe/Berlin. By default UTC.")
@click.option(
    "--max-attempts",
    type=click.IntRange(0, 2**31 - 1),
    metavar="N",
    help="Give up after so many failures, or with 0 never. By default the governor decides.",
)
@click.option("--name", metavar="NAME", help="Of the AnarchyAction. By default SUBJECT-ACTION, with a random ending.")
@_options(_WAIT, _FOLLOW, _TIMEOUT)
def run(subject: str, governor_action: str, name: str | None, **flags: Any) -> None:
    """Run one of the governor's actions on a subject, and print the name of the new AnarchyAction."""
    if flags["schedule"] is not None:
        if flags["wait"] or flags["follow"] or flags["timeout"]:
            raise click.UsageError("A recurring action does not finish, so it cannot be waited for.")
        try:
            Schedule(flags["schedule"], flags["time_zone"])
        except TidewheelError as error:
            raise click.UsageError(str(error)) from None
    elif flags["time_zone"]:
        raise click.UsageError(
            "--time-zone is for --schedule. Give --after an offset, as in 2030-01-31T12:00:00+01:00."
        )
    fields = {"after": "after", "schedule": "schedule", "timeZone": "time_zone", "maxAttempts": "max_attempts"}
    spec = {"action": governor_action, "vars": flags["variables"][0] or None}
    spec |= {field: flags[flag] for field, flag in fields.items()}
    _execute(lambda actions: actions.run(subject, omit_none(spec), name), flags, "successful")


@action.command(cls=KubectlCommand, epilog=_EXIT_CODES)
@click.argument("work", metavar="NAME")
@_options(_WAIT, _FOLLOW, _TIMEOUT)
def retry(work: str, **flags: Any) -> None:
    """Try an action again now, and print the name of the AnarchyAction that does so.

    One that waits for its next attempt stops waiting. One that has failed, was given up or was canceled is replaced by
    a copy. NAME may also be the AnarchyRun of a subject's event.
    """
    _execute(lambda actions: actions.retry(work), flags, "successful")


@action.command(
    cls=KubectlCommand,
    epilog="Exit codes: 0 requested or, after waiting, canceled; 1 ended otherwise; 2 usage or access; 3 timeout.",
)
@click.argument("unfinished", metavar="NAME")
@click.option("--let-finish", is_flag=True, help="Do not stop a running handler. It may then still finish the action.")
@click.option("--force", is_flag=True, help="Cancel it even if its subject would then go without being destroyed.")
@_options(_WAIT, _TIMEOUT)
def cancel(unfinished: str, let_finish: bool, force: bool, **flags: Any) -> None:
    """Cancel an action, or end a recurring one. A running handler gets SIGTERM, and 10 s later SIGKILL."""
    _execute(lambda actions: actions.cancel(unfinished, stop=not let_finish, force=force), flags, "canceled")


@action.command(cls=KubectlCommand, epilog="Exit codes: 0 shown, even if it has failed; 2 usage or access; 3 timeout.")
@click.argument("work", metavar="NAME")
@_options(_FOLLOW, _TIMEOUT)
def logs(work: str, **flags: Any) -> None:
    """Show what an action's handlers printed and how they ended, attempt by attempt.

    A recurring action stands for its last occurrence. NAME may also be the AnarchyRun of a subject's event.
    """
    _execute(lambda actions: actions.find(work), flags, None)


def _execute(request: "Callable[[Actions], Awaitable[Work]]", flags: dict[str, Any], wanted: str | None) -> None:
    """Make a request, wait if the flags say so, and exit. `wanted` is the state that is success, or None for logs."""
    import asyncio

    from tidewheel.cli.lifecycle.actions import connect
    from tidewheel.cli.lifecycle.logs import follow, show

    async def execute() -> int:
        async with connect(flags["namespace"], flags["domain"], flags["kubeconfig"], flags["context"]) as actions:
            work = await request(actions)
            if wanted == "successful":
                click.echo(work.name)
            if not (flags.get("wait") or flags.get("follow") or flags["timeout"]):
                if wanted is None:
                    await show(actions, work)
                return 0
            try:
                async with asyncio.timeout(flags["timeout"]):
                    state = await follow(actions, work, with_output=wanted is None or flags.get("follow", False))
            except TimeoutError:
                waited = format_duration(flags["timeout"])
                click.ClickException(f"The {work} has not finished within {waited}. It goes on.").show()
                return _TIMED_OUT
            return 0 if wanted in (None, state) else _FAILED

    try:
        code = asyncio.run(execute())
    except TidewheelError as error:
        click.ClickException(str(error)).show()
        code = _REFUSED
    except KeyboardInterrupt:
        code = _INTERRUPTED
    raise click.exceptions.Exit(code)
