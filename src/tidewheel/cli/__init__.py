"""The `tidewheel` command. Each subcommand is imported only when it runs, to keep start-up short."""

import gc
import importlib
import os
from typing import Any

import click
from click.shell_completion import CompletionItem

from tidewheel.objects.errors import TidewheelError

# Each command, and the module under `tidewheel.cli` that defines a function of that name.
_COMMANDS = {
    "action": "lifecycle.action",
    "check": "kopf.check",
    "claim": "claims.claim",
    "cluster": "cluster",
    "crds": "manifests",
    "env": "claims.existing",
    "exec": "kopf.exec",
    "extend": "claims.existing",
    "freeze": "kopf.peering",
    "governors": "lifecycle.admin",
    "init": "init.command",
    "manifests": "manifests",
    "models": "models",
    "pool": "pool.command",
    "release": "claims.release",
    "resume": "kopf.peering",
    "run": "run.command",
    "runner": "lifecycle.runner",
    "sleep": "claims.existing",
    "status": "claims.status",
    "tokens": "lifecycle.admin",
    "wait": "wait.command",
    "wake": "claims.existing",
}


class _LazyGroup(click.Group):
    """Imports a command when it is asked for, and shows a `TidewheelError` without a traceback."""

    def main(self, *args: Any, **options: Any) -> Any:
        if os.environ.get("_TIDEWHEEL_COMPLETE"):
            # This registers our reader of bash's words, which click needs before it parses any.
            importlib.import_module(f"{__name__}.completion")
        # On Windows, click would expand `$NAME`, `%NAME%` and `*` in every argument, even in a quoted parameter.
        return super().main(*args, windows_expand_args=False, **options)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Offer the commands without their help texts, for which each would have to be imported."""
        names = [CompletionItem(name) for name in _COMMANDS if name.startswith(incomplete)]
        return names or super().shell_complete(ctx, incomplete)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        # Imports make many objects and no garbage, so collecting meanwhile only costs time.
        gc.disable()
        try:
            command: click.Command = getattr(importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name)
        finally:
            gc.enable()
        if ctx.resilient_parsing:
            from tidewheel.cli.completion import add_completers

            add_completers(command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TidewheelError as error:
            raise click.ClickException(str(error)) from error


@click.group("tidewheel", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tidewheel")
def main() -> None:
    """Write and run Kubernetes operators in Python."""
