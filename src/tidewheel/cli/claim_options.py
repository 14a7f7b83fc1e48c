"""What `claim`, `release` and `status` share: the flags that say where claims are, and the exit codes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import click

from tidewheel.claims._errors import ClaimError, ClaimTimeout
from tidewheel.claims._order import Place
from tidewheel.objects.errors import TidewheelError

_F = TypeVar("_F", bound=Callable[..., Any])
_TO_COMPLETE = 2.0

FAILED, REFUSED, TIMED_OUT, INTERRUPTED = 1, 2, 3, 130


def place_options(command: _F) -> _F:
    file = click.Path(readable=False)
    options = (
        click.option("-n", "--namespace", metavar="NAME", help="By default, that of the context."),
        click.option("--domain", metavar="GROUP", help="The API group of pools. By default OPERATOR_DOMAIN, or found."),
        click.option("--kubeconfig", type=file, help="By default, the files in KUBECONFIG, or ~/.kube/config."),
        click.option("--context", metavar="NAME", help="The kubeconfig's context to use."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def place_of(options: dict[str, Any]) -> Place:
    return Place(**{name: options.get(name) for name in Place.__dataclass_fields__})


@contextmanager
def exit_codes(always: int | None = None) -> Iterator[None]:
    try:
        yield
    except TidewheelError as error:
        click.ClickException(str(error)).show()
        usual = TIMED_OUT if isinstance(error, ClaimTimeout) else FAILED if isinstance(error, ClaimError) else REFUSED
        raise click.exceptions.Exit(always or usual) from error
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None


def completer(lookup: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Completes from the cluster, with a function of `claims._names`. A shell has nowhere to show an error."""

    def complete(ctx: click.Context, _: click.Parameter, begun: str) -> list[str]:
        import asyncio

        from tidewheel.claims import _names

        with suppress(TidewheelError, TimeoutError):
            names = asyncio.run(asyncio.wait_for(getattr(_names, lookup)(place_of(ctx.params)), _TO_COMPLETE))
            return sorted(name for name in names if name.startswith(begun))
        return []

    return complete
