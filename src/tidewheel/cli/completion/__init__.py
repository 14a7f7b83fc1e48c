"""Shell completion. Parameters of one name complete alike in every command.

A shell has nowhere to show an error, and its user is waiting. So what cannot be found out in time is not offered.
"""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class

from tidewheel.objects.errors import TidewheelError

_Params = dict[str, Any]
_Completer = Callable[[_Params, str], Iterable[str]]
_TIMEOUT = 2.0


@add_completion_class
class _Bash(BashComplete):
    """Rejoins `--context=prod` and `size=3`, of which bash makes three words each."""

    def get_completion_args(self) -> tuple[list[str], str]:
        split, incomplete = super().get_completion_args()
        words: list[str] = []
        for before, word in zip(["", *split], split, strict=False):
            if words and "=" in (before, word):
                words[-1] += word
            else:
                words.append(word)
        if split[-1:] == ["="] and words[-1].startswith("-"):
            words[-1] = words[-1].removesuffix("=")
        return words, incomplete


def add_completers(command: click.Command) -> None:
    """Give the parameters of a command and of its subcommands their completion."""
    for each in command.commands.values() if isinstance(command, click.Group) else ():
        add_completers(each)
    for parameter in command.params:
        name = parameter.name or ""
        if name in _FILE_PARAMS:
            parameter.shell_complete = _files  # type: ignore[method-assign, assignment]
        elif completer := _COMPLETERS.get(f"{command.name} {name}") or _COMPLETERS.get(name):
            parameter.shell_complete = partial(_items, completer)  # type: ignore[method-assign]


def _files(_: click.Context, incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(incomplete, type="file")]


def _items(completer: _Completer, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    with suppress(TidewheelError, TimeoutError):
        words = sorted(set(completer(ctx.params, incomplete)))
        return [CompletionItem(word) for word in words if word.startswith(incomplete)]
    return []


def _choices(*words: str) -> _Completer:
    return lambda params, incomplete: words


def _contexts(params: _Params, incomplete: str) -> list[str]:
    from tidewheel.client.auth.kubeconfig import absolute_path, default_paths, read_kubeconfig

    path = params.get("kubeconfig")
    return read_kubeconfig([absolute_path(path)] if path else default_paths(os.environ)).names("context")


def _time_zones(params: _Params, incomplete: str) -> set[str]:
    import zoneinfo

    return zoneinfo.available_timezones()


def _from_cluster(lookup: str) -> _Completer:
    """Complete from the function of this name in `cluster_names`, which is slow to import."""

    def completer(params: _Params, incomplete: str) -> Iterable[str]:
        import asyncio

        from tidewheel.cli.completion import cluster_names

        find: Callable[[_Params, str], Awaitable[Iterable[str]]] = getattr(cluster_names, lookup)
        with _no_terminal():
            return asyncio.run(asyncio.wait_for(find(params, incomplete), _TIMEOUT))

    return completer


@contextmanager
def _no_terminal() -> Iterator[None]:
    """Detach standard input and error, so that a kubeconfig's plugin cannot take keys or write over the line."""
    kept = {number: os.dup(number) for number in (0, 2)}
    nothing = os.open(os.devnull, os.O_RDWR)
    try:
        for number in kept:
            os.dup2(nothing, number)
        yield
    finally:
        os.close(nothing)
        for number, original in kept.items():
            os.dup2(original, number)
            os.close(original)


_FILE_PARAMS = ("paths", "kubeconfig")
_COMPLETERS: dict[str, _Completer] = {
    "context": _contexts,
    **dict.fromkeys(("namespace", "namespaces", "manifests served"), _from_cluster("namespaces")),
    **dict.fromkeys(
        ("run modules", "crds modules", "manifests modules"),
        _choices("tidewheel.environments", "tidewheel.lifecycle", "tidewheel.pools"),
    ),
    "run subject": _from_cluster("subjects"),
    "run governor_action": _from_cluster("supported_actions"),
    "run time_zone": _time_zones,
    **dict.fromkeys(("retry work", "logs work"), _from_cluster("actions")),
    "cancel unfinished": _from_cluster("unfinished_actions"),
    "claim provider": _from_cluster("providers"),
    **dict.fromkeys(("claim", "extend names", "release names"), _from_cluster("claims")),
    "run webhooks": _choices("local", "off"),
    "wait until": _choices("ready", "create", "delete"),
    "wait resources": _from_cluster("kinds_or_objects"),
}
