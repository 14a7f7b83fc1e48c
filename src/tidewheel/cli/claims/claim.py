"""`tidewheel claim`: an environment, printed or handed to a command.

Everything that the user wrote is checked before the HTTP client is so much as imported.
"""

import atexit
import gc
import sys
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from tidewheel.claims.options import DEFAULT_TIMEOUT, KEPT_LIFESPAN, ClaimOptions, default_lifespan, to_seconds
from tidewheel.claims.summary import with_secrets, without_credentials
from tidewheel.cli.claims.options import exit_codes, location_of, location_options
from tidewheel.cli.claims.output import ProgressPrinter, print_environment
from tidewheel.cli.claims.signals import SignalWaiter, command_exists, take_signals
from tidewheel.cli.flags import KubectlCommand, parse_parameters, parsed_by

if TYPE_CHECKING:
    from tidewheel.claims.thread import ClaimThread, ReadyClaim

_NO_ENVIRONMENT, _CANNOT_RUN, _NOT_FOUND = 125, 126, 127
_HAS_DASHES = f"{__name__}.has_dashes"

_EXAMPLES = """\b
Examples:
  tidewheel claim postgres -- pytest
  tidewheel claim postgres -p version=16 --lifespan 2h
  tidewheel claim shop --name pr-123 --reuse -p tag=abc -- pytest
  vars=$(tidewheel claim postgres -o env) && eval "$vars"

\b
Exit codes: 0 ready, 1 failed, 2 usage or access, 3 timeout.
With a command, its own, or: 125 no environment, or it was lost,
126 cannot run, 127 not found, 128+N ended by signal N.
"""


class _ClaimCommand(KubectlCommand):
    """Takes a command only after `--`, so that none of its flags can be mistaken for ours."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.allow_extra_args = True
        if (extra := super().parse_args(ctx, args[:cut])) and not ctx.resilient_parsing:
            ctx.fail(f"Unexpected {extra[0]!r}. Put -- before a command, and -p before a parameter.")
        if args[cut:] == ["--"] and not ctx.resilient_parsing:
            ctx.fail("No command follows --.")
        ctx.params["command"], ctx.meta[_HAS_DASHES] = args[cut + 1 :], cut < len(args)
        return []

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if ctx.meta[_HAS_DASHES]:
            return [CompletionItem(incomplete, type="file")]
        return super().shell_complete(ctx, incomplete)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND [ARG]...]"]


@click.command(cls=_ClaimCommand, epilog=_EXAMPLES)
@click.argument("provider")
@click.option(
    "-p",
    "--parameter",
    "parameters",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parsed_by(parse_parameters),
    help="A parameter of the provider. The value is JSON if it can be, unless the provider wants text.",
)
@click.option(
    "--lifespan",
    metavar="DURATION",
    callback=parsed_by(to_seconds),
    help="How long it lasts once ready; by default, the provider decides. With a command: how long it outlasts a kill"
    " (5m). With --reuse: how long it outlasts its last use (1d).",
)
@click.option("--timeout", metavar="DURATION", callback=parsed_by(to_seconds), help="How long to wait for it (5m).")
@click.option("--name", metavar="NAME", help="Of the claim. By default the provider's, with a random ending.")
@click.option("--reuse", is_flag=True, help="Take the claim of that --name if it exists, and never release it.")
@click.option("--keep-on-failure", is_flag=True, help="Keep it if the command fails, or if it does not become ready.")
@click.option(
    "--keep-for",
    metavar="DURATION",
    callback=parsed_by(to_seconds),
    help="How long --keep-on-failure keeps it (1h).",
)
@click.option("-o", "--output", type=click.Choice(["json", "env"]), help="Print it for programs, with secret values.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@location_options
def claim(command: list[str], **flags: Any) -> None:
    """Claim an environment, and print it or run a command in it.

    It waits until the environment is ready, and says why it is not yet. A command gets the summary in its variables,
    with a KUBECONFIG if the environment has credentials, and the environment is released when the command ends.
    Without one, it stays until `tidewheel release` or the end of its lifespan.
    """
    if command and flags["output"]:
        raise click.UsageError("-o cannot be used with a command, which gets the summary in its variables.")
    if flags["keep_for"] is not None and not flags["keep_on_failure"]:
        raise click.UsageError("--keep-for needs --keep-on-failure.")
    values, raw_parameters = flags["parameters"]
    lifespan = default_lifespan(reuse=flags["reuse"], keep=not command)
    keep_for = KEPT_LIFESPAN if flags["keep_for"] is None else flags["keep_for"]
    with exit_codes():
        options = ClaimOptions(
            provider=flags["provider"],
            location=location_of(flags),
            parameters=values,
            raw_parameters=raw_parameters,
            lifespan=lifespan if flags["lifespan"] is None else flags["lifespan"],
            timeout=DEFAULT_TIMEOUT if flags["timeout"] is None else flags["timeout"],
            name=flags["name"],
            keep=not command,
            reuse=flags["reuse"],
            keep_on_failure=keep_for if flags["keep_on_failure"] else None,
        )
    with exit_codes(_NO_ENVIRONMENT if command else None):
        printer = ProgressPrinter(quiet=flags["quiet"], has_variables=bool(command) or flags["output"] == "env")
        code = _claim(options, command, flags["output"], printer)
    # The interpreter's last collection would search every module for garbage, while a pipeline waits for the exit.
    atexit.register(gc.freeze)
    sys.exit(code)


def _claim(options: ClaimOptions, command: list[str], form: str | None, printer: ProgressPrinter) -> int:
    # A mistyped command must not use up an environment.
    if command and not command_exists(command[0]):
        printer.warn(f"Error: {command[0]}: command not found")
        return _NOT_FOUND
    gc.disable()  # Imports make objects by the hundred thousand, and no garbage.
    from tidewheel.claims.thread import ClaimThread

    gc.freeze()
    gc.enable()
    thread = ClaimThread(options, printer)
    with take_signals() as signals:
        thread.start()
        code = None
        try:
            if (number := signals.until(thread.ready)) is not None:
                return 128 + number
            if command:
                return (code := _run(command, thread, signals, printer))
            _print(thread.ready.result(), options, form, printer)
            thread.stop("left")
            return 0
        finally:
            thread.stop()
            # One signal may be the echo of the one that ended the command. A second says not to wait.
            if signals.until(thread.finished) is not None and signals.until(thread.finished) is not None:
                printer.warn("Interrupted before the claim was known to be released.")
            elif thread.advice is not None:
                (printer.say if code == 0 else printer.warn)(thread.advice)


def _run(command: list[str], thread: "ClaimThread", signals: SignalWaiter, printer: ProgressPrinter) -> int:
    try:
        signals.spawn(command, thread.ready.result().environment.variables)
    except OSError as error:
        printer.warn(f"Error: {command[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    if (code := signals.wait_for_command(unless=thread.lost)) is not None:
        # A command that was told to end has not failed, whatever its exit code.
        thread.stop("failed" if code != 0 and not signals.was_interrupted() else "ended")
        return code
    printer.warn(f"Error: {thread.lost.result()} {signals.ENDING} {command[0]}.")
    signals.end_command()
    signals.wait_for_command()
    return _NO_ENVIRONMENT


def _print(ready: "ReadyClaim", options: ClaimOptions, form: str | None, printer: ProgressPrinter) -> None:
    from tidewheel.claims.access import how_to_get_in
    from tidewheel.claims.status import describe_time_left, explain_shortfall

    environment, location = ready.environment, options.location
    if form is None:
        import yaml

        # This often ends in a log, so it says where a secret value is and does not show it.
        summary = without_credentials(ready.claim["status"].get("summary") or {})
        shown = with_secrets(summary, lambda each: f"(the key {each.key} of the Secret {each.name})")
        click.echo((yaml.safe_dump(shown, allow_unicode=True, width=2**30) if shown else "").encode(), nl=False)
    else:
        print_environment(environment, form, location)
    lasts, undo = describe_time_left(ready.claim, ready.now), location.command("release", environment.name)
    printer.say(f"Claimed {environment.name} {lasts}. To release it: {undo}")
    if environment.kubeconfig is not None and form != "env":
        printer.say(how_to_get_in(environment.name, location))
    if shortfall := explain_shortfall(ready.claim):
        printer.warn(shortfall.message)
