"""Flag parsing that several commands share."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import click

from tidewheel.objects.errors import TidewheelError

_F = TypeVar("_F", bound=Callable[..., Any])

_TRUTHS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


class KubectlCommand(click.Command):
    """A command that also takes the spellings of Go's flags: `-n=prod`, `--all=true`, `-R=false`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(self._respell(args, lenient=ctx.resilient_parsing)))

    def _respell(self, args: list[str], *, lenient: bool) -> Iterator[str]:
        options = {name: each for each in self.params if isinstance(each, click.Option) for name in each.opts}
        is_value = False
        for argument in args:
            name, equals, value = argument.partition("=")
            option = None if is_value else options.get(name)
            is_value = option is not None and not equals and not option.is_flag
            if option is None or not equals:
                yield argument
            elif not option.is_flag:
                yield from (name, value)
            elif value.lower() in _TRUTHS:
                yield from [name] if _TRUTHS[value.lower()] else option.secondary_opts
            elif not lenient:
                raise click.BadParameter(f"{value!r} is neither true nor false.", param_hint=name)


def cluster_options(command: _F) -> _F:
    """Add the flags that choose the cluster."""
    command = click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")(command)
    text = "By default, the files in KUBECONFIG, or ~/.kube/config."
    return click.option("--kubeconfig", type=click.Path(readable=False), help=text)(command)


def parsed_by(parse: Callable[[Any], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    """Make a click callback that parses a flag's value, and turns a `TidewheelError` into a usage error."""

    def callback(ctx: click.Context, _: click.Parameter, value: Any) -> object:
        try:
            # While a shell completes, `--rules -` must not read the terminal.
            return None if value is None or ctx.resilient_parsing else parse(value)
        except TidewheelError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def parse_parameters(pairs: Iterable[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Parse `KEY=VALUE` pairs. Return the values, and the text of those that were read as something else."""
    texts = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals:
            raise TidewheelError(f"{pair!r} is not KEY=VALUE.")
        texts[name] = text
    values = {name: _value(text) for name, text in texts.items()}
    try:
        json.dumps(values, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise TidewheelError("a parameter is not UTF-8 text.") from None
    return values, {name: texts[name] for name, value in values.items() if not isinstance(value, str)}


def _value(text: str) -> Any:
    try:
        value = json.loads(text)
        spelling = json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, str | list | dict):
        return value
    # A version such as 1.10, or a commit such as 12e4567, must not lose its spelling.
    return value if value is not None and spelling == text and abs(value) < 2**63 else text
