"""`make matrix`: runs the tests with each supported Python, and at both ends of the other supported ranges.

Each cell has a virtual environment of its own. A cell that fails does not stop the others.
"""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import click

from tests.matrix import platforms
from tests.matrix.requirements import ROOT, lower_bound, users_requirements
from tidewheel.local import install_packages
from tidewheel.local._programs import KUBERNETES, control_plane

FOLDER = ROOT / ".venv-matrix"
OLDEST_KUBERNETES = "1.29"
PLATFORMS = "platforms"

_VERSIONS = "import sys, importlib.metadata as m; print(', '.join(f'{n} {m.version(n)}' for n in sys.argv[1:]))"


@dataclass(frozen=True)
class Cell:
    python: str
    kubernetes: str
    dependencies: Literal["lowest", "pinned", "newest"]


# The whole suite runs in each, so a cell tries several things at once. The image has Python 3.13.
CELLS = {
    cell.python: cell
    for cell in (
        Cell("3.11", KUBERNETES, "lowest"),
        Cell("3.12", OLDEST_KUBERNETES, "pinned"),
        Cell("3.13", KUBERNETES, "pinned"),
        Cell("3.14", KUBERNETES, "newest"),
    )
}


def run(*command, stdout=None, **variables):
    # Without bytecode, each operator under test would compile all that it imports.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    subprocess.run(list(map(str, command)), cwd=ROOT, env=environment | variables, stdout=stdout, check=True)


def output(*command):
    return subprocess.check_output(command, text=True).strip()


def install(cell, uv):
    """Make the cell's virtual environment anew, and return its Python."""
    folder = FOLDER / cell.python
    python, pins, bounds, forced = (folder / name for name in ("bin/python", "pins.txt", "bounds.txt", "forced.txt"))
    shutil.rmtree(folder, ignore_errors=True)
    run(uv, "venv", "--quiet", "--python", install_packages(f"python {cell.python}.*") / "bin/python", folder)
    if cell.dependencies != "newest":
        # uv keeps the pins that it finds in its output file, except those that the bounds or this Python rule out.
        shutil.copy(ROOT / "constraints.txt", pins)
    declared = users_requirements() if cell.dependencies == "lowest" else []
    lowest = {each.name: f"{each.name}=={lower_bound(each)}\n" for each in declared}
    bounds.write_text("".join(lowest.values()))
    # Kopf, which is here only to be compared with, asks for a newer aiohttp than our users need.
    forced.write_text(lowest.get("aiohttp", ""))
    options = "--quiet", "--python", python, "--only-binary", ":all:"
    limits = ("--constraints", bounds, "--overrides", forced) if lowest else ()
    run(uv, "pip", "compile", *options, "pyproject.toml", "--extra", "dev", *limits, "--output-file", pins)
    run(uv, "pip", "install", *options, "--no-deps", "--requirements", pins, "pip")
    run(uv, "pip", "install", "--quiet", "--python", python, "--no-deps", "--editable", ".")
    return python


def run_cell(cell, uv, arguments, report):
    python = install(cell, uv)
    programs = install_packages(*control_plane(cell.kubernetes).specs) / "bin"
    etcd = output(programs / "etcd", "--version").splitlines()[0].replace(" Version:", "")
    report(f"{output(python, '--version')}, {output(programs / 'kube-apiserver', '--version')}, {etcd}")
    names = sorted({each.name for each in users_requirements()}, key=str.lower)
    report(f"The {cell.dependencies} dependencies: {output(python, '-c', _VERSIONS, *names)}")
    run(python, "-m", "pytest", "-n", "4", *arguments, KUBEBUILDER_ASSETS=str(programs))


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--cells", default="", help=f"Some of {', '.join([PLATFORMS, *CELLS])}. By default, all.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def main(cells, arguments):
    """Run the cells, and pass ARGUMENTS to pytest."""
    known = [PLATFORMS, *CELLS]
    names = cells.replace(",", " ").split() or known
    if unknown := [name for name in names if name not in known]:
        raise click.UsageError(f"There is no cell {unknown[0]!r}. There are: {', '.join(known)}.")
    summary, failed = [], []

    def report(line):
        summary.append(f"  {line}")
        click.echo(line)

    for name in names:
        click.secho(f"\nCell {name}", bold=True)
        started, heading = time.monotonic(), len(summary)
        try:
            uv = Path(install_packages("uv >=0.9"), "bin/uv")
            if name == PLATFORMS:
                platforms.check(run, uv, list(CELLS), report)
            else:
                run_cell(CELLS[name], uv, arguments, report)
        except Exception as error:
            report(f"{type(error).__name__}: {error}")
            failed.append(name)
        outcome = "FAILED" if name in failed else "passed"
        summary.insert(heading, f"{name}: {outcome} in {time.monotonic() - started:.0f} s")
    click.echo("\n".join(["", *summary]))
    sys.exit(bool(failed))


main()
