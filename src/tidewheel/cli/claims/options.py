"""What the commands for claims share: the arguments that say where claims are, and the exit codes."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from tidewheel.claims.options import CLAIM_VARIABLE, ClaimLocation, check_name
from tidewheel.claims.types import ClaimError, ClaimTimeout
from tidewheel.cli.flags import cluster_options
from tidewheel.objects.errors import TidewheelError

_F = TypeVar("_F", bound=Callable[..., Any])

FAILED, REFUSED, TIMED_OUT, INTERRUPTED = 1, 2, 3, 130


def location_options(command: _F) -> _F:
    """Add the flags that choose the cluster, the API group and the namespace."""
    flags = (
        click.option("-n", "--namespace", metavar="NAME", help="By default, that of the context."),
        click.option("--domain", metavar="GROUP", help="The API group of pools. By default OPERATOR_DOMAIN, or found."),
        cluster_options,
    )
    for option in reversed(flags):
        command = option(command)
    return command


def location_of(flags: Mapping[str, Any]) -> ClaimLocation:
    """The location that those flags give."""
    return ClaimLocation(**{name: flags.get(name) for name in ClaimLocation.__dataclass_fields__})


def parse_claim(text: str | None, location: ClaimLocation) -> tuple[str, str | None]:
    """The name and any namespace in `[NAMESPACE/]NAME`. None stands for the claim in `TIDEWHEEL_CLAIM`."""
    if text is None and not (text := os.environ.get(CLAIM_VARIABLE)):
        raise click.UsageError(f"Name a claim, since {CLAIM_VARIABLE} is not set. `tidewheel status` lists them.")
    namespace, slash, name = text.rpartition("/")
    check_name(name, "the name of a claim")
    if slash:
        check_name(namespace, "a namespace")
        if location.namespace and location.namespace != namespace:
            raise TidewheelError(f"The claim {text} is not in the namespace {location.namespace}.")
    return name, namespace or None


@contextmanager
def exit_codes(always: int | None = None) -> Iterator[None]:
    """Print an error from the block, and exit with its code, or with `always` if that is given."""
    try:
        yield
    except TidewheelError as error:
        click.ClickException(str(error)).show()
        usual = TIMED_OUT if isinstance(error, ClaimTimeout) else FAILED if isinstance(error, ClaimError) else REFUSED
        raise click.exceptions.Exit(always or usual) from error
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
