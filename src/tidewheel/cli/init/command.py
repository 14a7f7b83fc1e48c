"""`tidewheel init`: makes a new operator project. It writes all of its files or none, and never overwrites one."""

import os
import re
import shlex
import unicodedata
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from tidewheel.cli.init.wheel import pack_tidewheel
from tidewheel.objects.errors import TidewheelError

_TEMPLATE = Path(__file__).with_name("template")
# This leaves room for the suffixes of generated objects, such as `-webhook-tls`.
_LONGEST_NAME = 40


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(directory: Path) -> None:
    """Make a new operator project in DIR, with tests and a Dockerfile.

    DIR may exist, but none of the project's files may. The operator and its API group are named after it.
    """
    name = project_name(directory.resolve().name)
    files = _project_files(name)
    if taken := [each for each in files if os.path.lexists(directory / each)]:
        raise TidewheelError(
            f"{directory} has {', '.join(taken)} already, so nothing was written. "
            "Move what is in the way, or name another directory."
        )
    try:
        _write_all(directory, files)
    except OSError as error:
        raise TidewheelError(f"{error.filename or directory} cannot be written: {error.strerror}.") from error
    click.echo(f"Made the operator {name} in {directory}. Its README.md says how to run it. To test it:\n")
    click.echo(f"  cd {shlex.quote(str(directory.absolute()))}")
    click.echo("  python3 -m venv .venv && . .venv/bin/activate\n  pip install -r requirements-dev.txt\n  pytest")


def project_name(folder: str) -> str:
    """Make a name that suits a Deployment, an image and a part of an API group from a directory's name."""
    unaccented = "".join(each for each in unicodedata.normalize("NFKD", folder) if not unicodedata.combining(each))
    name = re.sub(r"[^a-z0-9]+", "-", unaccented.casefold()).strip("-")
    return (name if name[:1].isalpha() else f"operator-{name}")[:_LONGEST_NAME].rstrip("-")


def _project_files(name: str) -> dict[str, bytes]:
    wheel_name, wheel = pack_tidewheel()
    wheel_path = f"vendor/{wheel_name}"
    files = {
        each.stem: each.read_text("utf-8").replace("@NAME@", name).replace("@WHEEL@", wheel_path).encode()
        for each in sorted(_TEMPLATE.glob("*.tmpl"))
    }
    return files | {wheel_path: wheel}


def _write_all(directory: Path, files: Mapping[str, bytes]) -> None:
    with ExitStack() as undo:
        for name, content in files.items():
            (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                undo.callback(_remove, path)
                file.write(content)
        undo.pop_all()


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
