"""`tidewheel exec`: runs a program in which `kopf` is Tidewheel."""

import os
import sys
from pathlib import Path

import click

from tidewheel.kopf.alias import child_variables
from tidewheel.objects.errors import needs_posix

_EXAMPLES = """\b
Examples:
  tidewheel exec main.py --port 8080
  tidewheel exec -m my_operator
  tidewheel exec uvicorn app:api
"""


@click.command(epilog=_EXAMPLES, context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="(FILE | -m MODULE | COMMAND)...")
def exec(command: tuple[str, ...]) -> None:
    """Run a program that embeds Kopf, with Tidewheel in Kopf's place.

    That also holds in the processes that the program starts, for `import kopf` and for the command `kopf`.
    """
    needs_posix("`tidewheel exec`")
    if command[0].startswith("-") or command[0].endswith(".py"):
        command = (sys.executable, *command)
    # The programs of Tidewheel's own environment come first, also if it has not been activated.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    try:
        os.execvpe(command[0], command, {**os.environ, **child_variables()})
    except OSError as error:
        raise click.ClickException(f"The command {command[0]!r} cannot be run: {error.strerror}.") from error
