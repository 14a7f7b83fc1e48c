"""`tidewheel env`, `extend`, `sleep` and `wake`: the commands for one claim that exists."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tidewheel.claims.options import check_span, to_seconds
from tidewheel.cli.claims.options import exit_codes, location_of, location_options, parse_claim
from tidewheel.cli.claims.output import ProgressPrinter, print_environment
from tidewheel.cli.flags import KubectlCommand, parsed_by
from tidewheel.objects.errors import TidewheelError

if TYPE_CHECKING:
    from tidewheel.claims.watch import ClaimWatch

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])

_CLAIM = "[[NAMESPACE/]CLAIM]"
_EPILOG = "CLAIM defaults to TIDEWHEEL_CLAIM. Exit codes: 0 done, 1 failed, 2 usage or access, 3 timeout."


def _timeout(text: str) -> float:
    if (seconds := to_seconds(text)) <= 0:
        raise TidewheelError("it must be more than zero.")
    return seconds


def _shared_options(timeout: str) -> Callable[[_F], _F]:
    """Add `--timeout` with this default, and the flags that say where the claim is."""
    text = f"How long to wait for the result ({timeout})."
    option = click.option("--timeout", default=timeout, metavar="DURATION", callback=parsed_by(_timeout), help=text)
    return lambda command: option(location_options(command))


@click.command(cls=KubectlCommand, epilog=_EPILOG)
@click.argument("claim", required=False, metavar=_CLAIM)
@click.option("-o", "--output", type=click.Choice(["env", "json"]), default="env", help="Exports, or the summary.")
@_shared_options("30s")
def env(claim: str | None, output: str, **flags: Any) -> None:
    """Print a claim's variables for a shell, with secret values.

    Use it as in: eval "$(tidewheel env pr-123)". It also works for an environment that is asleep or not ready.
    """
    from tidewheel.claims.existing import environment_of

    with exit_codes():
        print_environment(_run(environment_of, claim, flags, has_variables=output == "env"), output, location_of(flags))


@click.command(cls=KubectlCommand, epilog=_EPILOG)
@click.argument("names", nargs=-1, metavar=_CLAIM)
@click.argument("span", callback=parsed_by(to_seconds))
@_shared_options("30s")
def extend(names: tuple[str, ...], span: float, **flags: Any) -> None:
    """Move a claim's end later by SPAN, such as 2h, and print what its provider has granted."""
    from tidewheel.claims import existing

    if names[1:]:
        raise click.UsageError("Name one claim, and then the time to add.")
    with exit_codes():
        check_span(span, "The time to add")
        click.echo(_run(partial(existing.extend, seconds=span), names[0] if names else None, flags))


@click.command(cls=KubectlCommand, epilog=_EPILOG)
@click.argument("claim", required=False, metavar=_CLAIM)
@_shared_options("5m")
def sleep(claim: str | None, **flags: Any) -> None:
    """Scale an environment's workloads to zero, and keep its volumes."""
    _set_sleep(claim, flags, asleep=True)


@click.command(cls=KubectlCommand, epilog=_EPILOG)
@click.argument("claim", required=False, metavar=_CLAIM)
@_shared_options("5m")
def wake(claim: str | None, **flags: Any) -> None:
    """Start a sleeping environment, and wait until it is ready."""
    _set_sleep(claim, flags, asleep=False)


def _set_sleep(claim: str | None, flags: dict[str, Any], *, asleep: bool) -> None:
    from tidewheel.claims.existing import set_sleep

    async def act(watch: "ClaimWatch") -> None:
        await set_sleep(watch, asleep=asleep)
        click.echo(f"{watch.client.name} is {'asleep' if asleep else 'ready'}")

    with exit_codes():
        _run(act, claim, flags)


def _run(
    act: Callable[["ClaimWatch"], Awaitable[_T]], claim: str | None, flags: dict[str, Any], has_variables: bool = False
) -> _T:
    import asyncio

    from tidewheel.claims.existing import watching

    location, printer = location_of(flags), ProgressPrinter(quiet=False, has_variables=has_variables)
    name, namespace = parse_claim(claim, location)

    async def run() -> _T:
        async with watching(location, name, namespace, printer, flags["timeout"]) as watch:
            return await act(watch)

    return asyncio.run(run())
